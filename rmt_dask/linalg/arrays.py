"""Define the types of our arrays, and the small operations that every layer uses."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Rows: TypeAlias = tuple[Array, Array]  # some samples: X and Y
Values: TypeAlias = dict[str, Array]  # results by name
_Name = TypeVar("_Name")
EPS = float(np.finfo(np.float64).eps)


class KernelFunction(Protocol):
    """The mathematics needs this much of a kernel. ``label`` names the kernel in messages."""

    @property
    def label(self) -> str: ...

    @property
    def affine(self) -> bool:
        """Tell whether the kernel is positive definite only beside an unpenalised affine term."""

    def matrix(self, A: Array, B: Array | None = None) -> Array:
        """Return the kernel between the rows of A and those of B, by default A."""

    def diagonal(self, A: Array) -> Array:
        """Return the kernel between each row of A and itself."""

    def root(self, A: Array) -> Array | None:
        """Return R with RRᵀ = ``matrix(A)``, if one is known that is about as wide as A."""


def predict(design: Array, coefficients: Array) -> Array:
    """Multiply (rows, m) by (m, k, d), as one matrix product in the precision of ``design``."""
    columns = coefficients.reshape(len(coefficients), -1)
    if design.dtype == np.float32:
        scales = np.abs(columns).max(axis=0, initial=np.finfo(np.float64).tiny)  # into its range
        flat: Array = design @ (columns / scales).astype(np.float32) * scales
    else:
        flat = design @ columns
    return flat.reshape(len(design), *coefficients.shape[1:])


def squared_error(predictions: Array, Y: Array) -> Array:
    """Sum each model's squared errors over rows and outputs, from (rows, models, d) predictions."""
    residuals = predictions - Y[:, None, :]
    return np.asarray(np.einsum("ikd,ikd->k", residuals, residuals))


def added(a: dict[_Name, Array], b: dict[_Name, Array]) -> dict[_Name, Array]:
    """Return the sums of values with the same name.

    A name that one side lacks counts as zero there.
    """
    return {**a, **b, **{name: a[name] + b[name] for name in a.keys() & b.keys()}}


def concatenated(each: Sequence[dict[_Name, Array]]) -> dict[_Name, Array]:
    """Join the values of the same name along their first axis."""
    if len(each) == 1:
        return each[0]
    return {name: np.concatenate([one[name] for one in each]) for name in each[0]}


def joined(*rows: Rows) -> Rows:
    """Return consecutive samples in one piece."""
    if len(rows) == 1:
        return rows[0]
    return np.concatenate([X for X, _ in rows]), np.concatenate([Y for _, Y in rows])


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Return consecutive slices of at most ``size`` that cover [start, stop)."""
    size = max(size, 1)
    return [slice(low, min(low + size, stop)) for low in range(start, stop, size)]


def consecutive(sizes: Iterable[int]) -> list[slice]:
    """Return slices of these sizes that follow each other from 0."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def filtered(basis: Array, gains: Array, coordinates: Array) -> Array:
    """Return basis · diag(gain) · coordinates for each column of ``gains``: (rows, gains, d)."""
    if not len(gains):
        return np.zeros((len(basis), gains.shape[1], coordinates.shape[1]))
    return predict(basis, gains[:, :, None] * coordinates[:, None, :])
