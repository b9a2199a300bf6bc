"""What more samples would buy: the best network at each size, and the size that a goal takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from distributed import Client
from matplotlib.ticker import StrMethodFormatter

from .. import checks
from ..cautions import passing_over_doubts
from ..datasets.data import Data, data_spec_of
from ..results.plots import colours, curves
from ..results.plots.panels import Panels, PlotOptions
from ..results.reductions import doubtful
from ..sweeps.studies.forecast import FORECAST, ForecastSweep, pilot_size
from ..theory.forecast import VALIDATED
from .recommending import search, validation

MULTIPLES = (1, 2, 4, 8, 16)
_SIZES_IN_AN_OCTAVE = 8
_OCTAVES_BEFORE = 2  # of the data's own size, at which the curve starts
_SOUND_PILOT = 1000  # from which the band holds as often as it says. See the benchmark.
_FAR_BETTER = 0.75  # share of the best RMSE, below which a doubtful network is worth a note
_RIDGES = np.logspace(-7, 4, 45)
_ENDS = {"rmse": "test_mse_forecast", "lower": "test_mse_lower", "upper": "test_mse_upper"}


def _number(value: Any) -> str:
    """Format a value with four digits, or as a whole number if that is easier to read."""
    return f"{value:,.0f}" if 1e4 <= value < 1e15 else f"{value:.4g}"


def _about(count: float) -> int:
    """Round a count to two digits, which is more than a forecast knows."""
    return int(float(f"{count:.2g}"))


def _described(forecast: dict[str, Any]) -> list[str]:
    """Word the error and the networks of one size, as the cells of a row of the table."""
    if forecast["rmse"] is None:
        return ["in doubt", "", "", "", "", ""]
    return [
        _number(forecast["rmse"]),
        f"{_number(forecast['lower'])} to {_number(forecast['upper'])}",
        forecast["sigma"],
        str(forecast["n"]),
        f"{forecast['gamma']:.2g}",
        f"width {forecast['narrow_n']}, ridge {forecast['narrow_gamma']:.2g}",
    ]


@dataclass(frozen=True, kw_only=True)
class TableForecast:
    """Reports what ``rmt-dask forecast`` found, as text, as JSON or as a figure.

    For each T, ``best`` has the least RMSE with its band, its network, and a narrower network.
    """

    best: xr.Dataset
    rows: int
    pilot: int
    tolerance: float
    goal: float | None
    notes: Sequence[str]

    @property
    def validated(self) -> int:
        return VALIDATED * self.pilot

    def _needed(self, name: str) -> int | None:
        """Return the fewest samples within the validated range at which a curve meets the goal."""
        curve = self.best[name].sel(T=slice(self.rows, self.validated)).dropna("T")
        met = np.flatnonzero(curve.values <= self.goal)
        if not len(met):
            return None
        if met[0] == 0:
            return int(curve["T"][0])
        pair = curve[[met[0], met[0] - 1]]
        size = np.exp(np.interp(self.goal or 0, pair.values, np.log(pair["T"].values)))
        return min(max(_about(size), self.rows), self.validated)

    def reach(self) -> dict[str, Any]:
        """Count the samples for the goal, by the forecast and by the two ends of its band."""
        ends = {"least": "lower", "expected": "rmse", "most": "upper"}
        needed = {key: self._needed(name) for key, name in ends.items()}
        return {"rmse": self.goal, **needed, "in_reach": needed["expected"] is not None}

    def _verdict(self) -> str:
        reach, goal = self.reach(), f"An RMSE of {_number(self.goal)}"
        least, expected, most = reach["least"], reach["expected"], reach["most"]
        limit = f"the {self.validated:,} rows up to which this forecast is validated"
        if self.rows > self.validated:
            return f"{goal} cannot be judged: the data are already past {limit}. Raise --pilot."
        if least is None:
            return f"{goal} is out of reach within {limit}."
        if expected is None:
            hope = f"Only the lower end of the band reaches it, at {least:,}."
            return f"{goal} is probably out of reach within {limit}. {hope}"
        upto = f"{most:,}" if most else f"more than {self.validated:,}"
        if most == self.rows:
            return f"{goal} is met by the {self.rows:,} rows that there are."
        if expected == self.rows:
            return f"{goal} is probably met by the {self.rows:,} rows. To be sure takes {upto}."
        return f"{goal} takes about {expected:,} rows in all, or by the band {least:,} to {upto}."

    def _table(self) -> Iterator[dict[str, Any]]:
        for multiple in MULTIPLES:
            one, size = self.best.sel(T=multiple * self.rows), multiple * self.rows
            found = {name: one[name].item() for name in map(str, self.best.data_vars)}
            found = found if math.isfinite(found["rmse"]) else dict.fromkeys(found)
            yield {"multiple": multiple, "T": size, **found, "validated": size <= self.validated}

    def to_dict(self) -> dict[str, Any]:
        record = {"rows": self.rows, "pilot": self.pilot, "validated_up_to": self.validated}
        goal = {} if self.goal is None else {"goal": self.reach() | {"verdict": self._verdict()}}
        return record | {"forecasts": list(self._table()), **goal, "notes": list(self.notes)}

    def __str__(self) -> str:
        narrow = f"narrowest within {100 * self.tolerance:.3g}%"
        rows = [["", "rows", "RMSE", "90% band", "activation", "width", "ridge", narrow]]
        for one in self._table():
            size = f"{one['T']:,}" if one["validated"] else f"{one['T']:,}*"
            rows.append([f"{one['multiple']}×", size, *_described(one)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        said = [f"The best network, forecast from a pilot of {self.pilot:,} rows:"]
        said += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if MULTIPLES[-1] * self.rows > self.validated:
            said.append(f"* Past {VALIDATED} times the pilot, and not validated. Raise --pilot.")
        said += self.notes
        if self.goal is not None:
            said.append(self._verdict())
        return "\n".join(said)

    def plot(self) -> Any:
        best, [colour, *_] = self.best, colours.palette()
        panels = Panels(xr.Dataset(), PlotOptions(title=f"From a pilot of {self.pilot:,} rows"))
        [ax], sizes = panels.axes, [multiple * self.rows for multiple in MULTIPLES]
        ax.plot(best["T"], best.rmse, color=colour, label=f"best network, {curves.BAND_LABEL}")
        curves.band(ax, best["T"], best.lower, best.upper, colour)
        ax.plot(sizes, best.rmse.sel(T=sizes), "o", color=colour, mfc="white")
        ax.axvline(self.rows, color="grey", linestyle=":", label="rows at hand")
        if self.goal is not None:
            ax.axhline(self.goal, color="black", linestyle="--", linewidth=1, label="goal")
        if sizes[-1] > self.validated:
            start = max(self.validated, int(best["T"][0]))
            ax.axvspan(start, sizes[-1], color="grey", alpha=0.15, label="not validated")
        ax.set(xscale="log", xlabel="training rows", ylabel="forecast RMSE")
        ax.set_xticks([int(best["T"][0]), self.rows // 2, *sizes])
        ax.set_xticks([], minor=True)
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        return panels.finish()


def _best(ds: xr.Dataset, tolerance: float) -> xr.Dataset:
    """Find the best network at each T, among the cells that are not in doubt.

    The least of many forecasts is partly luck, and most of all where they are least sure. So cells
    are judged midway between the forecast and the upper end of its band.
    """
    errors = (ds.test_mse_forecast * ds.test_mse_upper) ** 0.5
    errors = errors.where(~doubtful(ds)).fillna(np.inf).drop_vars(ds.coords)
    places: Any = errors.argmin(["sigma", "gamma", "n"])
    best, least, alike = ds.isel(places), errors.isel(places), errors.isel(sigma=places["sigma"])
    narrow = (alike.min("gamma") <= (1 + tolerance) * least).argmax("n")
    found = {key: best[name].where(np.isfinite(least)) ** 0.5 for key, name in _ENDS.items()}
    found |= {"sigma": best.sigma, "n": best.n, "gamma": best.gamma, "narrow_n": ds.n[narrow]}
    found["narrow_gamma"] = ds.gamma[alike.isel(n=narrow).argmin("gamma")]
    return xr.Dataset({name: ("T", x.values) for name, x in found.items()}, {"T": ds["T"].values})


def forecast_table(
    data: Data,
    *,
    sigma: Sequence[str],
    max_n: int,
    tolerance: float,
    pilot: int | None,
    goal: float | None,
    client: Client | None,
    progress: bool,
) -> TableForecast:
    """Forecast from the training rows of a table. Copies of a row are left out together."""
    data_spec, tolerance = data_spec_of(data), checks.real("tolerance", tolerance, 0)
    goal = None if goal is None else checks.real("goal", goal, 0, strict=True)
    rows, p = data_spec.size("T", None), data_spec.size("p", None)
    size = pilot_size(pilot, rows)
    notes = (
        [data_spec.report.dependence] if data_spec.report and data_spec.report.dependence else []
    )
    data_spec, copies = validation.with_copies_in_groups(data_spec, p, rows)
    if not np.ptp(
        data_spec.source.rows("train", slice(0, size), p, data_spec.seed)[1], axis=0
    ).any():
        raise ValueError("The target is the same in every row, so there is nothing to forecast.")
    if size < _SOUND_PILOT:
        notes.append(
            f"From a pilot of under {_SOUND_PILOT:,} rows the band is too narrow. "
            "From 250, it holds 7 times in 10."
        )
    if copies:
        notes.append(
            f"Rows that repeat another's inputs: {copies:,}. They were left out "
            "together, so the errors are those on new rows."
        )
    if data_spec.classes:
        coding = "−1 and +1" if data_spec.source.outputs == 1 else "columns of 0 and 1"
        notes.append(f"The RMSE is that of the classes as {coding}. Accuracy is not forecast.")
    steps = np.arange(-_OCTAVES_BEFORE, math.log2(MULTIPLES[-1]) + 1e-9, 1 / _SIZES_IN_AN_OCTAVE)
    sizes = np.r_[(rows * 2**steps).round(), min(VALIDATED * size, MULTIPLES[-1] * rows)]
    names = ["test_mse_forecast", "test_mse_lower", "test_mse_upper"]
    names += [row.name for row in FORECAST.variables if row.is_diagnostic]
    sweep = ForecastSweep(
        Data(data_spec), sigma, _RIDGES, search.widths(max_n), T=sizes, pilot=size, variables=names
    )
    with passing_over_doubts():
        ds = sweep.run(client=client, progress=progress).squeeze("p", drop=True)
    best = _best(ds, tolerance)
    if best.rmse.isnull().all():
        raise ValueError(
            "Every forecast is in doubt, mostly because a few rows or groups decide the error. "
            "Use more of them, remove outliers, or predict the logarithm of a skewed target."
        )
    hope = ds.test_mse_forecast.sel(T=rows).min()
    if hope < (_FAR_BETTER * best.rmse.sel(T=rows)) ** 2:
        notes.append(
            f"Networks that are in doubt were passed over. They promise an RMSE of {hope**0.5:.4g} "
            "on these rows, so this forecast may be far too high. 'rmt-dask recommend' tries them."
        )
    if best.narrow_n[-1] == ds.n[-1]:
        notes.append("The best width is the widest that was tried. For wider ones, raise --max-n.")
    return TableForecast(
        best=best, rows=rows, pilot=size, tolerance=tolerance, goal=goal, notes=notes
    )
