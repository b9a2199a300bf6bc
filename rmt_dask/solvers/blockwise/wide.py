"""Simulation for n above T: FFᵀ is summed over blocks of features, and every task has all of X."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ...execution.graph import Step, task, tree
from ...linalg.arrays import Array, Rows, added, beside, joined, predict, spans
from ...models.features import Layer, Scratch
from ...models.problem import Targets
from ...models.scoring import Score, Totals
from ...readouts.gram import Fit, Summary
from ..base import Job, Region, Request, Result, Solved
from ..context import Block, Context
from ..cost import ACTIVATION_FLOPS, Size
from . import common
from .common import STRIP, BlockwiseSimulation
from .tall import BlockNetwork

_STAGE_RATIO = 2  # each stage repeats only the pass that predicts
_TEST_TILES = 8  # of test samples that one such pass takes
_LEAST_TEST_ROWS = 512  # whose features are made at a time


def _layers(network: BlockNetwork, neurons: slice, length: int, X: Array) -> Iterator[Layer]:
    """Draw some of the network's neurons, a strip of at most ``length`` at a time."""
    strips = spans(neurons.start, neurons.stop, min(network.tile, length))
    return network.features.layers(network.seed, strips, X)


def _summarise(network: BlockNetwork, summary: Summary, neurons: slice, train: Rows) -> Array:
    """Return these neurons' part of the summary of Fᵀ."""
    X, _ = network.placed(train)
    samples, room = (
        network.features.samples(X, network.precision),
        Scratch(network.precision, like=X),
    )
    layers = _layers(network, neurons, summary.rows, X)
    return summary.of(room.features(layer, samples).T for layer in layers)


def _predict(
    network: BlockNetwork, neurons: slice, absent: int, train: Rows, test: Rows, *fits: Fit
) -> Array:
    """Return these neurons' part of F̂Fᵀα for each fit.

    The first ``absent`` fits are too narrow to contain these neurons, so their part is zero.
    """
    duals = np.concatenate([fit.solutions for fit in fits[absent:]], axis=1)
    (X, _), (X_test, _) = network.placed(train), network.placed(test)
    total = np.zeros((len(X_test), len(fits) * len(fits[0].residuals), duals.shape[2]), like=X)
    present, room = total[:, -duals.shape[1] :], Scratch(network.precision, like=X)
    samples, tested = (network.features.samples(A, network.precision) for A in (X, X_test))
    with network.precision.overflow_unheard():
        for layer in _layers(network, neurons, STRIP, X):
            beta = predict(room.features(layer, samples).T, duals)
            for rows in spans(0, len(total), max(len(duals), _LEAST_TEST_ROWS)):
                present[rows] += predict(room.features(layer, tested[rows]), beta)
    return total


def _fit(
    summary: Summary, durations: Array | None, penalties: Array, n: int, total: Array, train: Rows
) -> Fit:
    return summary.wide_fit(total, beside(total, train[1]), penalties, n, durations)


def _score(score: Score, first: int, predictions: Array, test: Rows) -> Totals:
    return score.totals(predictions, beside(predictions, test[1]), first)


def _in_one_piece(context: Context, job: Job, blocks: Sequence[Block]) -> Delayed:
    pieces = (block.task(job.allowance) for block in blocks)
    return context.read_through(task("join-samples", joined, *pieces))


def _neuron_blocks(start: int, stop: int, job: Job) -> list[slice]:
    return spans(int(start), int(stop), common.block_length(int(stop - start) or 1, job))


class WideSimulation(BlockwiseSimulation):
    name = "blockwise-wide"

    def _sides(self, size: Size, widths: Array) -> tuple[int, int] | None:
        return (size.T, int(widths[-1])) if widths[0] > size.T else None

    def _entries(self, size: Size, side: int, columns: int, tile: int) -> tuple[float, float]:
        strip = min(tile, self.summary.rows)
        tested = min(size.tested, _TEST_TILES * tile)
        samples = (size.T + tested) * (size.p + size.outputs)
        copies = 2 + self.summary.block_copies  # the features, and XWᵀ if that must be finer
        features = copies * strip * max(size.T, _LEAST_TEST_ROWS)
        weights = 2 * strip * size.p
        predictions = 4 * tested * columns
        reading = size.reading(min(tile, max(size.T, tested)))
        return 2 * samples, samples + features + weights + predictions + reading

    def _flops(self, size: Size, widths: Array, solutions: int) -> float:
        per_sample, n = 2 * (size.p + ACTIVATION_FLOPS), float(widths[-1])
        summing = n * size.T * (per_sample + self.summary.work * size.T)
        passes = sum(float(widths[s.stop - 1]) for s in common.stages(widths, _STAGE_RATIO))
        products = 2 * float(widths.sum()) * solutions
        return summing + (size.T + size.tested) * (passes * per_sample + products)

    # These three are what depends on the loss.
    def _fitter(self, job: Job, targets: Targets) -> Callable[..., Any]:
        return partial(_fit, self.summary, job.regions[0].durations)

    def _scorer(self, request: Request, targets: Targets) -> Score:
        return request.score(targets)

    def _concluder(self, region: Region) -> Callable[..., list[Result]]:
        return partial(common.result, self.summary.precision, region, region.T)

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        [region], executor, tile = job.regions, context.executor, job.cost.layout.tile
        precision, widths = self.summary.precision, region.axes["n"]
        network = BlockNetwork.of(job, precision)
        blocks = context.blocks("train", tile, job.allowance)
        [train] = executor.persist([_in_one_piece(context, job, blocks)])
        fits = self._fits(context, job, network, train)
        source = context.data_spec.source
        for stage in common.stages(widths, _STAGE_RATIO):
            for batch in common.batches(stage, job, source.outputs):
                part, some = region.widths(batch), [next(fits) for _ in widths[batch]]
                tested = self._tested(context, job, network, widths[batch], train, some)
                yield ((part,), task("errors", self._concluder(part), tested, *some))

    def _fits(
        self, context: Context, job: Job, network: BlockNetwork, train: Delayed
    ) -> Iterator[Delayed]:
        """Make the first pass. Each width adds its further neurons to the last one's summary."""
        [region], summary, allowance = job.regions, self.summary, job.allowance
        fitter = self._fitter(job, context.targets(network.tile, allowance))
        total, summed = None, 0
        for n, penalties in zip(region.axes["n"].tolist(), region.gammas.T * region.T, strict=True):
            blocks = _neuron_blocks(summed, n, job)
            total = context.executor.map_reduce(
                f"feature-{summary.name}",
                [Step(_summarise, network, summary, neurons, train) for neurons in blocks],
                summary.merge,
                allowance,
                merge_name=f"sum-{summary.name}",
                start=total,
            )
            summed = n
            fit = task(
                "solve-ridge", fitter, penalties, n, total, train, allowance=job.whole_worker
            )
            yield from context.executor.persist([fit])

    def _tested(
        self,
        context: Context,
        job: Job,
        network: BlockNetwork,
        widths: Array,
        train: Delayed,
        fits: Sequence[Delayed],
    ) -> Step:
        """Make the second pass, once for each piece of the test set that a worker can hold."""
        executor, allowance, tile = context.executor, job.allowance, job.cost.layout.tile
        blocks = context.blocks("test", tile, allowance)
        score = self._scorer(job.request, context.targets(tile, allowance))
        losses: list[Delayed] = []
        for piece in spans(0, len(blocks), _TEST_TILES):
            if losses:  # or the pieces of several stages and jobs would all be in memory
                executor.wait(losses[-1])
            [test] = executor.persist([_in_one_piece(context, job, blocks[piece])])
            steps = (
                Step(_predict, network, neurons, absent, train, test, *fits)
                for absent, (start, stop) in enumerate(itertools.pairwise([0, *widths]))
                for neurons in _neuron_blocks(start, stop, job)
            )
            predictions = executor.map_reduce(
                "predict", steps, np.add, allowance, merge_name="sum-predictions"
            )
            first = sum(block.size for block in blocks[: piece.start])
            part = task("score", _score, score, first, predictions, test, allowance=allowance)
            losses += executor.persist([part])
        [totals] = executor.persist([tree("sum-losses", added, losses, allowance)])
        return Step(score.means, totals, context.data_spec.source.test_size)
