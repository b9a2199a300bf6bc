"""The features of fresh neurons, from which the theory's diagnostics are measured."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...linalg import streams
from ...linalg.arrays import Array, as_array
from ...linalg.precision import DOUBLE, SINGLE, Precision
from ...models.features import Layer, PreparedSamples
from ...theory import equations

FRESH = 1  # the purpose of these neurons' weights, which keeps them apart from users' seeds
# With so many samples, and a least eigenvalue above this share of the trace, the columns are in
# float32. That is twice as fast, and moves the corrected MSE by less than 1e-6 of itself.
_SINGLE_SAMPLES, _SINGLE_FLOOR = 768, 1e-7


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
            X = self._factored.problem.X
            self._last_layer = layer = self._features.draw(0, neurons, X, purpose=FRESH)
        return layer

    def _on_training_samples(self, neurons: slice) -> Array:
        columns, eigen = self._layer(neurons)(self._training_samples), self._factored.eigen
        if self._precision.is_double or not eigen.has_vectors:
            return eigen.coordinates(columns.T).T.astype(columns.dtype, copy=False)
        return as_array((columns.T @ self._single_vectors).T)

    @cached_property
    def _precision(self) -> Precision:
        """Take float32 for a large Φ, if its rounding stays far below the smallest eigenvalue."""
        values, T = self._factored.eigen.values, len(self._factored.problem.X)
        is_resolved = len(values) and values[0] > _SINGLE_FLOOR * values.sum()
        is_worth_it = T >= _SINGLE_SAMPLES and SINGLE.holds(values.sum() / T)
        return SINGLE if is_resolved and is_worth_it else DOUBLE

    @cached_property
    def _single_vectors(self) -> Array:
        return self._factored.eigen.vectors.astype(np.float32)

    @cached_property
    def _training_samples(self) -> PreparedSamples:
        return PreparedSamples(self._factored.problem.X, self._precision, [self._features.sigma])

    @cached_property
    def _test_samples(self) -> PreparedSamples:
        X = self._factored.problem.X_test
        return PreparedSamples(X, self._precision, [self._features.sigma])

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
        return self._made(self._on_test_samples, neurons, self._keeps or not neurons.start)

    def tested_on(self, rows: slice, neurons: slice) -> Array:
        return self.tested(neurons)[rows]


class GaussianColumns(FreshColumns):
    """A kernel that stands as Φ has no known features, so it gets Gaussian ones."""

    def _normals(self, neurons: slice, which: int, length: int) -> Array:
        return streams.draw(0, (streams.Stream.WEIGHTS, FRESH, which), neurons, length).T

    def _on_training_samples(self, neurons: slice) -> Array:
        # These are drawn for the samples and then turned, since eigenvectors have no fixed sign.
        eigen, T = self._factored.eigen, len(self._factored.problem.X)
        turned = eigen.coordinates(self._normals(neurons, 0, T).T).T
        return as_array(np.sqrt(eigen.spectrum)[:, None] * turned)

    def _on_test_samples(self, neurons: slice) -> Array:
        _, eigen, _, C, unexplained = self._factored
        rest = np.sqrt(unexplained.clip(0))[:, None] * self._normals(neurons, 1, len(C))
        return as_array(C @ (self.fresh(neurons) / eigen.spectrum[:, None]) + rest)
