"""Taking some rows of a NumPy or a Dask array, without reading more of it than needed."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from ... import checks
from ...linalg.arrays import Array, Rows
from ..source import encode


def take_marked(
    first: int, bits: Array, classes: int, finish: Callable[[Array], Array], X: Array, y: Array
) -> Rows:
    """Return the rows of a chunk that packed ``bits`` mark, counting from row ``first``."""
    rows = first + np.flatnonzero(np.unpackbits(bits))
    return finish(X[rows]), encode(y[rows], classes) if classes else y[rows]


def largest_block_bytes(inputs: Sequence[Any]) -> int:
    """Return the size of the largest block of rows in the Dask arrays, or 0 if there is none."""
    lazy = [X for X in inputs if isinstance(X, da.Array)]
    return max((X.chunksize[0] * X.shape[1] * X.itemsize for X in lazy), default=0)


def loaded(X: Any) -> Array:
    """Read rows into this process. A persisted array is read by the client that holds it."""
    if isinstance(X, da.Array):
        from distributed import futures_of  # late, since most data sets need no cluster

        futures = futures_of(X)
        if futures:
            return np.asarray(X.compute(scheduler=futures[0].client))
    return np.asarray(X)


def _compress(X: Array, mask: Array) -> Array:
    return checks.unmasked(X[mask])


def select_rows(X: Any, index: Array) -> Any:
    """Take rows at ascending positions. A Dask array drops the others as it reads a block."""
    if isinstance(X, np.ndarray):
        return X[index]
    mask = np.zeros(len(X), bool)
    mask[index] = True
    counts = np.diff(np.searchsorted(index, np.cumsum([0, *X.chunks[0]])))
    return da.blockwise(
        _compress,
        "ij",
        X,
        "ij",
        da.from_array(mask, chunks=(X.chunks[0],)),
        "i",
        adjust_chunks={"i": tuple(counts.tolist())},
        token="select-samples",
        meta=np.empty((0, 0), X.dtype),
    )
