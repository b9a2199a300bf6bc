"""Running jobs: small ones as a stream of tasks, and large ones in turn over all the workers."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any

from dask.delayed import Delayed
from distributed import KilledWorker

from ..blocks.cluster import ClusterError
from ..blocks.runner import Batch, Runner
from ..store.sheet import Piece
from .jobs import Job, Work, attempt
from .methods import Site
from .routes import Machine

Deliver = Callable[[Job, list[Piece]], None]


def run(work: Work, jobs: Sequence[Job], runner: Runner, on: Machine, deliver: Deliver) -> None:
    dense = [job for job in jobs if job.route.name == "dense"]
    suspects = _stream(work, dense, runner, on, deliver)
    # Dask blames every task on a worker that dies. Only one that kills when alone is guilty.
    for job, _ in suspects:
        for box in job.boxes:
            for alone, error in _stream(work, [replace(job, boxes=(box,))], runner, on, deliver):
                deliver(alone, alone.failed(error))
    for together in _sharing(work, [job for job in jobs if job.route.name != "dense"]):
        _steer(work, together, runner, deliver)


def _stream(
    work: Work, jobs: Sequence[Job], runner: Runner, on: Machine, deliver: Deliver
) -> list[tuple[Job, KilledWorker]]:
    """Run dense jobs, and return those whose workers died."""
    suspects: list[tuple[Job, KilledWorker]] = []
    # Many tasks run best on one BLAS thread each, and a few on all that there are.
    busy = max(sum(job.method.family.label is not None for job in jobs), 1)
    spare = on.threads // -(-busy // on.workers)

    def build(job: Job, problem: Delayed) -> Delayed:
        allowance = job.route.layout.allowance
        allowance = replace(allowance, threads=max(allowance.threads, spare))
        return allowance.task(job.method.family.name, job.run, problem)

    def receive(job: Job, result: Any) -> None:
        if isinstance(result, KilledWorker):
            suspects.append((job, result))
        else:
            deliver(job, job.failed(result) if isinstance(result, BaseException) else result)

    def batches() -> Iterator[Batch]:
        for (seed, p, T), some in itertools.groupby(jobs, lambda j: (j.data_seed, j.p, j.T)):
            problem = work.data(seed).problem_task(runner, p, T, attempt)
            longest_first = sorted(some, key=lambda job: -job.seconds)
            yield problem, [(partial(build, job), partial(receive, job)) for job in longest_first]

    runner.stream(batches())
    return suspects


def _sharing(work: Work, jobs: Sequence[Job]) -> list[list[Job]]:
    """Tall jobs that differ only in T add to one Gram matrix, if their samples are nested."""
    groups: dict[Any, list[Job]] = {}
    for number, job in enumerate(jobs):
        key: Any = number
        if job.route.name == "blockwise-tall" and work.recipe.nests(job.p):
            rest = ((dim, i.tobytes()) for dim, i in job.boxes[0].index.items() if dim != "T")
            key = job.route.layout, *rest
        groups.setdefault(key, []).append(job)
    return list(groups.values())


def steered(work: Work, jobs: Sequence[Job], runner: Runner) -> Iterator[list[Piece]]:
    job = jobs[0]
    site = Site(runner, work.data(job.data_seed), job.route, job.p, [one.T for one in jobs])
    for one, outcome in zip(jobs, job.method.steer(site, job.boxes[0].cells), strict=True):
        yield one.pieces([outcome])


def _steer(work: Work, jobs: list[Job], runner: Runner, deliver: Deliver) -> None:
    for last_try in (False, True):
        try:
            runner.watcher.begin(jobs[-1].seconds)
            for pieces in steered(work, tuple(jobs), runner):
                deliver(jobs.pop(0), pieces)
        except (ClusterError, CancelledError):
            raise
        except Exception as error:
            if isinstance(error, KilledWorker) and not last_try:
                continue
            for job in jobs:
                deliver(job, job.failed(error))
        return
