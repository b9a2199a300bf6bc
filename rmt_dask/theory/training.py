"""Compute the errors during gradient flow, as a weighted sum of ridge fits at complex ridges.

The flow's filter is an inverse Laplace transform, which the midpoint rule on Talbot's contour gives
to 1.5e-9 (Trefethen, Weideman and Schmelzer, 2006): β(t) = Σₖ wₖ β_ridge(γ + sₖ/t). Each node has
its own effective ridge κₖ. In the notation of ``equations.py``, and without conjugates,

    Vₖₗ    = Σ λ rₖ rₗ ‖u‖² / (n − Σ λ² rₖ rₗ)
    gₖₗ(x̂) = Φ(x̂, x̂) − Σ C² (rₖ + rₗ − λ rₖ rₗ)

The prediction has the mean Σ C u Σₖ wₖ rₖ and the variance Σₖₗ wₖ wₗ Vₖₗ gₖₗ. The nodes come in
conjugate pairs, so k runs over the upper half alone, and each sum is twice its real part.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..linalg.arrays import (
    Array,
    as_array,
    beside,
    covariances,
    filtered,
    host,
    spans,
    squared_error,
)
from ..linalg.pairs import squared_norms
from . import effective_ridge
from .equations import BATCH_ENTRIES, Factored, GaussianPrediction, Theory

NODES = 16
# Times are kept within these, where nothing overflows, and beyond which nothing changes any more.
_EARLIEST, _LATEST = 1e-100, 1e100
_MOST_STEPS = 60  # of Newton's method, which takes about five from the node before


def _talbot() -> tuple[Array, Array]:
    """Return the upper half of the nodes s for t = 1, from the real axis on, and their weights."""
    theta = (np.arange(NODES // 2) + 0.5) * 2 * np.pi / NODES
    cotangent = 1 / np.tan(0.6407 * theta)
    s = NODES * (-0.6122 + 0.5017 * theta * cotangent + 0.2645j * theta)
    slope = NODES * (0.5017 * (cotangent - 0.6407 * theta * (1 + cotangent**2)) + 0.2645j)
    weights = np.exp(s) * slope / (1j * NODES * s)
    return s, weights / (2 * weights.real.sum())  # so that a constant comes out exactly


_SHIFTS, _WEIGHTS = _talbot()


def stand_in_ridge(gamma: Array, time: Array) -> Array:
    """Return γ + 1/t, the ridge whose diagnostics stand for those of the flow."""
    return as_array(gamma + np.where(time < np.inf, 1 / time.clip(_EARLIEST, _LATEST), 0))


def _complex_root(values: Array, penalty: Array, n: Array, kappa: Array) -> Array:
    """Solve κ (n − df₁) = penalty from a nearby κ, with the step of ``effective_ridge.solve``.

    Of the equation's many roots, the right one is the only one in the upper half plane.
    """
    rank = len(values)
    for _ in range(_MOST_STEPS):
        r = 1 / np.add.outer(kappa, values)
        dof, curvature = r @ values, (r * r) @ values
        free = np.where(abs(dof) < rank / 2, n - dof, n - rank + kappa * r.sum(axis=1))
        last, kappa = kappa, (kappa * (kappa * curvature) + penalty) / (free + kappa * curvature)
        has_settled = abs(kappa - last) <= 1e-8 * abs(last)  # the error is then its square
        if has_settled.all() and (kappa.imag >= -1e-8 * abs(kappa)).all():
            return kappa
    raise FloatingPointError("The effective ridge did not converge in time. Rescale the data.")


def _pairs(first: Array, weights: Array) -> Array:
    """Return Σᵢ weightᵢ firstₖᵢ firstₗᵢ, for k in the upper half and l among all the nodes."""
    weighted, other = first * weights, first.swapaxes(1, 2)
    return np.concatenate([weighted @ other, weighted @ other.conj()], axis=2)


def _summed(coefficients: Array, first: Array) -> Array:
    """Return Σₖₗ coefficientₖₗ firstₖᵢ firstₗᵢ over all the nodes, as (eigenvalues, cells)."""
    upper, lower = np.split(coefficients, 2, axis=2)
    inner = upper @ first + lower @ first.conj()
    return as_array(2 * np.einsum("cki,cki->ic", first, inner).real)


def _with_conjugates(upper: Array) -> Array:
    return np.concatenate([upper, upper.conj()], axis=-1)


class _Spread(NamedTuple):
    """The variance of a prediction is ``norm`` g(κ = 0) + Σ ``missed`` C²/λ."""

    norm: Array  # the mean of ‖β‖², for each cell
    missed: Array  # (eigenvalues, cells)


class _Nodes:
    """These are the complex ridge fits of a few cells."""

    def __init__(self, values: Array, kappa: Array, penalty: Array, has_begun: Array) -> None:
        kappa, self._has_begun = beside(values, kappa), has_begun
        self._values, self._kappa = values, kappa
        self._weights = beside(values, has_begun)[:, None] * _WEIGHTS
        self._kept = kappa[:, :, None] / (kappa[:, :, None] + values)  # κr, which stays near 1
        # n − Σ λ² rₖ rₗ is (n − df₁)ₖ + κₗ Σ λ rₖ rₗ, in which nothing cancels.
        slack = (penalty[:, :, None] + _pairs(self._kept, values)) / kappa[:, :, None]
        scaled = self._weights / kappa
        self._both = scaled[:, :, None] * _with_conjugates(scaled)[:, None] / slack

    def _total(self, weights: Array) -> Array:
        return as_array(2 * np.einsum("ck,cki->ic", weights, self._kept).real)

    def gains(self) -> Array:
        """Return Σₖ wₖ rₖ, as (eigenvalues, cells)."""
        return self._total(self._weights / self._kappa)

    def unfitted(self) -> Array:
        """Return 1 − λ·gain, without its cancellation."""
        return np.where(self._has_begun, self._total(self._weights), 1)

    def spread(self, energy: Array) -> _Spread:
        """Return the variance of the outputs whose squares of u sum to ``energy``."""
        V = self._both * _pairs(self._kept, self._values * energy)  # times wₖ wₗ
        return _Spread(2 * V.sum(axis=(1, 2)).real.clip(0), _summed(V, self._kept).clip(0))

    def covariances(self, u: Array, unexplained: float, reach: Array) -> Array:
        """Return the covariance of the outputs, averaged over test samples: (cells, d, d)."""
        G = unexplained + _pairs(self._kept, reach)
        return covariances(u, self._values[:, None] * _summed(self._both * G, self._kept).clip(0))


class Flow:
    """This gives what ``Theory`` gives, for cells that each have a γ, a finite time and an n.

    ``like`` has the same cells and training inputs, and so the same effective ridges.
    """

    def __init__(
        self, factored: Factored, gamma: Array, time: Array, n: Array, like: "Flow | None" = None
    ) -> None:
        self._factored, self._values, self._n = factored, factored.eigen.values, n
        self._has_begun, T = time > 0, len(factored.problem.X)
        self._penalty = T * (gamma[:, None] + _SHIFTS / time.clip(_EARLIEST, _LATEST)[:, None])
        self._kappa: Array = like._kappa if like else self._effective_ridges()

    def _effective_ridges(self) -> Array:
        """Follow the root from the real axis along the contour, one node after another."""
        start = effective_ridge.solve(self._values, abs(self._penalty[:, 0]), self._n).kappa
        found = np.empty(self._penalty.shape, complex)
        for some in spans(0, len(found), BATCH_ENTRIES // (8 * len(self._values) + 1)):
            kappa = start[some] + 0j
            for node, penalty in enumerate(self._penalty[some].T):
                kappa = _complex_root(self._values, penalty, self._n[some], kappa)
                found[some, node] = kappa
        return found

    def _batches(self) -> Iterator[_Nodes]:
        problem = self._factored.problem
        largest = max(NODES * len(problem.X), problem.Y.size, problem.Y_test.size)
        for some in spans(0, len(self._n), max(BATCH_ENTRIES // largest, 8)):
            own = self._kappa[some], self._penalty[some], self._has_begun[some]
            yield _Nodes(self._factored.eigen.spectrum, *own)

    @cached_property
    def _moments(self) -> Array:
        """Return the train MSE, the test bias, the test variance and the squared norm."""
        problem, eigen, u, C, unexplained = self._factored
        energy, reach, found = squared_norms(u), self._factored.reach(), []
        inert = np.sum(eigen.coordinates(problem.Y.T, of_null=True) ** 2)
        for nodes in self._batches():
            norm, missed = nodes.spread(energy)
            train = energy @ nodes.unfitted() ** 2 + inert + eigen.spectrum @ missed
            bias = squared_error(filtered(C, nodes.gains(), u), problem.Y_test) / len(C)
            variance = norm * max(unexplained.mean(), 0) + reach @ missed
            found.append(host(np.stack([train / len(problem.X), bias, variance, norm])))
        return np.concatenate(found, axis=1)

    def errors(self) -> Array:
        """Return train MSE, test bias and test variance: (3, cells)."""
        return self._moments[:3]

    def squared_norm(self) -> Array:
        return as_array(self._moments[3])

    def _variances(self, nodes: _Nodes, energy: Array, squares: Array) -> Array:
        norm, missed = nodes.spread(energy)
        unexplained, values = self._factored.unexplained.clip(0), self._factored.eigen.spectrum
        return as_array(np.outer(unexplained, norm) + squares @ (missed / values[:, None]))

    def gaussians(self) -> Iterator[GaussianPrediction]:
        """Yield the predictions' law. Each sample's covariance has the shape of the mean one."""
        _, _, u, C, unexplained = self._factored
        energy, reach, squares = squared_norms(u), self._factored.reach(), C * C
        for nodes in self._batches():
            shapes = nodes.covariances(u, max(unexplained.mean(), 0), reach)
            traces = np.linalg.trace(shapes)[:, None, None]
            yield GaussianPrediction(
                mean=filtered(C, nodes.gains(), u),
                variance=self._variances(nodes, energy, squares),
                covariance=shapes / np.where(traces > 0, traces, 1),
            )

    def predictions(self) -> Array:
        """Return the mean and the variance of each prediction: (2, samples, d, cells)."""
        _, _, u, C, _ = self._factored
        squares, found = C * C, []
        for nodes in self._batches():
            variances = [self._variances(nodes, column**2, squares) for column in u.T]
            mean = filtered(C, nodes.gains(), u).swapaxes(1, 2)
            found.append(host(np.stack([mean, np.stack(variances, axis=1)])))
        return np.concatenate(found, axis=-1)


class Training:
    """This serves cells at any time. An infinite one gives the ridge fit, by the usual theory."""

    def __init__(
        self, factored: Factored, gamma: Array, time: Array, n: Array, like: "Training | None"
    ) -> None:
        self._has_ended = ended = time == np.inf
        self._flow: Flow | None = None
        self._ridge = Theory(factored, gamma[ended], n[ended]) if ended.any() else None
        if not ended.all():
            cells = gamma[~ended], time[~ended], n[~ended]
            self._flow = Flow(factored, *cells, like._flow if like else None)

    def each(self, formula: Callable[[Theory | Flow], Array]) -> Array:
        """Apply to each cell's own theory a formula that has the cells on its last axis."""
        parts = [formula(theory) for theory in (self._flow, self._ridge) if theory]
        places = np.argsort(np.argsort(self._has_ended, kind="stable"))
        return np.concatenate(parts, axis=-1)[..., places]
