"""A user's own arrays or frame as a data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from ... import checks
from .. import containers
from ..containers import Opened
from ..data import Data
from ..report import Report
from ..sources.table import suffix_of
from . import samples
from .raw import RawTable, names
from .samples import TableOptions, TypedSamples, TypedTable


def _opened(suffix: str, X: Any, y: Any, report: Report) -> tuple[Opened, Opened]:
    """Open X and y, and pair their rows. An array of text or of objects is a table."""
    inputs, outputs = containers.opened(f"X{suffix}", X), containers.opened(f"y{suffix}", y)
    dims = getattr(X, "dims", None), getattr(y, "dims", None)
    if all(isinstance(d, tuple) and d for d in dims) and y.dims[0] in X.dims[1:]:
        raise ValueError(f"X{suffix} has its samples, {y.dims[0]!r}, in columns. Give X{suffix}.T.")
    positions = containers.row_positions(f"y{suffix}", outputs, f"X{suffix}", inputs)
    if positions is not None:
        report.note(f"y{suffix} is paired with X{suffix} by its row labels.", is_fix=True)
        outputs = outputs.take_rows(positions)
    if isinstance(inputs.values, np.ndarray) and inputs.values.dtype.kind in "OUTM":
        checks.table(f"X{suffix}", np.empty(inputs.values.shape, bool))  # its shape alone
        inputs = inputs._replace(values=pd.DataFrame(inputs.values, columns=inputs.columns))
    return inputs, outputs


def _with_columns_of(name: str, train: Opened, test: Opened, suffix: str, report: Report) -> Opened:
    matched = containers.in_same_columns((name, name + suffix), train, test)
    if matched is not test:
        report.note(f"The columns of {name}{suffix} are matched by name.", is_fix=True)
    widths = [(*side.values.shape, 1)[1] for side in (train, matched)]
    if widths[0] != widths[1]:
        raise ValueError(
            f"{name} has {widths[0]} columns and {name}{suffix} has {widths[1]}. "
            "Give both the same columns."
        )
    return matched


def _matrix(name: str, X: Any) -> Any:
    X = X if isinstance(X, da.Array) else containers.plain(X)
    checks.table(name, X)
    if isinstance(X, da.Array):
        return X.rechunk({1: -1})
    checks.finite(name, X, cure=" In a pandas.DataFrame, gaps are filled in for you.")
    return np.array(X)  # a copy, so that later changes cannot slip past the fingerprint


def _target(name: str, y: Opened, rows: int, *, may_have_gaps: bool) -> pd.DataFrame:
    values = containers.loaded(y.values)
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise ValueError(
            f"{name} has shape {values.shape}, but there are {rows} samples. "
            f"Give shape ({rows},), or ({rows}, outputs)."
        )
    frame = pd.DataFrame(values).reset_index(drop=True)
    values, missing = containers.plain(frame), frame.isna().to_numpy()
    if any(dtype.kind in "mMc" for dtype in frame.dtypes):
        raise ValueError(f"{name} has dtype {values.dtype}. Give real numbers, or class labels.")
    if missing.any() and not may_have_gaps:
        raise ValueError(
            f"{name} has a missing value (NaN) at row {np.argwhere(missing)[0, 0]} (counting "
            "from 0). Drop those samples first."
        )
    if values.dtype.kind == "f":
        checks.finite(name, np.where(missing, 0, values))
    return frame


def _given_column(option: str, given: Any, X: Opened, date_format: str | None) -> RawTable:
    """Return what was given for groups= or order=, where that is no column of X."""
    if isinstance(given, str):
        if X.rows is None or given not in X.rows.names:
            raise ValueError(
                f"{option}={given!r} names a column, but X is no frame. Give an array."
            )
        given = X.rows.get_level_values(given)
    values = containers.loaded(containers.paired(option, given, "X", X).values)
    if values.shape != X.values.shape[:1]:
        raise ValueError(f"{option} has shape {values.shape}. Give one value for each row of X.")
    return RawTable.in_memory(option, Opened(pd.DataFrame({option: values})), date_format)


def _sides_in_memory(
    given: Mapping[str, tuple[Opened, Opened]], options: TableOptions, report: Report
) -> list[TypedSamples]:
    """Type the training set and any test set. If either X is a frame, both are tables.

    ``given`` has X and y under the suffix of their names, which for the training set is "".
    """
    types, first = {type(X.values) for X, _ in given.values()}, given[""][0]
    is_table = any(issubclass(kind, pd.DataFrame) for kind in types) and da.Array not in types
    outputs = [
        _target(f"y{suffix}", y, len(X.values), may_have_gaps=is_table)
        for suffix, (X, y) in given.items()
    ]
    if not is_table:
        if options.exclude or options.categorical:
            raise ValueError("exclude= and categorical= name columns, but X is no frame. Give one.")
        inputs = [_matrix(f"X{suffix}", X.values) for suffix, (X, _) in given.items()]
        return [TypedSamples(X, y, {}) for X, y in zip(inputs, outputs, strict=True)]
    table, *tests = (
        RawTable.in_memory(f"X{suffix}", X._replace(columns=first.columns), options.date_format)
        for suffix, (X, _) in given.items()
    )
    levels = [] if first.rows is None else first.rows.names
    dependence = {
        option: table.find(option, name)
        for option, name in options.dependence.items()
        if isinstance(name, str) and (table.matches(name) or name not in levels)
    }
    taken = set(dependence.values())
    for position in table.matches(report.targets[0]) if len(report.targets) == 1 else ():
        column, target = table.cells.iloc[:, position], outputs[0].iloc[:, 0]
        if column.astype(object).equals(target.astype(object)):
            taken.add(position)
            report.treatments[table.names[position]] = "left out: it is the target"
    features = samples.default_features(table, taken, options, report)
    train = samples.training_set(table, features, outputs[0], dependence, options, report)
    tested = zip(tests, outputs[1:], strict=True)
    return [train, *(samples.test_set(train, test, features, y, report) for test, y in tested)]


def typed_arrays(
    X: Any, y: Any, options: TableOptions, tests: Mapping[str | None, Any] | None = None
) -> tuple[TypedTable, samples.Tests]:
    """Pair and type the training set, and return any test sets beside it. Each is a pair (X, y)."""
    report, tests = Report(), tests or {}
    given = {"": _opened("", X, y, report)}
    for name, test in tests.items():
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise ValueError(f"tests[{name!r}] is no pair. Give its inputs and targets as (X, y).")
        suffix = "_test" if name is None else suffix_of(name)
        pairs = zip("Xy", given[""], _opened(suffix, test[0], test[1], report), strict=True)
        inputs, outputs = (_with_columns_of(*pair, suffix, report) for pair in pairs)
        given[suffix] = inputs, outputs
    labels = given[""][1].columns
    own = [] if getattr(y, "name", None) is None else [y.name]  # which may be any label, or a tuple
    report.targets = names(own if labels is None else labels)
    sides = _sides_in_memory(given, options, report)
    for option in options.dependence.keys() - sides[0].dependence.keys():
        column = _given_column(
            option, options.dependence[option], given[""][0], options.date_format
        )
        sides[0].dependence |= samples.dependence_columns(column, {option: 0}, Report())
    return TypedTable("arrays", sides[0], options, report), dict(zip(tests, sides[1:], strict=True))


def from_arrays(
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    tests: Mapping[str, tuple[Any, Any]] | None = None,
    test_size: float | None = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    data_seed: int | None = 0,
    preprocess: str = "standardize",
    reduce: str = "random",
    groups: Any = None,
    order: Any = None,
    stratify: bool = True,
    categorical: str | Sequence[str] | None = None,
    date_format: str | None = None,
    exclude: str | Sequence[str] | None = None,
) -> Data:
    """Make a data set of a frame, or of NumPy, xarray, Dask or Zarr arrays, with samples in rows.

    A frame may have text, dates and gaps, which are encoded as ``Data.report`` says. In an array,
    missing and masked values are refused. Dask and Zarr arrays stay where they are, and only
    a small one is read here. Arrays in memory are copied. The copies of a row stay on one side of
    the split.

    Parameters
    ----------
    X : array-like of shape (samples, p)
        The inputs.
    y : array-like of shape (samples,) or (samples, outputs)
        The targets: numbers, or one column of class labels. Row labels must agree with X's.
    X_test, y_test : array-like, optional
        A test set with the same columns, matched by their labels. Give both or neither.
    tests : dict, optional
        In their place, several test sets, each a pair (X, y) under its name. A sweep then has the
        dimension ``test``. They share the training set's preprocessing, and keep their order.
    test_size : int or float, optional
        A count or a fraction: of the test set if one is given, and otherwise of the samples, to
        hold out. By default the whole test set, or else a quarter.
    task : {"classification", "regression"}, optional
        By default, one column of text, boolean, categorical or two-valued targets is taken as
        classes. Two classes become −1 and +1, and more become 0/1 columns.
    classes : sequence, optional
        The classes to keep, in order. They alternate, cut to the smallest, so every prefix is
        balanced.
    data_seed : int or None, default 0
        Shuffles the samples, stratified by class. None keeps their order.
    preprocess : {"standardize", "center", "separate", "none"}, default "standardize"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below the data's own is reached: by orthonormal random axes, or by principal axes.
    groups : array-like or str, optional
        Each row's group, or a frame's column. Rows of one group stay together: in the split, and
        when they are left out. A column used so is no feature.
    order : array-like or str, optional
        Each row's time, or a frame's column. The rows are taken in that order, and the last are
        the test set. A column used so is no feature.
    stratify : bool, default True
        Whether every prefix of the shuffled samples holds the classes in proportion. False gives
        plain random draws.
    categorical : str or sequence of str, optional
        Columns to take as categories, though they look like numbers, dates or identifiers.
    date_format : str, optional
        How dates are spelled, such as ``"%d/%m/%Y"``. It is needed only where they are ambiguous.
    exclude : str or sequence of str, optional
        Columns of a frame to leave out.

    Returns
    -------
    Data
        The data set.

    Warns
    -----
    DataWarning
        Of a numeric identifier, a class that looks like a slip, or rows that seem to depend on
        each other without ``groups`` or ``order``.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> rmt.datasets.from_arrays(np.eye(8), list("abababab"))
    arrays: 2 classes, p=8, T=6, test_size=2, preprocess='standardize'
    """
    if (X_test is None) != (y_test is None):
        raise ValueError("Only one of X_test and y_test is given. Give both, or neither.")
    options = TableOptions(
        task=task,
        classes=classes,
        test_size=test_size,
        data_seed=data_seed,
        stratify=stratify,
        categorical=names(categorical),
        exclude=names(exclude),
        groups=groups,
        order=order,
        date_format=date_format,
    )
    lone = None if X_test is None else (X_test, y_test)
    table, tested = typed_arrays(
        X, y, options, samples.named_tests(tests, lone, test_size, "X_test")
    )
    if pd.Index(getattr(X, "columns", ())).inferred_type == "string":
        samples.warn_of_identifiers(table.samples)
    return samples.as_data(table, tested, preprocess, reduce)
