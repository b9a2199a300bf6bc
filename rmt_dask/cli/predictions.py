"""A saved model's predictions for a file of any length, a block of rows at a time."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from .. import checks
from ..checks import inert
from ..datasets.files import formats
from ..datasets.files.delimited import FileOptions
from ..datasets.report import counted, listing, warn
from ..datasets.tables.raw import RawTable, row_name
from ..linalg.arrays import spans
from ..modelling.estimators.tables import TableEncoder
from ..modelling.saving import load_model
from ..modelling.tables import unusual
from ..modelling.tables.base import TableModel
from ..modelling.tables.estimators import interval_columns, probability_columns
from .common import SPLITS_A_CELL

_ROWS = 4096  # that are encoded at a time
_SURPRISES = {
    unusual.NEW: "have a category that the model does not know, and are predicted without it",
    unusual.GAP: "have a gap that training lacked, which counts as the median, or as no category",
    unusual.FAR: "lie well outside the training range, so their errors may be far larger",
    unusual.ODD: "have numbers that training never had together, so their errors may be far larger",
}
_PLAIN_NUMBER = re.compile(r"[-+][\d.,]+")  # which is no formula, and must stay a key


def _about(model: Any) -> dict[str, Any]:
    return dict(getattr(model, "about_", {}))


def _encoder(model: Any) -> TableEncoder:
    """Return the step that finds a model's columns, or refuse a model that has none."""
    if isinstance(model, TableModel):
        return model._encoder
    # Any other last step does not predict, or has a memory of the rows before.
    last = model[-1] if isinstance(model, Pipeline) else None
    predicts = hasattr(last, "classes_") or hasattr(last, "predict_interval")
    if predicts and isinstance(model[0], TableEncoder):
        return model[0]
    raise ValueError(
        "This command needs a model that fit wrote, or a pipeline from a TableEncoder to a "
        "regressor or a classifier. Use any other in Python, with rmt.load_model."
    )


def describe_model(path: Path) -> str:
    """Return a saved model's report, or else what is known of it."""
    model = load_model(path)
    targets = _about(model).get("targets")
    title = f"{path}: a {type(model).__name__}" + (f" of {listing(targets)}" if targets else "")
    if isinstance(model, TableModel):
        return f"{title}\n{model.report_}"
    lines, found = [title, repr(model)], _about(model).get("recommendation", {})
    for name, value in found.get("metrics", {}).items():
        lines.append(f"  {name}: {value}, for the linear model's {found['linear_metrics'][name]}")
    return "\n".join([*lines, *found.get("notes", ())])


def _refuse_empty_lines(table: RawTable, first_row: int) -> None:
    """Refuse an empty line among one column, since skipping it would shift later predictions."""
    expected = first_row + np.arange(len(table.cells))
    for row in expected[table.cells.index != expected][:1]:
        raise ValueError(
            f"{table.source}, row {row} is an empty line. Write NA if it is a gap, or remove it."
        )


def _numberings(model: Any) -> tuple[list[str], list[str]]:
    """Name the columns of a training file that had no header, with its targets and without."""
    whole = [str(i + 1) for i in range(_about(model).get("numbered_columns", 0))]
    return whole, [name for name in whole if name not in _about(model).get("targets", [])]


def _file_options(model: Any, written: Mapping[str, Any], copied: Sequence[str]) -> FileOptions:
    """Complete what the user said of the file's spelling with what training showed."""
    known, (whole, without) = _encoder(model).encoding_.columns, _numberings(model)
    header = not whole if written["header"] is None else written["header"]
    as_text = {column.name for column in known if column.kind != "number"} | {*copied}
    numbers = {column.name for column in known if column.kind == "number"}
    if not header:  # without the targets, the columns have other numbers
        as_text |= {str(i) for i, name in enumerate(without, 1) if name in as_text}
    return FileOptions(
        **{**written, "header": header},
        wanted=[*(column.name for column in known), *copied],
        as_text=as_text,
        only_wanted=header,
        not_numbers=as_text - numbers if header else (),
        trained_decimal=_about(model).get("decimal"),
    )


def _column_names(model: Any, first: RawTable) -> list[str]:
    """Name the columns of a file without a header, by its first block."""
    (whole, without), count = _numberings(model), len(first.names)
    if not whole:
        raise ValueError("This model finds its columns by name, so the file needs a header.")
    ends_in_separator = first.is_empty(-1) and count - 1 in (len(whole), len(without))
    if ends_in_separator and count == len(whole) and whole[-1] in without:
        raise ValueError(
            f"The last column of {first.source} is empty, so it is unclear whether the "
            "target is there. Add a header of the columns' numbers."
        )
    for names in (whole, without):
        if len(names) == count - ends_in_separator:
            return [*names, ""] if ends_in_separator else names
    raise ValueError(
        f"{first.source} has {count} columns and no header. Give the {len(whole)} of the "
        "training file, in their order, with or without the target."
    )


def _blocks(
    model: Any, path: Path, options: FileOptions, is_header_open: bool
) -> Iterator[RawTable]:
    """Read the file a block at a time, with its columns named as in training."""
    names, known, next_row = None, set(options.wanted), None
    for table in formats.stream(path, options):
        rows = table.cells.index
        if len(table.names) == 1:
            _refuse_empty_lines(table, rows[0] if next_row is None else next_row)
            next_row = rows[-1] + 1
        for name, values in table.arrays.items():
            if f"{name}[0]" in known and f"{name}[{values.shape[-1] - 1}]" not in known:
                raise ValueError(f"{table.source} has another shape of {name!r} than training.")
        if table.arrays:
            table = table.select(range(len(table.names)))
        elif table.is_text and not options.header:
            cells = table.cells
            if names is None:
                first = [str(cell).removesuffix(".0") for cell in cells.iloc[0]]
                has_header = is_header_open and first in _numberings(model)
                names = first if has_header else _column_names(model, table)
                cells = cells[1:] if has_header else cells
            table = replace(table, cells=cells.set_axis(names, axis=1))
        yield table


def _pipeline_answers(model: Pipeline, frame: pd.DataFrame, coverage: float) -> dict[str, Any]:
    X, last = model[0].encoding_.matrix(frame), model[-1]
    X = model[1:-1].transform(X) if len(model) > 2 else X
    if not hasattr(last, "classes_"):
        found = last.predict(X), *last.predict_interval(X, coverage)
        predictions, lower, upper = (np.reshape(values, (len(frame), -1)) for values in found)
        return interval_columns(predictions, lower, upper, _about(model).get("targets", []))
    if not hasattr(last, "predict_proba"):
        return {"prediction": last.predict(X)}
    return probability_columns(last.predict(X), last.predict_proba(X), last.classes_)


def _answers(
    model: Any, frame: pd.DataFrame, coverage: float
) -> tuple[pd.DataFrame, list[unusual.Surprise]]:
    if isinstance(model, TableModel):
        return model._table(frame, coverage)
    found = list(unusual.surprises(model[0].encoding_, frame))
    return pd.DataFrame(_pipeline_answers(model, frame, coverage)), found


def _inert_key(cell: Any) -> Any:
    is_text = isinstance(cell, str) and not _PLAIN_NUMBER.fullmatch(cell)
    return inert(cell) if is_text else cell


def _write(keys: pd.DataFrame, answers: pd.DataFrame, stream: TextIO, *, header: bool) -> None:
    """Write some rows as CSV, in which the users' text stays text."""
    for name in keys.columns.intersection(answers.columns):
        raise ValueError(f"{checks.argument('copy', name)} is also a column of the predictions.")
    answers = answers.copy()
    for name in answers.select_dtypes(exclude=["number", "bool"]):
        answers[name] = answers[name].map(
            lambda cell: inert(cell) if isinstance(cell, str) else cell
        )
    # As objects, since pandas would turn long whole numbers beside a gap into floats.
    copies = {name: np.frompyfunc(_inert_key, 1, 1)(keys[name].to_numpy(object)) for name in keys}
    table = pd.concat([pd.DataFrame(copies, dtype=object), answers], axis=1)
    cells = table.select_dtypes(exclude=["number", "bool"]).to_numpy().ravel()
    has_cell_ends = SPLITS_A_CELL.search("".join(map(str, [*table, *cells])))
    table.to_csv(
        stream,
        index=False,
        header=[inert(name) for name in table] if header else False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if has_cell_ends else csv.QUOTE_MINIMAL,
    )


def _warn_of(surprises: Counter[tuple[str, str]], count: int, blank: int) -> None:
    for kind, fault in _SURPRISES.items():
        found = [
            f"{column} ({rows:,})" if column else counted(rows, "row")
            for (own_kind, column), rows in surprises.most_common()
            if own_kind == kind
        ]
        if found:
            warn(f"Some of the {counted(count, 'row')} {fault}: {listing(found)}.")
    if blank:
        warn(f"Of the {counted(count, 'row')}, {blank:,} had no value at all.")


def write_predictions(
    model: Any,
    path: Path,
    written: Mapping[str, Any],
    coverage: float,
    copied: Sequence[str],
    stream: TextIO,
) -> int:
    """Write the predictions and count them. Warn at the end of what the model has not seen."""
    encoder, options = _encoder(model), _file_options(model, written, copied)
    surprises, count, blank = Counter[tuple[str, str]](), 0, 0
    for block in _blocks(model, path, options, is_header_open=written["header"] is None):
        frame = encoder._typed(block, _about(model).get("targets", []))
        keys = block.cells.iloc[:, list(dict.fromkeys(block.find("copy", name) for name in copied))]
        blank += int(frame.isna().to_numpy().all(axis=1).sum())
        for rows in spans(0, len(frame), _ROWS):
            answers, found = _answers(model, frame[rows], coverage)
            surprises.update({(kind, column): int(some.sum()) for kind, column, some in found})
            numbers = answers.filter(regex="^pr").select_dtypes("float")  # Bounds may be infinite.
            for position in np.flatnonzero(~np.isfinite(numbers).all(axis=1))[:1]:
                where = f"{block.source}, {row_name(block.cells.index[rows], position)}"
                raise FloatingPointError(f"{where}: its values overflow the model.")
            _write(keys[rows], answers, stream, header=not count)
            count += len(answers)
    if not count:
        raise ValueError(f"{path.name} has no rows of data.")
    _warn_of(surprises, count, blank)
    return count
