"""Fit kernel ridge regression, α = (K + ridge·I)⁻¹Y, for all ridges from one factorisation."""

from collections.abc import Sequence

import numpy as np

from ..linalg import arrays, routines, shifted
from ..linalg.arrays import Array, KernelFunction, Values, added, as_array, host, predict, spans
from ..linalg.eigen import Eigen, decompose, null_count
from ..models.problem import Problem
from ..models.scoring import Score, Totals
from . import flow, ridge
from .leave_one_out import leaving_out, mean_square

TEST_ROWS = 2048  # samples predicted at a time


class Affine:
    """This is an unpenalised term: the span of 1 and, with ``slopes``, of the columns of X.

    Its ``basis`` is for samples that are scaled by ``roots``.
    """

    def __init__(self, X: Array, *, slopes: bool = True, roots: Array | float = 1.0) -> None:
        self._centre = X.mean(axis=0) if slopes else np.zeros(0, like=X)
        self.basis, s, V = ridge.truncated_svd(roots * self.design(X), len(X))
        self._inverse = V / s

    def design(self, X: Array) -> Array:
        return np.column_stack([np.ones(len(X), like=X), X[:, : len(self._centre)] - self._centre])

    def columns(self, X: Array) -> Array:
        """Return the term's span, in columns that are independent on the training samples."""
        return as_array(self.design(X) @ self._inverse)

    def remove(self, B: Array) -> Array:
        rest: Array = B - self.basis @ (self.basis.T @ B)
        return rest

    def coefficients(self, Y: Array, K_basis: Array, duals: Array) -> Array:
        """Return the (p + 1, ridges, d) affine fit to Y − Kα, given K times the basis."""
        return predict(self._inverse, (self.basis.T @ Y)[:, None] - predict(K_basis.T, duals))


class KernelFit:
    """This fits several ridges. With ``spectral`` it also has ``dof`` and ``leave_one_out``.

    With ``weights``, it solves the plain problem whose samples are scaled by their roots. Then
    ``duals`` and ``inert`` are those of the samples themselves. With ``durations``, one for each
    ridge, the fits are those of gradient flow, which has no affine term and no ``leave_one_out``.
    """

    duals: Array  # (T, ridges, d)
    train_mse: Array  # (ridges, d)
    squared_norm: Array  # αᵀKα, likewise

    def __init__(
        self,
        kernel: KernelFunction,
        X: Array,
        Y: Array,
        ridges: Array,
        *,
        spectral: bool,
        intercept: bool = False,
        weights: Array | None = None,
        durations: Array | None = None,
    ) -> None:
        self._kernel, self._X, self._Y = kernel, X, Y
        self._ridges, self._durations = ridges, durations
        K = kernel.matrix(X)
        roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
        if weights is not None:
            K, self._Y = roots * K * np.transpose(roots), roots * Y
        has_term = kernel.affine or intercept
        self.affine = Affine(X, slopes=kernel.affine, roots=roots) if has_term else None
        self.inert = np.zeros_like(Y)  # Y's part in K's null space, which ``duals`` leaves out
        if self.affine:
            self._solve_beside(K, self.affine)
        elif spectral or durations is not None or not self._solve_reduced(K):
            self._eigen = decompose(K, kernel.label)
            self._solve_spectral()
        if weights is not None:
            self.duals = self.duals * np.sqrt(weights)[:, None, None]
            self.inert = self.inert * roots

    def _solve_reduced(self, K: Array) -> bool:
        """Solve without an eigendecomposition, which is faster. Return False if that is unsafe."""
        if shifted.needs_eigenvectors(K, len(self._ridges)):
            return False
        floor = ridge.gram_floor(K.diagonal())
        reduced = shifted.reduced(K, len(self._ridges) + 1)
        if not reduced.is_definite(min(self._ridges.min() - floor, floor)):
            return False
        self.duals = reduced.solve(self._Y, self._ridges)
        self.train_mse = np.sum(self.duals**2, axis=0) * self._ridges[:, None] ** 2 / len(K)
        self.squared_norm = np.sum(self.duals * predict(K, self.duals), axis=0)
        return True

    def _solve_spectral(self) -> None:
        values, U, null = self._eigen.spectrum, self._eigen.vectors, self._eigen.null
        u, r = U.T @ self._Y, flow.gains(values, self._ridges, self._durations)
        self.duals = arrays.filtered(U, r, u)  # K's null space changes no prediction
        self.inert = null @ (null.T @ self._Y)
        unfitted = flow.unfitted(values, self._ridges, self._durations)
        missed = unfitted.T**2 @ u**2 + np.sum(self.inert**2, axis=0)
        self.train_mse = missed / len(U)
        self.squared_norm = (values[:, None] * r * r).T @ u**2

    def _solve_beside(self, K: Array, affine: Affine) -> None:
        """Decompose K on the complement of the affine term, where it is semi-definite."""
        terms = affine.basis.shape[1]
        free = routines.qr(affine.basis, mode="complete")[0][:, terms:]
        values, vectors = routines.eigh(free.T @ K @ free)
        values, vectors = host(values), free @ vectors
        zeros = null_count(values, len(K), self._kernel.label, float(np.linalg.norm(K)))
        self._eigen = Eigen(values, vectors, zeros)
        self._solve_spectral()
        self.trend = affine.coefficients(self._Y, K @ affine.basis, self.duals)

    def dof(self) -> Array:
        values = self._eigen.spectrum
        terms = self.affine.basis.shape[1] if self.affine else 0
        return host(values @ flow.gains(values, self._ridges, self._durations) + terms)

    def leave_one_out(
        self, centred: bool, groups: Array | None = None, outputs: slice = slice(None)
    ) -> Array:
        loo = leaving_out(self._eigen, self._Y[:, outputs], centred and not self.affine, groups)
        batches = spans(0, len(self._ridges), max(2**18 // self._Y.size, 8))
        each = (loo.each(self._ridges[some]) for some in batches)
        return np.concatenate([host(mean_square(one.residuals + one.centring)) for one in each])

    def predict(self, X: Array) -> Array:
        """Return the predictions as (rows, ridges, d)."""
        predictions = predict(self._kernel.matrix(X, self._X), self.duals)
        if self.affine:
            predictions += predict(self.affine.design(X), self.trend)
        return predictions


def kernel_errors(
    problems: Sequence[Problem],
    scores: Sequence[Score],
    kernel: KernelFunction,
    ridges: Array,
    *,
    spectral: bool,
    durations: Array | None = None,
) -> list[Values]:
    """Fit problems with the same inputs as the outputs of one model, and return their errors.

    Each ridge gets ``train_mse``, ``squared_norm`` and the means of the problem's score. With
    ``spectral`` it also gets ``dof`` and, without ``durations``, ``loo_mse``.
    """
    first, Y = problems[0], np.hstack([problem.Y for problem in problems])
    fit = KernelFit(kernel, first.X, Y, ridges, spectral=spectral, durations=durations)
    outputs, totals = spans(0, Y.shape[1], first.Y.shape[1]), [Totals() for _ in problems]
    for rows in spans(0, len(first.X_test), TEST_ROWS):
        predictions = fit.predict(first.X_test[rows])
        for i, (problem, score) in enumerate(zip(problems, scores, strict=True)):
            part = score.totals(predictions[..., outputs[i]], problem.Y_test[rows], rows.start)
            totals[i] = added(totals[i], part)
    each = [score.means(one, len(first.X_test)) for score, one in zip(scores, totals, strict=True)]
    for errors, own in zip(each, outputs, strict=True):
        errors["train_mse"] = host(fit.train_mse[:, own].sum(axis=1))
        errors["squared_norm"] = host(fit.squared_norm[:, own].sum(axis=1))
        if spectral:
            errors["dof"] = fit.dof()
        if spectral and durations is None:
            errors["loo_mse"] = fit.leave_one_out(first.targets.centred, first.groups, own)
    return each
