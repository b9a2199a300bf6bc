"""What a run tells its user about the results: holes, estimates and doubts."""

import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr

from ..numerics.cautions import DOUBTFUL_DISPERSION, TheoryWarning
from ..store.grid import Array, Status, is_done
from ..store.layout import Group
from ..store.sheet import Sheet
from .jobs import Job, Work


def review(group: Group, sheet: Sheet, name: str) -> None:
    """Forget reasons whose failures are mended, and point out holes beyond this run's grid."""
    names = [
        k for k, member in group.members.items() if "flag_meanings" in member.get("attributes", {})
    ]
    whole = all(
        len(values) == len(sheet.schema.axes.get(dim, ())) for dim, values in group.axes.items()
    )
    holes = failed = 0

    def stored(key: str) -> Array:
        if whole and key in sheet.arrays:
            return sheet.arrays[key]
        return group.read(key, group.field(key), group.axes)

    for key in names:
        status, inside = stored(key), sheet.arrays.get(key, np.ones(0))
        failed += int(((status > 0) & ~is_done(status)).sum())
        lacking = status == Status.MISSING
        for other in set(group.members) - set(names):
            if group.field(other).dims == group.field(key).dims:
                lacking |= (status == Status.EXACT) & np.isnan(stored(other))
        holes += int(lacking.sum()) - int((inside == Status.MISSING).sum())
    if not failed and group.attrs.get("failures"):
        group.attrs["failures"] = []
        group.commit()
    if holes:
        warnings.warn(
            f"{name} has {holes:,} missing cells that this run did not ask for. They are NaN, "
            "and a mean over seeds skips them. Run the whole grid to fill them.",
            stacklevel=2,
        )


def iterative_notes(work: Work, jobs: Sequence[Job]) -> dict[str, str]:
    iterated = {job.method.family.name for job in jobs if job.route.name == "iterative"}
    names = [
        v.name for key in sorted(iterated) for v in work.families[key].variables if not v.iterative
    ]
    reason = (
        f"Missing where the status is iterative: {', '.join(names)}. That takes the full "
        "eigendecomposition, which a run with method='dense' and enough memory adds."
    )
    notes = {"left_missing": reason} if names else {}
    return notes | ({"iterative": repr(work.methods[0].options)} if iterated else {})


def warn_of_estimates(work: Work, sheet: Sheet) -> None:
    """Stored cells never change, even for a run that asks for better ones."""
    method, before = work.methods[0], sheet.stored_attrs.get("iterative")
    if before and (method.solver == "dense" or before != repr(method.options)):
        statuses = (sheet.arrays[f.status] for f in work.families.values() if f.status)
        if count := sum(int((status == Status.ITERATIVE).sum()) for status in statuses):
            warnings.warn(
                f"{count:,} cells are in the store already, from {before}, and keep their "
                "values. For better ones, use another store.",
                stacklevel=5,
            )


def _doubts(dispersion: xr.DataArray, doubtful: xr.DataArray) -> str:
    places = []
    for label in doubtful["sigma"].values:
        cells = doubtful.sel(sigma=label)
        ranges = []
        for dim in cells.dims if cells.any() else ():
            hit = cells[dim].values[cells.any([d for d in cells.dims if d != dim]).values]
            ranges.append(f"{dim}={hit[0]:g}" + (f"..{hit[-1]:g}" if len(hit) > 1 else ""))
        places += [f"{label} at {', '.join(ranges)}"] if ranges else []
    return (
        f"The theory is in doubt in {int(doubtful.sum()):,} cells, where dispersion is above "
        f"{DOUBTFUL_DISPERSION} (up to {float(dispersion.max()):.2g}): {'; '.join(places)}. "
        "Trust the simulation there, or raise n or gamma."
    )


def warn_of_doubts(results: xr.Dataset) -> None:
    if "dispersion" in results and (doubtful := results.dispersion > DOUBTFUL_DISPERSION).any():
        warnings.warn(_doubts(results.dispersion, doubtful), TheoryWarning, stacklevel=5)
