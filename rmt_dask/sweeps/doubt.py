"""Where the theory is in doubt. Solvers only return diagnostics, and ``judge`` alone decides."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ..cautions import warn_of_doubt
from ..store.grid import Array, Status
from .answers import Estimate, Known, Tally, cell_dims
from .axes import AXES, TWINS
from .study import Study, Work
from .variables import Variable, diagnostics, with_references

_NAMED = 3  # labels in a warning
_RANGED_AXES = [  # whose ranges a warning gives
    name
    for name, axis in AXES.items()
    if axis.kind not in ("label", "position")
    and not axis.stands_for
    and name not in ("seed", "eigenvalue")
]

Values = Mapping[Hashable, xr.Variable]  # far faster to compute with than data arrays
_ABSENT = xr.Variable((), np.nan)


def beyond_limits(checks: Sequence[Variable], values: Mapping[Any, Any]) -> Any:
    """Mark the cells where any diagnostic passes its limit. A missing value is no reason."""
    marks: Any = np.False_
    for row in checks:
        if row.name in values and row.limit is not None:
            reference = values.get(row.share_of, np.nan) if row.share_of else 1
            size = abs(values[row.name])
            marks = marks | (size > row.limit * reference) | np.isinf(size)
    return marks


def _compared(study: Study, ds: xr.Dataset) -> tuple[str, str] | None:
    """Name the main error's prediction and its simulation, if the dataset has both."""
    rows = {row.name: row for row in study.variables}
    main = [rows[name] for name in study.main if name in rows]
    for predicted in main:
        for drawn in main:
            is_pair = (predicted.summary, drawn.summary) == ("predicted", "measured")
            is_there = predicted.name in ds and drawn.name in ds
            if is_pair and is_there and predicted.quantity == drawn.quantity:
                return predicted.name, drawn.name
    return None


def _contradicted(values: Values, predicted: str, simulated: str) -> xr.Variable:
    """Mark where the mean over seeds is off, by Student's test. Each data seed has its theory."""
    stderr = f"{predicted}_stderr"
    used = [name for name in (predicted, stderr, "test_mse_constant") if name in values]
    dims = cell_dims(values[name] for name in (*used, simulated))
    known = Known.over(dims, {name: values[name] for name in used})
    drawn = Tally.of(values[simulated].set_dims([*dims, "seed"]).values)
    theory = Estimate(known[predicted], known.or_zero(stderr))
    return xr.Variable(dims, drawn.contradicts(theory, known))


def _lacking(work: Work, checks: Sequence[Variable], values: Values, shown: str) -> str:
    """Say which diagnostics are missing where there is something to judge, or else nothing."""
    there = values[shown].notnull()
    is_exact = there & (values.get(work.status, _ABSENT) != Status.ITERATIVE)
    needed = {row.name: there for row in checks if not row.share_of}
    for row in checks:
        if row.share_of:  # a correction, which estimates never have
            needed |= {row.share_of: is_exact, row.name: is_exact}
    absent = [
        name
        for name, cells in needed.items()
        if (cells & values.get(name, _ABSENT).isnull()).values.any()
    ]
    if not absent:
        return ""
    return (
        f"Some or all of these cells lack {' and '.join(absent)}, by which the theory is judged.\n"
        f"To add what is missing, run the sweep into its store with variables={absent}."
    )


def _checks(work: Work, ds: xr.Dataset, *, leaves_out: bool) -> list[Variable]:
    """Pick the diagnostics of the test error, unless the dataset has only left-out errors."""
    judged = [row for row in work.variables if row.needs_diagnostics and row.name in ds]
    if judged and all(row.leaves_out for row in judged):
        leaves_out = True
    return diagnostics(work.variables, leaves_out=leaves_out)


def _judged_variable(work: Work, checks: Sequence[Variable], ds: xr.Dataset) -> str | None:
    """Name the variable whose cells get the marks: if possible, the error that is corrected."""
    corrected = [row.share_of for row in checks if row.share_of]
    errors = [v.name for v in work.variables if v.needs_diagnostics and not v.of_each_sample]
    names = [name for name in (*corrected, *errors, *(row.name for row in checks)) if name in ds]
    return max(names, key=lambda name: "test" in ds[name].dims, default=None)


def judge(
    study: Study, ds: xr.Dataset, *, leaves_out: bool = False
) -> tuple[xr.DataArray | None, str]:
    """Mark the cells in doubt, by all the evidence that a dataset has.

    Returns the marks, or None if there is nothing to judge by, and a sentence on any diagnostics
    that are missing. ``leaves_out`` judges the leave-one-out errors. Lazy variables are computed.
    """
    if "doubtful" in ds:  # a summary, which has been judged on more than it kept
        return ds.doubtful.compute() == 1, ds.doubtful.attrs.get("lacking", "")
    nothing = "The dataset has no errors by theory, so there is nothing to doubt."
    work = next((w for w in study.works if any(v.is_diagnostic for v in w.variables)), None)
    if work is None:
        return None, nothing
    checks = _checks(work, ds, leaves_out=leaves_out)
    shown = _judged_variable(work, checks, ds)
    if shown is None:
        return None, nothing

    used = {shown, work.status, *with_references(checks)}
    pair = _compared(study, ds) if ds.sizes.get("seed", 1) > 1 else None
    if pair:
        used |= {*pair, f"{pair[0]}_stderr", "test_mse_constant"}
    ds = ds[[name for name in ds.data_vars if name in used]].compute()
    values = ds.variables
    lacking = _lacking(work, checks, values, shown)
    if not pair and not any(with_references([row]) <= values.keys() for row in checks):
        return None, lacking
    with np.errstate(invalid="ignore"):  # an infinite error has no spread
        marks = xr.Variable((), False) | beyond_limits(checks, values)
        if pair and "seed" in values[pair[1]].dims:
            marks = marks | _contradicted(values, *pair)

    labelled = ds[shown].copy(data=marks.set_dims(ds[shown].sizes).values.copy()).rename("doubtful")
    labelled.attrs, labelled.encoding = {"long_name": "whether the theory is in doubt"}, {}
    if lacking:
        labelled.attrs["lacking"] = lacking
    return labelled, lacking


def _ranges(marks: xr.DataArray, chosen: Array) -> str:
    """Give the range of the chosen cells on each numeric axis."""
    stand_ins = {TWINS[dim]: dim for dim in TWINS if dim in marks.dims and dim not in _RANGED_AXES}
    found = []
    for axis in _RANGED_AXES:
        if axis not in marks.coords:
            continue
        name = stand_ins.get(axis, axis)
        values = marks[name].variable.set_dims(marks.sizes).values[chosen]
        style = ".3g" if values.dtype.kind == "f" else ""
        low, high = format(values.min(), style), format(values.max(), style)
        found.append(f"{name}={low}" if low == high else f"{name}={low}..{high}")
    return ", ".join(found)


def places(study: Study, marks: xr.DataArray) -> str:
    """Give for each label the range on each axis that holds its marked cells."""
    axis = study.axes[0]
    if axis not in marks.coords:
        return _ranges(marks, marks.values)
    labels = marks[axis].variable.set_dims(marks.sizes).values
    found = []
    marked = list(dict.fromkeys(labels[marks.values].tolist()))
    for label in marked[:_NAMED]:
        found.append(f"{label} at {_ranges(marks, marks.values & (labels == label))}")
    if len(marked) > _NAMED:
        found.append(f"and {len(marked) - _NAMED} more")
    return "; ".join(found)


def headline(study: Study, marks: xr.DataArray, which: str = "") -> str:
    """Say how many cells are in doubt, and where."""
    count = int(marks.sum())
    which = which or ("cell" if count == 1 else "cells")
    return f"The theory is in doubt in {count:,} {which}: {places(study, marks)}."


def warn_of(study: Study, marks: xr.DataArray | None, which: str = "") -> None:
    """Warn if any cell is marked, and say what to do."""
    if marks is not None and marks.any():
        cure = study.cure
        if study.answers:
            cure = f"Read {study.answers[0].name} there, with accuracy=0.02 if it has gaps"
        cure = f"{cure}, or raise gamma. ds.rmt.doubtful() marks them."
        warn_of_doubt(f"{headline(study, marks, which)}\n{cure}")
