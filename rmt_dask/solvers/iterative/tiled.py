"""A matrix known by its tiles, which the workers keep where they can and recompute otherwise.

A block is the part between one panel of rows and one of columns. It is one task, and consists of
tiles, which are made one at a time.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.tokenize import tokenize

from ...execution.graph import Step
from ...linalg.arrays import Array, host, on_device, spans
from ...linalg.devices.base import Device
from ...linalg.krylov.partition import Split, summed
from ...linalg.precision import DOUBLE, Precision
from .panels import PanelTasks

_GROWTH = 1.5  # of the workers, after which it pays to make the kept tiles again on all of them
# A tile, from its panel's input and its rows in that panel, and the same for its columns. A tile
# on the diagonal of a symmetric matrix gets only the first two.
Maker = Callable[..., Array]


class MatrixAxis(NamedTuple):
    """This describes the rows or the columns of a tiled matrix."""

    inputs: Split  # what its tiles are made from
    sizes: Sequence[int]  # of its panels


class _Scaled(NamedTuple):
    """The matrix is ``scale`` times ``entries``, which then stay in the range of float32."""

    entries: Array
    scale: Array | float

    @classmethod
    def of(cls, matrix: Array, precision: Precision, axis: int | None = None) -> "_Scaled":
        if precision.is_double:
            return cls(matrix, 1.0)
        largest = host(np.maximum(matrix.max(axis), -matrix.min(axis)))
        scale = np.ldexp(1.0, np.frexp(largest)[1])  # a power of two, which rounds nothing
        entries = np.empty(matrix.shape, precision.dtype, like=matrix)
        return cls(np.divide(matrix, scale, out=entries), scale)


@dataclass(frozen=True, kw_only=True)
class _MatrixBlock:
    make: Maker
    shape: tuple[int, int]
    tile: int
    is_diagonal: bool  # of a symmetric matrix. Then it has only its lower tiles.
    precision: Precision
    device: Device | None  # which ``make`` puts the tiles on

    @property
    def places(self) -> list[tuple[slice, slice]]:
        """List the rows and columns of each tile."""
        rows, columns = (spans(0, side, self.tile) for side in self.shape)
        return [(r, c) for r in rows for c in columns if not self.is_diagonal or c.start <= r.start]

    @cached_property
    def entries(self) -> float:
        """Count the float64 entries that take as much memory."""
        count = sum((r.stop - r.start) * (c.stop - c.start) for r, c in self.places)
        return count / self.precision.speed

    def tiles(self, left: Any, right: Any) -> Iterator[_Scaled]:
        for rows, columns in self.places:
            other = () if self.is_diagonal and rows == columns else (right, columns)
            yield _Scaled.of(self.make(left, rows, *other), self.precision)

    @cached_property
    def _token(self) -> str:
        return tokenize(self.make, self.shape, self.tile, self.is_diagonal, self.precision.name)

    def __dask_tokenize__(self) -> str:
        return self._token  # once, since every product asks


def _build(block: _MatrixBlock, left: Any, right: Any, placement: int) -> list[_Scaled]:
    """``placement`` only makes the key new, so that Dask does not reuse tiles where they lie."""
    return list(block.tiles(left, right))


def _add_product(total: Array, tile: _Scaled, B: _Scaled, rows: slice, columns: slice) -> None:
    """Add a tile times its rows of B to ``total``, which is transposed and lacks B's scale."""
    # Transposed, the thin operand is on the left, where BLAS is fastest.
    product = B.entries[columns].T @ tile.entries.T
    total[:, rows] += product if tile.scale == 1 else np.float64(tile.scale) * product


def _multiply(
    block: _MatrixBlock, tiles: Iterator[_Scaled], B: Array | None, C: Array | None
) -> tuple[Array | None, Array | None]:
    """Return the block times B, and its transpose times C, from one pass over the tiles."""

    def prepared(operand: Array | None, length: int) -> tuple[_Scaled | None, Array]:
        if operand is None:
            return None, np.empty(0)
        placed = on_device(block.device, operand)
        total = np.zeros((operand.shape[1], length), like=placed)
        return _Scaled.of(placed, block.precision, axis=0), total

    scaled_B, times_B = prepared(B, block.shape[0])
    scaled_C, times_C = prepared(C, block.shape[1])
    # On the diagonal, the mirror images of the lower tiles belong to the product with B.
    mirrored, times_mirrored = (scaled_B, times_B) if block.is_diagonal else (scaled_C, times_C)
    for rows, columns in block.places:
        tile = next(tiles)
        if scaled_B:
            _add_product(times_B, tile, scaled_B, rows, columns)
        if mirrored and not (block.is_diagonal and rows == columns):
            tile = tile._replace(entries=tile.entries.T)
            _add_product(times_mirrored, tile, mirrored, columns, rows)
        del tile  # or it would live on while the next is made
    return (
        host(times_B).T * scaled_B.scale if scaled_B else None,
        host(times_C).T * scaled_C.scale if scaled_C else None,
    )


class TiledMatrix:
    """A tiled matrix gives products with a matrix that no process holds whole.

    Without ``columns`` it is symmetric, and only its lower half is made. Each worker has room for
    ``cache`` entries, and keeps tiles in what is not reserved of that. Dask sends their products to
    where they are.
    """

    def __init__(
        self,
        name: str,
        make: Maker,
        rows: MatrixAxis,
        columns: MatrixAxis | None,
        workers: PanelTasks,
        *,
        tile: int,
        cache: float = 0,
        precision: Precision = DOUBLE,
        device: Device | None = None,
    ) -> None:
        self._name, self._workers, self._cache = name, workers, cache
        self._is_symmetric = columns is None
        self._rows, self._columns = rows, columns or rows
        kinds: dict[
            _MatrixBlock, _MatrixBlock
        ] = {}  # equal blocks are one object, which is tokenized once
        self._blocks: dict[tuple[int, int], _MatrixBlock] = {}
        for i, height in enumerate(self._rows.sizes):
            for j, width in enumerate(self._columns.sizes[: i + 1 if columns is None else None]):
                block = _MatrixBlock(
                    make=make,
                    shape=(height, width),
                    tile=tile,
                    is_diagonal=columns is None and i == j,
                    precision=precision,
                    device=device,
                )
                self._blocks[i, j] = kinds.setdefault(block, block)
        self._placed_for = 0  # workers
        self._kept: dict[tuple[int, int], Delayed] = {}  # the tiles of the first blocks

    def _inputs(self, i: int, j: int) -> tuple[Any, Any]:
        return self._rows.inputs.panels[i], self._columns.inputs.panels[j]

    def _fitting(self, workers: int) -> list[tuple[int, int]]:
        sizes = np.cumsum([block.entries for block in self._blocks.values()])
        room = self._cache * workers - self._workers.reserved
        return list(self._blocks)[: np.searchsorted(sizes, room, side="right")]

    def _place(self) -> None:
        """Keep as many tiles as the workers have room for, and again when that changes much."""
        executor, needs = self._workers.executor, self._workers.allowance.needs
        count = sum(worker.memory >= needs for worker in executor.workers(wait=True))
        fitting = self._fitting(count)
        if self._placed_for <= count < _GROWTH * self._placed_for:
            self._kept = {place: self._kept[place] for place in fitting if place in self._kept}
            return
        self._placed_for, self._kept = count, {}
        builds = [
            self._workers.task(
                f"build-{self._name}",
                _build,
                self._blocks[place],
                *self._inputs(*place),
                count,
                queued=True,
            )
            for place in fitting
        ]
        self._kept = dict(zip(fitting, executor.persist(builds), strict=True))

    def _product(self, B: Split, *, plain: bool, transposed: bool) -> Split:
        if self._cache:
            self._place()
        length = len(self._rows.sizes if plain else self._columns.sizes)
        terms: list[list[Step]] = [[] for _ in range(length)]  # of each panel of the result
        for (i, j), block in self._blocks.items():
            kept = self._kept.get((i, j))
            is_mirrored = transposed and not block.is_diagonal
            both = self._workers.task(
                f"multiply-{self._name}",
                _multiply,
                block,
                Step(_MatrixBlock.tiles, block, *self._inputs(i, j))
                if kept is None
                else Step(iter, kept),
                B.panels[j] if plain else None,
                B.panels[i] if is_mirrored else None,
                queued=kept is None,
            )
            if plain:
                terms[i].append(Step(operator.getitem, both, 0))
            if is_mirrored:
                terms[j].append(Step(operator.getitem, both, 1))
        sums = [self._workers.merged(f"sum-{self._name}", summed, some) for some in terms]
        return Split(self._workers.executor.persist(sums))

    def dot(self, B: Split) -> Split:
        return self._product(B, plain=True, transposed=self._is_symmetric)

    def transposed_dot(self, B: Split) -> Split:
        return self._product(B, plain=self._is_symmetric, transposed=True)
