"""Opening, selecting, describing and exporting stored results."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import click
import numpy as np
import pandas as pd
import xarray as xr

from .. import checks
from ..cautions import warn
from ..models import kernels
from ..models.populations.population import Law
from ..models.weights import weight_law
from ..results import reductions, selection
from ..store import reading, requests
from ..store.access import lease, live
from ..store.access.location import Location
from ..store.grid import WITHIN_A_CELL, Status, distinct, positions
from ..sweeps import doubt, estimates, revisions
from ..sweeps.answers import extra_fields
from ..sweeps.axes import AXES, SEEDS, TWINS, listing, table
from ..sweeps.studies import study_of
from ..sweeps.study import Study
from .common import SPLITS_A_CELL, replacing

_THREE_DIGITS = 5e-3  # are enough to name a ridge
_SPELLERS: dict[str, Callable[[str], Any]] = {"population": Law, "weights": weight_law}


def inner_stores(path: str) -> list[str]:
    """List the stores of a scenario with several sweeps, if ``path`` is their folder."""
    place = Location(path, None)
    inside = [name for name in place.names() if name.endswith(".zarr")]
    return [] if place.read("zarr.json") else [f"{path.rstrip('/')}/{name}" for name in inside]


def open_store(path: str) -> xr.Dataset:
    """Open a snapshot of the store, which no run can change while it is drawn or exported."""
    if inside := inner_stores(path):
        raise ValueError(f"{path} is a folder of stores. Name one of: {', '.join(inside)}.")
    if (group := reading.snapshot(Location(path, None))) is None:
        raise ValueError(f"There is no store at {path}. Check the path, or run a sweep into it.")
    ds: xr.Dataset = xr.open_zarr(group.store, chunks=None, zarr_format=3)
    if names := revisions.may_be_outdated(study_of(ds), ds):
        warn(
            f"{path} is from an earlier release, and a fix may have changed {', '.join(names)}. "
            "If rows of its table repeat, a fix has changed the others too. Run its sweep into it "
            "again, which recomputes just the outdated values."
        )
    return ds


def _label(dim: str, known: list[str], text: str) -> str:
    """Spell a label as the store does, if the text is a label at all."""
    alike = [label for label in known if label.replace(" ", "") == text.replace(" ", "").lower()]
    if text not in known and alike:
        return alike[0]
    if text not in known and dim != "test":
        with suppress(ValueError):  # then the list of labels is the better message
            return str(_SPELLERS.get(dim, kernels.kernel)(text).label)
    return text


def _values(ds: xr.Dataset, dim: str, text: str) -> list[Any]:
    if ds[dim].dtype.kind not in "iuf":
        return [_label(dim, ds[dim].values.tolist(), text)]
    said = f"--sel {dim}={checks.shortened(text)}"
    try:
        ends = [float(end) for end in text.split(":", 1)]
    except ValueError:
        raise ValueError(f"{said} is not a number, or a range such as 1:10.") from None
    try:
        if len(ends) == 2:
            return list(selection.between(ds, dim, *ends).tolist())
        found = ends if dim not in SEEDS else [f"{ends[0]:.20g}"]
        selection.select(ds[[dim]], {dim: found}, tolerance=_THREE_DIGITS)
    except ValueError:
        values = listing(distinct(ds[dim].values.ravel()), 30)
        raise ValueError(f"{said} matches none of its values: {values}.") from None
    return found


def select(ds: xr.Dataset, selections: Sequence[str]) -> xr.Dataset:
    wanted: dict[str, list[Any]] = {}
    for one in selections:
        dim, equals, text = (part.strip() for part in one.partition("="))
        if not equals:
            raise ValueError(
                f"--sel {checks.shortened(one)} has no '='. Write it like --sel sigma=relu."
            )
        if not selection.is_derived(ds, dim):
            selection.axis(ds, "--sel axis", dim)
        wanted[dim] = sorted(
            {*wanted.get(dim, []), *_values(ds, dim, text)}, key=lambda x: (isinstance(x, str), x)
        )
    chosen = selection.select(ds, wanted, tolerance=_THREE_DIGITS)
    # Each cell once, in the store's order.
    places = {
        dim: positions(_axis(ds[dim].values), chosen[dim].values)
        for dim in wanted
        if dim in ds.dims and dim in chosen.dims
    }
    return chosen.isel(
        {dim: np.unique(found, return_index=True)[1] for dim, found in places.items()}
    )


def _axis(values: Any) -> Any:
    """Return an axis as the store has it, with labels as objects."""
    return values if values.dtype.kind in "iuf" else values.astype(object)


def _order(ds: xr.Dataset) -> list[str]:
    """List all the axes in the grid's order, though no variable may have them all."""
    widest_first = sorted((v.dims for v in ds.data_vars.values()), key=len, reverse=True)
    order = list(dict.fromkeys(str(dim) for dims in widest_first for dim in dims))
    return sorted(order, key=lambda dim: dim in WITHIN_A_CELL)


def _runs(place: Location) -> Iterator[str]:
    """Say what is under way in a store, or how a detached run came to a bad end."""
    writers = live.writers(place)
    for writer in writers:
        kind = "detached run" if writer.ticket else "run"
        silent = f", but silent for {writer.silence:.0f} s" * (writer.silence > lease.EXPIRY)
        yield f"{kind}: {writer.fraction:.0%} done ({writer.doing}), by {writer.who}{silent}"
    for name, ticket in live.tickets(place).items():
        if "error" in ticket:
            yield f"detached run: stopped by {ticket['error']}"
        elif name in [writer.ticket for writer in writers]:
            continue
        elif lease.is_pending(ticket) or ticket.get("is_being_submitted"):
            yield (
                f"detached run: no worker is steering it. It waits for one at "
                f"{ticket['scheduler']}. If that cluster has ended, 'rmt-dask cancel' frees the "
                "store for another run."
            )
        else:
            yield f"detached run: its cluster at {ticket['scheduler']} has ended. Run it again."


def recommendation(ds: xr.Dataset) -> dict[str, Any] | None:
    """Return what ``rmt-dask recommend`` recorded. A user's attribute may have that name too."""
    record = ds.attrs.get("recommendation")
    return record if isinstance(record, dict) and {"surface", "metrics"} <= record.keys() else None


def plot_recommendation(ds: xr.Dataset, **options: Any) -> Any:
    from ..modelling.recommending import plot

    if (record := recommendation(ds)) is None:
        raise ValueError("This store has no recommendation. 'rmt-dask recommend -o' writes one.")
    return plot.draw(record, **options)


def _of_extra_seeds(ds: xr.Dataset) -> list[str]:
    return [name for name in extra_fields(study_of(ds).answers, ()) if name in ds]


def _advice(ds: xr.Dataset, study: Study, *, is_complete: bool) -> Iterator[str]:
    """Say in words what a store lacks, and what to run for it."""
    if not is_complete:
        yield "Some cells are missing or failed. To finish them, run the whole grid into it."
    if not study.answers:
        return
    name, answered = study.answers[0].name, reductions.with_answers(ds)
    seeds = answered.get(f"{name}_seeds", xr.DataArray())
    is_unjudged = seeds.isnull() & ds.get(f"{name}_theory", xr.DataArray()).notnull()
    if name not in ds or is_unjudged.any() or not seeds.equals(ds[f"{name}_seeds"]):
        yield (
            f"The store lacks {name}, or some of it is missing or out of date. To add it, run the "
            "whole grid with the default variables."
        )
    if name not in answered:
        return
    gaps = reductions.is_unanswered(answered, name)
    by_theory, by_seeds = int((seeds == 0).sum() - gaps.sum()), int((seeds > 0).sum())
    shares = answered[f"{name}_uncertainty"] / answered[name].where(answered[name] > 0)
    worst = f", uncertain by up to {float(shares.max()):.1%}" if shares.notnull().any() else ""
    yield f"{name}: {by_theory:,} by theory and {by_seeds:,} by simulation{worst}"
    if gaps.any():
        yield (
            f"{name} is missing in {int(gaps.sum()):,} of {gaps.size:,} cells, where the theory "
            "cannot be trusted. To simulate just those, run the sweep with accuracy=0.02."
        )


def describe(path: str) -> Iterator[str]:
    ds = open_store(path)
    yield f"{path}: {ds.attrs['sweep']} on {ds.attrs['data']}"
    yield from table({dim: _axis(ds[dim].values) for dim in _order(ds)})
    if pick := recommendation(ds):
        yield (
            f"recommended: sigma={pick['sigma']}, n={pick['n']}, gamma={pick['gamma']:.3g}, "
            f"transform={pick['transform']}, with a predicted MSE of {pick['error']:.4g}"
        )
    statuses = [str(name) for name, v in ds.data_vars.items() if "flag_meanings" in v.attrs]
    asked = requests.read(Location(path, None))
    axes = {str(dim): _axis(ds[dim].values) for dim in ds.dims}
    is_complete = True
    for name in statuses:
        status, dims = ds[name].values, [str(dim) for dim in ds[name].dims]
        skipped = requests.left_out(asked, name, axes, dims) & (status == Status.MISSING)
        counts = np.bincount(status[~skipped], minlength=len(Status))
        done = (counts[Status.EXACT] + counts[Status.ITERATIVE]) / max(counts.sum(), 1)
        states = ", ".join(f"{counts[s]:,} {s.name.lower()}" for s in Status if counts[s])
        is_complete &= not counts.sum() or done == 1
        if skipped.any():
            states += f"; {skipped.sum():,} more are left out"
        yield f"{name}: {np.floor(1000 * done) / 10:g}% complete ({states})"
    if made_by := estimates.sources(ds.attrs):
        yield f"iterative cells are estimates, from {made_by}"
    if ds.attrs.get("precision") == "single":
        yield "precision: single"
    not_shown = {*statuses, *_of_extra_seeds(ds)}
    yield "variables: " + ", ".join(sorted(set(map(str, ds.data_vars)) - not_shown))
    study = study_of(ds)
    yield from _advice(ds, study, is_complete=is_complete)
    marks, lacking = doubt.judge(study, ds)
    if marks is not None:
        if marks.any():
            yield doubt.headline(study, marks)
        yield from lacking.splitlines()
    yield from (ds.attrs[note] for note in ("approximation", "left_missing") if note in ds.attrs)
    yield from (f"failed: {reason}" for reason in ds.attrs.get("failures", []))
    yield from _runs(Location(path, None))


def predictions(ds: xr.Dataset) -> xr.Dataset:
    """Keep only the variables that have a value for each test sample."""
    names = [name for name in ds.data_vars if "sample" in ds[name].dims]
    if not names:
        raise ValueError("The store has no predictions. Name them among its sweep's variables.")
    return ds[names]


def for_export(ds: xr.Dataset) -> xr.Dataset:
    """Add the answers and the doubt. Leave out the predictions, and what only a run needs."""
    ds = ds.drop_dims(WITHIN_A_CELL, errors="ignore")
    ds = reductions.with_answers(ds).drop_vars(_of_extra_seeds(ds))
    marks, lacking = reductions.judged(ds)
    if marks is not None and lacking:
        click.echo(f"The column 'doubtful' may miss cells. {lacking}", err=True)
    return ds if marks is None else ds.assign(doubtful=marks)


def export(ds: xr.Dataset, file: TextIO) -> None:
    """Write one row for each cell, and one column for each axis and variable. Missing is empty."""
    dims = _order(ds)
    texts = [str(name) for name in ds.variables]
    for variable in ds.variables.values():
        if variable.dtype.kind not in "biufc":
            texts += map(str, variable.values.ravel())
    quoting = csv.QUOTE_NONNUMERIC if any(map(SPLITS_A_CELL.search, texts)) else csv.QUOTE_MINIMAL
    for index in range(ds.sizes[dims[0]]):
        frame = ds.isel({dims[0]: [index]}).to_dataframe(dims).reset_index()
        # A selection along a derived coordinate has gaps, which are no cells.
        frame = frame.dropna(subset=[name for name in TWINS if name in frame])
        if "sample" in frame:  # beyond the end of a shorter test set
            frame = frame.dropna(subset=list(ds.data_vars), how="all")
        frame = frame.astype({name: int for name in ("n", "p", "T") if name in frame})
        for column in frame:
            if not pd.api.types.is_numeric_dtype(frame[column]):
                frame[column] = frame[column].map(checks.inert)
        header = [checks.inert(str(name)) for name in frame] if index == 0 else False
        frame.to_csv(file, index=False, header=header, lineterminator="\n", quoting=quoting)


def _as_python(values: Any, *, is_a_range: bool) -> str:
    listed = values.tolist()
    spelled = f"slice({listed[0]!r}, {listed[-1]!r})" if is_a_range else repr(listed)
    return spelled if isinstance(listed[0], str) else spelled.replace("inf", "float('inf')")


def _selection_in_python(whole: xr.Dataset, selections: Sequence[str]) -> tuple[xr.Dataset, str]:
    """Return what ``--sel`` selects, and code that gives the same from the store as ``ds``."""
    names = {one: one.partition("=")[0].strip() for one in selections}
    on_axes = select(whole, [one for one, name in names.items() if name in whole.dims])
    chosen, plain, derived = select(whole, selections), [], []
    for name in dict.fromkeys(names.values()):
        if name in whole.dims:
            values = on_axes[name].values
            is_a_range = len(values) > 2 and not isinstance(values[0], str)
            is_a_range = is_a_range and len(values) == len(
                selection.between(whole, name, *values[[0, -1]])
            )
            plain.append(f"{name}={_as_python(values, is_a_range=is_a_range)}")
            continue
        if AXES[name].kind != "ratio":  # The user may have typed only three of its digits.
            known = on_axes[name].values.ravel()
            chosen[name] = known[
                [selection.nearest_index(name, known, x) for x in chosen[name].values]
            ]
        derived.append(f"{name}={_as_python(chosen[name].values, is_a_range=False)}")
    calls = {".sel": plain, ".rmt.sel": derived}
    return chosen, "ds" + "".join(
        f"{call}({', '.join(given)})" for call, given in calls.items() if given
    )


def write_page(whole: xr.Dataset, selections: Sequence[str], path: Path) -> None:
    """Write the explorer of the cells that ``--sel`` selects from a store."""
    from ..results.explorer import page  # late, since Bokeh is slow to import

    text = page.of(*_selection_in_python(whole, selections)).text
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")
