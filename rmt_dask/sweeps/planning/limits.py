"""What no plan may pass. These checks are quick, and come before anything large is made."""

import math
from collections.abc import Sequence

import numpy as np
from dask.utils import format_bytes

from ... import checks
from ...execution.resources import ENTRY
from ...models import ratios
from .. import schema
from ..axes import derived_dims
from ..specification import Specification
from ..study import Work
from .routing import MemoryRefusal

MAX_DIMENSION = 10**7  # of generated samples
MAX_JOBS = 2 * 10**6  # beyond which the plan itself would fill the client
_JOB_BYTES = 3000  # of the objects that describe one
_MERGING_COPIES = 6  # a result, its patch, and the temporaries that compare it with the buffer
_RESULT_COPIES = 2.25  # the buffer, its marks of change, and the temporaries of reading and judging


def _requested(spec: Specification, work: Work, dims: Sequence[str]) -> int:
    """Count the points on some axes that hold a requested cell, without making their array."""
    if spec.mask_of(work) is None:
        return math.prod(len(spec.axes[dim]) for dim in dims)
    cells = spec.requested(dims, work)
    varying = tuple(slice(None) if stride else slice(1) for stride in cells.strides)
    return int(np.count_nonzero(cells[varying])) * (cells.size // cells[varying].size)


def jobs(spec: Specification) -> int:
    """Count the regions: one for each model at each point of the axes that are not inner."""
    return sum(
        _requested(
            spec,
            work,
            [dim for dim in work.dims(spec.axes) if dim not in work.region_dims(spec.axes)],
        )
        for work in spec.works
    )


def cells(spec: Specification) -> int:
    return sum(_requested(spec, f, f.dims(spec.axes)) for f in spec.works if f.status)


def _merging_bytes(spec: Specification) -> int:
    """Count what one region's predictions take on their way into the buffer. Errors take little."""
    within = math.prod(map(len, spec.axes_within_cells.values()))
    regions = (
        math.prod(len(spec.axes[dim]) for dim in work.region_dims(spec.axes))
        for work in spec.works
        if any(row.of_each_sample for row in work.variables)
    )
    return _MERGING_COPIES * ENTRY * within * max(regions, default=0)


def _run_bytes(spec: Specification) -> int:
    """Count what a run adds to the process that steers it: results, coordinates and the plan."""
    derived = derived_dims(spec.axes).values()
    coordinates = sum(math.prod(len(spec.axes[dim]) for dim in dims) for dims in derived)
    results = _RESULT_COPIES * schema.size_in_bytes(schema.of(spec)) + ENTRY * coordinates
    return int(results) + _merging_bytes(spec) + _JOB_BYTES * jobs(spec)


def client_bytes(spec: Specification) -> int:
    """Count all that the steering process holds: the run's own bytes, and the samples."""
    return _run_bytes(spec) + spec.data_spec.source.bytes_in_memory()


def check_sizes(spec: Specification) -> None:
    source, p = spec.data_spec.source, spec.dimensions[-1]
    checks.size("test_size", spec.axes.get("test_size", [source.test_size or 1])[-1])
    if source.dimension is None and p > MAX_DIMENSION:
        raise ValueError(
            f"p={p:,} is past the limit of {MAX_DIMENSION:,} for generated samples. Lower it."
        )
    if any(work.is_seeded for work in spec.works):
        if "n" in spec.axes:
            widest = spec.axes["n"][spec.requested(["n"])].max(initial=1)
        else:
            widths = ratios.size_at(spec.axes["n_over_T"][:, None], spec.axes["T"])
            widest = widths[spec.requested(["n_over_T", "T"])].max(initial=1)
        checks.size("n", widest, " for a simulation. The theory alone, with seed=(), has none")


def check(spec: Specification, client_memory: int) -> None:
    check_sizes(spec)
    if (count := jobs(spec)) > MAX_JOBS:
        raise ValueError(
            f"The sweep has {count:,} jobs, past the limit of {MAX_JOBS:,}. Each activation, p, T, "
            "seed and data seed makes one. Use fewer, or run the grid in parts."
        )
    if (size := _run_bytes(spec)) > client_memory:
        raise MemoryRefusal(
            f"The results take {format_bytes(size)} in this process, past its limit of "
            f"{format_bytes(client_memory)}. Run the grid in parts, or choose fewer variables."
        )
