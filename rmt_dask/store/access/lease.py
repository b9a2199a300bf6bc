"""One writer at a time, without the atomic operations that object stores lack.

Each would-be writer puts down a lease file and then looks for others, so of two at least one sees
its rival. A lease is dead when its process is, or when its heartbeat has stopped for ``EXPIRY``
seconds by the file system's own clock. Its successor evicts it, after which its ``Fence`` lets
nothing through.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from .errors import StoreError
from .fence import FOLDER, fence
from .location import WORK, Location

HEARTBEAT = 1.0
EXPIRY = 30.0
# The names of files, each followed by an identifier.
LEASE, STOP, TICKET = f"{WORK}/lease-", f"{WORK}/stop-", f"{WORK}/ticket-"


def _host() -> str:
    """Name this host and its space of process numbers, which a container has of its own."""
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {os.readlink(space) if space.exists() else ''}".strip()


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def this_process() -> dict[str, Any]:
    """Describe this process, so that another can tell later whether it is dead."""
    return {"host": _host(), "pid": os.getpid()}


def who(owner: Mapping[str, Any]) -> str:
    return f"process {owner['pid']} on {owner['host'].split()[0]}"


def is_dead(owner: Mapping[str, Any]) -> bool:
    """Tell whether a process is known to have ended, which takes its being on this host."""
    return bool(owner["host"] == _host() and not _is_running(owner["pid"]))


def _has_stopped_serving(owner: Mapping[str, Any]) -> bool:
    """Tell whether a scheduler is known to have ended. A notebook may outlive one that it made."""
    if is_dead(owner):
        return True
    if owner["host"] != _host() or not owner["port"]:
        return False
    try:
        sockets = psutil.Process(owner["pid"]).net_connections("tcp")
    except psutil.Error:
        return False
    return owner["port"] not in [x.laddr.port for x in sockets if x.status == psutil.CONN_LISTEN]


def is_pending(ticket: Mapping[str, Any]) -> bool:
    """Tell whether a ticket's run is in the hands of a cluster that may still carry it out."""
    if "error" in ticket or ticket.get("is_being_submitted"):
        return False
    return "owner" not in ticket or not _has_stopped_serving(ticket["owner"])


def refuse_if_reserved(place: Location, *, own_ticket: str | None = None) -> None:
    """Refuse a store that belongs to a detached run, even while no worker is steering that."""
    for identifier in place.identifiers(TICKET):
        ticket = None if identifier == own_ticket else place.read(TICKET + identifier)
        if ticket is not None and is_pending(ticket):
            raise StoreError(
                f"{place.name} is locked: a detached run on the cluster at {ticket['scheduler']} "
                "is writing it, or waits for a worker. Wait for that to end, or use another store. "
                f"To stop it, or if that cluster has ended, run 'rmt-dask cancel {place.name}'."
            )


@dataclass(frozen=True, kw_only=True)
class Holder:
    """A holder is the run behind a lease."""

    say: Callable[[str], None]  # tells its user something
    state: Callable[[], Mapping[str, Any]]  # its progress, which each heartbeat shows to others
    stop: Callable[[], None]  # makes it end soon
    ticket: str | None = None  # if it is detached; see live.py


class Lease:
    """A lease is the right to write a store. A thread renews it until it is released."""

    def __init__(self, place: Location, holder: Holder) -> None:
        self._place, self._holder, identifier = place, holder, uuid.uuid4().hex
        self._name, self._stop = LEASE + identifier, STOP + identifier
        self.fence, self._identifier = fence(place, identifier), identifier
        self._owner = {**this_process(), "ticket": holder.ticket}
        self.is_held = False
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def _write(self) -> None:
        self._place.write(self._name, {**self._owner, **self._holder.state()})

    def acquire(self) -> None:
        """Take the lease and evict dead writers, or refuse if a live one has the store."""
        refuse_if_reserved(self._place, own_ticket=self._holder.ticket)
        self.fence.open()
        self._write()
        others = [f"{WORK}/{name}" for name in self._place.names(WORK)]
        self._heart.start()
        ticket = self._holder.ticket and TICKET + self._holder.ticket
        if ticket and ticket not in others:
            raise CancelledError("The sweep was cancelled, or a later run has taken its place.")
        leases = {name.removeprefix(LEASE) for name in others if name.startswith(LEASE)}
        folders = {name.removeprefix(FOLDER) for name in others if name.startswith(FOLDER)}
        for rival in sorted((leases | folders) - {self._identifier}):
            self._outlast(LEASE + rival)
            owner = self._place.read(LEASE + rival)
            self.fence.evict(rival, is_dead=owner is not None and is_dead(owner))
            self._place.remove(LEASE + rival)
        self.fence.check()
        # A rival may have handed its run to a cluster while we waited for its lease.
        refuse_if_reserved(self._place, own_ticket=self._holder.ticket)
        self.is_held = True
        for name in others:  # what dead writers and ended detached runs have left
            is_anothers = name.startswith((STOP, TICKET)) and name not in (ticket, self._stop)
            if is_anothers or name.endswith(".partial"):
                self._place.remove(name)

    def _outlast(self, rival: str) -> None:
        """Return once the rival is known to be dead, and refuse once it is known to live."""
        place = self._place
        owner, first, now = place.read(rival), place.modified(rival), place.modified(self._name)
        if owner is None or first is None or now is None or is_dead(owner):
            return
        left = EXPIRY - max((now - first).total_seconds(), 0)
        if left > 0:
            self._holder.say(
                f"{place.name} is held by {who(owner)}. "
                f"Checking for up to {left:.0f} s if it lives."
            )
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            latest = place.modified(rival)
            if latest is None:
                return
            if latest != first:
                raise StoreError(
                    f"{place.name} is locked: another writer, {who(owner)}, is running a sweep "
                    "into it. Wait for that to end, stop it with 'rmt-dask cancel', or use "
                    "another store."
                )
            time.sleep(HEARTBEAT / 5)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            # A missed beat is harmless: the fence notices if it cost us the lease. The clients of
            # object stores raise many kinds of error while their server is away.
            with suppress(Exception):
                if not self._place.modified(self._name):
                    self._holder.stop()
                    return
                self._write()
                if self._place.modified(self._stop):
                    self._holder.stop()

    def release(self) -> None:
        self._released.set()
        if self._heart.is_alive():
            self._heart.join()
        self.fence.close()
        self._place.remove(self._name)
        self._place.remove_if_empty(WORK)
