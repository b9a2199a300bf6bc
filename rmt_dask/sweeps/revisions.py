"""Which values of an older store a fix has changed, so that the next run computes just those.

To change stored values, raise ``NUMERICS_REVISION``, name the cells here, and list them in
docs/format.md.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ..models import activations, kernels, labels
from ..models.weights import GAUSSIAN
from ..store.grid import Array, Axes, Outdated
from .specification import Specification
from .study import Study, Work

NUMERICS_REVISION = 2


def outdated(spec: Specification, stored: Mapping[str, Any], axes: Axes) -> list[Outdated]:
    """List what is outdated in a store of revision 1 with these attributes and axes."""
    theory = _stored_variables([work for work in spec.study.works if work.is_theory], stored)
    found = [*_left_out_errors(spec, theory, axes), *_other_weights(spec, theory, stored, axes)]
    reason = "The correction now takes more columns where a few rare features decide it."
    found.append(Outdated(reason, ["test_mse_correction"]))
    if spec.data_spec.source.has_copies:
        reason = "The copies of a row are now on one side of the split, and in one group."
        found.append(Outdated(reason, _stored_variables(spec.study.works, stored)))
    if "population" in axes:
        is_isotropic = np.array([label.startswith("isotropic(") for label in axes["population"]])
        reason = "An isotropic population now has the spectrum of its own dimension."
        found.append(Outdated(reason, theory, {"population": is_isotropic}))
    return found


def may_be_outdated(study: Study, ds: xr.Dataset) -> list[str]:
    """Name the variables that a fix may have changed, as far as a store tells without its data."""
    if ds.attrs.get("numerics_revision", NUMERICS_REVISION) >= NUMERICS_REVISION:
        return []
    labels = ds[study.axes[0]].values.tolist()
    is_isotropic = any(label.startswith("isotropic(") for label in labels)
    has_other_phi = is_isotropic or "approximation" in ds.attrs
    return [
        variable.name
        for work in study.works
        for variable in work.variables
        if variable.name in ds
        and (
            variable.leaves_out or (work.is_theory and (has_other_phi or study.samples == "pilot"))
        )
    ]


def _stored_variables(works: Sequence[Work], stored: Mapping[str, Any]) -> list[str]:
    """Name the variables of these works, with those of the store's own metrics."""
    probes = json.loads(stored["fingerprint"])["probes"]
    metrics = [key.removeprefix("metric ") for key in probes if key.startswith("metric ")]
    names = []
    for work in works:
        names += [variable.name for variable in work.variables]
        names += [work.row_of_metric(metric).name for metric in metrics if work.metric]
    return names


def _left_out_errors(spec: Specification, theory: list[str], axes: Axes) -> Iterator[Outdated]:
    left_out = [variable.name for variable in spec.study.variables if variable.leaves_out]
    is_forecast = spec.study.samples == "pilot"  # all of which rests on leaving samples out
    if not left_out and not is_forecast:
        return
    centring = "Leave-one-out errors now include what the lack of an intercept adds."
    yield Outdated(centring, ["loo_mse_centring"])
    if spec.data_spec.preprocess != "none":
        yield Outdated(centring, ["loo_mse_theory"])
        if "kernel" in axes:  # the thin-plate spline has an intercept
            yield Outdated(centring, ["loo_mse"], {"kernel": axes["kernel"] != "thin_plate"})
    if spec.data_spec.source.dependence == "order":
        yield Outdated("Rows with an order no longer have leave-one-out errors.", left_out)
    T = spec.samples_read or int(axes["T"][-1])
    seeds = axes["data_seed"].tolist() if "data_seed" in axes else [spec.data_spec.seed]
    if any(spec.data(seed).may_have_copies(T) for seed in seeds):
        changed = theory if is_forecast else left_out
        yield Outdated("The copies of a row are now left out together.", changed)


def _other_weights(
    spec: Specification, theory: list[str], stored: Mapping[str, Any], axes: Axes
) -> Iterator[Outdated]:
    cells: dict[str, Array] = {}
    if "weights" in axes:
        cells["weights"] = axes["weights"] != GAUSSIAN.label
    elif stored["weights"] == GAUSSIAN.label:
        return
    if spec.study.samples == "series":
        reason = "A reservoir has no theory for weights that are not Gaussian."
    else:
        reason = "Weights that are not Gaussian now have their own Φ."
        axis = spec.label_axis
        probes = json.loads(stored["fingerprint"])["probes"]
        cells[axis] = np.array([_took_the_gaussian_phi(label, probes) for label in axes[axis]])
    yield Outdated(reason, theory, cells, attributes=["approximation"])


def _took_the_gaussian_phi(label: str, probes: Mapping[str, Any]) -> bool:
    family = labels.family(label)
    if family in activations.FAMILIES:
        return not activations.FAMILIES[family].any_law
    # A user's activation is probed under its label, and a user's kernel in each dimension.
    return family not in kernels.DEFAULTS and label in probes
