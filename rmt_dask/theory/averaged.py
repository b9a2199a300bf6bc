"""Compute the errors of a network averaged over the data as well as over W.

After Simon, Karkada, Ghosh and Belkin (arXiv:2311.14646), and Defilippis, Loureiro and
Misiakiewicz (arXiv:2405.15699). The kernel's operator has eigenvalues η with multiplicities m, and
the target has the energy v² in each eigenspace. A fit learns the share η/(η + s) of each, where

    s (T − z)(n − z) = γT       z = Σ m η/(η + s)       q = Σ m (η/(η + s))²

All errors follow from a few such ``SpectralSums`` against the scale s. They come from a known
spectrum, or from a pilot. Below, a = T − z, b = n − z and d = z − q. No formula subtracts two of
those, so they hold to rounding at γ = 0, at n = T and at finite rank.
"""

from typing import Protocol

import numpy as np

from ..linalg.arrays import Array, Values, spans
from ..models.populations.known_spectrum import Counts
from .equations import inflate

_ENDLESS = 1e100  # a width at which the network is its kernel
_LEAST_SCALE = 1e-290
_BATCH = 2**15  # cells whose temporaries stay in the cache
_MOST_STEPS = 200  # bisection alone would take 50
_LAST_STEP = 1e-9  # in log s. Newton's method then leaves about its square.


class SpectralSums(Protocol):
    """These are the sums over a spectrum, for any positive scales s."""

    @property
    def rank(self) -> float:
        """Return the number of modes, without those of the tail. It may be infinite."""

    @property
    def tail(self) -> float:
        """Return the sum of the eigenvalues that are far below any s. They add tail/s to z."""

    @property
    def trace(self) -> float:
        """Return an upper bound on s·z, for any s."""

    @property
    def floor(self) -> float:
        """Return the value of ``missed`` as s falls to zero."""

    def counts(self, s: Array) -> Counts: ...

    def energies(self, s: Array) -> tuple[Array, Array]:
        """Return what the mean fit misses, Σ v² (s/(η + s))², and L = Σ v² ηs/(η + s)²."""


def _gap(s: Array, penalty: Array, apart: Array) -> Array:
    """Return the u = min(T, n) − z that solves s·u·(u + |T − n|) = γT."""
    product = penalty / s
    divisor = apart + np.hypot(apart, 2 * np.sqrt(product))
    return np.asarray(np.divide(2 * product, divisor, out=np.zeros(len(s)), where=divisor > 0))


def _newton_step(sums: SpectralSums, s: Array, penalty: Array, least: Array, apart: Array) -> Array:
    """Return the step in log s for z + u = min(T, n). As z and u fall with s, its sign is right.

    The equation is taken as the logarithm of a ratio, which is nearly straight. Where z is close to
    a finite rank, the modes that are not learnt stand in for it, or it would be lost in rounding.
    """
    (z, d, unlearnt), u = sums.counts(s), _gap(s, penalty, apart)
    fall = np.divide(u * (u + apart), 2 * u + apart, out=np.zeros(len(s)), where=u > 0)
    is_full, of_tail = (z > sums.rank / 2) & (least < 2 * sums.rank), sums.tail / s
    spare = np.where(is_full, sums.rank - least, 0)
    left = u + np.where(is_full, of_tail + spare.clip(0), z)
    right = np.where(is_full, unlearnt - spare.clip(max=0), least)
    with np.errstate(divide="ignore", invalid="ignore"):  # an infinite step becomes a bisection
        slope = np.where(
            is_full, (fall + of_tail) / left + (d - of_tail) / right, (fall + d) / left
        )
        return np.asarray(np.log(left / right) / slope.clip(1e-300))


def _scale(sums: SpectralSums, penalty: Array, n: Array, T: Array) -> Array:
    """Return the root s, by Newton's method inside a shrinking bracket."""
    least, apart, per_pair = np.minimum(T, n), np.abs(T - n), penalty / (T * n)
    # At the upper end z is at most half of min(T, n). At the lower end it would have to be zero.
    high = np.log(np.maximum(2 * sums.trace / least, 4 * per_pair).clip(_LEAST_SCALE))
    low = np.log(per_pair.clip(_LEAST_SCALE))
    x, last_step = high.copy(), np.full(len(n), np.inf)
    fits_all = (penalty == 0) & (least >= sums.rank) & (sums.tail == 0)
    active = np.flatnonzero(~fits_all)
    for _ in range(_MOST_STEPS):
        if not len(active):
            return np.where(fits_all, 0.0, np.exp(x))
        here = x[active]
        step = _newton_step(sums, np.exp(here), penalty[active], least[active], apart[active])
        low[active] = below = np.where(step > 0, here, low[active])
        high[active] = above = np.where(step > 0, high[active], here)
        is_last = np.abs(step) <= _LAST_STEP
        is_safe = (below < here + step) & (here + step < above)
        is_safe &= np.abs(step) < last_step[active]
        step = np.where(is_safe | is_last, step, (below + above) / 2 - here)
        x[active], last_step[active] = here + step, np.where(is_safe, np.abs(step), np.inf)
        active = active[~is_last & (above - below > 1e-12)]
    raise FloatingPointError("The scale of the averaged theory did not converge.")


def _errors(
    sums: SpectralSums, noise_variance: float, penalty: Array, n: Array, T: Array
) -> Values:
    s = _scale(sums, penalty, n, T)
    is_fitted, positive = s == 0, np.where(s > 0, s, 1.0)  # at s = 0 every mode is learnt
    z, d, _ = sums.counts(positive)
    bias, L = sums.energies(positive)
    z, d = np.where(is_fitted, sums.rank, z), np.where(is_fitted, 0, d)
    bias, L = np.where(is_fitted, sums.floor, bias), np.where(is_fitted, 0, L)
    u = np.where(is_fitted, np.minimum(T, n) - z, _gap(positive, penalty, np.abs(T - n)))
    a, b = u + (T - n).clip(0), u + (n - T).clip(0)
    B, q = bias + noise_variance, (z - d).clip(0)
    share = np.divide(d, b + d, out=np.zeros(len(s)), where=d > 0)  # (z − q)/(n − q)
    # T − q − d·share, which vanishes at the peak.
    slack = a + np.divide(d * b, b + d, out=np.zeros(len(s)), where=d > 0)
    of_weights, of_data = L * share, inflate(q * B, a + d)
    both = inflate(B * T * d * share, slack * (a + d))
    both += inflate(of_weights * (q + d * share), slack)
    return {
        "scale": s,
        "effective_ridge": s * a,
        "amplification": inflate(T, slack),
        "train_mse": (B + of_weights) / T * inflate(a * a, slack),
        "test_mse": B + of_data + of_weights + both,
        "endless_ensemble_mse": B + of_data,
        "bias": bias,
        "variance_data": of_data,
        "variance_weights": of_weights,
        "variance_interaction": both,
    }


def errors(sums: SpectralSums, noise_variance: float, gamma: Array, n: Array, T: Array) -> Values:
    """Return a network's errors for each triple of γ, n and T.

    With the noise's variance, the bias and the three variances sum to ``test_mse``. The finite
    sample multiplies the test MSE by ``amplification``, which is infinite at the peak.
    """
    n, T = n.astype(np.float64), T.astype(np.float64)
    batches = [
        _errors(sums, noise_variance, gamma[cut] * T[cut], n[cut], T[cut])
        for cut in spans(0, len(T), _BATCH)
    ]
    return {name: np.concatenate([one[name] for one in batches]) for name in batches[0]}


def kernel_errors(sums: SpectralSums, noise_variance: float, ridge: Array, T: Array) -> Values:
    """Return the errors of kernel ridge regression, in which s (T − z) is the ridge."""
    return errors(sums, noise_variance, ridge * _ENDLESS / T, np.full(len(T), _ENDLESS), T)
