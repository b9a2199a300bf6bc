"""The eigenvalues of FFᵀ/T, by theory and by simulation. Both have only the dense route."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...execution.resources import Budget
from ...linalg.arrays import Array, Values
from ...models.problem import Problem
from ...theory import spectrum
from ..base import Region, Request
from ..cost import Cost, Size, one_task
from . import simulation
from .in_memory import InMemorySolver
from .theory import decomposition_flops


class SpectrumTheory(InMemorySolver):
    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        kernel = 3 * size.T**2  # Φ, a temporary of its formula, and LAPACK's copy
        kernel += int(size.quadrature_entries(size.T))
        resolvents = 8 * 256 * size.T  # four complex arrays, for a batch of 256 points
        return one_task(size.problem + kernel + resolvents, decomposition_flops(size), budget)

    def evaluate(self, factored: Problem, region: Region, request: Request) -> Values:
        kernel, x = region.kernel(), region.axes["eigenvalue"]
        values = spectrum.positive_eigenvalues(kernel.matrix(factored.X), kernel.label)
        laws = [spectrum.law(values, int(n), region.T, x) for n in region.axes["n"]]
        density, cdf, atom = (np.array(over_n).T for over_n in zip(*laws, strict=True))
        return {"density": density, "cdf": cdf, "zero_mass": atom}


class SpectrumSimulation(InMemorySolver):
    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        entries, flops = simulation.needs(size, 1, axes["n"])
        eigenvalues = 8 * float(np.sum(np.minimum(axes["n"], size.T) ** 3.0))
        return one_task(entries, flops + eigenvalues, budget)

    def common(self, problem: Problem, regions: Sequence[Region]) -> Array:
        return simulation.projections(problem, regions)[0]

    def factor(self, problem: Problem, common: Array, region: Region, request: Request) -> Values:
        x, widths = region.axes["eigenvalue"], region.axes["n"]
        F = region.model.activate(common[:, : widths[-1]], region.seed)
        return {"cdf": np.array([spectrum.empirical_cdf(F[:, :n], x) for n in widths]).T}

    def evaluate(self, factored: Values, region: Region, request: Request) -> Values:
        return factored
