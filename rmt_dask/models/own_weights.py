"""A user's own law of the weights: how it is drawn, identified, and tested for independence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..linalg import streams
from ..linalg.arrays import Array, spans
from . import labels

BUILT_IN = "gaussian", "uniform", "rademacher", "skewed", "student_t"
# Stored results depend on the next three: never change them.
_TALLEST_TILE = 2048
_PROBE_KEY, _PROBE_DIRECTIONS = (streams.Stream.PROBES, 6), 4
# The test of independence draws about so many weights, in a number of tiles within these limits.
_TESTED_WEIGHTS, _FEWEST_TILES, _MOST_TILES = 2**22, 12, 1024
_TESTED_DIRECTIONS = 32
_LEAST_DEPENDENCE, _STANDARD_ERRORS = 0.1, 6


@dataclass(frozen=True)
class Weights:
    """Wrap your own law of the weights, under a name that labels its results.

    The theory takes Φ as the mean over a very wide network of this law. It holds only for neurons
    that are drawn independently. Where a test finds that they are not, as with orthogonal rows, a
    sweep leaves the theory missing and says so in its attribute ``left_missing``.

    Parameters
    ----------
    name : str
        The label, which must not be that of a built-in law.
    draw : callable
        ``draw(random_state, shape)`` returns a matrix of that shape, with one neuron in each row.
        All its randomness must come from ``random_state``, a ``numpy.random.RandomState``. It is
        called for one part of W after another. Up to p = 2,048 their height is a multiple of p, so
        that square blocks stay whole. The built-in laws have entries of variance 1.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sparse = rmt.Weights("sparse", lambda state, shape: state.choice([-2, 2] + 6 * [0], shape))
    >>> W = rmt.random_weights(1000, 50, seed=0, weights=sparse)
    >>> round(float((W == 0).mean()), 2), round(float(W.var()), 1)
    (0.75, 1.0)
    """

    name: str
    draw: Callable[[np.random.RandomState, tuple[int, int]], Array]

    def __post_init__(self) -> None:
        labels.check_own("Weights", self.name, self.draw, BUILT_IN)


def _height(p: int) -> int:
    """Return the neurons in one call of ``draw``: the first multiple of p from a usual tile on."""
    return min(p * -(-streams.TILE // p), _TALLEST_TILE)


def _tile(own: Weights, state: np.random.RandomState, p: int) -> Array:
    shape = _height(p), p
    try:
        drawn = np.asarray(own.draw(state, shape))
    except Exception as error:
        raise ValueError(
            f"Weights {own.name!r} failed on draw(random_state, {shape}): {error!r}"
        ) from error
    if drawn.shape != shape or drawn.dtype.kind not in "biuf":
        raise ValueError(
            f"Weights {own.name!r} drew {drawn.dtype} of shape {drawn.shape}. draw(random_state, "
            f"shape) must return real numbers of that shape, here {shape}, one neuron in each row."
        )
    if not np.isfinite(drawn).all():
        raise ValueError(f"Weights {own.name!r} drew NaN or infinity. All must be finite.")
    return drawn.astype(np.float64, copy=False)


def rows(own: Weights, seed: int, key: tuple[int, ...], neurons: slice, p: int) -> Array:
    """Return some rows of an endless W, each of whose tiles has a generator of its own."""
    W, height = np.empty((neurons.stop - neurons.start, p)), _height(p)
    for tile in spans(neurons.start // height * height, neurons.stop, height):
        drawn = _tile(own, streams.generator(seed, *key, tile.start // height), p)
        first = max(neurons.start, tile.start)
        W[first - neurons.start : tile.stop - neurons.start] = drawn[
            first - tile.start : tile.stop - tile.start
        ]
    return W


def probe(own: Weights, p: int) -> list[float]:
    """Return sums that any change to a tile would move. Refuse a law that a seed does not fix."""
    W, again = (_tile(own, streams.generator(0, *_PROBE_KEY), p).copy() for _ in range(2))
    if not np.allclose(W, again, rtol=1e-9, atol=0):
        raise ValueError(
            f"Weights {own.name!r} drew two different matrices from the same random_state. Take "
            "all its random numbers from that argument, so that a seed fixes the network."
        )
    mixing = streams.draw(1, _PROBE_KEY, slice(0, len(W) + p), _PROBE_DIRECTIONS)
    forms = mixing[: len(W)].T @ W @ mixing[len(W) :]
    return [float(value) for value in (*forms.flat, np.sum(W * W))]


def has_independent_neurons(own: Weights, p: int) -> bool:
    """Test whether the neurons of a tile vary together, in t = w·x, t² or |t| for random x.

    For independent neurons, the variance of a tile's sum is the sum of their variances. Orthogonal
    rows make it far smaller, and repeated ones larger. The tiles themselves are independent, so
    their scatter gives the standard error.
    """
    count = min(max(_TESTED_WEIGHTS // (_height(p) * p), _FEWEST_TILES), _MOST_TILES)
    directions = streams.draw(2, _PROBE_KEY, slice(0, p), min(2 * p, _TESTED_DIRECTIONS))
    tiles = (_tile(own, streams.generator(3, *_PROBE_KEY, tile), p) for tile in range(count))
    t = np.stack([W @ directions for W in tiles])  # (tiles, neurons, directions)
    for values in (t, t * t, np.abs(t)):
        spread = values.std(axis=(0, 1))
        varies = spread > 1e-9 * np.abs(values).max()
        if not varies.any():
            continue
        z = (values - values.mean(axis=(0, 1)))[..., varies] / spread[varies]
        # The mean of all stands in for the true one, which takes 1/count from each sum's variance.
        excess = (z.sum(axis=1) ** 2 * count / (count - 1) - (z * z).sum(axis=1)).mean(axis=1)
        excess /= _height(p)
        stderr = min(excess.std(ddof=1), np.sqrt(2)) / np.sqrt(count)  # √2 bounds it if independent
        if abs(excess.mean()) > max(_LEAST_DEPENDENCE, _STANDARD_ERRORS * stderr):
            return False
    return True
