"""An orthonormal basis that is split by rows, and how a block of new directions joins it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import routines
from ..arrays import Array
from . import partition
from .partition import Shared, Split, Workers

SEGMENT = 8  # blocks of the basis that are stored together, and so the most that one task reads
_LEAST_NEW = 0.01  # of a direction's squared length must lie outside the basis, or it is noise


class Factors(NamedTuple):
    """Of a block W = QR with orthonormal Q, which is W·``inverse``."""

    R: Array
    inverse: Array


def factors(triangle: Array, floor: float) -> Factors:
    """From a block's ``partition.triangle``, without its directions of a length up to ``floor``."""
    _, lengths, Vt = routines.svd(triangle)
    kept = lengths > floor
    return Factors(lengths[kept, None] * Vt[kept], Vt[kept].T / lengths[kept])


def _refined(gram: Array, *overlaps: Array) -> Factors:
    """Of what is left of a nearly orthonormal block once these overlaps are taken out."""
    for overlap in overlaps:
        gram = gram - routines.gram(overlap.T)  # by Pythagoras, which saves a pass over the rows
    squares, axes = routines.eigh(gram)
    lengths, axes = np.sqrt(squares[squares > _LEAST_NEW]), axes[:, squares > _LEAST_NEW]
    return Factors((axes * lengths).T, axes / lengths)


def _normalised(block: Array, found: Factors) -> Array:
    return np.asarray(block @ found.inverse)


def _chained(second: Factors, first: Factors) -> Array:
    return np.asarray(second.R @ first.R)


def orthonormal(
    workers: Workers, block: Split, rough: Shared, against: list[Split]
) -> tuple[Split, Shared]:
    """Q and R with block ≈ QR, and Q orthogonal to the orthonormal columns ``against``.

    ``rough`` is the block's ``factors``. Normalising by those comes first, because taking out the
    overlaps would otherwise leave small directions crooked.
    """
    Q = workers.each("normalise", _normalised, block, rough)
    overlaps = [partition.inner(workers, columns, Q) for columns in against]
    fine = workers.once("directions", _refined, partition.inner(workers, Q, Q), *overlaps)
    for columns, overlap in zip(against, overlaps, strict=True):
        Q = partition.minus(workers, Q, columns, overlap)
    R = workers.once("link", _chained, fine, rough)
    return workers.each("normalise", _normalised, Q, fine), R


def _combination(segment: Array, weights: Array, so_far: Array | float) -> Array:
    return np.asarray(so_far + segment @ weights)


@dataclass(frozen=True)
class Basis:
    """The columns V, in segments.

    A segment is a copy of its blocks. A product sends its block to many workers, and Dask keeps
    those replicas for as long as the block itself.
    """

    workers: Workers
    segments: tuple[Split, ...] = ()
    columns: tuple[slice, ...] = ()  # of V, in each segment
    blocks: int = 0

    @property
    def size(self) -> int:
        return self.columns[-1].stop if self.columns else 0

    def extended(self, block: Split, width: int) -> "Basis":
        """The same with one more block."""
        full = self.blocks // SEGMENT
        start = self.columns[full - 1].stop if full else 0
        segment = partition.side_by_side(self.workers, *self.segments[full:], block)
        return replace(
            self,
            segments=(*self.segments[:full], segment),
            columns=(*self.columns[:full], slice(start, self.size + width)),
            blocks=self.blocks + 1,
        )

    def times(self, weights: Array) -> Split:
        """V·weights."""
        total: Split | float = 0.0
        for segment, columns in zip(self.segments, self.columns, strict=True):
            total = self.workers.each("combine", _combination, segment, weights[columns], total)
        assert isinstance(total, Split)
        return total

    def coordinates(self, B: Split) -> Array:
        """VᵀB, here."""
        overlaps = [partition.inner(self.workers, segment, B) for segment in self.segments]
        return np.concatenate(self.workers.fetch(*overlaps))
