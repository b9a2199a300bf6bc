"""Errors along an axis: the theory as lines, and the simulation as points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ... import checks
from ...sweeps.studies import study_of
from .. import reductions
from ..uncertainty import over_seeds, standard_error
from . import text
from .lines import Curves, along
from .panels import Options

_USUAL = "test_mse", "train_mse", "test_loss", "train_loss"
_LOOKS = ("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")  # a line and a marker for each metric
_CORRECTED = (0, (3, 1, 1, 1))
_SHARED_WORDS = {"MSE": "mean squared error", "loss": "loss"}
_WIDE = 30  # the ratio of a variable's ends, from which it gets a logarithmic axis


def _has_theory(ds: xr.Dataset) -> bool:
    """Tell whether the study predicts its errors. If not, they are those of exact fits."""
    return any(row.summary == "predicted" for row in study_of(ds).variables)


def _table(ds: xr.Dataset, metric: str | Sequence[str] | None) -> tuple[xr.Dataset, list[str]]:
    """For each metric, NAME_theory is a line, and NAME_mean with NAME_stderr are points.

    Any other variable takes the first name, unless it varies with the seed.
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
        if not (named := dict.fromkeys(np.ravel(metric).tolist())):
            raise ValueError("metric is empty. Name one, or leave it out.")
        metrics = [checks.choice("metric", name, known) for name in named]
    found: dict[str, xr.DataArray] = {}
    for name in metrics:
        if name in errors:
            parts = (f"{name}_{part}" for part in ("theory", "mean", "stderr", "corrected"))
            found |= {part: summary[part] for part in parts if part in summary}
        elif "seed" in (values := (ds if name in ds else summary)[name].astype(float)).dims:
            found |= {f"{name}_mean": over_seeds(values), f"{name}_stderr": standard_error(values)}
        else:
            found[f"{name}_theory"] = over_seeds(values)
        if name in errors and not _has_theory(ds):  # only data seeds scatter an exact fit
            found[f"{name}_theory"] = found[f"{name}_mean"]
            if found[f"{name}_stderr"].isnull().all():
                del found[f"{name}_mean"], found[f"{name}_stderr"]
    return xr.Dataset(found), metrics


def _titles(ds: xr.Dataset, metrics: Sequence[str]) -> tuple[str, list[str]]:
    """That of the y axis, and what tells the metrics apart."""
    titles = [text.of_a_variable(ds, name) for name in metrics]
    loss = f"{ds.attrs['loss']} loss" if "loss" in ds.attrs else "loss"
    if len(titles) == 1:
        return titles[0].replace("loss", loss) if metrics[0] in _USUAL else titles[0], [""]
    for word, whole in _SHARED_WORDS.items():
        if all(title.endswith(f" {word}") for title in titles):
            return whole.replace("loss", loss), [x.removesuffix(f" {word}") for x in titles]
    return "error" if set(metrics) <= reductions.errors(ds).keys() else "value", titles


def errors(
    ds: xr.Dataset,
    x: str | None,
    metric: str | Sequence[str] | None,
    corrected: bool,
    options: Options,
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
    for said, (name, (linestyle, marker)) in zip(apart, looks.items(), strict=True):
        is_compared = name in known and _has_theory(ds)
        kinds = ("theory", "simulation") if is_compared else ("", "")
        by_line, by_points = (", ".join(filter(None, [said, kind])) for kind in kinds)
        if f"{name}_theory" in table and by_line:
            curves.key(by_line, linestyle=linestyle)
        elif not is_compared and by_points:
            curves.key(by_points, marker=marker)
        if f"{name}_mean" in table and is_compared:
            curves.key(by_points, marker=marker)
    if corrected:
        curves.key("corrected theory", linestyle=_CORRECTED)
    shown = [str(name) for name in table if name != "doubt" and not str(name).endswith("_stderr")]
    values = table[shown].to_dataarray()
    is_wide = values.min() >= 0 and _WIDE * values.where(values > 0).min() < values.max()
    if is_wide or (set(metrics) <= known.keys() and metrics != ["misclassification"]):
        curves.limits(shown, may_vanish=[name for name in shown if name.startswith("train")])
    return curves.finish(ylabel)


def bias_variance(ds: xr.Dataset, x: str | None, options: Options) -> Any:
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
