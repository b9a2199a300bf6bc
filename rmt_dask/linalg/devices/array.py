"""An array on a device, which NumPy's functions and operators take as one of their own."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .base import Device
from .functions import FUNCTIONS, RENAMED, SPECIAL, Raw

_DTYPES = tuple(map(np.dtype, ("float64", "float32", "bool", "int64", "complex128")))
# The copies of samples on their devices, by the device and the identity of the host's array.
_RESIDENT: dict[tuple[Device, int], "DeviceArray"] = {}


def _uploaded(device: Device, array: np.ndarray[Any, Any]) -> Raw:
    if array.ndim == 0:  # which is filled in on the device, without a copy to wait for
        return device.xp.full(
            (), array.item(), dtype=device.dtype(array.dtype), device=device.place
        )
    if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
        return device.upload(array.T).mT
    return device.upload(np.ascontiguousarray(array))


def sent(device: Device, array: np.ndarray[Any, Any]) -> Any:
    """Return a copy of a NumPy array on a device."""
    return DeviceArray(_uploaded(device, array), device)


def resident(device: Device, array: np.ndarray[Any, Any]) -> Any:
    """Return the one copy that this process keeps of an array, for as long as that array lives.

    Neither of the two may be changed.
    """
    key = device, id(array)
    if key not in _RESIDENT:
        _RESIDENT[key] = sent(device, array)
        weakref.finalize(array, _RESIDENT.pop, key, None)
    return _RESIDENT[key]


def _dtype_for_promotion(operand: Any) -> Any:
    """Return an operand's dtype. A number of Python's gives its class, and so defers to arrays."""
    if type(operand) in (int, float, complex):
        return type(operand)
    return operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype


def _with_every_axis(key: Any, shape: tuple[int, ...]) -> list[Any]:
    """Spell out an index as the standard asks: for all axes, and with slices that end in range."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if not any(part is ... for part in parts):
        parts.append(...)
    skipped = len(shape) - sum(part is not None and part is not ... for part in parts)
    whole, lengths = [], iter(shape)
    for given in parts:
        for part in [slice(None)] * skipped if given is ... else [given]:
            length = 1 if part is None else next(lengths)
            if isinstance(part, slice):
                start, stop, step = part.indices(length)
                if step < 0:
                    raise TypeError("An array on a device takes no backward slice.")
                part = slice(start, stop, step) if start < stop else slice(0, 0)
            whole.append(int(part) if isinstance(part, np.integer) else part)
    return whole


def _is_array(part: Any) -> bool:
    return isinstance(part, np.ndarray | DeviceArray)


class DeviceArray(NDArrayOperatorsMixin):
    """This wraps a raw array of a ``device``. Slices and transposes are views, as in NumPy."""

    def __init__(self, raw: Raw, device: Device) -> None:
        self.raw, self.device = raw, device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.raw.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return next(one for one in _DTYPES if self.raw.dtype == self.device.dtype(one))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __sizeof__(self) -> int:
        """Dask decides by this what to move, and where to run what needs it."""
        return self.size * self.dtype.itemsize

    def __reduce__(self) -> tuple[Any, ...]:
        """Pass through the host when Dask moves or spills a result."""
        return sent, (self.device, self.device.download(self.raw))

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("An array on a device was taken for NumPy's. That needs arrays.host().")

    def __bool__(self) -> bool:
        raise TypeError("An array on a device has no truth value. Use any() or all().")

    def _raw(self, operand: Any, dtype: Any = None) -> Raw:
        """Return any operand as a raw array on this device."""
        if not isinstance(operand, DeviceArray):
            return _uploaded(self.device, np.asarray(operand, dtype))
        if dtype is None or operand.dtype == dtype:
            return operand.raw
        return self.device.xp.astype(operand.raw, self.device.dtype(dtype))

    def _unwrapped(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return type(argument)(map(self._unwrapped, argument))
        return self._raw(argument) if _is_array(argument) else argument

    def _wrapped(self, result: Any, out: Any = None) -> Any:
        """Wrap raw arrays, or write one into ``out``. A single number goes to the host."""
        if isinstance(result, list | tuple):
            return type(result)(map(self._wrapped, result))
        if out is not None:
            out[...] = DeviceArray(result, self.device)
            return out
        return DeviceArray(result, self.device) if result.ndim else self.device.download(result)[()]

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, options: dict[str, Any]
    ) -> Any:
        if function not in FUNCTIONS:
            return NotImplemented
        options = {name: value for name, value in options.items() if value is not None}
        out = options.pop("out", None)
        result = FUNCTIONS[function](self.device, *self._unwrapped(arguments), **options)
        return self._wrapped(result, out)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = (None,), where: Any = True
    ) -> Any:
        """Cast the operands as NumPy would, since the standard mixes no kinds of number."""
        if method == "outer":
            first, second = operands
            return ufunc(first[(..., *[None] * second.ndim)], second)
        if method != "__call__":
            return NotImplemented
        device, name = self.device, ufunc.__name__
        dtypes = ufunc.resolve_dtypes((*map(_dtype_for_promotion, operands), None))
        raws = [self._raw(*pair) for pair in zip(operands, dtypes, strict=False)]
        if name == "power":  # whose exponent is a number, for which libraries have shortcuts
            return self._wrapped(raws[0] ** float(operands[1]), *out)
        function = (
            device.special(name) if name in SPECIAL else getattr(device.xp, RENAMED.get(name, name))
        )
        if where is not True:
            with np.errstate(all="ignore"):  # of the entries that are left out
                result = device.xp.where(self._raw(where), function(*raws), self._raw(*out))
            return self._wrapped(result, *out)
        is_single_product = name == "matmul" and dtypes[0] == np.float32
        with device.full_single_precision() if is_single_product else nullcontext():
            return self._wrapped(function(*raws), *out)

    def _view(self, key: Any) -> tuple["DeviceArray", int, Any]:
        """Apply all of an index but its array. Return any such array too, with its axis."""
        parts = _with_every_axis(key, self.shape)
        view = DeviceArray(
            self.raw[tuple(slice(None) if _is_array(x) else x for x in parts)], self.device
        )
        axes = [part for part in parts if not isinstance(part, int)]
        arrays = [(axis, part) for axis, part in enumerate(axes) if _is_array(part)]
        if len(arrays) > 1 or (arrays and len(axes) < len(parts)):
            raise TypeError("An array on a device takes one array as an index, beside slices.")
        axis, index = arrays[0] if arrays else (0, None)
        return view, axis, index

    def _is_mask(self, key: Any) -> bool:
        return _is_array(key) and key.dtype == bool and key.shape == self.shape

    def __getitem__(self, key: Any) -> Any:
        if self._is_mask(key):
            return self._wrapped(self.raw[self._raw(key)])
        view, axis, index = self._view(key)
        if index is None:
            return self._wrapped(view.raw)
        return np.take(view, np.nonzero(index)[0] if index.dtype == bool else index, axis)

    def __setitem__(self, key: Any, values: Any) -> None:
        raw = self._raw(values, self.dtype)
        if self._is_mask(key):
            self.raw[self._raw(key)] = raw
            return
        view, axis, index = self._view(key)
        if index is None:
            view.raw[...] = raw
        else:
            view._set_along(axis, index, raw)

    def _set_along(self, axis: int, index: Any, raw: Raw) -> None:
        """Set the entries that an array picks. The standard has only masks on the leading axis."""
        xp = self.device.xp
        if raw.ndim:
            raw = xp.moveaxis(raw, tuple(range(axis, axis + index.ndim)), tuple(range(index.ndim)))
        if index.dtype != bool:
            positions, index = index, np.isin(np.arange(self.shape[axis]), index)
            if index.sum() != positions.size:
                raise TypeError("An array on a device is set at distinct positions from 0 on.")
            if raw.ndim:  # A mask takes the values in the order of their positions.
                raw = xp.reshape(raw, (positions.size, *raw.shape[positions.ndim :]))
                raw = xp.take(raw, self._raw(np.argsort(positions, axis=None)), axis=0)
        xp.moveaxis(self.raw, axis, 0)[self._raw(index)] = raw

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    all = partialmethod(_call, np.all)
    any = partialmethod(_call, np.any)
    argmax = partialmethod(_call, np.argmax)
    clip = partialmethod(_call, np.clip)
    conj = partialmethod(_call, np.conj)
    diagonal = partialmethod(_call, np.diagonal)
    max = partialmethod(_call, np.max)
    mean = partialmethod(_call, np.mean)
    min = partialmethod(_call, np.min)
    sum = partialmethod(_call, np.sum)
    swapaxes = partialmethod(_call, np.swapaxes)
    take = partialmethod(_call, np.take)
    var = partialmethod(_call, np.var)

    @property
    def real(self) -> Any:
        return np.real(self)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def transpose(self, *axes: int) -> Any:
        return np.transpose(self, axes)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if isinstance(shape[0], tuple) else shape)

    def compress(self, condition: Any, axis: int) -> Any:
        return np.take(self, np.nonzero(condition)[0], axis)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Any:
        return self._wrapped(self.device.xp.astype(self.raw, self.device.dtype(dtype), copy=copy))

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype)
