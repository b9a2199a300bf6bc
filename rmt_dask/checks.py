"""Check arguments, with messages that name the argument, the value and the cure."""

import difflib
import math
import numbers
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import numpy.typing as npt

MAX_SIZE = 10**9  # beyond which the graph of one pass would fill the client
_LONGEST = 100  # characters of a value that a message repeats
# The arguments that the caller gives as flags of a command, and not as keywords of a function.
_flags: ContextVar[frozenset[str]] = ContextVar("flags", default=frozenset())


def shortened(text: str, longest: int = _LONGEST) -> str:
    """Return text to quote in a message, without its middle if it is long."""
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-(longest // 2) :]}"


def shown(value: object) -> str:
    """Return a value as the user typed it, without NumPy's wrapping."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and value.bit_length() > _LONGEST:  # Python refuses to print these
        sign = "-" if value < 0 else ""
        return f"about {sign}1e{int(value.bit_length() * math.log10(2))}"
    return shortened(repr(shortened(value) if isinstance(value, str) else value), 2 * _LONGEST)


@contextmanager
def given_as_flags(names: Iterable[str]) -> Iterator[None]:
    """Make ``argument`` spell the named arguments as flags, within this context."""
    token = _flags.set(frozenset(names))
    try:
        yield
    finally:
        _flags.reset(token)


def argument(name: str, value: object = ...) -> str:
    """Spell an argument for a message, as its caller would type it, with or without a value.

    For example, ``max_n=8`` in Python is ``--max-n 8`` on the command line, and ``header=False``
    is ``--no-header``.
    """
    typed = "" if value is ... else shown(value)
    if name not in _flags.get():
        return f"{name}={typed}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {typed}".rstrip()


def suggest(word: object, options: Iterable[str]) -> str:
    """Return a sentence that offers the nearest option, then all of them."""
    options = [shortened(option) for option in options]
    by_case = {option.lower(): option for option in options}
    close = difflib.get_close_matches(
        shortened(word if isinstance(word, str) else shown(word)).lower(), by_case, n=1
    )
    hint = f"Did you mean {by_case[close[0]]!r}? " if close else ""
    more = ", ..." if len(options) > 30 else "."
    return f"{hint}Choose from: {', '.join(options[:30])}{more}"


def choice(name: str, value: object, options: Iterable[str]) -> str:
    """Return the value if it is one of the options, and refuse it otherwise."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{argument(name, value)} is not known. {suggest(value, options)}")
    return value


def real(name: str, value: Any, minimum: float = -math.inf, *, strict: bool = False) -> float:
    """Return a finite float of at least ``minimum``, or above it if ``strict``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{argument(name, value)} is not a number. Give a number.")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(
            f"{argument(name, value)} is past the limit of 1e308. Give a smaller number."
        )
    # A float32 0.1 means 0.1, and adding zero turns -0.0 into 0.0.
    number = float(str(value) if isinstance(value, np.float32 | np.float16) else value) + 0.0
    if not math.isfinite(number):
        raise ValueError(f"{argument(name, value)} is not finite. Give a finite number.")
    if number < minimum or (strict and number == minimum):
        bound = f"above {minimum:g}" if strict else f"of {minimum:g} or more"
        raise ValueError(f"{argument(name, value)} is out of range. Give a number {bound}.")
    return number


def whole(name: str, value: Any, minimum: int = 1) -> int:
    """Return an integer of at least ``minimum``. Floats that are whole up to rounding pass."""
    number = real(name, value)
    nearest = int(value) if isinstance(value, numbers.Integral) else round(number)
    if not math.isclose(number, nearest, rel_tol=1e-12):
        raise ValueError(f"{argument(name, value)} is not a whole number. Round it, to {nearest}.")
    if not minimum <= nearest < 2**63:
        bound = f"of {minimum} or more" if nearest < minimum else "below 2**63"
        raise ValueError(f"{argument(name, value)} is out of range. Give a whole number {bound}.")
    return nearest


def size(name: str, value: Any, of: str = "") -> int:
    """Return a number of samples or of neurons that are really to be made."""
    number = whole(name, value)
    if number > MAX_SIZE:
        raise ValueError(f"{name}={number:,} is past the limit of {MAX_SIZE:,}{of}. Lower it.")
    return number


def unmasked(values: Any) -> npt.NDArray[Any]:
    """Return a plain array, in which a masked value is missing: NaN, or else None."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    is_numbers = values.dtype.kind in "biuf"
    filled = np.array(values.data, np.float64 if is_numbers else object)
    filled[np.ma.getmaskarray(values)] = np.nan if is_numbers else None
    return filled


def finite(name: str, values: npt.NDArray[Any], first_row: int = 0, *, cure: str = "") -> None:
    """Refuse NaN, infinity and masked values, saying where the first one is."""
    values = unmasked(values)
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    where = np.argwhere(~np.isfinite(values))[0]
    column = f", column {where[1]}" if len(where) > 1 else ""
    value = values[tuple(where)]
    raise ValueError(
        f"{name} has {'NaN' if np.isnan(value) else value} at row {first_row + where[0]}{column} "
        f"(counting from 0). Drop or fill in the missing and infinite values first.{cure}"
    )


def table(name: str, values: Any) -> None:
    """Refuse a NumPy or Dask array that is not a matrix of real numbers."""
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(
            f"{name} has shape {values.shape}. Give a 2-D array with one sample in each row; "
            f"for a single feature use {name}.reshape(-1, 1)."
        )
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {values.dtype}. Encode its columns as real numbers.")


def matrix(name: str, values: Any) -> npt.NDArray[Any]:
    """Return a finite float64 matrix."""
    array = unmasked(values)
    table(name, array)
    finite(name, array)
    return array.astype(np.float64, copy=False)


def inert(label: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = label.lstrip()[:1] in tuple("=+-@＝＋－＠") or label[:1] in ("\t", "\r", "\n")
    return f"'{label}" if risky else label
