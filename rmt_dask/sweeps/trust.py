"""How far off the theory may be in a cell, and so where it may stand as the answer.

Each term below is one standard deviation, as a share of the error. Their factors were fitted to
simulations, as docs/answers.md describes, and tests/benchmarks/answers.py holds them to others.
"""

import xarray as xr

from .answers import ABSENT, Estimate, Values

_MOST_DEVIATION = 0.025  # up to which the theory is trusted, so that twice it stays within 5%
_USUAL_CORRECTION = 0.8  # times the dispersion, for an estimate, which has no correction
_MOST_ODDS = 1e3  # of the variance to the bias, which may be zero
_TINY = 1e-300
MOST_FEEDBACK_GAIN = 0.6


def _deviation(values: Values) -> xr.Variable:
    """Return that of the corrected MSE. Every term vanishes as the network grows."""
    theory, dispersion = (values.get(name, ABSENT) for name in ("test_mse_theory", "dispersion"))
    correction = abs(values.get("test_mse_correction", ABSENT)) / theory.clip(_TINY)
    correction = correction.fillna(_USUAL_CORRECTION * dispersion)
    # The mean leverage is δ/(1 + δ). Leverages that spread far beyond it have a heavy tail, which
    # the correction's few columns may not reach.
    tail = dispersion + dispersion / values.get("delta", ABSENT).clip(_TINY).fillna(1)
    # Towards the interpolation peak the variance takes over, and magnifies every flaw.
    variance = values.get("test_variance_theory", ABSENT)
    odds = variance / (theory - variance).clip(variance / _MOST_ODDS + _TINY)
    terms = (
        0.015 * dispersion**0.5,
        0.28 * correction,
        0.1 * tail**2 * dispersion,
        0.07 * odds * dispersion**2,
    )
    squares: xr.Variable = sum(term**2 for term in terms)  # type: ignore[assignment]
    return squares**0.5


def _if_trusted(value: xr.Variable, uncertainty: xr.Variable, deviation: xr.Variable) -> Estimate:
    is_trusted = deviation <= _MOST_DEVIATION
    return Estimate(value.where(is_trusted), uncertainty.where(is_trusted))


def _mse(values: Values, deviation: xr.Variable) -> Estimate:
    correction, stderr = (
        values.get(name, ABSENT).fillna(0)
        for name in ("test_mse_correction", "test_mse_theory_stderr")
    )
    value = values.get("test_mse_theory", ABSENT) + correction
    return _if_trusted(value, ((deviation * value) ** 2 + stderr**2) ** 0.5, deviation)


def _error_rate(values: Values, deviation: xr.Variable) -> Estimate:
    """It has no correction, and a small rate rests on a few samples near the boundary."""
    rate = values.get("misclassification_theory", ABSENT)
    noise = values.get("test_mse_theory_stderr", ABSENT) / values.get("test_mse_theory", ABSENT)
    share = (deviation**2 + noise.fillna(0) ** 2) ** 0.5
    return _if_trusted(rate, (0.0005**2 + 0.65**2 * share**2 * rate) ** 0.5, deviation)


def corrected_mse(values: Values) -> Estimate:
    return _mse(values, _deviation(values))


def error_rate(values: Values) -> Estimate:
    return _error_rate(values, _deviation(values))


def reservoir_mse(values: Values) -> Estimate:
    """The theory leaves the feedback out, and ``feedback_shift`` is a generous guess of that."""
    feedback = 0.28 * values.get("feedback_shift", ABSENT)
    feedback = feedback.where(values.get("feedback_gain", ABSENT) <= MOST_FEEDBACK_GAIN)
    return _mse(values, (_deviation(values) ** 2 + feedback**2) ** 0.5)


def _deviation_of_a_loss(values: Values) -> xr.Variable:
    """Another loss has no correction, so its dispersion must tell all."""
    return 0.25 * values.get("dispersion", ABSENT)


def other_loss(values: Values) -> Estimate:
    value, deviation = values.get("test_loss_theory", ABSENT), _deviation_of_a_loss(values)
    return _if_trusted(value, deviation * value, deviation)


def error_rate_of_a_loss(values: Values) -> Estimate:
    return _error_rate(values, _deviation_of_a_loss(values))
