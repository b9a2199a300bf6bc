"""Where a run's results go: into memory alone, or into a store as well."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ...cautions import warn
from ...store import opening, reading, requests, reuse
from ...store.access.errors import StoreError
from ...store.access.fence import Fence
from ...store.access.lease import Holder
from ...store.access.location import Location
from ...store.buffer import Buffer
from ...store.grid import Schema
from ...store.layout import Group
from ...store.writer import Writer
from .. import estimates
from ..answers import extra_fields
from ..schema import RESERVED
from ..study import Study
from . import remarks


def own_attrs(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a user's attributes as a store will give them back."""
    checked: dict[str, Any] = json.loads(json.dumps(dict(attrs or {}), allow_nan=False))
    if taken := sorted(checked.keys() & RESERVED):
        raise ValueError(f"attrs has {taken}, which the sweep sets itself. Use other names.")
    return checked


def _annotate(
    group: Group, schema: Schema, extra: Mapping[str, Any], notes: Mapping[str, str]
) -> None:
    """Add attributes. An earlier value of a user's attribute moves to its history."""
    before = dict(group.attrs)
    for key, value in extra.items():
        if group.attrs.get(key, value) != value:
            history = f"{key}_history"
            group.attrs[history] = [*group.attrs.get(history, []), group.attrs[key]]
    # A store that names no precision is in double, and is not rewritten merely to say so.
    described = {key: value for key, value in schema.attrs.items() if key != "precision"}
    group.attrs = {**described, **group.attrs, **notes, **extra}
    if group.attrs != before:
        group.commit()


@dataclass(frozen=True, kw_only=True)
class Destination:
    """A store, or none, with the options of ``run`` that concern it."""

    store: Location | None = None
    reuse: tuple[Location, ...] = ()
    overwrite: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def stored(self, study: Study, schema: Schema) -> Buffer | None:
        """Return the cells that are there already, without outdated ones. This only reads."""
        groups, joined = reuse.sources(self.reuse, schema)
        kept = reuse.valid_cells(self.store, joined) if self.store and not self.overwrite else None
        stores = [group for group in (kept, *groups) if group]
        # The seeds of an earlier accuracy count towards the answers, whether or not one is asked.
        extra = extra_fields(study.answers, tuple(dim for dim in schema.cell_axes if dim != "seed"))
        extra = {name: f for name, f in extra.items() if any(name in g.members for g in stores)}
        schema = replace(schema, fields={**schema.fields, **extra})
        buffers = [Buffer(schema, group) for group in stores]
        for other in buffers[1:]:
            buffers[0].fill_holes_from(other)
            buffers[0].stored_attrs |= estimates.joined(
                [buffers[0].stored_attrs, other.stored_attrs]
            )
        return buffers[0] if buffers else None

    def _prepared(
        self, fence: Fence, schema: Schema, joined: Schema, sources: Sequence[Group]
    ) -> Group:
        """Create or extend the store to cover ``joined``, and copy the ``sources`` into it."""
        place = fence.place
        group = None if self.overwrite else reading.existing(place)
        if group is None:
            group = opening.create(fence, joined)
        else:
            group, remark = opening.reopen(fence, group, joined, request=schema)
            if remark:
                warn(f"{place.name}: {remark}")
        # The notes on estimates go first, so that a crash leaves no estimate without them.
        notes = estimates.joined([group.attrs, *(source.attrs for source in sources)])
        _annotate(group, schema, self.attrs, notes)
        theirs = [request for other in self.reuse for request in requests.read(other)]
        requests.note(fence, [*theirs, requests.encode(schema.cell_axes, schema.masks)])
        for source in sources:
            reuse.copy(source, group)
        return group

    @contextmanager
    def open(
        self, study: Study, schema: Schema, holder: Holder
    ) -> Iterator[tuple[Buffer, Writer | None]]:
        """Lease the store, and create or extend it. All that was put is written on leaving."""
        if self.store is None:
            yield self.stored(study, schema) or Buffer(schema), None
            return
        sources, joined = reuse.sources(self.reuse, schema)
        for other in self.reuse:
            if (other.fs, other.root) == (self.store.fs, self.store.root):
                raise StoreError(f"reuse={other.name!r} is the new store itself. Leave it out.")
        with opening.leased(self.store, holder) as lease:
            group = self._prepared(lease.fence, schema, joined, sources)
            sources.clear()  # or they would take up memory for the whole run
            buffer = Buffer(schema, None if group.is_empty else group)
            lease.fence.check()  # or what was read may be a successor's
            writer = Writer(buffer, group, lease, holder.stop)
            try:
                yield buffer, writer
            finally:
                writer.close()
            remarks.review(study, group, buffer, self.store)
