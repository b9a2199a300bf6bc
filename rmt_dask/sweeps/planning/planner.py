"""The one planner. It is pure: it asks no cluster and reads no store.

``plan`` shows its jobs, and ``run``, ``submit`` and ``to_dataset`` carry them out.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...execution.resources import Budget
from ...solvers.base import Job, Region, hull
from ...solvers.cost import Size
from ...store.buffer import Buffer
from ...store.grid import Array
from ..specification import Specification, kernel_of
from . import limits, missing
from .missing import Gap, Unit
from .routing import Assignment, Router

# Each assignment with its cells, as a mask over the last inner axis.
Routed = list[tuple[Assignment, Array]]

_FURTHER_TARGETS = 0.06  # of the time for the first


def plan(
    spec: Specification,
    budgets: Sequence[Budget],
    done: Buffer | None = None,
    *,
    company: int | None = None,
) -> tuple[Job, ...]:
    """Jobs for the cells that ``done`` lacks, in the order in which they should start.

    ``company`` is the number of units that compete for the workers, if there are more than these.
    Raises ``MemoryRefusal`` if some cell fits no solver.
    """
    limits.check(spec, budgets[0].client_memory)
    return _jobs(spec, budgets, missing.units(spec, done, {}), company)


def outline(
    spec: Specification, budgets: Sequence[Budget], done: Buffer | None = None
) -> list[tuple[Job, int]]:
    """The jobs of ``plan``, but of those that differ only in their seeds just one, with its count.

    That is enough to describe a plan or to refuse it, and is quick for any number of seeds.
    """
    limits.check(spec, budgets[0].client_memory)
    chosen = missing.representatives(spec, done)
    units = missing.units(spec, done, chosen)
    company = sum(
        missing.copies(unit.gaps[0].cells, chosen) for unit in units if unit.family.status
    )
    jobs = _jobs(spec, budgets, units, company)
    return [(job, missing.copies(job.regions[0], chosen)) for job in jobs]


def _jobs(
    spec: Specification, budgets: Sequence[Budget], units: Sequence[Unit], company: int | None
) -> tuple[Job, ...]:
    budgets = beside_the_client(spec, budgets)
    planner = _Planner(spec, budgets, company or sum(bool(unit.family.status) for unit in units))
    jobs = _nested(spec, [job for unit in units for job in planner.jobs(unit)])
    # Small jobs first, for early results. Those that want the workers to themselves come last.
    return tuple(sorted(jobs, key=lambda job: (job.solver.runs_alone, not job.solver.in_memory)))


def beside_the_client(spec: Specification, budgets: Sequence[Budget]) -> list[Budget]:
    """What is left of each budget once the process that steers has what it needs."""
    held = limits.client_bytes(spec)
    return [budget.beside(held) for budget in budgets]


def fallback(spec: Specification, job: Job, unsolved: Region) -> list[Job]:
    """Jobs for cells that a job has left to its solver's fallbacks. Raises ``MemoryRefusal``."""
    family = replace(spec.family(job.family), solvers=job.solver.fallbacks())
    gap = Gap(unsolved, {v.name: unsolved.wanted for v in family.variables}, closed=np.array(False))
    unit = Unit(family, job.p, unsolved.T, job.data_seed, [gap])
    return list(_Planner(spec, [job.budget], 1).jobs(unit))


def _omission(unit: Unit, route: Assignment) -> ValueError:
    """For a route that gives none of the variables."""
    family = unit.family
    advice = "method='dense', which holds a T × T matrix on one worker"
    if family.sketch_for([v.quantity for v in family.variables if not v.is_hidden]):
        advice = f"method='sketch' if T is far above n, or {advice}"
    return ValueError(
        f"variables={[v.name for v in family.variables if not v.is_hidden]} cannot come from the "
        f"{route.solver.name} method, which T={unit.T} takes here. Use {advice}."
    )


class _Planner:
    def __init__(self, spec: Specification, budgets: Sequence[Budget], units: int) -> None:
        self._spec, self._budgets, self._units = spec, budgets, max(units, 1)
        self._routes: dict[Hashable, Routed] = {}  # since most units differ only in their seeds

    def _routed(self, unit: Unit) -> Routed:
        wanted = np.any([gap.cells.wanted for gap in unit.gaps], axis=0)
        box = hull(wanted)
        function = None if unit.family.seeded else unit.gaps[0].cells.function
        recipe = self._spec.data(unit.data_seed, unit.gaps[0].cells.settings)
        targets = len({gap.cells.settings for gap in unit.gaps})
        size = replace(Size.of(recipe, unit.p, unit.T, kernel_of(function)), targets=targets)
        size = replace(size, width=getattr(unit.gaps[0].cells.function, "n", 0))
        key = unit.family.name, size, *(index.tobytes() for index in box)
        if key not in self._routes:
            axes = unit.gaps[0].cells.part(wanted).axes
            router = Router(unit.family, size, axes, self._spec.request(unit.family), self._budgets)
            self._routes[key] = [
                (
                    route,
                    np.isin(np.arange(wanted.shape[-1]), box[-1][route.widths])
                    if box
                    else np.array(True),
                )
                for route in router.best(self._units)
            ]
        return self._routes[key]

    def _threads(self, route: Assignment) -> int:
        """Many tasks run best on one BLAS thread each, and a few on all that there are."""
        budget, lanes = route.budget, route.cost.layout.lanes
        if route.solver.in_memory:
            lanes = min(lanes, math.ceil(self._units / budget.workers))
        return 1 if route.cost.is_serial else budget.threads // lanes

    def jobs(self, unit: Unit) -> Iterator[Job]:
        family = unit.family
        for route, columns in self._routed(unit):
            names = [v.name for v in family.variables if v.quantity not in route.solver.omits]
            if set(names) <= set(self._spec.hidden):
                raise _omission(unit, route)
            found, lacking = list[tuple[Region, Array]](), set[str]()
            for gap in unit.gaps:
                free = columns if route.solver.exact else columns & ~gap.closed
                here = {name: some for name in names if (some := gap.lacking[name] & free).any()}
                if here:
                    found.append((gap.cells, np.any(list(here.values()), axis=0)))
                    lacking |= here.keys()
            # Targets share their work only on the same box.
            is_shared = route.solver.in_memory and len({region.settings for region, _ in found}) > 1
            within = np.any([wanted for _, wanted in found], axis=0) if is_shared else None
            boxes = [region.part(wanted, within) for region, wanted in found]
            lacking |= {v.name for v in family.variables if v.by_default == "along"} & {*names}
            for region in [boxes] if route.solver.in_memory and boxes else [[box] for box in boxes]:
                yield Job(
                    family=family.name,
                    solver=route.solver,
                    regions=tuple(region),
                    request=self._spec.request(family.only(lacking)),
                    p=unit.p,
                    data_seed=unit.data_seed,
                    cost=route.cost,
                    budget=route.budget,
                    threads=self._threads(route),
                    elapsed=_work(region) * route.elapsed(self._units),
                )


def _work(regions: Sequence[Region]) -> float:
    """In units of one box. Further targets for the same function add little."""
    functions = len({id(one.function) for one in regions})
    return functions + _FURTHER_TARGETS * (len(regions) - functions)


def _nested(spec: Specification, jobs: Sequence[Job]) -> list[Job]:
    """Join the jobs that differ only in T, where one pass over the largest T serves them all."""
    joined: dict[Hashable, Job] = {}
    for number, job in enumerate(jobs):
        key: Hashable = number
        if job.solver.nests_samples and spec.recipe.nests(job.p):
            first = job.regions[0]
            rest = (index.tobytes() for dim, index in first.positions.items() if dim != "T")
            key = job.solver, job.request, job.budget, job.p, first.axes["n"].tobytes(), *rest
        joined[key] = (
            replace(job, regions=joined[key].regions + job.regions) if key in joined else job
        )
    return list(joined.values())
