"""Whether a store's cells and a request's cells mean the same thing."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import checks
from .access.errors import StoreError
from .grid import Schema

FORMAT_VERSION = 2  # the newest. A store has the oldest that can describe it.
# Left out of a fingerprint, so that stores from before each of these choices still match.
_USUAL = {
    "precision": "double",
    "pilot": None,
    "loss": "squared",
    "leak": 1,
    "axes": "the usual ones",
}


def encode(
    settings: Mapping[str, Any],
    probes: Mapping[str, list[float]],
    tests: Mapping[str, Any] | None = None,
) -> str:
    """Return canonical JSON. Probes are text, since JSON has no infinity.

    Like the probed functions, the named ``tests`` may be more or fewer from run to run.
    """
    settings = {key: value for key, value in settings.items() if (key, value) not in _USUAL.items()}
    spelled = {name: [repr(value) for value in values] for name, values in probes.items()}
    sections = {"settings": settings, "probes": spelled} | ({"tests": tests} if tests else {})
    return json.dumps(sections, sort_keys=True)


def is_ours(attrs: Mapping[str, Any]) -> bool:
    return {"rmt_dask_version", "format_version", "fingerprint"} <= attrs.keys()


def check_format(name: str, attrs: Mapping[str, Any]) -> None:
    if attrs["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{name} has format_version {attrs['format_version']}, written by the newer rmt_dask "
            f"{attrs['rmt_dask_version']}. This release knows format {FORMAT_VERSION}: upgrade it."
        )


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(f"{path}.{key}" if path else key, old.get(key), new.get(key))
    elif isinstance(old, str) and isinstance(new, str) and len(old) == len(new) == 64:
        if old != new:
            yield f"the content of {path} differs"
    elif old != new:
        yield f"{path} is {old!r} in the store and {new!r} here"


def _agree(old: list[str], new: list[str]) -> bool:
    """Compare probes with a tolerance, since computed floats differ between processors.

    A later release may append probes. A store is held only to those that it has.
    """
    a, b = np.array(old, float), np.array(new[: len(old)], float)
    typical = np.median(np.abs(np.r_[0, a[np.isfinite(a)]]))
    return a.shape == b.shape and np.allclose(a, b, 1e-9, 1e-12 * typical, equal_nan=True)


def _kernels(probes: Mapping[str, Any]) -> set[str]:
    """Return the kernels' labels. Unlike an activation, a kernel is probed in each dimension."""
    matches = (re.fullmatch(r"(?s)(.*) at p=\d+", key) for key in probes)
    return {match[1] for match in matches if match}


def has_other_axes(stored: Mapping[str, Any], schema: Schema) -> bool:
    """Tell whether the store is of the same kind of sweep, but over other axes."""
    old, new = (json.loads(attrs["fingerprint"])["settings"] for attrs in (stored, schema.attrs))
    return bool(old["sweep"] == new["sweep"] and old.get("axes") != new.get("axes"))


def merged(name: str, stored: Mapping[str, Any], schema: Schema, *, same_axes: bool) -> str:
    """Return the fingerprint of the store and the schema together, or say how they differ."""
    wanted = schema.attrs
    old, new = json.loads(stored["fingerprint"]), json.loads(wanted["fingerprint"])
    # Release 0.1 noted a subclass's own name. In its format, the axes tell the kinds apart.
    if same_axes and stored["format_version"] == wanted["format_version"] == 1:
        new["settings"]["sweep"] = old["settings"]["sweep"]
    faults = list(_differences("", _USUAL | old["settings"], _USUAL | new["settings"]))
    faults += [
        f"the function {label} is {was} in the store and {now} here"
        for labels, was, now in (
            (_kernels(old["probes"]) & new["probes"].keys(), "a Kernel", "an Activation"),
            (_kernels(new["probes"]) & old["probes"].keys(), "an Activation", "a Kernel"),
        )
        for label in sorted(labels)
    ]
    faults += [
        f"the function {key} gives other values than the one behind the stored cells"
        for key, values in new["probes"].items()
        if key in old["probes"] and not _agree(old["probes"][key], values)
    ]
    faults += [
        f"the test set {test!r} has other samples than the one behind the stored cells"
        for test, hashes in new.get("tests", {}).items()
        if old.get("tests", {}).get(test, hashes) != hashes
    ]
    if stored["numerics_revision"] > wanted["numerics_revision"]:  # outdated.py mends a lower one
        faults.append(
            f"numerics_revision is {stored['numerics_revision']} in the store, from a newer "
            f"release, and {wanted['numerics_revision']} here"
        )
    content_differs = any(fault.startswith("the content of data.") for fault in faults)
    # Any other difference explains the refusal better than a fix would.
    fix = schema.changed_by(stored, content_differs) if content_differs or not faults else None
    if fix:
        faults.append(f"a fix has changed these data: {fix}")
    if faults:
        raise StoreError(
            f"{name} holds a different sweep: {'; '.join(faults)}. Use another store, or pass "
            f"{checks.argument('overwrite', True)} to replace this one."
        )
    joined = {key: new[key] | old.get(key, {}) for key in new.keys() - {"settings"}}
    return json.dumps(old | joined, sort_keys=True)
