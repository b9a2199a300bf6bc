"""The words on a plot. Symbols are mathtext, since Computer Modern's text font has no Greek."""

import math
import re
import unicodedata
from collections.abc import Iterable

import xarray as xr
from matplotlib import rcParams
from matplotlib.mathtext import MathTextParser

from ...sweeps.axes import AXES, DERIVED, SEEDS, TWINS
from ...sweeps.studies import variables_of
from .. import reductions

# TeX and mathtext give these a meaning, or Computer Modern has another glyph in their place.
_RESERVED = {sign: rf"$\{sign}$" for sign in "_%#{}"} | {sign: f"${sign}$" for sign in "<>|"}
_RESERVED |= {"$": r"\$", "\\": r"$\backslash$", "−": "$-$", "×": r"$\times$"}
_LOWER_GREEK = "αβγδεζηθικλμνξπρστυφχψω"
_GREEK = {x: "\\" + unicodedata.name(x).split()[-1].lower() for x in _LOWER_GREEK}
_GREEK |= {"λ": r"\lambda", "Φ": r"\Phi"}  # Unicode spells the first otherwise
_ESCAPES = str.maketrans(_RESERVED | {x: f"${name}$" for x, name in _GREEK.items()})
_MATH = str.maketrans({x: name + " " for x, name in _GREEK.items()} | {"ᵀ": r"^\top"})
_SYMBOL = re.compile(r"(\b(?:γT/n|FFᵀ/T|[np]/T|[nptT])\b)")
# As in Markdown, no space stands inside the dollars and no digit follows, so that prices are text.
_FORMULA = re.compile(r"(\$(?!\s)[^$\n]+(?<!\s)\$(?!\d))")
_DOLLAR = re.compile(r"(?<!\\)\$")  # that opens or closes a formula, for matplotlib
_LONGEST_FORMULA = 1000  # characters
_SPARE_FRAMES = 200  # of Python's stack, by which drawing may be deeper than our trial
_IN_WORDS = {"n/T": "width per sample n/T", "p/T": "input dimension per sample p/T"}
_OWN_NAMES = {x.long_name for x in AXES.values()} | {x.long_name for x in DERIVED.values()}
_SUFFIXES = {
    "": "{}",
    "_theory": "{}, theory",
    "_corrected": "{}, corrected theory",
    "_paired": "{}, two fixed points",
    "_correction": "correction of the {}",
    "_empirical": "{}, simulated",
    "_mean": "{}, simulated",
    "_stderr": "standard error of the {}",
    "_theory_stderr": "standard error of the theory",
    "_gap": "relative gap of the {}",
    "_forecast": "{}, forecast",
    "_lower": "{}, lower end of the band",
    "_upper": "{}, upper end of the band",
    "_constant": "{} of the training mean",
}


def _parse(line: str, spare_frames: int) -> None:
    """Parse from deeper in the stack. The parser recurses, and must not fail first at drawing."""
    if spare_frames:
        _parse(line, spare_frames - 1)
    else:
        MathTextParser("path").parse(line)


def _can_be_typeset(text: str) -> bool:
    """Tell whether matplotlib can draw the text with each pair of dollars as a formula."""
    for line in filter(_DOLLAR.search, text.split("\n")):
        if len(line) > _LONGEST_FORMULA:
            return False
        try:
            _parse(line, _SPARE_FRAMES)
        except (ValueError, RecursionError):
            return False
    return True


def _joined(parts: Iterable[str]) -> str:
    """Join texts, and merge adjacent formulas. An escaped dollar before a formula stays."""
    return re.sub(r"(?<!\\)\$\$", " ", "".join(parts))


def literal(text: object) -> str:
    """Escape text so that it shows as it is. Only valid formulas are typeset."""
    parts = _FORMULA.split(str(text))  # every second one lies between dollars
    escaped = [part.translate(_ESCAPES) for part in parts]
    mixed = escaped.copy()
    for index in range(1, len(parts), 2):
        if _can_be_typeset(parts[index]):
            mixed[index] = parts[index]
    # Formulas that are valid alone may not be so together, as with two superscripts.
    keeps_formulas = mixed != escaped and _can_be_typeset(_joined(mixed))
    return _joined(mixed if keeps_formulas else escaped)


def as_written(text: object) -> str:
    """Pass on a label that was written for matplotlib, or escape it if it cannot be typeset."""
    written = str(text)
    return written if rcParams["text.usetex"] or _can_be_typeset(written) else literal(written)


def typeset(words: str) -> str:
    """Set the symbols among our own words in italics."""
    parts = _SYMBOL.split(words)
    return "".join(f"${x.translate(_MATH)}$" if i % 2 else literal(x) for i, x in enumerate(parts))


def number(value: float) -> str:
    """Format a number for use inside mathtext."""
    if value == math.inf:
        return r"\infty"
    if value == int(value) and abs(value) < 1e5:
        return str(int(value))
    if 1e-3 <= abs(value) < 1e5:
        return f"{float(f'{value:.3g}'):g}"
    return scientific(value)


def scientific(value: float, digits: int = 3) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    factor = f"{float(mantissa):g}"
    factor = factor[:-1] if abs(float(mantissa)) == 1 else factor + r"{\times}"
    return f"{factor}10^{{{int(exponent)}}}" if value else "0"


def is_number(values: xr.DataArray) -> bool:
    return values.dtype.kind in "iuf"


def of_an_axis(values: xr.DataArray) -> str:
    """Label an axis. A user's own ``long_name`` may be mathtext already, as in xarray's plots."""
    name = str(values.name)
    words = values.attrs.get("long_name", AXES[name].long_name if name in AXES else None)
    if words is None:
        return literal(name)
    return typeset(_IN_WORDS.get(words, words)) if words in _OWN_NAMES else as_written(words)


def of_a_variable(ds: xr.Dataset, name: str) -> str:
    for error, title in reductions.errors(ds).items():
        suffix = name.removeprefix(error)
        if name.startswith(error) and suffix in _SUFFIXES:
            return literal(_SUFFIXES[suffix].format(title))
    titles = {row.name: row.title for row in variables_of(ds)}
    return literal(titles.get(name) or name.replace("_", " "))


def of_a_point(point: xr.Dataset | xr.DataArray, names: Iterable[str]) -> list[str]:
    def one(name: str) -> str:
        value = point[name].item()
        if not is_number(point[name]):
            return literal(value)
        symbol = AXES[name].symbol if name in AXES else None
        said = typeset(symbol or name) if name in AXES else literal(name)
        equation = f"= {number(value)}$"
        return (
            f"{said[:-1]} {equation}"
            if _DOLLAR.match(said, len(said) - 1)
            else f"{said}$ {equation}"
        )

    return [one(name) for name in names]


def fixed(ds: xr.Dataset) -> list[str]:
    """List the coordinates with one value. Of a ratio and its size, only the axis is listed."""
    names = [x for x in AXES if x in ds.coords and ds[x].size == 1 and x not in SEEDS]

    def gives_way(name: str) -> bool:
        twin = TWINS.get(name)
        follows = AXES[name].stands_for is not None
        return twin in names and name not in ds.dims and (twin in ds.dims or follows)

    return [name for name in names if not gives_way(name) and ds[name].notnull().item()]
