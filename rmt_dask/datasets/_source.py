"""Where raw samples come from."""

import abc
from typing import Any, Literal

import numpy as np

from ..blocks.parts import Part, Rows
from ..blocks.runner import Runner
from ..numerics.problem import Array

Split = Literal["train", "test"]


def encode(codes: Array, classes: int) -> Array:
    """Two classes become −1 and +1, and more become 0/1 columns."""
    return 2.0 * codes[:, None] - 1 if classes == 2 else np.eye(classes)[codes]


class Source(abc.ABC):
    """Raw samples in one fixed order for each data seed. ``span`` picks positions in that order.

    ``p`` matters only to a source without a dimension of its own.
    """

    dimension: int | None = None
    size: int | None = None
    test_size: int
    outputs: int
    classes: tuple[Any, ...] | None = None
    block_bytes = 0  # of the pieces that it is read in, if it is a Dask array

    @abc.abstractmethod
    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        """The samples as sweeps take them, which may be in their order in storage."""

    def ordered(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return self.rows(split, span, p, seed)

    @abc.abstractmethod
    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        """``rows`` as tasks of at most ``size`` samples."""

    @abc.abstractmethod
    def identity(self, runner: Runner | None) -> dict[str, Any]:
        """JSON that decides the samples. Without a runner it leaves out what is costly."""

    def probes(self, p: int) -> dict[str, list[float]]:
        """Values that identify the user's functions behind the samples of dimension p."""
        return {}

    def trimmed(self, T: int, seed: int | None) -> "Source":
        """A source that gives the same first T samples, and is cheaper to send."""
        return self


class TrainingOnly(Source):
    """A source whose test set is a stretch of another's training set."""

    def __init__(self, source: Source, size: int, test: slice) -> None:
        self._source, self._start = source, {"train": 0, "test": test.start}
        self.size, self.test_size = size, test.stop - test.start
        self.dimension, self.outputs = source.dimension, source.outputs
        self.classes, self.block_bytes = source.classes, source.block_bytes

    def _span(self, split: Split, span: slice) -> slice:
        return slice(span.start + self._start[split], span.stop + self._start[split])

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return self._source.rows("train", self._span(split, span), p, seed)

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        return self._source.parts("train", self._span(split, span), p, seed, size)

    def identity(self, runner: Runner | None) -> dict[str, Any]:
        return self._source.identity(runner) | {"test_from": self._start["test"]}
