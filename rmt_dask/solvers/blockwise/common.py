"""What the two blockwise simulations share.

Their features fit on no worker, but the Gram matrix of the shorter side does. One pass over the
blocks sums that matrix, one factorisation serves all γ, and a second pass predicts. A job waits
only to fit the preprocessing and to bound what is pending. So consecutive jobs overlap, and the
scheduler sees their work.
"""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...execution.resources import Budget
from ...linalg import routines
from ...linalg.arrays import Array, Values, spans
from ...linalg.precision import Precision
from ...readouts import flow
from ...readouts.gram import GRAM, ROOT, SINGLE_GRAM, Fit, Summary
from ..base import Job, Region, Request, Result, Solver, fit_count
from ..cost import FLOPS, TASK_SECONDS, Cost, Layout, Size, fastest, layouts
from ..dense.simulation import DenseSimulation

STRIP = 1024  # features or samples that a task works on at a time
LATENCY = 0.25  # seconds for a job's graphs to start and end
_MERGING_ROWS = 320  # of a block, that take as long to sum as its summary takes to merge and send
_LEAST_DEPTH = 5  # of the tree of sums, since a short job is cut finer to keep all lanes busy
_DECOMPOSING = 5.7  # square matrices: the packed one, and those of an eigendecomposition
_SHORTEST_BLOCK = 256  # that is worth a task, merely to keep a further core busy


def summing_entries(
    summary: Summary, side: int, blocks: int, task: float, layout: Layout, budget: Budget
) -> float:
    """Count a worker's entries in the first pass, whose tasks hold ``task`` beside a summary."""
    # Summaries wait for their partners in the tree, and each lane's last two for a merge.
    waiting = max(math.log2(blocks), _LEAST_DEPTH) / budget.workers + 2 * layout.lanes
    running_tasks = layout.lanes * (summary.making * side**2 + task)
    return running_tasks + waiting * summary.held * side**2


def overhead(side: int, blocks: int) -> float:
    """Return the seconds that merging, and Dask itself, add to a job."""
    return blocks * (_MERGING_ROWS * side**2 / FLOPS + 4 * TASK_SECONDS) + LATENCY


@dataclass(frozen=True)
class BlockwiseSimulation(Solver):
    """The tall and the wide route differ only in the side along which they cut the features."""

    follows_time = runs_on_a_device = True
    summary: Summary = GRAM
    largest_tile: int = 16384

    @abc.abstractmethod
    def _sides(self, size: Size, widths: Array) -> tuple[int, int] | None:
        """Return the Gram matrix's side and the features' other side, or None if that is short."""

    @abc.abstractmethod
    def _entries(self, size: Size, side: int, columns: int, tile: int) -> tuple[float, float]:
        """Count what a worker holds throughout, and what each task holds beside a summary.

        The Gram matrix has this ``side``, and so many ``columns`` of solutions predict together.
        """

    @abc.abstractmethod
    def _flops(self, size: Size, widths: Array, solutions: int) -> float:
        """Count the operations of both passes, with so many ``solutions`` at each width."""

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        widths, per_width = axes["n"], fit_count(axes) * size.outputs
        sides = self._sides(size, widths)
        if sides is None:
            return None
        (side, length), summary = sides, self.summary
        columns = min(max(per_width, side // 8), per_width * len(widths))  # that predict together
        factors, factoring = summary.solving, summary.work * min(fit_count(axes), 5) * 2 / 3
        if "time" in axes:
            if not routines.can_decompose(side):
                return None
            factors, factoring = (
                max(factors, _DECOMPOSING),
                max(factoring, flow.DECOMPOSITION_FLOPS),
            )
        solving = (factors + 2 * summary.held) * side**2  # with two totals
        solutions = 4 * side * columns
        one_solve = factoring * side**3 / FLOPS
        passes = self._flops(size, widths, per_width) / FLOPS / summary.precision.speed

        def with_layout(layout: Layout) -> Cost:
            blocks = math.ceil(length / layout.tile)
            held, task = self._entries(size, side, columns, layout.tile)
            summing = summing_entries(summary, side, blocks, task, layout, budget)
            seconds = passes * layout.slowdown(budget) + len(widths) * one_solve
            return Cost(
                entries=held + max(summing, solving) + solutions,
                share=layout.share,
                seconds=seconds + overhead(side, blocks),
                span=one_solve + passes * min(STRIP / length, 1) + LATENCY,
                tasks=2 * blocks,
                layout=layout,
                columns=columns,
            )

        return fastest(map(with_layout, layouts(budget, self.largest_tile)), budget)

    def in_precision(self, precision: Precision) -> Solver:
        return replace(self, summary=GRAM if precision.is_double else SINGLE_GRAM)

    def fallbacks(self) -> tuple[Solver, ...]:
        """Try dense, or a finer summary. That γ is too small shows only once the sum is there."""
        if self.summary.name == ROOT.name:
            return ()
        finer = ROOT if self.summary.precision.is_double else GRAM
        return DenseSimulation(), replace(self, summary=finer)


def block_length(length: int, job: Job) -> int:
    """Return a length of at most one tile that gives each lane equally many blocks."""
    tile, lanes = job.cost.layout.tile, job.cost.layout.lanes * job.budget.workers
    count = lanes * math.ceil(length / (tile * lanes))
    return max(math.ceil(length / count), min(tile, _SHORTEST_BLOCK))


def stages(widths: Array, ratio: float) -> list[slice]:
    """Return runs of the ascending widths, each within ``ratio`` of its widest.

    The widths of a stage share passes, as far as there is room. Narrower ones are stored before the
    wider start, and the work that this repeats is at most 1/(ratio − 1) of that pass.
    """
    stop, found = len(widths), []
    while stop:
        start = int(np.searchsorted(widths, widths[stop - 1] / ratio, side="right"))
        found.append(slice(start, stop))
        stop = start
    return found[::-1]


def batches(stage: slice, job: Job, outputs: int) -> list[slice]:
    """Cut a stage's widths into batches whose solutions fit in memory together."""
    per_width = fit_count(job.regions[0].axes) * outputs
    return spans(stage.start, stage.stop, job.cost.columns // per_width)


def over_the_box(region: Region, by_width: Values) -> Values:
    """Arrange arrays whose first axis runs through each width's fits in turn."""
    widths, by_fit = region.wanted.shape[-1], Values()
    for name, values in by_width.items():
        by_fit[name] = values.reshape(widths, -1, *values.shape[1:]).swapaxes(0, 1)
    return region.boxed(by_fit, leading=2)


def result(
    precision: Precision, region: Region, T: int | Array, tested: Values, *fits: Fit
) -> list[Result]:
    """Combine each width's fit with the test results of all, which follow each other.

    A reservoir has a fit for each T in place of each width.
    """
    trained = {
        "train_mse": (np.array([fit.residuals for fit in fits]) / np.reshape(T, (-1, 1))).ravel(),
        "squared_norm": np.concatenate([fit.norms for fit in fits]),
    }
    values = over_the_box(region, tested | trained)
    reason = (
        "gamma is too small for the Gram matrix, and the workers lack the memory for an SVD. "
        "Raise gamma, or the memory"
    )
    solved = ~np.isnan(values["train_mse"])
    if not precision.is_double:
        reason = "single precision is too coarse here, and the workers lack the memory for double"
        solved &= region.is_finite(values)
        if "test_mse" in values:
            least = values["test_mse"].reshape(*solved.shape, -1).min(axis=-1)  # of the test sets
            solved &= precision.resolves(least, fits[0].energy / T)
    return [Result(values, solved, reason)]
