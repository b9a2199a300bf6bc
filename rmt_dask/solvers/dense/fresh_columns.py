"""The features of fresh neurons, from which the theory's diagnostics are measured."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...linalg import streams
from ...linalg.arrays import Array
from ...models.features import Layer, PreparedSamples
from ...theory import equations

FRESH = 1  # the purpose of these neurons' weights, which keeps them apart from users' seeds


class FreshColumns:
    """This makes a column f of features for each fresh neuron: only once, if it ``keeps``."""

    def __init__(self, factored: equations.Factored, features: Any, *, keeps: bool) -> None:
        self._factored, self._features, self._keeps = factored, features, keeps
        self._known: dict[tuple[str, int], Array] = {}
        self._last_layer: Layer | None = None

    def _layer(self, neurons: slice) -> Layer:
        """Draw these neurons. The last layer is kept, since the test samples need it next."""
        layer = self._last_layer
        if layer is None or layer.neurons != neurons:
            p = self._factored.problem.X.shape[1]
            self._last_layer = layer = self._features.draw(0, neurons, p, purpose=FRESH)
        return layer

    def _on_training_samples(self, neurons: slice) -> Array:
        columns = self._layer(neurons)(PreparedSamples(self._factored.problem.X))
        return np.asarray((columns.T @ self._factored.eigen.vectors).T)

    @cached_property
    def _test_samples(self) -> PreparedSamples:
        return PreparedSamples(self._factored.problem.X_test)

    def _on_test_samples(self, neurons: slice) -> Array:
        return self._layer(neurons)(self._test_samples)

    def _made(self, make: Callable[[slice], Array], neurons: slice, keeps: bool) -> Array:
        key = make.__name__, neurons.start
        found = self._known[key] if key in self._known else make(neurons)
        return self._known.setdefault(key, found) if keeps else found

    def fresh(self, neurons: slice) -> Array:
        """Return Uᵀf on the training samples. The first columns are kept, as several use them."""
        return self._made(self._on_training_samples, neurons, self._keeps or not neurons.start)

    def tested(self, neurons: slice) -> Array:
        """Return the features of these neurons on the test samples."""
        return self._made(self._on_test_samples, neurons, self._keeps)


class GaussianColumns(FreshColumns):
    """A precomputed Φ has no known features, so it gets Gaussian ones with that covariance."""

    def _normals(self, neurons: slice, which: int, length: int) -> Array:
        return streams.draw(0, (streams.Stream.WEIGHTS, FRESH, which), neurons, length).T

    def _on_training_samples(self, neurons: slice) -> Array:
        values = self._factored.eigen.values
        return np.asarray(np.sqrt(values)[:, None] * self._normals(neurons, 0, len(values)))

    def _on_test_samples(self, neurons: slice) -> Array:
        _, eigen, _, C, unexplained = self._factored
        rest = np.sqrt(unexplained.clip(0))[:, None] * self._normals(neurons, 1, len(C))
        return np.asarray(C @ (self.fresh(neurons) / eigen.values[:, None]) + rest)
