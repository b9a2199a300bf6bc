"""Fit kernel ridge regression from matrix products alone.

Traces are estimated with random ±1 probes that ride in the same Krylov block as the targets.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..linalg import streams
from ..linalg.arrays import Array, Values, added, concatenated, spans
from ..linalg.krylov import partition
from ..linalg.krylov.lanczos import IterativeOptions, Lanczos, Operator, converge
from ..linalg.krylov.partition import Product, Split
from ..linalg.krylov.ritz import Ritz
from ..linalg.pairs import squared_norms
from ..models.scoring import Score, Totals

COLUMNS = 256  # the most that go into one product with the test matrix
_ATTEMPTS = 3  # to build a basis, if lost workers spoil it


class SplitTargets(NamedTuple):
    """These are the targets of the training set or of the test set."""

    Y: Split
    rows: Split  # each panel's, as a slice
    shape: tuple[int, int]


class System(NamedTuple):
    """A system is a kernel matrix, by its products, and the targets."""

    K: Operator  # K(X, X)
    # From duals to predictions for the test samples. A column has one output of one model.
    predict: Product
    train: SplitTargets
    test: SplitTargets

    def probes(self, count: int, seed: int) -> Split:
        """Return random ±1 columns for the training samples."""
        return self.K.workers.each("probes", _probes, self.train.rows, count, seed, 1)

    def test_probes(self, count: int, seed: int, sets: Sequence[slice]) -> Split:
        """Return so many such columns for each set of test rows, of length 1 and zero elsewhere."""
        return self.K.workers.each("probes", _test_probes, self.test.rows, count, seed, sets)

    def test_errors(self, lanczos: Lanczos, ritz: Ritz, shifts: Array, score: Score) -> Values:
        """Return the means of ``score`` for each shift."""
        workers, (rows, d) = self.K.workers, self.test.shape
        batches: list[Values] = []
        for some in spans(0, len(shifts), COLUMNS // d):
            weights = ritz.solutions(slice(0, d), shifts[some])
            predictions = self.predict(lanczos.basis.times(weights.reshape(len(weights), -1)))
            parts = predictions, self.test.Y, self.test.rows, score
            [totals] = workers.fetch(workers.total("score", _scored, *parts, merge=_added))
            batches.append(score.means(totals, rows))
        return concatenated(batches)


def _probes(rows: slice, count: int, seed: int, stream: int) -> Array:
    return streams.draw(seed, (streams.Stream.PROBES, stream), rows, count, streams.signs)


def _test_probes(rows: slice, count: int, seed: int, sets: Sequence[slice]) -> Array:
    signs, own = _probes(rows, count, seed, 2), np.arange(rows.start, rows.stop)[:, None]
    scales = (
        ((one.start <= own) & (own < one.stop)) * (one.stop - one.start) ** -0.5 for one in sets
    )
    return np.hstack([scale * signs for scale in scales])


def _scored(predictions: Array, Y: Array, rows: slice, score: Score) -> Totals:
    return score.totals(predictions.reshape(len(Y), -1, Y.shape[1]), Y, rows.start)


def _added(*totals: Totals) -> Totals:
    return reduce(added, totals)


class KrylovSolution(NamedTuple):
    """A solution has the results of one Krylov basis, and says how its iteration ended."""

    values: Values  # for each cell
    converged: Array
    steps: int
    is_out_of_room: bool  # whether memory, and not ``max_steps``, would forbid another step

    def agrees_with(self, other: "KrylovSolution") -> bool:
        return np.array_equal(self.converged, other.converged) and all(
            np.allclose(found, other.values[name], rtol=1e-4, atol=0, equal_nan=True)
            for name, found in self.values.items()
        )


def from_an_intact_basis(
    system: System,
    extra: list[Split],
    options: IterativeOptions,
    solve: Callable[[Lanczos], tuple[Values, Array]],
) -> KrylovSolution:
    """Run ``solve`` on the targets and ``extra`` columns, again if lost workers spoil it."""
    start, doubted = partition.side_by_side(system.K.workers, system.train.Y, *extra), None
    for attempt in range(_ATTEMPTS):
        lanczos = Lanczos(system.K, start, options.max_steps, attempt)
        try:
            values, converged = solve(lanczos)
        except (ValueError, FloatingPointError):
            if attempt == _ATTEMPTS - 1 or (lanczos.steps and lanczos.is_intact()):
                raise
            continue
        solution = KrylovSolution(values, converged, lanczos.steps, lanczos.is_out_of_room)
        # What comes out twice is not the work of a lost worker. The kernel itself may be noisy.
        if lanczos.is_intact() or (doubted and solution.agrees_with(doubted)):
            return solution
        doubted = solution
    raise FloatingPointError(
        f"The Krylov basis was inconsistent in {_ATTEMPTS} attempts. Either workers were lost in "
        "each, or the kernel gives different values each time. Run again on steadier workers."
    )


def stands_clear(system: System, errors: Values, name: str, ritz: Ritz) -> Array:
    """Tell where a test error is not lost in the rounding of the products."""
    T, d = system.train.shape
    mean_square = (np.sum(ritz.coordinates[:, :d] ** 2) + ritz.null_energy[:d].sum()) / T
    if name not in errors:
        return np.array(True)
    least = errors[name].reshape(len(errors[name]), -1).min(axis=1)  # of any named test sets
    return system.K.precision.resolves(least, mean_square)


def kernel_ridge(
    system: System, ridges: Array, score: Score, options: IterativeOptions
) -> KrylovSolution:
    """Return the errors for each ridge.

    The probes estimate ``dof``. They also widen the block, which cuts the number of steps.
    """
    (T, d), count = system.train.shape, -(-options.probes // 2)

    def solve(lanczos: Lanczos) -> tuple[Values, Array]:
        ritz, converged = converge(lanczos, [slice(0, d)], lambda _: ridges, options.tolerance)
        weights = squared_norms(ritz.coordinates[:, d:]) / count
        errors = {
            "train_mse": ritz.unfitted(slice(0, d), ridges) / T,
            "squared_norm": ritz.load(slice(0, d), ridges),
            **system.test_errors(lanczos, ritz, ridges, score),
            "dof": weights @ (ritz.values[:, None] / (ritz.values[:, None] + ridges)),
        }
        return errors, converged & stands_clear(system, errors, "test_mse", ritz)

    probes = system.probes(count, options.seed)
    return from_an_intact_basis(system, [probes], options, solve)
