"""Fit ridge regression for many penalties and widths at once.

A penalty is γT, scikit-learn's ``alpha``. Coefficients have shape (width, penalties, outputs).
With ``durations``, one for each penalty, the fits are those of gradient flow, as in ``flow.py``.
"""

from collections.abc import Iterator

import numpy as np

from .. import checks
from ..linalg import eigen, routines, shifted
from ..linalg.arrays import EPS, Array, filtered, predict
from ..linalg.precision import DOUBLE, Precision, precision_of
from . import flow

_TINY = 40  # up to this side, calls cost more than arithmetic, and eigenvectors take just one
_LONG = 2  # rows for each column


def gram_floor(diagonal: Array, precision: Precision = DOUBLE) -> float:
    """Return what a Gram matrix's smallest eigenvalue plus the penalty must exceed."""
    trace = float(np.abs(diagonal).sum())
    if not precision.holds(trace / len(diagonal)):
        return np.inf
    if not np.isfinite(trace):
        raise FloatingPointError(
            "The features overflow. Scale the data down, for example with "
            f"{checks.argument('preprocess', 'standardize')}."
        )
    return max(precision.gram_floor, precision.small_gram_floor / len(diagonal)) * trace


def solve_gram(
    gram: Array,
    B: Array,
    penalties: Array,
    precision: Precision = DOUBLE,
    durations: Array | None = None,
) -> tuple[Array, Array]:
    """Return (gram + penalty·I)⁻¹B, and which penalties are safe. The others' solutions are left 0.

    Only the upper triangle is read. ``precision`` is that of the products that were summed in it.
    """
    floor = gram_floor(gram.diagonal(), precision)
    safe = penalties > floor
    solutions = np.zeros((len(gram), len(penalties), B.shape[1]), like=gram)
    if floor == np.inf:
        return solutions, safe
    if (
        len(gram) <= _TINY
        or durations is not None
        or shifted.needs_eigenvectors(gram, len(penalties))
    ):
        spectrum = eigen.of_gram(gram)
        safe = spectrum.values[0] + flow.like_a_ridge(penalties, durations) > floor
        gains = flow.gains(spectrum.spectrum, penalties[safe], flow.chosen(durations, safe))
        solutions[:, safe] = spectrum.filtered(gains, spectrum.coordinates(B.T).T)
        return solutions, safe
    reduced = shifted.reduced(gram, len(penalties) + int((~safe).sum()))
    safe[~safe] = [reduced.is_definite(penalty - floor) for penalty in penalties[~safe]]
    if safe.any():
        solutions[:, safe] = reduced.solve(B, penalties[safe])
    return solutions, safe


def truncated_svd(F: Array, size: int) -> tuple[Array, Array, Array]:
    """Return U, s and V, truncated as ``lstsq`` would for a long side of ``size``."""
    U, s, Vt = routines.svd(F)
    rank = int((s > EPS * size * s[0]).sum())
    return U[:, :rank], s[:rank], Vt[:rank].T


def solve_svd(
    F: Array, Y: Array, penalties: Array, size: int = 0, durations: Array | None = None
) -> Array:
    """Fit down to penalty 0, where the norm is least. F stands for ``size`` rows."""
    size, n = max(size, *F.shape), F.shape[1]
    if n and len(F) > _LONG * (n + Y.shape[1]):  # its triangle has the same fits, and no long U
        both = np.empty((len(F), n + Y.shape[1]), order="F", like=F)
        both[:, :n], both[:, n:] = F, Y
        triangle = routines.triangle(both)
        F, Y = triangle[:n, :n], triangle[:n, n:]
    U, s, V = truncated_svd(F, size)
    return filtered(V, s[:, None] * flow.gains(s**2, penalties, durations), U.T @ Y)


def _upper_gram(A: Array) -> Array:
    if len(A) <= _TINY and precision_of(A).is_double:
        return routines.gram(A)
    return routines.GramSum(len(A), like=A).add(A).lower().T


def _moment(F: Array, Y: Array) -> Array:
    """Return FᵀY."""
    return predict(F.T, Y[:, None])[:, 0]


def ridge_path(
    F: Array, Y: Array, penalties: Array, gram: Array | None = None, durations: Array | None = None
) -> Array:
    """Return coefficients for one width, through ``gram``: FᵀF if F is tall or square, else FFᵀ.

    Where a penalty is too small for that, F itself is factored. If F is float32, that would not
    help, and those coefficients are NaN.
    """
    precision, is_tall = precision_of(F), F.shape[1] <= len(F)
    gram = _upper_gram(F.T if is_tall else F) if gram is None else gram
    right = _moment(F, Y) if is_tall else Y
    solutions, safe = solve_gram(gram, right, penalties, precision, durations)
    coefficients = solutions if is_tall else predict(F.T, solutions)
    if not safe.all() and precision.is_double:
        late = flow.chosen(durations, ~safe)
        coefficients[:, ~safe] = solve_svd(F, Y, penalties[~safe], durations=late)
    elif not safe.all():
        coefficients[:, ~safe] = np.nan
    return coefficients


def nested_path(gram: Array, moment: Array, penalty: float, widths: Array) -> Array:
    """Return coefficients (widest, widths, d) at one penalty, padded with zeros, from FᵀF and FᵀY.

    The leading blocks of one Cholesky factor are the factors of all the narrower networks.
    """
    L = routines.shifted_factor(gram.T, penalty)
    if L is None:
        raise np.linalg.LinAlgError(f"The Gram matrix is not positive definite at {penalty=}.")
    inside = np.arange(len(L), like=L)[:, None] < widths
    halfway = inside[:, :, None] * routines.solve_lower(L, moment)[:, None, :]
    flat = routines.solve_lower(L, halfway.reshape(len(L), -1), transpose=True)
    return flat.reshape(halfway.shape)


def _cheapest_split(T: int, widths: Array, penalties: int) -> tuple[int, float]:
    """Return how many of the narrowest widths should share a Cholesky factor, and the flops."""
    n = widths.astype(float)
    apart = min(penalties, shifted.FEW + 1) * np.minimum(n, T) ** 3 / 3 + 2e6 * penalties
    rest = np.r_[np.cumsum(apart[::-1])[::-1], 0]
    shared = np.r_[0, penalties * (n**3 / 3 + 2e6) + T * (n**2 - np.minimum(n, T) ** 2)]
    shared[1:][n > 3 * T] = np.inf  # their Gram matrix would outgrow the features
    shared[1] = np.inf
    count = int(np.argmin(shared + rest))
    return count, float((shared + rest)[count])


def path_flops(T: int, widths: Array, penalties: int, *, in_time: bool = False) -> float:
    """Return the rough cost of ``ridge_paths``.

    A factorisation runs at half the rate of a product.
    """
    n = float(widths[-1])
    if in_time:
        factoring = flow.DECOMPOSITION_FLOPS * float(np.sum(np.minimum(widths, T) ** 3.0))
    else:
        factoring = 2 * _cheapest_split(T, widths, penalties)[1]
    return factoring + n * T * min(n, T)


def ridge_paths(
    F: Array, Y: Array, penalties: Array, widths: Array, durations: Array | None = None
) -> Iterator[tuple[Array, Array, Array]]:
    """Fit each column of ``penalties`` at its own ascending width, by the cheapest safe routes.

    Yields indices into both axes of ``penalties``, and coefficients for those pairs.
    """
    if len(widths) == 1:
        rows = np.arange(len(penalties))
        path = ridge_path(F[:, : widths[0]], Y, penalties[:, 0], durations=durations)
        yield rows, np.zeros_like(rows), path
        return
    T, can_nest = len(F), durations is None and (penalties == penalties[:, :1]).all()
    count = _cheapest_split(T, widths, len(penalties))[0] if can_nest else 0
    narrow = F[:, : max([0, *widths[:count], *widths[widths <= T]])]
    primal = _upper_gram(narrow.T)
    todo = np.ones((len(penalties), len(widths)), bool)
    if count:
        top = widths[count - 1]
        gram, moment = primal[:top, :top], _moment(F[:, :top], Y)
        for index in np.flatnonzero(penalties[:, 0] > gram_floor(gram.diagonal(), precision_of(F))):
            todo[index, :count] = False
            path = nested_path(gram, moment, penalties[index, 0], widths[:count])
            yield np.full(count, index), np.arange(count), path
    dual, summed = routines.GramSum(T if widths[-1] > T else 0, like=F), 0
    for column in np.flatnonzero(todo.any(axis=0)):
        n, rows = widths[column], np.flatnonzero(todo[:, column])
        if n > max(T, summed):
            dual.add(F[:, summed:n])
            summed = n
        gram = dual.lower().T if n > T else primal[:n, :n]
        path = ridge_path(F[:, :n], Y, penalties[rows, column], gram, flow.chosen(durations, rows))
        yield rows, np.full(len(rows), column), path
