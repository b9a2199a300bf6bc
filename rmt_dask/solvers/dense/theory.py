"""The theory from one eigendecomposition of Φ, which serves every γ and n."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...execution.resources import Budget
from ...linalg import routines, streams
from ...linalg.arrays import Array, Values
from ...models.features import GivenKernel, Layer, PreparedSamples
from ...models.problem import Problem
from ...readouts import groups
from ...theory import correction, equations, paired, residuals, votes
from ..base import Region, Request, ridge_count
from ..cost import ACTIVATION_FLOPS, Cost, Size, one_task
from .in_memory import InMemorySolver

_ERRORS = {"train_mse", "test_mse", "bias", "variance", "stderr"}
DENSE_LEFT_OUT = frozenset({"loo_bias", "loo_misclassification"})  # from no other
_LEFT_OUT = {"loo_mse", "loo_correction"} | DENSE_LEFT_OUT
PAIRED = frozenset({"train_mse_paired", "test_mse_paired"})  # likewise
OF_THE_TEST_SET = _ERRORS | PAIRED | {"correction", "misclassification"}
FRESH = 1  # the purpose of the network behind the checks, which keeps it apart from users' seeds
USUAL_NODES = 300  # values of κ that serve a grid of any size; see linalg/interpolation.py
_USUAL_RUNGS, _USUAL_COLUMNS = 12, 1024  # of the correction
# Operations of a matrix product that take as long as one entry of each of these.
_VOTE_FLOPS, _CORRECTION_FLOPS, _EIGH_FLOPS = 150, 3000, 14


def kernel_flops(size: Size) -> float:
    """For the kernel matrices of the training set and of the test set."""
    return size.T * (size.T / 2 + size.tested) * size.kernel_flops


def decomposition_flops(size: Size) -> float:
    """For a kernel matrix, its eigenvectors, and the test kernel in their basis."""
    return kernel_flops(size) + 8 * size.T**3 + 2 * size.T**2 * (size.T + size.tested)


def vote_entries(size: Size) -> float:
    """For the random predictions behind the error rate."""
    whole = votes.entries(size.tested, size.outputs)
    share = min(votes.rows_at_a_time(size.tested, size.outputs) / size.tested, 1)
    return 5 * whole * share + min(whole, votes.KEPT_ENTRIES)


def vote_flops(size: Size) -> float:
    """For those of one cell."""
    d = size.outputs
    return votes.entries(size.tested, d) * (2 * d + _VOTE_FLOPS) + _EIGH_FLOPS * d**3


def pairs(region: Region) -> tuple[Array, Array]:
    """The γ and the n of each cell, as the numerics take them."""
    gamma, n, _ = np.broadcast_arrays(*region.grid())
    return gamma.ravel(), n.ravel()


class Columns:
    """The fresh feature columns behind the checks. With ``keeps`` each is made only once."""

    def __init__(self, factored: equations.Factored, features: Any, *, keeps: bool) -> None:
        self._factored, self._features, self._keeps = factored, features, keeps
        self._known: dict[tuple[str, int], Array] = {}
        self._last_layer: Layer | None = None

    def _layer(self, neurons: slice) -> Layer:
        """The last one is kept, since the test samples need it next."""
        if (layer := self._last_layer) is None or layer.neurons != neurons:
            p = self._factored.problem.X.shape[1]
            self._last_layer = layer = self._features.draw(0, neurons, p, purpose=FRESH)
        return layer

    def _on_training_samples(self, neurons: slice) -> Array:
        columns = self._layer(neurons)(PreparedSamples(self._factored.problem.X))
        return np.asarray((columns.T @ self._factored.eigen.vectors).T)

    @cached_property
    def _test_samples(self) -> PreparedSamples:
        return PreparedSamples(self._factored.problem.X_test)

    def _on_test_samples(self, neurons: slice) -> Array:
        return self._layer(neurons)(self._test_samples)

    def _made(self, make: Callable[[slice], Array], neurons: slice, keeps: bool) -> Array:
        if (found := self._known.get(key := (make.__name__, neurons.start))) is None:
            found = make(neurons)
        return self._known.setdefault(key, found) if keeps else found

    def fresh(self, neurons: slice) -> Array:
        """Uᵀf. The first columns serve several checks."""
        return self._made(self._on_training_samples, neurons, self._keeps or not neurons.start)

    def tested(self, neurons: slice) -> Array:
        return self._made(self._on_test_samples, neurons, self._keeps)


class _GaussianColumns(Columns):
    """For a precomputed Φ, whose features are not known: Gaussian ones with that covariance."""

    def _normals(self, neurons: slice, which: int, length: int) -> Array:
        return streams.draw(0, (streams.Stream.WEIGHTS, FRESH, which), neurons, length).T

    def _on_training_samples(self, neurons: slice) -> Array:
        values = self._factored.eigen.values
        return np.asarray(np.sqrt(values)[:, None] * self._normals(neurons, 0, len(values)))

    def _on_test_samples(self, neurons: slice) -> Array:
        _, eigen, _, C, unexplained = self._factored
        rest = np.sqrt(unexplained.clip(0))[:, None] * self._normals(neurons, 1, len(C))
        return np.asarray(C @ (self.fresh(neurons) / eigen.values[:, None]) + rest)


class Predictions:
    """One decomposition's results for a box of cells. Each is computed once, when first needed.

    ``like`` is for other targets on the same inputs. It does the work that they do not affect.
    """

    def __init__(
        self,
        factored: equations.Factored,
        columns: Columns,
        region: Region,
        request: Request,
        like: "Predictions | None" = None,
    ) -> None:
        self._factored, self._columns, self._like = factored, columns, like
        self._gamma, self._n = pairs(region)
        self._kernel = region.kernel() if request.quantities & PAIRED else None
        self.model: equations.Theory = equations.Theory(
            factored, self._gamma, self._n, like.model if like else None
        )
        self._known: dict[str, Array] = {}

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
        if self._like:
            return self._like._held_out.for_targets(u, problem.Y_test)
        return residuals.OnTestSet(eigen.values, u, C, problem.Y_test, self._columns.tested)

    def _test_correction(self) -> Array:
        return self._corrected(self._held_out.at, self.get("errors")[1:], self.get("dispersion"))

    def _dispersion(self) -> Array:
        if self._like:
            return self._like.get("dispersion")
        return self.model.dispersion(self._columns.fresh(slice(0, correction.COLUMNS)))

    def _left_out_correction(self) -> Array:
        left_out = partial(residuals.left_out, self._factored.eigen, self._factored.problem.Y)
        # With few columns only: it ranks thousands of candidates, which all share their noise.
        _, variance, bias_with_intercept = self.get("left_out")
        return self._corrected(left_out, np.stack([bias_with_intercept, variance]), None)

    def _two_fixed_points(self) -> Array:
        """The train and the test MSE. Features that are not paired have only the usual one."""
        sigma, problem = self._kernel.sigma if self._kernel else None, self._factored.problem
        if not (self._kernel and sigma and sigma.is_paired):
            return np.stack([self.get("train_mse"), self.get("test_mse")])
        return paired.errors(problem, self._kernel, self._gamma, self._n)

    def get(self, name: str) -> Array:
        """A quantity, or a step on the way to some."""
        formulas: dict[str, Callable[[], Array]] = {
            "errors": self.model.errors,
            "train_mse": lambda: self.get("errors")[0],
            "bias": lambda: self.get("errors")[1],
            "variance": lambda: self.get("errors")[2],
            "test_mse": lambda: self.get("bias") + self.get("variance"),
            "stderr": lambda: np.zeros(len(self._n)),
            "correction": self._test_correction,
            "left_out": self.model.leave_one_out,
            "loo_mse": lambda: self.get("left_out")[:2].sum(axis=0),
            "loo_bias": lambda: self.get("left_out")[0],
            "loo_correction": self._left_out_correction,
            "loo_misclassification": self.model.left_out_misclassification,
            "misclassification": self.model.misclassification,
            "dispersion": self._dispersion,
            "squared_norm": self.model.squared_norm,
            "paired": self._two_fixed_points,
            "train_mse_paired": lambda: self.get("paired")[0],
            "test_mse_paired": lambda: self.get("paired")[1],
        }
        if name not in self._known:
            self._known[name] = (
                formulas[name]() if name in formulas else getattr(self.model.point, name)
            )
        return self._known[name]


def _working_entries(size: Size, cells: int, wanted: frozenset[str]) -> float:
    """The most that any one of the quantities takes beside the decomposition."""
    T, tested, d = size.T, size.tested, size.outputs
    rows = max(T, tested)
    ridges = min(cells, max(equations.BATCH_ENTRIES // (rows * d), 8))  # in one batch
    steps: list[float] = [4 * ridges * rows * d + 30 * cells]  # gains, predictions and residuals
    if wanted & _LEFT_OUT:
        # The squared eigenvectors, and the same. Groups take a copy in their place, and blocks.
        blocks = 4 * groups.BLOCK_ENTRIES + 3 * T * size.largest_group + 10 * size.largest_group**2
        steps.append(T**2 + 9 * ridges * T * d + blocks * (size.largest_group > 0))
    if wanted & PAIRED:  # Φ, D and their halves, R and its products, and a decomposition
        steps.append(11 * T**2 + 8 * T * tested)
    if "misclassification" in wanted:
        ridges = max(min(ridges, equations.BATCH_ENTRIES // d**2), 1)
        squares, covariances = T * tested, (4 * ridges + 4) * d * (d + T)
        steps.append(squares + covariances + 4 * ridges * tested * d + vote_entries(size))
    columns = 3 * correction.COLUMNS * (T + tested) + 2 * correction.COLUMNS * size.p
    columns += correction.MOST_COLUMNS * (T + tested) * (size.targets > 1)  # which are then kept
    projections = residuals.PROJECTIONS * (3 * T + tested) + T**2 * bool(wanted & _LEFT_OUT)
    if size.targets > 1:  # what the first has left stays while the others work
        return max(steps) + columns + projections + correction.ENTRIES + 30 * cells * size.targets
    return max(*steps, columns + projections + correction.ENTRIES)


def _working_flops(size: Size, cells: int, wanted: frozenset[str]) -> float:
    T, tested, d = size.T, size.tested, size.outputs
    ridges = min(cells, USUAL_NODES)
    flops: float = 2 * ridges * T * d * (tested + T * bool(wanted & _LEFT_OUT))
    if wanted & _LEFT_OUT:
        flops += 4 * ridges * T**2 * size.largest_group
    if "misclassification" in wanted:
        flops += cells * (2 * T * tested * (d + 1) + 2 * T * d**2 + vote_flops(size))
    if wanted & PAIRED:
        flops += cells * paired.USUAL_DECOMPOSITIONS * _EIGH_FLOPS * T**3
    features = (T + tested) * (size.p + ACTIVATION_FLOPS) + T**2
    rungs = min(4 * cells, _USUAL_RUNGS) * T * residuals.PROJECTIONS
    return flops + 2 * _USUAL_COLUMNS * (features + rungs + cells * _CORRECTION_FLOPS)


class DenseTheory(InMemorySolver):
    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, tested, d = size.T, size.tested, size.outputs
        if not routines.can_decompose(T):
            return None
        cells, wanted = ridge_count(axes) * len(axes["n"]), request.quantities
        decomposing = 5.2 * T**2  # Φ, LAPACK's copy, the eigenvectors and two of workspace
        factored = T**2 + T * tested + T * d  # the eigenvectors, C and u
        test_kernel = 3 * T * min(tested, equations.TEST_ROWS)
        evaluating = factored + max(test_kernel, _working_entries(size, cells, wanted))
        entries = (
            size.problem
            + size.quadrature_entries(T + min(tested, equations.TEST_ROWS))
            + max(decomposing, evaluating)
        )
        flops = decomposition_flops(size)
        return one_task(entries, flops + _working_flops(size, cells, wanted), budget)

    def factor_targets(
        self, problems: Sequence[Problem], common: None, region: Region, request: Request
    ) -> list[Predictions]:
        factored = equations.factor(problems[0], region.kernel())
        kind = _GaussianColumns if isinstance(region.model, GivenKernel) else Columns
        columns = kind(factored, region.model, keeps=len(problems) > 1)
        first = Predictions(factored, columns, region, request)
        others = (factored.for_targets(problem) for problem in problems[1:])
        return [first, *(Predictions(one, columns, region, request, first) for one in others)]

    def evaluate(self, factored: Predictions, region: Region, request: Request) -> Values:
        shape = region.wanted.shape
        return {name: factored.get(name).reshape(shape) for name in request.quantities}
