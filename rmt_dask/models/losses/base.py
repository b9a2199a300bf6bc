"""Define what a loss declares, for the simulation and for the theory."""

import abc
from typing import NamedTuple

import numpy as np

from ...linalg.arrays import Array

# A rule for means over a standard Gaussian. Even nodes suit a function with a sharp bend.
NODES = np.linspace(-6, 6, 97)
WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
_MOST_STEPS = 200
_TOLERANCE = 1e-10  # of a margin, relative to its size or to 1
_LEAST_DEVIATION = 1e-4  # below which differences between the nodes are lost in that tolerance


class Response(NamedTuple):
    """A response says how a fit answers a sample whose margin without it is Gaussian.

    The sample moves its own margin from ω to z = ω + c·a, where a = −ℓ′(z) is its pull.
    """

    mean: Array  # of a
    variance: Array  # of a
    slope: Array  # the mean of −da/dω
    loss: Array  # the mean of ℓ(z)


def gaussian_nodes(mean: Array, variance: Array) -> Array:
    """Return a row of points for each Gaussian. Their product with ``WEIGHTS`` is the mean."""
    return np.asarray(mean[:, None] + np.sqrt(variance)[:, None] * NODES)


class Loss(abc.ABC):
    """A loss is a convex function ℓ of the margin yz, for a score z and a target y of ±1.

    A smooth loss defines ``name``, ``__call__`` and ``derivatives``. A loss with a corner sets
    ``is_smooth`` to False, and defines ``smoothed`` and ``response`` in place of ``derivatives``.
    """

    name: str  # as users give it in ``loss=``
    is_smooth = True  # whether ℓ′ is continuous
    gives_probabilities = False  # whether it defines ``probabilities``
    usual_passes = 40  # that a fit makes over the features, for the planner's estimate of time
    stiffest = 1 - 1e-12  # the theory's cap on c·slope, at 1 of which a sample weighs infinitely

    @abc.abstractmethod
    def __call__(self, margins: Array) -> Array:
        """Return ℓ at each margin."""

    def derivatives(self, margins: Array) -> tuple[Array, Array, Array]:
        """Return ℓ, ℓ′ and ℓ″ at each margin."""
        raise NotImplementedError(f"The {self.name} loss defines no derivatives.")

    def smoothed(self, margins: Array, pulls: Array, width: float) -> tuple[Array, Array, Array]:
        """Return ``derivatives`` of the loss with its corner rounded over about ``width``.

        That is the Moreau envelope min ℓ(z) + (z − m)²/(2·width), at m = margins − width·pulls.
        The ``pulls`` are the current estimates of −ℓ′ in the method of multipliers.
        """
        raise NotImplementedError(f"The {self.name} loss defines no smoothing.")

    def probabilities(self, scores: Array) -> Array:
        """Turn (samples, classes) scores, each of a class against the rest, into probabilities."""
        raise NotImplementedError(f"The {self.name} loss gives no probabilities.")

    def expected(self, mean: Array, variance: Array) -> Array:
        """Return the mean of ℓ for each Gaussian margin."""
        return np.asarray(self(gaussian_nodes(mean, variance)) @ WEIGHTS)

    def response(self, mean: Array, variance: Array, c: Array) -> Response:
        """Return each sample's ``Response``, by quadrature over its margin ω."""
        deviation, c = np.sqrt(variance), c[:, None]
        losses, slopes, curvatures = self.derivatives(
            self._moved_margins(gaussian_nodes(mean, variance), c)
        )
        pull = -slopes @ WEIGHTS
        centred = -slopes - pull[:, None]
        # ℓ″ may jump, and its mean over the nodes would then jump too and keep the theory from
        # settling. Stein's lemma gives the same slope from the pulls, which are continuous.
        by_stein = -centred @ (WEIGHTS * NODES) / (WEIGHTS @ NODES**2)
        slope = np.where(
            deviation > _LEAST_DEVIATION,
            by_stein / deviation.clip(_LEAST_DEVIATION),
            curvatures / (1 + c * curvatures) @ WEIGHTS,
        )
        return Response(pull, centred**2 @ WEIGHTS, slope.clip(0), losses @ WEIGHTS)

    def _moved_margins(self, omega: Array, c: Array) -> Array:
        """Solve z + c ℓ′(z) = ω by Newton's method, inside a bracket that convexity gives."""
        far_end = omega - c * self.derivatives(omega)[1]
        low, high = np.minimum(omega, far_end), np.maximum(omega, far_end)
        z, last_step = omega, np.full(omega.shape, np.inf)
        for _ in range(_MOST_STEPS):
            _, slopes, curvatures = self.derivatives(z)
            step = (omega - z - c * slopes) / (1 + c * curvatures)
            is_done = np.abs(step) <= _TOLERANCE * (1 + np.abs(z))
            if is_done.all():
                return np.asarray(z + step)
            low, high = np.where(step > 0, z, low), np.where(step > 0, high, z)
            is_safe = (low <= z + step) & (z + step <= high) & (np.abs(step) < last_step / 2)
            step = np.where(is_safe | is_done, step, (low + high) / 2 - z)
            z, last_step = z + step, np.abs(step)
        raise FloatingPointError(f"The response of the {self.name} loss did not converge.")

    def __dask_tokenize__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name
