"""Turning a typed frame into a matrix, by what its training rows show."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from ...linalg.arrays import Array
from ..report import counted, listing
from ..source import Source, Split
from ..sources.table import Table
from . import times

Kind = Literal["number", "date", "text"]
MOST_CATEGORIES = 64  # of one column in a data set. The rarer ones are treated like unseen ones.
_FEW_WORDS = 10  # distinct texts that are categories even if most occur only once
CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}  # in days
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, kw_only=True)
class Column:
    """How one column is encoded. A saved model holds these fields."""

    name: str
    kind: Kind
    has_gaps: bool = False  # in the training rows. Then a feature marks them.
    fills: tuple[float, ...] = ()  # the median of each of its numeric features
    span: tuple[float, float] | None = None  # its least and greatest number, or day since 1970
    cycles: tuple[str, ...] = ()  # of a date. Each gives a sine and a cosine.
    categories: tuple[str, ...] = ()
    date_format: str | None = None  # how its dates or its durations were spelled
    zone: str | None = None  # of a date, as ``times.zone_of`` gives it

    @property
    def numeric_names(self) -> list[str]:
        waves = [f"{self.name} {wave}({cycle})" for cycle in self.cycles for wave in ("sin", "cos")]
        return [] if self.kind == "text" else [self.name, *waves]

    def treatment(self) -> str:
        if self.kind == "text":
            gaps = ", and gaps" if self.has_gaps else ""
            return f"one feature for each of {len(self.categories)} categories{gaps}"
        places = f" and place in the {listing(self.cycles)}" if self.cycles else ""
        what = "numbers" if self.kind == "number" else f"dates, as time{places}"
        gaps = "; gaps filled with the median, and marked by an extra feature"
        return what + gaps if self.has_gaps else what


def kind_of(dtype: Any) -> Kind:
    """Tell the kind of a typed column."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "text"
    return "date" if dtype.kind in "MO" else "number"


def as_numbers(values: pd.Series) -> Array:
    """Return numbers as floats, and dates as days since 1970."""
    if kind_of(values.dtype) == "date":
        return np.asarray((times.in_utc(values).to_numpy() - np.datetime64(0, "us")) / _DAY)
    return np.asarray(values, np.float64)


def with_cycles(values: pd.Series, cycles: Sequence[str]) -> Array:
    """Return the numeric features of a column. The cycles of a date follow its local clock."""
    features = [as_numbers(values)]
    if cycles:
        local_days = as_numbers(times.in_utc(values) + times.offsets(values))
        angles = [2 * np.pi * local_days / CYCLES[cycle] for cycle in cycles]
        features += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.column_stack(features)


def _cycles(days: Array) -> tuple[str, ...]:
    """Choose the cycles that the dates go through twice, at three or more places."""
    return tuple(
        cycle
        for cycle, length in CYCLES.items()
        if np.ptp(days) >= 2 * length and np.diff(np.unique(days)).min() <= length / 3
    )


def _is_identifier(text: pd.Series, distinct_rows: int) -> bool:
    """Tell whether most rows have a text of their own, as with names, which teach nothing."""
    distinct, filled = text.nunique(), min(distinct_rows, text.count())
    return bool(
        distinct > max(filled / 2, _FEW_WORDS) or distinct == distinct_rows > _FEW_WORDS / 2
    )


def learn(
    values: pd.Series, date_format: str | None, most_categories: int | None = MOST_CATEGORIES
) -> Column | None:
    """Describe a typed column by its training rows. Return None if they are all gaps."""
    name, kind, gaps = values.name, kind_of(values.dtype), np.asarray(pd.isna(values.array))
    if gaps.all():
        return None
    has_gaps = bool(gaps.any())
    if kind == "text":
        counts = values.value_counts().sort_index(key=lambda index: index.astype(str))
        common = counts[counts > 0].sort_values(ascending=False, kind="stable")[:most_categories]
        categories = tuple(sorted(common.index))
        return Column(name=name, kind=kind, has_gaps=has_gaps, categories=categories)
    numbers = as_numbers(values)[~gaps]
    cycles = _cycles(numbers) if kind == "date" else ()
    return Column(
        name=name,
        kind=kind,
        has_gaps=has_gaps,
        fills=tuple(np.median(with_cycles(values, cycles)[~gaps], axis=0).tolist()),
        span=(float(numbers.min()), float(numbers.max())),
        cycles=cycles,
        date_format=date_format,
        zone=times.zone_of(values) if kind == "date" else None,
    )


@dataclass(frozen=True)
class Encoding:
    """The features are the numbers and dates, then the marks of gaps, then the categories."""

    columns: tuple[Column, ...]

    @property
    def feature_names(self) -> list[str]:
        return [
            *(name for column in self.columns for name in column.numeric_names),
            *(f"{column.name} missing" for column in self.columns if column.has_gaps),
            *(f"{c.name}={category}" for c in self.columns for category in c.categories),
        ]

    def matrix(self, frame: pd.DataFrame, *, fill: bool = True) -> Array:
        """Encode a typed frame. A category that training lacked has all its features at zero."""
        numbers, marks, categories = [], [], []
        for column in self.columns:
            values = frame[column.name]
            if column.kind == "text":
                codes = values.cat.set_categories(column.categories).cat.codes.to_numpy()
                categories.append(codes[:, None] == np.arange(len(column.categories)))
            else:
                features = with_cycles(values, column.cycles)
                numbers.append(_filled(column.fills, features) if fill else features)
            if column.has_gaps:
                marks.append(values.isna().to_numpy())
        return np.column_stack([*numbers, *marks, *categories]).astype(np.float64, copy=False)


def learn_all(
    frame: pd.DataFrame,
    kept: Collection[str],
    date_formats: Mapping[str, str],
    most_categories: int | None = MOST_CATEGORIES,
) -> tuple[Encoding, dict[str, str]]:
    """Return the encoding of these training rows, and what it does to each column.

    The text columns that are ``kept`` are never taken for identifiers.
    """
    has_text = any(kind_of(dtype) == "text" for dtype in frame.dtypes)
    distinct_rows = int((~frame.duplicated()).sum()) if has_text else 0
    columns, treatments = [], {}
    for name, values in frame.items():
        is_text = kind_of(values.dtype) == "text"
        if is_text and name not in kept and _is_identifier(values, distinct_rows):
            treatments[name] = "left out: an identifier, since most rows have a text of their own"
        elif column := learn(values, date_formats.get(name), most_categories):
            columns.append(column)
            treatments[name] = column.treatment()
            rarer = values.nunique() - len(column.categories) if is_text else 0
            if rarer > 0:
                treatments[name] += f"; none for {counted(rarer, 'rarer one')}"
        else:
            treatments[name] = "left out: empty"
    if not columns:
        reasons = listing(f"{name} is {reason}" for name, reason in treatments.items())
        raise ValueError(f"No column is left to learn from: {reasons}.")
    return Encoding(tuple(columns)), treatments


def _filled(fills: Any, X: Array) -> Array:
    return np.where(np.isnan(X), fills, X)


class EncodedTable(Table):
    """A table with text, dates or gaps. ``split`` has its targets and rows, and any X.

    Which features there are is settled by the training rows of ``seed``, since a sweep over data
    seeds needs one p. The gaps stay NaN until they are read, so that each seed fills them from its
    own training rows.
    """

    encoding: Encoding
    is_encoded = True

    def __init__(
        self,
        split: Table,
        frames: Sequence[pd.DataFrame],
        seed: int | None,
        learn_encoding: Callable[[pd.DataFrame], Encoding],
    ) -> None:
        vars(self).update(vars(split))
        training = frames[0].iloc[np.sort(self._indices("train", slice(None), seed))]
        self.encoding = learn_encoding(training)
        used = [frame[[column.name for column in self.encoding.columns]] for frame in frames]
        X, *tested = (self.encoding.matrix(frame, fill=False) for frame in used)
        train = self._sides["train"]._replace(X=X)
        test = self._sides["test"]._replace(X=np.concatenate(tested)) if tested else train
        self._sides = {"train": train, "test": test}
        self._tables = {"train": used[0], "test": pd.concat(used[1:]) if tested else used[0]}
        self._fills: dict[int | None, Array] = {}
        self.dimension = X.shape[1]

    def _finish(self, seed: int | None) -> Callable[[Array], Array]:
        if seed not in self._fills:
            X = self._sides["train"].X[self._indices("train", slice(None), seed)]
            has_values = ~np.isnan(X).all(axis=0)  # where not, any constant will do
            self._fills[seed] = np.zeros(X.shape[1])
            self._fills[seed][has_values] = np.nanmedian(X[:, has_values], axis=0)
        return partial(_filled, self._fills[seed])

    def raw_inputs(self, split: Split, span: slice, p: int, seed: int | None) -> Any:
        frame = pd.DataFrame(self._tables[split])  # a pickle of release 0.2 has a dict here
        return frame.iloc[self._indices(split, span, seed)].reset_index(drop=True)

    def extremes(self, span: slice, seed: int | None) -> None:
        """Return None, since extremes only check stores of release 0.1, which had no such table."""

    def _arrays(self) -> dict[str, Any]:
        arrays = super()._arrays()
        gaps = {f"gaps in {name}": np.isnan(X) for name, X in arrays.items() if np.isnan(X).any()}
        return {name: np.nan_to_num(X) for name, X in arrays.items()} | gaps

    def _lazy(self) -> dict[str, Any]:
        return {}

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> Source:
        for seed in seeds:
            self._finish(seed)  # while all the training rows are there
        light = copy.copy(super().trimmed(T, seeds))
        vars(light).pop("_tables", None)
        return light
