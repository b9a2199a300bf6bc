"""Showing how far a run has come, and the future that ``submit`` returns."""

import concurrent.futures
import html
import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import xarray as xr
from tqdm import tqdm

from ..blocks.runner import Runner, Watcher

_LOG = logging.getLogger("rmt_dask")
_STEPS = 10**6
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


class Progress(Watcher):
    """Counts estimated seconds rather than tasks, so that the time left means something."""

    def __init__(self, bar: bool) -> None:
        self._wanted = bar
        self._bar: Any = None
        self._total = self._done = self._job = self._share = 0.0
        self.doing = "planning"
        self.changed: Callable[[], None] = lambda: None

    @property
    def fraction(self) -> float:
        return min((self._done + self._job * self._share) / self._total, 1) if self._total else 0.0

    def start(self, seconds: float) -> None:
        self._total = seconds
        if self._wanted and seconds:
            self._bar = tqdm(total=_STEPS, bar_format=_FORMAT, smoothing=0, miniters=0)
        self._show("running")

    def say(self, message: str) -> None:
        _LOG.warning(message)
        self._show(message)

    def begin(self, seconds: float) -> None:
        self._job, self._share = seconds, 0.0

    def advance(self, doing: str, share: float) -> None:
        self._share = min(self._share + share, 0.98)
        self._show(doing)

    def finish(self, doing: str, seconds: float) -> None:
        self._done, self._share = self._done + seconds, 0.0
        self._show(doing)

    def _show(self, doing: str) -> None:
        self.doing = doing
        if self._bar is not None:
            self._bar.set_postfix_str(doing, refresh=False)
            self._bar.update(max(round(_STEPS * self.fraction) - self._bar.n, 0))
        self.changed()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str("", refresh=False)
            self._bar.close()


class SweepFuture:
    """A sweep that a thread of this process is running. It ends if the process does."""

    def __init__(self, run: Callable[[], xr.Dataset], runner: Runner, progress: Progress) -> None:
        self._runner, self._progress = runner, progress
        self._future: concurrent.futures.Future[xr.Dataset] = concurrent.futures.Future()
        self._display: Any = None
        self._shown, self._cancelling = 0.0, False
        progress.changed = self._refresh
        self._thread = threading.Thread(target=self._work, args=(run,), name="rmt-dask-sweep")
        self._thread.start()

    def _work(self, run: Callable[[], xr.Dataset]) -> None:
        try:
            self._future.set_result(run())
        except BaseException as error:
            if not self._cancelling:  # the process may be ending, with nobody left to ask
                _LOG.warning("A submitted sweep stopped before its end: %s", error)
            self._future.set_exception(error)
        self._shown = 0.0
        self._refresh()

    def result(self, timeout: float | None = None) -> xr.Dataset:
        """Wait for what ``run`` would return, or raise what it would raise."""
        return self._future.result(timeout)

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> bool:
        """Stop the sweep, and wait until the store is free. Finished cells stay in it."""
        self._cancelling = True
        self._runner.stop.set()
        self._thread.join()
        return self.cancelled()

    def cancelled(self) -> bool:
        error = self._future.exception() if self.done() else None
        return isinstance(error, concurrent.futures.CancelledError)

    def _state(self) -> tuple[float, str]:
        if self.done() and self._future.exception() is None:
            return 1.0, "finished"
        ended = "cancelled" if self.cancelled() else "failed"
        return self._progress.fraction, ended if self.done() else self._progress.doing

    def __repr__(self) -> str:
        return "<SweepFuture {:.0%}: {}>".format(*self._state())

    def _repr_html_(self) -> str:
        fraction, state = self._state()
        return f'<progress value="{fraction:.3f}"></progress> {fraction:.0%}: {html.escape(state)}'

    def _refresh(self) -> None:
        if self._display is not None and time.monotonic() > self._shown + 0.5:
            self._shown = time.monotonic()
            self._display.update(self)

    def _show_in_notebook(self) -> None:
        if "ipykernel" in sys.modules:
            self._display = sys.modules["IPython.display"].display(self, display_id=True)
            self._refresh()
