"""Simulating a reservoir. One run through the series serves every γ and every T."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..datasets.source import Split
from ..datasets.time_series import Series
from ..execution.graph import task
from ..execution.resources import Budget
from ..linalg.arrays import Array, Rows, Values, added, concatenated, predict
from ..models.problem import Problem, Targets
from ..models.reservoir import STRIP_ENTRIES, Reservoir
from ..models.scoring import Totals
from ..readouts import simulation
from ..readouts.gram import GRAM, ROOT, Fit, Summary
from .base import Job, Region, Request, Result, Solved, Solver, fit_count
from .blockwise import common
from .context import Context
from .cost import FLOPS, TASK_SECONDS, Cost, Layout, Size, one_task
from .dense import simulation as dense_simulation
from .dense.in_memory import InMemorySolver

_STEP_SLOWDOWN = 2.5  # of a step, against a matrix product
_LARGE = 2**24  # states, above which streaming them is as fast
_BLOCK_ENTRIES = 2**24  # of the states that one task streams through
_Strips = Callable[[Array | None, Rows], Iterator[Rows]]  # ``_strips`` of one reservoir and seed


def _running_flops(size: Size) -> float:
    n = size.width
    return (size.T + size.tested) * n * (2 * _STEP_SLOWDOWN * n + 2 * size.p + 500)


def _running_entries(size: Size) -> float:
    """Count W twice as it is drawn, and a strip's drive, states and their temporaries."""
    weights = 2 * size.width * (size.width + size.p)
    return weights + 4 * max(STRIP_ENTRIES, size.width)


def last_steps(problem: Problem, T: int) -> Problem:
    """Return the problem of the last T steps before the test set, centred on those steps."""
    mean = problem.Y[-T:].mean(axis=0)
    targets = Targets(mean, classes=False, centred=False)
    return Problem(
        problem.X[-T:], problem.Y[-T:] - mean, problem.X_test, problem.Y_test - mean, targets
    )


def stacked(each: Sequence[Values]) -> Values:
    """Stack the values for each T along a last axis."""
    return {name: np.stack([one[name] for one in each], axis=-1) for name in each[0]}


class DenseReservoir(InMemorySolver):
    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        n, sizes = size.width, axes["T"].tolist()
        if sizes[-1] * n > _LARGE and n <= sizes[-1]:
            return None
        each = [  # the states are held in strips, and then stacked
            dense_simulation.needs(size.with_T(T), fit_count(axes), np.array([n]), copies=2)
            for T in sizes
        ]
        entries = size.problem + _running_entries(size) + each[-1][0]
        return one_task(entries, _running_flops(size) + sum(flops for _, flops in each), budget)

    def evaluate(self, factored: Problem, region: Region, request: Request) -> Values:
        reservoir, sizes, tested = region.model, region.axes["T"].tolist(), len(factored.X_test)
        weights = reservoir.weights(region.seed, region.p)
        inputs = np.vstack([factored.X, factored.X_test])
        early, state = len(inputs) - tested - sizes[-1], None
        for strip in reservoir.states(weights, inputs[:early], None):
            state = strip[-1].copy()
        F, F_test = np.split(
            np.vstack(list(reservoir.states(weights, inputs[early:], state))), [-tested]
        )
        each, widths = [], np.array([reservoir.n])
        for T in sizes:
            problem = last_steps(factored, T)
            score, ridges = request.score(problem.targets), region.axes["gamma"][:, None]
            [errors] = simulation.simulate([problem], [score], F[-T:], F_test, ridges, widths)
            each.append({name: values[:, 0] for name, values in errors.items()})
        return stacked(each)


class ReservoirConstant(InMemorySolver):
    def evaluate(self, factored: Problem, region: Region, request: Request) -> Values:
        gaps = (factored.Y_test - factored.Y[-T:].mean(axis=0) for T in region.axes["T"].tolist())
        return {"test_mse": np.array([np.sum(gap**2) / len(gap) for gap in gaps])}


# A task takes one block of steps, from the ``state`` that the task before it has left. The next
# three functions are such tasks, and each returns the last state and its sums.
def _wash_out(strips: _Strips, state: Array | None, rows: Rows) -> tuple[Array | None, None]:
    for F, _ in strips(state, rows):
        state = F[-1].copy()
    return state, None


def _summarise(
    strips: _Strips, summary: Summary, centre: Array, state: Array | None, rows: Rows
) -> tuple[Array, Array]:
    """Summarise [F, Y − centre, 1]. The ones let each T move the targets to its own mean."""
    ends: list[Array] = []

    def blocks() -> Iterator[Array]:
        for F, Y in strips(state, rows):
            ends[:] = [F[-1].copy()]
            yield np.column_stack([F, Y - centre, np.ones(len(F))])

    total = summary.of(blocks())
    return ends[0], total


def _score(
    strips: _Strips, request: Request, means: Array, fits: Sequence[Fit], state: Array, rows: Rows
) -> tuple[Array, Totals]:
    totals = Totals()
    for F, Y in strips(state, rows):
        each = []
        for mean, fit in zip(means, fits, strict=True):
            score = request.score(Targets(mean, classes=False, centred=False))
            each.append(score.totals(predict(F, fit.solutions), Y - mean))
        totals = added(totals, concatenated(each))
        state = F[-1].copy()
    return state, totals


def _strips(reservoir: Reservoir, seed: int, state: Array | None, rows: Rows) -> Iterator[Rows]:
    """Run the reservoir through these steps, and yield strips of its states with their targets."""
    weights, done = reservoir.weights(seed, rows[0].shape[1]), 0
    for F in reservoir.states(weights, rows[0], state):
        yield F, rows[1][done : done + len(F)]
        done += len(F)


def _fit(summary: Summary, shift: Array, penalties: Array, n: int, T: int, total: Array) -> Fit:
    return summary.tall_fit(summary.shifted(total, shift), penalties, n, len(shift), T, None)


def _listed(*fits: Fit) -> tuple[Fit, ...]:
    return fits


def _result(
    summary: Summary, region: Region, tested: int, totals: Values, fits: Sequence[Fit]
) -> list[Result]:
    means = {name: total / tested for name, total in totals.items()}
    return common.result(summary.precision, region, region.axes["T"], means, *fits)


@dataclass
class _Chain:
    """Each task of a chain takes a block of steps, and the state that the one before left."""

    context: Context
    job: Job
    state: Delayed | None = None

    def extend(
        self, name: str, step: Callable[..., Any], split: Split, steps: slice, *first: Delayed
    ) -> list[Delayed]:
        """Add tasks for these steps, and return what each task has summed."""
        if steps.start == steps.stop:
            return []
        sums = []
        for block in self.context.raw_blocks(split, self.job.cost.layout.tile, steps):
            both = task(
                name,
                step,
                *first,
                self.state,
                block.rows,
                allowance=self.job.allowance,
                queued=True,
            )
            self.state = task("state", getitem, both, 0)
            sums.append(task("sum", getitem, both, 1))
        return sums

    def total(self, merge: Callable[[Any, Any], Any], parts: list[Delayed]) -> Delayed:
        """Merge the parts in their order, so that none waits for a later one."""
        return reduce(partial(task, "sum-steps", merge, allowance=self.job.allowance), parts)


@dataclass(frozen=True)
class StreamedReservoir(Solver):
    """This is the tall route, with blocks in a chain: each starts from the last one's state."""

    name = "blockwise-tall"
    summary: Summary = GRAM
    largest_tile: int = 2**20

    def fallbacks(self) -> tuple[Solver, ...]:
        if self.summary.name == ROOT.name:
            return ()
        return DenseReservoir(), replace(self, summary=ROOT)

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        n, sizes, summary = size.width, axes["T"], self.summary
        if n > sizes[-1]:
            return None
        tile, side = min(max(_BLOCK_ENTRIES // n, 1), self.largest_tile), n + size.outputs + 1
        columns = len(sizes) * fit_count(axes) * size.outputs
        strip = (1 + summary.block_copies) * max(STRIP_ENTRIES, n) * (side + 3 * columns) / n
        summary_or_factors = max(summary.making, summary.solving + 2) * side**2
        # Each T keeps a summary of its further steps until the last is there.
        kept_summaries = (len(sizes) + 2) * summary.held * side**2
        solutions = 2 * n * columns
        running = size.reading(tile) + _running_entries(size) + strip
        entries = running + summary_or_factors + kept_summaries + solutions
        flops = _running_flops(size) + summary.work * side**2 * (sizes[-1] + 4 * side * len(sizes))
        blocks = math.ceil((size.T + size.tested) / tile) + len(sizes)
        seconds = flops / FLOPS + 4 * blocks * TASK_SECONDS + common.LATENCY
        lanes = max(min(budget.threads, int(budget.entries // entries)), 1)
        return Cost(
            entries=entries,
            share=entries / max(budget.entries, 1),
            seconds=seconds,
            span=seconds,
            tasks=blocks,
            layout=Layout(lanes, tile),
        )

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        [region], source, summary = job.regions, context.data_spec.source, self.summary
        assert isinstance(source, Series)
        strips, sizes = partial(_strips, region.model, region.seed), region.axes["T"].tolist()
        chain, means = _Chain(context, job), np.array([source.training_mean(T) for T in sizes])
        # The largest T starts first. Each stretch is the steps that the next smaller T lacks.
        edges = [*(source.training_span(T).start for T in reversed(sizes)), source.before_the_test]
        chain.extend("wash-out", partial(_wash_out, strips), "train", slice(0, edges[0]))
        summarise = partial(_summarise, strips, summary, means[-1])
        stretches = [
            chain.total(summary.merge, chain.extend("states", summarise, "train", slice(*ends)))
            for ends in itertools.pairwise(edges)
        ]
        fits, totals = [], list[Delayed]()
        for T, mean, stretch in zip(sizes, means, reversed(stretches), strict=True):
            totals = [chain.total(summary.merge, [*totals, stretch])]
            arguments = summary, mean - means[-1], region.axes["gamma"] * T, region.model.n, T
            fits.append(task("solve-ridge", _fit, *arguments, totals[0], allowance=job.allowance))
        fitted, score = task("fits", _listed, *fits), partial(_score, strips, job.request, means)
        parts = chain.extend("predict", score, "test", slice(0, source.test_size), fitted)
        arguments = summary, region, source.test_size, chain.total(added, parts), fitted
        yield (job.regions, task("errors", _result, *arguments))
