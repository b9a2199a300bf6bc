"""Ridge regression with an intercept by one factorisation, for any number of samples.

Only a matrix of side min(T, n) is held, and the features are made a block of rows at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..linalg import routines
from ..linalg.arrays import Array, spans
from .held_out import penalised_factor

_BLOCK_ENTRIES = 2**23
_PENALTIES = np.logspace(-12, 3, 61)  # that cross-validation tries, as shares of the trace

Features = Callable[[slice], Array]  # of some rows. The result may be overwritten.


class Readout(NamedTuple):
    """A readout turns (rows, n) features into (rows, d) outputs."""

    coefficients: Array
    intercept: Array

    def __call__(self, F: Array) -> Array:
        return np.asarray(F @ self.coefficients.astype(F.dtype) + self.intercept)


def blocks(T: int, width: int) -> list[slice]:
    """Cut T rows into blocks whose features, so many for each row, fit in a modest array."""
    return list(spans(0, T, max(_BLOCK_ENTRIES // max(width, 1), 256)))


def _normal_equations(features: Features, n: int, Y: Array) -> tuple[Array, Array, Array]:
    """Return the lower triangle of FᵀF and FᵀY for centred F and Y, and the means of F."""
    gram, moment = routines.GramSum(n), np.zeros((n, Y.shape[1]))
    total, shift = np.zeros(n), np.zeros(n)
    for rows in blocks(len(Y), n):
        F = features(rows)
        # With the first block's means gone, little cancels when the true ones are taken out.
        shift = F.mean(axis=0) if rows.start == 0 else shift
        F -= shift
        gram.add(F.T)
        moment += F.T @ Y[rows].astype(F.dtype)
        total += F.sum(axis=0, dtype=np.float64)
    routines.add_gram(gram.lower(), total[:, None] / np.sqrt(len(Y)), -1.0)
    return gram.lower(), moment, shift + total / len(Y)


def _by_cross_validation(gram: Array, right: Array, Y: Array, samples: int) -> Array:
    """Solve at the penalty with the least generalised cross-validation error.

    ``gram`` is FFᵀ if ``right`` is Y itself, and else FᵀF. So many ``samples`` are independent.
    """
    values, vectors = routines.eigh(gram)
    kept = values > len(gram) * np.finfo(float).eps * values[-1]
    values, vectors = values[kept, None], vectors[:, kept]
    turned = vectors.T @ right
    energy = np.sum(turned**2, axis=1) / (1 if right is Y else values[:, 0])
    penalties = _PENALTIES * (values.sum() or 1)
    shrunk = penalties / (values + penalties)
    residual = energy @ shrunk**2 + max(np.sum(Y**2) - energy.sum(), 0)
    free = samples - 1 - len(values) + shrunk.sum(axis=0)
    # Close to interpolation the criterion is all noise, so one degree of freedom must be left.
    errors = np.where(free >= min(1, free[-1]), residual / free.clip(1e-9) ** 2, np.inf)
    return np.asarray(vectors @ (turned / (values + penalties[errors.argmin()])))


def fit(
    features: Features, n: int, Y: Array, penalty: float | None, *, samples: int | None = None
) -> Readout:
    """Fit n features to Y. Without a ``penalty``, cross-validate it for so many ``samples``."""
    T, offset = len(Y), Y.mean(axis=0)
    Y = Y - offset
    if not n:
        return Readout(np.zeros((0, Y.shape[1])), offset)
    is_dual = n > T
    if is_dual:
        F = features(slice(0, T))
        means = F.mean(axis=0, dtype=np.float64)
        F -= means
        gram, right = routines.GramSum(T).add(F).lower(), Y
    else:
        gram, right, means = _normal_equations(features, n, Y)
    if penalty is None:
        solution = _by_cross_validation(gram, right, Y, samples or T)
    else:
        L, _ = penalised_factor(gram, penalty)
        solution = routines.solve_lower(L, routines.solve_lower(L, right), transpose=True)
    coefficients = F.T @ solution if is_dual else solution
    return Readout(coefficients, offset - means @ coefficients)
