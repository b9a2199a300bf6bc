"""The panels of a plot: where they come from, what each shows, and fitting the words to them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ... import checks
from ...sweeps.axes import SEEDS
from .. import selection
from . import fitting, legends, limits, text
from .legends import OURS

_MOST_PANELS = 64
_USUAL_COLUMNS = 4
_PANEL_SHARE = 0.55  # of the usual figure's width and height, for one of several panels
NOTHING = "There is nothing to plot: all these cells are missing. Run them first."


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords that all plots take. ``style`` has the rest, which go to matplotlib."""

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
        """The axes that become panels."""
        return [name for name in (self.row, self.col) if name is not None]

    def spread(self, ds: xr.Dataset) -> xr.Dataset:
        """With those as dimensions, even if they were derived coordinates."""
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
    """The axes with several values, numbers before labels, and longest first."""
    dims = [str(dim) for dim, size in ds.sizes.items() if size > 1 and dim not in (*SEEDS, *but)]
    return sorted(dims, key=lambda dim: (not text.is_number(ds[dim]), -ds.sizes[dim]))


class Panels:
    """One matplotlib Axes for each value of ``row`` and ``col``, or else just one."""

    def __init__(self, table: xr.Dataset, options: Options) -> None:
        self._table, self._options = table, options
        for name in options.across:
            if name not in table.dims:
                raise ValueError(
                    f"What is plotted does not vary over {name}. Make no panels of it."
                )
        self._places = list(np.ndindex(*(table.sizes[name] for name in options.across)))
        if (count := len(self._places)) > _MOST_PANELS:
            raise ValueError(f"That would be {count} panels. Select at most {_MOST_PANELS}.")
        self._is_ours = options.ax is None
        self.grid = self._new_grid(count) if self._is_ours else np.asarray(options.ax, object)
        self.axes: list[Axes] = list(self.grid.flat)[:count]
        if len(self.axes) < count or not all(isinstance(ax, Axes) for ax in self.axes):
            raise ValueError(f"ax must be {count} matplotlib Axes, one for each panel.")
        self.has_limits = any(map(limits.are_the_users, self.axes))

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
        """What all panels share goes over the figure. It is left out if that is the user's."""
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
            fitting.set_title(ax, parts, is_given=isinstance(given, str))

    def _label_the_outside(self) -> None:
        columns = self.grid.shape[1]
        for index, ax in enumerate(self.axes):
            if index % columns:
                ax.set_ylabel("")
            if index + columns < len(self.axes):
                ax.set_xlabel("")
            else:
                ax.xaxis.set_tick_params(labelbottom=True)

    def finish(self, *, may_stretch: bool = True, legend_title: str | None = None) -> Any:
        """Fit the titles, the labels and the legend. Returns the Axes, or an array of several."""
        first, may_stretch = self.axes[0], may_stretch and not self.has_limits
        if self._is_ours:
            self._label_the_outside()
        if may_stretch:
            limits.equalise(self.axes)
        fitting.lay_out(first)
        for ax in self.axes:
            fitting.slant_crowded_names(ax)
        self._set_titles()
        fitting.lay_out(first)
        for ax in (*self.axes, *(bar for bar in first.figure.axes if bar.get_gid() == OURS)):
            fitting.wrap_labels(ax)
        if self._options.legend:
            for ax in self.axes[1:]:  # one legend serves all
                _copy_entries(ax, first)
            legends.place(first, may_stretch=may_stretch, title=legend_title)
        for other in first.get_shared_y_axes().get_siblings(first):  # whose limits have changed too
            if other is not first and (old := other.get_legend()) and old.get_gid() == OURS:
                legends.place(other, may_stretch=may_stretch, title=old.get_title().get_text())
        if may_stretch:
            limits.equalise(self.axes)  # again, since the legend may have stretched the first
        if not self.has_limits:
            for ax in self.axes:
                limits.claim(ax)
        return self.grid if self._options.across else first


def _copy_entries(source: Axes, target: Axes) -> None:
    known = target.get_legend_handles_labels()[1]
    for line in source.lines:
        if (label := str(line.get_label())) not in known and not label.startswith("_"):
            [copy] = target.plot([], [], color=line.get_color())
            copy.update_from(line)
            copy.set(transform=target.transData, clip_on=False)
