"""Opening a store to write it: leasing it, and creating, extending or overwriting it."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from . import generations, outdated, reading
from .access.errors import StoreError
from .access.fence import Fence
from .access.lease import Holder, Lease
from .access.location import Location
from .grid import Axes, Schema, union
from .layout import Group, with_coordinates


@contextmanager
def leased(place: Location, holder: Holder) -> Iterator[Lease]:
    """Hold the right to write a store, which is first recovered from any crash."""
    reading.refuse_if_foreign(place)
    lease = Lease(place, holder)
    try:
        lease.acquire()
        generations.recover(lease.fence)
        yield lease
    except (OSError, ValueError, LookupError, CancelledError):
        if lease.is_held:
            lease.fence.check()  # a successor's changes, or the stop, may be the real cause
        raise
    finally:
        lease.release()


def _write_coordinates(group: Group, schema: Schema, old: generations.Members) -> None:
    for name, (_, values) in schema.coordinates(group.axes).items():
        if group.members[name] != old.get(name):
            group.write_box(name, tuple(slice(0, size) for size in values.shape), values)


def create(fence: Fence, schema: Schema) -> Group:
    """Make a store without cells. It replaces any store that is there, in one step."""
    reading.existing(fence.place)  # which refuses what is not ours to replace
    old = reading.own_metadata(fence.place)
    generations.retire(fence, old)
    new = Group(fence.place.zarr(), schema.attrs, {}, fence)
    new.axes, new.is_empty = dict(schema.axes), True
    for name, (field, _) in schema.coordinates(new.axes).items():
        new.declare(name, field, replacing=old.get(name))
    for name, field in schema.fields.items():
        new.declare(name, with_coordinates(field, schema, new.axes), replacing=old.get(name))
    with generations.replacing(old, new, is_overwrite=True):
        _write_coordinates(new, schema, old)
    generations.forget_creation(fence.place)
    return new


def _grown(old: Axes, new: Axes) -> set[str]:
    return {dim for dim in new if len(new[dim]) > len(old.get(dim, ()))}


def _extend(fence: Fence, source: Group, schema: Schema, old: generations.Members) -> Group:
    """Write a generation that covers the schema too, with the values that ``source`` reads.

    ``old`` describes the arrays in the store. Those that stay as they are keep their chunks.
    """
    place = fence.place
    new = Group(place.zarr(), source.attrs, source.members, fence)
    new.axes = union(source.axes, schema.axes)
    grown, coordinates = _grown(source.axes, new.axes), schema.coordinates(new.axes)
    rewritten = {
        name: source.field(name)
        for name in source.members
        if name not in coordinates
        and (grown & set(source.field(name).dims) or name in source.substituted)
    }
    for name, field in rewritten.items():
        if not set(field.dims) <= new.axes.keys() or field.dtype not in ("float64", "int8"):
            raise StoreError(
                f"{place.name} has an added array {name!r} that cannot be extended. Move it "
                "out, or extend into a new store with run(new, reuse=old)."
            )
    generations.retire(fence, old)
    for name, (field, _) in coordinates.items():
        if grown & set(field.dims) or name not in old:
            new.declare(name, field, replacing=old.get(name))
    for name, field in rewritten.items():
        new.declare(name, with_coordinates(field, schema, new.axes), replacing=old.get(name))
    with generations.replacing(old, new, is_overwrite=False):
        _write_coordinates(new, schema, old)
        for name in rewritten:
            for here, there in new.by_chunk(name, source.axes):
                new.put(name, here, source.get(name, there))
    return new


def reopen(fence: Fence, group: Group, schema: Schema, request: Schema) -> tuple[Group, str | None]:
    """Grow a store to cover ``schema``, and take out its outdated values, in one step.

    ``request`` is the part of the schema that the run will compute. Returns the store, and what
    the user must be told of outdated values.
    """
    place, remark = fence.place, None
    reading.check_match(place.name, group, schema)
    is_behind = group.attrs["numerics_revision"] < schema.attrs["numerics_revision"]
    is_small = bool(_grown(group.axes, union(group.axes, schema.axes)))
    if is_small or is_behind:
        # The root does not list what a user has appended without consolidating.
        own = reading.own_metadata(place)
        old = {name: own[name] for name in (*group.members, *own) if name in own}
        group = Group(group.store, group.attrs, old)
        remark = outdated.set_aside(group, request)
        if is_small or remark:
            group = _extend(fence, group, schema, old)
    group.fence = fence
    absent = {k: f for k, f in schema.fields.items() if k not in group.members and not f.on_demand}
    group.add_fields(schema, absent)
    group.commit()
    generations.forget_creation(place)
    return group, remark
