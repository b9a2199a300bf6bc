"""The only way to change a store's results, built so that a replaced writer can change nothing.

Checking a lease before a write is not enough: a process can be suspended between the two. So each
writer has a folder of its own, and the very step that changes the store needs something in that
folder. Whoever takes the store over first destroys the folder.

- On a disk, each change is a rename out of the folder or into it.
- On an object store, a file goes into the folder and is then copied by the server. Between the
  two, the writer looks for its token. A successor deletes the token first and the files next, so
  the copy either ends before the successor reads anything, or finds no source.
- Deleting an object needs no source. So the writer announces that in its folder before it looks
  for its token, and a successor who finds the announcement is refused.
"""

import abc
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import LeaseLost, StoreError
from .location import WORK, Location
from .transient import retry

FOLDER = f"{WORK}/writer-"  # followed by the identifier of the writer's lease
_TOKEN, _DELETING = "token", "deleting"


class Fence(abc.ABC):
    """A fence is one writer's access to a store. It raises ``LeaseLost`` after a takeover."""

    def __init__(self, place: Location, identifier: str) -> None:
        self.place, self._folder = place, FOLDER + identifier

    def _scratch(self) -> str:
        return self.place.path(f"{self._folder}/{uuid.uuid4().hex}")

    @abc.abstractmethod
    def open(self) -> None:
        """Make the folder. This happens once, before the lease is taken."""

    @abc.abstractmethod
    def stands(self) -> bool:
        """Tell whether this writer may still change the store."""

    @abc.abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Replace a file in one step. Once this returns, the file survives a power cut."""

    @abc.abstractmethod
    def remove(self, *names: str) -> None:
        """Remove those of these files and folders that are there, in this order."""

    @abc.abstractmethod
    def evict(self, identifier: str, *, is_dead: bool) -> None:
        """Destroy another writer's folder. ``is_dead`` if its process is known to have ended."""

    def close(self) -> None:
        self.place.remove(self._folder)

    def check(self) -> None:
        """Raise ``LeaseLost`` if another writer has taken over."""
        if not self.stands():
            raise LeaseLost(
                f"This run lost its lease on {self.place.name}: it stalled and another writer took "
                "over, or the store was moved. Repeat the call to go on."
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Report a takeover as such, and not as the missing file by which it shows."""
        try:
            yield
        except OSError:
            self.check()
            raise


def _sync_folder(folder: Path) -> None:
    """Make a folder's entries last. Windows and some network file systems cannot, nor need to."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


class _OnDisk(Fence):
    def open(self) -> None:
        Path(self.place.path(self._folder)).mkdir(parents=True)

    def stands(self) -> bool:
        return retry(Path(self.place.path(self._folder)).is_dir)

    def _put(self, scratch: Path, target: Path) -> None:
        if not retry(target.parent.is_dir):
            folder = Path(self._scratch())
            folder.mkdir()  # With its parents, this would bring an evicted writer's folder back.
            self._put(folder, target.parent)
        retry(os.replace, scratch, target)
        _sync_folder(target.parent)

    def write(self, name: str, data: bytes) -> None:
        with self._explaining():
            scratch = self._scratch()
            with open(scratch, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            self._put(Path(scratch), Path(self.place.path(name)))

    def remove(self, *names: str) -> None:
        with self._explaining():
            for name in names:
                target, scratch = Path(self.place.path(name)), self._scratch()
                try:
                    retry(os.lstat, target)
                except FileNotFoundError:
                    continue
                retry(os.replace, target, scratch)
                _sync_folder(target.parent)
                is_folder = os.path.isdir(scratch) and not os.path.islink(scratch)
                retry(shutil.rmtree if is_folder else os.unlink, scratch)

    def evict(self, identifier: str, *, is_dead: bool) -> None:
        with suppress(FileNotFoundError):  # it has just left by itself
            self.remove(FOLDER + identifier)


class _OnObjects(Fence):
    def open(self) -> None:
        self.place.write(f"{self._folder}/{_TOKEN}", True)

    def stands(self) -> bool:
        return self.place.modified(f"{self._folder}/{_TOKEN}") is not None

    def write(self, name: str, data: bytes) -> None:
        fs, scratch = self.place.fs, self._scratch()
        with self._explaining():
            fs.pipe_file(scratch, data)
            self.check()
            fs.cp_file(scratch, self.place.path(name))
            fs.rm_file(scratch)

    def remove(self, *names: str) -> None:
        paths = [path for name in names for path in self.place.files(name)]
        if paths:
            announcement = f"{self._folder}/{_DELETING}"
            self.place.write(announcement, names)
            self.check()
            for path in paths:
                self.place.fs.rm_file(path)
            self.place.remove(announcement)

    def evict(self, identifier: str, *, is_dead: bool) -> None:
        folder = FOLDER + identifier
        self.place.remove(f"{folder}/{_TOKEN}")
        if not is_dead and self.place.read(f"{folder}/{_DELETING}") is not None:
            raise StoreError(
                f"{self.place.name} is locked: another writer stalled while it was deleting, and "
                "would go on if it woke. Make sure that it has ended, then delete "
                f"{folder}/{_DELETING} in the store."
            )
        for name in self.place.names(folder):
            if is_dead or name != _DELETING:
                self.place.remove(f"{folder}/{name}")


def fence(place: Location, identifier: str) -> Fence:
    """Return the fence of the writer with this identifier, of the kind that suits the store."""
    return (_OnDisk if place.is_local else _OnObjects)(place, identifier)
