"""What the package needs of a device, beyond the array API standard."""

import abc
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt


class DeviceMemory(NamedTuple):
    """This is the memory that one process can still have on a device."""

    identity: str  # which is equal for the processes that share the device
    size: int


class Device(abc.ABC):
    """A device holds arrays of one library, which are called *raw* here.

    It is a name, and is light to send. Each process finds the library and the hardware for itself.
    """

    name: str

    @property
    @abc.abstractmethod
    def xp(self) -> Any:
        """The library's namespace, which follows the standard."""

    @property
    @abc.abstractmethod
    def place(self) -> Any:
        """What the namespace takes as ``device=``."""

    @property
    @abc.abstractmethod
    def indefinite_error(self) -> type[Exception]:
        """What a Cholesky factorisation raises if its matrix is not positive definite."""

    @abc.abstractmethod
    def memory(self) -> DeviceMemory | None:
        """Try the device. Raise ``ValueError`` if it cannot serve. None stands for the host's."""

    @abc.abstractmethod
    def upload(self, array: npt.NDArray[Any]) -> Any:
        """Return a raw copy of a C-contiguous array."""

    @abc.abstractmethod
    def download(self, raw: Any) -> npt.NDArray[Any]:
        """Return a copy on the host."""

    @abc.abstractmethod
    def special(self, name: str) -> Callable[..., Any]:
        """Return the function of ``scipy.special`` with this name, which the standard lacks."""

    @abc.abstractmethod
    def full_single_precision(self) -> AbstractContextManager[object]:
        """Keep products of float32 matrices from being rounded further, as to TF32."""

    def dtype(self, dtype: npt.DTypeLike) -> Any:
        """Return the namespace's type for one of NumPy's."""
        return getattr(self.xp, np.dtype(dtype).name)

    def __dask_tokenize__(self) -> str:
        return f"{type(self).__name__}({self.name})"
