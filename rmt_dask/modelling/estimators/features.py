"""Ridge regression on random features, in one go or from a stream."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from ... import checks
from ...linalg.arrays import Array, spans
from ...models.activations import Activation
from ...models.own_weights import Weights
from . import inputs, readout
from .inputs import WeightedSamples
from .intervals import Calibration, IntervalMixin
from .kept_samples import KeptSamples
from .transformers import RandomFeatures


class RandomFeatureRidge(BaseEstimator):
    """Holds the parameters and the ridge fit that the regressor and the classifier share."""

    features_: RandomFeatures
    _seen: readout.TrainingSummary | None  # which partial_fit adds to
    _calibration: Calibration

    def __init__(
        self,
        sigma: str | Activation = "relu(bias=1)",
        n: int = 512,
        gamma: float | str = "auto",
        *,
        seed: int = 0,
        weights: str | Weights = "gaussian",
        fit_intercept: bool = True,
        center_targets: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sigma = sigma
        self.n = n
        self.gamma = gamma
        self.seed = seed
        self.weights = weights
        self.fit_intercept = fit_intercept
        self.center_targets = center_targets
        self.random_state = random_state

    def _draw(self, X: Array) -> None:
        """Start afresh, with a new network."""
        seed = inputs.seed_of(self)
        self.features_ = RandomFeatures(self.sigma, self.n, seed=seed, weights=self.weights).fit(X)
        self._seen = None

    def _learn(self, samples: WeightedSamples, Y: Array, weights: Array, first: bool) -> None:
        """Add samples with these encoded targets and weights, and solve."""
        gamma = None if self.gamma == "auto" else checks.real("gamma", self.gamma, 0)
        if first:
            self._draw(samples.X)
        elif self._seen is None:
            raise ValueError("A loaded model holds no samples, so it cannot add any. Use fit.")
        features, n = self.features_._features, len(self.features_.components_)
        new = KeptSamples.of(samples.X, Y, weights, samples.groups)
        self._seen = readout.added(self._seen, new, features, n, gamma)
        intercept = bool(self.fit_intercept)
        centred = intercept or bool(self.center_targets)
        found = readout.solve(self._seen, features, n, gamma, intercept=intercept, centred=centred)
        self.coef_, self.intercept_ = found.coefficients.T, found.intercept
        self.gamma_, self._calibration = found.gamma, Calibration(found.held_out)

    def _outputs(self, X: Any) -> Array:
        """Compute the readout's outputs, a block of rows at a time."""
        X = inputs.seen_input(self, X)
        blocks = (self.features_._features(X[s]) for s in spans(0, len(X), readout.ROWS))
        return np.asarray(np.concatenate([F @ self.coef_.T for F in blocks]) + self.intercept_)


class RandomFeatureRegressor(MultiOutputMixin, RegressorMixin, IntervalMixin, RandomFeatureRidge):
    """Ridge regression on σ(XWᵀ) with the penalty γT, where T counts all samples seen.

    To allow ``partial_fit``, the model keeps its samples while T ≤ n. After that it keeps a factor
    of about n × n, and a few thousand samples, whose leave-one-out residuals give its intervals.

    Parameters
    ----------
    sigma : str or Activation, default "relu(bias=1)"
        The activation σ.
    n : int, default 512
        The width: the rows of W.
    gamma : float or "auto", default "auto"
        The ridge γ. Zero gives the least-squares fit of minimum norm. ``"auto"`` uses generalised
        cross-validation, in which the copies of a row count once, or else leaves out ``groups``.
    seed : int, default 0
        Draws the network that a sweep draws for this seed.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    fit_intercept : bool, default True
        Fit an unpenalised intercept. A sweep's model has none.
    center_targets : bool, default False
        Without ``fit_intercept``, subtract the targets' mean as a data set's preprocessing does,
        and add it back to the outputs.
    random_state : int, RandomState or Generator, optional
        Takes the place of ``seed``. Ensembles set it, so that each member has its own network.

    Attributes
    ----------
    coef_ : ndarray of shape (n,) or (outputs, n)
        The coefficients of the features, 1-D if y is.
    intercept_ : float or ndarray of shape (outputs,)
        What is added to the outputs.
    gamma_ : float
        The ridge that was given or chosen.
    features_ : RandomFeatures
        The fitted map from X to σ(XWᵀ).
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> y = abs(X[:, 0])
    >>> bool(rmt.RandomFeatureRegressor(n=20).fit(X, y).score(X, y) > 0.99)
    True
    """

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, *, first: bool) -> Self:
        with inputs.all_or_nothing(self):
            samples = inputs.with_positive_weight(
                self, X, y, sample_weight, groups, y_numeric=True, multi_output=True, reset=first
            )
            Y = np.asarray(samples.y, np.float64).reshape(len(samples.X), -1)
            self._learn(samples, Y, samples.weights, first)
        if samples.y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, forgetting any earlier samples.

        Parameters
        ----------
        X : array-like of shape (T, p)
            The training samples.
        y : array-like of shape (T,) or (T, outputs)
            Their targets.
        sample_weight : array-like of shape (T,), optional
            A weight of k acts as k copies of the sample. T in the penalty γT is their sum.
        groups : array-like of shape (T,), optional
            Samples of one group are left out together, for ``gamma="auto"`` and for the intervals.

        Returns
        -------
        RandomFeatureRegressor
            This estimator.
        """
        return self._fit(X, y, sample_weight, groups, first=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add samples. The result is that of one ``fit`` on all of them.

        Parameters
        ----------
        X : array-like of shape (samples, p)
            The new samples.
        y : array-like of shape (samples,) or (samples, outputs)
            Their targets, with as many outputs as before.
        sample_weight : array-like of shape (samples,), optional
            A weight of k acts as k copies of the sample. T in the penalty γT is their sum.

        Returns
        -------
        RandomFeatureRegressor
            This estimator.

        Examples
        --------
        >>> import numpy as np
        >>> import rmt_dask as rmt
        >>> X, y, _, _ = rmt.datasets.teacher("tanh").load(p=5, T=100)
        >>> whole = rmt.RandomFeatureRegressor(n=20).fit(X, y)
        >>> model = rmt.RandomFeatureRegressor(n=20).partial_fit(X[:50], y[:50])
        >>> np.allclose(model.partial_fit(X[50:], y[50:]).coef_, whole.coef_)
        True
        """
        return self._fit(X, y, sample_weight, None, first=not hasattr(self, "coef_"))

    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.

        Returns
        -------
        ndarray of shape (samples,) or (samples, outputs)
            The predictions, 1-D if y was.
        """
        return self._outputs(X)
