"""Let the theory choose a network's activation, width and ridge, from a pilot of the rows.

The theory gives the pilot's leave-out error for every width n and penalty γT. For r times as many
rows, the penalty stays and the width grows by √r. So the kernel's ridge γT/n falls slowly, as it
must where the target is rougher than the kernel supposes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....linalg.arrays import Array
from ....linalg.eigen import Eigen, of_kernel
from ....models.features import FeatureMap
from ....models.problem import Problem, Targets
from ....readouts.leave_one_out import leaving_out
from ....theory.equations import Factored, Theory
from ..samples import are_shared
from .skew import FIRST_POWER, POWERS, TargetScale

_PENALTIES = np.logspace(-3, 8, 34)  # γT
_LEAST_GROUPS = 5
_LEAST_WIDTH = 128  # below which the luck of the draw matters more than the theory allows for
_KERNEL_RIDGES = np.logspace(-7, 0, 15)  # as shares of the trace, at which powers are compared
# The scales suit the square root, and heavy tails make a small lead luck. So another power must
# get below this share of its MSE.
_CLEARLY_BETTER = 0.95


class Pilot(NamedTuple):
    """These rows stand for all T: their scaled inputs, their own targets, and their units."""

    Z: Array
    Y: Array
    units: Array
    T: int

    @property
    def groups(self) -> Array | None:
        # A few large groups leave too little to learn from when one of them is left out.
        are_enough = len(np.unique(self.units)) >= _LEAST_GROUPS
        return self.units if are_enough and are_shared(self.units) else None


@dataclass(frozen=True, kw_only=True)
class Choice:
    """This is a network's design, with the theory's MSE on the scale that the network fits."""

    feature_map: FeatureMap
    n: int
    gamma: float
    powers: Array
    gammas: Array
    widths: Array
    errors: Array  # (gammas, widths)

    def surface(self) -> dict[str, Any]:
        return {
            "gamma": self.gammas.tolist(),
            "n": self.widths.tolist(),
            "error": self.errors.tolist(),
        }


def _best_powers(pilot: Pilot, eigen: Eigen, are_skewed: Array) -> Array:
    """Choose for each skewed target the power whose left-out predictions miss the target least."""
    best, least = np.ones(len(are_skewed)), np.full(len(are_skewed), np.inf)
    if not are_skewed.any():
        return best
    scales = [TargetScale.of(pilot.Y, np.where(are_skewed, power, 1)) for power in POWERS]
    raised = np.hstack([scale.apply(pilot.Y) for scale in scales])
    left_out = leaving_out(eigen, raised, True, pilot.groups)
    outputs = raised[:, None] - left_out.each(_KERNEL_RIDGES * eigen.values.sum()).residuals
    for scale, own, wanted in zip(
        scales, np.split(outputs, len(scales), axis=2), np.hsplit(raised, len(scales)), strict=True
    ):
        ridge = np.argmin(np.sum((own - wanted[:, None]) ** 2, axis=(0, 2)))
        predictions = scale.undo(own[:, ridge])
        predictions *= mean_keeping_gains(pilot.Y, predictions, scale.powers)
        errors = np.mean((predictions - pilot.Y) ** 2, axis=0)
        errors *= np.where(scale.powers == FIRST_POWER, _CLEARLY_BETTER, 1)
        is_better = errors < least
        best, least = np.where(is_better, scale.powers, best), np.where(is_better, errors, least)
    return best


def mean_keeping_gains(Y: Array, predictions: Array, powers: Array) -> Array:
    """Return the factors that give back the targets' mean, which undoing a power falls short of."""
    totals = predictions.sum(axis=0)
    gains = np.ones(len(powers))
    return np.asarray(
        np.divide(Y.sum(axis=0), totals, out=gains, where=(powers != 1) & (totals > 0))
    )


def _errors(pilot: Pilot, Y: Array, eigen: Eigen, widths: Array) -> Array:
    """Return the theory's leave-out MSE of the pilot's stand-in for each (penalty, width)."""
    growth = np.sqrt(pilot.T / len(Y))
    gamma, n = np.meshgrid(_PENALTIES / len(Y), widths / growth, indexing="ij")
    targets = Targets(np.zeros(Y.shape[1]), classes=False, centred=True)
    problem = Problem(pilot.Z, Y, pilot.Z[:0], Y[:0], targets, pilot.groups)
    no_test_rows = np.empty((0, len(eigen.values)))
    factored = Factored(problem, eigen, eigen.vectors.T @ Y, no_test_rows, np.empty(0))
    _, variance, bias = Theory(factored, gamma.ravel(), n.ravel()).leave_one_out()
    return np.asarray(np.reshape(bias + variance, gamma.shape))


def choose(
    pilot: Pilot,
    feature_maps: list[FeatureMap],
    widths: Array,
    *,
    tolerance: float,
    are_skewed: Array,
    has_classes: bool,
) -> Choice:
    """Return the narrowest network within ``tolerance`` of the least MSE of the best activation."""
    widths = widths[widths >= min(_LEAST_WIDTH, widths[-1])]
    choices, powers = list[Choice](), None
    for feature_map in feature_maps:
        eigen = of_kernel(feature_map.expected_kernel(), pilot.Z)
        # The first activation settles the powers, so that all errors are on one scale.
        powers = _best_powers(pilot, eigen, are_skewed) if powers is None else powers
        Y = TargetScale.of(pilot.Y, powers, has_classes=has_classes).apply(pilot.Y)
        errors = _errors(pilot, Y, eigen, widths)
        least = errors.min()
        width = int(np.argmax(errors.min(axis=0) <= (1 + tolerance) * least))
        choices.append(
            Choice(
                feature_map=feature_map,
                n=int(widths[width]),
                gamma=float(_PENALTIES[errors[:, width].argmin()] / pilot.T),
                powers=powers,
                gammas=_PENALTIES / pilot.T,
                widths=widths,
                errors=errors,
            )
        )
    return min(choices, key=lambda choice: choice.errors.min())
