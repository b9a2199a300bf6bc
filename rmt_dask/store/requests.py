"""Which cells of a store were left out on purpose, so that it can be complete without them.

Once any run has had a mask, each run notes its grid and its mask. The notes lie beside the arrays,
where xarray does not look.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .access.fence import Fence
from .access.location import Location, encoded
from .grid import Array, Axes, positions

FILE = "T/rmt-dask-requests.json"
Note = dict[str, Any]  # one run's axes and masks, as JSON


def encode(axes: Axes, masks: Mapping[str, Array | None]) -> Note:
    """Return a run's note. Each status variable's mask broadcasts against all the axes."""
    packed: dict[str, Any] = dict.fromkeys(masks)
    for name, mask in masks.items():
        if mask is not None:
            bits = base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()
            packed[name] = {"dims": list(axes), "shape": list(mask.shape), "bits": bits}
    # JSON has no number for an infinite time.
    labels = {dim: ["inf" if x == np.inf else x for x in axes[dim].tolist()] for dim in axes}
    return {"axes": labels, "masks": packed}


def _has_mask(request: Note) -> bool:
    return any(request["masks"].values())


def read(place: Location) -> list[Note]:
    return list(place.read(FILE) or [])


def note(fence: Fence, new: Sequence[Note]) -> None:
    """Add requests to the store's notes, if any run so far has had a mask."""
    noted = read(fence.place)
    added = [one for index, one in enumerate(new) if one not in (*noted, *new[:index])]
    if added and any(map(_has_mask, (*noted, *added))):
        fence.write(FILE, encoded([*noted, *added]))


def _is_within(request: Note, axes: Axes, dims: Sequence[str]) -> bool:
    """Tell whether a note is of this grid. For a moment after an overwrite, it is of the last."""
    return all(
        dim in request["axes"] and (positions(axes[dim], _labels(request, dim, axes)) >= 0).all()
        for dim in dims
    )


def _labels(request: Note, dim: str, axes: Axes) -> Array:
    return np.array(request["axes"][dim], axes[dim].dtype)


def _unpacked(packed: Mapping[str, Any] | None, dims: Sequence[str]) -> Array:
    """Return a noted mask over ``dims``, on the grid of its own run."""
    if packed is None:
        return np.array(True)
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed["bits"])), np.uint8)
    mask = np.unpackbits(bits, count=int(np.prod(packed["shape"]))).reshape(packed["shape"])
    return np.asarray(mask.any(tuple(i for i, dim in enumerate(packed["dims"]) if dim not in dims)))


def left_out(requests: Sequence[Note], status: str, axes: Axes, dims: Sequence[str]) -> Array:
    """Mark, over ``dims``, the cells that a mask has passed over and no run has asked for."""
    covered, asked = np.zeros((2, *(len(axes[dim]) for dim in dims)), bool)
    for request in requests:
        if status not in request["masks"] or not _is_within(request, axes, dims):
            continue
        box = np.ix_(*(positions(axes[dim], _labels(request, dim, axes)) for dim in dims))
        covered[box] = True
        asked[box] |= _unpacked(request["masks"][status], dims)
    return np.asarray(covered & ~asked)
