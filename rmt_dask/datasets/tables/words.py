"""A column of text: which of its cells are gaps, and which are numbers."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ... import checks
from ...linalg.arrays import Array
from .raw import BadCell, key

# These patterns are matched by Arrow, in linear time. \pL is any letter, and \pN any digit.
NUMBER_LIKE = r"(?i)[^\pL\pN_]*\p{Nd}[\p{Nd}\s\pZ.,'’]*(?:e[-+]?\d+)?[^\pL\pN_]*|[-+]?inf(?:inity)?"
GAP = r"(?i)|na|n/a|nan|(?-i:NaT)|null|\?|<na>|#[a-z/0]+[!?]|#n/a"
GAP_AMONG_NUMBERS = rf"{GAP}|none|-"  # among words, those two are words
_PLAIN_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*+\s*+(\D+)")
TRUTH = {"true": 1.0, "false": 0.0}
UNCOMPUTED = "=..."  # stands for a formula whose value a workbook does not hold
_LONGEST_CELL = 10**6  # characters
EXACT_INTEGERS = 2**53  # up to which a float has all digits


def matching(cells: Any, pattern: str) -> Array:
    """Mark the Arrow strings that match a pattern from end to end."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def parse_numbers(cells: Any, decimal: str | None) -> Array:
    """Read Arrow strings as floats, with NaN for each that is no finite number.

    Only where the decimal mark is known can the other mark be taken to separate thousands.
    """
    thousands = "." if decimal == "," else ","
    if decimal and pc.any(pc.match_substring(cells, thousands)).as_py():
        grouped = matching(cells, rf"[-+]?[1-9]\d?\d?(?:[{thousands}]\d{{3}})+(?:[{decimal}]\d*)?")
        spoilt = pc.replace_substring(cells, thousands, "!")
        cells = pc.if_else(grouped, pc.replace_substring(cells, thousands, ""), spoilt)
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        values = pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        values = pc.cast(pc.if_else(matching(cells, _PLAIN_NUMBER), cells, None), pa.float64())
    return np.where(np.isfinite(values), values, np.nan)


def letters(text: str) -> str:
    """Return what is left of a label without case, spaces and stops, to find its misspellings."""
    return re.sub(r"[\s,;:'\"]|\.(?!\d)", "", key(unicodedata.normalize("NFKC", text)))


def _spelled(value: object) -> str:
    """Give a value the same text in any container: 7 for 7.0 too."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.strip().rstrip("\0")


class Words:
    """A column as its distinct ``texts``, so that each is read once. ``codes`` index them by cell.

    ``originals`` are the same as they came, and ``spellings`` lack only the spaces around them.
    """

    def __init__(self, column: pd.Series) -> None:
        try:
            codes, found = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise BadCell(0, "it holds lists or records. Give each entry a column.") from None
        self.originals = np.append(np.asarray(found, object), "")  # the last is for missing cells
        self.codes = codes % len(self.originals)
        self.counts = np.bincount(self.codes, minlength=len(self.originals))
        self.spellings = np.array([_spelled(value) for value in self.originals], object)
        self.texts = pd.Series(
            [unicodedata.normalize("NFC", text) for text in self.spellings], dtype=object
        )
        too_long = self.texts.map(len) > _LONGEST_CELL
        self.refuse(too_long, f"is past the limit of {_LONGEST_CELL:,} characters for a cell.")
        self.refuse(
            self.texts == UNCOMPUTED,
            "is a formula without a stored value. Open the file in a spreadsheet, and save it.",
        )
        self.arrow = pa.array(self.texts, pa.large_string())
        self.filled = ~self.matching(GAP_AMONG_NUMBERS)

    def matching(self, pattern: str) -> Array:
        return matching(self.arrow, pattern)

    def refuse(self, marked: Any, fault: str) -> None:
        """Raise for the first of the marked texts, if there is one."""
        if marked.any():
            index = int(marked.argmax())
            shown = checks.shown(self.texts[index])
            raise BadCell(int(np.argmax(self.codes == index)), f"{shown} {fault}")

    def prevail(self, marked: Array) -> bool:
        """Tell whether the marked texts are most of the cells, or most of the distinct texts."""
        most_cells = 2 * self.counts[marked].sum() > self.counts[self.filled].sum()
        return bool(most_cells or 2 * marked.sum() > self.filled.sum())

    def most_with_one_unit(self) -> int:
        """Count the texts that are numbers with the commonest unit, like 3 kg."""
        units = Counter(match[1] for match in map(_WITH_UNIT.fullmatch, self.texts) if match)
        return max(units.values(), default=0)

    def are_codes(self) -> bool:
        """Tell whether the words are all of two capitals, as NA for Namibia is."""
        words = ~self.matching(GAP)
        return bool(words.any() and self.matching("[A-Z]{2}")[words].all())

    def gaps_among_words(self, *, na_is_word: bool) -> Array:
        return self.matching(GAP) & ~(na_is_word & self.matching("NA|Na"))

    def numbers(self, decimal: str | None) -> Array:
        values = parse_numbers(self.arrow, decimal)
        truths = self.matching("(?i)true|false")
        values[truths] = self.texts[truths].str.lower().map(TRUTH)
        bad = np.isnan(values) & self.filled
        if bad.any():
            self.refuse(bad, f"is not a finite number.{self._cure(int(bad.argmax()), decimal)}")
        return np.asarray(values[self.codes])

    def _cure(self, index: int, decimal: str | None) -> str:
        text, other = self.texts[index], "." if decimal == "," else ","
        if "inf" in key(text) or not (
            self.matching(NUMBER_LIKE)[index] or _WITH_UNIT.fullmatch(text)
        ):
            return ""
        cure = " Save plain numbers, without units, special signs or thousands separators."
        if other not in text:
            return cure
        as_decimal, as_point = checks.argument("decimal", other), checks.argument("decimal", ".")
        either = "" if decimal else f", and if it separates thousands, {as_point}"
        return f" If {other!r} is the decimal mark, use {as_decimal}{either}.{cure}"

    def categories(self, gaps: Array) -> pd.Categorical:
        is_rounded = [
            isinstance(value, float) and EXACT_INTEGERS < abs(value) < np.inf
            for value in self.originals
        ]
        self.refuse(np.array(is_rounded), "is a float that has lost digits. Read codes as text.")
        return pd.Categorical(self.texts.where(~gaps))[self.codes]
