"""Rows of text, from a CSV file or a sheet: their separator, header and decimal mark."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ... import checks
from ...linalg.arrays import Array
from ..report import Report
from ..tables.raw import SPREADSHEET_ROW, RawTable, key
from ..tables.words import NUMBER_LIKE, matching, parse_numbers
from . import decimal_mark

_SEPARATORS = "\t;|,"  # commas come last, since beside another they may be decimal marks
HEAD = 50  # rows in which the separator and the header are looked for
_BLOCK_LINES, _BLOCK_CHARACTERS = 256, 2**20  # a block has at least so many of both
ROWS = pa.list_(pa.string())


@dataclass(kw_only=True)
class FileOptions:
    """How a user says that a file is written. None stands for what the file shows."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skiprows: int = 0
    header: bool = True
    date_format: str | None = None
    sheet: str | None = None
    wanted: Collection[str] = ()  # names of columns that were asked for. They show the header.
    as_text: Collection[str] = ()  # columns whose spelling counts, even if they look like numbers
    only_wanted: bool = False  # whether no column is used but those that are wanted
    not_numbers: Collection[str] = ()  # columns that are left out, or taken as categories
    trained_decimal: str | None = None  # the mark that the training file showed, or was given

    def __post_init__(self) -> None:
        self.sep = "\t" if self.sep in ("\\t", "tab") else self.sep
        if self.sep is not None and not (isinstance(self.sep, str) and len(self.sep) == 1):
            given = checks.argument("sep", self.sep)
            raise ValueError(f"{given} is not one character. Give one, such as ';'.")
        if self.decimal is not None:
            checks.choice("decimal", self.decimal, ".,")
        self.skiprows = checks.whole("skiprows", self.skiprows, 0)


def _parsed(lines: Sequence[str], sep: str, more: Iterable[str] = ()) -> list[list[str]]:
    """Split lines into rows. A quoted cell that is open at their end goes on in ``more``."""
    reader = csv.reader(itertools.chain(lines, more), delimiter=sep, skipinitialspace=sep != " ")
    rows, limit = [], csv.field_size_limit(2**31 - 1)
    try:
        while reader.line_num < len(lines):
            rows.append(next(reader))
    finally:
        csv.field_size_limit(limit)
    return rows


def _head(rows: Iterable[list[str]], options: FileOptions) -> dict[int, list[str]]:
    """Return the first rows that are not blank, by position, without a title above the table.

    The rows of a title are shorter than the table's own, or mostly empty.
    """
    head = {i: [cell.strip() for cell in row] for i, row in enumerate(rows) if "".join(row).strip()}
    if not head or not options.header:
        return head
    [(width, _)] = Counter(len(row) for row in reversed(head.values())).most_common(1)
    filled = {i: sum(map(bool, row)) for i, row in head.items()}
    for start, row in head.items():
        is_named = filled[start] > 1 and bool(_wanted_in(row, options))
        is_full = 2 * filled[start] > np.median(list(filled.values()))
        if (len(row) == width and (is_full or is_named)) or (is_full and is_named):
            return {i: row for i, row in head.items() if i >= start}
    return head


def _wanted_in(row: list[str], options: FileOptions) -> set[str]:
    return set(map(key, row)) & set(map(key, options.wanted))


def separator(lines: Sequence[str], usual: str, options: FileOptions) -> str:
    """Choose the one that shows a wanted name in the header, and gives most rows its width."""

    def merit(sep: str) -> tuple[bool, int, bool]:
        rows = list(_head(_parsed(lines[:HEAD], sep), options).values()) or [[]]
        is_named = options.header and bool(_wanted_in(rows[0], options))
        even = sum(len(row) == len(rows[0]) > 1 for row in rows)
        return is_named, even, not even and sep == usual

    return max(_SEPARATORS, key=merit)


def next_lines(file: TextIO) -> list[str]:
    return [*itertools.islice(file, _BLOCK_LINES), *file.readlines(_BLOCK_CHARACTERS)]


def split(lines: list[str], file: TextIO, sep: str) -> Iterator[Any]:
    """Yield blocks of rows as Arrow lists of cells, from these lines and the rest of the file."""
    while lines:
        if all(sep in line and '"' not in line for line in lines):  # four times as fast
            yield pc.split_pattern(pa.array(lines, pa.string()), sep)
        else:
            yield pa.array(_parsed(lines, sep, file), ROWS)
        lines = next_lines(file)


def _header(name: str, head: dict[int, list[str]], options: FileOptions) -> list[str]:
    first, *body = head.values()
    if not options.header:
        return [str(number) for number in range(1, len(first) + 1)]
    # Columns may be named by numbers, such as years, but those are rarely fractions.
    numbers = list(itertools.compress(first, matching(pa.array(first), NUMBER_LIKE)))
    named = _wanted_in(first, options)
    is_data = named <= set(numbers) and (not named or not all(map(str.isdigit, numbers)))
    if is_data and 2 * len(numbers) > len(first):
        no_header = checks.argument("header", False)
        raise ValueError(f"{name} starts with numbers. Add a header, or use {no_header}.")
    rows_end_in_separator = {tuple(row[len(first) :]) for row in body} == {("",)}
    return [*first, ""] if rows_end_in_separator else first


def _grid(
    name: str, rows: Any, numbers: Array, width: int, sep: str | None
) -> tuple[Any, Array, Array]:
    """Return the trimmed cells and the numbers of the rows of this width, and which are filled.

    Any other row must be blank.
    """
    cells, widths = rows.flatten(), np.asarray(pc.list_value_length(rows))
    row_of, cells = np.asarray(pc.list_parent_indices(rows)), pc.utf8_trim_whitespace(cells)
    for index in np.flatnonzero(pc.match_substring(cells, "\n")) if sep else ():
        lines = cells[index].as_py().splitlines()[1:]
        if any(line.count(sep) >= width - 1 for line in lines):
            raise ValueError(
                f"{name}, row {numbers[row_of[index]]}: a quote opens a cell that runs on over "
                "whole rows. Close or remove the quote."
            )
    filled = np.bincount(row_of, pc.binary_length(cells), len(rows)) > 0
    fits = widths == width
    if (filled & ~fits).any():
        row = np.argmax(filled & ~fits)
        raise ValueError(
            f"{name}, row {numbers[row]}: it has {widths[row]} fields, and the first row {width}. "
            f"Look for a stray {sep!r} or quote, a note or an unnamed index column in: "
            f"{str(sep).join(rows[row].as_py()).strip()[:80]!r}"
        )
    return cells if fits.all() else cells.filter(fits[row_of]), numbers[fits], filled[fits]


def _used(names: pd.Index, unnamed: set[str], options: FileOptions) -> Array:
    """Mark the columns that may be read as numbers."""
    keys = names.map(key)
    is_wanted = keys.isin([key(name) for name in options.wanted])
    is_used = is_wanted if options.only_wanted else is_wanted | ~names.isin(unnamed)
    return np.asarray(is_used & ~keys.isin([key(name) for name in options.not_numbers]))


def _decimal_mark(
    name: str, cells: Any, rows: Array, is_used: Array, sep: str | None, trained: str | None
) -> str | None:
    """Return the decimal mark of the columns that are used, if this block of rows settles it."""
    commas_separate = sep == "," and len(is_used) > 1
    if sep is None or not is_used.any() or (sep == "," and trained is None):
        return None
    cells = cells.filter(np.tile(is_used, len(rows)))
    if commas_separate:  # then a point is a decimal mark, unless some numbers have quoted commas
        return trained if matching(cells, r"[-+]?[\d.]*,[\d.,]+").any() else None
    return decimal_mark.shown_by(name, cells, rows, trained)


def _frame(cells: Any, are_numbers: Array, decimal: str | None) -> pd.DataFrame:
    """Parse the columns of nothing but numbers at once, since their text is far larger.

    ``are_numbers`` marks the columns that may be such. Those that are not lose their mark.
    """
    places = np.arange(len(cells)).reshape(-1, len(are_numbers))
    tried = cells.filter(np.tile(are_numbers, len(places)))
    values = parse_numbers(tried, decimal).reshape(len(places), -1)
    is_empty = np.asarray(pc.binary_length(tried)).reshape(values.shape) == 0
    passed = (is_empty | ~np.isnan(values)).all(axis=0)
    are_numbers[are_numbers] = passed
    numbers = pd.DataFrame(values[:, passed], columns=np.flatnonzero(are_numbers))
    texts = {i: cells.take(places[:, i]).to_pandas() for i in np.flatnonzero(~are_numbers)}
    return pd.concat([numbers, pd.DataFrame(texts, index=numbers.index)], axis=1).sort_index(axis=1)


def tables(
    name: str,
    blocks: Iterator[Any],
    sep: str | None,
    options: FileOptions,
    report: Report,
    *,
    keep_blank: bool,
) -> Iterator[RawTable]:
    """Make a table of each block of rows. With ``keep_blank``, a row of empty cells is a row."""
    first = next(blocks, pa.array([], ROWS))
    head = _head(first[:HEAD].to_pylist(), options)
    if not head:
        skipped = checks.argument("skiprows", options.skiprows)
        raise ValueError(f"{name} has no header or rows after {skipped}.")
    header, above = _header(name, head, options), min(head) + 1 if options.header else 0
    start, decimal = options.skiprows + above + 1, options.decimal
    if "".join(first[: min(head)].flatten().to_pylist()).strip():
        report.note(f"The header is on row {start - 1}, below a title.")
    names = pd.Index([cell or f"column {i + 1}" for i, cell in enumerate(header)])
    unnamed = set(names) - set(header)
    are_numbers = ~names.map(key).isin([key(text) for text in options.as_text])
    is_used = _used(names, unnamed, options)
    for rows in itertools.chain([first[above:]], blocks):
        cells, numbers, filled = _grid(name, rows, start + np.arange(len(rows)), len(names), sep)
        start += len(rows)
        if not keep_blank and not filled.all():
            cells, numbers = cells.filter(np.repeat(filled, len(names))), numbers[filled]
        if len(numbers):
            if decimal is None:
                decimal = _decimal_mark(name, cells, numbers, is_used, sep, options.trained_decimal)
            frame = _frame(cells, are_numbers, decimal)
            frame.columns, frame.index = names, pd.Index(numbers, name=SPREADSHEET_ROW)
            yield RawTable(name, frame, decimal, options.date_format, unnamed)
    if decimal == "," and not options.decimal:
        report.note("The decimal mark is ','.")
