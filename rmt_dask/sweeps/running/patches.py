"""From a solver's result to a patch of the grid, with a status for each cell."""

import numpy as np

from ...linalg.arrays import consecutive
from ...solvers.base import Job, Region, Result
from ...store.buffer import Patch
from ...store.grid import Array, Status, is_done
from ..specification import Specification


def _place(spec: Specification, region: Region, failed: Array) -> str:
    """Name the first failed cell's place on all axes but the inner ones."""
    first = zip(region.positions.items(), np.argwhere(failed)[0], strict=True)
    values = {dim: spec.axes[dim][positions[index]] for (dim, positions), index in first}
    return ", ".join(f"{dim}={value}" for dim, value in values.items() if dim not in region.dims)


def _sample_rows(spec: Specification, region: Region) -> Array:
    """Return the source's row for each test set and sample, and −1 beyond the end of a set."""
    source = spec.data_spec.source
    order = source.test_order(region.data_seed)
    rows = np.full((len(source.tests) or 1, len(spec.axes_within_cells["sample"])), -1)
    for own, some in zip(rows, consecutive(source.tests.values() or [len(order)]), strict=True):
        own[: some.stop - some.start] = order[some]
    return rows


def _on_the_grid(region: Region, found: Array | bool, *, for_each_test: bool) -> Array:
    """Spread an array over the region's cells. It has the axes that ``Result`` describes."""
    box = region.wanted.shape
    seeds = (len(region.seeds),) if len(region.seeds) > 1 else ()
    if "test" in region.positions:
        if not for_each_test:
            found = np.expand_dims(np.broadcast_to(found, box + seeds), len(box))
        box += (len(region.positions["test"]),)
    return np.broadcast_to(found, box + seeds).reshape(region.cells.shape)


def _predictions(spec: Specification, region: Region, found: Array) -> tuple[Array, Array]:
    """Give each cell its (sample, output) array. Also mark the cells where that has a NaN."""
    rows, cells = _sample_rows(spec, region), region.cells.shape
    found = found.reshape(region.wanted.size, -1, spec.data_spec.source.outputs, len(region.seeds))
    # From (box, test, sample, output, seed) to the order of the grid.
    arranged, is_sample = np.moveaxis(found[:, rows], -1, 2), (rows >= 0)[:, None, :, None]
    is_lost = np.asarray((np.isnan(arranged) & is_sample).any(axis=(-2, -1)))
    np.copyto(arranged, np.nan, where=~is_sample)
    return arranged.reshape(*cells, *arranged.shape[-2:]), is_lost.reshape(cells)


def patch(spec: Specification, job: Job, region: Region, result: Result) -> Patch:
    """Put a result's quantities under the names of their variables. A NaN fails its cell."""
    work, reason = spec.work(job.work), result.reason
    variables = [v for v in work.variables if v.quantity in job.request.quantities]
    good, bad = Status.EXACT, Status.FAILED
    if result.values and not job.solver.exact:
        good, bad = Status.ITERATIVE, Status.UNCONVERGED
    elif result.values and job.solver.iterates:
        bad = Status.UNCONVERGED
    solved = _on_the_grid(region, result.solved, for_each_test=False)
    wanted = region.cells
    # A solver serves every test set, even one that a mask leaves out.
    if "test" in region.positions:
        wanted = wanted & spec.requested(list(region.positions))[np.ix_(*region.positions.values())]
    status = (wanted * np.where(solved, good, bad)).astype(np.int8)

    values = {}
    for variable in variables if result.values else ():
        found = result.values[variable.quantity]
        if variable.of_each_sample:
            found, lost = _predictions(spec, region, found)
        else:
            found = _on_the_grid(region, found, for_each_test=variable.without != "test")
            lost = np.isnan(found)
        values[variable.name], lost = found, lost & is_done(status)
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
