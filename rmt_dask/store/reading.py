"""Finding what a store holds, without a lease and while another process may be changing it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from . import chunks, fingerprint, generations
from .access.errors import StoreError
from .access.location import WORK, Location, encoded
from .chunks import Metadata
from .grid import WITHIN_A_CELL, Schema, distinct, is_done
from .layout import NO_LABEL, ROOT, SPARE_ATTRS, Group

_ATTEMPTS = 10  # at a snapshot
_REQUESTS_AT_ONCE = 8
_OPTIONAL = {"seed", *WITHIN_A_CELL}  # axes that a store may gain or lack


def own_metadata(place: Location) -> dict[str, Metadata]:
    """Read each array's own metadata, which another program may have changed or added."""
    found = {name: place.read(f"{name}/{ROOT}") for name in place.names() if name != WORK}
    return {name: metadata for name, metadata in found.items() if metadata}


def _is_vacant(place: Location) -> bool:
    is_empty = not set(place.names()) - {WORK} and not place.fs.isfile(place.root)
    return is_empty or generations.is_being_created(place)


def existing(place: Location) -> Group | None:
    """Return the store that is there, or None if one may be created. Refuse anything else."""
    if generations.has_complete_stage(place):
        raise StoreError(
            f"{place.name} is in the middle of an extension by release 0.1 or 0.2. If that run "
            "was interrupted, run any sweep into it to recover it."
        )
    if place.read(ROOT) is None and _is_vacant(place):
        return None
    root = place.read(ROOT)  # again, since a creation may have ended just now
    attrs = root.get("attributes", {}) if isinstance(root, dict) else None
    if attrs is not None and not fingerprint.is_ours(attrs):
        attrs = (place.read(SPARE_ATTRS) or {}) | attrs
    if attrs is None or not fingerprint.is_ours(attrs):
        raise StoreError(
            f"{place.name} exists and is not an rmt_dask store, so it is left alone. Use another "
            "path."
        )
    fingerprint.check_format(place.name, attrs)
    listing = (root.get("consolidated_metadata") or {}).get("metadata")
    return Group(place.zarr(), attrs, listing or own_metadata(place))


def refuse_if_foreign(place: Location) -> None:
    """Check before anything, even a lease, is put into what may be someone else's folder."""
    if not generations.has_complete_stage(place):
        existing(place)


def _fetch(place: Location, group: Group, names: Iterable[str]) -> dict[str, bytes]:
    """Read the chunks of these arrays, still compressed."""
    keys = [f"{name}/{key}" for name in names for key in chunks.keys(group.members[name])]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        found = zip(keys, pool.map(place.read_bytes, keys), strict=True)
        return {key: data for key, data in found if data is not None}


def _in_memory(group: Group, files: dict[str, bytes]) -> Group:
    wrap = default_buffer_prototype().buffer.from_bytes
    buffers: dict[str, Any] = {key: wrap(data) for key, data in files.items()}
    buffers[ROOT] = wrap(encoded(group.root()))
    return Group(MemoryStore(buffers, read_only=True), group.attrs, group.members)


def _keeps_finished_cells(before: Group, after: Group, statuses: Iterable[str]) -> bool:
    for name in statuses:
        status = before.whole(name)
        if (is_done(status) & (status != after.whole(name))).any():
            return False
    return True


def _has_all_labels(group: Group, statuses: Iterable[str]) -> bool:
    """Tell whether no label reads as a deleted chunk would."""
    for dim in {dim for name in statuses for dim in group.field(name).dims} & group.axes.keys():
        labels = group.axes[dim].tolist()
        if NO_LABEL in labels or "" in labels or any(label != label for label in labels):  # NaN
            return False
    return True


def snapshot(place: Location) -> Group | None:
    """Copy one generation of a store into memory, or return None if there is no store.

    The chunks stay compressed. If a writer spoils the copy meanwhile, it is made again.
    """
    for _ in range(_ATTEMPTS):
        group = existing(place)
        if group is None:
            return None
        arrays = [name for name, member in group.members.items() if "chunk_grid" in member]
        statuses = [name for name in arrays if group.field(name).is_status]
        # A writer stores statuses last. Read first, they promise no value that the copy lacks.
        first = _fetch(place, group, statuses)
        rest = _fetch(place, group, (name for name in arrays if name not in statuses))
        # An exact cell changes its status before estimates join it.
        last = _fetch(place, group, statuses)
        now = existing(place)
        if now is None or now.root() != group.root():
            continue
        copy = _in_memory(group, first | rest)
        if not _has_all_labels(copy, statuses):
            raise StoreError(f"{place.name} has lost some labels: it is damaged, or being deleted.")
        if first == last or _keeps_finished_cells(copy, _in_memory(group, last), statuses):
            return copy
    raise StoreError(f"{place.name} changed each time that it was read. Try again later.")


def _named(axes: set[str]) -> str:
    """Name those axes in a message that make a difference."""
    names = sorted(axes - _OPTIONAL)
    return f"the axes {names}" if names else "none"


def check_match(name: str, group: Group, schema: Schema) -> None:
    """Refuse a store unless its cells mean the same as the schema's. Merge their fingerprints."""
    if fingerprint.has_other_axes(group.attrs, schema):
        stored, asked = set(group.axes), set(schema.axes)
        raise StoreError(
            f"{name} holds a different sweep: it has {_named(stored - asked)} where this one has "
            f"{_named(asked - stored)}. A store keeps the axes that it began with. To extend it, "
            "give the sweep the store's axes, whose values 'rmt-dask info' lists. Or use another."
        )
    same_axes = schema.axes.keys() - _OPTIONAL <= group.members.keys()
    group.attrs["fingerprint"] = fingerprint.merged(name, group.attrs, schema, same_axes=same_axes)
    # Our attributes survive a trip through xarray, which may have rearranged the arrays.
    wanted = {key: f for key, (f, _) in schema.coordinates(schema.axes).items()} | {**schema.fields}
    odd = [
        key
        for key in wanted.keys() & group.members.keys()
        if (group.field(key).dims, group.field(key).dtype) != (wanted[key].dims, wanted[key].dtype)
        or {"scale_factor", "add_offset"} & group.field(key).attrs.keys()
    ]
    odd += [dim for dim in schema.axes if dim not in group.members and dim not in _OPTIONAL]
    if not odd:
        ours = {dim: v for dim, v in group.axes.items() if dim in schema.axes or dim in _OPTIONAL}
        odd += [dim for dim, v in ours.items() if v.tolist() != distinct(v).tolist()]
    if odd:
        raise StoreError(
            f"{name} was rearranged after a sweep wrote it: {min(odd)!r} has other dimensions, "
            "order or type. Run into the original store, or a new one."
        )
