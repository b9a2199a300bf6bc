"""Compute the error function of a large array, right to rounding and in under half of SciPy's time.

SciPy branches on each entry, which costs more than the rest of a simulation's activations together.
Here each entry takes the nearest point x₀ of a table and three terms of the Taylor series there:

    erf(x₀ + δ) = erf(x₀) + erf′(x₀) δ (1 − x₀δ + (2x₀² − 1) δ²/3)
"""

import functools

import numpy as np
from scipy import special

from .arrays import Array, as_array, is_on_a_device

_STEPS = 2**12  # of the table, to each unit. The first term left out is then below 1e-16.
_END = 6  # from where erf rounds to 1
# Doubles of this size are one step apart. Adding it rounds to a point, which the last bits count.
_ROUNDER = np.float64(1.5 * 2**52 / _STEPS)
_FIRST = (_ROUNDER - _END).view(np.int64)
_WORTH_IT = 1024  # entries


@functools.cache
def _table() -> tuple[Array, Array]:
    points = np.arange(-_END * _STEPS, _END * _STEPS + 1) / _STEPS
    return special.erf(points), 2 / np.sqrt(np.pi) * np.exp(-points * points)


def erf(t: Array) -> Array:
    if is_on_a_device(t) or np.size(t) < _WORTH_IT:
        return as_array(special.erf(t))
    if t.ndim == 2 and t.strides[0] < t.strides[1]:  # ``take`` is fast only in C order
        return erf(t.T).T
    values, slopes = _table()
    delta = np.clip(t, -_END, _END, dtype=np.float64)
    nearest = delta + _ROUNDER
    index = nearest.view(np.int64) - _FIRST
    nearest -= _ROUNDER
    delta -= nearest
    product = np.multiply(nearest, delta, out=nearest)
    series = product * (2 / 3)
    series -= 1
    series *= product
    np.square(delta, out=product)
    product *= 1 / 3
    series -= product
    series *= delta
    series += delta
    series *= slopes.take(index, mode="clip", out=product)  # a NaN has no index, and stays a NaN
    series += values.take(index, mode="clip", out=product)
    return np.asarray(series)
