"""The theory of Liao, Couillet and Mahoney (arXiv:2006.05013) for paired cosines and sines.

The cosines have the kernel Φ + D and the sines Φ − D, and each half has a fixed point of its own.
The network then acts as one with the kernel Φ + eD, which is the sum of the two halves
Kₐ = (1 ± e)(Φ ± D)/2. With R = (Φ + eD + κ)⁻¹, the usual equation gives κ, and e solves

    e (n − df₁) + tr R (eΦ + D) = 0

The usual theory is the case D = 0. Here each e tried takes a decomposition, for every cell.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ..linalg.arrays import Array
from ..linalg.eigen import decompose
from ..models.problem import Problem
from . import effective_ridge

USUAL_DECOMPOSITIONS = 8  # for a cell
_MOST_TILT, _TOLERANCE = 1 - 1e-6, 1e-8  # of e


class Kernel(NamedTuple):
    train: Array
    cross: Array  # between the test samples and the training samples
    test: float  # the mean of the diagonal, over the test samples


def errors(problem: Problem, phi: Kernel, D: Kernel, gamma: float, n: int) -> tuple[float, float]:
    """The train and the test MSE."""
    T = len(problem.X)

    @functools.lru_cache(maxsize=1)
    def tilted(e: float) -> tuple[float, Array, float, float]:
        values, U, _ = decompose(phi.train + e * D.train, "paired_fourier")
        point = effective_ridge.solve(values, np.array([gamma * T]), np.array([n]))
        kappa, dof = float(point.kappa[0]), float(point.dof[0])
        R = U / (values + kappa) @ U.T  # on the range, which is all that the kernels reach
        imbalance = e * (n - dof) + float(np.sum(R * (e * phi.train + D.train)))
        return imbalance, R, kappa, float(point.slack[0])

    ends = tilted(-_MOST_TILT)[0], tilted(_MOST_TILT)[0]
    if ends[0] * ends[1] > 0:
        raise FloatingPointError("The two fixed points have no solution here. Raise gamma.")
    e = optimize.brentq(lambda e: tilted(e)[0], -_MOST_TILT, _MOST_TILT, xtol=_TOLERANCE)
    _, R, kappa, slack = tilted(e)
    halves = [
        Kernel(*((1 + sign * e) * (x + sign * d) / 2 for x, d in zip(phi, D, strict=True)))  # type: ignore[operator]
        for sign in (1, -1)
    ]
    duals, smoother = R @ problem.Y, (phi.cross + e * D.cross) @ R
    fit = np.sum((problem.Y - (phi.train + e * D.train) @ duals) ** 2) / T
    bias = np.sum((problem.Y_test - smoother @ problem.Y) ** 2) / len(smoother)
    if slack <= 0:  # at the peak, without a ridge
        return float(fit), np.inf
    RK = [R @ half.train for half in halves]
    (a, b), (_, c) = n / 2 * np.eye(2) - [[np.sum(x * y.T) for y in RK] for x in RK]
    loads = [np.sum(duals * (half.train @ duals)) for half in halves]
    V = np.array([[c, -b], [-b, a]]) @ loads / (a * c - b * b)  # each half's share of tr V
    missed = [
        half.test + np.sum((smoother @ half.train - 2 * half.cross) * smoother) / len(smoother)
        for half in halves
    ]
    ripple = kappa**2 * V @ [np.sum(x * R) for x in RK] / T
    return float(fit + ripple), float(bias + V @ np.clip(missed, 0, None))
