"""A finite set of samples, in a NumPy or a Dask array."""

import copy
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from dask.tokenize import tokenize

from ... import checks
from ...linalg.arrays import Array, Rows, consecutive
from .. import dependence
from ..source import Dependence, Part, Source, Split, encode
from . import hashing
from .sampling import Sampling, test_count
from .selection import largest_block_bytes, loaded, select_rows, take_marked

_SPLITS: tuple[Split, ...] = ("train", "test")
_CHUNK_BYTES = 8 * 10**6  # Dask warns about a message above 10 MB
_WORTH_TRIMMING = 0.75  # share of the samples in use, below which only those are sent


class Side(NamedTuple):
    """Samples and their targets: (rows, d) numbers, or class codes with −1 for rows to skip."""

    X: Any
    y: Array


def suffix_of(test: str) -> str:
    """Return what follows "X" or "y" in the name of a named test set's array."""
    return f" of tests[{test!r}]"


def _edges(side: Side) -> Array:
    """Return the first row of each chunk, and the end. A Dask array keeps its own chunks."""
    if isinstance(side.X, da.Array):
        return np.cumsum([0, *side.X.chunks[0]])
    rows = max(_CHUNK_BYTES // max(side.X[0].nbytes, side.y[0].nbytes), 1)
    return np.append(np.arange(0, len(side.y), rows), len(side.y))


class Table(Source):
    """A table holds finitely many samples. Without a ``test`` side, the last are tested on.

    ``tests`` has the names and the lengths of any test sets that make up that side. Their samples
    keep their order.
    """

    _trimmed_to: tuple[int, tuple[int | None, ...]] | None = None
    _sampling = Sampling()
    _test_rows: Mapping[str, slice] = {}  # that each named test set has in the test side
    _rearranged: str | None = None  # a token of the training order, if that is not the seed's own

    def __init__(
        self,
        train: Side,
        test: Side | None,
        classes: tuple[Any, ...] | None,
        test_size: object,
        *,
        balance: bool = False,
        sampling: Sampling = _sampling,
        seed: int | None = None,
        tests: Mapping[str, int] | None = None,
    ) -> None:
        self._sides = {"train": train, "test": test or train}
        self._own_test, self._balance, self.classes = test is not None, balance, classes
        self._orders: dict[int | None, dict[str, Array]] = {}
        self._hashes: dict[str, Any] = {}
        self.dimension, self.outputs = train.X.shape[1], self._encode(train.y[:0]).shape[1]
        self._sampling, order = sampling, sampling.order(train.y, balance, seed, 0)
        if sampling.groups is not None:
            self.largest_group = int(np.bincount(sampling.groups).max())
        if test is None:
            count = test_count(0.25 if test_size is None else test_size, len(order), spare=1)
            self.test_size = len(sampling.cut(order, count, at_least=False)[1])
        elif tests:
            self._test_rows = dict(zip(tests, consecutive(tests.values()), strict=True))
            self.tests = dict(zip(tests, map(len, self._test_orders(None)), strict=True))
            self.test_size = sum(self.tests.values())
        else:
            count = len(self._test_orders(None)[0])
            self.test_size = test_count(count if test_size is None else test_size, count, spare=0)
        self.size = len(self._indices("train", slice(None), seed))
        self.block_bytes = largest_block_bytes([side.X for side in self._sides.values()])

    @property
    def is_too_large_to_search(self) -> bool:
        """Tell whether the inputs are a lazy array that is not read here to look for copies."""
        X = self._sides["train"].X
        return isinstance(X, da.Array) and X.size > dependence.ENTRIES_TO_SEARCH

    @property
    def needs_its_copies(self) -> bool:
        """Tell whether the copies of a row could end up on two sides of a cut."""
        is_cut = not self._own_test and self.test_size > 0
        return self.dependence == "groups" or (self.dependence is None and is_cut)

    def keep_copies_together(self, seed: int | None) -> None:
        """Find the copies among the rows, so that no split and no left-out group parts them.

        The test set keeps its size, which a fingerprint holds.
        """
        if not self.needs_its_copies or self.is_too_large_to_search:
            return
        (X, y), groups = self._sides["train"], self._sampling.groups
        rows = np.flatnonzero(y >= 0) if self.classes else np.arange(len(y))
        X = checks.unmasked(loaded(X if len(rows) == len(y) else select_rows(X, rows)))
        Y = y[rows].reshape(len(rows), -1)
        firsts = dependence.groups_of_copies(X, Y, is_kernel=self.is_kernel)
        if firsts is None:
            return
        copies = np.arange(len(y))
        copies[rows] = rows[firsts]
        labels = copies if groups is None else dependence.joined_groups(groups, copies)
        if labels is None:
            return
        self._sampling, self._orders = replace(self._sampling, copies=labels), {}
        self.has_copies, self.size = True, len(self._indices("train", slice(None), seed))
        self.test_size = len(self._indices("test", slice(self.test_size), seed))
        if groups is not None:
            self.largest_group = int(np.bincount(labels).max())

    def _encode(self, y: Array) -> Array:
        return encode(y, len(self.classes)) if self.classes else y

    def _test_orders(self, seed: int | None) -> list[Array]:
        """Order the rows of each test set. A lone one is balanced if the training rows are.

        Named sets stay as they were given, since their classes' shares may be the shift to test.
        """
        y = self._sides["test"].y
        if self._test_rows:
            is_kept = y >= 0 if self.classes else np.full(len(y), True)
            return [rows.start + np.flatnonzero(is_kept[rows]) for rows in self._test_rows.values()]
        plain = Sampling(stratify=self._sampling.stratify and self._sampling.labels is None)
        return [plain.order(y, self._balance, seed, 1)]

    def _finish(self, seed: int | None) -> Callable[[Array], Array]:
        """Return the function that makes samples of the stored rows."""
        return checks.unmasked

    def _indices(self, split: Split, span: slice, seed: int | None) -> Array:
        """Return the stored rows of these samples. Only the last seed's order is kept."""
        orders = self._orders.get(seed)
        if orders is None:
            train = self._sampling.order(self._sides["train"].y, self._balance, seed, 0)
            if self._own_test:
                test = np.concatenate(self._test_orders(seed))
            else:
                train, test = self._sampling.cut(train, self.test_size, at_least=True)
                y = self._sides["train"].y
                by_class = self._sampling.stratifies(y, self._balance, seed)
                train, test = self._sampling.with_copies_on_one_side(
                    train, test, y, by_class=by_class
                )
            orders = {"train": train, "test": test}
            self._orders = {seed: orders}
        return orders[split][span]

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        # No error depends on the order of the samples, and storage order needs no shuffle.
        index, (X, y) = np.sort(self._indices(split, span, seed)), self._sides[split]
        return self._finish(seed)(loaded(select_rows(X, index))), self._encode(y[index])

    def ordered(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        rank = np.argsort(np.argsort(self._indices(split, span, seed)))
        X, Y = self.rows(split, span, p, seed)
        return X[rank], Y[rank]

    def test_order(self, seed: int | None) -> Array:
        return np.argsort(np.argsort(self._indices("test", slice(self.test_size), seed)))

    @property
    def dependence(self) -> Dependence | None:
        if self._sampling.labels is None:
            return None
        return "order" if self._sampling.groups is None else "groups"

    def labels(self, split: Split, span: slice, seed: int | None) -> Array | None:
        labels = self._sampling.labels
        if labels is None or (split == "test" and self._own_test):
            return None
        return np.asarray(labels[self._indices(split, span, seed)])

    def groups(self, span: slice, seed: int | None) -> Array | None:
        groups = self._sampling.joined_groups
        return None if groups is None else groups[np.sort(self._indices("train", span, seed))]

    def for_seeds(self, seeds: Sequence[int | None]) -> Source:
        if self.dependence == "order":
            raise ValueError("data_seed has no effect on rows with an order=. Leave it out.")
        if self.dependence is None and not self.has_copies:
            return self
        sizes: dict[Split, list[int]] = {"train": [], "test": []}
        for seed, split in itertools.product(seeds, _SPLITS):
            sizes[split].append(len(self._indices(split, slice(None), seed)))
        smaller = copy.copy(self)
        smaller.size = min(sizes["train"])
        if min(sizes["test"]) < self.test_size:
            raise ValueError(
                "These groups are too few to be split in several ways. Leave out data_seed."
            )
        return smaller

    def rearranged(self, positions: Array, groups: Array, seed: int | None) -> "Table":
        """Return a table, for this seed alone, of the training samples at these positions."""
        rows, other = self._indices("train", slice(None), seed)[positions], copy.copy(self)
        self._finish(seed)  # from all the training rows
        labels = np.zeros(len(self._sides["train"].y), int)
        labels[rows] = groups
        other._orders = {seed: self._orders[seed] | {"train": rows}}
        other._sampling, other.size = Sampling(groups=labels), len(rows)
        other._rearranged, other.largest_group = tokenize(rows), int(np.bincount(groups).max())
        return other

    def as_kernel(self, samples: Any) -> "Table":
        """Return a table with the same targets and split, for the samples of a kernel matrix."""
        other, side = copy.copy(self), self._sides["train"]._replace(X=samples)
        if len(side.y) != len(samples):
            raise ValueError("A value of y sums the others. Remove that sample from K and y.")
        other._sides, other._hashes = {"train": side, "test": side}, {}
        other.dimension, other.is_kernel = len(samples), True
        other.block_bytes = largest_block_bytes([samples])
        return other

    def _stored(self) -> dict[str, Side]:
        """Return each side once. A test set that was cut off is stored under "train"."""
        shared = self._sides["test"] is self._sides["train"]
        return {"train": self._sides["train"]} if shared else self._sides

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        index, edges = np.sort(self._indices(split, span, seed)), _edges(self._sides[split])
        stored, parts = split if split in self._stored() else "train", []
        finish = self._finish(seed)
        firsts = np.searchsorted(index, edges)  # where each chunk's rows start in the index
        for chunk, (start, stop) in enumerate(itertools.pairwise(firsts.tolist())):
            names = (stored, "X", chunk), (stored, "y", chunk)
            sparse = 2 * (stop - start) < edges[chunk + 1] - edges[chunk]
            # Cut at multiples of size, so that the parts of neighbouring chunks add up to that.
            cuts = np.arange(size - start % size, stop - start, size)
            for some in filter(len, np.split(index[start:stop] - edges[chunk], cuts)):
                # One bit for each row, so that naming the rows never costs what sending them would.
                bits = np.packbits(np.bincount(some - some[0]).astype(bool))
                read = partial(take_marked, int(some[0]), bits, len(self.classes or ()), finish)
                parts.append(Part(len(some), read, names, bool(sparse)))
        return parts

    def chunks(self) -> dict[Hashable, Delayed]:
        found: dict[Hashable, Delayed] = {}
        token = tokenize(self)
        for stored, side in self._stored().items():
            blocks = hashing.blocks(side.X) if isinstance(side.X, da.Array) else None
            for chunk, (start, stop) in enumerate(itertools.pairwise(_edges(side))):
                for name, values in side._asdict().items():
                    if name == "X" and blocks is not None:
                        found[stored, name, chunk] = blocks[chunk]
                    else:
                        key = f"samples-{tokenize(token, stored, name, chunk)}"
                        found[stored, name, chunk] = delayed(values[start:stop], name=key)
        return found

    def stored_bytes(self) -> int:
        return sum(side.X.nbytes + side.y.nbytes for side in self._stored().values())

    def bytes_in_memory(self) -> int:
        return self.stored_bytes() - int(sum(X.nbytes for X in self._lazy().values()))

    def described(self) -> dict[str, Any]:
        return {"classes": self.classes} if self._balance else {}

    def extremes(self, span: slice, seed: int | None) -> tuple[Array, Array] | None:
        X = self._sides["train"].X
        if X.dtype.kind != "f":
            return None
        rows = select_rows(X, np.sort(self._indices("train", span, seed)))
        low, high = dask.compute(rows.min(axis=0), rows.max(axis=0))
        return low, high

    def _arrays(self) -> dict[str, Any]:
        """Return the user's arrays, under the names that a fingerprint has for them."""
        train, test = self._sides["train"], self._sides["test"]
        arrays = {"X": train.X, "y": train.y.reshape(len(train.y), -1)}
        y_test = test.y.reshape(len(test.y), -1)
        for name, rows in self._test_rows.items():
            arrays |= {"X" + suffix_of(name): test.X[rows], "y" + suffix_of(name): y_test[rows]}
        if self._own_test and not self.tests:
            arrays |= {"X_test": test.X, "y_test": y_test}
        return arrays

    def _lazy(self) -> dict[str, da.Array]:
        return {name: X for name, X in self._arrays().items() if isinstance(X, da.Array)}

    def digests(self) -> dict[str, Delayed]:
        # The files behind a Dask array can change between runs, so it is read each time.
        return {name: hashing.lazy_digests(name, X) for name, X in self._lazy().items()}

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        for name, values in self._arrays().items():
            if isinstance(values, np.ndarray) and name not in self._hashes:
                self._hashes[name] = hashing.content_hash(name, values)
        if self._trimmed_to is None:
            self._hashes = self._hashes | self._sampling.identity()
        lazy = {
            name: hashing.lazy_hash(name, self._lazy()[name], digests[name]) for name in digests
        }
        classes = self.classes and [str(label) for label in self.classes]
        found = {**self._hashes, **lazy, "classes": classes, "balanced": self._balance}
        if self.tests:
            found["tests"] = {}
        for name in self.tests:
            own = [key for key in found if key.endswith(suffix_of(name))]
            found["tests"][name] = {
                key.removesuffix(suffix_of(name)): found.pop(key) for key in own
            }
        return found

    def trimmed(self, T: int, seeds: Sequence[int | None]) -> Source:
        rows = sum(len(side.y) for side in self._stored().values())
        used = len(seeds) * (T + self.test_size)
        if self.block_bytes or not self.test_size or used > _WORTH_TRIMMING * rows:
            return self
        self.identity({})  # the copy keeps the hashes of the whole
        small, stops = copy.copy(self), {"train": T, "test": self.test_size}
        small._sides, small._trimmed_to = {}, (T, tuple(seeds))
        small._orders = {
            seed: {split: self._indices(split, slice(0, stops[split]), seed) for split in _SPLITS}
            for seed in seeds
        }
        for split in _SPLITS:
            kept = np.unique(np.concatenate([order[split] for order in small._orders.values()]))
            small._sides[split] = Side(*(values[kept] for values in self._sides[split]))
            if split == "train":
                small._sampling = self._sampling.of_rows(kept)
            for order in small._orders.values():
                order[split] = np.searchsorted(kept, order[split])
        return small

    def __dask_tokenize__(self) -> str:
        # The hashes leave out the dtype and the layout, which decide the chunks.
        layout = [(side.X.dtype, _edges(side)) for side in self._stored().values()]
        lazy = [X.name for X in self._lazy().values()]
        rows = self.test_size, list(self.tests), self._trimmed_to, self._rearranged
        return tokenize(self.identity({}), lazy, layout, rows)
