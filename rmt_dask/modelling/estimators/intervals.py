"""Intervals and probabilities, from how a model does on the samples that it has not seen."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ... import checks
from ...linalg.arrays import Array
from ...readouts import held_out
from ...readouts.held_out import HeldOut


class NoHeldOutError(ValueError):
    """A model has no held-out predictions, and so no intervals or calibrated probabilities."""


class Calibration:
    """Turns held-out predictions into intervals and probabilities.

    The predictions are made when first needed, so that fits in a search or in batches do not pay
    for them.
    """

    def __init__(self, source: Callable[[], HeldOut | None] | HeldOut | None = None) -> None:
        self._source = source

    @cached_property
    def held(self) -> HeldOut:
        found = self._source() if callable(self._source) else self._source
        if found is None:
            raise NoHeldOutError(
                "This model has no held-out predictions to tell that from: it saw a single sample "
                "or group. Fit it again, on more."
            )
        return found

    @cached_property
    def misses(self) -> tuple[Array, Array, int]:
        """Return the absolute residuals, their weights, and their effective number."""
        held = self.held
        return np.abs(held.Y - held.outputs), held.weights, held_out.effective_count(held)

    @cached_property
    def slopes(self) -> Array:
        return held_out.calibrated_slopes(self.held)

    def half_widths(self, coverage: float) -> Array:
        if checks.real("coverage", coverage, 0, strict=True) >= 1:
            raise ValueError(f"coverage={coverage} is not below 1. Give a share, such as 0.9.")
        return held_out.half_widths(*self.misses, coverage)

    def probabilities(self, outputs: Array) -> Array:
        return held_out.probabilities(outputs, self.slopes)


class IntervalMixin:
    """Gives ``predict_interval`` to a regressor."""

    _calibration: Calibration

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Give bounds that hold a new sample's target with the chance ``coverage``.

        The half-width is a quantile of the absolute leave-one-out residuals, and is the same for
        all samples. So the chance is an average over samples like the training ones. It is
        infinite where there are too few of those: fewer than nine, for 90%.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.
        coverage : float, default 0.9
            Between 0 and 1. With several outputs it holds for each on its own.

        Returns
        -------
        lower, upper : ndarray of shape (samples,) or (samples, outputs)
            The bounds, shaped as the predictions are.
        """
        predictions = self.predict(X)  # type: ignore[attr-defined]
        half = self._calibration.half_widths(coverage)
        return predictions - half, predictions + half
