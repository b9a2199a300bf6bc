"""This is an echo state network: its weights, its states, and their kernel at infinite width.

xₜ = (1 − leak) xₜ₋₁ + leak · σ(radius · W xₜ₋₁/√n + scale · w uₜ + bias · ξ)
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.tokenize import tokenize

from .. import checks
from ..linalg import recurrence, routines
from ..linalg.arrays import Array, spans
from ..linalg.streams import Stream
from . import kernels
from .activations import Sigma, activation
from .expected import quadrature
from .kernels import Covariance
from .weights import Network, WeightLaw

_RECURRENT = 3  # the purpose of W, which keeps it apart from the inputs' weights
STRIP_ENTRIES = 2**22  # of the states that are made at a time


class ReservoirWeights(NamedTuple):
    """These weights have the radius, the scale and the bias multiplied in."""

    recurrent: Array  # (n, n)
    inputs: Array  # (n, p)
    biases: Array


def checked_leak(leak: object) -> float:
    checked = checks.real("leak", leak, 0, strict=True)
    if checked > 1:
        raise ValueError(f"leak={checked:g} is above 1. Give a share, with 1 for no memory.")
    return checked


@dataclass(frozen=True, kw_only=True)
class Reservoir:
    """Each seed draws one reservoir.

    Unlike with features, a narrow one is no part of a wide one.
    """

    sigma: Sigma
    law: WeightLaw
    n: int = 1
    radius: float = 0.0
    leak: float = 1.0

    def __post_init__(self) -> None:
        checked_leak(self.leak)
        if not self.sigma.is_elementwise:
            raise ValueError(
                f"sigma={self.label!r} has random parts of its own, and is no activation for a "
                "reservoir. Use one such as 'tanh'."
            )

    @property
    def label(self) -> str:
        return self.sigma.label

    @property
    def users_own(self) -> object:
        return self.sigma.own

    def expected_kernel(self) -> Covariance:
        """Return Φ of a single step from rest."""
        return kernels.expected_kernel(self.sigma, self.law)

    def weights(self, seed: int, p: int) -> ReservoirWeights:
        neurons, network = slice(0, self.n), Network(seed, self.law)
        W = Network(seed, self.law, _RECURRENT).weights(neurons, self.n)
        return ReservoirWeights(
            recurrent=W * (self.radius / math.sqrt(self.n)),
            inputs=self.sigma.scale * network.weights(neurons, p),
            biases=self.sigma.bias * network.per_neuron(Stream.BIASES, neurons),
        )

    def states(
        self, weights: ReservoirWeights, inputs: Array, state: Array | None
    ) -> Iterator[Array]:
        """Yield the states a strip at a time, starting from ``state`` or else from rest."""
        start = np.zeros(self.n) if state is None else state
        count = max(math.ceil(len(inputs) * self.n / STRIP_ENTRIES), 1)
        strips = spans(0, len(inputs), math.ceil(len(inputs) / count))
        drives = (inputs[strip] @ weights.inputs.T + weights.biases for strip in strips)
        return recurrence.run(weights.recurrent, self.sigma.unscaled, self.leak, start, drives)

    def driven(self, inputs: Array) -> Array:
        """Return the covariance between steps of what the inputs and the biases add to a neuron."""
        return np.asarray(self.sigma.scale**2 * routines.gram(inputs) + self.sigma.bias**2)

    def mean_field(self, inputs: Array) -> tuple[Array, float]:
        """Return Φ between all the steps, and the gain, at infinite width and a leak of 1.

        The gain is the factor by which a step multiplies a small change of the state. Φ is the
        kernel of Hermans and Schrauwen (2012), from rest: Φₜₛ is σ's own, for Gaussians of the
        covariance radius² Φₜ₋₁,ₛ₋₁ + scale² uₜ·uₛ + bias².
        """
        phi, feedback, function = self.driven(inputs), self.radius**2, self.sigma.unscaled
        variances, energy = phi.diagonal().copy(), 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(len(phi)):
                variances[step] += feedback * energy
                energy = self.sigma.mean_square(variances[step])
        if not variances.max() < 1e100:
            raise FloatingPointError("The reservoir's states grow without bound. Lower the radius.")
        mu = quadrature.hermite_coefficients(function, variances)
        pair = self.sigma.row_formula(variances) or partial(quadrature.kernel_row, mu, variances)
        for step in range(len(phi)):
            row = phi[step, : step + 1]
            row[1:] += feedback * phi[step - 1, :step]
            phi[: step + 1, step] = row[:] = pair(row.copy(), step)
        return phi, self.radius * math.sqrt(quadrature.mean_squared_slope(mu, variances))

    def __dask_tokenize__(self) -> str:
        return tokenize(self.sigma, self.law, self.n, self.radius, self.leak)


def reservoir(sigma: object, law: WeightLaw, leak: float) -> Reservoir:
    return Reservoir(sigma=activation(sigma), law=law, leak=leak)
