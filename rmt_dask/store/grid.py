"""Labelled axes: matching values between two grids, and their union."""

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Axes: TypeAlias = Mapping[str, Array]
SAME = 1e-12  # floats this close, relative to their size, are one point
# A cell with any estimate has the status ITERATIVE. A field NAME_is_exact then marks those of its
# values that are exact all the same. A store has one only once that has happened.
IS_EXACT = "_is_exact"
OUTDATED = "_outdated"  # NAME_outdated keeps outdated values that no run has asked to replace
# An array with this attribute belongs to no status, and a run may write it anew.
DERIVED = "derived"
# A cell may hold an array over both of these, which are then a field's last dimensions.
WITHIN_A_CELL = ("sample", "output")
_TEST_SETS = "test"  # the one dimension of a status that some of its values lack


class Status(enum.IntEnum):
    """A status says how far a cell has come. Stores hold these numbers."""

    MISSING = 0
    EXACT = 1
    FAILED = 2
    ITERATIVE = 3
    UNCONVERGED = 4


def is_done(status: Array) -> Array:
    return np.asarray((status == Status.EXACT) | (status == Status.ITERATIVE))


@dataclass(frozen=True)
class Field:
    """A field describes an array. Statuses are int8 and start at 0; values start at NaN."""

    dims: tuple[str, ...]
    attrs: Mapping[str, Any]
    dtype: str = "float64"
    on_demand: bool = False  # an existing store gains it only with its first value

    @property
    def is_status(self) -> bool:
        return "flag_meanings" in self.attrs

    @property
    def has_status(self) -> bool:
        """Tell whether it holds values of the cells that a status of its dimensions describes."""
        return self.dtype == "float64" and DERIVED not in self.attrs

    @property
    def cell_dims(self) -> tuple[str, ...]:
        return tuple(dim for dim in self.dims if dim not in WITHIN_A_CELL)

    def has_the_cells_of(self, status: "Field") -> bool:
        """Tell whether it lies over a status's cells. A value of training serves all test sets."""
        return {*self.cell_dims, _TEST_SETS} == {*status.dims, _TEST_SETS}

    def first_in_each_cell(self, values: Array) -> Array:
        """Return one value for each cell, which is NaN if the cell has none."""
        return values if self.dims == self.cell_dims else values[..., 0, 0]

    def for_each_value(self, marks: Array | np.bool_) -> Array:
        """Make marks on its cells broadcast against its values."""
        return np.expand_dims(marks, () if self.dims == self.cell_dims else (-2, -1))

    @property
    def fill(self) -> float:
        return np.nan if np.dtype(self.dtype).kind == "f" else 0

    def shape(self, axes: Axes) -> tuple[int, ...]:
        return tuple(len(axes[dim]) for dim in self.dims)


@dataclass(frozen=True)
class Outdated:
    """This names the stored values that a fix has changed since their store was written."""

    reason: str  # whole sentences, for a warning
    variables: Collection[str]  # names that the store lacks are ignored
    # For some stored axes, a boolean array over the axis. A cell is meant if all are true there.
    cells: Mapping[str, Array] = field(default_factory=dict)
    attributes: Collection[str] = ()  # of the store, which no longer hold and are removed


@dataclass(frozen=True)
class Schema:
    """A schema describes a grid of results: its axes, its arrays and its attributes.

    ``coordinates`` gives, for any axes, each coordinate's field and values.
    """

    axes: Axes
    fields: Mapping[str, Field]
    coordinates: Callable[[Axes], Mapping[str, tuple[Field, Array]]]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # Given a store's attributes: the fix that has changed these cells since it was made, if any.
    changed_by: Callable[[Mapping[str, Any], bool], str | None] = lambda attrs, differs: None
    # For each status variable, the cells that are asked for, if not all. Each broadcasts against
    # all the ``cell_axes``.
    masks: Mapping[str, Array | None] = field(default_factory=dict)
    # Given the attributes and the axes of a store of a lower numerics_revision: what is outdated.
    outdated: Callable[[Mapping[str, Any], Axes], Sequence[Outdated]] = lambda attrs, axes: ()

    @property
    def cell_axes(self) -> Axes:
        return {dim: values for dim, values in self.axes.items() if dim not in WITHIN_A_CELL}


def distinct(values: Array) -> Array:
    """Return each point once, as first given: labels in their order, and numbers ascending."""
    if values.dtype == object:
        return np.array(list(dict.fromkeys(values.tolist())), object)
    order = np.argsort(values, kind="stable")
    ascending = values[order]
    starts = np.flatnonzero(np.r_[True, ~_same(ascending[1:], ascending[:-1])])
    return values[np.minimum.reduceat(order, starts)] if len(values) else values


def _gaps(a: Array, b: Array) -> Array:
    """Return the distances. An infinite time has none from itself."""
    with np.errstate(invalid="ignore"):
        return np.where(a == b, 0, np.abs(a - b))


def _same(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return np.asarray(a == b)
    gaps = _gaps(a, b)
    return np.asarray((gaps <= SAME * np.maximum(np.abs(a), np.abs(b))) & (gaps < np.inf))


def positions(axis: Array, values: Array) -> Array:
    """Return where each value is on the axis, or −1."""
    if axis.dtype == object or not len(axis):
        places = {label: index for index, label in enumerate(axis.tolist())}
        return np.array([places.get(label, -1) for label in values.tolist()], int)
    above = np.searchsorted(axis, values).clip(max=len(axis) - 1)
    below = (above - 1).clip(min=0)
    nearest = np.where(_gaps(axis[below], values) < _gaps(axis[above], values), below, above)
    return np.where(_same(axis[nearest], values), nearest, -1)


def union(old: Axes, new: Axes) -> dict[str, Array]:
    """Return the points of both grids. The old ones keep their exact values."""
    axes = dict(old)
    for dim, values in new.items():
        have = old.get(dim, values[:0])
        both = np.concatenate([have, values[positions(have, values) < 0]])
        axes[dim] = both if both.dtype == object else np.sort(both)
    return axes
