"""This is the theory of Liao, Couillet and Mahoney (arXiv:2006.05013) for paired cosines and sines.

The cosines have the kernel Φ + D and the sines Φ − D, and each half has a fixed point of its own.
The network then acts as one with the kernel Φ + eD, which is the sum of the two halves
Kₐ = (1 ± e)(Φ ± D)/2. With R = (Φ + eD + κ)⁻¹, the usual equation gives κ, and e solves

    e (n − df₁) + tr R (eΦ + D) = 0

The usual theory is the case D = 0. Here each e tried takes a decomposition, for every cell.
"""

import functools

import numpy as np
from scipy import optimize

from ..linalg.arrays import Array, KernelFunction
from ..linalg.eigen import decompose
from ..models.problem import Problem
from . import effective_ridge
from .equations import KernelBlocks

USUAL_DECOMPOSITIONS = 8  # for a cell
_MOST_TILT, _TOLERANCE = 1 - 1e-6, 1e-8  # of e


def _blocks(kernel: KernelFunction, problem: Problem) -> tuple[KernelBlocks, KernelBlocks]:
    """Return Φ and D."""
    matrix, X, X_test = kernel.matrix, problem.X, problem.X_test
    phi = KernelBlocks(kernel.label, matrix(X), matrix(X_test, X), np.ones(len(X_test), like=X))
    # D(a, b) is the mean cosine of the sum of the two angles, as Φ is of their difference.
    # A bias only turns each pair, which changes no prediction. So it is left out.
    diagonal = matrix(2 * X_test, np.zeros_like(X[:1]))[:, 0]
    return phi, KernelBlocks(kernel.label, matrix(X, -X), matrix(X_test, -X), diagonal)


def _half(phi: KernelBlocks, D: KernelBlocks, e: float, sign: int) -> KernelBlocks:
    """Return (1 ± e)(Φ ± D)/2, the kernel of the cosines or of the sines."""
    weight = (1 + sign * e) / 2
    return phi._replace(
        train=weight * (phi.train + sign * D.train),
        cross=weight * (phi.cross + sign * D.cross),
        test=weight * (phi.test + sign * D.test),
    )


def errors(problem: Problem, kernel: KernelFunction, gamma: Array, n: Array) -> Array:
    """Return the train and the test MSE for each pair of γ and n, as (2, cells)."""
    phi, D = _blocks(kernel, problem)
    cells = zip(gamma.tolist(), n.tolist(), strict=True)
    return np.transpose([_cell_errors(problem, phi, D, *cell) for cell in cells])


def _cell_errors(
    problem: Problem, phi: KernelBlocks, D: KernelBlocks, gamma: float, n: int
) -> tuple[float, float]:
    """Return the train and the test MSE of one cell."""
    T = len(problem.X)

    @functools.lru_cache(maxsize=1)
    def tilted(e: float) -> tuple[float, Array, float, float]:
        eigen = decompose(phi.train + e * D.train, phi.label)
        values, U = eigen.values, eigen.vectors
        point = effective_ridge.solve(values, np.array([gamma * T]), np.array([n]))
        kappa, dof = float(point.kappa[0]), float(point.dof[0])
        R = U / (eigen.spectrum + kappa) @ U.T  # on the range, which is all that the kernels reach
        imbalance = e * (n - dof) + float(np.sum(R * (e * phi.train + D.train)))
        return imbalance, R, kappa, float(point.slack[0])

    ends = tilted(-_MOST_TILT)[0], tilted(_MOST_TILT)[0]
    if ends[0] * ends[1] > 0:
        raise FloatingPointError("The two fixed points have no solution here. Raise gamma.")
    e = optimize.brentq(lambda e: tilted(e)[0], -_MOST_TILT, _MOST_TILT, xtol=_TOLERANCE)
    _, R, kappa, slack = tilted(e)
    halves = [_half(phi, D, e, sign) for sign in (1, -1)]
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
        half.test.mean()
        + np.sum((smoother @ half.train - 2 * half.cross) * smoother) / len(smoother)
        for half in halves
    ]
    ripple = kappa**2 * V @ [np.sum(x * R) for x in RK] / T
    return float(fit + ripple), float(bias + V @ np.clip(missed, 0, None))
