"""What a run tells its user about the results: holes, estimates and doubts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...cautions import caution, warn
from ...solvers.base import Job
from ...store import requests
from ...store.buffer import Buffer
from ...store.grid import IS_EXACT, OUTDATED, Array, Status, is_done, positions
from ...store.layout import Group
from ...store.location import Location
from .. import doubt, estimates, families
from ..specification import Specification


def review(group: Group, buffer: Buffer, place: Location) -> None:
    """Forget reasons whose failures are mended, and point out holes beyond this run's grid."""
    names = [name for name in group.members if group.field(name).is_status]
    owed = {name for name in group.members if group.field(name).dtype == "float64"}
    owed -= families.optional_names() | {name for name in owed if name.endswith(OUTDATED)}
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
            "NaN, and a mean over seeds skips them. Run the whole grid to fill them."
        )


def _places(jobs: Sequence[Job], *, exact: bool) -> set[tuple[Any, ...]]:
    """The family and the grid position of each cell that goes to an exact solver, or to another."""
    found: set[tuple[Any, ...]] = set()
    for job in (job for job in jobs if job.solver.exact == exact):
        for region in job.regions:
            box = list(region.positions.values())
            index = np.nonzero(region.wanted.reshape([len(side) for side in box]))
            columns = (side[some].tolist() for side, some in zip(box, index, strict=True))
            found |= {(job.family, *place) for place in zip(*columns, strict=True)}
    return found


def _warn_of_lost_exactness(before: Sequence[Job], estimated: set[tuple[Any, ...]]) -> None:
    if estimated and (count := len(estimated & _places(before, exact=True))):
        warn(
            f"{count:,} cells that were planned as exact become estimates, since the cluster's "
            "workers at the time lack the memory. To be refused instead, use method='dense'."
        )


def warn_of_new_estimates(before: Sequence[Job], after: Sequence[Job]) -> None:
    """When a new plan, for smaller workers, estimates what the last would have computed."""
    _warn_of_lost_exactness(before, _places(after, exact=False))


def warn_of_unplanned_estimates(
    spec: Specification, jobs: Sequence[Job], results: xr.Dataset
) -> None:
    """The same afterwards, for a run that was steered elsewhere."""
    estimated = {
        (family.name, *place)
        for family in spec.families
        if family.status
        for place in np.argwhere(results[family.status].values == Status.ITERATIVE).tolist()
    }
    _warn_of_lost_exactness(jobs, estimated)


def warn_of_estimates(spec: Specification, buffer: Buffer) -> None:
    """Stored cells never change, even for a run that asks for better ones."""
    if not estimates.other_routes(spec, attrs := buffer.stored_attrs):
        return
    statuses = (buffer.arrays[f.status] for f in spec.families if f.status)
    if count := sum(int((status == Status.ITERATIVE).sum()) for status in statuses):
        closed = " They gain no other estimates." * estimates.would_disagree(spec, attrs)
        warn(
            f"{count:,} cells are in the store already, from {estimates.sources(attrs)}, and keep "
            f"their values.{closed} For this sweep's own, use another store."
        )


def warn_of_mixing(spec: Specification, jobs: Sequence[Job], buffer: Buffer) -> None:
    """When estimates are about to join exact values in one cell."""
    count = 0
    for job in (job for job in jobs if not job.solver.exact):
        status = buffer.arrays[str(spec.family(job.family).status)]
        for region in job.regions:
            is_exact = status[np.ix_(*region.positions.values())] == Status.EXACT
            count += int((is_exact.reshape(region.wanted.shape) & region.wanted).sum())
    if count:
        warn(
            f"{count:,} exact cells gain estimated variables, which agree with the exact ones only "
            f"roughly.\nTheir status becomes iterative, and NAME{IS_EXACT} marks each exact value. "
            "To keep them all exact, use method='dense'."
        )


def warn_of_doubts(results: xr.Dataset, by_the_solvers: Array | None) -> None:
    """The solvers judge every cell that they compute, whichever variables were requested."""
    status = "status" if "population" in results.coords else "theory_status"
    if status not in results:
        return
    marks = doubt.judge(results).marks
    if by_the_solvers is not None:
        theirs = results[status].copy(data=by_the_solvers)
        marks = theirs if marks is None else marks | theirs
    if marks is not None and marks.any():
        caution(doubt.message(marks, forecast=doubt.is_forecast(results)))
