"""CSV and TSV files. Nothing is guessed: what does not parse is reported with its likely cause."""

import bisect
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..numerics.problem import Array
from ._columns import NUMBER_LIKE, Choice, check_labels, is_missing, key


@dataclass(frozen=True)
class Dialect:
    sep: str
    decimal: str
    encoding: str
    skiprows: int


class Delimited:
    """Rows are numbered as in a spreadsheet: the file's first is row 1."""

    def __init__(self, path: Path, dialect: Dialect, choice: Choice) -> None:
        self._path, self._name, self._dialect, self._choice = path, path.name, dialect, choice
        self._blank: list[int] = []
        self._uneven: Any = None

    def _header(self) -> tuple[int, list[str]]:
        """The number of lines up to and with the header, and its names."""
        sep, skip = self._dialect.sep, self._dialect.skiprows
        with self._path.open(encoding=self._dialect.encoding) as file:
            lines = list(itertools.islice(file, skip + 50))
        if any("\0" in line for line in lines):
            raise UnicodeError("it holds zero bytes")
        reader = csv.reader(lines[skip:], delimiter=sep, skipinitialspace=True)
        header = next((row for row in reader if any(cell.strip() for cell in row)), None)
        if header is None:
            raise ValueError(f"{self._name} has no header or rows after skiprows={skip}.")
        wanted = {key(name) for name in self._choice.targets}
        if not wanted <= set(map(key, header)):
            self._explain_header(lines, wanted, header)
        return skip + reader.line_num, [cell.strip() for cell in header]

    def _explain_header(self, lines: list[str], wanted: set[str], header: list[str]) -> None:
        sep, skip = self._dialect.sep, self._dialect.skiprows
        for (number, line), mark in itertools.product(enumerate(lines), [sep, *",;\t| "]):
            row = next(csv.reader([line], delimiter=mark, skipinitialspace=mark != " "), [])
            if len(row) > 1 and wanted <= set(map(key, row)) and (mark != " " or len(header) == 1):
                causes = [f"the header is on row {number + 1}: use skiprows={number}"] * (
                    number != skip
                )
                causes += [f"the separator is {mark!r}: use sep={mark!r}"] * (mark != sep)
                if causes:
                    raise ValueError(f"In {self._name}, {', and '.join(causes)}.")
        if sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in header) >= max(len(header) - 1, 1):
            raise ValueError(
                f"{self._name} starts with numbers. Add a header that names its columns."
            )

    def _odd_row(self, row: Any) -> str:
        if not row.text.replace(self._dialect.sep, "").strip():
            self._blank.append(row.number)
            return "skip"
        self._uneven = row
        return "error"

    def _batches(self, skip: int, columns: int) -> Iterator[tuple[Array, Any]]:
        """Row numbers, and the trimmed cells, column after column."""
        labels, first = [str(i) for i in range(columns)], skip + 1
        reading = {"skip_rows": skip, "column_names": labels, "use_threads": False}
        parsing = {"ignore_empty_lines": False, "newlines_in_values": True}
        with pyarrow.csv.open_csv(
            self._path,
            pyarrow.csv.ReadOptions(encoding=self._dialect.encoding, **reading),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.sep, invalid_row_handler=self._odd_row, **parsing
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
        ) as reader:
            for batch in filter(len, reader):
                numbers = np.arange(first, first + len(batch) + len(self._blank))
                numbers = numbers[~np.isin(numbers, self._blank)][: len(batch)]
                first = numbers[-1] + 1
                cells = pa.concat_arrays(batch.columns)
                self._check_quotes(cells, numbers, columns)
                yield numbers, pc.utf8_trim_whitespace(cells)

    def _check_quotes(self, cells: Any, rows: Array, columns: int) -> None:
        """A stray quote makes one cell of the rows that follow it."""
        breaks = pc.or_(pc.match_substring(cells, "\n"), pc.match_substring(cells, "\r"))
        for index in np.flatnonzero(breaks).tolist():
            lines = cells[index].as_py().splitlines()[1:]
            if not lines or any(line.count(self._dialect.sep) >= columns - 1 for line in lines):
                raise ValueError(
                    f"{self._name}, row {rows[index % len(rows)]}: a quote opens a cell that runs "
                    "on over whole rows. Close or remove the quote."
                )

    def _parse(self, cells: Any) -> Array:
        if self._dialect.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        return np.asarray(pc.cast(cells, pa.float64()))

    def _is_number(self, cells: Any) -> bool:
        try:
            return bool(np.isfinite(self._parse(cells)).all())
        except pa.ArrowInvalid:
            return False

    def _numbers(self, cells: Any, rows: Array, columns: Sequence[str], cure: str) -> Array:
        """Cells in row-major order as a matrix, or an error about the first that is no number."""
        try:
            if np.isfinite(values := self._parse(cells)).all():
                return np.array(values).reshape(len(rows), len(columns))
        except pa.ArrowInvalid:
            pass  # found and reported below
        index = bisect.bisect(
            range(len(cells)), False, key=lambda i: not self._is_number(cells[: i + 1])
        )
        text, (row, column) = cells[index].as_py(), divmod(index, len(columns))
        where = f"{self._name}, row {rows[row]}, column {columns[column]!r}"
        if is_missing(text):
            raise ValueError(
                f"{where}: the value is missing ({text!r}). Fill it in, or remove the row."
            )
        if NUMBER_LIKE.fullmatch(text):
            other = "," if self._dialect.decimal == "." else "."
            cure = "Save plain numbers, without units, special signs or thousands separators."
            if other in text and self._dialect.decimal not in text:
                cure = f"If {other!r} is the decimal mark, use decimal={other!r}. {cure}"
        raise ValueError(f"{where}: {text!r} is not a finite number. {cure}")

    def _target(self, cells: Any, rows: Array, columns: Sequence[str], task: str | None) -> Array:
        labels = pc.unique(cells).to_pylist()
        numeric = any(NUMBER_LIKE.fullmatch(label) for label in labels)
        missing = [x for x in labels if not x or (is_missing(x) and task != "classification")]
        if missing:
            row, column = divmod(pc.index(cells, missing[0]).as_py(), len(columns))
            raise ValueError(
                f"{self._name}, row {rows[row]}, column {columns[column]!r}: the value is missing "
                f"({missing[0]!r}). Remove the row. If it is a class, use task='classification'."
            )
        if task == "classification":
            numeric = all(re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.0)?", label) for label in labels)
        if numeric or task == "regression" or len(columns) > 1:
            cure = "If the target holds class labels, use task='classification'."
            values = self._numbers(cells, rows, columns, cure)
            return (
                values.astype(int)
                if (values == values.round()).all() and abs(values).max() < 2**53
                else values
            )
        if task != "classification":
            check_labels(self._name, labels)
        return np.asarray(cells.to_numpy(zero_copy_only=False))

    def _read(self, task: str | None) -> tuple[Array, Array, list[str]]:
        skip, raw = self._header()
        header = [name or f"column {i + 1}" for i, name in enumerate(raw)]
        blocks, labels, numbers, chosen = [], [], [], None
        for rows, cells in self._batches(skip, len(header)):
            filled = np.asarray(pc.binary_length(cells)).reshape(len(header), -1).T > 0
            kept = np.flatnonzero(filled.any(axis=1))  # a blank row holds no sample
            if not len(kept):
                continue
            if chosen is None:  # nor does a column without a name or a value
                real = [i for i, name in enumerate(raw) if name or filled[:, i].any()]
                found = self._choice.resolve([header[i] for i in real], self._name)
                chosen = [np.array(real)[some] for some in found]
            if np.delete(filled, real, axis=1).any():
                raise ValueError(f"{self._name} has values in a column without a name. Name it.")
            X, y = (cells.take((kept[:, None] + len(rows) * some).ravel()) for some in chosen)
            cure = "Features must be numbers: encode the column, or leave it out with exclude."
            blocks.append(self._numbers(X, rows[kept], [header[i] for i in chosen[0]], cure))
            labels.append(y)
            numbers.append(rows[kept])
        if chosen is None:
            raise ValueError(f"{self._name} has a header but no rows of data.")
        targets = [header[i] for i in chosen[1]]
        y = self._target(pa.concat_arrays(labels), np.concatenate(numbers), targets, task)
        return np.concatenate(blocks), y, [header[i] for i in chosen[0]]

    def read(self, task: str | None) -> tuple[Array, Array, list[str]]:
        """X, y, and the names of X's columns."""
        try:
            return self._read(task)
        except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
            if row := self._uneven:
                raise ValueError(
                    f"{self._name}, row {row.number}: it has {row.actual_columns} fields, and the "
                    f"header {row.expected_columns}. Look for a stray {self._dialect.sep!r} or "
                    f"quote, a note or an unnamed index column in: {row.text[:80]!r}"
                ) from None
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise ValueError(
                    f"{self._name} is not text in encoding={self._dialect.encoding!r}. Save it as "
                    "UTF-8, or give its encoding, such as 'cp1252' or 'utf-16'."
                ) from None
            raise ValueError(f"{self._name} has no rows that read as a table: {error}") from None
