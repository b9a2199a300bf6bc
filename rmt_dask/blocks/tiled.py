"""A matrix known by its tiles, which the workers keep where they can and recompute otherwise."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..numerics.problem import Array, spans
from .parts import Layout
from .runner import Runner

GROUP = 4  # tiles in one task


@dataclass(frozen=True)
class Tile:
    """``make`` takes the inputs whose positions are in ``needs``."""

    rows: slice
    columns: slice
    make: Callable[..., Array]
    needs: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return int(
            8 * (self.rows.stop - self.rows.start) * (self.columns.stop - self.columns.start)
        )


@dataclass(frozen=True)
class _Group:
    tiles: Sequence[Tile]

    @property
    def needs(self) -> list[int]:
        return sorted({index for tile in self.tiles for index in tile.needs})

    def _make(self, tile: Tile, inputs: Sequence[Any]) -> Array:
        return tile.make(*(inputs[self.needs.index(index)] for index in tile.needs))

    def build(self, *inputs: Any) -> list[Array]:
        return [self._make(tile, inputs) for tile in self.tiles]

    def multiply(self, mode: str, size: int, kept: bool, B: Array, *inputs: Any) -> Array:
        # Transposed, the thin operand is on the left, where BLAS is fastest.
        result = np.zeros((B.shape[1], size))
        for index, tile in enumerate(self.tiles):
            block = inputs[0][index] if kept else self._make(tile, inputs)
            if mode != "transposed":
                result[:, tile.rows] += B[tile.columns].T @ block.T
            if mode == "transposed" or (mode == "symmetric" and tile.rows != tile.columns):
                result[:, tile.columns] += B[tile.rows].T @ block
        return result.T


class TiledMatrix:
    """A ``symmetric`` matrix lists only its lower tiles. Workers keep ``cache`` bytes each."""

    def __init__(
        self,
        name: str,
        runner: Runner,
        layout: Layout,
        tiles: Sequence[Tile],
        inputs: Sequence[Delayed],
        *,
        symmetric: bool = False,
        cache: int = 0,
    ) -> None:
        self._name, self._runner, self._layout, self._inputs = name, runner, layout, inputs
        self._tiles, self._symmetric, self._cache = tiles, symmetric, cache
        self._shape = max(t.rows.stop for t in tiles), max(t.columns.stop for t in tiles)
        self._lanes: list[str] = []
        self._groups: list[_Group] = []
        self._kept: list[Delayed] = []

    def _place(self) -> None:
        """Deal the tiles out to the lanes, and again whenever the workers change."""
        lanes = self._runner.lanes(self._layout.lanes)
        if lanes == self._lanes:
            return
        self._lanes, self._kept = lanes, []
        count = min(len(lanes) * -(-len(self._tiles) // (GROUP * len(lanes))), len(self._tiles))
        edges = np.linspace(0, len(self._tiles), count + 1).astype(int)
        self._groups = [_Group(self._tiles[a:b]) for a, b in itertools.pairwise(edges)]
        room = self._cache // self._layout.lanes
        for some in spans(0, count, len(lanes)):
            wave = self._groups[some]
            room -= max(sum(tile.nbytes for tile in group.tiles) for group in wave)
            if room < 0:
                break
            name, task = f"build-{self._name}", self._layout.allowance.task
            builds = [task(name, group.build, *self._needs(group)) for group in wave]
            earlier = self._kept[-len(lanes) :]
            self._kept += self._runner.keep(builds, lanes)
            self._runner.wait(earlier)
            self._runner.watcher.advance(name, 0.1 * len(wave) / count)

    def _needs(self, group: _Group) -> list[Delayed]:
        return [self._inputs[index] for index in group.needs]

    def _product(self, mode: str, size: int, B: Array) -> Array:
        self._place()
        shared, name, parts = self._runner.share("vectors", B), f"multiply-{self._name}", []
        for index, group in enumerate(self._groups):
            kept = self._kept[index : index + 1]
            multiply = partial(group.multiply, mode, size, bool(kept))
            parts.append(
                self._layout.allowance.step(name, multiply, shared, *(kept or self._needs(group)))
            )
        total = self._runner.reduce(name, parts, np.add, self._lanes, share=0.03)
        return np.array(self._runner.compute([total])[0], order="C")

    def dot(self, B: Array) -> Array:
        return self._product("symmetric" if self._symmetric else "plain", self._shape[0], B)

    def transposed_dot(self, B: Array) -> Array:
        return self._product("transposed", self._shape[1], B)
