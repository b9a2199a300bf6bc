"""A store's folder, on disk or behind an fsspec URL. Only the steering process touches it."""

import json
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from .errors import StoreError
from .transient import retry

WORK = ".rmt-dask"  # holds leases and unfinished changes, and is gone when all is well
# What file browsers, notebooks and version control leave in a folder that a user sees as empty.
_LITTER = re.compile(
    r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory|\.gitkeep|\.ipynb_checkpoints"
)


def encoded(content: Any) -> bytes:
    return json.dumps(content).encode()  # with NaN, which Zarr allows in a user's attributes


def _resolve(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """Return the file system, and a path that holds in any worker's working folder too."""
    if "://" not in url:  # fsspec would take the start of "file:1.zarr" for a protocol
        return LocalFileSystem(), Path(os.path.expanduser(url)).absolute().as_posix()
    try:
        fs, root = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        raise StoreError(f"{error}. For S3, install this package's 's3' extra.") from None
    return fs, root


class Location:
    """A location reads and lists the files of a store, by their names within the store."""

    def __init__(self, target: str | os.PathLike[str], options: Mapping[str, Any] | None) -> None:
        if not isinstance(target, str | os.PathLike) or not os.fspath(target):
            raise StoreError(f"store={target!r} is not a place. Give a path or a URL.")
        self._url, self._options = os.fspath(target), dict(options or {})
        if "::" in self._url:
            raise StoreError(
                "A store's path cannot contain '::', which xarray and fsspec take for a chain of "
                "file systems. Use another name."
            )
        self.fs, self.root = _resolve(self._url, self._options)
        self.is_local = isinstance(self.fs, LocalFileSystem)
        # A URL may carry a password, which the file system's own path does not.
        self.name = self._url if self.is_local else self.fs.unstrip_protocol(self.root)

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}".rstrip("/")

    def zarr(self) -> Store:
        """Return the store as Zarr reads it."""
        if self.is_local:
            return LocalStore(self.root, read_only=True)
        return FsspecStore.from_url(self._url.rstrip("/"), self._options, read_only=True)

    def names(self, folder: str = "") -> list[str]:
        """Return what a folder holds now, or nothing if it is not there."""
        self.fs.invalidate_cache()
        try:
            paths = retry(self.fs.ls, self.path(folder), detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        inside = (path.rstrip("/") for path in paths if path.rstrip("/") != self.path(folder))
        names = (path.rpartition("/")[2] for path in inside)
        return sorted(name for name in names if not _LITTER.fullmatch(name))

    def identifiers(self, prefix: str) -> list[str]:
        """Return what follows ``prefix`` in each path of the ``WORK`` folder that starts so."""
        paths = (f"{WORK}/{name}" for name in self.names(WORK))
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def files(self, name: str) -> list[str]:
        """Return the full paths of this file, or of all that are below this folder."""
        self.fs.invalidate_cache()
        return list(self.fs.find(self.path(name)))

    def read_bytes(self, name: str) -> bytes | None:
        """Return a file's content, or None if it is not there."""
        try:
            return bytes(retry(self.fs.cat_file, self.path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, name: str) -> Any:
        """Return a JSON file's content, or None if it is not there."""
        data = self.read_bytes(name)
        try:
            return None if data is None else json.loads(data)
        except ValueError as error:
            raise StoreError(f"{self.name}/{name} is damaged ({error}). Restore it.") from None

    def modified(self, name: str) -> datetime | None:
        """Return when a file was written, by the file system's clock, or None if it is missing."""
        self.fs.invalidate_cache()
        try:
            modified: datetime = retry(self.fs.modified, self.path(name))
        except FileNotFoundError:
            return None
        return modified

    def write(self, name: str, content: Any) -> None:
        """Replace a JSON file in ``WORK`` in one step. Results go through a ``Fence`` instead."""
        data = encoded(content)
        if not self.is_local:
            self.fs.pipe_file(self.path(name), data)
            return
        scratch = Path(self.path(f"{WORK}/{uuid.uuid4().hex}.partial"))
        for folder in (scratch.parent, Path(self.path(name)).parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            scratch.write_bytes(data)
            retry(os.replace, scratch, self.path(name))
        finally:
            scratch.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            if self.is_local:
                retry(self.fs.rm, self.path(name), recursive=True)
                return
            for path in self.files(name):  # rm would take [ ] * ? as a pattern
                self.fs.rm_file(path)

    def remove_if_empty(self, folder: str) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.path(folder))
