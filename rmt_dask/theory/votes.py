"""Compute how often a Gaussian prediction votes for the wrong class.

Two classes have a closed form. More are counted over random predictions, whose noise depends only
on the test sample's position. So a cell's error rate does not depend on the grid around it.
"""

import numpy as np
from scipy import special

from ..linalg import routines, streams
from ..linalg.arrays import Array, beside, contiguous, host, is_on_a_device, spans
from ..models.problem import Targets

_ENTRIES = 2**16  # of the random predictions that are made at a time, which then stay in the cache
KEPT_ENTRIES = 2**20  # of the noise, which is drawn anew for each batch of cells if it is larger
_VOTES = 1024  # test samples for which 8 random predictions each give the error rate
_NEGLIGIBLE = 1e-14  # noise of this share of a vote is lost in its rounding
_HUGE = 1e100  # a variance that gives the limit at the interpolation peak, and keeps NaN away


def _draws(tested: int, outputs: int) -> int:
    """Count the random predictions for a sample, each used with both signs.

    Two classes need none.
    """
    return 8 * -(-_VOTES // tested) if outputs > 1 else 0


def entries(tested: int, outputs: int) -> int:
    """Count the entries of all the random predictions of one cell."""
    return tested * _draws(tested, outputs) * outputs


def rows_at_a_time(tested: int, outputs: int) -> int:
    """Return how many samples to take at a time, in whole tiles of the noise's stream."""
    per_tile = max(entries(tested, outputs) // tested, 1) * streams.TILE
    return streams.TILE * max(_ENTRIES // per_tile, 1)


def _of_two_classes(targets: Targets, truth: Array, mean: Array, spread: Array) -> Array:
    margin = (2 * truth - 1)[:, None] * (mean[:, :, 0] + targets.offset)
    rates = 1.0 * (targets.decide(mean) != truth[:, None])
    rates[spread > 0] = special.ndtr(-margin[spread > 0] / spread[spread > 0])
    return host(rates.sum(axis=0))


def _leads(targets: Targets, truth: Array, mean: Array, spread: Array) -> Array:
    """Return each class's lead over the true one, in ``spread``: (cells, classes, samples)."""
    votes = contiguous(mean.transpose(1, 2, 0)) + targets.offset[:, None]
    classes = np.arange(votes.shape[1], like=votes)[:, None]
    own = np.take_along_axis(votes, np.broadcast_to(truth, (len(votes), 1, len(truth))), axis=1)
    spread = spread.T[:, None]
    rounding = _NEGLIGIBLE * np.abs(own)
    is_certain = spread <= rounding
    votes -= own
    with np.errstate(over="ignore"):
        votes /= np.where(is_certain, 1, spread)
    if is_certain.any():
        is_wrong = truth != targets.decide(mean).T
        votes = np.where(is_certain, np.where(is_wrong, np.inf, -np.inf)[:, None], votes)
    return np.where(classes == truth, -np.inf, votes)


def _overtaken(leads: Array, roots: Array, truth: Array, noise: Array) -> Array:
    """Count, for each cell, the draws of ±noise with which another class wins.

    The noise is (classes, draws, samples), so that every step runs along contiguous memory. It is
    float32: leads are in units of the noise, so rounding turns about one draw in ten million.
    """
    classes, draws, samples = noise.shape
    jitter, votes, counts = np.empty_like(noise), np.empty_like(noise), np.zeros(len(roots))
    with np.errstate(over="ignore"):
        leads, roots = leads.astype(noise.dtype), roots.astype(noise.dtype)
    own = (truth * draws + np.arange(draws)[:, None]) * samples + np.arange(samples, like=truth)
    for cell, root in enumerate(roots):
        np.matmul(root, noise.reshape(classes, -1), out=jitter.reshape(classes, -1))
        gain, lead = jitter.take(own), leads[cell, :, None]
        counts[cell] = np.count_nonzero(np.add(jitter, lead, out=votes).max(axis=0) > gain)
        counts[cell] += np.count_nonzero(np.subtract(jitter, lead, out=votes).min(axis=0) < gain)
    return counts


class Voters:
    """Voters are the samples with targets Y, from ``first`` on in a test set of ``tested``."""

    def __init__(self, targets: Targets, Y: Array, tested: int, first: int = 0) -> None:
        self._targets, self._truth, self._first = targets, targets.decide(Y), first
        self._draws = _draws(tested, Y.shape[1])
        self._parts = spans(0, len(Y), rows_at_a_time(tested, Y.shape[1]))
        self._kept: dict[int, Array] = {}
        self._keeps = len(Y) * self._draws * Y.shape[1] <= KEPT_ENTRIES or is_on_a_device(Y)

    def _noise(self, some: slice, classes: int) -> Array:
        noise = self._kept.get(some.start)
        if noise is None:
            rows = slice(self._first + some.start, self._first + some.stop)
            drawn = streams.draw(0, (streams.Stream.VOTES,), rows, self._draws * classes)
            by_class = drawn.T.reshape(self._draws, classes, -1).swapaxes(0, 1)
            noise = beside(self._truth, contiguous(by_class, np.float32))
            if self._keeps:
                self._kept[some.start] = noise
        return noise

    def wrong(self, mean: Array, variance: Array, covariance: Array) -> Array:
        """Return the expected number of wrong votes for each cell.

        The predictions' ``mean`` is (samples, cells, d). Their covariance is the product of
        ``variance``, (samples, cells), and ``covariance``, (cells, d, d).
        """
        targets, truth, classes = self._targets, self._truth, mean.shape[2]
        scale = np.sqrt(np.linalg.trace(covariance))
        spread = np.sqrt(variance.clip(0, _HUGE)) * scale
        if classes == 1:
            return _of_two_classes(targets, truth, mean, spread)
        sizes, axes = routines.eigh(covariance)  # the symmetric root does not depend on their signs
        sizes = np.sqrt(sizes.clip(0)) / np.where(scale > 0, scale, 1)[:, None]
        roots, counts = (axes * sizes[:, None, :]) @ axes.transpose(0, 2, 1), np.zeros(len(scale))
        for some in self._parts:
            leads = _leads(targets, truth[some], mean[some], spread[some])
            counts += _overtaken(leads, roots, truth[some], self._noise(some, classes))
        return counts / (2 * self._draws)
