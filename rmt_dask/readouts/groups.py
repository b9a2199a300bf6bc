"""Leave a whole group of samples out, in closed form.

Let P take the targets to a fit's residuals: P = κ(K + κI)⁻¹, or I minus the hat matrix. Without
the group g, the residuals on it are (P_gg)⁻¹(PY)_g. For single samples that is (PY)ᵢ/Pᵢᵢ.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..linalg import routines
from ..linalg.arrays import EPS, Array, as_array, beside, filtered, spans


class LeftOut(NamedTuple):
    """These are the left-out residuals of each sample, at each κ.

    Centred data give away the samples left out, so their ``residuals`` are those of a fit with an
    intercept b. The real model has none. It misses by b·m more, where m is its residual for a
    constant target. That is ``centring``, which matters where the kernel cannot fit a constant.
    """

    residuals: Array  # (T, κ, d)
    g: Array  # (T, κ), which multiplies tr V in the variance
    centring: Array  # (T, κ, d)


BLOCK_ENTRIES = 2**21  # of the arrays that one batch of groups takes
_LEAST_KAPPA = 1e-6  # as a share of the least eigenvalue. It stands for κ = 0, where P is singular.


def members(groups: Array) -> list[Array]:
    """Return the rows of the groups as one (groups, size) array for each size that occurs."""
    _, which, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows = np.argsort(which, kind="stable")
    return [rows[sizes[which[rows]] == size].reshape(-1, size) for size in np.unique(sizes)]


def batches(rows: Array, entries_each: int) -> Iterator[Array]:
    for some in spans(0, len(rows), BLOCK_ENTRIES // entries_each):
        yield rows[some]


def inverses(blocks: Array) -> Array:
    """Invert a stack of matrices that are positive definite, but perhaps only to rounding."""
    size = blocks.shape[-1]
    scale = np.abs(blocks).max(axis=(-2, -1), keepdims=True)
    blocks = blocks + np.where(scale > 0, size * EPS * scale, 1) * np.eye(size)
    return 1 / blocks if size == 1 else routines.inverse(blocks)


def _diagonal_blocks(basis: Array, gains: Array) -> Array:
    """Return B diag(gain) Bᵀ for each group's rows B and each gain: (groups, gains, size, size)."""
    count, size, length = basis.shape
    if size * size * length > BLOCK_ENTRIES:
        return np.stack([basis * gain @ basis.swapaxes(1, 2) for gain in gains.T], axis=1)
    first, second = np.triu_indices(size)
    upper = (basis[:, first] * basis[:, second]).reshape(-1, length) @ gains
    places = np.empty((size, size), int)  # of each entry among those of the upper triangle
    places[first, second] = places[second, first] = np.arange(len(first))
    return as_array(upper.reshape(count, len(first), -1).swapaxes(1, 2)[..., places])


class LeaveGroupOut:
    """This is ``LeaveOneOut`` for groups. ``basis`` has a vector for each of ``values``."""

    def __init__(self, values: Array, basis: Array, Y: Array, centred: bool, groups: Array) -> None:
        self._values, self._basis, self._centred = beside(basis, values)[:, None], basis, centred
        self._mean = Y.mean(axis=0) * centred
        self._Y = Y - self._mean
        self._u, self._ones = basis.T @ self._Y, basis.sum(axis=0)[:, None]
        self._members = members(groups)
        self._least = _LEAST_KAPPA * values[values > 0].min(initial=1 / _LEAST_KAPPA)

    def each(self, kappa: Array) -> LeftOut:
        U, kappa = self._basis, beside(self._basis, kappa.clip(self._least))
        kept = kappa / (self._values + kappa)  # the eigenvalues of P
        spread = self._values * kept**2  # and of PKP
        # Centring replaces P by P − ahᵀ, with a = P1 and h = a/1ᵀa.
        a, b = np.split(U @ (np.hstack([kept, spread]) * self._ones) * self._centred, 2, axis=1)
        h = a / (self._ones[:, 0] ** 2 @ kept)
        b -= h * (self._ones[:, 0] ** 2 @ spread) / 2  # and PKP by PKP − bhᵀ − hbᵀ
        missed = filtered(U, kept, self._u) - h[:, :, None] * (a.T @ self._Y)
        residuals, g, m = np.empty_like(missed), np.empty_like(a), np.empty_like(a)
        for of_one_size in self._members:
            size = of_one_size.shape[1]
            if size == len(U):  # nothing is left to predict from
                return LeftOut(np.full_like(missed, np.inf), 0 * a, 0 * missed)
            for rows in batches(of_one_size, size * size * max(len(U), 8 * len(kappa))):
                at_a_time = max(BLOCK_ENTRIES // (8 * rows.size * size), 1)
                for some in spans(0, len(kappa), at_a_time):
                    gains = np.hstack([kept[:, some], spread[:, some]])
                    P, PKP = np.split(_diagonal_blocks(U[rows], gains), 2, axis=1)
                    a_g, b_g, h_g = (v[rows, some].swapaxes(1, 2)[..., None] for v in (a, b, h))
                    inverse = inverses(P - a_g * h_g.swapaxes(2, 3))
                    PKP -= b_g * h_g.swapaxes(2, 3) + h_g * b_g.swapaxes(2, 3)
                    found = inverse @ missed[rows, some].swapaxes(1, 2)
                    residuals[rows, some] = found.swapaxes(1, 2)
                    g[rows, some] = np.sum(inverse @ PKP * inverse, axis=3).swapaxes(1, 2)
                    z = inverse @ a_g  # Sherman and Morrison's formula undoes the centring
                    m[rows, some] = (z / (1 + h_g.swapaxes(2, 3) @ z))[..., 0].swapaxes(1, 2)
        centring = m[:, :, None] * (h.T @ self._Y)
        return LeftOut(residuals + a[:, :, None] * self._mean, g.clip(0), centring)


def design_effect(values: Array, basis: Array, groups: Array, kappa: float) -> float:
    """Return Kish's design effect, of what a fit without a group cannot know about that group's
    samples.

    The covariance of that is κ((P_gg)⁻¹ − I). Each sample counts the squares of its correlations
    with all of its group. ``basis`` has an eigenvector for each of the positive ``values``.
    """
    total, learnt = 0.0, (values / (values + kappa))[:, None]
    for of_one_size in members(groups):
        size = of_one_size.shape[1]
        for rows in batches(of_one_size, size * size * len(basis)):
            hat = _diagonal_blocks(basis[rows], learnt)[:, 0]
            unknown = inverses(np.eye(size) - hat) @ hat
            deviations = np.sqrt(np.einsum("gii->gi", unknown).clip(1e-150))
            correlations = unknown / deviations[:, :, None] / deviations[:, None, :]
            total += float(np.sum(correlations.clip(-1, 1) ** 2))
    return max(total / len(groups), 1.0)
