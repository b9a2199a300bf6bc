"""What users do with results: summaries, selections, figures and the matrices behind them.

Importing this folder registers ``ds.rmt``, whose code loads on first use.
"""

import importlib
from typing import Any

import xarray as xr


def _accessor(ds: xr.Dataset) -> Any:
    return importlib.import_module(f"{__name__}.accessor").Accessor(ds)


xr.register_dataset_accessor("rmt")(_accessor)
