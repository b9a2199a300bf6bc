"""A precomputed kernel matrix as a data set.

Each sample is its position in the matrix, followed by its row. So the matrix is split, sent and
hashed as any table is, and ``models.kernels.PRECOMPUTED`` only has to pick columns.
"""

import math
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from .. import checks
from ..linalg import routines
from ..linalg.arrays import spans
from . import containers
from .data import Data, data_spec_of
from .report import warn
from .sources.table import Table
from .specification import DataSpecification
from .tables.in_memory import from_arrays

_ROUNDING = 1e-6  # of the largest entry or eigenvalue. A matrix from float32 may be off by so much.
_DOUBLE_ROUNDING = 1e-9  # above which a float64 matrix draws a warning
_CHECKED_SIDE = 8192  # of the largest matrix whose definiteness is checked as a whole
_ROWS = 1024  # that are compared with their columns at a time


def _check_symmetry(K: Any) -> None:
    if isinstance(K, da.Array):
        gap, largest = dask.compute(abs(K - K.T).max(), abs(K).max())
    else:
        gap = max(np.abs(K[rows] - K[:, rows].T).max() for rows in spans(0, len(K), _ROWS))
        largest = max(K.max(), -K.min())
    if not np.isfinite(gap):
        raise ValueError("K has NaN or infinite entries. Give finite numbers.")
    if gap > _ROUNDING * largest:
        raise ValueError(
            f"K is not symmetric: K[i, j] and K[j, i] differ by up to {gap:.3g}, which is "
            f"{gap / largest:.2g} of its largest entry. If that is rounding, give (K + K.T) / 2."
        )


def _submatrices(side: int) -> Iterator[slice]:
    """Yield the rows of principal submatrices: all at once, or else in runs and strides."""
    count = math.ceil(side / _CHECKED_SIDE)
    yield from spans(0, side, math.ceil(side / count))
    if count > 1:
        yield from (slice(start, side, count) for start in range(count))


def _check_definiteness(K: Any) -> None:
    harmless = _ROUNDING if K.dtype == np.float32 else _DOUBLE_ROUNDING
    for rows in _submatrices(len(K)):
        part = np.asarray(K[rows][:, rows], np.float64)
        shifted = np.array(part, order="F")
        # Each of these is at most the largest eigenvalue.
        shifted[np.diag_indices(len(part))] += harmless * max(part.max(), part.sum() / len(part))
        if routines.cholesky(shifted):
            continue
        least, largest = routines.eigenvalues(part)[[0, -1]]
        if least < -_ROUNDING * largest:
            whose = "its" if len(part) == len(K) else f"on {len(part):,} of its samples, the"
            raise ValueError(
                f"K is not positive semi-definite: {whose} eigenvalues run from {least:.3g} to "
                f"{largest:.3g}. Give a valid kernel, or add {-least:.3g} or more to its diagonal."
            )
        if least < -harmless * largest:
            warn(
                f"K has the eigenvalue {least:.3g}, which counts as rounding beside {largest:.3g}. "
                f"Errors at ridges near {-least:.3g} or below will be wrong."
            )


def _with_positions(K: Any) -> Any:
    positions = np.arange(len(K), dtype=K.dtype)[:, None]
    if isinstance(K, da.Array):
        first = da.from_array(positions, chunks=(K.chunks[0], 1))
        return da.concatenate([first, K], axis=1).rechunk(
            {0: "auto", 1: -1}, block_size_limit="16MiB"
        )
    return np.hstack([positions, K])


def from_kernel(
    K: Any,
    y: Any,
    *,
    test_size: float | None = None,
    task: str | None = None,
    data_seed: int | None = 0,
    groups: Any = None,
    order: Any = None,
    stratify: bool = True,
) -> Data:
    """Use a precomputed kernel matrix, such as a neural tangent kernel.

    Sweeps take it under the label ``"precomputed"``: ``KernelSweep`` as the kernel, and ``Sweep``
    with ``seed=()`` as Φ. Neither the matrix nor the targets are centred or scaled.

    Parameters
    ----------
    K : array-like of shape (samples, samples)
        The matrix over all samples, those for testing included. A Dask or Zarr array stays lazy,
        but is read here to be checked.
    y : array-like of shape (samples,) or (samples, outputs)
        The targets: numbers, or class labels.
    test_size : int or float, optional
        A count or a fraction of the samples to test on. By default a quarter.
    task : {"regression", "classification"}, optional
        By default inferred from y, as in ``from_arrays``.
    data_seed : int or None, default 0
        Shuffles the samples. None keeps their order, and tests on the last ones.
    groups, order : array-like, optional
        Each sample's group or time, as in ``from_arrays``.
    stratify : bool, default True
        Keep the classes' proportions in the test set and in every prefix.

    Returns
    -------
    Data
        Its p is the side of K. ``load`` gives the kernel between each set and the training set.

    Raises
    ------
    ValueError
        If K is not symmetric, or not positive semi-definite, beyond 1e-6 of its size. Above a side
        of 8,192, the second is checked on submatrices here, and on the training samples in a run.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> x = np.linspace(0, 6, 50)
    >>> data = rmt.datasets.from_kernel(np.exp(-np.subtract.outer(x, x) ** 2), np.sin(x))
    >>> rmt.KernelSweep(data, "precomputed", 1e-6).run(progress=False).test_mse.item() < 1e-4
    True
    """
    opened = containers.opened("K", K)
    matrix = (
        opened.values if isinstance(opened.values, da.Array) else containers.plain(opened.values)
    )
    checks.table("K", matrix)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"K has shape {matrix.shape}. Give the square matrix over all samples, those for "
            "testing included."
        )
    if opened.rows is not None and opened.columns is not None:
        rows, columns = opened.rows, opened.columns
        if not rows.equals(columns) and set(rows) == set(columns):
            raise ValueError("K has its columns in another order than its rows. Reorder them.")
    matrix = matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False)
    with np.errstate(invalid="ignore"):
        _check_symmetry(matrix)
    _check_definiteness(matrix)
    # The targets and the split are those of any table. The row numbers stand for its inputs.
    labelled = xr.DataArray(np.arange(len(matrix))[:, None], dims=("sample", "input"))
    options = {"test_size": test_size, "task": task, "groups": groups, "order": order}
    if opened.rows is not None:
        labelled = labelled.assign_coords(sample=opened.rows.to_numpy())
    plain = from_arrays(labelled, y, data_seed=data_seed, stratify=stratify, **options)
    table = data_spec_of(plain).source
    assert isinstance(table, Table)
    kernel = table.as_kernel(_with_positions(matrix))
    kernel.keep_copies_together(data_seed)
    return Data(DataSpecification("kernel", kernel, "none", "random", data_seed))
