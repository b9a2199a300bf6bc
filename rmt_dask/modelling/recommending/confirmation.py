"""Real fits under the validation of the search: of the pick, of a linear model, of a constant."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from ...datasets.report import listing
from ...linalg.arrays import Array
from ...readouts.held_out import HeldOut
from ..estimators import readout
from ..estimators.features import RandomFeatureRegressor
from ..estimators.kept_samples import KeptSamples
from ..estimators.tables import TablePipeline
from ..estimators.transformers import Preprocessor
from .validation import Fold, Validation

_MOST_ROWS, _MOST_ENTRIES = 200_000, 2**27  # of the samples that this process trains on
BLOCKS = 3  # into which later rows are cut for a standard error, since neighbours err alike
_OUTSIDE = 0.25  # share of the later rows past a column's range, from which it is reported

# A learner trains on X, Y and their groups, and returns its outputs for the other samples.
# If those are None, it leaves out each group of the training samples in turn.
Learner = Callable[[Array, Array, Array, Array | None], Array | HeldOut]


def in_blocks(rows: int) -> Array:
    """Number consecutive rows by block, since neighbours in time are not independent."""
    return np.arange(rows) * BLOCKS // rows


def _training(fold: Fold, p: int) -> slice:
    """Return the fold's training rows, or as many of them as this process can hold."""
    return slice(0, min(fold.size, _MOST_ROWS, max(_MOST_ENTRIES // fold.data_spec.width(p), 5000)))


def held_out(validation: Validation, p: int, learner: Learner) -> HeldOut:
    """Collect a learner's predictions for the samples that the validation holds out."""
    parts = []
    for number, fold in enumerate(validation.folds):
        train = _training(fold, p)
        X, Y = fold.rows(train, p)
        if validation.has_closed_form:
            found = learner(X, Y, fold.labels(train), None)
            assert isinstance(found, HeldOut)
            return found
        X_test, Y_test = fold.rows(fold.test, p)
        outputs = np.asarray(learner(X, Y, fold.labels(train), X_test))
        units = fold.labels(fold.test)
        if validation.method == "forward":
            units = number * BLOCKS + in_blocks(len(units))
        parts.append(HeldOut(Y_test, outputs, np.ones(len(units)), units))
    return HeldOut.joined(parts)


def network(pipeline: TablePipeline) -> Learner:
    """Return a learner that fits the pipeline's network.

    It regresses on encoded targets, so that a fold which lacks a class still has an output for it.
    """
    settings = {name: getattr(pipeline[-1], name) for name in RandomFeatureRegressor().get_params()}
    steps = [step for step in pipeline.steps[:-1] if step[0] != "encode"]

    def learn(X: Array, Y: Array, groups: Array, other: Array | None) -> Any:
        model = clone(TablePipeline([*steps, ("model", RandomFeatureRegressor(**settings))]))
        model._fit_groups(X, Y, groups if other is None else None)
        return model[-1]._calibration.held if other is None else model.predict(other)

    return learn


def linear(by_group: bool) -> Learner:
    """Return a learner of ridge regression on the standardised columns, with ``gamma="auto"``."""

    def learn(X: Array, Y: Array, groups: Array, other: Array | None) -> Any:
        scale = Preprocessor().fit(X).map_.inputs

        def solve(gamma: float | None, groups: Array | None) -> readout.RidgeReadout:
            new, p = KeptSamples.of(X, Y, np.ones(len(X)), groups), X.shape[1]
            seen = readout.added(None, new, scale, p, gamma)
            return readout.solve(seen, scale, p, gamma, intercept=True, centred=True)

        found = solve(None, groups if by_group else None)
        if other is not None:
            return scale(other) @ found.coefficients + found.intercept
        has_copies = not by_group and len(np.unique(groups)) < len(groups)
        return (solve(found.gamma, groups) if has_copies else found).held_out()

    return learn


def constant(X: Array, Y: Array, groups: Array, other: Array | None) -> Array | HeldOut:
    """Predict the mean of the training targets, as a learner."""
    if other is not None:
        return np.tile(Y.mean(axis=0), (len(other), 1))
    _, which, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(which, column) for column in Y.T])
    means_of_the_rest = (Y.sum(axis=0) - sums) / (len(Y) - sizes)[:, None]
    return HeldOut(Y, means_of_the_rest[which], np.ones(len(Y)), which)


def extrapolation(validation: Validation, p: int, names: list[str]) -> str:
    """Word a warning if the latest rows leave the range of earlier ones, as the next will too."""
    if validation.method != "forward":
        return ""
    fold = validation.folds[-1]
    past, later = (fold.rows(span, p)[0] for span in (_training(fold, p), fold.test))
    shares = ((later < past.min(axis=0)) | (later > past.max(axis=0))).mean(axis=0)
    if shares.max() < _OUTSIDE:
        return ""
    columns = [names[i] if names else f"column {i}" for i in np.flatnonzero(shares >= _OUTSIDE)]
    return (
        f"The future lies outside the training data: in up to {shares.max():.0%} of the latest "
        f"rows, {listing(columns)} left the range of all earlier ones. The model must extrapolate, "
        "so its real error may be far above the predicted one."
    )
