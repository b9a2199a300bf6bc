"""Reading ``arrays.npz``: first every header, and the values only once all of those have passed."""

import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ...linalg.arrays import Array
from .entry import Expected

# save_model does not compress. Somebody else may have, and real numbers then shrink only a little.
_LARGEST_EXPANSION = 20
_ALWAYS_UNPACKED = 2**24  # bytes
# zipfile unpacks the other methods without a limit, even to read a header.
_COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


class UnreadArray(NamedTuple):
    """Holds an array's header, and a function that reads its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values.shape, values.dtype, lambda: values)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def headers(archive: zipfile.ZipFile, file_size: int) -> dict[str, UnreadArray]:
    """Read each array's header, and refuse any that asks for more than the file holds."""
    unread = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if not 0 <= member.header_offset < file_size:
            raise ValueError(f"its array {name!r} lies outside the file")
        if member.compress_type not in _COMPRESSIONS:
            raise ValueError(f"its array {name!r} is compressed in a way that NumPy never uses")
        with archive.open(member) as stream:
            # Later versions serve only headers of over 64 kB, and structured types.
            if np.lib.format.read_magic(stream) != (1, 0):
                raise ValueError(f"its array {name!r} has an unknown header")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            declared_size = stream.tell() + math.prod(shape) * dtype.itemsize
        if dtype.kind not in "if":
            raise ValueError(f"its array {name!r} has the type {dtype}, and not real numbers")
        if declared_size != member.file_size:
            raise ValueError(f"its array {name!r} is not as long as its header says")
        unread[name] = UnreadArray(shape, dtype, partial(_read, archive, member))
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(_LARGEST_EXPANSION * file_size, _ALWAYS_UNPACKED):
        raise ValueError(f"its arrays would unpack to {unpacked:,} bytes, from {file_size:,}")
    return unread


def _dtype(expected: Expected) -> np.dtype[Any]:
    return np.dtype(np.int64 if expected.integer else np.float64)


def _check_header(name: str, found: UnreadArray, expected: Expected) -> None:
    if found.dtype.newbyteorder("=") != _dtype(expected):
        raise ValueError(
            f"its array {name!r} has the type {found.dtype}, and not {_dtype(expected)}"
        )
    if found.shape != expected.shape:
        raise ValueError(
            f"its arrays do not match its description: {name!r} has the shape {found.shape}, and "
            f"not {expected.shape}"
        )


def checked_arrays(
    unread: Mapping[str, UnreadArray], expected: Mapping[str, Expected]
) -> dict[str, Array]:
    """Read the arrays, if they are just those that the description calls for."""
    for name in sorted(unread.keys() | expected.keys()):
        if name not in expected:
            raise ValueError(f"it has an array {name!r} that is no part of a model")
        if name not in unread:
            raise ValueError(f"it lacks the array {name!r}")
        _check_header(name, unread[name], expected[name])
    arrays = {}
    for name, declared in expected.items():
        values = unread[name].read().astype(_dtype(declared), copy=False)
        if not np.isfinite(values).all():
            raise ValueError(f"its array {name!r} is not finite")
        if declared.nonnegative and (values < 0).any():
            raise ValueError(f"its array {name!r} has a negative value")
        arrays[name] = values
    return arrays
