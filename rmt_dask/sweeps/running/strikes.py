"""Keeping a detached run from dying for ever on a task that kills the worker that steers it.

The dispatcher's own suspicions die with that worker. So each start notes, in the run's ticket, the
first cells that are still missing. If those stay first, they are run alone, and at last given up.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dask.tokenize import tokenize

from ...solvers.base import Job, Region
from ...store import live
from ...store.location import Location

_BEFORE_ALONE, _BEFORE_GIVING_UP = 2, 5  # lost starts


class Screened(NamedTuple):
    given_up: Sequence[Job]
    alone: Sequence[Job]  # to finish and store before the rest start
    rest: Sequence[Job]


def _name(job: Job, region: Region) -> str:
    return tokenize(job.family, [index.tolist() for index in region.positions.values()])


class Strikes:
    """For one start of a steering task. ``counted`` is called once that start is on record."""

    def __init__(self, place: Location, ticket: str, counted: Callable[[], None]) -> None:
        self._place, self._ticket, self._counted = place, ticket, counted
        self._record = live.tickets(place).get(ticket, {}).get("strikes", {})
        self._is_counted = False

    def _count(self, names: Sequence[str]) -> None:
        given_up, first = self._record.get("given_up", []), self._record.get("first")
        lost = self._record["lost"] + 1 if first in names[:1] else 0
        if lost >= _BEFORE_GIVING_UP:
            given_up, names, lost = [*given_up, first], names[1:], 0
        self._record = {"given_up": given_up, "first": next(iter(names), None), "lost": lost}
        live.amend(self._place, self._ticket, {"strikes": self._record})
        self._counted()
        self._is_counted = True

    def screen(self, jobs: Sequence[Job]) -> Screened:
        names = [[_name(job, cells) for cells in job.regions] for job in jobs]
        if not self._is_counted:
            given_up = set(self._record.get("given_up", ()))
            self._count([name for some in names for name in some if name not in given_up])
        suspect = self._record["first"] if self._record["lost"] >= _BEFORE_ALONE else None
        parts: tuple[list[Job], ...] = [], [], []
        for job, some in zip(jobs, names, strict=True):
            fates = [0 if n in self._record["given_up"] else 1 if n == suspect else 2 for n in some]
            for fate in set(fates):
                cells = (one for one, its in zip(job.regions, fates, strict=True) if its == fate)
                parts[fate].append(replace(job, regions=tuple(cells)))
        return Screened(*parts)
