"""Kernel ridge regression with the kernel matrix in memory."""

from collections.abc import Mapping, Sequence

from ...execution.resources import Budget
from ...linalg import routines
from ...linalg.arrays import Array, Values, spans
from ...models.problem import Problem
from ...readouts import kernel_ridge
from ..base import Region, Request, fit_count
from ..cost import STACKED_TARGETS, Cost, Size, one_task
from .in_memory import InMemorySolver
from .theory import decomposition_flops, kernel_flops

_SPECTRAL = {"dof", "loo_mse"}  # quantities that take an eigendecomposition


class _Fits:
    """These fits to several targets on the same inputs are made together, when first needed."""

    def __init__(self, problems: Sequence[Problem], region: Region) -> None:
        self.problems, self._region = problems, region
        self._known: dict[frozenset[str], list[Values]] = {}

    def errors(self, request: Request) -> list[Values]:
        if request.quantities not in self._known:
            region, ridges = self._region, self._region.axes["ridge"]
            each = kernel_ridge.kernel_errors(
                self.problems,
                [request.score(problem.targets) for problem in self.problems],
                region.kernel(),
                ridges.repeat(region.wanted.size // len(ridges)),  # for each time
                spectral=bool(request.quantities & _SPECTRAL),
                durations=region.durations,
            )
            self._known[request.quantities] = list(map(region.boxed, each))
        return self._known[request.quantities]


class DenseKernelRidge(InMemorySolver):
    follows_time = runs_on_a_device = True

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, rows = size.T, min(size.tested, kernel_ridge.TEST_ROWS)
        columns = fit_count(axes) * size.stacked_outputs
        if not routines.can_decompose(T):  # which a small ridge needs, whatever was requested
            return None
        # An affine term takes a basis of its complement, and K on that basis.
        complement = 2 * T**2 if size.affine else 0
        test_kernel = 2 * T * rows + size.quadrature_entries(T + rows)
        solutions = 4 * (T + rows) * columns
        entries = size.problem + size.eigendecomposition + complement + test_kernel + solutions
        flops = kernel_flops(size) + 3 * T**3  # with a band reduction
        if request.quantities & _SPECTRAL or size.affine or "time" in axes:
            flops = decomposition_flops(size)
        return one_task(entries, flops + 2 * T * (2 * T + size.tested) * columns, budget)

    def factor_targets(
        self, problems: Sequence[Problem], common: None, region: Region, request: Request
    ) -> list[tuple[_Fits, int]]:
        """Nothing is computed yet, since the cheapest factorisation depends on the quantities."""
        stacks = (
            _Fits(problems[some], region) for some in spans(0, len(problems), STACKED_TARGETS)
        )
        return [(fits, index) for fits in stacks for index in range(len(fits.problems))]

    def evaluate(self, factored: tuple[_Fits, int], region: Region, request: Request) -> Values:
        fits, index = factored
        return fits.errors(request)[index]
