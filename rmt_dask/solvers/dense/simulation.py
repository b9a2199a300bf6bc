"""Simulation with all the features in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...execution.resources import Budget
from ...linalg.arrays import Array, Values, spans
from ...linalg.precision import DOUBLE, Precision
from ...models.features import PreparedSamples, rounded
from ...models.problem import Problem
from ...readouts import ridge, simulation
from ..base import Region, Request, fit_count, hull
from ..cost import ACTIVATION_FLOPS, STACKED_TARGETS, Cost, Size, one_task
from .in_memory import InMemorySolver

# Features of more entries, and more than so many times as long as wide, are faster in blocks.
_LARGE, _LONG = 2**26, 4


def projections(
    problem: Problem, regions: Sequence[Region], precision: Precision = DOUBLE
) -> tuple[Array, Array]:
    """Return XWᵀ and X̂Wᵀ of the widest network, for all activations and widths of one seed."""
    neurons = slice(0, max(int(one.axes["n"][-1]) for one in regions))
    layer = regions[0].model.plain_layer(regions[0].seed, neurons, problem.X)
    sigmas = [one.model.sigma for one in regions]
    train, test = (
        layer.project(PreparedSamples(X, precision, sigmas)) for X in (problem.X, problem.X_test)
    )
    return train, test


def needs(
    size: Size, gammas: int, widths: Array, *, copies: int = 4, in_time: bool = False
) -> tuple[float, float]:
    """Count entries and operations. The ``copies`` are XWᵀ, the features and σ's temporaries."""
    n, samples, d = int(widths[-1]), size.T + size.tested, size.stacked_outputs
    side = min(n, size.T)
    nested_side = min(n, 3 * size.T) if len(widths) > 1 else 0  # see ridge.nested_path
    weights = n * size.p
    features = copies * samples * n
    svd = 3 * n * size.T + 6 * side**2
    cholesky = 2 * nested_side**2 + 2 * side**2
    columns = max(gammas, len(widths)) * d
    coefficients = 4 * n * columns
    batch = simulation.PREDICTION_ENTRIES + simulation.LEAST_BATCH * samples * d
    predictions = 3 * min(samples * columns, batch)
    entries = size.problem + weights + features + max(svd, cholesky) + coefficients + predictions
    flops = 2 * samples * (n * (size.p + ACTIVATION_FLOPS) + float(widths.sum()) * gammas * d)
    return entries, flops + ridge.path_flops(size.T, widths, gammas, in_time=in_time)


@dataclass(frozen=True)
class DenseSimulation(InMemorySolver):
    follows_time = runs_on_a_device = True
    precision: Precision = DOUBLE

    def in_precision(self, precision: Precision) -> "DenseSimulation":
        return DenseSimulation(precision)

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        short, long = sorted([int(axes["n"][-1]), size.T])
        if short * long > _LARGE and long > _LONG * short:
            return None
        entries, flops = needs(size, fit_count(axes), axes["n"], in_time="time" in axes)
        if not self.precision.is_double:  # any cell may be repeated in double, beside this XWᵀ
            entries += (size.T + size.tested) * int(axes["n"][-1])
        return one_task(entries, flops / self.precision.speed, budget)

    def common(self, problem: Problem, regions: Sequence[Region]) -> tuple[Array, Array]:
        return projections(problem, regions, self.precision)

    def _errors(
        self,
        problems: Sequence[Problem],
        common: tuple[Array, Array],
        region: Region,
        request: Request,
    ) -> list[Values]:
        widths, found = region.axes["n"], list[Values]()
        F, F_test = (
            rounded(region.model.activate(Z[:, : widths[-1]], region.seed), self.precision)
            for Z in common
        )
        for some in spans(0, len(problems), STACKED_TARGETS):
            scores = [request.score(problem.targets) for problem in problems[some]]
            fits = region.gammas, widths, region.durations
            found += simulation.simulate(problems[some], scores, F, F_test, *fits)
        return [region.boxed(values, leading=2) for values in found]

    def factor_targets(
        self,
        problems: Sequence[Problem],
        common: tuple[Array, Array],
        region: Region,
        request: Request,
    ) -> list[Values]:
        """Fit, predict and score at once, since all variables come from the same predictions."""
        with self.precision.overflow_unheard():
            each = self._errors(problems, common, region, request)
        if self.precision.is_double:
            return each
        for problem, errors in zip(problems, each, strict=True):
            coarse = ~region.is_finite(errors)
            if coarse.any():
                some, box = region.part(coarse), np.ix_(*hull(coarse))
                [exact] = DenseSimulation()._errors(
                    [problem], projections(problem, [some]), some, request
                )
                for name, values in errors.items():
                    values[coarse] = exact[name][coarse[box]]
        return each

    def evaluate(self, factored: Values, region: Region, request: Request) -> Values:
        return factored
