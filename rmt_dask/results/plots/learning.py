"""Plots of the errors that are averaged over data: learning curves, and their four terms."""

from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr

from ...sweeps.studies import study_of
from .. import reductions
from . import colours, curves, legends, limits, lines, scales, text
from .lines import Curves
from .panels import Options, varying

_TERMS = {
    "bias": "bias",
    "variance_data": "variance: data",
    "variance_weights": "variance: weights",
    "variance_interaction": "variance: interaction",
}
_BAND = "test_mse_forecast", "test_mse_lower", "test_mse_upper"
_ROOM = 2.5  # times the median test MSE, above which the peak is cut off
BAND_LABEL = text.literal("90% band")


def forecast(ds: xr.Dataset, x: str | None, options: Options) -> Any:
    table = reductions.summary(ds)
    if "test_mse_forecast" not in table:
        raise ValueError("The dataset has no test_mse_forecast to draw. Run the sweep with it.")
    names = [name for name in _BAND if name in table]
    table, x = lines.along(table[names], x, options, judged=ds)
    each, has_band = Curves(table, x, options), len(names) == len(_BAND)
    for curve in each:
        each.line(curve, "test_mse_forecast", judged=True)
        if has_band:
            one = curve.table
            lines.band(curve.ax, one[x], one.test_mse_lower, one.test_mse_upper, curve.colour)
    each.name_the_curves()
    each.key("forecast")
    if has_band:
        look: dict[str, Any] = {"color": lines.KEY, "alpha": lines.BAND, "linewidth": 0}
        each.panels.axes[0].fill_between([], [], label=BAND_LABEL, gid=legends.GENERAL, **look)
    each.limits(names)
    return each.finish("test MSE")


def learning_curve(ds: xr.Dataset, options: Options) -> Any:
    if "T" not in ds.dims:
        raise ValueError("A learning curve needs the axis T. Do not select a single T.")
    study = study_of(ds)
    if study.plot == "band":
        return forecast(ds.compute(), "T", options)
    error = next(row.quantity for row in study.variables if row.name in study.main)
    return curves.errors(ds, "T", error, False, options)


def decomposition(ds: xr.Dataset, x: str | None, options: Options) -> Any:
    if lacking := [name for name in ("test_mse", *_TERMS) if name not in ds]:
        raise ValueError(
            f"The dataset lacks {', '.join(lacking)}, which a PopulationSweep gives. For fixed "
            "data, use plot_bias_variance."
        )
    table, x = lines.along(ds[["test_mse", *_TERMS]].compute(), x, options)
    if others := varying(table, but=[x, *options.across]):
        raise ValueError(
            f"The terms are stacked for one curve. Select one value of {others[0]}, or make "
            f"panels with col={others[0]!r}."
        )
    if (np.isfinite(table.test_mse).sum(x) < 2).any():
        raise ValueError(f"The terms need two values of {x} with a finite error. Sweep more.")
    each, tops = Curves(table, x, options), []
    shades = colours.palette() * len(_TERMS)
    if options.cmap is not None:
        shades = list(mpl.colormaps.get_cmap(options.cmap)(np.linspace(0.1, 0.9, len(_TERMS))))
    for ax, one, _ in each:
        one = one.isel({x: np.isfinite(one.test_mse)})
        total, places = one.test_mse.values, scales.places(one[x])
        layers = [one[name].values for name in _TERMS]
        noise = (total - sum(layers))[total.argmin()]  # where its rounding is least
        has_noise = noise > 1e-9 * total.min()
        look = {"color": each.colour or mpl.rcParams["text.color"], **each.style}
        ax.plot(places, total, label=each.label or "test MSE", **look)
        ax.stackplot(
            places,
            np.full(len(places), noise * has_noise),
            *layers,
            labels=["noise" if has_noise else "_", *_TERMS.values()],
            colors=["lightgrey", *shades],
            linewidth=0,
        )
        ax.margins(x=0)
        tops.append(min(total.max(), max(_ROOM * np.median(total), *total[[0, -1]])))
    for ax in [] if each.panels.has_limits else each.panels.axes:
        ax.set_ylim(0, max([limits.MARGIN * max(tops), *each.earlier["y"]]) or 1)
    return each.finish("test MSE")
