"""Convert ratios to sizes, and kernel ridges to γ. Stores depend on both conversions."""

from typing import Any

import numpy as np

from ..linalg.arrays import Array


def size_at(ratio: Any, T: Any) -> Array:
    """Return the nearest whole number, and at least 1.

    The last digits of a ratio cannot tip a tie.
    """
    return np.asarray(np.round(np.round(ratio * T, 6)).clip(1), np.int64)


def gamma_at(ridge: Any, n: Any, T: Any) -> Array:
    return np.asarray(ridge * n / T)


def ridge_at(gamma: Any, n: Any, T: Any) -> Array:
    return np.asarray(gamma * T / n)
