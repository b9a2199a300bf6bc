"""Call BLAS and LAPACK by name, without the GIL. Only ``routines`` and ``shifted`` do so.

SciPy's Python wrappers hold the GIL, which serialises Dask's threads and stops a worker's
heartbeat. Its Cython table exposes the same routines as C functions, and ctypes releases the GIL.
Matrices here are in Fortran order; slices of them are fine. A routine's first letter gives their
type: s for float32 and d for float64.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

_TYPES: dict[str, tuple[np.dtype[Any], Any]] = {
    "s": (np.dtype(np.float32), ctypes.c_float),
    "d": (np.dtype(np.float64), ctypes.c_double),
}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _routine(name: str) -> Any:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    signature = _capsule_name(capsule)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (signature.count(b",") + 1))
    return prototype(_capsule_pointer(capsule, signature))


def _integer(value: int) -> Any:
    # On a little-endian machine 64 bits serve both the 32-bit and the 64-bit interface.
    return ctypes.byref(ctypes.c_int64(value))


def call(name: str, *arguments: Any) -> None:
    """Pass everything by reference. A matrix is followed by its leading dimension."""
    dtype, scalar = _TYPES[name[0]]
    size = dtype.itemsize
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != dtype or (len(argument) > 1 and argument.strides[0] != size):
                raise TypeError(f"{name} needs {dtype} arrays in Fortran order")
            pointers.append(argument.ctypes.data)
            if argument.ndim == 2:
                pointers.append(_integer(max(argument.strides[1] // size, len(argument))))
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(scalar(argument)))
        else:
            pointers.append(_integer(argument) if isinstance(argument, int) else argument)
    _routine(name)(*pointers)


def succeeds(name: str, *arguments: Any) -> bool:
    """Call a LAPACK routine, and tell whether its ``info`` reports success."""
    info = ctypes.c_int64(0)
    call(name, *arguments, ctypes.byref(info))
    if ctypes.c_int32(info.value).value < 0:
        raise RuntimeError(f"LAPACK's {name} refused an argument")
    return info.value == 0
