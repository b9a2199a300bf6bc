"""The future that ``submit`` returns."""

import asyncio
import concurrent.futures
import html
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

import xarray as xr

from ... import cautions
from ...execution.choice import stepping_aside, would_block_its_client
from ...execution.executor import Executor
from .progress import LOG, Progress, notebook

_REFRESH = 0.5  # seconds between updates of a notebook's bar


class SweepFuture:
    """A sweep that is running in the background.

    ``submit`` returns one. It can be awaited, and shows a progress bar in a notebook. Unless the
    sweep was detached, a thread of this process steers it, and it ends if the process does.

    Parameters
    ----------
    run : callable
        Private: gives the results, on a thread of its own.
    executor : object
        Private: where the tasks run.
    progress : object
        Private: how far the run has come.
    detached : bool
        Private: whether ``run`` only watches a run that the cluster owns.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> future = rmt.Sweep(rmt.datasets.digits(), "relu", 0.1, n=64, T=100).submit()
    >>> future.result().sizes["seed"]
    5
    >>> future
    <SweepFuture 100%: finished>
    """

    def __init__(
        self,
        run: Callable[[], xr.Dataset],
        executor: Executor,
        progress: Progress,
        detached: bool = False,
    ) -> None:
        self._executor, self._progress, self._detached = executor, progress, detached
        self._future: concurrent.futures.Future[xr.Dataset] = concurrent.futures.Future()
        self._future.set_running_or_notify_cancel()  # or a waiter's timeout would cancel it
        self._displays: dict[int, Any] = {}  # by the number of the notebook's cell
        self._shown, self._cancelling = 0.0, False
        self._warn = cautions.at_the_users_line()  # the one that calls submit
        progress.changed = self._refresh
        threading.Thread(
            target=self._work, args=(run,), name="rmt-dask-sweep", daemon=detached
        ).start()

    def _work(self, run: Callable[[], xr.Dataset]) -> None:
        try:
            with cautions.redirected(self._warn):
                results = run()
            self._future.set_result(results)
        except BaseException as error:
            if not self._cancelling and not self._detached:  # nobody may be left to ask for it
                LOG.warning("A submitted sweep stopped before its end: %s", error)
            self._future.set_exception(error)
        self._shown = 0.0
        self._refresh()

    def _wait(self, timeout: float | None) -> None:
        if self.done():
            return
        if would_block_its_client(self._executor):
            raise RuntimeError(
                "Waiting here would block the asynchronous client that the sweep needs. "
                "Use 'await future'."
            )
        with stepping_aside():
            self._future.exception(timeout)

    def result(self, timeout: float | None = None) -> xr.Dataset:
        """Wait for what ``run`` would return, or raise what it would raise.

        Parameters
        ----------
        timeout : float, optional
            Seconds after which to raise ``TimeoutError``. The sweep goes on.

        Returns
        -------
        xarray.Dataset
            The requested cells.
        """
        self._wait(timeout)
        return self._future.result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the sweep to end, and return what ``result`` would raise.

        Parameters
        ----------
        timeout : float, optional
            Seconds after which to raise ``TimeoutError``. The sweep goes on.

        Returns
        -------
        Exception or None
            None if the sweep finished. A cancelled one gives a ``CancelledError``.
        """
        self._wait(timeout)
        return self._future.exception()

    def __await__(self) -> Generator[Any, None, xr.Dataset]:
        # asyncio would turn a cancelled sweep into its own CancelledError, which ends the caller.
        ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        ended.set_running_or_notify_cancel()
        self._future.add_done_callback(lambda _: ended.set_result(None))
        yield from asyncio.wrap_future(ended).__await__()
        return self._future.result()

    def add_done_callback(self, fn: Callable[["SweepFuture"], object]) -> None:
        """Have a function called when the sweep ends, or at once if it has.

        Parameters
        ----------
        fn : callable
            Takes this future. It runs on the sweep's thread, and its exceptions are logged.
        """
        self._future.add_done_callback(lambda _: fn(self))

    def done(self) -> bool:
        """Tell whether the sweep has ended, in any way.

        Returns
        -------
        bool
            True if it has finished, failed or been cancelled.
        """
        return self._future.done()

    def cancel(self) -> bool:
        """Stop the sweep, and wait until its store is free. Finished cells stay in the store.

        On the event loop of an asynchronous client this cannot wait: await the future after it.

        Returns
        -------
        bool
            False if the sweep had ended before.
        """
        self._cancelling, was_running = True, not self.done()
        self._executor.stop.set()
        if would_block_its_client(self._executor):
            return was_running or self.cancelled()
        self._wait(None)
        return self.cancelled()

    def cancelled(self) -> bool:
        """Tell whether the sweep was stopped, by ``cancel`` or by ``rmt-dask cancel``.

        Returns
        -------
        bool
            False while it is still running.
        """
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

    def _bundle(self) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _refresh(self) -> None:
        if self._displays and time.monotonic() > self._shown + _REFRESH:
            self._shown = time.monotonic()
            for handle in list(self._displays.values()):
                handle.update(self._bundle(), raw=True)

    def _ipython_display_(self) -> None:
        """Show one live bar in a cell, even if the cell ends with what ``submit`` has shown."""
        if (shell := notebook()) is None:
            print(repr(self))
        elif shell.execution_count not in self._displays:
            from IPython.display import display

            self._displays[shell.execution_count] = display(
                self._bundle(), raw=True, display_id=True
            )  # type: ignore[no-untyped-call]
            self._shown = 0.0
            self._refresh()  # it may have ended just now
