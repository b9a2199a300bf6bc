"""Compute the errors of a readout with any convex loss, averaged over W for fixed data.

The derivation is heuristic, in the manner of Opper and Winther's adaptive TAP equations. Each
sample's loss is replaced by a quadratic h z²/2 − b z, whose b has the variance t over W. That is a
weighted ridge regression, for which the usual theory holds. With √h Φ √h = U diag(λ) Uᵀ, its
effective ridge κ, q = κ/(λ + κ), K = Φ/κ and E = diag(√h) U, the fit responds to b by

    S = K − (KE) diag(q) (KE)ᵀ

Taking a sample out of its own fit leaves it a Gaussian score. Its true loss then gives its h, b and
t anew. Anderson's extrapolation of those scores settles this in about ten decompositions.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..linalg import routines
from ..linalg.arrays import Array, spans
from ..linalg.eigen import decompose
from ..models.losses import Loss
from . import effective_ridge
from .equations import TEST_ROWS, KernelBlocks

_TOLERANCE = 2e-5  # of the scores' means and deviations, relative to their size or to 1
MOST_DECOMPOSITIONS = 120
_MEMORY = 8  # earlier steps that Anderson's extrapolation combines
_DAMPING = 0.8
_LEASH = 3  # by which an extrapolated log c may differ from the computed one


class _Sites(NamedTuple):
    """A site is the quadratic that stands for one sample's loss."""

    h: Array
    b: Array
    t: Array


class _WeightedRidge:
    """This is the ridge regression that the sites define, solved by one decomposition.

    ``mean`` and ``variance`` are those of each training sample's score without that sample, and
    ``c`` is how far the sample moves its own score.
    """

    def __init__(self, kernels: KernelBlocks, sites: _Sites, penalty: float, n: int) -> None:
        (h, b, t), root = sites, np.sqrt(sites.h)
        eigen = decompose(root[:, None] * kernels.train * root, kernels.label)
        point = effective_ridge.solve(eigen.values, np.array([penalty]), np.array([n]))
        kappa, slack = float(point.kappa[0]), float(point.slack[0])
        self._kernels, self._kappa, self._n, self._t = kernels, kappa, n, t

        U = np.hstack([eigen.null, eigen.vectors])
        self._q = np.r_[np.ones(eigen.null.shape[1]), kappa / (eigen.values + kappa)]
        self._E, own = root[:, None] * U, U**2 @ self._q  # the second is 1 − h s
        self._KE = kernels.train @ self._E / kappa
        S = kernels.train / kappa - routines.gram(self._KE * np.sqrt(self._q))
        s, squares = S.diagonal().clip(0), S**2
        u, m = (s - squares @ h).clip(0), S @ b

        self._alpha = b - h * m
        self._V = max(float(self._alpha @ m + t @ u), 0) / (kappa * slack)  # tr V of the papers
        self.c = (s / own).clip(1e-100)
        self.mean = m - self.c * self._alpha
        self.variance = (squares @ t - s**2 * t + self._V * kappa * u).clip(0) / own**2

    def on_the_test_set(self) -> tuple[Array, Array]:
        """Return the mean and the variance of each test sample's score."""
        kernels, kappa, q = self._kernels, self._kappa, self._q
        variances = []
        for rows in spans(0, len(kernels.test), TEST_ROWS):
            k = kernels.cross[rows] / kappa
            e = k @ self._E
            unexplained = kernels.test[rows] - kappa * e**2 @ (q + q * q)
            variances.append(
                (k - e * q @ self._KE.T) ** 2 @ self._t + self._V * unexplained.clip(0)
            )
        return kernels.cross @ self._alpha / kappa, np.concatenate(variances)

    def dispersion(self, columns: Array) -> float:
        """Return the usual dispersion of these fresh feature columns, on the weighted samples."""
        return float(np.std(self._q / self._kappa @ (self._E.T @ columns) ** 2) / self._n)


def _renewed(loss: Loss, y: Array, state: Array) -> tuple[_Sites, float]:
    """Return each sample's quadratic, given its left-out score, and the mean training loss."""
    mean, variance, c = state[0], state[1] ** 2, np.exp(state[2])
    pull, spread, slope, losses = loss.response(y * mean, variance, c)
    slope = np.minimum(slope, loss.stiffest / c)
    gain = 1 / (1 - c * slope)
    h, t = gain * slope, gain**2 * (spread - slope**2 * variance).clip(0)
    return _Sites(h, gain * y * pull + h * mean, t), float(losses.mean())


def _extrapolated(points: deque[Array], steps: deque[Array], point: Array, step: Array) -> Array:
    """Return the next point by Anderson's method, and record this point and its step."""
    if steps and step @ step > 4 * min(one @ one for one in steps):
        # The extrapolation has led astray, so it starts afresh.
        points.clear()
        steps.clear()
    points.append(point)
    steps.append(step)
    moved = point + _DAMPING * step
    if len(steps) == 1:
        return moved
    point_changes, step_changes = np.diff(points, axis=0), np.diff(steps, axis=0)
    mixture = routines.least_squares(step_changes.T, step, 1e-6)
    return np.asarray(moved - mixture @ (point_changes + _DAMPING * step_changes))


def _fixed_point(
    loss: Loss, kernels: KernelBlocks, y: Array, gamma: float, n: int, state: Array | None
) -> tuple[_WeightedRidge, Array, bool]:
    """Return the last fit, its state, and whether that has converged."""
    sites = _Sites(h=np.full(len(y), 0.25), b=y / 2, t=np.zeros(len(y)))  # the logistic loss at 0
    points: deque[Array] = deque(maxlen=_MEMORY)
    steps: deque[Array] = deque(maxlen=_MEMORY)
    for _ in range(MOST_DECOMPOSITIONS):
        if state is not None:
            sites = _renewed(loss, y, state)[0]
        fit = _WeightedRidge(kernels, sites, gamma * len(y), n)
        found = np.stack([fit.mean, np.sqrt(fit.variance), np.log(fit.c)])
        step = np.full(found.shape, np.inf) if state is None else found - state
        converged = np.mean(step[:2] ** 2) < _TOLERANCE**2 * max(np.mean(found[:2] ** 2), 1)
        if converged or not np.isfinite(found).all():
            break
        if state is None:
            state = found
        else:
            state = _extrapolated(points, steps, state.ravel(), step.ravel()).reshape(3, -1)
            state[2] = state[2].clip(found[2] - _LEASH, found[2] + _LEASH)
    return fit, found, bool(converged)


def solve(
    loss: Loss,
    kernels: KernelBlocks,
    *,
    y: Array,
    y_test: Array,
    test_sets: Sequence[slice],
    fresh: Array,
    gamma: float,
    n: int,
    start: Array | None,
) -> tuple[dict[str, Any], Array | None]:
    """Return one cell's results, and its state, which is None unless it has converged.

    A state is (3, T): the mean and the deviation of each left-out score, and log c. That of a
    neighbouring cell makes a good ``start``. The ``fresh`` feature columns give the dispersion.
    Given the rows of named ``test_sets``, each of those has its own test errors.
    """

    def averaged(each: Array) -> Array:
        return np.array([each[rows].mean() for rows in test_sets] or each.mean())

    fit, state, converged = _fixed_point(loss, kernels, y, gamma, n, start)
    mean, variance = fit.on_the_test_set()
    # A score of exactly zero votes for the first class.
    wrong = special.ndtr(-y_test * (mean - 1e-140) / np.sqrt(variance).clip(1e-150))
    results = {
        "train_loss": _renewed(loss, y, state)[1],
        "test_loss": averaged(loss.expected(y_test * mean, variance)),
        "misclassification": averaged(wrong),
        "dispersion": fit.dispersion(fresh),
    }
    return results, state if converged else None
