"""From typed inputs and targets to a table of samples, split into a training and a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from ... import checks
from ...linalg.arrays import Array
from ...models import labels
from ..containers import plain
from ..data import Data
from ..dependence import SERIAL_COLUMNS, SERIAL_ROWS, looks_serial
from ..report import Report, counted, listing, warn
from ..sources.sampling import Sampling
from ..sources.table import Side, Table
from ..specification import DataSpecification
from . import encoding, kinds, roles, targets, totals
from .raw import RawTable, array_columns, key, row_name
from .words import letters

NO_ORDER = "none"  # which a user gives for a model's order, to say that time does not matter
_NO_FEATURES = {
    "groups": "groups the rows; not a feature",
    "order": "orders the rows; not a feature",
}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The arguments that ``from_arrays`` and ``from_file`` share."""

    task: str | None = None
    classes: Sequence[Any] | None = None
    test_size: float | None = None
    data_seed: int | None = 0
    stratify: bool = True
    categorical: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)  # inputs, whatever else they seem or are
    groups: Any = None
    order: Any = None
    date_format: str | None = None

    @property
    def dependence(self) -> dict[str, Any]:
        """Return what was given for groups= and for order=."""
        given = {"groups": self.groups, "order": self.order}
        return {option: value for option, value in given.items() if value is not None}

    def __post_init__(self) -> None:
        if self.data_seed is not None:
            object.__setattr__(self, "data_seed", checks.whole("data_seed", self.data_seed, 0))
        if not isinstance(self.stratify, bool | np.bool_):
            raise ValueError(f"stratify is a {type(self.stratify).__name__}. Give True or False.")
        targets.check_task(self.task)


@dataclass
class TypedSamples:
    """The training or the test set. ``X`` is a typed frame, or a NumPy or Dask matrix."""

    X: Any
    y: pd.DataFrame  # whose index numbers the rows for messages
    dependence: dict[str, Any]  # each row's value for groups= and for order=, if they are given

    def row(self, position: Any) -> str:
        return row_name(self.y.index, position)

    def without(self, rows: Array) -> "TypedSamples":
        y = self.y[~rows].apply(_as_without_gaps)
        return TypedSamples(
            self.X[~rows], y, {k: values[~rows] for k, values in self.dependence.items()}
        )


Tests = Mapping[str | None, TypedSamples]  # A lone test set has no name.


def named_tests(
    tests: object, lone: object, test_size: object, lone_name: str
) -> dict[str | None, Any]:
    """Check ``tests``, and return what was given for each test set, the ``lone`` one included."""
    if tests is None:
        return {} if lone is None else {None: lone}
    if lone is not None or test_size is not None:
        other = "test_size" if lone is None else lone_name
        raise ValueError(f"tests gives all the test samples, so leave out {other}.")
    if not isinstance(tests, Mapping) or not tests:
        raise ValueError(
            "tests is empty, or no dictionary. Give each test set under its name, as in "
            "tests={'clean': ..., 'noisy': ...}."
        )
    for name in tests:
        labels.check_name("The test set", name)
    return {str(name): given for name, given in tests.items()}


class TypedTable(NamedTuple):
    """This is a user's table once it is read and typed, and before it is split or encoded."""

    name: str
    samples: TypedSamples
    options: TableOptions
    report: Report


def _as_without_gaps(y: pd.Series) -> Any:
    is_categorical = isinstance(y.dtype, pd.CategoricalDtype)
    return y if is_categorical else pd.Series(targets.whole_if_possible(plain(y)), y.index)


def default_features(
    table: RawTable, taken: set[int], options: TableOptions, report: Report
) -> list[int]:
    excluded = {table.find("exclude", name) for name in options.exclude}
    kept = {table.find("keep", name) for name in options.keep}
    features = sorted({*table.other_columns(taken | excluded | kept, report), *kept})
    if not features:
        raise ValueError(f"{table.source} has no column left to learn from. Exclude fewer.")
    return features


def _lazy_inputs(table: RawTable, features: list[int]) -> tuple[Any, list[str]]:
    """Join arrays without loading them, and name their columns. Return None unless all are lazy."""
    arrays = {table.names[i]: table.array(i) for i in features} if table.arrays else {}
    if {type(values) for values in arrays.values()} != {da.Array}:
        return None, []
    X = da.concatenate([values.reshape(len(values), -1) for values in arrays.values()], axis=1)
    names = [column for name, values in arrays.items() for column in array_columns(name, values)]
    return X.rechunk({1: -1}), names


def training_set(
    table: RawTable,
    features: list[int],
    y: pd.DataFrame,
    dependence: Mapping[str, int],
    options: TableOptions,
    report: Report,
) -> TypedSamples:
    """Type the training set. ``features`` and ``dependence`` are positions of columns."""
    categorical = [table.names[table.find("categorical", name)] for name in options.categorical]
    X, report.features = _lazy_inputs(table, features)
    if X is None or categorical:
        X, report.date_formats = kinds.typed(table.select(features), categorical=categorical)
        report.features = X.columns.tolist()
    return TypedSamples(X, y, dependence_columns(table, dependence, report))


def test_set(
    train: TypedSamples, table: RawTable, features: list[int], y: pd.DataFrame, report: Report
) -> TypedSamples:
    """Type a test set as a model of the training set would."""
    X, names = _lazy_inputs(table, features) if _is_complete(train.X) else (None, [])
    if X is None:
        table = table.select(features)
        names = table.names
    if len(names) != len(report.features):
        raise ValueError(
            f"{table.source} has {len(names)} features, and training {len(report.features)}."
        )
    if X is None:
        trained = {}
        if isinstance(train.X, pd.DataFrame):
            for name, (known, values) in zip(names, train.X.items(), strict=True):
                if column := encoding.learn(values, report.date_formats.get(known)):
                    trained[name] = column
        X = kinds.typed(table, trained=trained)[0].set_axis(report.features, axis=1)
    return TypedSamples(X, y, {})


def dependence_columns(table: RawTable, named: Mapping[str, int], report: Report) -> dict[str, Any]:
    """Read the columns at the positions that are ``named`` for groups= and for order=."""
    dependence = {}
    for option, position in named.items():
        column = table.select([position])
        if len(column.names) > 1:
            raise ValueError(
                f"{checks.argument(option)} has several columns. Give one value for each row."
            )
        dependence[option] = (kinds.as_groups if option == "groups" else kinds.as_times)(column)
        if table.names[position] not in report.features:
            report.treatments[table.names[position]] = _NO_FEATURES[option]
    return dependence


def usable_rows(side: TypedSamples, report: Report) -> TypedSamples:
    """Drop the rows without a target, such as footnotes, and then the rows of totals."""
    missing = side.y.isna().any(axis=1).to_numpy()
    if missing.all():
        raise ValueError("The target is missing in every row. Choose another column.")
    if missing.any():
        dropped, first = counted(missing.sum(), "row"), side.row(missing.argmax())
        report.note(f"Dropped {dropped} without a target. The first is {first}.")
        side = side.without(missing)
    is_total = totals.find(side.X, side.y, side.row)
    for position in np.flatnonzero(is_total):
        report.note(f"Dropped {side.row(position)}, which sums up the other rows.", is_fix=True)
    return side.without(is_total) if is_total.any() else side


def warn_of_identifiers(samples: TypedSamples) -> None:
    found = roles.identifiers(samples.X, samples.y) if isinstance(samples.X, pd.DataFrame) else []
    if found:
        warn(
            f"The column {listing(map(repr, found))} looks like an identifier, which can give the "
            f"target away if the table is sorted. Leave it out with "
            f"{checks.argument('exclude', found[0])}."
        )


def without_identifiers(table: TypedTable) -> TypedTable:
    """Leave out the numbers that label the rows. Take those that label groups as categories."""
    X, report = table.samples.X, table.report
    if not isinstance(X, pd.DataFrame):
        return table
    columns = RawTable(table.name, X)
    kept = {columns.names[found] for name in table.options.keep for found in columns.matches(name)}
    found = roles.identifiers(X, table.samples.y, kept)
    if len(found) < X.shape[1]:  # A table's only inputs are meant as inputs.
        X = X.drop(columns=found)
        report.identifiers = found
        cure = f"left out: an identifier, unless {checks.argument('keep')} names it"
        report.treatments |= dict.fromkeys(found, cure)
        report.features = X.columns.tolist()
    codes = [name for name in roles.repeated_identifiers(X) if name not in kept]
    if codes:
        X = kinds.typed(RawTable(table.name, X), categorical=codes)[0].set_axis(X.index)
    # Text that is asked for is taken as categories, however few rows share one.
    text = [name for name in kept if encoding.kind_of(X[name].dtype) == "text"]
    options = replace(table.options, categorical=[*table.options.categorical, *text])
    return table._replace(samples=replace(table.samples, X=X), options=options)


def sampling_of(train: TypedSamples, stratify: bool) -> Sampling:
    codes = {}
    for option, values in train.dependence.items():
        codes[option] = pd.factorize(values, sort=option == "order")[0]
        if codes[option].min() < 0:
            where = train.row(codes[option].argmin())
            raise ValueError(
                f"{checks.argument(option)} has no value in {where}. Fill it in, or remove the row."
            )
    return Sampling(stratify=stratify, groups=codes.get("groups"), times=codes.get("order"))


def _is_complete(X: Any) -> bool:
    """Tell whether the inputs are all numbers, without a gap."""
    if not isinstance(X, pd.DataFrame):
        return True
    return set(map(encoding.kind_of, set(X.dtypes))) == {"number"} and not X.isna().any(axis=None)


def _matrix(X: Any) -> Any:
    is_frame = isinstance(X, pd.DataFrame)
    return np.array(X.to_numpy(np.result_type(*set(X.dtypes))), order="C") if is_frame else X


def seem_serial(X: Any, y: Array) -> bool:
    """Tell whether the rows resemble their neighbours, as in a time series or in groups."""
    y = y[: SERIAL_ROWS.stop]
    if isinstance(X, pd.DataFrame):
        numbers = np.flatnonzero(X.dtypes.map(encoding.kind_of) == "number")[:SERIAL_COLUMNS]
        X = X.iloc[: len(y), numbers].to_numpy(float)
    return not isinstance(X, da.Array) and looks_serial(X, y)


def _dependence_warning(X: Any, y: Array) -> str:
    cure = "A random split then gives an error that is far too hopeful."
    if isinstance(X, pd.DataFrame):
        for name in X.columns[X.dtypes.map(encoding.kind_of) == "date"][:1]:
            return (
                f"The column {name!r} holds dates, so the rows may be a time series. {cure} "
                f"To predict later rows, use {checks.argument('order', name)}."
            )
    if seem_serial(X, y):
        return (
            f"Neighbouring rows are alike, as in a time series or in groups. {cure} To predict "
            f"later rows, use {checks.argument('order')}; to predict for new groups, use "
            f"{checks.argument('groups')}."
        )
    return ""


def learned_encoding(
    X: pd.DataFrame, options: TableOptions, report: Report, most_categories: int | None
) -> encoding.Encoding:
    """Learn how to encode these training rows, and tell the report what becomes of each column."""
    repeated = X.columns[X.columns.duplicated()]
    if len(repeated):
        raise ValueError(f"There are several columns named {repeated[0]!r}. Rename one.")
    kept = [name for name in X.columns if key(name) in map(key, options.categorical)]
    found, treatments = encoding.learn_all(X, kept, report.date_formats, most_categories)
    report.treatments = treatments | report.treatments
    report.features = [column.name for column in found.columns]
    for column in found.columns:
        if not column.categories:
            continue
        spellings = pd.Series(column.categories, dtype=object)
        twins = spellings[spellings.map(letters).duplicated(keep=False)]
        if len(twins):
            warn(
                f"The column {column.name!r} has the categories {listing(map(repr, twins))}, "
                "which differ only in case, spacing or stops. Each counts on its own."
            )
    return found


def _encoded(split: Table, frames: Sequence[Any], options: TableOptions, report: Report) -> Table:
    if not isinstance(frames[0], pd.DataFrame):
        raise ValueError("A Zarr table goes only with another of numbers, without gaps.")
    learn = partial(
        learned_encoding, options=options, report=report, most_categories=encoding.MOST_CATEGORIES
    )
    return encoding.EncodedTable(split, frames, options.data_seed, learn)


def _joined(sides: Sequence[Side]) -> Side | None:
    """Put any test sets one after another."""
    if len(sides) < 2:
        return sides[0] if sides else None
    inputs, outputs = zip(*sides, strict=True)
    is_lazy = any(isinstance(X, da.Array) for X in inputs)
    return Side((da if is_lazy else np).concatenate(inputs), np.concatenate(outputs))


def _assembled(typed: TypedTable, tests: Tests) -> Table:
    """Make a table of the training side, and of any test sets."""
    _, train, options, report = typed
    sides = [usable_rows(side, report) for side in (train, *tests.values())]
    train, inputs = sides[0], [side.X for side in sides]
    names = [name for name in tests if name is not None]
    outputs, classes = targets.encoded(
        [side.y for side in sides], options.task, options.classes, report, train.row, names
    )
    sampling, is_plain = sampling_of(train, options.stratify), all(map(_is_complete, inputs))
    matrices = map(_matrix, inputs) if is_plain else (np.zeros((len(y), 1)) for y in outputs)
    first, *tested = map(Side, matrices, outputs)
    table = Table(
        first,
        _joined(tested),
        classes,
        options.test_size,
        balance=options.classes is not None,
        sampling=sampling,
        seed=options.data_seed,
        tests={name: len(side.y) for name, side in zip(names, tested, strict=False)},
    )
    if is_plain:
        report.treatments = dict.fromkeys(report.features, "numbers") | report.treatments
    else:
        table = _encoded(table, inputs, options, report)
        # Gaps in one named test set must not change the scale of the training set's columns.
        table.is_encoded = not (names and _is_complete(train.X))
    table.keep_copies_together(options.data_seed)
    if table.needs_its_copies and table.is_too_large_to_search:
        report.note("X is too large to be searched for copies. Give any copies one group.")
    if sampling.labels is None:
        report.dependence = _dependence_warning(train.X, outputs[0])
    if report.dependence:
        warn(report.dependence)
    return table


def as_data(table: TypedTable, tests: Tests, preprocess: str, reduce: str) -> Data:
    """Make a data set of a table, and of any test sets."""
    (name, _, options, report), source = table, _assembled(table, tests)
    return Data(DataSpecification(name, source, preprocess, reduce, options.data_seed, report))
