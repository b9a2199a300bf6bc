"""Targets: whether they are numbers or classes, and which classes."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ... import checks
from ...linalg.arrays import Array
from ..containers import holds_numbers, plain
from ..report import Report, listing, warn
from .raw import BadCell, RawTable, key, refuse_infinite
from .words import EXACT_INTEGERS, NUMBER_LIKE, Words, letters

_WHOLE = r"(0|-?[1-9]\d{0,14})(\.0)?"  # whose text is lost in no way as a number
_COMMON_GAPS = 0.1  # share of the rows with a marker, above which it is more likely a class
_USUAL_CLASS = 10  # samples in the median class, beside which a single one looks like a slip
_LONGEST_LABEL = 1000  # characters


def whole_if_possible(values: Array) -> Array:
    """Turn floats back into the whole numbers that they were before a gap came among them."""
    if values.dtype.kind != "f":
        return values
    is_whole = (values == values.round()) & (abs(values) < EXACT_INTEGERS)
    return values.astype(int) if is_whole.all() else values


def _are_numbers(words: Words, is_typed: bool) -> bool:
    """Tell whether a target is meant as numbers, so that any other cell is an error."""
    filled = ~words.gaps_among_words(na_is_word=False)
    count, are_plain = words.texts[filled].nunique(), words.matching(r"[-+]?[.,]?\d[-+.,\deE]*")
    if count == 2:  # two classes, which keep a spelling such as 01, or a long one
        are_codes = is_typed or words.matching(r"0\d+|\d{16,}").any()
        return bool(are_plain[filled].all() and not are_codes)
    has_one_unit = words.most_with_one_unit() == count
    all_numbers = bool(words.matching(NUMBER_LIKE)[filled].all())
    return has_one_unit or all_numbers or words.prevail(are_plain)


def _from_text(column: pd.Series, table: RawTable, task: str | None, report: Report) -> Array:
    """Read text as numbers or as labels. Text stays text in a file that could have held numbers."""
    words, is_typed = Words(column), not table.is_text
    empty = words.matching("")
    gaps = (
        empty if task == "classification" else words.gaps_among_words(na_is_word=words.are_codes())
    )
    if task == "classification":
        are_numbers = not is_typed and bool(words.matching(_WHOLE)[~gaps].all())
    else:
        are_numbers = task == "regression" or _are_numbers(words, is_typed)
    if are_numbers:
        return whole_if_possible(words.numbers(table.decimal))
    labels = words.texts[~gaps].drop_duplicates()
    twins = labels.map(key).duplicated().reindex(words.texts.index, fill_value=False)
    if task is None and twins.any():
        first = next(label for label in labels if key(label) == key(labels[twins.idxmax()]))
        words.refuse(twins, f"differs from {first!r} only in case or spacing.")
    if (gaps & ~empty).any():  # among labels, a marker such as null may be a class
        is_common = words.counts[gaps & ~empty].sum() > max(
            _COMMON_GAPS * len(column), _USUAL_CLASS
        )
        (warn if is_common else report.note)(
            f"In the target, {listing(map(repr, words.texts[gaps & ~empty]))} counts as missing. "
            f"If it is a class, use {checks.argument('task', 'classification')}."
        )
    spellings = words.originals if is_typed and task else words.spellings
    if not is_typed and set(labels) == {"True", "False"}:  # as Python writes its booleans
        spellings = spellings == "True"
    return np.asarray(np.where(gaps, np.array(None), spellings)[words.codes])


def of_file(table: RawTable, task: str | None, report: Report) -> pd.DataFrame:
    """Read the columns of a file's target, which may have gaps."""
    task = "regression" if len(table.names) > 1 else task

    def read(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "mMc":
            raise BadCell(0, f"{column.iloc[0]} is neither a real number nor a class label.")
        if holds_numbers(column):
            refuse_infinite(column.to_numpy(float, na_value=np.nan))
            if column.dtype == object:
                report.fixes.append("A target of decimals is one of numbers.")
        elif not isinstance(column.dtype, pd.CategoricalDtype):
            return pd.Series(_from_text(column, table, task, report), column.index)
        return column

    cure = f"If the target holds class labels, use {checks.argument('task', 'classification')}."
    return pd.concat(table.read_each(read, cure), axis=1)


def _canonical(label: Any) -> Any:
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def _labels(found: Array, levels: list[Any] | None, chosen: Any, report: Report) -> tuple[Any, ...]:
    """List the classes in the order of ``classes`` or of a categorical type, or else sorted."""
    forms = pd.unique(found).tolist()
    present = {_canonical(label): label for label in forms[::-1]}  # each as it is first spelled
    if len(present) < len(forms):
        report.note("Labels that differ only in their Unicode form are one class.", is_fix=True)
    if chosen is not None:
        labels = np.asarray(list(chosen) if np.iterable(chosen) else [chosen], object).tolist()
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        # A file's True, False and 01 may be named as text or as what they stand for.
        spelled = {str(label).lstrip("0"): label for label in present}
        labels = [x if x in present else spelled.get(str(x).lstrip("0"), x) for x in labels]
        wanted = set(map(_canonical, labels))
        if len(wanted) < len(labels) or not wanted <= present.keys():
            raise ValueError(
                f"classes={chosen!r} repeats a class or has one that the data lack. "
                f"Choose different ones from {sorted(present.values(), key=str)[:30]}."
            )
    elif levels is not None:
        labels = [label for label in levels if label in present.values()]
    elif len({type(label) is str for label in forms}) > 1:
        raise ValueError("y mixes text and numbers. Make it all text, or all numbers.")
    else:
        labels = sorted(present.values())
    if max(len(str(label)) for label in forms) > _LONGEST_LABEL:
        raise ValueError(f"A class label is past the limit of {_LONGEST_LABEL:,} characters.")
    if len(labels) < 2:
        raise ValueError(f"There is only the class {labels}. Give at least two classes.")
    if len(labels) > max(len(found) // 2, 30):
        raise ValueError(
            f"y has {len(labels)} classes in {len(found)} samples, such as {labels[0]!r}. If these "
            "are numbers written as text, convert them; if identifiers, use another target."
        )
    return tuple(labels)


def _codes(values: Array, labels: tuple[Any, ...], chosen: bool, test: str | None = None) -> Array:
    """Return each row's class. A named ``test`` set need not have all the ``chosen`` classes."""
    which, forms = pd.factorize(values)
    places = {_canonical(label): place for place, label in enumerate(labels)}
    codes: Array = np.array([places.get(_canonical(form), -1) for form in forms.tolist()])[which]
    if chosen and test is not None and (codes < 0).all():
        raise ValueError(f"tests[{test!r}] has none of classes={labels!r}. Leave that set out.")
    if chosen and test is None and len(np.unique(codes[codes >= 0])) < len(labels):
        raise ValueError(f"classes={labels!r} are not all in the test set. Choose ones that are.")
    if not chosen and (codes < 0).any():
        name = "y_test" if test is None else f"tests[{test!r}]"
        raise ValueError(
            f"{name} has the class {checks.shown(values[codes < 0][0])}, which y lacks. Check its "
            "spelling, choose the classes with classes=, or give task='regression'."
        )
    return codes


def _warn_of_slips(codes: Array, labels: tuple[Any, ...], row: Callable[[int], str]) -> None:
    """Warn of a class that occurs once among common ones, or that is a commoner one misspelt."""
    counts, slips = np.bincount(codes), []
    bare = [letters(label) if isinstance(label, str) else label for label in labels]
    for code, label in enumerate(labels):
        like = max((k for k, x in enumerate(bare) if x == bare[code]), key=counts.__getitem__)
        is_misspelt = counts[like] > 2 * counts[code]
        if is_misspelt or (
            counts[code] == 1 and np.median(counts[counts > 1].tolist() or 0) >= _USUAL_CLASS
        ):
            fault = f"is nearly {labels[like]!r}" if is_misspelt else "occurs only once"
            slips.append(f"{checks.shown(label)}, in {row(int(np.argmax(codes == code)))}, {fault}")
    if slips:
        warn(f"The class {'; and '.join(slips[:5])}. Mend it if it is a slip.")


def check_task(task: str | None) -> None:
    if task is not None:
        checks.choice("task", task, ("classification", "regression"))


def encoded(
    targets: Sequence[pd.DataFrame],
    task: str | None,
    classes: Sequence[Any] | None,
    report: Report,
    row: Callable[[int], str],
    tests: Sequence[str] = (),
) -> tuple[list[Array], tuple[Any, ...] | None]:
    """Return each side's floats, or its class codes with −1 for rows to skip, and the classes.

    If the sides after the first are named ``tests``, they have no say in what the task is.
    """
    check_task(task)
    if classes is not None and task == "regression":
        raise ValueError(f"classes={classes!r} contradicts task='regression'. Leave one out.")
    sides = [np.column_stack([plain(column) for _, column in y.items()]) for y in targets]
    dtype, values = targets[0].dtypes.iloc[0], np.concatenate(sides)
    levels = dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else None
    if task is None and values.shape[1] == 1:
        telling = sides[0] if tests else values
        are_labels = levels is not None or telling.dtype.kind not in "iuf"
        task = "classification" if are_labels or len(np.unique(telling)) == 2 else None
    if classes is None and task != "classification":
        if values.dtype.kind not in "biuf":
            raise ValueError(
                "y holds text, which a regression cannot fit. Give numbers, or one column of "
                "classes."
            )
        return [side.astype(np.float64) for side in sides], None
    if values.shape[1] > 1:
        raise ValueError("y has several columns. For classes, give one column of labels.")
    labels = _labels(sides[0][:, 0], levels, classes, report)
    named = itertools.zip_longest(sides, [None, *tests])
    codes = [_codes(side[:, 0], labels, classes is not None, name) for side, name in named]
    if classes is None:
        _warn_of_slips(codes[0], labels, row)
    return codes, labels
