"""A table before its columns are typed: finding its columns, and saying where a cell is bad."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ... import checks
from .. import containers
from ..report import Report, listing

SPREADSHEET_ROW = "spreadsheet row"  # the name of an index that counts a file's rows from 1
_SAVED_INDEX = re.compile(
    r"unnamed: ?[\d.]+|__index_level_\d+__|__null_dask_index__|level_0|\.\.\.\d+"
)
_MOST_FAULTS = 50  # that one error lists


class BadCell(ValueError):
    """A cell that its column cannot hold. ``position`` counts the column's cells from 0."""

    def __init__(self, position: int, fault: str) -> None:
        super().__init__(fault)
        self.position = position


def key(name: object) -> str:
    """Return a name without its letter case, its Unicode form and the spaces around it."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def names(given: Any) -> list[str]:
    """Return one name or several as a list. A number names a column of a file without a header."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(name) for name in (given if is_several else [] if given is None else [given])]


def row_name(rows: pd.Index, position: Any) -> str:
    counting = "" if rows.name == SPREADSHEET_ROW else " (counting from 0)"
    return f"row {rows[position]}{counting}"


@dataclass(frozen=True)
class RawTable:
    """Cells as they came. Their columns are named by text, and their index numbers the rows."""

    source: str  # its name in messages
    cells: pd.DataFrame
    decimal: str | None = None  # the decimal mark of its text, if that is known
    date_format: str | None = None
    indexes: Collection[str] = ()  # columns that only label the rows
    # Those of an NPZ or Zarr file, which may be wide or lazy. An empty column stands for each.
    arrays: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def in_memory(
        cls, name: str, table: containers.Opened, date_format: str | None = None
    ) -> "RawTable":
        """Wrap a frame or a matrix. Columns without labels are named 0, 1 and so on."""
        values = containers.loaded(table.values)
        if values.ndim != 2 or 0 in values.shape:
            checks.table(name, values)
        frame = pd.DataFrame(values).reset_index(drop=True)
        frame.columns = names(frame.columns if table.columns is None else table.columns)
        return cls(name, frame, date_format=date_format)

    @property
    def is_text(self) -> bool:
        """Tell whether the table is a CSV file or a sheet, whose columns have no types."""
        return bool(self.cells.index.name == SPREADSHEET_ROW)

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns.tolist())

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            found.setdefault(key(name), []).append(position)
        return found

    def matches(self, name: str) -> list[int]:
        """Return the columns of exactly this name, or else those that have its ``key``."""
        alike = self._by_key.get(key(name), [])
        return [position for position in alike if self.names[position] == name] or alike

    def find(self, option: str, name: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}. Rename one.")
        if not found:
            hint = checks.suggest(name, self.names)
            given = checks.argument(option, name)
            raise ValueError(f"{given} is not a column of {self.source}. {hint}")
        return found[0]

    def as_trained(self, features: Sequence[str], others: Collection[str]) -> list[int]:
        """Find the features of a training table, which also had the ``others``."""
        trained, lacking = {*features, *others}, []
        for name in features:
            # Where training had both T and t, one cannot stand for the other.
            found = {self.names[position] for position in self.matches(name)}
            if name not in found and found <= trained:
                lacking.append(repr(name))
        if lacking:
            raise ValueError(
                f"{self.source} lacks the column {listing(lacking)}, which the model needs. "
                f"It has: {listing(self.names)}."
            )
        return [self.find("features", name) for name in features]

    def is_empty(self, position: int) -> bool:
        if self.names[position] in self.arrays:
            return False
        return not self.cells.iloc[:, position].replace("", None).notna().any()

    def other_columns(self, taken: Collection[int], report: Report) -> list[int]:
        """Return the default features. An index is none: it tells how the table was sorted."""
        rest = []
        for position, name in enumerate(self.names):
            if position in taken:
                continue
            if name not in self.indexes and not _SAVED_INDEX.fullmatch(key(name)):
                rest.append(position)
            elif not self.is_empty(position):
                report.treatments[name] = "left out: a row index, or without a name"
                report.fixes.append(f"The row index {name!r} is no feature.")
        return rest

    def array(self, position: int) -> Any:
        """Return one of ``arrays``, which must have a row for each sample."""
        name = self.names[position]
        values = self.arrays[name]
        if values.ndim not in (1, 2) or len(values) != len(self.cells):
            raise ValueError(
                f"In {self.source}, {name!r} has shape {values.shape}, for {len(self.cells)} "
                "samples. Each array needs one row for each sample: choose them with features."
            )
        return values

    def select(self, positions: Sequence[int]) -> "RawTable":
        """Keep these columns. An array X is loaded, and gives the columns X[0], X[1] and so on."""
        if not self.arrays:
            return replace(self, cells=self.cells.iloc[:, list(positions)])
        frames = []
        for position in positions:
            name, values = self.names[position], containers.loaded(self.array(position))
            labels = array_columns(name, values)
            frames.append(pd.DataFrame(values, index=self.cells.index, columns=labels))
        return replace(self, cells=pd.concat(frames, axis=1), arrays={})

    def read_each(
        self, read: Callable[[pd.Series], Any], cure: str, positions: Iterable[int] | None = None
    ) -> list[Any]:
        """Apply ``read`` to these columns, or to all. One error lists all that have a bad cell."""
        found, faults = [], []
        for position in range(len(self.names)) if positions is None else positions:
            try:
                found.append(read(self.cells.iloc[:, position]))
            except BadCell as bad:
                row = row_name(self.cells.index, bad.position)
                faults.append(f"{row}, column {self.names[position]!r}: {bad}")
        if len(faults) == 1:
            raise ValueError(f"{self.source}, {faults[0]} {cure}")
        if faults:
            more = ["..."] if len(faults) > _MOST_FAULTS else []
            heading = f"{self.source} has {len(faults):,} bad columns. {cure}"
            raise ValueError("\n  ".join([heading, *faults[:_MOST_FAULTS], *more]))
        return found


def array_columns(name: str, values: Any) -> list[str]:
    return [name] if values.ndim == 1 else [f"{name}[{j}]" for j in range(values.shape[1])]


def refuse_infinite(values: Any) -> None:
    infinite = np.isinf(values)
    if infinite.any():
        raise BadCell(int(infinite.argmax()), f"{values[infinite][0]} is not a finite number.")
