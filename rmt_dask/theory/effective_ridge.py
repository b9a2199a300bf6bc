"""The effective ridge κ turns a finite network into kernel ridge regression with Φ.

With λ the positive eigenvalues of Φ, r = 1/(λ + κ), df₁ = Σ λr and df₂ = Σ (λr)², κ solves
κ (n − df₁) = γT. Each eigenvalue counts with a weight: 1, or an estimate from random probes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..linalg.arrays import Array
from ..linalg.interpolation import Interpolated


class FixedPoint(NamedTuple):
    """A fixed point has one value of each quantity for each cell."""

    kappa: Array
    dof: Array  # df₁
    slack: Array  # n − df₂
    delta: Array
    curvature: Array  # Σ λr²


def _sums(eigenvalues: Array, weights: Array, kappa: Array) -> Array:
    """Return Σ r, Σ λr and Σ λr²."""
    r = 1 / np.add.outer(eigenvalues, kappa)
    return np.stack([weights @ r, weights * eigenvalues @ r, weights * eigenvalues @ (r * r)])


def solve(eigenvalues: Array, penalty: Array, n: Array, weights: Array | None = None) -> FixedPoint:
    """Return the fixed point for each pair of ``penalty`` (γT) and ``n``.

    The equation is convex, so Newton's method falls monotonically onto the root from above.
    Its step is arranged so that nothing cancels at n = rank, where the root is hardest.
    """
    weights = np.ones(len(eigenvalues)) if weights is None else weights
    rank = round(float(weights.sum()), 6)
    sums = Interpolated(partial(_sums, eigenvalues, weights), 2**15 // (len(eigenvalues) + 1))
    ridgeless = (penalty == 0) & (n >= rank)
    kappa = np.zeros(len(n))
    active = np.flatnonzero(~ridgeless)
    kappa[active] = (penalty[active] + weights @ eigenvalues) / n[active]
    for _ in range(1200):  # at n = rank a step only halves κ, which may have to reach 1e-160
        if not len(active):
            break
        k, width = kappa[active], n[active]
        trace, dof, curvature = sums(k)
        free = np.where(dof < rank / 2, width - dof, width - rank + k * trace)
        kappa[active] = (k * (k * curvature) + penalty[active]) / (free + k * curvature)
        active = active[~(np.abs(kappa[active] - k) <= 1e-8 * k)]  # the error is then its square
    else:
        raise FloatingPointError("The effective ridge did not converge. Rescale the data.")
    _, dof, curvature = sums(kappa)
    free = np.divide(penalty, kappa, out=n - np.float64(rank), where=~ridgeless)  # n − df₁
    with np.errstate(over="ignore"):
        delta = np.divide(dof, free, out=np.full(len(n), np.inf), where=free > 0)
    return FixedPoint(kappa, dof, free + kappa * curvature, delta, curvature)
