"""An echo state network as a scikit-learn estimator."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from ... import checks
from ...linalg.arrays import Array, predict, squared_error
from ...models.activations import Activation, activation
from ...models.own_weights import Weights
from ...models.reservoir import Reservoir, ReservoirWeights
from ...models.weights import weight_law
from ...readouts import ridge
from ...readouts.gram import ROOT
from . import inputs

_USUAL_WASHOUT, _WASHOUT_SHARE = 100, 10  # the lesser of so many steps, and of one in so many
_VALIDATED = 0.2  # share of the training steps on which γ is chosen
_PENALTIES = np.logspace(-20, 1, 64)  # as shares of the states' sum of squares


def _as_columns(u: Any) -> Any:
    """Turn a single series of inputs into a matrix of one column."""
    if isinstance(u, pd.Series):  # its labels must still pair it with y
        return u.to_frame(0)
    return np.asarray(u)[:, None] if np.ndim(u) == 1 else u


def _readouts(root: Array, n: int, penalties: Array, *, intercept: bool) -> Array:
    """Solve for each penalty, from the triangular root of the Gram matrix of [1, F, Y].

    The result has the shape (1 + n, penalties, outputs), with the intercept first.
    """
    rows = root[1:] if intercept else root  # the rows below the first are those of centred columns
    beta = ridge.solve_svd(rows[:, 1 : n + 1], rows[:, n + 1 :], penalties)
    offset = (root[0, n + 1 :] - predict(root[:1, 1 : n + 1], beta)) / root[0, 0]
    return np.concatenate([offset if intercept else np.zeros_like(offset), beta])


class EchoStateRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression on the states of a random recurrent network, as in ``ReservoirSweep``.

    The rows of X are the inputs at consecutive steps. The states are streamed, so a series may be
    far longer than they would fit in memory.

    Parameters
    ----------
    sigma : str or Activation, default "tanh"
        The activation σ, with the inputs' ``scale`` and the ``bias``.
    n : int, default 300
        The number of neurons.
    gamma : float or "auto", default "auto"
        The ridge γ. ``"auto"`` takes the one that best predicts the last fifth of the steps.
    radius : float, default 0.9
        The scale of the recurrent weights, which for a large n is their spectral radius.
    leak : float, default 1
        The share of a state that each step renews.
    washout : int, optional
        The first steps, which are not trained on. By default a tenth, up to 100.
    seed : int, default 0
        Draws the reservoir that a sweep draws for this seed.
    weights : str or Weights, default "gaussian"
        The law of the recurrent weights and of the inputs' weights.
    fit_intercept : bool, default True
        Fit an unpenalised intercept. A sweep's model has none, and centres the targets.
    random_state : int, RandomState or Generator, optional
        Takes the place of ``seed``.

    Attributes
    ----------
    coef_ : ndarray of shape (n,) or (outputs, n)
        The coefficients of the states, 1-D if y is.
    intercept_ : float or ndarray of shape (outputs,)
        What is added to the outputs.
    gamma_ : float
        The ridge that was given or chosen.
    recurrent_weights_ : ndarray of shape (n, n)
        radius · W/√n.
    input_weights_ : ndarray of shape (n, n_features_in_)
        scale · w.
    biases_ : ndarray of shape (n,)
        bias · ξ.
    state_ : ndarray of shape (n,)
        The state after the last training step.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> u, y, u_test, y_test = rmt.datasets.narma10(3000).raw()
    >>> model = rmt.EchoStateRegressor("tanh(scale=0.3, bias=0.2)", n=200).fit(u, y)
    >>> bool(model.score(u_test, y_test) > 0.9)
    True
    """

    def __init__(
        self,
        sigma: str | Activation = "tanh",
        n: int = 300,
        gamma: float | str = "auto",
        radius: float = 0.9,
        leak: float = 1,
        *,
        washout: int | None = None,
        seed: int = 0,
        weights: str | Weights = "gaussian",
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sigma = sigma
        self.n = n
        self.gamma = gamma
        self.radius = radius
        self.leak = leak
        self.washout = washout
        self.seed = seed
        self.weights = weights
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def _described_reservoir(self) -> Reservoir:
        """Check the parameters of the reservoir, and return it without drawing its weights."""
        return Reservoir(
            sigma=activation(self.sigma),
            law=weight_law(self.weights),
            n=checks.size("n", self.n),
            radius=checks.real("radius", self.radius, 0),
            leak=self.leak,
        )

    def _strips(self, X: Array, state: Array | None) -> Iterator[Array]:
        """Yield the states that follow ``state``, or rest, some steps at a time."""
        weights = ReservoirWeights(self.recurrent_weights_, self.input_weights_, self.biases_)
        return self._reservoir.states(weights, X, state)

    def _root(self, X: Array, Y: Array) -> Array:
        """Advance ``state_`` by these steps, and return a Gram root of their [1, F, Y]."""

        def blocks() -> Iterator[Array]:
            done = 0
            for F in self._strips(X, self.state_):
                self.state_: Array = F[-1].copy()
                yield np.column_stack([np.ones(len(F)), F, Y[done : done + len(F)]])
                done += len(F)

        return ROOT.of(blocks())

    def _learn(self, X: Array, Y: Array, gamma: float | None) -> Array:
        """Return the readout for these steps. Without a ``gamma``, the latest steps choose one."""
        n, intercept = len(self.state_), bool(self.fit_intercept)
        cut = len(X) - math.ceil(_VALIDATED * len(X))
        past, latest = self._root(X[:cut], Y[:cut]), self._root(X[cut:], Y[cut:])
        if gamma is None:
            penalties = _PENALTIES * (np.sum(past[:, 1 : n + 1] ** 2) or 1)
            guesses = predict(
                latest[:, : n + 1], _readouts(past, n, penalties, intercept=intercept)
            )
            gamma = penalties[squared_error(guesses, latest[:, n + 1 :]).argmin()] / cut
        self.gamma_, penalty = float(gamma), np.array([gamma * len(X)])
        return _readouts(ROOT.merge(past, latest), n, penalty, intercept=intercept)[:, 0]

    def fit(self, X: Any, y: Any) -> Self:
        """Run the reservoir from rest through the steps, and fit its readout.

        Parameters
        ----------
        X : array-like of shape (steps,) or (steps, p)
            The inputs, in time order.
        y : array-like of shape (steps,) or (steps, outputs)
            The target at each step.

        Returns
        -------
        EchoStateRegressor
            This estimator.
        """
        with inputs.all_or_nothing(self):
            X, y, *_ = inputs.with_positive_weight(
                self, _as_columns(X), y, None, None, y_numeric=True, multi_output=True
            )
            gamma = None if self.gamma == "auto" else checks.real("gamma", self.gamma, 0)
            usual = min(_USUAL_WASHOUT, len(X) // _WASHOUT_SHARE)
            washout = checks.whole("washout", usual if self.washout is None else self.washout, 0)
            if washout + 3 > len(X):
                raise ValueError(
                    f"washout={washout} leaves under 3 of the {len(X)} samples. Lower it."
                )
            self._reservoir = self._described_reservoir()
            weights = self._reservoir.weights(inputs.seed_of(self), X.shape[1])
            self.recurrent_weights_, self.input_weights_, self.biases_ = weights
            self.state_ = np.zeros(self._reservoir.n)
            for F in self._strips(X[:washout], None):
                self.state_ = F[-1].copy()
            readout = self._learn(
                X[washout:], np.asarray(y, float).reshape(len(X), -1)[washout:], gamma
            )
        self.intercept_, self.coef_ = readout[0], readout[1:].T
        if y.ndim == 1:
            self.intercept_, self.coef_ = self.intercept_[0], self.coef_[0]
        return self

    def states(self, X: Any, *, from_rest: bool = False) -> Array:
        """Compute the reservoir's state at each step. The fitted model does not change.

        Parameters
        ----------
        X : array-like of shape (steps,) or (steps, n_features_in_)
            The inputs, in time order.
        from_rest : bool, default False
            By default the steps follow the training steps. True starts a series of its own.

        Returns
        -------
        ndarray of shape (steps, n)
            The states.
        """
        X = inputs.seen_input(self, _as_columns(X))
        return np.vstack(list(self._strips(X, None if from_rest else self.state_)))

    def predict(self, X: Any, *, from_rest: bool = False) -> Array:
        """Predict the target at each step. The fitted model does not change.

        Parameters
        ----------
        X : array-like of shape (steps,) or (steps, n_features_in_)
            The inputs, in time order.
        from_rest : bool, default False
            By default the steps follow the training steps. True starts a series of its own, whose
            first predictions are then poor.

        Returns
        -------
        ndarray of shape (steps,) or (steps, outputs)
            The predictions, 1-D if y was.
        """
        X = inputs.seen_input(self, _as_columns(X))
        strips = self._strips(X, None if from_rest else self.state_)
        return np.asarray(np.concatenate([F @ self.coef_.T for F in strips]) + self.intercept_)
