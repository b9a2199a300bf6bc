"""Where the theory may stand as a cell's answer, and how far off it may then be.

The numbers here were fitted to simulations. tests/benchmarks/answers.py holds them to others.
"""

import xarray as xr

from .answers import ABSENT, Estimate, Values

_MOST_DISPERSION = 0.6
_MOST_CORRECTION = 0.05  # as a share of the MSE


def _relative_uncertainty(values: Values) -> xr.Variable:
    """Return that of the corrected MSE, or NaN where it cannot be trusted."""
    theory, dispersion = (values.get(name, ABSENT) for name in ("test_mse_theory", "dispersion"))
    correction = abs(values.get("test_mse_correction", ABSENT)) / theory.clip(1e-300)
    is_trusted = (dispersion <= _MOST_DISPERSION) & (correction <= _MOST_CORRECTION)
    return (0.005 + 0.3 * correction).where(is_trusted)


def corrected_mse(values: Values) -> Estimate:
    share = _relative_uncertainty(values)
    value = values.get("test_mse_theory", ABSENT) + values.get("test_mse_correction", ABSENT)
    return Estimate(value.where(share.notnull()), share * value)


def error_rate(values: Values) -> Estimate:
    share = _relative_uncertainty(values)
    value = values.get("misclassification_theory", ABSENT)
    return Estimate(value.where(share.notnull()), share * value)


reservoir_mse = corrected_mse
other_loss = error_rate_of_a_loss = error_rate
