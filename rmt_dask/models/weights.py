"""Define the laws of the weights, and draw one seeded network from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import checks
from ..linalg import streams
from ..linalg.arrays import Array
from ..linalg.streams import Stream
from . import labels, own_weights
from .own_weights import Weights


@dataclass(frozen=True)
class WeightLaw:
    """A law has mean 0, variance 1, and the third and fourth moments ``m3`` and ``m4``.

    Of a user's ``own`` law nothing is known, and it is drawn in another way.
    """

    label: str
    sample: streams.Law
    m3: float
    m4: float
    own: Weights | None = None

    def probes(self, p: int) -> dict[str, list[float]]:
        """Return values in dimension p that identify a user's law, under a fingerprint's key."""
        return (
            {f"weights {self.label} in dimension {p}": own_weights.probe(self.own, p)}
            if self.own
            else {}
        )


def _uniform(state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return math.sqrt(12) * (state.random_sample(shape) - 0.5)


def _skewed(state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return np.where(state.random_sample(shape) < 0.2, 2.0, -0.5)


def _student(df: float, state: np.random.RandomState, shape: tuple[int, int]) -> Array:
    return math.sqrt((df - 2) / df) * state.standard_t(df, shape)


GAUSSIAN = WeightLaw("gaussian", streams.normal, 0.0, 3.0)
_FIXED = {
    law.label: law
    for law in (
        GAUSSIAN,
        WeightLaw("uniform", _uniform, 0.0, 1.8),
        WeightLaw("rademacher", streams.signs, 0.0, 1.0),
        WeightLaw("skewed", _skewed, 1.5, 3.25),
    )
}


DEFAULTS: dict[str, dict[str, float]] = {**{name: {} for name in _FIXED}, "student_t": {"df": 0.0}}


def weight_law(label: object) -> WeightLaw:
    if isinstance(label, Weights):
        return WeightLaw(label.name, label.draw, math.nan, math.nan, own=label)
    if callable(label):
        raise ValueError("weights is a bare function. Give it a name: rmt.Weights(name, draw).")
    if isinstance(label, list | tuple):
        raise ValueError("weights takes one law. For several, give over={'weights': [...]}.")
    name, parameters = labels.parse("weights", label, DEFAULTS)
    if name in _FIXED:
        return _FIXED[name]
    df = parameters["df"]
    if df <= 2:
        raise ValueError(
            f"weights={label!r} needs df above 2 to have a variance. Write 'student_t(df=7)', say."
        )
    m4 = 3 * (df - 2) / (df - 4) if df > 4 else math.inf
    return WeightLaw(labels.spell(name, parameters), partial(_student, df), 0.0, m4)


@dataclass(frozen=True)
class Network:
    """A network draws all that is random, for any slice ``neurons`` of its endless features."""

    seed: int
    law: WeightLaw = GAUSSIAN
    purpose: int = 0  # other values give networks that no user's seed can reach

    def weights(self, neurons: slice, p: int) -> Array:
        key = Stream.WEIGHTS, self.purpose
        if self.law.own:
            return own_weights.rows(self.law.own, self.seed, key, neurons, p)
        return streams.draw(self.seed, key, neurons, p, self.law.sample)

    def per_neuron(
        self, stream: Stream, neurons: slice, law: streams.Law = streams.normal
    ) -> Array:
        return streams.draw(self.seed, (stream, self.purpose), neurons, 1, law)[:, 0]

    def sources(self, neurons: slice) -> slice | Array:
        """Return the row of the plain network's W that each of these neurons has."""
        return neurons


class PairedNetwork(Network):
    """Neurons 2j and 2j + 1 both have the draws of a plain network's neuron j."""

    def sources(self, neurons: slice) -> Array:
        return np.arange(neurons.start, neurons.stop) // 2

    def _doubled(self, draw: Callable[[slice], Array], neurons: slice) -> Array:
        rows = slice(neurons.start // 2, (neurons.stop + 1) // 2)
        return np.asarray(draw(rows)[self.sources(neurons) - rows.start])

    def weights(self, neurons: slice, p: int) -> Array:
        return self._doubled(partial(super().weights, p=p), neurons)

    def per_neuron(
        self, stream: Stream, neurons: slice, law: streams.Law = streams.normal
    ) -> Array:
        return self._doubled(partial(super().per_neuron, stream, law=law), neurons)


def random_weights(n: int, p: int, seed: int, weights: str | Weights = "gaussian") -> Array:
    """Draw the matrix W that a sweep uses for ``seed``.

    A smaller n gives its first rows. Under a built-in law, a smaller p gives its first columns.

    Parameters
    ----------
    n : int
        The width.
    p : int
        The input dimension.
    seed : int
        The seed of the network, 0 or more.
    weights : str or Weights, default "gaussian"
        The law of the entries: ``"gaussian"``, ``"uniform"``, ``"rademacher"``,
        ``"student_t(df=...)"`` with df above 2, or ``"skewed"``, which is 2 with probability 1/5
        and otherwise −1/2.

    Returns
    -------
    ndarray of shape (n, p)
        Under a built-in law, independent entries of mean 0 and variance 1.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> W = rmt.random_weights(500, 10, seed=0)
    >>> bool((rmt.random_weights(2, 3, seed=0) == W[:2, :3]).all())
    True
    """
    network = Network(checks.whole("seed", seed, 0), weight_law(weights))
    return network.weights(slice(0, checks.size("n", n)), checks.whole("p", p))
