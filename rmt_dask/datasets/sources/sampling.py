"""The order in which a table's rows are taken, and where the test set is cut off."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ... import checks
from ...linalg import streams
from ...linalg.arrays import Array
from . import hashing

_EXCHANGED = 32  # sets of copies of each size, on each side of the cut, that may change sides


def test_count(test_size: object, available: int, spare: int) -> int:
    """Turn a count or a fraction into a count that leaves ``spare`` of the available samples."""
    value = checks.real("test_size", test_size, 0)
    if not value:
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
    """Reorder rows so that every prefix holds the classes in proportion, or in turn."""
    members = [order[y[order] == code] for code in range(y.max() + 1)]
    if balance:
        members = [rows[: min(map(len, members))] for rows in members]
    progress = np.concatenate([np.arange(len(rows)) / max(len(rows), 1) for rows in members])
    return np.concatenate(members)[np.argsort(progress, kind="stable")]


def starts(labels: Array) -> Array:
    """Return where each run of equal labels begins."""
    return np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])


def nearest_cut(labels: Array, wanted: float) -> int:
    """Return the position nearest to ``wanted`` that lies between two runs of equal labels."""
    cuts = starts(labels)[1:]
    return int(cuts[np.abs(cuts - wanted).argmin()])


def _groups_to_test(sizes: Array, count: int, *, at_least: bool) -> Array:
    """Mark the last groups that fit into ``count`` rows, and one more if nearer or needed."""
    tested = np.zeros(len(sizes), bool)
    for group in range(len(sizes) - 1, -1, -1):
        if sizes[group] <= count:
            tested[group], count = True, count - sizes[group]
    rest = np.flatnonzero(~tested)[::-1]
    smallest = rest[sizes[rest].argmin()]
    if count and len(rest) > 1 and (at_least or not tested.any() or sizes[smallest] < 2 * count):
        tested[smallest] = True
    return tested


def _least_subset(sizes: list[int], wanted: int) -> Array:
    """Mark sizes whose sum is the least that reaches ``wanted``. Earlier ones are preferred."""
    sums = [1]  # bit s of sums[k] tells whether some of the last k sizes add up to s
    for size in reversed(sizes):
        sums.append(sums[-1] | sums[-1] << size)
    left = next(total for total in range(wanted, sum(sizes) + 1) if sums[-1] >> total & 1)
    chosen = np.zeros(len(sizes), bool)
    for index, size in enumerate(sizes):
        later_sums = sums[len(sizes) - 1 - index]
        if size <= left and later_sums >> (left - size) & 1:
            chosen[index], left = True, left - size
    return chosen


def _whole_sets_to_test(rows: Array, copies: Array, classes: Array, count: int) -> Array:
    """Mark whole sets of copies that stand in for the last ``count`` of these shuffled rows.

    They have as many rows, or else as few more as possible, and nearly as many of each class.
    """
    # A set stands where its first row in storage does, so its size has no say in its side.
    by_storage = np.argsort(rows)
    _, firsts, sizes = np.unique(copies[by_storage], return_index=True, return_counts=True)
    last_first = np.argsort(-by_storage[firsts])
    places, sizes = by_storage[firsts][last_first], sizes[last_first]
    quotas = np.bincount(classes[-count:], minlength=classes.max() + 1)
    excess = pd.Series(sizes).groupby(classes[places]).cumsum().to_numpy() - quotas[classes[places]]
    preferred = np.argsort(excess, kind="stable")
    places, sizes, tested = places[preferred], sizes[preferred], excess[preferred] <= 0
    alike = pd.Series(sizes).groupby([tested, sizes])
    distance_to_cut = np.where(tested, alike.cumcount(ascending=False), alike.cumcount())
    is_free = distance_to_cut < _EXCHANGED
    settled = int(sizes[tested & ~is_free].sum())
    tested[is_free] = _least_subset(sizes[is_free].tolist(), count - settled)
    return np.isin(copies, copies[places[tested]])


@dataclass(frozen=True, kw_only=True, eq=False)
class Sampling:
    """How the rows of a table are shuffled and split.

    ``groups`` numbers each row's group, and ``times`` ranks the rows. At most one is given.
    ``copies`` gives a row and its copies one label, which their groups share if there are any.
    """

    stratify: bool = True
    groups: Array | None = None
    times: Array | None = None
    copies: Array | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.times is not None:
            groups, order = checks.argument("groups"), checks.argument("order")
            raise ValueError(
                f"{groups} and {order} cannot be combined. Give {groups} to predict for new "
                f"groups, or {order} to predict the future of those that there are."
            )

    @property
    def joined_groups(self) -> Array | None:
        """Return the user's groups, where those that share a copy count as one."""
        return self.groups if self.groups is None or self.copies is None else self.copies

    @property
    def labels(self) -> Array | None:
        """Rows with the same label stay on one side of every cut."""
        return self.times if self.groups is None else self.joined_groups

    def order(self, y: Array, balance: bool, seed: int | None, key: int) -> Array:
        """Return the row numbers, without those of a skipped class. A group's are consecutive."""
        order = _shuffled(len(y), seed, key)
        if self.times is not None:
            order = np.argsort(self.times, kind="stable")
        elif self.groups is not None:
            places = _shuffled(self.groups.max() + 1, seed, key)
            order = np.argsort(places[self.joined_groups], kind="stable")
        elif self.stratifies(y, balance, seed):
            return _by_class(order, y, balance)
        return order if y.ndim == 2 else order[y[order] >= 0]

    def cut(self, order: Array, count: int, *, at_least: bool) -> tuple[Array, Array]:
        """Return the training rows, and about ``count`` test rows."""
        if self.labels is None or not count:
            return order[: len(order) - count], order[len(order) - count :]
        labels = self.labels[order]
        if (labels == labels[0]).all():
            option = checks.argument("order" if self.groups is None else "groups")
            raise ValueError(f"{option} has the same value in every row, so it cannot split them.")
        if self.groups is None:
            cut = nearest_cut(labels, len(order) - count)
            return order[:cut], order[cut:]
        if self.copies is not None:  # the count is that of the groups before they were joined
            tested = _whole_sets_to_test(order, labels, np.zeros(len(order), int), count)
            if not tested.all():
                return order[~tested], order[tested]
        sizes = np.diff(np.r_[starts(labels), len(order)])
        tested = np.repeat(_groups_to_test(sizes, count, at_least=at_least), sizes)
        return order[~tested], order[tested]

    def with_copies_on_one_side(
        self, train: Array, test: Array, y: Array, *, by_class: bool
    ) -> tuple[Array, Array]:
        """Exchange rows between the two sides of a cut, until no row has a copy on the other."""
        if self.copies is None or not np.isin(self.copies[test], self.copies[train]).any():
            return train, test
        rows = np.concatenate([train, test])
        classes = y[rows] if by_class else np.zeros(len(rows), int)
        tested = _whole_sets_to_test(rows, self.copies[rows], classes, len(test))
        if tested.all():
            raise ValueError(
                f"The {len(rows)} rows are copies of so few that none is left to train on beside "
                f"{len(test)} to test on. Give more rows, or a smaller test_size."
            )
        if by_class:
            return _by_class(rows[~tested], y, False), _by_class(rows[tested], y, False)
        return rows[~tested], rows[tested]

    def stratifies(self, y: Array, balance: bool, seed: int | None) -> bool:
        """Tell whether every prefix of the order holds the classes in proportion, or in turn."""
        is_rearranged = balance or seed is not None
        return self.labels is None and y.ndim == 1 and self.stratify and is_rearranged

    def of_rows(self, rows: Array) -> "Sampling":
        """Return the sampling of a table that has only these rows."""
        labels = {"groups": self.groups, "times": self.times, "copies": self.copies}
        kept: dict[str, Any] = {name: x[rows] for name, x in labels.items() if x is not None}
        return replace(self, **kept)

    def identity(self) -> dict[str, Any]:
        """Hash the choices that are no defaults, so that stores from before them still match."""
        given = {"groups": self.groups, "order": self.times}
        hashes = {k: hashing.content_hash(k, v[:, None]) for k, v in given.items() if v is not None}
        return hashes if self.stratify else hashes | {"stratify": False}
