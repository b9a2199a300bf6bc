"""Summaries of results, which may be slices or have missing cells."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from .. import checks
from ..cautions import warn
from ..sweeps import doubt
from ..sweeps.axes import SEEDS, listed
from .uncertainty import over_seeds, standard_error

# Variables that a summary keeps, as their means over the data seeds.
_AVERAGED = (
    *doubt.FORECASTS,
    *("kernel_mse_forecast", "effective_ridge"),
    *("test_bias_theory", "test_variance_theory"),
    *("bias", "variance_data", "variance_weights", "variance_interaction"),
)


_TITLES = {
    "train_mse": "train MSE",
    "test_mse": "test MSE",
    "train_loss": "train loss",
    "test_loss": "test loss",
    "misclassification": "error rate",
    "kernel_mse": "test MSE at infinite width",
    "loo_mse": "leave-one-out MSE",
    "squared_norm": "squared norm of the coefficients",
}


def errors(ds: xr.Dataset) -> dict[str, str]:
    """The errors that a dataset may hold, with their titles. A user's metrics are among them."""
    suffix = "" if "kernel" in ds.coords else "_empirical"
    names = (re.fullmatch(f"(test_(.+)){suffix}", str(name)) for name in ds.data_vars)
    own = {name[1]: f"test {name[2]}" for name in names if name and name[1] not in _TITLES}
    return _TITLES | own


def doubts(ds: xr.Dataset, *, left_out: bool = False) -> xr.DataArray | None:
    """Where the theory is in doubt for any data seed, or None if the dataset cannot tell."""
    marks = doubt.judge(ds, left_out=left_out).marks
    return (
        marks.any("data_seed", keep_attrs=True)
        if marks is not None and "data_seed" in marks.dims
        else marks
    )


def doubtful(ds: xr.Dataset) -> xr.DataArray:
    marks, lacking = doubt.judge(ds)
    if marks is None:
        raise ValueError(lacking)
    if lacking:
        warn(lacking)
    return marks


def with_corrected(ds: xr.Dataset) -> xr.Dataset:
    """Add NAME_corrected for each error that has a correction."""
    names = (name for name in errors(ds) if {f"{name}_theory", f"{name}_correction"} <= ds.keys())
    return ds.assign({f"{x}_corrected": ds[f"{x}_theory"] + ds[f"{x}_correction"] for x in names})


def _theory_stderr(ds: xr.Dataset, name: str) -> xr.DataArray | None:
    """Over the data seeds. An estimate's probes are the same for all, so their error stays."""
    probes = over_seeds(ds[f"{name}_stderr"]) if f"{name}_stderr" in ds else None
    if ds[name].sizes.get("data_seed", 1) < 2:
        return probes if probes is not None and (probes > 0).any() else None
    spread = standard_error(ds[name])
    return spread if probes is None else (spread**2 + probes.fillna(0) ** 2) ** 0.5


def _statistics(ds: xr.Dataset, metric: str) -> dict[str, xr.DataArray | None]:
    found: dict[str, xr.DataArray | None] = {}
    theory, drawn = ds.get(f"{metric}_theory"), ds.get(f"{metric}_empirical", ds.get(metric))
    if theory is not None:
        found |= {
            "theory": over_seeds(theory),
            "theory_stderr": _theory_stderr(ds, f"{metric}_theory"),
        }
    if (corrected := ds.get(f"{metric}_corrected")) is not None:
        found["corrected"] = over_seeds(corrected)
    if drawn is not None and "population" in ds.coords:  # which is no draw
        return {"theory": drawn}
    if drawn is not None:
        count = drawn.notnull().astype(int).sum([dim for dim in SEEDS if dim in drawn.dims])
        found |= {
            "mean": (mean := over_seeds(drawn)),
            "stderr": standard_error(drawn),
            "count": count,
        }
        if theory is not None:
            paired = over_seeds(theory.where(over_draws(drawn)))
            found["gap"] = mean / paired.where(paired > 0) - 1
    return found


def summary(ds: xr.Dataset) -> xr.Dataset:
    ds = with_corrected(ds.compute())
    found = {
        f"{metric}_{key}": values if key == "theory" else values.drop_attrs(deep=False)
        for metric in (*errors(ds), "cdf")
        for key, values in _statistics(ds, metric).items()
        if values is not None
    }
    found |= {name: over_seeds(ds[name]) for name in _AVERAGED if name in ds.data_vars}
    if not found:
        raise ValueError(f"The dataset has none of the errors {', '.join(_TITLES)} to summarise.")
    if "dispersion" in ds:
        found["dispersion"] = ds.dispersion.max([d for d in SEEDS if d in ds.dispersion.dims])
    if (marks := doubts(ds)) is not None:
        found["doubtful"] = marks
    return xr.Dataset(found, attrs=ds.attrs).drop_vars(SEEDS, errors="ignore")


def over_draws(drawn: xr.DataArray) -> xr.DataArray:
    """Where any network was simulated."""
    return drawn.notnull().any("seed") if "seed" in drawn.dims else drawn.notnull()


def main_values(ds: xr.Dataset, name: str, given: str | None) -> xr.DataArray:
    """The variable ``given``, by default the best test error that there is."""
    usual = ["test_mse_theory", "test_mse_empirical", "test_mse", "test_mse_forecast"]
    usual += ["test_loss_theory", "test_loss_empirical", "loo_mse_theory", "loo_mse"]
    # A reservoir's theory is missing on purpose in places, which must not rule those out.
    has_both = "radius" in ds.coords and {*usual[:2]} <= ds.keys()
    if has_both and (ds.test_mse_theory.isnull() & ds.test_mse_empirical.notnull()).any():
        del usual[0]
    if given is None:
        given = next((key for key in usual if key in ds and ds[key].notnull().any()), usual[0])
    ds = with_corrected(ds)
    values = ds[checks.choice(name, given, map(str, ds.data_vars))].compute()
    if given.endswith("_corrected") and values.isnull().all():
        raise ValueError(
            f"{name}={given!r} has no values here, since only the dense theory has a correction. "
            f"Use {given.replace('_corrected', '_theory')!r}, or run with method='dense'."
        )
    return values


def is_by_theory(values: xr.DataArray) -> bool:
    return str(values.name).endswith(("_theory", "_corrected", *doubt.FORECASTS))


def ensemble(ds: xr.Dataset, k: Any) -> xr.DataArray:
    if "loss" in ds.attrs:
        raise ValueError("Only the squared loss splits into a bias and a variance.")
    if "test_bias_theory" not in ds or "test_variance_theory" not in ds:
        raise ValueError("An ensemble needs test_bias_theory and test_variance_theory. Run them.")
    sizes = [checks.whole("k", one) for one in listed("k", k)]
    is_axis = np.ndim(k) > 0 if hasattr(k, "__array__") else isinstance(k, Iterable)
    count = xr.DataArray(sizes, {"k": sizes}) if is_axis else sizes[0]
    error: xr.DataArray = ds.test_bias_theory + ds.test_variance_theory / count
    error.attrs = {"long_name": "predicted test MSE of the average of k independent networks"}
    return error.rename("test_mse_ensemble")
