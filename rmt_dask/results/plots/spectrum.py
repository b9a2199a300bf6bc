"""The predicted density of eigenvalues, over the simulated histogram."""

from typing import Any

import numpy as np
import xarray as xr

from ...linalg.arrays import Array
from ..uncertainty import over_seeds
from . import legends, scales, text
from .curves import KEY, Curve, Curves, along
from .panels import PlotOptions

_BINS = 8, 40  # the fewest and the most over the bulk of the eigenvalues
_BULK = 0.005, 0.995  # its ends, as shares of the eigenvalues
_FAINT = 1e-3  # of the density's height, below which the x axis may end
_MARGIN = 0.05
_USUAL_RANK = 256  # if the user has dropped n and T
_FILL: dict[str, Any] = {"alpha": 0.3, "linewidth": 0}


def _bin_edges(places: Array, cdf: Array, count: float) -> Array:
    """Choose the grid's indices for about √count even bins over the bulk, and more beyond it.

    The histogram comes from the distribution function, so a bin is at least one step of the grid.
    """
    shares = (cdf - cdf[0]) / (cdf[-1] - cdf[0])
    first, last = np.searchsorted(shares, _BULK)
    bulk, step = places[last] - places[first - 1], np.median(np.diff(places))
    width = max(bulk / np.clip(np.sqrt(count), *_BINS), step)
    start = places[np.flatnonzero(shares == 0)[-1]]
    # A whole number of the grid's usual steps, so that the bins of an even grid are all alike.
    wanted = np.arange(start, places[-1], step * round(width / step)) - 1e-6 * step
    return np.unique(np.r_[np.searchsorted(places, wanted), len(places) - 1])


def _histogram(curve: Curve, draws: int, *, is_linear: bool) -> Array:
    """Draw a curve's histogram, and return the edges of the bins that hold anything."""
    cdf = curve.table.cdf_empirical.dropna("eigenvalue")
    if cdf.size < 2 or cdf[-1] == cdf[0]:
        return np.empty(0)
    x = cdf.eigenvalue.values
    places = x if is_linear else np.log10(x)
    sizes = [float(curve.table[name]) for name in ("n", "T") if name in curve.table.coords]
    count = draws * min(sizes, default=_USUAL_RANK)
    edges = _bin_edges(places, cdf.values, count)
    heights = np.diff(cdf.values[edges]) / np.diff(places[edges])
    curve.ax.stairs(heights, x[edges], fill=True, color=curve.colour, **_FILL)
    return np.asarray(x[np.r_[edges[:-1][heights > 0], edges[1:][heights > 0]]])


def _explain(curves: Curves, drawn: list[Curve]) -> None:
    """Add the legend's entries, with each curve's share at zero, or the largest of all panels."""
    shares = [float(curve.table.get("zero_mass_theory", 0)) for curve in drawn]
    notes = [text.literal(f"{share:.0%} at zero") if share > _FAINT else "" for share in shares]
    curves.name_the_curves(notes if len(curves.panels.axes) == 1 else ())
    first, is_alone = drawn[0], len(drawn) == 1
    look: dict[str, Any] = {"color": first.colour if is_alone else KEY, "gid": legends.GENERAL}
    if "density" in first.table:
        note = notes[0] if is_alone else ""
        if len(curves.panels.axes) > 1 and max(shares) > _FAINT:
            note = f"up to {notes[np.argmax(shares)]}"
        curves.key(f"theory ({note})" if note else "theory", **look)
    if "cdf_empirical" in first.table:
        first.ax.fill_between([], [], label="simulation", **look, **_FILL)


def _set_limits(curves: Curves, support: list[float], *, is_linear: bool) -> None:
    """Set limits around the eigenvalues, and around what the panels showed before."""
    panels = curves.panels.axes
    top = max([*(scales.MARGIN * ax.dataLim.y1 for ax in panels), *curves.earlier["y"]])
    low, high = min(support, default=0), max(support, default=0)
    for ax in panels:
        if low < high:
            margin = _MARGIN * (high - low)
            own = (max(low - margin, 0), high + margin) if is_linear else (low / 2, high * 2)
            ends = [*own, *(end for end in curves.earlier["x"] if end > 0 or is_linear)]
            ax.set_xlim(min(ends), max(ends))
        if not curves.panels.has_limits:
            ax.set_ylim(0, top if top > 0 else 1)


def draw(ds: xr.Dataset, options: PlotOptions) -> Any:
    names = [n for n in ("density_theory", "zero_mass_theory", "cdf_empirical") if n in ds]
    if "eigenvalue" not in ds.dims or not {"density_theory", "cdf_empirical"} & set(names):
        raise ValueError("The dataset has no spectrum to plot. Run a SpectrumSweep.")
    is_linear = scales.scale_of(ds.eigenvalue) == "linear"
    table = ds[names].compute().isel(eigenvalue=(ds.eigenvalue > 0) | is_linear)
    if table.sizes["eigenvalue"] < 2:
        raise ValueError("A spectrum needs two eigenvalues or more on its axis. Sweep more.")
    draws = table.sizes.get("seed", 1) * table.sizes.get("data_seed", 1)
    table, _ = along(table.map(over_seeds, keep_attrs=True), "eigenvalue", options)
    if "density_theory" in table:
        table["density"] = table.density_theory * (
            1 if is_linear else table.eigenvalue * np.log(10)
        )
    curves, support = Curves(table, "eigenvalue", options), list[float]()
    drawn = list(curves)
    for curve in drawn:
        if "cdf_empirical" in table:
            support += list(_histogram(curve, draws, is_linear=is_linear))
        if "density" in table:
            curves.line(curve, "density")
            density = curve.table.density.where(np.isfinite(curve.table.density))
            support += list(table.eigenvalue.values[density > _FAINT * density.max()])
    _explain(curves, drawn)
    _set_limits(curves, support, is_linear=is_linear)
    ylabel = "density of eigenvalues" if is_linear else "share of eigenvalues per decade"
    return curves.finish(ylabel)
