"""Turn predictions into results: the mean losses on each test set, and the predictions themselves.

A solver may predict for a few test samples at a time, anywhere and in any order. Each part has its
totals, which ``arrays.added`` joins.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..linalg.arrays import Array, Values, consecutive, host
from .metrics import Measure
from .problem import Targets

PREDICTION = "prediction"  # the quantity that has every test sample's, as (models, samples, d)
# Each array has the models on its first axis. Summed losses are under the names of their measures,
# and a part's own predictions under the number of its first row.
Totals: TypeAlias = dict[str | int, Array]


@dataclass(frozen=True)
class Score:
    """This says what to keep of a model's predictions for the test samples."""

    measures: tuple[Measure, ...]
    targets: Targets
    keeps_predictions: bool = False

    def _total(self, measure: Measure, predictions: Array, Y: Array, first: int) -> Array:
        if not self.targets.tests:
            return measure.total(predictions, Y, self.targets)
        totals = np.zeros((predictions.shape[1], len(self.targets.tests)), like=predictions)
        for index, rows in enumerate(consecutive(self.targets.tests)):
            own = slice(max(rows.start - first, 0), min(rows.stop - first, len(Y)))
            if own.start < own.stop:
                totals[:, index] = measure.total(predictions[own], Y[own], self.targets)
        return totals

    def totals(self, predictions: Array, Y: Array, first: int = 0) -> Totals:
        """Score (rows, models, d) predictions of Y, which is the test rows from ``first`` on."""
        found: Totals = {one.name: self._total(one, predictions, Y, first) for one in self.measures}
        if self.keeps_predictions:
            found[first] = predictions.swapaxes(0, 1)
        return found

    def means(self, totals: Totals, tested: int) -> Values:
        """Return the results from the totals of all test samples. Named sets add a last axis."""
        sizes = np.array(self.targets.tests or tested)
        found = {
            name: host(total) / sizes for name, total in totals.items() if isinstance(name, str)
        }
        firsts = sorted(key for key in totals if isinstance(key, int))
        if firsts:
            found[PREDICTION] = np.concatenate([host(totals[first]) for first in firsts], axis=1)
        return found

    def __call__(self, predictions: Array, Y: Array) -> Values:
        """Return the results from the predictions for all the test samples at once."""
        return self.means(self.totals(predictions, Y), len(Y))
