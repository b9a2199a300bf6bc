"""One run, from the first check to the last write."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from ..blocks.runner import Runner
from ..numerics.cautions import DOUBTFUL_DISPERSION, TheoryWarning
from ..store import opening
from ..store.grid import Array, Schema, Status, is_done
from ..store.layout import Group
from ..store.location import Location
from ..store.sheet import REASONS, Piece, Sheet, Writer
from . import engine, plan, routes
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


def _review(group: Group, sheet: Sheet, name: str) -> None:
    """Forget reasons whose failures are mended, and point out holes beyond this run's grid."""
    names = [
        k for k, member in group.members.items() if "flag_meanings" in member.get("attributes", {})
    ]
    whole = all(
        len(values) == len(sheet.schema.axes.get(dim, ())) for dim, values in group.axes.items()
    )
    holes = failed = 0

    def stored(key: str) -> Array:
        if whole and key in sheet.arrays:
            return sheet.arrays[key]
        return group.read(key, group.field(key), group.axes)

    for key in names:
        status, inside = stored(key), sheet.arrays.get(key, np.ones(0))
        failed += int(((status > 0) & ~is_done(status)).sum())
        lacking = status == Status.MISSING
        for other in set(group.members) - set(names):
            if group.field(other).dims == group.field(key).dims:
                lacking |= (status == Status.EXACT) & np.isnan(stored(other))
        holes += int(lacking.sum()) - int((inside == Status.MISSING).sum())
    if not failed and group.attrs.get("failures"):
        group.attrs["failures"] = []
        group.commit()
    if holes:
        warnings.warn(
            f"{name} has {holes:,} missing cells that this run did not ask for. They are NaN, "
            "and a mean over seeds skips them. Run the whole grid to fill them.",
            stacklevel=2,
        )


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
        _review(group, sheet, to.place.name)


def _iterative_notes(work: Work, jobs: Sequence[Job]) -> dict[str, str]:
    iterated = {job.method.family.name for job in jobs if job.route.name == "iterative"}
    names = [
        v.name for key in sorted(iterated) for v in work.families[key].variables if not v.iterative
    ]
    reason = (
        f"Missing where the status is iterative: {', '.join(names)}. That takes the full "
        "eigendecomposition, which a run with method='dense' and enough memory adds."
    )
    notes = {"left_missing": reason} if names else {}
    return notes | ({"iterative": repr(work.methods[0].options)} if iterated else {})


def _warn_of_estimates(work: Work, sheet: Sheet) -> None:
    """Stored cells never change, even for a run that asks for better ones."""
    method, before = work.methods[0], sheet.stored_attrs.get("iterative")
    if before and (method.solver == "dense" or before != repr(method.options)):
        statuses = (sheet.arrays[f.status] for f in work.families.values() if f.status)
        if count := sum(int((status == Status.ITERATIVE).sum()) for status in statuses):
            warnings.warn(
                f"{count:,} cells are in the store already, from {before}, and keep their "
                "values. For better ones, use another store.",
                stacklevel=5,
            )


def execute(
    work: Work, schema: Schema, to: Destination, runner: Runner, progress: Progress, limit: Any
) -> xr.Dataset:
    failures: list[str] = []
    with ExitStack() as stack:
        stack.callback(progress.close)
        stack.callback(runner.close)
        _check_room(schema)
        if runner.resources() is None and limit is None:
            runner.lanes(1)  # without a worker or a limit there is nothing to plan for
        on = routes.machine(runner.resources(), limit)
        try:
            jobs = work.jobs(on, None)
        except routes.MemoryRefusal:  # before the store is touched, unless it has those cells
            if to.overwrite or (have := to.stored(schema)) is None:
                raise
            jobs = work.jobs(on, have)
        sheet, put = stack.enter_context(_sink(schema, to, runner))
        if sheet.stored_attrs:
            _warn_of_estimates(work, sheet)
            jobs = work.jobs(on, sheet)

        def deliver(job: Job, pieces: list[Piece]) -> None:
            for piece in pieces:
                put(piece)
                failures.extend([piece.reason] if piece.reason else [])
            progress.finish(job.method.family.name, job.seconds)

        notes = _iterative_notes(work, jobs)
        if notes:
            put(Piece({}, None, np.zeros((), np.int8), notes=notes))
        progress.start(sum(job.seconds for job in jobs))
        engine.run(work, jobs, runner, on, deliver)
    results = _results(
        work, sheet, {**schema.attrs, **to.attrs, **notes, "failures": failures[-REASONS:]}
    )
    if failures:
        raise SweepError(failures, results)
    return results


def _results(work: Work, sheet: Sheet, attrs: dict[str, Any]) -> xr.Dataset:
    arrays: dict[str, Array] = {}
    for name, field in sheet.schema.fields.items():
        arrays[name] = sheet.arrays[name]
        arrays[name][~work.requested(field.dims)] = field.fill
    results = dataset(sheet.schema, arrays, attrs)
    if "dispersion" in results and (doubtful := results.dispersion > DOUBTFUL_DISPERSION).any():
        warnings.warn(_doubts(results.dispersion, doubtful), TheoryWarning, stacklevel=5)
    return results


def _doubts(dispersion: xr.DataArray, doubtful: xr.DataArray) -> str:
    places = []
    for label in doubtful["sigma"].values:
        cells = doubtful.sel(sigma=label)
        ranges = []
        for dim in cells.dims if cells.any() else ():
            hit = cells[dim].values[cells.any([d for d in cells.dims if d != dim]).values]
            ranges.append(f"{dim}={hit[0]:g}" + (f"..{hit[-1]:g}" if len(hit) > 1 else ""))
        places += [f"{label} at {', '.join(ranges)}"] if ranges else []
    return (
        f"The theory is in doubt in {int(doubtful.sum()):,} cells, where dispersion is above "
        f"{DOUBTFUL_DISPERSION} (up to {float(dispersion.max()):.2g}): {'; '.join(places)}. "
        "Trust the simulation there, or raise n or gamma."
    )
