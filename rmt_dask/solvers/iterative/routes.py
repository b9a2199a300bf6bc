"""The iterative route: block Lanczos on kernel and feature matrices, split by rows.

The samples, the tiles and the Krylov basis stay on the workers. The caller holds only the small
projection of the matrix, and asks for one step after another until the residuals are small.
"""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ...execution.resources import Budget
from ...linalg.arrays import Array
from ...linalg.krylov.lanczos import Operator
from ...linalg.krylov.partition import Product
from ...linalg.precision import DOUBLE, Precision
from ...models.features import GivenKernel
from ...models.problem import Targets
from ...readouts import iterative, trend
from ...readouts.iterative import KrylovSolution, System
from ...theory import from_products
from ..base import Job, Request, Result, Solved, Solver
from ..context import Context
from ..cost import Cost, Size
from ..dense import theory as dense_theory
from .cost import LanczosCosts, largest_dense
from .matrices import Matrices


@dataclass(frozen=True)
class IterativeSolver(Solver):
    name = "iterative"
    exact = False
    methods = frozenset({"auto", "iterative"})
    runs_alone = runs_on_a_device = True
    largest_tile: int = 2048
    precision: Precision = DOUBLE

    @abc.abstractmethod
    def _solution(self, context: Context, job: Job) -> KrylovSolution: ...

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        [region], solution = job.regions, self._solution(context, job)
        solved, reason = (
            solution.converged.reshape(region.wanted.shape),
            self._reason(solution, job),
        )
        yield (job.regions, [Result(region.boxed(solution.values), solved, reason)])

    def _reason(self, solution: KrylovSolution, job: Job) -> str:
        options = job.request.options
        if solution.steps == options.max_steps:
            cause = f"within max_steps={options.max_steps}. Raise max_steps or"
        elif solution.is_out_of_room and job.cost.columns < job.T:
            cause = f"when the basis filled the memory, at step {solution.steps}. Add memory, raise"
        else:
            cause = f"since the ridge is lost in {self.precision.name}-precision rounding. Raise"
        return (
            f"not converged to tolerance={options.tolerance:g} {cause} the ridge, or use "
            "method='dense'"
        )

    def _precision(self, is_affine: bool) -> Precision:
        """Choose double for an affine term, which removes a kernel's bulk but not its rounding."""
        return DOUBLE if is_affine else self.precision

    def _system(
        self, matrices: Matrices, job: Job, label: str, train: Product, predict: Product
    ) -> System:
        K = Operator(
            label=label,
            order=job.T,
            workers=matrices.workers,
            times=train,
            precision=matrices.precision,
            longest_basis=job.cost.columns,
            largest_dense=largest_dense(job.budget),
        )
        return System(K, predict, matrices.targets["train"], matrices.targets["test"])

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        return self._cost(size, None, request, budget)

    def _cost(self, size: Size, n: int | None, request: Request, budget: Budget) -> Cost:
        precision = self._precision(size.affine)
        costs = LanczosCosts(
            size=size, n=n, options=request.options, precision=precision, budget=budget
        )
        return costs.fastest(self.largest_tile)

    def in_precision(self, precision: Precision) -> Solver:
        return replace(self, precision=precision)

    def fallbacks(self) -> tuple[Solver, ...]:
        return () if self.precision.is_double else (self.in_precision(DOUBLE),)


def _targets(context: Context, job: Job) -> Targets:
    return context.targets(job.cost.layout.tile, job.allowance)


class IterativeTheory(IterativeSolver):
    quantities = frozenset(
        {"train_mse", "test_mse", "bias", "variance", "stderr", "squared_norm"}
        | {"delta", "kappa", "dof", "dispersion"}
    )

    def _solution(self, context: Context, job: Job) -> KrylovSolution:
        [region], matrices = job.regions, Matrices(context, job, self.precision)
        phi = region.kernel()
        train, test = matrices.kernel(phi, "train"), matrices.kernel(phi, "test")
        cross = matrices.cross_kernel(phi)
        is_given = isinstance(region.model, GivenKernel)
        solution = from_products.theory(
            self._system(matrices, job, phi.label, train.dot, cross.dot),
            cross.transposed_dot,
            test.dot,
            None if is_given else matrices.fresh_columns(region.model),
            _targets(context, job),
            *dense_theory.pairs(region),
            job.request.options,
        )
        return solution


class IterativeKernelRidge(IterativeSolver):
    def gives(self, quantity: str) -> bool:
        # It scores predictions by any measure, so what it gives cannot be listed.
        return quantity != "loo_mse"

    def _solution(self, context: Context, job: Job) -> KrylovSolution:
        [region] = job.regions
        kernel, terms = region.kernel(), 0
        matrices = Matrices(context, job, self._precision(kernel.affine))
        train, cross = matrices.kernel(kernel, "train"), matrices.cross_kernel(kernel)
        system = self._system(matrices, job, kernel.label, train.dot, cross.dot)
        if kernel.affine:
            samples = matrices.samples["train"].inputs, matrices.samples["test"].inputs
            system, terms = trend.beside_affine_term(system, *samples)
        ridges, score = region.axes["ridge"], job.request.score(_targets(context, job))
        solution = iterative.kernel_ridge(system, ridges, score, job.request.options)
        solution.values["dof"] += terms
        return solution


class IterativeSimulation(IterativeSolver):
    """This is kernel ridge regression for one width, with FFᵀ applied as two products."""

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        return self._cost(size, int(axes["n"][0]), request, budget) if len(axes["n"]) == 1 else None

    def _solution(self, context: Context, job: Job) -> KrylovSolution:
        [region], matrices = job.regions, Matrices(context, job, self.precision)
        F, F_test = matrices.features(region, "train"), matrices.features(region, "test")
        system = self._system(
            matrices,
            job,
            region.model.label,
            train=lambda B: F.dot(F.transposed_dot(B)),
            predict=lambda B: F_test.dot(F.transposed_dot(B)),
        )
        penalties, score = region.gammas[:, 0] * region.T, job.request.score(_targets(context, job))
        return iterative.kernel_ridge(system, penalties, score, job.request.options)
