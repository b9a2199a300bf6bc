"""Kernel ridge regression as an estimator."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from ... import checks
from ...linalg.arrays import Array, spans
from ...models import kernels
from ...models.activations import Activation
from ...models.kernels import Covariance, Kernel
from ...readouts import held_out
from ...readouts.held_out import HeldOut
from ...readouts.kernel_ridge import Affine, KernelFit
from . import inputs
from .inputs import WeightedSamples
from .intervals import Calibration, IntervalMixin
from .kept_samples import KeptSamples

_ROWS_FOR_SCALE = 256  # whose kernel values set the scale of the ridges to try
_PREDICTED_ROWS = 2048  # at a time


def _left_out(
    kernel: Covariance,
    affine: Affine | None,
    X: Array,
    rows: held_out.LeftOutRows,
    ridge: float,
    *,
    centred: bool,
) -> HeldOut | None:
    """Predict each unit of rows from the others, or return None if there are too few units."""
    if rows.units.max() < (affine.basis.shape[1] if affine else 1):
        return None
    K = kernel.matrix(X)

    def leave_out(rows: held_out.LeftOutRows, intercept: bool) -> HeldOut:
        term = affine.columns(X) if affine else np.ones((len(X), int(intercept)))
        return held_out.by_samples(K, rows, ridge, term)

    if centred and not affine:
        return held_out.of_centred_data(leave_out, rows, 0.0)
    return leave_out(rows, False)


class KernelRidgeRegressor(MultiOutputMixin, RegressorMixin, IntervalMixin, BaseEstimator):
    """Kernel ridge regression, α = (K + ridge·I)⁻¹y, beside an optional unpenalised intercept.

    Parameters
    ----------
    kernel : str, Activation or Kernel, default "relu(bias=1)"
        A kernel, such as ``"gaussian(length=2)"``. An activation stands for its expected kernel
        under Gaussian weights.
    ridge : float or "auto", default "auto"
        What is added to the diagonal of K. ``"auto"`` minimises the exact leave-one-out error.
    fit_intercept : bool, default True
        Fit the intercept. The thin-plate spline always has its affine term.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (T,) or (T, outputs)
        The coefficients α, for what the intercept or the affine term leaves of y.
    intercept_ : float or ndarray of shape (outputs,)
        The intercept, which is zero if none is fitted, or the affine term at the origin.
    ridge_ : float
        The ridge that was given or chosen.
    X_fit_ : ndarray of shape (T, n_features_in_)
        A copy of the training samples.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> model = rmt.KernelRidgeRegressor("linear", ridge=0).fit([[0], [1]], [1, 3])
    >>> model.predict([[2]]).round(9)
    array([5.])
    """

    def __init__(
        self,
        kernel: str | Activation | Kernel = "relu(bias=1)",
        ridge: float | str = "auto",
        *,
        fit_intercept: bool = True,
    ) -> None:
        self.kernel = kernel
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, from an eigendecomposition or a factorisation of the T × T matrix K.

        Parameters
        ----------
        X : array-like of shape (T, p)
            The training samples.
        y : array-like of shape (T,) or (T, outputs)
            Their targets.
        sample_weight : array-like of shape (T,), optional
            A weight of k acts as k copies of the sample. Samples without weight are dropped.
        groups : array-like of shape (T,), optional
            Samples of one group are left out together, as the copies of a row are without.

        Returns
        -------
        KernelRidgeRegressor
            This estimator.
        """
        with inputs.all_or_nothing(self):
            options = {"y_numeric": True, "multi_output": True}
            self._fit(inputs.with_positive_weight(self, X, y, sample_weight, groups, **options))
        return self

    def _fit(self, samples: WeightedSamples) -> None:
        X, y, weights, groups = samples
        kernel, auto = kernels.kernel(self.kernel), self.ridge == "auto"
        Y = np.asarray(y, np.float64).reshape(len(X), -1)
        distinct, places = KeptSamples.of(X, Y, weights, groups).distinct()
        rows = distinct.to_leave_out()
        if auto:
            spread = distinct.X if len(distinct.X) < len(X) or weights.max() != 1 else X
            stride = math.ceil(len(spread) / _ROWS_FOR_SCALE)
            largest = np.abs(kernel.matrix(spread[::stride])).max() or 1
            ridges = largest * weights.sum() * np.logspace(-16, 1, 103)
        else:
            ridges = np.array([checks.real("ridge", self.ridge, 0)])
        is_plain = (weights == 1).all()
        fit = KernelFit(
            kernel,
            X,
            Y,
            ridges,
            spectral=auto,
            intercept=self.fit_intercept,
            weights=None if is_plain else weights,
        )
        centred = is_plain and np.abs(X.mean(axis=0)).max() < 1e-10 * np.abs(X).max()
        if groups is None and rows.units.max() + 1 < len(X):  # some inputs repeat
            groups = np.where(rows.share == 1, rows.units, -1)[places]
            groups[groups < 0] = len(X) + np.arange((groups < 0).sum())
        best = int(np.argmin(fit.leave_one_out(centred, groups))) if auto else 0
        self._kernel, self._affine, self.X_fit_ = kernel, fit.affine, X.copy()
        self.ridge_, shape = float(ridges[best]), (-1, *y.shape[1:])
        # Predictions leave out the part in K's null space, which could only add rounding error.
        self._duals = fit.duals[:, best].reshape(shape).copy()
        self.dual_coef_ = self._duals + fit.inert.reshape(shape) / (self.ridge_ or np.inf)
        self._trend = (fit.trend[:, best] if fit.affine else 0 * Y[:1]).reshape(shape)
        self.intercept_ = self._affine_part(0 * X[:1])[0]
        arguments = kernel, fit.affine, distinct.X, rows, self.ridge_
        self._calibration = Calibration(partial(_left_out, *arguments, centred=centred))

    def _affine_part(self, X: Array) -> Array:
        return np.asarray((self._affine.design(X) if self._affine else X[:, :1]) @ self._trend)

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
        X = inputs.seen_input(self, X)
        parts = [
            self._kernel.matrix(X[s], self.X_fit_) @ self._duals
            for s in spans(0, len(X), _PREDICTED_ROWS)
        ]
        return np.asarray(np.concatenate(parts) + self._affine_part(X))
