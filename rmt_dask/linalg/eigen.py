"""Decompose a kernel matrix, and tell its null space from its range."""

from typing import NamedTuple

import numpy as np

from . import routines, shifted
from .arrays import EPS, Array, KernelFunction

_THIN = 4  # samples for each column of a root, from which that is the faster way
_OWN_SIDES = range(256, routines.PANEL)  # at which our own steps are faster than NumPy, and safe


class Eigen(NamedTuple):
    """These are the positive eigenvalues, their vectors, and a basis of the null space."""

    values: Array
    vectors: Array
    null: Array


def null_count(values: Array, size: int, label: str, scale: float = 0.0) -> int:
    """Count the ascending eigenvalues that are zero to rounding. Refuse clearly negative ones.

    ``scale`` is the norm of the matrix that these were projected from, if any.
    """
    largest = np.abs(values).max(initial=scale)
    if len(values) and values[0] < -1e-6 * largest:
        raise ValueError(
            f"The kernel {label!r} is not positive semi-definite on these data: its eigenvalues "
            f"run from {values[0]:.3g} to {values[-1]:.3g}. Use a valid kernel."
        )
    # A negative eigenvalue shows how large the noise in the entries is.
    noise = max(max(size, 16) * EPS * largest, -2 * values.min(initial=0))
    return int(np.searchsorted(values, noise, side="right"))


def decompose(K: Array, label: str) -> Eigen:
    """Decompose a positive semi-definite matrix. ``label`` names its kernel in messages."""
    if len(K) in _OWN_SIDES:
        values, vectors = shifted.Tridiagonal(K.T.copy(order="F")).eigen()
    else:
        values, vectors = routines.eigh(K)
    zeros = null_count(values, len(K), label)
    return Eigen(values[zeros:], vectors[:, zeros:], vectors[:, :zeros])


def of_kernel(kernel: KernelFunction, X: Array) -> Eigen:
    """Decompose the kernel on X. One of low rank goes through its root, for far less than T³."""
    is_thin = len(X) >= max(_OWN_SIDES.start, _THIN * X.shape[1])
    root = kernel.root(X) if is_thin and np.isfinite(kernel.diagonal(X).sum()) else None
    if root is None:
        return decompose(kernel.matrix(X), kernel.label)
    basis, triangle = routines.qr(root, mode="complete")
    turn, sizes, _ = routines.svd(triangle[: root.shape[1]])
    basis[:, : len(sizes)] = basis[:, : len(sizes)] @ turn
    rank = len(sizes) - null_count(sizes[::-1] ** 2, len(X), kernel.label)
    return Eigen(sizes[:rank][::-1] ** 2, basis[:, :rank][:, ::-1].copy(), basis[:, rank:])
