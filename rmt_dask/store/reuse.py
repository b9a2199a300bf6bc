"""Copying the cells of other stores into the one that a run writes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import outdated, reading
from .access.errors import StoreError
from .access.location import Location
from .grid import OUTDATED, Array, Field, Schema, Status, union
from .layout import Group, Index

_FINISHED = Status.EXACT, Status.ITERATIVE


def valid_cells(place: Location, schema: Schema) -> Group | None:
    """Return a snapshot of a store that matches the schema, without its outdated values."""
    group = reading.snapshot(place)
    if group is not None:
        reading.check_match(place.name, group, schema)
        outdated.set_aside(group, schema)
        group.members = {k: v for k, v in group.members.items() if not k.endswith(OUTDATED)}
    return group


def _joined(schema: Schema, old: Group) -> Schema:
    """Return the schema with everything that ``old`` holds."""
    axes = union(old.axes, schema.axes)
    known = schema.coordinates(axes)
    fields = {
        name: old.field(name)
        for name, member in old.members.items()
        if name not in known and set(member.get("dimension_names") or [None]) <= axes.keys()
    }
    attrs = {**old.attrs, **schema.attrs, "fingerprint": old.attrs["fingerprint"]}
    return replace(schema, axes=axes, fields={**schema.fields} | fields, attrs=attrs)


def sources(places: Sequence[Location], schema: Schema) -> tuple[list[Group], Schema]:
    """Return the cells of these stores, and a schema that has room for them all.

    Each store must agree with the schema, and with the stores before it.
    """
    groups = []
    for place in places:
        group = valid_cells(place, schema)
        if group is None:
            raise StoreError(f"reuse={place.name!r} is not an existing store. Check the path.")
        groups.append(group)
        schema = _joined(schema, group)
    return groups, schema


def _has_status(group: Group, key: str, one: Field, index: Index, among: Sequence[Status]) -> Array:
    """Mark a field's values at ``index`` if a cell that they belong to has such a status."""
    dims, places = group.field(key).dims, dict(zip(one.dims, index, strict=True))
    status = group.get(key, tuple(places.get(dim, np.arange(len(group.axes[dim]))) for dim in dims))
    lacking = tuple(axis for axis, dim in enumerate(dims) if dim not in one.dims)
    return one.for_each_value(np.asarray(np.isin(status, among).any(lacking)))


def copy(old: Group, new: Group) -> None:
    """Fill the new store's holes from the old one, statuses last."""
    new.is_empty = False
    shared = (old.members.keys() & new.members.keys()) - old.axes.keys()
    statuses = {name for name in shared if new.field(name).is_status}
    for name in sorted(shared, key=lambda name: name in statuses):
        one = new.field(name)
        is_value = np.isnan(one.fill)
        for here, there in new.by_chunk(name, old.axes):
            have = new.get(name, here)
            holes = np.isnan(have) if is_value else have == new.array(name).fill_value
            for key in statuses - {name}:
                if one.has_the_cells_of(new.field(key)):
                    # An estimate must not join a finished cell, nor a mark one that keeps its own.
                    is_exact = _has_status(old, key, one, there, [Status.EXACT])
                    holes &= is_exact | ~_has_status(new, key, one, here, _FINISHED)
            if holes.any():
                new.put(name, here, np.where(holes, old.get(name, there), have))
