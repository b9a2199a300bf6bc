"""Sizes that follow T in a ratio, and the γ behind a kernel ridge. Stores depend on both."""

from typing import Any

import numpy as np

from ..linalg.arrays import Array


def size_at(ratio: Any, T: Any) -> Array:
    """The nearest whole number, and at least 1. The last digits of a ratio cannot tip a tie."""
    return np.asarray(np.round(np.round(ratio * T, 6)).clip(1), np.int64)


def gamma_at(ridge: Any, n: Any, T: Any) -> Array:
    return np.asarray(ridge * n / T)


def ridge_at(gamma: Any, n: Any, T: Any) -> Array:
    return np.asarray(gamma * T / n)
