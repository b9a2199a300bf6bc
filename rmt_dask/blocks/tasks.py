"""How one task shares its process: BLAS threads, memory, and a way back for warnings."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import distributed
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

from ..numerics import cautions, lapack  # noqa: F401  (SciPy's BLAS must be loaded to be limited)

_PER_THREAD = ("openmp", "intel", "gnu")  # BLAS builds in which each thread has its own limit


def _aside(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call on a thread that then ends.

    threadpoolctl lets the first live thread that sets a limit keep that right, and silently
    ignores the others. Our tasks take turns on many threads.
    """
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(**arguments))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    return outcome.result()


class _Gate:
    """BLAS threads and memory belong to the process, so its running tasks must agree on them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: list[Allowance] = []
        self._limits: list[Any] = []

    @functools.cached_property
    def _blas(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def hold(self, allowance: "Allowance") -> Iterator[None]:
        def has_room() -> bool:
            return not self._running or allowance.share + sum(a.share for a in self._running) <= 1

        with self._changed:
            self._changed.wait_for(has_room)
            if all(allowance.threads < other.threads for other in self._running):
                self._limits.append(_aside(self._blas.limit, limits=allowance.threads))
            for library in self._blas.lib_controllers:
                if getattr(library, "threading_layer", None) in _PER_THREAD:
                    library.set_num_threads(allowance.threads)
            self._running.append(allowance)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(allowance)
                while self._limits and not self._running:
                    _aside(self._limits.pop().restore_original_limits)
                self._changed.notify_all()


_GATE = _Gate()


def on_worker() -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Allowance:
    """A task's BLAS threads, and the share of a worker's memory that it waits for."""

    threads: int = 1
    share: float = 0.0

    def call(self, function: Callable[..., Any], *inputs: Any) -> Any:
        token = cautions.redirect.set(distributed.warn if on_worker() else None)
        try:
            with _GATE.hold(self):
                return function(*inputs)
        finally:
            cautions.redirect.reset(token)

    def step(self, name: str, function: Callable[..., Any], *inputs: Delayed) -> "Step":
        return Step(self, name, function, inputs)

    def task(self, name: str, function: Callable[..., Any], *inputs: Delayed) -> Delayed:
        """A numerical task, which runs under this allowance."""
        return task(name, functools.partial(self.call, function), *inputs)


@dataclass(frozen=True)
class Step:
    """A numerical task whose result goes into a running total."""

    allowance: Allowance
    name: str
    function: Callable[..., Any]
    inputs: tuple[Delayed, ...]

    def onto(self, total: Delayed | None, merge: Callable[[Any, Any], Any]) -> Delayed:
        """The merge is part of the task, so that no unmerged results can pile up."""
        if total is None:
            return self.allowance.task(self.name, self.function, *self.inputs)
        both = functools.partial(_fold, merge, self.function)
        return self.allowance.task(self.name, both, total, *self.inputs)


def _fold(merge: Callable[..., Any], function: Callable[..., Any], total: Any, *inputs: Any) -> Any:
    return merge(total, function(*inputs))


def task(name: str, function: Callable[..., Any], *inputs: Delayed) -> Delayed:
    """A light task that shows as ``name`` on the dashboard. Bind other arguments with ``partial``.

    Its key is unique rather than a token, so that nothing large is ever hashed.
    """
    call = delayed(function, name=name, traverse=False)
    result: Delayed = call(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")
    return result


def _identity(value: Any) -> Any:
    return value


def constant(name: str, value: Any) -> Delayed:
    """A value as a task. Unlike scattered data, the scheduler can restore it after a loss."""
    return task(name, functools.partial(_identity, value))
