"""What was done to a user's table on its way in, and what the user should know about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .. import cautions, checks

_MOST_LISTED = 8  # names or values in one line
_MOST_COLUMNS = 30  # in one line of the report, where the user looks for what should be left out


class DataWarning(UserWarning):
    """The data can be used as they are, but probably not with the result that was meant."""


def warn(message: str) -> None:
    cautions.warn(message, DataWarning)


def listing(values: Iterable[object], most: int = _MOST_LISTED) -> str:
    values = list(values)
    shown = ", ".join(checks.shortened(str(value), 40) for value in values[:most])
    more = len(values) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Report:
    """A report is filled in while a table is read. Names are empty where the arrays had none."""

    features: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    treatments: dict[str, str] = field(default_factory=dict)  # of each column, by name
    notes: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)  # why release 0.1 read other values
    dependence: str = ""  # the warning that the rows may not be independent
    date_formats: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None  # the mark that the file showed, or was given
    identifiers: list[str] = field(default_factory=list)  # numbers that were left out as such
    numbered_columns: int = 0  # of a file without a header

    def note(self, text: str, *, is_fix: bool = False) -> None:
        if text not in self.notes:
            self.notes.append(text)
        if is_fix:
            self.fixes.append(text)

    def __str__(self) -> str:
        alike: dict[str, list[str]] = {}
        for name, treatment in self.treatments.items():
            alike.setdefault(treatment, []).append(name)
        columns = [
            f"{listing(names, _MOST_COLUMNS)}: {treatment}" for treatment, names in alike.items()
        ]
        return "\n".join([*self.notes, *columns])
