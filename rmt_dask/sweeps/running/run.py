"""One run, from the first check to the results."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr

from ...execution import resources
from ...execution.choice import stepping_aside
from ...execution.errors import WorkersChanged
from ...execution.executor import Executor
from ...execution.memory import MEMORY_LIMIT
from ...execution.resources import Budget, Worker
from ...solvers.base import Job
from ...store.buffer import Buffer, Patch
from ...store.grid import Array, Schema
from ...store.lease import Holder
from ...store.writer import REASONS
from .. import estimates, schema
from ..planning import limits, planner
from ..planning.routing import MemoryRefusal
from ..specification import Specification
from . import remarks
from .destination import Destination, Sink
from .dispatch import Dispatcher
from .progress import Progress
from .strikes import Strikes

_LISTED = 5  # failures in a message
_UNLIMITED = 2**60  # bytes to plan for while neither a worker nor the user has named a limit


class SweepError(RuntimeError):
    """Some cells of a sweep failed. The others are finished, and stored if there is a store.

    Parameters
    ----------
    failures : sequence of str
        For each part that failed, where it is and why.
    results : xarray.Dataset
        All the requested cells, with NaN in the failed ones. From a lazy dataset, only the
        cells of the block that failed.
    """

    def __init__(self, failures: Sequence[str], results: xr.Dataset) -> None:
        more = f"\n  and {len(failures) - _LISTED} more" if len(failures) > _LISTED else ""
        super().__init__(
            f"{len(failures)} parts of the sweep failed. The other cells are finished, and a "
            "rerun tries the failed ones again.\n  " + "\n  ".join(failures[:_LISTED]) + more
        )
        self.failures, self.results = list(failures), results

    def __reduce__(self) -> tuple[Any, ...]:
        return SweepError, (self.failures, self.results)


class Outcome(NamedTuple):
    """How a run ended."""

    results: xr.Dataset
    failures: list[str]
    doubts: Array | None  # that the solvers had, even of checks that no variable stores
    hidden: list[str]  # variables of ``results`` that serve only to judge the others

    @classmethod
    def of(cls, spec: Specification, buffer: Buffer, failures: list[str], attrs: Any) -> "Outcome":
        """The requested cells of a buffer, which is of no further use."""
        for name, field in buffer.schema.fields.items():
            buffer.arrays[name][~spec.requested(field.dims)] = field.fill
        notes = {k: v for k, v in buffer.stored_attrs.items() if k in estimates.NOTES}
        attrs = {**buffer.schema.attrs, **notes, **attrs, "failures": failures[-REASONS:]}
        results = schema.dataset(buffer.schema, buffer.filled_arrays(), attrs)
        return cls(results, failures, buffer.doubts, spec.hidden)

    def concluded(self) -> xr.Dataset:
        """Warn and raise as the user is promised, or else return the results."""
        remarks.warn_of_doubts(self.results, self.doubts)
        results = self.results.drop_vars(self.hidden, errors="ignore")
        if self.failures:
            raise SweepError(self.failures, results)
        return results


@dataclass(frozen=True, kw_only=True)
class Run:
    spec: Specification
    destination: Destination
    executor: Executor
    progress: Progress
    memory_limit: int | None
    ticket: str | None = None  # of a detached run
    strikes: Strikes | None = None  # of its steering task

    @property
    def holder(self) -> Holder:
        """This run, as its store sees it."""
        return Holder(
            say=self.progress.say,
            state=self.progress.state,
            stop=self.executor.stop.set,
            ticket=self.ticket,
        )

    def execute(self) -> Outcome:
        """Compute the cells that the destination lacks."""
        self.executor.watcher = self.progress
        with stepping_aside(), closing(self.executor), closing(self.progress):
            whole, budgets = self.check()
            with self.destination.open(whole, self.holder) as sink:
                if not sink.buffer.is_new:
                    remarks.warn_of_estimates(self.spec, sink.buffer)
                failures, notes = self.fill(sink, self.final_plan(sink.buffer, budgets))
        return Outcome.of(self.spec, sink.buffer, failures, {**self.destination.attrs, **notes})

    def check(self) -> tuple[Schema, Sequence[Budget]]:
        """Refuse what cannot work, before the store is touched.

        Returns the schema, and the budgets under which the work fits.
        """
        limits.check(self.spec, MEMORY_LIMIT)
        self.spec.try_own_kernels()
        whole = schema.fingerprinted(self.spec, self.executor)
        budgets = self._budgets(self.executor.workers())
        try:
            planner.outline(self.spec, budgets)
        except MemoryRefusal:  # unless the store has those cells
            if (stored := self.destination.stored(whole)) is None:
                raise
            planner.outline(self.spec, budgets, stored)
        return whole, budgets

    def _budgets(self, workers: Sequence[Worker]) -> Sequence[Budget]:
        """Those of the workers or, if there are none, of one that may come."""
        if workers:
            return resources.budgets(workers, self.memory_limit)
        return [resources.future_budget(1, 1, self.memory_limit or _UNLIMITED)]

    def final_plan(self, done: Buffer, checked: Sequence[Budget] = ()) -> Sequence[Job]:
        """Plan for the real workers. This waits for a first, unless there is nothing for it to do.

        It warns of estimates that would have been exact under the ``checked`` budgets.
        """
        workers = self.executor.workers()
        if not workers:
            if not planner.outline(self.spec, self._budgets(workers), done):
                return ()
            workers = self.executor.workers(wait=True)
        budgets = self._budgets(workers)
        jobs = planner.plan(self.spec, budgets, done)
        if checked and checked != budgets and not all(job.solver.exact for job in jobs):
            remarks.warn_of_new_estimates(planner.plan(self.spec, checked, done), jobs)
        return jobs

    def fill(
        self, sink: Sink, jobs: Sequence[Job] | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """Compute what the sink lacks. Returns the failures, and notes for the attributes."""
        failures: list[str] = []
        notes: dict[str, str] = {}

        def deliver(patch: Patch) -> None:
            sink.put(patch)
            failures.extend([patch.reason] if patch.reason else [])

        dispatcher = Dispatcher(self.spec, self.executor, deliver, self.progress)
        jobs = self.final_plan(sink.buffer) if jobs is None else jobs
        while jobs:
            notes |= estimates.notes(self.spec, jobs, sink.buffer.stored_attrs)
            sink.note(notes)
            remarks.warn_of_mixing(self.spec, jobs, sink.buffer)
            given_up, alone, rest = self.strikes.screen(jobs) if self.strikes else ((), (), jobs)
            self.progress.expect([*alone, *rest])
            try:
                dispatcher.give_up(given_up)
                if alone:
                    dispatcher.carry_out(alone)
                    sink.flush()
                dispatcher.carry_out(rest)
                break
            except WorkersChanged as change:
                self.progress.say(f"{change} Planning the remaining cells again.")
                self.executor.abandon()
                sink.flush()
                failures.clear()  # the new plan tries those cells again
                before, jobs = jobs, self.final_plan(sink.buffer)
                remarks.warn_of_new_estimates(before, jobs)
        return failures, notes
