"""The panels of a plot: where they come from, what each shows, and fitting the words to them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from ... import checks
from ...sweeps.axes import SEEDS
from .. import selection
from . import legends, scales, text
from .legends import OURS

_MOST_PANELS = 64
_USUAL_COLUMNS = 4
_PANEL_SHARE = 0.55  # of the usual figure's width and height, for one of several panels
NOTHING = "There is nothing to plot: all these cells are missing. Run them first."
_OVERHANG = 1.1  # of a y label over its panel's height


@dataclass(frozen=True, kw_only=True)
class PlotOptions:
    """Holds the keywords that all plots take. ``style`` has the rest, which go to matplotlib."""

    ax: Any = None
    col: str | None = None
    row: str | None = None
    col_wrap: int | None = None
    legend: bool = True
    colorbar: bool = True
    title: bool | str = True
    doubt: bool = True
    cmap: Any = None
    style: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        names = {x.name for x in fields(cls)} - {"style"}
        own = {name: keywords.pop(name) for name in names & keywords.keys()}
        return cls(**own, style=keywords)

    @property
    def across(self) -> list[str]:
        """List the axes that become panels."""
        return [name for name in (self.row, self.col) if name is not None]

    def spread(self, ds: xr.Dataset) -> xr.Dataset:
        """Make ``row`` and ``col`` dimensions of the dataset, even if they were derived."""
        if self.row is not None and self.row == self.col:
            raise ValueError(f"row and col are both {self.col!r}. Give different axes.")
        for argument, name in (("row", self.row), ("col", self.col)):
            if name in SEEDS:
                raise ValueError(f"{argument}={name!r}: plots average over seeds. Select one.")
            if name is not None:
                selection.axis(ds, argument, name)
                ds = selection.as_an_axis(ds, name)
        return ds


def varying(ds: xr.Dataset | xr.DataArray, but: Sequence[str | None] = ()) -> list[str]:
    """List the axes with several values, numbers before labels, and longest first."""
    dims = [str(dim) for dim, size in ds.sizes.items() if size > 1 and dim not in (*SEEDS, *but)]
    return sorted(dims, key=lambda dim: (not text.is_number(ds[dim]), -ds.sizes[dim]))


class Panels:
    """Provides one matplotlib Axes for each value of ``row`` and ``col``, or else just one."""

    def __init__(self, table: xr.Dataset, options: PlotOptions) -> None:
        self._table, self._options = table, options
        for name in options.across:
            if name not in table.dims:
                raise ValueError(
                    f"What is plotted does not vary over {name}. Make no panels of it."
                )
        self._places = list(np.ndindex(*(table.sizes[name] for name in options.across)))
        count = len(self._places)
        if count > _MOST_PANELS:
            raise ValueError(f"That would be {count} panels. Select at most {_MOST_PANELS}.")
        self._is_ours = options.ax is None
        self.grid = self._new_grid(count) if self._is_ours else np.asarray(options.ax, object)
        self.axes: list[Axes] = list(self.grid.flat)[:count]
        if len(self.axes) < count or not all(isinstance(ax, Axes) for ax in self.axes):
            raise ValueError(f"ax must be {count} matplotlib Axes, one for each panel.")
        self.has_limits = any(map(scales.has_users_limits, self.axes))

    def _new_grid(self, count: int) -> Any:
        import matplotlib.pyplot as plt

        options = self._options
        columns = self._table.sizes[options.col] if options.col else 1
        if not options.row:
            usual = math.ceil(count / math.ceil(count / _USUAL_COLUMNS))
            wrap = usual if options.col_wrap is None else checks.whole("col_wrap", options.col_wrap)
            columns = min(columns, wrap)
        shape = np.array([columns, math.ceil(count / columns)])
        size = mpl.rcParams["figure.figsize"] * (_PANEL_SHARE * shape + 0.1 if count > 1 else 1)
        figure = plt.figure(figsize=tuple(size), layout="constrained")
        grid = figure.subplots(*shape[::-1], sharex=True, sharey=True, squeeze=False)
        for spare in grid.flat[count:]:
            spare.set_visible(False)
        return grid

    def __iter__(self) -> Iterator[tuple[Axes, xr.Dataset]]:
        for ax, place in zip(self.axes, self._places, strict=True):
            yield ax, self._table.isel(dict(zip(self._options.across, place, strict=True)))

    def _set_titles(self) -> None:
        """Title each panel. What all share goes over the figure, unless that is the user's."""
        across, given, table = self._options.across, self._options.title, self._table
        fixed = [name for name in text.fixed(table) if name not in across]
        usual = text.of_a_point(table, fixed) if given else []
        shared = [text.as_written(given)] if isinstance(given, str) else usual
        if len(self.axes) > 1:
            if shared and (self._is_ours or isinstance(given, str)):
                self.axes[0].figure.suptitle(", ".join(shared), fontsize="medium")
            shared = []
        for ax, part in self:
            parts = [*shared, *text.of_a_point(part, across)]
            _set_title(ax, parts, is_given=isinstance(given, str))

    def _label_the_outside(self) -> None:
        columns = self.grid.shape[1]
        for index, ax in enumerate(self.axes):
            if index % columns:
                ax.set_ylabel("")
            if index + columns < len(self.axes):
                ax.set_xlabel("")
            else:
                ax.xaxis.set_tick_params(labelbottom=True)

    def finish(self, *, legend_title: str | None = None) -> Any:
        """Fit the titles, the labels and the legend. Return the Axes, or an array of several."""
        first, may_stretch = self.axes[0], not self.has_limits
        if self._is_ours:
            self._label_the_outside()
        if may_stretch:
            scales.equalise_limits(self.axes)
        _lay_out(first)
        for ax in self.axes:
            _slant_crowded_names(ax)
        self._set_titles()
        _lay_out(first)
        for ax in (*self.axes, *(bar for bar in first.figure.axes if bar.get_gid() == OURS)):
            _wrap_labels(ax)
        if self._options.legend:
            for ax in self.axes[1:]:  # one legend serves all
                _copy_entries(ax, first)
            legends.place(first, may_stretch=may_stretch, title=legend_title)
        for other in first.get_shared_y_axes().get_siblings(first):  # whose limits have changed too
            old = other.get_legend()
            if other is not first and old and old.get_gid() == OURS:
                legends.place(other, may_stretch=may_stretch, title=old.get_title().get_text())
        if may_stretch:
            scales.equalise_limits(
                self.axes
            )  # again, since the legend may have stretched the first
        if not self.has_limits:
            for ax in self.axes:
                scales.claim_limits(ax)
        return self.grid if self._options.across else first


def _copy_entries(source: Axes, target: Axes) -> None:
    known = target.get_legend_handles_labels()[1]
    for line in source.lines:
        label = str(line.get_label())
        if label not in known and not label.startswith("_"):
            [copy] = target.plot([], [], color=line.get_color())
            copy.update_from(line)
            copy.set(transform=target.transData, clip_on=False)


def _lay_out(ax: Axes) -> None:
    """Give the panels the sizes that they will have when the figure is drawn."""
    figure: Any = ax.get_figure(root=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def _wrap(label: Text, parts: Sequence[str], joint: str, room: float) -> None:
    """Break a text between its parts wherever it is longer than the room, in pixels."""
    lines, side = list(parts[:1]), int(label.get_rotation() % 180 == 90)
    for part in parts[1:]:
        label.set_text(lines[-1] + joint + part)
        if label.get_window_extent().size[side] > room:
            lines[-1] += joint.strip()
            lines.append(part)
        else:
            lines[-1] += joint + part
    label.set_text("\n".join(lines))


def _words(label: Text) -> list[str]:
    """Split a label into words, of which a formula is one."""
    words: list[str] = []
    for word in label.get_text().split():
        if words and words[-1].replace(r"\$", "").count("$") % 2:
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _wrap_labels(ax: Axes) -> None:
    rooms = {ax.xaxis.label: ax.bbox.width, ax.yaxis.label: _OVERHANG * ax.bbox.height}
    for label, room in rooms.items():
        if max(label.get_window_extent().size) > room:
            _wrap(label, _words(label), " ", room)


def _slant_crowded_names(ax: Axes) -> None:
    is_named = isinstance(ax.xaxis.get_major_locator(), FixedLocator) or ax.xaxis.units
    labels = ax.get_xticklabels() if is_named else []
    boxes = [label.get_window_extent().padded(2) for label in labels]
    if any(one.overlaps(other) for one, other in itertools.pairwise(boxes)):
        for label in labels:
            label.set(rotation=35, ha="right", rotation_mode="anchor", fontsize="small")


def _set_title(ax: Axes, parts: Sequence[str], *, is_given: bool) -> None:
    """Set a title. Over an earlier plot, keep what holds for both, or the user's own title."""
    earlier = ax.get_title().replace("\n", " ")
    if earlier and not is_given:
        if ax.title.get_gid() != OURS:
            return
        parts = [part for part in parts if f"{part}, " in f"{earlier}, "]
    ax.set_title("", fontsize="medium", gid=None if is_given else OURS)
    _wrap(ax.title, parts, ", ", ax.bbox.width)
