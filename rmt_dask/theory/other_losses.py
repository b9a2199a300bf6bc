"""The errors of a readout with any convex loss, averaged over W for fixed data.

The derivation is heuristic, in the manner of Opper and Winther's adaptive TAP equations. Each
sample's loss is replaced by a quadratic h z²/2 − b z, whose b has the variance t over W. That is a
weighted ridge regression, for which the usual theory holds. With √h Φ √h = U diag(λ) Uᵀ, its
effective ridge κ, q = κ/(λ + κ), K = Φ/κ and E = diag(√h) U, the fit responds to b by

    S = K − (KE) diag(q) (KE)ᵀ

Taking a sample out of its own fit leaves it a Gaussian score. Its true loss then gives its h, b and
t anew. Anderson's extrapolation of those scores settles this in about ten decompositions.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..linalg import routines
from ..linalg.arrays import Array, spans
from ..linalg.eigen import decompose
from ..models.losses import Loss
from . import effective_ridge
from .equations import TEST_ROWS

_TOLERANCE = 2e-5  # of the scores' means and deviations, relative to their size or to 1
MOST_DECOMPOSITIONS = 120
_MEMORY = 8  # earlier steps that Anderson's extrapolation combines
_DAMPING = 0.8
_LEASH = 3  # by which an extrapolated log c may differ from the computed one


class Sites(NamedTuple):
    """The quadratic that stands for each sample's loss."""

    h: Array
    b: Array
    t: Array


class Kernels(NamedTuple):
    label: str
    train: Array  # Φ(X, X)
    cross: Array  # Φ(X̂, X)
    test: Array  # the diagonal of Φ(X̂, X̂)


class _Scores(NamedTuple):
    """The weighted ridge regression at some b and t."""

    alpha: Array
    V: float  # tr V of the usual theory
    mean: Array  # of each training sample's score, without that sample
    variance: Array


class Weighted:
    """The linear response at some h, from one decomposition."""

    def __init__(self, kernels: Kernels, h: Array, penalty: float, n: int) -> None:
        self.h, self._kernels, self._n, root = h, kernels, n, np.sqrt(h)
        eigen = decompose(root[:, None] * kernels.train * root, kernels.label)
        point = effective_ridge.solve(eigen.values, np.array([penalty]), np.array([n]))
        self.kappa, self._slack = float(point.kappa[0]), float(point.slack[0])
        U = np.hstack([eigen.null, eigen.vectors])
        self._q = np.r_[np.ones(eigen.null.shape[1]), self.kappa / (eigen.values + self.kappa)]
        self._E, self._own = root[:, None] * U, U**2 @ self._q  # the second is 1 − h s
        self._KE = kernels.train @ self._E / self.kappa
        self._S = kernels.train / self.kappa - routines.gram(self._KE * np.sqrt(self._q))
        self._s, self._squares = self._S.diagonal().clip(0), self._S**2
        self._u = (self._s - self._squares @ h).clip(0)
        self.c = (self._s / self._own).clip(1e-100)  # how far a sample moves its own score

    def scores(self, b: Array, t: Array) -> _Scores:
        m = self._S @ b
        alpha = b - self.h * m
        V = max(float(alpha @ m + t @ self._u), 0) / (self.kappa * self._slack)
        variance = self._squares @ t - self._s**2 * t + V * self.kappa * self._u
        return _Scores(alpha, V, m - self.c * alpha, variance.clip(0) / self._own**2)

    def on_the_test_set(self, b: Array, t: Array) -> tuple[Array, Array]:
        """The mean and the variance of each test sample's score."""
        (alpha, V, _, _), kernels, q = self.scores(b, t), self._kernels, self._q
        variances = []
        for rows in spans(0, len(kernels.test), TEST_ROWS):
            k = kernels.cross[rows] / self.kappa
            e = k @ self._E
            unexplained = kernels.test[rows] - self.kappa * e**2 @ (q + q * q)
            variances.append((k - e * q @ self._KE.T) ** 2 @ t + V * unexplained.clip(0))
        return kernels.cross @ alpha / self.kappa, np.concatenate(variances)

    def dispersion(self, columns: Array) -> float:
        """That of the usual theory, for the weighted samples and these fresh feature columns."""
        return float(np.std(self._q / self.kappa @ (self._E.T @ columns) ** 2) / self._n)


def _renewed(loss: Loss, y: Array, state: Array) -> tuple[Sites, float]:
    """Each sample's quadratic, given its score without it. Also the mean training loss."""
    mean, variance, c = state[0], state[1] ** 2, np.exp(state[2])
    pull, spread, slope, losses = loss.response(y * mean, variance, c)
    slope = np.minimum(slope, loss.stiffest / c)
    gain = 1 / (1 - c * slope)
    h, t = gain * slope, gain**2 * (spread - slope**2 * variance).clip(0)
    return Sites(h, gain * y * pull + h * mean, t), float(losses.mean())


class _Anderson:
    """Extrapolates a fixed-point iteration from its last few steps."""

    def __init__(self) -> None:
        self._points: list[Array] = []
        self._steps: list[Array] = []

    def next(self, point: Array, step: Array) -> Array:
        if self._steps and step @ step > 4 * min(one @ one for one in self._steps):
            self._points, self._steps = [], []  # the extrapolation has led astray
        self._points, self._steps = (
            [*self._points, point][-_MEMORY:],
            [*self._steps, step][-_MEMORY:],
        )
        moved = point + _DAMPING * step
        if len(self._steps) == 1:
            return moved
        points, steps = np.diff(self._points, axis=0), np.diff(self._steps, axis=0)
        mixture = routines.least_squares(steps.T, step, 1e-6)
        return np.asarray(moved - mixture @ (points + _DAMPING * steps))


class Solution(NamedTuple):
    weighted: Weighted
    sites: Sites
    state: Array  # (3, T): the mean and the deviation of each left-out score, and log c
    train_loss: float
    decompositions: int
    converged: bool


def solve(
    loss: Loss, kernels: Kernels, y: Array, gamma: float, n: int, state: Array | None
) -> Solution:
    """The fixed point, from the ``state`` of a neighbouring cell if there is one."""
    sites = Sites(h=np.full(len(y), 0.25), b=y / 2, t=np.zeros(len(y)))  # the logistic loss at 0
    anderson, count = _Anderson(), 0
    while True:
        sites = sites if state is None else _renewed(loss, y, state)[0]
        weighted, count = Weighted(kernels, sites.h, gamma * len(y), n), count + 1
        scores = weighted.scores(sites.b, sites.t)
        found = np.stack([scores.mean, np.sqrt(scores.variance), np.log(weighted.c)])
        step = np.full(found.shape, np.inf) if state is None else found - state
        converged = np.mean(step[:2] ** 2) < _TOLERANCE**2 * max(np.mean(found[:2] ** 2), 1)
        if converged or count == MOST_DECOMPOSITIONS or not np.isfinite(found).all():
            train_loss = _renewed(loss, y, found)[1]
            return Solution(weighted, sites, found, train_loss, count, bool(converged))
        state = (
            found if state is None else anderson.next(state.ravel(), step.ravel()).reshape(3, -1)
        )
        state[2] = state[2].clip(found[2] - _LEASH, found[2] + _LEASH)


def results(loss: Loss, solution: Solution, y_test: Array, fresh: Array) -> dict[str, float]:
    """The losses and the error rate, and the dispersion of the ``fresh`` feature columns."""
    mean, variance = solution.weighted.on_the_test_set(solution.sites.b, solution.sites.t)
    # A score of exactly zero votes for the first class.
    wrong = special.ndtr(-y_test * (mean - 1e-140) / np.sqrt(variance).clip(1e-150))
    return {
        "train_loss": solution.train_loss,
        "test_loss": float(loss.expected(y_test * mean, variance).mean()),
        "misclassification": float(wrong.mean()),
        "dispersion": solution.weighted.dispersion(fresh),
    }
