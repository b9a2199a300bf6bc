"""The thread that carries results from a buffer into a store."""

import queue
import threading
import time
from collections.abc import Callable, Mapping

import numpy as np

from .access.errors import StoreError
from .access.lease import Lease
from .buffer import Buffer, Patch
from .grid import Array, Axes, Field
from .layout import Group

PAUSE = 1.0  # seconds for which results gather before they are written
OUTAGE = 60.0  # seconds for which a write to an object store is tried again
_SLOWEST = 6.0  # seconds. A longer write is taken for an outage, not for a slow store.
REASONS = 20  # of failures, in the attributes
_IDLE_RATIO = 5  # a slow store is left alone for so many times as long as a write took


class Writer:
    """A writer has a thread of its own, so that a slow store never holds up the tasks."""

    def __init__(
        self, buffer: Buffer, group: Group, lease: Lease, abort: Callable[[], None]
    ) -> None:
        self._buffer, self._group, self._fence, self._abort = buffer, group, lease.fence, abort
        self._listed = set(group.members)  # in the store's root
        self._patches: queue.SimpleQueue[Patch] = queue.SimpleQueue()
        self._closing, self._writing = threading.Event(), threading.Lock()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="rmt-dask-writer")
        self._thread.start()

    def put(self, patch: Patch) -> None:
        self._patches.put(patch)

    def note(self, attrs: Mapping[str, object]) -> None:
        """Set attributes of the store, now."""
        with self._writing:
            self._note(attrs)

    def _note(self, attrs: Mapping[str, object]) -> None:
        if any(self._group.attrs.get(key) != value for key, value in attrs.items()):
            self._group.attrs.update(attrs)
            self._patiently(self._fence.check)
            self._patiently(self._group.commit)

    @property
    def axes(self) -> Axes:
        """The store's own, which may reach beyond the buffer's."""
        return self._group.axes

    def whole(self, name: str) -> tuple[tuple[str, ...], Array] | None:
        """Return the dimensions and all the values of an array, as of the last flush, or None."""
        if name not in self._listed:
            return None
        field, buffer = self._group.field(name), self._buffer
        if name in buffer.arrays and all(
            np.array_equal(buffer.schema.axes[dim], self.axes[dim]) for dim in field.dims
        ):
            return field.dims, buffer.arrays[name]
        return field.dims, self._group.read(name, field, self.axes)

    def overwrite(self, name: str, field: Field, values: Array, changed: Array) -> None:
        """Write, now, the chunks of a derived array that have changed. It lies on ``axes``."""

        def write() -> None:
            self._fence.check()
            self._add({name: field})
            self._put_changed(name, self.axes, values, changed)

        if changed.any():
            with self._writing:
                self._patiently(write)

    def _put_changed(self, name: str, axes: Axes, values: Array, changed: Array) -> None:
        """Write the chunks that have a changed cell. Both arrays lie on ``axes``."""
        for here, there in self._group.by_chunk(name, axes):
            if changed[np.ix_(*there)].any():
                self._group.put(name, here, values[np.ix_(*there)])

    def _add(self, fields: Mapping[str, Field]) -> None:
        new = {name: field for name, field in fields.items() if name not in self._listed}
        if new:
            self._group.add_fields(self._buffer.schema, new)
            self._group.commit()
            self._listed |= new.keys()

    def close(self) -> None:
        """Write what is left, and raise whatever went wrong on the thread."""
        self._closing.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _work(self) -> None:
        pause, last = PAUSE, False
        try:
            while not last:
                last, start = self._closing.wait(pause), time.monotonic()
                self.flush()
                pause = max(PAUSE, _IDLE_RATIO * min(time.monotonic() - start, _SLOWEST))
        except BaseException as error:
            self._error = error
            self._abort()

    def flush(self) -> None:
        """Bring the buffer and the store up to date with every patch so far."""
        with self._writing:
            patches = [self._patches.get() for _ in range(self._patches.qsize())]
            # Exact cells are marked as such in the store before any estimate joins them.
            marked = [self._buffer.make_way(patch) for patch in patches]
            if any(marked):
                self._patiently(self._write_changes)
            for patch in patches:
                self._buffer.merge(patch)
            reasons = [patch.reason for patch in patches if patch.reason]
            if reasons:
                older = [old for old in self._group.attrs.get("failures", []) if old not in reasons]
                self._note({"failures": (older + reasons)[-REASONS:]})
            if patches:
                self._patiently(self._write_changes)

    def _patiently(self, write: Callable[[], None]) -> None:
        """Repeat a write while an object store is away, which shows as many kinds of error."""
        deadline = time.monotonic() + (0 if self._fence.place.is_local else OUTAGE)
        while True:
            try:
                return write()
            except Exception as error:
                if isinstance(error, StoreError | PermissionError) or time.monotonic() >= deadline:
                    raise
            time.sleep(PAUSE)

    def _write_changes(self) -> None:
        buffer = self._buffer
        fields = {k: f for k, f in buffer.schema.fields.items() if buffer.changed[k].any()}
        self._fence.check()
        self._add(fields)
        # Statuses go last, so that one that says "done" always has its values.
        for name in sorted(fields, key=lambda name: (fields[name].is_status, fields[name].dtype)):
            changed = buffer.changed[name]
            self._put_changed(name, buffer.schema.axes, buffer.arrays[name], changed)
            changed[...] = False
