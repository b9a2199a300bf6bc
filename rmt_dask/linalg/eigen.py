"""Decompose a kernel matrix, and tell its null space from its range."""

import numpy as np

from . import routines, shifted
from .arrays import EPS, Array, KernelFunction, as_array, beside, filtered, host, is_on_a_device

_THIN = 0.7  # columns of a root for each sample, up to which that is the faster way
_OWN_SIDES = range(256, routines.PANEL)  # at which our own steps are faster than NumPy, and safe


class Eigen:
    """These are the positive eigenvalues, their vectors, and a basis of the null space.

    ``basis`` has the vectors of all the ascending ``values``, of which the first ``zeros`` count as
    zero. Given a ``reduction``, they are those of its tridiagonal matrix. To turn them back is a
    third of the work, which ``coordinates`` can do without, so that waits until they are read.

    ``values`` is always on the host. ``spectrum`` is the same in the place where the vectors are.
    """

    def __init__(
        self, values: Array, basis: Array, zeros: int, reduction: shifted.Tridiagonal | None = None
    ) -> None:
        self.values, self._zeros = values[zeros:], zeros
        self.spectrum = beside(basis, self.values)
        self._basis, self._reduction = basis, reduction

    @property
    def has_vectors(self) -> bool:
        return self._reduction is None

    def with_vectors(self) -> "Eigen":
        if self._reduction:
            self._reduction.rotate_many(self._basis, back=True)
            self._reduction = None
        return self

    @property
    def vectors(self) -> Array:
        return self.with_vectors()._basis[:, self._zeros :]

    @property
    def null(self) -> Array:
        return self.with_vectors()._basis[:, : self._zeros]

    def coordinates(self, rows: Array, *, of_null: bool = False) -> Array:
        """Return ``rows @ vectors``, or else ``rows @ null``."""
        if self._reduction:
            rows = np.array(rows, np.float64, order="C")
            self._reduction.rotate_many(rows.T, back=False)
        some = slice(self._zeros) if of_null else slice(self._zeros, None)
        return as_array(rows @ self._basis[:, some])

    def filtered(self, gains: Array, coordinates: Array) -> Array:
        """Return ``arrays.filtered`` of the vectors."""
        found = filtered(self._basis[:, self._zeros :], gains, coordinates)
        if not self._reduction or not found.size:
            return found
        columns = np.asfortranarray(found.reshape(len(found), -1))
        self._reduction.rotate_many(columns, back=True)
        return np.ascontiguousarray(columns).reshape(found.shape)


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


def _decomposed(A: Array) -> tuple[Array, Array, shifted.Tridiagonal | None]:
    """Return the arguments of an ``Eigen``, but for its zeros, from the upper triangle of A."""
    if len(A) not in _OWN_SIDES or is_on_a_device(A):
        values, vectors = routines.eigh(A, "U")
        return host(values), vectors, None
    reduction = shifted.Tridiagonal(A.T.copy(order="F"))
    return *reduction.eigen(), reduction


def of_gram(gram: Array) -> Eigen:
    """Decompose a Gram matrix from its upper triangle. No eigenvalue is set apart as zero."""
    values, basis, reduction = _decomposed(gram)
    return Eigen(values.clip(0), basis, 0, reduction)


def decompose(K: Array, label: str, *, defer_vectors: bool = False) -> Eigen:
    """Decompose a positive semi-definite matrix. ``label`` names its kernel in messages."""
    values, basis, reduction = _decomposed(K)
    found = Eigen(values, basis, null_count(values, len(K), label), reduction)
    return found if defer_vectors else found.with_vectors()


def _of_root(root: Array, label: str) -> Eigen:
    """Decompose RRᵀ through the triangle of R = Q·triangle, whose side is the width of R."""
    (T, width), reflected = root.shape, routines.Reflected(root)
    small = decompose(routines.gram(reflected.triangle), label)
    values, basis = np.zeros(T), np.zeros((T, T), order="F")
    values[T - len(small.values) :] = small.values
    basis[width:, : T - width] = np.eye(T - width)
    basis[:width, T - width :] = np.hstack([small.null, small.vectors])
    reflected.turn(basis)
    return Eigen(values, basis, null_count(values, T, label))


def of_kernel(kernel: KernelFunction, X: Array, *, defer_vectors: bool = False) -> Eigen:
    """Decompose the kernel on X. One of low rank goes through its root, for far less than T³."""
    is_worth_it = len(X) >= _OWN_SIDES.start and not is_on_a_device(X)
    root = kernel.root(X) if is_worth_it and np.isfinite(kernel.diagonal(X).sum()) else None
    if root is not None:
        root = root.compress(root.any(axis=0), axis=1)
        if 0 < root.shape[1] <= _THIN * len(X):
            return _of_root(root, kernel.label)
    return decompose(kernel.matrix(X), kernel.label, defer_vectors=defer_vectors)
