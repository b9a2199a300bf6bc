"""One variable over two axes or derived coordinates."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colors

from ...sweeps.axes import SEEDS, TWINS
from ...sweeps.studies import study_of
from .. import reductions, selection
from . import text
from .curves import ascending, folded
from .mesh import Mesh, colour_bar, colour_map, with_norm
from .panels import NOTHING, Panels, PlotOptions, varying

_RIDGES = "gamma", "ridge"
_OF_A_SUMMARY = "_mean", "_stderr", "_gap", "_count", "doubtful"
_WIDE = 30  # the ratio of a variable's ends, from which its colours are logarithmic
_OUTLIERS = 2  # percent of a signed variable's cells, which may pass the colours' range


def _range(values: xr.DataArray, is_error: bool) -> tuple[colors.Normalize, str]:
    """Choose the colours' range and their usual map.

    Of an error's colours, the half of the cells that are best get at least half. The peak at n = T
    would otherwise take them all. The floor of the valley is in the range everywhere.
    """
    finite = values.values[np.isfinite(values.values)]
    if flags := values.attrs.get("flag_meanings", "").split():
        return colors.Normalize(-0.5, len(flags) - 0.5), "viridis"
    low, high = finite.min(), finite.max()
    if is_error and low > 0:
        floor = values.min([dim for dim in _RIDGES if dim in values.dims] or None).values
        floor = floor[np.isfinite(floor)].max()
        top = min(high, max(np.median(finite) ** 2 / low, 1.1 * floor))
        return colors.LogNorm(low, max(top, 1.001 * low)), "viridis_r"
    if low < 0 < high:
        reach = np.percentile(abs(finite), 100 - _OUTLIERS) or max(-low, high)
        return colors.Normalize(-reach, reach), "RdBu_r"
    if 0 < _WIDE * low < high:
        return colors.LogNorm(max(low, 1e-12 * high), high), "viridis"
    return colors.Normalize(low, high), "viridis_r" if is_error else "viridis"


def _values(ds: xr.Dataset, name: str | None) -> xr.DataArray:
    """Average a variable over seeds. A status takes the seeds' last, in the order of its flags."""
    if str(name).endswith(_OF_A_SUMMARY) and name not in ds:
        ds = reductions.summary(ds)
    values = reductions.main_values(ds, "variable", name)
    if values.dtype == bool:
        values = values.assign_attrs(flag_meanings="no yes")
    if "flag_meanings" in values.attrs:
        values = values.max([dim for dim in SEEDS if dim in values.dims], keep_attrs=True)
    return reductions.over_data_seeds(ds, values.astype(float, keep_attrs=True))


def _table(
    ds: xr.Dataset, values: xr.DataArray, axes: list[Any], options: PlotOptions
) -> xr.Dataset:
    """Collect the values as ``shown``, with their ``doubt``, repeated along axes that they lack."""
    wanted = (dim for name in axes if name in ds.coords for dim in ds[name].dims)
    lacking = {dim: ds.sizes[dim] for dim in wanted if dim not in (*values.dims, *SEEDS)}
    values = values.expand_dims(lacking)
    coords = {name: x for name, x in ds.coords.items() if set(x.dims) <= set(values.dims)}
    table = xr.Dataset({"shown": values}).assign_coords(coords)
    doubts = (
        reductions.doubts(ds)
        if options.doubt and reductions.is_by_theory(study_of(ds), values)
        else None
    )
    if options.doubt and f"{values.name}_seeds" in ds and values.name in ds:
        doubts = reductions.is_unanswered_for_some_seed(ds, str(values.name))
    if doubts is not None and set(doubts.dims) <= set(values.dims):
        table["doubt"] = doubts
    table = options.spread(table)
    return folded(table, axes) if len(varying(table, but=options.across)) > 2 else table


def _layout(
    table: xr.Dataset, x: str | None, y: str | None, options: PlotOptions
) -> tuple[str, str, list[str]]:
    """Choose the two coordinates, and the dimensions of the rows and of the columns.

    A derived coordinate can run along several dimensions: n/T along n, or else along T. The side
    with fewer choices picks first, so that x="n_over_T" beside y="n" runs along T.
    """
    free, names = varying(table, but=options.across), {"x": x, "y": y}
    choices: dict[str, list[str]] = {}
    for side, name in names.items():
        if selection.is_derived(table, name):  # it prefers the axis that it stands for
            own = map(str, table[name].dims)
            choices[side] = sorted(own, key=lambda d: (d not in free, d != TWINS[str(name)]))
        elif name is not None:
            choices[side] = [selection.axis(table, side, name)]
    dims: dict[str, str] = {}
    for side in sorted(choices, key=lambda side: len(set(choices[side]) & set(free))):
        unused = [dim for dim in choices[side] if dim not in (*dims.values(), *options.across)]
        if not unused or (unused[0] not in free and table[names[side]].size > 1):
            raise ValueError(
                f"{side}={names[side]!r} varies only along an axis that is in use already. "
                "Choose another."
            )
        dims[side] = unused[0]
    rest = [dim for dim in free if dim not in dims.values()]
    if len(rest) + len(dims) != 2:
        cure = "Use plot_errors."
        if len(rest) + len(dims) > 2:
            cure = f"Select one value of each other axis, or make panels with col={rest[-1]!r}."
        raise ValueError(f"A heat map has two axes, but these cells vary over {free}. {cure}")
    columns, rows = (dims.get(side) or rest.pop(0) for side in names)
    return x or columns, y or rows, [rows, columns]


def draw(
    ds: xr.Dataset, x: str | None, y: str | None, name: str | None, options: PlotOptions
) -> Any:
    if name is None or name.startswith(tuple(one.name for one in study_of(ds).answers)):
        ds = reductions.with_answers(ds)
    values = _values(ds, name)
    name, flags = str(values.name), values.attrs.get("flag_meanings", "").split()
    table = _table(ds, values, [x, y, *options.across], options)
    x, y, dims = _layout(table, x, y, options)
    table = ascending(table, dims)
    if not np.isfinite(table.shown).any():
        if f"{name}_seeds" in ds:
            raise ValueError(
                f"No cell has a {name}, since the theory cannot be trusted. Run the sweep with "
                f"accuracy=0.02, or draw {name}_theory."
            )
        raise ValueError(NOTHING)
    is_error = reductions.is_to_be_minimised(ds, name)
    norm, usual_map = _range(table.shown, is_error)
    style = with_norm(options.style, norm, table.shown.values)
    cmap = colour_map(options.cmap, usual_map)
    panels = Panels(table, options)
    parts = [
        one.squeeze([d for d in one.dims if d not in dims]).transpose(*dims) for _, one in panels
    ]
    meshes = [
        Mesh(ax, part.shown, x, y, whole=table) for ax, part in zip(panels.axes, parts, strict=True)
    ]
    for mesh, part in zip(meshes, parts, strict=True):
        grid = part.shown.values
        painted = mesh.paint(grid, cmap=cmap.resampled(len(flags)) if flags else cmap, **style)
        if "doubt" in part and part.doubt.any():
            mesh.hatch(part.doubt.broadcast_like(part.shown).values, "theory in doubt")
        mesh.frame(meshes)
        mesh.threshold()
        if is_error and np.isfinite(grid).any():
            for ridge in set(_RIDGES) & set(dims):
                mesh.valley(ridge)
            row, column = divmod(int(np.nanargmin(grid)), grid.shape[1])
            mesh.star(row, column, "lowest error")
    if options.colorbar:
        bar = colour_bar(painted, panels.axes, text.of_a_variable(ds, name), table.shown.values)
        if flags:
            bar.set_ticks(range(len(flags)), labels=[text.literal(flag) for flag in flags])
    return panels.finish()
