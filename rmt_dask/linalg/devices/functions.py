"""NumPy's functions in the terms of the array API standard, as far as this package uses them.

Each takes the device, and then NumPy's arguments with raw arrays in place of all others. Memory
order means nothing on a device, so ``order=`` is ignored.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .base import Device

Raw = Any  # an array of the device's own library


def _floats_if_boolean(device: Device, x: Raw) -> Raw:
    return device.xp.astype(x, device.xp.float64) if x.dtype == device.xp.bool else x


def _same(name: str) -> Callable[..., Any]:
    """Return the standard's function of this name, which takes the same arguments."""
    return lambda device, *arguments, **options: getattr(device.xp, name)(*arguments, **options)


def _filled(
    value: float, device: Device, shape: Any, dtype: Any = np.float64, order: str = "C"
) -> Raw:
    shape = tuple(map(int, np.atleast_1d(shape)))
    return device.xp.full(shape, value, dtype=device.dtype(dtype), device=device.place)


def _full_like(device: Device, x: Raw, value: float, order: str = "K") -> Raw:
    return device.xp.full_like(x, value)


def _arange(device: Device, stop: int) -> Raw:
    return device.xp.arange(stop, device=device.place)


def _reduced(name: str, device: Device, x: Raw, axis: Any = None, keepdims: bool = False) -> Raw:
    x = x if name in ("any", "all") else _floats_if_boolean(device, x)
    return getattr(device.xp, name)(x, axis=axis, keepdims=keepdims)


def _extreme(
    name: str, device: Device, x: Raw, axis: Any = None, *, initial: Any = None, **options: Any
) -> Raw:
    if initial is None:
        return _reduced(name, device, x, axis, **options)
    if 0 in x.shape:
        return device.xp.full_like(_reduced("sum", device, x, axis, **options), initial)
    bound = {"min" if name == "max" else "max": float(initial)}
    return device.xp.clip(_reduced(name, device, x, axis, **options), **bound)


def _clip(device: Device, x: Raw, low: Any = None, high: Any = None) -> Raw:
    return device.xp.clip(x, *(None if end is None else float(end) for end in (low, high)))


def _where(device: Device, condition: Raw, *choices: Any) -> Raw:
    """Choose between two arrays or numbers. Two numbers give float64."""
    xp = device.xp
    arrays = [one for one in choices if not np.isscalar(one)]
    dtype = xp.result_type(*arrays) if arrays else xp.float64
    both = (
        xp.full((), np.asarray(one).item(), dtype=dtype, device=device.place)
        if np.isscalar(one)
        else one
        for one in choices
    )
    return xp.where(condition, *both)


def _joined(name: str, device: Device, arrays: Sequence[Raw], axis: int = 0) -> Raw:
    return getattr(device.xp, name)(list(arrays), axis=axis)


def _hstack(device: Device, arrays: Sequence[Raw]) -> Raw:
    return _joined("concat", device, arrays, min(arrays[0].ndim - 1, 1))


def _vstack(device: Device, arrays: Sequence[Raw]) -> Raw:
    return _joined("concat", device, [x[None, :] if x.ndim == 1 else x for x in arrays])


def _column_stack(device: Device, arrays: Sequence[Raw]) -> Raw:
    return _joined("concat", device, [x[:, None] if x.ndim == 1 else x for x in arrays], 1)


def _split(device: Device, x: Raw, parts: int, axis: int = 0) -> list[Raw]:
    edges = range(0, x.shape[axis] + 1, x.shape[axis] // parts)
    before = (slice(None),) * axis
    return [x[(*before, slice(*ends), ...)] for ends in itertools.pairwise(edges)]


def _transpose(device: Device, x: Raw, axes: Sequence[int] | None = None) -> Raw:
    return device.xp.permute_dims(x, tuple(reversed(range(x.ndim)) if axes is None else axes))


def _swapaxes(device: Device, x: Raw, first: int, second: int) -> Raw:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return _transpose(device, x, axes)


def _take(device: Device, x: Raw, indices: Raw, axis: int | None = None) -> Raw:
    xp = device.xp
    x, axis = (xp.reshape(x, (-1,)), 0) if axis is None else (x, axis % x.ndim)
    taken = xp.take(x, xp.reshape(indices, (-1,)), axis=axis)
    return xp.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _einsum(device: Device, subscripts: str, *operands: Raw, dtype: Any = None) -> Raw:
    """Multiply entry by entry, and sum. That suits sums of squares, and no matrix product."""
    xp, (inputs, output) = device.xp, subscripts.split("->")
    letters = list(dict.fromkeys(output + inputs.replace(",", "")))
    product = None
    for own, x in zip(inputs.split(","), operands, strict=True):
        x = _transpose(device, x, [own.index(letter) for letter in letters if letter in own])
        x = x[tuple(slice(None) if letter in own else None for letter in letters)]
        x = x if dtype is None else xp.astype(x, device.dtype(dtype), copy=False)
        product = x if product is None else product * x
    return xp.sum(product, axis=tuple(range(len(output), len(letters))))


def _eigh(device: Device, A: Raw, triangle: str = "L") -> tuple[Raw, Raw]:
    xp = device.xp
    lower = A if triangle == "L" else A.mT
    whole = xp.tril(lower)  # since the standard does not say which triangle is read
    whole += xp.tril(lower, k=-1).mT
    return tuple(xp.linalg.eigh(whole))


def _qr(device: Device, A: Raw, mode: str = "reduced") -> Any:
    Q, R = device.xp.linalg.qr(A, mode="reduced" if mode == "r" else mode)
    return R if mode == "r" else (Q, R)


def _cholesky(device: Device, A: Raw) -> Raw:
    try:
        return device.xp.linalg.cholesky(A)
    except device.indefinite_error as error:
        raise np.linalg.LinAlgError(str(error)) from None


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.empty: partial(_filled, 0),
    np.zeros: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.arange: _arange,
    np.empty_like: partial(_full_like, value=0),
    np.zeros_like: partial(_full_like, value=0),
    np.full_like: _full_like,
    np.sum: partial(_reduced, "sum"),
    np.mean: partial(_reduced, "mean"),
    np.var: partial(_reduced, "var"),
    np.any: partial(_reduced, "any"),
    np.all: partial(_reduced, "all"),
    np.argmax: partial(_reduced, "argmax"),
    np.max: partial(_extreme, "max"),
    np.min: partial(_extreme, "min"),
    np.count_nonzero: _same("count_nonzero"),
    np.nonzero: _same("nonzero"),
    np.clip: _clip,
    np.where: _where,
    np.concatenate: partial(_joined, "concat"),
    np.stack: partial(_joined, "stack"),
    np.hstack: _hstack,
    np.vstack: _vstack,
    np.column_stack: _column_stack,
    np.split: _split,
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.reshape: _same("reshape"),
    np.broadcast_to: _same("broadcast_to"),
    np.take: _take,
    np.take_along_axis: _same("take_along_axis"),
    np.real: _same("real"),
    np.tril: lambda device, A, k=0: device.xp.tril(A, k=k),
    np.diagonal: lambda device, A: device.xp.linalg.diagonal(A),
    np.outer: lambda device, a, b: a[:, None] * b,
    np.einsum: _einsum,
    np.linalg.trace: lambda device, A: device.xp.linalg.trace(A),
    np.linalg.norm: lambda device, x: device.xp.linalg.vector_norm(x),
    np.linalg.inv: lambda device, A: device.xp.linalg.inv(A),
    np.linalg.solve: lambda device, A, B: device.xp.linalg.solve(A, B),
    np.linalg.svd: lambda device, A, **options: tuple(device.xp.linalg.svd(A, **options)),
    np.linalg.eigh: _eigh,
    np.linalg.qr: _qr,
    np.linalg.cholesky: _cholesky,
}
# The standard has its own names for these ufuncs. It has all the others that we use under NumPy's.
RENAMED = {"absolute": "abs", "arcsin": "asin", "conjugate": "conj", "invert": "bitwise_invert"}
SPECIAL = frozenset({"erf", "expit", "ndtr", "xlogy"})
