"""A colour for each curve: from a palette while they are few, and else from a colour map."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from . import legends, scales, text

# The colour-blind-safe palette of Okabe and Ito, without its pale yellow.
_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_SHADES = "Blues", "Oranges", "Greens", "Purples", "RdPu"  # one for each group of curves
_TYPICAL = 0.6  # the shade that stands for its group in the legend
_MOST_NAMES = 16  # on a colour bar

Point = tuple[int, ...]  # a curve's place on the axes that tell curves apart


def palette() -> list[Any]:
    """Return the user's cycle of colours if they have set one, and otherwise ours."""
    cycle = mpl.rcParams["axes.prop_cycle"]
    is_theirs = cycle != mpl.rcParamsDefault["axes.prop_cycle"] and "color" in cycle.keys
    return list(cycle.by_key()["color"] if is_theirs else _PALETTE)


def _trimmed(name: str) -> colors.Colormap:
    """Return a colour map without the end that is too pale for a thin line."""
    first, last = (0, 0.9) if name == "viridis" else (0.3, 1)
    return colors.ListedColormap(mpl.colormaps[name](np.linspace(first, last, 256)))


def bar_beside(panels: Sequence[Axes], shades: ScalarMappable, **options: Any) -> Colorbar:
    """Add a colour bar. ``tight_layout`` leaves room for it only if its panel is not in a list."""
    parents = panels[0] if len(panels) == 1 else list(panels)
    bar = panels[0].figure.colorbar(shades, ax=parents, **options)
    bar.ax.set_gid(legends.OURS)
    return bar


@dataclass(frozen=True, kw_only=True)
class Colouring:
    """Holds each curve's colour, the legend's entries, and a bar for what those do not explain."""

    of: dict[Point, Any]
    entries: dict[Point, tuple[str, Any]] = field(default_factory=dict)
    bar: ScalarMappable | None = None
    bar_label: str = ""
    bar_names: Sequence[str] = ()
    bar_values: xr.DataArray | None = None

    def draw_bar(self, panels: Sequence[Axes]) -> None:
        if self.bar is None:
            return
        bar = bar_beside(panels, self.bar, label=self.bar_label)
        if self.bar_names:
            step = math.ceil(len(self.bar_names) / _MOST_NAMES)
            places = range(0, len(self.bar_names), step)
            bar.set_ticks(places, labels=self.bar_names[::step], fontsize="x-small")
        elif type(self.bar.norm) is not colors.Normalize:
            scales.log_ticks(bar.ax.yaxis, self.bar_values)


def _from_the_palette(names: dict[Point, str], ax: Axes | None) -> Colouring:
    """Give each curve a new colour, unless the panel has one under its name already."""
    lines = ax.lines if ax else []
    known = {line.get_label(): line.get_color() for line in lines}
    used = {colors.to_hex(line.get_color()) for line in lines}
    fresh = itertools.chain(
        (x for x in palette() if colors.to_hex(x) not in used), itertools.cycle(palette())
    )
    found = {point: known[name] if name in known else next(fresh) for point, name in names.items()}
    return Colouring(of=found, entries={point: (names[point], x) for point, x in found.items()})


def _norm(values: xr.DataArray) -> colors.Normalize:
    scale, values = scales.scale_of(values), scales.finite(values)
    low, high = float(values.min()), float(values.max())
    if scale == "symlog":
        return colors.SymLogNorm(float(values.where(values > 0).min()), vmin=low, vmax=high)
    return colors.LogNorm(low, high) if scale == "log" else colors.Normalize(low, high)


def _by_number(
    values: xr.DataArray,
    place: int,
    groups: dict[Point, str],
    cmap: colors.Colormap | None,
    ax: Axes | None,
) -> Colouring:
    """Colour the curves by shade for their number, and by hue for their group."""
    norm, names = _norm(values), list(dict.fromkeys(groups.values()))
    is_alone = len(names) == 1
    taken = {colors.to_hex(line.get_color()) for line in (ax.lines if ax else [])}
    # Hues that an earlier plot on this panel has are used last.
    hues = sorted(map(_trimmed, _SHADES), key=lambda hue: colors.to_hex(hue(_TYPICAL)) in taken)
    if is_alone:
        hues = [cmap or (hues[0] if names[0] else _trimmed("viridis"))]
    whole, maps = hues[0] if is_alone else _trimmed("Greys"), dict(zip(names, hues, strict=False))
    return Colouring(
        of={
            x: maps[name](norm(float(scales.finite(values)[x[place]])))
            for x, name in groups.items()
        },
        entries={x: (name, maps[name](_TYPICAL)) for x, name in groups.items() if name},
        bar=ScalarMappable(norm, whole),
        bar_label=text.of_an_axis(values),
        bar_values=values,
    )


def _in_turn(names: dict[Point, str], cmap: colors.Colormap | None) -> Colouring:
    """Give many curves a colour each, and list their names on a bar."""
    distinct = mpl.colormaps["tab10" if len(names) <= 10 else "tab20"]
    shades = (cmap or _trimmed("viridis"))(np.linspace(0, 1, len(names)))
    if cmap is None and len(names) <= distinct.N:
        shades = distinct(np.arange(len(names)))
    norm = colors.Normalize(-0.5, len(names) - 0.5)
    return Colouring(
        of=dict(zip(names, map(tuple, shades), strict=True)),
        bar=ScalarMappable(norm, colors.ListedColormap(shades)),
        bar_names=list(names.values()),
    )


def choose(
    table: xr.Dataset,
    dims: Sequence[str],
    points: Sequence[Point],
    *,
    label: str,
    cmap: Any,
    ax: Axes | None,
) -> Colouring:
    """Colour the curves at ``points`` on ``dims``. ``label`` goes before each one's name."""

    def names(shown: Sequence[str]) -> dict[Point, str]:
        said = [[text.of_a_point(one, [dim])[0] for one in table[dim]] for dim in shown]
        parts = (
            [label, *(each[point[dims.index(dim)]] for dim, each in zip(shown, said, strict=True))]
            for point in points
        )
        return {x: ", ".join(filter(None, part)) for x, part in zip(points, parts, strict=True)}

    cmap = None if cmap is None else mpl.colormaps.get_cmap(cmap)
    if len(points) <= (1 if cmap else len(palette())):
        return _from_the_palette(names(dims), ax)
    numeric = [dim for dim in dims if text.is_number(table[dim])]
    if longest := max(numeric, key=table.sizes.__getitem__, default=None):
        groups = names([dim for dim in dims if dim != longest])
        if len(set(groups.values())) <= (1 if cmap else len(_SHADES)):
            return _by_number(table[longest], dims.index(longest), groups, cmap, ax)
    return _in_turn(names(dims), cmap)
