"""The first half of planning: which regions of a sweep lack which variables."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...solvers.base import Region
from ...store.buffer import Buffer
from ...store.grid import Array, Status, is_done
from .. import estimates
from ..axes import AXES, SEEDS
from ..specification import Point, Specification
from ..study import Work

# For each axis of seeds: some positions on it, each with those of all the seeds that it stands for.
Representatives = Mapping[str, Mapping[int, Array]]


def _points(spec: Specification, dims: list[str], only: Representatives) -> Iterator[Point]:
    positions = (only[dim] if dim in only else range(len(spec.axes[dim])) for dim in dims)
    for index in itertools.product(*positions):
        yield dict(zip(dims, index, strict=True))


class Missing:
    """What one work still lacks, given the cells that are ``done``."""

    def __init__(self, spec: Specification, work: Work, done: Buffer | None) -> None:
        self.work, self._spec, self._done = work, spec, done
        self._dims, self._inner = work.dims(spec.axes), work.inner_dims(spec.axes)
        self._spanned = work.region_dims(spec.axes)
        self._sample_sizes = spec.sample_sizes
        self._models: dict[Hashable, Any] = {}
        self._has_targets = any(AXES[dim].changes == "targets" for dim in self._dims)
        self._requested = spec.requested(self._dims, work)
        attrs = done.stored_attrs if done else {}
        self._would_disagree = estimates.would_disagree(spec, attrs)
        # Only the method and the settings that made an estimate can say how accurate it is.
        has_other_estimates = bool(estimates.other_routes(spec, attrs))
        self._knows_accuracy = spec.method in estimates.SETTINGS and not has_other_estimates

    def _at(self, point: Point, array: Array, without: str | None = None) -> Array:
        index = (None if dim == without else point.get(dim, slice(None)) for dim in self._dims)
        return np.asarray(array[tuple(index)])

    def _status(self, point: Point) -> Array:
        if self._done is None or self.work.status is None:
            return np.array(Status.EXACT)
        return self._at(point, self._done.arrays[self.work.status])

    def _lacking(self, point: Point) -> dict[str, Array]:
        asked = self._at(point, self._requested)
        if self._done is None:
            return {variable.name: asked for variable in self.work.variables}
        status, lacking = self._status(point), {}
        is_open = ~is_done(status)
        for variable in self.work.variables:
            field = self._done.schema.fields[variable.name]
            values = field.first_in_each_cell(self._done.arrays[variable.name])
            absent = np.isnan(self._at(point, values, variable.without))
            if variable.accuracy_of and not self._knows_accuracy:
                absent &= status != Status.ITERATIVE
            if variable.by_default == "along":
                absent = np.array(False)
            lacking[variable.name] = asked & (absent | is_open)
        return lacking

    def variables(self, region: Region, *, by_estimate: bool) -> dict[str, Array]:
        """Mark for each variable the cells of a whole region that a solver should fill in."""
        point = {dim: at[0] for dim, at in region.positions.items() if dim not in self._spanned}
        lacking = self._lacking(point)
        if by_estimate and self._would_disagree:  # with the estimates that some cells hold
            is_free = self._status(point) != Status.ITERATIVE
            lacking = {name: cells & is_free for name, cells in lacking.items()}
        return {name: self._in_the_box(cells) for name, cells in lacking.items()}

    def _in_the_box(self, cells: Array) -> Array:
        """Mark where any named test set is marked, since a solver serves them all at once."""
        return np.asarray(cells.any(axis=-1) if "test" in self._dims else cells)

    def is_complete(self) -> bool:
        """Tell whether no cell lacks anything, which is far quicker than a search."""
        return self._done is not None and not any(x.any() for x in self._lacking({}).values())

    def patterns(self, dim: str) -> Iterator[Array]:
        """Yield the masks that decide its jobs, with one row for each position on ``dim``."""
        if dim not in self._dims:
            return
        for mask in (*self._lacking({}).values(), self._status({}) == Status.ITERATIVE):
            if mask.any() and not mask.all():
                rows = np.moveaxis(mask, self._dims.index(dim), 0)
                yield rows.reshape(len(rows), -1)

    def regions(self, samples: Point, only: Representatives) -> Iterator[list[Region]]:
        """Yield the unfinished regions on some samples, in lists that one computation serves."""
        job_dims = self.work.job_dims(self._spec.axes)
        shared = [dim for dim in self._dims if dim not in (*job_dims, *self._spanned)]
        for job in _points(self._spec, [dim for dim in job_dims if dim not in samples], only):
            points = ({**samples, **job, **one} for one in _points(self._spec, shared, {}))
            regions = [region for region in map(self._region, points) if region]
            if regions:
                yield regions

    def _model(self, point: Point) -> Any:
        """Make each model only once, since it keeps its token."""
        label = self.work.label
        if label is None:
            return None
        decisive = [label, *self._spec.templates[point[label]].free]
        fields = self._spec.study.model_fields
        decisive += [dim for dim in point if AXES[dim].changes == "weights" or dim in fields]
        key = tuple(point[dim] for dim in decisive)
        if key not in self._models:
            self._models[key] = self._spec.model(point)
        return self._models[key]

    def _inner_axes(self, point: Point) -> dict[str, Array]:
        """Return the inner axes, with widths in place of their ratios to a single T."""
        axes = {}
        for dim in self._inner:
            if dim == "n_over_T" and "T" in point:
                axes["n"] = self._spec.size("n", point)
            else:
                axes[dim] = self._spec.axes[dim]
        return axes

    def _region(self, point: Point) -> Region | None:
        """Return the region at a point, over the whole of the inner axes, unless it is finished."""
        spec = self._spec
        wanted = self._in_the_box(np.any(list(self._lacking(point).values()), axis=0))
        if not wanted.any():
            return None
        settings, data_seed = spec.settings(point), spec.data_spec.seed
        if "data_seed" in point:
            data_seed = int(spec.axes["data_seed"][point["data_seed"]])
        return Region(
            model=self._model(point),
            seeds=(int(spec.axes["seed"][point["seed"]]) if self.work.is_seeded else 0,),
            data_seed=data_seed,
            settings=settings,
            p=spec.dimension(point),
            T=self._sample_sizes[point.get("T", 0)],
            data=spec.data(data_seed, settings) if settings and self._has_targets else None,
            axes=self._inner_axes(point),
            wanted=wanted,
            dims=self._inner,
            positions={
                dim: np.array([point[dim]]) if dim in point else np.arange(len(spec.axes[dim]))
                for dim in self._dims
            },
        )


def representatives(
    spec: Specification, each: Sequence[Missing], dims: Collection[str] = SEEDS
) -> Representatives:
    """Choose one of each group of seeds that lack the same cells, and so get the same jobs."""
    found = {}
    for dim in spec.axes.keys() & dims:
        groups = np.zeros(len(spec.axes[dim]), np.int64)
        for missing in each:
            for rows in missing.patterns(dim):
                packed = np.ascontiguousarray(np.packbits(rows, axis=1))
                if (packed != packed[0]).any():
                    # Each row becomes one string of bytes. A hash table then needs no sorting.
                    strings = packed.view(f"S{packed.shape[1]}").ravel().astype(object)
                    groups, _ = pd.factorize(groups * len(groups) + pd.factorize(strings)[0])
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        found[dim] = {int(positions[0]): positions for positions in members}
    return found


def copies(region: Region, chosen: Representatives) -> int:
    """Count the combinations of seeds for which a region stands."""
    seeds = chosen.keys() & region.positions.keys()
    return math.prod(len(chosen[dim][region.positions[dim][0]]) for dim in seeds)


def unfinished(
    spec: Specification, each: Sequence[Missing], only: Representatives
) -> list[tuple[Missing, list[Region]]]:
    """List the regions that each computation must serve. Those on the same samples are adjacent.

    On the axes that ``only`` has, just its seeds are searched.
    """
    each = [missing for missing in each if not missing.is_complete()]
    inner = spec.study.works[0].inner
    dims = [dim for dim in spec.axes if AXES[dim].changes == "samples" and dim not in inner]
    dims.sort(key=lambda dim: (dim != "data_seed", dim == "T"))
    found = []
    for samples in _points(spec, dims, only) if each else ():
        for missing in each:
            found += [(missing, regions) for regions in missing.regions(samples, only)]
    return found
