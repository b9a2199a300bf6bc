"""What the page shows of a dataset: its axes, and its variables with all that explains them."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import xarray as xr

from ... import checks
from ...store.grid import IS_EXACT, OUTDATED, WITHIN_A_CELL, Status
from ...sweeps.answers import extra_fields
from ...sweeps.axes import AXES, SEEDS
from ...sweeps.studies import studies_of, variables_of
from ...sweeps.study import Work
from .. import reductions
from ..plots import scales, text
from ..plots.curves import ascending
from ..uncertainty import over_seeds, standard_error
from . import packing

MAX_CELLS = 2 * 10**6  # once the seeds are averaged
MAX_VALUES = 5 * 10**7  # of one variable, with all its seeds
MAX_AXIS = 10**4  # values, since a browser's canvas takes no image that is much longer
_MOST_EXACT = 5 * 10**5  # numbers in a page, beyond which they are rounded
_TWINS = "_theory", "_empirical"
_BAND = "test_mse_lower", "test_mse_upper"


@dataclass(frozen=True)
class Series:
    """This is one curve. ``name`` and ``errors`` name arrays of the page."""

    name: str
    look: Literal["solid", "dashed", "dotted", "points"]
    errors: str | None = None


@dataclass(kw_only=True)
class Shown:
    """This is one entry of the page's menu. The fields after ``source`` name arrays of the page."""

    name: str
    heading: str  # of its column in a CSV file
    meaning: str
    code: str  # that gives it from ``ds``
    is_to_be_minimised: bool
    source: str = ""
    uncertainty: str | None = None
    count: str | None = None  # of the simulations behind each cell, or 0 for the theory
    doubt: str | None = None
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


def _axis(values: xr.DataArray, *, is_narrowed: bool) -> dict[str, Any]:
    """Describe an axis: each value as Python and a CSV file spell it, and its place on a curve."""
    name, listed = str(values.name), np.ravel(values.values).tolist()
    title = AXES[name].long_name if name in AXES else name
    axis = {"name": name, "title": title, "is_narrowed": is_narrowed}
    if not text.is_number(values):
        labels = [str(label) for label in listed]
        spelled = {"code": list(map(repr, labels)), "csv": list(map(checks.inert, labels))}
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
    """This gathers the page's arrays, each without the seeds, as its variables call for them."""

    def __init__(self, given: xr.Dataset) -> None:
        self._given, self._ds = given, reductions.with_answers(given)
        self._studies = studies_of(self._ds)
        self._works = {
            row.name: work for one in self._studies for work in one.works for row in work.variables
        }
        self._answers = reductions.summarised_answers(self._ds)
        self._doubts = reductions.doubts(self._ds)
        self.arrays: dict[str, xr.DataArray] = {}

    def _kept(self, name: str, values: xr.DataArray) -> str:
        self.arrays[name] = values
        return name

    def _with_status(self, work: Work, *among: Status) -> str | None:
        """Name the marks of the cells in which any seed has such a status, if there are some."""
        if work.status not in self._ds:
            return None
        marks = self._ds[work.status].isin(among)
        marks = marks.any(marks.sizes.keys() & SEEDS)
        return self._kept(f"{work.status} is {among[0].name}", marks) if marks.any() else None

    def _failures(self, works: Collection[Work]) -> list[str]:
        names = (self._with_status(work, Status.FAILED, Status.UNCONVERGED) for work in works)
        return [name for name in dict.fromkeys(names) if name]

    def _answer(self, shown: Shown) -> None:
        name, values = shown.name, self._answers[shown.name]
        self.arrays[name] = values
        if name not in self._given or not values.variable.equals(self._given[name].variable):
            shown.code = f"ds.rmt.summary()[{name!r}]"
        shown.source, shown.failed = "the corrected theory", self._failures(self._works.values())
        if f"{name}_uncertainty" in self._answers:
            shown.uncertainty = self._kept(f"± {name}", self._answers[f"{name}_uncertainty"])
        if f"{name}_seeds" in self._answers:
            shown.count = self._kept(f"count of {name}", self._answers[f"{name}_seeds"])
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
            shown.failed = self._failures([work])
            shown.estimated = self._with_status(work, Status.ITERATIVE)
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

    def _series(self, shown: Shown, menu: dict[str, Shown]) -> list[Series]:
        """List the curves of a variable: its own, and the others of the same error."""
        rows = (row for row in variables_of(self._ds) if row.summary or row.name.endswith(_TWINS))
        errors = {row.name: row.quantity for row in rows}
        errors |= {name: name for name in self._answers}
        own = errors.get(shown.name)
        alike = [
            one for one in menu.values() if one is shown or (own and errors.get(one.name) == own)
        ]
        has_answer, found = any(one.name in self._answers for one in alike), []
        for one in alike:
            if one.name in self._answers:
                found.append(Series(one.name, "solid"))
            elif one.count:
                found.append(Series(one.name, "points", one.uncertainty))
            else:
                found.append(Series(one.name, "dashed" if has_answer else "solid", one.uncertainty))
        if shown.name == "test_mse_forecast":
            found += [Series(name, "dotted") for name in _BAND if name in menu]
        return found

    def menu(self) -> list[Shown]:
        menu: dict[str, Shown] = {}
        for name in self._names():
            menu[name] = shown = Shown(
                name=name,
                heading=checks.inert(name),
                meaning=str(self._ds[name].attrs.get("long_name", "")),
                code=f"ds[{name!r}]",
                is_to_be_minimised=reductions.is_to_be_minimised(self._ds, name),
            )
            if name in self._answers:
                self._answer(shown)
            else:
                self._mean(shown)
        for shown in menu.values():
            shown.series = self._series(shown, menu)
        return list(menu.values())


def of(ds: xr.Dataset, narrowed: Collection[str] = ()) -> dict[str, Any]:
    """Return the page's JSON. The ``narrowed`` axes lack some values of the user's ``ds``."""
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
    menu = table.menu()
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
    about = ["sweep", "data"] if studies_of(ds)[0].samples != "none" else ["sweep"]
    selected = [name for name in text.fixed(ds) if name not in ds.dims]
    return {
        "title": " on ".join(str(ds.attrs[key]) for key in about if key in ds.attrs),
        "axes": [_axis(ds[dim], is_narrowed=dim in narrowed) for dim in dims],
        "selected": [_axis(ds[name], is_narrowed=False) for name in selected],
        "seeds": {dim: ds.sizes[dim] for dim in SEEDS if dim in ds.dims},
        "variables": [asdict(shown) for shown in menu],
        "arrays": arrays,
        "digits": None if is_exact else packing.ROUNDED_DIGITS,
    }
