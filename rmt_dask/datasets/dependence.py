"""Signs that rows are not independent samples: copies, and rows that follow their neighbours."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .. import checks
from ..linalg.arrays import Array, spans
from .report import warn

_FEW_VALUES = 20  # up to which a column is discrete, however few distinct inputs there are
# For each distinct input of a discrete table, the targets or the rows from which it is a design.
_DESIGN_TARGETS, _DESIGN_ROWS = 1.5, 8
_COMMON_ROWS, _DOMINANT = 20, 10  # of one input; and how many times those of any other
_ENTRIES_AT_A_TIME = 2**18
_SAMPLED_COLUMNS = 32  # spread over a wide table. Only rows that agree in these are read whole.
ENTRIES_TO_SEARCH = 2**24  # for copies, in a lazy array or before a run starts
# Up to this share of the rows may be parted from a copy, which lowers an MSE by about as much.
HARMLESS_SHARE = 0.01
SERIAL_ROWS = range(50, 5000)  # enough to tell, and as many as are looked at
SERIAL_COLUMNS = 64
_SERIAL_CORRELATION = 0.8  # of a column's ranks with those one row down


def row_hashes(*blocks: Array) -> Array:
    """Return one 64-bit number for the values in each row, whatever their type."""
    hashes = np.zeros(len(blocks[0]), np.uint64)
    for column in (column for block in blocks for column in block.T):
        hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(column.astype(np.float64) + 0.0))
    return hashes


def find_copies(X: Array, Y: Array, rows: Array | None = None) -> tuple[Array, Array]:
    """Return for each sample the first with the same inputs, and whether those inputs recur.

    Samples with equal inputs are copies or replicates, which must be left out together. But some
    inputs *recur*, so that new data will have them too. Those are all the inputs of a design with
    a few discrete columns, and any that is common with several targets or dwarfs all others. Each
    such sample stands alone. One sample may stand for several equal ``rows``.
    """
    own, rows = np.arange(len(X)), np.ones(len(X)) if rows is None else rows
    _, first, which = np.unique(row_hashes(X), return_index=True, return_inverse=True)
    counts = np.bincount(which, rows)
    if counts.max() == 1:
        return own, np.zeros(len(X), bool)
    targets = np.bincount(which[np.unique(row_hashes(which[:, None], Y), return_index=True)[1]])
    most_values = max(len(first) / 2, _FEW_VALUES)
    is_filled = targets.mean() >= _DESIGN_TARGETS or np.median(counts) >= _DESIGN_ROWS
    is_design = is_filled and all(len(pd.unique(column)) <= most_values for column in X[first].T)
    runner_up = np.sort(np.r_[0, counts])[-2]
    is_common = (counts > _COMMON_ROWS) & ((targets > 1) | (counts > _DOMINANT * runner_up))
    recurs = (is_common | is_design)[which]
    return np.where(recurs, own, first[which]), recurs


def _may_repeat(X: Array) -> bool:
    """Tell quickly whether two rows could be equal. Most tables are cleared by a few columns."""
    rng = np.random.default_rng(0)
    factors = rng.integers(2**63, size=(X.shape[1],), dtype=np.uint64) * 2 + 1
    suspects = np.arange(len(X))
    spacing = X.shape[1] // _SAMPLED_COLUMNS
    strides = (spacing, 1) if spacing > 1 else (1,)
    for stride in strides:
        columns, sums = X[:, ::stride], []
        for rows in spans(0, len(suspects), _ENTRIES_AT_A_TIME // max(columns.shape[1], 1)):
            bits = np.add(columns[suspects[rows]], 0.0, dtype=np.float64, order="C").view(np.uint64)
            # Round numbers end in zeros, which the products would shift out of their 64 bits.
            sums.append((bits ^ (bits >> np.uint64(32))) @ factors[::stride])
        suspects = suspects[pd.Index(np.concatenate(sums)).duplicated(keep=False)]
        if not len(suspects):
            return False
    return True


def groups_of_copies(X: Array, Y: Array, *, is_kernel: bool = False) -> Array | None:
    """Label each sample so that its copies share the label, or return None if it has none."""
    if is_kernel:  # a row starts with its position, and its copy's kernel is equal only to rounding
        X = X[:, 1:].astype(np.float32)
    if not len(X) or not _may_repeat(X):
        return None
    first = find_copies(X, Y)[0]
    return first if (first != np.arange(len(X))).any() else None


def joined_groups(groups: Array, copies: Array) -> Array | None:
    """Join the groups that share a copy, under the least of their numbers.

    ``copies`` labels the rows as ``groups_of_copies`` does. Return None if no group is joined.
    """
    crosses = groups != groups[copies]
    if not crosses.any():
        return None
    count = groups.max() + 1
    links = coo_array(
        (crosses[crosses], (groups[crosses], groups[copies][crosses])), (count, count)
    )
    components = connected_components(links, directed=False)[1]
    joined: Array = np.unique(components, return_index=True)[1][components][groups]
    largest = np.bincount(joined).max()
    if 2 * largest <= len(groups) or largest == np.bincount(groups).max():
        return joined
    fault = (
        f"{crosses.sum():,} of the {len(groups):,} rows repeat the inputs of a row in another "
        f"group. To join such groups would put {largest:,} rows in one"
    )
    if crosses.mean() > HARMLESS_SHARE:
        raise ValueError(
            f"{fault}, and to keep them apart would test on rows that were trained on. Remove the "
            f"copies, as DataFrame.drop_duplicates does, or leave out {checks.argument('groups')}."
        )
    warn(f"{fault}, so they stay apart. That can lower an MSE by {crosses.mean():.2%}.")
    return None


def with_copies_joined(groups: Array, X: Array, y: Array) -> Array:
    """Return the groups of an estimator's samples, where those that share a copy count as one."""
    codes = pd.factorize(np.ravel(y))[0].reshape(len(y), -1)  # the targets may be text
    copies = groups_of_copies(X, codes)
    if copies is None:
        return groups
    joined = joined_groups(np.unique(groups, return_inverse=True)[1], copies)
    return groups if joined is None else joined


def looks_serial(X: Array, y: Array) -> bool:
    """Tell whether the target and most features drift from row to row, short of being sorted."""
    if len(y) < SERIAL_ROWS.start:
        return False
    rows = slice(SERIAL_ROWS.stop)
    table = pd.DataFrame(
        np.column_stack([y.reshape(len(y), -1)[rows, 0], X[rows, :SERIAL_COLUMNS]])
    )
    table = table[~table.duplicated()]  # copies next to each other are another matter
    ranks = table.rank().to_numpy()
    ranks = np.nan_to_num(ranks - (table.count().to_numpy() + 1) / 2)
    steps = np.diff(ranks, axis=0)
    in_blocks = (steps != 0).sum(axis=0) < table.nunique().to_numpy()
    is_sorted = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    follows = np.sum(ranks[1:] * ranks[:-1], axis=0) > _SERIAL_CORRELATION * np.sum(
        ranks**2, axis=0
    )
    if y.ndim == 1 and in_blocks[0]:  # sorted by class
        return False
    features = follows[1:][~is_sorted[1:]]
    return bool(follows[0] and features.any() and 2 * features.sum() >= len(features))
