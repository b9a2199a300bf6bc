"""What the workers have, and how much of it a plan may use."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import dask
from dask.utils import parse_bytes

from . import dask_internals
from .allowance import Allowance

ENTRY = 8  # bytes of a float64
_IDLE = 280 * 10**6  # bytes that a worker needs for Python, its libraries and BLAS buffers
_USUAL_PAUSE = 0.8  # of a worker's limit, at which Dask starts no more tasks on it
_USABLE_OF_A_DEVICE = 0.9  # of its free memory. Its libraries and its allocator take the rest.
_USABLE = 0.75  # of that limit
_UNSPILLED = 0.55  # of that limit, since Dask moves results to disk at 60%
_RESIDENT = 0.2  # of what is usable, for chunks of a data set that wait for their readers
# Where no real worker has the limit, Python's own needs count for at most this share of it. A few
# megabytes then still work as a budget for arrays, and a limit of 470 MB counts like a worker's.
_IDLE_SHARE_OF_A_BUDGET = 1 / 3
_IDLE_SHARE_OF_A_FUTURE_WORKER = 0.6
# For each version of cgroups: its mount under /sys/fs/cgroup, and its files with limits.
_CGROUPS_1 = "memory", ("memory.limit_in_bytes",)
_CGROUPS_2 = "", ("memory.max", "memory.high")


class Ceiling(NamedTuple):
    """A ceiling limits the memory of several processes together."""

    memory: int
    cgroup: str | None  # that sets it. None if it is the machine's, which Dask knows of.


def _lines(path: Path) -> list[str]:
    """Return the lines of a file, or none on a system that lacks the file."""
    try:
        return path.read_text("utf-8", "replace").splitlines()
    except OSError:
        return []


def _cgroup_ceilings(root: Path) -> Iterator[Ceiling]:
    """Yield the limits of this process's cgroup and of all its ancestors, which also bind it."""
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, files = _CGROUPS_1 if controllers else _CGROUPS_2
        for cgroup in (PurePosixPath(own), *PurePosixPath(own).parents):
            folder = root / "sys/fs/cgroup" / mount / cgroup.relative_to("/")
            for file in files:
                for limit in filter(str.isdigit, _lines(folder / file)):  # or else it is "max"
                    yield Ceiling(int(limit), str(cgroup))


def lowest_ceiling(root: Path = Path("/")) -> Ceiling:
    """Return the tightest limit on this process's memory.

    Dask reads only the root cgroup, and so misses what systemd or a batch system has set.
    """
    known = Ceiling(dask_internals.MACHINE_MEMORY, None)
    return min([known, *_cgroup_ceilings(root)], key=lambda ceiling: ceiling.memory)


CEILING = lowest_ceiling()
MEMORY_LIMIT = CEILING.memory


@dataclass(frozen=True)
class Worker:
    """A worker is a process that runs tasks. Dask kills it above ``memory``, if ``enforced``."""

    threads: int
    memory: int
    enforced: bool = True
    spills: bool = True  # whether it moves results to disk when its memory fills


class MemorySettings(NamedTuple):
    """These settings manage a Dask worker's memory. Only the worker's process knows them."""

    ceiling: Ceiling
    spills: bool
    pause: float  # the share of its limit at which it is paused, or else killed

    @classmethod
    def of(cls, dask_worker: Any) -> "MemorySettings":
        killed_at = dask.config.get("distributed.worker.memory.terminate")
        pause = dask_internals.pause_fraction(dask_worker) or killed_at or _USUAL_PAUSE
        return cls(CEILING, dask_internals.spills(dask_worker), pause)

    def worker(self, threads: int, limit: int | None, all_limits: int = 0) -> Worker:
        """Describe a worker with this ``limit``, in a cgroup whose workers have ``all_limits``."""
        nominal = memory = limit or self.ceiling.memory
        if self.ceiling.cgroup and max(all_limits, nominal) > self.ceiling.memory:
            memory = nominal * self.ceiling.memory // max(all_limits, nominal)
        # Dask goes by the nominal limit, and would start to spill too late for a much lower one.
        spills = self.spills and memory >= _USUAL_PAUSE * nominal
        if self.pause < _USUAL_PAUSE:
            memory = min(memory, int(nominal * self.pause / _USUAL_PAUSE))
        return Worker(threads, memory, spills=spills)


def this_process() -> Worker:
    threads = dask.config.get("num_workers", None) or dask_internals.CPU_COUNT
    return Worker(threads, MEMORY_LIMIT, enforced=False, spills=False)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A plan may count on so many ``workers``, each with at least these threads and bytes."""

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
    device_memory: int | None = None  # that each has on the device that the work runs on

    def beside(self, held: int) -> "Budget":
        """Return what is left if the process that steers holds so many bytes throughout."""
        if self.is_the_client:
            return replace(self, client_memory=max(self.client_memory // 2 - held, 0), held=held)
        return replace(self, client_memory=max(self.client_memory - held, 0), held=0)

    @property
    def entries(self) -> float:
        """The tasks and results on one worker may hold so many float64 entries together."""
        if self.device_memory is None:
            return self._on_the_host
        return min(self._on_the_host, _USABLE_OF_A_DEVICE * self.device_memory / ENTRY)

    @property
    def _on_the_host(self) -> float:
        return (_USABLE * self.limit - self.idle - self.held) / ENTRY

    @property
    def is_set_by_the_device(self) -> bool:
        return self.entries < self._on_the_host

    def device_memory_for(self, entries: float) -> int:
        return int(ENTRY * entries / _USABLE_OF_A_DEVICE) + 1

    def cut_to(self, entries: float) -> "Budget":
        """Return the budget that leaves only so many entries."""
        held = self.held + math.ceil(ENTRY * (self._on_the_host - entries))
        return replace(self, held=held, device_memory=None)

    @property
    def unspilled(self) -> float:
        """One worker keeps so many entries of results in memory without spilling any."""
        return min(self.entries, _UNSPILLED * self.limit / ENTRY)

    @property
    def for_samples(self) -> float:
        """So many bytes of a data set's chunks may wait on one worker."""
        return _RESIDENT * ENTRY * self.entries

    @property
    def cores(self) -> int:
        return self.workers * self.threads

    def limit_for(self, entries: float) -> int:
        """Return the memory limit that would leave room for so many entries."""
        size = ENTRY * entries + self.held
        share = self.idle / self.limit
        idle = _IDLE if self.idle == _IDLE else min(_IDLE, size * share / (_USABLE - share))
        return int((size + idle) / _USABLE) + 1

    def allowance(self, entries: float, *, threads: int, share: float) -> Allowance:
        """Return the allowance for a task of a job that takes ``entries`` on a worker."""
        needs = min(int((ENTRY * entries + _IDLE) / _USABLE), self.smallest)
        return Allowance(threads=threads, share=share, needs=needs)


def parse_limit(memory_limit: str | int | None) -> int | None:
    """Return a user's memory limit in bytes."""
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
    """Return the budget of all the workers, then of all but the smallest, and so on upwards."""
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
    """Return the budget of a cluster that does not exist yet.

    Its workers spill if the one that they are ``like`` does, or else as Dask is configured here.
    """
    settings = dask.config.get("distributed.worker.memory")
    spills = (
        like.spills if like and like.enforced else bool(settings["target"] or settings["spill"])
    )
    idle = min(_IDLE, int(_IDLE_SHARE_OF_A_FUTURE_WORKER * limit))
    return Budget(workers=workers, threads=threads, limit=limit, idle=idle, spills=spills)
