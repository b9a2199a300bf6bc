"""One writer at a time, without the atomic operations that object stores lack.

Each would-be writer puts down a lease file and then looks for others, so of two at least one sees
its rival. A lease is dead when its process is, or when its heartbeat has stopped for ``EXPIRY``
seconds by the file system's own clock. A writer whose lease was taken away stops writing.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from .grid import StoreError
from .location import WORK, Location

HEARTBEAT = 1.0
EXPIRY = 30.0


def _host() -> str:
    """Containers can share a host's name without sharing its process numbers."""
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {os.readlink(space) if space.exists() else ''}".strip()


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


class Lease:
    def __init__(self, place: Location) -> None:
        self._place, self._name = place, f"{WORK}/lease-{uuid.uuid4().hex}"
        self._owner = {"host": _host(), "pid": os.getpid()}
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def acquire(self, say: Callable[[str], None]) -> None:
        self._place.write(self._name, self._owner)
        others = [f"{WORK}/{name}" for name in self._place.names(WORK)]
        self._heart.start()
        for rival in others:
            if rival.startswith(f"{WORK}/lease-") and rival != self._name:
                self._outlast(rival, say)
                self._place.remove(rival)
        for name in others:
            if name.endswith(".partial"):  # of a write that was killed
                self._place.remove(name)

    def _touched(self, name: str) -> datetime | None:
        self._place.fs.invalidate_cache()
        try:
            modified: datetime = self._place.fs.modified(self._place.path(name))
        except FileNotFoundError:
            return None
        return modified

    def _outlast(self, rival: str, say: Callable[[str], None]) -> None:
        """Return once the rival is known to be dead, and refuse once it is known to live."""
        owner, first, now = self._place.read(rival), self._touched(rival), self._touched(self._name)
        if owner is None or first is None or now is None:
            return
        if owner["host"] == self._owner["host"] and not _is_running(owner["pid"]):
            return
        who = f"process {owner['pid']} on {owner['host'].split()[0]}"
        left = EXPIRY - max((now - first).total_seconds(), 0)
        if left > 0:
            say(
                f"{self._place.name} is held by {who}. Checking for up to {left:.0f} s if it lives."
            )
        deadline = time.monotonic() + left
        while time.monotonic() < deadline and (latest := self._touched(rival)):
            if latest != first:
                raise StoreError(
                    f"{self._place.name} is locked: another writer, {who}, is running a sweep "
                    "into it. Wait for that to end, or use another store."
                )
            time.sleep(HEARTBEAT / 5)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            # A missed beat is harmless: ``check`` notices if it cost us the lease.
            with suppress(OSError):
                if not self._touched(self._name):
                    return
                self._place.write(self._name, self._owner)

    def check(self) -> None:
        if not self._touched(self._name):
            raise StoreError(
                f"This run lost its lease on {self._place.name}: it stalled and another writer "
                "took over, or the store was moved. Repeat the call to go on."
            )

    def release(self) -> None:
        self._released.set()
        if self._heart.is_alive():
            self._heart.join()
        self._place.remove(self._name)
        if self._place.is_local:
            with suppress(OSError):  # it still holds another lease, or an unfinished change
                os.rmdir(self._place.path(WORK))
