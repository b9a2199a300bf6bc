"""Rows that are unlike those of training, so that their errors may be far larger."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets.tables import encoding
from ...linalg import routines
from ...linalg.arrays import Array

NEW, GAP, FAR, ODD = "unknown category", "gap", "far outside the range", "odd combination"
_FAR = 0.1  # share of a column's training range by which a value must pass it
_MOST_COMBINED = 32  # of the numbers that matter most
_LEAST_SPREAD = 1e-4  # variance along any axis, in standard units, so that rounding is not odd
_ROWS_FOR_EACH = 10  # that a number needs, to be among those
_COMMON, _ODD = 0.999, 2.0  # a row is odd at so many times this quantile of the distances
_SAMPLED = 20_000


class Surprise(NamedTuple):
    """This is one way in which some rows are unlike those of training."""

    kind: str
    column: str  # or "" if it is a matter of several
    rows: Array  # of booleans

    def __str__(self) -> str:
        return f"{self.kind}: {self.column}" if self.column else self.kind


class Cloud(NamedTuple):
    """This is the ellipsoid, in Mahalanobis's distance, that holds the training rows' numbers."""

    columns: Array  # of the values
    centre: Array
    axes: Array  # which map its surface to the unit sphere

    @classmethod
    def of(cls, values: Array, columns: Array) -> "Cloud":
        """Enclose the first of these ``columns`` of values, as many as the rows can tell."""
        numbers = values[:: len(values) // _SAMPLED + 1]
        columns = columns[: min(_MOST_COMBINED, len(values) // _ROWS_FOR_EACH)]
        numbers = numbers[:, columns][~np.isnan(numbers[:, columns]).any(axis=1)]
        if len(columns) < 2 or len(numbers) < _ROWS_FOR_EACH * len(columns):
            return cls(columns[:0], np.zeros(0), np.zeros((0, 0)))
        centre, spreads = numbers.mean(axis=0), numbers.std(axis=0)
        gains = np.divide(1, spreads, out=0 * spreads, where=np.ptp(numbers, axis=0) > 0)
        variances, axes = routines.eigh(
            routines.gram(((numbers - centre) * gains).T) / len(numbers)
        )
        axes = gains[:, None] * axes / np.sqrt(variances.clip(_LEAST_SPREAD))
        radius = np.quantile(np.linalg.norm((numbers - centre) @ axes, axis=1), _COMMON)
        return cls(columns, centre, axes / (_ODD * radius or 1))

    def lacks(self, values: Array) -> Array:
        """Mark the rows that lie outside. One with a gap among these numbers is not judged."""
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (values[:, self.columns] - self.centre) @ self.axes
            return np.asarray(np.linalg.norm(offsets, axis=1) > 1)


def surprises(
    known: encoding.Encoding, frame: pd.DataFrame, time_column: str | None = None
) -> Iterator[Surprise]:
    """Yield each way in which some cells are unlike training's.

    The ``time_column`` is expected to go on, for as long again as training took.
    """
    for column, gaps in zip(known.columns, frame.isna().to_numpy().T, strict=True):
        cells, found = frame[column.name], {GAP: gaps & (not column.has_gaps)}
        if column.span is None:
            found[NEW] = ~gaps & ~cells.isin(column.categories).to_numpy()
        else:
            (low, high), numbers = column.span, encoding.as_numbers(cells)
            ahead = 1 if column.name == time_column else _FAR
            too_low, too_high = low - _FAR * (high - low), high + ahead * (high - low)
            found[FAR] = (numbers < too_low) | (numbers > too_high)
        for kind, rows in found.items():
            if rows.any():
                yield Surprise(kind, column.name, rows)


def marks(found: list[Surprise], rows: int) -> Array:
    """Word the surprises of each row, such as ``"unknown category: town"``. Others get ``""``."""
    texts = np.full(rows, "", object)
    for surprise in found:
        texts[surprise.rows] += f" | {surprise}"
    return np.array([text.removeprefix(" | ") for text in texts], object)
