"""The theory from one eigendecomposition of Φ, which serves every γ and n.

To add a quantity, add one row to a table below ``Quantities``. The other solvers of the theory
list what they give, so they need no edit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...execution.resources import Budget
from ...linalg import routines
from ...linalg.arrays import Array, Values, consecutive
from ...models.features import GivenKernel
from ...models.problem import Problem
from ...theory import correction, equations, paired, residuals, training, votes
from ..base import Region, Request, fit_count
from ..cost import ACTIVATION_FLOPS, Cost, Size, one_task
from .fresh_columns import FreshColumns, GaussianColumns
from .in_memory import InMemorySolver

USUAL_NODES = 300  # values of κ that serve a grid of any size; see linalg/interpolation.py
_CELL_ENTRIES = 30  # for one cell's fixed point and results
_USUAL_RUNGS, _USUAL_COLUMNS = 12, 1024  # of the correction
# Operations of a matrix product that take as long as one entry of each of these.
_VOTE_FLOPS, _CORRECTION_FLOPS, _EIGH_FLOPS = 150, 3000, 14
_FLOW_FLOPS = 5e4  # for each cell with a time, and each eigenvalue


def kernel_flops(size: Size) -> float:
    """Count the operations for the kernel matrices of the training set and of the test set."""
    return size.T * (size.T / 2 + size.tested) * size.kernel_flops


def decomposition_flops(size: Size) -> float:
    """Count the operations for a kernel matrix, its eigenvectors, and the rotated test kernel."""
    return kernel_flops(size) + 8 * size.T**3 + 2 * size.T**2 * (size.T + size.tested)


def vote_entries(size: Size) -> float:
    """Count the entries for the random predictions behind the error rate."""
    whole = votes.entries(size.tested, size.outputs)
    share = min(votes.rows_at_a_time(size.tested, size.outputs) / size.tested, 1)
    return 5 * whole * share + min(whole, votes.KEPT_ENTRIES)


def vote_flops(size: Size) -> float:
    """Count the operations for the random predictions of one cell."""
    d = size.outputs
    return votes.entries(size.tested, d) * (2 * d + _VOTE_FLOPS) + _EIGH_FLOPS * d**3


def pairs(region: Region) -> tuple[Array, Array]:
    """Return the γ and the n of each cell, as two flat arrays."""
    (gamma, n, _), shape = region.grid(), [len(values) for values in region.axes.values()]
    return np.broadcast_to(gamma, shape).ravel(), np.broadcast_to(n, shape).ravel()


class Quantities:
    """These are one decomposition's results for a region, each computed when first needed.

    ``like`` has the same training inputs, and other targets or another test set. It does the work
    that those do not affect. ``rows`` are this test set's, among those that ``columns`` has.

    With times, ``model`` is the theory of their stand-in ridges, which gives the diagnostics.
    """

    def __init__(
        self,
        factored: equations.Factored,
        columns: FreshColumns,
        region: Region,
        request: Request,
        like: "Quantities | None" = None,
        rows: slice = slice(None),
    ) -> None:
        self._factored, self._columns, self._like, self._rows = factored, columns, like, rows
        self._gamma, self._n = pairs(region)
        times, ridges = region.times, self._gamma
        self._time = None if times is None else times.repeat(len(region.axes["n"]))
        if self._time is not None:
            ridges = training.stand_in_ridge(self._gamma, self._time)
        self._kernel = region.kernel() if request.quantities & _PAIRED.keys() else None
        self.model: equations.Theory = equations.Theory(
            factored, ridges, self._n, like.model if like else None
        )
        self._known: dict[str, Array] = {}

    @cached_property
    def _training(self) -> training.Training:
        assert self._time is not None
        like = self._like._training if self._like else None
        return training.Training(self._factored, self._gamma, self._time, self._n, like)

    def of_the_fits(self, formula: Callable[[equations.Theory | training.Flow], Array]) -> Array:
        """Apply a formula that the ridge fit and the flow both have, over cells on a last axis."""
        return formula(self.model) if self._time is None else self._training.each(formula)

    def misclassification(self) -> Array:
        problem = self._factored.problem
        return self.of_the_fits(lambda fit: equations.error_rate(problem, fit.gaussians()))

    def _corrected(
        self, residuals_at: residuals.ResidualsAt, terms: Array, dispersion: Array | None
    ) -> Array:
        fresh, point = self._columns.fresh, self.model.point
        return correction.mse_change(
            self._factored, residuals_at, fresh, point, self._n, terms, dispersion
        )

    @cached_property
    def _held_out(self) -> residuals.OnTestSet:
        problem, eigen, u, C, _ = self._factored
        if self._like and self._like._rows == self._rows:
            return self._like._held_out.for_targets(u, problem.Y_test)
        features = partial(self._columns.tested_on, self._rows)
        return residuals.OnTestSet(eigen.spectrum, u, C, problem.Y_test, features)

    def test_correction(self) -> Array:
        """Return the corrections for finite size of the test bias and of the test variance."""
        return self._corrected(self._held_out.at, self.get("errors")[1:], self.get("dispersion"))

    def dispersion(self) -> Array:
        """Return the dispersion, which does not depend on the targets."""
        if self._like:
            return self._like.get("dispersion")
        return self.model.dispersion(self._columns.fresh(slice(0, correction.COLUMNS)))

    def left_out_correction(self) -> Array:
        """Return the same two corrections of the leave-one-out MSE."""
        left_out = partial(residuals.left_out, self._factored.eigen, self._factored.problem.Y)
        # With few columns only: it ranks thousands of candidates, which all share their noise.
        _, variance, bias_with_intercept = self.get("left_out")
        return self._corrected(left_out, np.stack([bias_with_intercept, variance]), None)

    def two_fixed_points(self) -> Array:
        """Return the train and the test MSE. Unpaired features have only one fixed point."""
        sigma, problem = self._kernel.sigma if self._kernel else None, self._factored.problem
        if not (self._kernel and sigma and sigma.is_paired):
            return np.stack([self.get("train_mse"), self.get("test_mse")])
        return paired.errors(problem, self._kernel, self._gamma, self._n)

    def get(self, name: str) -> Array:
        """Return a quantity, or a step on the way to some."""
        if name not in self._known:
            self._known[name] = _FORMULAS[name](self)
        return self._known[name]


# Each row computes a quantity, or a step that several share, as an array over the cells. A row's
# table decides which working memory and time a plan sets aside for it.
_Formulas = Mapping[str, Callable[[Quantities], Array]]
_PLAIN: _Formulas = {
    "delta": lambda p: p.model.point.delta,
    "kappa": lambda p: p.model.point.kappa,
    "dof": lambda p: p.model.point.dof,
    "errors": lambda p: p.of_the_fits(lambda fit: fit.errors()),
    "train_mse": lambda p: p.get("errors")[0],
    "bias": lambda p: p.get("errors")[1],
    "variance": lambda p: p.get("errors")[2],
    "test_mse": lambda p: p.get("bias") + p.get("variance"),
    "stderr": lambda p: np.zeros(len(p.model.point.kappa)),
    "squared_norm": lambda p: p.of_the_fits(lambda fit: fit.squared_norm()),
    "predictions": lambda p: p.of_the_fits(lambda fit: fit.predictions()),
    "prediction_mean": lambda p: np.moveaxis(p.get("predictions")[0], -1, 0),
    "prediction_variance": lambda p: np.moveaxis(p.get("predictions")[1], -1, 0),
    "dispersion": lambda p: p.dispersion(),
    "corrections": lambda p: p.test_correction(),
    "correction": lambda p: p.get("corrections").sum(axis=0),
    "bias_correction": lambda p: p.get("corrections")[0],
}
_LEAVING_OUT: _Formulas = {
    "left_out": lambda p: p.model.leave_one_out(),
    "loo_mse": lambda p: p.get("left_out")[:2].sum(axis=0),
    "loo_bias": lambda p: p.get("left_out")[0],
    "loo_correction": lambda p: p.left_out_correction().sum(axis=0),
    "loo_misclassification": lambda p: p.model.left_out_misclassification(),
}
_VOTING: _Formulas = {"misclassification": lambda p: p.misclassification()}
_PAIRED: _Formulas = {
    "paired": lambda p: p.two_fixed_points(),
    "train_mse_paired": lambda p: p.get("paired")[0],
    "test_mse_paired": lambda p: p.get("paired")[1],
}
_FORMULAS = {**_PLAIN, **_LEAVING_OUT, **_VOTING, **_PAIRED}
_OF_EACH_SAMPLE = frozenset({"prediction_mean", "prediction_variance"})


class _OnEachTestSet(NamedTuple):
    """These are the quantities for all the test samples, and for each named set of them."""

    whole: Quantities
    sets: Sequence[Quantities] = ()

    def get(self, name: str, request: Request) -> Array:
        if not self.sets or name in _OF_EACH_SAMPLE:
            return self.whole.get(name)
        if name in request.of_training:
            return self.sets[0].get(name)
        return np.stack([one.get(name) for one in self.sets], axis=-1)


def _formula_entries(size: Size, cells: int, wanted: frozenset[str]) -> float:
    """Count the most that any one of the formulas takes, apart from the corrections."""
    T, tested, d = size.T, size.tested, size.outputs
    rows = max(T, tested)
    ridges = min(cells, max(equations.BATCH_ENTRIES // (rows * d), 8))  # in one batch
    gains_and_residuals = 4 * ridges * rows * d
    peaks: list[float] = [gains_and_residuals + _CELL_ENTRIES * cells]
    if wanted & _LEAVING_OUT.keys():
        squared_eigenvectors, left_out_residuals = T**2, 9 * ridges * T * d
        peaks.append(squared_eigenvectors + left_out_residuals + size.group_entries)
    if wanted & _PAIRED.keys():
        # Φ, D and their halves, R and its products, and a decomposition.
        training_matrices, test_matrices = 11 * T**2, 8 * T * tested
        peaks.append(training_matrices + test_matrices)
    if wanted & _OF_EACH_SAMPLE:
        peaks.append(T * tested + 2 * gains_and_residuals)  # with the squares of C
    if wanted & _VOTING.keys():
        ridges = max(min(ridges, equations.BATCH_ENTRIES // d**2), 1)
        squares, covariances = T * tested, (4 * ridges + 4) * d * (d + T)
        predictions = 4 * ridges * tested * d
        peaks.append(squares + covariances + predictions + vote_entries(size))
    return max(peaks)


def _working_entries(size: Size, cells: int, wanted: frozenset[str]) -> float:
    """Count the most that any one of the quantities takes beside the decomposition."""
    T, tested = size.T, size.tested
    fresh_columns = 3 * correction.COLUMNS * (T + tested)
    fresh_weights = 2 * correction.COLUMNS * size.p
    projections = residuals.PROJECTIONS * (3 * T + tested)
    squared_eigenvectors = T**2 if wanted & _LEAVING_OUT.keys() else 0
    correcting = (
        fresh_columns + fresh_weights + projections + squared_eigenvectors + correction.ENTRIES
    )
    formulas = _formula_entries(size, cells, wanted)
    if size.targets <= 1 and size.test_sets <= 1:
        return max(formulas, correcting)
    # What the first targets have left stays while the others work.
    kept_columns = correction.MOST_COLUMNS * (T + tested)
    further_sets = (size.test_sets - 1) * residuals.PROJECTIONS * T * _USUAL_RUNGS / 4
    results = _CELL_ENTRIES * cells * size.targets * size.test_sets
    return formulas + correcting + kept_columns + further_sets + results


def _working_flops(size: Size, cells: int, wanted: frozenset[str]) -> float:
    T, tested, d = size.T, size.tested, size.outputs
    ridges = min(cells, USUAL_NODES)
    flops: float = 2 * ridges * T * d * tested
    if wanted & _LEAVING_OUT.keys():
        flops += 2 * ridges * T**2 * (d + 2 * size.largest_group)
    if wanted & _VOTING.keys():
        flops += cells * (2 * T * tested * (d + 1) + 2 * T * d**2 + vote_flops(size))
    if wanted & _PAIRED.keys():
        flops += cells * paired.USUAL_DECOMPOSITIONS * _EIGH_FLOPS * T**3
    features = (T + tested) * (size.p + ACTIVATION_FLOPS) + T**2
    rungs = min(4 * cells, _USUAL_RUNGS) * T * residuals.PROJECTIONS
    return flops + 2 * _USUAL_COLUMNS * (features + rungs + cells * _CORRECTION_FLOPS)


def _defers_vectors(T: int, tested: int, wanted: frozenset[str]) -> bool:
    """Tell whether it is cheaper to turn the test kernel and the columns than the eigenvectors."""
    return not wanted & _LEAVING_OUT.keys() and 2 * (tested + correction.COLUMNS) < T


class DenseTheory(InMemorySolver):
    follows_time = runs_on_a_device = True

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, tested, d = size.T, size.tested, size.outputs
        if not routines.can_decompose(T):
            return None
        cells, wanted = fit_count(axes) * len(axes["n"]), request.quantities
        factored = T**2 + T * tested + T * d  # the eigenvectors, C and u
        factored += T**2 if _defers_vectors(T, tested, wanted) else T**2 // 2  # Q, or float32
        test_kernel = 4 * T * min(tested, equations.TEST_ROWS)
        evaluating = factored + max(test_kernel, _working_entries(size, cells, wanted))
        entries = (
            size.problem
            + size.quadrature_entries(T + min(tested, equations.TEST_ROWS))
            + max(size.eigendecomposition, evaluating)
        )
        flops = decomposition_flops(size)
        if "time" in axes:
            complex_batches = 8 * max(equations.BATCH_ENTRIES, 8 * training.NODES * T)
            entries += complex_batches + 2 * training.NODES * cells
            flops += cells * T * (_FLOW_FLOPS + 2 * d * tested)
        return one_task(entries, flops + _working_flops(size, cells, wanted), budget)

    def factor_targets(
        self, problems: Sequence[Problem], common: None, region: Region, request: Request
    ) -> list[_OnEachTestSet]:
        sizes = len(problems[0].X), len(problems[0].X_test)
        is_deferred = _defers_vectors(*sizes, request.quantities)
        factored = equations.factor(problems[0], region.kernel(), defer_vectors=is_deferred)
        sets = consecutive(problems[0].targets.tests)
        kind = GaussianColumns if isinstance(region.model, GivenKernel) else FreshColumns
        columns = kind(factored, region.model, keeps=len(problems) > 1 or len(sets) > 1)
        first = Quantities(factored, columns, region, request)
        like_the_first = partial(
            Quantities, columns=columns, region=region, request=request, like=first
        )
        named = [like_the_first(factored.tested_on(rows), rows=rows) for rows in sets]
        # Data with named test sets are tables, whose targets no parameter changes.
        others = (like_the_first(factored.for_targets(problem)) for problem in problems[1:])
        return [_OnEachTestSet(first, named), *map(_OnEachTestSet, others)]

    def evaluate(self, factored: _OnEachTestSet, region: Region, request: Request) -> Values:
        return region.boxed({name: factored.get(name, request) for name in request.quantities})
