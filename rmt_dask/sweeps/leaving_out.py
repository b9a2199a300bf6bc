"""What a sweep may leave out, so that rows which depend on each other cannot flatter its errors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..datasets.dependence import HARMLESS_SHARE
from .specification import Specification
from .variables import Variable

NOT_IN_ORDER = (
    "Rows with an order have no leave-one-out errors, since a row's neighbours in time would give "
    "it away. The test errors are those on later rows."
)


def without_its_variables(rows: Sequence[Variable], asked: Iterable[object]) -> list[Variable]:
    """Drop the leave-one-out errors, for rows with an order. Refuse any that the user has named."""
    for name in asked:
        if name in [row.name for row in rows if row.leaves_out]:
            raise ValueError(f"variables has {name!r}. {NOT_IN_ORDER}")
    return [row for row in rows if not row.leaves_out]


def prepared(spec: Specification) -> Specification:
    """Tell the planner of the groups that will be left out: the user's, or else copies of a row.

    The dense route finds the copies for itself. Here they only decide the memory that it takes,
    and whether a sketch, which leaves out single rows, may give that error at all.
    """
    variables = [v for work in spec.works for v in work.variables]
    if spec.study.samples != "pilot" and not any(v.leaves_out for v in variables):
        return spec
    source, most_copies, share = spec.data_spec.source, 0, 0.0
    if spec.method == "sketch" or not source.block_bytes:  # or else a lazy array stays unread
        most_copies, share = spec.data(spec.data_seeds[0]).count_copies(spec.sample_sizes[-1])
    spec = replace(spec, data_spec=replace(spec.data_spec, most_copies=most_copies))
    if source.dependence == "groups" or share > HARMLESS_SHARE:
        works = (
            replace(work, solvers=tuple(solver.for_groups() for solver in work.solvers))
            for work in spec.works
        )
        return replace(spec, works=tuple(works))
    return spec
