"""The second half of planning: which solver takes which widths of a region, on which workers.

Exact results come first, and then speed. So more memory or more workers never make a plan worse.
"""

import bisect
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from ...execution.resources import Budget
from ...solvers.base import Request, Solver
from ...solvers.cost import Cost, Size
from ...store.grid import Array
from ..study import Work

_CUTS = 16  # places at which ending the first solver's widths is tried
_PREDICTION_COPIES = 4  # a mean and a variance, each in parts and joined
_DEVICE_COPIES = 1.5  # of the entries that a solver counts, since the array API works out of place
_SAMPLES_PER_FEATURE = 4  # of a sketch, below which it is not suggested


class MemoryRefusal(ValueError, MemoryError):
    """The work cannot fit, and was not started."""


class Route(NamedTuple):
    """A solver, on some of the workers, for consecutive positions on the last inner axis."""

    solver: Solver
    budget: Budget
    cost: Cost
    widths: slice

    def elapsed(self, company: int) -> float:
        """Return the seconds that it adds to a run, whose ``company`` keeps other workers busy."""
        cost, workers = self.cost, self.budget.workers
        side_by_side = 1 if self.solver.runs_alone else min(company, workers)
        return max(cost.seconds / workers, cost.span / side_by_side) / self.budget.threads


def by_sketch(
    work: Work, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
) -> Route | None:
    """Return the route of a sketch, if one suits these cells and the method does not allow it."""
    sketch = work.sketch_if_useful()
    if not sketch or _SAMPLES_PER_FEATURE * request.sketch_width > size.T:
        return None
    cost = sketch.cost(size, axes, request, budget)
    fits = cost is not None and cost.fits(budget)
    return Route(sketch, budget, cost, slice(None)) if cost and fits else None


class Router:
    """Routes one box of a work's cells."""

    def __init__(
        self,
        work: Work,
        size: Size,
        axes: Mapping[str, Array],
        request: Request,
        budgets: Sequence[Budget],
    ) -> None:
        self._work, self._size, self._axes, self._request = work, size, axes, request
        self._budgets = budgets
        # Exact solvers on all the workers, then on the larger ones alone, and only then estimates.
        self._options = [
            (solver, budget)
            for exact in (True, False)
            for budget in budgets
            for solver in work.solvers
            if solver.exact == exact
        ]
        self._length = len(axes["n"]) if work.cuts_widths else 1  # otherwise the box is not cut
        self._cost = functools.cache(self._uncached_cost)

    def _uncached_cost(self, option: int, start: int, stop: int) -> Cost | None:
        solver, budget = self._options[option]
        axes = (
            {**self._axes, "n": self._axes["n"][start:stop]}
            if self._work.cuts_widths
            else self._axes
        )
        kept = self._prediction_entries(solver, axes)
        if self._request.device:
            return self._cost_on_a_device(solver, axes, budget, kept)
        rest = budget.cut_to(budget.entries - kept) if kept else budget
        cost = solver.cost(self._size, axes, self._request, rest)
        if cost is None or not kept:
            return cost
        entries = cost.entries + kept
        share = entries / max(budget.entries, 1) if solver.in_memory else cost.share
        return replace(cost, entries=entries, share=share)

    def _cost_on_a_device(
        self, solver: Solver, axes: Mapping[str, Array], budget: Budget, kept: float
    ) -> Cost | None:
        """Lay the work out for tasks that take turns, each of which has the whole worker."""
        rest = replace(budget.cut_to(budget.entries / _DEVICE_COPIES - kept), threads=1)
        cost = solver.cost(self._size, axes, self._request, rest)
        return cost and replace(cost, entries=_DEVICE_COPIES * (cost.entries + kept), share=1.0)

    def _prediction_entries(self, solver: Solver, axes: Mapping[str, Array]) -> float:
        """Count the predictions of each test sample, which any solver holds beside its own work."""
        rows = (row for row in self._work.variables if row.of_each_sample)
        if not any(solver.gives(row.quantity) for row in rows):
            return 0
        size, cells = self._size, math.prod(map(len, axes.values()))
        return _PREDICTION_COPIES * cells * size.tested * size.outputs * size.targets * size.models

    def _longest(self, option: int, start: int) -> int:
        """Find the end of the longest run of widths from ``start`` that an option has room for."""

        def is_too_long(stop: int) -> bool:
            cost = self._cost(option, start, stop)
            return cost is None or not cost.fits(self._options[option][1])

        if not is_too_long(self._length):
            return self._length
        return start + bisect.bisect(range(start + 1, self._length), False, key=is_too_long)

    def _route(self, option: int, start: int, stop: int) -> Route:
        cost = self._cost(option, start, stop)
        assert cost is not None
        return Route(
            *self._options[option],
            cost,
            slice(start, stop) if self._work.cuts_widths else slice(None),
        )

    def _cover(self, cut: int) -> tuple[list[Route], int]:
        """Give widths up to ``cut`` to the first option, and the rest greedily to the others.

        Returns the routes, and the position at which no option could go on.
        """
        routes, start = [self._route(0, 0, cut)] if cut else [], cut
        first = 1 if self._options[0][0].in_memory else 0  # one task serves all of its widths
        while start < self._length:
            for option in range(first, len(self._options)):
                if (stop := self._longest(option, start)) > start:
                    routes.append(self._route(option, start, stop))
                    break
            else:
                break
            start = stop
        return routes, start

    def best(self, company: int) -> list[Route]:
        """Choose the routes with the fewest estimates, and among those the fastest."""
        longest = self._longest(0, 0)
        lattice = np.linspace(0, self._length, _CUTS + 1).astype(int).tolist()
        # A solver that takes some widths may still decline the narrow ones alone.
        shorter = (c for c in lattice if c < longest and (not c or self._cost(0, 0, c)))
        covers = [self._cover(cut) for cut in sorted({longest, *shorter})]
        complete: list[list[Route]] = [
            routes for routes, end in reversed(covers) if end == self._length
        ]
        if not complete:
            raise self._refusal(covers[-1][1])
        return min(
            complete,
            key=lambda routes: (
                sum(not route.solver.exact for route in routes),
                sum(route.elapsed(company) for route in routes),
            ),
        )

    def _refusal(self, position: int) -> MemoryRefusal:
        size, budget = self._size, self._budgets[-1]
        costs = (self._cost(option, position, position + 1) for option in range(len(self._options)))
        width = f"n={self._axes['n'][position]}, " if self._work.cuts_widths else ""
        what = f"The {self._work.name} at {width}T={size.T}, p={size.p}"
        if "T" in self._axes and size.T:  # one computation on those samples serves every T
            what = f"The {self._work.name} up to T={self._axes['T'][-1]}, from {size.T} samples"
        least = min(filter(None, costs), key=lambda cost: cost.entries, default=None)
        advice = ""
        if self._options[0][0].name == "sketch":
            advice = (
                f" The memory grows with the square of sketch_width={self._request.sketch_width}."
            )
        elif by_sketch(self._work, size, self._axes, self._request, budget):
            advice = " With method='sketch' it fits, as an estimate."
        elif self._work.declined:
            advice = f" The {self._work.declined[0]} route needs less, but cannot follow time=."
        if any(row.of_each_sample for row in self._work.variables):
            advice += " The predictions of all its cells count too. Ask for those in fewer cells."
        if least is None:
            return MemoryRefusal(f"{what} is too large for this NumPy's 32-bit LAPACK.{advice}")
        if least.entries <= budget.entries:
            return MemoryRefusal(
                f"{what} needs about {format_bytes(int(least.client_bytes))} in this process "
                f"for its Krylov steps, and there is {format_bytes(budget.client_memory)}. Use a "
                f"cluster or a larger machine, or lower probes, max_steps or T.{advice}"
            )
        if budget.is_set_by_the_device and budget.device_memory is not None:
            return MemoryRefusal(
                f"{what} with {size.tested} test samples needs "
                f"{format_bytes(budget.device_memory_for(least.entries))} on the device, which has "
                f"{format_bytes(budget.device_memory)} free. Use a larger one or none, or lower T, "
                f"n, p or test_size.{advice}"
            )
        if not size.T:
            return MemoryRefusal(
                f"The cells of one {self._work.name} need workers with "
                f"{format_bytes(budget.limit_for(least.entries))} of memory, and the limit is "
                f"{format_bytes(budget.limit)}. Raise it, or run the grid in parts."
            )
        also = f", or use {self._work.last_resort}" if self._work.last_resort else ""
        return MemoryRefusal(
            f"{what} with {size.tested} test samples needs workers with "
            f"{format_bytes(budget.limit_for(least.entries))} of memory, and the limit is "
            f"{format_bytes(budget.limit)}. Give the workers more memory (or raise memory_limit), "
            f"or lower T, n, p or test_size{also}.{advice}"
        )
