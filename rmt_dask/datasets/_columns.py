"""Choosing a table's target and feature columns by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..numerics import checks

_INDEX = re.compile(r"(unnamed: ?\d+|column \d+|__index_level_\d+__|level_\d+|\.\.\.\d+)")


def key(name: object) -> str:
    """Spaces around a name and its letter case do not count."""
    return " ".join(str(name).split()).casefold()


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
            if _INDEX.fullmatch(key(name)) and name == header[0] and not _all_numbered(header):
                raise ValueError(index_message(file, name))
        return features, targets


def _all_numbered(header: Sequence[str]) -> bool:
    return sum(bool(_INDEX.fullmatch(key(name))) for name in header) > len(header) / 2


def index_message(file: str, name: str) -> str:
    return (
        f"The column {name!r} of {file} looks like a saved row index. Leave it out with "
        f"exclude={name!r}, or keep it by listing it in features."
    )
