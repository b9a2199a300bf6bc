"""What each column holds: numbers, dates or categories. In a typed frame, the dtype says which."""

from collections import Counter
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ... import checks
from ..containers import holds_numbers
from . import times
from .encoding import Column, Kind
from .raw import BadCell, RawTable, refuse_infinite
from .words import NUMBER_LIKE, TRUTH, Words, letters

_WITH_FRACTION = r"\D{0,5}\d+[.,]\d+\D{0,9}"  # such as USD 9.50
_MOST_LEVELS = 10  # values such as "36 months" that can be categories. More are measurements.


def _are_durations(words: Words) -> bool:
    """Tell whether a column holds times. A few that recur, such as shifts, are categories."""
    distinct = words.filled.sum()
    are_levels = distinct <= _MOST_LEVELS and 2 * distinct <= words.counts[words.filled].sum()
    is_timedelta = words.matching(r".* days?,? .*:.*").any()
    is_duration = times.are_time_like(words)
    return words.prevail(is_duration) and bool(is_timedelta or not are_levels)


def _kind(words: Words) -> Kind:
    """Tell what a column holds. A stray word among numbers leaves it one of numbers."""
    if words.prevail(words.matching(times.DATE_LIKE)):
        return "date"
    filled = words.texts[words.filled]
    measured = max(words.matching(_WITH_FRACTION).sum(), words.most_with_one_unit())
    are_measurements = measured > max(len(filled) / 2, _MOST_LEVELS)
    are_truths = len(filled) and set(filled.str.lower()) <= TRUTH.keys()
    is_empty = words.gaps_among_words(na_is_word=False).all()
    if are_measurements or are_truths or is_empty or _are_durations(words):
        return "number"
    return "number" if words.prevail(words.matching(NUMBER_LIKE)) else "text"


def _read(
    column: pd.Series,
    table: RawTable,
    kind: Kind | None,
    date_format: str | None = None,
    na_is_word: bool | None = None,
) -> tuple[Any, str | None]:
    """Read a column as this kind, or else as what it holds. Return its dates' format too."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "c":
        raise BadCell(0, f"{column.iloc[0]} is not a real number.")
    if kind in (None, "number") and column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if kind in (None, "number") and holds_numbers(column):
        values = column.to_numpy(float, na_value=np.nan)
        refuse_infinite(values)
        return values, None
    trained_format, date_format = date_format, table.date_format or date_format
    if kind in (None, "date") and column.dtype.kind == "M":
        moments = pd.Series(pd.DatetimeIndex(column).as_unit("us"))
        return moments, date_format
    words = Words(column)
    kind = kind or _kind(words)
    if kind == "date":
        return times.dates(words, date_format)
    if kind == "text":
        if na_is_word is None:  # a column that leaves its gaps empty means something else by NA
            na_is_word = words.are_codes() or bool(words.counts[words.matching("")].any())
        return words.categories(words.gaps_among_words(na_is_word=na_is_word)), None
    if words.prevail(times.are_time_like(words)):
        return times.seconds(words, trained_format)
    return words.numbers(table.decimal), None


def _likeness(text: str) -> str | Decimal:
    """Return what survives a spreadsheet or pandas: the value of 007, and TRUE without its case."""
    try:
        number = Decimal(text)  # a float would round long identifiers together
    except ArithmeticError:
        return letters(text)
    return number if number.is_finite() else letters(text)


def as_known(values: pd.Categorical, known: Collection[str]) -> pd.Categorical:
    """Respell each category that is like exactly one of the known ones."""
    every = {*known, *values.categories}
    likeness: dict[str, object] = {text: _likeness(text) for text in every}
    # A sheet spells the time 6:00 as 06:00:00.
    likeness |= {text: ("seconds", count) for text, count in times.seconds_by_text(every).items()}
    alike = Counter(likeness[text] for text in known)
    spellings = {likeness[text]: text for text in known if alike[likeness[text]] == 1}
    texts = [spellings.get(likeness[text], text) for text in values.categories]
    return pd.Categorical([*texts, None])[values.codes]


def _read_as_trained(column: pd.Series, table: RawTable, trained: Column) -> Any:
    na_is_word = not {"NA", "Na"}.isdisjoint(trained.categories)
    values, _ = _read(column, table, trained.kind, trained.date_format, na_is_word)
    if trained.kind == "date":
        return times.in_zone(values, trained.zone)
    return as_known(values, trained.categories) if trained.kind == "text" else values


def typed(
    table: RawTable,
    *,
    categorical: Collection[str] = (),
    trained: Mapping[str, Column] | None = None,
    date_formats: Mapping[str, str] | None = None,
    cure: str | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Type every column, and return the formats of those with dates too.

    Columns are read as they were ``trained``, if they were. ``date_formats`` are the user's own.
    """
    if cure is None:
        cure = (
            f"Mend that, or use {checks.argument('exclude')} to leave a column out, or "
            f"{checks.argument('categorical')} to take it as categories."
        )
    trained, formats = trained or {}, dict(date_formats or {})

    def read(column: pd.Series) -> Any:
        name = column.name
        if name in trained:
            return _read_as_trained(column, table, trained[name])
        if name in categorical or isinstance(column.dtype, pd.CategoricalDtype):
            return _read(column, table, "text", na_is_word=True)[0]
        values, form = _read(column, table, None, formats.get(name))
        if form:
            formats[name] = form
        return values

    # Columns of finite NumPy numbers are typed already, which spares a wide table the loop.
    frame = table.cells.reset_index(drop=True)
    others = {*categorical, *(name for name in trained if trained[name].kind != "number")}
    is_typed = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes]
    is_typed &= ~frame.columns.isin(others)
    is_typed[is_typed] = ~np.isinf(frame.loc[:, is_typed]).any().to_numpy(bool)
    positions = np.flatnonzero(~is_typed).tolist()
    for position, values in zip(positions, table.read_each(read, cure, positions), strict=True):
        frame.isetitem(position, values)
    return frame, formats


def as_groups(table: RawTable) -> Any:
    """Read the column of ``groups=``. Only an empty cell has no group."""

    def read(column: pd.Series) -> pd.Categorical:
        words = Words(column)
        return words.categories(words.matching(""))

    return table.read_each(read, "Mend that.")[0]


def as_times(table: RawTable) -> Any:
    """Read the column of ``order=`` as numbers or as universal times."""
    column = table.cells.iloc[:, 0]
    if getattr(column.dtype, "ordered", False):  # a categorical type that says its order
        return column.cat.codes.where(column.notna()).to_numpy()

    def read(column: pd.Series) -> Any:
        is_clock = column.dtype.kind == "O" and Words(column).matching(times.DURATION).all()
        values = _read(column, table, "number" if is_clock else None)[0]
        if isinstance(values, pd.Categorical):
            order = checks.argument("order")
            raise BadCell(0, f"{order} holds text, such as {values[0]!r}, whose order is unknown.")
        return times.in_utc(values).to_numpy() if isinstance(values, pd.Series) else values

    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return column.to_numpy()  # floats would round nanoseconds together
    return table.read_each(read, "Give numbers, or dates such as 2024-12-31.")[0]
