"""Draw random numbers that depend only on their position, never on how the work is cut up."""

import enum
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from .arrays import Array, spans

# Fills its shape entry by entry, so that two calls in a row give the same as one for both.
Law = Callable[[np.random.RandomState, tuple[int, int]], Array]

# Stored results depend on the tile height and on the numbers of the streams: never change them.
TILE = 128
# A Dask worker returns every freed array above 64 kB to the system, and pays to get it back.
_COLUMNS_AT_A_TIME = 56
_MOST_THREADS = 16  # that draw for a device, each of which holds a strip
_Drawn = TypeVar("_Drawn")


class Stream(enum.IntEnum):
    """Each use of random numbers has a stream of its own, so that no two uses share draws."""

    WEIGHTS = 0
    BIASES = 1
    PHASES = 2
    RADII = 3
    ORDER = 4
    PROJECTION = 5
    SAMPLES = 6
    NOISE = 7
    TEACHER = 8
    PROBES = 9
    VOTES = 10
    WITNESS = 11


def generator(seed: int, *key: int) -> np.random.RandomState:
    """Return a RandomState, which NumPy freezes across versions, unlike a Generator."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def normal(state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return state.standard_normal(shape)


def uniform(state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return state.random_sample(shape)


def signs(state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return np.where(state.random_sample(shape) < 0.5, -1.0, 1.0)


def draw(seed: int, key: tuple[int, ...], rows: slice, columns: int, law: Law = normal) -> Array:
    """Return some rows of an endless random matrix, cut to its first ``columns``.

    Each tile of rows has its own generator and is filled column by column, so that a smaller
    matrix is the corner of a larger one in both directions.
    """
    drawn = np.empty((columns, rows.stop - rows.start))
    for tile in range(rows.start // TILE, -(-rows.stop // TILE)):
        top = tile * TILE
        low, high = max(rows.start, top), min(rows.stop, top + TILE)
        state = generator(seed, *key, tile)
        for some in spans(0, columns, _COLUMNS_AT_A_TIME):
            values = law(state, (some.stop - some.start, TILE))
            drawn[some, low - rows.start : high - rows.start] = values[:, low - top : high - top]
    return drawn.T


def ahead(make: Callable[[slice], _Drawn], strips: Iterable[slice]) -> Iterator[_Drawn]:
    """Yield what is drawn for each strip, while threads draw the next ones without the GIL."""
    from joblib import cpu_count  # which heeds the limits of SLURM and of containers

    threads = min(cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads, "rmt-dask-draw") as pool:
        pending = deque[Future[_Drawn]]()
        for strip in strips:
            pending.append(pool.submit(make, strip))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
