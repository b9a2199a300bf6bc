"""What a solver may ask of the place where its tasks run."""

import abc
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any

from dask.delayed import Delayed

from ..linalg.devices.base import Device
from .allowance import Allowance
from .graph import Step, task, tree
from .resources import Budget, Worker

Receiver = Callable[[Any], None]
_PORTION = 1024  # parts of a reduction in one graph


class Watcher:
    """A watcher hears how the tasks are getting on. This base class ignores the news."""

    def say(self, message: str) -> None:
        """Tell the user something now."""

    def advance(self, doing: str, tasks: int) -> None:
        """Note that so many more queued tasks have finished. Most were named ``doing``."""


def _nothing(*inputs: Any) -> None:
    """Do nothing. As a task, this shows that the inputs are there."""


class Executor(abc.ABC):
    """An executor runs tasks in the order in which they are given, as far as inputs allow.

    One thread uses it. Receivers are called on that thread, whenever it waits here for anything.
    Setting ``stop``, from any thread, makes the next wait raise ``CancelledError``.
    """

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.stop = threading.Event()
        self.is_unwanted: Callable[[], bool] = lambda: False  # another reason to stop

    def check_stop(self) -> None:
        if self.stop.is_set() or self.is_unwanted() or not threading.main_thread().is_alive():
            raise CancelledError("The sweep was cancelled.")

    @abc.abstractmethod
    def workers(self, *, wait: bool = False) -> list[Worker]:
        """Return the present workers. With ``wait``, ask for one and wait if there is none."""

    def on_each_worker(self, function: Callable[[], Any]) -> list[Any]:
        """Return what a function gives in the process of each worker. Its exception is raised."""
        return [function()] * len(self.workers())

    def with_device(self, budgets: Sequence[Budget], device: Device | None) -> tuple[Budget, ...]:
        """Add the least memory that a worker has on a device. Refuse it if any worker lacks it."""
        if device is None:
            return tuple(budgets)
        found = [memory for memory in self.on_each_worker(device.memory) if memory]
        sharing = Counter(memory.identity for memory in found)
        least = min((memory.size // sharing[memory.identity] for memory in found), default=None)
        return tuple(replace(budget, device_memory=least) for budget in budgets)

    @abc.abstractmethod
    def submit(self, one: Delayed, receive: Receiver) -> None:
        """Have ``receive`` called with the task's result, or with its exception in its place.

        This returns at once unless plenty of work is pending already.
        """

    @abc.abstractmethod
    def persist(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        """Start tasks, and keep their results for as long as the returned ones are referred to.

        An exception shows in the tasks that use the result.
        """

    @abc.abstractmethod
    def _wait_until(self, done: Callable[[], bool]) -> None:
        """Start all that was submitted, and call receivers until ``done`` or none is left."""

    @abc.abstractmethod
    def abandon(self) -> None:
        """Drop all tasks and their receivers. The executor can be used again."""

    def close(self) -> None:
        """Drop all tasks, and all else that was kept for them."""
        self.abandon()

    def finish(self) -> None:
        """Wait until every receiver has been called."""
        self._wait_until(lambda: False)

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        """Wait for the tasks, and return their results. The first exception is raised."""
        found: dict[int, Any] = {}
        for index, one in enumerate(tasks):
            self.submit(one, partial(found.__setitem__, index))
        self._wait_until(lambda: len(found) == len(tasks))
        for result in found.values():
            if isinstance(result, BaseException):
                raise result
        return [found[index] for index in range(len(tasks))]

    def wait(self, kept: Delayed) -> None:
        """Wait for a persisted task to end, well or badly, without fetching its result."""
        ended: list[Any] = []
        self.submit(task("ready", _nothing, kept), ended.append)
        self._wait_until(lambda: bool(ended))

    def _known_workers(self) -> Sequence[Worker]:
        """Return the workers as last seen, without asking a scheduler."""
        return self.workers()

    def _portion(self, allowance: Allowance, per_worker: float) -> int:
        parts = sum(max(per_worker, worker.threads) for worker in self._known_workers())
        return min(int(parts), _PORTION)

    def map_reduce(
        self,
        name: str,
        steps: Iterable[Step],
        merge: Callable[[Any, Any], Any],
        allowance: Allowance,
        *,
        merge_name: str | None = None,
        start: Delayed | None = None,
        per_worker: float = _PORTION,
    ) -> Delayed:
        """Run each step as a queued task, and return the persisted total of their results.

        The steps show as ``name`` on the dashboard, and the merges as ``merge_name``, which is
        "sum-" and that name by default. The total also takes in an earlier total, ``start``.
        Very many steps are submitted a portion at a time, of at most ``per_worker`` for each
        worker. At most two portions are pending.
        """
        merge_name = merge_name or f"sum-{name}"
        mapped = (
            task(name, step.function, *step.arguments, allowance=allowance, queued=True)
            for step in steps
        )
        parts = mapped if start is None else itertools.chain([start], mapped)
        totals: list[Delayed] = []
        while portion := list(itertools.islice(parts, self._portion(allowance, per_worker))):
            total = tree(merge_name, merge, portion, allowance)
            if totals:
                total = task(merge_name, merge, totals[-1], total, allowance=allowance)
            if len(totals) == 2:
                self.wait(totals.pop(0))
            totals += self.persist([total])
        return totals[-1]
