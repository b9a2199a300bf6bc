"""Compute the deterministic equivalents of the errors: their mean over W, for fixed data.

With Φ = U diag(λ) Uᵀ, u = UᵀY, C = Φ(X̂, X) U and r = 1/(λ + κ):

    V     = uᵀ diag(λr²) u / (n − df₂)
    m(x̂)  = Σ C r u                           the mean prediction
    g(x̂)  = Φ(x̂, x̂) − Σ C² r (1 + κr)          its covariance is g·V
    train = (κ²/T) (Σ r²‖u‖² + tr V · Σ λr²)
    test  = mean ‖ŷ − m‖² + tr V · mean g
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ..linalg.arrays import (
    Array,
    KernelFunction,
    as_array,
    covariances,
    filtered,
    host,
    spans,
    squared_error,
)
from ..linalg.eigen import Eigen, of_kernel
from ..linalg.interpolation import Interpolated
from ..linalg.pairs import squared_norms
from ..models.problem import Problem
from ..readouts.groups import LeaveGroupOut
from ..readouts.leave_one_out import LeaveOneOut, leaving_out, mean_square
from . import effective_ridge
from .effective_ridge import FixedPoint
from .votes import Voters

BATCH_ENTRIES = 2**18  # of the predictions for one batch of κ
_RUNG = 2.0  # the ratio between the κ from which left-out error rates are interpolated
TEST_ROWS = 1024  # whose kernel values are made at a time


class KernelBlocks(NamedTuple):
    """These blocks of a kernel serve the theories that decompose it anew for each cell."""

    label: str
    train: Array  # Φ(X, X)
    cross: Array  # Φ(X̂, X)
    test: Array  # the diagonal of Φ(X̂, X̂)


class Factored(NamedTuple):
    """All γ and n share this decomposition of Φ, with the targets in its basis."""

    problem: Problem
    eigen: Eigen
    u: Array
    C: Array
    unexplained: Array  # g at κ = 0

    def for_targets(self, problem: Problem) -> "Factored":
        return self._replace(problem=problem, u=self.eigen.coordinates(problem.Y.T).T)

    def tested_on(self, rows: slice) -> "Factored":
        problem = self.problem.tested_on(rows)
        return self._replace(problem=problem, C=self.C[rows], unexplained=self.unexplained[rows])

    def reach(self) -> Array:
        """Return the mean of C²/λ. g = unexplained + Σ (κr)² C²/λ has no cancellation."""
        return as_array(np.einsum("ij,ij->j", self.C, self.C) / (len(self.C) * self.eigen.spectrum))


class GaussianPrediction(NamedTuple):
    """This is the law over W of some cells' predictions, in the terms of ``Voters.wrong``."""

    mean: Array  # (samples, cells, d)
    variance: Array  # (samples, cells), which multiplies the next
    covariance: Array  # (cells, d, d)


def error_rate(problem: Problem, gaussians: Iterable[GaussianPrediction]) -> Array:
    """Return each cell's expected error rate on the test set."""
    tested = len(problem.Y_test)
    voters = Voters(problem.targets, problem.Y_test, tested)
    return np.concatenate([voters.wrong(*some) / tested for some in gaussians])


def factor(problem: Problem, kernel: KernelFunction, *, defer_vectors: bool = False) -> Factored:
    """Decompose the kernel on the training samples, and turn the test kernel into its basis."""
    eigen = of_kernel(kernel, problem.X, defer_vectors=defer_vectors)
    C = np.empty((len(problem.X_test), len(eigen.values)), like=problem.X)
    diagonal = kernel.diagonal(problem.X_test)
    unexplained = diagonal.copy()
    for rows in spans(0, len(C), TEST_ROWS):
        C[rows] = eigen.coordinates(kernel.matrix(problem.X_test[rows], problem.X))
        unexplained[rows] -= np.square(C[rows]) @ (1 / eigen.spectrum)
    # Points in the span of the training data have no variance, even where V is infinite.
    unexplained[np.abs(unexplained) < 1e-11 * diagonal] = 0
    return Factored(problem, eigen, eigen.coordinates(problem.Y.T).T, C, unexplained)


def inflate(numerator: Array, slack: Array) -> Array:
    """Return numerator / (n − df₂): infinite at the interpolation peak, unless nothing varies."""
    at_peak = np.where(numerator > 0, np.inf, 0.0)
    with np.errstate(over="ignore"):
        ratio: Array = np.divide(numerator, slack, out=at_peak, where=slack > 0)
    return ratio


def train_error(point: FixedPoint, fit: Array, load: Array, T: int) -> Array:
    """Return the train MSE, from fit = κ²Σ r²‖u‖² and load = Σ λr²‖u‖²."""
    ripple = inflate(point.kappa * load * (point.kappa * point.curvature), point.slack)
    return as_array((fit + ripple) / T)


class Theory:
    """This gives the predictions for a list of cells, each a pair of γ and n."""

    def __init__(
        self, factored: Factored, gamma: Array, n: Array, like: "Theory | None" = None
    ) -> None:
        """``like`` has the same cells and inputs and other targets. They share their work."""
        self._factored, self._n, self._like = factored, n, like
        self._problem, self._values = factored.problem, factored.eigen.spectrum
        self._energy = squared_norms(factored.u)
        penalty = gamma * len(self._problem.X)
        self.point: FixedPoint = (
            like.point if like else effective_ridge.solve(factored.eigen.values, penalty, n)
        )

    def _resolvent(self, kappa: Array) -> Array:
        return 1 / np.add.outer(self._values, kappa)

    @property
    def _batch(self) -> int:
        return max(BATCH_ENTRIES // max(self._problem.Y.size, self._problem.Y_test.size), 8)

    def _at_kappa(self, function: Callable[[Array], Array], width: int = 2) -> Array:
        return Interpolated(lambda kappa: host(function(kappa)), self._batch, width)(
            self.point.kappa
        )

    def errors(self) -> Array:
        """Return train MSE, test bias and test variance: (3, cells)."""
        problem, eigen, u, C, unexplained = self._factored
        weights = np.stack([self._energy, self._energy * self._values, self._factored.reach()])

        def batch(kappa: Array) -> Array:
            r = self._resolvent(kappa)
            bias = squared_error(filtered(C, r, u), problem.Y_test) / len(C)
            return np.vstack([weights @ (r * r), bias])

        fit, load, g, bias = self._at_kappa(batch).clip(0)
        kappa = self.point.kappa
        fit = kappa * (kappa * fit) + np.sum(eigen.coordinates(problem.Y.T, of_null=True) ** 2)
        g = kappa * (kappa * g) + unexplained.mean()
        train = train_error(self.point, fit, load, len(problem.X))
        return np.stack([train, bias, inflate(load * g.clip(0), self.point.slack)])

    @cached_property
    def _left_out(self) -> LeaveOneOut | LeaveGroupOut:
        problem = self._problem
        if self._like and isinstance(self._like._left_out, LeaveOneOut):
            return self._like._left_out.for_targets(problem.Y)
        return leaving_out(self._factored.eigen, problem.Y, problem.targets.centred, problem.groups)

    def _load(self, kappa: Array) -> Array:
        """Return tr V · (n − df₂)."""
        return as_array(self._energy * self._values @ self._resolvent(kappa) ** 2)

    def squared_norm(self) -> Array:
        """Return the squared norm of the coefficients, which is tr V."""
        [load] = self._at_kappa(lambda kappa: self._load(kappa)[None]).clip(0)
        return inflate(load, self.point.slack)

    def leave_one_out(self) -> Array:
        """Return the expected leave-one-out MSE as bias and variance, from the training data alone.

        A third row is the bias without ``LeftOut.centring``: that of a fit with an intercept.
        """

        def batch(kappa: Array) -> Array:
            residuals, g, centring = self._left_out.each(kappa)
            spread = g.mean(axis=0) * self._load(kappa)
            return np.stack([mean_square(residuals + centring), spread, mean_square(residuals)])

        bias, spread, with_intercept = self._at_kappa(batch, width=4).clip(0)
        return np.stack([bias, inflate(spread, self.point.slack), with_intercept])

    def _margins(self, kappa: Array) -> Array:
        """Return the lead of each left-out sample's class over the runner-up, and its variance."""
        Y, targets = host(self._problem.Y), self._problem.targets
        residuals, g, centring = map(host, self._left_out.each(kappa))
        truth, d = targets.decide(Y), Y.shape[1]
        votes, spread = (
            (Y + targets.offset)[:, None] - residuals - centring,
            g * host(self._load(kappa)),
        )
        if d == 1:
            return np.stack([(2 * truth - 1)[:, None] * votes[:, :, 0], spread])
        own = votes[np.arange(len(Y)), :, truth]
        votes[np.arange(len(Y)), :, truth] = -np.inf
        return np.stack([own - votes.max(axis=2), spread * 2 / (d - 1)])  # as if classes were alike

    def left_out_misclassification(self) -> Array:
        """Return the leave-one-out error rate. Of many classes, only the runner-up can overtake."""
        scale = self._factored.eigen.values[[0, -1]] if len(self._values) else np.ones(2)
        kappa = self.point.kappa.clip(1e-6 * scale[0], 1e6 * scale[1])
        below, above = np.divmod(np.log(kappa) / np.log(_RUNG), 1)
        rungs, rates = np.unique([below, below + 1]), np.empty(len(kappa))
        some_rungs = spans(0, len(rungs), self._batch)
        ladder = np.concatenate([self._margins(_RUNG ** rungs[s]) for s in some_rungs], axis=2)
        ladder = np.ascontiguousarray(ladder.swapaxes(1, 2))
        first = as_array(np.searchsorted(rungs, below))
        for cells in spans(0, len(kappa), self._batch // 4):
            share, lower = above[cells, None], first[cells]
            lead, spread = (1 - share) * ladder[:, lower] + share * ladder[:, lower + 1]
            deviation = np.sqrt(inflate(spread, self.point.slack[cells, None]))
            rates[cells] = special.ndtr(-lead / np.maximum(deviation, 1e-100)).mean(axis=1)
        return rates

    def _each_sample(self, together: int) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield m, g, the λr² that make V, and n − df₂, for so many cells at a time."""
        _, _, u, C, unexplained = self._factored
        squares, values = C * C, self._values[:, None]
        for some in spans(0, len(self._n), together):
            kappa = self.point.kappa[some]
            r = self._resolvent(kappa)
            g = unexplained[:, None] + squares @ ((kappa * r) ** 2 / values)
            yield filtered(C, r, u), g.clip(0), values * r * r, self.point.slack[some]

    def gaussians(self) -> Iterator[GaussianPrediction]:
        """Yield the predictions' law, of mean m and covariance g·V, for a few cells at a time."""
        u = self._factored.u
        together = min(self._batch, BATCH_ENTRIES // u.shape[1] ** 2)  # each has a d × d covariance
        for mean, g, weights, slack in self._each_sample(together):
            yield GaussianPrediction(mean, inflate(g, slack), covariances(u, weights))

    def predictions(self) -> Array:
        """Return the mean and the variance of each prediction: (2, samples, d, cells)."""
        squares, found = self._factored.u.T**2, []
        for mean, g, weights, slack in self._each_sample(self._batch):
            variance = inflate(g[:, None] * (squares @ weights), slack)
            found.append(host(np.stack([mean.swapaxes(1, 2), variance])))
        return np.concatenate(found, axis=-1)

    def dispersion(self, fresh: Array) -> Array:
        """Return the standard deviation of fᵀ(Φ + κI)⁻¹f / n over columns f, given as Uᵀf."""
        squares = np.square(fresh.T.astype(float, copy=False))
        squares -= squares.mean(axis=0)
        [variance] = self._at_kappa(lambda k: (squares @ self._resolvent(k)).var(axis=0)[None])
        return as_array(np.sqrt(variance.clip(0)) / self._n)
