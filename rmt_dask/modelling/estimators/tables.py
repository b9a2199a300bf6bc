"""The steps in front of a model that takes raw tables, and the pipeline that joins them."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted

from ...datasets import containers
from ...datasets.report import listing
from ...datasets.tables import encoding, kinds
from ...datasets.tables.raw import RawTable
from ...linalg.arrays import Array
from .inputs import all_or_nothing

_QUANTILES = 256
QUANTILE_ROWS = 20_000  # from which they are taken


def opened_table(X: Any) -> containers.Opened:
    """Open a table. An array without labels must pass scikit-learn's usual checks."""
    table = containers.opened("X", X)
    if not isinstance(table.values, pd.DataFrame):
        check_array(containers.loaded(table.values), dtype=None, ensure_all_finite=False)
    return table


class TableEncoder(TransformerMixin, BaseEstimator):
    """What a data set does to a table's text, booleans, dates and gaps.

    It finds its columns by name, in any order and among any others. A gap becomes the training
    median, and an unseen category has all its column's features at zero.

    Parameters
    ----------
    date_formats : dict, optional
        How the dates of some columns are spelled, such as ``{"sold": "%d/%m/%Y"}``.

    Attributes
    ----------
    encoding_ : object
        Its ``columns`` say how each is encoded, in the fields that a saved model has.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. Columns without any are named 0, 1 and so on.

    Examples
    --------
    >>> import pandas as pd
    >>> import rmt_dask as rmt
    >>> table = pd.DataFrame({"area": [50, None, 70], "town": ["Ely", "Rye", "Ely"]})
    >>> rmt.TableEncoder().set_output(transform="pandas").fit_transform(table)
       area  area missing  town=Ely  town=Rye
    0  50.0           0.0       1.0       0.0
    1  60.0           1.0       0.0       1.0
    2  70.0           0.0       1.0       0.0
    """

    def __init__(self, date_formats: Mapping[str, str] | None = None) -> None:
        self.date_formats = date_formats

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each column's kind, and its median or its categories.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (T, columns)
            The training rows. Text identifiers and empty columns are left out. A column of
            categorical type is always taken as categories.
        y : None
            Ignored.

        Returns
        -------
        TableEncoder
            This transformer.
        """
        table = RawTable.in_memory("X", opened_table(X))
        for name in table.names:
            table.find("X", name)  # which refuses two of one name
        cure = "Mend that, or give the column a categorical type."
        frame, formats = kinds.typed(table, date_formats=self.date_formats, cure=cure)
        kept = set(table.cells.select_dtypes("category"))
        with all_or_nothing(self):
            self.encoding_ = encoding.learn_all(frame, kept, formats)[0]
            self.feature_names_in_ = np.array(table.names, object)
            self.n_features_in_ = len(table.names)
        return self

    def _typed(self, table: RawTable, targets: Collection[str] = ()) -> pd.DataFrame:
        """Find the columns that it uses, and read each as it was read in training."""
        columns = self.encoding_.columns
        names = [column.name for column in columns]
        table = table.select(table.as_trained(names, [*self.feature_names_in_, *targets]))
        trained = dict(zip(table.names, columns, strict=True))
        frame, _ = kinds.typed(table, trained=trained, cure="Mend that, or leave the cell empty.")
        return frame.set_axis(names, axis=1)

    def transform(self, X: Any) -> Array:
        """Encode rows.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (samples, n_features_in_)
            The rows. Columns without names are taken in the order of training.

        Returns
        -------
        ndarray of shape (samples, features)
            The numbers and dates, then the marks of gaps, then the categories.
        """
        frame = self._frame(X)
        return self.encoding_.matrix(frame)

    def _frame(self, X: Any, owner: str = "TableEncoder") -> pd.DataFrame:
        """Type the rows of a table in memory. ``owner`` is the class that the user called."""
        check_is_fitted(self)
        table, names = opened_table(X), pd.Index(self.feature_names_in_)
        if table.columns is None or isinstance(table.columns, pd.RangeIndex):
            if table.values.shape[1] != len(names):
                raise ValueError(
                    f"X has {table.values.shape[1]} features, but {owner} is expecting "
                    f"{len(names)} features as input. Name the columns, or give: {listing(names)}."
                )
            table = table._replace(columns=names)
        frame = self._typed(RawTable.in_memory("X", table))
        for column in self.encoding_.columns:
            # pandas reads these words as gaps.
            words = [word for word in ("None", "NA") if word in column.categories]
            if len(words) == 1 and not column.has_gaps:
                values = frame[column.name].astype(object)
                frame[column.name] = values.where(values.notna(), words[0]).astype("category")
        return frame

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the features.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            Such as ``"area"``, ``"area missing"`` and ``"town=Ely"``.
        """
        check_is_fitted(self)
        return np.array(self.encoding_.feature_names, object)


class Quantiles(QuantileTransformer):
    """Replaces each value by its rank among the column's training values, however few."""

    def __init__(self) -> None:
        super().__init__(n_quantiles=_QUANTILES, subsample=QUANTILE_ROWS, random_state=0)

    def fit(self, X: Any, y: Any = None) -> Self:
        self.n_quantiles = min(_QUANTILES, len(X))
        super().fit(X)
        return self


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Score a classifier. A label is also known as pandas reads it, such as 1 for 01."""
    predicted = model.predict(X).astype(str)
    known = [str(label) for label in model.classes_.tolist()]
    labels = kinds.as_known(pd.Categorical(np.ravel(y).astype(str)), known)
    return float(np.average(np.asarray(labels, str) == predicted, weights=sample_weight))


class TablePipeline(Pipeline):
    """Extends scikit-learn's pipeline with its last step's intervals, and with ``about_``."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """See ``Pipeline.fit``. What ``about_`` says of an earlier fit is dropped."""
        super().fit(X, y, **params)
        self.about_: dict[str, Any] = {}
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """See ``Pipeline.score``. A label is also known as pandas reads it, such as 1 for 01."""
        if not hasattr(self[-1], "classes_"):
            return float(super().score(X, y, sample_weight, **params))
        return accuracy(self, X, y, sample_weight)

    def _fit_groups(self, X: Any, y: Any, groups: Array | None) -> Self:
        """Fit with groups. How ``fit`` takes those depends on scikit-learn's metadata routing."""
        self[-1].fit(self[:-1].fit_transform(X), y, groups=groups)
        return self

    @available_if(lambda self: hasattr(self.steps[-1][1], "predict_interval"))  # type: ignore[untyped-decorator]
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """See ``RandomFeatureRegressor.predict_interval``."""
        bounds: tuple[Array, Array] = self[-1].predict_interval(self[:-1].transform(X), coverage)
        return bounds
