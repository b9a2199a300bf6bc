"""The one planner. It is pure: it asks no cluster and reads no store.

``plan`` shows its jobs, and ``run``, ``submit`` and ``to_dataset`` carry them out.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...execution.resources import Budget
from ...linalg.arrays import spans
from ...models.scoring import PREDICTION
from ...solvers.base import Job, Region, hull
from ...solvers.cost import Size
from ...store.buffer import Buffer
from ...store.grid import Array
from ..specification import Specification, kernel_of
from ..study import Work
from . import limits
from .missing import Missing, Representatives, copies, representatives, unfinished
from .routing import Route, Router

_FURTHER_TARGETS = 0.06  # of the time for the first
_SHARED_SECONDS = 0.25  # that a task of several seeds may take
_TASKS_PER_THREAD = 2  # that are left at least, so that no thread waits long for another


def plan(
    spec: Specification,
    budgets: Sequence[Budget],
    done: Buffer | None = None,
    *,
    company: int | None = None,
) -> list[Job]:
    """Make the jobs for the cells that ``done`` lacks, in the order in which they should start.

    ``company`` is the number of computations that compete for the workers, if there are more
    than these. Raises ``MemoryRefusal`` if some cell fits no solver.
    """
    limits.check(spec, budgets[0].client_memory)
    each = [Missing(spec, work, done) for work in spec.works]
    chosen = representatives(spec, each, ["seed"])
    jobs: list[Job] = []
    for some in _jobs(spec, budgets, each, chosen, company):
        first = some[0].regions[0]
        if "seed" in first.positions:
            jobs += _for_seeds(spec, some, chosen["seed"][first.positions["seed"][0]])
        else:
            jobs += some
    return _in_order(spec, jobs)


def outline(
    spec: Specification, budgets: Sequence[Budget], done: Buffer | None = None
) -> list[tuple[Job, int]]:
    """Make the jobs of ``plan``, but just one, with a count, of those that differ only in seeds.

    That is enough to describe a plan or to refuse it, and is quick for any number of seeds.
    """
    limits.check(spec, budgets[0].client_memory)
    each = [Missing(spec, work, done) for work in spec.works]
    chosen = representatives(spec, each)
    jobs = [job for some in _jobs(spec, budgets, each, chosen) for job in some]
    return [(job, copies(job.regions[0], chosen)) for job in _in_order(spec, jobs)]


def _jobs(
    spec: Specification,
    budgets: Sequence[Budget],
    each: Sequence[Missing],
    chosen: Representatives,
    company: int | None = None,
) -> list[list[Job]]:
    """List the jobs of each computation, for the ``chosen`` seeds alone."""
    todo = unfinished(spec, each, chosen)
    if company is None:
        company = sum(copies(regions[0], chosen) for one, regions in todo if one.work.status)
    planner = _Planner(spec, beside_the_client(spec, budgets), company)
    found = (list(planner.jobs(one.work, regions, one.variables)) for one, regions in todo)
    return [jobs for jobs in found if jobs]


def seeds_in_a_task(job: Job, seeds: int) -> int:
    """Count how many of so many seeds share one task, so that its overhead hardly counts."""
    if not job.solver.in_memory or any(getattr(one.model, "users_own", 0) for one in job.regions):
        return 1  # A user's function may take any time.
    if PREDICTION in job.request.quantities:
        return 1  # whose memory the plan has counted
    quick_enough = _SHARED_SECONDS / (job.cost.seconds * _effort(job.regions))
    evenly_spread = seeds / (_TASKS_PER_THREAD * job.budget.workers * job.budget.threads)
    return max(int(min(quick_enough, evenly_spread)), 1)


def _for_seeds(spec: Specification, jobs: Sequence[Job], positions: Array) -> Iterator[Job]:
    """Repeat the jobs of one seed for those at ``positions``, which lack the same cells."""
    together = min(seeds_in_a_task(job, len(positions)) for job in jobs)
    for some in spans(0, len(positions), together):
        seeds = tuple(spec.axes["seed"][positions[some]].tolist())
        for job in jobs:
            regions = tuple(
                replace(one, seeds=seeds, positions={**one.positions, "seed": positions[some]})
                for one in job.regions
            )
            yield replace(job, regions=regions, elapsed=len(seeds) * job.elapsed)


def _in_order(spec: Specification, jobs: Sequence[Job]) -> list[Job]:
    """Put small jobs first, for early results, and last those that want the workers alone."""
    return sorted(
        _joined_over_T(spec, jobs),
        key=lambda job: (job.solver.runs_alone, not job.solver.in_memory),
    )


def beside_the_client(spec: Specification, budgets: Sequence[Budget]) -> list[Budget]:
    """Return what is left of each budget once the process that steers has what it needs."""
    held = limits.client_bytes(spec)
    return [budget.beside(held) for budget in budgets]


def fallback(spec: Specification, job: Job, unsolved: Region) -> list[Job]:
    """Make jobs for cells that a job leaves to its solver's fallbacks. Raises ``MemoryRefusal``."""
    work = replace(spec.work(job.work), solvers=job.solver.fallbacks())

    def everything(region: Region, *, by_estimate: bool) -> dict[str, Array]:
        return {variable.name: region.wanted for variable in work.variables}

    return list(_Planner(spec, [job.budget], company=1).jobs(work, [unsolved], everything))


def _omission(work: Work, route: Route, T: int) -> ValueError:
    """Explain a route that gives none of the variables."""
    advice = "method='dense', which holds a T × T matrix on one worker"
    if work.sketch_if_useful():
        advice = f"method='sketch' if T is far above n, or {advice}"
    return ValueError(
        f"variables={[v.name for v in work.variables if not v.is_hidden]} cannot come from the "
        f"{route.solver.name} method, which T={T} takes here. Use {advice}."
    )


class _Planner:
    """Turns regions into jobs, for some budgets and so many competing computations."""

    def __init__(self, spec: Specification, budgets: Sequence[Budget], company: int) -> None:
        self._spec, self._budgets, self._company = spec, budgets, max(company, 1)
        # Kept, since most regions differ only in their seeds.
        self._known: dict[Hashable, list[tuple[Route, Array]]] = {}

    def _size(self, work: Work, regions: Sequence[Region]) -> Size:
        first = regions[0]
        kernel = None if work.is_seeded else kernel_of(first.model)
        size = Size.of(self._spec.data(first.data_seed, first.settings), first.p, first.T, kernel)
        targets = len({region.settings for region in regions})
        models = len({id(region.model) for region in regions})
        return replace(size, targets=targets, models=models, width=getattr(first.model, "n", 0))

    def _routes(self, work: Work, regions: Sequence[Region]) -> list[tuple[Route, Array]]:
        """Return the routes of some regions, each with a mask over the last inner axis."""
        wanted = np.any([region.wanted for region in regions], axis=0)
        box, size = hull(wanted), self._size(work, regions)
        key = work.name, size, *(index.tobytes() for index in box)
        if key not in self._known:
            axes = regions[0].part(wanted).axes
            router = Router(work, size, axes, self._spec.request(work), self._budgets)
            routes = []
            for route in router.best(self._company):
                columns = np.array(True)
                if box:
                    columns = np.isin(np.arange(wanted.shape[-1]), box[-1][route.widths])
                routes.append((route, columns))
            self._known[key] = routes
        return self._known[key]

    def _threads(self, route: Route) -> int:
        """Give many tasks one BLAS thread each, and a few tasks all the threads that there are."""
        budget, lanes = route.budget, route.cost.layout.lanes
        if route.solver.in_memory:
            lanes = min(lanes, math.ceil(self._company / budget.workers))
        return 1 if route.cost.is_serial else budget.threads // lanes

    def jobs(
        self, work: Work, regions: Sequence[Region], lacking: Callable[..., Mapping[str, Array]]
    ) -> Iterator[Job]:
        """Yield the jobs for regions that share a computation. ``lacking`` is as in ``Missing``."""
        for route, columns in self._routes(work, regions):
            solver = route.solver
            offered = [v for v in work.variables if solver.gives(v.quantity)]
            if not any(variable.is_asked for variable in offered):
                raise _omission(work, route, regions[0].T)
            names = {variable.name for variable in offered if variable.by_default == "along"}
            todo = []
            for region in regions:
                masks = lacking(region, by_estimate=not solver.exact)
                masks = {variable.name: masks[variable.name] & columns for variable in offered}
                masks = {name: mask for name, mask in masks.items() if mask.any()}
                if masks:
                    todo.append((region, np.any(list(masks.values()), axis=0)))
                    names |= masks.keys()
            for group in _grouped(todo, in_one_task=solver.in_memory):
                yield Job(
                    work=work.name,
                    solver=solver,
                    regions=group,
                    request=self._spec.request(work.only(names)),
                    cost=route.cost,
                    budget=route.budget,
                    threads=self._threads(route),
                    elapsed=_effort(group) * route.elapsed(self._company),
                )


def _grouped(
    todo: Sequence[tuple[Region, Array]], *, in_one_task: bool
) -> list[tuple[Region, ...]]:
    """Cut each region down to its wanted cells, and put together those that one job serves."""
    if not in_one_task or not todo:
        return [(region.part(wanted),) for region, wanted in todo]
    within = None
    if len({region.settings for region, _ in todo}) > 1:
        # Targets share their work only on the same box.
        within = np.any([wanted for _, wanted in todo], axis=0)
    return [tuple(region.part(wanted, within) for region, wanted in todo)]


def _effort(regions: Sequence[Region]) -> float:
    """Count the work as a multiple of one region's. Further targets for a model add little."""
    models = len({id(region.model) for region in regions})
    return models + _FURTHER_TARGETS * (len(regions) - models)


def _joined_over_T(spec: Specification, jobs: Sequence[Job]) -> list[Job]:
    """Join the jobs that differ only in T, where one pass over the largest T serves them all."""
    joined: dict[Hashable, Job] = {}
    for number, job in enumerate(jobs):
        key: Hashable = number
        if job.solver.nests_samples and spec.data_spec.nests(job.p):
            first = job.regions[0]
            rest = (index.tobytes() for dim, index in first.positions.items() if dim != "T")
            key = job.solver, job.request, job.budget, job.p, first.axes["n"].tobytes(), *rest
        earlier = joined[key].regions if key in joined else ()
        joined[key] = replace(job, regions=earlier + job.regions) if earlier else job
    return list(joined.values())
