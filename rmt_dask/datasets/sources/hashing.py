"""Hashes of an array's values, whatever its dtype, layout and chunks. Stores keep them."""

import hashlib
from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from distributed import futures_of

from ... import checks
from ...linalg.arrays import Array, spans

_BLOCK_ENTRIES = 2**20  # stored hashes depend on this: never change it


def _digest(name: str, step: int, block: Array, block_id: Sequence[int]) -> Array:
    """Hash one block of ``step`` rows. Bytes are hashed as they are, for speed."""
    checks.finite(name, block, block_id[0] * step)
    small = block.dtype == np.uint8 or (block.min() >= 0 and block.max() < 256)
    if small and block.dtype.kind == "f":
        small = bool((block == np.floor(block)).all())
    canonical = np.ascontiguousarray(block, np.uint8) if small else np.add(block, 0.0, dtype="<f8")
    return np.frombuffer(hashlib.sha256(canonical.tobytes()).digest(), np.uint8)[None, :]


def _step(X: Array | da.Array) -> int:
    return int(max(_BLOCK_ENTRIES // X.shape[1], 1))


def _combined(X: Array | da.Array, digests: Array) -> str:
    return hashlib.sha256(repr(X.shape).encode() + digests.tobytes()).hexdigest()


def content_hash(name: str, X: Array) -> str:
    """Hash an array in memory, and refuse NaN and infinity."""
    blocks = enumerate(spans(0, len(X), _step(X)))
    return _combined(X, np.vstack([_digest(name, _step(X), X[rows], [i]) for i, rows in blocks]))


def _block_digests(name: str, X: da.Array) -> da.Array:
    digest = partial(_digest, name, _step(X))
    digests: da.Array = X.rechunk((_step(X), -1)).map_blocks(
        lambda block, block_id: digest(block, block_id),
        chunks=(1, 32),
        meta=np.empty((0, 0), np.uint8),
    )
    return digests


def blocks(X: da.Array) -> list[Delayed]:
    """List the blocks of rows. Optimising would rename a chunk, and so send it again."""
    return list(X.to_delayed(optimize_graph=False).ravel())


def lazy_digests(name: str, X: da.Array) -> Delayed:
    """Return the task whose result ``lazy_hash`` takes."""
    digests: Delayed = delayed(np.vstack, pure=True)(blocks(_block_digests(name, X)))
    return digests


def lazy_hash(name: str, X: da.Array, digests: Array) -> str:
    """Return what ``content_hash`` would for the values of a Dask array."""
    # Zarr reads a file that it cannot see as zeros, so check the workers' view against ours.
    if not futures_of(X):
        first = _block_digests(name, X)[:1].compute(scheduler="sync")
        if (first != digests[:1]).any():
            raise ValueError(
                f"The workers read other values for {name} than this process does. Its files "
                "must be at an absolute path or a URL that every worker can reach."
            )
    return _combined(X, digests)
