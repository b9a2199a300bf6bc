"""Where raw samples come from."""

import abc
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.tokenize import tokenize

from ..linalg.arrays import Array, Rows, spans

Split = Literal["train", "test"]
Dependence = Literal["groups", "order"]


class Part(NamedTuple):
    """``read`` makes ``size`` samples from the source's chunks that ``chunks`` names."""

    size: int
    read: Callable[..., Rows]
    chunks: tuple[Hashable, ...] = ()
    sparse: bool = False  # whether most of the chunks' samples are in no part


def encode(codes: Array, classes: int) -> Array:
    """Encode two classes as −1 and +1, and more as 0/1 columns."""
    return 2.0 * codes[:, None] - 1 if classes == 2 else np.eye(classes)[codes]


class Source(abc.ABC):
    """A source gives raw samples, in one fixed order for each data seed.

    ``span`` picks positions in that order. ``p`` matters only to a source without a dimension.
    """

    dimension: int | None = None
    size: int | None = None
    test_size: int
    tests: Mapping[str, int] = {}  # the sizes of any named test sets, which follow each other
    outputs: int
    classes: tuple[Any, ...] | None = None
    is_encoded = False  # whether it is a table whose 0/1 columns keep their scale
    is_kernel = False  # whether each sample is a position in a kernel matrix, and its row there
    is_series = False  # whether the samples are the steps of one run in time
    has_copies = False  # whether copies of its rows have a say in its split, or in its groups
    largest_group = 0  # of the samples, if they are in groups
    block_bytes = 0  # of the pieces that it is read in, if it is a Dask array

    @abc.abstractmethod
    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        """Return the samples for a sweep, which may keep their order in storage."""

    def training_span(self, T: int) -> slice:
        """Return the positions of T training samples."""
        return slice(0, T)

    def ordered(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        """Return the samples of ``rows`` in the seed's order."""
        return self.rows(split, span, p, seed)

    @property
    def longest_test(self) -> int:
        """Count the samples of the longest named test set, or else of the only one."""
        return max(self.tests.values(), default=self.test_size)

    def test_order(self, seed: int | None) -> Array:
        """Return the position in ``rows`` of each of the ``ordered`` test samples."""
        return np.arange(self.test_size)

    def raw_inputs(self, split: Split, span: slice, p: int, seed: int | None) -> Any:
        """Return the inputs of ``ordered`` as a frame, or None unless they had to be encoded."""
        return None

    @property
    def dependence(self) -> Dependence | None:
        """Return what the user said of how the samples depend on each other."""
        return None

    @property
    def may_repeat(self) -> bool:
        """Tell whether rows could be copies of each other, of which the user has said nothing."""
        is_table = self.size is not None and not self.is_series
        return is_table and self.dependence is None

    def labels(self, split: Split, span: slice, seed: int | None) -> Array | None:
        """Return each sample's group or rank in time, as ``ordered`` has them."""
        return None

    def groups(self, span: slice, seed: int | None) -> Array | None:
        """Return each training sample's group, as ``rows`` and ``parts`` have them."""
        return None

    def for_seeds(self, seeds: Sequence[int | None]) -> "Source":
        """Return a source that has only as many training samples as each of these seeds has."""
        return self

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        """Cut the samples of ``rows`` into parts of at most ``size`` samples, for tasks to read."""
        return [
            Part(some.stop - some.start, partial(self.rows, split, some, p, seed))
            for some in spans(span.start, span.stop, size)
        ]

    def chunks(self) -> dict[Hashable, Delayed]:
        """Return the stored arrays that parts are read from, by name."""
        return {}

    def stored_bytes(self) -> int:
        """Return the size of all ``chunks`` together."""
        return 0

    def bytes_in_memory(self) -> int:
        """Return how many bytes of samples the source itself holds."""
        return 0

    def extremes(self, span: slice, seed: int | None) -> tuple[Array, Array] | None:
        """Return each column's least and greatest training value, if they are a user's floats."""
        return None

    def digests(self) -> dict[str, Delayed]:
        """Return the tasks whose results ``identity`` needs."""
        return {}

    @abc.abstractmethod
    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        """Return JSON that decides the samples, as far as the computed ``digests`` are given."""

    def probes(self, p: int) -> dict[str, list[float]]:
        """Return values that identify the functions behind the samples of dimension p."""
        return {}

    def parameters(self) -> dict[str, bool]:
        """Name the numbers that a sweep may vary, and tell whether the user has set each."""
        return {}

    def with_parameters(self, values: Mapping[str, Any]) -> "Source":
        """Return a source with these values of some of its ``parameters``."""
        return self

    def targets_at(
        self, each: Sequence[Mapping[str, Any]], split: Split, span: slice, p: int, seed: int | None
    ) -> list[Array]:
        """Return the targets of ``rows`` for each set of parameters that change no input."""
        return [self.with_parameters(values).rows(split, span, p, seed)[1] for values in each]

    def described(self) -> dict[str, Any]:
        """Return the arguments that a description shows, beside the sizes."""
        return {}

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> "Source":
        """Return a source that is cheaper to send, with the same first T samples of each seed."""
        return self

    def __dask_tokenize__(self) -> str:
        return tokenize(type(self).__name__, vars(self))
