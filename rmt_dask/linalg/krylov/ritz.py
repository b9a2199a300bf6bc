"""A Krylov basis V sees a matrix as the small banded H = VᵀAV, and through H's eigenvalues.

This is all that the process which steers the iterative route holds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import routines
from ..arrays import EPS, Array, filtered
from ..eigen import null_count
from ..pairs import squared_norms
from ..precision import Precision

# These are shares of the matrix's norm.
_SINGLE_FLOOR = 1e-5  # the least shift at which the rounding of float32 tiles does not show
_SINGULAR_FLOOR = 1e-9  # the least shift that makes a singular H safe to factor
_LIFT = 1e-3  # added to H's eigenvalues while they are found from its Cholesky factor


class Ritz(NamedTuple):
    """These are H's eigenvalues outside its null space, with the starting block's part in each."""

    values: Array
    coordinates: Array  # of the starting block's columns
    null_energy: Array  # each column's squared norm in the null space
    tail: Array  # maps coordinates to the residual that leaves the basis
    floor: float  # the least shift that it can solve for
    # For some of those columns and some shifts, the solutions in the basis: (size, shifts, columns)
    solutions: Callable[[slice, Array], Array]

    def residuals(self, columns: slice, shifts: Array) -> Array:
        """Return each shift's residual, relative to the part of the columns left unfitted."""
        r = 1 / (self.values[:, None] + shifts)
        if not len(r) or not len(self.tail):
            return np.zeros(len(shifts))
        u = self.coordinates[:, columns]
        errors = np.array([np.linalg.norm(self.tail @ (gain[:, None] * u)) for gain in r.T])
        sizes = np.sqrt(squared_norms(u) @ (r * r)) * (shifts + self.values[0])
        return np.asarray(errors / np.where(sizes > 0, sizes, 1))

    def load(self, columns: slice, shifts: Array) -> Array:
        """Return αᵀAα, the coefficients' squared norm, for the solution α at each shift."""
        energy = squared_norms(self.coordinates[:, columns])
        return np.asarray(energy * self.values @ np.add.outer(self.values, shifts) ** -2)

    def unfitted(self, columns: slice, shifts: Array) -> Array:
        """Return the squared norm of the training residual, for each shift."""
        gains = (shifts / (self.values[:, None] + shifts)) ** 2
        energy = squared_norms(self.coordinates[:, columns])
        return np.asarray(energy @ gains + self.null_energy[columns].sum())


def _from_vectors(
    vectors: Array, values: Array, coordinates: Array, columns: slice, shifts: Array
) -> Array:
    return filtered(vectors, 1 / (values[:, None] + shifts), coordinates[:, columns])


@dataclass(frozen=True, kw_only=True)
class Projection:
    """A projection holds H, and what ties H to the two ends of the basis.

    The starting block is V's first block times ``first``, and AV = VH + Q·``link``·(the rows of
    the last block), where Q is the next block.
    """

    label: str  # of A, for messages
    order: int  # of A
    precision: Precision  # of A's products
    band: Array  # row k has H's k-th diagonal, from its left end
    first: Array
    link: Array
    norm: float = 0.0  # of A, roughly and from below

    @property
    def size(self) -> int:
        return int(self.band.shape[1])

    @property
    def last(self) -> slice:
        return slice(self.size - self.link.shape[1], self.size)

    def extended(self, overlaps: Array, link: Array, norm: float) -> "Projection":
        """Add a block Q to a copy. ``overlaps`` has AQ's with the block before, and with Q."""
        height, width = overlaps.shape
        band = np.pad(self.band, ((0, max(height - len(self.band), 0)), (0, width)))
        rows, columns = np.triu_indices(height, width - height, width)
        diagonals = columns + height - width - rows
        band[diagonals, band.shape[1] - height + rows] = overlaps[rows, columns]
        return replace(self, band=band, link=link, norm=max(self.norm, norm))

    def times(self, vector: Array) -> Array:
        """Return H·vector."""
        product: Array = self.band[0] * vector
        for k, diagonal in enumerate(self.band[1:], start=1):
            product[k:] += diagonal[:-k] * vector[:-k]
            product[:-k] += diagonal[:-k] * vector[k:]
        return product

    def _shifted(self, shift: float) -> Array:
        band = self.band.copy(order="F")
        band[0] += shift
        return band

    def _solution(self, columns: slice, shift: float) -> Array:
        start = self.first[:, columns]
        B = np.pad(start, ((0, self.size - len(start)), (0, 0)))
        return routines.solve_banded(self._shifted(shift), B)

    def _by_banded_solves(self, floor: float, columns: slice, shifts: Array) -> Array:
        if floor == np.inf:
            return np.zeros((self.size, len(shifts), self.first[:, columns].shape[1]))
        return np.stack([self._solution(columns, max(shift, floor)) for shift in shifts], axis=1)

    def looks_done(self, groups: Sequence[slice], shift: float, least: float, goal: float) -> bool:
        """Test ``Ritz.residuals`` at one shift, by a cheap banded solve."""
        try:
            X = self._solution(slice(0, groups[-1].stop), max(shift, 1e-10 * self.norm))
        except np.linalg.LinAlgError:
            return True  # so that the eigendecomposition says what is wrong
        errors = self.link @ X[self.last]
        norm = np.linalg.norm
        return all(norm(errors[:, g]) <= goal * (shift + least) * norm(X[:, g]) for g in groups)

    def _dense(self) -> Array:
        """Return H's lower triangle."""
        H = np.zeros((self.size, self.size))
        for k, diagonal in enumerate(self.band):
            np.fill_diagonal(H[k:], diagonal[: self.size - k])
        return H

    def _ends_from_the_band(self) -> tuple[Array, Array, Array]:
        """Return the eigenvalues, and their vectors' rows in the first and in the last block."""
        rows = np.r_[: len(self.first), self.last]
        lift = _LIFT * self.norm or 1.0
        try:
            values, ends = routines.eigh_banded(self._shifted(lift), rows)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"The kernel {self.label!r} is not positive semi-definite on these data. Use a "
                "valid kernel."
            ) from None
        return values - lift, ends[: len(self.first)], ends[len(self.first) :]

    def ritz(self, largest_dense: int) -> Ritz:
        """Decompose H. Past a side of ``largest_dense``, a slower way holds no square matrix."""
        vectors = None
        if self.size <= largest_dense:
            values, vectors = routines.eigh(self._dense())
            top, bottom = vectors[: len(self.first)], vectors[self.last]
        else:
            values, top, bottom = self._ends_from_the_band()
        if self.precision.is_double:
            zeros = null_count(values, self.order, self.label)
            floor = _SINGULAR_FLOOR * values[-1] if zeros and vectors is None else 0.0
        else:
            # Rounding hides which eigenvalues are zero. Above the floor that makes no difference.
            zeros, floor = 0, _SINGLE_FLOOR * values[-1]
            floor = floor if -values[0] < floor / 10 else np.inf
            values = values.clip(min=EPS * abs(values[-1]) or 1.0)
        coordinates = top.T @ self.first
        values, kept = values[zeros:], coordinates[zeros:]
        if vectors is None:
            solutions = partial(self._by_banded_solves, floor if len(values) else np.inf)
        else:
            solutions = partial(_from_vectors, vectors[:, zeros:], values, kept)
        return Ritz(
            values=values,
            coordinates=kept,
            null_energy=squared_norms(coordinates[:zeros].T),
            tail=self.link @ bottom[:, zeros:],
            floor=floor,
            solutions=solutions,
        )
