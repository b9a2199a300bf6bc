"""A trained model of a table, and its answers for typed rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ...datasets.tables.encoding import Encoding
from ...linalg.arrays import Array
from . import unusual
from .judging.calibration import Calibration
from .learning.models import Models
from .samples import UNKNOWN, layout_of


class HarderRows(NamedTuple):
    """Rows with a new category or a later time in one column have a calibration of their own."""

    column: int  # its position in the encoding
    calibration: Calibration


@dataclass(frozen=True, kw_only=True)
class FittedTable:
    """This is all that predictions need."""

    encoding: Encoding
    models: Models
    calibration: Calibration
    harder: tuple[HarderRows, ...]  # the hardest last, since that one counts if several apply
    variances: Array  # of each output, that each column accounts for
    cloud: unusual.Cloud
    time_column: str | None  # which validation went forward in, so that later rows are expected

    def _new_in(self, column: int, values: Array) -> Array:
        """Mark the rows with a category or a time in this column that training did not reach."""
        span = self.encoding.columns[column].span
        cells = values[:, np.searchsorted(layout_of(self.encoding).owners, column)]
        return np.asarray(cells == UNKNOWN if span is None else cells > span[1])

    def _harder_rows(self, values: Array) -> Iterator[tuple[Array, Calibration]]:
        for column, calibration in self.harder:
            rows = self._new_in(column, values)
            if rows.any():
                yield rows, calibration

    def predictions(self, values: Array) -> Array:
        """Return the targets' values, or the classes' probabilities."""
        outputs = self.models.outputs(values)
        found = self.calibration.predictions(outputs)
        for rows, calibration in self._harder_rows(values):
            found[rows] = calibration.predictions(outputs[rows])
        return found

    def _unknown_variance(self, values: Array) -> Array:
        """Return what unknown categories add to a miss, where no validation has measured that."""
        owners, levels = layout_of(self.encoding)
        unmeasured = (levels > 0) & ~np.isin(owners, [column for column, _ in self.harder])
        return np.asarray((values[:, unmeasured] == UNKNOWN) @ self.variances[owners[unmeasured]])

    def bounds(self, values: Array, predictions: Array, coverage: float) -> tuple[Array, Array]:
        """Return the lower and the upper bounds around these predictions."""
        inputs = self.models.plain_inputs(values)

        def half_widths(calibration: Calibration, rows: Array | slice) -> Array:
            each = zip(calibration.widths, predictions[rows].T, strict=True)
            return np.column_stack([widths(own, inputs[rows], coverage) for widths, own in each])

        halves = half_widths(self.calibration, slice(None))
        for rows, calibration in self._harder_rows(values):
            halves[rows] = np.maximum(halves[rows], half_widths(calibration, rows))
        deviations = special.ndtri((1 + coverage) / 2)
        halves = np.hypot(halves, deviations * np.sqrt(self._unknown_variance(values)))
        lower = predictions - halves
        return np.where(self.calibration.floors > 0, lower.clip(0), lower), predictions + halves

    def surprises(self, frame: pd.DataFrame, values: Array) -> list[unusual.Surprise]:
        """List each way in which some rows are unlike training's."""
        found = [
            surprise
            for surprise in unusual.surprises(self.encoding, frame)
            if (surprise.kind, surprise.column) != (unusual.FAR, self.time_column)
        ]
        is_odd = self.cloud.lacks(values)
        for kind, _, rows in found:
            if kind == unusual.FAR:  # which says more
                is_odd &= ~rows
        return [*found, unusual.Surprise(unusual.ODD, "", is_odd)] if is_odd.any() else found
