"""The ridge readout of random features: learning it in batches, and choosing its penalty."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...linalg import routines
from ...linalg.arrays import Array, spans
from ...readouts import held_out, ridge
from ...readouts.gram import GRAM, ROOT
from ...readouts.held_out import HeldOut
from .kept_samples import KeptSamples

ROWS = 4096  # whose features are made at a time
_SLOW_QR = 2e9  # T·n², above which the Gram matrix is worth trying first
GROUP_PENALTIES = np.logspace(-9, 1, 21)  # as shares of the trace

Features = Callable[[Array], Array]


class TrainingSummary(NamedTuple):
    """What a model remembers of its T samples, so that it can add more.

    While T ≤ n these are the samples themselves. After that ``X``, ``Y`` and ``weights`` are empty,
    and ``root`` is a root of the Gram matrix of [1, F, Y]. Without ``kept`` samples to leave out,
    the model has no intervals.
    """

    T: int
    X: Array
    Y: Array
    root: Array | None
    weights: Array
    kept: KeptSamples | None


class RidgeReadout(NamedTuple):
    """Holds a fitted readout, and a function that makes its held-out predictions."""

    coefficients: Array  # (n, d)
    intercept: Array
    gamma: float
    held_out: Callable[[], HeldOut | None]  # called only when intervals are asked for


def _block(features: Features, X: Array, Y: Array, weights: Array, some: slice) -> Array:
    """Return some rows of [1, F, Y], each scaled by the root of its weight."""
    block = np.column_stack([np.ones(len(X[some])), features(X[some]), Y[some]])
    block *= np.sqrt(weights[some])[:, None]
    return block


def _root(seen: TrainingSummary, features: Features, n: int, gamma: float | None) -> Array:
    """Return a root of the Gram matrix of [1, F, Y], for the samples that ``seen`` still holds.

    Forming the Gram matrix is several times faster than QR, but resolves only a large enough γ.
    """
    block = partial(_block, features, seen.X, seen.Y, seen.weights)
    blocks = spans(0, len(seen.X), max(ROWS, n))
    if gamma and len(seen.X) * n**2 > _SLOW_QR and n + 1 + seen.Y.shape[1] <= routines.PANEL:
        gram = routines.unpack(GRAM.of(map(block, blocks)))
        if gamma * gram[0, 0] > ridge.gram_floor(gram.diagonal()[1 : n + 1]):
            return routines.root(gram)
    return ROOT.of(map(block, blocks))


def added(
    seen: TrainingSummary | None, new: KeptSamples, features: Features, n: int, gamma: float | None
) -> TrainingSummary:
    """Add the ``new`` samples to a summary, or start one with them."""
    if seen is None:
        seen = TrainingSummary(0, new.X[:0], new.Y[:0], None, new.weights[:0], new.take(slice(0)))
    if new.Y.shape[1] != seen.Y.shape[1]:
        raise ValueError(f"y has {new.Y.shape[1]} outputs, but had {seen.Y.shape[1]}. Keep them.")
    seen = TrainingSummary(
        T=seen.T + len(new.X),
        X=np.vstack([seen.X, new.X]),
        Y=np.vstack([seen.Y, new.Y]),
        root=seen.root,
        weights=np.r_[seen.weights, new.weights],
        kept=None if seen.kept is None else seen.kept.joined(new).thinned(n + 1),
    )
    if n >= seen.T:
        return seen
    root = _root(seen, features, n, gamma)
    root = root if seen.root is None else ROOT.merge(seen.root, root)
    # An empty view would keep all the samples in memory, so these are copies.
    return seen._replace(X=seen.X[:0].copy(), Y=seen.Y[:0].copy(), root=root, weights=np.empty(0))


def _cross_validated(F: Array, Y: Array, T: int, samples: float) -> float | None:
    """Return the penalty with the least generalised cross-validation error.

    F and Y may be columns of a root, so no samples are needed. ``samples`` counts those of the T
    rows that are independent and not spent on an intercept.
    """
    U, s, _ = ridge.truncated_svd(F, max(T, F.shape[1]))
    if not len(s):
        return None
    u = U.T @ Y
    penalties = np.sum(s**2) * np.logspace(-30, 2, 193)
    penalties = penalties[penalties > 1e-4 * s[-1] ** 2]  # smaller ones change nothing
    shrunk = penalties / (s[:, None] ** 2 + penalties)
    residual = np.sum(u**2, axis=1) @ shrunk**2 + np.sum((Y - U @ u) ** 2)
    free = max(samples - len(s), 0) + shrunk.sum(axis=0)
    return float(penalties[np.argmin(residual / free**2)])


def _whole_root(seen: TrainingSummary, features: Features) -> Array:
    """Return a root of the Gram matrix of [1, F, Y], for all the samples."""
    if seen.root is not None:
        return seen.root
    return _block(features, seen.X, seen.Y, seen.weights, slice(None))


def _leaving_out(
    seen: TrainingSummary, features: Features, n: int, *, intercept: bool, centred: bool
) -> Callable[[float], HeldOut] | None:
    """Return a function from a penalty to held-out outputs, or None if nothing can be left out."""
    if seen.kept is None:
        return None
    rows = seen.kept.to_leave_out()
    if not rows.units.any():
        return None
    M = _whole_root(seen, features)
    X, total = seen.kept.X, float(M[:, 0] @ M[:, 0])
    only_centres = centred and not intercept
    offset = M[:, 0] @ M[:, 1 + n :] / total
    if only_centres:  # the targets that ``of_centred_data`` asks about
        M = np.hstack([M[:, : 1 + n], M[:, 1 + n :] - M[:, :1] * offset, M[:, :1]])
    K = routines.gram(features(X)) if len(X) <= n and seen.kept.rows.sum() == seen.T else None

    @cache
    def normal(free: bool) -> held_out.NormalEquations:
        means = M[:, 0] @ M[:, 1:] / total if free else np.zeros(M.shape[1] - 1)
        F, Y = np.split(M[:, 1:] - M[:, :1] * means, [n], axis=1)
        return held_out.NormalEquations(
            gram=routines.gram(F.T),
            moment=F.T @ Y,
            feature_means=means[:n],
            target_means=means[n:],
            centred_weight=total if free else np.inf,
        )

    def leave_out(penalty: float, rows: held_out.LeftOutRows, free: bool) -> HeldOut:
        if K is not None:
            return held_out.by_samples(K, rows, penalty, np.ones((len(X), int(free))))
        return held_out.by_features(normal(free), lambda some: features(X[some]), rows, penalty)

    if only_centres:
        return lambda penalty: held_out.of_centred_data(partial(leave_out, penalty), rows, offset)
    return lambda penalty: leave_out(penalty, rows, intercept)


def _held_out(penalty: float, *arguments: Any, **options: Any) -> HeldOut | None:
    at_penalty = _leaving_out(*arguments, **options)
    return None if at_penalty is None else at_penalty(penalty)


def solve(
    seen: TrainingSummary,
    features: Features,
    n: int,
    gamma: float | None,
    *,
    intercept: bool,
    centred: bool,
) -> RidgeReadout:
    """Fit a readout to all the samples. Targets can be ``centred`` without an ``intercept``."""
    M, kept = _whole_root(seen, features), seen.kept
    ones, total = M[:, :1], float(M[:, 0] @ M[:, 0])
    is_centred = np.repeat([intercept, centred], [1 + n, seen.Y.shape[1]])
    means = np.where(is_centred, (ones.T @ M)[0] / total, 0)
    F, Y = np.split((M - ones * means)[:, 1:], [n], axis=1)
    centring = {"intercept": intercept, "centred": centred}
    is_grouped = kept is not None and kept.is_grouped.any()
    held = _leaving_out(seen, features, n, **centring) if is_grouped and gamma is None else None
    if gamma is not None:
        penalty = gamma * total
    elif held is not None:
        penalty = min(GROUP_PENALTIES * (np.sum(F**2) or 1), key=lambda one: held(one).mse)
    else:
        independent = seen.T * (kept.independent_share() if kept else 1)
        penalty = _cross_validated(F, Y, seen.T, independent - centred) or total
    beta = ridge.ridge_path(F, Y, np.array([penalty]))[:, 0]
    return RidgeReadout(
        coefficients=beta,
        intercept=means[1 + n :] - means[1 : 1 + n] @ beta,
        gamma=penalty / total if gamma is None else gamma,
        held_out=partial(_held_out, penalty, seen, features, n, **centring),
    )
