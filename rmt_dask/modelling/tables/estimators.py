"""``TableRegressor`` and ``TableClassifier``: all that ``rmt-dask fit`` does."""

from typing import Any, Self

import numpy as np
import pandas as pd
from distributed import Client
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import column_or_1d

from ... import checks
from ...linalg.arrays import Array
from ..estimators.tables import accuracy
from .base import TableModel


class TableRegressor(MultiOutputMixin, RegressorMixin, TableModel):
    """A random feature model of a raw table, with an honest error and an interval for each row.

    It learns how much each column and each part of its range counts, and the theory chooses the
    width and the ridge. The network is mixed with a linear model as far as validation favours that.

    Parameters
    ----------
    groups : str, optional
        The column of each row's group, if you will predict for new groups, such as new patients.
    order : str, optional
        The column of each row's time, if you will predict later rows. By default validation finds
        out whether the rows depend on a date or on their order. ``"none"`` says that they do not.
    keep : str or sequence of str, optional
        Columns that are inputs although they look like identifiers, or are ``groups`` or ``order``.
    exclude : str or sequence of str, optional
        Columns to leave out.
    categorical : str or sequence of str, optional
        Columns to take as categories, though they look like numbers or dates.
    date_format : str, optional
        How dates are spelled, such as ``"%d/%m/%Y"``. It is needed only where they are ambiguous.
    sigma : str, Activation or iterable, default "relu(bias=1)"
        The activation, or several for the theory to choose from.
    max_n : int, default 4096
        The greatest width.
    tolerance : float, default 0.01
        The relative excess over the best MSE that a narrower network may have.
    transforms : bool, default True
        Give numbers their ramps, and try powers of a skewed target.
    preprocess : {"standardize", "center", "none"}, default "standardize"
        Whether the numbers start on equal scales, or with the other two in their own units.
    max_loo : int, default 5000
        Validation ends when it has judged about so many rows.
    seed : int, default 0
        Draws the network and the folds.
    random_state : int, RandomState or Generator, optional
        Takes the place of ``seed``. Ensembles set it, so that each member has its own network.
    progress : bool, default False
        Show a bar that counts the trainings.

    Attributes
    ----------
    report_ : TableReport
        The error to expect, beside a linear model's, and what else a user must know. Print it.
    about_ : dict
        The names of the ``targets``, and the report's plain values as ``recommendation``.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = rmt.TableRegressor().fit(X[:100], y[:100])
    >>> model.predict_table(X[100:]).columns.tolist()
    ['prediction', 'lower', 'upper', 'unusual']
    >>> round(float(model.importances_.sum()), 9)
    1.0
    """

    _task = "regression"

    def fit(self, X: Any, y: Any, *, client: Client | None = None) -> Self:
        """Validate on rows that no step has seen, and train on all rows.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (T, columns)
            The rows, which may have text, dates and gaps.
        y : array-like of shape (T,) or (T, targets)
            Their targets. Rows without one are dropped.
        client : distributed.Client, optional
            Where to train, found as in ``Sweep.run`` by default.

        Returns
        -------
        TableRegressor
            This estimator.
        """
        self._fit_frame(X, y, client)
        self._is_flat = np.ndim(np.asarray(y)) == 1
        return self

    def _shaped(self, columns: Array) -> Array:
        return columns[:, 0] if self._is_flat else columns

    def _bounds(self, values: Array, predictions: Array, coverage: float) -> tuple[Array, Array]:
        if checks.real("coverage", coverage, 0, strict=True) >= 1:
            raise ValueError(f"coverage={coverage} is not below 1. Give a share, such as 0.9.")
        return self._fitted.bounds(values, predictions, coverage)

    def _answers(self, values: Array, coverage: float) -> dict[str, Any]:
        predictions = self._fitted.predictions(values)
        return interval_columns(
            predictions, *self._bounds(values, predictions, coverage), self.about_["targets"]
        )

    def predict(self, X: Any) -> Array:
        """Predict the targets. One that was never negative stays so.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            The predictions, 1-D if y was.

        Warns
        -----
        DataWarning
            If some rows are unlike those of training. ``predict_table`` says which.
        """
        values = self._values(X)
        return self._shaped(self._fitted.predictions(values))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Give bounds that hold each row's target with the chance ``coverage``.

        Each row has its own width, which is greater for a new category or a later time if those
        are harder. It is infinite if too few rows were validated: fewer than nine, for 90%.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.
        coverage : float, default 0.9
            Between 0 and 1. With several targets it holds for each on its own.

        Returns
        -------
        lower, upper : ndarray of shape (rows,) or (rows, targets)
            The bounds, shaped as the predictions are.

        Warns
        -----
        DataWarning
            If some rows are unlike those of training. ``predict_table`` says which.
        """
        values = self._values(X)
        lower, upper = self._bounds(values, self._fitted.predictions(values), coverage)
        return self._shaped(lower), self._shaped(upper)


class TableClassifier(ClassifierMixin, TableModel):
    """``TableRegressor`` for classes, with calibrated probabilities.

    Parameters
    ----------
    groups : str, optional
        The column of each row's group, if you will predict for new groups, such as new patients.
    order : str, optional
        The column of each row's time, if you will predict later rows. By default validation finds
        out whether the rows depend on a date or on their order. ``"none"`` says that they do not.
    keep : str or sequence of str, optional
        Columns that are inputs although they look like identifiers, or are ``groups`` or ``order``.
    exclude : str or sequence of str, optional
        Columns to leave out.
    categorical : str or sequence of str, optional
        Columns to take as categories, though they look like numbers or dates.
    date_format : str, optional
        How dates are spelled, such as ``"%d/%m/%Y"``. It is needed only where they are ambiguous.
    sigma : str, Activation or iterable, default "relu(bias=1)"
        The activation, or several for the theory to choose from.
    max_n : int, default 4096
        The greatest width.
    tolerance : float, default 0.01
        The relative excess over the best MSE that a narrower network may have.
    transforms : bool, default True
        Give numbers their ramps.
    preprocess : {"standardize", "center", "none"}, default "standardize"
        Whether the numbers start on equal scales, or with the other two in their own units.
    max_loo : int, default 5000
        Validation ends when it has judged about so many rows.
    seed : int, default 0
        Draws the network and the folds.
    random_state : int, RandomState or Generator, optional
        Takes the place of ``seed``. Ensembles set it, so that each member has its own network.
    progress : bool, default False
        Show a bar that counts the trainings.

    Attributes
    ----------
    report_ : TableReport
        The error to expect, beside a linear model's, and what else a user must know. Print it.
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    about_ : dict
        The names of the ``targets``, and the report's plain values as ``recommendation``.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = rmt.TableClassifier().fit(X, y)
    >>> model.importances_.idxmax()[:5]
    'petal'
    """

    _task = "classification"

    def fit(self, X: Any, y: Any, *, client: Client | None = None) -> Self:
        """Validate on rows that no step has seen, and train on all rows.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (T, columns)
            The rows, which may have text, dates and gaps.
        y : array-like of shape (T,)
            Their labels, of at least two classes. Rows without one are dropped.
        client : distributed.Client, optional
            Where to train, found as in ``Sweep.run`` by default.

        Returns
        -------
        TableClassifier
            This estimator.
        """
        if y is not None:
            labels = pd.Series(column_or_1d(np.asarray(y), warn=True)).dropna()
            # Any two numbers are two classes.
            if labels.dtype.kind == "f" and labels.nunique() > 2 and (labels % 1).any():
                raise ValueError("y is continuous. Use TableRegressor, or give class labels.")
        return self._fit_frame(X, y, client)

    def _answers(self, values: Array, coverage: float) -> dict[str, Any]:
        chances = self._fitted.predictions(values)
        return probability_columns(self.classes_[chances.argmax(axis=1)], chances, self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """Give each class's probability, calibrated on rows that no step of training had seen.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of ``classes_``.

        Warns
        -----
        DataWarning
            If some rows are unlike those of training. ``predict_table`` says which.
        """
        values = self._values(X)
        return self._fitted.predictions(values)

    def predict(self, X: Any) -> Array:
        """Predict the likeliest class.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from ``classes_``.

        Warns
        -----
        DataWarning
            If some rows are unlike those of training. ``predict_table`` says which.
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy. A label is also known as pandas reads it, such as 1 for 01.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.
        y : array-like of shape (rows,)
            Their labels.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
            The share of the rows whose class is predicted.
        """
        return accuracy(self, X, y, sample_weight)


def interval_columns(
    predictions: Array, lower: Array, upper: Array, targets: list[str]
) -> dict[str, Array]:
    """Name the columns of a regression's answers. With several targets, each ends in its own."""
    count, columns = predictions.shape[1], {}
    for i in range(count):
        name = targets[i] if len(targets) == count else i
        suffix = f"_{name}" if count > 1 else ""
        columns[f"prediction{suffix}"] = predictions[:, i]
        columns[f"lower{suffix}"], columns[f"upper{suffix}"] = lower[:, i], upper[:, i]
    return columns


def probability_columns(labels: Array, chances: Array, classes: Array) -> dict[str, Array]:
    """Name the columns of a classifier's answers."""
    named = {f"probability_{k}": own for k, own in zip(classes, chances.T, strict=True)}
    return {"prediction": labels, **named}
