"""Turn samples into features. Nothing else in the package spells out σ(XWᵀ)."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dask.tokenize import tokenize

from ..linalg import streams
from ..linalg.arrays import Array, as_array, beside, host, is_on_a_device, spans
from ..linalg.precision import DOUBLE, Precision, precision_of
from . import kernels
from .activations import Sigma, activation
from .kernels import Covariance
from .weights import Network, WeightLaw

_STRIP = 512  # neurons of W that ``block`` draws at a time
_MOSTLY_USED = 0.95  # share of nonzero columns above which skipping the rest is not worth a copy
# Up to this size of σ's argument, float32 leaves it right to five decimals. A cosine needs that.
_LARGEST_SINGLE_ARGUMENT = 100


def _runs(used: Array) -> list[list[int]]:
    """Return the start and the stop of each run of True."""
    edges: list[list[int]] = np.flatnonzero(np.diff(np.r_[0, used, 0])).reshape(-1, 2).tolist()
    return edges


class PreparedSamples:
    """This is X, ready for many W: it lacks its columns of zeros, such as image margins.

    The features will have this ``precision``, and come from one of ``sigmas``.
    """

    def __init__(
        self, X: Array, precision: Precision = DOUBLE, sigmas: Iterable[Sigma] = ()
    ) -> None:
        used = host(X.any(axis=0))
        self.precision = precision
        self._runs = None if np.count_nonzero(used) >= _MOSTLY_USED * len(used) else _runs(used)
        self.values = X if self._runs is None else X.compress(used, axis=1)
        if not precision.is_double:
            longest = float(np.einsum("ij,ij->i", self.values, self.values).max())
            argument = max((sigma.argument(longest**0.5) for sigma in sigmas), default=0)
            if precision.holds(longest) and argument < _LARGEST_SINGLE_ARGUMENT:
                self.values = self.values.astype(precision.dtype)
        self._room = Scratch(precision_of(self.values), like=X)

    def matching(self, weights: Array) -> Array:
        """Return W with the columns and the type of ``values``. It may overwrite the last one."""
        weights = beside(self.values, weights)
        if self._runs is None and weights.dtype == self.values.dtype:
            return weights
        W, filled = self._room.matrix(len(weights), self.values.shape[1]), 0
        runs = [[0, W.shape[1]]] if self._runs is None else self._runs
        for start, stop in runs:
            W[:, filled : filled + stop - start] = weights[:, start:stop]
            filled += stop - start
        return W

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "PreparedSamples":
        some = copy.copy(self)
        some.values = self.values[rows]
        return some


class Scratch:
    """One buffer serves block after block, since fresh memory costs more than most σ do."""

    def __init__(self, precision: Precision, like: Array | None = None) -> None:
        self._entries: Array = np.empty(0, precision.dtype, like=like)

    def matrix(self, rows: int, columns: int) -> Array:
        """Return a matrix in Fortran order, which overwrites the last one."""
        if rows * columns > len(self._entries):
            self._entries = np.empty(rows * columns, self._entries.dtype, like=self._entries)
        return self._entries[: rows * columns].reshape(columns, rows).T

    def features(self, layer: "Layer", samples: PreparedSamples) -> Array:
        return layer(samples, out=self.matrix(len(samples), len(layer.weights)))


def rounded(features: Array, precision: Precision, out: Array | None = None) -> Array:
    """Round to ``precision``. An overflow shows in the Gram matrix, and is redone in double."""
    with np.errstate(over="ignore"):
        if out is None:
            return features.astype(precision.dtype, copy=False)
        out[...] = features
        return out


@dataclass(frozen=True)
class Layer:
    """A layer is some ``neurons`` of one network, with their rows of W drawn."""

    sigma: Sigma
    network: Network
    neurons: slice
    weights: Array

    def project(self, samples: PreparedSamples, out: Array | None = None) -> Array:
        """Return XWᵀ in Fortran order, which keeps the first n features contiguous for BLAS."""
        W = samples.matching(self.weights)
        return as_array(np.matmul(W, samples.values.T, out=None if out is None else out.T)).T

    def __call__(self, samples: PreparedSamples, out: Array | None = None) -> Array:
        """Return σ(XWᵀ), in ``out`` if that is given, which must be in Fortran order."""
        in_place = samples.values.dtype == samples.precision.dtype
        projections = self.project(samples, out if in_place else None)
        F = self.sigma.activate(projections, self.network, self.neurons, overwrite=True)
        return F if in_place else rounded(F, samples.precision, out)


def _layers(sigma: Sigma, network: Network, strips: Iterable[slice], X: Array) -> Iterator[Layer]:
    """Draw on the host. A device would wait for that, so for one it is done ahead, on threads."""

    def draw(neurons: slice) -> Layer:
        return Layer(sigma, network, neurons, network.weights(neurons, X.shape[1]))

    return streams.ahead(draw, strips) if is_on_a_device(X) else map(draw, strips)


def _drawn(sigma: Sigma, network: Network, neurons: slice, X: Array) -> Layer:
    """Draw a layer in one piece. For a device, its W is put together there."""
    if not is_on_a_device(X):
        return next(_layers(sigma, network, [neurons], X))
    layers = _layers(sigma, network, spans(neurons.start, neurons.stop, _STRIP), X)
    return Layer(sigma, network, neurons, np.concatenate([beside(X, x.weights) for x in layers]))


@dataclass(frozen=True)
class FeatureMap:
    """A feature map is an activation and a law of weights. A seed draws an endless network."""

    sigma: Sigma
    law: WeightLaw

    @property
    def label(self) -> str:
        return self.sigma.label

    @property
    def users_own(self) -> object:
        """Return the user's ``Activation`` behind it, or None."""
        return self.sigma.own

    def expected_kernel(self) -> Covariance:
        """Return Φ, the mean over W of the product of two samples' features."""
        return kernels.expected_kernel(self.sigma, self.law)

    def samples(self, X: Array, precision: Precision) -> PreparedSamples:
        return PreparedSamples(X, precision, [self.sigma])

    def draw(self, seed: int, neurons: slice, X: Array, *, purpose: int = 0) -> Layer:
        """Draw some neurons of the network of ``seed``, for samples like X."""
        return _drawn(self.sigma, self.sigma.network(seed, self.law, purpose), neurons, X)

    def layers(
        self, seed: int, strips: Iterable[slice], X: Array, *, purpose: int = 0
    ) -> Iterator[Layer]:
        """Draw one strip of neurons after another, for samples like X."""
        return _layers(self.sigma, self.sigma.network(seed, self.law, purpose), strips, X)

    def block(
        self,
        X: Array,
        neurons: slice,
        seed: int,
        *,
        purpose: int = 0,
        precision: Precision = DOUBLE,
    ) -> Array:
        """Return the features of X at some neurons, without holding all their weights at once."""
        samples = self.samples(X, precision)
        F = np.empty((len(X), neurons.stop - neurons.start), precision.dtype, order="F", like=X)
        for layer in self.layers(
            seed, spans(neurons.start, neurons.stop, _STRIP), X, purpose=purpose
        ):
            strip = layer.neurons
            layer(samples, out=F[:, strip.start - neurons.start : strip.stop - neurons.start])
        return F

    def activate(self, projections: Array, seed: int) -> Array:
        """Activate XWᵀ of the first neurons, which all activations of one seed share."""
        neurons, network = slice(0, projections.shape[1]), self.sigma.network(seed, self.law)
        return self.sigma.activate(projections[:, network.sources(neurons)], network, neurons)

    def plain_layer(self, seed: int, neurons: slice, X: Array) -> Layer:
        """Return the layer whose XWᵀ ``activate`` takes. Its neurons are never paired."""
        return _drawn(self.sigma, Network(seed, self.law), neurons, X)

    @cached_property
    def _token(self) -> str:
        return tokenize(self.sigma, self.law)

    def __dask_tokenize__(self) -> str:
        return self._token  # once, since it pickles a user's function and thousands of tasks ask


@dataclass(frozen=True)
class GivenKernel:
    """This stands for features of which only Φ is known. The theory takes them to be Gaussian."""

    kernel: Covariance

    @property
    def label(self) -> str:
        return self.kernel.label

    @property
    def users_own(self) -> object:
        return self.kernel.own

    def expected_kernel(self) -> Covariance:
        return self.kernel

    def __dask_tokenize__(self) -> str:
        return self.kernel.__dask_tokenize__()


def feature_map(sigma: object, law: WeightLaw) -> FeatureMap | GivenKernel:
    """Return the feature map that a label, an ``Activation`` or a ``Kernel`` stands for."""
    if kernels.has_no_features(sigma):
        return GivenKernel(kernels.kernel(sigma, law))
    return FeatureMap(activation(sigma), law)
