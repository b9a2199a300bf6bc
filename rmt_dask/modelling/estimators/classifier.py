"""Classification by ridge regression on random features."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from ... import checks
from ...datasets.source import encode
from ...linalg.arrays import Array
from ...models.activations import Activation
from ...models.losses import LOSSES, Loss
from ...models.own_weights import Weights
from ...models.problem import class_codes
from . import inputs, margins
from .features import RandomFeatureRidge
from .inputs import WeightedSamples
from .intervals import Calibration


def _gives_probabilities(model: "RandomFeatureClassifier") -> bool:
    """The squared loss has probabilities by calibration. Another loss has its own, or none."""
    loss = LOSSES.get(str(model.loss))
    return loss is None or loss.gives_probabilities


class RandomFeatureClassifier(ClassifierMixin, RandomFeatureRidge):
    """``RandomFeatureRegressor`` on targets of ±1 for two classes, and of 0 and 1 for more.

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
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's samples. ``"balanced"`` gives all classes the same
        total. The probabilities are then those of the weighted samples.
    loss : {"squared", "logistic", "hinge"}, default "squared"
        With another loss ℓ, it minimises mean ℓ + γ‖β‖²/2 for each class against the rest, as
        ``Sweep`` does. γ must then be above 0, and ``"auto"`` is five-fold cross-validation. Those
        have no ``partial_fit``, and the hinge has no ``predict_proba``.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted. They include those whose samples all have weight zero.
    coef_ : ndarray of shape (outputs, n)
        The coefficients of the features. Two classes have one output, and more have one each.
    intercept_ : ndarray of shape (outputs,)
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
    >>> import rmt_dask as rmt
    >>> X, y, X_test, y_test = rmt.datasets.digits().raw(T=300)
    >>> model = rmt.RandomFeatureClassifier(n=200).fit(X / 16, y)
    >>> bool(model.score(X_test / 16, y_test) > 0.9)
    True
    """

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
        class_weight: Mapping[Any, float] | str | None = None,
        loss: str = "squared",
    ) -> None:
        super().__init__(
            sigma,
            n,
            gamma,
            seed=seed,
            weights=weights,
            fit_intercept=fit_intercept,
            center_targets=center_targets,
            random_state=random_state,
        )
        self.class_weight = class_weight
        self.loss = loss

    def _class_weights(self, samples: WeightedSamples) -> Array:
        """Return the factor by which ``class_weight`` multiplies each sample's weight."""
        given, labels = self.class_weight or {}, self.classes_.tolist()
        codes = np.searchsorted(self.classes_, samples.y)
        if given == "balanced":
            totals = np.bincount(codes, samples.weights)
            return np.asarray(totals.sum() / np.count_nonzero(totals) / totals[codes])
        # As in scikit-learn, a fold may lack a class that the dict has. But an unknown key beside a
        # class without one is more likely a misspelling.
        if not isinstance(given, Mapping) or (given.keys() - labels and labels - given.keys()):
            raise ValueError(
                f"class_weight={checks.shown(given)} is neither 'balanced' nor a dict with some of "
                f"the classes {checks.shown(labels)}. To name others, name all of those."
            )
        return np.array([checks.real("class_weight", given.get(k, 1), 0) for k in labels])[codes]

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, classes: Any, *, first: bool
    ) -> Self:
        with inputs.all_or_nothing(self):
            # A class of weight zero is still a class: ensembles leave samples out by their weights,
            # and need the same outputs from every member.
            samples = inputs.all_samples(self, X, y, sample_weight, groups, reset=first)
            y = samples.y
            if y.dtype.kind != "f" or len(np.unique(y)) > 2:  # any two numbers are two classes
                check_classification_targets(y)
            known = np.unique(y if classes is None else classes) if first else self.classes_
            if len(known) < 2:
                raise ValueError("y has only one class. Give samples of at least two.")
            if not np.isin(y, known).all() or (classes is not None and set(classes) != set(known)):
                raise ValueError(
                    f"y or classes has labels other than {known.tolist()}. List all at first."
                )
            self.classes_: Array = known
            samples = samples.only(samples.weights > 0)
            factors = self._class_weights(samples)
            if not factors.any():
                raise ValueError("class_weight is zero for all these samples. Raise some.")
            samples, factors = samples.only(factors > 0), factors[factors > 0]
            Y = encode(np.searchsorted(known, samples.y), len(known))
            loss = LOSSES.get(checks.choice("loss", self.loss, ["squared", *LOSSES]))
            if loss is not None:
                self._learn_margins(loss, samples._replace(weights=samples.weights * factors), Y)
            else:
                self._learn(samples, Y, samples.weights * factors, first)
        return self

    def _learn_margins(self, loss: Loss, samples: WeightedSamples, Y: Array) -> None:
        """Draw a network, and fit its readout with a loss other than the squared one."""
        gamma = None if self.gamma == "auto" else checks.real("gamma", self.gamma, 0, strict=True)
        self._draw(samples.X)
        F, intercept = self.features_._features(samples.X), bool(self.fit_intercept)
        beta, self.intercept_, self.gamma_ = margins.solve(
            loss, F, Y, samples, gamma, intercept=intercept
        )
        self.coef_, self._calibration = beta.T, Calibration()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, forgetting any earlier samples.

        Parameters
        ----------
        X : array-like of shape (T, p)
            The training samples.
        y : array-like of shape (T,)
            Their labels, of at least two classes.
        sample_weight : array-like of shape (T,), optional
            A weight of k acts as k copies of the sample. T in the penalty γT is their sum.
        groups : array-like of shape (T,), optional
            Samples of one group are left out together, for ``gamma="auto"`` and for calibration.

        Returns
        -------
        RandomFeatureClassifier
            This estimator.
        """
        return self._fit(X, y, sample_weight, groups, None, first=True)

    @available_if(lambda self: self.loss == "squared")  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add samples. The result is that of one ``fit`` on all of them.

        Parameters
        ----------
        X : array-like of shape (samples, p)
            The new samples.
        y : array-like of shape (samples,)
            Their labels.
        classes : array-like, optional
            All the labels that will occur. The first call needs them, and they cannot change.
        sample_weight : array-like of shape (samples,), optional
            A weight of k acts as k copies of the sample. T in the penalty γT is their sum.

        Returns
        -------
        RandomFeatureClassifier
            This estimator.
        """
        first = not hasattr(self, "classes_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError("class_weight='balanced' needs all samples at once. Give a dict.")
        return self._fit(X, y, sample_weight, None, classes, first=first)

    def decision_function(self, X: Any) -> Array:
        """Compute the regression's outputs, from which ``predict`` chooses.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.

        Returns
        -------
        ndarray of shape (samples,) or (samples, classes)
            For two classes one score, which is positive for ``classes_[1]``. For more, one each.
        """
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Any) -> Array:
        """Predict the class that the outputs favour. A tie goes to the first.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.

        Returns
        -------
        ndarray of shape (samples,)
            Labels from ``classes_``.
        """
        chosen = class_codes(self._outputs(X))
        return np.asarray(self.classes_[chosen])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Give each class's probability, calibrated on the leave-one-out outputs.

        With the logistic loss they are the model's own.

        Parameters
        ----------
        X : array-like of shape (samples, n_features_in_)
            The samples.

        Returns
        -------
        ndarray of shape (samples, classes)
            In the order of ``classes_``. The greatest is that of the predicted class.
        """
        outputs = self._outputs(X)
        if self.loss == "squared":
            return self._calibration.probabilities(outputs)
        outputs = np.hstack([-outputs, outputs]) if outputs.shape[1] == 1 else outputs
        return LOSSES[self.loss].probabilities(outputs)
