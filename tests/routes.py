"""Making a sweep take the solver that a test is about."""

import copy
from dataclasses import replace


def using(sweep, *names, tile=None):
    """The sweep with only the solvers of these names, in each work that has one of them.

    ``tile`` caps the length of their blocks, so that a small problem has many.
    """

    def narrowed(work):
        solvers = [solver for solver in work.solvers if solver.name in names]
        solvers = [
            replace(s, largest_tile=tile) if tile and not s.in_memory else s for s in solvers
        ]
        return replace(work, solvers=tuple(solvers)) if solvers else work

    sweep = copy.copy(sweep)
    sweep._spec = replace(sweep._spec, works=tuple(map(narrowed, sweep._spec.works)))
    offered = {solver.name for work in sweep._spec.works for solver in work.solvers}
    assert set(names) <= offered, f"this sweep has only the solvers {offered}"
    return sweep


def fits(sweep, memory_limit):
    try:
        sweep.plan(memory_limit)
    except MemoryError:
        return False
    return True
