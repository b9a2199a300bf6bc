"""Held-out predictions in a user's terms, with standard errors that respect dependent rows."""

from typing import NamedTuple

import numpy as np

from ...linalg.arrays import Array
from ...models.problem import class_codes
from ...readouts.held_out import HeldOut

_ROUNDING = 1e-14


class Scores(NamedTuple):
    """Holds the MSE and the metrics that users read, with their standard errors."""

    error: float  # the MSE
    error_stderr: float
    metrics: dict[str, float]
    metrics_stderr: dict[str, float]


def rounding_error(Y: Array) -> float:
    """Return the MSE or variance up to which only the targets' rounding shows."""
    return float(_ROUNDING**2 * np.mean(np.sum(Y**2, axis=1)))


def stderr_of_mean(values: Array, units: Array) -> float:
    """Return the standard error of a mean, in which only different ``units`` are independent."""
    sums = np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    count = len(sums)
    return float(np.sqrt(count / (count - 1) * sums @ sums) / len(values)) if count > 1 else np.inf


def _least_stderr(hits: Array, counts: Array) -> float:
    """Return the standard error of a mean of rates, were all the samples independent.

    Each rate gets one more hit and one more miss, since a perfect score is not a certain one.
    """
    rates = (hits + 1) / (counts + 2)
    return float(np.sqrt(np.sum(rates * (1 - rates) / (counts + 2))) / len(counts))


def _of_classes(held: HeldOut) -> dict[str, tuple[float, float]]:
    """Return the accuracy and the balanced accuracy, each with its standard error."""
    right = class_codes(held.outputs) == class_codes(held.Y)
    _, truth, counts = np.unique(class_codes(held.Y), return_inverse=True, return_counts=True)
    hits = np.bincount(truth, right)
    influence = (right - (hits / counts)[truth]) * len(truth) / counts[truth] / len(counts)
    overall = _least_stderr(hits.sum(keepdims=True), counts.sum(keepdims=True))
    return {
        "accuracy": (float(right.mean()), max(stderr_of_mean(1.0 * right, held.units), overall)),
        "balanced_accuracy": (
            float(np.mean(hits / counts)),
            max(stderr_of_mean(influence, held.units), _least_stderr(hits, counts)),
        ),
    }


def scores(held: HeldOut, classes: bool, error: float | None = None) -> Scores:
    """Score held-out predictions. If ``error`` is given, it stands in for their own MSE.

    R² is 1 − MSE/variance, with the variance of these targets, as in scikit-learn.
    """
    squares = held.squared_errors
    error, stderr = held.mse if error is None else error, stderr_of_mean(squares, held.units)
    if classes:
        found = _of_classes(held)
    else:
        spread = np.sum((held.Y - held.Y.mean(axis=0)) ** 2, axis=1)
        variance = float(spread.mean()) if spread.mean() > rounding_error(held.Y) else np.nan
        rmse = float(np.sqrt(error))
        found = {
            "rmse": (rmse, stderr / (2 * rmse) if rmse else 0.0),
            "r2": (
                1 - error / variance,
                stderr_of_mean(squares - error / variance * spread, held.units) / variance,
            ),
        }
    return Scores(
        error=error,
        error_stderr=stderr,
        metrics={name: value for name, (value, _) in found.items()},
        metrics_stderr={name: uncertainty for name, (_, uncertainty) in found.items()},
    )
