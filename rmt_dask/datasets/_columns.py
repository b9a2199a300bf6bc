"""Choosing a table's target and feature columns by name."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ..numerics import checks

_INDEX = re.compile(r"unnamed: ?[\d.]+|column \d+|__index_level_\d+__|level_\d+|\.\.\.\d+")
_MISSING = re.compile(r"|na|n/a|nan|null|none|\?|-|<na>|#[a-z/0]+[!?]|#n/a")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+\s*(\D+)")
NUMBER_LIKE = re.compile(r"[^\w]*\d[\d\s.,'’]*(e[-+]?\d+)?[^\w]*", re.IGNORECASE)


def key(name: object) -> str:
    """Spaces around a name and its letter case do not count."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def is_missing(text: str) -> bool:
    """Empty, a usual marker, or a spreadsheet's error value."""
    return bool(_MISSING.fullmatch(key(text)))


def check_labels(file: str, labels: Sequence[str]) -> None:
    """Refuse text that is more likely a fault than a set of classes, if no task says otherwise."""
    cure = "Mend that or, if these really are the classes, use task='classification'."
    seen: dict[str, str] = {}
    for label in labels:
        if is_missing(label):
            raise ValueError(f"The target of {file} has the missing value {label!r}. {cure}")
        if seen.setdefault(key(label), label) != label:
            raise ValueError(f"{file} has the classes {seen[key(label)]!r} and {label!r}. {cure}")
    units = {match and match[1] for match in map(_WITH_UNIT.fullmatch, labels)}
    if all(map(NUMBER_LIKE.fullmatch, labels)) or (len(units) == 1 and None not in units):
        raise ValueError(f"The target of {file} holds numbers as text, like {labels[0]!r}. {cure}")


def names(given: str | Sequence[str] | None) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str | int) else list(given)


@dataclass(frozen=True)
class Choice:
    """Without ``features``, they are all the columns but the targets and ``exclude``."""

    targets: list[str]
    features: list[str]
    exclude: list[str]

    def resolve(self, header: Sequence[str], file: str) -> tuple[list[int], list[int]]:
        """The positions of the features and of the targets."""

        def find(option: str, name: str) -> int:
            found = [i for i, column in enumerate(header) if column == name]
            found = found or [i for i, column in enumerate(header) if key(column) == key(name)]
            if len(found) > 1:
                raise ValueError(f"{file} has {len(found)} columns named {name!r}. Rename one.")
            if not found:
                hint = checks.suggest(name, header)
                raise ValueError(f"{option}={name!r} is not a column of {file}. {hint}")
            return found[0]

        targets = [find("target", name) for name in self.targets]
        left_out = [find("exclude", name) for name in self.exclude]
        rest = [name for i, name in enumerate(header) if i not in targets + left_out]
        features = [find("features", name) for name in self.features or rest]
        if not features or not targets or set(features) & set(targets):
            raise ValueError(
                f"target={self.targets} and features={self.features or rest} of {file} must be "
                "different columns, and at least one of each."
            )
        for name in [] if self.features else rest:
            numbered = (
                key(name).startswith("column")
                and sum(key(n).startswith("column") for n in header) > 2
            )
            if _INDEX.fullmatch(key(name)) and not numbered:
                raise ValueError(index_message(file, name))
        return features, targets


def index_message(file: str, name: str) -> str:
    return (
        f"The column {name!r} of {file} looks like a saved row index, or has no name. Leave it "
        f"out with exclude={name!r}, or keep it by listing it in features."
    )
