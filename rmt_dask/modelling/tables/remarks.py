"""What the reader of a report must know, beyond its numbers."""

from collections.abc import Iterator

import numpy as np

from ... import checks
from ...datasets.report import listing
from ...linalg.arrays import Array
from ...models.problem import class_codes
from .judging.validation import Outcome, Validated
from .preparing import PreparedTable

_GIVEN_AWAY = 1e-4  # share of the target's variance that is left, below which it is suspect
_NEEDED = 10  # times what is left, that a column must account for to be named for that
_MANY_ROWS = 100  # from which it is suspect too that no class is missed
_MOST_OF_IT = 0.95  # of the variance, by which the columns that give a class away are named
_OUTSIDE = 0.25  # share of the latest rows past a column's range, from which it is reported


def _given_away(table: PreparedTable, outcome: Outcome, variances: Array) -> Iterator[str]:
    """Name the columns from which a target follows all but exactly, as it does in a leak."""
    names, Y = np.array(table.report.features, object), outcome.Y
    suspects = []
    if table.classes is None:
        for own, left, y in zip(variances.T, outcome.squared_errors.mean(axis=0), Y.T, strict=True):
            if left < _GIVEN_AWAY * y.var():
                suspects.append(names[own > _NEEDED * left + 1e-12 * y.var()])
    elif len(Y) >= _MANY_ROWS and (outcome.predictions.argmax(axis=1) == class_codes(Y)).all():
        totals = np.sort(variances.sum(axis=1))[::-1]
        count = 1 + np.searchsorted(totals.cumsum(), _MOST_OF_IT * totals.sum())
        suspects.append(names[np.argsort(-variances.sum(axis=1))[:count]])
    for some in suspects:
        if len(some):
            yield (
                f"The target follows almost exactly from {listing(some)}. If any of that is "
                f"unknown when you predict, leave it out with {checks.argument('exclude')}."
            )


def _never_predicted(table: PreparedTable, outcome: Outcome) -> Iterator[str]:
    if table.classes is None:
        return
    predicted = outcome.predictions.argmax(axis=1)
    never = np.setdiff1d(class_codes(outcome.Y), predicted)
    if len(never):
        yield (
            f"The class {listing(map(repr, table.classes[never].tolist()))} is never predicted, "
            "since another is always likelier. Rank the rows by its probability instead."
        )


def _extrapolation(table: PreparedTable, outcome: Outcome) -> Iterator[str]:
    """Say if the latest rows leave the range of earlier ones, as the next will too."""
    samples, timeline = table.samples, table.timeline
    assert timeline is not None
    latest = outcome.trial.rows[outcome.trial.folds == 0]
    past, later = (
        samples.values[timeline.ranks < timeline.ranks[latest].min()],
        samples.values[latest],
    )
    is_outside = (later < np.fmin.reduce(past)) | (later > np.fmax.reduce(past))
    outside = (is_outside.mean(axis=0) >= _OUTSIDE) & (samples.layout.levels == 0)
    names = [table.report.features[owner] for owner in np.unique(samples.layout.owners[outside])]
    names = [name for name in names if name != timeline.name]
    if names:
        yield (
            f"The future lies outside the training data: in the latest rows, {listing(names)} left "
            "the range of all earlier ones. The real error may be far above the expected one."
        )


def remarks(table: PreparedTable, validated: Validated, variances: Array) -> Iterator[str]:
    """Yield the notes of a report."""
    outcome, timeline = validated.outcome, table.timeline
    if validated.method == "forward":
        if timeline and not timeline.is_given:
            yield (
                "The rows depend on their time, so validation went forward. If you will predict "
                f"among these times and not after them, use {checks.argument('order', 'none')}."
            )
        yield from _extrapolation(table, outcome)
    yield from _given_away(table, outcome, variances)
    yield from _never_predicted(table, outcome)
    copies = len(table.samples.units) - len(np.unique(table.samples.units))
    if copies and not table.groups and validated.method != "forward":
        yield f"Rows that repeat another's inputs: {copies:,}. They were left out together."
