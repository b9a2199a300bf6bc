"""A run that the cluster owns: one of its tasks steers the run and writes the store.

The submitter checks the workers, prepares the store, and hands the rest over. If the steering
task's worker is lost, Dask starts the task again elsewhere, and it resumes from the store as any
run does. The store's ticket (see ``store/access/live.py``) ties the two together.
"""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import distributed
import xarray as xr

from ...execution import handover
from ...execution.cluster import ClusterExecutor
from ...execution.errors import ClusterError
from ...solvers.base import Job
from ...store import reading
from ...store.access import lease, live
from ...store.access.errors import LeaseLost
from ...store.access.location import Location
from ...store.layout import ROOT
from ..specification import Specification
from . import outcome, remarks
from .destination import Destination
from .future import SweepFuture
from .progress import LOG, Progress
from .restarts import Restarts
from .run import Run

_LOOK = 0.5  # seconds between the submitter's looks at the store
_Ending = tuple[xr.Dataset, list[str]] | Exception  # what ``Run.execute`` returned or raised


def _unreachable(who: str, place: Location, why: object) -> ClusterError:
    return ClusterError(
        f"{who} does not reach the store {place.name} ({why}). A detached run is written by a "
        "worker, so the store must be on a shared file system, or at a URL that the workers have "
        "access to. Or run without detaching: then this process does the writing."
    )


def _check_workers(executor: ClusterExecutor, place: Location, ticket: str) -> None:
    for address, answer in handover.ask_every_worker(executor, live.reach, place, ticket).items():
        if isinstance(answer, TimeoutError):  # it is checked again if it ever comes to steer
            executor.watcher.say(f"The worker at {address} does not answer. Going on without it.")
        elif isinstance(answer, BaseException):
            raise _unreachable(f"The worker at {address}", place, answer)


def _describe_scheduler(dask_scheduler: Any = None) -> dict[str, Any]:
    """Return the scheduler's process and port, by which a later run can tell that it has ended."""
    is_networked = not dask_scheduler.address.startswith("inproc")
    return {**lease.this_process(), "port": dask_scheduler.port if is_networked else None}


def _steer(spec: Specification, to: Destination, memory_limit: int | None, ticket: str) -> _Ending:
    """Steer the run, as a task. An exception is returned, since Dask would only log one."""
    assert to.store is not None
    executor, progress = ClusterExecutor(distributed.get_client()), Progress()
    key = distributed.get_worker().get_current_task()
    run = Run(
        spec=spec,
        destination=to,
        executor=executor,
        progress=progress,
        memory_limit=memory_limit,
        ticket=ticket,
        restarts=Restarts(to.store, ticket, partial(handover.forgive, executor.client, key)),
    )
    if to.store.read(ROOT) is None:  # this worker came after the check, and must not make a store
        who = f"The worker at {distributed.get_worker().address}"
        refusal = _unreachable(who, to.store, "it finds nothing there")
        LOG.error(refusal)
        return refusal
    try:
        ending = run.execute()
    except Exception as error:
        handover.move_if_closing()
        if isinstance(error, CancelledError):
            live.withdraw(to.store, ticket)
        elif not isinstance(error, LeaseLost):  # the ticket may be our successor's by now
            live.record_end(to.store, ticket, error)
        return error
    live.withdraw(to.store, ticket)
    return ending


def _follow(
    run: Run,
    place: Location,
    planned: Sequence[Job],
    steering: "distributed.Future[_Ending]",
) -> xr.Dataset:
    """Wait for the steering task, on a thread of the submitter, and pass on a wish to cancel."""
    while not steering.done():
        if run.executor.stop.wait(_LOOK):
            live.cancel(place, run.progress.say, ticket=run.ticket)
            raise CancelledError("The sweep was cancelled.")
        # The run does not depend on this look, so an outage of the store must not end its future.
        # The clients of object stores raise many kinds of error.
        with suppress(Exception):
            for writer in live.writers(place):
                if writer.ticket == run.ticket:
                    run.progress.show(writer.fraction, writer.doing)
    if steering.cancelled():
        raise ClusterError(
            "This process has lost its Dask client. If the cluster is still there, the run goes "
            f"on: see 'rmt-dask info {place.name}'."
        )
    death = steering.exception()
    if isinstance(death, distributed.KilledWorker):
        failure = ClusterError(
            "Each worker that tried to steer the run died before it had a plan. They may lack "
            "plan().client_memory. Give them more memory, or run without detaching."
        )
        live.record_end(place, str(run.ticket), failure)
        raise failure from death
    ending = death or steering.result()
    if isinstance(ending, BaseException):
        # The task may have had no way to record its end, and its ticket locks the store.
        with suppress(Exception):
            live.record_end(place, str(run.ticket), ending)
        raise ending
    results, failures = ending
    remarks.warn_of_unplanned_estimates(run.spec, planned, results)
    return outcome.concluded(run.spec, results, failures)


def submit(run: Run) -> SweepFuture:
    """Hand a run over to its cluster. This returns once the scheduler has it."""
    executor, place = run.executor, run.destination.store
    if place is None:
        raise ValueError("A detached run has nowhere to put its results. Give a store.")
    if not isinstance(executor, ClusterExecutor):
        raise ValueError("A detached run needs a cluster to own it. Give client=Client(address).")
    if distributed.futures_of(list(run.spec.data_spec.source.chunks().values())):
        raise ValueError(
            "A detached run cannot read a persisted Dask array, which goes with this process. "
            "Give the array as it was before persist()."
        )
    executor.watcher = run.progress
    with closing(executor):
        whole, hoped_for = run.check()
        reading.refuse_if_foreign(place)
        lease.refuse_if_reserved(place)
        with live.issued(place, executor.client.scheduler.address) as ticket:
            run = replace(run, ticket=ticket)
            _check_workers(executor, place, ticket)
            # Overwriting and copying happen here, once. A steering task may start many times.
            with run.destination.open(run.spec.study, whole, run.holder) as (buffer, _):
                remarks.warn_of_estimates(run.spec, buffer)
                planned = run.final_plan(buffer, hoped_for)
                with executor.connected():
                    scheduler = executor.client.run_on_scheduler(_describe_scheduler)
                live.reserve(place, ticket, scheduler)  # before the lease is given up
            to = Destination(store=place, attrs=run.destination.attrs)
            steer = partial(_steer, run.spec.trimmed(), to, run.memory_limit, ticket)
            steering = handover.hand_over(executor, f"steer-{ticket}", steer)
    return SweepFuture(
        partial(_follow, run, place, planned, steering), executor, run.progress, detached=True
    )
