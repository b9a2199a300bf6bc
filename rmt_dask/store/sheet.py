"""The requested cells in memory, and the thread that carries them into a store."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from .grid import Array, Schema, Status, is_done
from .layout import Group
from .lease import Lease

PAUSE = 1.0  # seconds for which results gather before they are written
REASONS = 20  # of failures, in the attributes


@dataclass(frozen=True)
class Piece:
    """Results on a box of the grid. ``status`` has the box's shape, and is 0 for cells to skip."""

    box: Mapping[str, Array]
    status_name: str | None
    status: Array
    values: Mapping[str, Array] = field(default_factory=dict)
    reason: str | None = None
    of_method: tuple[str, ...] = ()  # values that would misdescribe an earlier estimate
    notes: Mapping[str, str] = field(default_factory=dict)  # attributes for the store


class Sheet:
    def __init__(self, schema: Schema, group: Group | None = None) -> None:
        self.schema, self.stored_attrs = schema, dict(group.attrs) if group else {}
        self.arrays = {
            name: group.read(name, f, schema.axes)
            if group
            else np.full(f.shape(schema.axes), f.fill, f.dtype)
            for name, f in schema.fields.items()
        }
        self.changed = {name: np.zeros(array.shape, bool) for name, array in self.arrays.items()}

    def _set(self, name: str, box: Mapping[str, Array], where: Array, values: Array) -> None:
        index = np.ix_(*(box[dim] for dim in self.schema.fields[name].dims))
        self.arrays[name][index] = np.where(where, values, self.arrays[name][index])
        self.changed[name][index] |= where

    def merge(self, piece: Piece) -> None:
        """Add results. A value of a finished cell is never replaced, nor is it marked failed."""
        box, good = piece.box, is_done(piece.status)
        old = (
            self.arrays[piece.status_name][np.ix_(*box.values())] if piece.status_name else 0 * good
        )
        finished = is_done(old)
        for name, values in piece.values.items():
            dims = self.schema.fields[name].dims
            spare = tuple(axis for axis, dim in enumerate(box) if dim not in dims)
            new = np.fmax.reduce(np.broadcast_to(values, good.shape), spare)
            have = self.arrays[name][np.ix_(*(box[dim] for dim in dims))]
            # A crash can leave values without their status, perhaps from a rougher method.
            stale = ~finished.any(spare) & ~np.isclose(have, new, rtol=1e-7, atol=0)
            barred = (old == Status.ITERATIVE) & (piece.status == Status.EXACT)
            fresh = (good & ~(barred & (name in piece.of_method))).any(spare)
            self._set(name, box, fresh & (np.isnan(have) | stale), new)
        if piece.status_name:
            news = (piece.status > 0) & (~finished | (piece.status == Status.ITERATIVE))
            self._set(piece.status_name, box, news & (piece.status != old), piece.status)


class Writer:
    """Merges pieces on a thread of its own, so that a slow store never holds up the tasks."""

    def __init__(self, sheet: Sheet, group: Group, lease: Lease, abort: Callable[[], None]) -> None:
        self._sheet, self._group, self._lease, self._abort = sheet, group, lease, abort
        self._pieces: queue.SimpleQueue[Piece] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="rmt-dask-writer")
        self._thread.start()

    def put(self, piece: Piece) -> None:
        self._pieces.put(piece)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _work(self) -> None:
        pause, last = PAUSE, False
        try:
            while not last:
                last, start = self._closing.wait(pause), time.monotonic()
                self._flush([self._pieces.get() for _ in range(self._pieces.qsize())])
                pause = max(PAUSE, 5 * (time.monotonic() - start))
        except BaseException as error:
            self._error = error
            self._abort()

    def _flush(self, pieces: list[Piece]) -> None:
        if not pieces:
            return
        sheet, group = self._sheet, self._group
        for piece in pieces:
            sheet.merge(piece)
        self._lease.check()
        before = dict(group.attrs)
        if reasons := [piece.reason for piece in pieces if piece.reason]:
            older = [reason for reason in group.attrs.get("failures", []) if reason not in reasons]
            group.attrs["failures"] = (older + reasons)[-REASONS:]
        for piece in pieces:
            group.attrs.update(piece.notes)
        if group.attrs != before:
            group.commit()
        # Statuses go last, so that one that says "done" always has its values.
        for name in sorted(sheet.arrays, key=lambda name: sheet.arrays[name].dtype.kind != "f"):
            changed = sheet.changed[name]
            for here, there in group.by_chunk(name, sheet.schema.axes) if changed.any() else ():
                if changed[np.ix_(*there)].any():
                    group.put(name, here, sheet.arrays[name][np.ix_(*there)])
            changed[...] = False
