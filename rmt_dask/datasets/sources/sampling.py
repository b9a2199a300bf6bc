"""The order in which a table's rows are taken, and where the test set is cut off."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import checks
from ...linalg import streams
from ...linalg.arrays import Array
from . import hashing


def test_count(test_size: object, available: int, spare: int) -> int:
    if not (value := checks.real("test_size", test_size, 0)):
        return 0
    count = max(round(value * available), 1) if value < 1 else checks.whole("test_size", value)
    if count > available - spare or (value == 1 and isinstance(test_size, float)):
        raise ValueError(
            f"{checks.argument('test_size', test_size)} does not suit the {available} samples to "
            f"take it from. Give a count of at most {available - spare}, or a fraction below 1."
        )
    return count


def _shuffled(count: int, seed: int | None, key: int) -> Array:
    if seed is None:
        return np.arange(count)
    return streams.generator(seed, streams.Stream.ORDER, key).permutation(count)


def _by_class(order: Array, y: Array, balance: bool) -> Array:
    """So that every prefix holds the classes in proportion, or in turn."""
    members = [order[y[order] == code] for code in range(y.max() + 1)]
    if balance:
        members = [rows[: min(map(len, members))] for rows in members]
    progress = np.concatenate([np.arange(len(rows)) / max(len(rows), 1) for rows in members])
    return np.concatenate(members)[np.argsort(progress, kind="stable")]


def starts(labels: Array) -> Array:
    """Where each run of equal labels begins."""
    return np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])


def nearest_cut(labels: Array, wanted: float) -> int:
    """The position nearest to ``wanted`` that lies between two runs of equal labels."""
    cuts = starts(labels)[1:]
    return int(cuts[np.abs(cuts - wanted).argmin()])


def _groups_to_test(sizes: Array, count: int, *, at_least: bool) -> Array:
    """The last groups that fit into ``count`` rows, and one more if that is nearer or needed."""
    tested = np.zeros(len(sizes), bool)
    for group in range(len(sizes) - 1, -1, -1):
        if sizes[group] <= count:
            tested[group], count = True, count - sizes[group]
    rest = np.flatnonzero(~tested)[::-1]
    smallest = rest[sizes[rest].argmin()]
    if count and len(rest) > 1 and (at_least or not tested.any() or sizes[smallest] < 2 * count):
        tested[smallest] = True
    return tested


@dataclass(frozen=True, kw_only=True, eq=False)
class Sampling:
    """``groups`` numbers each row's group, and ``times`` ranks the rows. At most one is given."""

    stratify: bool = True
    groups: Array | None = None
    times: Array | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.times is not None:
            groups, order = checks.argument("groups"), checks.argument("order")
            raise ValueError(
                f"{groups} and {order} cannot be combined. Give {groups} to predict for new "
                f"groups, or {order} to predict the future of those that there are."
            )

    @property
    def labels(self) -> Array | None:
        """Rows with the same label stay on one side of every cut."""
        return self.times if self.groups is None else self.groups

    def order(self, y: Array, balance: bool, seed: int | None, key: int) -> Array:
        """Row numbers, without those of a skipped class. Each group's are consecutive."""
        order = _shuffled(len(y), seed, key)
        if self.times is not None:
            order = np.argsort(self.times, kind="stable")
        elif self.groups is not None:
            places = _shuffled(self.groups.max() + 1, seed, key)
            order = np.argsort(places[self.groups], kind="stable")
        elif y.ndim == 1 and self.stratify and (balance or seed is not None):
            return _by_class(order, y, balance)
        return order if y.ndim == 2 else order[y[order] >= 0]

    def cut(self, order: Array, count: int, *, at_least: bool) -> tuple[Array, Array]:
        """The training rows, and about ``count`` test rows."""
        if self.labels is None or not count:
            return order[: len(order) - count], order[len(order) - count :]
        labels = self.labels[order]
        if (labels == labels[0]).all():
            option = checks.argument("order" if self.groups is None else "groups")
            raise ValueError(f"{option} has the same value in every row, so it cannot split them.")
        if self.groups is None:
            cut = nearest_cut(labels, len(order) - count)
            return order[:cut], order[cut:]
        sizes = np.diff(np.r_[starts(labels), len(order)])
        tested = np.repeat(_groups_to_test(sizes, count, at_least=at_least), sizes)
        return order[~tested], order[tested]

    def of_rows(self, rows: Array) -> "Sampling":
        groups, times = (None if v is None else v[rows] for v in (self.groups, self.times))
        return Sampling(stratify=self.stratify, groups=groups, times=times)

    def identity(self) -> dict[str, Any]:
        """Nothing at the defaults, so that stores from before these choices still match."""
        given = {"groups": self.groups, "order": self.times}
        hashes = {k: hashing.content_hash(k, v[:, None]) for k, v in given.items() if v is not None}
        return hashes if self.stratify else hashes | {"stratify": False}
