"""Correct the theory for finite size, as docs/theory.md derives.

The papers' theory weights every feature alike. A feature of high leverage really counts for less,
and misses the test samples by more. Both effects are measured on fresh feature columns f. With
R = (Φ + κI)⁻¹, each has the residuals of ``residuals.py``, and

    q = fᵀRf      d = fᵀRΦRf      d₃ = fᵀRΦRΦRf      t = fᵀRY      t₂ = fᵀRΦRY

These depend on a cell only through κ, and slowly once each is divided by its mean. So they are
computed on a fixed ladder of κ and interpolated. A cell's value never depends on the other cells.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..cautions import DOUBTFUL_CORRECTION, DOUBTFUL_DISPERSION
from ..linalg.arrays import Array, filtered, host, spans
from .effective_ridge import FixedPoint
from .equations import Factored
from .residuals import ResidualsAt, few_outputs

FreshColumns = Callable[[slice], Array]  # gives Uᵀf for the columns of some neurons

COLUMNS = 256  # that every cell gets, and that are drawn at a time
MOST_COLUMNS = 2048  # for the cells where those few could mislead
CELLS = 128  # corrected at a time, so that their columns stay in cache
ENTRIES = 2**20  # of the ladder and of those cells' columns, at the most
_NOISY_DISPERSION = 0.15  # above this, the few columns are often more than 2% of the MSE off
_HEAVY_TAIL = 0.6  # the spread of q over its mean, from which a few rare columns decide
_RUNG = 4.0  # the ratio between neighbours on the ladder
_MARGIN = 1e5  # by which κ may pass the eigenvalues before nothing changes any more
_LEAST_DIVISOR = 0.05  # of a column's weight, where the expansion has long since failed
_ITERATIONS = 3  # for the common shift of all leverages. More change nothing that was measured.


class _Profile(NamedTuple):
    """A profile has each quantity above for each κ or cell, and for each column."""

    q: Array
    d: Array
    d3: Array
    tt: Array  # ‖t‖²
    tt2: Array  # t·t₂
    g: Array
    g2: Array
    pull: Array  # t·(mean ρe), over the bias
    mean_pull: Array  # what that would average to over endless columns

    def relative(self, df1: Array) -> "_Profile":
        """Return the profile in units that make its numbers about 1 in size."""
        d, tt, g = (values.mean(axis=1) for values in (self.d, self.tt, self.g))
        return self._replace(
            q=_over(self.q - self.q.mean(axis=1, keepdims=True), df1),
            d=_over(self.d, d, otherwise=1),
            d3=_over(self.d3, d),
            tt=_over(self.tt, tt, otherwise=1),
            tt2=_over(self.tt2, tt),
            g=_over(self.g, g, otherwise=1),
            g2=_over(self.g2, g),
        )


def _over(values: Array, scale: Array, otherwise: float = 0.0) -> Array:
    """Divide by ``scale``. A scale of zero means that the term to be corrected is zero too."""
    quotient = np.full(values.shape, float(otherwise))
    return np.asarray(np.divide(values, scale[:, None], out=quotient, where=scale[:, None] > 0))


def _mean(a: Array, b: Array) -> Array:
    """Return ⟨·⟩ of a product of (cells, columns) arrays, for each cell."""
    return np.asarray((a[:, None, :] @ b[:, :, None])[:, 0, 0] / a.shape[1], float)


def _factors(profile: _Profile, n: Array, df1: Array, free: Array) -> Array:
    """Return what multiplies the bias and the variance, from relative profiles.

    ``free`` is n − df₂.
    """
    df2, shift = n - free, np.zeros(len(n))
    spread = profile.q * (df1 / n).astype(profile.q.dtype)[:, None]
    weight = np.empty_like(spread)  # ω
    for _ in range(_ITERATIONS):
        np.add(spread, (1 + shift).astype(weight.dtype)[:, None], out=weight)
        np.reciprocal(np.maximum(weight, _LEAST_DIVISOR, out=weight), out=weight)
        shift = -df2 / n * (_mean(weight, profile.d) - 1)  # ē
    excess, squared = weight - 1, weight * weight
    mean_excess = excess.mean(axis=1)
    A = (1 + _mean(excess, profile.tt2)) ** -2
    M = (1 + _mean(excess, profile.d3)) ** -2
    G = 1 - 2 * _mean(excess, profile.g2)
    leverage = squared * profile.d
    slack = n - M * df2 * _mean(leverage, profile.d)
    holds = (slack > 0) & (free > 0) & (G > 0)
    echo = M * df2 * _mean(leverage, profile.g) * _mean(leverage, profile.tt)
    variance = A * G * (_mean(squared * profile.tt, profile.g) + echo / np.where(holds, slack, 1))
    pull = _mean(excess - mean_excess[:, None], profile.pull)
    pull += mean_excess * profile.mean_pull[:, 0]
    return np.stack([1 - 2 * pull, np.where(holds, variance * free / n, np.inf)])


def _cubic(x: Array) -> Array:
    """Return Lagrange's weights of the points −1, 0, 1 and 2, for x between the middle two."""
    a, b, c, d = x + 1, x, x - 1, x - 2
    return np.stack([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6], axis=1)


def _ladder(
    factored: Factored, residuals_at: ResidualsAt, fresh: FreshColumns, kappa: Array, columns: int
) -> Array:
    """Return the relative profiles of so many columns, as (quantities, κ, columns)."""
    values, u = factored.eigen.spectrum, few_outputs(factored.u)
    r, residuals_of = 1 / np.add.outer(values, kappa), residuals_at(kappa)
    share = values[:, None] * r
    gains = np.hstack([r, share * r, share * share * r])

    def profile(neurons: slice) -> _Profile:
        f = fresh(neurons)
        missed = residuals_of(f, neurons)
        q, d, d3 = np.split(host(gains.T @ np.square(f.astype(float, copy=False))), 3)
        t, t2 = np.split(host(filtered(f.T, gains[:, : 2 * len(kappa)], u)).swapaxes(0, 1), 2)
        return _Profile(
            q=q,
            d=d,
            d3=d3,
            tt=np.sum(t * t, axis=2),
            tt2=np.sum(t * t2, axis=2),
            g=missed.g,
            g2=missed.g2,
            pull=_over(np.sum(t * missed.overlap, axis=2), missed.bias),
            mean_pull=_over(np.broadcast_to(missed.bias_slope[:, None], q.shape), missed.bias),
        )

    batches = [np.array(profile(neurons)) for neurons in spans(0, columns, COLUMNS)]
    return np.array(_Profile(*np.concatenate(batches, axis=2)).relative(host(share.sum(axis=0))))


def mse_change(
    factored: Factored,
    residuals_at: ResidualsAt,
    fresh: FreshColumns,
    point: FixedPoint,
    n: Array,
    terms: Array,
    dispersion: Array | None,
) -> Array:
    """Return what to add to each of ``terms``, which are the cells' bias and their variance.

    The change is infinite where the expansion fails, as it does at the interpolation peak. Given
    the cells' ``dispersion``, the noisy ones are done again with more columns.
    """
    values = factored.eigen.values
    if not len(values):  # Φ is zero, and so is every feature
        return np.zeros_like(terms)
    kappa = point.kappa.clip(values[0] / _MARGIN, values[-1] * _MARGIN)
    below, above = np.divmod(np.log(kappa) / np.log(_RUNG), 1)
    factors, dtype = np.empty((2, len(n))), fresh(slice(0, COLUMNS)).dtype

    def estimate(is_chosen: Array, columns: int) -> Array:
        """Interpolate the chosen cells' factors between four rungs, and return all the changes."""
        lower_rungs = np.unique(below[is_chosen])
        rungs = np.unique(np.add.outer(lower_rungs, [-1, 0, 1, 2]))
        ladder = _ladder(factored, residuals_at, fresh, _RUNG**rungs, columns).astype(dtype)
        for rung in lower_rungs:
            here = np.flatnonzero(is_chosen & (below == rung))
            first = int(np.searchsorted(rungs, rung - 1))
            for some in spans(0, len(here), CELLS * COLUMNS // columns):
                cells = here[some]
                weights = _cubic(above[cells]).astype(dtype)
                profile = _Profile(*(weights @ ladder[:, first : first + 4]))
                factors[:, cells] = _factors(
                    profile, n[cells], point.dof[cells], point.slack[cells]
                )
        return np.asarray(
            np.multiply(factors - 1, terms, out=np.zeros_like(terms), where=terms > 0)
        )

    change = estimate(np.ones(len(n), bool), COLUMNS)
    if dispersion is None:
        return change
    # The noise of few columns must neither raise a doubt nor hide one.
    large = np.abs(change.sum(axis=0)) > DOUBTFUL_CORRECTION * terms.sum(axis=0)
    is_noisy = (dispersion > _NOISY_DISPERSION) | (dispersion * n > _HEAVY_TAIL * point.dof)
    again = (large | is_noisy) & (dispersion <= DOUBTFUL_DISPERSION)
    return estimate(again, MOST_COLUMNS) if again.any() else change
