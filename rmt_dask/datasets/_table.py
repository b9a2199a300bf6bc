"""A finite set of samples, in a NumPy or a Dask array."""

import copy
import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import delayed
from distributed import futures_of

from ..blocks.parts import Part, Rows
from ..blocks.runner import MESSAGE_BYTES, Runner
from ..blocks.tasks import constant, task
from ..numerics import checks, streams
from ..numerics.problem import Array, spans
from ._source import Source, Split, encode


class Side(NamedTuple):
    """Samples and their targets: (rows, d) numbers, or class codes with −1 for rows to skip."""

    X: Any
    y: Array


def _order(y: Array, balance: bool, seed: int | None, key: int) -> Array:
    """Row numbers such that every prefix holds the classes in proportion, or in turn."""
    order = np.arange(len(y))
    if seed is not None:
        order = streams.generator(seed, streams.Stream.ORDER, key).permutation(len(y))
    if y.ndim == 2 or (seed is None and not balance):
        return order
    members = [order[y[order] == code] for code in range(y.max() + 1)]
    if balance:
        members = [rows[: min(map(len, members))] for rows in members]
    progress = np.concatenate([np.arange(len(rows)) / max(len(rows), 1) for rows in members])
    return np.concatenate(members)[np.argsort(progress, kind="stable")]


def _count(test_size: object, available: int, spare: int) -> int:
    value = checks.real("test_size", test_size, 0, strict=True)
    count = max(round(value * available), 1) if value < 1 else checks.whole("test_size", value)
    if count > available - spare or (value == 1 and isinstance(test_size, float)):
        raise ValueError(
            f"test_size={test_size!r} does not suit the {available} samples to take it from. "
            f"Give a count of at most {available - spare}, or a fraction below 1."
        )
    return count


def _digest(name: str, step: int, block: Array, block_id: Sequence[int]) -> Array:
    """A hash of the values, whatever their dtype. Bytes are hashed as they are, for speed."""
    checks.finite(name, block, block_id[0] * step)
    small = block.dtype == np.uint8 or (block.min() >= 0 and block.max() < 256)
    if small and block.dtype.kind == "f":
        small = bool((block == np.floor(block)).all())
    canonical = np.ascontiguousarray(block, np.uint8) if small else np.add(block, 0.0, dtype="<f8")
    return np.frombuffer(hashlib.sha256(canonical.tobytes()).digest(), np.uint8)[None, :]


def content_hash(name: str, X: Any, runner: Runner | None = None) -> str:
    step = max(2**20 // X.shape[1], 1)
    digest = partial(_digest, name, step)
    if isinstance(X, np.ndarray):
        hashes = np.vstack([digest(X[s], [i]) for i, s in enumerate(spans(0, len(X), step))])
    else:
        assert runner is not None
        lazy = X.rechunk((step, -1)).map_blocks(
            lambda block, block_id: digest(block, block_id),
            chunks=(1, 32),
            meta=np.empty((0, 0), np.uint8),
        )
        [hashes] = runner.compute([delayed(np.asarray)(lazy)])
        # Zarr reads a file that it cannot see as zeros, so check the workers' view against ours.
        if not futures_of(X) and (lazy[:1].compute(scheduler="sync") != hashes[:1]).any():
            raise ValueError(
                f"The workers read other values for {name} than this process does. Its files "
                "must be at an absolute path or a URL that every worker can reach."
            )
    return hashlib.sha256(repr(X.shape).encode() + hashes.tobytes()).hexdigest()


def _pair(Y: Array, X: Array) -> Rows:
    return X, Y


class Table(Source):
    """Without a ``test`` side, the end of the order is the test set."""

    def __init__(
        self,
        train: Side,
        test: Side | None,
        classes: tuple[Any, ...] | None,
        test_size: object,
        *,
        balance: bool = False,
    ) -> None:
        self._sides = {"train": train, "test": test or train}
        self._own_test, self._balance, self.classes = test is not None, balance, classes
        self._orders: dict[int | None, dict[str, Array]] = {}
        self._hashes: dict[str, str] = {}
        self.dimension, self.outputs = train.X.shape[1], self._encode(train.y[:0]).shape[1]
        counts = [len(_order(side.y, balance, None, 0)) for side in self._sides.values()]
        if test_size is None:
            test_size = counts[1] if self._own_test else 0.25
        self.test_size = _count(test_size, counts[1], 0 if self._own_test else 1)
        self.size = counts[0] - (0 if self._own_test else self.test_size)
        lazy = [side.X for side in self._sides.values() if isinstance(side.X, da.Array)]
        self.block_bytes = max((X.chunksize[0] * X.shape[1] * X.itemsize for X in lazy), default=0)

    def _encode(self, y: Array) -> Array:
        return encode(y, len(self.classes)) if self.classes else y

    def _indices(self, split: Split, span: slice, seed: int | None) -> Array:
        if (orders := self._orders.get(seed)) is None:
            train = _order(self._sides["train"].y, self._balance, seed, 0)
            test = train[self.size :]
            if self._own_test:
                test = _order(self._sides["test"].y, self._balance, seed, 1)
            orders = {"train": train, "test": test}
            self._orders = {seed: orders}
        return orders[split][span]

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        # No error depends on the order of the samples, and storage order needs no shuffle.
        index, (X, y) = np.sort(self._indices(split, span, seed)), self._sides[split]
        return np.asarray(_select(X, index)), self._encode(y[index])

    def ordered(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        rank = np.argsort(np.argsort(self._indices(split, span, seed)))
        X, Y = self.rows(split, span, p, seed)
        return X[rank], Y[rank]

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        index, (X, y) = np.sort(self._indices(split, span, seed)), self._sides[split]
        local = isinstance(X, np.ndarray)
        size = min(size, MESSAGE_BYTES // (8 * self.outputs + local * X.shape[1] * X.itemsize))
        pieces = [index[some] for some in spans(0, len(index), size)]
        if local:
            values = [constant("samples", (X[rows], self._encode(y[rows]))) for rows in pieces]
        else:
            chosen = _select(X, index).rechunk((tuple(map(len, pieces)), -1))
            values = [
                task("samples", partial(_pair, self._encode(y[rows])), block.to_delayed().item())
                for rows, block in zip(pieces, chosen.blocks.ravel(), strict=True)
            ]
        return [Part(len(rows), value) for rows, value in zip(pieces, values, strict=True)]

    def identity(self, runner: Runner | None) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for suffix, side in zip(
            ("", "_test")[: 1 + self._own_test], self._sides.values(), strict=False
        ):
            arrays |= {f"X{suffix}": side.X, f"y{suffix}": side.y.reshape(len(side.y), -1)}
        hashes = self._hashes
        for name, values in arrays.items():
            if isinstance(values, np.ndarray) and name not in hashes:
                hashes[name] = content_hash(name, values)
        # The files behind a Dask array can change between runs, so it is read each time.
        lazy = {
            k: content_hash(k, v, runner) for k, v in arrays.items() if runner and k not in hashes
        }
        classes = self.classes and [str(label) for label in self.classes]
        return {**hashes, **lazy, "classes": classes, "balanced": self._balance}

    def trimmed(self, T: int, seed: int | None) -> Source:
        if self.block_bytes:
            return self
        small, orders, sides = copy.copy(self), {}, {}
        stops: dict[Split, int] = {"train": T, "test": self.test_size}
        for split, stop in stops.items():
            index, orders[split] = np.unique(
                self._indices(split, slice(0, stop), seed), return_inverse=True
            )
            sides[str(split)] = Side(*(values[index] for values in self._sides[split]))
        small._sides, small._orders = sides, {seed: {str(k): v for k, v in orders.items()}}
        return small


def _compress(X: Array, mask: Array) -> Array:
    return np.asarray(X[mask])


def _select(X: Any, index: Array) -> Any:
    """Rows at ascending positions. A Dask array drops the others as each block is read."""
    if isinstance(X, np.ndarray):
        return X[index]
    mask = np.zeros(len(X), bool)
    mask[index] = True
    counts = np.diff(np.searchsorted(index, np.cumsum([0, *X.chunks[0]])))
    return da.blockwise(
        *(_compress, "ij", X, "ij", da.from_array(mask, chunks=(X.chunks[0],)), "i"),
        adjust_chunks={"i": tuple(counts.tolist())},
        token="select-samples",
        meta=np.empty((0, 0), X.dtype),
    )
