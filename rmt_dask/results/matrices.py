"""Feature and kernel matrices as Dask arrays."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .. import checks
from ..datasets import containers
from ..execution.allowance import Allowance
from ..linalg.arrays import Array
from ..models import activations, kernels
from ..models.activations import Activation
from ..models.features import FeatureMap
from ..models.kernels import Covariance, Kernel
from ..models.own_weights import Weights
from ..models.weights import weight_law


def _in_rows(samples: Any, rows: int | None) -> da.Array:
    """Blocks of whole samples. A Dask array keeps its own rows unless they are very many."""
    if not isinstance(samples, da.Array):
        return da.from_array(samples, chunks=(rows or 2048, -1))  # type: ignore[no-any-return]
    rows = rows or (2048 if samples.chunksize[0] > 4096 else None)
    return samples.rechunk((rows or samples.chunks[0], -1))  # type: ignore[no-any-return]


def _feature_block(features: FeatureMap, seed: int, X: Array, neurons: Array) -> Array:
    span = slice(int(neurons[0]), int(neurons[-1]) + 1)
    return features.block(checks.matrix("A block of X", X), span, seed)


def _kernel_block(kernel: Covariance, A: Array, B: Array) -> Array:
    return kernel.matrix(checks.matrix("A block of A", A), checks.matrix("A block of B", B))


def feature_matrix(
    X: Any,
    sigma: str | Activation,
    n: int,
    seed: int,
    weights: str | Weights = "gaussian",
    *,
    chunks: tuple[int, int] | None = None,
) -> da.Array:
    """Give the features σ(XWᵀ) as a lazy Dask array. Each block draws its own part of W.

    Parameters
    ----------
    X : array-like or dask.array.Array of shape (samples, p)
        The samples, which are used without preprocessing.
    sigma : str or Activation
        The activation σ, such as ``"relu"`` or ``"tanh(scale=2)"``.
    n : int
        The width: the rows of W.
    seed : int
        Draws the network that a sweep draws for this seed.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    chunks : (int, int), optional
        A block's samples and features. The values do not depend on it. By default 2048 of each,
        but a Dask array keeps its own blocks of samples if none has more than 4096.

    Returns
    -------
    dask.array.Array of shape (samples, n)
        One row of features for each sample.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> F = rmt.feature_matrix(np.ones((3, 2)), "relu", n=5000, seed=0)
    >>> F.shape, F.chunksize
    ((3, 5000), (3, 2048))
    """
    features = FeatureMap(activations.activation(sigma), weight_law(weights))
    block = partial(Allowance().call, _feature_block, features, checks.whole("seed", seed, 0))
    if chunks is not None and np.shape(chunks) != (2,):
        raise ValueError(f"chunks={chunks!r} is not a pair. Give (samples, features).")
    rows, columns = (checks.whole("chunks", size) for size in chunks) if chunks else (None, 2048)
    neurons = da.arange(checks.size("n", n), chunks=columns)
    return da.blockwise(  # type: ignore[no-any-return]
        *(block, "ij", _in_rows(containers.numbers("X", X), rows), "ik", neurons, "j"),
        concatenate=True,
        align_arrays=False,
        token="features",
        meta=np.empty((0, 0)),
    )


def kernel_matrix(
    kernel: str | Activation | Kernel, A: Any, B: Any = None, weights: str | Weights = "gaussian"
) -> Any:
    """Evaluate Φ for an activation, or K for a kernel, between the rows of A and of B.

    Parameters
    ----------
    kernel : str, Activation or Kernel
        A kernel, such as ``"gaussian(length=2)"``, or an activation, which stands for its expected
        kernel Φ(a, b) = E[σ(w·a) σ(w·b)].
    A : array-like or dask.array.Array of shape (rows, p)
        The samples of the result's rows.
    B : array-like or dask.array.Array of shape (columns, p), optional
        The samples of its columns. By default A.
    weights : str or Weights, default "gaussian"
        The law of w behind an activation's expected kernel. Under any other law than the Gaussian,
        Φ is the mean over 65,536 fixed neurons, unless σ is linear or quadratic.

    Returns
    -------
    ndarray or dask.array.Array of shape (rows, columns)
        A lazy Dask array if either input is one, and a NumPy array otherwise.

    Warns
    -----
    TheoryWarning
        If the quadrature of Φ is inaccurate.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.kernel_matrix("relu", [[1.0, 0.0]], [[1.0, 0.0], [-1.0, 0.0]])
    array([[0.5, 0. ]])
    """
    covariance = kernels.kernel(kernel, weight_law(weights))
    first = containers.opened("A", A)
    A = containers.numbers("A", first.values)
    if B is not None:
        B = containers.in_same_columns(("A", "B"), first, containers.opened("B", B)).values
    B = A if B is None else containers.numbers("B", B)
    if A.shape[1] != B.shape[1]:
        raise ValueError(
            f"A has {A.shape[1]} columns and B has {B.shape[1]}. Give both with samples in rows."
        )
    if isinstance(A, np.ndarray) and isinstance(B, np.ndarray):
        return covariance.matrix(A, B)
    block = partial(Allowance().call, _kernel_block, covariance)
    return da.blockwise(
        *(block, "ij", _in_rows(A, None), "ik", _in_rows(B, None), "jk"),
        concatenate=True,
        align_arrays=False,
        token="kernel",
        meta=np.empty((0, 0)),
    )
