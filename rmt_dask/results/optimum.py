"""The cells where an error is least, and the reasons to distrust that choice."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from ..cautions import TheoryWarning, warn
from ..sweeps import doubt
from ..sweeps.axes import AXES, SEEDS
from ..sweeps.studies import study_of
from ..sweeps.study import Study
from . import reductions, selection
from .uncertainty import over_seeds


def _warn(
    study: Study, marks: xr.DataArray, what: str, cure: str, kind: type[Warning] = UserWarning
) -> None:
    if marks.any():
        named = doubt.places(study, marks)
        where = f" ({named})" if named else ""
        count = f"{int(marks.sum()):,} of {marks.size:,}"
        warn(f"{count} best cells {what}{where}.\n{cure}", kind)


def _on_edge(study: Study, axis: xr.DataArray, chosen: xr.DataArray) -> xr.DataArray:
    """Mark the chosen values that are the axis's least or greatest, and warn of them."""
    at_an_end: xr.DataArray = (chosen == axis.min().item()) | (chosen == axis.max().item())
    cannot_be_negative = axis.name in AXES and AXES[str(axis.name)].kind == "real"
    at_zero = at_an_end & (chosen == 0) & cannot_be_negative
    at_infinity = chosen == np.inf  # where training has ended, and nothing lies beyond
    what = f"lie on the edge of the grid in {axis.name}"
    _warn(
        study, at_an_end & ~at_zero & ~at_infinity, what, "A better one may lie beyond: extend it."
    )
    _warn(
        study, at_zero, f"{what}, at zero", "A better one may lie between zero and the next value."
    )
    return at_an_end


def _warn_of_unanswered(
    study: Study, ds: xr.Dataset, score: xr.DataArray, dims: list[str], nowhere: xr.DataArray
) -> None:
    """Warn where a candidate without an answer might have won, by the papers' value."""
    is_rival = reductions.is_unanswered_for_some_seed(ds, str(score.name))
    papers = ds.get(f"{score.name}_theory")
    if papers is not None:
        is_rival = is_rival & ~(over_seeds(papers) > score.min(dims))
    _warn(
        study,
        nowhere | is_rival.any(dims).variable,
        f"may have a better rival that has no {score.name}, since its theory is in doubt",
        "To simulate those, run the sweep with accuracy=0.02.",
        TheoryWarning,
    )


def _usual_axes(ds: xr.Dataset) -> list[str]:
    """Name the ridge and any time, but not a single ridge beside several times."""
    ridge = "ridge" if "ridge" in ds.dims or "gamma" not in ds.coords else "gamma"
    if ds.sizes.get("time", 1) == 1:
        return [ridge]
    return [ridge, "time"] if ds.sizes.get(ridge, 1) > 1 else ["time"]


def best(ds: xr.Dataset, over: str | Iterable[str] | None, by: str | None) -> xr.Dataset:
    ds, study = reductions.with_answers(ds.compute()), study_of(ds)
    values = reductions.main_values(ds, "by", by)
    score = reductions.over_data_seeds(ds, values)
    names = _usual_axes(ds) if over is None else [over] if isinstance(over, str) else over
    dims = list(dict.fromkeys(selection.axis(score, "over", name) for name in names))
    there = score.notnull().any(dims)
    index: Any = score.clip(max=np.finfo(float).max).fillna(np.inf).argmin(dims)
    places = {dim: place.variable for dim, place in index.items()}
    chosen, nowhere = ds.isel(places), xr.zeros_like(score.isel(places), bool)
    if reductions.is_by_theory(study, score):
        is_left_out = str(score.name).startswith("loo") and "loo_mse_correction" in ds
        doubts = reductions.doubts(chosen, leaves_out=is_left_out)
        if doubts is not None:
            doubt.warn_of(study, doubts & there.variable, which="of the best cells")
    missing = values.isnull()
    if f"{values.name}_seeds" in ds:
        missing = missing & ~reductions.is_unanswered(ds, str(values.name))
        _warn_of_unanswered(study, ds, score, dims, nowhere)
    uneven = missing.any(dims) & values.notnull().any(dims)  # for some seed, at least
    holes = nowhere | uneven.any([dim for dim in SEEDS if dim in uneven.dims]).variable
    _warn(
        study,
        holes,
        "were chosen with some candidates or seeds missing",
        "Run those, or select them away.",
    )
    edges = nowhere
    for dim in dims:
        if score[dim].dtype.kind in "iuf":
            picked = score[dim].variable.isel({dim: places[dim]}).where(there.variable)
            edges = edges | _on_edge(
                study, score[dim], nowhere.copy(data=picked.set_dims(nowhere.dims))
            )
    chosen = selection.blanked(ds, dims, chosen, there.variable)
    meaning = {"long_name": "whether the least value is at an end of a searched axis"}
    return chosen.assign(on_edge=xr.Variable(edges.dims, edges.values, meaning))
