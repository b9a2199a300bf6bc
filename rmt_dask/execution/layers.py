"""Blockwise layers over named axes. Only the last ones become arrays, which are slow to make."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from .dask_internals import DataNode, blockwise


class Layers:
    """This graph grows by layers, each known by its key. ``sizes`` are those of the axes."""

    def __init__(self, sizes: Mapping[str, int], token: str) -> None:
        self._sizes, self._token = sizes, token
        self._layers: dict[str, Any] = {}
        self._dims: dict[str, tuple[str, ...]] = {}
        self._inputs: dict[str, set[str]] = {}

    def constant(self, name: str, value: Any) -> str:
        key = f"{name}-{self._token}"
        self._layers[key] = {(key,): DataNode(None, value)}
        self._dims[key], self._inputs[key] = (), set()
        return key

    def positions(self, dim: str) -> str:
        """Add a layer with each position on an axis."""
        key = f"position-{dim}-{self._token}"
        self._layers[key] = {(key, i): DataNode(None, i) for i in range(self._sizes[dim])}
        self._dims[key], self._inputs[key] = (dim,), set()
        return key

    def mapped(
        self, name: str, function: Callable[..., Any], dims: Sequence[str], *inputs: str
    ) -> str:
        """Add a layer that calls ``function`` on its inputs' blocks, whole on any new axis."""
        key, known = f"{name}-{self._token}", {dim for one in inputs for dim in self._dims[one]}
        self._layers[key] = blockwise(
            function,
            key,
            tuple(dims),
            *(x for one in inputs for x in (one, self._dims[one])),
            numblocks={one: tuple(self._sizes[dim] for dim in self._dims[one]) for one in inputs},
            new_axes={dim: self._sizes[dim] for dim in dims if dim not in known},
        )
        self._dims[key], self._inputs[key] = tuple(dims), set(inputs)
        return key

    def array(self, key: str, cut: Sequence[str], dtype: str) -> da.Array:
        """Return a layer as an array, with one block for each position on the axes ``cut``."""
        needed, reached = [key], {key}
        for one in needed:
            needed += self._inputs[one] - reached
            reached |= self._inputs[one]
        graph = HighLevelGraph(
            {one: self._layers[one] for one in needed}, {one: self._inputs[one] for one in needed}
        )
        sizes = [(dim, self._sizes[dim]) for dim in self._dims[key]]
        chunks = tuple((1,) * size if dim in cut else (size,) for dim, size in sizes)
        return da.Array(graph, key, chunks, meta=np.empty((0,) * len(chunks), dtype))
