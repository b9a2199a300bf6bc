"""How a sweep's results are labelled: in a store, and as a Dataset."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .._version import __version__
from ..execution.executor import Executor
from ..models.populations.population import Law
from ..solvers.dense.in_memory import attempt
from ..store import fingerprint
from ..store.grid import Array, Schema
from . import axes, leaving_out, revisions
from .answers import extra_fields
from .specification import Specification

# Attributes that a user's own may not replace.
RESERVED = frozenset(
    {"sweep", "data", "weights", "method", "precision", "loss", "failures"}
    | {"fingerprint", "format_version", "numerics_revision", "rmt_dask_version"}
)
_COMMON_P = 3  # a dimension at which a user's kernel or law is probed in every sweep that it allows


def _format_version(spec: Specification) -> int:
    """Return the oldest format that has all that the sweep uses."""
    needs_the_second = spec.special_axes or spec.constants or spec.data_spec.layers
    return max(spec.study.format_version, 2 if needs_the_second else 1)


def _notes(spec: Specification) -> dict[str, str]:
    """Say what is left out on purpose, and where Φ is not exact."""
    notes = {}
    reasons = [reason for work in spec.works for reason in spec.exemptions(work)]
    if spec.data_spec.source.dependence == "order" and any(
        v.leaves_out for v in spec.study.variables
    ):
        reasons.append(leaving_out.NOT_IN_ORDER)
    if reasons:
        notes["left_missing"] = " ".join(reasons)
    # A series has a kernel of its own, between its steps.
    uses_phi = spec.study.samples != "series" and any(work.is_theory for work in spec.works)
    if uses_phi and any(kernel.neurons for _, kernel in spec.kernels()):
        notes["approximation"] = (
            "No formula gives Φ under these weights, so it is the mean over a network of at least "
            "64 T neurons. That moves the errors by about 1%."
        )
    return notes


def of(spec: Specification) -> Schema:
    """Describe the results, but without a fingerprint, which can take a pass over the data."""
    attrs: dict[str, Any] = {
        "sweep": spec.study.name,
        "data": spec.about,
        "weights": spec.law_label,
        "method": spec.method,
        "precision": spec.precision,
        "rmt_dask_version": __version__,
        "format_version": _format_version(spec),
        "numerics_revision": revisions.NUMERICS_REVISION,
        "failures": [],
        **spec.constants,
        **_notes(spec),
    }
    fields = {name: f for one in spec.answers for name, f in one.fields(spec.answer_dims).items()}
    fields |= {name: f for work in spec.works for name, f in work.fields(spec.axes).items()}
    if spec.accuracy and spec.answers:
        fields |= extra_fields(spec.accuracy.answers, spec.answer_dims)
    masks = {work.status: spec.mask_of(work) for work in spec.works if work.status}
    return Schema(
        axes={**spec.axes, **spec.axes_within_cells},
        fields=fields,
        coordinates=axes.coordinates,
        attrs=attrs,
        changed_by=partial(_changed_by, spec),
        masks=masks,
        outdated=partial(revisions.outdated, spec),
    )


def _changed_by(
    spec: Specification, stored: Mapping[str, Any], content_differs: bool
) -> str | None:
    """Name the fix that has changed these samples themselves, if any."""
    version = str(stored["rmt_dask_version"])
    if version.startswith("0.2.") and content_differs and spec.data_spec.report:
        return "if it is the same table, release 0.2 misread it, as the changelog describes"
    if not version.startswith("0.1."):
        return None
    if content_differs:
        fixes = spec.data_spec.report.fixes if spec.data_spec.report else []
        return f"release 0.2 reads them otherwise ({' '.join(fixes)})" if fixes else None
    sizes = spec.sample_sizes
    if any(spec.data(seed).has_rounding_columns(sizes) for seed in spec.data_seeds):
        return "since release 0.2, a column that varies only by rounding counts as constant"
    return None


def _probes(spec: Specification) -> dict[str, list[float]]:
    """Return values that identify each of the user's own functions."""
    laws = (item for item in spec.labelled_models() if isinstance(item[1], Law))
    # A power law's label says all, and its values would depend on the parameters that are axes.
    probes = {}
    for label, law in laws:
        if law.modes:  # under a key of its own, since revision 1 has probed another spectrum
            probes[f"functions of {label}"] = law.users_own
        elif not spec.parameters or label == law.label:
            probes[label] = law.users_own
    for measure in (v.measure for work in spec.works for v in work.variables):
        if measure and measure.own:
            probes[f"metric {measure.own.name}"] = measure.probe(
                spec.data_spec.source.outputs, spec.data_spec.classes
            )
    kernels = spec.kernels()
    for p in spec.dimensions:
        probes |= spec.data_spec.probes(p)
        p = spec.data_spec.output_width(p)
        for law in spec.laws():
            probes |= law.probes(p)
        for label, kernel in kernels:
            key = f"{label} at p={p}" if kernel.own else label
            values = None if key in probes else kernel.probe(p)
            if values is not None:
                probes[key] = values
    for label, kernel in kernels:
        values = attempt(kernel.probe, _COMMON_P) if kernel.own else None
        if isinstance(values, list):  # or else the kernel does not take that dimension
            probes[f"{label} at p={_COMMON_P}"] = values
    for law in spec.laws():
        values = attempt(law.probes, _COMMON_P)
        probes |= values if isinstance(values, dict) else {}
    return probes


def fingerprinted(spec: Specification, executor: Executor) -> Schema:
    """Return the whole schema. The executor reads data that are in a Dask array."""
    tasks = spec.data_spec.source.digests()
    digests = dict(zip(tasks, executor.compute(list(tasks.values())), strict=True)) if tasks else {}
    data = spec.data_spec.identity(digests)
    tests = data.pop("tests", None)
    if "data_seed" in spec.axes:
        data["data_seed"] = "an axis"
    settings: dict[str, Any] = {
        "sweep": spec.study.name,
        "data": data,
        "weights": spec.law_label,
        "precision": spec.precision,
        "pilot": spec.samples_read,
        **spec.constants,
    }
    if spec.special_axes:
        settings["axes"] = ", ".join(spec.special_axes)
    schema, encoded = of(spec), fingerprint.encode(settings, _probes(spec), tests)
    return replace(schema, attrs={**schema.attrs, "fingerprint": encoded})


def dataset(
    schema: Schema, arrays: Mapping[str, Array | Any], attrs: Mapping[str, Any]
) -> xr.Dataset:
    coordinates = schema.coordinates(schema.axes)
    return xr.Dataset(
        {k: (f.dims, arrays[k], dict(f.attrs)) for k, f in schema.fields.items() if k in arrays},
        {k: (f.dims, values, dict(f.attrs)) for k, (f, values) in coordinates.items()},
        dict(attrs),
    )


def size_in_bytes(schema: Schema) -> int:
    fields = schema.fields.values()
    return sum(math.prod(f.shape(schema.axes)) * np.dtype(f.dtype).itemsize for f in fields)
