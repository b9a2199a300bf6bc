"""Selecting along axes and along derived coordinates, such as n/T on a grid over n and T."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .. import checks
from ..linalg.arrays import Array
from ..models import ratios
from ..store.grid import distinct
from ..sweeps.axes import AXES, MAX_CELLS, SEEDS, TWINS

_EXACT = 1e-9  # the relative gap up to which two numbers are the same
_MOST_SPREAD = MAX_CELLS // 10  # cells, once a derived coordinate has become an axis
Labelled = xr.Dataset | xr.DataArray


def is_derived(ds: Labelled, name: object) -> bool:
    return name in TWINS and name in ds.coords and name not in ds.dims and ds[name].ndim > 0


def axis(ds: Labelled, argument: str, name: object) -> str:
    """Return the axis ``name``, or else the one along which that derived coordinate varies."""
    if not is_derived(ds, name):
        derived = [key for key in TWINS if is_derived(ds, key)]
        return checks.choice(argument, name, [*map(str, ds.dims), *derived])
    dims = [str(dim) for dim in ds[name].dims]
    varying = [dim for dim in dims if ds.sizes[dim] > 1] or dims[:1]
    if (twin := TWINS[str(name)]) in varying:
        return twin
    if len(varying) > 1:
        raise ValueError(
            f"{name} varies along both {' and '.join(varying)} here, so it is ambiguous. Select "
            "one value of either first."
        )
    return varying[0]


def _gaps(name: str, values: Array, wanted: Any) -> Array:
    """Measure how far each value is: in the logarithm, unless a parameter reaches zero."""
    if name == "time" and wanted == np.inf:
        return np.asarray(-np.argsort(np.argsort(values)))  # the latest is the nearest
    if (name in AXES and AXES[name].is_parameter and values.min() <= 0) or not values.any():
        return np.asarray(np.abs(values - checks.real(name, wanted)))
    wanted = checks.real(name, wanted, 0)
    if wanted == 0:
        return values.astype(float)
    return np.asarray(np.abs(np.log(np.where(values > 0, values, np.inf) / wanted)))


def nearest_index(name: str, values: Array, wanted: Any) -> int:
    """Labels and seeds match exactly."""
    if values.dtype.kind not in "iuf" or name in SEEDS:
        known = [str(value) for value in values]
        return known.index(checks.choice(name, str(wanted), known))
    return int(_gaps(name, values, wanted).argmin())


def blanked(
    ds: xr.Dataset, dims: Collection[str], chosen: xr.Dataset, there: xr.Variable
) -> xr.Dataset:
    """Blank what was ``chosen`` along ``dims`` wherever no such cell is ``there``."""
    if there.values.all():
        return chosen
    for name in (name for name, values in ds.variables.items() if set(dims) & set(values.dims)):
        if name in chosen.variables and name not in chosen.dims:
            kept = chosen[name].variable
            blank = kept.dtype.type(0) if kept.dtype in (np.int8, bool) else np.nan
            kept = kept.astype(object) if kept.dtype.kind in "TU" else kept
            chosen[name] = kept.where(there, blank)
    return chosen


def _picked(
    ds: xr.Dataset, name: str, along: str, wanted: Array, places: xr.Variable
) -> xr.Dataset:
    """Pick the cells at ``places`` on an axis. Their first dimension becomes ``name``."""
    chosen = ds.drop_vars(name).isel({along: places}).assign_coords({name: wanted})
    chosen[name].attrs = ds[name].attrs
    order = [
        name if dim == along else dim
        for dim in max((x.dims for x in ds.variables.values()), key=len)
    ]
    return chosen.transpose(*(dim for dim in order if dim in chosen.dims), ...)


def _along_a_derived(ds: xr.Dataset, name: str, given: Any, tolerance: float | None) -> xr.Dataset:
    """Select the nearest cell at each point of the other axes. A tolerance demands a match."""
    along, values = axis(ds, "axis", name), ds[name].variable
    wanted = np.array([checks.real(name, one) for one in np.ravel(given).tolist()])
    gaps = [values.copy(data=_gaps(name, values.values, one)) for one in wanted]
    places = xr.Variable.concat([one.argmin(along) for one in gaps], name)
    there = xr.Variable((), True)
    if tolerance is not None:
        found, asked = values.isel({along: places}), xr.Variable(name, wanted)
        there = abs(found - asked) <= tolerance * asked
        if AXES[name].kind == "ratio":  # which is also met by the size that it rounds to
            T = ds["T"].variable
            T = T.isel(T=places) if along == "T" else T
            sizes = (found * T).round()
            there = there | (
                sizes
                == sizes.copy(data=ratios.size_at((asked * T).set_dims(sizes.sizes).values, 1))
            )
        for one in wanted[~there.any([dim for dim in there.dims if dim != name]).values]:
            nearby = values.values.flat[_gaps(name, values.values, one).argmin()]
            raise ValueError(f"No cell has {name}={one:g}. The nearest has {nearby:.6g}.")
    for dim in (dim for dim in there.dims if dim != name):  # without a cell at any of the values
        kept = {dim: there.any([other for other in there.dims if other != dim]).values}
        ds, places, there = ds.isel(kept), places.isel(kept), there.isel(kept)
    if np.ndim(given) and tolerance is None:  # the cells keep their own values
        places = xr.Variable(
            [f"{dim}_wanted" if dim == name else dim for dim in places.dims], places.values
        )
        return ds.isel({along: places}).assign_coords({f"{name}_wanted": wanted})
    if np.ndim(given):
        return blanked(ds, [along], _picked(ds, name, along, wanted, places), there)
    there = there.isel({name: 0}, missing_dims="ignore")
    return blanked(ds, [along], ds.isel({along: places[0]}), there)


def select(ds: xr.Dataset, wanted: Mapping[str, Any], *, tolerance: float | None) -> xr.Dataset:
    """Select along the axes, then the derived sizes, then the ridges that follow from those."""
    for name, given in wanted.items():
        if not (name in TWINS and name in ds.coords):
            axis(ds, "axis", name)
        if isinstance(given, slice) and given.step is not None:
            raise ValueError(f"{name}={given} has a step. Give a range without one, or a list.")
        if not np.size(given):
            raise ValueError(f"{name}={given} is empty. Give at least one value.")
    for name in sorted(wanted, key=lambda x: (is_derived(ds, x), x in ("gamma", "ridge"))):
        given = wanted[name]
        if isinstance(given, slice):
            given = between(ds, name, given.start, given.stop)
        if is_derived(ds, name):
            ds = _along_a_derived(ds, name, given, tolerance)
            continue
        values = np.ravel(ds[name].values)
        places = [nearest_index(name, values, one) for one in np.ravel(given).tolist()]
        if tolerance is not None and values.dtype.kind in "iuf":
            for one, found in zip(np.ravel(given), values[places], strict=True):
                share = tolerance if values.dtype.kind == "f" else 0
                if not math.isclose(found, float(one), rel_tol=share):
                    raise ValueError(f"No cell has {name}={one:g}. The nearest has {found:.6g}.")
        if name in ds.dims:  # or else other selections have left it a single value
            ds = ds.isel({name: places if np.ndim(given) else places[0]})
    return ds


def exactly(ds: xr.Dataset, wanted: Mapping[str, Any]) -> xr.Dataset:
    return select(ds, wanted, tolerance=_EXACT)


def between(ds: xr.Dataset, name: str, low: float | None, high: float | None) -> Array:
    """Return the distinct values of a coordinate in a range, with both ends."""
    if ds[name].dtype.kind not in "iuf":
        raise ValueError(f"{name} has labels, which have no range. List them.")
    values = distinct(np.ravel(ds[name].values))
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    inside = values[(values >= low - _EXACT * abs(low)) & (values <= high + _EXACT * abs(high))]
    if not len(inside):
        raise ValueError(
            f"No cell has {name} from {low:g} to {high:g}. It runs from {values[0]:.4g} to "
            f"{values[-1]:.4g}."
        )
    return np.asarray(inside)


def as_an_axis(ds: xr.Dataset, name: object) -> xr.Dataset:
    """Put a derived coordinate in place of its axis. Where it lacks a value, cells are missing."""
    if not is_derived(ds, name):
        return ds
    along, values = axis(ds, "axis", name), ds[name].variable
    wanted = distinct(np.ravel(values.values[~np.isnan(values.values)]))
    if len(wanted) * max(x.size for x in ds.variables.values()) > _MOST_SPREAD * ds.sizes[along]:
        raise ValueError(f"{name} has {len(wanted):,} values here. Select fewer cells first.")
    rows = values.transpose(..., along)
    places = np.full((len(wanted), *rows.shape[:-1]), -1)
    cells = np.nonzero(~np.isnan(rows.values))
    ranks = np.searchsorted(wanted * (1 + _EXACT), rows.values[cells])
    places[(ranks, *cells[:-1])] = cells[-1]
    index = xr.Variable((name, *rows.dims[:-1]), places)
    return blanked(ds, [along], _picked(ds, str(name), along, wanted, index.clip(0)), index >= 0)
