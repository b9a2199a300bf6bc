"""Solve (A + shift·I)X = B for many shifts, after one reduction of the symmetric matrix A."""

import abc
from functools import cached_property

import numpy as np

from .arrays import Array, is_on_a_device, spans
from .lapack import call, succeeds
from .routines import add_product, panels, shifted_factor, solve_lower

FEW = 4  # up to this many Cholesky factorisations cost less than one reduction
_FEW_ON_A_DEVICE = 12  # and less than a device's eigendecomposition, half of which waits for memory
_LARGEST_TRIDIAGONAL = 768  # beyond this side, its products with vectors miss the cache
_LAPACK_BLOCK = 32  # columns of workspace, with which LAPACK works in blocks
_REFLECTORS = 128  # that are applied to the eigenvectors together


class Reduced(abc.ABC):
    """A reduction is A = Q B Qᵀ, with B so narrow that a solve with B + shift·I is cheap."""

    @abc.abstractmethod
    def is_definite(self, shift: float) -> bool:
        """Tell whether A + shift·I is positive definite."""

    @abc.abstractmethod
    def _rotate(self, C: Array, *, back: bool) -> None:
        """Overwrite C with QᵀC, or with QC if ``back``."""

    @abc.abstractmethod
    def _solve_in_place(self, X: Array, shift: float) -> bool:
        """Overwrite X with (B + shift·I)⁻¹X, and tell whether that is positive definite."""

    def solve(self, B: Array, shifts: Array) -> Array:
        """Return (A + shift·I)⁻¹B for each shift: (size, shifts, d)."""
        size, d = B.shape
        rotated = np.array(B, dtype=np.float64, order="F")
        self._rotate(rotated, back=False)
        X = np.empty((size, len(shifts) * d), order="F")
        for index, shift in enumerate(shifts):
            solution = X[:, index * d : (index + 1) * d]
            solution[...] = rotated
            if not self._solve_in_place(solution, shift):
                raise np.linalg.LinAlgError(f"The matrix is not positive definite at {shift=}.")
        self._rotate(X, back=True)
        return np.ascontiguousarray(X).reshape(size, len(shifts), d)


class Tridiagonal(Reduced):
    """B is tridiagonal, which is the faster reduction while A fits the cache."""

    def __init__(self, A: Array) -> None:
        size, work = len(A), np.empty(_LAPACK_BLOCK * len(A))
        self._reflectors = A
        self._diagonal, self._beside, self._factors = np.zeros((3, size))
        outputs = self._diagonal, self._beside, self._factors
        succeeds("dsytrd", b"L", size, A, *outputs, work, len(work))

    def _rotate(self, C: Array, *, back: bool) -> None:
        # With little workspace LAPACK applies one reflector at a time, which suits one column.
        work = np.empty(C.shape[1] if C.shape[1] < 4 else _LAPACK_BLOCK * (C.shape[1] + 256))
        form, Q = b"N" if back else b"T", (self._reflectors, self._factors)
        succeeds("dormtr", b"L", b"L", form, *C.shape, *Q, C, work, len(work))

    def eigen(self) -> tuple[Array, Array]:
        """Return the ascending eigenvalues, and the vectors of B. Q turns those into A's."""
        size, values = len(self._diagonal), self._diagonal.copy()
        vectors, work = np.empty((size, size), order="F"), np.empty(size * (size + 4) + 1)
        integers = np.empty(5 * size + 3)  # workspace, so its type does not matter
        room = work, len(work), integers, len(integers)
        if not succeeds("dstedc", b"I", size, values, self._beside.copy(), vectors, *room):
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return values, vectors

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array]]:
        """Return Q as a product of matrices I − V S Vᵀ, each of which acts on the last rows."""
        found = []
        for block in spans(0, len(self._diagonal) - 1, _REFLECTORS):
            V = self._reflectors[block.start + 1 :, block]
            S = np.zeros((V.shape[1], V.shape[1]), order="F")
            call("dlarft", b"F", b"C", *V.shape, V, self._factors[block], S)
            found.append((V, S))
        return found

    def rotate_many(self, C: Array, *, back: bool) -> None:
        """Do ``_rotate`` for many columns, for which LAPACK's own blocks are too small."""
        form, work = b"N" if back else b"T", np.empty((C.shape[1], _REFLECTORS), order="F")
        for V, S in self._blocks[::-1] if back else self._blocks:
            below = C[-len(V) :]
            call("dlarfb", b"L", form, b"F", b"C", *below.shape, len(S), V, S, below, work)

    def is_definite(self, shift: float) -> bool:
        diagonal = self._diagonal + shift
        return succeeds("dpttrf", len(diagonal), diagonal, self._beside.copy())

    def _solve_in_place(self, X: Array, shift: float) -> bool:
        return succeeds("dptsv", *X.shape, self._diagonal + shift, self._beside.copy(), X)


def _band_width(size: int) -> int:
    """Return the width that balances the reduction's speed against that of each solve."""
    if size < 768:
        return 16
    return 32 if size < 2048 else 64


class Band(Reduced):
    """B is banded. Unlike the tridiagonal reduction, this one is all matrix products."""

    def __init__(self, A: Array) -> None:
        size = len(A)
        width = min(_band_width(size), max(size - 1, 1))
        self._panels: list[tuple[Array, Array]] = []
        for j in range(0, size - width - 1, width):
            self._reflect(A[j + width :, j : j + width], A[j + width :, j + width :])
        self._band = np.zeros((width + 1, size), order="F")
        for k in range(min(width + 1, size)):
            self._band[k, : size - k] = A.diagonal(-k)

    def _reflect(self, panel: Array, rest: Array) -> None:
        """Make ``panel`` triangular with H = I − V S Vᵀ, and replace ``rest`` by Hᵀ rest H."""
        rows, width = panel.shape
        k = min(rows, width)
        S, M = np.zeros((k, k), order="F"), np.empty((k, k), order="F")
        succeeds("dgeqrt", rows, width, k, panel, S, np.empty(k * width))
        V = np.array(panel[:, :k], order="F")
        V[:k] = np.tril(V[:k], -1) + np.eye(k)
        VS, W = np.empty_like(V), np.empty_like(V)
        call("dgemm", b"N", b"N", rows, k, k, 1.0, V, S, 0.0, VS)
        call("dsymm", b"L", b"L", rows, k, 1.0, rest, VS, 0.0, W)
        call("dgemm", b"T", b"N", k, k, rows, 1.0, VS, W, 0.0, M)
        call("dgemm", b"N", b"N", rows, k, k, -0.5, V, M, 1.0, W)
        for own, below in panels(rows):
            call("dsyr2k", b"L", b"N", len(V[own]), k, -1.0, V[own], W[own], 1.0, rest[own, own])
            if below:
                add_product(rest[below, own], V[below], W[own], -1.0)
                add_product(rest[below, own], W[below], V[own], -1.0)
        self._panels.append((panel, S))

    def _rotate(self, C: Array, *, back: bool) -> None:
        work = np.empty(C.shape[1] * len(self._band))
        for panel, S in self._panels[::-1] if back else self._panels:
            tail, k = C[-len(panel) :], len(S)
            side = b"N" if back else b"T"
            succeeds("dgemqrt", b"L", side, *tail.shape, k, k, panel, S, tail, work)

    def _factor(self, shift: float) -> Array | None:
        L = self._band.copy(order="F")
        L[0] += shift
        return L if succeeds("dpbtrf", b"L", L.shape[1], len(L) - 1, L) else None

    def is_definite(self, shift: float) -> bool:
        return self._factor(shift) is not None

    def _solve_in_place(self, X: Array, shift: float) -> bool:
        L = self._factor(shift)
        return L is not None and succeeds("dpbtrs", b"L", len(X), len(L) - 1, X.shape[1], L, X)


class Unreduced:
    """This stands in for a reduction, and factors A + shift·I anew for each shift."""

    def __init__(self, A: Array) -> None:
        self._A = A

    def is_definite(self, shift: float) -> bool:
        return shifted_factor(self._A, shift) is not None

    def solve(self, B: Array, shifts: Array) -> Array:
        solutions = np.empty((len(B), len(shifts), B.shape[1]), like=self._A)
        for index, shift in enumerate(shifts):
            L = shifted_factor(self._A, shift)
            if L is None:
                raise np.linalg.LinAlgError(f"The matrix is not positive definite at {shift=}.")
            solutions[:, index] = solve_lower(L, solve_lower(L, B), transpose=True)
        return solutions


def needs_eigenvectors(A: Array, shifts: int) -> bool:
    """Tell whether those are the fastest way for so many shifts. A device has no reduction."""
    return is_on_a_device(A) and shifts > _FEW_ON_A_DEVICE


def reduced(A: Array, factorisations: int) -> Reduced | Unreduced:
    """Return the fastest stand-in for so many factorisations, from the upper triangle of A."""
    if factorisations <= FEW or is_on_a_device(A):
        return Unreduced(A.T)
    A = A.T.copy(order="F")
    return Tridiagonal(A) if len(A) <= _LARGEST_TRIDIAGONAL else Band(A)
