"""What the page shows of a dataset: its axes, and its variables with all that explains them."""

import keyword
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ... import checks
from ...store.grid import IS_EXACT, OUTDATED, WITHIN_A_CELL, Status
from ...sweeps.answers import extra_fields
from ...sweeps.axes import AXES, SEEDS, TWINS
from ...sweeps.studies import studies_of, variables_of
from .. import reductions
from ..plots import scales, text
from ..plots.curves import ascending
from ..uncertainty import over_seeds, standard_error
from . import packing

MAX_CELLS = 2 * 10**6  # once the seeds are averaged
MAX_VALUES = 5 * 10**7  # of one variable, with all its seeds
MAX_AXIS = 10**4  # values, since a browser's canvas takes no image that is much longer
_MOST_EXACT = 5 * 10**5  # numbers in a page, beyond which they are rounded
_SIDES = "_theory", "_empirical"
_OPTIONS_OF_SEL = "indexers", "method", "tolerance", "drop"
_BAND = "test_mse_lower", "test_mse_upper"


@dataclass(frozen=True)
class Series:
    """This is one curve. All its fields but ``look`` name arrays of the page."""

    name: str
    look: Literal["solid", "dashed", "dotted", "points", "dots"]
    errors: str | None = None
    doubt: str | None = None
    only_where: str | None = None


@dataclass(kw_only=True)
class Shown:
    """This is one entry of the page's menu. The fields after ``source`` name arrays of the page."""

    name: str
    heading: str  # of its column in a CSV file
    meaning: str
    code: str  # that gives it when it follows the dataset's name
    is_to_be_minimised: bool
    source: str = ""
    uncertainty: str | None = None
    count: str | None = None  # of the simulations behind each cell, or 0 for the theory
    doubt: str | None = None  # in a theory's value, or in an answer that nothing vouches for
    estimated: str | None = None
    failed: list[str] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)


def _check_size(ds: xr.Dataset) -> None:
    sizes = {str(dim): size for dim, size in ds.sizes.items() if dim not in SEEDS}
    cells, values = math.prod(sizes.values()), max(one.size for one in ds.data_vars.values())
    if cells > MAX_CELLS or values > MAX_VALUES or max(sizes.values(), default=1) > MAX_AXIS:
        longest = max(ds.sizes, key=ds.sizes.__getitem__)
        raise ValueError(
            f"These results have {cells:,} cells, and {values:,} values with their seeds. A page "
            f"takes {MAX_CELLS:,} cells, {MAX_VALUES:,} values and {MAX_AXIS:,} on an axis. Keep "
            f"fewer, with --sel {longest}=LOW:HIGH or, in Python, ds.sel(...).rmt.explore()."
        )


def _axis(values: xr.DataArray) -> dict[str, Any]:
    """Describe an axis: each value as Python and a CSV file spell it, and its place on a curve."""
    name, listed = str(values.name), np.ravel(values.values).tolist()
    title = AXES[name].long_name if name in AXES else name
    axis = {"name": name, "title": title, "heading": checks.inert(name), "key": repr(name)}
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and name not in _OPTIONS_OF_SEL
    axis["keyword"] = name if is_plain else ""
    if values.dtype.kind not in "iuf":
        labels = [str(label) for label in listed]
        spelled = {"code": list(map(repr, listed)), "csv": list(map(checks.inert, labels))}
        return (
            axis | spelled | {"scale": "labels", "values": labels, "places": [*range(len(labels))]}
        )
    scale, places = scales.scale_of(values), np.ravel(scales.finite(values).values).astype(float)
    if scale != "linear":
        is_positive = places > 0
        logarithms = np.log10(places[is_positive])
        places[is_positive] = logarithms
        places[~is_positive] = logarithms.min() - max(np.ptp(logarithms) / 10, 0.5)  # for a zero
    spellings = [repr(value) for value in listed]
    return axis | {
        "scale": "linear" if scale == "linear" else "log",
        "values": [one.replace("inf", "Infinity") for one in spellings],  # which JavaScript reads
        "code": [one.replace("inf", "float('inf')") for one in spellings],
        "csv": spellings,
        "places": np.nan_to_num(places).tolist(),
    }


class _Table:
    """Whatever this describes, it keeps the arrays for in ``arrays``, each without the seeds."""

    def __init__(self, given: xr.Dataset) -> None:
        self._given, self._ds = given, reductions.with_answers(given)
        self._studies = studies_of(self._ds)
        self._works = {
            row.name: work for one in self._studies for work in one.works for row in work.variables
        }
        self._answers = reductions.summarised_answers(self._ds)
        self._doubts = reductions.doubts(self._ds)
        self.arrays: dict[str, xr.DataArray] = {}
        statuses = dict.fromkeys(work.status for work in self._works.values())
        failures = Status.FAILED, Status.UNCONVERGED
        self._failed = self._with_status(statuses, *failures)
        self._estimated = self._with_status(statuses, Status.ITERATIVE)

    def _kept(self, name: str, values: xr.DataArray) -> str:
        self.arrays[name] = values
        return name

    def _with_status(self, names: Iterable[str | None], *among: Status) -> dict[str | None, str]:
        """Name the marks of the cells in which any seed has such a status, where there are some."""
        found: dict[str | None, str] = {}
        for name in (name for name in names if name in self._ds):
            marks = self._ds[name].isin(among)
            marks = marks.any(marks.sizes.keys() & SEEDS)
            if marks.any():
                found[name] = self._kept(f"{name} is {among[0].name}", marks)
        return found

    def _answer(self, shown: Shown) -> None:
        name, values = shown.name, self._answers[shown.name]
        self.arrays[name] = values
        if name not in self._given or not values.variable.equals(self._given[name].variable):
            shown.code = f".rmt.summary()[{name!r}]"
        shown.failed = list(self._failed.values())
        if f"{name}_uncertainty" in self._answers:
            shown.uncertainty = self._kept(f"± {name}", self._answers[f"{name}_uncertainty"])
        if f"{name}_seeds" in self._answers:
            shown.count = self._kept(f"count of {name}", self._answers[f"{name}_seeds"])
            shown.source = "trusted theory"  # where that count is 0
            gaps = reductions.is_unanswered_for_some_seed(self._ds, name)
            shown.doubt = self._kept(f"doubt of {name}", gaps)

    def _mean(self, shown: Shown) -> None:
        name, ds = shown.name, self._ds
        values, seeds = ds[name], [dim for dim in SEEDS if dim in ds[name].dims]
        self.arrays[name] = over_seeds(values)
        shown.code += "".join(f".mean({dim!r})" for dim in seeds)
        stderr = ds.get(f"{name.removesuffix('_mean')}_stderr")
        if any(ds.sizes[dim] > 1 for dim in seeds):
            shown.uncertainty = self._kept(f"± {name}", standard_error(values))
        elif stderr is not None and (stderr > 0).any():
            shown.uncertainty = self._kept(f"± {name}", over_seeds(stderr))
        if "seed" in seeds:
            shown.count = self._kept(f"count of {name}", values.notnull().sum(seeds))
        if name in self._works:
            work = self._works[name]
            has_a_theory = any(
                row.is_diagnostic or row.summary == "predicted" for row in work.variables
            )
            shown.source = "the theory" if has_a_theory else "a direct computation"
            shown.failed = [self._failed[work.status]] if work.status in self._failed else []
            shown.estimated = self._estimated.get(work.status)
        if self._doubts is not None and reductions.is_by_theory(self._studies[0], values):
            shown.doubt = self._kept("doubt", self._doubts)

    def _names(self) -> list[str]:
        """List the variables for the menu: the main ones, the other declared ones, and the rest."""
        ds, rows = self._ds, variables_of(self._ds)
        answers = [answer for study in self._studies for answer in study.answers]
        auxiliary = {row.name for answer in answers for row in answer.variables[1:]}
        auxiliary |= {row.name for row in rows if row.accuracy_of}
        auxiliary |= extra_fields(tuple(answers), ()).keys()
        names = dict.fromkeys([*self._studies[0].main, *(row.name for row in rows), *ds.data_vars])
        return [
            name
            for name in map(str, names)
            if name in ds.data_vars
            and name not in auxiliary
            and not name.endswith((IS_EXACT, OUTDATED))
            and ds[name].dtype.kind in "biuf"
            and "flag_meanings" not in ds[name].attrs
        ]

    @cached_property
    def _quantities(self) -> dict[str, str]:
        """Map each variable to what it estimates, as test_mse_theory estimates test_mse."""
        rows = [row for row in variables_of(self._ds) if row.summary or row.name.endswith(_SIDES)]
        of_a_summary = {f"{row.quantity}_mean": row.quantity for row in rows}
        answers = {name: name for name in self._answers}
        return {row.name: row.quantity for row in rows} | of_a_summary | answers

    def _series(self, shown: Shown, menu: dict[str, Shown]) -> list[Series]:
        """List the curves of a variable: its own, and those that estimate the same quantity."""
        quantities = self._quantities
        own = quantities.get(shown.name)
        alike = (
            [one for one in menu.values() if quantities.get(one.name) == own] if own else [shown]
        )
        theory: Literal["solid", "dashed"] = "dashed" if own in self._answers else "solid"
        found = []
        for one in alike:
            if one.name in self._answers:
                found.append(Series(one.name, "solid"))
                if one.count and (self.arrays[one.count] > 0).any():
                    found.append(Series(one.name, "dots", one.uncertainty, only_where=one.count))
            elif one.count or one.name == f"{own}_mean":
                found.append(Series(one.name, "points", one.uncertainty))
            else:
                found.append(Series(one.name, theory, one.uncertainty, one.doubt))
        if shown.name == "test_mse_forecast":
            found += [Series(name, "dotted") for name in _BAND if name in menu]
        return found

    def followers(self) -> list[dict[str, Any]]:
        """Describe the coordinates that follow from the axes, such as a ratio's n or the best γ.

        A ratio beside its own size tells a reader nothing new, and is left out.
        """
        ds, found = self._ds, []
        for name in (name for name in AXES if name in ds.coords and name not in ds.dims):
            is_a_ratio = AXES[name].stands_for is not None and TWINS[name] in ds.dims
            if is_a_ratio or not ds[name].ndim or ds[name].sizes.keys() & SEEDS:
                continue
            places, values = pd.factorize(ds[name].values.ravel(), sort=True)  # with -1 for NaN
            array = self._kept(
                f"place of {name}", ds[name].copy(data=places.reshape(ds[name].shape))
            )
            if len(values):
                found.append(_axis(xr.DataArray(values, name=name)) | {"array": array})
        return found

    def menu(self) -> list[Shown]:
        menu: dict[str, Shown] = {}
        for name in self._names():
            menu[name] = shown = Shown(
                name=name,
                heading=checks.inert(name),
                meaning=str(self._ds[name].attrs.get("long_name", "")),
                code=f"[{name!r}]",
                is_to_be_minimised=reductions.is_to_be_minimised(self._ds, name),
            )
            if name in self._answers:
                self._answer(shown)
            else:
                self._mean(shown)
        for shown in menu.values():
            shown.series = self._series(shown, menu)
        return list(menu.values())


def of(ds: xr.Dataset) -> dict[str, Any]:
    """Return the page's JSON."""
    ds = ds.drop_dims(WITHIN_A_CELL, errors="ignore")
    if not ds.data_vars or 0 in ds.sizes.values():
        raise ValueError(
            "There is nothing to explore: these results have no cells or no variables."
        )
    _check_size(ds)
    dims = [str(dim) for dim in max((x.dims for x in ds.data_vars.values()), key=len)]
    dims = [dim for dim in dict.fromkeys([*dims, *map(str, ds.dims)]) if dim not in SEEDS]
    ds = ascending(ds, dims).compute()
    table = _Table(ds)
    menu, followers = table.menu(), table.followers()
    if not menu:
        raise ValueError("There is nothing to explore: these results have only statuses.")
    is_exact = sum(values.size for values in table.arrays.values()) <= _MOST_EXACT
    arrays = {}
    for name, values in table.arrays.items():
        # The longest axis goes last, since neighbours along it differ the least.
        own = sorted(map(str, values.dims), key=lambda dim: ds.sizes[dim])
        arrays[name] = {
            "dims": own,
            **packing.packed(values.transpose(*own).values, is_exact=is_exact),
        }
    has_samples = "data" in ds.attrs and studies_of(ds)[0].samples != "none"
    source, _, details = str(ds.attrs["data"] if has_samples else "").partition(": ")
    selected = [name for name in text.fixed(ds) if not ds[name].ndim]
    selected += [dim for dim in SEEDS if dim in ds.coords and ds[dim].size == 1]
    return {
        "title": " on ".join(filter(None, [str(ds.attrs.get("sweep", "Results")), source])),
        "details": details,
        "axes": [_axis(ds[dim]) for dim in dims],
        "followers": followers,
        "selected": [_axis(ds[name]) for name in selected],
        "seeds": {dim: ds.sizes[dim] for dim in SEEDS if dim in ds.dims},
        "variables": [asdict(shown) for shown in menu],
        "arrays": arrays,
        "digits": None if is_exact else packing.ROUNDED_DIGITS,
    }
