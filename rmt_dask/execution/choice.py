"""Which executor a call gets: the user's choice, or that of the task it is made from."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

import dask
import distributed
from dask.base import get_scheduler
from distributed import Client

from .allowance import current_worker
from .cluster import ClusterExecutor
from .executor import Executor
from .local import LocalExecutor
from .resources import MemorySettings, Worker, this_process

_TURN = threading.Lock()
# The annotations that a task passes on to its own tasks. It holds its resources itself.
_INHERITED = ("workers", "allow_other_workers", "priority", "retries")


def _configured() -> Any:
    """Dask's ``scheduler`` setting as a client or a local ``get`` function, or None."""
    setting = dask.config.get("scheduler", None)
    if isinstance(setting, Client):
        return setting
    if setting is None or setting in ("dask.distributed", "distributed"):
        return None  # which a default client sets
    get = get_scheduler(scheduler=setting)
    return get.__self__ if isinstance(getattr(get, "__self__", None), Client) else get


def _active_client() -> Client | None:
    try:
        return distributed.get_client() if current_worker() else Client.current()
    except ValueError:
        return None


def executor_for(client: Client | None) -> Executor:
    """For the given client, or Dask's ``scheduler`` setting, or the active client, or threads."""
    if client is not None and not isinstance(client, Client):
        raise TypeError(
            f"client={client!r} is not a distributed.Client. Pass Client(cluster_or_address)."
        )
    chosen = client or _configured() or _active_client()
    if isinstance(chosen, Client):
        return ClusterExecutor(chosen)
    return LocalExecutor(chosen) if chosen else LocalExecutor()


def would_block_its_client(executor: Executor) -> bool:
    """Whether this thread runs the event loop of an asynchronous client, and so must not wait."""
    return isinstance(executor, ClusterExecutor) and executor.client.asynchronous


def stepping_aside() -> AbstractContextManager[Any]:
    """Inside a task, give its thread back to the worker while it waits for other tasks."""
    return distributed.worker_client() if current_worker() else nullcontext()


def own_worker() -> Worker:
    """What the process that runs this task has."""
    if (worker := current_worker()) is None:
        return this_process()
    limit = worker.memory_manager.memory_limit
    return MemorySettings.of(worker).worker(worker.state.nthreads, limit)


@contextmanager
def nested() -> Iterator[Executor]:
    """An executor for use inside a task, on the scheduler that runs the task."""
    with stepping_aside() as client:
        executor: Executor
        if worker := current_worker():
            state = worker.state.tasks[worker.get_current_task()]
            inherited = {k: v for k, v in (state.annotations or {}).items() if k in _INHERITED}
            executor = ClusterExecutor(client, inherited)
            # Dask cannot interrupt a task, but notes that it would.
            executor.is_unwanted = lambda: state.state == "cancelled"
        else:
            executor = LocalExecutor()
        with closing(executor):
            yield executor


def taking_turns() -> AbstractContextManager[Any]:
    """For nested runs that each plan on all the memory there is."""
    return distributed.Lock("rmt-dask-turn") if current_worker() else _TURN
