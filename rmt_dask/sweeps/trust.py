"""How far off the theory may be in a cell, and so where it may stand as the answer.

Each term below is one standard deviation, as a share of the error. Their factors were fitted to
1,560 simulated cases, and are no theorem. tests/benchmarks/answers.py checks those of the MSE and
of its error rate on other data.
"""

import numpy as np

from ..store.grid import Array
from .answers import Estimate, Known

_MOST_DEVIATION = 0.025  # up to which the theory is trusted, so that twice it stays within 5%
_MOST_OF_A_RATE = 0.015  # the greatest standard deviation of a trusted error rate
_USUAL_CORRECTION = 0.8  # times the dispersion, for an estimate, which has no correction
_MOST_ODDS = 1e3  # of the variance to the bias, which may be zero
_TINY = 1e-300
MOST_FEEDBACK_GAIN = 0.6


def _deviation(known: Known) -> Array:
    """Return the corrected MSE's relative deviation, whose terms vanish as the network grows."""
    theory, dispersion = known["test_mse_theory"], known["dispersion"]
    correction = abs(known["test_mse_correction"]) / np.maximum(theory, _TINY)
    correction = np.where(np.isnan(correction), _USUAL_CORRECTION * dispersion, correction)
    # The mean leverage is δ/(1 + δ). Leverages that spread far beyond it have a heavy tail, which
    # the correction's few columns may not reach. A reservoir has no δ.
    delta = np.where(np.isnan(known["delta"]), 1, np.maximum(known["delta"], _TINY))
    tail = dispersion + dispersion / delta
    # Towards the interpolation peak the variance takes over, and magnifies every flaw.
    variance = known["test_variance_theory"]
    odds = variance / np.maximum(theory - variance, variance / _MOST_ODDS + _TINY)
    terms = (
        0.025 * dispersion**0.5,
        0.28 * correction,
        0.1 * tail**2 * dispersion,
        0.07 * odds * dispersion**2,
    )
    return np.asarray(np.sqrt(sum(term**2 for term in terms)))


def _if_trusted(value: Array, uncertainty: Array, deviation: Array) -> Estimate:
    is_trusted = deviation <= _MOST_DEVIATION
    return Estimate(np.where(is_trusted, value, np.nan), np.where(is_trusted, uncertainty, np.nan))


def _mse(known: Known, deviation: Array) -> Estimate:
    value = known["test_mse_theory"] + known.or_zero("test_mse_correction")
    uncertainty = np.hypot(deviation * value, known.or_zero("test_mse_theory_stderr"))
    return _if_trusted(value, uncertainty, deviation)


def _error_rate(known: Known, deviation: Array, width: Array | float = np.inf) -> Estimate:
    """Estimate the error rate, which is trusted where the MSE is, and is not far off itself.

    It has no correction, and a small rate rests on a few samples near the boundary. Among many
    classes, a narrow network's predictions are not Gaussian, and its rate is above the theory's.
    """
    rate = known["misclassification_theory"]
    of_an_estimate = np.fmax(known["test_mse_theory_stderr"] / known["test_mse_theory"], 0)
    squares = 0.5**2 * (deviation**2 + of_an_estimate**2) + 1 / width**2
    uncertainty = np.sqrt(0.0005**2 + squares * rate)
    return _if_trusted(
        rate, uncertainty, np.where(uncertainty <= _MOST_OF_A_RATE, deviation, np.inf)
    )


def corrected_mse(known: Known) -> Estimate:
    return _mse(known, _deviation(known))


def error_rate(known: Known) -> Estimate:
    width = known["dof"] + known["dof"] / known["delta"]  # since δ = dof/(n − dof)
    return _error_rate(known, _deviation(known), np.fmax(width, 1))


def reservoir_mse(known: Known) -> Estimate:
    """The theory leaves the feedback out, and ``feedback_shift`` is a generous guess of that."""
    is_weak = known["feedback_gain"] <= MOST_FEEDBACK_GAIN
    feedback = np.where(is_weak, 0.28 * known["feedback_shift"], np.inf)
    return _mse(known, np.hypot(_deviation(known), feedback))


def _deviation_of_a_loss(known: Known) -> Array:
    """Another loss has no correction, so its dispersion must tell all."""
    return 0.25 * known["dispersion"]


def other_loss(known: Known) -> Estimate:
    value, deviation = known["test_loss_theory"], _deviation_of_a_loss(known)
    return _if_trusted(value, deviation * value, deviation)


def error_rate_of_a_loss(known: Known) -> Estimate:
    return _error_rate(known, _deviation_of_a_loss(known))
