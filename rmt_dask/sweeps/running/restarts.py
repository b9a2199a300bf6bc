"""Keeping a detached run from dying for ever on a task that kills the worker that steers it.

The dispatcher's own suspicions die with that worker. So each start notes, in the run's ticket, the
first cells that are still missing. If those stay first, they are run alone, and at last given up.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dask.tokenize import tokenize

from ...solvers.base import Job, Region
from ...store.access import live
from ...store.access.location import Location

_BEFORE_ALONE, _BEFORE_GIVING_UP = 2, 5  # lost starts


def _name(job: Job, region: Region) -> str:
    return tokenize(job.work, [index.tolist() for index in region.positions.values()])


class Restarts:
    """The record of a steering task's lost starts. ``counted`` is called once this one is on it."""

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

    def screen(self, jobs: Sequence[Job]) -> tuple[list[Job], list[Job], list[Job]]:
        """Split jobs into those to give up, those to finish alone first, and the rest."""
        names = [[_name(job, region) for region in job.regions] for job in jobs]
        if not self._is_counted:
            given_up = set(self._record.get("given_up", ()))
            self._count([name for some in names for name in some if name not in given_up])
        hopeless = set(self._record["given_up"])
        suspects = {self._record["first"]} if self._record["lost"] >= _BEFORE_ALONE else set()

        def parts(is_chosen: Callable[[str], bool]) -> list[Job]:
            found = []
            for job, some in zip(jobs, names, strict=True):
                regions = [r for r, name in zip(job.regions, some, strict=True) if is_chosen(name)]
                if regions:
                    found.append(replace(job, regions=tuple(regions)))
            return found

        return (
            parts(lambda name: name in hopeless),
            parts(lambda name: name in suspects),
            parts(lambda name: name not in hopeless and name not in suspects),
        )
