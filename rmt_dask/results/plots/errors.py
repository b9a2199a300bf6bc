"""Errors along an axis: theory against simulation, forecasts, and the terms of an error."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr

from ... import checks
from ...sweeps.studies import studies_of, variables_of
from .. import reductions
from ..uncertainty import over_seeds, standard_error
from . import colours, legends, scales, text
from .curves import BAND, BAND_LABEL, KEY, Curves, along, band
from .panels import PlotOptions, varying

_USUAL = "test_mse", "train_mse", "test_loss", "train_loss"
_LOOKS = ("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")  # a line and a marker for each metric
_CORRECTED = (0, (3, 1, 1, 1))
_SHARED_WORDS = {"MSE": "mean squared error", "loss": "loss"}
_WIDE = 30  # the ratio of a variable's ends, from which it gets a logarithmic axis
_TERMS = {
    "bias": "bias",
    "variance_data": "variance: data",
    "variance_weights": "variance: weights",
    "variance_interaction": "variance: interaction",
}
_FORECAST_AND_ENDS = "test_mse_forecast", "test_mse_lower", "test_mse_upper"
_ROOM = 2.5  # times the median test MSE, above which the peak is cut off


def _has_theory(ds: xr.Dataset) -> bool:
    """Tell whether the study predicts its errors. If not, they are those of exact fits."""
    return any(row.summary == "predicted" for row in variables_of(ds))


def _is_only_an_answer(ds: xr.Dataset, error: str) -> bool:
    """Tell whether a dataset has an error's answer, but neither its theory nor its simulation."""
    has_parts = any(error + end in ds for end in ("_theory", "_empirical", "_mean"))
    answers = [answer.name for study in studies_of(ds) for answer in study.answers]
    return error in answers and error in ds and not has_parts


def _table(ds: xr.Dataset, metric: str | Sequence[str] | None) -> tuple[xr.Dataset, list[str]]:
    """Collect what is drawn, and return it with the metrics' names.

    For each metric, NAME_theory is a line, and NAME_mean with NAME_stderr are points. Any other
    variable becomes a line, unless it varies with the seed.
    """
    errors = [
        name
        for name in reductions.errors(ds)
        if any(name + end in ds for end in ("", "_theory", "_empirical", "_mean"))
    ]
    if metric is None and not errors:
        raise ValueError("The dataset has no errors to plot. For a spectrum use plot_spectrum.")
    summary = reductions.summary(ds) if errors else ds
    metrics = [name for name in _USUAL if name in errors] or errors[:1]
    if metric is not None:
        known = list(dict.fromkeys([*errors, *map(str, [*ds.data_vars, *summary.data_vars])]))
        named = dict.fromkeys(np.ravel(metric).tolist())
        if not named:
            raise ValueError("metric is empty. Name one, or leave it out.")
        metrics = [checks.choice("metric", name, known) for name in named]
    found: dict[str, xr.DataArray] = {}
    for name in metrics:
        if name in errors:
            parts = (f"{name}_{part}" for part in ("theory", "mean", "stderr", "corrected"))
            found |= {part: summary[part] for part in parts if part in summary}
            if _is_only_an_answer(ds, name):
                found[f"{name}_theory"] = found[f"{name}_mean"] = summary[name]
                found[f"{name}_stderr"] = summary.get(f"{name}_uncertainty", np.nan * summary[name])
        else:
            values = (ds if name in ds else summary)[name].astype(float)
            if "seed" in values.dims:
                found[f"{name}_mean"] = over_seeds(values)
                found[f"{name}_stderr"] = standard_error(values)
            else:
                found[f"{name}_theory"] = over_seeds(values)
        if name in errors and not _has_theory(ds):  # only data seeds scatter an exact fit
            found[f"{name}_theory"] = found[f"{name}_mean"]
            if found[f"{name}_stderr"].isnull().all():
                del found[f"{name}_mean"], found[f"{name}_stderr"]
    return xr.Dataset(found), metrics


def _titles(ds: xr.Dataset, metrics: Sequence[str]) -> tuple[str, list[str]]:
    """Return the label of the y axis, and the words that tell the metrics apart."""
    titles = [text.of_a_variable(ds, name) for name in metrics]
    loss = f"{ds.attrs['loss']} loss" if "loss" in ds.attrs else "loss"
    if len(titles) == 1:
        return titles[0].replace("loss", loss) if metrics[0] in _USUAL else titles[0], [""]
    for word, whole in _SHARED_WORDS.items():
        if all(title.endswith(f" {word}") for title in titles):
            return whole.replace("loss", loss), [x.removesuffix(f" {word}") for x in titles]
    return "error" if set(metrics) <= reductions.errors(ds).keys() else "value", titles


def _name_the_metrics(
    curves: Curves, ds: xr.Dataset, table: xr.Dataset, looks: dict[str, Any], apart: Sequence[str]
) -> None:
    """Add each metric's line and marker to the legend, under the words that tell them ``apart``."""
    known = reductions.errors(ds)
    for said, (name, (linestyle, marker)) in zip(apart, looks.items(), strict=True):
        is_compared = name in known and _has_theory(ds) and not _is_only_an_answer(ds, name)
        kinds = ("theory", "simulation") if is_compared else ("", "")
        by_line, by_points = (", ".join(filter(None, [said, kind])) for kind in kinds)
        if f"{name}_theory" in table and by_line:
            curves.key(by_line, linestyle=linestyle)
        elif not is_compared and by_points:
            curves.key(by_points, marker=marker)
        if f"{name}_mean" in table and is_compared:
            curves.key(by_points, marker=marker)


def draw(
    ds: xr.Dataset,
    x: str | None,
    metric: str | Sequence[str] | None,
    corrected: bool,
    options: PlotOptions,
) -> Any:
    ds = ds.compute()
    (table, metrics), known = _table(ds, metric), reductions.errors(ds)
    corrections = [str(name) for name in table if str(name) in (f"{m}_corrected" for m in metrics)]
    if corrected and not corrections:
        raise ValueError(
            f"The dataset has no correction of {' or '.join(metrics)} to draw. Run the sweep into "
            "its store with variables='test_mse_correction', and plot the test MSE."
        )
    table, x = along(table if corrected else table.drop_vars(corrections), x, options, judged=ds)
    curves = Curves(table, x, options)
    looks = {name: _LOOKS[index % len(_LOOKS)] for index, name in enumerate(metrics)}
    # The doubt is about the test error, so it goes on one line only.
    judged = next((m for m in metrics if f"{m}_theory" in table), None)
    for curve in curves:
        for name, (linestyle, marker) in looks.items():
            if f"{name}_theory" in table:
                curves.line(curve, f"{name}_theory", linestyle, judged=name == judged)
            if f"{name}_mean" in table:
                curves.points(curve, f"{name}_mean", f"{name}_stderr", marker)
            if f"{name}_corrected" in table:
                curves.line(curve, f"{name}_corrected", _CORRECTED)
    curves.name_the_curves()
    ylabel, apart = _titles(ds, metrics)
    _name_the_metrics(curves, ds, table, looks, apart)
    if corrected:
        curves.key("corrected theory", linestyle=_CORRECTED)
    shown = [str(name) for name in table if name != "doubt" and not str(name).endswith("_stderr")]
    values = table[shown].to_dataarray()
    is_wide = values.min() >= 0 and _WIDE * values.where(values > 0).min() < values.max()
    if is_wide or (set(metrics) <= known.keys() and metrics != ["misclassification"]):
        curves.limits(shown, may_vanish=[name for name in shown if name.startswith("train")])
    return curves.finish(ylabel)


def bias_variance(ds: xr.Dataset, x: str | None, options: PlotOptions) -> Any:
    if "variance_interaction" in ds:
        raise ValueError("A population's error has four terms. Use plot_decomposition.")
    terms = {"test MSE": reductions.ensemble(ds, 1)}
    terms |= {"bias": ds.test_bias_theory, "variance": ds.test_variance_theory}
    table = xr.Dataset({name: over_seeds(v.compute()) for name, v in terms.items()})
    table, x = along(table, x, options, judged=ds)
    curves, styles = Curves(table, x, options), dict(zip(terms, ("-", "--", ":"), strict=True))
    for curve in curves:
        for name, linestyle in styles.items():
            curves.line(curve, name, linestyle, judged=name == "test MSE")
    curves.name_the_curves()
    for name, linestyle in styles.items():
        curves.key(name, linestyle=linestyle)
    curves.limits(list(terms), may_vanish=["variance"])
    return curves.finish(
        "predicted test MSE", "For fixed data: the bias includes\nnoise and sampling variance"
    )


def forecast(ds: xr.Dataset, x: str | None, options: PlotOptions) -> Any:
    table = reductions.summary(ds)
    if "test_mse_forecast" not in table:
        raise ValueError("The dataset has no test_mse_forecast to draw. Run the sweep with it.")
    names = [name for name in _FORECAST_AND_ENDS if name in table]
    table, x = along(table[names], x, options, judged=ds)
    curves, has_band = Curves(table, x, options), len(names) == len(_FORECAST_AND_ENDS)
    for curve in curves:
        curves.line(curve, "test_mse_forecast", judged=True)
        if has_band:
            one = curve.table
            band(curve.ax, one[x], one.test_mse_lower, one.test_mse_upper, curve.colour)
    curves.name_the_curves()
    curves.key("forecast")
    if has_band:
        look: dict[str, Any] = {"color": KEY, "alpha": BAND, "linewidth": 0}
        curves.panels.axes[0].fill_between([], [], label=BAND_LABEL, gid=legends.GENERAL, **look)
    curves.limits(names)
    return curves.finish("test MSE")


def learning_curve(ds: xr.Dataset, options: PlotOptions) -> Any:
    if "T" not in ds.dims:
        raise ValueError("A learning curve needs the axis T. Do not select a single T.")
    study, *others = studies_of(ds)
    if any(one.plot == "band" for one in (study, *others)):
        return forecast(ds.compute(), "T", options)
    error = next(row.quantity for row in study.variables if row.name in study.main)
    return draw(ds, "T", error, False, options)


def decomposition(ds: xr.Dataset, x: str | None, options: PlotOptions) -> Any:
    lacking = [name for name in ("test_mse", *_TERMS) if name not in ds]
    if lacking:
        raise ValueError(
            f"The dataset lacks {', '.join(lacking)}, which a PopulationSweep gives. For fixed "
            "data, use plot_bias_variance."
        )
    table, x = along(ds[["test_mse", *_TERMS]].compute(), x, options)
    if others := varying(table, but=[x, *options.across]):
        raise ValueError(
            f"The terms are stacked for one curve. Select one value of {others[0]}, or make "
            f"panels with col={others[0]!r}."
        )
    if (np.isfinite(table.test_mse).sum(x) < 2).any():
        raise ValueError(f"The terms need two values of {x} with a finite error. Sweep more.")
    curves, tops = Curves(table, x, options), []
    shades = colours.palette() * len(_TERMS)
    if options.cmap is not None:
        shades = list(mpl.colormaps.get_cmap(options.cmap)(np.linspace(0.1, 0.9, len(_TERMS))))
    for ax, one, _ in curves:
        one = one.isel({x: np.isfinite(one.test_mse)})
        total, places = one.test_mse.values, scales.places(one[x])
        layers = [one[name].values for name in _TERMS]
        noise = (total - sum(layers))[total.argmin()]  # where its rounding is least
        has_noise = noise > 1e-9 * total.min()
        look = {"color": curves.colour or mpl.rcParams["text.color"], **curves.style}
        ax.plot(places, total, label=curves.label or "test MSE", **look)
        ax.stackplot(
            places,
            np.full(len(places), noise if has_noise else 0.0),
            *layers,
            labels=["noise" if has_noise else "_", *_TERMS.values()],
            colors=["lightgrey", *shades],
            linewidth=0,
        )
        ax.margins(x=0)
        tops.append(min(total.max(), max(_ROOM * np.median(total), *total[[0, -1]])))
    for ax in [] if curves.panels.has_limits else curves.panels.axes:
        ax.set_ylim(0, max([scales.MARGIN * max(tops), *curves.earlier["y"]]) or 1)
    return curves.finish("test MSE")
