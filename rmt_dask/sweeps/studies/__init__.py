"""The kinds of sweep, with one file for each. Any direct subclass of ``BaseSweep`` is one."""

import importlib
import pkgutil
import re
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from ...models.metrics import TAKEN_NAMES
from ...store.grid import OUTDATED

if TYPE_CHECKING:
    from ..base import BaseSweep
    from ..study import Study
    from ..variables import Variable

_STATISTICS = "mean", "stderr", "count", "gap"  # that a summary has of each measured quantity


def sweep_classes() -> dict[str, "type[BaseSweep]"]:
    """Return the class of each kind of sweep, under its name in a scenario file.

    They are imported only now, since they need Dask and ``import rmt_dask`` should not.
    """
    from ..base import BaseSweep

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {cls._study.kind: cls for cls in BaseSweep.__subclasses__()}


def _explained(study: "Study", ds: xr.Dataset) -> set[Hashable]:
    """Name the variables of a dataset, or of a summary, that a study declares."""
    names: set[Hashable] = set()
    for row in study.variables:
        names.add(row.name)
        if row.summary == "predicted":
            names.add(f"{row.quantity}_theory")
        elif row.summary == "measured":
            names.add(f"{row.quantity}_mean")
    return names & ds.data_vars.keys()


def _metrics(pattern: str, ds: xr.Dataset) -> list[str]:
    """Name the user's metrics in a dataset, whose variables are called as in ``pattern``."""
    names = [str(name) for name in ds.data_vars]
    counts = (re.fullmatch("test_(.+)_count", name) for name in names)
    summarised = [match[1] for match in counts if match and f"test_{match[1]}_mean" in ds]
    # Neither these nor the arrays that a store keeps beside a variable are metrics of their own.
    others = {f"test_{metric}_{key}" for metric in summarised for key in _STATISTICS}
    others |= {name + OUTDATED for name in names}
    matches = (re.fullmatch(pattern.format(metric="(.+)"), x) for x in names if x not in others)
    found = dict.fromkeys([*(match[1] for match in matches if match), *summarised])
    return [metric for metric in found if not TAKEN_NAMES.fullmatch(metric)]


def _with_stored_metrics(study: "Study", ds: xr.Dataset) -> "Study":
    works = []
    for work in study.works:
        metrics = _metrics(work.metric.name, ds) if work.metric else []
        rows = (*work.variables, *map(work.row_of_metric, metrics))
        works.append(replace(work, variables=rows))
    return replace(study, works=tuple(works))


def studies_of(ds: xr.Dataset) -> list["Study"]:
    """Find the studies that some results come from, each with its loss and the user's metrics.

    There are several if results were merged, and the first explains the most. The variables and
    the axes decide. Attributes only break ties, since arithmetic drops them and merging mixes them.
    """
    from ...models.losses import LOSSES

    named_loss = str(ds.attrs.get("loss"))
    losses = [named_loss, "squared"] if named_loss in LOSSES else ["squared", "other"]
    candidates = [cls._study.for_loss(loss) for cls in sweep_classes().values() for loss in losses]

    def likeness(study: "Study") -> tuple[int, bool, int]:
        shared = len(_explained(study, ds)) + len(set(study.axes) & ds.coords.keys())
        return shared, ds.attrs.get("sweep") == study.name, -len(study.axes)

    best, *others = sorted(candidates, key=likeness, reverse=True)  # ties keep their order
    found, explained = [best], _explained(best, ds)
    for study in others:
        if study.axes[0] in ds.coords and _explained(study, ds) - explained:
            found.append(study)
            explained |= _explained(study, ds)
    return [_with_stored_metrics(study, ds) for study in found]


def study_of(ds: xr.Dataset) -> "Study":
    """Return the study that explains the most of some results."""
    return studies_of(ds)[0]


def variables_of(ds: xr.Dataset) -> list["Variable"]:
    """Return the rows of all the studies that some results come from."""
    return [row for study in studies_of(ds) for row in study.variables]
