"""One run, from the first check to the last write."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from ..blocks.runner import Runner
from ..store import opening
from ..store.grid import Array, Schema
from ..store.layout import Group
from ..store.location import Location
from ..store.sheet import REASONS, Piece, Sheet, Writer
from . import engine, plan, remarks, routes
from .jobs import Job, Work
from .progress import Progress


class SweepError(RuntimeError):
    """Some cells failed. ``results`` holds the others, and ``failures`` the reasons."""

    def __init__(self, failures: Sequence[str], results: xr.Dataset) -> None:
        more = f"\n  and {len(failures) - 5} more" if len(failures) > 5 else ""
        super().__init__(
            f"{len(failures)} parts of the sweep failed. The other cells are finished, and a "
            "rerun tries the failed ones again.\n  " + "\n  ".join(failures[:5]) + more
        )
        self.failures, self.results = list(failures), results

    def __reduce__(self) -> tuple[Any, ...]:
        return SweepError, (self.failures, self.results)


@dataclass(frozen=True)
class Destination:
    place: Location | None
    reuse: Location | None
    overwrite: bool
    attrs: Mapping[str, Any]

    def stored(self, schema: Schema) -> Sheet | None:
        """The cells that are there already. Reads only."""
        reused = opening.reusable(self.reuse, schema) if self.reuse else None
        group = (opening.matching(self.place, schema) if self.place else None) or reused
        return Sheet(schema, group) if group else None


def dataset(schema: Schema, arrays: Mapping[str, Any], attrs: Mapping[str, Any]) -> xr.Dataset:
    coordinates = schema.coordinates(schema.axes)
    return xr.Dataset(
        {k: (f.dims, arrays[k], dict(f.attrs)) for k, f in schema.fields.items() if k in arrays},
        {k: (f.dims, values, dict(f.attrs)) for k, (f, values) in coordinates.items()},
        dict(attrs),
    )


def _check_room(schema: Schema) -> None:
    if 2 * (size := plan.grid_bytes(schema)) > MEMORY_LIMIT:
        raise routes.MemoryRefusal(
            f"The results take {format_bytes(size)}, too much for this process's "
            f"{format_bytes(MEMORY_LIMIT)}. Run the grid in parts, or choose fewer variables."
        )


def _annotate(group: Group, schema: Schema, extra: Mapping[str, Any]) -> None:
    """Add attributes. An earlier value of a user's attribute moves to its history."""
    before = dict(group.attrs)
    for key, value in extra.items():
        if group.attrs.get(key, value) != value:
            group.attrs[f"{key}_history"] = [
                *group.attrs.get(f"{key}_history", []),
                group.attrs[key],
            ]
    group.attrs = {**schema.attrs, **group.attrs, **extra}
    if group.attrs != before:
        group.commit()


@contextmanager
def _sink(schema: Schema, to: Destination, runner: Runner) -> Iterator[tuple[Sheet, Any]]:
    """The cells so far, and a function that takes new ones."""
    if to.place is None:
        sheet = to.stored(schema) or Sheet(schema)
        yield sheet, sheet.merge
        return
    say = runner.watcher.say
    store = opening.writing(to.place, schema, say, overwrite=to.overwrite, reuse=to.reuse)
    with store as (group, lease):
        _annotate(group, schema, to.attrs)
        sheet = Sheet(schema, None if group.is_empty else group)
        writer = Writer(sheet, group, lease, runner.stop.set)
        try:
            yield sheet, writer.put
        finally:
            writer.close()
        remarks.review(group, sheet, to.place.name)


def execute(
    work: Work, schema: Schema, to: Destination, runner: Runner, progress: Progress, limit: Any
) -> xr.Dataset:
    failures: list[str] = []
    with ExitStack() as stack:
        stack.callback(progress.close)
        stack.callback(runner.close)
        _check_room(schema)
        on = routes.machine(found := runner.resources(), limit)
        try:
            jobs = work.jobs(on, None)
        except routes.MemoryRefusal:  # before the store is touched, unless it has those cells
            if to.overwrite or (have := to.stored(schema)) is None:
                raise
            jobs = work.jobs(on, have)
        sheet, put = stack.enter_context(_sink(schema, to, runner))
        if sheet.stored_attrs:
            remarks.warn_of_estimates(work, sheet)
            jobs = work.jobs(on, sheet)
        if jobs and found is None:
            runner.lanes(1)  # waits for a worker, whose threads and memory then shape the plan
            jobs = work.jobs(on := routes.machine(runner.resources(), limit), sheet)

        def deliver(job: Job, pieces: list[Piece]) -> None:
            for piece in pieces:
                put(piece)
                failures.extend([piece.reason] if piece.reason else [])
            progress.finish(job.method.family.name, job.seconds)

        notes = remarks.iterative_notes(work, jobs)
        if notes:
            put(Piece({}, None, np.zeros((), np.int8), notes=notes))
        progress.start(sum(job.seconds for job in jobs))
        engine.run(work, jobs, runner, on, deliver)
    results = _results(
        work, sheet, {**schema.attrs, **to.attrs, **notes, "failures": failures[-REASONS:]}
    )
    remarks.warn_of_doubts(results)
    if failures:
        raise SweepError(failures, results)
    return results


def _results(work: Work, sheet: Sheet, attrs: dict[str, Any]) -> xr.Dataset:
    arrays: dict[str, Array] = {}
    for name, field in sheet.schema.fields.items():
        arrays[name] = sheet.arrays[name]
        arrays[name][~work.requested(field.dims)] = field.fill
    return dataset(sheet.schema, arrays, attrs)
