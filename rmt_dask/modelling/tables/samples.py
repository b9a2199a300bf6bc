"""A table as the one matrix of numbers and category codes that all learning starts from."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets.tables.encoding import Encoding, with_cycles
from ...linalg.arrays import Array

UNKNOWN = -1  # the code of a category that the model has not seen
_LEAST_RUNS = 10


class Layout(NamedTuple):
    """A layout has one entry for each column of ``values``. A date or a gap adds such columns."""

    owners: Array  # the position in the encoding of the table's column that it comes from
    levels: Array  # how many codes it has if it holds categories, or else 0

    @property
    def firsts(self) -> Array:
        """Return for each of the table's columns the first of the values that come from it."""
        return np.asarray(np.unique(self.owners, return_index=True)[1])


class Samples(NamedTuple):
    """These are the rows to learn from. Rows of one unit are copies, a group or close in time."""

    values: Array
    Y: Array  # the targets, or the classes as ``datasets.source.encode`` gives them
    units: Array
    layout: Layout
    has_classes: bool
    is_ordered: bool = False  # whether the units are periods, and new rows follow the last one

    def take(self, rows: Array) -> "Samples":
        return self._replace(values=self.values[rows], Y=self.Y[rows], units=self.units[rows])


def layout_of(encoding: Encoding) -> Layout:
    """Describe the columns of ``values_of``."""
    owners, levels = [], []
    for position, column in enumerate(encoding.columns):
        if column.kind == "text":
            own = [len(column.categories) + column.has_gaps]
        else:
            own = [0] * (len(column.numeric_names) + column.has_gaps)
        levels += own
        owners += [position] * len(own)
    return Layout(np.array(owners), np.array(levels))


def values_of(encoding: Encoding, frame: pd.DataFrame) -> Array:
    """Turn a typed frame into numbers, whose gaps stay NaN, and into codes of categories.

    If a column had gaps in training, they are a category of their own, or get a column of marks.
    """
    parts = []
    for column in encoding.columns:
        cells = frame[column.name]
        if column.kind == "text":
            codes = cells.cat.set_categories(column.categories).cat.codes.to_numpy(np.float64)
            gap = len(column.categories) if column.has_gaps else UNKNOWN
            parts.append(np.where(cells.isna(), gap, codes))
            continue
        parts.append(with_cycles(cells, column.cycles))
        if column.has_gaps:
            parts.append(cells.isna().to_numpy(np.float64))
    return np.column_stack(parts)


def comes_in_runs(cells: Array) -> bool:
    """Tell whether a column keeps each value for a run of rows, as one subject's rows would."""
    runs = 1 + np.count_nonzero(np.diff(cells))
    return bool(2 * runs <= len(cells) and _LEAST_RUNS <= runs <= 2 * len(pd.unique(cells)))


def are_shared(units: Array) -> bool:
    """Tell whether any two rows are of one unit."""
    return bool(pd.Index(units).has_duplicates)
