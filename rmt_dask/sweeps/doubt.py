"""Where the theory of a dataset is in doubt, and how to say so."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from ..cautions import DOUBTFUL_POPULATION, forecast_in_doubt, in_doubt
from ..models.losses import LOSSES
from ..store.grid import Array, Status
from .axes import AXES, TWINS

_MISS = 0.05  # the share of the test MSE by which seeds must contradict the theory
_TAIL = special.ndtr(-3)  # and the chance, on either side, that they do so by luck
_NAMED = 3  # activations in a warning
_AXES = [  # whose ranges it gives
    name
    for name, axis in AXES.items()
    if axis.kind != "label" and not axis.stands_for and name not in ("seed", "eigenvalue")
]
_PREDICTIONS = (
    "test_mse_theory",
    "train_mse_theory",
    "train_loss_theory",
    "misclassification_theory",
    "loo_mse_theory",
)

FORECASTS = ("test_mse_forecast", "test_mse_lower", "test_mse_upper")
OF_A_FORECAST = ("amplification", "pilot_mismatch", "pilot_stderr")
_OF_A_RESERVOIR = ("feedback_gain", "feedback_shift")


class Verdict(NamedTuple):
    marks: xr.DataArray | None  # None if nothing could be judged
    lacking: str  # a sentence on the variables that were not there, or ""


Variables = Mapping[Hashable, xr.Variable]  # far faster to compute with than data arrays
_ABSENT = xr.Variable((), np.nan)


def _contradicted(found: Variables, error: str) -> xr.Variable | None:
    """Where the mean over seeds is off, by Student's test. Each data seed has its own theory."""
    drawn, theory = found.get(f"{error}_empirical"), found.get(f"{error}_theory")
    if drawn is None or theory is None or drawn.sizes.get("seed", 1) < 2:
        return None
    count = drawn.count("seed")
    count = count.where(count > 1)
    mean = drawn.sum("seed") / count
    variance = ((drawn - mean) ** 2).sum("seed") / (count * (count - 1))
    variance = variance + found.get("test_mse_theory_stderr", _ABSENT).fillna(0) ** 2
    chance = -special.stdtrit(count - 1, _TAIL) * variance**0.5
    # An exact fit leaves rounding on both sides, which is no contradiction.
    rounding = 1e-12 * found.get("test_mse_constant", _ABSENT).fillna(1)
    gap = abs(mean - theory)
    off: xr.Variable = (gap > _MISS * theory) & (gap > chance) & (gap > rounding)
    return off


def _lacking(
    found: Variables, names: tuple[str, str], there: xr.Variable, also: tuple[str, ...]
) -> str:
    """Estimates have no correction, so none is missed there."""
    exact = there & (found.get("theory_status", _ABSENT) != Status.ITERATIVE)
    needed = dict.fromkeys(("dispersion", *also), there)
    if "test_loss" not in names[0]:  # which has no correction
        needed |= {names[0]: exact, names[1]: exact}
    absent = [
        k for k, cells in needed.items() if (cells & found.get(k, _ABSENT).isnull()).values.any()
    ]
    return _absence(absent)


def _absence(absent: list[str]) -> str:
    if not absent:
        return ""
    return (
        f"Some or all of these cells lack {' and '.join(absent)}, by which the theory is judged.\n"
        f"To add what is missing, run the sweep into its store with variables={absent}."
    )


def _verdict(like: xr.DataArray, marks: xr.Variable, lacking: str) -> Verdict:
    labelled = like.copy(data=marks.set_dims(like.sizes).values.copy()).rename("doubtful")
    labelled.attrs, labelled.encoding = {"long_name": "whether the theory is in doubt"}, {}
    labelled.attrs |= {"lacking": lacking} if lacking else {}
    return Verdict(labelled, lacking)


def _judge_a_forecast(ds: xr.Dataset, shown: str) -> Verdict:
    ds = ds[[name for name in ds.data_vars if name in (shown, *OF_A_FORECAST)]].compute()
    found, there = ds.variables, ds.variables[shown].notnull()
    checks = {name: found.get(name, _ABSENT) for name in OF_A_FORECAST}
    lacking = _absence([name for name, x in checks.items() if (there & x.isnull()).values.any()])
    if not checks.keys() & found.keys():
        return Verdict(None, lacking)
    return _verdict(ds[shown], forecast_in_doubt(*checks.values()), lacking)


def _judge_a_population(ds: xr.Dataset) -> Verdict:
    if "dispersion" not in ds:
        return Verdict(None, _absence(["dispersion"]))
    dispersion = ds.dispersion.compute()
    return _verdict(dispersion, dispersion.variable > DOUBTFUL_POPULATION, "")


def judge(ds: xr.Dataset, *, left_out: bool = False) -> Verdict:
    """By all the evidence that the dataset has. Lazy variables are computed, once.

    It goes by the test MSE, unless there is none or ``left_out`` asks for the leave-one-out MSE.
    """
    if "doubtful" in ds:  # a summary, which has been judged on more than it kept
        return Verdict(ds.doubtful.compute() == 1, ds.doubtful.attrs.get("lacking", ""))
    if shown := next((name for name in (*FORECASTS, *OF_A_FORECAST) if name in ds), None):
        return _judge_a_forecast(ds, shown)
    if "population" in ds.coords:
        return _judge_a_population(ds)
    left_out = left_out or ("loo_mse_theory" in ds and "test_mse_theory" not in ds)
    tested = (
        "test_loss" if "test_loss_theory" in ds or ds.attrs.get("loss") in LOSSES else "test_mse"
    )
    error = "loo_mse" if left_out else tested
    names = f"{error}_theory", f"{error}_correction"
    shown = next((name for name in (*names, *_PREDICTIONS, "dispersion") if name in ds), None)
    if shown is None:
        return Verdict(None, "The dataset has no errors by theory, so there is nothing to doubt.")
    used = {*names, shown, "dispersion", *_OF_A_RESERVOIR, "theory_status"}
    if f"{tested}_theory" in ds and f"{tested}_empirical" in ds:
        used |= {f"{tested}_empirical", "test_mse_theory_stderr", "test_mse_constant"}
    ds = ds[[name for name in ds.data_vars if name in used]].compute()
    found, there = ds.variables, ds.variables[shown].notnull()
    marks = in_doubt(
        *(found.get(name, _ABSENT) for name in ("dispersion", *names, *_OF_A_RESERVOIR))
    )
    with np.errstate(invalid="ignore"):  # an infinite error has no spread
        contradicted = _contradicted(found, tested)
    lacking = _lacking(found, names, there, _OF_A_RESERVOIR * ("radius" in ds.coords))
    if contradicted is not None:
        marks = marks | contradicted
    elif "dispersion" not in found and not set(names) <= found.keys():
        return Verdict(None, lacking)
    return _verdict(ds[shown], marks, lacking)


def _ranges(marks: xr.DataArray, chosen: Array) -> str:
    found = []
    stand_ins = {TWINS[name]: name for name in TWINS if name in marks.dims and name not in _AXES}
    for name in (stand_ins.get(name, name) for name in _AXES if name in marks.coords):
        hit = marks[name].variable.set_dims(marks.sizes).values[chosen]
        low, high = (
            f"{x:.3g}" if hit.dtype.kind == "f" else str(x) for x in (hit.min(), hit.max())
        )
        found.append(f"{name}={low}" + (f"..{high}" if high != low else ""))
    return ", ".join(found)


def places(marks: xr.DataArray) -> str:
    """For each activation or kernel, the range on each axis that holds its marked cells."""
    axis = next((name for name in ("sigma", "kernel", "population") if name in marks.coords), None)
    if axis is None:
        return _ranges(marks, marks.values)
    labels = marks[axis].variable.set_dims(marks.sizes).values
    named = [
        x
        for x in dict.fromkeys(np.ravel(marks[axis].values))
        if (marks.values & (labels == x)).any()
    ]
    found = [f"{x} at {_ranges(marks, marks.values & (labels == x))}" for x in named[:_NAMED]]
    return "; ".join(found) + (f"; and {len(named) - _NAMED} more" if named[_NAMED:] else "")


def message(marks: xr.DataArray, *, which: str = "", forecast: bool = False) -> str:
    """Two lines: where, and what to do."""
    count = int(marks.sum())
    which = which or ("cell" if count == 1 else "cells")
    cure = "Use a larger pilot" if forecast else "Trust a simulation with many seeds there"
    return (
        f"The theory is in doubt in {count:,} {which}: {places(marks)}.\n"
        f"{cure}, or raise gamma. ds.rmt.doubtful() marks them."
    )


def is_forecast(ds: xr.Dataset) -> bool:
    return any(name in ds for name in (*FORECASTS, *OF_A_FORECAST))
