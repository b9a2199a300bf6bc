"""Transformers: a data set's preprocessing, and the random features themselves."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from ... import checks
from ...datasets import preprocessing
from ...linalg.arrays import Array
from ...models import activations
from ...models.activations import Activation
from ...models.features import Layer, PreparedSamples
from ...models.own_weights import Weights
from ...models.weights import weight_law
from .inputs import all_or_nothing, new_input, seed_of, seen_input


class Preprocessor(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """What a data set's ``preprocess`` and ``reduce`` do to X, with ``p`` columns left.

    Parameters
    ----------
    preprocess : {"standardize", "center", "separate", "none"}, default "standardize"
        ``"center"`` subtracts the training mean, and scales to mean squared norm 1.
        ``"standardize"`` first equalises the columns, and zeroes those that are constant in
        training. As in a sweep, ``"separate"`` centres and scales each set that it is given on its
        own.
    p : int, optional
        The number of columns to leave. By default all.
    reduce : {"random", "pca"}, default "random"
        How fewer columns are reached: by orthonormal random axes, or by principal axes.
    keep_indicators : bool, default False
        Let ``"standardize"`` leave the scale of columns of 0 and 1, as a data set does for a table
        that it has encoded. Otherwise a rare category's mark outweighs all the other columns.

    Attributes
    ----------
    map_ : named tuple
        The training set's ``mean``, ``gain``, ``projection`` and ``scale``, which map X to
        ((X − mean) · gain) @ projection · scale. The projection is None if all columns stay.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits()
    >>> X = rmt.Preprocessor("center", p=16).fit_transform(data.raw(T=100).X)
    >>> np.allclose(X, data.load(p=16, T=100).X)
    True
    """

    def __init__(
        self,
        preprocess: str = "standardize",
        p: int | None = None,
        reduce: str = "random",
        *,
        keep_indicators: bool = False,
    ) -> None:
        self.preprocess = preprocess
        self.p = p
        self.reduce = reduce
        self.keep_indicators = keep_indicators

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the centre, the scale and the projection.

        Parameters
        ----------
        X : array-like of shape (T, columns)
            The training samples, at least two.
        y : None
            Ignored.

        Returns
        -------
        Preprocessor
            This transformer.
        """
        checks.choice("preprocess", self.preprocess, preprocessing.PREPROCESS)
        checks.choice("reduce", self.reduce, preprocessing.REDUCE)
        with all_or_nothing(self):
            X = new_input(self, X, ensure_min_samples=2)
            p = checks.whole("p", X.shape[1] if self.p is None else self.p)
            if p > X.shape[1]:
                raise ValueError(f"p={p} is more than the {X.shape[1]} columns of X. Lower it.")
            found, _ = preprocessing.fit(
                self.preprocess,
                self.reduce,
                X.shape[1],
                p,
                _over(X),
                keep_indicators=bool(self.keep_indicators),
            )
            # Every column gets a mean and a gain, as in a saved model, and there is no target.
            zeros = np.zeros(X.shape[1])
            self.map_ = found._replace(mean=found.mean + zeros, gain=found.gain + zeros, offset=0.0)
        return self

    def transform(self, X: Any) -> Array:
        """Centre, scale and project samples.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples. For ``"separate"`` there must be at least two that differ.

        Returns
        -------
        ndarray of shape (samples, p)
            The preprocessed samples.
        """
        X = seen_input(self, X)
        if self.preprocess == "separate":
            return preprocessing.on_its_own(self.map_, _over(X)).inputs(X)
        return self.map_.inputs(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that are left.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the columns of X, if it had none.

        Returns
        -------
        ndarray of str
            Those names, or after a projection ``"axis0"``, ``"axis1"`` and so on.
        """
        check_is_fitted(self)
        names: Array = super().get_feature_names_out(input_features)
        if self.map_.projection is None:
            return names
        return np.array([f"axis{i}" for i in range(self.map_.projection.shape[1])], object)


def _over(X: Array) -> preprocessing.Summarise:
    """Return the function by which preprocessing takes the moments of X, in a single pass."""
    return lambda split, full, transform: preprocessing.moments(full, transform, (X, X[:, :1]))


class RandomFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The features σ(XWᵀ), with the W that a sweep draws for ``seed``.

    Parameters
    ----------
    sigma : str or Activation, default "relu"
        The activation σ.
    n : int, default 512
        The width: the rows of W.
    seed : int, default 0
        Draws the network.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    random_state : int, RandomState or Generator, optional
        Takes the place of ``seed``. Ensembles set it, so that each member has its own network.

    Attributes
    ----------
    components_ : ndarray of shape (n, n_features_in_)
        The matrix W.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> rmt.RandomFeatures("relu", n=5).fit_transform(np.eye(3)).shape
    (3, 5)
    """

    def __init__(
        self,
        sigma: str | Activation = "relu",
        n: int = 512,
        *,
        seed: int = 0,
        weights: str | Weights = "gaussian",
        random_state: Any = None,
    ) -> None:
        self.sigma = sigma
        self.n = n
        self.seed = seed
        self.weights = weights
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw W.

        Parameters
        ----------
        X : array-like of shape (samples, p)
            Samples, whose number of columns is that of W. Their values play no part.
        y : None
            Ignored.

        Returns
        -------
        RandomFeatures
            This transformer.
        """
        with all_or_nothing(self):
            new_input(self, X)
            self._draw(seed_of(self))
        return self

    def _draw(self, seed: int) -> None:
        """Draw the network of this seed, for ``n_features_in_`` columns."""
        self._sigma = activations.activation(self.sigma)
        self._network = self._sigma.network(seed, weight_law(self.weights))
        self._n_features_out = checks.size("n", self.n)
        neurons = slice(0, self._n_features_out)
        self.components_ = self._network.weights(neurons, self.n_features_in_)

    def _features(self, X: Array) -> Array:
        neurons = slice(0, self._n_features_out)
        return Layer(self._sigma, self._network, neurons, self.components_)(PreparedSamples(X))

    def transform(self, X: Any) -> Array:
        """Compute the features σ(XWᵀ).

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.

        Returns
        -------
        ndarray of shape (samples, n)
            One row of features for each sample.
        """
        return self._features(seen_input(self, X))
