"""The devices that the tests run on."""

import importlib.util
import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import array_api_strict as strict
import numpy as np
import pytest
from scipy import special

from rmt_dask.linalg.devices.base import Device, DeviceMemory

# Set it to "cuda" to hold a real GPU to the same tests.
TORCH_DEVICE = os.environ.get("RMT_DASK_DEVICE", "cpu")
needs_torch = pytest.mark.skipif(
    not importlib.util.find_spec("torch") and not os.environ.get("RMT_DASK_DEVICE"),
    reason="needs the extra 'gpu'",
)
_HOST = strict.Device("CPU_DEVICE")


@dataclass(frozen=True, eq=False)
class MockDevice(Device):
    """Its arrays refuse all that the standard does not promise, and it counts what crosses."""

    name: str = "mock"
    size: int = 2**33
    crossed: Counter = field(default_factory=Counter)  # bytes, "up" and "down"
    shapes: Counter = field(default_factory=Counter)  # of the uploads

    xp, place, indefinite_error = strict, strict.Device("device1"), np.linalg.LinAlgError

    def memory(self):
        return DeviceMemory(self.name, self.size)

    def upload(self, array):
        self.crossed["up"] += array.nbytes
        self.shapes[array.shape] += 1
        return strict.asarray(array, device=self.place, copy=True)

    def download(self, raw):
        array = self._seen(raw).copy()
        self.crossed["down"] += array.nbytes
        return array

    def _seen(self, raw):
        return np.from_dlpack(raw.to_device(_HOST))

    def special(self, name):
        def function(*raws):
            found = getattr(special, name)(*map(self._seen, raws))
            return strict.asarray(found, device=self.place)

        return function

    def full_single_precision(self):
        return nullcontext()

    def __dask_tokenize__(self):
        return str(id(self))
