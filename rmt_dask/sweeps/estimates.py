"""What a store's estimates were made with, and so which of its cells a run may add to.

A cell's status says only that it is an estimate. The attributes list all the settings that any
estimate of the store has had. If they are not just this run's, a cell may be another's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..solvers.base import Job
from .specification import Specification

SETTINGS = {"iterative": "iterative", "sketch": "sketch_settings"}  # each route's attribute
NOTES = (*SETTINGS.values(), "left_missing")
_OR = " or "


def _settings(spec: Specification, route: str) -> str:
    """Return what decides the estimates of a route."""
    if route == "sketch":
        return f"a sketch of width {spec.sketch_width} and seed {spec.options.seed}"
    return repr(spec.options)


def _listed(attrs: Mapping[str, Any], route: str) -> list[str]:
    return str(attrs[SETTINGS[route]]).split(_OR) if SETTINGS[route] in attrs else []


def sources(attrs: Mapping[str, Any]) -> str:
    """Give all the settings of a store's estimates, in words."""
    return _OR.join(one for route in SETTINGS for one in _listed(attrs, route))


def joined(stores: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the attributes for a store that has the estimates of all these."""
    each = {
        key: [one for attrs in stores for one in _listed(attrs, route)]
        for route, key in SETTINGS.items()
    }
    return {key: _OR.join(dict.fromkeys(found)) for key, found in each.items() if found}


def other_routes(spec: Specification, attrs: Mapping[str, Any]) -> set[str]:
    """Name the routes by which a store has estimates that this sweep would not have made."""
    allowed = {solver.name for work in spec.works for solver in work.solvers}
    return {
        route
        for route in SETTINGS
        for was in _listed(attrs, route)
        if route not in allowed or was != _settings(spec, route)
    }


def would_disagree(spec: Specification, attrs: Mapping[str, Any]) -> bool:
    """Tell whether a stored estimate is too far from this sweep's own for the two to share a cell.

    Two sketches differ by percents, so that one's bias and variance do not add up to the other's
    test MSE. Two sets of probes agree far better.
    """
    others = other_routes(spec, attrs)
    return "sketch" in others or bool(others and spec.method == "sketch")


def note_of_the_sketch(spec: Specification) -> dict[str, str]:
    """Return the one note that is known without a plan."""
    return {SETTINGS["sketch"]: _settings(spec, "sketch")} if spec.method == "sketch" else {}


def notes(spec: Specification, jobs: Sequence[Job], stored: Mapping[str, Any]) -> dict[str, str]:
    """Return attributes that say how a plan's estimates are made, and what they leave out."""
    estimating = [job for job in jobs if not job.solver.exact]
    found = {
        SETTINGS[route]: _OR.join(dict.fromkeys([*_listed(stored, route), _settings(spec, route)]))
        for route in {job.solver.name for job in estimating}
    }
    solvers = {job.work: job.solver for job in estimating}
    names = [
        v.name
        for key in sorted(solvers)
        for v in spec.work(key).variables
        if not solvers[key].gives(v.quantity) and not v.is_hidden
    ]
    if names:
        found["left_missing"] = (
            f"Missing from the estimates, whose status is 3: {', '.join(names)}. That takes the "
            "full eigendecomposition, which a run with method='dense' and enough memory adds."
        )
    return found
