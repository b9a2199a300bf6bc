"""The kinds of sweep, with one file for each. Any direct subclass of ``BaseSweep`` is one."""

import importlib
import pkgutil
import re
from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from ..base import BaseSweep
    from ..study import Study, Work

# What a store or a summary appends to a name. No metric of a user's is called like these.
_NO_METRIC = re.compile(r"mse(_.*)?|loss(_.*)?|.*_(exact|outdated)")


def sweep_classes() -> dict[str, "type[BaseSweep]"]:
    """Return the class of each kind of sweep, under its name in a scenario file.

    They are imported only now, since they need Dask and ``import rmt_dask`` should not.
    """
    from ..base import BaseSweep

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {cls._study.kind: cls for cls in BaseSweep.__subclasses__()}


def _likeness(study: "Study", ds: xr.Dataset) -> tuple[int, bool, int]:
    """Rank a study by how well it explains a dataset, whose attributes may be lost."""
    names = {*study.axes, *(variable.name for variable in study.variables)}
    shared = len(names & ds.variables.keys())
    return shared, ds.attrs.get("sweep") == study.name, -len(study.axes)


def _with_stored_metrics(work: "Work", ds: xr.Dataset) -> "Work":
    if work.metric is None:
        return work
    pattern = re.compile(work.metric.name.format(metric="(.+)"))
    matches = (pattern.fullmatch(str(name)) for name in ds.data_vars)
    metrics = [match[1] for match in matches if match and not _NO_METRIC.fullmatch(match[1])]
    return replace(work, variables=(*work.variables, *map(work.row_of_metric, metrics)))


def study_of(ds: xr.Dataset) -> "Study":
    """Return the study that some results come from, with their loss and their metrics."""
    from ...models.losses import LOSSES

    loss = str(ds.attrs.get("loss"))
    losses = [loss] if loss in LOSSES else ["squared", "other"]
    studies = [cls._study.for_loss(one) for cls in sweep_classes().values() for one in losses]
    named = [study for study in studies if study.name == ds.attrs.get("sweep")]
    if named and named[0].axes[0] in ds.coords:
        studies = named
    study = max(studies, key=lambda study: _likeness(study, ds))
    return replace(study, works=tuple(_with_stored_metrics(work, ds) for work in study.works))
