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
    """In a file of one column, to skip such a line could put all later predictions a row off."""
    expected = first_row + np.arange(len(table.cells))
    for row in expected[table.cells.index != expected][:1]:
        raise ValueError(
            f"{table.source}, row {row} is an empty line. Write NA if it is a gap, or remove it."
        )


class Predictor:
    def __init__(self, model: Any, path: Path, written: Mapping[str, Any], coverage: float) -> None:
        if "encode" not in model.named_steps:
            raise ValueError("This model knows no columns. Save one from Recommendation.fit.")
        self._model, self._coverage = model, coverage
        self._known = model[0].encoding_.columns
        self._targets: list[str] = model.about_.get("targets", [])
        self._surprises: dict[str, Counter[str]] = {kind: Counter() for kind in _SURPRISES}
        self._blank = 0
        # The names in a training file without a header, with its targets and without.
        whole = [str(i + 1) for i in range(model.about_.get("numbered_columns", 0))]
        self._numberings = whole, [name for name in whole if name not in self._targets]
        header = not whole if written["header"] is None else written["header"]
        as_text = {column.name for column in self._known if column.kind != "number"}
        if not header:  # without the targets, the columns have other numbers
            as_text |= {str(i) for i, name in enumerate(self._numberings[1], 1) if name in as_text}
        self._path, self._may_have_header = path, written["header"] is None
        self._options = FileOptions(
            **{**written, "header": header},
            wanted=[column.name for column in self._known],
            as_text=as_text,
            only_wanted=header,
            not_numbers=[
                column.name for column in self._known if header and column.kind != "number"
            ],
            trained_decimal=model.about_.get("decimal"),
        )

    def _numbering(self, first: RawTable) -> list[str]:
        """Name the columns of a file without a header, by its first block."""
        (whole, without), count = self._numberings, len(first.names)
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

    def _blocks(self) -> Iterator[RawTable]:
        """Read the file a block at a time, with its columns named as in training."""
        names, known, next_row = None, set(self._options.wanted), None
        for table in formats.stream(self._path, self._options):
            rows = table.cells.index
            if len(table.names) == 1:
                _refuse_empty_lines(table, rows[0] if next_row is None else next_row)
                next_row = rows[-1] + 1
            for name, values in table.arrays.items():
                if f"{name}[0]" in known and f"{name}[{values.shape[-1] - 1}]" not in known:
                    raise ValueError(f"{table.source} has another shape of {name!r} than training.")
            if table.arrays:
                table = table.select(range(len(table.names)))
            elif table.is_text and not self._options.header:
                cells = table.cells
                if names is None:
                    first = [str(cell).removesuffix(".0") for cell in cells.iloc[0]]
                    has_header = self._may_have_header and first in self._numberings
                    names = first if has_header else self._numbering(table)
                    cells = cells[1:] if has_header else cells
                table = replace(table, cells=cells.set_axis(names, axis=1))
            yield table

    def _note_surprises(self, frame: pd.DataFrame) -> None:
        all_gaps = frame.isna().to_numpy()
        self._blank += int(all_gaps.all(axis=1).sum())
        for column, gaps in zip(self._known, all_gaps.T, strict=True):
            values, found = frame[column.name], {"gap": gaps & (not column.has_gaps)}
            if column.span is None:
                found["unseen"] = ~gaps & ~values.isin(column.categories)
            else:
                (low, high), numbers = column.span, encoding.as_numbers(values)
                found["far"] = abs(numbers - (low + high) / 2) > (0.5 + _FAR) * (high - low)
            for kind, rows in found.items():
                if rows.any():
                    self._surprises[kind][column.name] += int(rows.sum())

    def _columns(self, outputs: Array) -> dict[str, Any]:
        network = self._model[-1]
        if hasattr(network, "classes_"):
            labels = np.array(
                [inert(k) if isinstance(k, str) else k for k in network.classes_.tolist()]
            )
            chances = network._calibration.probabilities(outputs).T
            named = {f"probability_{k}": p for k, p in zip(network.classes_, chances, strict=True)}
            return {"prediction": labels[class_codes(outputs)], **named}
        halves, found = network._calibration.half_widths(self._coverage), dict[str, Any]()
        for i, (values, half) in enumerate(zip(outputs.T, halves, strict=True)):
            name = self._targets[i] if len(self._targets) == len(halves) else i
            suffix = f"_{name}" * (len(halves) > 1)
            found |= {
                f"prediction{suffix}": values,
                f"lower{suffix}": values - half,
                f"upper{suffix}": values + half,
            }
        return found

    def _outputs(self, frame: pd.DataFrame) -> Array:
        X = self._model[1:-1].transform(self._model[0].encoding_.matrix(frame))
        return np.asarray(self._model[-1]._outputs(X).reshape(len(X), -1))

    def write(self, stream: TextIO) -> int:
        """Write the predictions and count them. Warn at the end of what the model has not seen."""
        count = 0
        # The csv module leaves these bare, though a spreadsheet may end a cell or a row at them.
        texts = [*self._targets, *map(str, getattr(self._model[-1], "classes_", ()))]
        quoting = csv.QUOTE_NONNUMERIC if set("\r\t;") & set("".join(texts)) else csv.QUOTE_MINIMAL
        for block in self._blocks():
            frame = self._model[0]._typed(block, self._targets)
            self._note_surprises(frame)
            for rows in spans(0, len(frame), _ROWS):
                outputs = self._outputs(frame[rows])
                for position in np.flatnonzero(~np.isfinite(outputs).all(axis=1))[:1]:
                    where = f"{block.source}, {row_name(block.cells.index[rows], position)}"
                    raise FloatingPointError(f"{where}: its values overflow the model.")
                pd.DataFrame(self._columns(outputs)).to_csv(
                    stream, index=False, header=not count, lineterminator="\n", quoting=quoting
                )
                count += len(outputs)
        if not count:
            raise ValueError(f"{self._path.name} has no rows of data.")
        for kind, columns in self._surprises.items():
            if columns:
                found = listing(f"{name} ({rows:,})" for name, rows in columns.most_common())
                warn(f"Some of the {counted(count, 'row')} {_SURPRISES[kind]}: {found}.")
        if self._blank:
            warn(f"Of the {counted(count, 'row')}, {self._blank:,} had no value at all.")
        return count
