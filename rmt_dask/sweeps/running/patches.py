"""From a solver's result to a patch of the grid, with a status for each cell."""

import numpy as np

from ...solvers.base import DOUBT, Job, Region, Result
from ...store.buffer import Patch
from ...store.grid import Status, is_done
from ..specification import Specification


def _place(spec: Specification, region: Region) -> str:
    fixed = (dim for dim in region.positions if dim not in region.dims)
    return ", ".join(f"{dim}={spec.axes[dim][region.positions[dim][0]]}" for dim in fixed)


def patch(spec: Specification, job: Job, region: Region, result: Result) -> Patch:
    family, reason = spec.family(job.family), result.reason
    shape = [len(index) for index in region.positions.values()]
    variables = [v for v in family.variables if v.quantity in job.request.quantities]
    values = {
        v.name: np.broadcast_to(result.values[v.quantity], region.wanted.shape).reshape(shape)
        for v in variables
        if result.values
    }
    good, bad = Status.EXACT, Status.FAILED
    if values and not job.solver.exact:
        good, bad = Status.ITERATIVE, Status.UNCONVERGED
    elif values and job.solver.iterates:
        bad = Status.UNCONVERGED
    status = (region.wanted * np.where(result.solved, good, bad)).astype(np.int8).reshape(shape)
    cures = {v.name: "mend the metric" for v in variables if v.measure and v.measure.own}
    for name, array in values.items():
        if (lost := np.isnan(array) & is_done(status)).any():
            cure = cures.get(name, "rescale the data")
            status[lost], reason = Status.FAILED, f"{name} came out as NaN; {cure}"
    doubts = result.values.get(DOUBT)
    failed = int(((status > 0) & ~is_done(status)).sum())
    return Patch(
        box=region.positions,
        status=status,
        status_name=family.status,
        values=values,
        reason=f"{family.name} at {_place(spec, region)} ({failed} cells): {reason}"
        if failed
        else None,
        doubts=doubts
        if doubts is None
        else (doubts & region.wanted).reshape(shape) & is_done(status),
        accuracies={v.name: v.accuracy_of for v in variables if v.accuracy_of},
    )
