"""Probabilities of classes, from how a model's outputs fared on rows that it had not seen.

They are a softmax of one rising curve of the outputs, plus an offset for each class. So they can
move the boundary between two classes, which a least-squares fit tends to misplace.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ....linalg import routines
from ....linalg.arrays import Array

# Outputs, on the scale of 0 to 1, between which the curve is straight.
KNOTS = (0.0, 0.05, 0.2, 0.5, 0.8, 0.95, 1.0)
_SLOPES = (1e-3, 1e3)
_SMOOTHNESS = 1.0  # the penalty on the squared logarithm of the ratio of neighbouring slopes
_OFFSET_PENALTY = 0.5  # which keeps the offset of a class with few rows near 0


def _pieces(outputs: Array) -> Array:
    """Return how far each output reaches into each stretch: (rows, classes, stretches).

    Of two classes only the second has an output. The first is its mirror image.
    """
    edges = np.array([-np.inf, *KNOTS, np.inf])
    if outputs.shape[1] > 1:
        return np.asarray(outputs[:, :, None].clip(edges[:-1], edges[1:]))
    pieces = ((1 + outputs[:, :, None]) / 2).clip(edges[:-1], edges[1:])
    pieces -= np.clip(0.5, edges[:-1], edges[1:])
    return np.asarray(np.hstack([-pieces, pieces]) / 2)


class Curve(NamedTuple):
    """A curve turns outputs into probabilities."""

    slopes: Array
    offsets: Array

    def __call__(self, outputs: Array) -> Array:
        return np.asarray(special.softmax(_pieces(outputs) @ self.slopes + self.offsets, axis=1))


def fit_curve(outputs: Array, codes: Array) -> Curve:
    """Return the curve that makes these classes likeliest."""
    # NumPy sums slowly along a short last axis, so here the rows come last.
    pieces = np.ascontiguousarray(_pieces(outputs).transpose(1, 2, 0))
    classes, stretches, rows = pieces.shape
    # One imagined row of each class, as in Platt's scaling, keeps certainty out of reach.
    targets = (rows * np.eye(classes)[:, codes] + 1) / (rows + classes)
    penalty = _OFFSET_PENALTY * np.eye(stretches + classes)
    penalty[:stretches, :stretches] = _SMOOTHNESS * routines.gram(np.diff(np.eye(stretches)))

    def loss(parameters: Array) -> tuple[float, Array]:
        slopes, offsets = np.exp(parameters[:stretches]), parameters[stretches:, None]
        logits = slopes @ pieces + offsets
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        totals = odds.sum(axis=0)
        excess, pull = odds / totals - targets, penalty @ parameters
        value = np.log(totals).sum() - np.vdot(targets, logits) + pull @ parameters
        by_slopes = np.sum(pieces @ excess[:, :, None], axis=(0, 2))
        gradient = np.concatenate([by_slopes * slopes, excess.sum(axis=1)]) + 2 * pull
        return value / rows, gradient / rows

    start = np.r_[np.full(stretches, 1.5), np.zeros(classes)]
    bounds = [np.log(_SLOPES)] * stretches + [(None, None)] * classes
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    if not np.isfinite(found.fun):
        raise FloatingPointError("The probabilities cannot be calibrated. Scale the data down.")
    return Curve(np.exp(found.x[:stretches]), found.x[stretches:])
