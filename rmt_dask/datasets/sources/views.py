"""Sources that show another source's samples: some of them, none, or with their columns changed."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.tokenize import tokenize

from ...linalg.arrays import Array, Rows
from ..data import Data
from ..source import Dependence, Part, Source, Split
from ..specification import DataSpecification


def _read_changed(
    change: Callable[[Array], Array], read: Callable[..., Rows], *chunks: Any
) -> Rows:
    X, Y = read(*chunks)
    return change(X), Y


class _View(Source):
    """Another source's samples, which ``training_only`` cuts anew and ``transformed`` changes."""

    def __init__(
        self,
        source: Source,
        *,
        test_from: int | None = None,
        change: Callable[[Array], Array] | None = None,
        change_name: str | None = None,
    ) -> None:
        self._source, self._test_from = source, test_from
        self._change, self._change_name = change, change_name
        self.size, self.test_size = source.size, source.test_size
        self.dimension, self.outputs = source.dimension, source.outputs
        self.classes, self.block_bytes = source.classes, source.block_bytes
        self.largest_group, self.is_encoded = source.largest_group, source.is_encoded
        self.is_kernel, self.has_copies = source.is_kernel, source.has_copies

    def _place(self, split: Split, span: slice) -> tuple[Split, slice]:
        """Return where the other source has these samples."""
        if split == "train" or self._test_from is None:
            return split, span
        return "train", slice(span.start + self._test_from, span.stop + self._test_from)

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        X, Y = self._source.rows(*self._place(split, span), p, seed)
        return X if self._change is None else self._change(X), Y

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        parts = self._source.parts(*self._place(split, span), p, seed, size)
        if self._change is None:
            return parts
        return [one._replace(read=partial(_read_changed, self._change, one.read)) for one in parts]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        own = {"test_from": self._test_from, "transform": self._change_name}
        given = {key: value for key, value in own.items() if value is not None}
        return self._source.identity(digests) | given

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> Source:
        light = copy.copy(self)
        if self._test_from is None:
            light._source = self._source.trimmed(T, seeds)
        else:
            light._source = self._source.trimmed(max(T, self._test_from + self.test_size), seeds)
            light.size = T
        return light

    def __dask_tokenize__(self) -> str:
        return tokenize(self._source, self._test_from, self._change_name, self.size, self.test_size)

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
        parameters = self._source.parameters()
        return {key: is_set for key, is_set in parameters.items() if key != "test_size"}

    def with_parameters(self, values: Mapping[str, Any]) -> Source:
        other = copy.copy(self)
        other._source = self._source.with_parameters(values)
        other.outputs = other._source.outputs
        return other


def training_only(source: Source, size: int, test: slice) -> Source:
    """Train on the first ``size`` training samples, and test on those at ``test``."""
    view = _View(source, test_from=test.start)
    view.size, view.test_size = size, test.stop - test.start
    return view


def transformed(source: Source, name: str, change: Callable[[Array], Array]) -> Source:
    """Pass the inputs through ``change``. With the source, ``name`` must identify that function."""
    return _View(source, change=change, change_name=name)


class _Empty(Source):
    """A sweep that needs no samples has this source, so that it is planned like any other."""

    test_size, outputs = 0, 1

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        return np.empty((0, p)), np.empty((0, 1))

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        return [Part(0, partial(self.rows, split, span, p, seed))]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        return {}


NO_SAMPLES = Data(
    DataSpecification("no samples", _Empty(), preprocess="none", reduce="random", seed=None)
)
