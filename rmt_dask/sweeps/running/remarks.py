"""What a run tells its user about the results: holes and estimates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...cautions import warn
from ...solvers.base import Job
from ...store import requests
from ...store.access.location import Location
from ...store.buffer import Buffer
from ...store.grid import IS_EXACT, OUTDATED, Array, Status, is_done, positions
from ...store.layout import Group
from .. import estimates
from ..specification import Specification
from ..study import Study

_SMALLER_WORKERS = (
    "that were planned as exact become estimates, since the cluster's workers at the time lack the "
    "memory."
)
_SMALL_DEVICE = (
    "become estimates, since the device has less memory than the host. Without the device they are "
    "exact."
)


def review(study: Study, group: Group, buffer: Buffer, place: Location) -> None:
    """Forget reasons whose failures are mended, and point out holes beyond this run's grid."""
    names = [name for name in group.members if group.field(name).is_status]
    optional = {variable.name for variable in study.variables if variable.by_default != "always"}
    owed = {name for name in group.members if group.field(name).has_status}
    owed -= optional | {name for name in owed if name.endswith(OUTDATED)}
    whole = all(
        len(values) == len(buffer.schema.axes.get(dim, ())) for dim, values in group.axes.items()
    )
    asked, holes, failed = requests.read(place), 0, 0

    def stored(key: str) -> Array:
        if whole and key in buffer.arrays:
            return buffer.arrays[key]
        return group.read(key, group.field(key), group.axes)

    for key in names:
        status = stored(key)
        failed += int(((status > 0) & ~is_done(status)).sum())
        lacking = status == Status.MISSING
        for other in owed:
            if group.field(other).dims == group.field(key).dims:
                lacking |= (status == Status.EXACT) & np.isnan(stored(other))
        lacking &= ~requests.left_out(asked, key, group.axes, group.field(key).dims)
        if key in buffer.arrays:  # of this run's own cells, only a missing variable is a hole
            dims = group.field(key).dims
            box = np.ix_(*(positions(group.axes[dim], buffer.schema.axes[dim]) for dim in dims))
            lacking[box] &= status[box] != Status.MISSING
        holes += int(lacking.sum())
    if not failed and group.attrs.get("failures"):
        group.attrs["failures"] = []
        group.commit()
    if holes:
        warn(
            f"{place.name} has {holes:,} missing cells that this run did not ask for. They are "
            "NaN, and a mean over seeds skips them. Run the whole grid to fill them.",
        )


def _places(jobs: Sequence[Job], *, exact: bool) -> set[tuple[Any, ...]]:
    """Return the work and the position of each cell that goes to exact solvers, or to others."""
    found: set[tuple[Any, ...]] = set()
    for job in (job for job in jobs if job.solver.exact == exact):
        for region in job.regions:
            box = list(region.positions.values())
            index = np.nonzero(region.cells)
            columns = (side[some].tolist() for side, some in zip(box, index, strict=True))
            found |= {(job.work, *place) for place in zip(*columns, strict=True)}
    return found


def _warn_of_lost_exactness(
    before: Sequence[Job], estimated: set[tuple[Any, ...]], cause: str = _SMALLER_WORKERS
) -> None:
    count = len(estimated & _places(before, exact=True)) if estimated else 0
    if count:
        warn(f"{count:,} cells {cause} To be refused instead, use method='dense'.")


def warn_of_new_estimates(before: Sequence[Job], after: Sequence[Job]) -> None:
    """Warn if a new plan, for smaller workers, estimates what the last would have computed."""
    _warn_of_lost_exactness(before, _places(after, exact=False))


def warn_of_a_small_device(without_it: Sequence[Job], jobs: Sequence[Job]) -> None:
    """Warn if a device's memory alone makes estimates of some cells."""
    _warn_of_lost_exactness(without_it, _places(jobs, exact=False), _SMALL_DEVICE)


def warn_of_unplanned_estimates(
    spec: Specification, jobs: Sequence[Job], results: xr.Dataset
) -> None:
    """Warn of such estimates afterwards, for a run that was steered elsewhere."""
    estimated = {
        (work.name, *place)
        for work in spec.works
        if work.status
        for place in np.argwhere(results[work.status].values == Status.ITERATIVE).tolist()
    }
    _warn_of_lost_exactness(jobs, estimated)


def warn_of_estimates(spec: Specification, buffer: Buffer) -> None:
    """Warn that stored estimates stay, even for a run that asks for better ones."""
    attrs = buffer.stored_attrs
    if not estimates.other_routes(spec, attrs):
        return
    statuses = (buffer.arrays[f.status] for f in spec.works if f.status)
    if count := sum(int((status == Status.ITERATIVE).sum()) for status in statuses):
        closed = " They gain no other estimates." if estimates.would_disagree(spec, attrs) else ""
        warn(
            f"{count:,} cells are in the store already, from {estimates.sources(attrs)}, and keep "
            f"their values.{closed} For this sweep's own, use another store."
        )


def warn_of_mixing(spec: Specification, jobs: Sequence[Job], buffer: Buffer) -> None:
    """Warn if estimates are about to join exact values in one cell."""
    count = 0
    for job in (job for job in jobs if not job.solver.exact):
        status = buffer.arrays[str(spec.work(job.work).status)]
        for region in job.regions:
            is_exact = status[np.ix_(*region.positions.values())] == Status.EXACT
            count += int((is_exact & region.cells).sum())
    if count:
        warn(
            f"{count:,} exact cells gain estimated variables, which agree with the exact ones only "
            f"roughly.\nTheir status becomes iterative, and NAME{IS_EXACT} marks each exact value. "
            "To keep them all exact, use method='dense'."
        )
