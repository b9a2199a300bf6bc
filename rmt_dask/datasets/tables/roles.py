"""Which typed columns only identify the rows, and which tell their time."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ...linalg.arrays import Array
from . import encoding

_IDENTIFIER = re.compile(r"(?i:index|idx|row|#|no\.?|nr|(?:.*[\W_]|row)?id)|.*[a-z](?:Id|ID)")
_CALENDAR = re.compile(r"(?i)(?:.*[\W_])?(?:year|yr|date|timestamp)")
# These name durations and seasons too, so they tell the time only if the rows are sorted by them.
_CLOCK = re.compile(r"(?i)t|(?:.*[\W_])?(?:time|step|epoch|period|day|week|month|quarter)")
_LONG_COUNT = 30  # whole numbers, from which their pattern can tell that they are no measurements
# Of m random whole numbers in a range R, about m²/2R pairs are equal. With so many to expect, a
# column in which none are is one whose values were handed out.
_EXPECTED_TIES = 7
_LONG_RISE = 200  # rows. A shorter table may well be sorted by a measurement that has no ties.
_ALL_BUT_SORTED = 0.99  # the correlation of a target's ranks with the rows' positions


def is_sorted(values: Array) -> bool:
    steps = np.diff(values.astype(np.float64))
    return bool((steps >= 0).all() or (steps <= 0).all())


def time_columns(X: pd.DataFrame) -> list[str]:
    """Name the columns that may tell each row's time, the likeliest first."""
    found = []
    for name, dtype in X.dtypes.items():
        kind = encoding.kind_of(dtype)
        is_named = kind == "number" and bool(_CALENDAR.fullmatch(name) or _CLOCK.fullmatch(name))
        if kind == "date" or is_named:
            times = encoding.as_numbers(X[name].dropna())
            in_order = is_sorted(times)
            is_time = kind == "date" or in_order or _CALENDAR.fullmatch(name)
            if is_time and len(np.unique(times)) > 2:
                found.append((not in_order, kind != "date", name))
    return [name for *_, name in sorted(found, key=lambda one: one[:2])]


def _whole_numbers(X: pd.DataFrame) -> dict[str, Array]:
    """Return the filled cells of each column that holds only whole numbers."""
    numbers = X.select_dtypes("number")
    first = numbers.iloc[0].to_numpy(float)
    found = {}
    for name, cells in numbers.loc[:, np.isnan(first) | (first % 1 == 0)].items():
        values = cells.dropna().to_numpy()
        if len(values) and (values == values.round()).all():
            found[name] = values
    return found


def _is_sorted_by(y: pd.DataFrame) -> bool:
    """Tell whether the first target rises or falls through the table, or comes class by class."""
    target = y.iloc[:, 0].dropna()
    codes, distinct = pd.factorize(target, sort=target.dtype.kind in "iuf")
    if len(distinct) < 2:
        return False
    in_blocks = np.count_nonzero(np.diff(codes)) < len(distinct) <= len(codes) / 2
    return bool(in_blocks or abs(np.corrcoef(codes, range(len(codes)))[0, 1]) > _ALL_BUT_SORTED)


def identifiers(X: pd.DataFrame, y: pd.DataFrame, kept: Collection[str] = ()) -> list[str]:
    """Name the columns of whole numbers that label the rows, and are no measurements.

    They mostly differ under an identifier's name. Or they all differ, and do so too reliably for
    chance. Or they rise with every row, of a table that is long or is sorted by its target y, and
    that is in no order of time, which would explain the rise.
    """
    times, found = time_columns(X), []
    is_chronological = bool(times) and is_sorted(encoding.as_numbers(X[times[0]].dropna()))
    for name, values in _whole_numbers(X).items():
        if name in kept or name in times:
            continue
        rows, distinct = len(values), len(pd.unique(values))
        if _IDENTIFIER.fullmatch(name.strip()):
            identifies = 2 * distinct > rows
        elif distinct == rows >= _LONG_COUNT:
            span = float(values.max()) - float(values.min())
            is_dense = rows**2 > 2 * _EXPECTED_TIES * span
            rises = is_sorted(values) and not is_chronological
            identifies = is_dense or (rises and (rows >= _LONG_RISE or _is_sorted_by(y)))
        else:
            identifies = False
        if identifies:
            found.append(name)
    return found


def repeated_identifiers(X: pd.DataFrame) -> list[str]:
    """Name the whole numbers, such as ``patient_id``, that label several rows each."""
    named = X.loc[:, [bool(_IDENTIFIER.fullmatch(name.strip())) for name in X.columns]]
    numbers = _whole_numbers(named)
    return [name for name, values in numbers.items() if 2 * len(pd.unique(values)) <= len(values)]
