"""Private modules that have moved, but whose old names are in users' pickles.

A pickled estimator names the module of each object in it. So an old name still imports, as a
copy of the modules that took its place.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "rmt_dask.datasets._cells": [__name__],
    "rmt_dask.datasets._encoding": ["rmt_dask.datasets.tables.encoding"],
    "rmt_dask.datasets._frames": ["rmt_dask.datasets.tables.encoding"],
    "rmt_dask.datasets._synthetic": ["rmt_dask.datasets._teacher", "rmt_dask.datasets._mixture"],
    "rmt_dask.numerics.activations": ["rmt_dask.models.activations"],
    "rmt_dask.numerics.expected": ["rmt_dask.models.expected"],
    "rmt_dask.numerics.kernels": ["rmt_dask.models.kernels"],
    "rmt_dask.numerics.weights": ["rmt_dask.models.weights"],
}


class Typed:
    """Release 0.2 wrapped each typed column in this. It unpickles as the column's bare values."""

    def __new__(cls, kind: str, values: Any, date_format: str | None = None) -> Any:
        return values


class _OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, *where: object, **options: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for name in MOVED[module.__name__]:
            contents = vars(importlib.import_module(name))
            vars(module).update({k: v for k, v in contents.items() if not k.startswith("__")})


sys.meta_path.append(_OldNames())
