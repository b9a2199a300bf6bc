"""Running tasks on a ``distributed`` cluster whose workers come and go."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import distributed
from dask.delayed import Delayed
from distributed import Client, Future, futures_of

from .._version import __version__
from .runner import Batch, Receiver, Resources, Runner, ThreadRunner, local_resources
from .tasks import on_worker


class ClusterError(RuntimeError):
    """The cluster itself is at fault, so no cell is marked failed."""


def _inspector() -> Callable[..., tuple[str | None, int]]:
    """A nested function is pickled by value, and so runs where this package is missing."""

    def inspect(dask_worker: Any = None) -> tuple[str | None, int]:
        from distributed.system import MEMORY_LIMIT

        try:
            version = __import__("rmt_dask").__version__
        except (ImportError, AttributeError):
            version = None
        manager = getattr(dask_worker, "memory_manager", None)  # a scheduler has none
        return version, (manager and manager.memory_limit) or MEMORY_LIMIT

    return inspect


def _check_version(who: str, version: str | None) -> None:
    if version != __version__:
        has = f"has rmt_dask {version}" if version else "cannot import rmt_dask"
        raise ClusterError(
            f"{who} {has}, but this client has version {__version__}. "
            "Install the same version for the scheduler and every worker, and restart them."
        )


class ClusterRunner(Runner):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._memory: dict[str, int] = {}  # of each worker whose version has been checked
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._changed = threading.Event()
        self._waiting = self._scheduler_checked = False

    @contextmanager
    def _connected(self) -> Iterator[None]:
        self.check_stop()
        try:
            if self._client.status != "running":
                raise ConnectionError(f"the client is {self._client.status}")
            yield
        except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
            raise ClusterError(
                f"Lost the Dask scheduler ({error}). Connect to a running one and repeat the "
                "call: the cells in a store are kept."
            ) from error

    def _workers(self) -> dict[str, int]:
        """Each worker's threads. Newcomers are checked before their results are used."""
        with self._connected():
            threads: dict[str, int] = self._client.nthreads()
            if new := sorted(threads.keys() - self._memory.keys()):
                answers = self._client.run(_inspector(), workers=new, on_error="return")
                for address, answer in answers.items():
                    if isinstance(answer, OSError):
                        continue  # it has left already
                    if isinstance(answer, Exception):
                        raise ClusterError(f"The worker at {address} is unusable: {answer!r}")
                    _check_version(f"The worker at {address}", answer[0])
                    self._memory[address] = answer[1]
            if not self._scheduler_checked:
                _check_version("The scheduler", self._client.run_on_scheduler(_inspector())[0])
                self._scheduler_checked = True
        return {address: threads[address] for address in sorted(threads.keys() & self._memory)}

    def _poll(self) -> dict[str, int]:
        workers = self._workers()
        if not workers and not self._waiting:
            self.watcher.say("The cluster has no workers. Waiting for one to join.")
        self._waiting = not workers
        return workers

    def resources(self) -> Resources | None:
        if not (workers := self._workers()):
            return None
        memory = min(self._memory[address] for address in workers)
        return Resources(len(workers), min(workers.values()), memory, remote=True)

    def lanes(self, per_worker: int) -> list[str]:
        while not (workers := self._poll()):
            self.stop.wait(0.25)
        return list(workers) * per_worker

    def keep(self, tasks: Sequence[Delayed], lanes: Sequence[str] = ()) -> list[Delayed]:
        kept = []
        with self._connected():
            for index, one in enumerate(tasks):  # one at a time, since each may hold data
                place = {"workers": [lanes[index]], "allow_other_workers": True} if lanes else {}
                kept.append(self._client.persist(one, fifo_timeout="0s", **place))
        for future in futures_of(kept):
            self._futures.add(future)
            future.add_done_callback(lambda _: self._changed.set())
        return kept

    def ship(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        return self.keep(tasks)

    def _some_done(self, futures: Sequence["Future[Any]"]) -> list["Future[Any]"]:
        while True:
            self._changed.clear()
            done = [future for future in futures if future.done()]
            self._poll()
            if done:
                return done
            self._changed.wait(0.25)

    def _outcome(self, future: "Future[Any]") -> Any:
        """The result, or the exception in its place."""
        if future.status == "error":
            return future.exception()
        with self._connected():
            try:
                return future.result()
            except distributed.KilledWorker as error:  # lost, and then not computed again
                return error

    def wait(self, kept: Sequence[Delayed]) -> None:
        pending = set(futures_of(kept))
        while pending:
            for future in self._some_done(list(pending)):
                pending.remove(future)
                if future.status == "error":
                    raise future.exception()
                if future.cancelled():
                    self._outcome(future)

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        kept = self.keep(tasks)
        self.wait(kept)
        with self._connected():
            return [futures_of(one)[0].result() for one in kept]

    def stream(self, batches: Iterable[Batch]) -> None:
        running: dict[Future[Any], tuple[int, Receiver]] = {}

        def collect() -> int:
            for future in self._some_done(list(running)):
                running.pop(future)[1](self._outcome(future))
            return max(sum(self._workers().values()), 1)

        slots = max(sum(self._poll().values()), 1)
        for number, (given, jobs) in enumerate(batches):
            # Inputs are large and results small, so hold few inputs but a deep queue of tasks.
            while len({batch for batch, _ in running.values()}) > slots:
                slots = collect()
            [kept] = self.keep([given])
            for build, receive in jobs:
                while len(running) >= 4 * slots + 32:
                    slots = collect()
                running[futures_of(self.keep([build(kept)]))[0]] = number, receive
        while running:
            collect()

    def close(self) -> None:
        super().close()
        # Not Client.cancel, which trips the scheduler over intermediate tasks that nobody holds.
        for future in list(self._futures):
            future.release()


def connect(client: Client | None) -> Runner:
    """The given or the active client, and otherwise threads."""
    if client is None:
        try:
            client = Client.current()
        except ValueError:
            return ThreadRunner()
    if not isinstance(client, Client):
        raise TypeError(
            f"client={client!r} is not a distributed.Client. Pass Client(cluster_or_address)."
        )
    return ClusterRunner(client)


def own_resources() -> Resources:
    """What the process that runs this task has."""
    if not on_worker():
        return local_resources()
    worker = distributed.get_worker()
    return Resources(1, worker.state.nthreads, _inspector()(worker)[1], remote=True)


_ONE_DRIVER = threading.Lock()


@contextmanager
def nested() -> Iterator[Runner]:
    """A runner for use inside a task. Such tasks take turns, as each plans on all the memory."""
    if on_worker():
        with distributed.worker_client() as client, distributed.Lock("rmt-dask-driver"):
            yield ClusterRunner(client)
    else:
        with _ONE_DRIVER:
            yield ThreadRunner()
