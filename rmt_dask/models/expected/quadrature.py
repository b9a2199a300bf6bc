"""Compute the expected kernel of any activation under Gaussian weights, to a controlled accuracy.

With hₖ the orthonormal Hermite polynomials and μₖ(s) = E[σ(sξ) hₖ(ξ)], Mehler's formula gives
Φ(a, b) = Σₖ μₖ(‖a‖) μₖ(‖b‖) cᵏ. The tail after K terms is at most |c|ᴷ times the energy that they
miss, so each pair gets the terms that it needs. Pairs too nearly parallel for any K are
integrated directly. Errors are relative to √(Φ(a, a) Φ(b, b)).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from ...cautions import caution
from ...linalg.arrays import Array, beside, host, spans
from ...linalg.pairs import Pairs, cosine

Function = Callable[[Array], Array]
TERMS = 128
_TARGET = 1e-12
_PROMISED = 1e-8  # a larger estimated error is reported


class _HermiteSeries(NamedTuple):
    """A series expands σ(sξ) in Hermite polynomials, for each sample's norm s."""

    norms: Array
    mu: Array  # (terms, samples)
    energy: Array  # E σ(sξ)²
    tails: Array  # (terms, samples): the share of the energy that the first 1, 2, ... terms miss
    error: float


def _positive(energy: Array) -> Array:
    return np.where(energy > 0, energy, 1.0)


def _legendre(edges: Array, order: int) -> tuple[Array, Array]:
    nodes, weights = leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


@functools.cache
def _line_rule(level: int) -> tuple[Array, Array]:
    """Return nodes, and weights times hₖ. Panels shrink towards zero, where kinks usually are."""
    width = 0.5 ** (level + 1)
    edges = np.r_[0, width * 0.25 ** np.arange(3, 0, -1), np.arange(width, 11.01 + level, width)]
    x, w = _legendre(np.r_[-edges[:0:-1], edges], 14)
    basis = np.zeros((TERMS, len(x)))
    basis[0] = w * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    for k in range(1, TERMS):
        basis[k] = (x * basis[k - 1] - math.sqrt(k - 1) * basis[k - 2]) / math.sqrt(k)
    return x, basis


def _moments(function: Function, norms: Array, level: int) -> tuple[Array, Array]:
    x, basis = _line_rule(level)
    mu, energy = np.empty((TERMS, len(norms))), np.empty(len(norms))
    for some in spans(0, len(norms), 2**18 // len(x)):
        values = function(x[:, None] * norms[some])
        mu[:, some], energy[some] = basis @ values, basis[0] @ values**2
    return mu, energy


def _spread(key: Array, count: int) -> Array:
    """Return indices of ``count`` entries from the smallest key to the largest."""
    return np.take(np.argsort(key), np.linspace(0, len(key) - 1, min(count, len(key))).astype(int))


def _series(function: Function, norms: Array) -> _HermiteSeries:
    """Refine the rule on a spread of the norms, then apply it to them all."""
    trial = norms[_spread(norms, 24)]
    coarse = _moments(function, trial, 0)
    for level in range(6):
        fine = _moments(function, trial, level + 1)
        size = _positive(fine[1])
        error = max(
            (np.linalg.norm(fine[0] - coarse[0], axis=0) / np.sqrt(size)).max(),
            (np.abs(fine[1] - coarse[1]) / size).max(),
        )
        if error < _TARGET:
            break
        coarse = fine
    mu, energy = _moments(function, norms, level)
    mu[np.abs(mu) < 1e-15 * np.sqrt(energy)] = 0  # so odd and even functions skip half the terms
    tails = (energy - np.cumsum(mu**2, axis=0)) / _positive(energy)
    return _HermiteSeries(norms, mu, energy, tails.clip(1e-16), float(error))


def _horner(c: Array, left: Array, right: Array) -> Array:
    total, term = np.zeros_like(c), np.empty_like(c)
    for power in reversed(range(len(left))):
        a, b = left[power], right[power]
        total *= c
        if a.any():
            total += np.multiply(a, b, out=term)
    return total


def _polar(function: Function, a: Array, b: Array, c: Array, level: int) -> Array:
    """Integrate over the plane of each pair, on arcs that end where w·a or w·b changes sign."""
    t, angular = _legendre(np.array([0.0, 1.0]), 12 * 2**level)
    r, radial = _legendre(np.array([0.0, 9.0 + level]), 32 * 2**level)
    radial = np.tile(radial * r * np.exp(-r * r / 2), 2) / (2 * np.pi)
    r = np.r_[r, -r]
    result = np.zeros(len(c))
    for some in spans(0, len(c), 2**15 // (len(t) * len(r))):
        angle = np.arccos(c[some])[:, None]
        for start, length in ((0 * angle, angle), (angle, np.pi - angle)):
            turn = start + length * t
            u, v = a[some, None] * np.sin(turn), b[some, None] * np.sin(turn - angle)
            product = function(u[..., None] * r) * function(v[..., None] * r)
            result[some] += product @ radial @ angular * length[:, 0]
    return result


def _direct(function: Function, a: Array, b: Array, c: Array, goal: Array) -> tuple[Array, float]:
    """Return integrals, refined on a spread of the pairs, and their error in units of ``goal``."""
    some = np.union1d(_spread(a * b, 6), _spread(c, 6))
    coarse = _polar(function, a[some], b[some], c[some], 0)
    for level in range(4):
        fine = _polar(function, a[some], b[some], c[some], level + 1)
        error = float((np.abs(fine - coarse) / goal[some]).max())
        if error < 1 or len(c) * 4**level > 20_000:  # more would take too long
            break
        coarse = fine
    return _polar(function, a, b, c, level), error


def _fill(
    function: Function, c: Array, a: _HermiteSeries, b: _HermiteSeries, pairs: Pairs
) -> float:
    """Turn cosines into Φ in place, and return the error of the direct integrals."""
    tails = np.sqrt(a.tails.max(axis=1) * b.tails.max(axis=1))
    # K terms are enough for |c| up to reach[K − 1].
    reach = np.maximum.accumulate((_TARGET / tails) ** (1 / np.arange(1, TERMS + 1)))
    goal, error = max(_PROMISED / 10, a.error, b.error), 0.0
    left, right = beside(c, a.mu), beside(c, b.mu)
    for rows, columns in pairs.panels(c):
        panel = c[rows, columns]
        sizes = np.abs(panel)
        usual = np.quantile(host(sizes.reshape(-1)[::17]), 0.98)
        terms = min(int(np.searchsorted(reach, usual)) + 1, TERMS)
        values = _horner(panel, left[:terms, rows, None], right[:terms, None, columns])
        # The few pairs that those terms do not serve are finished on the host.
        is_beyond = sizes > reach[terms - 1]
        i, j = map(host, np.nonzero(is_beyond))
        cosines, found = host(panel[is_beyond]), host(values[is_beyond])
        if terms < TERMS:
            powers = np.vander(cosines, TERMS, increasing=True)
            found = np.einsum("ik,ki,ki->i", powers, a.mu[:, rows][:, i], b.mu[:, j])
        bound = np.abs(cosines) ** TERMS * np.sqrt(a.tails[-1, rows][i] * b.tails[-1, j])
        is_direct = bound > goal / 10
        i, j = i[is_direct], j[is_direct]
        if len(i):
            goals = goal * np.sqrt(_positive(a.energy[rows][i] * b.energy[j]))
            norms = a.norms[rows][i], b.norms[j]
            found[is_direct], missed = _direct(function, *norms, cosines[is_direct], goals)
            error = max(error, missed * goal)
        values[is_beyond] = found
        panel[...] = values
    return error


def expected_kernel(label: str, function: Function, pairs: Pairs) -> Array:
    """Return Φ for the pairs, and warn if its estimated error is above the promised one."""
    aa, bb = map(host, pairs.norms())
    a = _series(function, np.sqrt(aa.ravel()))
    if pairs.diagonal:
        result, error = beside(pairs.A, a.energy[:, None]), a.error
    else:
        b = a if pairs.B is pairs.A else _series(function, np.sqrt(bb.ravel()))
        result = pairs.map(cosine)
        error = max(a.error, b.error, _fill(function, result, a, b, pairs))
    if error > _PROMISED:
        caution(
            f"The expected kernel of {label} has an estimated relative error of up to "
            f"1e{math.ceil(math.log10(error))}, above the {_PROMISED:g} intended. Kinks or jumps "
            "away from zero, and samples of large norm, slow the quadrature down. The theory "
            "is affected first at small gamma."
        )
    return result


def mean_square(function: Function, variance: float) -> float:
    """Return E σ(t)², for a centred Gaussian t of this variance."""
    x, basis = _line_rule(0)
    return float(basis[0] @ function(math.sqrt(variance) * x[None])[0] ** 2)


def hermite_coefficients(function: Function, variances: Array) -> Array:
    """Return the (terms, variances) coefficients μ, for a kernel that is built row by row.

    The terms past the last count as one more. That is exact on the diagonal, and keeps the kernel
    positive semi-definite.
    """
    series = _series(function, np.sqrt(variances))
    terms = min(int((series.tails.max(axis=1) > _TARGET).sum()) + 1, TERMS)
    rest = np.sqrt(series.tails[-1] * series.energy) if terms == TERMS else np.zeros(len(variances))
    return np.vstack([series.mu[:terms], rest])


def kernel_row(mu: Array, variances: Array, covariances: Array, i: int) -> Array:
    """Return E σ(tᵢ) σ(tⱼ) for each j up to i, given the covariances of those Gaussians."""
    c = cosine(covariances, variances[i : i + 1], variances[: i + 1])
    return _horner(c, mu[:, i], mu[:, : i + 1])


def mean_squared_slope(mu: Array, variances: Array) -> float:
    """Return E σ′(t)², averaged over the variances that are not zero."""
    slopes, varies = np.arange(len(mu)) @ mu**2, variances > 0
    return float(np.mean(slopes[varies] / variances[varies])) if varies.any() else 0.0
