"""What the workers have, and how much of it a plan may use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from .allowance import Allowance
from .memory import CEILING, MEMORY_LIMIT, Ceiling

ENTRY = 8  # bytes of a float64
_IDLE = 280 * 10**6  # bytes that a worker needs for Python, its libraries and BLAS buffers
_USUAL_PAUSE = 0.8  # of a worker's limit, at which Dask starts no more tasks on it
_USABLE = 0.75  # of that limit
_UNSPILLED = 0.55  # of that limit, since Dask moves results to disk at 60%
_RESIDENT = 0.2  # of what is usable, for chunks of a data set that wait for their readers
# Where no real worker has the limit, Python's own needs count for at most this share of it. A few
# megabytes then still work as a budget for arrays, and a limit of 470 MB counts like a worker's.
_IDLE_SHARE_OF_A_BUDGET = 1 / 3
_IDLE_SHARE_OF_A_FUTURE_WORKER = 0.6


@dataclass(frozen=True)
class Worker:
    """A process that runs tasks. ``enforced`` if Dask kills it for passing ``memory`` bytes."""

    threads: int
    memory: int
    enforced: bool = True
    spills: bool = True  # whether it moves results to disk when its memory fills


class MemorySettings(NamedTuple):
    """How a Dask worker's memory is managed. Only its own process knows."""

    ceiling: Ceiling
    spills: bool
    pause: float  # the share of its limit at which it is paused, or else killed

    @classmethod
    def of(cls, dask_worker: Any) -> "MemorySettings":
        manager = dask_worker.memory_manager
        spills = manager.memory_target_fraction or manager.memory_spill_fraction
        pause = manager.memory_pause_fraction or dask.config.get(
            "distributed.worker.memory.terminate"
        )
        return cls(CEILING, bool(manager.memory_limit and spills), pause or _USUAL_PAUSE)

    def worker(self, threads: int, limit: int | None, all_limits: int = 0) -> Worker:
        """A worker with this ``limit``. Those that share its cgroup have ``all_limits`` in all."""
        nominal = memory = limit or self.ceiling.memory
        if self.ceiling.cgroup and max(all_limits, nominal) > self.ceiling.memory:
            memory = nominal * self.ceiling.memory // max(all_limits, nominal)
        # Dask goes by the nominal limit, and would start to spill too late for a much lower one.
        spills = self.spills and memory >= _USUAL_PAUSE * nominal
        if self.pause < _USUAL_PAUSE:
            memory = min(memory, int(nominal * self.pause / _USUAL_PAUSE))
        return Worker(threads, memory, spills=spills)


def this_process() -> Worker:
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    return Worker(threads, MEMORY_LIMIT, enforced=False, spills=False)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a plan may count on: ``workers`` that each have at least these threads and bytes."""

    workers: int
    threads: int
    limit: int
    idle: int  # of the limit, before any task runs
    smallest: int = 0  # the real limit of the smallest of these workers
    client_memory: int = MEMORY_LIMIT
    is_the_client: bool = False  # whether the tasks run in the process that steers, on its limit
    is_local: bool = False  # whether they run on the client's machine, with no limit enforced
    spills: bool = True  # whether they move results to disk when their memory is full
    held: int = 0  # bytes of that limit that the steering takes

    def beside(self, held: int) -> "Budget":
        """What is left when the process that steers holds so many bytes throughout."""
        room = self.client_memory // 2 if self.is_the_client else self.client_memory
        return replace(self, client_memory=max(room - held, 0), held=held * self.is_the_client)

    @property
    def entries(self) -> float:
        """Float64 entries that the tasks and results on one worker may hold together."""
        return (_USABLE * self.limit - self.idle - self.held) / ENTRY

    @property
    def unspilled(self) -> float:
        """Entries of results that one worker keeps in memory for as long as they are wanted."""
        return min(self.entries, _UNSPILLED * self.limit / ENTRY)

    @property
    def for_samples(self) -> float:
        """Bytes of a data set's chunks that may wait on one worker."""
        return _RESIDENT * ENTRY * self.entries

    @property
    def cores(self) -> int:
        return self.workers * self.threads

    def limit_for(self, entries: float) -> int:
        """The memory limit that would leave room for so many entries."""
        size = ENTRY * entries + self.held
        share = self.idle / self.limit
        idle = _IDLE if self.idle == _IDLE else min(_IDLE, size * share / (_USABLE - share))
        return int((size + idle) / _USABLE) + 1

    def allowance(self, entries: float, *, threads: int, share: float) -> Allowance:
        """For a task of a job that takes ``entries`` on a worker."""
        needs = min(int((ENTRY * entries + _IDLE) / _USABLE), self.smallest)
        return Allowance(threads=threads, share=share, needs=needs)


def parse_limit(memory_limit: str | int | None) -> int | None:
    """A user's memory limit in bytes."""
    if memory_limit is None:
        return None
    try:
        limit = int(parse_bytes(memory_limit))
    except (ValueError, TypeError, AttributeError, OverflowError):
        limit = 0
    if limit <= 1 or isinstance(memory_limit, bool):
        raise ValueError(
            f"memory_limit={memory_limit!r} is not a size. Give bytes, or text such as '4GiB'."
        )
    return limit


def budgets(workers: Sequence[Worker], memory_limit: int | None) -> tuple[Budget, ...]:
    """The budget of all the workers, then that of all but the smallest, and so on upwards."""
    found: dict[int, Budget] = {}
    for worker in sorted(workers, key=lambda worker: worker.memory):
        limit = memory_limit or worker.memory
        limit = min(limit, worker.memory) if worker.enforced else limit
        if limit in found:
            continue
        roomy = [other for other in workers if other.memory >= worker.memory]
        is_real = worker.enforced and limit == worker.memory
        found[limit] = Budget(
            workers=len(roomy),
            threads=min(other.threads for other in roomy),
            limit=limit,
            idle=_IDLE if is_real else min(_IDLE, int(_IDLE_SHARE_OF_A_BUDGET * limit)),
            smallest=worker.memory if worker.enforced else 0,
            is_local=not worker.enforced,
            spills=all(other.enforced and other.spills for other in roomy),
            is_the_client=not worker.enforced and limit == worker.memory,
        )
    return tuple(found.values())


def future_budget(workers: int, threads: int, limit: int, like: Worker | None = None) -> Budget:
    """The budget of a cluster that does not exist yet.

    Its workers spill if the one that they are ``like`` does, or else as Dask is configured here.
    """
    settings = dask.config.get("distributed.worker.memory")
    spills = (
        like.spills if like and like.enforced else bool(settings["target"] or settings["spill"])
    )
    idle = min(_IDLE, int(_IDLE_SHARE_OF_A_FUTURE_WORKER * limit))
    return Budget(workers=workers, threads=threads, limit=limit, idle=idle, spills=spills)
