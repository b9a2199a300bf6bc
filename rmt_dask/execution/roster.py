"""Who is in a cluster: each worker's size, its version of this package, and whether it answers."""

import concurrent.futures
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import distributed
from distributed import Client

from .._version import __version__
from . import dask_internals
from .errors import ClusterError, check_version
from .graph import Call
from .resources import MEMORY_LIMIT, Ceiling, MemorySettings, Worker

INTERVAL = 1.0  # seconds between looks at the cluster
SILENCE = 10.0  # seconds without a heartbeat, after which a worker is reported
PAUSE = 5.0  # seconds of a pause, after which it is. A worker that spills often pauses briefly.
_PRESUMED = MemorySettings(Ceiling(MEMORY_LIMIT, None), spills=True, pause=1)  # until it answers


def inspector() -> Callable[..., tuple[str | None, MemorySettings | None]]:
    """Return a function that gives the package's version and, on a worker, its memory settings.

    A nested function is pickled by value, and so runs even where this package is missing.
    """
    ours = __version__

    def inspect(dask_worker: Any = None) -> tuple[str | None, Any]:
        try:
            version = __import__("rmt_dask").__version__
        except (ImportError, AttributeError):
            return None, None
        # On the scheduler, Dask passes that in the place of a worker.
        if version != ours or not isinstance(dask_worker, distributed.Worker):
            return version, None
        from . import resources

        return version, resources.MemorySettings.of(dask_worker)

    return inspect


def ask(
    client: Any, address: str, function: Callable[..., Any], *arguments: Any
) -> "concurrent.futures.Future[Any]":
    """Call a function on one worker, outside its tasks, without waiting for it.

    A worker may be stalled and never answer. An exception comes in place of the answer.
    """

    async def call() -> Any:
        answers = await client.run(function, *arguments, workers=[address], on_error="return")
        return answers[address]

    return dask_internals.on_event_loop(client, call())


def _names(annotations: Mapping[str, Any]) -> set[str]:
    """Return the addresses, names or hosts to which ``dask.annotate`` restricts tasks, if any."""
    given = annotations.get("workers")
    if given is None or callable(given) or annotations.get("allow_other_workers"):
        return set()
    return set(map(str, given if isinstance(given, list | tuple | set) else [given]))


def _allowed(listing: Mapping[str, Any], annotations: Mapping[str, Any]) -> list[str]:
    """Return the workers that may take tasks with these annotations."""
    names, needed = _names(annotations), annotations.get("resources")
    needed = needed if isinstance(needed, Mapping) else {}
    allowed = []
    for address, info in listing.items():
        spellings = {address, address.partition("://")[2], str(info["name"]), info["host"]}
        has_resources = all(info["resources"].get(key, 0) >= needed[key] for key in needed)
        if has_resources and (not names or names & spellings):
            allowed.append(address)
    return allowed or list(listing)  # the scheduler also resolves host names, which we do not


class Roster:
    """A roster lists the cluster's workers, as of the last ``update``."""

    def __init__(
        self, client: Client, say: Callable[[str], None], annotations: Mapping[str, Any]
    ) -> None:
        self._client: Any = client
        self._say = say
        self._annotations = annotations
        self.addresses: list[str] = []  # of all
        self.workers: dict[str, Worker] = {}  # by address, those that the annotations allow
        self._updated = -float("inf")
        self._inspections: dict[str, concurrent.futures.Future[Any]] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last, and when we first saw it
        self._silent: set[str] = set()
        self._paused_since: dict[str, float] = {}
        self._reported_pauses: set[str] = set()
        self._scheduler_checked = False

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._updated + INTERVAL

    def update(self, *, thorough: bool = False) -> None:
        """Ask the scheduler. ``thorough`` also waits for newcomers to show their version."""
        if not self._scheduler_checked:
            check_version("The scheduler", self._client.run_on_scheduler(inspector())[0])
            self._scheduler_checked = True
        listing = dask_internals.worker_listing(self._client)
        self._listen({address: info["last_seen"] for address, info in listing.items()})
        self._report_pauses(
            [address for address in listing if listing[address]["status"] == "paused"]
        )
        self._inspections = {
            address: self._inspections.get(address) or ask(self._client, address, inspector())
            for address in listing
        }
        if thorough:
            awaited = [self._inspections[address] for address in listing.keys() - self._silent]
            concurrent.futures.wait(awaited, SILENCE)
        workers = self._sized(listing)
        self.addresses = list(listing)
        self.workers = {
            address: workers[address] for address in _allowed(listing, self._annotations)
        }
        self._updated = time.monotonic()

    def _settings(self, address: str) -> MemorySettings:
        """Return a worker's answer. Refuse a worker with another version of this package."""
        inspection = self._inspections[address]
        if not inspection.done():
            return _PRESUMED
        answer = inspection.exception() or inspection.result()
        if isinstance(answer, OSError):  # which only means that it is leaving
            return _PRESUMED
        if not isinstance(answer, tuple):
            raise ClusterError(f"The worker at {address} is unusable: {answer!r}")
        check_version(f"The worker at {address}", answer[0])
        settings: MemorySettings = answer[1]
        return settings

    def _sized(self, listing: Mapping[str, Any]) -> dict[str, Worker]:
        """Describe the workers. Those in one cgroup share it in proportion to their own limits."""
        settings = {address: self._settings(address) for address in listing}
        limits: Counter[tuple[str, Ceiling]] = Counter()
        for address, info in listing.items():
            ceiling = settings[address].ceiling
            limits[info["host"], ceiling] += info["memory_limit"] or ceiling.memory
        return {
            address: settings[address].worker(
                info["nthreads"],
                info["memory_limit"],
                limits[info["host"], settings[address].ceiling],
            )
            for address, info in listing.items()
        }

    def _report_pauses(self, paused: list[str]) -> None:
        """Report lasting pauses. A paused worker still sends heartbeats, so is never silent."""
        now = time.monotonic()
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        lasting = {address for address, since in self._paused_since.items() if now >= since + PAUSE}
        for address in sorted(lasting - self._reported_pauses):
            self._say(
                f"The worker at {address} has been paused for {PAUSE:g} s, since its memory is "
                "nearly full, and starts no task. If it stays so, restart it, or repeat the call "
                "with a lower memory_limit or with more memory for the workers."
            )
        self._reported_pauses = lasting

    def _listen(self, heartbeats: dict[str, float]) -> None:
        """Report silent workers. Heartbeats have the scheduler's time, so only a change counts."""
        now, before = time.monotonic(), self._heartbeats
        self._heartbeats = {
            address: before[address] if before.get(address, [None])[0] == beat else (beat, now)
            for address, beat in heartbeats.items()
        }
        silent = {
            address for address, (_, seen) in self._heartbeats.items() if now > seen + SILENCE
        }
        for address in sorted(silent - self._silent):
            self._say(
                f"The worker at {address} has been silent for {SILENCE:g} s, and the run waits for "
                "the tasks and data that it holds. The others take them over if you kill it, or "
                "after Dask's distributed.scheduler.worker-ttl."
            )
        self._silent = silent
        if silent:
            self._client.run_on_scheduler(dask_internals.free_blocked_slots, silent, Call)
