"""What ``recommend`` gives: a model, its errors, and the ways to show and to fit it."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from ...datasets.data import Data, data_spec_of
from ...readouts.held_out import HeldOut
from . import plot, training
from .scores import scores
from .search import trusted_errors

NO_SKILL = "No network beats the constant predictor by more than chance."
_TITLES = {
    "rmse": "RMSE",
    "r2": "R²",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
}
_RECORDED = (
    "sigma",
    "n",
    "gamma",
    "transform",
    "method",
    "error",
    "error_stderr",
    "metrics",
    "metrics_stderr",
    "simulated_error",
    "linear_error",
    "linear_metrics",
    "linear_metrics_stderr",
    "best_error",
    "kernel_error",
    "kernel_T",
    "constant_error",
    "beats_constant",
    "notes",
)


def as_json(value: Any) -> Any:
    """Replace NaN and infinity by None at any depth, since JSON has neither."""
    if isinstance(value, dict):
        return {key: as_json(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def metric_lines(columns: dict[str, tuple[dict[str, float], dict[str, float]]]) -> list[str]:
    """Lay out a small table, with a column for each pair of metrics and standard errors."""
    rows = [["", *columns]]
    for name in next(iter(columns.values()))[0]:
        cells = [
            f"{values[name]:.4g} ± {float(f'{errors[name]:.2g}'):g}"
            for values, errors in columns.values()
        ]
        rows.append([_TITLES[name], *cells])
    return ["  " + "".join(f"{cell:<19} " for cell in row).rstrip() for row in rows]


@dataclass(frozen=True, repr=False, eq=False)
class Recommendation:
    """The narrowest network whose predicted MSE is within the tolerance of ``best_error``.

    ``recommend`` returns one.

    Parameters
    ----------
    sigma : str
        The label of its activation.
    gamma : float
        Its ridge γ.
    n : int
        Its width.
    error : float
        Its predicted MSE.
    best_error : float
        The least predicted MSE of any trusted candidate.
    kernel_error : float
        That of the infinitely wide network with this activation, at its best ridge.
    kernel_T : int
        The number of training samples behind ``kernel_error``.
    constant_error : float
        The MSE of predicting the training mean.
    method : {"leave-one-out", "leave-group-out", "hold-out", "forward"}
        How these errors were found.
    surface : xarray.Dataset
        The ``error`` of every candidate, and whether it was ``trusted``, over (sigma, gamma, n).
        Classes add ``error_rate``, and ``transforms`` add the dimension ``transform``.
    _pipeline : sklearn.pipeline.Pipeline
        Private: what ``estimator`` copies.
    transform : {"none", "quantile"}
        What is done to each column first.
    error_stderr : float
        The standard error of ``error`` over the samples, or over their groups.
    metrics : dict
        Its ``"rmse"`` and ``"r2"``, or its ``"accuracy"`` and ``"balanced_accuracy"``.
    metrics_stderr : dict
        Their standard errors.
    simulated_error : float
        The MSE of its network of seed 0, validated in the same way.
    linear_error : float
        That of ridge regression on the columns themselves.
    linear_metrics, linear_metrics_stderr : dict
        The same as ``metrics`` and ``metrics_stderr``, for that linear model.
    notes : tuple of str
        What a reader of these errors must know.
    _held_out : object
        Private: the predictions behind ``simulated_error``.
    _dependent : int
        Private: the training rows that are not the first of their group or their copies.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> found = rmt.recommend(rmt.datasets.digits(), "relu", max_n=64, T=100)
    >>> found.surface.error.dims
    ('sigma', 'gamma', 'n')
    >>> found.beats_constant
    True
    """

    sigma: str
    gamma: float
    n: int
    error: float
    best_error: float
    kernel_error: float
    kernel_T: int
    constant_error: float
    method: str
    surface: xr.Dataset
    _pipeline: Any
    _: KW_ONLY
    transform: str
    error_stderr: float
    metrics: dict[str, float]
    metrics_stderr: dict[str, float]
    simulated_error: float
    linear_error: float
    linear_metrics: dict[str, float]
    linear_metrics_stderr: dict[str, float]
    notes: tuple[str, ...]
    _held_out: HeldOut | None
    _dependent: int

    @property
    def beats_constant(self) -> bool:
        """Whether the best network beats the mean by more than a search finds in pure noise."""
        samples = max(self.surface["T"].item() - self._dependent, 1)
        chance = min(0.01 + 12 / samples, 0.5)
        return bool(self.best_error < (1 - chance) * self.constant_error)

    def estimator(self, seed: int = 0) -> Pipeline:
        """Make the recommended model, with the data set's preprocessing in front of it.

        Parameters
        ----------
        seed : int, default 0
            Draws the network.

        Returns
        -------
        sklearn.pipeline.Pipeline
            Unfitted, to fit on raw data. Its step ``"preprocess"`` is a ``Preprocessor``, and
            ``"model"`` is a ``RandomFeatureRegressor`` or a ``RandomFeatureClassifier``. Before
            them come ``"encode"``, a ``TableEncoder``, and ``"quantiles"``, where they are needed.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> data = rmt.datasets.digits()
        >>> model = rmt.recommend(data, "relu", max_n=64, T=100).estimator()
        >>> X, y, X_test, y_test = data.raw(T=100)
        >>> bool(model.fit(X, y).score(X_test, y_test) > 0.8)
        True
        """
        return clone(self._pipeline).set_params(model__seed=seed)

    def _sizes(self, data: Data) -> tuple[int, int]:
        """Return the p of the search, and all the training rows that the data set has."""
        data_spec, searched = data_spec_of(data), self.surface["T"].item()
        return self.surface["p"].item(), data_spec.source.size or searched

    def fit(self, data: Data, seed: int = 0) -> Pipeline:
        """Train the recommended model on all the rows of a data set, its test set included.

        Parameters
        ----------
        data : Data
            The data set that it was recommended for.
        seed : int, default 0
            Draws the network.

        Returns
        -------
        sklearn.pipeline.Pipeline
            It finds its columns by name and fills gaps, and ``save_model`` can store it. Its
            ``predict_interval`` or ``predict_proba`` respects the data's groups or order.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> data = rmt.datasets.from_arrays(X, y)
        >>> model = rmt.recommend(data, "erf", max_n=64).fit(data)
        >>> lower, upper = model.predict_interval(X)
        >>> round(float(((lower < y) & (y < upper)).mean()), 1)
        0.9
        """
        data_spec = data_spec_of(data)
        model = training.on_all_rows(
            self.estimator(seed), data_spec, *self._sizes(data), self._held_out
        )
        model.about_ = {
            "targets": data_spec.report.targets if data_spec.report else [],
            "numbered_columns": data_spec.report.numbered_columns if data_spec.report else 0,
            "decimal": data_spec.report.decimal if data_spec.report else None,
            "recommendation": self.to_dict(),
        }
        return model

    def test(self, data: Data, seed: int = 0) -> dict[str, Any]:
        """Train the model on the training rows, and measure it on the test set, as a check.

        Parameters
        ----------
        data : Data
            The data set that it was recommended for.
        seed : int, default 0
            Draws the network.

        Returns
        -------
        dict
            The number of test ``rows`` that are no copies of training rows. If there are two or
            more, also their ``error``, ``error_stderr``, ``metrics`` and ``metrics_stderr``.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> data = rmt.datasets.digits(classes=(3, 8))
        >>> found = rmt.recommend(data, "relu", max_n=64).test(data)
        >>> found["rows"], found["metrics"]["accuracy"] > 0.9
        (87, True)
        """
        data_spec = data_spec_of(data)
        if not data.test_size:
            raise ValueError("These data have test_size=0, so there is nothing to test on.")
        held = training.on_the_test_set(self.estimator(seed), data_spec, *self._sizes(data))
        found = scores(held, data_spec.classes)._asdict() if len(held.Y) > 1 else {}
        return {"rows": len(held.Y), **found}

    def to_dict(self, *, surface: bool = False) -> dict[str, Any]:
        """Give the recommendation as plain values, for JSON.

        Parameters
        ----------
        surface : bool, default False
            Add the ``error`` of its activation and transform over ``gamma`` and ``n``.

        Returns
        -------
        dict
            Its public attributes, and the training samples ``T``. What is not finite is None.
        """
        record = {name: getattr(self, name) for name in _RECORDED} | {"T": self.surface["T"].item()}
        if surface:
            errors = trusted_errors(self.surface).sel(sigma=self.sigma)
            errors = errors.sel(transform=self.transform) if "transform" in errors.dims else errors
            record["surface"] = {
                "gamma": errors.gamma.values.tolist(),
                "n": errors.n.values.tolist(),
                "error": errors.transpose("gamma", "n").values.tolist(),
            }
        return dict(as_json(record))

    def plot(self, ax: Axes | None = None, **options: Any) -> Any:
        """Draw the predicted MSE against width and ridge, with the pick marked.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``ds.rmt.plot_heatmap``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes, for the recommended activation and transform.
        """
        return plot.draw(self.to_dict(surface=True), ax=ax, **options)

    def __repr__(self) -> str:
        T = self.surface["T"].item()
        ranked = ", on quantiles" if self.transform == "quantile" else ""
        fewer = f" (on {self.kernel_T:,} samples)" if self.kernel_T < T else ""
        lines = [f"sigma={self.sigma!r}, n={self.n}, gamma={self.gamma:.3g}{ranked}"]
        if self.metrics:
            own = self.metrics, self.metrics_stderr
            linear = self.linear_metrics, self.linear_metrics_stderr
            lines += metric_lines({"this network": own, "linear model": linear})
        lines += [
            "The mean squared errors (MSE) behind this choice:",
            f"  predicted MSE       {self.error:.4g} ({self.method}, T={T:,})",
            f"  simulated           {self.simulated_error:.4g}",
            f"  best up to n={self.surface.n.values[-1]:<6} {self.best_error:.4g}",
            f"  infinite width      {self.kernel_error:.4g}{fewer}",
            f"  constant predictor  {self.constant_error:.4g}",
            *self.notes,
        ]
        if not self.beats_constant:
            lines.append(NO_SKILL)
        return "\n".join(lines)
