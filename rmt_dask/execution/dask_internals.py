"""Every private or undocumented name of Dask and distributed that the package relies on.

A new release of either may change these without notice. Then only this file needs mending, and
tests/execution/test_dask_internals.py says which name has gone.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from dask.base import get_scheduler
from dask.blockwise import blockwise as blockwise
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.system import CPU_COUNT as CPU_COUNT
from dask.task_spec import DataNode as DataNode
from dask.task_spec import Task as Task
from dask.task_spec import TaskRef as TaskRef
from dask.typing import Key
from distributed import Client, Future, as_completed
from distributed.client import ClosedClientError as ClosedClientError
from distributed.core import Status
from distributed.system import MEMORY_LIMIT

MACHINE_MEMORY: int = MEMORY_LIMIT

# Task graphs.


def task_node(key: Key, function: Any, inputs: Sequence[Key], *, queued: bool) -> Task:
    """Return a graph's node. The scheduler queues the nodes that are marked as producing data."""
    return Task(key, function, *map(TaskRef, inputs), _data_producer=queued)


def is_marked_as_queued(node: Any) -> bool:
    return isinstance(node, Task) and node.data_producer


def function_of(node: Any) -> Any:
    """Return the function that a graph's node calls, or None if the node is data or a future."""
    return node.func if isinstance(node, Task) else None


def value_of(node: Any) -> Any:
    """Return the data that a graph's node holds, or else the node."""
    return node.value if isinstance(node, DataNode) else node


def last_node(delayed: Delayed) -> Any:
    """Return the node that gives a ``Delayed`` its result, without merging the graph's layers."""
    return delayed.dask.layers[delayed.__dask_layers__()[0]][delayed.key]


# The local schedulers.


def scheduler_named(setting: Any) -> Any:
    """Return the client, or else the ``get`` function, that a ``scheduler`` setting stands for."""
    get = get_scheduler(scheduler=setting)
    owner = getattr(get, "__self__", None)
    return owner if isinstance(owner, Client) else get


def callbacks_with(
    at_start: Callable[[list[Key]], None], after_task: Callable[[Key, Any, list[Key]], None]
) -> list[Any]:
    """Return the user's callbacks and these two. Both get the ready tasks, as their last argument.

    The scheduler starts the last of the ready tasks next. A ``Callback`` context would be global,
    and so would also fire for the graphs of other threads.
    """

    def start_state(graph: Any, state: Any) -> None:
        at_start(state["ready"])

    def posttask(key: Key, result: Any, graph: Any, state: Any, worker: Any) -> None:
        after_task(key, result, state["ready"])

    return [*Callback.active, (None, start_state, None, posttask, None)]


# A worker, as its own process sees it.


def memory_limit(worker: Any) -> int:
    """Return the worker's memory limit in bytes, or 0 if it has none."""
    return worker.memory_manager.memory_limit or 0


def spills(worker: Any) -> bool:
    """Tell whether the worker moves results to disk when its memory fills."""
    manager = worker.memory_manager
    has_threshold = manager.memory_target_fraction or manager.memory_spill_fraction
    return bool(manager.memory_limit and has_threshold)


def pause_fraction(worker: Any) -> float:
    """Return the share of its limit at which the worker is paused, or 0 if it never is."""
    return float(worker.memory_manager.memory_pause_fraction or 0)


def thread_count(worker: Any) -> int:
    return int(worker.state.nthreads)


def task_annotations(worker: Any, key: Key) -> Mapping[str, Any]:
    return worker.state.tasks[key].annotations or {}


def cancellation_check(worker: Any, key: Key) -> Callable[[], bool]:
    """Return a test of whether a running task is still wanted. Dask cannot interrupt a task."""
    task = worker.state.tasks[key]
    return lambda: bool(task.state == "cancelled")


def is_closing(worker: Any) -> bool:
    return worker.status in (Status.closing, Status.closed, Status.closing_gracefully)


# A client.


def worker_listing(client: Any) -> dict[str, Any]:
    """Describe each worker by its address. ``scheduler_info`` may be stale, and lists only five."""
    return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])


def task_states(client: Any, keys: Sequence[Key]) -> dict[Key, str | None]:
    """Return the scheduler's state of each task, or None where the scheduler lacks the task."""
    return dict(client.sync(client.scheduler.get_task_status, keys=keys))


def on_event_loop(client: Any, call: Coroutine[Any, Any, Any]) -> "concurrent.futures.Future[Any]":
    """Start a coroutine on the client's event loop, without waiting for it."""
    return asyncio.run_coroutine_threadsafe(call, client.loop.asyncio_loop)


def let_event_loop_run(client: Any) -> None:
    """Wait until the client's event loop has handled what is already due on it."""
    client.sync(asyncio.sleep, 0)


def second_future(future: "Future[Any]") -> "Future[Any]":
    """Return another future of the same task, which can be released on its own."""
    return Future(future.key, future.client)


def wait_for_any(futures: as_completed, seconds: float) -> None:
    """Wait until one of the futures has ended, but no longer than so many seconds."""
    with futures.thread_condition:
        if not futures.has_ready():
            futures.thread_condition.wait(seconds)


# The scheduler. ``Client.run_on_scheduler`` calls these, and fills in ``dask_scheduler``.


def is_fire_and_forget(key: Key, dask_scheduler: Any = None) -> bool:
    """Tell whether the scheduler has the task, and would keep the task if its client left."""
    task = dask_scheduler.tasks.get(key)
    owners = task.who_wants if task else None
    return any(owner.client_key == "fire-and-forget" for owner in owners or ())


def forget_deaths(key: Key, dask_scheduler: Any = None) -> None:
    """Clear the count of the workers that died under a task."""
    dask_scheduler.tasks[key].suspicious = 0


def free_blocked_slots(silent: set[str], function_type: type, dask_scheduler: Any = None) -> None:
    """Stop counting the tasks of ``function_type`` that wait for data on the ``silent`` workers.

    Dask gives a worker about one task more than it has threads. Two merges that wait for a stalled
    worker would so keep all queued work from a healthy one, although they use none of its threads.
    """

    def is_blocked(task: Any) -> bool:
        holders = ({worker.address for worker in one.who_has or ()} for one in task.dependencies)
        is_ours = isinstance(function_of(task.run_spec), function_type)
        return is_ours and any(addresses <= silent for addresses in holders)

    for address in dask_scheduler.workers.keys() - silent:
        worker = dask_scheduler.workers[address]
        for task in filter(is_blocked, worker.processing - worker.long_running):
            worker.add_to_long_running(task)
        dask_scheduler.check_idle_saturated(worker)
    dask_scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=f"silence-{time.time()}")
