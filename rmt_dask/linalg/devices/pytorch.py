"""PyTorch's devices. PyTorch is an optional extra, and is imported only where tasks run."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import checks
from .base import Device, DeviceMemory


@dataclass(frozen=True)
class TorchDevice(Device):
    """``"cuda"`` is the GPU that each process sees first, as dask-cuda and SLURM arrange it."""

    name: str

    @property
    def _torch(self) -> Any:
        try:
            return importlib.import_module("torch")
        except ImportError as error:
            raise ValueError(
                f"{checks.argument('device', self.name)} needs PyTorch wherever the tasks run "
                f"({error}). Install this package with its extra 'gpu'."
            ) from None

    @property
    def xp(self) -> Any:
        return importlib.import_module("array_api_compat.torch")

    @property
    def place(self) -> Any:
        return self._torch.device(self.name)

    @property
    def indefinite_error(self) -> type[Exception]:
        error: type[Exception] = self._torch.linalg.LinAlgError
        return error

    def _refusal(self, fault: str, error: Exception) -> ValueError:
        cause = checks.shortened(str(error).strip().partition("\n")[0], 200)
        said = checks.argument("device", self.name)
        return ValueError(f"{said} {fault} ({cause}). Use another, or leave it out for NumPy.")

    def memory(self) -> DeviceMemory | None:
        torch = self._torch
        try:  # PyTorch says in many ways that it lacks a device
            self.download(self.upload(np.ones(1, np.float32)))
        except Exception as error:
            raise self._refusal("is not available", error) from None
        try:
            torch.linalg.eigh(self.upload(np.eye(2)))
        except Exception as error:
            fault = "cannot factor in float64, which is needed even with precision='single'"
            raise self._refusal(fault, error) from None
        backend = getattr(torch, self.place.type, None)
        if backend is None or not hasattr(backend, "mem_get_info"):
            return None
        free, _ = backend.mem_get_info(self.place)
        identity = str(backend.get_device_properties(self.place).uuid)
        # What this process has given back stays with PyTorch, which will use it again.
        cached = backend.memory_reserved(self.place) - backend.memory_allocated(self.place)
        return DeviceMemory(identity, free + cached)

    def upload(self, array: npt.NDArray[Any]) -> Any:
        writable = array if array.flags.writeable else array.copy()  # or else PyTorch warns
        return self._torch.from_numpy(writable).to(self.place, copy=True)

    def download(self, raw: Any) -> npt.NDArray[Any]:
        return np.asarray(raw.to("cpu", copy=True).resolve_conj().numpy())

    def special(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self._torch.special, name)
        return function

    @contextmanager
    def full_single_precision(self) -> Iterator[None]:
        settings = self._torch.backends.cuda.matmul, self._torch.backends.mkldnn.matmul
        before = [setting.fp32_precision for setting in settings]
        for setting in settings:
            setting.fp32_precision = "ieee"
        try:
            yield
        finally:
            for setting, precision in zip(settings, before, strict=True):
                setting.fp32_precision = "none"  # which follows PyTorch's general setting again
                if setting.fp32_precision != precision:
                    setting.fp32_precision = precision


def named(given: object) -> Device | None:
    """Return the device that a user's argument stands for. Whether it is there shows later."""
    if given is None or isinstance(given, Device):
        return given
    if not isinstance(given, str) and type(given).__module__ != "torch":
        raise ValueError(
            f"{checks.argument('device', given)} is not the name of a device. Give one of "
            "PyTorch's, such as 'cuda', 'cuda:1' or 'cpu'."
        )
    return TorchDevice(str(given))
