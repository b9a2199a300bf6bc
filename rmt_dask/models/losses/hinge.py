"""Define the loss of a support vector machine."""

import math

import numpy as np
from scipy import special

from ...linalg.arrays import Array
from .base import Loss, Response

_TINY = 1e-150


def _ramp_moments(mean: Array, deviation: Array) -> tuple[Array, Array, Array]:
    """Return the chance that a Gaussian x is positive, and the means of x₊ and of x₊²."""
    ratio = (mean / deviation.clip(_TINY)).clip(-40, 40)
    chance, density = special.ndtr(ratio), np.exp(-(ratio**2) / 2) / math.sqrt(2 * math.pi)
    first = mean * chance + deviation * density
    return chance, first, mean * first + deviation**2 * chance


class Hinge(Loss):
    """The hinge loss is max(1 − margin, 0)."""

    name = "hinge"
    is_smooth = False
    usual_passes = 400
    stiffest = 0.999  # a sample on the corner has 1

    def __call__(self, margins: Array) -> Array:
        return np.asarray((1 - margins).clip(0))

    def smoothed(self, margins: Array, pulls: Array, width: float) -> tuple[Array, Array, Array]:
        short = 1 - margins + width * pulls
        pull = (short / width).clip(0, 1)
        return pull * (short - width * pull / 2), -pull, ((pull > 0) & (pull < 1)) / width

    def expected(self, mean: Array, variance: Array) -> Array:
        return _ramp_moments(1 - mean, np.sqrt(variance))[1]

    def response(self, mean: Array, variance: Array, c: Array) -> Response:
        """Here c·a = (1 − ω)₊ − (1 − ω − c)₊, so its moments are those of two ramps."""
        inner, outer = (_ramp_moments(1 - mean - x, np.sqrt(variance)) for x in (0, c))
        pull, square = (inner[1] - outer[1]) / c, (inner[2] - outer[2] - 2 * c * outer[1]) / c**2
        pull = pull.clip(0, 1)
        return Response(
            mean=pull,
            variance=(square.clip(0, 1) - pull**2).clip(0),
            slope=(inner[0] - outer[0]) / c,
            loss=outer[1],
        )


LOSS = Hinge()
