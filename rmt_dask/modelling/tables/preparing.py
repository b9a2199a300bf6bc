"""From a typed table to samples, with what is known or suspected about how they depend."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ... import checks
from ...datasets import containers, dependence
from ...datasets.report import Report, counted
from ...datasets.source import encode
from ...datasets.sources.sampling import starts
from ...datasets.tables import encoding, roles, targets
from ...datasets.tables import samples as typed
from ...datasets.tables.samples import TypedTable
from ...linalg.arrays import Array
from ...models.problem import class_codes
from .samples import Samples, comes_in_runs, layout_of, values_of

LEAST_ROWS = 5
_MOST_COLUMNS = 50_000
_LARGEST_NUMBER = 1e70  # whose fourth power, summed over many rows, is still finite
_DISCRETE = 3  # distinct rows for each value of a column
_FEW_BLOCKS = 5  # a category that comes in so many runs of rows explains why neighbours are alike


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """A timeline ranks the rows by their time."""

    ranks: Array
    name: str | None  # of its column, or None for the order of the rows
    is_given: bool = False  # by the user. Otherwise validation finds out whether it matters.
    is_coarse: bool = False  # as years are. New rows may then be of a known time as well.


@dataclass(frozen=True, kw_only=True)
class PreparedTable:
    """This is all that fitting needs of a table. Nothing here has learned from a target."""

    samples: Samples
    encoding: encoding.Encoding
    columns: list[str]  # all that the table offered as inputs, used or not
    classes: Array | None
    groups: str | None  # the column that the units come from. Otherwise they join copies.
    timeline: Timeline | None
    report: Report

    def take(self, rows: Array) -> "PreparedTable":
        timeline = self.timeline and replace(self.timeline, ranks=self.timeline.ranks[rows])
        return replace(self, samples=self.samples.take(rows), timeline=timeline)


def _ranks(times: Array) -> Array:
    """Rank times. A row without one counts as the earliest, so it is only ever trained on."""
    return np.asarray(pd.factorize(times, sort=True)[0])


def _comes_in_blocks(X: pd.DataFrame) -> bool:
    """Tell whether the table is sorted by a category, such as a country, or most numbers repeat.

    Either explains why neighbours are alike, without any time.
    """
    numbers = X.select_dtypes("number")
    if 2 * sum(comes_in_runs(cells.to_numpy(float)) for _, cells in numbers.items()) > X.shape[1]:
        return True
    for _, cells in X.select_dtypes("category").items():
        if _FEW_BLOCKS <= len(starts(cells.cat.codes.to_numpy())) <= cells.nunique() + 1:
            return True
    return False


def _suspected_timeline(X: pd.DataFrame, y: Array, index: Array | None) -> Timeline | None:
    """Return the order that the rows may depend on: a column's, the row labels', or their own."""
    for name in roles.time_columns(X)[:1]:
        ranks = _ranks(encoding.as_numbers(X[name]))
        is_number = encoding.kind_of(X[name].dtype) == "number"
        is_coarse = is_number and 2 * ranks.max() < len(ranks)
        return Timeline(ranks=ranks, name=name, is_coarse=is_coarse)
    if index is not None:
        return Timeline(ranks=_ranks(index), name="the index")
    is_sorted_by_target = roles.is_sorted(y.reshape(len(y), -1)[:, 0])
    if typed.seem_serial(X, y) and not is_sorted_by_target and not _comes_in_blocks(X):
        return Timeline(ranks=np.arange(len(X)), name=None)
    return None


def _targets(table: TypedTable) -> tuple[Array, Array | None]:
    """Return the targets as columns of numbers, and the sorted classes if they stand for any."""
    _, side, options, report = table
    [y], labels = targets.encoded([side.y], options.task, None, report, side.row)
    if labels is None:
        return y, None
    classes, places = np.unique(np.array(labels), return_inverse=True)
    return encode(places[y], len(classes)), classes


def _refuse_extreme(values: Array, names: list[str], side: typed.TypedSamples) -> None:
    for row, column in np.argwhere(abs(values) > _LARGEST_NUMBER)[:1]:
        raise ValueError(
            f"The column {names[column]!r} has {values[row, column]:g} in {side.row(row)}, past "
            f"the limit of {_LARGEST_NUMBER:g}. If that stands for a gap, leave the cell empty."
        )
    sizes = np.fmax.reduce(abs(values), initial=0)
    for column in np.flatnonzero((sizes > 0) & (sizes < 1 / _LARGEST_NUMBER))[:1]:
        raise ValueError(
            f"The column {names[column]!r} stays below {1 / _LARGEST_NUMBER:g}, which is too "
            "small to compute with. Give it other units."
        )


def _are_chance_meetings(values: Array, Y: Array, units: Array) -> bool:
    """Tell whether rows have equal inputs only because all columns are discrete.

    New rows will then meet old ones just as often. Unlike copies, they differ in their targets.
    """
    repeated = np.count_nonzero(np.bincount(units) > 1)
    if not repeated:
        return False
    with_own_target = np.unique(dependence.row_hashes(units[:, None], Y), return_index=True)[1]
    differing = np.count_nonzero(np.bincount(units[with_own_target]) > 1)
    distinct = len(np.unique(units))
    is_discrete = all(_DISCRETE * len(pd.unique(column)) <= distinct for column in values.T)
    return bool(is_discrete and 2 * differing > repeated)


def _units(values: Array, Y: Array, groups: Array | None) -> Array:
    """Number the sets of rows that must stay on one side of any split."""
    if groups is None:
        units = dependence.find_copies(values, Y)[0]
        if not units.any() or (np.nan_to_num(values) == np.nan_to_num(values[0])).all():
            raise ValueError(f"The {len(Y):,} rows all have the same inputs. Give other columns.")
        return np.arange(len(Y)) if _are_chance_meetings(values, Y, units) else units
    groups = dependence.with_copies_joined(groups, np.nan_to_num(values), Y)
    if (groups == groups[0]).all():
        raise ValueError(
            f"The {len(Y):,} rows are all in one group, so none can judge the others. "
            f"Leave out {checks.argument('groups')}."
        )
    return groups


def _in_memory(table: TypedTable) -> TypedTable:
    """Load the inputs into a frame if they are an array, unless there are too many."""
    X = table.samples.X
    if X.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"The table has {X.shape[1]:,} columns, past the limit of {_MOST_COLUMNS:,} for a "
            f"model. Choose some with {checks.argument('features')}, or use recommend."
        )
    if isinstance(X, pd.DataFrame):
        return table
    frame = pd.DataFrame(containers.loaded(X), columns=table.report.features)
    return table._replace(samples=replace(table.samples, X=frame))


def prepare(table: TypedTable, *, seeks_order: bool, index: Array | None = None) -> PreparedTable:
    """Check and encode a table. ``index`` has the rows' labels, if those are times."""
    table = _in_memory(table)
    columns = table.samples.X.columns.tolist()
    side = typed.usable_rows(table.samples, table.report)
    if len(side.y) < LEAST_ROWS:
        raise ValueError(
            f"The table has {counted(len(side.y), 'sample')} with a target, which are too few to "
            f"judge a model. Give {LEAST_ROWS} or more."
        )
    table = typed.without_identifiers(table._replace(samples=side))
    _, side, options, report = table
    Y, classes = _targets(table)
    for name in pd.Index(report.targets)[pd.Index(report.targets).duplicated()][:1]:
        raise ValueError(f"There are several targets named {name!r}. Rename one.")
    sampling = typed.sampling_of(side, stratify=True)
    found = typed.learned_encoding(side.X, options, report, most_categories=None)
    values, layout = values_of(found, side.X), layout_of(found)
    _refuse_extreme(values, [report.features[owner] for owner in layout.owners], side)
    _refuse_extreme(Y, report.targets or ["y"] * Y.shape[1], side)
    timeline = None
    if sampling.times is not None:
        if not sampling.times.any():
            raise ValueError(f"The {len(Y):,} rows are all at one time, so none lies after others.")
        timeline = Timeline(ranks=sampling.times, name=str(options.order), is_given=True)
    elif seeks_order and sampling.groups is None:
        labels = None if index is None else index[side.y.index]
        timeline = _suspected_timeline(side.X, Y if classes is None else class_codes(Y), labels)
    samples = Samples(values, Y, _units(values, Y, sampling.groups), layout, classes is not None)
    return PreparedTable(
        samples=samples,
        encoding=found,
        columns=columns,
        classes=classes,
        groups=None if sampling.groups is None else str(options.groups),
        timeline=timeline,
        report=report,
    )
