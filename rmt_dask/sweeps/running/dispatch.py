"""Carrying out a plan: each job goes to its solver, and each answer comes back as patches."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial

import numpy as np
from dask.delayed import Delayed
from distributed import KilledWorker

from ...execution.errors import ClusterError, WorkersChanged
from ...execution.executor import Executor
from ...solvers.base import Job, Region, Result
from ...solvers.context import Context
from ...store.buffer import Patch
from ..planning import planner
from ..planning.routing import MemoryRefusal
from ..specification import Specification
from . import patches
from .progress import Progress

# These end the run, or this plan. Any other exception fails only the cells that raised it.
_NOT_A_CELLS_FAULT = (ClusterError, WorkersChanged, CancelledError)


class Dispatcher:
    """Runs jobs on an executor, and calls ``deliver`` with every patch as soon as it is there."""

    def __init__(
        self,
        spec: Specification,
        executor: Executor,
        deliver: Callable[[Patch], None],
        progress: Progress,
    ) -> None:
        self._spec, self._executor = spec.trimmed(), executor
        self._deliver, self._progress = deliver, progress
        self._chunks = self._spec.data_spec.source.chunks()
        self._context: Context | None = None
        self._samples: Hashable = None  # what decides those of the context
        self._waiting: list[Job] = []  # the plan, and then fallbacks for unsolved cells
        self._suspects: list[Job] = []  # whose workers died
        self._is_last_try = False  # whether a job whose worker dies now has failed for good
        # By the id of each started job: its answers to come, and one more until it has no others.
        self._awaited: dict[int, int] = {}

    def carry_out(self, jobs: Sequence[Job]) -> None:
        """Run the jobs. Raises ``WorkersChanged`` if the rest of them need a new plan."""
        self._waiting, self._suspects = list(jobs), []
        while self._waiting or self._suspects:
            # Dask blames every task on a worker that dies. Only one that kills alone is guilty.
            self._is_last_try = not self._waiting
            batch = [self._suspects.pop(0)] if self._is_last_try else self._waiting
            self._waiting = []
            self._start_afresh()
            for job in batch:
                self._start(job)
            self._executor.finish()

    def give_up(self, jobs: Sequence[Job]) -> None:
        """Mark the cells of jobs that are known to kill their workers."""
        death = RuntimeError("KilledWorker: the worker that steered the run died at each attempt")
        for job in jobs:
            self._fail(job, job.regions, death)

    def _start_afresh(self) -> None:
        """Let go of all earlier tasks, or the same keys would bring their exceptions back."""
        self._context = None
        self._executor.abandon()

    def _context_for(self, job: Job) -> Context:
        last, samples = self._context, (job.data_seed, job.settings, job.p, job.T)
        if last is None or self._samples != samples:
            self._samples = samples
            self._context = last = Context(
                executor=self._executor,
                data_spec=self._spec.data(job.data_seed, job.settings),
                p=job.p,
                T=job.T,
                chunks=self._chunks,
                budget=job.budget,
            )
        return last

    def _start(self, job: Job) -> None:
        self._awaited[id(job)] = 1
        if job.solver.runs_alone:
            self._executor.finish()
        try:
            for regions, results in job.solver.solve(self._context_for(job), job):
                self._awaited[id(job)] += 1
                if isinstance(results, Delayed):
                    self._executor.submit(results, partial(self._receive, job, regions))
                else:
                    self._receive(job, regions, results)
        except _NOT_A_CELLS_FAULT:
            raise
        except Exception as error:  # from tasks that the solver waited for, before any answer
            self._receive(job, job.regions, error)
        else:
            self._count_down(job)

    def _receive(
        self, job: Job, regions: Sequence[Region], results: list[Result] | BaseException
    ) -> None:
        if isinstance(results, _NOT_A_CELLS_FAULT):
            raise results
        if isinstance(results, KilledWorker) and not self._is_last_try:
            self._suspects += [replace(job, regions=(one,)) for one in regions]
        elif isinstance(results, BaseException):
            self._fail(job, regions, results)
        else:
            for one, result in zip(regions, results, strict=True):
                self._deliver(
                    patches.patch(self._spec, job, self._settled(job, one, result), result)
                )
        self._count_down(job)

    def _fail(self, job: Job, regions: Sequence[Region], error: BaseException) -> None:
        for region in regions:
            self._deliver(patches.patch(self._spec, job, region, Result.failure(error)))

    def _settled(self, job: Job, region: Region, result: Result) -> Region:
        """Return the cells whose result is final. The others go to a fallback, if one has room."""
        if not job.solver.fallbacks():
            return region
        unsolved = region.wanted & ~np.asarray(result.solved)
        if not unsolved.any():
            return region
        try:
            self._waiting += planner.fallback(self._spec, job, region.part(unsolved))
        except MemoryRefusal:
            return region  # which then fail, for the solver's own reason
        return replace(region, wanted=region.wanted & ~unsolved)

    def _count_down(self, job: Job) -> None:
        self._awaited[id(job)] -= 1
        if not self._awaited[id(job)]:
            self._progress.finish(job)
