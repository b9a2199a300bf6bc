"""Keep an orthonormal basis that is split by rows, and add blocks of new directions to it."""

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
    """These factor a block as W = QR, where Q = W·``inverse`` is orthonormal."""

    R: Array
    inverse: Array


def factors(triangle: Array, floor: float) -> Factors:
    """Factor a block from its ``partition.triangle``, without directions up to ``floor`` long."""
    _, lengths, Vt = routines.svd(triangle)
    kept = lengths > floor
    return Factors(lengths[kept, None] * Vt[kept], Vt[kept].T / lengths[kept])


def _refined(gram: Array, *overlaps: Array) -> Factors:
    """Factor what is left of a nearly orthonormal block once the overlaps are taken out."""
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
    """Return Q and R with block ≈ QR, and Q orthogonal to the orthonormal columns ``against``.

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
    """A basis keeps its columns V on the workers, in segments.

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
        """Return a copy that has one more block."""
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
        """Return V·weights."""
        total: Split | float = 0.0
        for segment, columns in zip(self.segments, self.columns, strict=True):
            total = self.workers.each("combine", _combination, segment, weights[columns], total)
        assert isinstance(total, Split)
        return total

    def coordinates(self, B: Split) -> Array:
        """Compute VᵀB, and fetch it to this process."""
        overlaps = [partition.inner(self.workers, segment, B) for segment in self.segments]
        return np.concatenate(self.workers.fetch(*overlaps))
