"""Running tasks on a ``distributed`` cluster whose workers come and go.

Dask places the tasks. We only decide how much to submit: enough that the scheduler sees minutes of
pending work, by which an adaptive cluster grows, and not so much that graphs become a burden.
"""

import asyncio
import statistics
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from dask.typing import Key
from dask.utils import key_split
from distributed import Client, Future, as_completed

from ..linalg.arrays import Array
from . import dask_internals
from .allowance import Allowance
from .dask_internals import DataNode, Task, TaskRef
from .errors import ClusterError, WorkersChanged
from .executor import Executor, Receiver
from .graph import MESSAGE_BYTES, Graph, flattened, holding, is_queued, memory_needed
from .resources import Worker
from .roster import Roster, inspector

_BATCH = 64  # submitted tasks that go to the scheduler in one graph
_WINDOW = 2000  # tasks that may be pending, and a few more for each thread:
_PER_THREAD = 4
_UPLOADS = 0.1  # share of the cluster's memory that arrays from this process may occupy for good
_WATCHED = 1000  # of the earliest queued tasks, whose state is asked for to show progress
_NAP = 0.1  # seconds after which a wait looks at the stop flag again


async def _on_a_thread(function: Callable[[], Any]) -> Any:
    """Call a function beside a worker's event loop, whose heartbeats a long import would stop."""
    return await asyncio.to_thread(function)


class _Pending(NamedTuple):
    receive: Receiver
    tasks: float  # that it counts for in the window
    workers: frozenset[str]  # that alone have room for it, or none if all have


class _Uploads:
    """Each array in our graphs is sent once, and stays on the cluster while it exists here.

    An array goes as a task, and is never scattered. The scheduler keeps a task's definition, so it
    can give the array to a new worker after all the old ones are gone.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: dict[Key, tuple[Future[Any], int]] = {}  # with the bytes that workers hold
        self._finalizers: dict[Key, weakref.finalize[Any, Any]] = {}

    def replace(self, graph: Graph, room: float) -> None:
        """Send the graph's new arrays, and leave references to all of them in their place.

        The workers hold up to ``room`` bytes of them throughout. They get the others from the
        scheduler whenever a task needs them.
        """
        values = {key: dask_internals.value_of(node) for key, node in graph.items()}
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        message: dict[Key, Array] = {}
        size = 0
        for key, array in arrays.items():
            graph[key] = TaskRef(key)
            if key in self._sent:
                continue
            if message and size + array.nbytes > MESSAGE_BYTES:
                self._send(message, room)
                message, size = {}, 0
            message[key], size = array, size + array.nbytes
        if message:
            self._send(message, room)

    def _send(self, arrays: dict[Key, Array], room: float) -> None:
        graph: Graph = {key: DataNode(key, array) for key, array in arrays.items()}
        keys = list(arrays)
        size = sum(array.nbytes for array in arrays.values())
        fits = size + sum(held for _, held in list(self._sent.values())) <= room
        if not fits:  # a future of a small dependent keeps the definition, but not the result
            keys = [("size-of-upload", str(key)) for key in arrays]
            graph |= {k: Task(k, np.size, TaskRef(of)) for k, of in zip(keys, arrays, strict=True)}
        futures = self._client.get(graph, keys, sync=False, fifo_timeout="0s")
        for (key, array), future in zip(arrays.items(), futures, strict=True):
            self._sent[key] = future, array.nbytes if fits else 0
            self._finalizers[key] = weakref.finalize(array, self._forget, key)

    def _forget(self, key: Key) -> None:
        self._sent.pop(key, None)
        self._finalizers.pop(key, None)

    def clear(self) -> None:
        for finalizer in list(self._finalizers.values()):
            finalizer()


class ClusterExecutor(Executor):
    """Every task gets the ``annotations``, by default those in force where the executor is made.

    Dask keeps them in a context variable, which the thread that steers a run would not inherit.
    """

    def __init__(self, client: Client, annotations: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.client: Any = client
        self.annotations = dict(dask.get_annotations() if annotations is None else annotations)
        self._roster = Roster(client, lambda message: self.watcher.say(message), self.annotations)
        self._uploads = _Uploads(client)
        self._batch: list[tuple[Delayed, Receiver]] = []
        self._pending: dict[Future[Any], _Pending] = {}
        self._completed = self._no_futures()
        self._persisted: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._uncounted = 0  # tasks of persisted graphs, which the next submitted ones answer for
        self._queued: dict[Key, float] = {}  # not yet seen to end, with the time of submission
        self._placeholder: Future[Any] | None = None
        self._is_empty = self._has_started = False

    def _no_futures(self) -> as_completed:
        return as_completed(loop=self.client.loop, with_results=True, raise_errors=False)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Turn the many signs of a lost scheduler into one error. Wrap every call to it in this."""
        self.check_stop()
        try:
            if self.client.status != "running":
                raise ConnectionError(f"the client is {self.client.status}")
            yield
        except (OSError, CancelledError, dask_internals.ClosedClientError) as error:
            raise ClusterError(
                f"Lost the Dask scheduler ({error}). Connect to a running one and repeat the "
                "call: the cells in a store are kept."
            ) from error

    def on_each_worker(self, function: Callable[[], Any]) -> list[Any]:
        with self.connected():
            addresses = list(self._roster.workers)
            answers = (
                self.client.run(_on_a_thread, function, workers=addresses) if addresses else {}
            )
        return list(answers.values())

    def workers(self, *, wait: bool = False) -> list[Worker]:
        while True:
            with self.connected(), dask.annotate(**self.annotations):
                self._roster.update(thorough=True)
                self._is_empty &= not self._roster.workers
                if self._roster.workers or not wait:
                    return list(self._roster.workers.values())
                # An adaptive cluster starts a worker only for a task. While we hold that task's
                # result, it also keeps the worker through the pauses between our graphs.
                self._placeholder = self._placeholder or self.client.submit(
                    inspector(), key=f"first-worker-{uuid.uuid4().hex}"
                )
            self._note_emptiness()
            self.stop.wait(2 * _NAP)

    def addresses(self, *, wait: bool = False) -> list[str]:
        """Return the addresses of all the workers, even of any that the annotations rule out."""
        self.workers(wait=wait)
        return self._roster.addresses

    def _note_emptiness(self) -> None:
        if not self._roster.workers and not self._is_empty:
            self.watcher.say("The cluster has no workers. Waiting for one to join.")
        self._is_empty = not self._roster.workers

    def _with_room(self, needs: int) -> frozenset[str]:
        """Return the workers that a task is restricted to: none, unless some are too small."""
        roomy = {name for name, worker in self._roster.workers.items() if worker.memory >= needs}
        if self._roster.workers and not roomy:
            raise WorkersChanged("The workers with the most memory have left.")
        return frozenset(roomy if len(roomy) < len(self._roster.workers) else ())

    def _window(self, needs: int) -> int:
        """Return how many tasks may be pending.

        Dask does not queue restricted tasks, so then only a short window bounds the memory.
        """
        threads = sum(worker.threads for worker in self._roster.workers.values())
        is_restricted = self._with_room(needs) or self.annotations.keys() & {"workers", "resources"}
        return _PER_THREAD * threads + (0 if is_restricted else _WINDOW)

    def _known_workers(self) -> Sequence[Worker]:
        # Without any, count on one, so that an adaptive cluster still sees enough to grow for.
        return list(self._roster.workers.values()) or [Worker(threads=1, memory=0)]

    def _portion(self, allowance: Allowance, per_worker: float) -> int:
        return min(super()._portion(allowance, per_worker), self._window(allowance.needs))

    def start(self, tasks: Sequence[Delayed], **annotations: Any) -> list["Future[Any]"]:
        """Send tasks of equal needs as one graph, behind all that were sent before.

        The ``annotations`` take the place of the executor's own of those names.
        """
        graph = flattened(tasks)
        with self.connected(), dask.annotate(**(self.annotations | annotations)):
            if self._roster.is_due:
                self._roster.update()
            memory = sum(worker.memory for worker in self._roster.workers.values())
            self._uploads.replace(graph, _UPLOADS * memory)
            futures: list[Future[Any]] = self.client.get(
                graph,
                [one.key for one in tasks],
                workers=sorted(self._with_room(memory_needed(tasks[0]))),
                sync=False,
                fifo_timeout="0s",
            )
        self._uncounted, self._has_started = self._uncounted + len(graph), True
        self._queued |= {key: time.monotonic() for key, node in graph.items() if is_queued(node)}
        return futures

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            futures = self.start([one for one, _ in batch])
            count, self._uncounted = self._uncounted / len(batch), 0
            workers = self._with_room(memory_needed(batch[0][0]))
            # A future of its own for each, since two of a batch may be the same task.
            for future, (_, receive) in zip(futures, batch, strict=True):
                own = dask_internals.second_future(future)
                self._pending[own] = _Pending(receive, count, workers)
                self._completed.add(own)

    def submit(self, one: Delayed, receive: Receiver) -> None:
        restricted = self._with_room(memory_needed(one))
        if self._batch and restricted != self._with_room(memory_needed(self._batch[0][0])):
            self._flush()
        self._batch.append((one, receive))
        if restricted or self._uncounted or len(self._batch) >= _BATCH:
            self._wait_until(
                lambda: (
                    sum(p.tasks for p in self._pending.values()) <= self._window(memory_needed(one))
                )
            )

    def persist(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        self._flush()
        futures = self.start(tasks) if tasks else []
        self._persisted.update(futures)
        return [holding(future.key, future) for future in futures]

    def _wait_until(self, done: Callable[[], bool]) -> None:
        self._flush()
        self._collect()
        while self._pending and not done():
            dask_internals.wait_for_any(self._completed, _NAP)
            self._collect()

    def _collect(self) -> None:
        """Call the receivers of the tasks that have ended, and now and then look around."""
        ended = self._completed.next_batch(block=False)
        for future, result in ended:
            if future.status == "finished" and future in self._pending:
                self._pending.pop(future).receive(result)
            elif future.status in ("lost", "pending"):  # its worker left after we had fetched it
                self._completed.add(future)
        self.check_stop()
        if self._roster.is_due or any(future.status != "finished" for future, _ in ended):
            self._look_around()

    def _look_around(self) -> None:
        failed = [future for future in self._pending if future.status in ("error", "cancelled")]
        with self.connected():
            # The fault may be that of a newcomer without this package, and not the task's.
            self._roster.update(thorough=bool(failed))
            self._count_progress()
            errors = [
                future.exception() if future.status == "error" else future.result()
                for future in failed
            ]
        self._note_emptiness()
        for future, error in zip(failed, errors, strict=True):
            receive = self._pending.pop(future).receive
            future.release()
            receive(error)
        for workers in {pending.workers for pending in self._pending.values()}:
            if workers and not workers & self._roster.workers.keys():
                raise WorkersChanged("The workers with the most memory have left.")

    def _count_progress(self) -> None:
        """Ask which queued tasks have ended. Futures of them would keep their results in memory."""
        arrived = time.monotonic() - 2 * _NAP  # an unknown task has ended, unless it is on its way
        keys = [key for key, sent in list(self._queued.items())[:_WATCHED] if sent < arrived]
        states = dask_internals.task_states(self.client, keys) if keys else {}
        ended = [key for key in keys if states.get(key) in ("memory", "released", None)]
        if ended:
            self.watcher.advance(statistics.mode(map(key_split, ended)), len(ended))
        for key in ended:
            del self._queued[key]

    def abandon(self) -> None:
        # Not Client.cancel, which trips the scheduler over intermediate tasks that nobody holds.
        for future in [*self._pending, *self._persisted]:
            future.release()
        self._batch, self._pending, self._queued, self._uncounted = [], {}, {}, 0
        self._completed = self._no_futures()
        if self._has_started and self.client.status == "running":
            # Futures are released on the client's loop. Let it, before their keys are used again.
            dask_internals.let_event_loop_run(self.client)
        self._has_started = False

    def close(self) -> None:
        super().close()
        self._uploads.clear()
        self._placeholder = None
