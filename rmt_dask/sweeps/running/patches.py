"""From a solver's result to a patch of the grid, with a status for each cell."""

import numpy as np

from ...solvers.base import Job, Region, Result
from ...store.buffer import Patch
from ...store.grid import Status, is_done
from ..specification import Specification


def _place(spec: Specification, region: Region) -> str:
    fixed = (dim for dim in region.positions if dim not in region.dims)
    return ", ".join(f"{dim}={spec.axes[dim][region.positions[dim][0]]}" for dim in fixed)


def patch(spec: Specification, job: Job, region: Region, result: Result) -> Patch:
    """Put a result's quantities under the names of their variables. A NaN fails its cell."""
    work, reason = spec.work(job.work), result.reason
    shape = [len(index) for index in region.positions.values()]
    variables = [v for v in work.variables if v.quantity in job.request.quantities]
    good, bad = Status.EXACT, Status.FAILED
    if result.values and not job.solver.exact:
        good, bad = Status.ITERATIVE, Status.UNCONVERGED
    elif result.values and job.solver.iterates:
        bad = Status.UNCONVERGED
    status = (region.wanted * np.where(result.solved, good, bad)).astype(np.int8).reshape(shape)

    values = {}
    for variable in variables if result.values else ():
        found = np.broadcast_to(result.values[variable.quantity], region.wanted.shape)
        values[variable.name] = found.reshape(shape)
        lost = np.isnan(values[variable.name]) & is_done(status)
        if lost.any():
            is_users = variable.measure is not None and variable.measure.own is not None
            cure = "mend the metric" if is_users else "rescale the data"
            status[lost], reason = Status.FAILED, f"{variable.name} came out as NaN; {cure}"

    failed = int(((status > 0) & ~is_done(status)).sum())
    return Patch(
        box=region.positions,
        status=status,
        status_name=work.status,
        values=values,
        reason=f"{work.name} at {_place(spec, region)} ({failed} cells): {reason}"
        if failed
        else None,
        accuracies={v.name: v.accuracy_of for v in variables if v.accuracy_of},
    )
