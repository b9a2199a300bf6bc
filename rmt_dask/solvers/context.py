"""What a solver works with: an executor, and the job's samples as inputs of tasks."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from dask.delayed import Delayed

from ..datasets import preprocessing
from ..datasets.preprocessing import Moments, Transform
from ..datasets.source import Part, Split
from ..datasets.specification import DataSpecification
from ..execution import graph
from ..execution.allowance import Allowance
from ..execution.executor import Executor
from ..execution.graph import Step, task
from ..execution.resources import Budget
from ..linalg.arrays import Array, Rows, consecutive, joined
from ..models.problem import Targets


class Block(NamedTuple):
    """A block is so many samples, which a task reads for itself when it takes ``rows``."""

    size: int
    rows: Step

    def task(self, allowance: Allowance) -> Delayed:
        """Return the samples as a result of their own, for many tasks to use."""
        return task("preprocess", joined, self.rows, allowance=allowance, queued=True)


_Samples = TypeVar("_Samples", Part, Block)


def _with_projection(transform: Transform, projection: Array | None) -> Transform:
    return transform._replace(projection=projection)


def _as_argument(transform: Transform) -> Step:
    """Make a transform an argument of tasks. Its projection can be large, so is sent once."""
    matrix = transform.projection
    projection = None if matrix is None else graph.array("projection", matrix)
    return Step(_with_projection, _with_projection(transform, None), projection)


def _preprocessed(transform: Transform, rows: Rows) -> Rows:
    return transform.for_reading(rows)


def numbered(blocks: Sequence[Block]) -> list[tuple[int, Block]]:
    """Pair consecutive blocks with the numbers of their first rows."""
    places = consecutive(block.size for block in blocks)
    return [(rows.start, block) for rows, block in zip(places, blocks, strict=True)]


def packed(parts: Sequence[_Samples], size: int) -> Iterator[list[_Samples]]:
    """Yield consecutive parts, up to ``size`` samples at a time."""
    pack: list[_Samples] = []
    room = size
    for part in parts:
        if pack and part.size > room:
            yield pack
            pack, room = [], size
        pack.append(part)
        room -= part.size
    yield pack


@dataclass(kw_only=True)
class Context:
    """A context lets the jobs at one data seed, p and T share what comes of the samples."""

    executor: Executor
    data_spec: DataSpecification
    p: int
    T: int
    chunks: Mapping[Hashable, Delayed]  # the source's
    budget: Budget
    train_targets: Delayed | None = None  # their moments after preprocessing, if a pass took them
    _problem: Delayed | None = None
    _transforms: Mapping[Split, Step] | None = None  # once the preprocessing is fitted
    _targets: Targets | None = None

    @property
    def is_large(self) -> bool:
        """Tell whether the chunks are too many for the workers to hold."""
        return self.data_spec.source.stored_bytes() > self.budget.for_samples * self.budget.workers

    @property
    def test_sets(self) -> list[slice]:
        """Return the rows of each named test set, or else those of the only one."""
        source = self.data_spec.source
        return consecutive(source.tests.values()) or [slice(0, source.test_size)]

    def map_reduce(
        self,
        name: str,
        steps: Sequence[Step],
        merge: Callable[[Any, Any], Any],
        allowance: Allowance,
        **options: Any,
    ) -> Delayed:
        """Make one pass over the samples, with the ``options`` of ``Executor.map_reduce``.

        Dask's own order may load every chunk of a graph before it frees one. So of large data it
        sees only two portions at a time, which together fit the workers.
        """
        if self.is_large:
            share = self.budget.for_samples / self.data_spec.source.stored_bytes() / 2
            options["per_worker"] = share * len(steps)
        return self.read_through(self.executor.map_reduce(name, steps, merge, allowance, **options))

    def read_through(self, reader: Delayed) -> Delayed:
        """Let a task that reads large data end, and keep its result, before another is submitted.

        Dask keeps a chunk for as long as any submitted task needs it. With two passes pending, the
        first would leave all the data in memory for the second.
        """
        if self.is_large:
            [reader] = self.executor.persist([reader])
            self.executor.wait(reader)
        return reader

    def _read(self, part: Part) -> Step | Delayed:
        chunks = [self.chunks[name] for name in part.chunks]
        if part.sparse:  # a task of its own, or one block could need a great many chunks at once
            return task("select-samples", part.read, *chunks, queued=True)
        return Step(part.read, *chunks)

    def raw_blocks(self, split: Split, size: int, span: slice | None = None) -> list[Block]:
        """Return the samples before preprocessing, in blocks of at most ``size``."""
        span = span or dict(self.data_spec.spans(self.T))[split]
        parts = self.data_spec.source.parts(split, span, self.p, self.data_spec.seed, size)
        return [
            Block(sum(part.size for part in pack), Step(joined, *map(self._read, pack)))
            for pack in packed(parts, size)
        ]

    def problem(self, allowance: Allowance) -> Delayed:
        """Return the task that gives all the preprocessed samples in one piece."""
        if self._problem is None:
            sides = (
                self.raw_blocks(split, s.stop)[0].rows for split, s in self.data_spec.spans(self.T)
            )
            prepare = task(
                "prepare",
                self.data_spec.preparation(self.p, self.T),
                *sides,
                allowance=replace(allowance, needs=0),  # later jobs may be for smaller workers
                queued=True,
            )
            self._problem = self.read_through(prepare)
        return self._problem

    def moments(
        self, split: Split, full: bool, after: Transform | None, size: int, allowance: Allowance
    ) -> Moments:
        """Make one pass over the samples, and wait for it. See ``preprocessing.moments``."""
        transform = after and _as_argument(after)
        blocks = self.raw_blocks(split, size)
        return self._merged(blocks, allowance, preprocessing.moments, full, transform)

    def target_moments(
        self, split: Split, size: int, allowance: Allowance, span: slice | None = None
    ) -> Moments:
        """Return the moments of the targets alone, from an earlier pass if there was one."""
        if split == "train" and self.train_targets is not None and self._targets:
            with suppress(Exception):  # that pass may have failed for a reason of its own
                seen: Moments = self.executor.compute([self.train_targets])[0]
                offset = self._targets.offset
                return seen._replace(target_mean=seen.target_mean + offset)
        return self._merged(
            self.raw_blocks(split, size, span), allowance, preprocessing.target_moments
        )

    def _merged(self, blocks: Sequence[Block], allowance: Allowance, *call: Any) -> Moments:
        steps = [Step(*call, block.rows) for block in blocks]
        total = self.map_reduce("moments", steps, preprocessing.merge, allowance)
        merged: Moments = self.executor.compute([total])[0]
        return merged

    def targets(self, size: int, allowance: Allowance) -> Targets:
        """Return how the targets are prepared. The first call fits the preprocessing.

        It reads the samples in blocks of ``size`` for that.
        """
        if self._targets is None:
            preparation = self.data_spec.preparation(self.p)
            train, test = preparation.fit(
                lambda split, full, after: self.moments(split, full, after, size, allowance)
            )
            self._transforms = {"train": _as_argument(train), "test": _as_argument(test)}
            self._targets = preparation.targets(self.data_spec.source.outputs, train)
        return self._targets

    def blocks(
        self, split: Split, size: int, allowance: Allowance, span: slice | None = None
    ) -> list[Block]:
        """Return the preprocessed samples, in blocks of at most ``size``."""
        self.targets(size, allowance)
        assert self._transforms is not None
        transform = self._transforms[split]
        return [
            Block(block.size, Step(_preprocessed, transform, block.rows))
            for block in self.raw_blocks(split, size, span)
        ]
