"""A user's own file as a data set."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ... import checks
from ..data import Data, Recipe
from ..report import Report
from . import files, samples, targets
from .delimited import FileOptions
from .raw import RawTable, names
from .samples import Options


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


def from_file(
    path: str | os.PathLike[str],
    target: str | Sequence[str],
    features: str | Sequence[str] | None = None,
    test_path: str | os.PathLike[str] | None = None,
    *,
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
    options = Options(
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
        wanted=[*names(target), *names(features), *options.exclude, *names(groups), *names(order)],
        as_text=[*names(target), *options.categorical, *names(groups)],
        only_wanted=bool(names(features)),
        not_numbers={*options.exclude, *options.categorical, *names(groups)} - {*names(features)}
        | {*options.categorical},
    )
    report = Report()
    table = files.read(path, written, report)
    outputs = [table.find("target", name) for name in names(target)]
    for name in options.categorical:
        if table.find("categorical", name) in outputs:
            raise ValueError(
                f"{checks.argument('categorical', name)} names the target. "
                f"Use {checks.argument('task', 'classification')}."
            )
    report.targets, report.decimal = [table.names[i] for i in outputs], table.decimal
    report.numbered_columns = 0 if header else len(table.names) - table.is_empty(-1)
    parts = {option: table.find(option, str(name)) for option, name in options.parts.items()}
    chosen = names(features)
    if not chosen:
        positions = samples.default_features(table, {*outputs, *parts.values()}, options, report)
        chosen = [table.names[position] for position in positions]
    positions = [table.find("features", name) for name in chosen]
    y = _target_of_file(table, positions, task, report)
    train = samples.of_table(table, positions, y, parts, options, report)
    if isinstance(train.X, pd.DataFrame) and not names(features):
        samples.warn_of_identifiers(train.X)
    name, sides, others = table.source, [train], table.names
    if test_path is not None:
        text = train.X.select_dtypes("category") if isinstance(train.X, pd.DataFrame) else ()
        written = replace(
            written,
            wanted=[*report.targets, *chosen],
            only_wanted=True,
            as_text=[*written.as_text, *text],
            not_numbers=[*text],
            trained_decimal=report.decimal,
        )
        test = files.read(test_path, written, report)
        positions = test.as_trained([others[position] for position in positions], others)
        y = _target_of_file(test, positions, task, report)
        sides.append(samples.like(train, test, positions, y, report))
        if task == "classification" and {side.y.dtypes.iloc[0].kind for side in sides} == {
            "O",
            "i",
        }:
            for side in sides:  # one file's labels all look whole
                side.y = side.y.map(str, na_action="ignore")
    source = samples.assemble(sides, options, report)
    return Data(Recipe(name, source, preprocess, reduce, data_seed, report))
