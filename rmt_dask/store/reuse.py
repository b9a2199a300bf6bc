"""Copying the cells of other stores into the one that a run writes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import outdated, reading
from .access.errors import StoreError
from .access.location import Location
from .grid import OUTDATED, Schema, Status, is_done, union
from .layout import Group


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


def copy(old: Group, new: Group) -> None:
    """Fill the new store's holes from the old one, statuses last."""
    new.is_empty = False
    shared = (old.members.keys() & new.members.keys()) - old.axes.keys()
    statuses = {name for name in shared if new.field(name).is_status}
    for name in sorted(shared, key=lambda name: name in statuses):
        is_value = np.isnan(new.field(name).fill)
        for here, there in new.by_chunk(name, old.axes):
            have = new.get(name, here)
            holes = np.isnan(have) if is_value else have == new.array(name).fill_value
            for key in statuses - {name}:
                if new.field(key).dims == new.field(name).dims:
                    # An estimate must not join a finished cell, nor a mark one that keeps its own.
                    rough = old.get(key, there) != Status.EXACT
                    holes &= ~(rough & is_done(new.get(key, here)))
            if holes.any():
                new.put(name, here, np.where(holes, old.get(name, there), have))
