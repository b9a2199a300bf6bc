"""Simulation for n up to T: FᵀF is summed over blocks of samples, and every task has all of W."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from ...datasets import preprocessing
from ...datasets.preprocessing import Moments
from ...datasets.source import Split
from ...execution.graph import Step, task
from ...linalg.arrays import Array, Rows, added, on_device, predict, spans
from ...linalg.devices.base import Device
from ...linalg.precision import Precision
from ...models.features import FeatureMap, Scratch, rounded
from ...models.scoring import Score, Totals
from ...readouts.gram import Summary
from ..base import Job, Region, Solved
from ..context import Block, Context, numbered
from ..cost import ACTIVATION_FLOPS, Size
from . import common
from .common import STRIP, BlockwiseSimulation

_STAGE_RATIO = 4  # each stage repeats both passes


@dataclass(frozen=True, kw_only=True)
class BlockNetwork:
    """A task draws this network for itself, and works through its block a strip at a time."""

    features: FeatureMap
    seed: int
    tile: int
    precision: Precision
    device: Device | None = None
    purpose: int = 0
    with_ones: bool = False  # whether a column of ones follows Y, for the sums of the others

    @classmethod
    def of(cls, job: Job, precision: Precision) -> "BlockNetwork":
        """Return the network that a job simulates."""
        first, tile = job.regions[0], job.cost.layout.tile
        device = job.request.device
        return cls(
            features=first.model, seed=first.seed, tile=tile, precision=precision, device=device
        )

    def placed(self, rows: Rows) -> Rows:
        return on_device(self.device, rows[0]), on_device(self.device, rows[1])

    def strips(self, rows: Rows, n: int, length: int) -> Iterator[Rows]:
        """Yield [F, Y] and Y for strips of the samples. Each [F, Y] overwrites the last."""
        (X, Y), d = self.placed(rows), rows[1].shape[1]
        layer = self.features.draw(self.seed, slice(0, n), X, purpose=self.purpose)
        samples, room = self.features.samples(X, self.precision), Scratch(self.precision, like=X)
        for strip in spans(0, len(X), min(self.tile, length)):
            both = room.matrix(len(Y[strip]), n + d + self.with_ones)
            layer(samples[strip], out=both[:, :n])
            rounded(Y[strip], self.precision, out=both[:, n : n + d])
            both[:, n + d :] = 1
            yield both, Y[strip]

    def summarise(self, summary: Summary, n: int, rows: Rows) -> Array:
        """Summarise the matrix [F, Y]. The leading blocks serve the narrower networks."""
        return summary.of(both for both, _ in self.strips(rows, n, summary.rows))

    def totals(self, score: Score, first: int, rows: Rows, *solutions: Array) -> Totals:
        """Score the coefficients of ascending widths, on the samples from row ``first`` on."""
        found = Totals()
        with self.precision.overflow_unheard():
            for F, Y in self.strips(rows, len(solutions[-1]), STRIP):
                each = [predict(F[:, : len(beta)], beta) for beta in solutions]
                found = added(found, score.totals(np.concatenate(each, axis=1), Y, first))
                first += len(Y)
        return found


_Summed = tuple[Array, Moments]  # the targets' moments spare the constant model a pass of its own


def _summarise(network: BlockNetwork, summary: Summary, n: int, rows: Rows) -> _Summed:
    return network.summarise(summary, n, rows), preprocessing.target_moments(rows)


def _merge(summary: Summary, a: _Summed, b: _Summed) -> _Summed:
    return summary.merge(a[0], b[0]), preprocessing.merge(a[1], b[1])


def even_blocks(context: Context, job: Job, split: Split, span: slice) -> list[Block]:
    """Return some samples, cut so that all lanes end together."""
    size = common.block_length(span.stop - span.start, job)
    return context.blocks(split, size, job.allowance, span)


def summaries(
    context: Context,
    job: Job,
    network: BlockNetwork,
    summary: Summary,
    n: int,
    split: Split,
    edges: Sequence[int],
) -> Iterator[Delayed]:
    """Make the first pass, from the first of the ascending ``edges`` to each of the others."""
    merge, total = partial(_merge, summary), None
    for summed, size in itertools.pairwise(edges):
        blocks = even_blocks(context, job, split, slice(summed, size))
        total = context.map_reduce(
            f"feature-{summary.name}",
            [Step(_summarise, network, summary, n, block.rows) for block in blocks],
            merge,
            job.allowance,
            merge_name=f"sum-{summary.name}",
            start=total,
        )
        if split == "train" and size == context.T:
            [context.train_targets] = context.executor.persist([task("targets", getitem, total, 1)])
        yield task("summary", getitem, total, 0)


class TallSimulation(BlockwiseSimulation):
    name = "blockwise-tall"
    nests_samples = True

    def _sides(self, size: Size, widths: Array) -> tuple[int, int] | None:
        return (int(widths[-1]) + size.outputs, size.T) if widths[-1] <= size.T else None

    def _entries(self, size: Size, side: int, columns: int, tile: int) -> tuple[float, float]:
        strip = min(tile, self.summary.rows)
        copies = 2 + self.summary.block_copies  # [F, Y], and XWᵀ if that must be finer
        features = copies * strip * side
        weights = 2 * side * size.p
        predictions = 3 * strip * columns
        return 0, size.reading(tile) + features + weights + predictions

    def _flops(self, size: Size, widths: Array, solutions: int) -> float:
        widest = [float(widths[s.stop - 1]) for s in common.stages(widths, _STAGE_RATIO)]
        features = 2 * sum(widest) * (size.T + size.tested) * (size.p + ACTIVATION_FLOPS)
        summing = self.summary.work * size.T * sum(n * n for n in widest)
        return features + summing + 2 * size.tested * float(widths.sum()) * solutions

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        first, source = job.regions[0], context.data_spec.source
        precision = self.summary.precision
        network = BlockNetwork.of(job, precision)
        widths = first.axes["n"]
        for stage in common.stages(widths, _STAGE_RATIO):
            widest, sizes = int(widths[stage.stop - 1]), [region.T for region in job.regions]
            totals = summaries(context, job, network, self.summary, widest, "train", [0, *sizes])
            for region, total in zip(job.regions, totals, strict=True):
                for batch in common.batches(stage, job, source.outputs):
                    part = region.widths(batch)
                    fits = self._fits(context, job, part, total)
                    tested = self._tested(context, job, network, fits)
                    arguments = precision, part, region.T, tested, *fits
                    yield ((part,), task("errors", common.result, *arguments))

    def _fits(self, context: Context, job: Job, region: Region, total: Delayed) -> list[Delayed]:
        """Start one factorisation of the summary for each width, which serves all γ."""
        fit, T, outputs = self.summary.tall_fit, region.T, context.data_spec.source.outputs
        tasks = []
        for n, gammas in zip(region.axes["n"].tolist(), region.gammas.T, strict=True):
            arguments = total, gammas * T, n, outputs, T, region.durations
            tasks.append(task("solve-ridge", fit, *arguments, allowance=job.whole_worker))
        return context.executor.persist(tasks)

    def _tested(
        self, context: Context, job: Job, network: BlockNetwork, fits: Sequence[Delayed]
    ) -> Step:
        """Make the second pass, over the test set."""
        allowance, tile = job.allowance, job.cost.layout.tile
        score = job.request.score(context.targets(tile, allowance))
        solutions = [Step(getattr, fit, "solutions") for fit in fits]
        steps = [
            Step(network.totals, score, first, block.rows, *solutions)
            for first, block in numbered(context.blocks("test", tile, allowance))
        ]
        totals = context.map_reduce("predict", steps, added, allowance, merge_name="sum-losses")
        return Step(score.means, totals, context.data_spec.source.test_size)
