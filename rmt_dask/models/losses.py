"""The losses of a score z for a target y of −1 or +1, as functions of the margin yz."""

import abc
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ..linalg.arrays import Array

_NODES = np.linspace(-6, 6, 97)  # deviations. Even nodes suit a function with a sharp bend.
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_NEWTON_STEPS = 60
_TINY = 1e-150


class Response(NamedTuple):
    """How a fit answers a sample whose margin without it is Gaussian.

    The sample moves its own margin from ω to z = ω + c·a, where a = −ℓ′(z).
    """

    mean: Array  # of a
    variance: Array
    slope: Array  # the mean of −da/dω
    loss: Array  # the mean of ℓ(z)


class Loss(abc.ABC):
    name: str
    stiffest = 1 - 1e-12  # the theory's cap on c·slope, at 1 of which a sample weighs infinitely

    @abc.abstractmethod
    def __call__(self, margins: Array) -> Array: ...

    @abc.abstractmethod
    def response(self, mean: Array, variance: Array, c: Array) -> Response: ...

    def expected(self, mean: Array, variance: Array) -> Array:
        """Its mean for Gaussian margins."""
        return np.asarray(self(mean[:, None] + np.sqrt(variance)[:, None] * _NODES) @ _WEIGHTS)

    def __dask_tokenize__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name


class Logistic(Loss):
    """log(1 + exp(−margin))."""

    name = "logistic"

    def __call__(self, margins: Array) -> Array:
        return np.asarray(-special.log_expit(margins))

    def derivatives(self, margins: Array) -> tuple[Array, Array, Array]:
        """The loss, its slope and its curvature."""
        wrong = special.expit(-margins)
        return self(margins), -wrong, wrong * (1 - wrong)

    def response(self, mean: Array, variance: Array, c: Array) -> Response:
        omega, c = mean[:, None] + np.sqrt(variance)[:, None] * _NODES, c[:, None]
        # The equation is convex below 0 and concave above, so Newton's method from 0 is monotone.
        z = np.clip(0, omega, omega + c)
        for _ in range(_NEWTON_STEPS):
            a = 1 / (1 + np.exp(z.clip(max=700)))
            step = (omega + c * a - z) / (1 + c * a * (1 - a))
            z += step
            if np.abs(step).max() < 1e-4:  # which leaves its square
                break
        a = special.expit(-z)
        pull, curvature = a @ _WEIGHTS, a * (1 - a)
        spread = (a - pull[:, None]) ** 2 @ _WEIGHTS
        return Response(
            pull, spread, curvature / (1 + c * curvature) @ _WEIGHTS, self(z) @ _WEIGHTS
        )


def _ramp_moments(mean: Array, deviation: Array) -> tuple[Array, Array, Array]:
    """For a Gaussian x: the chance that it is positive, and the means of x₊ and of x₊²."""
    ratio = (mean / deviation.clip(_TINY)).clip(-40, 40)
    chance, density = special.ndtr(ratio), np.exp(-(ratio**2) / 2) / math.sqrt(2 * math.pi)
    first = mean * chance + deviation * density
    return chance, first, mean * first + deviation**2 * chance


class Hinge(Loss):
    """max(1 − margin, 0)."""

    name = "hinge"
    stiffest = 0.999  # a sample on the corner has 1

    def __call__(self, margins: Array) -> Array:
        return np.asarray((1 - margins).clip(0))

    def expected(self, mean: Array, variance: Array) -> Array:
        return _ramp_moments(1 - mean, np.sqrt(variance))[1]

    def response(self, mean: Array, variance: Array, c: Array) -> Response:
        """Here c·a = (1 − ω)₊ − (1 − ω − c)₊, so its moments are those of two ramps."""
        inner, outer = (_ramp_moments(1 - mean - x, np.sqrt(variance)) for x in (0, c))
        pull, square = (inner[1] - outer[1]) / c, (inner[2] - outer[2] - 2 * c * outer[1]) / c**2
        pull = pull.clip(0, 1)
        return Response(
            pull, (square.clip(0, 1) - pull**2).clip(0), (inner[0] - outer[0]) / c, outer[1]
        )


LOGISTIC, HINGE = Logistic(), Hinge()
LOSSES: dict[str, Loss] = {loss.name: loss for loss in (LOGISTIC, HINGE)}
