"""The theory averaged over data: of a population, or as a forecast from a pilot.

T is only a number in their formulas, so one task serves every γ, n and T.
"""

import math
from collections.abc import Mapping

import numpy as np

from ...execution.resources import Budget
from ...linalg import routines
from ...linalg.arrays import Array, Values
from ...models.problem import Problem
from ...theory import averaged, equations
from ...theory.forecast import Forecaster
from ..base import Region, Request
from ..cost import Cost, Size, one_task
from .in_memory import InMemorySolver

_CELL_ENTRIES = 32  # its γ, n and T, and two copies of its results
_CELL_FLOPS = 1.5e5  # of a matrix product, that take as long as its two fixed points
_FIXED_ENTRIES = 2**21  # for one batch of cells, and the tables of the curves
_USUAL_RIDGES = 70  # at which a pilot is measured


def _count(axes: Mapping[str, Array]) -> int:
    return math.prod(map(len, axes.values()))


class PopulationTheory(InMemorySolver):
    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        cells = _count(axes)
        return one_task(_FIXED_ENTRIES + _CELL_ENTRIES * cells, _CELL_FLOPS * cells, budget)

    def evaluate(self, factored: Problem, region: Region, request: Request) -> Values:
        gamma, n, T = map(np.ravel, np.broadcast_arrays(*region.grid()))
        law = region.model.spectrum(), region.model.noise_variance
        found: Values = {}
        if "kernel_mse" in request.quantities:  # first, so that its other terms are freed early
            found["kernel_mse"] = averaged.kernel_errors(*law, gamma * T / n, T)["test_mse"]
        if request.quantities - {"kernel_mse"}:
            found |= averaged.errors(*law, gamma, n, T)
            found["dispersion"] = region.model.dispersion(found["scale"], np.minimum(n, T))
        return {name: found[name].reshape(region.wanted.shape) for name in request.quantities}


class PilotForecast(InMemorySolver):
    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, cells = size.T, _count(axes)
        if not routines.can_decompose(T):
            return None
        eigenvectors_and_squares = 2 * T**2
        residuals = 10 * max(equations.BATCH_ENTRIES, 8 * T * size.outputs)
        measuring = eigenvectors_and_squares + residuals + size.group_entries
        peak = max(size.eigendecomposition, measuring)
        entries = size.problem + size.quadrature_entries(T) + peak
        leaving_out = 2 * _USUAL_RIDGES * T**2 * (size.outputs + 5 + 2 * size.largest_group)
        flops = T**2 / 2 * size.kernel_flops + 10 * T**3 + leaving_out + _CELL_FLOPS * cells
        return one_task(entries + _FIXED_ENTRIES + _CELL_ENTRIES * cells, flops, budget)

    def factor(
        self, problem: Problem, common: None, region: Region, request: Request
    ) -> Forecaster:
        kernel = region.kernel()
        most_modes = kernel.sigma.most_modes(problem.X.shape[1]) if kernel.sigma else math.inf
        return Forecaster(problem, kernel, most_modes)

    def evaluate(self, factored: Forecaster, region: Region, request: Request) -> Values:
        found: Values = {}
        if request.quantities - {"kernel_mse"}:
            found |= factored.network(*region.grid())
        if "kernel_mse" in request.quantities:
            found["kernel_mse"] = factored.kernel(*region.grid())
        return found
