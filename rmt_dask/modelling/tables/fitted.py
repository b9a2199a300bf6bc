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
    """Rows with a new category, subject or time in one column have a calibration of their own."""

    column: int  # its position in the encoding
    calibration: Calibration
    known: Array  # the values of training, if the column has numbers that tell subjects apart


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
    later_models: Models | None  # for those rows, if ``models`` are for the times of training

    def _are_new(self, harder: HarderRows, values: Array) -> Array:
        """Mark the rows with a category, a subject or a time that training did not reach."""
        span = self.encoding.columns[harder.column].span
        cells = values[:, layout_of(self.encoding).firsts[harder.column]]
        if len(harder.known):
            return ~np.isin(cells, harder.known)
        return np.asarray(cells == UNKNOWN if span is None else cells > span[1])

    def _harder_rows(self, values: Array) -> Iterator[tuple[Array, Models, Calibration]]:
        for harder in self.harder:
            rows = self._are_new(harder, values)
            is_time = self.encoding.columns[harder.column].name == self.time_column
            models = self.later_models if is_time and self.later_models else self.models
            if rows.any():
                yield rows, models, harder.calibration

    def predictions(self, values: Array) -> Array:
        """Return the targets' values, or the classes' probabilities."""
        outputs = self.models.outputs(values)
        found = self.calibration.predictions(outputs)
        for rows, models, calibration in self._harder_rows(values):
            own = outputs[rows] if models is self.models else models.outputs(values[rows])
            found[rows] = calibration.predictions(own)
        return found

    def _unknown_variance(self, values: Array) -> Array:
        """Return what unknown categories and new gaps add to a miss, which no validation saw."""
        layout, measured = layout_of(self.encoding), [harder.column for harder in self.harder]
        cells = values[:, layout.firsts]
        has_categories = layout.levels[layout.firsts] > 0
        had_gaps = np.array([column.has_gaps for column in self.encoding.columns])
        is_unknown = np.where(has_categories, cells == UNKNOWN, np.isnan(cells) & ~had_gaps)
        is_unknown[:, measured] &= ~has_categories[measured]
        return np.asarray(is_unknown @ self.variances)

    def bounds(self, values: Array, predictions: Array, coverage: float) -> tuple[Array, Array]:
        """Return the lower and the upper bounds around these predictions."""

        def squared_widths(rows: Array | slice, models: Models, calibration: Calibration) -> Array:
            inputs = models.plain_inputs(values[rows])
            each = zip(calibration.widths, predictions[rows].T, strict=True)
            return np.column_stack([widths(own, inputs, coverage) ** 2 for widths, own in each])

        usual = squared_widths(slice(None), self.models, self.calibration)
        squares = usual + special.ndtri((1 + coverage) / 2) ** 2 * self._unknown_variance(values)
        # A row that is new in several ways has the further variance of each.
        for rows, models, calibration in self._harder_rows(values):
            own, base = squared_widths(rows, models, calibration), usual[rows]
            squares[rows] += np.subtract(own, base, out=np.zeros_like(own), where=own > base)
        lower, upper = predictions - np.sqrt(squares), predictions + np.sqrt(squares)
        return np.where(self.calibration.floors > 0, lower.clip(0), lower), upper

    def surprises(self, frame: pd.DataFrame, values: Array) -> list[unusual.Surprise]:
        """List each way in which some rows are unlike training's."""
        found = list(unusual.surprises(self.encoding, frame, self.time_column))
        is_odd = self.cloud.lacks(values)
        for kind, _, rows in found:
            if kind == unusual.FAR:  # which says more
                is_odd &= ~rows
        return [*found, unusual.Surprise(unusual.ODD, "", is_odd)] if is_odd.any() else found
