"""How one task shares its process: BLAS threads, memory, and a way back for warnings."""

import ctypes
import functools
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import distributed
from threadpoolctl import ThreadpoolController

from .. import cautions
from ..linalg import routines  # noqa: F401  (SciPy's BLAS must be loaded to be limited)
from . import dask_internals
from .errors import WorkersChanged

_PER_THREAD = ("openmp", "intel", "gnu")  # BLAS builds in which each thread has its own limit
# For each of mallopt's parameters: its number in malloc.h, and our value in bytes.
_MALLOC_PARAMETERS = {
    "MALLOC_TOP_PAD_": (-2, 4 * 2**20),  # of free memory that a heap keeps
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**20),  # from which an array gets pages of its own
}


@functools.cache
def _reuse_small_allocations() -> None:
    """Keep a worker's small temporary arrays from being handed back to the system one by one.

    Dask starts workers with ``MALLOC_TRIM_THRESHOLD_`` set, which stops glibc from adapting to the
    sizes in use. Each array above 128 KiB then gets fresh pages, and faulting those in makes an
    elementwise formula three times slower. Arrays above a mebibyte still go back at once, as Dask
    wants them to. A value that the user has set in the environment stays.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        for variable, (parameter, value) in _MALLOC_PARAMETERS.items():
            if variable not in os.environ:
                ctypes.CDLL(None).mallopt(parameter, value)


def _on_a_new_thread(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call the function on a thread that then ends.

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
        self._line: deque[object] = deque()  # or small tasks could keep a large one out for ever
        self._graphs = 0  # that run in this process
        self._threads: int | None = None  # the limit that we have set
        self._first_limit: Any = None  # it remembers the process's own

    @functools.cached_property
    def _blas(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def _wait_for_room(self, share: float) -> None:
        def may_start() -> bool:
            taken = sum(other.share for other in self._running)
            return self._line[0] is place and (not taken or taken + share <= 1)

        place = object()
        self._line.append(place)
        try:
            self._changed.wait_for(may_start)
        finally:
            self._line.remove(place)
            self._changed.notify_all()

    def _limit(self, threads: int) -> None:
        if threads != self._threads:
            limit = _on_a_new_thread(self._blas.limit, limits=threads)
            self._threads, self._first_limit = threads, self._first_limit or limit

    def _restore_if_idle(self) -> None:
        if self._first_limit and not self._running and not self._graphs:
            _on_a_new_thread(self._first_limit.restore_original_limits)
            self._threads = self._first_limit = None

    @contextmanager
    def kept_between_tasks(self) -> Iterator[None]:
        """Keep the BLAS limit while a graph runs. To set it costs as much as a small task."""
        with self._changed:
            self._graphs += 1
        try:
            yield
        finally:
            with self._changed:
                self._graphs -= 1
                self._restore_if_idle()

    @contextmanager
    def hold(self, allowance: "Allowance") -> Iterator[None]:
        with self._changed:
            if allowance.share:
                self._wait_for_room(allowance.share)
            if all(allowance.threads < other.threads for other in self._running):
                self._limit(allowance.threads)
            # This thread may be the user's own, as with the synchronous scheduler.
            own_limits = {
                library: library.get_num_threads()
                for library in self._blas.lib_controllers
                if getattr(library, "threading_layer", None) in _PER_THREAD
            }
            for library in own_limits:
                library.set_num_threads(allowance.threads)
            self._running.append(allowance)
        try:
            yield
        finally:
            with self._changed:
                for library, threads in own_limits.items():
                    library.set_num_threads(threads)
                self._running.remove(allowance)
                self._restore_if_idle()
                self._changed.notify_all()


_GATE = _Gate()
limit_kept_between_tasks = _GATE.kept_between_tasks


def current_worker() -> distributed.Worker | None:
    """Return the Dask worker that is running this task, if one is."""
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def cautions_to_the_client() -> AbstractContextManager[None]:
    """Send a worker's warnings to the client, since they would otherwise only reach a log."""
    return cautions.redirected(distributed.warn) if current_worker() else nullcontext()


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """An allowance says what one task may use of the process that runs it."""

    threads: int = 1  # of BLAS. A task with none does no linear algebra, and never waits.
    share: float = 0.0  # of a worker's budget. The task waits until so much is free.
    needs: int = 0  # the least memory limit of a worker that has room for it

    def call(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Call the function within this allowance, once the process has room for it."""
        worker = current_worker()
        if worker:
            if 0 < dask_internals.memory_limit(worker) < self.needs:
                raise WorkersChanged("A worker that is smaller than planned has joined.")
            _reuse_small_allocations()
        with cautions_to_the_client(), _GATE.hold(self) if self.threads else nullcontext():
            return function(*inputs)
