"""The resolvent of the feature Gram matrix, for theorists."""

import cmath
import numbers
from typing import Any

import numpy as np

from .. import checks
from ..datasets import containers
from ..datasets.data import Data, data_spec_of
from ..linalg import eigen, routines
from ..linalg.arrays import Array
from ..models import activations
from ..models.activations import Activation
from ..models.features import FeatureMap
from ..models.own_weights import Weights, has_independent_neurons
from ..models.weights import weight_law
from ..theory import spectrum


def _matrix(name: str, values: Any) -> Array:
    return checks.matrix(name, containers.plain(containers.opened(name, values).values))


def _point(z: Any) -> complex:
    """z as a float if it is real, so that results are real too."""
    valid = isinstance(z, numbers.Complex) and cmath.isfinite(z)
    if not valid or (z.imag == 0 and z.real >= 0):
        raise ValueError(
            f"z={checks.shown(z)} is not a number off the positive real axis, where the "
            "eigenvalues lie. Give z < 0 (z = −gamma), or an imaginary part."
        )
    return complex(z) if z.imag else float(z.real)


class Resolvent:
    """Q(z) = (FFᵀ/T − zI)⁻¹ for F = σ(XWᵀ): its deterministic equivalents, and draws of it.

    With Ψ = (n/T) Φ/(1 + δ), the equivalent of Q is Q̄ = (Ψ − zI)⁻¹, where δ = tr(ΦQ̄)/T. Methods
    with a ``seed`` use that seed's network if it is given, and the theory otherwise. The ridge γ
    corresponds to z = −γ, and a real z gives real results.

    Parameters
    ----------
    data : Data or array-like of shape (T, p)
        A data set, whose preprocessed training samples are X, or the matrix X itself.
    sigma : str or Activation
        The activation σ.
    n : int
        The width: the rows of W.
    p : int, optional
        The input dimension, for a data set only. By default its own.
    T : int, optional
        The number of training samples, for a data set only. By default all.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.

    Warns
    -----
    TheoryWarning
        If the Gaussian Φ stands in for that of other weights, or its quadrature is inaccurate.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> resolvent = rmt.Resolvent(np.eye(100), "linear", n=100)
    >>> round(resolvent.stieltjes(-1.0), 6)  # one over the golden ratio
    0.618034
    >>> round(resolvent.stieltjes(-1.0, seed=0), 1)
    0.6
    """

    def __init__(
        self,
        data: Data | Any,
        sigma: str | Activation,
        n: int,
        p: int | None = None,
        T: int | None = None,
        *,
        weights: str | Weights = "gaussian",
    ) -> None:
        self._features = FeatureMap(activations.activation(sigma), weight_law(weights))
        self._n = checks.whole("n", n)
        if not isinstance(data, Data) and (p, T) != (None, None):
            raise ValueError(f"p={p} and T={T} apply to a data set. Slice the array instead.")
        self._X = (
            Data(data_spec_of(data, also=["layers", "tests"])).load(p, T).X
            if isinstance(data, Data)
            else _matrix("data", data).copy()
        )
        own = self._features.law.own
        if own and not has_independent_neurons(own, self._X.shape[1]):
            raise ValueError(
                f"The neurons of weights={own.name!r} are not drawn independently, as the "
                "deterministic equivalent needs. Use rmt.feature_matrix to draw networks."
            )
        kernel = self._features.expected_kernel().for_samples(len(self._X))
        self._phi = kernel.matrix(self._X)
        self._eigen = eigen.decompose(self._phi, kernel.label)

    def __repr__(self) -> str:
        (T, p), features = self._X.shape, self._features
        law = f"weights={features.law.label!r}"
        return f"Resolvent(sigma={features.label!r}, n={self._n}, p={p}, T={T}, {law})"

    @property
    def phi(self) -> Array:
        """A copy of the expected kernel Φ(X, X), of shape (T, T)."""
        return self._phi.copy()

    def _psi(self, z: complex) -> Array:
        """Return the positive eigenvalues of Ψ = −zΦ/κ."""
        values = self._eigen.values
        return np.asarray(-z / spectrum.ridge_at(values, self._n, len(self._X), z) * values)

    def delta(self, z: complex) -> complex:
        """Solve the fixed point δ = tr(ΦQ̄)/T.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).

        Returns
        -------
        float or complex
            The value δ(z).
        """
        z = _point(z)
        delta: complex = np.sum(self._eigen.values / (self._psi(z) - z)).item() / len(self._X)
        return delta

    def equivalent(self, z: complex) -> Array:
        """Compute the deterministic equivalent Q̄(z) = (Ψ − zI)⁻¹.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).

        Returns
        -------
        ndarray of shape (T, T)
            The matrix Q̄(z).
        """
        z, U, null = _point(z), self._eigen.vectors, self._eigen.null
        return np.asarray(U / (self._psi(z) - z) @ U.T - routines.gram(null) / z)

    def simulated(self, z: complex, seed: int) -> Array:
        """Compute Q(z) for one drawn network.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).
        seed : int
            Draws the network that a sweep draws for this seed.

        Returns
        -------
        ndarray of shape (T, T)
            The matrix Q(z).
        """
        z, T = _point(z), len(self._X)
        F = self._features.block(self._X, slice(0, self._n), checks.whole("seed", seed, 0))
        return routines.inverse(routines.gram(F) / T - z * np.eye(T))

    def stieltjes(self, z: complex, seed: int | None = None) -> complex:
        """Compute tr Q(z)/T, the Stieltjes transform of the eigenvalues of FFᵀ/T.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).
        seed : int, optional
            Use the network of this seed. By default the theory is used.

        Returns
        -------
        float or complex
            The transform at z.
        """
        z = _point(z)
        if seed is None:
            trace = np.sum(1 / (self._psi(z) - z)) - self._eigen.null.shape[1] / z
        else:
            trace = np.trace(self.simulated(z, seed))
        value: complex = trace.item() / len(self._X)
        return value

    def sandwich(self, z: complex, A: Any, seed: int | None = None) -> Array:
        """Compute QAQ, whose equivalent is Q̄AQ̄ + Q̄ΨQ̄ · tr(ΨQ̄AQ̄) / (n − tr Ψ²Q̄²).

        That holds for A = Φ, and for symmetric A of bounded norm.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).
        A : array-like of shape (T, T)
            A real symmetric matrix.
        seed : int, optional
            Use the network of this seed. By default the theory is used.

        Returns
        -------
        ndarray of shape (T, T)
            The product, or its equivalent.
        """
        z, A, U = _point(z), _matrix("A", A), self._eigen.vectors
        if A.shape != self._phi.shape or np.abs(A - A.T).max() > 1e-9 * np.abs(A).max():
            raise ValueError(
                f"A, of shape {A.shape}, must be symmetric of shape {self._phi.shape}."
            )
        if seed is not None:
            Q = self.simulated(z, seed)
            return np.asarray(Q @ A @ Q)
        Q, psi = self.equivalent(z), self._psi(z)
        middle = U * (psi / (psi - z) ** 2) @ U.T
        slack = self._n - np.sum((psi / (psi - z)) ** 2)
        return np.asarray(Q @ A @ Q + middle * np.sum(middle * A) / slack)

    def quadratic_form(
        self, z: complex, a: Any, b: Any = None, *, A: Any = None, seed: int | None = None
    ) -> Any:
        """Compute aᵀQb or, given A, aᵀQAQb.

        Parameters
        ----------
        z : float or complex
            A point off [0, ∞).
        a : array-like of shape (T,) or (T, j)
            The vector or matrix on the left. It is transposed, not conjugated.
        b : array-like of shape (T,) or (T, k), optional
            The one on the right. By default a.
        A : array-like of shape (T, T), optional
            A real symmetric matrix, as in ``sandwich``.
        seed : int, optional
            Use the network of this seed. By default the theory is used.

        Returns
        -------
        float, complex or ndarray
            A number for two vectors, and shape (j, k) for two matrices.

        Examples
        --------
        The training MSE at the ridge γ is γ² yᵀQ²y/T:

        >>> import numpy as np
        >>> import rmt_dask as rmt
        >>> data, gamma, T = rmt.datasets.digits(classes=(7, 9)), 0.1, 100
        >>> resolvent = rmt.Resolvent(data, "relu", n=64, T=T)
        >>> form = resolvent.quadratic_form(-gamma, data.load(T=T).y, A=np.eye(T))
        >>> ds = rmt.Sweep(data, "relu", gamma, n=64, T=T, seed=()).run(progress=False)
        >>> np.allclose(gamma**2 * form / T, ds.train_mse_theory)
        True
        """
        a, b = np.asarray(a), np.asarray(a if b is None else b)
        if not a.shape[:1] == b.shape[:1] == (len(self._X),):
            raise ValueError(
                f"a and b have shapes {a.shape} and {b.shape}. Give {len(self._X)} rows."
            )
        if A is not None:
            return a.T @ self.sandwich(z, A, seed) @ b
        return a.T @ (self.equivalent(z) if seed is None else self.simulated(z, seed)) @ b
