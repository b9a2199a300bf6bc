"""A sweep as Dask arrays. The graph has a few layers, whatever the number of cells.

Each block of those arrays is what one computation serves. The graph may run anywhere, so a block is
planned only when its task starts: by the same planner as in a run, for the worker that it is on.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.tokenize import tokenize
from dask.utils import SerializableLock

from ...execution import choice, resources
from ...execution.allowance import cautions_to_the_client
from ...execution.executor import Executor
from ...execution.layers import Layers
from ...execution.resources import ENTRY
from ...solvers.base import Job
from ...solvers.dense.in_memory import InMemorySolver, attempt
from ...store.buffer import Buffer
from ...store.grid import Array
from .. import doubt, schema, variables
from ..planning import planner
from ..planning.routing import MemoryRefusal
from ..specification import Specification
from ..study import Work
from . import outcome, patches
from .answering import Evidence
from .destination import Destination
from .progress import Progress
from .run import Run

_FACTORED_SHARE = 1 / 3  # of a job's peak memory that is left once it has factored


@dataclass
class _StartedBlock:
    """A block after its costly part: a factorisation to evaluate, or else its filled cells."""

    spec: Specification
    job: Job | None = None
    factored: Sequence[Any] = ()
    filled: Buffer | None = None
    failures: Sequence[str] = ()
    # Several tasks evaluate its variables, and all write to the scratch memory of ``factored``.
    turn: SerializableLock = field(default_factory=SerializableLock)

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and to spill."""
        return int(_FACTORED_SHARE * ENTRY * self.job.cost.entries) if self.job else 0


def _local_job(spec: Specification, limit: int | None, company: int) -> Sequence[Job] | None:
    """Return the block's plan, if this one task can carry it out."""
    budgets = resources.budgets([choice.own_worker()], limit)
    if spec.device:
        memory = spec.device.memory()
        budgets = (replace(budgets[0], device_memory=memory and memory.size),)
    try:
        jobs = planner.plan(spec, budgets, company=company)
    except MemoryRefusal:  # another worker may be larger
        return None
    return jobs if len(jobs) <= 1 and all(job.solver.in_memory for job in jobs) else None


def _factor(spec: Specification, job: Job) -> list[Any]:
    assert isinstance(job.solver, InMemorySolver)
    problem = attempt(spec.data(job.data_seed, job.settings).problem, job.p, job.T)
    return job.solver.factor_all(problem, job.regions, job.request)


def _run_on(executor: Executor, spec: Specification, limit: int | None) -> Run:
    executor.watcher = progress = Progress()
    return Run(
        spec=spec,
        destination=Destination(),
        executor=executor,
        progress=progress,
        memory_limit=limit,
    )


def _start(
    work: Work, limit: int | None, company: int, whole: Specification, *indices: int
) -> _StartedBlock:
    dims = work.job_dims(whole.axes)
    spec = whole.at(dict(zip(dims, indices, strict=True))).only(work)
    spec.try_own_kernels()
    jobs, block = _local_job(spec, limit, company), _StartedBlock(spec)
    if jobs is not None and not spec.data_spec.source.block_bytes:
        for job in jobs:
            block.job, block.factored = job, job.allowance.call(_factor, spec, job)
        return block
    # The block takes many tasks, or reads a Dask array. It is a run of its own, from this task.
    with choice.nested() as executor, choice.taking_turns() if jobs is None else nullcontext():
        run = _run_on(executor, spec, limit)
        block.filled = Buffer(schema.of(spec))
        block.failures, _ = run.fill(
            block.filled, None, run.final_plan(block.filled) if jobs is None else jobs
        )
    return block


def _evaluate(names: Sequence[str], block: _StartedBlock) -> Mapping[str, Array]:
    """Give one block of some variables and of their status. This warns and raises as a run does."""
    [whole], checks = block.spec.works, []
    if any(row.needs_diagnostics for row in whole.only(names).variables):
        checks = [row for row in whole.variables if row.is_diagnostic]
    work = whole.only({*names, *variables.with_references(checks)})
    spec, failures = replace(block.spec, works=(work,)), list(block.failures)
    buffer = Buffer(schema.of(spec))
    if block.filled:
        buffer.arrays = {name: block.filled.arrays[name] for name in buffer.arrays}
    elif block.job and isinstance(block.job.solver, InMemorySolver):
        job = replace(block.job, request=spec.request(work))
        with block.turn:
            results = job.allowance.call(
                block.job.solver.evaluate_all, block.factored, job.regions, job.request
            )
        for region, result in zip(job.regions, results, strict=True):
            patch = patches.patch(spec, job, region, result)
            buffer.merge(patch)
            if patch.reason:
                failures.append(patch.reason)
    # A Dataset takes longer to make than a small block, so it is made only for bad news.
    if failures or any(doubt.beyond_limits([row], buffer.arrays).any() for row in checks):
        with cautions_to_the_client():
            outcome.concluded(spec, outcome.results(spec, buffer, failures, {}), failures)
    return buffer.arrays


def _joined(blocks: Any, name: str, along: Sequence[int]) -> Array:
    """Join one variable of blocks in nested lists, each level of which runs along one axis."""
    if not along:
        return np.asarray(blocks[name])
    return np.concatenate([_joined(some, name, along[1:]) for some in blocks], along[0])


def _answer_dims(spec: Specification) -> tuple[str, ...]:
    """Return the axes at each point of which the answers have a block: those of the first work."""
    first = next((work for work in spec.works if work.status), spec.study.works[0])
    return tuple(dim for dim in first.job_dims(spec.axes) if dim != "seed")


def _answer(
    sources: Sequence[tuple[str, Sequence[str]]],
    limit: int | None,
    whole: Specification,
    *rest: Any,
) -> Mapping[str, Array]:
    """Give one block of the answers, from its position and then the blocks of each of ``sources``.

    Each of those names a work and some of its variables.
    """
    cut = _answer_dims(whole)
    point = dict(zip(cut, rest, strict=False))
    spec = whole.at(point)
    buffer = Buffer(schema.of(spec))
    for (work, names), blocks in zip(sources, rest[len(cut) :], strict=True):
        outer = whole.work(work).job_dims(whole.axes)
        for name in names:
            dims = buffer.schema.fields[name].dims
            values = _joined(blocks, name, [dims.index(dim) for dim in outer if dim not in cut])
            own = ([point[dim]] if dim in cut and dim not in outer else None for dim in dims)
            for axis, places in enumerate(own):
                values = values if places is None else values.take(places, axis)
            buffer.arrays[name] = values
    if spec.accuracy is None:
        Evidence(spec, buffer).answer()
        return buffer.arrays
    with choice.nested() as executor, choice.taking_turns(), cautions_to_the_client():
        failures = _run_on(executor, spec, limit).answer(buffer, None)
        outcome.concluded(spec, outcome.results(spec, buffer, failures, {}), failures)
    return buffer.arrays


def _pick(name: str, blocks: Mapping[str, Array]) -> Array:
    return blocks[name]


def arrays(spec: Specification, memory_limit: int | None) -> dict[str, da.Array]:
    """Return each variable of the sweep, as a Dask array."""
    spec = spec.trimmed()
    sizes = {dim: len(values) for dim, values in schema.of(spec).axes.items()}
    layers = Layers(sizes, tokenize(spec, memory_limit))
    whole = layers.constant("sweep", spec)
    company = sum(
        math.prod(len(spec.axes[dim]) for dim in work.job_dims(spec.axes))
        for work in spec.works
        if work.status
    )
    found: dict[str, da.Array] = {}
    needed = {name for answer in spec.answers for name in answer.sources}
    sources: dict[str, tuple[str, list[str]]] = {}  # under the keys of their layers
    for work in spec.works:
        outer, fields = work.job_dims(spec.axes), work.fields(spec.axes)
        start = partial(_start, work, memory_limit, company)
        started = layers.mapped(work.name, start, outer, whole, *map(layers.positions, outer))
        for task in dict.fromkeys(v.lazy_task for v in work.variables):
            names = [v.name for v in work.variables if v.lazy_task == task]
            blocks = layers.mapped(f"{work.name}-{task}", partial(_evaluate, names), outer, started)
            if needed & set(names):
                sources[blocks] = work.name, [name for name in names if name in needed]
            for name in (*names, work.status):
                if name and name not in found:
                    key = layers.mapped(name, partial(_pick, name), fields[name].dims, blocks)
                    found[name] = layers.array(key, outer, fields[name].dtype)
    if spec.answers:
        outer, answer = _answer_dims(spec), partial(_answer, list(sources.values()), memory_limit)
        blocks = layers.mapped(
            "answer", answer, outer, whole, *map(layers.positions, outer), *sources
        )
        for name in (row.name for one in spec.answers for row in one.variables):
            key = layers.mapped(name, partial(_pick, name), spec.answer_dims, blocks)
            found[name] = layers.array(key, outer, "float64")
    return found
