"""Compute leave-one-out errors in closed form, from one eigendecomposition of a kernel matrix."""

import copy

import numpy as np

from ..linalg.arrays import Array, as_array, beside, filtered
from ..linalg.eigen import Eigen
from ..linalg.pairs import squared_norms
from .groups import LeaveGroupOut, LeftOut

_IN_NULL = 1e-12  # a sample's share in the null space, up to which it is rounding


class LeaveOneOut:
    """This gives leave-one-out residuals (AY)ᵢ/Aᵢᵢ, with A = (K + κI)⁻¹, for any κ ≥ 0.

    A is split as N/κ + M, with N a projector on the null space, so that κ → 0 has its limit.
    Centred samples sum to zero and so give away the one left out; then A − A11ᵀA/(1ᵀA1) takes
    the place of A, which moves the null space's part of 1 from N into M.
    """

    def __init__(self, eigen: Eigen, Y: Array, centred: bool) -> None:
        self._eigen, self._centred = eigen, centred
        U, null = eigen.vectors, eigen.null
        self._squares, self._ones = U * U, U.sum(axis=0)
        self._whole_share = squared_norms(null)
        self._stray = null @ null.sum(axis=0) * centred  # N1
        self._mass = float(self._stray @ self._stray)  # 1ᵀN1
        if self._mass > 1e-14 * len(U):
            unit = self._stray / np.sqrt(self._mass)
            null = null - np.outer(unit, unit @ null)
        else:
            self._stray, self._mass = np.zeros(len(U), like=U), 0.0
        share = squared_norms(null)
        self._in_null = (share > _IN_NULL)[:, None]
        self._null_diagonal = self._in_null * share[:, None]
        self._null = null
        self._take(Y)

    def _take(self, Y: Array) -> None:
        self._mean = Y.mean(axis=0) * self._centred
        self._Y = Y - self._mean
        self._u = self._eigen.vectors.T @ self._Y
        self._null_Y = self._in_null * (self._null @ (self._null.T @ self._Y))

    def for_targets(self, Y: Array) -> "LeaveOneOut":
        other = copy.copy(self)
        other._take(Y)
        return other

    def each(self, kappa: Array) -> LeftOut:
        """Return the residuals at each κ, with g = 1/Aᵢᵢ − κ(A²)ᵢᵢ/Aᵢᵢ²."""
        values, U = self._eigen.spectrum[:, None], self._eigen.vectors
        kappa = beside(U, kappa)
        r = 1 / (values + kappa)
        diagonal, MY = self._squares @ r, filtered(U, r, self._u)
        spread = self._squares @ (values * r * r)  # the diagonal of MKM
        missed_mean, centring = np.zeros_like(diagonal), np.zeros_like(MY)
        if self._centred:
            ones, stray = self._ones[:, None], self._stray[:, None]
            a, s = U @ (r * ones), self._ones**2 @ r
            missed_mean = kappa * a + stray  # what the fit leaves of a constant target
            h = missed_mean / (kappa * s + self._mass) if self._mass else a / s
            m, in_null = a / np.where(diagonal > 0, diagonal, 1), self._whole_share > _IN_NULL
            m[in_null] = missed_mean[in_null] / (
                self._whole_share[in_null, None] + kappa * diagonal[in_null]
            )
            centring = m[:, :, None] * (h.T @ self._Y)
            if self._mass:
                q = (s * stray / self._mass - a) / (kappa * s + self._mass)
                diagonal += stray * q
                MY += stray[:, :, None] * (q.T @ self._Y)
            diagonal -= h * a
            MY -= h[:, :, None] * (a.T @ self._Y)
            damped = values * r * r * ones
            spread += h * (h * (self._ones @ damped) - U @ (2 * damped))
        factor = np.where(self._in_null, kappa, 1.0)
        pivot = self._null_diagonal + factor * diagonal
        # A sample that alone fixes an unpenalised term cannot be predicted from the others.
        alone = (pivot <= 0).any(axis=0)
        pivot[:, alone] = 1
        residuals = (self._null_Y[:, None, :] + factor[:, :, None] * MY) / pivot[:, :, None]
        residuals += missed_mean[:, :, None] * self._mean
        residuals[:, alone] = np.inf
        return LeftOut(residuals, spread.clip(0) * (factor / pivot) ** 2, centring)


def leaving_out(
    eigen: Eigen, Y: Array, centred: bool, groups: Array | None
) -> LeaveOneOut | LeaveGroupOut:
    if groups is None:
        return LeaveOneOut(eigen, Y, centred)
    values = np.r_[np.zeros(eigen.null.shape[1]), eigen.values]
    return LeaveGroupOut(values, np.hstack([eigen.null, eigen.vectors]), Y, centred, groups)


def mean_square(residuals: Array) -> Array:
    """Return the MSE for each κ."""
    return as_array(np.einsum("ikd,ikd->k", residuals, residuals) / len(residuals))
