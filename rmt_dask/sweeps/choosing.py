"""Which variables a sweep computes: the usual ones, or the named ones and what those need."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .. import checks
from ..datasets.specification import DataSpecification
from . import leaving_out
from .answers import Answer
from .study import Study, Work
from .variables import Variable, diagnostics, with_references


class Chosen(NamedTuple):
    """These are the fields of the same names of a specification."""

    works: tuple[Work, ...]
    answers: tuple[Answer, ...]
    named: frozenset[str] | None


def _names(given: object, works: Sequence[Work], rows: Sequence[Variable]) -> list[Any]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    statuses = [work.status for work in works if work.status]  # which always come
    names = [name for name in listed if name not in statuses]
    return names + [row.name for row in rows if row.measure and row.measure.own]


def _check(names: list[Any], rows: Sequence[Variable]) -> None:
    options = [row.name for row in rows]
    for name in names or [names]:  # an empty list is refused as a whole
        if name not in options:
            raise ValueError(
                f"variables has {checks.shown(name)}, which is not a result of this sweep, "
                f"given its seeds, its data and its theory setting. "
                f"{checks.suggest(name, options)}"
            )


def _in_time(rows: Sequence[Variable], asked: Iterable[object]) -> list[Variable]:
    """Drop what only the ridge fit has. Refuse any of that which the user has named."""
    for row in rows:
        if row.in_time == "absent" and row.name in asked:
            raise ValueError(
                f"variables has {row.name!r}, whose formula holds only once training has ended. "
                "Leave out either it or time."
            )
    return [row for row in rows if row.in_time != "absent"]


def _named(rows: Sequence[Variable], names: Sequence[str]) -> tuple[Variable, ...]:
    """Return the rows that a user has named, each of which is then owed at every cell.

    What they are judged by comes along, hidden, so that their store keeps their doubt too.
    """
    chosen = [replace(row, by_default="always") for row in rows if row.name in names]
    judged = [row for row in chosen if row.needs_diagnostics]
    if not judged:
        return tuple(chosen)
    by = diagnostics(rows, leaves_out=all(row.leaves_out for row in judged))
    absent = with_references(by) - set(names)
    hidden = [
        replace(row, by_default="along", is_hidden=True) for row in rows if row.name in absent
    ]
    return (*chosen, *hidden)


def _for_answers(whole: Work, chosen: Work, answers: Sequence[Answer]) -> Work:
    """Make what the answers follow from owed at every cell, and hidden if nobody has named it."""
    needed = {name for one in answers for name in (*one.needs, *one.takes, one.simulated)}
    rows = {row.name: row for row in chosen.variables}
    for row in whole.variables:
        if row.name in needed:
            own = rows.get(row.name, replace(row, is_hidden=True))
            rows[row.name] = replace(own, by_default="always")
    return replace(chosen, variables=tuple(rows.values()))


def variables(
    study: Study,
    works: Sequence[Work],
    data_spec: DataSpecification,
    given: object,
    *,
    has_accuracy: bool,
    has_time: bool,
) -> Chosen:
    """Keep the variables that the user has named, or by default all that apply."""
    answers = [one for one in study.answers if data_spec.classes or not one.for_classes]
    rows = [row for answer in answers for row in answer.variables]
    rows += [v for work in works for v in work.variables if data_spec.classes or not v.for_classes]
    names = None if given is None else _names(given, works, rows)
    if data_spec.source.dependence == "order":
        rows = leaving_out.without_its_variables(rows, names or ())
    if has_time:
        rows = _in_time(rows, names or ())
    if names is None:
        usual = {row.name for row in rows if row.by_default != "never"}
        kept = [work.only(usual) for work in works]
    else:
        _check(names, rows)
        asked = [one for one in answers if any(row.name in names for row in one.variables)]
        if has_accuracy and not asked:
            asked = answers[:1]
            names += [row.name for row in answers[0].variables]
        answers = asked
        kept = [replace(work, variables=_named(work.variables, names)) for work in works]
    kept = [_for_answers(whole, own, answers) for whole, own in zip(works, kept, strict=True)]
    return Chosen(
        works=tuple(work for work in kept if work.variables),
        answers=tuple(answers),
        named=None if names is None else frozenset(names),
    )
