"""How a run ends: its cells as a Dataset, a warning of any doubt, and an error for any failure."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from ...cautions import caution
from ...store.buffer import Buffer
from ...store.writer import REASONS
from .. import doubt, estimates, schema
from ..specification import Specification

_LISTED = 5  # failures in a message


class SweepError(RuntimeError):
    """Some cells of a sweep failed. The others are finished, and stored if there is a store.

    Parameters
    ----------
    failures : sequence of str
        For each part that failed, where it is and why.
    results : xarray.Dataset
        All the requested cells, with NaN in the failed ones. From a lazy dataset, only the
        cells of the block that failed.
    """

    def __init__(self, failures: Sequence[str], results: xr.Dataset) -> None:
        more = f"\n  and {len(failures) - _LISTED} more" if len(failures) > _LISTED else ""
        super().__init__(
            f"{len(failures)} parts of the sweep failed. The other cells are finished, and a "
            "rerun tries the failed ones again.\n  " + "\n  ".join(failures[:_LISTED]) + more
        )
        self.failures, self.results = list(failures), results

    def __reduce__(self) -> tuple[Any, ...]:
        return SweepError, (self.failures, self.results)


def results(
    spec: Specification, buffer: Buffer, failures: Sequence[str], attrs: Mapping[str, Any]
) -> xr.Dataset:
    """Return the requested cells of a buffer, which is of no further use."""
    for name, field in buffer.schema.fields.items():
        buffer.arrays[name][~spec.requested(field.cell_dims)] = field.fill
    notes = {key: note for key, note in buffer.stored_attrs.items() if key in estimates.NOTES}
    attrs = {**buffer.schema.attrs, **notes, **attrs, "failures": list(failures[-REASONS:])}
    return schema.dataset(buffer.schema, buffer.filled_arrays(), attrs)


def warn_of_inaccuracy(spec: Specification, ds: xr.Dataset) -> None:
    """Warn of the cells whose seeds ran out before they were as accurate as asked."""
    assert spec.accuracy is not None
    name = spec.accuracy.answers[0].name
    is_met = spec.accuracy.is_met(ds[name].values, ds[f"{name}_uncertainty"].values)
    marks = ds[name].notnull() & ~is_met
    if marks.any():
        caution(
            f"{int(marks.sum()):,} of {marks.size:,} cells are less accurate than asked after "
            f"max_seeds={spec.accuracy.max_seeds}: {doubt.places(spec.study, marks)}.\n"
            f"{name}_uncertainty says by how much. Raise max_seeds or, near n = T, where the mean "
            "over W may not exist, raise gamma."
        )


def concluded(spec: Specification, ds: xr.Dataset, failures: Sequence[str]) -> xr.Dataset:
    """Warn and raise as the user is promised, or else return what they asked for."""
    if spec.accuracy is None:
        doubt.warn_of(spec.study, doubt.judge(spec.study, ds)[0])
    elif spec.answers and not failures:
        warn_of_inaccuracy(spec, ds)
    ds = ds.drop_vars(spec.hidden, errors="ignore")
    if failures:
        raise SweepError(failures, ds)
    return ds
