"""The future that ``submit`` returns, and the progress that runs show."""

import asyncio
import io
import queue
from concurrent.futures import CancelledError

import dask
import nbformat
import pytest
from nbclient import NotebookClient
from processes import Turnstile

import rmt_dask as rmt


@pytest.fixture
def held(digits, tmp_path):
    """A sweep of 200 networks, of which three finish before its turnstile is opened."""
    turnstile = Turnstile(tmp_path, passes=6)
    with dask.config.set(num_workers=1):
        yield (
            turnstile,
            rmt.Sweep(digits, turnstile.activation, 1, 5, T=9, seed=range(200), theory=False),
        )
    turnstile.open()


def test_submit_returns_at_once_and_can_be_cancelled(held, tmp_path, monkeypatch):
    (turnstile, sweep), store = held, tmp_path / "s.zarr"
    future = sweep.submit(store)
    turnstile.wait_until_blocked()
    assert not future.done() and "<progress" in future._repr_html_()
    with pytest.raises(TimeoutError):
        future.result(timeout=0)
    stop = future._executor.stop.set
    monkeypatch.setattr(future._executor.stop, "set", lambda: (stop(), turnstile.open()))
    assert future.cancel() and "cancelled" in repr(future)
    with pytest.raises(CancelledError):
        future.result()
    assert sweep.plan(store=store).cells_left == 200 - 4  # the task that was running ends
    assert (sweep.submit(store).result().empirical_status == 1).all()


def test_it_can_be_awaited_even_after_a_waiter_gave_up(held):
    turnstile, sweep = held

    async def main():
        future = sweep.submit()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.01)
        turnstile.open()
        return await future

    assert (asyncio.run(main()).empirical_status == 1).all()


def test_callbacks_get_the_future_whenever_they_are_added(held):
    (turnstile, sweep), heard = held, queue.SimpleQueue()
    future = sweep.submit()
    future.add_done_callback(lambda done: heard.put((done, done.result().sizes["seed"])))
    assert heard.empty()
    turnstile.open()
    assert heard.get(timeout=60) == (future, 200)
    future.add_done_callback(heard.put)
    assert heard.get_nowait() is future
    assert future.exception() is None and not future.cancel()


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_an_animated_bar(terminal, digits, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr("rmt_dask.sweeps.running.progress._LINE_SECONDS", -1)
    monkeypatch.setattr("sys.stderr", stream := Stream())
    rmt.Sweep(digits, "relu", 1, 200, T=30).run()
    assert "100%" in stream.getvalue()
    assert ("\r" in stream.getvalue(), "█" in stream.getvalue() or "#" in stream.getvalue()) == (
        terminal,
        terminal,
    )


@pytest.mark.slow
def test_a_notebook_shows_one_bar_that_ends_full():
    cells = [
        "import time, rmt_dask as rmt",
        "sweep = rmt.Sweep(rmt.datasets.digits(), 'relu', 1, 200, T=30)",
        "future = sweep.submit()\nfuture",
        "results = await future\nwhile not future._shown: time.sleep(0.01)\ntime.sleep(0.5)",
        "sweep.run();",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=120).execute()
    [bar] = notebook.cells[2].outputs
    assert '<progress value="1.000">' in bar.data["text/html"]
    assert "100%|" in "".join(output.text for output in notebook.cells[4].outputs)


def test_awaiting_a_cancelled_sweep_does_not_cancel_the_caller(held):
    turnstile, sweep = held

    async def main():
        (future := sweep.submit())._executor.stop.set()
        turnstile.open()
        with pytest.raises(CancelledError):
            await future

    asyncio.run(main())
