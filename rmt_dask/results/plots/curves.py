"""What the plots of curves share: their x axis, their lines and points, and their limits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from .. import reductions, selection
from . import colours, legends, scales, text
from .panels import NOTHING, Panels, PlotOptions, varying

BAND = 0.2  # the opacity of a band around a curve
BAND_LABEL = text.literal("90% band")
KEY = "dimgrey"  # the colour of a legend's entry that holds for all curves
_MARKER = 0.65  # of matplotlib's usual size
_MOST_CROSSES = 20  # on a line
_PEAK = 30  # times the median, above which a peak is cut off
_BELOW = 100  # times less than all else, below which a training error is cut off
_ROUNDING = 1e-14  # of the largest value, below which an error is zero
_MOST_CURVES = 2000
_OF_ERROR_BARS = "capsize", "capthick", "ecolor", "elinewidth"
_DOUBT = f"{legends.OURS}-doubt"  # the id of the crosses


def folded(table: xr.Dataset, keep: Sequence[str | None]) -> xr.Dataset:
    """Drop the axes that a mask makes follow T in a fixed ratio."""
    for dim in ("n", "p"):
        if dim not in keep and dim in table.dims and "T" in table.dims:
            used = _has_values(table, dim, "T")
            if _has_values(table, dim).sum() > 1 and (used.sum(dim) <= 1).all():
                table = table.isel({dim: used.argmax(dim)})
    return table


def _has_values(table: xr.Dataset, *dims: str) -> xr.DataArray:
    """Mark the points of the named axes at which the table has any number."""
    filled = [x.notnull() for x in table.data_vars.values() if x.dtype.kind != "b"]
    found = xr.DataArray(False)
    for one in filled:
        others = [dim for dim in one.dims if dim not in dims]
        found = found | one.any(others).reset_coords(drop=True)
    grid = xr.Dataset(coords={dim: table[dim].values for dim in dims})
    return found.broadcast_like(grid).transpose(*dims)


def along(
    table: xr.Dataset, x: str | None, options: PlotOptions, *, judged: xr.Dataset | None = None
) -> tuple[xr.Dataset, str]:
    """Choose the x axis, by default the one with the most values, and arrange the table along it.

    If the table shows a theory, ``judged`` is the dataset that its doubts come from.
    """
    doubts = reductions.doubts(judged) if judged is not None and options.doubt else None
    if doubts is not None:
        table = table.assign(doubt=doubts)
    table = folded(selection.as_an_axis(options.spread(table), x), [x, *options.across])
    if x is None:
        dims = sorted(
            varying(table, but=options.across),
            key=lambda d: (not text.is_number(table[d]), -int(_has_values(table, d).sum())),
        )
        x = str(next(iter([*dims, *(d for d in table.dims if d not in options.across)]), "gamma"))
    if x in options.across:
        raise ValueError(f"{x} cannot be both the x axis and the panels. Choose another for one.")
    x = selection.axis(table, "x", x)
    return ascending(table, [x]), x


def ascending(table: xr.Dataset, dims: Sequence[str]) -> xr.Dataset:
    """Sort the numeric axes, which a selection by a list or a concatenation may have shuffled."""
    numeric = [dim for dim in dims if dim in table.indexes and text.is_number(table[dim])]
    return table.sortby(numeric) if numeric else table


def _set_the_x_axis(ax: Axes, values: xr.DataArray) -> None:
    if text.is_number(values):
        scales.follow(ax, "x", values)
    else:  # in their own order, whichever are missing
        ax.xaxis.update_units(scales.places(values))  # type: ignore[no-untyped-call]
        ax.set_xlabel(text.of_an_axis(values))
        ax.margins(x=0.5 / max(values.size - 1, 1))


class Curve(NamedTuple):
    ax: Axes
    table: xr.Dataset  # along x alone
    colour: Any


class Curves:
    """Draws one curve along x for each point of the other axes that has values."""

    def __init__(self, table: xr.Dataset, x: str, options: PlotOptions) -> None:
        self._table, self._x, self._options = table, x, options
        self.style = normalize_kwargs(dict(options.style), Line2D)
        self._bars = {k: self.style.pop(k) for k in _OF_ERROR_BARS if k in self.style}
        Line2D([], [], **self.style)  # refuses unknown keywords before anything is drawn
        self.label = text.as_written(self.style.pop("label", None) or "")
        self.colour = self.style.pop("color", None)
        self._dims = [
            str(d) for d, size in table.sizes.items() if size > 1 and d not in (x, *options.across)
        ]
        self._points = list(
            map(tuple, np.argwhere(_has_values(table, *self._dims).values).tolist())
        )
        if not self._points:
            raise ValueError(NOTHING)
        if len(self._points) > _MOST_CURVES:
            raise ValueError(
                f"That would be {len(self._points):,} curves. Select fewer values of "
                f"{', '.join(self._dims)} first, or draw a heat map."
            )
        self.panels = Panels(table, options)
        self.earlier = {  # the ends of what the panels showed before
            which: [end for ax in self.panels.axes for end in scales.shown_so_far(ax, which)]
            for which in ("x", "y")
        }
        self._colouring = colours.choose(
            table,
            self._dims,
            self._points,
            label=self.label,
            cmap=options.cmap,
            ax=self.panels.axes[0],
        )
        for ax in self.panels.axes:
            _set_the_x_axis(ax, table[x])

    def __iter__(self) -> Iterator[Curve]:
        for ax, part in self.panels:
            part = part.squeeze([d for d in part.dims if d not in (self._x, *self._dims)])
            for point in self._points:
                one = part.isel(dict(zip(self._dims, point, strict=True)))
                colour = self._colouring.of[point] if self.colour is None else self.colour
                yield Curve(ax, one, colour)

    def _line_style(self, **usual: Any) -> dict[str, Any]:
        return usual | {k: v for k, v in self.style.items() if not k.startswith("marker")}

    def _marker_style(self, **usual: Any) -> dict[str, Any]:
        size = _MARKER * mpl.rcParams["lines.markersize"]
        face = mpl.rcParams["axes.facecolor"]
        look = {"markersize": size, "markerfacecolor": face, "markeredgewidth": size / 5}
        return look | usual | self.style | {"linestyle": ""}

    def line(self, curve: Curve, name: str, linestyle: Any = "-", *, judged: bool = False) -> None:
        """Draw a variable as a line. An infinite value breaks it, and a missing one does not."""
        ax, one, x = curve.ax, curve.table, self._x
        values = one[name].broadcast_like(one[x])
        there = values.notnull().values
        places, heights = np.array(scales.places(one[x]))[there], values.values[there].astype(float)
        heights[np.isinf(heights)] = np.nan
        look = self._line_style(color=curve.colour, linestyle=linestyle)
        if not (text.is_number(one[x]) and len(heights) > 1):
            look |= {"linestyle": "", "marker": "_", "markersize": 14, "markeredgewidth": 1.5}
        elif self.style.get("marker") and not any(str(k).endswith("_mean") for k in one):
            look |= self._marker_style() | {"linestyle": look["linestyle"]}
        ax.plot(places, heights, **look)
        doubts = one.get("doubt", xr.DataArray(False)).broadcast_like(one[x]).values[there]
        if judged and doubts.any():
            step = math.ceil(len(heights) / (2 * _MOST_CROSSES))
            marks = np.flatnonzero(doubts)[::step]
            ax.plot(places[marks], heights[marks], **doubt_style())

    def points(self, curve: Curve, means: str, stderrs: str, marker: str = "o") -> None:
        one = curve.table
        heights = one[means].where(np.isfinite(one[means])).broadcast_like(one[self._x])
        bars = one[stderrs].fillna(0).broadcast_like(heights)
        look = self._marker_style(color=curve.colour, marker=marker)
        width = 0.6 * look.get("linewidth", mpl.rcParams["lines.linewidth"])
        look |= {"elinewidth": width} | self._bars
        curve.ax.errorbar(scales.places(one[self._x]), heights, bars, **look)

    def name_the_curves(self, notes: Sequence[str] = ()) -> None:
        """Add the curves to the legend. ``notes`` follow the names, if each has its own entry."""
        entries = dict(self._colouring.entries.values())
        notes = notes if len(notes) == len(entries) else [""] * len(entries)
        for (name, colour), note in zip(entries.items(), notes, strict=True):
            if name:
                label = f"{name} ({note})" if note else name
                self.key(label, color=colour if self.colour is None else self.colour)

    def key(self, label: str, *, marker: str | None = None, **look: Any) -> None:
        """Add a line or a marker to the legend, in a way that ``ax.legend()`` finds too."""
        look = look if "color" in look else look | {"color": KEY, "gid": legends.GENERAL}
        style = self._marker_style(marker=marker, **look) if marker else self._line_style(**look)
        self.panels.axes[0].plot([], [], label=label, **style)

    def limits(self, names: Sequence[str], may_vanish: Sequence[str] = ()) -> None:
        """Set a logarithmic y axis that is flattened neither by a peak nor by an exact fit.

        It takes in the ends of each curve, and what the panel showed before.
        """
        table, x = self._table, self._x

        def positive(some: Sequence[str], place: Any = slice(None)) -> Any:
            found = [table[k].isel({x: place}, missing_dims="ignore").values.ravel() for k in some]
            values = np.concatenate([[], *found])
            return values[np.isfinite(values) & (values > 0)]

        heights = positive(names)
        if not len(heights) or self.panels.has_limits:
            return
        # At the peak, the mean of some seeds is no end that needs to be seen.
        ends = positive([name for name in names if not name.endswith("_mean")] or names, [0, -1])
        high = min(heights.max(), max([_PEAK * np.median(heights), *ends]))
        solid = positive([name for name in names if name not in may_vanish])
        solid = solid[solid > _ROUNDING * high]
        low = max(heights.min(), solid.min() / _BELOW if len(solid) else _ROUNDING * high)
        margin = max((high / low) ** 0.05, 1.01)
        earlier = [end for end in self.earlier["y"] if end > 0]
        low, high = min([low / margin, *earlier]), max([high * margin, *earlier])
        for ax in self.panels.axes:
            ax.set(yscale="log", ylim=(low, high))
            scales.log_ticks(ax.yaxis)

    def finish(self, ylabel: str, legend_title: str | None = None) -> Any:
        crosses = (line for ax in self.panels.axes for line in ax.lines if line.get_gid() == _DOUBT)
        if any(crosses):
            self.panels.axes[0].plot(
                [], [], label="theory in doubt", **doubt_style(legends.GENERAL)
            )
        for ax in self.panels.axes:
            ax.set_ylabel(ylabel)
        if self._options.colorbar and self.colour is None:
            self._colouring.draw_bar(self.panels.axes)
        return self.panels.finish(legend_title=legend_title)


def doubt_style(gid: str = _DOUBT) -> dict[str, Any]:
    size, colour = _MARKER * mpl.rcParams["lines.markersize"], mpl.rcParams["text.color"]
    look = {"marker": "x", "markersize": size, "markeredgewidth": size / 6, "color": colour}
    return look | {"linestyle": "", "zorder": 3, "gid": gid}


def band(ax: Axes, x: xr.DataArray, lower: xr.DataArray, upper: xr.DataArray, colour: Any) -> None:
    there = lower.notnull().values
    places, ends = np.array(scales.places(x))[there], (lower.values[there], upper.values[there])
    if text.is_number(x) and len(places) > 1:
        ax.fill_between(places, *ends, color=colour, alpha=BAND, linewidth=0)
    else:
        ax.vlines(places, *ends, color=colour, alpha=BAND, linewidth=12)
