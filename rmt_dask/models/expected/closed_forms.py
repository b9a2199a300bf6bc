"""These are the closed forms of the expected kernel Φ(a, b) = E[σ(w·a) σ(w·b)].

The formulas take ab = a·b, aa = ‖a‖² and bb = ‖b‖², and call the cosine c. The Gaussian ones
follow Table 1 of Louart, Liao and Couillet (arXiv:1702.05419).
"""

import math

import numpy as np

from ...linalg.arrays import Array
from ...linalg.pairs import Pairs, cosine
from ..weights import WeightLaw


def absolute(ab: Array, aa: Array, bb: Array, weight: float = 1.0) -> Array:
    """Return (2/π) ‖a‖‖b‖ (c arcsin c + √(1 − c²)), times ``weight``."""
    c = cosine(ab, aa, bb)
    value: Array = np.arcsin(c)
    value *= c
    value += np.sqrt(np.subtract(1, np.square(c, out=c), out=c), out=c)
    value *= weight * 2 / np.pi * np.sqrt(aa)
    value *= np.sqrt(bb)
    return value


def leaky_relu(ab: Array, aa: Array, bb: Array, slope: float = 0.0) -> Array:
    """Return Φ of a mix of t and |t|, which are uncorrelated. Slope 0 is ReLU."""
    value = absolute(ab, aa, bb, weight=((1 - slope) / 2) ** 2)
    value += ((1 + slope) / 2) ** 2 * ab
    return value


def erf(ab: Array, aa: Array, bb: Array) -> Array:
    """Return (2/π) arcsin(2 a·b / √((1 + 2‖a‖²)(1 + 2‖b‖²)))."""
    value: Array = 2 / np.pi * np.arcsin(cosine(ab, aa + 0.5, bb + 0.5))
    return value


def _envelope(ab: Array, aa: Array, bb: Array) -> Array:
    """Return exp(|a·b| − (‖a‖² + ‖b‖²)/2)/2, whose exponent is never positive."""
    value: Array = np.exp(np.minimum(np.abs(ab) - (aa + bb) / 2, 0)) / 2
    return value


def cos(ab: Array, aa: Array, bb: Array) -> Array:
    """Return exp(−(‖a‖² + ‖b‖²)/2) cosh(a·b), without overflow."""
    value: Array = _envelope(ab, aa, bb) * (1 + np.exp(-2 * np.abs(ab)))
    return value


def sin(ab: Array, aa: Array, bb: Array) -> Array:
    """Return exp(−(‖a‖² + ‖b‖²)/2) sinh(a·b), without overflow or cancellation."""
    value: Array = np.copysign(_envelope(ab, aa, bb) * np.expm1(-2 * np.abs(ab)), ab)
    return value


def sign(ab: Array, aa: Array, bb: Array) -> Array:
    """Return (2/π) arcsin c."""
    value: Array = 2 / np.pi * np.arcsin(cosine(ab, aa, bb))
    return value


def step(ab: Array, aa: Array, bb: Array) -> Array:
    """Return 1/2 − arccos(c)/2π, and 0 for a zero vector, which never fires."""
    value: Array = (1 + sign(ab, aa, bb)) / 4 * (aa > 0) * (bb > 0)
    return value


def linear(pairs: Pairs, law: WeightLaw) -> Array:
    """Return a·b, under every law."""
    return pairs.dot()


def quadratic(pairs: Pairs, law: WeightLaw, a: float, b: float, c: float) -> Array:
    """Return Φ of at² + bt + c under any law. The Gaussian bias adds no m₃ or m₄ term."""
    if a and math.isinf(law.m4):
        raise ValueError(
            f"A quadratic activation has no expected kernel under weights={law.label!r}, whose "
            "fourth moment is infinite. Use df above 4, or theory=False."
        )
    value = pairs.map(
        lambda xy, xx, yy: 2 * (a * xy) ** 2 + b * b * xy + (a * xx + c) * (a * yy + c)
    )
    if a and law.m4 != 3:
        value += a * a * (law.m4 - 3) * pairs.inner(pairs.A**2, pairs.B**2)
    if a * b * law.m3:
        value += a * b * law.m3 * pairs.inner(pairs.A**2, pairs.B)
        value += a * b * law.m3 * pairs.inner(pairs.A, pairs.B**2)
    return value


def gaussian(pairs: Pairs, law: WeightLaw, length: float) -> Array:
    """Return exp(−‖a − b‖² / 2·length²)."""
    return pairs.radial(lambda squares: np.exp(squares / (-2 * length**2)))


def laplacian(pairs: Pairs, law: WeightLaw, length: float) -> Array:
    """Return exp(−‖a − b‖ / length), in the Euclidean norm."""
    return pairs.radial(lambda squares: np.exp(np.sqrt(squares) / -length))
