"""Define the types of our arrays, and the small operations that every layer uses."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np
import numpy.typing as npt

from .devices.array import DeviceArray, resident, sent
from .devices.base import Device

Array: TypeAlias = npt.NDArray[Any]  # or a ``DeviceArray``, where ``devices/`` allows one
Rows: TypeAlias = tuple[Array, Array]  # some samples: X and Y
Values: TypeAlias = dict[str, Array]  # results by name
_Name = TypeVar("_Name")
EPS = float(np.finfo(np.float64).eps)
_CACHED_ENTRIES = 2**15  # that stay in a core's cache, with their temporaries
_DEVICE_ENTRIES = 2**22  # that keep a GPU busy for longer than it takes to start an operation


def is_on_a_device(x: object) -> bool:
    return isinstance(x, DeviceArray)


def as_array(x: Any) -> Array:
    """Do as ``np.asarray``, but leave an array on its device."""
    return cast(Array, x) if isinstance(x, DeviceArray) else np.asarray(x)


def host(x: Any) -> Array:
    """Return NumPy's array, which is fetched if ``x`` is on a device."""
    return x.device.download(x.raw) if isinstance(x, DeviceArray) else np.asarray(x)


def beside(like: Any, x: Array) -> Array:
    """Return ``x`` in the place where ``like`` is."""
    is_elsewhere = isinstance(like, DeviceArray) and not is_on_a_device(x)
    return as_array(sent(like.device, x)) if is_elsewhere else x


def on_device(device: Device | None, samples: Array) -> Array:
    """Return samples on any device, to which each process sends them only once."""
    return samples if device is None else as_array(resident(device, samples))


def contiguous(x: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """Return ``x`` in C's order, which matters only on the host."""
    if is_on_a_device(x):
        return x.astype(dtype or x.dtype, copy=False)
    return np.ascontiguousarray(x, dtype)


def panel_entries(x: Array) -> int:
    """Return how many entries of ``x`` a formula should take at a time."""
    return _DEVICE_ENTRIES if is_on_a_device(x) else _CACHED_ENTRIES


class KernelFunction(Protocol):
    """The mathematics needs this much of a kernel. ``label`` names the kernel in messages."""

    @property
    def label(self) -> str: ...

    @property
    def affine(self) -> bool:
        """Tell whether the kernel is positive definite only beside an unpenalised affine term."""

    def matrix(self, A: Array, B: Array | None = None) -> Array:
        """Return the kernel between the rows of A and those of B, by default A."""

    def diagonal(self, A: Array) -> Array:
        """Return the kernel between each row of A and itself."""

    def root(self, A: Array) -> Array | None:
        """Return R with RRᵀ = ``matrix(A)``, if one is known that is about as wide as A."""


def predict(design: Array, coefficients: Array) -> Array:
    """Multiply (rows, m) by (m, k, d), as one matrix product in the precision of ``design``."""
    columns = coefficients.reshape(len(coefficients), -1)
    if design.dtype == np.float32:
        scales = np.abs(columns).max(axis=0, initial=np.finfo(np.float64).tiny)  # into its range
        flat: Array = design @ (columns / scales).astype(np.float32) * scales
    else:
        flat = design @ columns
    return flat.reshape(len(design), *coefficients.shape[1:])


def squared_error(predictions: Array, Y: Array) -> Array:
    """Sum each model's squared errors over rows and outputs, from (rows, models, d) predictions."""
    residuals = predictions - Y[:, None, :]
    return as_array(np.einsum("ikd,ikd->k", residuals, residuals))


def added(a: dict[_Name, Array], b: dict[_Name, Array]) -> dict[_Name, Array]:
    """Return the sums of values with the same name.

    A name that one side lacks counts as zero there.
    """
    return {**a, **b, **{name: a[name] + b[name] for name in a.keys() & b.keys()}}


def concatenated(each: Sequence[dict[_Name, Array]]) -> dict[_Name, Array]:
    """Join the values of the same name along their first axis."""
    if len(each) == 1:
        return each[0]
    return {name: np.concatenate([one[name] for one in each]) for name in each[0]}


def joined(*rows: Rows) -> Rows:
    """Return consecutive samples in one piece."""
    if len(rows) == 1:
        return rows[0]
    return np.concatenate([X for X, _ in rows]), np.concatenate([Y for _, Y in rows])


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Return consecutive slices of at most ``size`` that cover [start, stop)."""
    size = max(size, 1)
    return [slice(low, min(low + size, stop)) for low in range(start, stop, size)]


def consecutive(sizes: Iterable[int]) -> list[slice]:
    """Return slices of these sizes that follow each other from 0."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def covariances(u: Array, weights: Array) -> Array:
    """Return uᵀ diag(w) u for each column w of ``weights``: (columns, d, d)."""
    return as_array((weights.T[:, None, :] * u.T) @ u)


def filtered(basis: Array, gains: Array, coordinates: Array) -> Array:
    """Return basis · diag(gain) · coordinates for each column of ``gains``: (rows, gains, d)."""
    if not len(gains):
        return np.zeros((len(basis), gains.shape[1], coordinates.shape[1]), like=basis)
    gains = beside(basis, gains)
    return predict(basis, gains[:, :, None] * coordinates[:, None, :])
