"""The cells of a heat map, what is drawn over them, and their colour bar."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import QuadMesh
from scipy import ndimage

from ...linalg.arrays import Array
from . import colours, legends, scales, text

_MOST_NAMES = 16  # on an axis of labels
_HATCH = "////"
_ACCENT = "#D55E00"  # which stands out on viridis, for readers with any colour vision
_UNEVEN = 1.5  # the ratio of two neighbouring steps, beyond which no parabola is trusted
# Two coordinates that are equal where n = T. The kernel ridge is γT/n, and "one" is the number 1.
_EQUAL_AT_THE_PEAK = ("n", "T"), ("gamma", "ridge"), ("n_over_T", "one")


class Mesh:
    """Draws cells over (rows, columns) at the coordinates x and y, which may each vary over both.

    ``whole`` has the cells of all panels, from which the scales are chosen.
    """

    def __init__(self, ax: Axes, like: xr.DataArray, x: str, y: str, *, whole: xr.Dataset) -> None:
        self._ax, self._like, self._names, self._whole = ax, like, (x, y), whole
        self._axes = ax.xaxis, ax.yaxis
        self._scaled = self._on_its_scale("x", like[x]), self._on_its_scale("y", like[y])

    def _on_its_scale(self, which: Any, values: xr.DataArray) -> Array:
        axis = self._axes["xy".index(which)]
        everywhere = self._whole[values.name]
        scale = scales.follow(self._ax, which, everywhere)
        if scale == "labels" or everywhere.size == 1:
            names = np.ravel(scales.places(values)).tolist()
            step = math.ceil(len(names) / _MOST_NAMES)
            self._ax.set(**{f"{which}scale": "linear"})
            shown = [x if scale == "labels" else f"${text.number(x)}$" for x in names]
            axis.set_ticks(range(0, len(shown), step), shown[::step])
            values = values.copy(data=np.arange(values.size).reshape(values.shape))
        spread = scales.finite(values).variable.set_dims(self._like.sizes).values.astype(float)
        return np.asarray(axis.get_transform().transform(spread.ravel()).reshape(spread.shape))

    def at(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return the coordinates at fractional indices, which may lie half a cell outside."""
        found = []
        for index, (axis, scaled) in enumerate(zip(self._axes, self._scaled, strict=True)):
            padded = np.pad(scaled, 1, mode="reflect", reflect_type="odd")
            if scaled.shape[1 - index] == 1:  # a single value gets a width of 1
                padded += np.expand_dims([-1, 0, 1], index)
            places = ndimage.map_coordinates(padded, [rows + 1, columns + 1], order=1)
            found.append(
                axis.get_transform().inverted().transform(places.ravel()).reshape(rows.shape)
            )
        return found[0], found[1]

    @cached_property
    def corners(self) -> tuple[Array, Array]:
        rows, columns = np.indices([size + 1 for size in self._like.shape]) - 0.5
        return self.at(rows, columns)

    def paint(self, values: Array, **style: Any) -> QuadMesh:
        """Colour the cells. Infinite values take the colours of the ends."""
        largest = np.abs(values[np.isfinite(values)]).max(initial=1)
        shown, (xs, ys) = values.clip(-2 * largest, 2 * largest), self.corners
        # As an image: cells that are shapes get seams in a PDF, and make it large.
        style.setdefault("rasterized", True)
        mesh = self._ax.pcolormesh(xs, ys, shown, **style)
        self._ax.grid(visible=False)
        return mesh

    def frame(self, meshes: Sequence["Mesh"]) -> None:
        """Set limits that take in the cells of all panels."""
        xs, ys = np.hstack([np.reshape(mesh.corners, (2, -1)) for mesh in meshes])
        self._ax.set(xlim=(xs.min(), xs.max()), ylim=(ys.min(), ys.max()))

    def hatch(self, marks: Array, label: str) -> None:
        look: dict[str, Any] = {"hatch": _HATCH, "facecolor": "none", "linewidth": 0}
        cells = np.ma.masked_array(np.ones(marks.shape), ~marks)
        self._ax.pcolor(*self.corners, cells, edgecolor="grey", gid=legends.BACKDROP, **look)
        self._ax.fill_between([], [], edgecolor="grey", label=label, **look)

    def star(self, row: int, column: int, label: str) -> None:
        place = self.at(np.array([row]), np.array([column]))
        self._ax.plot(
            *place, "*", color=_ACCENT, mec="white", mew=0.7, ms=12, zorder=4, label=label
        )

    def _where_equal(self, pair: tuple[str, str]) -> Array | None:
        """Return the points at which two coordinates are equal, if that is a line of this map."""
        grid = self._like.assign_coords(one=1)
        limits = np.array([self._ax.get_xlim(), self._ax.get_ylim()])
        moving = [name for name in self._names if name in pair and grid[name].size > 1]
        if len(moving) == 2:  # in many steps, since the two axes may differ in scale
            low, high = limits[:, 0].max(), limits[:, 1].min()
            diagonal = low + (high - low) * np.r_[0, np.geomspace(1e-12, 1, 400)]
            return np.array([diagonal, diagonal]) if low < high else None
        others = [name for name in pair if name not in moving and name in grid.coords]
        if len(moving) != 1 or not others or grid[others[0]].size > 1:
            return None
        side, level = self._names.index(moving[0]), grid[others[0]].item()
        straight = limits.copy()
        straight[side] = level
        return straight if limits[side, 0] < level < limits[side, 1] else None

    def threshold(self) -> None:
        """Draw the line n = T."""
        found = map(self._where_equal, _EQUAL_AT_THE_PEAK if "n" in self._like.coords else ())
        line = next((one for one in found if one is not None), None)
        if line is not None:
            look: dict[str, Any] = {"color": "black", "gapcolor": "white", "dashes": (3, 3)}
            self._ax.plot(*line, linewidth=1, label="$n = T$", **look)

    def valley(self, ridge: str) -> None:
        """Draw the best ridge at each value of the other axis, by a parabola through three cells.

        Where those are unevenly spaced, it is the best cell's. Where that cell is at an end of the
        grid, the best ridge is not known.
        """
        side = self._like.dims.index(ridge)
        errors = np.moveaxis(self._like.fillna(np.inf).values, side, 0)
        if errors.shape[0] < 3 or errors.shape[1] < 2:
            return
        best, others = errors.argmin(axis=0), np.arange(errors.shape[1])
        middle = best.clip(1, len(errors) - 2)
        below, least, above = (errors[middle + step, others] for step in (-1, 0, 1))
        is_known = (best == middle) & np.isfinite(below + above)
        if not is_known.any():
            return
        steps = np.abs(np.diff(np.moveaxis(self._scaled[1 - side], side, 0), axis=0))
        around = steps[[middle - 1, middle], others]
        is_even = around.max(axis=0) <= _UNEVEN * around.min(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            shift = (below - above) / (2 * (below + above - 2 * least))
        exact = middle + np.where(is_known & is_even, shift, 0)
        points = np.where(
            is_known, self.at(*((others, exact) if side else (exact, others))), np.nan
        )
        is_joined = all(text.is_number(self._like[name]) for name in self._names)
        has_neighbour = np.r_[is_known[1:], False] | np.r_[False, is_known[:-1]]
        dots = is_known & ~(has_neighbour & is_joined)
        look: dict[str, Any] = {"marker": "o", "markevery": dots, "ms": 3} if dots.any() else {}
        look["linestyle"] = "-" if is_joined else ""
        self._ax.plot(*points, color=_ACCENT, label="best ridge", **look)


def colour_bar(mesh: QuadMesh, panels: list[Axes], label: str, values: Array) -> Any:
    """Add a colour bar, with arrows at the ends that some values pass."""
    norm: Any = mesh.norm
    if np.nanmin(values) < norm.vmin:
        extend = "both" if np.nanmax(values) > norm.vmax else "min"
    else:
        extend = "max" if np.nanmax(values) > norm.vmax else "neither"
    bar = colours.bar_beside(panels, mesh, label=label, extend=extend)
    if isinstance(norm, colors.LogNorm):
        scales.log_ticks(bar.ax.yaxis)
    return bar


def colour_map(given: Any, usual: str = "viridis_r") -> colors.Colormap:
    chosen = mpl.colormaps.get_cmap(usual if given is None else given)
    return chosen.with_extremes(bad="lightgrey") if chosen.get_bad()[3] == 0 else chosen


def with_norm(style: Mapping[str, Any], usual: Any, values: Array) -> dict[str, Any]:
    """Complete the user's keywords with one norm that serves all panels."""
    rest = dict(style)
    low, high, given = (rest.pop(name, None) for name in ("vmin", "vmax", "norm"))
    if given is None:
        is_log = isinstance(usual, colors.LogNorm) and (low is None or low > 0)
        given = "log" if is_log else "linear"
    norm: Any = ScalarMappable(given).norm  # which also takes a scale's name
    low = next(end for end in (low, norm.vmin, usual.vmin) if end is not None)
    high = norm.vmax if high is None else high
    if high is None:
        high = usual.vmax if low < usual.vmax else values[np.isfinite(values)].max()
    if low > high:
        raise ValueError(
            f"The colours would run from {low:.3g} down to {high:.3g}. Give both vmin and vmax."
        )
    norm.vmin, norm.vmax = low, high
    return rest | {"norm": norm}
