"""A saved model's predictions for a file of any length, a block of rows at a time."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from ..datasets.files import formats
from ..datasets.files.delimited import FileOptions
from ..datasets.report import counted, listing, warn
from ..datasets.tables import encoding
from ..datasets.tables.raw import RawTable, row_name
from ..linalg.arrays import Array, spans
from ..models.problem import class_codes
from .common import inert

_ROWS = 1024  # that are encoded at a time
_FAR = 0.1  # share of a column's training range by which a value must pass it to be reported
_SURPRISES = {
    "unseen": "have a category that the model does not know, and are predicted without it",
    "gap": "have a gap where training had none, which counts as the median, or as no category",
    "far": "lie well outside the training range, so their errors may be far larger",
}


def _refuse_empty_lines(table: RawTable, first_row: int) -> None:
    """Refuse an empty line among one column, since skipping it would shift later predictions."""
    expected = first_row + np.arange(len(table.cells))
    for row in expected[table.cells.index != expected][:1]:
        raise ValueError(
            f"{table.source}, row {row} is an empty line. Write NA if it is a gap, or remove it."
        )


def _numberings(model: Any) -> tuple[list[str], list[str]]:
    """Name the columns of a training file that had no header, with its targets and without."""
    whole = [str(i + 1) for i in range(model.about_.get("numbered_columns", 0))]
    return whole, [name for name in whole if name not in model.about_.get("targets", [])]


def _file_options(model: Any, written: Mapping[str, Any]) -> FileOptions:
    """Complete what the user said of the file's spelling with what training showed."""
    known, (whole, without) = model[0].encoding_.columns, _numberings(model)
    header = not whole if written["header"] is None else written["header"]
    as_text = {column.name for column in known if column.kind != "number"}
    if not header:  # without the targets, the columns have other numbers
        as_text |= {str(i) for i, name in enumerate(without, 1) if name in as_text}
    return FileOptions(
        **{**written, "header": header},
        wanted=[column.name for column in known],
        as_text=as_text,
        only_wanted=header,
        not_numbers=[column.name for column in known if header and column.kind != "number"],
        trained_decimal=model.about_.get("decimal"),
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


def _blocks(model: Any, path: Path, written: Mapping[str, Any]) -> Iterator[RawTable]:
    """Read the file a block at a time, with its columns named as in training."""
    options = _file_options(model, written)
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
                has_header = written["header"] is None and first in _numberings(model)
                names = first if has_header else _column_names(model, table)
                cells = cells[1:] if has_header else cells
            table = replace(table, cells=cells.set_axis(names, axis=1))
        yield table


def _count_surprises(model: Any, frame: pd.DataFrame, surprises: dict[str, Counter[str]]) -> None:
    """Count the rows with values unlike those of training, by their kind and their column."""
    for column, gaps in zip(model[0].encoding_.columns, frame.isna().to_numpy().T, strict=True):
        values, found = frame[column.name], {"gap": gaps & (not column.has_gaps)}
        if column.span is None:
            found["unseen"] = ~gaps & ~values.isin(column.categories)
        else:
            (low, high), numbers = column.span, encoding.as_numbers(values)
            found["far"] = abs(numbers - (low + high) / 2) > (0.5 + _FAR) * (high - low)
        for kind, rows in found.items():
            if rows.any():
                surprises[kind][column.name] += int(rows.sum())


def _columns(model: Any, outputs: Array, coverage: float) -> dict[str, Any]:
    """Turn outputs into the columns to write: predictions, and bounds or probabilities."""
    network, targets = model[-1], model.about_.get("targets", [])
    if hasattr(network, "classes_"):
        labels = np.array(
            [inert(k) if isinstance(k, str) else k for k in network.classes_.tolist()]
        )
        chances = network._calibration.probabilities(outputs).T
        named = {f"probability_{k}": p for k, p in zip(network.classes_, chances, strict=True)}
        return {"prediction": labels[class_codes(outputs)], **named}
    halves, found = network._calibration.half_widths(coverage), dict[str, Any]()
    for i, (values, half) in enumerate(zip(outputs.T, halves, strict=True)):
        name = targets[i] if len(targets) == len(halves) else i
        suffix = f"_{name}" if len(halves) > 1 else ""
        found |= {
            f"prediction{suffix}": values,
            f"lower{suffix}": values - half,
            f"upper{suffix}": values + half,
        }
    return found


def _outputs(model: Any, frame: pd.DataFrame) -> Array:
    X = model[1:-1].transform(model[0].encoding_.matrix(frame))
    return np.asarray(model[-1]._outputs(X).reshape(len(X), -1))


def write_predictions(
    model: Any, path: Path, written: Mapping[str, Any], coverage: float, stream: TextIO
) -> int:
    """Write the predictions and count them. Warn at the end of what the model has not seen."""
    if "encode" not in model.named_steps:
        raise ValueError("This model knows no columns. Save one from Recommendation.fit.")
    targets = model.about_.get("targets", [])
    surprises: dict[str, Counter[str]] = {kind: Counter() for kind in _SURPRISES}
    count, blank = 0, 0
    # The csv module leaves these bare, though a spreadsheet may end a cell or a row at them.
    texts = [*targets, *map(str, getattr(model[-1], "classes_", ()))]
    quoting = csv.QUOTE_NONNUMERIC if set("\r\t;") & set("".join(texts)) else csv.QUOTE_MINIMAL
    for block in _blocks(model, path, written):
        frame = model[0]._typed(block, targets)
        _count_surprises(model, frame, surprises)
        blank += int(frame.isna().to_numpy().all(axis=1).sum())
        for rows in spans(0, len(frame), _ROWS):
            outputs = _outputs(model, frame[rows])
            for position in np.flatnonzero(~np.isfinite(outputs).all(axis=1))[:1]:
                where = f"{block.source}, {row_name(block.cells.index[rows], position)}"
                raise FloatingPointError(f"{where}: its values overflow the model.")
            pd.DataFrame(_columns(model, outputs, coverage)).to_csv(
                stream, index=False, header=not count, lineterminator="\n", quoting=quoting
            )
            count += len(outputs)
    if not count:
        raise ValueError(f"{path.name} has no rows of data.")
    for kind, columns in surprises.items():
        if columns:
            found = listing(f"{name} ({rows:,})" for name, rows in columns.most_common())
            warn(f"Some of the {counted(count, 'row')} {_SURPRISES[kind]}: {found}.")
    if blank:
        warn(f"Of the {counted(count, 'row')}, {blank:,} had no value at all.")
    return count
