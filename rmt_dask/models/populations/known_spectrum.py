"""Compute sums over a known spectrum, from which the errors averaged over data follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...linalg.arrays import Array
from ...linalg.interpolation import Interpolated


class Counts(NamedTuple):
    """These sums decide the scale s. Each has a value for each of some scales."""

    z: Array  # the modes that are learnt
    d: Array  # z − q, which is also −dz/d log s
    unlearnt: Array  # Σ m s/(η + s), which is the rank less z where there is no tail


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    """A spectrum has positive eigenvalues. ``floor`` is the target's energy outside them."""

    eigenvalues: Array
    multiplicity: Array
    power: Array
    tail: float
    floor: float

    @cached_property
    def rank(self) -> float:
        return float(self.multiplicity.sum())

    @cached_property
    def trace(self) -> float:
        return float(self.multiplicity @ self.eigenvalues) + self.tail

    def _shares(self, s: Array) -> tuple[Array, Array]:
        """Return the share of each eigenvalue that is learnt, and the rest."""
        total = np.add.outer(self.eigenvalues, s)
        return self.eigenvalues[:, None] / total, s / total

    def _counts(self, s: Array) -> Array:
        learnt, rest = self._shares(s)
        return np.stack([self.multiplicity @ x for x in (learnt, learnt * rest, rest)])

    def _energies(self, s: Array) -> Array:
        learnt, rest = self._shares(s)
        return np.stack([self.power @ (rest * rest), self.power @ (learnt * rest)])

    @cached_property
    def _interpolated(self) -> tuple[Interpolated, Interpolated]:
        batch = 2**17 // (len(self.eigenvalues) + 1)
        return Interpolated(self._counts, batch), Interpolated(self._energies, batch)

    def counts(self, s: Array) -> Counts:
        z, d, unlearnt = self._interpolated[0](s)
        return Counts(z + self.tail / s, d + self.tail / s, unlearnt)

    def energies(self, s: Array) -> tuple[Array, Array]:
        missed, spread = self._interpolated[1](s).clip(0)
        return missed + self.floor, spread
