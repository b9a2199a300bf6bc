"""Compute the eigenvalues of FFᵀ/T: their limiting law, and those of one draw.

With λ the positive eigenvalues of Φ, κ(z) solves κ (n − Σ λ/(λ + κ)) = −zT. The equation maps the
lower half-plane into itself, so for Im z > 0 it has exactly one root there.
"""

import numpy as np

from ..linalg import routines
from ..linalg.arrays import EPS, Array, spans
from ..linalg.eigen import null_count
from . import effective_ridge


def positive_eigenvalues(K: Array, label: str) -> Array:
    values = routines.eigenvalues(K)
    return values[null_count(values, len(K), label) :]


def _newton(values: Array, n: int, zT: Array, kappa: Array, tolerance: float) -> Array:
    active = np.arange(len(zT))
    kappa = kappa.copy()
    for _ in range(200):
        k = kappa[active]
        r = 1 / (values + k[:, None])
        curvature = (r * r) @ values
        dof = r @ values
        free = np.where(np.abs(dof) < len(values) / 2, n - dof, n - len(values) + k * r.sum(axis=1))
        step = (k * free + zT[active]) / (free + k * curvature)
        rising = (k - step).imag >= 0  # stay in the half-plane that holds the root
        kappa[active] = np.where(rising, (k - step).real + 0.1j * k.imag, k - step)
        active = active[~(np.abs(step) <= tolerance * np.abs(k))]
        if not len(active):
            return kappa
    raise FloatingPointError("The fixed point of the spectrum did not converge.")


def complex_ridge(values: Array, n: int, T: int, z: Array) -> Array:
    """Return κ(z) for Im z > 0, continued from far above the axis to stay on the right branch."""
    kappa = np.empty(len(z), complex)
    for some in spans(0, len(z), 2**16 // (len(values) + 1)):
        x, goal = z[some].real, z[some].imag
        height = np.maximum(4 * (np.abs(x) + values.sum() / T * (1 + n / T)), goal)
        k = -(x + 1j * height) * T / n
        while (height > goal).any():
            falling = height > goal
            height = np.maximum(height / 4, goal)
            k[falling] = _newton(values, n, (x + 1j * height)[falling] * T, k[falling], 1e-2)
        kappa[some] = _newton(values, n, z[some] * T, k, 1e-8)
    return kappa


def ridge_at(values: Array, n: int, T: int, z: complex) -> complex:
    """Return κ(z) for any z off [0, ∞)."""
    if z.imag == 0:
        return float(effective_ridge.solve(values, np.array([-z.real * T]), np.array([n])).kappa[0])
    kappa = complex(complex_ridge(values, n, T, np.array([complex(z.real, abs(z.imag))]))[0])
    return kappa if z.imag > 0 else kappa.conjugate()


def law(values: Array, n: int, T: int, x: Array) -> tuple[Array, Array, float]:
    """Return the density and the distribution function at x ≥ 0, and the atom at zero.

    The distribution function is −Im E log det(FFᵀ/T − z)/πT just above the axis. Its equivalent,
    Σ log(−z(1 + λ/κ)) + n log(1 + δ) − nδ/(1 + δ), needs no integration over a grid.
    """
    rank = min(n, len(values))
    atom = 1 - rank / T
    density = np.full(len(x), np.inf if n == len(values) else 0.0)  # a hard edge at zero
    cdf = np.full(len(x), atom)
    positive = np.flatnonzero(x > 0)
    for some in (positive[span] for span in spans(0, len(positive), 256)):
        z = x[some] * (1 + 1e-10j)
        kappa = complex_ridge(values, n, T, z)
        dof = (1 / (values + kappa[:, None])) @ values
        density[some] = ((dof - rank) / (z * T)).imag / np.pi
        # Every logarithm's argument lies in the lower half-plane; 1/(1 + δ) is −zT/nκ.
        inverse = -z * T / (n * kappa)
        turns = np.abs(np.angle(n / T * values * inverse[:, None] - z[:, None])).sum(axis=1)
        turns -= n * (np.abs(np.angle(inverse)) + inverse.imag)
        cdf[some] = 1 - len(values) / T + turns / (np.pi * T)
    return density.clip(0), cdf.clip(atom, 1), atom


def empirical_cdf(F: Array, x: Array) -> Array:
    """Return the share of the T eigenvalues of FFᵀ/T at or below each x."""
    T = len(F)
    gram = routines.gram(F.T if F.shape[1] <= T else F)  # both have the same positive eigenvalues
    values = routines.eigenvalues(gram) / T
    values = values[values > max(len(gram), 16) * EPS * values[-1]]
    cdf: Array = (T - len(values) + np.searchsorted(values, x, side="right")) / T
    return cdf
