"""Powers of a skewed target, which a network may fit better than the target itself."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ....linalg.arrays import Array

POWERS = {1.0: "none", 0.5: "square root", 0.0: "logarithm"}
FIRST_POWER = 0.5  # It lies between the others, so inputs that are learned on it suit them all.
_SKEWED = 0.5  # the skewness from which the powers are tried
_BEYOND = 0.25  # share of its range by which a power's prediction may pass the training targets


class TargetScale(NamedTuple):
    """This takes each target y to ((y + shift)^power − mean)/spread, as Box and Cox define it."""

    powers: Array
    shifts: Array
    means: Array
    spreads: Array
    ceilings: Array  # on that scale. Undoing a logarithm would blow up what lies far above them.

    @classmethod
    def of(cls, Y: Array, powers: Array, *, has_classes: bool = False) -> "TargetScale":
        """Standardise the powers of these targets. Classes keep one scale, so that they compare."""
        least_positive = np.where(Y > 0, Y, np.inf).min(axis=0)
        shifts = np.where((powers == 0) & (Y.min(axis=0) == 0), least_positive, 0)
        zeros, ones = np.zeros(len(powers)), np.ones(len(powers))
        raised = cls(powers, shifts, zeros, ones, zeros).apply(Y)
        means, spreads = raised.mean(axis=0), raised.std(axis=0)
        if has_classes:
            spreads = ones * np.sqrt(np.mean(spreads**2))
        spreads = np.where(np.ptp(raised, axis=0) > 0, spreads, 1)
        ceilings = (raised.max(axis=0) + _BEYOND * np.ptp(raised, axis=0) - means) / spreads
        return cls(powers, shifts, means, spreads, ceilings)

    def apply(self, Y: Array) -> Array:
        raised, bent = np.array(Y, np.float64), self.powers != 1
        raised[:, bent] = special.boxcox(Y[:, bent] + self.shifts[bent], self.powers[bent])
        return np.asarray((raised - self.means) / self.spreads)

    def undo(self, outputs: Array) -> Array:
        Y, bent = outputs * self.spreads + self.means, self.powers != 1
        if bent.any():
            powers, ceilings = self.powers[bent], (self.ceilings * self.spreads + self.means)[bent]
            floors = special.boxcox(self.shifts[bent], powers)  # which stand for a target of 0
            raised = Y[:, bent].clip(floors, ceilings)
            Y[:, bent] = special.inv_boxcox(raised, powers) - self.shifts[bent]
        return np.asarray(Y)


def are_skewed(Y: Array) -> Array:
    """Mark the targets that are never negative, and have a long upper tail."""
    may_be = (Y.min(axis=0) >= 0) & (np.ptp(Y, axis=0) > 1e-9 * Y.max(axis=0))
    may_be[may_be] = stats.skew(Y[:, may_be]) > _SKEWED
    return np.asarray(may_be)
