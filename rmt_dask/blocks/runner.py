"""What a solver may ask of the place where tasks run, and that place in this process."""

import abc
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import dask
import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from ..numerics.problem import Array, spans
from .tasks import Step, constant, task

MESSAGE_BYTES = 8 * 10**6  # Dask warns about a graph above 10 MB
Receiver = Callable[[Any], None]
Batch = tuple[Delayed, Iterable[tuple[Callable[[Delayed], Delayed], Receiver]]]


@dataclass(frozen=True)
class Resources:
    """Threads and memory are those of the smallest worker."""

    workers: int
    threads: int
    memory: int
    remote: bool = False


def local_resources() -> Resources:
    return Resources(1, dask.config.get("num_workers", None) or CPU_COUNT, MEMORY_LIMIT)


class Watcher:
    """Hears about progress. This one ignores it."""

    def say(self, message: str) -> None:
        """Something that the user should know now."""

    def begin(self, seconds: float) -> None:
        """A job of many tasks starts."""

    def advance(self, doing: str, share: float) -> None:
        """A further ``share`` of the current job is done."""


def _stack(*pieces: Array) -> Array:
    return np.concatenate(pieces)


class Runner(abc.ABC):
    is_local = False

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.stop = threading.Event()

    def check_stop(self) -> None:
        if self.stop.is_set() or not threading.main_thread().is_alive():
            raise CancelledError("The sweep was cancelled.")

    @abc.abstractmethod
    def resources(self) -> Resources | None:
        """None while there is no worker."""

    @abc.abstractmethod
    def lanes(self, per_worker: int) -> list[str]:
        """A worker's name for each task that may run at once."""

    @abc.abstractmethod
    def keep(self, tasks: Sequence[Delayed], lanes: Sequence[str] = ()) -> list[Delayed]:
        """Start tasks, each on its lane if it has one, and keep their results where they are."""

    @abc.abstractmethod
    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        """The tasks' results, here."""

    @abc.abstractmethod
    def stream(self, batches: Iterable[Batch]) -> None:
        """Run independent tasks, handing each result to its receiver as it arrives.

        A batch is one input, and functions that build a task on it.
        """

    def wait(self, kept: Sequence[Delayed]) -> None:
        self.check_stop()

    def ship(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        """Make inputs that may hold data ready to be used together in one task."""
        return list(tasks)

    def close(self) -> None:
        """Abandon whatever is still running."""
        self.stop.set()

    def share(self, name: str, array: Array) -> Delayed:
        """Send an array in small messages."""
        rows = spans(0, len(array), MESSAGE_BYTES // max(array[0].nbytes, 1))
        pieces = self.ship([constant(name, array[some]) for some in rows])
        return self.keep([task(f"join-{name}", _stack, *pieces)])[0]

    def reduce(
        self,
        doing: str,
        parts: Sequence[Step],
        merge: Callable[[Any, Any], Any],
        lanes: Sequence[str],
        *,
        share: float = 0.0,
    ) -> Delayed:
        """Merge parts in a fixed order, in memory that does not grow with their number.

        Each lane folds its parts into one running total, at most two waves are under way at once,
        and the totals meet pairwise. ``share`` is how much of the current job this is.
        """
        name = f"sum-{doing}"
        totals: list[Delayed] = []
        for some in spans(0, len(parts), len(lanes)):
            turns = itertools.zip_longest(parts[some], totals[: some.stop - some.start])
            wave = [part.onto(total, merge) for part, total in turns]
            started = self.keep(wave, lanes)
            self.wait(totals)
            totals = started + totals[len(started) :]
            self.watcher.advance(doing, share * len(wave) / len(parts))
        while len(totals) > 1:
            pairs = zip(totals[::2], totals[1::2], strict=False)
            merged = [task(name, merge, *pair) for pair in pairs]
            lanes = lanes[::2]
            totals = self.keep(merged, lanes) + totals[2 * len(merged) :]
        self.wait(totals)
        return totals[0]


class ThreadRunner(Runner):
    """Dask's threaded scheduler."""

    is_local = True

    def resources(self) -> Resources:
        return local_resources()

    def lanes(self, per_worker: int) -> list[str]:
        return ["here"] * per_worker

    def keep(self, tasks: Sequence[Delayed], lanes: Sequence[str] = ()) -> list[Delayed]:
        return [constant("kept", value) for value in self.compute(tasks)]

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        return self._get(tasks, {})

    def stream(self, batches: Iterable[Batch]) -> None:
        jobs = ((build(given), receive) for given, some in batches for build, receive in some)
        while group := list(itertools.islice(jobs, 64 * self.resources().threads)):
            self._get([job for job, _ in group], {job.key: receive for job, receive in group})

    def _get(self, tasks: Sequence[Delayed], receivers: dict[Any, Receiver]) -> list[Any]:
        def finished(key: Any, result: Any, *_: Any) -> None:
            if key in receivers:
                receivers[key](result)
            self.check_stop()

        self.check_stop()
        graph: dict[Any, Any] = {}
        for one in tasks:
            graph.update(one.dask.cull({one.key}))
        # A Callback context would be global, and so would also fire for other threads' sweeps.
        callbacks = [*Callback.active, (None, None, None, finished, None)]
        keys, threads = [one.key for one in tasks], self.resources().threads
        return list(dask.threaded.get(graph, keys, num_workers=threads, callbacks=callbacks))
