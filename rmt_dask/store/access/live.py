"""Runs that are under way in a store: seeing them and stopping them, from anywhere.

A writer shows its progress in its lease, and stops when a request appears beside that. A detached
run also has a ticket, from its submission to its end. That is there even while no worker
writes, so the run can be seen and cancelled then too, and no other run can take its place. It also
shows a worker that it has the right store.
"""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from . import lease
from .lease import LEASE, STOP, TICKET
from .location import WORK, Location


class LiveWriter(NamedTuple):
    """A lease shows this much of the run that holds it."""

    name: str  # of its lease
    who: str
    fraction: float
    doing: str
    ticket: str | None
    silence: float  # seconds since its last heartbeat, by this machine's clock


def _contents(place: Location, prefix: str) -> dict[str, Any]:
    """Return the content of each file whose path has this prefix, by its identifier."""
    found = {name: place.read(prefix + name) for name in place.identifiers(prefix)}
    return {name: content for name, content in found.items() if content is not None}


def writers(place: Location) -> list[LiveWriter]:
    """Return the holders of leases, without those whose processes are known to be dead."""
    found = []
    for name, owner in _contents(place, LEASE).items():
        heartbeat = None if lease.is_dead(owner) else place.modified(LEASE + name)
        if heartbeat:
            writer = LiveWriter(
                name=name,
                who=lease.who(owner),
                fraction=owner.get("fraction", 0.0),
                doing=owner.get("doing", "running"),
                ticket=owner.get("ticket"),
                silence=(datetime.now(UTC) - heartbeat).total_seconds(),
            )
            found.append(writer)
    return found


def tickets(place: Location) -> dict[str, dict[str, Any]]:
    """Return the tickets, each with its run's ``scheduler`` and any ``error`` that ended it."""
    return _contents(place, TICKET)


@contextmanager
def issued(place: Location, scheduler: str) -> Iterator[str]:
    """Issue a new ticket, which is withdrawn again if the submission fails."""
    ticket, is_new = uuid.uuid4().hex, not place.fs.exists(place.root)
    place.write(TICKET + ticket, {"scheduler": scheduler, "is_being_submitted": True})
    try:
        yield ticket
    except BaseException:
        withdraw(place, ticket)
        if is_new:
            place.remove_if_empty("")
        raise


def withdraw(place: Location, ticket: str) -> None:
    place.remove(TICKET + ticket)
    place.remove_if_empty(WORK)


def amend(place: Location, ticket: str, entries: Mapping[str, Any]) -> None:
    """Add to a ticket, unless it has been withdrawn."""
    content = place.read(TICKET + ticket)
    if content is not None:
        place.write(TICKET + ticket, {**content, **entries})


def reserve(place: Location, ticket: str, owner: Mapping[str, Any]) -> None:
    """Keep other runs out until the ticket's run ends, or its ``owner``, the scheduler, does."""
    amend(place, ticket, {"is_being_submitted": False, "owner": owner})


def record_end(place: Location, ticket: str, error: BaseException) -> None:
    """Leave word of why a detached run stopped, since its submitter may be long gone."""
    amend(place, ticket, {"error": f"{type(error).__name__}: {error}"})


def reach(place: Location, ticket: str) -> None:
    """Raise an ``OSError`` unless this process sees the ticket, and can write beside it."""
    if place.read(TICKET + ticket) is None:
        raise FileNotFoundError("it finds no trace of this run there")
    probe = f"{WORK}/probe-{uuid.uuid4().hex}"
    place.write(probe, True)
    place.remove(probe)


def cancel(place: Location, say: Callable[[str], None], *, ticket: str | None = None) -> bool:
    """Stop the run with this ticket, or any run, and wait for that. False if there was none."""
    # A steering task takes its lease and then looks for its ticket. We go the other way round, so
    # at least one of us sees the other.
    theirs = {k: content for k, content in tickets(place).items() if ticket in (None, k)}
    for name in theirs:
        withdraw(place, name)
    running = [writer for writer in writers(place) if ticket in (None, writer.ticket)]
    for writer in running:
        place.write(STOP + writer.name, True)
        say(f"Waiting for {writer.who} to store its finished cells and stop.")
        beat, heard = None, time.monotonic()
        while writer.name in [one.name for one in writers(place)]:
            latest = place.modified(LEASE + writer.name)
            if latest != beat:
                beat, heard = latest, time.monotonic()
            if time.monotonic() > heard + lease.EXPIRY:
                say(f"{writer.who} is silent. If it ever wakes, it will stop.")
                break
            time.sleep(lease.HEARTBEAT / 5)
        else:
            place.remove(STOP + writer.name)
            place.remove_if_empty(WORK)
    return bool(running) or any("error" not in content for content in theirs.values())
