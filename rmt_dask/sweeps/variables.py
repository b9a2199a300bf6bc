"""The row that declares one variable of a sweep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ..models.metrics import Measure

# The words that the rows of several studies share. They are stored as long_name.
SQUARED = "squared error, summed over outputs"
TRAIN = "averaged over training samples"
TEST = "averaged over test samples"
NORM = "squared norm of the coefficients, summed over outputs"
# What figures call each error. A summary has its errors in this order.
TITLES = {
    "train_mse": "train MSE",
    "test_mse": "test MSE",
    "train_loss": "train loss",
    "test_loss": "test loss",
    "misclassification": "error rate",
    "kernel_mse": "test MSE at infinite width",
    "loo_mse": "leave-one-out MSE",
    "squared_norm": "squared norm of the coefficients",
}


@dataclass(frozen=True)
class Variable:
    """One array of a sweep's results. All that the package knows of it is in this row.

    Parameters
    ----------
    name
        Its name in a dataset and in a store.
    long_name
        Its meaning, which a store keeps and docs/format.md shows.
    title
        What a figure calls it, by default its name. An error takes that of ``TITLES`` instead.
    quantity
        The key under which solvers return it. By default that is its name. The theory and the
        simulation of one error have the same quantity, by which a summary pairs them.
    summary
        What ``ds.rmt.summary()`` makes of it. A "predicted" one becomes QUANTITY_theory. A
        "measured" one becomes QUANTITY_mean, with a standard error and a count. Of the others it
        keeps the "mean" or the "worst" over the data seeds, or by default nothing: it keeps errors,
        their terms, and what a reader needs beside them.
    by_default
        Whether it is computed if the user names no variables. One that comes "along" is computed
        only in cells that lack something else. Give a new variable "along" or "never", so that
        finished stores stay finished.
    limit
        This makes it a diagnostic: a cell is in doubt where its absolute value passes the limit.
    share_of
        The variable of which that limit is a share.
    is_judged
        Whether the diagnostics beside it concern it, so that they are computed with it.
    leaves_out
        Whether it comes from leaving training samples out.
    for_classes
        Whether it exists only where the targets are classes.
    accuracy_of
        The variable of which it is the standard error.
    without
        A dimension that the variables beside it have, and it lacks.
    of_each_sample
        Whether each cell holds an array over the test samples and the outputs.
    in_time
        What becomes of it along a time axis. It is "exact" there, or "absent", or it is that of the
        "stand-in" ridge γ + 1/t.
    lazy_task
        A lazy dataset computes the variables with the same name here in one task. Give a costly
        variable a name of its own, so that only those who read it pay for it.
    measure
        The loss on the test set that solvers evaluate for it.
    is_hidden
        Whether a sweep stores it only for the sake of the variables that the user has named.
    """

    name: str
    long_name: str
    title: str = ""
    quantity: str = ""
    summary: Literal["predicted", "measured", "mean", "worst"] | None = None
    by_default: Literal["always", "along", "never"] = "always"
    limit: float | None = None
    share_of: str | None = None
    is_judged: bool = True
    leaves_out: bool = False
    for_classes: bool = False
    accuracy_of: str | None = None
    without: str | None = None
    of_each_sample: bool = False
    in_time: Literal["exact", "stand-in", "absent"] = "exact"
    lazy_task: str = "errors"
    measure: Measure | None = None
    is_hidden: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantity", self.quantity or self.name)

    @property
    def is_asked(self) -> bool:
        """Whether a user has asked for it, or for an answer that follows from it."""
        return not self.is_hidden or self.by_default == "always"

    @property
    def is_diagnostic(self) -> bool:
        return self.limit is not None

    @property
    def needs_diagnostics(self) -> bool:
        """A correction is judged with its error. Any other diagnostic stands alone."""
        return self.is_judged and (not self.is_diagnostic or self.share_of is not None)


# These make the rows of what depends on no test set, and of the errors from leaving samples out.
of_training = partial(Variable, without="test")
left_out = partial(of_training, leaves_out=True, in_time="absent")


def diagnostics(rows: Sequence[Variable], *, leaves_out: bool) -> list[Variable]:
    """Pick the diagnostics of the test errors, or else those of the leave-one-out errors."""
    return [
        row
        for row in rows
        if row.is_diagnostic and (row.share_of is None or row.leaves_out == leaves_out)
    ]


def with_references(checks: Iterable[Variable]) -> set[str]:
    """Name some diagnostics, and the variables of which their limits are shares."""
    return {name for row in checks for name in (row.name, row.share_of) if name}
