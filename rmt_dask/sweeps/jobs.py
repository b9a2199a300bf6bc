"""Cutting a grid into jobs, and turning a job's outcomes into pieces of the grid."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..datasets._data import Recipe
from ..numerics.problem import Problem
from ..store.grid import Array, Axes, Status, is_done
from ..store.sheet import Piece, Sheet
from .methods import Cells, Method, Outcome, Routed
from .routes import Machine, Route, Size
from .variables import Family


@dataclass(frozen=True)
class Box:
    """Some cells of one function at one point of the outer axes."""

    index: dict[str, Array]
    wanted: Array  # over the inner axes
    cells: Cells
    where: str

    def piece(self, family: Family, outcome: Outcome, names: Collection[str]) -> Piece:
        shape, reason = [len(index) for index in self.index.values()], outcome.reason
        values = {
            name: np.broadcast_to(outcome.values[name], self.wanted.shape).reshape(shape)
            for name in names
            if outcome.values
        }
        status = (self.wanted * outcome.status).astype(np.int8).reshape(shape)
        for name, array in values.items():
            if (lost := np.isnan(array) & is_done(status)).any():
                status[lost], reason = Status.FAILED, f"{name} came out as NaN; rescale the data"
        bad = int(((status > 0) & ~is_done(status)).sum())
        said = f"{family.name} at {self.where} ({bad} cells): {reason}" if bad else None
        of_method = tuple(v.name for v in family.variables if v.of_method)
        return Piece(self.index, family.status, status, values, said, of_method)


def failure(error: BaseException) -> Outcome:
    return Outcome({}, Status.FAILED, f"{type(error).__name__}: {error}"[:600])


@dataclass(frozen=True)
class Job:
    """A unit of work. It has several boxes where functions share their projections."""

    method: Method
    route: Route
    p: int
    T: int
    data_seed: int | None
    boxes: tuple[Box, ...]
    names: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return self.route.seconds * len(self.boxes)

    def pieces(self, outcomes: Sequence[Outcome]) -> list[Piece]:
        pairs = zip(self.boxes, outcomes, strict=True)
        return [box.piece(self.method.family, outcome, self.names) for box, outcome in pairs]

    def failed(self, error: BaseException) -> list[Piece]:
        return self.pieces([failure(error)] * len(self.boxes))

    def run(self, problem: Problem | Exception) -> list[Piece]:
        """The dense route. One function's failure does not stop the others."""
        if isinstance(problem, Exception):
            return self.failed(problem)
        method = self.method
        shared = attempt(method.share, problem, [box.cells for box in self.boxes])
        if isinstance(shared, Exception):
            return self.failed(shared)

        def solve(cells: Cells) -> Outcome:
            return Outcome(
                method.evaluate(method.prepare(problem, shared, cells), cells, self.names)
            )

        outcomes = (attempt(solve, box.cells) for box in self.boxes)
        return self.pieces([failure(o) if isinstance(o, Exception) else o for o in outcomes])


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the exception in its place, for a caller that reports it."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


@dataclass(frozen=True)
class Work:
    """Everything that defines a sweep's cells. ``mask`` broadcasts against all the axes."""

    recipe: Recipe
    axes: Axes
    functions: Sequence[Any]
    methods: Sequence[Method]
    families: Mapping[str, Family]  # cut down to the chosen variables
    mask: Array | None = None

    def requested(self, dims: Sequence[str]) -> Array:
        """Which cells over ``dims`` belong to a cell that was asked for. A read-only view."""
        shape = [len(self.axes[dim]) for dim in dims]
        if self.mask is None:
            return np.broadcast_to(True, shape)
        others = tuple(axis for axis, dim in enumerate(self.axes) if dim not in dims)
        return np.broadcast_to(self.mask.any(axis=others), shape)

    def data(self, data_seed: int | None) -> Recipe:
        return replace(self.recipe, seed=data_seed)

    def size(self, p: int, T: int) -> Size:
        source, pca = self.recipe.source, self.recipe.reduce == "pca"
        width = self.recipe.width(p)
        return Size(T, source.test_size, p, width, source.outputs, source.block_bytes, pca)

    def jobs(self, on: Machine, sheet: Sheet | None) -> list[Job]:
        """Jobs for the cells that ``sheet`` lacks. Those on the same data are adjacent."""
        cutters = [Cutter(self, method, on, sheet) for method in self.methods]
        dims = [dim for dim in ("data_seed", "p", "T") if dim in self.axes]
        return [
            job
            for point in itertools.product(*(range(len(self.axes[dim])) for dim in dims))
            for cutter in cutters
            for job in cutter.jobs(dict(zip(dims, point, strict=True)))
        ]


@dataclass
class Cutter:
    """Makes the jobs of one method."""

    work: Work
    method: Method
    on: Machine
    sheet: Sheet | None = None
    _routes: dict[Any, Routed] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.family = self.work.families[self.method.family.name]
        self.dims = self.family.dims(self.work.axes)
        self._requested = self.work.requested(self.dims)

    def jobs(self, point: Mapping[str, int]) -> Iterator[Job]:
        """The jobs at a point, which may leave out the function and the seed."""
        family, axes = self.family, self.work.axes
        unit = "seed" if family.seeded else family.label
        if unit and unit not in point:
            for index in range(len(axes[unit])):
                yield from self.jobs({**point, unit: index})
            return
        points = [point]
        if family.seeded:
            points = [{**point, str(family.label): i} for i in range(len(self.work.functions))]
        needs = [self._needs(one) for one in points]
        wanted = np.any([lacking for need in needs for lacking in need.values()], axis=0)
        if not wanted.any():
            return
        p, T = int(axes["p"][point["p"]]), int(axes["T"][point["T"]])
        seed = (
            int(axes["data_seed"][point["data_seed"]])
            if "data_seed" in axes
            else self.work.recipe.seed
        )
        for columns, route in self._routed(p, T, wanted):
            given = [v.name for v in family.variables if v.iterative or route.name != "iterative"]
            if not given:
                raise ValueError(
                    f"variables={[v.name for v in family.variables]} cannot come from the "
                    f"iterative method, which T={T} takes here. Use method='dense'."
                )
            boxes, names = [], set()
            for one, need in zip(points, needs, strict=True):
                lacking = {name: need[name] & columns for name in given}
                if here := {name for name in given if lacking[name].any()}:
                    boxes.append(self._box(one, np.any(list(lacking.values()), axis=0)))
                    names |= here
            for some in [boxes] if route.name == "dense" and boxes else [[box] for box in boxes]:
                yield Job(self.method, route, p, T, seed, tuple(some), tuple(sorted(names)))

    def _needs(self, point: Mapping[str, int]) -> dict[str, Array]:
        """For each variable, the cells over the inner axes that are wanted and not there."""

        def at(array: Array, without: str | None = None) -> Array:
            index = (None if dim == without else point.get(dim, slice(None)) for dim in self.dims)
            return np.asarray(array[tuple(index)])

        asked, family = at(self._requested), self.family
        if self.sheet is None:
            return {v.name: asked for v in family.variables}
        arrays = self.sheet.arrays
        status = at(arrays[family.status]) if family.status else np.array(Status.EXACT)
        needs = {}
        for v in family.variables:
            absent = np.isnan(at(arrays[v.name], v.without))
            if v.of_method and self.method.solver != "iterative":
                absent &= status != Status.ITERATIVE
            needs[v.name] = asked & (absent | ~is_done(status))
        return needs

    def _routed(self, p: int, T: int, wanted: Array) -> Routed:
        """Each route with a mask over the last inner axis."""
        hull = _hull(wanted)
        key = p, T, *(index.tobytes() for index in hull)
        if key not in self._routes:
            inner = [self.work.axes[d][i] for d, i in zip(self.family.inner, hull, strict=True)]
            routed = self.method.routes(self.on, self.work.size(p, T), inner)
            self._routes[key] = [(_mask(wanted, hull, some), route) for some, route in routed]
        return self._routes[key]

    def _box(self, point: Mapping[str, int], wanted: Array) -> Box:
        family, axes = self.family, self.work.axes
        hull = dict(zip(family.inner, _hull(wanted), strict=True))
        index = {dim: hull[dim] if dim in hull else np.array([point[dim]]) for dim in self.dims}
        cells = Cells(
            self.work.functions[point[family.label]] if family.label else None,
            tuple(axes[dim][some] for dim, some in hull.items()),
            int(axes["seed"][point["seed"]]) if family.seeded else 0,
        )
        where = ", ".join(f"{dim}={axes[dim][point[dim]]}" for dim in self.dims if dim in point)
        return Box(index, np.asarray(wanted[np.ix_(*hull.values())]), cells, where)


def _mask(wanted: Array, hull: list[Array], some: Array) -> Array:
    return np.isin(np.arange(wanted.shape[-1]), hull[-1][some]) if hull else np.array(True)


def _hull(wanted: Array) -> list[Array]:
    """The indices of the smallest box around the true cells."""
    every = set(range(wanted.ndim))
    return [np.flatnonzero(wanted.any(axis=tuple(every - {axis}))) for axis in range(wanted.ndim)]
