"""The training samples that a model keeps, to see how it does when each is left out.

They are the ones with the least hash. So they are a fair draw, the same in any order and in any
batches, and all the copies of a row meet in one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets import dependence
from ...linalg.arrays import Array
from ...readouts.held_out import LeftOutRows

_USUAL_ROWS, _USUAL_ENTRIES = 5000, 2**21  # of the kept X, unless more are asked for
_LEAST_GROUPS = 30  # that are kept however large they are, since each is one observation


class KeptSamples(NamedTuple):
    """Has one entry for each distinct sample, or for each sample of a group."""

    X: Array
    Y: Array
    weights: Array
    rows: Array  # how many rows each stands for
    keys: Array  # a hash of its values, or of its group
    is_grouped: Array

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array, groups: Array | None) -> "KeptSamples":
        """Make an entry for every row, without merging copies."""
        is_grouped = np.full(len(X), groups is not None)
        keys = dependence.row_hashes(X, Y) if groups is None else pd.util.hash_array(groups + 1)
        return cls(X, Y, weights, np.ones(len(X)), keys, is_grouped)

    def take(self, rows: Array | slice) -> "KeptSamples":
        return KeptSamples(*(values[rows] for values in self))

    def joined(self, other: "KeptSamples") -> "KeptSamples":
        return KeptSamples(*map(np.concatenate, zip(self, other, strict=True)))

    def distinct(self) -> tuple["KeptSamples", Array]:
        """Merge the copies of each row, and sort by key. Also return each row's new position."""
        order = np.argsort(self.keys, kind="stable")
        is_new = np.r_[True, np.diff(self.keys[order]) != 0] | self.is_grouped[order]
        places = np.empty(len(order), int)
        places[order] = np.cumsum(is_new) - 1
        totals = {k: np.bincount(places, getattr(self, k)) for k in ("weights", "rows")}
        return self.take(order[is_new])._replace(**totals), places

    def thinned(self, least: int) -> "KeptSamples":
        """Keep the samples with the least keys: at least ``least``, if there are that many."""
        merged = self.distinct()[0]
        count = max(min(_USUAL_ROWS, _USUAL_ENTRIES // self.X.shape[1]), least)
        last = max(merged.keys[:count][-1], np.unique(merged.keys)[:_LEAST_GROUPS][-1])
        return merged.take(np.flatnonzero(merged.keys <= last))

    def to_leave_out(self) -> LeftOutRows:
        """Say which rows are left out together: a group, or else rows with equal inputs.

        Inputs that are expected to recur in new data are left out one row at a time.
        """
        if self.is_grouped.any():
            units = np.unique(self.keys, return_inverse=True)[1]
            return LeftOutRows(self.Y, self.weights, units, np.ones(len(units)))
        first, recurs = dependence.find_copies(self.X, self.Y, self.rows)
        units = np.unique(first, return_inverse=True)[1]
        return LeftOutRows(self.Y, self.weights, units, np.where(recurs, 1 / self.rows, 1))

    def independent_share(self) -> float:
        """Return the share of the rows that count as independent observations."""
        rows = self.to_leave_out()
        return float(np.sum(1 / rows.share / np.bincount(rows.units)[rows.units]) / self.rows.sum())
