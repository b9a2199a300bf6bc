"""How an array is cut into chunks, so that no reader takes one grid's chunks for another's.

A lazy reader keeps the metadata and the labels that it found when it opened the store, and fetches
chunks later. Zarr's chunks carry no mark of their grid, but one with an unexpected number of cells
fails to decode. So each generation of an array gets a number of its own, by padding its chunks.
The padding compresses to almost nothing.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping
from typing import Any

CHUNK_CELLS = 2**14  # small enough to read one curve fast, large enough to keep files few
_PADDED_AXES = 2  # The products of two lengths give thousands of numbers to choose from.
Metadata = Mapping[str, Any]  # an array's zarr.json


def _unpadded(shape: tuple[int, ...]) -> list[int]:
    """Keep chunks whole along the leading axes, which one task fills and users read as curves."""
    chunk, room = [], CHUNK_CELLS
    for length in shape:
        chunk.append(math.ceil(length / math.ceil(length / room)))
        room = max(room // chunk[-1], 1)
    return chunk


def padded_shape(shape: tuple[int, ...], *, seed: str, taken: Collection[int]) -> list[int]:
    """Choose a shape of chunks whose number of cells is not in ``taken``.

    A store that was deleted and made anew has forgotten what is taken. So the choice is drawn from
    a ``seed`` that describes the grid, and two grids seldom agree even then.
    """
    smallest, generator = _unpadded(shape), random.Random(seed)
    longest = sorted(range(len(shape)), key=lambda axis: -smallest[axis])[:_PADDED_AXES]
    most_cells = max(2.0 * math.prod(smallest), CHUNK_CELLS / 4)
    while True:
        chunk = list(smallest)
        for axis in longest:
            spare = chunk[axis] * (most_cells / math.prod(chunk) - 1)
            chunk[axis] += round(generator.random() * spare)
        if math.prod(chunk) not in taken:
            return chunk
        most_cells *= 1.01  # so that a free number turns up, however many are taken


def cells(metadata: Metadata) -> int:
    """Return the number of cells in each of an array's chunks."""
    return int(math.prod(metadata["chunk_grid"]["configuration"]["chunk_shape"]))


def separator(metadata: Metadata) -> str:
    """Return what joins the parts of a chunk's key, as in ``c.0.0`` or ``c/0/0``."""
    encoding = metadata["chunk_key_encoding"]
    usual = "/" if encoding["name"] == "default" else "."
    return str(encoding.get("configuration", {}).get("separator", usual))


def keys(metadata: Metadata) -> Iterator[str]:
    """Yield the key of each chunk that an array can have."""
    chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    sides = zip(metadata["shape"], chunk, strict=True)
    prefix = ["c"] if metadata["chunk_key_encoding"]["name"] == "default" else []
    for index in itertools.product(*(range(math.ceil(length / size)) for length, size in sides)):
        yield separator(metadata).join([*prefix, *map(str, index)]) or "0"


def is_chunk_entry(entry: str, metadata: Metadata) -> bool:
    """Tell whether a file or a folder in an array's folder has keys of this metadata's style."""
    return entry == "c" if separator(metadata) == "/" else entry.startswith("c.")
