"""Find the spectrum of an activation's Φ, and of a teacher, on Gaussian inputs x ~ N(0, I/p).

Write x = r·u, with its norm r and its direction u. Φ depends only on two norms and one cosine, so
its eigenfunctions are a function of r times a spherical harmonic of u. For each degree l, Funk and
Hecke's formula leaves a kernel between norms, which is decomposed on a grid of r. Each of its
eigenvalues is shared by all the harmonics of that degree.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy import special

from ...linalg import routines
from ...linalg.arrays import Array
from ...linalg.interpolation import Interpolated
from .. import kernels
from ..activations import Sigma
from ..weights import GAUSSIAN

_NORMS = 24  # on the grid of r
_UNUSUAL = 1e-12  # the chance of a norm beyond either end of that grid
_ANGLES = 80  # on either side of a right angle
_WIDEST_ANGLE = 16  # over √p, from a right angle. No pair of samples is further from it.
_MOST_DEGREE = 48
_MOST_HARMONICS = 1e16  # of one degree, beyond which its eigenvalues drown in rounding
_ROUNDING = 1e-13  # of the integrals, as a share of E σ²
_LEAST_TAIL = 1e-9  # likewise. Less is the rounding of all the degrees together.
_RESOLVED = 10  # times the resolution: the least scale at which unlisted modes hardly count
_SCALES_AT_A_TIME = 128


class Modes(NamedTuple):
    """This is a spectrum as ``Population`` takes it, with what shows where its theory holds."""

    eigenvalues: Array
    multiplicity: Array
    power: Array
    unlearnt: float  # the target's energy outside those eigenspaces
    tail: float
    resolution: float  # eigenvalues down to this one are all listed, and are accurate
    norm_weights: Array  # the probability of each norm on the grid
    profiles: Array  # (norms, eigenvalues): the mean square of an eigenfunction at that norm
    tail_profile: Array  # what the tail adds to Φ(x, x) at each norm

    def dispersion(self, scale: Array, size: Array) -> Array:
        """Return the standard deviation of a sample's leverage, over ``size``, at each scale s.

        The averaged theory takes the leverage Σ φ(x)² η/(η + s) to be the same for all samples.
        In low dimension it is not, since their norms differ. A neuron's leverage differs as much,
        by the norm of w, so ``size`` is the lesser of T and n. The result is infinite where a fit
        would learn modes that are not resolved.
        """

        def variance(s: Array) -> Array:
            learnt = self.eigenvalues[:, None] / np.add.outer(self.eigenvalues, s)
            leverage = self.profiles * self.multiplicity @ learnt + self.tail_profile[:, None] / s
            return np.asarray(self.norm_weights @ (leverage - self.norm_weights @ leverage) ** 2)

        least = max(_RESOLVED * self.resolution, _ROUNDING * self.eigenvalues.min())
        [variances] = Interpolated(lambda s: variance(s)[None], _SCALES_AT_A_TIME)(
            scale.clip(least)
        )
        is_resolved = scale >= _RESOLVED * self.resolution
        return np.where(is_resolved, np.sqrt(variances.clip(0)) / size, np.inf)


def _norms(p: int) -> tuple[Array, Array]:
    """Return a grid of r with its probabilities. p·r²/2 follows a gamma law."""
    halves = special.gammaincinv(p / 2, _UNUSUAL), special.gammainccinv(p / 2, _UNUSUAL)
    low, high = np.sqrt(2 * np.array(halves) / p)
    nodes, weights = leggauss(_NORMS)
    r = low + (high - low) * (nodes + 1) / 2
    log_density = (p - 1) * np.log(r) - p * (r - 1) * (r + 1) / 2
    weights = weights * np.exp(log_density - log_density.max())
    return r, weights / weights.sum()


def _cosines(p: int) -> tuple[Array, Array]:
    """Return a grid of the cosine between two directions, with its probabilities.

    It is a grid of the angle, in which every Φ is smooth. It is split at the right angle, where a
    teacher such as ReLU has its kink.
    """
    if p == 1:
        return np.array([-1.0, 1.0]), np.full(2, 0.5)
    nodes, weights = leggauss(_ANGLES)
    tilt = min(math.pi / 2, _WIDEST_ANGLE / math.sqrt(p)) * (nodes + 1) / 2
    cosines = np.sin(tilt)
    weights = weights * np.exp((p - 2) / 2 * np.log1p(-(cosines**2)))
    return np.r_[-cosines, cosines], np.tile(weights, 2) / (2 * weights.sum())


def _harmonics(p: int) -> list[float]:
    """Count the spherical harmonics of each degree that is resolved, and of the next."""
    if p == 1:
        return [1.0, 1.0, math.inf]
    counts = [1.0, float(p)]
    while len(counts) < 3 or (len(counts) <= _MOST_DEGREE + 1 and counts[-1] < _MOST_HARMONICS):
        degree = len(counts)
        lower = math.comb(p + degree - 3, degree - 2)
        counts.append(float(math.comb(p + degree - 1, degree) - lower))
    return counts


def _gegenbauer(p: int, degrees: int, cosines: Array) -> Array:
    """Evaluate the polynomials that are orthonormal under the law of the cosine."""
    values = np.ones((degrees, len(cosines)))
    step = 1 / math.sqrt(p)
    values[1] = cosines / step
    for k in range(2, degrees):
        last_step, step = step, math.sqrt(k * (k + p - 3) / ((2 * k + p - 2) * (2 * k + p - 4)))
        values[k] = (cosines * values[k - 1] - last_step * values[k - 2]) / step
    return values


def modes(sigma: Sigma, teacher: Sigma, p: int) -> Modes:
    """Decompose Φ of ``sigma``, and along its eigenspaces the target ``teacher(√p·x₁)``."""
    (r, norm_weights), (cosines, angle_weights) = _norms(p), _cosines(p)
    (*harmonics, next_harmonics), roots = _harmonics(p), np.sqrt(norm_weights)
    projectors = _gegenbauer(p, len(harmonics), cosines) * angle_weights

    kernel = kernels.expected_kernel(sigma, GAUSSIAN)
    directions = np.column_stack([cosines, np.sqrt(1 - cosines**2)])
    on_the_axis, around_it = np.outer(r, [1, 0]), (r[:, None, None] * directions).reshape(-1, 2)
    phi = kernel.matrix(on_the_axis, around_it).reshape(len(r), len(r), len(cosines))
    diagonal = kernel.diagonal(on_the_axis)
    trace = float(norm_weights @ diagonal)
    target = teacher(math.sqrt(p) * np.outer(r, cosines))
    energy = float(norm_weights @ target**2 @ angle_weights)

    degrees, resolution = [], 0.0
    for count, projector in zip(harmonics, projectors, strict=True):
        values, vectors = routines.eigh(roots[:, None] * (phi @ projector) * roots)
        kept = values > max(_ROUNDING * trace, -2 * values[0])
        values, vectors = values * kept / math.sqrt(count), vectors[:, kept]
        overlaps = (roots * (target @ projector)) @ vectors
        degrees.append((values[kept], np.full(kept.sum(), count), overlaps**2, vectors**2))
        # The grid of r resolves about a third as many modes as it has points.
        resolution = max(resolution, values[-_NORMS // 3])
    eigenvalues, multiplicity, power, squares = map(np.hstack, zip(*degrees, strict=True))
    profiles = squares / norm_weights[:, None]
    tail_profile = diagonal - profiles @ (eigenvalues * multiplicity)
    tail, unlearnt = float(norm_weights @ tail_profile), energy - float(power.sum())
    if tail > _LEAST_TAIL * trace:  # at worst it is all of the next degree
        resolution = max(resolution, tail / next_harmonics, _ROUNDING * trace)
    else:
        tail, tail_profile = 0.0, np.zeros(len(r))
    return Modes(
        eigenvalues=eigenvalues,
        multiplicity=multiplicity,
        power=power,
        unlearnt=unlearnt if unlearnt > _LEAST_TAIL * energy else 0.0,
        tail=tail,
        resolution=resolution,
        norm_weights=norm_weights,
        profiles=profiles,
        tail_profile=tail_profile,
    )
