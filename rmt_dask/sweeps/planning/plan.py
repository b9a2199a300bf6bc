"""What a run will do, and what it will cost."""

import html
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from dask.utils import format_bytes, format_time

from ...execution.resources import ENTRY, Budget
from ...solvers.base import Job
from ...solvers.cost import Size
from ...store.buffer import Buffer
from .. import schema as schemas
from ..accuracy import FIRST_EXTRA_SEED, PILOT_SEEDS
from ..answers import Known
from ..specification import Specification
from . import limits, planner, routing

Outline = Sequence[tuple[Job, int]]  # jobs, and how many like each there are

_SHOWN = 24  # routes in the table
_METADATA_BYTES = 4096  # for each variable of a store
_MUCH_FASTER = 5  # from this ratio on, a plan points to the sketch


@dataclass(frozen=True)
class PlannedRoute:
    """The route that one kind of work takes at one size."""

    work: str
    p: int
    T: int
    n: tuple[int, ...]
    route: str
    cells: int


@dataclass(frozen=True, repr=False)
class Plan:
    """What a run would do, and what it would take. A sweep's ``plan`` returns one.

    Parameters
    ----------
    cells : int
        The theory's and the simulation's cells that were asked for.
    cells_left : int
        Those of them that have to be computed.
    tasks : int
        About how many tasks Dask will run.
    routes : tuple
        For each kind of work and size: its ``work``, ``p``, ``T``, widths ``n``, ``route`` and
        number of ``cells``.
    seconds : float
        A rough estimate of the time. Quadrature can take many times longer for an activation with
        a large ``scale`` or with kinks, above all at a small p.
    workers : int
        The workers that it is made for.
    threads : int
        The threads of each.
    memory_limit : int
        The bytes of each. If they differ, of the largest that the plan depends on.
    peak_memory : int
        The most bytes that one worker will use.
    client_memory : int
        The most bytes in the process that steers: samples in memory, results, the plan itself and
        the iterative route's small matrices. Python and its libraries come on top.
    store_size : int
        The bytes of the store before compression.
    further_cells : int, default 0
        With an ``accuracy``, the most cells that may need further seeds. Until a store has their
        theory, that is all of them.
    further_seconds : float, default 0
        The time that they add if every one of them needs ``max_seeds``.
    advice : str, default ""
        Says so if ``method="sketch"`` would be much faster.
    device : str, default ""
        Any device, with the memory that each worker has free on it. ``peak_memory`` then bounds the
        use of that too, and ``seconds`` is still the time of the host's cores.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, n=10**6, p=50, T=1000, seed=0)
    >>> [(route.work, route.route) for route in sweep.plan("2GiB").routes]
    [('theory', 'dense'), ('simulation', 'blockwise-wide')]
    """

    cells: int
    cells_left: int
    tasks: int
    routes: tuple[PlannedRoute, ...]
    seconds: float
    workers: int
    threads: int
    memory_limit: int
    peak_memory: int
    client_memory: int
    store_size: int
    further_cells: int = 0
    further_seconds: float = 0.0
    advice: str = ""
    device: str = ""

    def _summary(self) -> dict[str, str]:
        further = {}
        if self.further_cells:
            longest = f"which add at most {format_time(self.further_seconds)}"
            said = longest if math.isfinite(self.further_seconds) else "not all of which would fit"
            further["accuracy"] = f"further seeds in up to {self.further_cells:,} cells, {said}"
        return {
            "cells": f"{self.cells:,} ({self.cells_left:,} to compute)",
            "tasks": f"about {self.tasks:,}",
            "time": f"roughly {format_time(self.seconds) if self.seconds else 'none'}",
            **further,
            "workers": f"{self.workers} × {self.threads} threads",
            **({"device": self.device} if self.device else {}),
            "memory limit": format_bytes(self.memory_limit),
            "peak memory": f"{format_bytes(self.peak_memory)} per worker",
            "client memory": f"up to {format_bytes(self.client_memory)}",
            "store size": f"up to {format_bytes(self.store_size)}",
        } | ({"advice": self.advice} if self.advice else {})

    def _table(self) -> list[list[str]]:
        rows = [["work", "p", "T", "n", "route", "cells"]]
        for r in self.routes[:_SHOWN]:
            n = f"{r.n[0]}..{r.n[-1]}" if len(r.n) > 1 else "".join(map(str, r.n))
            rows.append([r.work, str(r.p or ""), str(r.T or ""), n, r.route, f"{r.cells:,}"])
        if hidden := self.routes[_SHOWN:]:
            names = ", ".join(dict.fromkeys(r.route for r in hidden))
            rows.append(
                [f"{len(hidden)} more", "", "", "", names, f"{sum(r.cells for r in hidden):,}"]
            )
        return rows if self.routes else []

    def __repr__(self) -> str:
        lines = [f"{key:<14}{value}" for key, value in self._summary().items()]
        rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *table]).strip()

    def _repr_html_(self) -> str:
        def table(rows: Sequence[Sequence[str]]) -> str:
            cells = ("".join(f"<td>{html.escape(text)}</td>" for text in row) for row in rows)
            return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

        return table(list(self._summary().items())) + table(self._table())


def _routes(spec: Specification, outline: Outline) -> tuple[PlannedRoute, ...]:
    widths: dict[tuple[str, int, int, str], set[int]] = defaultdict(set)
    counts: Counter[tuple[str, int, int, str]] = Counter()
    for job, copies in outline:
        for region in job.regions if spec.work(job.work).status else ():
            key = job.work, job.p, int(region.axes.get("T", [region.T])[-1]), job.solver.name
            widths[key].update(
                np.ravel(region.axes.get("n", getattr(region.model, "n", []))).tolist()
            )
            counts[key] += copies * int(region.cells.sum())
    order = [work.name for work in spec.works]
    keys = sorted(
        counts, key=lambda key: (key[1:3], order.index(key[0]), min(widths[key], default=0))
    )
    return tuple(
        PlannedRoute(*key[:3], n=tuple(sorted(widths[key])), route=key[3], cells=counts[key])
        for key in keys
    )


def _peak(outline: Outline, budget: Budget, stored: int) -> int:
    """Count a worker's bytes: a task for each thread, one larger job, and ``stored`` samples."""
    own = [
        job
        for job, copies in outline
        if job.budget == budget
        for _ in range(min(copies, budget.threads))
    ]
    tasks = sorted(job.cost.entries for job in own if job.solver.in_memory)[-budget.threads :]
    larger = max((job.cost.entries for job in own if not job.solver.in_memory), default=0)
    samples = min(stored, budget.for_samples) / ENTRY if own else 0
    return int(
        budget.idle
        + budget.held
        + ENTRY * max(min(sum(tasks) + larger + samples, budget.entries), 0)
    )


def _advice(spec: Specification, outline: Outline) -> str:
    """Say so if the theory would be much faster by a sketch. Alike jobs are costed once."""
    alike = defaultdict(list)
    for job, copies in outline:
        if spec.work(job.work).sketch_if_useful() and not spec.device:
            alike[job.p, job.T].append((job, copies))
    now = sketched = 0.0
    all_jobs = sum(copies for _, copies in outline)
    for (p, T), some in alike.items():
        size, (first, _) = Size.of(spec.data_spec, p, T, None), some[0]
        route = routing.by_sketch(
            spec.work(first.work), size, first.regions[0].axes, first.request, first.budget
        )
        elapsed = sum(copies * job.elapsed for job, copies in some)
        count = sum(copies for _, copies in some)
        now += elapsed
        sketched += count * route.elapsed(all_jobs) if route else elapsed
    if now <= _MUCH_FASTER * sketched:
        return ""
    times = f"roughly {format_time(sketched)}, not {format_time(now)}"
    return f"method='sketch' would estimate the theory in {times}"


def _device(spec: Specification, budget: Budget) -> str:
    if spec.device is None:
        return ""
    free = ", whose memory this plan does not know"
    if budget.device_memory is not None:
        free = f", with {format_bytes(budget.device_memory)} free"
    return f"{spec.device.name}{free}. The time above is that of the CPU"


def _tasks(spec: Specification, job: Job, copies: int) -> int:
    if not job.solver.in_memory:
        return copies * job.cost.all_tasks
    seeds = min(copies, len(spec.axes["seed"])) if spec.work(job.work).is_seeded else 1
    return math.ceil(copies / planner.seeds_in_a_task(job, seeds))


def with_further_seeds(
    plan: Plan, spec: Specification, done: Buffer | None, budgets: Sequence[Budget]
) -> Plan:
    """Add the most that an accuracy may take. What it does take shows only as the run goes on."""
    if spec.accuracy is None:
        return plan
    sources = {name for answer in spec.accuracy.answers for name in answer.sources}
    known = Known.read(spec.answer_dims, sources, done.variable) if done else Known()
    room = spec.accuracy.room(known, spec.requested(spec.answer_dims))
    if not room.any():
        return plan
    plan = replace(plan, further_cells=int((room > 0).sum()))
    one_seed = spec.simulating(np.array([FIRST_EXTRA_SEED]), room[..., None] > 0)
    try:
        each = describe(one_seed, planner.outline(one_seed, budgets), budgets)
    except ValueError:  # The theory may well answer the cells that are too large.
        return replace(plan, further_seconds=math.inf)
    return replace(
        plan,
        further_seconds=each.seconds * (int(room.max()) + PILOT_SEEDS),
        peak_memory=max(plan.peak_memory, each.peak_memory),
    )


def describe(spec: Specification, outline: Outline, budgets: Sequence[Budget]) -> Plan:
    """Put the planner's jobs in the user's terms."""
    routes, schema = _routes(spec, outline), schemas.of(spec)
    jobs = [job for job, _ in outline]
    budgets = planner.beside_the_client(spec, budgets)
    results, stored = schemas.size_in_bytes(schema), spec.data_spec.source.stored_bytes()
    used = [budget for budget in budgets if any(job.budget == budget for job in jobs)]
    used = used or budgets[:1]
    return Plan(
        cells=limits.cells(spec),
        cells_left=sum(route.cells for route in routes),
        tasks=sum(_tasks(spec, job, copies) for job, copies in outline),
        routes=routes,
        seconds=sum(copies * job.elapsed for job, copies in outline),
        workers=budgets[0].workers,
        threads=budgets[0].threads,
        memory_limit=used[-1].limit,
        peak_memory=max(_peak(outline, budget, stored) for budget in used),
        client_memory=limits.client_bytes(spec)
        + int(max((job.cost.client_bytes for job in jobs), default=0)),
        store_size=results + _METADATA_BYTES * len(schema.fields),
        advice=_advice(spec, outline),
        device=_device(spec, budgets[0]),
    )
