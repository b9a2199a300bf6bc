"""Sources that show another source's samples: some of them, none, or with their columns changed."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.tokenize import tokenize

from ...linalg.arrays import Array, Rows
from ..data import Data, Recipe
from ..source import Dependence, Part, Source, Split


class _View(Source):
    def __init__(self, source: Source) -> None:
        self._source = source
        self.size, self.test_size = source.size, source.test_size
        self.dimension, self.outputs = source.dimension, source.outputs
        self.classes, self.block_bytes = source.classes, source.block_bytes
        self.largest_group, self.is_encoded = source.largest_group, source.is_encoded
        self.is_kernel, self.has_copies = source.is_kernel, source.has_copies

    @property
    def dependence(self) -> Dependence | None:
        return self._source.dependence

    @property
    def may_repeat(self) -> bool:
        return self._source.may_repeat

    def groups(self, span: slice, seed: int | None) -> Array | None:
        return self._source.groups(span, seed)

    def chunks(self) -> dict[Hashable, Delayed]:
        return self._source.chunks()

    def stored_bytes(self) -> int:
        return self._source.stored_bytes()

    def bytes_in_memory(self) -> int:
        return self._source.bytes_in_memory()

    def digests(self) -> dict[str, Delayed]:
        return self._source.digests()

    def probes(self, p: int) -> dict[str, list[float]]:
        return self._source.probes(p)

    def parameters(self) -> dict[str, bool]:
        return {
            key: given for key, given in self._source.parameters().items() if key != "test_size"
        }

    def with_parameters(self, values: Mapping[str, Any]) -> Source:
        other = copy.copy(self)
        other._source = self._source.with_parameters(values)
        other.outputs = other._source.outputs
        return other


class TrainingOnly(_View):
    """A source whose test set is a stretch of another's training set."""

    def __init__(self, source: Source, size: int, test: slice) -> None:
        super().__init__(source)
        self._start = {"train": 0, "test": test.start}
        self.size, self.test_size = size, test.stop - test.start

    def _span(self, split: Split, span: slice) -> slice:
        return slice(span.start + self._start[split], span.stop + self._start[split])

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return self._source.rows("train", self._span(split, span), p, seed)

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        return self._source.parts("train", self._span(split, span), p, seed, size)

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        return self._source.identity(digests) | {"test_from": self._start["test"]}

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> Source:
        test = self._span("test", slice(0, self.test_size))
        return TrainingOnly(self._source.trimmed(max(T, test.stop), seeds), T, test)


class _Empty(Source):
    """For a sweep that needs no samples, so that it is planned and run like any other."""

    test_size, outputs = 0, 1

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return np.empty((0, p)), np.empty((0, 1))

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        return [Part(0, partial(self.rows, split, span, p, seed))]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        return {}


NO_SAMPLES = Data(Recipe("no samples", _Empty(), preprocess="none", reduce="random", seed=None))


def _read_changed(
    change: Callable[[Array], Array], read: Callable[..., Rows], *chunks: Any
) -> Rows:
    X, Y = read(*chunks)
    return change(X), Y


class Transformed(_View):
    """A source whose inputs pass through ``change``, which ``name`` identifies given the source."""

    def __init__(self, source: Source, name: str, change: Callable[[Array], Array]) -> None:
        super().__init__(source)
        self._name, self._change = name, change

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return _read_changed(self._change, self._source.rows, split, span, p, seed)

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        parts = self._source.parts(split, span, p, seed, size)
        return [one._replace(read=partial(_read_changed, self._change, one.read)) for one in parts]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        return self._source.identity(digests) | {"transform": self._name}

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> Source:
        return Transformed(self._source.trimmed(T, seeds), self._name, self._change)

    def __dask_tokenize__(self) -> str:
        return tokenize(self._source, self._name)
