"""From a solver's result to a patch of the grid, with a status for each cell."""

import numpy as np

from ...solvers.base import Job, Region, Result
from ...store.buffer import Patch
from ...store.grid import Array, Status, is_done
from ..specification import Specification


def _place(spec: Specification, region: Region, failed: Array) -> str:
    """Name the first failed cell's place on all axes but the inner ones."""
    first = zip(region.positions.items(), np.argwhere(failed)[0], strict=True)
    values = {dim: spec.axes[dim][positions[index]] for (dim, positions), index in first}
    return ", ".join(f"{dim}={value}" for dim, value in values.items() if dim not in region.dims)


def patch(spec: Specification, job: Job, region: Region, result: Result) -> Patch:
    """Put a result's quantities under the names of their variables. A NaN fails its cell."""
    work, reason = spec.work(job.work), result.reason
    wanted, box = region.cells, region.wanted.shape
    if len(region.seeds) > 1:
        box = (*box, len(region.seeds))

    def over_the_grid(found: Array | bool) -> Array:
        return np.broadcast_to(found, box).reshape(wanted.shape)

    variables = [v for v in work.variables if v.quantity in job.request.quantities]
    good, bad = Status.EXACT, Status.FAILED
    if result.values and not job.solver.exact:
        good, bad = Status.ITERATIVE, Status.UNCONVERGED
    elif result.values and job.solver.iterates:
        bad = Status.UNCONVERGED
    status = (wanted * np.where(over_the_grid(result.solved), good, bad)).astype(np.int8)

    values = {}
    for variable in variables if result.values else ():
        values[variable.name] = over_the_grid(result.values[variable.quantity])
        lost = np.isnan(values[variable.name]) & is_done(status)
        if lost.any():
            is_users = variable.measure is not None and variable.measure.own is not None
            cure = "mend the metric" if is_users else "rescale the data"
            status[lost], reason = Status.FAILED, f"{variable.name} came out as NaN; {cure}"

    failed, failure = (status > 0) & ~is_done(status), None
    if failed.any():
        failure = f"{work.name} at {_place(spec, region, failed)} ({failed.sum()} cells): {reason}"
    return Patch(
        box=region.positions,
        status=status,
        status_name=work.status,
        values=values,
        reason=failure,
        accuracies={v.name: v.accuracy_of for v in variables if v.accuracy_of},
    )
