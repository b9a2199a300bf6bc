"""Find out how hard new rows are: random ones, later ones, and those of a new category."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ....linalg.arrays import Array
from ....models.problem import class_codes
from ...recommending.scores import Scores, stderr_of_mean
from ..learning.models import Models
from ..learning.tuning import Choice
from ..preparing import PreparedTable, Timeline
from ..samples import Samples, comes_in_runs
from . import folds, metrics
from .calibration import Trial, honest_predictions
from .running import Trainer

_FEW_ROWS = 500  # up to which folds are cheap, and the rows that they lack are missed most
_FOLDS, _FOLDS_OF_FEW_ROWS, _CATEGORY_FOLDS = 5, 10, 4
_TIME_BLOCKS = 20  # that training takes as its units, when neighbours in time are alike
_HARDER = 1.15  # times the MSE of random rows, if that is also beyond two standard errors
# From so many categories on, a column is likely to get new ones. With few rows, that starts sooner.
_MANY_CATEGORIES, _MANY_IN_FEW_ROWS = 10, 5
_BAD_LUCK = 1e-3  # the chance that independent rows seem to drift
_EXACT = 1e-10  # share of the variance
_MOST_TRIED = 2  # of such columns


@dataclass(frozen=True)
class Outcome:
    """This is a trial, with its honest predictions for these samples."""

    samples: Samples
    trial: Trial
    predictions: Array

    @classmethod
    def of(cls, samples: Samples, trial: Trial, *, only_linear: bool = False) -> "Outcome":
        return cls(samples, trial, honest_predictions(samples, trial, only_linear=only_linear))

    @property
    def Y(self) -> Array:
        return np.asarray(self.samples.Y[self.trial.rows])

    @property
    def misses(self) -> Array:
        """Return them for each row and output."""
        has_classes = self.samples.has_classes
        outputs = metrics.as_outputs(self.predictions) if has_classes else self.predictions
        return np.asarray(outputs - self.Y)

    @property
    def squared_errors(self) -> Array:
        return self.misses**2

    @property
    def _rounding(self) -> float:
        """Return the MSE up to which a fit is exact."""
        return float(_EXACT * self.Y.var(axis=0).min())

    def scores(self) -> Scores:
        units, has_classes = self.trial.units, self.samples.has_classes
        return metrics.measure(self.Y, self.predictions, units, has_classes=has_classes)

    def misses_by(self, periods: Array) -> bool:
        """Tell whether some output's misses have a level of their own in each of these periods."""
        _, which, sizes = np.unique(
            periods[self.trial.rows], return_inverse=True, return_counts=True
        )
        rows, count = len(which), len(sizes)
        if count < 2 or rows < 2 * count:
            return False
        # This is the share of the variance that the periods would seem to explain by bad luck.
        chance = special.betaincinv((count - 1) / 2, (rows - count) / 2, 1 - _BAD_LUCK)
        for misses in (self.misses - self.misses.mean(axis=0)).T:
            explained = np.sum(np.bincount(which, misses) ** 2 / sizes)
            if explained > max(chance, 1 - 1 / _HARDER) * (misses @ misses) + rows * self._rounding:
                return True
        return False

    def is_harder_than(self, other: "Outcome") -> bool:
        """Tell whether some output's errors are clearly greater, on the rows that both predict."""
        rows, own, others = np.intersect1d(self.trial.rows, other.trial.rows, return_indices=True)
        if len(rows) < 2:
            return False
        errors, usual = self.squared_errors[own], other.squared_errors[others]
        if self.samples.has_classes:
            errors, usual = errors.sum(axis=1, keepdims=True), usual.sum(axis=1, keepdims=True)
        return any(
            first.mean() > _HARDER * second.mean() + self._rounding
            and np.mean(first - second) > 2 * stderr_of_mean(first - second, rows)
            for first, second in zip(errors.T, usual.T, strict=True)
        )


class Validated(NamedTuple):
    """This is the model of all the rows, with the outcome that stands for its new rows."""

    models: Models
    choice: Choice | None
    outcome: Outcome
    method: str
    samples: Samples  # as training took them, which may be in blocks of time
    # If the model is for later rows and their time is an input: the model for all other rows.
    earlier: "Validated | None" = None


def strata(samples: Samples) -> Array:
    """Return what each fold should have its share of: the classes, if there are any."""
    return class_codes(samples.Y) if samples.has_classes else np.zeros(len(samples.Y))


def _in_time_blocks(samples: Samples, timeline: Timeline) -> Samples:
    earlier = np.searchsorted(np.sort(timeline.ranks), timeline.ranks)
    return samples._replace(units=earlier * _TIME_BLOCKS // len(earlier), is_ordered=True)


def validate(table: PreparedTable, trainer: Trainer, enough: int, seed: int) -> Validated:
    """Train on all rows, and validate on about ``enough``: forward, if their time matters."""
    samples, timeline = table.samples, table.timeline
    count = _FOLDS_OF_FEW_ROWS if len(samples.Y) <= _FEW_ROWS else _FOLDS
    random_folds = folds.of_units(samples.units, strata(samples), count, enough, seed)
    method = "cross-validation" if len(random_folds) > 1 else "hold-out"
    method = "leave-group-out" if table.groups else method
    if timeline is None or timeline.is_coarse or not np.ptp(timeline.ranks):
        final, trial = trainer.on_all_rows(samples), trainer.on_folds(samples, random_folds)
        return Validated(*final(), Outcome.of(samples, trial()), method, samples)
    in_periods, earlier = _in_time_blocks(samples, timeline), None
    later = trainer.on_folds(in_periods, folds.forward(timeline.ranks))
    if not timeline.is_given:
        random = Outcome.of(samples, trainer.on_folds(samples, random_folds)())
        drifts = random.misses_by(in_periods.units)
        if not (drifts or Outcome.of(samples, later()).is_harder_than(random)):
            return Validated(*trainer.on_all_rows(samples)(), random, method, samples)
    final = trainer.on_all_rows(in_periods)
    if not timeline.is_given and timeline.name in table.report.features:
        earlier = Validated(*trainer.on_all_rows(samples)(), random, method, samples)
    return Validated(*final(), Outcome.of(samples, later()), "forward", in_periods, earlier)


def _keys_to_try(table: PreparedTable, usual: Outcome, variances: Array) -> list[int]:
    """Return the columns of the values in which a new value is likely, and would matter most.

    Those have many categories, or numbers that come in runs. Not to know a column that accounts for
    little beside the MSE could hardly make a row harder.
    """
    samples, (owners, levels) = table.samples, table.samples.layout
    errors = usual.squared_errors.mean(axis=0).clip(np.finfo(float).tiny)
    stakes = np.max(variances / errors, axis=1)[owners]
    many = _MANY_IN_FEW_ROWS if len(samples.Y) <= _FEW_ROWS else _MANY_CATEGORIES
    weights = np.where(levels >= many, stakes, 0)
    time_column = table.timeline and table.timeline.name
    in_runs = [
        first
        for first, column in zip(samples.layout.firsts, table.encoding.columns, strict=True)
        if column.kind == "number"
        and column.name != time_column
        and comes_in_runs(samples.values[:, first])
    ]
    if in_runs and not weights.any():  # They describe the same subjects, so one stands for all.
        finest = max(in_runs, key=lambda column: len(np.unique(samples.values[:, column])))
        weights[finest] = stakes[in_runs].sum()
    return [int(i) for i in np.argsort(-weights)[:_MOST_TRIED] if weights[i] > _HARDER - 1]


def harder_rows(
    table: PreparedTable,
    trainer: Trainer,
    usual: Validated,
    variances: Array,
    enough: int,
    seed: int,
) -> dict[int, Outcome]:
    """Return the outcome for each of the encoding's columns in which a new value is harder."""
    samples, timeline, trials = table.samples, table.timeline, dict[int, Callable[[], Trial]]()
    for column in _keys_to_try(table, usual.outcome, variances):
        keys = samples.values[:, column]
        if len(np.unique(keys)) > 1:
            by_key = folds.of_units(keys, np.zeros(len(keys)), _CATEGORY_FOLDS, enough, seed)
            trials[samples.layout.owners[column]] = trainer.on_folds(usual.samples, by_key)
    if timeline and timeline.is_coarse and np.ptp(timeline.ranks):
        position = table.report.features.index(str(timeline.name))
        trials[position] = trainer.on_folds(samples, folds.forward(timeline.ranks))
    outcomes = {int(column): Outcome.of(samples, trial()) for column, trial in trials.items()}
    return {column: one for column, one in outcomes.items() if one.is_harder_than(usual.outcome)}
