"""A sweep as Dask arrays. The graph has a few layers, whatever the number of cells.

Each block is one unit of the sweep. The graph may run anywhere, so a unit is planned only when its
task starts: by the same planner as in a run, for the worker that it finds itself on.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
from dask.tokenize import tokenize
from dask.utils import SerializableLock

from ...execution import choice, resources
from ...execution.allowance import cautions_to_the_client
from ...execution.layers import Layers
from ...execution.resources import ENTRY
from ...solvers.base import Job
from ...solvers.dense.in_memory import InMemorySolver, attempt
from ...store.buffer import Buffer
from ...store.grid import Array
from .. import schema
from ..families import Family
from ..planning import planner
from ..planning.routing import MemoryRefusal
from ..specification import Specification
from . import patches
from .destination import Destination, Sink
from .progress import Progress
from .run import Outcome, Run

_FACTORED_SHARE = 1 / 3  # of a job's peak memory that is left once it has factored


@dataclass
class _Unit:
    """A unit after its costly part: a factorisation to evaluate, or else its filled cells."""

    spec: Specification
    job: Job | None = None
    factored: Sequence[Any] = ()
    filled: Buffer | None = None
    failures: Sequence[str] = ()
    # Each bundle of variables is a task, and all write to the scratch memory of ``factored``.
    turn: SerializableLock = field(default_factory=SerializableLock)

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and to spill."""
        return int(_FACTORED_SHARE * ENTRY * self.job.cost.entries) if self.job else 0


def _local_job(spec: Specification, limit: int | None, company: int) -> Sequence[Job] | None:
    """The unit's plan, if this one task can carry it out."""
    budgets = resources.budgets([choice.own_worker()], limit)
    try:
        jobs = planner.plan(spec, budgets, company=company)
    except MemoryRefusal:  # another worker may be larger
        return None
    return jobs if len(jobs) <= 1 and all(job.solver.in_memory for job in jobs) else None


def _factor(spec: Specification, job: Job) -> list[Any]:
    assert isinstance(job.solver, InMemorySolver)
    problem = attempt(spec.data(job.data_seed, job.settings).problem, job.p, job.T)
    return job.solver.factor_all(problem, job.regions, job.request)


def _start(
    family: Family, limit: int | None, company: int, whole: Specification, *indices: int
) -> _Unit:
    dims = family.unit_dims(whole.axes)
    spec = whole.unit(family, dict(zip(dims, indices, strict=True)))
    spec.try_own_kernels()
    jobs, unit = _local_job(spec, limit, company), _Unit(spec)
    if jobs is not None and not spec.recipe.source.block_bytes:
        for job in jobs:
            unit.job, unit.factored = job, job.allowance.call(_factor, spec, job)
        return unit
    # The unit takes many tasks, or reads a Dask array. It is a run of its own, from this task.
    with choice.nested() as executor, choice.taking_turns() if jobs is None else nullcontext():
        run = Run(
            spec=spec,
            destination=Destination(),
            executor=executor,
            progress=Progress(),
            memory_limit=limit,
        )
        executor.watcher = run.progress
        unit.filled = Buffer(schema.of(spec))
        unit.failures, _ = run.fill(Sink.in_memory(unit.filled), jobs)
    return unit


def _evaluate(names: Sequence[str], unit: _Unit) -> Mapping[str, Array]:
    """One block of these variables and of their status. It warns and raises as a run does."""
    family = unit.spec.families[0].only(names)
    spec, failures = replace(unit.spec, families=(family,)), list(unit.failures)
    buffer = Buffer(schema.of(spec))
    if unit.filled:
        buffer.arrays = {name: unit.filled.arrays[name] for name in buffer.arrays}
        buffer.doubts = unit.filled.doubts
    elif unit.job and isinstance(unit.job.solver, InMemorySolver):
        job = replace(unit.job, request=spec.request(family))
        with unit.turn:
            results = job.allowance.call(
                unit.job.solver.evaluate_all, unit.factored, job.regions, job.request
            )
        for cells, result in zip(job.regions, results, strict=True):
            buffer.merge(patch := patches.patch(spec, job, cells, result))
            failures += [patch.reason] if patch.reason else []
    if failures or buffer.doubts is not None:  # a Dataset takes longer to make than a small block
        with cautions_to_the_client():
            Outcome.of(spec, buffer, failures, {}).concluded()
    return buffer.arrays


def _pick(name: str, blocks: Mapping[str, Array]) -> Array:
    return blocks[name]


def arrays(spec: Specification, memory_limit: int | None) -> dict[str, da.Array]:
    """Each variable of the sweep, with one block for each unit."""
    spec = spec.trimmed()
    layers = Layers(
        {dim: len(values) for dim, values in spec.axes.items()}, tokenize(spec, memory_limit)
    )
    whole = layers.constant("sweep", spec)
    company = sum(
        math.prod(len(spec.axes[dim]) for dim in family.unit_dims(spec.axes))
        for family in spec.families
        if family.status
    )
    found: dict[str, da.Array] = {}
    for family in spec.families:
        outer, fields = family.unit_dims(spec.axes), family.fields(spec.axes)
        start = partial(_start, family, memory_limit, company)
        units = layers.mapped(family.name, start, outer, whole, *map(layers.positions, outer))
        for bundle in dict.fromkeys(v.bundle for v in family.variables):
            names = [v.name for v in family.variables if v.bundle == bundle]
            blocks = layers.mapped(
                f"{family.name}-{bundle}", partial(_evaluate, names), outer, units
            )
            for name in (*names, family.status):
                if name and name not in found:
                    key = layers.mapped(name, partial(_pick, name), fields[name].dims, blocks)
                    found[name] = layers.array(key, outer, fields[name].dtype)
    return found
