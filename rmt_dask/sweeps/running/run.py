"""One run, from the first check to the results."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, replace

import xarray as xr

from ...execution import resources
from ...execution.choice import stepping_aside
from ...execution.errors import WorkersChanged
from ...execution.executor import Executor
from ...execution.resources import MEMORY_LIMIT, Budget, Worker
from ...solvers.base import Job
from ...store.access.lease import Holder
from ...store.buffer import Buffer, Patch
from ...store.grid import Schema
from ...store.writer import Writer
from .. import estimates, schema
from ..planning import limits, planner
from ..planning.routing import MemoryRefusal
from ..specification import Specification
from . import outcome, remarks
from .answering import Evidence, refine
from .destination import Destination
from .dispatch import Dispatcher
from .progress import Progress
from .restarts import Restarts

_UNLIMITED = 2**60  # bytes to plan for while neither a worker nor the user has named a limit


@dataclass(frozen=True, kw_only=True)
class Run:
    """A specification with the place for its results, and the executor that computes them."""

    spec: Specification
    destination: Destination
    executor: Executor
    progress: Progress
    memory_limit: int | None
    ticket: str | None = None  # of a detached run
    restarts: Restarts | None = None  # of its steering task

    @property
    def holder(self) -> Holder:
        """This run, as its store sees it."""
        return Holder(
            say=self.progress.say,
            state=self.progress.state,
            stop=self.executor.stop.set,
            ticket=self.ticket,
        )

    def to_the_end(self) -> xr.Dataset:
        """Compute the cells, and give the user their results, warnings and errors."""
        return outcome.concluded(self.spec, *self.execute())

    def execute(self) -> tuple[xr.Dataset, list[str]]:
        """Compute the cells that the destination lacks. Returns all of them, and the failures."""
        self.executor.watcher = self.progress
        with stepping_aside(), closing(self.executor), closing(self.progress):
            whole, budgets = self.check()
            with self.destination.open(self.spec.study, whole, self.holder) as (buffer, writer):
                if not buffer.is_new:
                    remarks.warn_of_estimates(self.spec, buffer)
                jobs = self.final_plan(buffer, budgets)
                try:
                    failures, notes = self.fill(buffer, writer, jobs)
                except (CancelledError, KeyboardInterrupt):
                    self._answered(buffer, writer)  # so that the finished cells have theirs
                    raise
                failures += self.answer(buffer, writer)
        attrs = {**self.destination.attrs, **notes}
        return outcome.results(self.spec, buffer, failures, attrs), failures

    def _answered(self, buffer: Buffer, writer: Writer | None) -> Evidence:
        if writer:
            writer.flush()
        evidence = Evidence(self.spec, buffer, writer)
        evidence.answer()
        return evidence

    def answer(self, buffer: Buffer, writer: Writer | None) -> list[str]:
        """Give the computed cells their answers, as accurate as asked. Returns the failures."""
        return refine(self.spec, self._answered(buffer, writer), self._simulate)

    def _simulate(self, spec: Specification) -> tuple[Buffer, Sequence[str]]:
        """Carry out some of the further seeds, in memory. What is refused counts as failed."""
        run, buffer = replace(self, spec=spec, restarts=None), Buffer(schema.of(spec))
        cells = int(spec.requested(spec.answer_dims).sum())
        self.progress.begin(f"{len(spec.axes['seed'])} more seeds in {cells:,} cells")
        try:
            jobs = run.final_plan(buffer)
        except ValueError as refusal:
            return buffer, [f"The seeds for the accuracy cannot be simulated. {refusal}"]
        return buffer, run.fill(buffer, None, jobs)[0]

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
            if (stored := self.destination.stored(self.spec.study, whole)) is None:
                raise
            planner.outline(self.spec, budgets, stored)
        return whole, budgets

    def _budgets(self, workers: Sequence[Worker]) -> Sequence[Budget]:
        """Return the budgets of the workers or, if there are none, of one that may come."""
        if workers:
            budgets = resources.budgets(workers, self.memory_limit)
            return self.executor.with_device(budgets, self.spec.device)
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
        if all(job.solver.exact for job in jobs):
            return jobs
        if checked and checked != budgets:
            remarks.warn_of_new_estimates(planner.plan(self.spec, checked, done), jobs)
        if any(budget.is_set_by_the_device for budget in budgets):
            hosts = resources.budgets(workers, self.memory_limit)
            without_it = planner.plan(replace(self.spec, device=None), hosts, done)
            remarks.warn_of_a_small_device(without_it, jobs)
        return jobs

    def fill(
        self, buffer: Buffer, writer: Writer | None, jobs: Sequence[Job]
    ) -> tuple[list[str], dict[str, str]]:
        """Carry out jobs into a buffer, through its store's writer if it has one.

        Returns the failures, and notes for the attributes.
        """
        failures: list[str] = []
        notes: dict[str, str] = {}

        def deliver(patch: Patch) -> None:
            (writer.put if writer else buffer.merge)(patch)
            if patch.reason:
                failures.append(patch.reason)

        dispatcher = Dispatcher(self.spec, self.executor, deliver, self.progress)
        while jobs:
            notes |= estimates.notes(self.spec, jobs, buffer.stored_attrs)
            if writer:
                writer.note(notes)
            remarks.warn_of_mixing(self.spec, jobs, buffer)
            try:
                self._carry_out(dispatcher, writer, jobs)
                break
            except WorkersChanged as change:
                self.progress.say(f"{change} Planning the remaining cells again.")
                self.executor.abandon()
                if writer:
                    writer.flush()
                failures.clear()  # the new plan tries those cells again
                before, jobs = jobs, self.final_plan(buffer)
                remarks.warn_of_new_estimates(before, jobs)
        return failures, notes

    def _carry_out(
        self, dispatcher: Dispatcher, writer: Writer | None, jobs: Sequence[Job]
    ) -> None:
        """Run jobs. One that may have killed earlier starts of a detached run goes first, alone."""
        hopeless, suspects, rest = self.restarts.screen(jobs) if self.restarts else ([], [], jobs)
        self.progress.expect([*suspects, *rest])
        dispatcher.give_up(hopeless)
        if suspects and writer:
            dispatcher.carry_out(suspects)
            writer.flush()
        dispatcher.carry_out(rest)
