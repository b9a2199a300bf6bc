"""A user's own file as a data set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ... import checks
from ..data import Data
from ..report import Report
from ..tables import samples, targets
from ..tables.raw import RawTable, names
from ..tables.samples import TableOptions, TypedSamples, TypedTable
from . import formats
from .delimited import FileOptions


def _target_of_file(
    table: RawTable, features: list[int], task: str | None, report: Report
) -> pd.DataFrame:
    outputs = [table.find("target", name) for name in report.targets]
    if not outputs or set(features) & set(outputs):
        chosen = checks.argument("features", [table.names[i] for i in features])
        raise ValueError(
            f"{checks.argument('target', report.targets)} and {chosen} of {table.source} must be "
            "different columns, and at least one of each."
        )
    return targets.of_file(table.select(outputs), task, report)


def _training_set(
    table: RawTable, target: list[str], features: list[str], options: TableOptions, report: Report
) -> tuple[TypedSamples, list[int]]:
    """Type the rows of the training file, and return the positions of its features too."""
    outputs = [table.find("target", name) for name in target]
    for name in options.categorical:
        if table.find("categorical", name) in outputs:
            raise ValueError(
                f"{checks.argument('categorical', name)} names the target. "
                f"Use {checks.argument('task', 'classification')}."
            )
    report.targets = [table.names[position] for position in outputs]
    dependence = {
        option: table.find(option, str(name)) for option, name in options.dependence.items()
    }
    chosen = features
    if not features:
        rest = samples.default_features(table, {*outputs, *dependence.values()}, options, report)
        chosen = [table.names[position] for position in rest]
    positions = [table.find("features", name) for name in chosen]  # which refuses two of one name
    y = _target_of_file(table, positions, options.task, report)
    train = samples.training_set(table, positions, y, dependence, options, report)
    return train, positions


def _test_set(
    path: str | os.PathLike[str],
    written: FileOptions,
    trained: RawTable,
    features: list[int],
    train: TypedSamples,
    task: str | None,
    report: Report,
) -> TypedSamples:
    """Read a test file as the ``trained`` table was read, and match its columns by name."""
    chosen = [trained.names[position] for position in features]
    text = [*train.X.select_dtypes("category")] if isinstance(train.X, pd.DataFrame) else []
    written = replace(
        written,
        wanted=[*report.targets, *chosen],
        only_wanted=True,
        as_text=[*written.as_text, *text],
        not_numbers=text,
        trained_decimal=trained.decimal,
    )
    table = formats.read(path, written, report)
    positions = table.as_trained(chosen, trained.names)
    y = _target_of_file(table, positions, task, report)
    return samples.test_set(train, table, positions, y, report)


def _spell_classes_alike(sides: Sequence[TypedSamples], task: str | None) -> None:
    """Take all the labels as text, if they look like whole numbers in only some of the files."""
    if task == "classification" and {side.y.dtypes.iloc[0].kind for side in sides} == {"O", "i"}:
        for side in sides:
            side.y = side.y.map(str, na_action="ignore")


def typed_file(
    path: str | os.PathLike[str],
    target: list[str],
    features: list[str],
    options: TableOptions,
    written: FileOptions,
    test_paths: Mapping[str | None, Any] | None = None,
) -> tuple[TypedTable, samples.Tests]:
    """Read and type a file that is spelled as ``written``, and return any test sets beside it."""
    groups, order = names(options.groups), names(options.order)
    unused = [] if features else [*options.exclude, *groups]
    written = replace(
        written,
        wanted=[*target, *features, *options.exclude, *options.keep, *groups, *order],
        as_text=[*target, *options.categorical, *groups],
        only_wanted=bool(features),
        not_numbers=[*options.categorical, *unused],
    )
    report = Report()
    table = formats.read(path, written, report)
    train, positions = _training_set(table, target, features, options, report)
    report.decimal = table.decimal
    report.numbered_columns = 0 if written.header else len(table.names) - table.is_empty(-1)
    tests = {}
    for name, other in (test_paths or {}).items():
        if not isinstance(other, str | os.PathLike):
            raise ValueError(f"The test set {checks.shown(other)} is no path. Give that of a file.")
        tests[name] = _test_set(other, written, table, positions, train, options.task, report)
    _spell_classes_alike([train, *tests.values()], options.task)
    options = replace(options, keep=[*options.keep, *features]) if features else options
    return TypedTable(table.source, train, options, report), tests


def from_file(
    path: str | os.PathLike[str],
    target: str | Sequence[str],
    features: str | Sequence[str] | None = None,
    test_path: str | os.PathLike[str] | None = None,
    *,
    tests: Mapping[str, str | os.PathLike[str]] | None = None,
    exclude: str | Sequence[str] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skiprows: int = 0,
    test_size: float | None = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    data_seed: int | None = 0,
    preprocess: str = "standardize",
    reduce: str = "random",
    header: bool = True,
    groups: str | None = None,
    order: str | None = None,
    stratify: bool = True,
    categorical: str | Sequence[str] | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
) -> Data:
    """Make a data set of a CSV, Excel, JSON Lines, Parquet, Feather, NPZ or Zarr table.

    Text, booleans, dates and gaps are encoded from the training rows, and rows without a target
    are dropped. ``Data.report`` says what was done to each column.

    Parameters
    ----------
    path : str or path
        The file. The ending of its name gives the format: .csv, .txt, .tsv or .jsonl, each also
        with .gz, .bz2 or .zst; .zip, with one CSV file; .xlsx; .parquet; .feather; .npz; or .zarr.
        Any other folder holds Parquet.
    target : str or sequence of str
        The columns to predict. In NPZ and Zarr, all names are those of arrays, each of one column
        or several.
    features : str or sequence of str, optional
        The input columns, in order. By default all but ``target`` and ``exclude``.
    test_path : str or path, optional
        A file with the test set. It is read in the same way, and matched by column name.
    tests : dict, optional
        In its place, several such files, each under its name. A sweep then has the dimension
        ``test``.
    exclude : str or sequence of str, optional
        Columns to leave out of the default features, such as an identifier.
    sep : str, optional
        The character between a text file's cells. By default the file shows it.
    decimal : {".", ","}, optional
        The decimal mark of a text file. By default a point, unless the first rows show a comma.
    encoding : str, default "utf-8"
        The encoding of a text file.
    skiprows : int, default 0
        The number of lines to pass over. A short title above the header needs none.
    test_size, task, classes, data_seed, preprocess, reduce : optional
        As in ``from_arrays``.
    header : bool, default True
        Whether a text file names its columns. If not, they are named 1, 2 and so on.
    groups, order : str, optional
        The column with each row's group, or with its time, as in ``from_arrays``.
    stratify, categorical, date_format : optional
        As in ``from_arrays``.
    sheet : str, optional
        The name of a workbook's sheet. By default the first.

    Returns
    -------
    Data
        The data set.

    Raises
    ------
    ValueError
        If the table does not read as asked. The message names the place, or the option to give.

    Warns
    -----
    DataWarning
        Of a numeric identifier, a class that looks like a slip, or rows that seem to depend on
        each other without ``groups`` or ``order``.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import rmt_dask as rmt
    >>> rows = ["id;area;rooms;price", "1;50;2;110", "2;80;3;190", "3;65;3;150", "4;120;5;300"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "houses.csv")
    ...     _ = path.write_text("\\n".join(rows))
    ...     rmt.datasets.from_file(path, target="price", exclude="id")
    houses.csv: regression, p=2, T=3, test_size=1, preprocess='standardize'
    """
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
    written = FileOptions(
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        skiprows=skiprows,
        header=header,
        date_format=date_format,
        sheet=sheet,
    )
    paths = samples.named_tests(tests, test_path, test_size, "test_path")
    table, tested = typed_file(path, names(target), names(features), options, written, paths)
    if not names(features):
        samples.warn_of_identifiers(table.samples)
    return samples.as_data(table, tested, preprocess, reduce)
