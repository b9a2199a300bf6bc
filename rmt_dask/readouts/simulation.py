"""One drawn network's errors, with all its features in memory."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..linalg.arrays import Array, Values, predict, spans, squared_error
from ..linalg.precision import Precision, precision_of
from ..models.problem import Problem, Score
from . import ridge

PREDICTION_ENTRIES = 2**19  # of one batch of predictions
LEAST_BATCH = 8  # models that predict together, however many samples there are


def _batches(models: int, Y: Array) -> list[slice]:
    return spans(0, models, max(PREDICTION_ENTRIES // Y.size, LEAST_BATCH))


class _Errors:
    """Of the fits to one problem's targets. They are NaN where float32 features are too coarse."""

    def __init__(self, problem: Problem, score: Score, shape: tuple[int, ...]) -> None:
        self._problem, self._score = problem, score
        self._values: Values = defaultdict(lambda: np.full(shape, np.nan))
        self._cancelled = np.full(shape, np.sum(problem.Y**2) / len(problem.Y))

    def add(
        self,
        cells: tuple[Array, Array],
        beta: Array,
        F: Array,
        F_test: Array,
        squares: Array | None,
    ) -> None:
        """``squares`` has the mean square of each feature, if they are float32."""
        (i, j), n, Y, Y_test = cells, len(beta), self._problem.Y, self._problem.Y_test
        self._values["squared_norm"][i, j] = np.einsum("ikd,ikd->k", beta, beta)
        if squares is not None:
            self._cancelled[i, j] += np.einsum("i,ikd,ikd->k", squares[:n], beta, beta)
        for some in _batches(len(i), Y):
            fitted = predict(F[:, :n], beta[:, some])
            self._values["train_mse"][i[some], j[some]] = squared_error(fitted, Y) / len(Y)
        for some in _batches(len(i), Y_test):
            for name, total in self._score(predict(F_test[:, :n], beta[:, some]), Y_test).items():
                self._values[name][i[some], j[some]] = total / len(Y_test)

    def resolved(self, precision: Precision) -> Values:
        coarse = np.zeros(self._cancelled.shape, bool)
        for name in () if precision.is_double else self._values.keys() & {"train_mse", "test_mse"}:
            coarse |= ~precision.resolves(self._values[name], self._cancelled)
        return {name: np.where(coarse, np.nan, values) for name, values in self._values.items()}


def simulate(
    problems: Sequence[Problem],
    scores: Sequence[Score],
    F: Array,
    F_test: Array,
    gammas: Array,
    widths: Array,
) -> list[Values]:
    """For problems with the same inputs, whose targets are fitted as the outputs of one model.

    Each gets ``train_mse``, ``squared_norm`` and the means of its score on the test set. Those
    have the shape of ``gammas``, which has a column for each width.
    """
    precision, Y = precision_of(F), np.hstack([problem.Y for problem in problems])
    each = [_Errors(*pair, gammas.shape) for pair in zip(problems, scores, strict=True)]
    squares = None if precision.is_double else np.einsum("ij,ij->j", F, F, dtype=float) / len(F)
    for i, j, coefficients in ridge.ridge_paths(F, Y, gammas * len(F), widths):
        for errors, beta in zip(each, np.split(coefficients, len(each), axis=2), strict=True):
            errors.add((i, j), beta, F, F_test, squares)
    return [errors.resolved(precision) for errors in each]
