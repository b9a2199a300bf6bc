"""From the held-out outputs of the three models to their mix, and to its honest predictions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ....linalg import routines
from ....linalg.arrays import Array
from ....models.problem import class_codes
from ..draws import Draw
from ..learning.models import LINEAR
from ..samples import Samples
from .intervals import Widths, fit_widths
from .probabilities import Curve, fit_curve

_PARTS = 5
_FEW_UNITS, _WEIGHTINGS = 50, 64


class Trial(NamedTuple):
    """These are the three models' outputs for rows that no step of their training has seen."""

    rows: Array
    outputs: Array  # (rows, targets, 3)
    units: Array
    folds: Array

    @property
    def parts(self) -> Array:
        """Number a few sets of the rows, so that the others can settle what is tried on each."""
        labels = self.folds if self.folds.max() > 1 else self.units
        return np.asarray(np.unique(labels, return_inverse=True)[1] % _PARTS)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """This turns the three models' outputs into answers, for one kind of new row."""

    weights: Array  # (targets, 3). Each row sums to 1.
    floors: Array  # 1 for each target that is never negative
    curve: Curve | None = None
    widths: tuple[Widths, ...] = ()

    def predictions(self, outputs: Array) -> Array:
        """Return the targets' values, or the classes' probabilities."""
        mixed = np.einsum("itm,tm->it", outputs, self.weights)
        if self.curve:
            return self.curve(mixed)
        return np.asarray(np.where(self.floors > 0, mixed.clip(0), mixed))


def _best_mix(misses: Array) -> Array:
    """Return the weights, positive and of sum 1, with the least sum of squared misses."""
    misses = misses.reshape(-1, 3) / (np.sqrt(np.sum(misses**2)) or 1)
    # The error is homogeneous in the weights, so any pull towards a sum of 1 gives their direction.
    wanted = np.r_[np.zeros(len(misses)), 1]
    weights = optimize.nnls(np.vstack([misses, np.ones(3)]), wanted)[0]
    return np.asarray(weights / weights.sum())


def _mix(misses: Array, units: Array) -> Array:
    """Weigh the three models by their (rows, outputs, 3) misses.

    The best mix for a few groups or periods is mostly their luck. So half is the mean mix over
    random weightings of those, and half goes by each model's own error, as Bates and Granger
    (1969) combine forecasts. A model then stands alone only if it wins throughout, and by far.
    """
    distinct, which = np.unique(units, return_inverse=True)
    if len(distinct) > _FEW_UNITS:
        return _best_mix(misses)
    roots = np.zeros((len(distinct), 3, 3))  # each unit's misses, in three rows of the same squares
    for unit, root in enumerate(roots):
        triangle = routines.qr(misses[which == unit].reshape(-1, 3), "r")
        root[: len(triangle)] = triangle
    state = Draw.WEIGHTINGS.generator(0)
    weightings = np.sqrt(state.standard_exponential((_WEIGHTINGS, len(distinct), 1, 1)))
    by_fit = np.mean([_best_mix(roots * weighting) for weighting in weightings], axis=0)
    errors = np.sum(roots**2, axis=(0, 1)).clip(np.finfo(float).tiny)
    by_merit = (errors.min() / errors) ** 2
    return np.asarray((by_fit + by_merit / by_merit.sum()) / 2)


def _fitted(samples: Samples, trial: Trial, some: Array, *, only_linear: bool) -> Calibration:
    """Fit the mix, and any curve, to ``some`` of the trial's rows."""
    Y, outputs = samples.Y[trial.rows[some]], trial.outputs[some]
    misses, units = outputs - Y[:, :, None], trial.units[some]
    if only_linear:
        weights = np.tile(np.eye(3)[LINEAR], (Y.shape[1], 1))
    elif samples.has_classes:
        weights = np.tile(_mix(misses, units), (Y.shape[1], 1))
    else:
        weights = np.array([_mix(own, units) for own in misses.swapaxes(0, 1)])
    if not samples.has_classes:
        return Calibration(weights=weights, floors=1.0 * (samples.Y.min(axis=0) >= 0))
    curve = fit_curve(np.einsum("itm,tm->it", outputs, weights), class_codes(Y))
    return Calibration(weights=weights, floors=np.zeros(Y.shape[1]), curve=curve)


def honest_predictions(samples: Samples, trial: Trial, *, only_linear: bool = False) -> Array:
    """Predict each of the trial's rows with a mix and a curve that other rows have settled."""
    parts = trial.parts
    if not parts.any():  # A single unit leaves no others, so the linear model must do.
        alone = _fitted(samples, trial, parts == 0, only_linear=True)
        return alone.predictions(trial.outputs)
    found = np.empty((len(parts), max(samples.Y.shape[1], 1 + samples.has_classes)))
    for part in np.unique(parts):
        others = _fitted(samples, trial, parts != part, only_linear=only_linear)
        found[parts == part] = others.predictions(trial.outputs[parts == part])
    return found


def calibrate(samples: Samples, trial: Trial, predictions: Array, inputs: Array) -> Calibration:
    """Settle the mix on all the trial's rows, and the intervals on their honest ``predictions``."""
    found = _fitted(samples, trial, np.arange(len(trial.rows)), only_linear=not trial.parts.any())
    if samples.has_classes:
        return found
    pairs = zip(samples.Y[trial.rows].T, predictions.T, strict=True)
    widths = tuple(
        fit_widths(y, predicted, trial.units, trial.parts, inputs) for y, predicted in pairs
    )
    return Calibration(weights=found.weights, floors=found.floors, widths=widths)
