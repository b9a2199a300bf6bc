"""Which rows stand in for new ones: random units, whole groups, or the rows that come later."""

import math
from typing import NamedTuple

import numpy as np

from ....datasets.sources.sampling import nearest_cut
from ....linalg.arrays import Array
from ...recommending.confirmation import BLOCKS, in_blocks
from ..draws import Draw

_MOST_TRAINED, _MOST_TESTED = 200_000, 10_000  # rows of one fold
_ENOUGH_UNITS = 100  # to judge by. With fewer, every fold is used however many rows they have.
_FORWARD_FOLDS = 3
_PAST = 0.75  # of the rows up to a forward fold's end, which it trains on
_LEAST_PAST = 5  # rows


class Fold(NamedTuple):
    """A fold trains on some rows and tests on others, of which those of one unit err alike."""

    train: Array
    test: Array
    units: Array


def _some(rows: Array, most: int) -> Array:
    if len(rows) <= most:
        return rows
    return np.sort(Draw.SUBSET.generator(0).permutation(rows)[:most])


def of_units(units: Array, classes: Array, count: int, enough: int, seed: int) -> list[Fold]:
    """Deal whole units out to at least ``count`` folds, and return those that test ``enough`` rows.

    Each fold gets its share of each class, and of the large units.
    """
    _, first, which, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    count = min(max(count, math.ceil(len(units) / max(_MOST_TESTED, enough))), len(sizes))
    lots = Draw.FOLDS.generator(seed).permutation(len(sizes))
    hands = np.empty(len(sizes), int)
    hands[np.lexsort([lots, -sizes, classes[first]])] = np.arange(len(sizes)) % count
    by_rows, by_units = enough / len(units), _ENOUGH_UNITS / len(sizes)
    folds = []
    for hand in range(min(max(round(count * by_rows), math.ceil(count * by_units)), count)):
        is_tested = hands[which] == hand
        test = _some(np.flatnonzero(is_tested), 2 * max(_MOST_TESTED, enough))
        folds.append(Fold(_some(np.flatnonzero(~is_tested), _MOST_TRAINED), test, units[test]))
    return folds


def forward(ranks: Array) -> list[Fold]:
    """Make folds that each test on what follows their training rows, up to the latest row."""
    order = np.argsort(ranks, kind="stable")
    times, stop, folds = ranks[order], len(ranks), list[Fold]()
    while len(folds) < _FORWARD_FOLDS and times[0] != times[stop - 1]:
        cut = nearest_cut(times[:stop], _PAST * stop)
        if folds and cut < _LEAST_PAST:
            break
        later = _some(np.arange(cut, stop), _MOST_TESTED // _FORWARD_FOLDS)
        blocks = len(folds) * BLOCKS + in_blocks(len(later))
        folds.append(Fold(order[:cut][-_MOST_TRAINED:], order[later], blocks))
        stop = cut
    return folds
