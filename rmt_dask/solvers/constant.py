"""The test MSE of predicting the training mean, which every other error is held against."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..execution.resources import Budget
from ..linalg.arrays import Array, Values
from ..models.metrics import SQUARED_ERROR
from ..models.problem import Problem
from ..models.scoring import Score
from .base import Job, Region, Request, Result, Solved, Solver
from .context import Context
from .cost import FLOPS, Cost, Size, fastest, layouts, one_task
from .dense.in_memory import InMemorySolver

_LARGE = 2**27  # entries of samples that are not worth joining for a mean
_READING_FLOPS = 2000  # that take as long as reading or generating one entry
_LATENCY = 0.25  # seconds for the two passes to start and end


class DenseConstant(InMemorySolver):
    follows_time = True  # on which it does not depend

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        # It takes no time to speak of, since other jobs have prepared its samples.
        return None if size.problem > _LARGE else one_task(size.problem, 0, budget)

    def evaluate(self, factored: Problem, region: Region, request: Request) -> Values:
        Y = factored.Y_test
        predictions = np.broadcast_to(factored.Y.mean(axis=0), (len(Y), 1, Y.shape[1]))
        errors = Score((SQUARED_ERROR,), factored.targets)(predictions, Y)
        return {"test_mse": errors[SQUARED_ERROR.name][0]}


@dataclass(frozen=True)
class StreamedConstant(Solver):
    """This solver needs only the targets' moments, so it serves data that no worker holds."""

    name = "blockwise"
    follows_time = True
    largest_tile: int = 8192

    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        seconds = _READING_FLOPS * (size.T + size.tested) * size.raw_p / FLOPS
        costs = (
            Cost(
                entries=layout.lanes * size.reading(layout.tile),
                share=layout.share,
                seconds=seconds * layout.slowdown(budget) + _LATENCY,
                span=_LATENCY,
                tasks=math.ceil((size.T + size.tested) / layout.tile),
                layout=layout,
            )
            for layout in layouts(budget, self.largest_tile)
        )
        return fastest(costs, budget)

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        tile, allowance = job.cost.layout.tile, job.allowance
        train, errors = context.target_moments("train", tile, allowance), []
        for rows in context.test_sets:
            test = context.target_moments("test", tile, allowance, rows)
            gap = test.target_mean - train.target_mean
            errors.append(test.target_scatter / test.rows + gap @ gap)
        found = np.array(errors if context.data_spec.source.tests else errors[0])
        yield (job.regions, [Result({"test_mse": found})])
