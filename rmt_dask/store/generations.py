"""Replacing a store's arrays in one step: how it is created, extended and overwritten.

xarray takes all metadata from the root document. So the chunks of the next generation are written
beside those of the present one, under the other style of key, and then the root is replaced. The
arrays' own metadata follow. A journal, written first, lets the next writer finish the job after a
crash, or undo it if the root was not reached.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import chunks, requests
from .access.fence import Fence
from .access.location import WORK, Location, encoded
from .chunks import Metadata
from .layout import RETIRED, ROOT, SPARE_ATTRS, Group, is_axis

_JOURNAL = f"{WORK}/journal-"  # followed by an identifier
# What releases 0.1 and 0.2 leave after a crash.
_CREATING = f"{WORK}/creating"  # while it is there without a root, the folder holds no results
_STAGE = f"{WORK}/stage/"  # an extended copy of the store, complete once it has a root

Members = Mapping[str, Metadata]


def _journals(place: Location) -> list[str]:
    return [_JOURNAL + identifier for identifier in place.identifiers(_JOURNAL)]


def is_being_created(place: Location) -> bool:
    """Tell whether the files in a folder without a root are the beginning of a store."""
    return bool(_journals(place)) or place.read(_CREATING) is not None


def has_complete_stage(place: Location) -> bool:
    """Tell whether release 0.1 or 0.2 is, or was, copying an extension into place."""
    return place.read(_STAGE + ROOT) is not None


def retire(fence: Fence, members: Members) -> None:
    """Note the sizes of these arrays' chunks, so that no later generation takes the same."""
    retired = fence.place.read(RETIRED) or {}
    for name, metadata in members.items():
        if "chunk_grid" in metadata:  # a user may have added a group
            retired[name] = sorted({*retired.get(name, ()), chunks.cells(metadata)})
    if members:
        fence.write(RETIRED, encoded(retired))


def _labels_last(members: Members) -> list[str]:
    """Order arrays for removal, so that no reader finds values without their labels."""
    return sorted(members, key=lambda name: is_axis(name, members[name]))


def _discard(fence: Fence, members: Members, *, sparing: Members) -> None:
    """Delete the chunks of ``members``, and the whole folder of those that are not spared."""
    doomed = []
    for name in _labels_last(members):
        if name not in sparing:
            doomed.append(name)
        elif "chunk_grid" in members[name]:
            entries = fence.place.names(name)
            doomed += [f"{name}/{x}" for x in entries if chunks.is_chunk_entry(x, members[name])]
    fence.remove(*doomed)


def _changed(members: Members, since: Members) -> Members:
    return {name: metadata for name, metadata in members.items() if metadata != since.get(name)}


@contextmanager
def replacing(old: Members, new: Group, *, is_overwrite: bool) -> Iterator[None]:
    """Make ``new`` the store, once the body has written the chunks of its declared arrays.

    After an extension the old chunks stay until their keys are needed again, so a reader who is
    one generation behind keeps the old values. An overwrite deletes them at once.
    """
    fence = new.fence
    assert fence is not None
    journal = {"old": old, "root": new.root(), "is_overwrite": is_overwrite, "is_done": False}
    fence.write(_JOURNAL + uuid.uuid4().hex, encoded(journal))
    try:
        _discard(fence, _changed(new.members, since=old), sparing=old)  # the last but one's
        yield
        fence.write(ROOT, encoded(new.root()))
    finally:
        _settle(fence)


def _settle(fence: Fence) -> None:
    """Finish or undo what a journal describes. This is safe to interrupt and to repeat."""
    place = fence.place
    for path in _journals(place):
        journal = place.read(path)
        if journal is None:  # its writer has just finished with it
            continue
        old, new = journal["old"], journal["root"]["consolidated_metadata"]["metadata"]
        if journal["is_done"] or place.read(ROOT) == journal["root"]:
            # From here on the root is no proof, since xarray rewrites it when a user appends.
            fence.write(path, encoded(journal | {"is_done": True}))
            _finish(fence, journal)
        else:
            _discard(fence, _changed(new, since=old), sparing=old)
        # This needs no fence, since the name is never used again. On an object store a fenced
        # removal that stalls would lock the store.
        fence.check()
        place.remove(path)


def _finish(fence: Fence, journal: Mapping[str, Any]) -> None:
    """Bring everything else into line with the new root."""
    root, old = journal["root"], journal["old"]
    new = root["consolidated_metadata"]["metadata"]
    if journal["is_overwrite"] and old:
        # Both grids may have the same shape. A reader of the arrays' own metadata would not notice
        # a mixture, so all of the old generation goes before any of the new one appears.
        own = [f"{name}/{ROOT}" for name in _labels_last(old | new)]
        fence.remove(SPARE_ATTRS, requests.FILE, *own)
        _discard(fence, old, sparing=new)
    else:
        fence.remove(*(name for name in old if name not in new))
    for name in reversed(_labels_last(_changed(new, since=old))):
        fence.write(f"{name}/{ROOT}", encoded(new[name]))
    fence.write(SPARE_ATTRS, encoded(root["attributes"]))
    if fence.place.read(ROOT) != root:
        fence.write(ROOT, encoded(root))


def recover(fence: Fence) -> None:
    """Finish or undo whatever an interrupted writer, of any release, has left."""
    _settle(fence)
    place = fence.place
    root = place.read(_STAGE + ROOT)
    if root is not None:
        # The stage is copied and not moved, so that it stays whole until the store is.
        fence.remove(ROOT)
        for name in set(place.names(_STAGE)) - {ROOT}:
            fence.remove(name)
            for file in (f"{name}/{file}" for file in place.names(_STAGE + name)):
                fence.write(file, place.read_bytes(_STAGE + file) or b"")
        fence.write(ROOT, encoded(root))
    fence.remove(_STAGE)


def forget_creation(place: Location) -> None:
    """Remove the mark of an earlier release's unfinished creation, once there is a root."""
    place.remove(_CREATING)
