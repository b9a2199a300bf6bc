"""A classifier's readout with the logistic or the hinge loss, and choosing its penalty."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...cautions import warn
from ...datasets import dependence
from ...linalg import streams
from ...linalg.arrays import Array
from ...models.losses import Loss
from ...models.problem import signs
from ...readouts import margins
from .inputs import WeightedSamples

_FOLDS = 5
_GAMMAS = np.logspace(0, -7, 15)  # as shares of a sample's squared norm in the features
_AT_FIRST, _AT_A_TIME = 8, 2  # of those
_GAIN = 0.005  # the share of the loss by which the last of them must beat the others


def _fit(
    loss: Loss, Z: Array, y: Array, weights: Array, gammas: Array, intercept: bool
) -> margins.CoefficientPath:
    return margins.path(loss, Z, y, gammas * weights.sum(), weights=weights, intercept=intercept)


def _chosen(loss: Loss, Z: Array, y: Array, samples: WeightedSamples, intercept: bool) -> float:
    """Return the γ with the least cross-validated loss. Groups and copies stay in one fold."""
    weights = samples.weights
    units = dependence.find_copies(samples.X, y)[0] if samples.groups is None else samples.groups
    units = np.unique(units, return_inverse=True)[1]
    if not units.any():
        raise ValueError("gamma='auto' needs two groups or more to validate on. Give a gamma.")
    order = streams.generator(0, streams.Stream.ORDER, 2).permutation(units.max() + 1)
    folds, design = order[units] % _FOLDS, np.column_stack([Z, np.ones(len(Z))]) if intercept else Z

    def validated(gammas: Array) -> Array:
        total = np.zeros(len(gammas))
        for held in (folds == fold for fold in np.unique(folds)):
            beta = _fit(loss, Z[~held], y[~held], weights[~held], gammas, intercept).coefficients
            scores = margins.through(design[held], beta)
            total += weights[held] @ loss(scores * y[held, None]).sum(axis=2)
        return total

    # Small ridges are by far the slowest, so the search ends once they no longer help.
    gammas = _GAMMAS * (np.average(np.sum(Z**2, axis=1), weights=weights) or 1)
    losses = validated(gammas[:_AT_FIRST])
    while len(losses) < len(gammas) and losses[-1] < (1 - _GAIN) * losses[:-1].min():
        losses = np.r_[losses, validated(gammas[len(losses) :][:_AT_A_TIME])]
    return float(gammas[losses.argmin()])  # the largest, in a tie


def solve(
    loss: Loss,
    F: Array,
    codes: Array,
    samples: WeightedSamples,
    gamma: float | None,
    *,
    intercept: bool,
) -> tuple[Array, Array, float]:
    """Return the (n, d) coefficients, the intercepts and γ, which is chosen if it is None."""
    means = np.average(F, axis=0, weights=samples.weights) if intercept else np.zeros(F.shape[1])
    axes, y = margins.PrincipalAxes.of(F - means), signs(codes)
    gamma = _chosen(loss, axes.Z, y, samples, intercept) if gamma is None else gamma
    found = _fit(loss, axes.Z, y, samples.weights, np.array([gamma]), intercept)
    if not found.converged.all():
        message = f"The {loss.name} fit did not converge at gamma={gamma:g}. Raise it."
        warn(message, ConvergenceWarning)
    beta, offsets = np.split(found.coefficients[:, 0], [axes.Z.shape[1]])
    beta = axes.back @ beta
    return beta, offsets.sum(axis=0) - means @ beta, gamma
