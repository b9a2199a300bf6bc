"""Compute inner products, angles and distances between samples, safe for duplicates and zeros."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from . import routines
from .arrays import Array, panel_entries, spans

Formula = Callable[[Array, Array, Array], Array]
_GAP_ENTRIES = 2**19  # of the differences between samples that are made at a time
_PARALLEL = 1 - 1e-13  # the cosine above which two samples count as parallel
# Columns of zeros, such as image margins, are skipped if both the samples and they are many.
_WORTH_SKIPPING, _MOSTLY_USED = 512, 0.85


def squared_norms(A: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", A, A)
    return norms


def cosine(ab: Array, aa: Array, bb: Array) -> Array:
    """Return the cosine from a·b, ‖a‖² and ‖b‖². It is 0 for a zero vector.

    Nearly parallel pairs snap to ±1, because arcsin and √ would blow 1e-16 up to 1e-8.
    """
    c: Array = ab * np.where(aa > 0, aa, np.inf) ** -0.5
    c *= np.where(bb > 0, bb, np.inf) ** -0.5
    if max(c.max(initial=0), -c.min(initial=0)) > _PARALLEL:
        parallel = np.abs(c) > _PARALLEL
        c[parallel] = np.sign(c[parallel])
    return c


@dataclass(frozen=True)
class Pairs:
    """Every row of A is paired with every row of B or, if ``diagonal``, with itself alone.

    ``bias`` is one more coordinate that all samples share. Pass the same array twice to have
    only half of a symmetric result computed. A diagonal result has one column.
    """

    A: Array
    B: Array
    bias: float = 0.0
    diagonal: bool = False

    def scaled(self, scale: float, bias: float) -> "Pairs":
        if scale == 1:
            return replace(self, bias=bias)
        A = scale * self.A
        return Pairs(A, A if self.B is self.A else scale * self.B, bias, self.diagonal)

    def inner(self, A: Array, B: Array) -> Array:
        """Return inner products of arrays that have this A's and this B's rows."""
        return np.einsum("ij,ij->i", A, B)[:, None] if self.diagonal else routines.inner(A, B)

    def dot(self) -> Array:
        A, B = self.A, self.B
        if not self.diagonal and min(len(A), len(B)) >= _WORTH_SKIPPING:
            used = A.any(axis=0) if B is A else A.any(axis=0) & B.any(axis=0)
            if used.mean() < _MOSTLY_USED:
                A = A.compress(used, axis=1)
                B = A if B is self.A else B.compress(used, axis=1)
        products = self.inner(A, B)
        if self.bias:
            products += self.bias**2
        return products

    def norms(self) -> tuple[Array, Array]:
        """Return ‖a‖² and ‖b‖², shaped to broadcast against the result."""
        aa = squared_norms(self.A)[:, None] + self.bias**2
        return aa, aa if self.diagonal else squared_norms(self.B)[None, :] + self.bias**2

    def panels(self, result: Array) -> Iterator[tuple[slice, slice]]:
        """Yield panels of ``result`` for the caller to fill.

        A symmetric one is mirrored meanwhile.
        """
        mirror = self.B is self.A and not self.diagonal
        for rows in spans(0, len(result), max(panel_entries(result) // result.shape[1], 16)):
            yield rows, slice(0, rows.stop if mirror else result.shape[1])
            if mirror:
                result[: rows.start, rows] = result[rows, : rows.start].T

    def map(self, formula: Formula) -> Array:
        """Return ``formula(a·b, ‖a‖², ‖b‖²)`` for every pair."""
        result, (aa, bb) = self.dot(), self.norms()
        if self.diagonal:
            return formula(result, aa, bb)
        for rows, columns in self.panels(result):
            result[rows, columns] = formula(result[rows, columns], aa[rows], bb[:, columns])
        return result

    def radial(self, profile: Callable[[Array], Array]) -> Array:
        """Return ``profile(‖a − b‖²)`` for every pair."""
        if self.diagonal:
            return profile(np.zeros((len(self.A), 1), like=self.A))
        centre = self.A.mean(axis=0)  # a common offset would cancel in the expansion below
        A = self.A - centre
        centred = Pairs(A, A if self.B is self.A else self.B - centre)
        result, (aa, bb) = centred.dot(), centred.norms()
        for rows, columns in self.panels(result):
            sizes = aa[rows] + bb[:, columns]
            squares = sizes - 2 * result[rows, columns]
            is_close = squares < 1e-5 * sizes  # for the expansion, so these are subtracted
            i, j = np.nonzero(is_close)
            if len(i):
                parts = spans(0, len(i), _GAP_ENTRIES // A.shape[1])
                gaps = (self.A[rows][i[some]] - self.B[j[some]] for some in parts)
                squares[is_close] = np.concatenate([squared_norms(gap) for gap in gaps])
            result[rows, columns] = profile(squares)
        return result
