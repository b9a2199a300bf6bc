"""What the reader of a report must know, beyond its numbers."""

from collections.abc import Iterator

import numpy as np

from ... import checks
from ...datasets.report import listing
from ...datasets.tables import roles
from ...linalg.arrays import Array
from ...models.problem import class_codes
from .judging.validation import Outcome, Validated
from .preparing import PreparedTable

_GIVEN_AWAY = 1e-4  # share of the target's variance that is left, below which it is suspect
_NEEDED = 10  # times what is left, that a column must account for to be named for that
_MANY_ROWS = 100  # from which it is suspect too that no class is missed
_MOST_OF_IT = 0.95  # of the variance, by which the columns that give a class away are named
_WILD, _ROWS_FOR_A_WILD_VALUE = 0.9, 30  # one value's share of all squared deviations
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


def _of_time(table: PreparedTable, validated: Validated) -> Iterator[str]:
    """Say what forward validation means for the user."""
    timeline, outcome = table.timeline, validated.outcome
    assert timeline is not None
    went_forward = "The rows depend on their time, so validation went forward."
    if validated.earlier:
        name, value = next(iter(validated.earlier.outcome.scores().metrics.items()))
        name = "RMSE" if name == "rmse" else name
        yield (
            f"{went_forward} Rows whose {listing([str(timeline.name)])} is no later than the last "
            f"have a model of their own, with an {name} of {value:.4g}."
        )
    elif not timeline.is_given:
        yield (
            f"{went_forward} If you will predict among these times and not after them, use "
            f"{checks.argument('order', 'none')}."
        )
    elif timeline.name not in table.report.features:
        is_one_sided = outcome.misses.mean(axis=0) ** 2 > outcome.misses.var(axis=0)
        if is_one_sided.any():
            yield (
                "Later rows are mostly missed on one side, as in a trend. To make their time an "
                f"input, use {checks.argument('keep', timeline.name)}."
            )
    yield from _extrapolation(table, outcome)


def _of_targets(table: PreparedTable, outcome: Outcome) -> Iterator[str]:
    """Name a value that outweighs all others, and give several targets each their own error."""
    Y = table.samples.Y
    names = table.report.targets or [f"y[{index}]" for index in range(Y.shape[1])]
    for name, y in zip(names, Y.T, strict=True):
        squares = (y - np.median(y)) ** 2
        if len(y) >= _ROWS_FOR_A_WILD_VALUE and squares.max() > _WILD * squares.sum():
            yield (
                f"One value of {listing([name])}, {y[squares.argmax()]:g}, outweighs all the "
                "others together. If it is an error or stands for a gap, leave that cell empty."
            )
    if len(names) > 1:
        each = zip(names, np.sqrt(outcome.squared_errors.mean(axis=0)), strict=True)
        errors = listing(f"{name} {error:.4g}" for name, error in each)
        yield f"The RMSE above is that of all targets together. Each has: {errors}."


def _sorted_with_the_target(table: PreparedTable) -> Iterator[str]:
    """Name the columns that rise with every row of a table that is sorted by its target."""
    values, firsts = table.samples.values, table.samples.layout.firsts
    if len(values) < _MANY_ROWS or not roles.is_sorted(table.samples.Y[:, 0]):
        return
    names = [
        column.name
        for first, column in zip(firsts, table.encoding.columns, strict=True)
        if column.kind == "number" and (np.diff(values[:, first]) > 0).all()
    ]
    if names:
        yield (
            f"The table is sorted by its target and by {listing(names)} alike. If that was handed "
            f"out after the sorting, leave it out with {checks.argument('exclude')}."
        )


def remarks(
    table: PreparedTable, validated: Validated, variances: Array, *, beats_constant: bool
) -> Iterator[str]:
    """Yield the notes of a report."""
    outcome = validated.outcome
    if validated.method == "forward":
        yield from _of_time(table, validated)
    if table.classes is None:
        yield from _of_targets(table, outcome)
    yield from list(_given_away(table, outcome, variances)) or _sorted_with_the_target(table)
    yield from _never_predicted(table, outcome)
    copies = len(table.samples.units) - len(np.unique(table.samples.units))
    if copies and not table.groups and validated.method != "forward":
        yield f"Rows that repeat another's inputs: {copies:,}. They were left out together."
    if not beats_constant:
        yield "The model does not beat the constant predictor by more than chance."
        if table.report.identifiers:
            yield (
                f"It lacks {listing(table.report.identifiers)}, which seemed to identify the rows. "
                f"If that is a measurement, name it in {checks.argument('keep')}."
            )
