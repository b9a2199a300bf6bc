"""Which executor a call gets: the user's choice, or that of the task it is made from."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

import dask
import distributed
from distributed import Client

from . import dask_internals
from .allowance import current_worker
from .cluster import ClusterExecutor
from .executor import Executor
from .local import LocalExecutor
from .resources import MemorySettings, Worker, this_process

_TURN = threading.Lock()
# The annotations that a task passes on to its own tasks. It holds its resources itself.
_INHERITED = ("workers", "allow_other_workers", "priority", "retries")


def _configured() -> Any:
    """Return Dask's ``scheduler`` setting as a client or a local ``get`` function, or None."""
    setting = dask.config.get("scheduler", None)
    if isinstance(setting, Client):
        return setting
    if setting is None or setting in ("dask.distributed", "distributed"):
        return None  # which a default client sets
    return dask_internals.scheduler_named(setting)


def _active_client() -> Client | None:
    try:
        return distributed.get_client() if current_worker() else Client.current()
    except ValueError:
        return None


def executor_for(client: Client | None) -> Executor:
    """Choose the given client, or Dask's ``scheduler``, or the active client, or else threads."""
    if client is not None and not isinstance(client, Client):
        raise TypeError(
            f"client={client!r} is not a distributed.Client. Pass Client(cluster_or_address)."
        )
    chosen = client or _configured() or _active_client()
    if isinstance(chosen, Client):
        return ClusterExecutor(chosen)
    return LocalExecutor(chosen) if chosen else LocalExecutor()


def would_block_its_client(executor: Executor) -> bool:
    """Tell whether this thread runs an asynchronous client's event loop, and so must not wait."""
    return isinstance(executor, ClusterExecutor) and executor.client.asynchronous


def stepping_aside() -> AbstractContextManager[Any]:
    """Inside a task, give its thread back to the worker while it waits for other tasks."""
    return distributed.worker_client() if current_worker() else nullcontext()


def own_worker() -> Worker:
    """Describe the process that runs the calling task."""
    worker = current_worker()
    if worker is None:
        return this_process()
    threads, limit = dask_internals.thread_count(worker), dask_internals.memory_limit(worker)
    return MemorySettings.of(worker).worker(threads, limit)


@contextmanager
def nested() -> Iterator[Executor]:
    """Provide an executor for use inside a task, on the scheduler that runs the task."""
    with stepping_aside() as client:
        executor: Executor
        worker = current_worker()
        if worker:
            key = worker.get_current_task()
            annotations = dask_internals.task_annotations(worker, key)
            inherited = {name: annotations[name] for name in _INHERITED if name in annotations}
            executor = ClusterExecutor(client, inherited)
            executor.is_unwanted = dask_internals.cancellation_check(worker, key)
        else:
            executor = LocalExecutor()
        with closing(executor):
            yield executor


def taking_turns() -> AbstractContextManager[Any]:
    """Return a lock for the nested runs that each plan on all the memory there is."""
    return distributed.Lock("rmt-dask-turn") if current_worker() else _TURN
