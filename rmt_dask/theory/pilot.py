"""Measure the averaged theory's sums on a pilot of T₀ samples, and continue them beyond.

The pilot's own eigenvalues λ are not those of the population, and would make every error too low.
But a fit to it at the ridge ρ acts on the population at the scale s. With r = 1/(λ + ρ):

    z = Σ λr       s = ρ/(T₀ − z)       d = −dz/d log s       B = loo(ρ) · (T₀ − q)/T₀

B is what the mean fit misses, noise included. The pilot can be trusted until z reaches T₀/2. Below
that scale s*, z and B go on as the power laws that they followed before. L follows from B.

Samples in groups count as T₀/D independent ones, with D the design effect.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from ..linalg import streams
from ..linalg.arrays import Array, spans
from ..linalg.eigen import Eigen
from ..linalg.pairs import squared_norms
from ..models.populations.known_spectrum import Counts
from ..models.problem import Problem
from ..readouts import groups as grouping
from ..readouts.leave_one_out import leaving_out
from .equations import BATCH_ENTRIES

RIDGES_IN_A_DECADE = 5
_MARGIN = 1000  # the factor by which the ridges pass the eigenvalues, at either end
_TRUSTED = 0.5  # share of the pilot's samples that z may reach
_FITTED_RANGE = 10  # the factor by which z falls over the scales that the power laws are fitted to
_FALL_OF_Z = 0.02, 0.98  # the least and the greatest exponent
_FASTEST_FALL_OF_B = 0.95
_ROUNDS = 3
_STEP = 0.04  # in log s
_LOG_SCALES = np.arange(-670, 670, _STEP)  # of the tables, which reach the limits of a float
_TINY = 1e-300


class Measured(NamedTuple):
    """This is what leaving out shows, at each of some ascending ridges."""

    ridge: Array
    loo: Array  # the MSE of kernel regression, or of the mean network
    spread: Array  # a network's variance, times n − df₂
    stderr: Array  # of ``loo``, relative to it
    unevenness: Array  # of the leverages h: the standard deviation of h/(1 − h) over its mean


def _relative_stderr(squares: Array, groups: Array | None) -> Array:
    """Return each column mean's relative standard error. Only whole groups are independent."""
    sums = gaps = squares - squares.mean(axis=0)
    if groups is not None:
        sums = np.vstack([gaps[rows].sum(axis=1) for rows in grouping.members(groups)])
    total, count = squares.sum(axis=0).clip(_TINY), len(sums)
    few = special.stdtrit(count - 1, 0.95) / special.ndtri(0.95)  # Student's factor for the band
    return np.asarray(few * np.sqrt(squared_norms((sums / total).T) * count / (count - 1)))


def measure(problem: Problem, eigen: Eigen) -> Measured:
    values, Y = eigen.values, problem.Y
    low, high = values[0] / _MARGIN, values[-1] * _MARGIN
    ridges = np.geomspace(low, high, math.ceil(RIDGES_IN_A_DECADE * math.log10(high / low)))
    left_out = leaving_out(eigen, Y, problem.targets.centred, problem.groups)
    load, found = squared_norms(eigen.vectors.T @ Y) * values, []
    for some in spans(0, len(ridges), max(BATCH_ENTRIES // Y.size, 8)):
        residuals, g, centring = left_out.each(ridges[some])
        squares = np.sum((residuals + centring) ** 2, axis=2)
        spread = g.mean(axis=0) * (load @ np.add.outer(values, ridges[some]) ** -2)
        found.append([squares.mean(axis=0), spread, _relative_stderr(squares, problem.groups)])
    leverages = np.empty((len(Y), len(ridges)))
    for rows in spans(0, len(Y), 256):
        leverages[rows] = eigen.vectors[rows] ** 2 * values @ (1 / np.add.outer(values, ridges))
    odds = leverages / (1 - leverages).clip(1e-16)
    loo, spread, stderr = np.hstack(found)
    return Measured(ridges, loo, spread, stderr, odds.std(axis=0) / odds.mean(axis=0))


def _ridge_at(values: Array, ridges: Array, z: float) -> float:
    """Return the ridge at which so many modes are learnt, or else the nearest of ``ridges``."""
    learnt = values @ (1 / np.add.outer(values, ridges))
    return float(np.exp(np.interp(-math.log(z), -np.log(learnt), np.log(ridges))))


def design_effect(eigen: Eigen, groups: Array | None, ridges: Array) -> float:
    """Return the samples that are worth one independent one: 1 without groups, 2 for pairs of
    copies.

    Even independent samples look alike to a fit with few modes, so the effect is taken relative to
    that of shuffled groups. It depends on the ridge, and the ridge that matters depends on it. A
    few rounds settle that.
    """
    if groups is None:
        return 1.0
    T, sizes = len(groups), np.unique(groups, return_counts=True)[1]
    shuffled = streams.generator(0, streams.Stream.PROBES, 6).permutation(groups)
    effect = float(sizes @ sizes) / T
    for _ in range(_ROUNDS):
        ridge = _ridge_at(eigen.values, ridges, _TRUSTED * T / effect)
        own, by_chance = (
            grouping.design_effect(eigen.values, eigen.vectors, one, ridge)
            for one in (groups, shuffled)
        )
        effect = max(own / by_chance, 1.0)
    return effect


class _Reach(NamedTuple):
    """These are the measured curves, from s* upwards."""

    log_scale: Array
    log_odds: Array  # of z/(1 − z/rank), which is z itself unless the rank is finite
    slope: Array  # of that against log s, without its sign
    log_missed: Array  # B
    stderr: Array
    unevenness: Array


def _reach(values: Array, measured: Measured, T: int, effect: float, rank: float) -> _Reach:
    first = _ridge_at(values, measured.ridge, _TRUSTED * T / effect)
    ridge = np.r_[first, measured.ridge[measured.ridge > 1.1 * first]]
    r = 1 / np.add.outer(values, ridge)
    z, curvature = values @ r, values @ (r * r)
    s = ridge / (T - effect * z)
    d = ridge * curvature / (1 - s * effect * curvature).clip(1e-3)
    left = (rank - len(values) + ridge * r.sum(axis=0)) / rank if rank < np.inf else 1.0
    x = np.log(measured.ridge)
    log_loo = PchipInterpolator(x, np.log(measured.loo.clip(_TINY)))(np.log(ridge))
    return _Reach(
        log_scale=np.log(s),
        log_odds=np.log(z / left),
        slope=d / (z * left),
        log_missed=log_loo + np.log1p(-effect * (z - d) / T),
        stderr=np.asarray(np.interp(np.log(ridge), x, measured.stderr)),
        unevenness=np.asarray(np.interp(np.log(ridge), x, measured.unevenness)),
    )


def _log_fullness(log_odds: Array, rank: float) -> Array:
    """Return the logarithm of 1/(1 − z/rank), by which z is below its odds."""
    return np.asarray(np.logaddexp(0, log_odds - math.log(rank)))


def _exponents(reach: _Reach, rank: float) -> tuple[float, float]:
    """Return how fast the odds of z fall with s, and how fast B falls with z, just above s*."""
    x = np.arange(reach.log_scale[0], reach.log_scale[-1], _STEP)
    log_odds, log_missed = (
        np.interp(x, reach.log_scale, y) for y in (reach.log_odds, reach.log_missed)
    )
    log_z = log_odds - _log_fullness(log_odds, rank)
    fitted = log_z >= log_z[0] - math.log(_FITTED_RANGE)
    of_z = float(np.clip(-np.polyfit(x[fitted], log_odds[fitted], 1)[0], *_FALL_OF_Z))
    of_missed = -np.polyfit(log_z[fitted], log_missed[fitted], 1)[0]
    return of_z, float(np.clip(of_missed, 0, _FASTEST_FALL_OF_B / of_z))


def _spread(missed: Array) -> Array:
    """Return L, from the table of B. It is s times the integral of B′(t)/t from s upwards."""
    steps = np.diff(missed) * np.exp(-(_LOG_SCALES[1:] + _LOG_SCALES[:-1]) / 2)
    integrals = np.r_[np.cumsum(steps[::-1])[::-1], 0]
    return np.asarray((integrals * np.exp(_LOG_SCALES)).clip(0))


class Uncertainty(NamedTuple):
    """This is what makes B uncertain, at each of some scales.

    Below s*, the first two are those of s*.
    """

    stderr: Array
    unevenness: Array
    further_modes: Array  # the logarithm of z/z*, or 0 above s*
    promised: Array  # by how much log B is below its last measured value
    # Near a finite rank that the pilot has not reached, B drops to the noise, which the pilot
    # cannot tell from the rest. This is by how much log B may then be lower still.
    unseen_fall: Array


class PilotCurves:
    """These tables give the sums at all scales. ``most_modes`` bounds the kernel's rank."""

    tail = 0.0

    def __init__(
        self, values: Array, measured: Measured, T: int, effect: float, most_modes: float
    ) -> None:
        is_complete = len(values) <= _TRUSTED * T / effect  # the pilot has seen every mode
        self.rank = float(len(values) if is_complete else max(most_modes, len(values)))
        self._reach = reach = _reach(values, measured, T, effect, self.rank)
        fall_of_z, fall_of_missed = _exponents(reach, self.rank)
        fall_of_z = 1.0 if is_complete else fall_of_z
        # First the measured curves, which are held constant past their ends.
        x = _LOG_SCALES.clip(reach.log_scale[0], reach.log_scale[-1])
        measured_odds, slope, log_missed = (
            PchipInterpolator(reach.log_scale, y)(x)
            for y in (reach.log_odds, reach.slope, reach.log_missed)
        )
        # Then z goes on past both. Its slope at s* fades into the fitted one, without a step.
        below, above = (x - _LOG_SCALES).clip(0), (_LOG_SCALES - x).clip(0)
        fading = (slope[0] - fall_of_z) * np.expm1(-below)
        self._log_odds = measured_odds + fall_of_z * below - fading - above
        self._slope = slope + fading
        # B follows z below s*, and so levels off where z does.
        fullness = _log_fullness(self._log_odds, self.rank)
        fuller = (fullness - _log_fullness(measured_odds, self.rank)).clip(0)
        self._further_modes = (self._log_odds - measured_odds - fuller).clip(0)
        self._promised = fall_of_missed * self._further_modes
        self._unseen_fall = np.zeros_like(fuller) if is_complete else fall_of_missed * fuller
        self._log_missed = log_missed - self._promised
        self._spread = _spread(np.exp(self._log_missed))
        self.floor = float(np.exp(self._log_missed[0]))
        self.trace = float(np.exp((self._log_odds - fullness + _LOG_SCALES).max()))

    def counts(self, s: Array) -> Counts:
        log_odds, slope = (
            np.interp(np.log(s), _LOG_SCALES, y) for y in (self._log_odds, self._slope)
        )
        fullness = _log_fullness(log_odds, self.rank)
        z, left = np.exp(log_odds - fullness), np.exp(-fullness)
        return Counts(z, z * left * slope, self.rank * left)

    def energies(self, s: Array) -> tuple[Array, Array]:
        x = np.log(s)
        missed = np.exp(np.interp(x, _LOG_SCALES, self._log_missed))
        return missed, np.interp(x, _LOG_SCALES, self._spread)

    def uncertainty(self, s: Array) -> Uncertainty:
        x, reach = np.log(s.clip(_TINY)), self._reach
        measured = (np.interp(x, reach.log_scale, y) for y in (reach.stderr, reach.unevenness))
        tables = self._further_modes, self._promised, self._unseen_fall
        return Uncertainty(*measured, *(np.interp(x, _LOG_SCALES, y) for y in tables))
