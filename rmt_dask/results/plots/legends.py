"""A legend inside its panel, where it covers nothing. If there is no such place, one is made."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.transforms import Bbox

OURS = "rmt-dask"  # the id of a legend or a title that a later plot may replace
GENERAL = "rmt-dask-general"  # the id of an entry that holds for all curves, and so comes last
BACKDROP = "rmt-dask-backdrop"  # the id of what a legend may cover
# As shares of the room that the legend leaves, in the order of preference.
_CORNERS = {
    "upper right": (1, 1),
    "upper left": (0, 1),
    "lower left": (0, 0),
    "lower right": (1, 0),
    "upper center": (0.5, 1),
    "lower center": (0.5, 0),
    "center right": (1, 0.5),
    "center left": (0, 0.5),
}
_FONTS = {"small": 0.0, "x-small": 0.25, "xx-small": 0.7}  # each is worth so much of a stretch
_COVERING = 10  # the cost of hiding something, in the same units
_MOST_COLUMNS = 4
_STRETCHES = 1 + 0.04 * np.arange(40)  # of the y range, upwards
_SAFETY = 1.06  # a panel shrinks a little when its neighbours get their labels
_CLEARANCE = 7  # points beyond the legend's size: its distance from the frame, and half a marker
_COMPACT: dict[str, Any] = {
    "borderpad": 0.3,
    "borderaxespad": 0.4,
    "labelspacing": 0.3,
    "handlelength": 1.8,
    "handletextpad": 0.5,
    "columnspacing": 0.9,
    "edgecolor": "none",
    "framealpha": 0.85,
}


def _obstacles(ax: Axes) -> Callable[[Bbox], int]:
    """Return a function that counts what is drawn in a box, given in shares of the panel."""
    to_shares = ax.transData - ax.transAxes
    points, paths = [np.empty((0, 2))], []
    for line in ax.lines:
        if line.get_visible() and line.get_gid() != BACKDROP and len(line.get_xydata()):  # type: ignore[arg-type]
            path = (line.get_transform() - ax.transAxes).transform_path(line.get_path())
            points.append(np.asarray(path.vertices))
            if line.get_linestyle() != "None":
                paths.append((path, False))
    for many in ax.collections:
        if isinstance(many, PolyCollection | LineCollection) and many.get_gid() != BACKDROP:
            is_filled = isinstance(many, PolyCollection)
            paths += [(to_shares.transform_path(x), is_filled) for x in many.get_paths()]
        elif isinstance(many, QuadMesh):  # a heat map's cells, by their outline
            corners = np.asarray(many.get_coordinates())
            outline = np.vstack([corners[0], corners[:, -1], corners[-1, ::-1], corners[::-1, 0]])
            paths.append((Path(to_shares.transform(outline)), True))
        elif isinstance(many, PathCollection):  # a scatter plot
            points.append(to_shares.transform(np.asarray(many.get_offsets())))
    paths += [
        ((patch.get_transform() - ax.transAxes).transform_path(patch.get_path()), True)
        for patch in ax.patches
        if patch.get_data_transform() == ax.transData
    ]
    vertices = np.vstack(points)

    def count(box: Bbox) -> int:
        inside = ((vertices > box.min) & (vertices < box.max)).all(axis=1).sum()
        return int(inside or any(path.intersects_bbox(box, filled) for path, filled in paths))

    return count


def _sizes(ax: Axes, make: Callable[..., Legend], count: int) -> Iterator[tuple[Any, float, float]]:
    """Yield the options of each shape that fits, with its size in shares of the panel."""
    clearance = _CLEARANCE * ax.figure.dpi / 72
    for font in _FONTS:
        for columns in range(1, min(count, _MOST_COLUMNS) + 1):
            options = {"fontsize": font, "title_fontsize": font, "ncols": columns}
            size = np.array(make(**options).get_window_extent().size)
            width, height = (_SAFETY * size + clearance) / ax.bbox.size
            if width > 1:
                break
            if height < 1:
                yield options, width, height


def _best_place(
    ax: Axes, make: Callable[..., Legend], count: int, may_stretch: bool
) -> tuple[dict[str, Any], float]:
    """Return the legend's options, and the factor by which the y range must grow to clear it."""
    covered = _obstacles(ax)
    best = {"fontsize": "xx-small", "title_fontsize": "xx-small", "loc": "best"}
    best_stretch, least_cost = 1.0, np.inf
    for options, width, height in _sizes(ax, make, count):
        font_cost = _FONTS[options["fontsize"]]
        if font_cost >= least_cost:
            break
        # Where the panel is full, and the user has fixed its limits, the smaller legend hides less.
        shape_cost = font_cost if may_stretch else font_cost + _COVERING * width * height
        stretches = _STRETCHES if may_stretch else _STRETCHES[:1]
        for stretch, (corner, (across, up)) in itertools.product(stretches, _CORNERS.items()):
            cost = shape_cost + stretch - 1
            if cost >= least_cost:
                break
            bottom = up * (1 - height) * stretch
            box = Bbox.from_bounds(across * (1 - width), bottom, width, height * stretch)
            cost += _COVERING * covered(box)
            if cost < least_cost:
                best, best_stretch, least_cost = options | {"loc": corner}, stretch, cost
    return best, best_stretch


def place(ax: Axes, *, may_stretch: bool, title: str | None = None) -> None:
    """Make one legend of all that is labelled in the panel, which earlier plots share."""
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    named = {
        label: x for x, label in sorted(entries, key=lambda pair: pair[0].get_gid() == GENERAL)
    }
    if not named:
        return

    def make(**options: Any) -> Legend:
        return ax.legend(
            list(named.values()), list(named), title=title or None, **_COMPACT, **options
        )

    best, stretch = _best_place(ax, partial(make, loc="center"), len(named), may_stretch)
    make(**best).set(gid=OURS, in_layout=False)
    if stretch > 1:
        top = (ax.transAxes - ax.transData).transform((0.5, stretch))[1]
        ax.set_ylim(top=top)
