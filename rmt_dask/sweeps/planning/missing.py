"""The first half of planning: which units of a sweep lack which variables at which cells."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...solvers.base import Region
from ...store.buffer import Buffer
from ...store.grid import Array, Status, is_done
from .. import estimates
from ..axes import AXES, SEEDS
from ..families import Family
from ..specification import Point, Specification


class Gap(NamedTuple):
    """What one function lacks in one unit."""

    cells: Region  # over the whole of the inner axes
    lacking: Mapping[str, Array]  # for each variable, which of those cells
    closed: Array  # the cells that only an exact solver may add to


class Unit(NamedTuple):
    """The cells of a family that one computation can serve, of which some are missing."""

    family: Family
    p: int
    T: int
    data_seed: int | None
    gaps: list[Gap]


# For each axis of seeds: some positions on it, and for how many seeds each of those stands.
Representatives = Mapping[str, Mapping[int, int]]


def _points(spec: Specification, dims: list[str], only: Representatives) -> Iterator[Point]:
    positions = (only[dim] if dim in only else range(len(spec.axes[dim])) for dim in dims)
    for index in itertools.product(*positions):
        yield dict(zip(dims, index, strict=True))


class _Search:
    """Finds the units of one family."""

    def __init__(self, spec: Specification, family: Family, done: Buffer | None) -> None:
        self._spec, self._family, self._done = spec, family, done
        self._dims = family.dims(spec.axes)
        self._inner, self._sizes = family.inner_dims(spec.axes), spec.sample_sizes
        self._functions: dict[Hashable, Any] = {}
        self._has_targets = any(AXES[dim].changes == "targets" for dim in self._dims)
        self._requested = spec.requested(self._dims, family)
        attrs = done.stored_attrs if done else {}
        self._would_disagree = estimates.would_disagree(spec, attrs)
        # Only the method and the settings that made an estimate can say how accurate it is.
        self._knows_accuracy = spec.method in estimates.SETTINGS and not estimates.other_routes(
            spec, attrs
        )

    def patterns(self, dim: str) -> Iterator[Array]:
        """Yield the masks that decide the family's jobs, with one row for each position on dim."""
        if dim not in self._dims:
            return
        status = self._status({})
        for mask in (*self._lacking({}, status).values(), status == Status.ITERATIVE):
            if mask.any() and not mask.all():
                rows = np.moveaxis(mask, self._dims.index(dim), 0)
                yield rows.reshape(len(rows), -1)

    def is_complete(self) -> bool:
        """Tell whether no cell lacks anything, which is far quicker than a search of each unit."""
        if self._done is None:
            return False
        return not any(mask.any() for mask in self._lacking({}, self._status({})).values())

    def units(self, data: Point, only: Representatives) -> Iterator[Unit]:
        """Those on the samples at ``data``."""
        spec, family = self._spec, self._family
        unit_dims = family.unit_dims(spec.axes)
        shared = [dim for dim in self._dims if dim not in (*unit_dims, *self._inner)]
        p, T = spec.dimension(data), self._sizes[data.get("T", 0)]
        data_seed = (
            int(spec.axes["data_seed"][data["data_seed"]])
            if "data_seed" in data
            else spec.recipe.seed
        )
        for unit in _points(spec, [dim for dim in unit_dims if dim not in data], only):
            points = ({**data, **unit, **one} for one in _points(spec, shared, {}))
            found = (self._gap(point, data_seed) for point in points)
            if gaps := [gap for gap in found if gap]:
                yield Unit(family, p, T, data_seed, gaps)

    def _function(self, point: Point) -> Any:
        """Each is made once, since it keeps its token."""
        if (label := self._family.label) is None:
            return None
        key = tuple(point[dim] for dim in (label, *self._spec.templates[point[label]].free))
        key += tuple(
            point[dim]
            for dim in point
            if AXES[dim].changes == "weights" or dim in self._spec.fields
        )
        if key not in self._functions:
            self._functions[key] = self._spec.function(point)
        return self._functions[key]

    def _axes(self, point: Point) -> dict[str, Array]:
        """The inner axes, with widths in place of their ratios to a single T."""
        spec = self._spec
        return dict(
            ("n", spec.size("n", point))
            if dim == "n_over_T" and "T" in point
            else (dim, spec.axes[dim])
            for dim in self._inner
        )

    def _gap(self, point: Point, data_seed: int | None) -> Gap | None:
        axes, family, status = self._spec.axes, self._family, self._status(point)
        lacking = self._lacking(point, status)
        wanted = np.any(list(lacking.values()), axis=0)
        if not wanted.any():
            return None
        settings = self._spec.settings(point)
        cells = Region(
            function=self._function(point),
            settings=settings,
            p=self._spec.dimension(point),
            data=self._spec.data(data_seed, settings) if settings and self._has_targets else None,
            dims=self._inner,
            seed=int(axes["seed"][point["seed"]]) if family.seeded else 0,
            T=self._sizes[point.get("T", 0)],
            axes=self._axes(point),
            wanted=np.asarray(wanted),
            positions={
                dim: np.array([point[dim]]) if dim in point else np.arange(len(axes[dim]))
                for dim in self._dims
            },
        )
        return Gap(cells, lacking, self._would_disagree & (status == Status.ITERATIVE))

    def _at(self, point: Point, array: Array, without: str | None = None) -> Array:
        index = (None if dim == without else point.get(dim, slice(None)) for dim in self._dims)
        return np.asarray(array[tuple(index)])

    def _status(self, point: Point) -> Array:
        if self._done is None or self._family.status is None:
            return np.array(Status.EXACT)
        return self._at(point, self._done.arrays[self._family.status])

    def _lacking(self, point: Point, status: Array) -> dict[str, Array]:
        asked, family = self._at(point, self._requested), self._family
        if self._done is None:
            return {v.name: asked for v in family.variables}
        lacking = {}
        for v in family.variables:
            absent = np.isnan(self._at(point, self._done.arrays[v.name], v.without))
            if v.accuracy_of and not self._knows_accuracy:
                absent &= status != Status.ITERATIVE
            if v.by_default == "along":
                absent = np.array(False)
            lacking[v.name] = asked & (absent | ~is_done(status))
        return lacking


def representatives(spec: Specification, done: Buffer | None) -> Representatives:
    """Choose one of each group of seeds that lack the same cells, and so get the same jobs."""
    searches = [_Search(spec, family, done) for family in spec.families]
    found = {}
    for dim in spec.axes.keys() & SEEDS:
        groups = np.zeros(len(spec.axes[dim]), np.int64)
        for rows in (rows for search in searches for rows in search.patterns(dim)):
            packed = np.ascontiguousarray(np.packbits(rows, axis=1))
            if (packed != packed[0]).any():
                # Each row becomes one string of bytes. A hash table then needs no sorting.
                kinds, _ = pd.factorize(packed.view(f"S{packed.shape[1]}").ravel().astype(object))
                groups, _ = pd.factorize(groups * len(groups) + kinds)
        _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
        found[dim] = dict(zip(firsts.tolist(), counts.tolist(), strict=True))
    return found


def copies(region: Region, chosen: Representatives) -> int:
    """Count the combinations of seeds for which these cells stand."""
    return math.prod(
        chosen[dim][region.positions[dim][0]] for dim in chosen if dim in region.positions
    )


def units(spec: Specification, done: Buffer | None, only: Representatives) -> list[Unit]:
    """The units with cells that ``done`` lacks. Those on the same samples are adjacent.

    On the axes that ``only`` has, just its seeds are searched.
    """
    searches = [_Search(spec, family, done) for family in spec.families]
    searches = [search for search in searches if not search.is_complete()]
    inner = spec.families[0].inner
    dims = [dim for dim in spec.axes if AXES[dim].changes == "samples" and dim not in inner]
    dims.sort(key=lambda dim: (dim != "data_seed", dim == "T"))
    points = _points(spec, dims, only) if searches else ()
    return [unit for data in points for search in searches for unit in search.units(data, only)]
