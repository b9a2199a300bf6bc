"""A sheet of a workbook, whose cells mean what they would in its CSV file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ... import checks
from ...linalg.arrays import Array
from ..report import Report, listing, warn
from ..tables.raw import RawTable, key
from ..tables.words import UNCOMPUTED
from . import delimited
from .delimited import FileOptions


def _explain_gaps(grid: Array, path: Path, sheet: str) -> None:
    """Fill in the cells that are merged with one above, and mark formulas without a value."""
    import openpyxl

    page, (height, width) = openpyxl.load_workbook(path)[sheet], grid.shape
    for merged in page.merged_cells.ranges:
        top, left = merged.min_row - 1, merged.min_col - 1
        if top < height and left < width:
            grid[top : merged.max_row, left] = grid[top, left]
    rows = page.iter_rows(max_row=height, max_col=width)
    is_formula = np.array([[cell.data_type == "f" for cell in row] for row in rows])
    # A program stores the values of all its formulas or of none, and a value may be empty.
    if (grid[is_formula] == "").all():
        grid[is_formula] = UNCOMPUTED


def cells(path: Path, sheet: str | None) -> tuple[Array, list[str]]:
    """Return the cells of a sheet, by default the first, and the names of all sheets."""
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = book.sheet_names
        sheet = checks.choice("sheet", sheets[0] if sheet is None else str(sheet), sheets)
        frame = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    grid = frame.to_numpy(copy=True)
    if (grid == "").any():
        _explain_gaps(grid, path, sheet)
    return grid, sheets


def _spelled(cell: object, decimal: str | None) -> str:
    if isinstance(cell, float):  # an error such as #DIV/0! comes as NaN
        return "#N/A" if np.isnan(cell) else repr(cell).replace(".", decimal or ".")
    return str(cell)


def _decimal_mark(name: str, grid: Array, options: FileOptions, report: Report) -> str | None:
    """Return the mark of the numbers that are stored as text. The other numbers have none."""
    rows = [["0" if isinstance(cell, float) else str(cell) for cell in row] for row in grid]
    blocks = iter([pa.array(rows, delimited.ROWS)])
    table = next(delimited.tables(name, blocks, "\t", options, report, keep_blank=False), None)
    return table.decimal if table else None


def tables(
    name: str,
    grid: Array,
    sheets: list[str],
    options: FileOptions,
    report: Report,
    *,
    keep_blank: bool,
) -> Iterator[RawTable]:
    """Spell the cells of a sheet as text, and read them as the rows of a CSV file."""
    grid = grid[options.skiprows :]
    if len(sheets) > 1 and options.sheet is None:
        choice = f"Choose another with {checks.argument('sheet')}, from: {listing(sheets[1:])}."
        head = {key(cell) for cell in grid[: delimited.HEAD].flat}
        if options.header and head.isdisjoint(map(key, options.wanted)):
            wanted = listing(options.wanted)
            raise ValueError(f"The first sheet of {name} has no column {wanted}. {choice}")
        tell = warn if keep_blank else report.note  # predict prints no report
        tell(f"The sheet is the first, {sheets[0]!r}. {choice}")
    decimal = options.decimal or _decimal_mark(name, grid, options, report)
    rows = [[_spelled(cell, decimal) for cell in row] for row in grid]
    blocks, options = iter([pa.array(rows, delimited.ROWS)]), replace(options, decimal=decimal)
    return delimited.tables(name, blocks, None, options, report, keep_blank=keep_blank)
