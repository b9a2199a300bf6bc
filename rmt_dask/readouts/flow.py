"""Gradient flow, as a filter on the eigenvalues λ of a Gram or a kernel matrix.

The flow descends ‖Fβ − Y‖²/2 + penalty·‖β‖²/2 from β = 0. So a penalty is γT, and a *duration* is
the user's time over T. After an infinite duration the flow has reached the ridge fit, and so it
has wherever ``durations`` is None. Each fit has one penalty and one duration.
"""

import numpy as np

from ..linalg.arrays import Array, as_array

DECOMPOSITION_FLOPS = 6  # of the eigenvectors that all durations share, over the side cubed


def gains(values: Array, penalties: Array, durations: Array | None) -> Array:
    """Return (1 − exp(−duration·x))/x at x = λ + penalty, as (eigenvalues, fits)."""
    rates = np.add.outer(values, penalties)
    if durations is None:
        return as_array(1 / rates)
    with np.errstate(over="ignore", invalid="ignore"):  # a rate of zero takes its limit below
        return np.where(rates > 0, -np.expm1(-rates * durations) / rates, durations)


def unfitted(values: Array, penalties: Array, durations: Array | None) -> Array:
    """Return 1 − λ·gain for positive λ, without its cancellation."""
    rates = np.add.outer(values, penalties)
    if durations is None:
        return as_array(penalties / rates)
    with np.errstate(over="ignore"):
        return as_array((penalties + values[:, None] * np.exp(-rates * durations)) / rates)


def like_a_ridge(penalties: Array, durations: Array | None) -> Array:
    """Return the penalties of the ridge fits whose gains are within 30% of the flow's."""
    if durations is None:
        return penalties
    with np.errstate(divide="ignore", over="ignore"):
        return as_array(penalties + 1 / durations)


def chosen(durations: Array | None, fits: Array) -> Array | None:
    """Return the durations of some of the fits."""
    return None if durations is None else durations[fits]
