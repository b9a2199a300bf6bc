"""Taking out of a store the values that a later release computes otherwise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .grid import IS_EXACT, OUTDATED, Array, Outdated, Schema, Status, positions
from .layout import Group


def _cells(group: Group, name: str, entry: Outdated) -> Array:
    """Return the cells of a variable that an entry concerns."""
    dims = group.field(name).dims
    cells = np.full(group.field(name).shape(group.axes), True)
    for dim, chosen in entry.cells.items():
        if dim in dims:
            cells &= np.reshape(chosen, [-1 if other == dim else 1 for other in dims])
        else:
            cells &= np.any(chosen)
    return cells


def _requested(group: Group, name: str, schema: Schema) -> Array:
    """Return the cells of a stored variable that the schema asks for."""
    dims = group.field(name).dims
    requested = np.full(group.field(name).shape(group.axes), False)
    if name not in schema.fields:
        return requested
    inside = np.full(schema.fields[name].shape(schema.axes), True)
    # Its own status is the one with the fewest dimensions beyond the variable's.
    own = schema.fields[name]
    statuses = [key for key in schema.masks if set(own.cell_dims) <= set(schema.fields[key].dims)]
    status = min(statuses, key=lambda key: len(schema.fields[key].dims), default="")
    mask = schema.masks.get(status)
    if mask is not None:
        others = tuple(axis for axis, dim in enumerate(schema.cell_axes) if dim not in dims)
        inside &= own.for_each_value(mask.any(others))
    places = [positions(group.axes[dim], schema.axes[dim]) for dim in dims]
    stored = np.ix_(*(place >= 0 for place in places))
    requested[np.ix_(*(place[place >= 0] for place in places))] = inside[stored]
    return requested


def _recomputed(group: Group, name: str, schema: Schema, outdated: dict[str, Array]) -> Array:
    """Return the cells of an outdated variable that a run of the schema will fill in again."""
    requested = _requested(group, name, schema)
    if name not in schema.fields or not schema.fields[name].on_demand:
        return requested
    # Such a variable is computed only along with another.
    along = np.zeros_like(requested)
    for other, field in schema.fields.items():
        if other in outdated and not field.on_demand and field.dims == schema.fields[name].dims:
            along |= outdated[other]
    return requested & along


def _clear(group: Group, name: str, cells: Array) -> None:
    field = group.field(name)
    group.substitute(name, field, np.where(cells, field.fill, group.whole(name)))


def _keep_aside(group: Group, name: str, cells: Array) -> None:
    field, aside = group.field(name), name + OUTDATED
    meaning = f"values of {name} from an earlier release, which a fix has outdated"
    earlier = group.read(aside, field, group.axes)
    described = replace(field, attrs={**field.attrs, "long_name": meaning})
    group.substitute(aside, described, np.where(cells, group.whole(name), earlier))


def _mark_emptied_cells(group: Group, outdated: dict[str, Array]) -> None:
    """Give the status "missing" to the cells that have lost their last value."""
    fields = {name: group.field(name) for name in group.members if not name.endswith(OUTDATED)}
    for status in [name for name, field in fields.items() if field.is_status]:
        variables = [
            name
            for name, field in fields.items()
            if field.dims == fields[status].dims and field.has_status
        ]
        emptied = np.full(fields[status].shape(group.axes), False)
        for name in outdated.keys() & variables:
            emptied |= outdated[name]
        if emptied.any():
            for name in variables:
                emptied &= np.isnan(group.whole(name))
            group.substitute(
                status, fields[status], np.where(emptied, Status.MISSING, group.whole(status))
            )


def _message(reasons: Sequence[str], count: int, kept: Sequence[str]) -> str:
    message = f"{count:,} stored values are outdated. {' '.join(dict.fromkeys(reasons))}"
    message += " Those that this run asks for are computed again."
    return f"{message} The others move to {', '.join(kept)}." if kept else message


def set_aside(group: Group, schema: Schema) -> str | None:
    """Bring a group to the schema's revision, in memory alone, and say what was outdated.

    Outdated values become NaN. Those that the schema will not replace move to ``NAME_outdated``.
    """
    revision = schema.attrs["numerics_revision"]
    if group.attrs["numerics_revision"] >= revision:
        return None
    outdated: dict[str, Array] = {}
    reasons, kept = [], []
    for entry in schema.outdated(dict(group.attrs), group.axes):
        for name in (name for name in entry.variables if name in group.members):
            cells = _cells(group, name, entry) & ~np.isnan(group.whole(name))
            if cells.any():
                outdated[name] = cells | outdated.get(name, False)
                reasons.append(entry.reason)
        group.attrs = {k: v for k, v in group.attrs.items() if k not in entry.attributes}
    group.attrs["numerics_revision"] = revision
    for name, cells in outdated.items():
        unasked = cells & ~_recomputed(group, name, schema, outdated)
        if unasked.any():
            _keep_aside(group, name, unasked)
            kept.append(name + OUTDATED)
        _clear(group, name, cells)
        if name + IS_EXACT in group.members:
            _clear(group, name + IS_EXACT, cells)
    _mark_emptied_cells(group, outdated)
    for name in outdated.keys() - schema.fields.keys():
        if np.isnan(group.whole(name)).all():  # perhaps a variable that no longer exists
            del group.members[name]
            group.members.pop(name + IS_EXACT, None)
    count = sum(int(cells.sum()) for cells in outdated.values())
    return _message(reasons, count, sorted(kept)) if count else None
