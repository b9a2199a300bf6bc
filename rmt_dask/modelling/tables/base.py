"""The parameters, the fit and the reading of new rows, which both table estimators share."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from distributed import Client
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ... import checks
from ...datasets import containers
from ...datasets.report import listing, warn
from ...datasets.tables.in_memory import typed_arrays
from ...datasets.tables.raw import names
from ...datasets.tables.samples import NO_ORDER, TableOptions
from ...linalg.arrays import Array
from ...models import activations
from ...models.features import FeatureMap
from ...models.weights import GAUSSIAN
from ...sweeps import axes
from ..estimators.inputs import all_or_nothing, seed_of
from ..estimators.tables import TableEncoder, opened_table
from ..recommending.search import widths
from . import unusual
from .fitted import FittedTable
from .fitting import fit_table
from .learning.models import Settings
from .preparing import PreparedTable, prepare
from .report import TableReport
from .samples import values_of
from .unusual import Surprise


def _as_frame(X: Any) -> pd.DataFrame:
    """Open any table as a frame, with its labels if it has some."""
    table = opened_table(X)
    if isinstance(table.values, pd.DataFrame):
        frame = table.values.copy(deep=False)
    else:
        frame = pd.DataFrame(containers.loaded(table.values))
    if table.columns is not None:
        frame.columns = table.columns
    return frame if table.rows is None else frame.set_axis(table.rows)


class TableModel(BaseEstimator):
    """Holds what ``TableRegressor`` and ``TableClassifier`` share."""

    _task: ClassVar[str]
    _fitted: FittedTable
    report_: TableReport
    about_: dict[str, Any]

    def __init__(
        self,
        groups: str | None = None,
        order: str | None = None,
        *,
        keep: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        date_format: str | None = None,
        sigma: Any = "relu(bias=1)",
        max_n: int = 4096,
        tolerance: float = 0.01,
        transforms: bool = True,
        preprocess: str = "standardize",
        max_loo: int = 5000,
        seed: int = 0,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.groups = groups
        self.order = order
        self.keep = keep
        self.exclude = exclude
        self.categorical = categorical
        self.date_format = date_format
        self.sigma = sigma
        self.max_n = max_n
        self.tolerance = tolerance
        self.transforms = transforms
        self.preprocess = preprocess
        self.max_loo = max_loo
        self.seed = seed
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _settings(self) -> Settings:
        """Check the parameters that do not name a column."""
        checks.whole("max_loo", self.max_loo, 5)
        preprocess = checks.choice("preprocess", self.preprocess, ("standardize", "center", "none"))
        if not isinstance(self.transforms, bool | np.bool_):
            raise ValueError(f"transforms={self.transforms!r} is neither True nor False.")
        sigmas = map(activations.activation, axes.listed("sigma", self.sigma))
        return Settings(
            feature_maps=[FeatureMap(sigma, GAUSSIAN) for sigma in sigmas],
            widths=np.array(widths(self.max_n)),
            tolerance=checks.real("tolerance", self.tolerance, 0),
            transforms=bool(self.transforms),
            standardise=preprocess == "standardize",
            seed=seed_of(self),
        )

    def _table_options(self, task: str | None) -> TableOptions:
        for option in ("groups", "order"):
            given = getattr(self, option)
            if not isinstance(given, str | numbers.Integral | None):
                raise ValueError(
                    f"{option} is a {type(given).__name__}. Put it into the table as a column, and "
                    "give that column's name."
                )
        return TableOptions(
            task=task,
            categorical=names(self.categorical),
            exclude=names(self.exclude),
            keep=names(self.keep),
            groups=None if self.groups is None else str(self.groups),
            order=None if self.order in (None, NO_ORDER) else str(self.order),
            date_format=self.date_format,
        )

    def _fit_frame(self, X: Any, y: Any, client: Client | None) -> Self:
        settings = self._settings()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        frame = _as_frame(X)
        table, _ = typed_arrays(frame, y, self._table_options(self._task))
        times = frame.index.to_numpy() if isinstance(frame.index, pd.DatetimeIndex) else None
        prepared = prepare(table, seeks_order=self.order is None, index=times)
        with all_or_nothing(self):
            self._fit_prepared(replace(prepared, columns=names(frame.columns)), settings, client)
            if frame.columns.inferred_type != "string":
                del self.feature_names_in_
        return self

    def _fit_prepared(
        self, table: PreparedTable, settings: Settings, client: Client | None
    ) -> None:
        """Fit a table that is read and checked. The command line comes in here."""
        self._fitted, self.report_ = fit_table(
            table, settings, self.max_loo, client, progress=bool(self.progress)
        )
        self._encoder = TableEncoder()
        self._encoder.encoding_ = table.encoding
        for estimator in (self, self._encoder):
            estimator.feature_names_in_ = np.array(table.columns, object)
            estimator.n_features_in_ = len(table.columns)
        if table.classes is not None:
            self.classes_ = table.classes
        self._is_flat = table.samples.Y.shape[1] == 1
        self.about_ = {
            "targets": table.report.targets,
            "numbered_columns": table.report.numbered_columns,
            "decimal": table.report.decimal,
            "recommendation": self.report_.to_dict(),
        }

    @property
    def importances_(self) -> pd.Series:
        """Each column's share in the variance of the predictions. They sum to 1."""
        check_is_fitted(self)
        shares = pd.Series(self.report_.importances, name="importance")
        return shares.reindex(self._encoder.feature_names_in_, fill_value=0.0)

    def _typed(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._encoder._frame(X, owner=type(self).__name__)

    def _values(self, X: Any) -> Array:
        """Encode new rows for an answer that has no place for their marks, and so warn of those."""
        frame = self._typed(X)
        values = values_of(self._fitted.encoding, frame)
        found = self._fitted.surprises(frame, values)
        if found:
            reasons = listing(map(str, found))
            warn(
                f"Some rows are unlike those of training ({reasons}), so their errors may be far "
                "larger. predict_table marks them."
            )
        return values

    def _answers(self, values: Array, coverage: float) -> dict[str, Any]:
        """Return the columns of ``predict_table``, but for the marks."""
        raise NotImplementedError

    def _table(self, frame: pd.DataFrame, coverage: float) -> tuple[pd.DataFrame, list[Surprise]]:
        """Return ``predict_table`` for typed rows, and the surprises behind its marks."""
        values = values_of(self._fitted.encoding, frame)
        found = self._fitted.surprises(frame, values)
        marks = {"unusual": unusual.marks(found, len(frame))}
        return pd.DataFrame(self._answers(values, coverage) | marks), found

    def predict_table(self, X: Any, coverage: float = 0.9) -> pd.DataFrame:
        """Give all that is known of each row, as ``rmt-dask predict`` writes it.

        Parameters
        ----------
        X : pandas.DataFrame or array-like of shape (rows, n_features_in_)
            The rows. A frame's columns are found by name, in any order and among any others.
        coverage : float, default 0.9
            That of a regression's intervals.

        Returns
        -------
        pandas.DataFrame
            With the row labels of X. It has the ``prediction``, then ``lower`` and ``upper`` or
            each ``probability_CLASS``, and last ``unusual``. That says how a row is unlike those
            of training, as in ``"unknown category: town"``, and is empty for the others.
        """
        table, rows = self._table(self._typed(X), coverage)[0], containers.opened("X", X).rows
        return table if rows is None else table.set_axis(rows)
