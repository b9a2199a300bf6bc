"""A sweep as Dask arrays. The graph has a few layers, whatever the number of cells."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..blocks import cluster
from ..blocks.tasks import Allowance, constant
from ..store.grid import Array, Schema, Status
from ..store.sheet import Piece, Sheet
from . import engine, routes
from .jobs import Cutter, Job, Work
from .methods import Method, Outcome
from .variables import Family


@dataclass
class _Unit:
    """A unit of work after its shared, expensive part."""

    pieces: list[Piece]
    prepared: list[tuple[Job, Allowance, list[Any]]]

    def __sizeof__(self) -> int:
        return sum(int(job.route.memory / 3) for job, *_ in self.prepared)


def _prepare_dense(job: Job, load: Any) -> list[Any]:
    problem, cells = load(), [box.cells for box in job.boxes]
    shared = job.method.share(problem, cells)
    return [job.method.prepare(problem, shared, one) for one in cells]


def _prepare(
    method: Method, dims: Sequence[str], limit: Any, alone: bool, work: Work, *indices: Array
) -> _Unit:
    """Plans for the worker that it finds itself on, since the graph may run anywhere."""
    on, unit = routes.machine(cluster.own_resources(), limit), _Unit([], [])
    point = {dim: int(index[0]) for dim, index in zip(dims, indices, strict=True)}
    for job in Cutter(work, method, on).jobs(point):
        if job.route.name != "dense":
            with cluster.nested() as runner:
                unit.pieces += next(engine.steered(work, [job], runner))
            continue
        recipe, allowance = work.data(job.data_seed), job.route.layout.allowance
        allowance = replace(allowance, threads=on.threads) if alone else allowance
        load: Any = partial(recipe.problem, job.p, job.T)
        if recipe.source.block_bytes:
            with cluster.nested() as runner:
                load = runner.compute([recipe.problem_task(runner, job.p, job.T)]).pop
        unit.prepared.append((job, allowance, allowance.call(_prepare_dense, job, load)))
    return unit


def _evaluate(schema: Schema, inner: Sequence[str], unit: _Unit) -> dict[str, Array]:
    """One block of each field in ``schema``, whose axes are those of a block."""
    sheet, pieces = Sheet(schema), list(unit.pieces)
    for job, allowance, states in unit.prepared:
        names = [name for name in job.names if name in schema.fields]
        for box, state in zip(job.boxes, states, strict=True):
            values = allowance.call(job.method.evaluate, state, box.cells, names)
            pieces.append(box.piece(job.method.family, Outcome(values), names))
    for piece in pieces:
        if piece.reason and (piece.status == Status.FAILED).any():
            raise FloatingPointError(piece.reason)
        within = {dim: index if dim in inner else 0 * index for dim, index in piece.box.items()}
        values = {name: array for name, array in piece.values.items() if name in schema.fields}
        sheet.merge(replace(piece, box=within, values=values))
    return sheet.arrays


def _pick(name: str, blocks: dict[str, Array]) -> Array:
    return blocks[name]


def _family_arrays(
    work: Work, method: Method, schema: Schema, limit: Any, node: Any
) -> dict[str, da.Array]:
    family: Family = work.families[method.family.name]
    inner = (*([str(family.label)] if family.seeded else []), *family.inner)
    outer = [dim for dim in family.dims(work.axes) if dim not in inner]
    sizes = {dim: len(values) for dim, values in work.axes.items()}

    def layer(name: str, function: Any, dims: Sequence[str], *inputs: Any, **options: Any) -> Any:
        options.setdefault("meta", np.empty((0,) * len(dims), object))
        key = f"{name}-{uuid.uuid4().hex}"
        return da.blockwise(function, tuple(dims), *inputs, name=key, align_arrays=False, **options)

    counters = [x for dim in outer for x in (da.arange(sizes[dim], chunks=1), (dim,))]
    alone = all(sizes[dim] == 1 for dim in outer)
    prepare = partial(_prepare, method, outer, limit, alone)
    units = layer(family.name, prepare, outer, node, None, *counters)
    block = {dim: values if dim in inner else values[:1] for dim, values in work.axes.items()}
    arrays: dict[str, da.Array] = {}
    for bundle in dict.fromkeys(v.bundle for v in family.variables):
        names = [v.name for v in family.variables if v.bundle == bundle]
        names += [family.status] if family.status else []
        part = Schema(block, {name: schema.fields[name] for name in names}, schema.coordinates)
        blocks = layer(
            f"{family.name}-{bundle}", partial(_evaluate, part, inner), outer, units, outer
        )
        for name in set(names) - arrays.keys():
            field = schema.fields[name]
            arrays[name] = layer(
                *(name, partial(_pick, name), field.dims, blocks, outer),
                new_axes={dim: sizes[dim] for dim in field.dims if dim in inner},
                meta=np.empty((0,) * len(field.dims), field.dtype),
            )
    return arrays


def arrays(work: Work, schema: Schema, memory_limit: str | int | None) -> dict[str, da.Array]:
    if "data_seed" not in work.axes:
        work = replace(work, recipe=work.recipe.trimmed(int(work.axes["T"][-1])))
    node = constant("sweep", work)
    found: dict[str, da.Array] = {}
    for method in work.methods:
        found |= _family_arrays(work, method, schema, memory_limit, node)
    return {name: found[name] for name in schema.fields}
