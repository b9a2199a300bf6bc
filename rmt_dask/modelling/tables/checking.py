"""Check a model's promise on rows that play no part in it, as ``fit --test-size`` does."""

from typing import Any

import numpy as np
from distributed import Client

from ...datasets.sources.sampling import nearest_cut, test_count
from ...linalg.arrays import Array
from ..recommending.confirmation import in_blocks
from .draws import Draw
from .fitting import fit_table
from .judging import folds, metrics
from .learning.models import Settings
from .preparing import LEAST_ROWS, PreparedTable


def rows_to_test(table: PreparedTable, test_size: float) -> int:
    """Turn a share or a count into a count that leaves enough rows to train on."""
    return test_count(test_size, len(table.samples.Y), LEAST_ROWS)


def _split(table: PreparedTable, count: int, *, is_forward: bool) -> folds.Fold:
    """Set about ``count`` rows aside: the latest, or else whole units."""
    units = np.unique(table.samples.units, return_inverse=True)[1]
    places: Array = Draw.TEST_SET.generator(0).permutation(len(units))[units]
    if table.timeline and is_forward:
        places = table.timeline.ranks
    order = np.argsort(places, kind="stable")
    train, test = np.split(order, [nearest_cut(places[order], len(order) - count)])
    return folds.Fold(train, test, in_blocks(len(test)) if is_forward else units[test])


def tested(
    table: PreparedTable,
    settings: Settings,
    enough: int,
    client: Client | None,
    *,
    count: int,
    is_forward: bool,
) -> dict[str, Any]:
    """Fit without about ``count`` rows, and return their number as ``rows``, with their scores."""
    train, test, units = _split(table, count, is_forward=is_forward)
    if len(test) < 2 or len(np.unique(table.samples.units[train])) < 2:
        return {"rows": 0}
    fitted, _ = fit_table(table.take(train), settings, enough, client, progress=False)
    values, Y, has_classes = (
        table.samples.values[test],
        table.samples.Y[test],
        table.samples.has_classes,
    )
    found = metrics.measure(Y, fitted.predictions(values), units, has_classes=has_classes)
    return {"rows": len(test), **found._asdict()}
