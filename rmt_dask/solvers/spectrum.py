"""The eigenvalues of FFᵀ/T, by theory and by simulation. Both have only the dense route."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..execution.resources import Budget
from ..numerics import spectrum
from ..numerics.problem import Array, Problem, Values
from . import dense_simulation
from .base import Cells, Request
from .cost import Cost, Size, one_task
from .dense_theory import decomposition_flops
from .in_memory import InMemorySolver


class SpectrumTheory(InMemorySolver):
    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        kernel = 3 * size.T**2  # Φ, a temporary of its formula, and LAPACK's copy
        kernel += int(size.quadrature_entries(size.T))
        resolvents = 8 * 256 * size.T  # four complex arrays, for a batch of 256 points
        return one_task(size.problem + kernel + resolvents, decomposition_flops(size), budget)

    def evaluate(self, factored: Problem, cells: Cells, request: Request) -> Values:
        kernel, x = cells.kernel(), cells.axes["eigenvalue"]
        values = spectrum.positive_eigenvalues(kernel.matrix(factored.X), kernel.label)
        laws = [spectrum.law(values, int(n), cells.T, x) for n in cells.axes["n"]]
        density, cdf, atom = (np.array(over_n).T for over_n in zip(*laws, strict=True))
        return {"density": density, "cdf": cdf, "zero_mass": atom}


class SpectrumSimulation(InMemorySolver):
    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        entries, flops = dense_simulation.needs(size, 1, axes["n"])
        eigenvalues = 8 * float(np.sum(np.minimum(axes["n"], size.T) ** 3.0))
        return one_task(entries, flops + eigenvalues, budget)

    def common(self, problem: Problem, cells: Sequence[Cells]) -> Array:
        return dense_simulation.projections(problem, cells)[0]

    def factor(self, problem: Problem, common: Array, cells: Cells, request: Request) -> Values:
        x, widths = cells.axes["eigenvalue"], cells.axes["n"]
        F = cells.function.activate(common[:, : widths[-1]], cells.seed)
        return {"cdf": np.array([spectrum.empirical_cdf(F[:, :n], x) for n in widths]).T}

    def evaluate(self, factored: Values, cells: Cells, request: Request) -> Values:
        return factored
