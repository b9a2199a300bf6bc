"""Find how fresh feature columns are missed on the samples to predict, for ``correction``.

A column has the values f on the training samples. The mean network at ridge κ predicts its values
on other samples with the residual ρ, as it predicts the targets with the residual e.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..linalg import streams
from ..linalg.arrays import Array, as_array, beside, filtered, host, predict
from ..linalg.eigen import Eigen
from ..linalg.pairs import squared_norms

PROJECTIONS = 128  # of the samples, which stand for all of them in the mean of ρ²
OUTPUTS = 16  # mixtures of the targets, which stand for any larger number of outputs
_FEWER = 32  # projections for further columns, whose number averages the noise away
_FOR_THE_SLOPE = 16  # which matters far less
_LEFT_OUT = 64  # training samples that stand for all


class Residuals(NamedTuple):
    """Each of these means is over the samples to predict, and has κ on its first axis.

    They are small, and so on the host.
    """

    g: Array  # for each column, the mean of ρ²
    g2: Array  # and of ρ·κ ∂ρ/∂κ
    overlap: Array  # and of ρe, with the outputs on a last axis
    bias: Array  # the mean of ‖e‖²
    bias_slope: Array  # the mean of e·κ ∂e/∂κ


# This takes the columns Uᵀf of some neurons, and those neurons.
ResidualsOf = Callable[[Array, slice], Residuals]
# This takes some κ, and does the work that all columns share.
ResidualsAt = Callable[[Array], ResidualsOf]


def _projections(length: int, count: int, which: int) -> Array:
    """Return rows that keep a vector's sum of squares: on average, or exactly if it is short."""
    if length <= count:
        return np.eye(length)
    key = streams.Stream.PROBES, which
    return np.asarray(streams.draw(0, key, slice(0, count), length, streams.signs) / np.sqrt(count))


def few_outputs(Y: Array) -> Array:
    """Mix the columns of Y down to at most ``OUTPUTS``, keeping their sum of squares."""
    return as_array(Y @ _projections(Y.shape[1], OUTPUTS, 4).T)


def _column_means(A: Array, B: Array) -> Array:
    return host(np.einsum("ij,ij->j", A, B) / len(A))


def _mean_product(a: Array, b: Array, rows: int) -> Array:
    return host(np.einsum("ikd,ikd->k", a, b) / rows)


class OnTestSet:
    """This predicts the test set, with C = Φ(X̂, X) U. ``features`` gives some neurons' f̂."""

    def __init__(
        self, values: Array, u: Array, C: Array, Y_test: Array, features: Callable[[slice], Array]
    ) -> None:
        self._values, self._C, self._features = values, C, features
        self._u, self._Y = few_outputs(u), few_outputs(Y_test)
        P = _projections(len(C), PROJECTIONS, 3)
        # With this scale, a mean over any of its rows is a mean over the samples.
        self._P = beside(C, P * np.sqrt(len(P) / len(C)))
        self._PC = self._P @ C
        self._misses: dict[tuple[float, int], tuple[Array, Array]] = {}  # by κ and first neuron
        self._filters: dict[tuple[float, int], Array] = {}

    def for_targets(self, u: Array, Y_test: Array) -> "OnTestSet":
        """Return a copy for other targets. Both share what is known of the columns' misses."""
        other = copy.copy(self)
        other._u, other._Y = few_outputs(u), few_outputs(Y_test)
        return other

    def _missed(self, kappa: Array, fresh: Array, tested: Array, neurons: slice) -> Array:
        """Return ``Residuals.g`` and ``g2``."""
        used, few = (_FEWER if neurons.start else PROJECTIONS), _FOR_THE_SLOPE
        if len(self._C) <= PROJECTIONS:  # the samples themselves, and none stands for another
            used = few = len(self._C)
        known = self._misses
        new = [k for k in kappa.tolist() if (k, neurons.start) not in known]
        if new:
            projected = self._P[:used].astype(tested.dtype) @ tested
        for k in new:
            if (k, used) not in self._filters:
                PC, r = self._PC[:used], 1 / (self._values + k)
                rows = [PC * r, PC[:few] * (k * r * r)]
                self._filters[k, used] = np.vstack(
                    [x.astype(fresh.dtype, copy=False) for x in rows]
                )
            products = (self._filters[k, used] @ fresh).astype(float)
            if not neurons.start:  # Only the further columns share theirs.
                del self._filters[k, used]
            rho, slope = projected - products[:used], products[used:]
            known[k, neurons.start] = _column_means(rho, rho), _column_means(rho[:few], slope)
        return np.stack([known[k, neurons.start] for k in kappa.tolist()], axis=1)

    def at(self, kappa: Array) -> ResidualsOf:
        r, rows = 1 / np.add.outer(self._values, kappa), len(self._C)
        e = self._Y[:, None] - filtered(self._C, r, self._u)
        back = r[:, :, None] * predict(self._C.T, e)
        bias = _mean_product(e, e, rows)
        bias_slope = kappa * _mean_product(back, r[:, :, None] * self._u[:, None], rows)

        def of(fresh: Array, neurons: slice) -> Residuals:
            tested = self._features(neurons)
            g, g2 = self._missed(kappa, fresh, tested, neurons)
            overlap = (predict(tested.T, e) - predict(fresh.T, back)).swapaxes(0, 1) / rows
            return Residuals(g, g2, host(overlap), bias, bias_slope)

        return of


def left_out(eigen: Eigen, Y: Array, kappa: Array) -> ResidualsOf:
    """Predict each training sample from the others: ρᵢ = (Rf)ᵢ/Rᵢᵢ, with R = (Φ + κI)⁻¹."""
    values, U, null = eigen.spectrum, eigen.vectors, eigen.null
    T, Y = len(Y), few_outputs(Y)
    u = U.T @ Y
    kept = kappa / np.add.outer(values, kappa)  # the eigenvalues of κR
    kept_slope = kept * (1 - kept)
    pivot, growth = np.split((U * U) @ np.hstack([kept, kept_slope]), 2, axis=1)
    pivot = pivot + squared_norms(null)[:, None]
    growth = growth / pivot
    missed = filtered(U, kept, u) + (null @ (null.T @ Y))[:, None]
    e = missed / pivot[:, :, None]
    e_slope = filtered(U, kept_slope, u) / pivot[:, :, None] - growth[:, :, None] * e
    back = kept[:, :, None] * predict(U.T, e / pivot[:, :, None])
    some = np.linspace(0, T - 1, min(T, _LEFT_OUT)).astype(int)

    def of(fresh: Array, neurons: slice) -> Residuals:
        fresh, g, g2 = fresh.astype(float, copy=False), [], []
        for k in range(len(kappa)):
            rows = U[some] / pivot[some][:, k, None]
            rho, slope = (rows * gain[:, k] @ fresh for gain in (kept, kept_slope))
            g.append(_column_means(rho, rho))
            g2.append(_column_means(rho, slope - growth[some][:, k, None] * rho))
        overlap = predict(fresh.T, back).swapaxes(0, 1) / T
        means = _mean_product(e, e, T), _mean_product(e, e_slope, T)
        return Residuals(np.array(g), np.array(g2), host(overlap), *means)

    return of
