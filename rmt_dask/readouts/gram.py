"""Fit ridge regression from a summary of features that are too long to hold.

A matrix that is long in one direction is read in blocks of rows. Its summary is small and square,
and the summaries of two stretches of rows merge into the summary of both. There are three kinds:

- ``GRAM`` is the Gram matrix, packed as its lower triangle, which halves what is sent and held.
- ``SINGLE_GRAM`` is the same from float32 blocks. It is twice as fast, and needs a larger γ.
- ``ROOT`` is R of a QR factorisation. It costs several times as much, but does not square the
  condition number, so it stays right down to γ = 0.

Wide features (n > T) are summarised as Fᵀ, and tall ones as [F, Y]. A penalty is γT, and
any ``durations`` are those of ``flow.py``.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..linalg import arrays, routines
from ..linalg.arrays import Array, as_array, host, predict
from ..linalg.precision import DOUBLE, SINGLE, Precision
from . import flow, ridge


class Fit(NamedTuple):
    """These are one width's ridge fits, for each penalty. Only the solutions may be on a device."""

    solutions: Array  # (T, penalties, d) dual coefficients if wide, else (n, penalties, d)
    residuals: Array  # summed squares on the training set; NaN where the summary is too coarse
    energy: float  # the same for predicting zero
    norms: Array  # squared, of the coefficients


def _squares(values: Array) -> Array:
    return host(np.einsum("ikd,ikd->k", values, values))


def _gram(blocks: Iterable[Array]) -> Array:
    total = None
    for block in blocks:
        if total is None:
            total = routines.GramSum(block.shape[1], like=block)
        total.add(block.T)
    assert total is not None, "a summary takes at least one block"
    return routines.pack(total.lower())


def _add(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore"):  # an overflow shows in the diagonal
        return as_array(a + b)


def _wide_gram_fit(
    precision: Precision, packed: Array, Y: Array, penalties: Array, n: int, durations: Array | None
) -> Fit:
    gram = routines.unpack(packed)
    duals, safe = ridge.solve_gram(gram, Y, penalties, precision, durations)
    fitted = predict(gram, duals) if safe.any() else duals
    residuals = penalties**2 * _squares(duals)  # which is exact, once the fit has converged
    if durations is not None:
        residuals = np.where(durations < np.inf, _squares(Y[:, None] - fitted), residuals)
    norms = host(np.einsum("ikd,ikd->k", duals, fitted))
    return Fit(duals, np.where(safe, residuals, np.nan), (Y**2).sum(), norms)


def _tall_gram_fit(
    precision: Precision,
    packed: Array,
    penalties: Array,
    n: int,
    d: int,
    T: int,
    durations: Array | None,
) -> Fit:
    whole = routines.unpack(packed)
    gram, moment, energy = whole[:n, :n], whole[:n, -d:], whole.diagonal()[-d:].sum()
    if not (precision.holds(energy) and precision.holds(gram.diagonal().mean())):
        unknown = np.full(len(penalties), np.nan)
        return Fit(np.zeros((n, len(penalties), d), like=packed), unknown, energy, unknown)
    beta, safe = ridge.solve_gram(gram, moment, penalties, precision, durations)
    explained = np.einsum("ikd,ikd->k", beta, 2 * moment[:, None] - predict(gram, beta))
    residuals = (energy - host(explained)).clip(0)
    # Here the terms are squared before they cancel, so the floor is that of their roots.
    cancelled = energy + host(np.einsum("i,ikd,ikd->k", gram.diagonal(), beta, beta))
    safe &= residuals >= np.sqrt(precision.error_floor) * cancelled
    return Fit(beta, np.where(safe, residuals, np.nan), energy, _squares(beta))


def _shifted_gram(packed: Array, shift: Array) -> Array:
    whole, targets = routines.unpack(packed), slice(-1 - len(shift), -1)
    whole[:, targets] -= np.outer(whole[:, -1], shift)
    whole[targets] -= np.outer(shift, whole[-1])
    return routines.pack(whole[:-1, :-1])


def _shifted_root(R: Array, shift: Array) -> Array:
    moved = R[:, :-1].copy()
    moved[:, -len(shift) :] -= np.outer(R[:, -1], shift)
    return moved


def _root(blocks: Iterable[Array]) -> Array:
    R: Any = None
    for block in blocks:
        R = routines.qr(block if R is None else np.vstack([R, block]), mode="r")
    return as_array(R)


def _merge_roots(a: Array, b: Array) -> Array:
    return _root([np.vstack([a, b])])


def _wide_root_fit(R: Array, Y: Array, penalties: Array, n: int, durations: Array | None) -> Fit:
    _, s, U = ridge.truncated_svd(R, n)
    r = flow.gains(s**2, penalties, durations)
    fitted = arrays.filtered(U, s[:, None] ** 2 * r, U.T @ Y)
    norms = host(np.sum((U.T @ Y) ** 2, axis=1) @ (s[:, None] * r) ** 2)
    return Fit(arrays.filtered(U, r, U.T @ Y), _squares(Y[:, None] - fitted), (Y**2).sum(), norms)


def _tall_root_fit(
    R: Array, penalties: Array, n: int, d: int, T: int, durations: Array | None
) -> Fit:
    beta = ridge.solve_svd(R[:n, :n], R[:n, -d:], penalties, T, durations)
    return Fit(
        solutions=beta,
        residuals=_squares(R[:, None, -d:] - predict(R[:, :n], beta)),
        energy=(R[:, -d:] ** 2).sum(),
        norms=_squares(beta),
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Summary:
    """This is a kind of summary. Sizes count square matrices of the summary's side."""

    name: str
    precision: Precision  # of the blocks
    of: Callable[[Iterable[Array]], Array]  # from blocks of rows, which may share one buffer
    merge: Callable[[Array, Array], Array]
    shifted: Callable[[Array, Array], Array]  # from that of [F, Y, 1] to that of [F, Y − shift]
    wide_fit: Callable[[Array, Array, Array, int, Array | None], Fit] = field(compare=False)
    tall_fit: Callable[[Array, Array, int, int, int, Array | None], Fit] = field(compare=False)
    rows: int  # in a block that is large enough to be efficient
    held: float  # the size of one summary
    making: float  # the size of the arrays that make one, or merge two
    block_copies: int  # of each block of rows, meanwhile
    solving: float  # the size of the arrays that fit from one
    work: float  # operations, as a multiple of the Gram matrix's

    def __repr__(self) -> str:
        return f"{self.name}-{self.precision.name}"

    def __dask_tokenize__(self) -> str:
        return repr(self)


GRAM = Summary(
    name="gram",
    precision=DOUBLE,
    of=_gram,
    merge=_add,
    shifted=_shifted_gram,
    wide_fit=partial(_wide_gram_fit, DOUBLE),
    tall_fit=partial(_tall_gram_fit, DOUBLE),
    rows=1024,
    held=0.5,
    making=1.5,  # the square total and its packed copy
    block_copies=0,
    solving=2.5,  # packed, unpacked, and the copy that is factored
    work=1,
)
SINGLE_GRAM = replace(
    GRAM,
    precision=SINGLE,
    wide_fit=partial(_wide_gram_fit, SINGLE),
    tall_fit=partial(_tall_gram_fit, SINGLE),
    making=2,  # and the recent products
)
ROOT = Summary(
    name="qr",
    precision=DOUBLE,
    of=_root,
    merge=_merge_roots,
    shifted=_shifted_root,
    wide_fit=_wide_root_fit,
    tall_fit=_tall_root_fit,
    rows=4096,
    held=1,
    making=8,  # two roots, stacked, and LAPACK's two copies of the stack
    block_copies=3,
    solving=9,  # the root, and the copies, vectors and workspace of its SVD
    work=5,
)
