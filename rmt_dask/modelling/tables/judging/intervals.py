"""An interval for each row: normalised conformal prediction, on one target's held-out misses.

A small ridge regression learns the usual size of a miss from the prediction and the inputs. Each
held-out miss is divided by the size that the other rows expect of it. A new row's half-width is
its own size, times a quantile of those ratios among rows with a similar prediction.
"""

from typing import NamedTuple

import numpy as np

from ....linalg.arrays import Array
from ....readouts import held_out, in_blocks
from ....readouts.held_out import HeldOut
from ...recommending.scores import stderr_of_mean

# So many independent rows are needed for each ramp of the prediction, and for each local quantile.
_ROWS_FOR_A_RAMP, _ROWS_FOR_A_QUANTILE = 60, 300
_MOST_RAMPS = _MOST_QUANTILES = 8
_RAMP_HEIGHT = 5.0  # beside standardised inputs, so that the ridge holds the ramps back less
_SMALL_MISS = 0.2  # share of the median miss that is added to all, since log 0 is endless
_LARGE_MISS = 6.0  # times its expected size, from which a miss is an outlier and counts no more
_ITERATIONS = 2
_EXTREME = 0.005  # share of the rows, at each end, whose sizes are cut back


def _features(knots: Array, predictions: Array, inputs: Array) -> Array:
    ramps = (predictions[:, None].clip(knots[:-1], knots[1:]) - knots[:-1]) / np.diff(knots)
    return np.hstack([_RAMP_HEIGHT * ramps, inputs, abs(inputs)])


class Widths(NamedTuple):
    """This gives the half-widths of one target's intervals."""

    knots: Array  # of the prediction's ramps
    coefficients: Array  # of the logarithm of the size, and last its intercept
    bounds: Array  # the least and the greatest such logarithm among the held-out rows
    predictions: Array  # of the held-out rows, ascending
    ratios: Array  # their misses over their sizes
    independent: Array  # how many of those rows count as independent

    @property
    def inputs(self) -> int:
        """Return how many of the inputs the size depends on."""
        return (len(self.coefficients) - len(self.knots)) // 2

    def _factors(self, predictions: Array, coverage: float) -> Array | float:
        """Return the quantile of the ratios near each prediction."""

        def quantile(ratios: Array) -> float:
            # All parts together set the coverage, so the allowance for few rows is the whole's.
            weights, count = np.ones(len(ratios)), int(self.independent)
            return float(held_out.half_widths(ratios[:, None], weights, count, coverage)[0])

        parts = int(np.clip(self.independent // _ROWS_FOR_A_QUANTILE, 1, _MOST_QUANTILES))
        quantiles = [quantile(some) for some in np.array_split(self.ratios, parts)]
        if np.isinf(quantiles).any():  # The parts are too small for this coverage.
            return quantile(self.ratios)
        middles = [np.median(some) for some in np.array_split(self.predictions, parts)]
        return np.interp(predictions, middles, quantiles)

    def __call__(self, predictions: Array, inputs: Array, coverage: float) -> Array:
        features = _features(self.knots, predictions, inputs[:, : self.inputs])
        logs = _applied(self.coefficients, features)
        return np.asarray(np.exp(logs.clip(*self.bounds)) * self._factors(predictions, coverage))


def _regression(features: Array, logs: Array) -> Array:
    found = in_blocks.fit(
        lambda rows: features[rows].copy(), features.shape[1], logs[:, None], None
    )
    return np.concatenate([found.coefficients[:, 0], found.intercept])


def _applied(coefficients: Array, features: Array) -> Array:
    return np.asarray(features @ coefficients[:-1] + coefficients[-1])


def _noisy_log_sizes(features: Array, misses: Array) -> Array:
    """Return for each row a noisy reading of the logarithm of its mean miss.

    The logarithm of the miss itself is a poor one, since misses near 0 sway it. So that only starts
    the iteration of a gamma regression, whose working response this is.
    """
    small = _SMALL_MISS * (np.median(misses) or misses.mean()) or 1
    logs = np.log(misses + small)
    for _ in range(_ITERATIONS):
        fitted = _applied(_regression(features, logs), features)
        logs = fitted + ((misses + small / 10) / np.exp(fitted)).clip(max=_LARGE_MISS) - 1
    return np.asarray(logs)


def _log_sizes(features: Array, logs: Array, units: Array, parts: Array) -> tuple[Array, Array]:
    """Return the regression's coefficients, and each row's value as the other parts predict it.

    Both are 0, for one width throughout, unless the regression clearly does better than that.
    """
    expected, gains = np.zeros(len(logs)), np.zeros(len(logs))
    for part in np.unique(parts) if parts.any() else ():
        held = parts == part
        expected[held] = _applied(_regression(features[~held], logs[~held]), features[held])
        gains[held] = (logs[held] - logs[~held].mean()) ** 2 - (logs[held] - expected[held]) ** 2
    if gains.mean() <= stderr_of_mean(gains, units):
        return np.zeros(features.shape[1] + 1), 0 * expected
    return _regression(features, logs), expected


def _independent_rows(y: Array, predictions: Array, units: Array) -> int:
    """Count fewer rows than there are, as far as a unit's misses share a size or a direction."""
    held = HeldOut(y[:, None], predictions[:, None], np.ones(len(y)), units)
    by_size, stderr = held_out.effective_count(held), stderr_of_mean(y - predictions, units)
    by_direction = np.var(y - predictions) / stderr**2 if stderr else by_size
    return int(np.clip(by_direction, len(np.unique(units)), by_size))


def fit_widths(y: Array, predictions: Array, units: Array, parts: Array, inputs: Array) -> Widths:
    """Learn the widths from held-out ``predictions`` of y, whose rows have these ``inputs``.

    ``parts`` numbers sets of whole units, each of which is judged by the others.
    """
    misses, rows = abs(y - predictions), len(y)
    independent = _independent_rows(y, predictions, units)
    ramps = int(np.clip(independent // _ROWS_FOR_A_RAMP, 1, _MOST_RAMPS))
    knots = np.unique(np.quantile(predictions, np.linspace(0, 1, ramps + 1)))
    # Inputs would learn the misses of the few groups or periods that there are, and no pattern.
    takes_inputs = 2 * len(np.unique(units)) > rows > _ROWS_FOR_A_RAMP
    features = _features(knots, predictions, inputs if takes_inputs else inputs[:, :0])
    coefficients, expected = _log_sizes(features, _noisy_log_sizes(features, misses), units, parts)
    bounds = np.quantile(expected, [_EXTREME, 1 - _EXTREME])
    ratios, order = misses / np.exp(expected.clip(*bounds)), np.argsort(predictions, kind="stable")
    return Widths(
        knots, coefficients, bounds, predictions[order], ratios[order], np.array(independent)
    )
