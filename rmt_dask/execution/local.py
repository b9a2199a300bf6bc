"""Running tasks on one of Dask's local schedulers: threads, processes or a user's own."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import dask.local
import dask.multiprocessing
import dask.threaded
from dask.delayed import Delayed
from dask.typing import Key
from dask.utils import key_split

from .. import cautions
from . import dask_internals
from .allowance import limit_kept_between_tasks
from .executor import Executor, Receiver
from .graph import flattened, is_queued, known, task
from .resources import Worker, this_process

_BATCH = 64  # tasks for each thread in one graph


def _fail(error: Exception) -> None:
    raise error


def _in_turn(ready: list[Key], turns: Mapping[Key, int]) -> None:
    """Order the submitted tasks on the scheduler's stack of ready ones, the earliest on top.

    Dask would start them in any order, and a long one at the end leaves the other cores idle.
    """
    places = [place for place, key in enumerate(ready) if key in turns]
    ordered = sorted((ready[place] for place in places), key=turns.__getitem__, reverse=True)
    for place, key in zip(places, ordered, strict=True):
        ready[place] = key


class LocalExecutor(Executor):
    """A local scheduler computes one graph at a time, so submitted tasks gather into batches."""

    def __init__(self, get: Callable[..., Any] = dask.threaded.get) -> None:
        super().__init__()
        self._get, self._batch = get, list[tuple[Delayed, Receiver]]()
        self._pool: ProcessPoolExecutor | None = None
        whole = this_process()
        self._workers = [replace(whole, threads=1) if get is dask.local.get_sync else whole]
        if get is dask.multiprocessing.get:
            one = replace(whole, threads=1, memory=whole.memory // whole.threads)
            self._workers = [one] * whole.threads
        self._cores = sum(worker.threads for worker in self._workers)

    def workers(self, *, wait: bool = False) -> list[Worker]:
        return self._workers

    def submit(self, one: Delayed, receive: Receiver) -> None:
        self._batch.append((one, receive))
        if len(self._batch) >= _BATCH * self._cores:
            self.finish()

    def persist(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        self.finish()  # what was submitted earlier ends first
        kept: dict[Key, Delayed] = {}

        def keeper(key: Key) -> Receiver:
            def keep(result: Any) -> None:
                failed = isinstance(result, Exception)
                kept[key] = task("failed", _fail, result) if failed else known(key, result)

            return keep

        self._run([(one, keeper(one.key)) for one in tasks])
        return [kept[one.key] for one in tasks]

    def _wait_until(self, done: Callable[[], bool]) -> None:
        batch, self._batch = self._batch, []
        self._run(batch)

    def abandon(self) -> None:
        self._batch = []

    def close(self) -> None:
        super().close()
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, batch: list[tuple[Delayed, Receiver]]) -> None:
        """Run a batch. An exception ends a whole graph, so halve it until the culprit is alone."""
        self.check_stop()
        waiting: dict[Key, list[Receiver]] = {}
        for one, receive in batch:
            waiting.setdefault(one.key, []).append(receive)
        error = self._attempt([one for one, _ in batch], waiting) if batch else None
        if error and len(waiting) == 1:
            for receive in waiting.popitem()[1]:
                receive(error)
        elif error:
            left = [(one, receive) for one, receive in batch if one.key in waiting]
            self._run(left[: len(left) // 2])
            self._run(left[len(left) // 2 :])

    def _attempt(
        self, tasks: list[Delayed], waiting: dict[Key, list[Receiver]]
    ) -> Exception | None:
        """Compute, taking each task out of ``waiting`` as it ends. Return any task's exception."""
        graph, keys = flattened(tasks), list(waiting)
        turns = {key: turn for turn, key in enumerate(keys)}

        def deliver(key: Key, result: Any) -> None:
            for receive in waiting.pop(key, ()):
                receive(result)

        own_errors: list[Exception] = []  # which must not pass for a task's

        def after_task(key: Key, result: Any, ready: list[Key]) -> None:
            try:
                if key not in turns and len(turns) > 1:
                    _in_turn(ready, turns)
                if is_queued(graph.get(key)):
                    self.watcher.advance(key_split(key), 1)
                deliver(key, result)
                self.check_stop()
            except Exception as error:
                own_errors.append(error)
                raise

        callbacks = dask_internals.callbacks_with(partial(_in_turn, turns=turns), after_task)
        try:
            # Dask's threads inherit this context, but their stacks do not lead to the user.
            with limit_kept_between_tasks(), cautions.redirected(cautions.at_the_users_line()):
                results = self._get(graph, keys, callbacks=callbacks, **self._options())
        except Exception as error:
            if own_errors:
                raise
            return error
        for key, result in zip(keys, results, strict=True):  # where no callback was made
            deliver(key, result)
        return None

    def _options(self) -> dict[str, Any]:
        if self._get is dask.multiprocessing.get and not dask.config.get("pool", None):
            # Dask would start new processes for every graph.
            context = dask.multiprocessing.get_context()
            self._pool = self._pool or ProcessPoolExecutor(self._cores, context)
            return {"pool": self._pool, "optimize_graph": False, "chunksize": 1}
        return {"num_workers": self._cores} if self._get is dask.threaded.get else {}
