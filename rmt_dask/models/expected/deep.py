"""These are the kernels of infinitely wide, dense networks with several hidden layers.

The NNGP kernel of Lee et al. (arXiv:1711.00165) is that of the last layer's features. The neural
tangent kernel of Jacot, Gabriel and Hongler (arXiv:1806.07572) is that of the output's gradient in
all the weights. From K = Θ = a·b, each layer takes

    S = scale² K + bias²        K ← E σ(u) σ(v)        Θ ← K + (scale² Θ + bias²) E σ′(u) σ′(v)

where u and v are Gaussian with the covariance S.
"""

from typing import NamedTuple

import numpy as np

from ...linalg.arrays import Array, as_array
from ...linalg.pairs import Formula, Pairs, cosine
from ..weights import WeightLaw
from . import closed_forms

MAX_DEPTH = 500  # by which ReLU's kernel has shrunk to 1e-150, unless a scale makes up for it
_LEAST_VARIANCE = 1e-250  # of a sample's last features, safely above where they underflow


class Nonlinearity(NamedTuple):
    """These give E σ(u) σ(v) and E σ′(u) σ′(v), from the covariance of u and v."""

    features: Formula
    slopes: Formula


def _erf_slopes(ab: Array, aa: Array, bb: Array) -> Array:
    """Return (4/π) / √((1 + 2aa)(1 + 2bb) − 4ab²), without its cancellation."""
    determinant = 1 + 2 * (aa + bb) + 4 * aa * bb * (1 - cosine(ab, aa, bb) ** 2)
    return as_array(4 / np.pi / np.sqrt(determinant))


RELU = Nonlinearity(closed_forms.leaky_relu, closed_forms.step)
ERF = Nonlinearity(closed_forms.erf, _erf_slopes)


def kernel(
    sigma: Nonlinearity,
    pairs: Pairs,
    law: WeightLaw,
    *,
    is_tangent: bool,
    depth: int,
    scale: float,
    bias: float,
) -> Array:
    """Return Θ after so many hidden layers, or else K. The weights are Gaussian."""

    def through_the_layers(ab: Array, aa: Array, bb: Array) -> Array:
        tangent, is_zero = ab, (aa == 0) & (bias == 0)
        for _ in range(depth):
            ab, aa, bb = (scale**2 * products + bias**2 for products in (ab, aa, bb))
            features = sigma.features(ab, aa, bb)
            if is_tangent:
                tangent = features + (scale**2 * tangent + bias**2) * sigma.slopes(ab, aa, bb)
            ab, aa, bb = features, sigma.features(aa, aa, aa), sigma.features(bb, bb, bb)
        if ((aa < _LEAST_VARIANCE) & ~is_zero).any():
            raise FloatingPointError(
                f"The kernel of {depth} layers vanishes on these data. Raise scale, or lower depth."
            )
        return tangent if is_tangent else ab

    return pairs.map(through_the_layers)
