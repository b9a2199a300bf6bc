"""Which decimal mark a table of text uses, since 2.683 may be nearly 3 or nearly 3,000."""

from typing import Any

import numpy as np

from ... import checks
from ...linalg.arrays import Array
from ..tables.words import NUMBER_LIKE, matching

# A number whose mark cannot separate thousands, and one whose mark could.
_CLEAR = r"[-+]?(?:(?:0|\d{4,})[MARK]\d+|\d*[MARK](?:\d\d?|\d{4,}))(?:[eE]\S+)?"
_UNCLEAR = r"[-+]?[1-9]\d?\d?[MARK]\d{3}"


def shown_by(name: str, cells: Any, rows: Array, trained: str | None) -> str | None:
    """Return the mark that the cells show, or None. Refuse a point that could be either.

    ``cells`` are Arrow strings, row after row, and ``rows`` has the numbers of those rows.
    ``trained`` is the mark of the training file, which settles what the cells leave open.
    """

    def marked(pattern: str, mark: str = "") -> Array:
        return matching(cells, pattern.replace("MARK", mark)).reshape(len(rows), -1)

    clear = {mark: marked(_CLEAR, mark) for mark in ".,"}
    unclear = {mark: marked(_UNCLEAR, mark) for mark in ".,"}
    if not any(found.any() for found in (*clear.values(), *unclear.values())):
        return None
    # A stray 1.5 in a column of words says nothing about the numbers.
    holds_numbers = 2 * marked(NUMBER_LIKE).sum(axis=0) >= (~marked("")).sum(axis=0)
    shown = [mark for mark in ".," if (clear[mark] & holds_numbers).any()]
    if len(shown) == 2:
        return trained or "."
    if shown:
        [mark] = shown
        if trained not in (None, mark):
            # The two files disagree, so each column has to show the new mark for itself.
            is_open = holds_numbers & ~clear[mark].any(axis=0)
            _refuse_unclear(name, cells, rows, unclear[mark] & is_open, mark)
        return mark
    if trained is None:
        _refuse_unclear(name, cells, rows, unclear["."] & holds_numbers, ".")
        return None
    # Models of format 1 record a point by default, so a point never makes 1,500 a whole number.
    is_settled = unclear["."].any() or (trained == "," and unclear[","].any())
    return trained if is_settled else None


def _refuse_unclear(name: str, cells: Any, rows: Array, unclear: Array, mark: str) -> None:
    if unclear.any():
        index = int(unclear.argmax())
        row = np.unravel_index(index, unclear.shape)[0]
        what, other = ("point", ",") if mark == "." else ("comma", ".")
        raise ValueError(
            f"{name}, row {rows[row]}: the {what} in {cells[index].as_py()!r} could be a decimal "
            f"mark, or separate thousands. Use {checks.argument('decimal', mark)} for the first, "
            f"or {checks.argument('decimal', other)} for the second."
        )
