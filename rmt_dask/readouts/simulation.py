"""Compute one drawn network's errors, with all its features in memory."""

from collections.abc import Sequence

import numpy as np

from ..linalg.arrays import Array, Values, concatenated, host, predict, spans, squared_error
from ..linalg.precision import SINGLE, precision_of
from ..models.problem import Problem
from ..models.scoring import Score
from . import flow, ridge

PREDICTION_ENTRIES = 2**19  # of one batch of predictions
_LEAST_ROUNDED_RIDGE = 1e-8  # as a share of the trace of FᵀF/T, for four digits from float32
LEAST_BATCH = 8  # models that predict together, however many samples there are


def _batches(models: int, Y: Array) -> list[slice]:
    return spans(0, models, max(PREDICTION_ENTRIES // Y.size, LEAST_BATCH))


def _errors(problem: Problem, score: Score, beta: Array, F: Array, F_test: Array) -> Values:
    """Return the errors of each model in the (n, models, d) coefficients ``beta``."""
    (n, models, _), Y, Y_test = beta.shape, problem.Y, problem.Y_test
    each = [score(predict(F_test[:, :n], beta[:, s]), Y_test) for s in _batches(models, Y_test)]
    residuals = [squared_error(predict(F[:, :n], beta[:, s]), Y) for s in _batches(models, Y)]
    return concatenated(each) | {
        "train_mse": host(np.concatenate(residuals)) / len(Y),
        "squared_norm": host(np.einsum("ikd,ikd->k", beta, beta)),
    }


def _blank_unresolved(errors: Values, Y: Array, beta: Array, mean_squares: Array) -> None:
    """Put NaN where float32 features, of these mean squares, are too coarse for the errors."""
    cancelled = np.sum(Y**2) / len(Y)
    cancelled += host(np.einsum("i,ikd,ikd->k", mean_squares[: len(beta)], beta, beta))
    is_resolved = np.ones(len(cancelled), bool)
    for name in errors.keys() & {"train_mse", "test_mse"}:
        is_resolved &= SINGLE.resolves(errors[name].reshape(len(cancelled), -1).min(1), cancelled)
    for values in errors.values():
        values[~is_resolved] = np.nan


def _fine_enough(F: Array, mean_square: float, gamma: float) -> Array:
    """Return float32 features in double if γ is too small for their Gram matrix, but not for them.

    A Gram matrix squares the rounding's effect. To make the features again would cost far more.
    """
    least, most = _LEAST_ROUNDED_RIDGE * mean_square, SINGLE.gram_floor * mean_square
    return F.astype(np.float64) if least < gamma <= most and SINGLE.holds(mean_square) else F


def simulate(
    problems: Sequence[Problem],
    scores: Sequence[Score],
    F: Array,
    F_test: Array,
    gammas: Array,
    widths: Array,
    durations: Array | None = None,
) -> list[Values]:
    """Fit problems with the same inputs as the outputs of one model, and return their errors.

    Each gets ``train_mse``, ``squared_norm`` and the means of its score on the test set. Those
    begin with the axes of ``gammas``, which has a column for each width, and a row for each of any
    ``durations``.
    """
    precision, Y = precision_of(F), np.hstack([problem.Y for problem in problems])
    results: list[Values] = [{} for _ in problems]
    squares = None if precision.is_double else np.einsum("ij,ij->j", F, F, dtype=float) / len(F)
    outputs = spans(0, Y.shape[1], problems[0].Y.shape[1])
    fitted, penalties = F, gammas * len(F)
    if squares is not None:
        least = flow.like_a_ridge(penalties.min(axis=1), durations).min()
        fitted = _fine_enough(F, squares.sum(), least / len(F))
    for i, j, coefficients in ridge.ridge_paths(fitted, Y, penalties, widths, durations):
        for problem, score, own, result in zip(problems, scores, outputs, results, strict=True):
            beta = coefficients[:, :, own]
            errors = _errors(problem, score, beta, F, F_test)
            if squares is not None:
                _blank_unresolved(errors, problem.Y, beta, squares)
            for name, values in errors.items():
                if name not in result:
                    result[name] = np.full((*gammas.shape, *values.shape[1:]), np.nan)
                result[name][i, j] = values
    return results
