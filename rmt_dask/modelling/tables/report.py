"""What a table's model says about itself."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from ...datasets.report import listing
from ..recommending import plot
from ..recommending.recommendation import as_json, metric_lines

_SHOWN_COLUMNS, _SHOWN_SHARE = 8, 0.005
_METHODS = {
    "cross-validation": "new rows, by cross-validation",
    "hold-out": "new rows, by holding some out",
    "leave-group-out": "rows of a new {by}, by leaving those out",
    "forward": "later rows, by validating forward in {by}",
}


def _with_nan(value: Any) -> Any:
    """Put NaN back where JSON has None, at any depth."""
    if isinstance(value, dict):
        return {key: _with_nan(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_with_nan(one) for one in value]
    return math.nan if value is None else value


@dataclass(frozen=True, kw_only=True, repr=False)
class TableReport:
    """What a table's model will achieve on new rows, and why. Print it to read it.

    Every error here is measured on rows that no step of the training had seen.

    Parameters
    ----------
    metrics, metrics_stderr : dict
        The ``"rmse"`` and ``"r2"``, or the ``"accuracy"``, ``"balanced_accuracy"``, ``"auc"`` and
        ``"log_loss"``, and their standard errors.
    error, error_stderr : float
        The MSE, summed over the targets, and its standard error. For classes it is that of the
        probabilities, on the scale of the encoded classes.
    linear_error, constant_error : float
        The MSE of ridge regression on the columns, and that of always answering the mean.
    linear_metrics, linear_metrics_stderr : dict
        The metrics of that linear model.
    beats_constant : bool
        Whether the model beats the mean by more than two standard errors.
    harder : dict
        For rows with a new category or a later time, if they are harder: under the column's name,
        their ``metrics``, ``error`` and standard errors, and a ``kind``: "new" or "later".
    method : {"cross-validation", "hold-out", "leave-group-out", "forward"}
        How the rows were chosen that the errors are measured on.
    by : str or None
        The column of the groups or of the time, for the last two methods.
    T, validated : int
        The number of training rows, and of those that the errors are measured on.
    importances : dict
        Each column's share in the variance of the predictions, the greatest first.
    sigma, n, gamma : str, int and float
        The network's activation, width and ridge. Without a network, its width is 0.
    transform : str
        What the network fits of the target: ``"none"``, ``"square root"`` or ``"logarithm"``.
    mix : dict
        The shares of the ``"network"``, the ``"linear"`` model and the ``"constant"`` in a
        prediction.
    notes : tuple of str
        What a reader of these errors must know.
    columns : tuple of str
        What became of each column, and of any dropped rows.
    surface : dict
        The theory's ``error`` over ``gamma`` and ``n``, which chose those two.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> from sklearn.datasets import load_iris
    >>> report = rmt.TableClassifier().fit(*load_iris(return_X_y=True)).report_
    >>> report.method, report.metrics["accuracy"] > 0.9
    ('cross-validation', True)
    """

    metrics: dict[str, float]
    metrics_stderr: dict[str, float]
    error: float
    error_stderr: float
    linear_error: float
    constant_error: float
    linear_metrics: dict[str, float]
    linear_metrics_stderr: dict[str, float]
    beats_constant: bool
    harder: dict[str, dict[str, Any]]
    method: str
    by: str | None
    T: int
    validated: int
    importances: dict[str, float]
    sigma: str
    n: int
    gamma: float
    transform: str
    mix: dict[str, float]
    notes: tuple[str, ...]
    columns: tuple[str, ...]
    surface: dict[str, Any] = field(default_factory=dict)

    def to_dict(self, *, surface: bool = False) -> dict[str, Any]:
        """Give the report as plain values, for JSON.

        Parameters
        ----------
        surface : bool, default False
            Keep the ``surface``, which is long.

        Returns
        -------
        dict
            Its fields. What is not finite is None.
        """
        record = asdict(self)
        if not surface:
            del record["surface"]
        return dict(as_json(record))

    @classmethod
    def _from_dict(cls, record: dict[str, Any]) -> "TableReport":
        """Check what ``to_dict`` gave, and raise a ``ValueError`` unless it makes a report."""
        found = _CHECKER.validate_python(_with_nan(record) | {"by": record.get("by")})
        repr(found)  # which reads what the types leave open
        return found

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the theory's error against width and ridge, with the pick marked.

        It is on the scale that the network fits, and only compares the designs with each other.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``ds.rmt.plot_heatmap``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        if not self.n:
            raise ValueError("This model has no network to draw, since its target is constant.")
        record = self.to_dict(surface=True)
        return plot.draw(record, "MSE of the standardised target", ax=ax, **options)

    def _design(self) -> str:
        mix = ", ".join(f"{share:.0%} {name}" for name, share in self.mix.items() if share >= 0.005)
        if not self.n:
            return f"The model is {mix}."
        network = f"sigma={self.sigma!r}, n={self.n}, gamma={self.gamma:.3g}"
        raised = "" if self.transform == "none" else f", and fits the target's {self.transform}"
        return f"The model is {mix}. The network has {network}{raised}."

    def __repr__(self) -> str:
        table = {
            "this model": (self.metrics, self.metrics_stderr),
            "linear model": (self.linear_metrics, self.linear_metrics_stderr),
        }
        for name, own in self.harder.items():
            table[f"for a {own['kind']} {listing([name])}"] = own["metrics"], own["metrics_stderr"]
        how = _METHODS[self.method].format(by=self.by or "the order of the rows")
        lines = [
            f"Expected on {how} ({self.validated:,} of {self.T:,} rows):",
            *metric_lines(table),
        ]
        shares = [
            f"{listing([name])} {share:.0%}"
            for name, share in self.importances.items()
            if share >= _SHOWN_SHARE
        ]
        if shares:
            more = ", ..." if len(shares) > _SHOWN_COLUMNS else ""
            lines.append(f"Columns that matter: {', '.join(shares[:_SHOWN_COLUMNS])}{more}")
        columns = [f"  {line}" for line in self.columns]
        return "\n".join([*lines, *self.notes, self._design(), "The table:", *columns])


_CHECKER = TypeAdapter(TableReport)  # which takes longer to make than a model to load
