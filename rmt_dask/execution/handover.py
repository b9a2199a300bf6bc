"""Giving a cluster one long task to own, so that the client that made it can leave."""

import concurrent.futures
import pickle
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import dask
import distributed
import numpy as np
from distributed import Future, Reschedule

from ..linalg.arrays import Array
from . import dask_internals, graph, roster
from .cluster import ClusterExecutor

_PATIENCE = 30.0  # seconds for every worker to answer
_POLL = 0.05  # seconds between questions to the scheduler


def ask_every_worker(
    executor: ClusterExecutor, function: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    """Return each worker's answer or exception by its address, once there is a first worker."""
    addresses = executor.addresses(wait=True)
    asked = {a: roster.ask(executor.client, a, function, *arguments) for a in addresses}
    concurrent.futures.wait(asked.values(), _PATIENCE)
    staying = executor.addresses()
    return {
        address: (answer.exception() or answer.result()) if answer.done() else TimeoutError()
        for address, answer in asked.items()
        if address in staying
    }


def _unpickle_and_call(payload: Array) -> Any:
    function, annotations = pickle.loads(payload.tobytes())
    with dask.annotate(**annotations):
        return function()


def hand_over(executor: ClusterExecutor, key: str, function: Callable[[], Any]) -> "Future[Any]":
    """Submit a task that runs to its end whether or not anybody holds its future.

    The function may hold a large array, so it travels in pieces. The scheduler keeps those, and so
    can start the task again on another worker. This returns once the scheduler has it all.
    The function runs under the executor's annotations.
    """
    pickled = cloudpickle.dumps((function, executor.annotations))
    payload = graph.array("sweep", np.frombuffer(pickled, np.uint8))
    # It holds no resources itself, or its own tasks could wait for them for ever.
    [future] = executor.start([graph.task(key, _unpickle_and_call, payload)], resources={})
    client = executor.client
    with executor.connected():
        distributed.fire_and_forget(future)
    while True:
        with executor.connected():
            if future.done() or client.run_on_scheduler(
                dask_internals.is_fire_and_forget, future.key
            ):
                return future
        time.sleep(_POLL)


def forgive(client: distributed.Client, key: Any) -> None:
    """Clear the count of workers that died under a task.

    Dask gives a task up after a few, which a long run on a cluster with a wall time would soon
    reach. The caller must then keep a count of its own.
    """
    client.run_on_scheduler(dask_internals.forget_deaths, key)


def move_if_closing() -> None:
    """Have the calling task moved if its worker is shutting down, which makes tasks fail."""
    if dask_internals.is_closing(distributed.get_worker()):
        raise Reschedule
