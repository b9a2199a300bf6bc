"""What a sweep may leave out, so that rows which depend on each other cannot flatter its errors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .families import Family, Variable
from .specification import Specification

NOT_IN_ORDER = (
    "Rows with an order have no leave-one-out errors, since a row's neighbours in time would give "
    "it away. The test errors are those on later rows."
)
# Below this share of rows with a copy, leaving out single rows lowers an MSE by less than as much.
_HARMLESS_COPIES = 0.01


def _leaves_out(variable: Variable) -> bool:
    return variable.quantity.startswith("loo_")


def without_its_variables(families: Sequence[Family], asked: object) -> list[Family]:
    """Drop the leave-one-out errors, for rows with an order. Refuse any that the user has named."""
    dropped = {v.name for family in families for v in family.variables if _leaves_out(v)}
    names = asked if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    for name in names:
        if isinstance(name, str) and name in dropped:
            raise ValueError(f"variables has {name!r}. {NOT_IN_ORDER}")
    return [family.only({v.name for v in family.variables} - dropped) for family in families]


def prepared(spec: Specification) -> Specification:
    """Tell the planner of the groups that will be left out: the user's, or else copies of a row.

    The dense route finds the copies for itself. Here they only decide the memory that it takes,
    and whether a sketch, which leaves out single rows, may give that error at all.
    """
    variables = [v for family in spec.families for v in family.variables]
    if spec.kind != "ForecastSweep" and not any(map(_leaves_out, variables)):
        return spec
    source, most_copies, share = spec.recipe.source, 0, 0.0
    if spec.method == "sketch" or not source.block_bytes:  # or else a lazy array stays unread
        most_copies, share = spec.data(spec.data_seeds[0]).count_copies(spec.sample_sizes[-1])
    spec = replace(spec, recipe=replace(spec.recipe, most_copies=most_copies))
    if source.dependence == "groups" or share > _HARMLESS_COPIES:
        return replace(spec, families=tuple(family.for_groups() for family in spec.families))
    return spec
