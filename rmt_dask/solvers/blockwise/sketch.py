"""The theory for T far above n, from the tall route's passes over one network of its own."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from ...execution.graph import Step, task
from ...execution.resources import Budget
from ...linalg import routines
from ...linalg.arrays import Array, Rows, Values
from ...linalg.precision import DOUBLE
from ...models.problem import Targets
from ...readouts.gram import GRAM
from ...theory import sketch, votes
from ...theory.equations import BATCH_ENTRIES
from ...theory.sketch import SketchedTheory
from ..base import Job, Region, Request, Result, Solved, Solver, fit_count
from ..context import Context, numbered
from ..cost import ACTIVATION_FLOPS, FLOPS, Cost, Layout, Size, fastest, layouts
from ..dense import theory as dense_theory
from ..dense.theory import DenseTheory
from . import common, tall
from .common import STRIP
from .tall import BlockNetwork

_PURPOSE = 2  # keeps the sketch's network apart from users' seeds, and from the fresh neurons
_ERRORS = frozenset({"train_mse", "test_mse", "bias", "variance", "stderr"})  # need a test pass
_OF_THE_SKETCH = frozenset({"delta", "kappa", "dof", "dispersion", "squared_norm"})
_BATCH_COPIES = 12  # arrays of one batch of ρ that are alive at once
_CELL_ENTRIES = 80  # for each cell: the fixed point, the errors, and the jackknife's covariance


def _fit(width: int, region: Region, total: Array) -> SketchedTheory:
    factored = sketch.factor(total, width, region.model.label)
    return SketchedTheory(factored, *dense_theory.pairs(region))


def _left_out(network: BlockNetwork, targets: Targets, model: SketchedTheory, rows: Rows) -> Array:
    width = model.sketch.width
    strips = network.strips(rows, width, STRIP)
    sums = [model.left_out(F[:, :width], Y, targets.centred) for F, Y in strips]
    return np.asarray(np.sum(sums, axis=0))


def _wrong_votes(
    network: BlockNetwork,
    targets: Targets,
    tested: int,
    first: int,
    model: SketchedTheory,
    rows: Rows,
) -> Array:
    width, counts = model.sketch.width, []
    for F, Y in network.strips(rows, width, STRIP):
        counts.append(model.wrong_votes(F[:, :width], votes.Voters(targets, Y, tested, first)))
        first += len(Y)
    return np.asarray(np.sum(counts, axis=0))


def _left_out_pass(
    context: Context, job: Job, network: BlockNetwork, model: Delayed, T: int
) -> Delayed:
    """Sum the leave-one-out terms of the first T training samples, given the factored sketch."""
    targets = context.targets(network.tile, job.allowance)
    blocks = tall.even_blocks(context, job, "train", slice(0, T))
    steps = [Step(_left_out, network, targets, model, block.rows) for block in blocks]
    return context.map_reduce("left-out", steps, np.add, job.allowance)


def _voting_pass(
    context: Context, job: Job, network: BlockNetwork, model: Delayed, rows: slice
) -> Delayed:
    """Count the wrong votes on the rows of one test set, given the factored sketch."""
    targets, tested = context.targets(network.tile, job.allowance), rows.stop - rows.start
    steps = [
        Step(_wrong_votes, network, targets, tested, first, model, block.rows)
        for first, block in numbered(tall.even_blocks(context, job, "test", rows))
    ]
    return context.map_reduce("votes", steps, np.add, job.allowance)


def _tested(
    tested: int, model: SketchedTheory, summary: Array | None, wrong: Array | None
) -> Values:
    """Return the errors that one test set's summary and its count of wrong votes give."""
    values = Values() if summary is None else model.errors(summary, tested)
    return values if wrong is None else values | {"misclassification": wrong / tested}


def _result(
    region: Region, model: SketchedTheory, left_out: Array | None, first: Values, *others: Values
) -> list[Result]:
    """Join the sketch's own results with those of each test set."""
    values = dict(first)
    if "test" in region.positions:
        for name in first.keys() - {"train_mse"}:
            values[name] = np.stack([one[name] for one in (first, *others)], axis=-1)
    values |= model.fixed_point() | {"dispersion": model.dispersion()}
    values["squared_norm"] = model.squared_norm()
    solved = np.ones(region.wanted.size, bool)
    if left_out is not None:
        values["loo_mse"], solved = model.leave_one_out(left_out)
    reason = (
        "the sketch interpolates some samples, so it has no leave-one-out error, and the workers "
        "lack the memory for the dense theory. Raise gamma, or leave out loo_mse_theory"
    )
    return [Result(region.boxed(values), solved.reshape(region.wanted.shape), reason)]


@dataclass(frozen=True)
class SketchTheory(Solver):
    name = "sketch"
    exact = False
    methods = frozenset({"sketch"})
    quantities = _OF_THE_SKETCH | _ERRORS | {"loo_mse", "misclassification"}
    nests_samples = True
    largest_tile: int = 16384
    in_groups: bool = False  # whether the samples are

    def gives(self, quantity: str) -> bool:
        # A pass in blocks never holds a whole group, and leaving out single rows would flatter.
        return super().gives(quantity) and not (self.in_groups and quantity == "loo_mse")

    def for_groups(self) -> Solver:
        return replace(self, in_groups=True)

    def fallbacks(self) -> tuple[Solver, ...]:
        return (DenseTheory(),)

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        m, d, wanted = request.sketch_width, size.outputs, request.quantities
        if not routines.can_decompose(m):
            return None
        side, cells = m + d + 1, fit_count(axes) * len(axes["n"])
        ridges, features = min(cells, dense_theory.USUAL_NODES), 2 * m * (size.p + ACTIVATION_FLOPS)
        # The passes take so many samples: for the summaries, for leaving out, and for the votes.
        summed = size.T + (size.tested if wanted & _ERRORS else 0)
        repeated = size.T if "loo_mse" in wanted else 0
        voting = size.tested if "misclassification" in wanted else 0
        flops: float = summed * (features + side**2) + (repeated + voting) * (features + 2 * m**2)
        flops += 2 * m * (repeated * ridges * (d + 4) + voting * cells * (d + 1))
        flops += cells * dense_theory.vote_flops(size) if voting else 0
        solving = (12 * m**3 + 2 * m**2 * ridges * (4 * d + 5)) / FLOPS
        batches = _BATCH_COPIES * max(BATCH_ENTRIES, 8 * max(m, STRIP) * d) + _CELL_ENTRIES * cells
        fitting = 7 * side**2 + batches  # both sums, the unpacked one, and what eigh takes
        weights, eigenvectors = 2 * m * size.p, m**2
        further_test_sets = (size.test_sets - 1) * GRAM.held * side**2
        random_votes = dense_theory.vote_entries(size) if voting else 0

        def with_layout(layout: Layout) -> Cost:
            strip = min(layout.tile, STRIP)
            features_and_targets, rotated_features = 2 * strip * side, 3 * strip * m
            passing = size.reading(layout.tile) + weights + features_and_targets
            if repeated or voting:
                passing += rotated_features + batches + random_votes
            blocks = math.ceil((summed + repeated + voting) / layout.tile)
            summing = common.summing_entries(GRAM, side, blocks, passing, layout, budget)
            seconds = flops / FLOPS * layout.slowdown(budget) + solving
            return Cost(
                entries=eigenvectors + further_test_sets + max(summing, fitting),
                share=layout.share,
                seconds=seconds + common.overhead(side, blocks),
                span=solving + common.LATENCY,
                tasks=blocks,
                layout=layout,
            )

        return fastest(map(with_layout, layouts(budget, self.largest_tile)), budget)

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        request, tile = job.request, job.cost.layout.tile
        network = BlockNetwork(
            features=job.regions[0].model,
            seed=request.options.seed,
            tile=tile,
            precision=DOUBLE,
            purpose=_PURPOSE,
            with_ones=True,
        )
        width, wanted, sets = request.sketch_width, request.quantities, context.test_sets
        passes = partial(tall.summaries, context, job, network, GRAM, width)
        summaries = [
            next(passes("test", [rows.start, rows.stop])) if wanted & _ERRORS else None
            for rows in sets
        ]
        totals = passes("train", [0, *(region.T for region in job.regions)])
        for region, total in zip(job.regions, totals, strict=True):
            fit = task("factor-sketch", _fit, width, region, total, allowance=job.whole_worker)
            [model] = context.executor.persist([fit])
            left_out, tested = None, []
            if "loo_mse" in wanted:
                left_out = _left_out_pass(context, job, network, model, region.T)
            for rows, summary in zip(sets, summaries, strict=True):
                wrong = None
                if "misclassification" in wanted:
                    wrong = _voting_pass(context, job, network, model, rows)
                tested.append(Step(_tested, rows.stop - rows.start, model, summary, wrong))
            arguments = region, model, left_out, *tested
            yield ((region,), task("errors", _result, *arguments, allowance=job.whole_worker))
