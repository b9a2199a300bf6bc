"""The requested cells in memory, where results gather before a store takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from .grid import IS_EXACT, OUTDATED, WITHIN_A_CELL, Array, Field, Schema, Status, is_done
from .layout import Group


@dataclass(frozen=True, kw_only=True)
class Patch:
    """A patch holds results on a box of the grid."""

    box: Mapping[str, Array]  # positions on each axis
    status: Array  # over the box, and 0 for cells to leave alone
    status_name: str | None  # the field that takes it
    values: Mapping[str, Array] = field(default_factory=dict)
    reason: str | None = None  # for the cells that failed
    accuracies: Mapping[str, str] = field(default_factory=dict)  # standard errors, and of what


def _lacking(one: Field, box: Mapping[str, Array]) -> tuple[int, ...]:
    """Return the axes of a box that a variable lacks. It is the same all along those."""
    return tuple(axis for axis, dim in enumerate(box) if dim not in one.dims)


class Buffer:
    """A buffer holds a schema's fields, starting from those of ``group``, and notes changes."""

    def __init__(self, schema: Schema, group: Group | None = None) -> None:
        self.schema, self.stored_attrs = schema, dict(group.attrs) if group else {}
        self._group, self.is_new = group, group is None
        self.arrays: dict[str, Array] = {}
        self.changed: dict[str, Array] = {}
        for name, one in schema.fields.items():
            self._load(name, one)
        for name in schema.fields:
            if group and name + IS_EXACT in group.members:
                self._marks(name, schema.fields[name].cell_dims)

    def _read(self, name: str, one: Field) -> Array:
        if self._group:
            return self._group.read(name, one, self.schema.axes)
        return np.full(one.shape(self.schema.axes), one.fill, one.dtype)

    def _read_first(self, name: str, one: Field) -> Array:
        """Read a stored variable, but of an array within each cell only the first entry."""
        assert self._group is not None
        first = {dim: np.zeros(1, int) for dim in WITHIN_A_CELL}
        return self._group.read(name, one, {**self.schema.axes, **first})

    def stored(self, name: str) -> Array | None:
        """Return a stored variable at the requested cells, even one that was not requested."""
        if self._group and name in self._group.members:
            return self._read(name, self._group.field(name))
        return None

    def variable(self, name: str) -> tuple[tuple[str, ...], Array] | None:
        """Return the dimensions and the values of one of its arrays, or None."""
        return (self.schema.fields[name].dims, self.arrays[name]) if name in self.arrays else None

    def _load(self, name: str, one: Field) -> None:
        self.arrays[name] = self._read(name, one)
        self.changed[name] = np.zeros(self.arrays[name].shape, bool)

    def _marks(self, name: str, dims: tuple[str, ...]) -> str:
        """Name the field that marks a variable's exact values, which is made if need be."""
        marks = name + IS_EXACT
        if marks not in self.arrays:
            meaning = f"1 where {name} is exact, though its cell also holds estimates"
            one = Field(dims, {"long_name": meaning}, "int8")
            self.schema = replace(self.schema, fields={**self.schema.fields, marks: one})
            self._load(marks, one)
        return marks

    def filled_arrays(self) -> dict[str, Array]:
        """Return the arrays, but none that an existing store has neither had nor gained."""
        had = self._group.members if self._group else self.arrays
        return {
            name: array
            for name, array in self.arrays.items()
            if name in had or not self.schema.fields[name].on_demand or not np.isnan(array).all()
        }

    def fill_holes_from(self, other: "Buffer") -> None:
        for name in self.arrays.keys() & other.arrays.keys():
            array = self.arrays[name]
            holes = np.isnan(array) if array.dtype.kind == "f" else array == Status.MISSING
            np.copyto(array, other.arrays[name], where=holes)

    def _set(self, name: str, box: Mapping[str, Array], where: Array, values: Array | int) -> None:
        index = np.ix_(*(box[dim] for dim in self.schema.fields[name].cell_dims))
        self.arrays[name][index] = np.where(where, values, self.arrays[name][index])
        self.changed[name][index] |= where

    def make_way(self, patch: Patch) -> bool:
        """Mark the exact cells that a patch's estimates will join. True if there are any."""
        name, index = patch.status_name, np.ix_(*patch.box.values())
        estimated = patch.status == Status.ITERATIVE
        if not name or not estimated.any():
            return False
        joined = estimated & (self.arrays[name][index] == Status.EXACT)
        if not joined.any():
            return False
        status, group = self.schema.fields[name], self._group
        stored = {key: group.field(key) for key in group.members} if group else {}
        for key, one in {**stored, **self.schema.fields}.items():
            if one.has_status and one.has_the_cells_of(status) and not key.endswith(OUTDATED):
                values = self.arrays[key] if key in self.arrays else self._read_first(key, one)
                own = np.ix_(*(patch.box[dim] for dim in one.cell_dims))
                is_there = ~np.isnan(one.first_in_each_cell(values)[own])
                exact = joined.any(_lacking(one, patch.box)) & is_there
                if exact.any():
                    self._set(self._marks(key, one.cell_dims), patch.box, exact, 1)
        self._set(name, patch.box, joined, Status.ITERATIVE)
        return True

    def _is_marked_exact(self, name: str, index: tuple[Array, ...]) -> Array:
        marks = self.arrays.get(name + IS_EXACT)
        marks = self.stored(name + IS_EXACT) if marks is None else marks
        return np.array(False) if marks is None else marks[index] == 1

    def merge(self, patch: Patch) -> None:
        """Add results. A value of a finished cell is never replaced, nor is it marked failed."""
        self.make_way(patch)
        box, good = patch.box, is_done(patch.status)
        index = np.ix_(*box.values())
        missing = np.full(good.shape, Status.MISSING)
        old = self.arrays[patch.status_name][index] if patch.status_name else missing
        finished = is_done(old)
        # These cells hold estimates, and now gain exact values beside them.
        gains_exact = (old == Status.ITERATIVE) & (patch.status == Status.EXACT)
        for name, values in patch.values.items():
            one = self.schema.fields[name]
            lacking = _lacking(one, box)
            shape = good.shape + np.shape(values)[good.ndim :]
            new = np.fmax.reduce(np.broadcast_to(values, shape), lacking)
            have = self.arrays[name][np.ix_(*(box[dim] for dim in one.cell_dims))]
            if name in patch.accuracies:
                new = np.where(self._is_marked_exact(patch.accuracies[name], index), 0.0, new)
            # A crash can leave values without their status, perhaps from a rougher method.
            is_open = one.for_each_value(~finished.any(lacking))
            stale = is_open & ~np.isclose(have, new, rtol=1e-7, atol=0)
            # An exact result's accuracy would misdescribe the estimates that its cell holds.
            fresh = (good & ~gains_exact if name in patch.accuracies else good).any(lacking)
            taken = one.for_each_value(fresh) & (np.isnan(have) | stale)
            self._set(name, box, taken, new)
            beside_estimates = one.first_in_each_cell(taken) & gains_exact.any(lacking)
            if beside_estimates.any():
                self._set(self._marks(name, one.cell_dims), box, beside_estimates, 1)
        if patch.status_name:
            news = (patch.status > 0) & ~finished & (patch.status != old)
            self._set(patch.status_name, box, news, patch.status)
