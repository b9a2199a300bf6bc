"""Find what one fitted model predicts for samples that it has not seen, and what follows from that.

``groups.py`` has the formula. Here P is found for a single penalty, from a Cholesky factor. Samples
have weights, and all rows and targets are scaled by their roots.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..linalg import routines
from ..linalg.arrays import Array
from ..models.problem import class_codes
from . import groups

_LEAST_PENALTY = 1e-13  # as a share of the trace. It stands for any smaller one.
# Outputs, on the scale of 0 to 1, between which the calibration's curve is straight.
KNOTS = (0.05, 0.2, 0.5)
_LARGE_MISS = 0.8  # the quantile above which misses decide an interval
_ROUNDING = 1e-12
_SLOPES = (1e-3, 1e3)
_SMOOTHNESS = 0.5  # the penalty on the squared logarithm of the ratio of neighbouring slopes


class HeldOut(NamedTuple):
    """These targets come with the outputs of a model that saw none of their ``units``."""

    Y: Array
    outputs: Array
    weights: Array
    units: Array

    @classmethod
    def joined(cls, parts: list["HeldOut"]) -> "HeldOut":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def squared_errors(self) -> Array:
        return np.asarray(np.sum((self.Y - self.outputs) ** 2, axis=1))

    @property
    def mse(self) -> float:
        return float(np.average(self.squared_errors, weights=self.weights))


class LeftOutRows(NamedTuple):
    """These samples are left out a unit at a time. Only a ``share`` of each weight goes."""

    Y: Array
    weights: Array
    units: Array
    share: Array


def penalised_factor(matrix: Array, penalty: float) -> tuple[Array, float]:
    """Return L of matrix + penalty·I, and the penalty, which is raised until there is one."""
    penalty = max(penalty, _LEAST_PENALTY * float(np.trace(matrix))) or 1.0
    while np.isfinite(penalty):
        L = np.array(matrix, order="F")
        L[np.diag_indices(len(L))] += penalty
        if routines.cholesky(L):
            return L, penalty
        penalty *= 100
    raise FloatingPointError("The features overflow. Scale the data down.")


def _without(P: Array, missed: Array, share: Array) -> Array:
    """Return the residuals of a stack of groups, once ``share`` of each is left out."""
    P = share[:, :, None] * P + (1 - share)[:, :, None] * np.eye(P.shape[1])
    return np.asarray(groups.inverses(P) @ missed)


def _held_out(rows: LeftOutRows, scaled_residuals: Array) -> HeldOut:
    outputs = rows.Y - scaled_residuals / np.sqrt(rows.weights)[:, None]
    return HeldOut(rows.Y, outputs, rows.weights, rows.units)


def by_samples(K: Array, rows: LeftOutRows, penalty: float, unpenalised: Array) -> HeldOut:
    """Leave out through the kernel matrix of all samples, beside ``unpenalised`` columns."""
    roots = np.sqrt(rows.weights)[:, None]
    K, basis = roots * K * roots.T, routines.qr(roots * unpenalised)[0]
    if basis.size:
        # K counts only off that term. On it, the identity is as good, and is taken out below.
        K -= basis @ (basis.T @ K)
        K -= (K @ basis) @ basis.T
        K += max(np.trace(K) / len(K), penalty) * routines.gram(basis)
    L, penalty = penalised_factor(K, penalty)
    # This B has P = BBᵀ.
    B = np.sqrt(penalty) * routines.solve_lower(L, np.eye(len(K)) - routines.gram(basis)).T
    missed, residuals = B @ (B.T @ (roots * rows.Y)), np.empty_like(rows.Y)
    for of_one_size in groups.members(rows.units):
        for some in groups.batches(of_one_size, of_one_size.shape[1] * len(K)):
            P = B[some] @ B[some].swapaxes(1, 2).copy()
            residuals[some] = _without(P, missed[some], rows.share[some])
    return _held_out(rows, residuals)


class NormalEquations(NamedTuple):
    """These are the weighted FᵀF and FᵀY of all the samples, after any centring."""

    gram: Array
    moment: Array
    feature_means: Array
    target_means: Array
    centred_weight: float  # infinite if there is no intercept


def by_features(
    normal: NormalEquations, features: Callable[[Array], Array], rows: LeftOutRows, penalty: float
) -> HeldOut:
    """Leave out some samples through FᵀF. ``features`` gives the features of some rows."""
    L, _ = penalised_factor(normal.gram, penalty)
    halfway, residuals = routines.solve_lower(L, normal.moment), np.empty_like(rows.Y)
    for of_one_size in groups.members(rows.units):
        size = of_one_size.shape[1]
        for some in groups.batches(of_one_size, size * len(L) // 4 + 1):
            B = routines.solve_lower(L, (features(some.ravel()) - normal.feature_means).T).T
            B, roots = B.reshape(*some.shape, -1), np.sqrt(rows.weights[some])[:, :, None]
            missed = roots * (rows.Y[some] - normal.target_means - B @ halfway)
            constant = np.full((*some.shape, 1), normal.centred_weight**-0.5)
            B = roots * np.concatenate([B, constant], axis=2)  # the hat matrix is BBᵀ
            across = B.swapaxes(1, 2).copy()
            if size <= B.shape[2]:
                residuals[some] = _without(np.eye(size) - B @ across, missed, rows.share[some])
            else:  # Woodbury's identity
                inner = groups.inverses(np.eye(B.shape[2]) - across @ B)
                residuals[some] = missed + B @ (inner @ (across @ missed))
    return _held_out(rows, residuals)


def of_centred_data(
    leave_out: Callable[[LeftOutRows, bool], HeldOut], rows: LeftOutRows, offset: Array | float
) -> HeldOut:
    """Leave out for a model with no intercept, whose centred data give away what is left out.

    ``leave_out`` fits with an intercept or without, to the targets less ``offset``. The two differ
    by that intercept times the residual of a constant, and only the intercept is given away.
    So its mean over the samples takes its place. See ``groups.LeftOut``.
    """
    Y = np.column_stack([rows.Y - offset, np.ones(len(rows.Y))])
    free, plain = (leave_out(rows._replace(Y=Y), intercept).outputs for intercept in (True, False))
    m = 1 - plain[:, -1]
    # The intercept without a small unit is the nearest to that of all the samples.
    trust = rows.weights / np.bincount(rows.units, rows.weights)[rows.units] ** 2
    intercept = (trust * m) @ (free - plain)[:, :-1] / (trust @ m**2 or 1)
    return HeldOut(rows.Y, free[:, :-1] + offset - np.outer(m, intercept), rows.weights, rows.units)


def effective_count(held: HeldOut) -> int:
    """Count the independent samples: the more large misses cluster in units, the fewer."""
    squares, units = held.squared_errors, np.unique(held.units, return_inverse=True)[1]
    is_large = squares > np.quantile(squares, _LARGE_MISS)
    scatter = np.bincount(units, is_large - is_large.mean())
    if not scatter.any():
        return len(scatter)
    count = is_large.var() * len(units) ** 2 / (scatter @ scatter) * (1 - 1 / len(scatter))
    return int(np.clip(count, len(scatter), len(units)))


def half_widths(misses: Array, weights: Array, units: int, coverage: float) -> Array:
    """Return, for each output, the size of miss that a new sample stays within by this chance.

    The samples count for so many independent ``units``. The new one counts as one more, which
    might be the worst. With too few units the largest miss must do; too few samples give infinity.
    """
    if coverage * (len(misses) + 1) > len(misses) + _ROUNDING:
        return np.full(misses.shape[1], np.inf)
    level = min(coverage * (1 + 1 / units) - _ROUNDING, 1)
    return np.asarray(np.quantile(misses, level, axis=0, weights=weights, method="inverted_cdf"))


def _pieces(outputs: Array) -> Array:
    """Return how far each output reaches into each stretch between knots: (rows, classes, 4)."""
    if outputs.shape[1] == 1:  # −1 and +1 stand for two columns of 0 and 1
        outputs = np.hstack([1 - outputs, 1 + outputs]) / 2
    edges = np.array([-np.inf, *KNOTS, np.inf])
    return np.asarray(outputs[:, :, None].clip(edges[:-1], edges[1:]))


def probabilities(outputs: Array, slopes: Array) -> Array:
    """Take a softmax of one rising curve of the outputs, which keeps the classes' order."""
    return np.asarray(special.softmax(_pieces(outputs) @ slopes, axis=1))


def calibrated_slopes(held: HeldOut) -> Array:
    """Return the slopes for ``probabilities`` that make the held-out classes likeliest."""
    pieces, count = _pieces(held.outputs), len(held.Y)
    weights, classes = held.weights * count / held.weights.sum(), pieces.shape[1]
    # One imagined sample of each class, as in Platt's scaling, keeps certainty out of reach.
    targets = (count * np.eye(classes)[class_codes(held.Y)] + 1 / classes) / (count + 1)

    def loss(logs: Array) -> tuple[float, Array]:
        log_p = special.log_softmax(pieces @ np.exp(logs), axis=1)
        gradient = np.einsum("i,ik,ikj->j", weights, np.exp(log_p) - targets, pieces) * np.exp(logs)
        bends = np.diff(logs)
        value = _SMOOTHNESS * bends @ bends - weights @ np.sum(targets * log_p, axis=1)
        return value / count, (gradient - 2 * _SMOOTHNESS * np.diff(np.r_[0, bends, 0])) / count

    start, tight = np.ones(len(KNOTS) + 1), {"ftol": 1e-15, "gtol": 1e-10}
    bounds = [np.log(_SLOPES)] * len(start)
    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=tight
    )
    if not np.isfinite(found.fun):
        raise FloatingPointError("The probabilities cannot be calibrated. Scale the data down.")
    return np.asarray(np.exp(found.x))
