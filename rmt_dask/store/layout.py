"""The arrays and metadata of a store in Zarr format 3, as plain xarray reads them."""

import itertools
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.array import AsyncArray
from zarr.storage import MemoryStore, StorePath

from . import chunks
from .access.fence import Fence
from .access.location import encoded
from .access.transient import retry
from .chunks import Metadata
from .grid import DERIVED, Array, Axes, Field, Schema, positions

ROOT = "zarr.json"
# Our own files lie in the folder of T, which every store has. Zarr warns of any beside the arrays.
# xarray wipes the root's attributes when a user appends a variable. It leaves this copy alone.
SPARE_ATTRS = "T/rmt-dask.json"
RETIRED = "T/rmt-dask-chunks.json"  # for each array, the cells in a chunk of earlier generations
# What an integer label reads as once its chunk is deleted. Zero could be a real seed.
NO_LABEL = int(np.iinfo(np.int64).min)
Index = tuple[Array, ...]


def _metadata(field: Field, axes: Axes, chunk_shape: list[int], separator: str) -> Metadata:
    is_text = field.dtype == "object"
    serial = {"name": "bytes", "configuration": {"endian": "little"}}
    fills = {"object": "", "int64": NO_LABEL}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(field.shape(axes)),
        "data_type": "string" if is_text else field.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": separator}},
        "fill_value": fills.get(field.dtype, "NaN" if np.isnan(field.fill) else 0),
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}} if is_text else serial,
            {"name": "zstd", "configuration": {"level": 1, "checksum": True}},
        ],
        "dimension_names": list(field.dims),
        "attributes": dict(field.attrs),
    }


def with_coordinates(field: Field, schema: Schema, axes: Axes) -> Field:
    """Return the field with the attribute by which xarray finds its derived coordinates."""
    derived = [
        name
        for name, (coordinate, _) in schema.coordinates(axes).items()
        if name not in axes and set(coordinate.dims) <= set(field.dims)
    ]
    attrs = {**field.attrs, "coordinates": " ".join(derived)} if derived else field.attrs
    return Field(field.dims, attrs, field.dtype)


def is_axis(name: str, metadata: Metadata) -> bool:
    return bool(metadata.get("dimension_names") == [name])


class Group:
    """A group is one generation of a store's arrays, as a root document lists them.

    That document holds the consolidated metadata, and is replaced in one step after the chunks
    that it leads to exist. Only a group with a ``fence`` can change the store.
    """

    def __init__(
        self,
        store: Store,
        attrs: Mapping[str, Any],
        members: Mapping[str, Metadata],
        fence: Fence | None = None,
    ) -> None:
        self.store, self.fence = store, fence
        self.attrs, self.members = dict(attrs), dict(members)
        self.is_empty = False  # True if it was created just now, and holds no cell
        self.substituted: set[str] = set()  # arrays that are read from memory
        self._arrays: dict[str, zarr.Array[Any]] = {}

    def array(self, name: str) -> "zarr.Array[Any]":
        if name not in self._arrays:
            self._arrays[name] = _opened(self.members[name], StorePath(self.store, name))
        return self._arrays[name]

    def field(self, name: str) -> Field:
        member = self.members[name]
        dtype = "object" if member.get("data_type") == "string" else member.get("data_type", "")
        return Field(
            tuple(member.get("dimension_names") or ()), member.get("attributes", {}), dtype
        )

    @cached_property
    def axes(self) -> dict[str, Array]:
        names = [name for name, member in self.members.items() if is_axis(name, member)]
        axes = {name: self.whole(name) for name in names}
        return {name: x.astype(object) if x.dtype.kind in "TU" else x for name, x in axes.items()}

    def root(self) -> dict[str, Any]:
        """Return the root document that describes this group."""
        listing = {"kind": "inline", "must_understand": False, "metadata": self.members}
        root = {"zarr_format": 3, "node_type": "group", "attributes": self.attrs}
        return root | {"consolidated_metadata": listing}

    def by_chunk(self, name: str, axes: Axes) -> Iterator[tuple[Index, Index]]:
        """Yield, for each chunk, the indices of its cells in the store and on the grid ``axes``."""
        array, cuts = self.array(name), []
        for dim, size in zip(self.field(name).dims, array.chunks, strict=True):
            places = positions(self.axes[dim], axes[dim]) if dim in axes else np.array([-1])
            inside = np.argsort(places)[(places < 0).sum() :]
            groups = np.split(inside, np.flatnonzero(np.diff(places[inside] // size)) + 1)
            cuts.append([(places[group], group) for group in groups if len(group)])
        for chunk in itertools.product(*cuts):
            here, there = zip(*chunk, strict=True)
            yield here, there

    def whole(self, name: str) -> Array:
        return np.asarray(retry(self.array(name).get_basic_selection))

    def get(self, name: str, index: Index) -> Array:
        return np.asarray(retry(self.array(name).get_orthogonal_selection, _simplified(index)))

    def read(self, name: str, field: Field, axes: Axes) -> Array:
        """Return a field on the grid ``axes``, which may reach beyond the store."""
        values = np.full(field.shape(axes), field.fill, field.dtype)
        if name in self.members:
            for here, there in self.by_chunk(name, axes):
                values[np.ix_(*there)] = self.get(name, here)
        return values

    def substitute(self, name: str, field: Field, values: Array) -> None:
        """Have this object read ``values`` under that name. The store does not change."""
        shape = chunks.padded_shape(values.shape, seed=name, taken=())
        self.members[name] = _metadata(field, self.axes, shape, ".")
        self._arrays[name] = _opened(self.members[name], StorePath(MemoryStore()))
        self._arrays[name][...] = values
        self.substituted.add(name)

    @cached_property
    def _retired(self) -> Mapping[str, list[int]]:
        assert self.fence is not None
        return self.fence.place.read(RETIRED) or {}

    def declare(self, name: str, field: Field, replacing: Metadata | None = None) -> None:
        """Make an array a member, without writing anything yet.

        Its chunks get other keys than those of the array that it is ``replacing``, so that both
        can lie in one folder.
        """
        labels = [self.axes[dim].tolist() for dim in field.dims]
        meaning = [name, labels, self.attrs["fingerprint"], self.attrs["numerics_revision"]]
        # The array within a cell is written at once, so its dimensions are the first to stay whole.
        by_priority = sorted(field.dims, key=lambda dim: dim in field.cell_dims)
        lengths = tuple(len(self.axes[dim]) for dim in by_priority)
        taken = self._retired.get(name, ())
        sides = chunks.padded_shape(lengths, seed=json.dumps(meaning), taken=taken)
        shape = [sides[by_priority.index(dim)] for dim in field.dims]
        is_dotted = replacing and "chunk_grid" in replacing and chunks.separator(replacing) == "."
        self.members[name] = _metadata(field, self.axes, shape, "/" if is_dotted else ".")

    def add_fields(self, schema: Schema, fields: Mapping[str, Field]) -> None:
        """Add arrays without values. Readers of the root see them after ``commit``."""
        assert self.fence is not None
        for name, field in fields.items():
            self.declare(name, with_coordinates(field, schema, self.axes))
            self.fence.remove(name)  # what an interrupted attempt left
            self.fence.write(f"{name}/{ROOT}", encoded(self.members[name]))

    def commit(self) -> None:
        assert self.fence is not None
        self.fence.write(SPARE_ATTRS, encoded(self.attrs))
        self.fence.write(ROOT, encoded(self.root()))

    def put(self, name: str, index: Index, values: Array) -> None:
        """Set cells of one chunk, at ascending positions."""
        array = self.array(name)
        sizes = array.shards or array.chunks
        starts = [int(i[0]) // size * size for i, size in zip(index, sizes, strict=True)]
        sides = zip(starts, sizes, array.shape, strict=True)
        box = tuple(slice(start, min(start + size, end)) for start, size, end in sides)
        if values.shape != tuple(side.stop - side.start for side in box):
            whole = np.array(retry(array.get_basic_selection, box))
            whole[np.ix_(*(i - side.start for i, side in zip(index, box, strict=True)))] = values
            values = whole
        self.write_box(name, box, values)

    def write_box(self, name: str, box: tuple[slice, ...], values: Array) -> None:
        """Write whole chunks. Zarr encodes them in memory, since it cannot use the fence.

        It leaves out a chunk without values, unless the array is derived. The others only accrue.
        """
        assert self.fence is not None
        files: dict[str, Any] = {}
        may_lose_values = DERIVED in self.field(name).attrs
        place = StorePath(MemoryStore(files))
        _opened(self.members[name], place, write_empty_chunks=may_lose_values)[box] = values
        for key, data in files.items():
            self.fence.write(f"{name}/{key}", data.to_bytes())


def _opened(metadata: Any, path: StorePath, **config: Any) -> "zarr.Array[Any]":
    return zarr.Array(AsyncArray(metadata, path, config))  # type: ignore[call-overload]


def _simplified(index: Index) -> tuple[Any, ...]:
    """Use slices where possible, which Zarr reads much faster."""
    return tuple(slice(int(i[0]), int(i[-1]) + 1) if (np.diff(i) == 1).all() else i for i in index)
