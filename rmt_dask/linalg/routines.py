"""This module does every factorisation, and every product of a matrix with its own transpose.

Two faults of the libraries are kept out here:

- OpenBLAS's threaded ``syrk`` crashes the process from a side of about 16,000 (NumPy's issue
  19685). NumPy calls it for ``A @ A.T``, and ``potrf`` does too. So those work in panels.
- A LAPACK with 32-bit integers cannot count the workspace of a large ``syevd`` or ``gesdd``.

NumPy's arrays go to LAPACK's own routines, and those on a device to ``panelled.py``.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import scipy.linalg

from . import panelled
from .arrays import EPS, Array, as_array, beside, is_on_a_device, spans
from .lapack import call, succeeds

_QR_BLOCK = 64  # columns
PANEL = 8192  # the longest side of a symmetric block that BLAS gets
SINGLE_TERMS = 4096  # that are summed in float32
_LARGEST_EIGH = 32_766  # whose workspace, 2n² + 6n + 1, a 32-bit integer can count
_LARGEST_SVD = 23_169  # the same for 4n² + 7n


def _has_64_bit_lapack() -> bool:
    """Tell whether LAPACK counts in 64 bits, as pip's NumPy does and conda-forge's does not."""
    return bool(getattr(getattr(np.linalg, "_umath_linalg", None), "_ilp64", False))


def can_decompose(side: int) -> bool:
    """Tell whether ``eigh`` takes a matrix of this side."""
    return side <= _LARGEST_EIGH or _has_64_bit_lapack()


def _check_side(what: str, A: Array, side: int, largest: int) -> None:
    if side > largest and not is_on_a_device(A) and not _has_64_bit_lapack():
        raise ValueError(
            f"{what} of side {side:,} is past the limit of {largest:,} for this NumPy's 32-bit "
            "LAPACK. Install NumPy with pip, whose LAPACK has 64 bits, or use a smaller problem."
        )


def eigh(A: Array, triangle: Literal["L", "U"] = "L") -> tuple[Array, Array]:
    """Return ascending eigenvalues and their vectors, of a symmetric matrix or a stack of them."""
    _check_side("An eigendecomposition", A, A.shape[-1], _LARGEST_EIGH)
    return np.linalg.eigh(A, triangle)


def eigenvalues(A: Array) -> Array:
    """Return the ascending eigenvalues. Without the vectors, the workspace is small."""
    return np.linalg.eigvalsh(A)


def svd(A: Array) -> tuple[Array, Array, Array]:
    """Return the thin U, s and Vᵀ."""
    _check_side("A singular value decomposition", A, min(A.shape), _LARGEST_SVD)
    return np.linalg.svd(A, full_matrices=False)


def qr(A: Array, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    return np.linalg.qr(A, mode)


class Reflected:
    """This is A = QR for a long A, which is overwritten if it is in Fortran's order.

    LAPACK's recursive routine is mostly matrix products, and several times as fast as NumPy's.
    """

    def __init__(self, A: Array) -> None:
        self._A, side = np.asfortranarray(A, np.float64), min(A.shape)
        block = min(side, _QR_BLOCK)
        self._factors = np.empty((block, side), order="F")
        succeeds("dgeqrt", *A.shape, block, self._A, self._factors, np.empty(block * A.shape[1]))
        self.triangle = np.triu(self._A[:side])

    def turn(self, C: Array) -> None:
        """Overwrite C, which is in Fortran's order, with QC."""
        block, side = self._factors.shape
        Q, work = (self._A, self._factors), np.empty(block * C.shape[1])
        succeeds("dgemqrt", b"L", b"N", *C.shape, side, block, *Q, C, work)


def triangle(A: Array) -> Array:
    """Return the R of a long A = QR. A may be overwritten."""
    return as_array(qr(A, "r")) if is_on_a_device(A) else Reflected(A).triangle


def inverse(A: Array) -> Array:
    return np.linalg.inv(A)


def least_squares(A: Array, b: Array, cutoff: float) -> Array:
    """Solve Ax ≈ b, without the singular values below ``cutoff`` times the largest."""
    return np.asarray(np.linalg.lstsq(A, b, rcond=cutoff)[0])


def solve_banded(band: Array, B: Array) -> Array:
    """Return A⁻¹B from A's lower diagonals. Raise ``LinAlgError`` unless A is definite."""
    return np.asarray(scipy.linalg.solveh_banded(band, B, lower=True))


def eigh_banded(band: Array, rows: Array) -> tuple[Array, Array]:
    """Return ascending eigenvalues, and only these rows of their vectors, in memory linear in the
    side.

    ``band`` has the lower diagonals. LAPACK's symmetric routines give all the rows or none, so this
    takes the singular values of the Cholesky factor. Raises ``LinAlgError`` if there is none.
    """
    L = np.asfortranarray(scipy.linalg.cholesky_banded(band, lower=True))
    below, side = len(L) - 1, L.shape[1]
    picked = np.zeros((side, len(rows)), order="F")
    picked[rows, np.arange(len(rows))] = 1
    diagonal, above, work = np.empty(side), np.empty(side), np.empty(4 * side)
    unused = np.empty((1, 1), order="F")
    arrays = diagonal, above, unused, unused, picked, work
    succeeds("dgbbrd", b"N", side, side, len(rows), below, 0, L, *arrays)
    if not succeeds("dbdsqr", b"U", side, 0, 0, len(rows), *arrays):
        raise FloatingPointError("The eigenvalues of a banded matrix did not converge.")
    return diagonal[::-1] ** 2, picked[::-1].T


def panels(side: int) -> Iterator[tuple[slice, slice | None]]:
    """Yield each panel's columns in a lower triangle, and its rows below the diagonal block."""
    for own in spans(0, side, PANEL):
        yield own, slice(own.stop, side) if own.stop < side else None


def gram(A: Array) -> Array:
    """Return AAᵀ."""
    if is_on_a_device(A):
        lower = np.zeros((len(A), len(A)), A.dtype, like=A)
        panelled.add_gram(lower, A, 1.0)
        return panelled.symmetric(lower)
    result = np.empty((len(A), len(A)), A.dtype)
    for own, below in panels(len(A)):
        np.matmul(A[own], A[own].T, out=result[own, own])
        if below:
            np.matmul(A[below], A[own].T, out=result[below, own])
            for strip in spans(below.start, below.stop, 256):  # NumPy copies what it transposes
                result[own, strip] = result[strip, own].T
    return result


def inner(A: Array, B: Array) -> Array:
    """Return ABᵀ, where B may be A under another name."""
    is_same = A is B
    if not is_on_a_device(A):
        is_same = (A.ctypes.data, A.shape, A.strides) == (B.ctypes.data, B.shape, B.strides)
    return gram(A) if is_same else as_array(A @ B.T)


def _as_stored(A: Array) -> tuple[Array, bool]:
    """Return whichever of A and Aᵀ is in Fortran order, and whether that is A itself."""
    return (A, True) if A.strides[0] == A.itemsize else (A.T, False)


def _typed(routine: str, A: Array) -> str:
    """Return the name of the BLAS routine for A's precision."""
    return ("s" if A.dtype == np.float32 else "d") + routine


def add_product(total: Array, A: Array, B: Array, sign: float) -> None:
    """Add ±ABᵀ to ``total``. A and B have the same order."""
    if is_on_a_device(total):
        total += sign * (A @ B.T)
        return
    (left, is_plain), (right, _) = _as_stored(A), _as_stored(B)
    forms = (b"N", b"T") if is_plain else (b"T", b"N")
    call(_typed("gemm", total), *forms, *total.shape, A.shape[1], sign, left, right, 1.0, total)


def add_gram(total: Array, A: Array, sign: float = 1.0) -> None:
    """Add ±AAᵀ to the lower triangle of ``total``, which is in Fortran order."""
    if is_on_a_device(total):
        panelled.add_gram(total, A, sign)
        return
    A = A if A.itemsize in A.strides else np.ascontiguousarray(A)
    for own, below in panels(len(A)):
        stored, is_plain = _as_stored(A[own])
        form = b"N" if is_plain else b"T"
        call(_typed("syrk", total), b"L", form, *A[own].shape, sign, stored, 1.0, total[own, own])
        if below:
            add_product(total[below, own], A[below], A[own], sign)


class GramSum:
    """This is a running sum of matrices AAᵀ in double precision, of which only one triangle is
    kept.

    Products of float32 matrices stay in float32 for a few thousand terms.
    """

    def __init__(self, side: int, like: Array | None = None) -> None:
        self._total = np.zeros((side, side), order="F", like=like)
        self._recent = np.zeros((0, 0), np.float32)
        self._terms = 0  # in ``_recent``

    def add(self, A: Array) -> "GramSum":
        if A.dtype != np.float32:
            add_gram(self._total, A)
            return self
        if not self._recent.size:
            self._recent = np.zeros(self._total.shape, np.float32, "F", like=self._total)
        for some in spans(0, A.shape[1], SINGLE_TERMS):
            add_gram(self._recent, A[:, some])
            self._terms += some.stop - some.start
            if self._terms >= SINGLE_TERMS:
                self._carry()
        return self

    def _carry(self) -> None:
        if self._terms:
            with np.errstate(invalid="ignore"):  # an overflow shows in the diagonal
                self._total += self._recent
            self._recent[...] = 0
            self._terms = 0

    def lower(self) -> Array:
        """Return the sum's lower triangle, in Fortran order. It is not a copy."""
        self._carry()
        return self._total


def cholesky(A: Array) -> bool:
    """Overwrite A's lower triangle with L. Return False if A is not positive definite."""
    if is_on_a_device(A):
        return panelled.cholesky(A)
    for own, below in panels(len(A)):
        if not succeeds("dpotrf", b"L", len(A[own]), A[own, own]):
            return False
        if below:
            rest = A[below, own]
            call("dtrsm", b"R", b"L", b"T", b"N", *rest.shape, 1.0, A[own, own], rest)
            add_gram(A[below, below], rest, -1.0)
    return True


def shifted_factor(A: Array, shift: float) -> Array | None:
    """Return the Cholesky factor of A + shift·I from A's lower triangle, if it has one."""
    L = A.copy(order="F")
    if is_on_a_device(L):
        panelled.shift_diagonal(L, shift)
    else:
        L[np.diag_indices(len(L))] += shift
    return L if cholesky(L) else None


def definite_inverse(A: Array) -> Array:
    """Invert a small positive definite matrix in its own precision. A may be overwritten."""
    L = np.asfortranarray(A.T)
    if not (
        succeeds(_typed("potrf", L), b"L", len(L), L)
        and succeeds(_typed("potri", L), b"L", len(L), L)
    ):
        raise FloatingPointError("A kernel matrix is not positive definite. Scale the data down.")
    return np.where(np.tri(len(L), dtype=bool), L, L.T)


def root(gram: Array) -> Array:
    """Return an R with RᵀR = ``gram``, which may be singular. Its side is at most ``PANEL``."""
    sizes = np.sqrt(gram.diagonal())
    sizes[sizes == 0] = 1  # each column is resolved at its own scale
    R, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram / np.outer(sizes, sizes), tol=EPS)
    return np.asarray(np.triu(R)[:rank, np.argsort(pivots)] * sizes)


def solve_lower(L: Array, B: Array, *, transpose: bool = False) -> Array:
    """Return L⁻¹B or L⁻ᵀB."""
    if is_on_a_device(L):
        return panelled.solve_lower(L, beside(L, B), transpose=transpose)
    X = np.array(B, dtype=np.float64, order="F")
    call("dtrsm", b"L", b"L", b"T" if transpose else b"N", b"N", *X.shape, 1.0, L, X)
    return X


def pack(A: Array) -> Array:
    """Return the lower triangle, column after column. LAPACK's own routine counts it in 32 bits."""
    if is_on_a_device(A):
        return panelled.pack(A)
    return np.concatenate([A[column:, column] for column in range(len(A))])


def unpack(packed: Array) -> Array:
    """Return the symmetric matrix whose lower triangle was packed."""
    size, start = math.isqrt(2 * len(packed)), 0
    if is_on_a_device(packed):
        return panelled.unpack(packed, size)
    A = np.zeros((size, size), order="F")
    for column in range(size):
        stop = start + size - column
        A[column:, column] = packed[start:stop]
        start = stop
    for panel in spans(0, size, 256):  # in panels, which need no second matrix
        A[panel, panel] += np.tril(A[panel, panel], -1).T
        A[panel, panel.stop :] = A[panel.stop :, panel].T
    return A.T
