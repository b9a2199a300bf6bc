"""Rows of totals, which a spreadsheet keeps below or above its samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ...linalg.arrays import Array

_MOST_SUMMARIES = 6  # rows at one end of a table
_FEWEST_SUMMED = 4  # rows. Among fewer, one is too easily the sum of the others.
_FEWEST_TO_REFUSE = 10  # rows that are summed, before a mere likeness to totals is an error
_SUM_TOLERANCE = 1e-3  # relative, since a sheet may show rounded cells
_MEAN_TOLERANCE = 0.02  # in standard deviations
_EARLY_EXITS = (2, 16, 512)  # rows that rule out nearly every column, before the rest are read
_DWARFING = 10  # times the largest other target, which no sample reaches and adds up by accident


def _numbers(table: Any) -> Array:
    """Return the numeric columns, with NaN in their gaps."""
    if isinstance(table, pd.DataFrame):
        return np.asarray(table.select_dtypes("number").to_numpy(float, na_value=np.nan))
    # A lazy array stays unread, and counts as a feature that is no sum.
    return table if isinstance(table, np.ndarray) else np.zeros((len(table), 1))


def _filled(row: Array) -> int:
    return int(np.count_nonzero(~np.isnan(row)))


def _summed_columns(row: Array, above: Array, share: float, fewest: float) -> Array:
    """List the columns in which a row is this share of the sum of the rows above.

    List none if it is clear early on that they are not ``fewest``.
    """
    # A total is larger than its terms. A column of zeros, or with two 1s, adds up by accident.
    columns = np.flatnonzero(~np.isnan(row))
    for stop in (*_EARLY_EXITS, len(above)):
        is_reached = np.abs(above[:stop, columns], dtype=float) >= np.abs(row[columns], dtype=float)
        columns = columns[~is_reached.any(axis=0)]
        if len(columns) < fewest:
            return columns[:0]
    sums = np.nansum(above[:, columns], axis=0, dtype=float)
    return np.asarray(columns[np.isclose(share * sums, row[columns], rtol=_SUM_TOLERANCE, atol=0)])


def _adds_up(X: Array, y: Array, row: int, stop: int, share: float) -> bool:
    """Tell whether a row sums the first ``stop`` rows in half of its features, or in its target."""
    enough_features, enough_targets = max(2, _filled(X[row]) / 2), max(1, _filled(y[row]) / 2)
    targets = _summed_columns(y[row], y[:stop], share, enough_targets)
    if len(targets) < enough_targets:
        return len(_summed_columns(X[row], X[:stop], share, enough_features)) >= enough_features
    features = _summed_columns(X[row], X[:stop], share, 1)
    largest = np.nanmax(np.abs(y[:stop, targets]), axis=0)
    dwarfs = (np.abs(y[row, targets]) > _DWARFING * largest).all()
    return bool(len(features) or not _filled(X[row]) or dwarfs)


def _is_sum(X: Array, y: Array, row: int, stop: int, share: float = 1.0) -> bool:
    # Values that keep doubling are each nearly the sum of those before.
    return _adds_up(X, y, row, stop, share) and not _adds_up(X, y, stop - 1, stop - 1, share)


def _is_mean(X: Array, y: Array, row: int, stop: int) -> bool:
    table = pd.DataFrame(np.hstack([X, y]), dtype=float)
    own, above = table.iloc[row], table.iloc[:stop]
    is_near = (above.mean() - own).abs() <= _MEAN_TOLERANCE * above.std()
    return bool(2 * is_near.sum() > own.count())


def _count_at_the_end(X: Array, y: Array, row_name: Callable[[int], str]) -> int:
    """Count the last rows that are totals, or means beside those. Refuse unclear totals."""
    length = len(y)
    stops = range(max(length - _MOST_SUMMARIES, _FEWEST_SUMMED), length)
    sums = {stop: [r for r in range(stop, length) if _is_sum(X, y, r, stop)] for stop in stops}
    for stop, rows in sums.items():
        others = set(range(stop, length)) - set(rows)
        if rows and all(_is_mean(X, y, row, stop) for row in others):
            return length - stop
    for stop in stops:
        if stop < _FEWEST_TO_REFUSE:
            continue
        if sums[stop]:
            raise ValueError(
                f"The totals in {row_name(sums[stop][0])} stand beside rows that they do not sum. "
                "Remove all the rows that are no samples."
            )
        if _is_sum(X, y, stop, stop, share=0.5):
            raise ValueError(
                f"The totals in {row_name(stop)} are half the sum of the other rows, so some of "
                "those are subtotals. Remove all the rows that are no samples."
            )
    return 0


def find(X: Any, y: pd.DataFrame, row_name: Callable[[int], str]) -> Array:
    """Mark the rows of totals at either end of a table. ``X`` is a typed frame or a matrix."""
    inputs, targets, length = _numbers(X), _numbers(y), len(y)
    with np.errstate(over="ignore", invalid="ignore"):
        last = _count_at_the_end(inputs, targets, row_name)
        first = _count_at_the_end(inputs[::-1], targets[::-1], lambda r: row_name(length - 1 - r))
    positions = np.arange(length)
    return np.asarray((positions < first) | (positions >= length - last))
