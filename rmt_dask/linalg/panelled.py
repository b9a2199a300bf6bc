"""What ``routines`` takes from BLAS and LAPACK, built from a device's products and factorisations.

The standard has neither a symmetric product nor a triangular solve. In panels, both are nearly all
plain products, and do little more work than they must.
"""

import numpy as np

from .arrays import Array, spans

_GRAM_PANELS, _LEAST_GRAM_PANEL = 16, 256  # with which a Gram matrix takes 6% over half a product
_SOLVE_PANEL = 256


def add_gram(total: Array, A: Array, sign: float) -> None:
    """Add ±AAᵀ to the lower triangle of ``total``."""
    for own in spans(0, len(A), max(-(-len(A) // _GRAM_PANELS), _LEAST_GRAM_PANEL)):
        total[own.start :, own] += sign * np.tril(A[own.start :] @ A[own].T)


def symmetric(lower: Array) -> Array:
    """Return the symmetric matrix that has this lower triangle."""
    whole = np.tril(lower)
    whole += np.tril(lower, -1).T
    return whole


def shift_diagonal(A: Array, shift: float) -> None:
    """Add shift·I to A. The standard has no view of a diagonal."""
    for own in spans(0, len(A), _SOLVE_PANEL):
        places = np.arange(own.stop - own.start, like=A)
        A[own, own] += shift * (places[:, None] == places)


def cholesky(A: Array) -> bool:
    """Overwrite A with L, from its lower triangle. Return False if it is not positive definite."""
    try:
        A[...] = np.linalg.cholesky(symmetric(A))
    except np.linalg.LinAlgError:
        return False
    return True


def solve_lower(L: Array, B: Array, *, transpose: bool) -> Array:
    """Return L⁻¹B or L⁻ᵀB, by substitution a panel at a time."""
    X, panels = B.astype(np.float64), spans(0, len(L), _SOLVE_PANEL)
    A = L.T if transpose else L
    for own in reversed(panels) if transpose else panels:
        known = slice(own.stop, len(L)) if transpose else slice(0, own.start)
        X[own] = np.linalg.solve(A[own, own], X[own] - A[own, known] @ X[known])
    return X


def _is_upper(side: int, like: Array) -> Array:
    places = np.arange(side, like=like)
    return places[:, None] <= places


def pack(A: Array) -> Array:
    """Return the lower triangle, column after column."""
    packed: Array = A.T[_is_upper(len(A), A)]
    return packed


def unpack(packed: Array, side: int) -> Array:
    upper = np.zeros((side, side), like=packed)
    upper[_is_upper(side, packed)] = packed
    return symmetric(upper.T)
