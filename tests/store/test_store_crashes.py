import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr
from oracles import run
from processes import eventually, importing_from, needs_posix

import rmt_dask as rmt
from rmt_dask.store import writer
from rmt_dask.store.access import fence, lease

DATA = rmt.datasets.teacher(test_size=10)
WRITES = [(fence._OnDisk, "write"), (fence._OnDisk, "remove")]


def sweep(extended, sigma="erf", seed=(0, 1)):
    gamma, n = ([0.01, 0.1, 1], [5, 10]) if extended else ([0.1, 1], 10)
    names = ["test_mse_empirical", "dof"]
    return rmt.Sweep(DATA, sigma, gamma, n, 4, 12, seed, variables=names)


def check_recovery(store, job, earlier, expected):
    """What survived is sound, and the same call finishes the job without changing it."""
    survived = xr.open_zarr(store, chunks=None).load() if (store / "zarr.json").exists() else None
    if survived is not None:
        assert survived.test_mse_empirical.notnull().where(survived.empirical_status, True).all()
    run(job, store)
    final = xr.open_zarr(store, chunks=None).load()
    xr.testing.assert_allclose(final, expected, rtol=1e-10)
    for before in filter(None, (earlier, survived)):
        for name in ("test_mse_empirical", "dof"):
            now, then = xr.align(final[name], before[name])
            xr.testing.assert_equal(now.where(then.notnull()), then)
    assert not (store / ".rmt-dask").exists()


@pytest.mark.slow
@pytest.mark.parametrize("extended", [False, True])
def test_a_crash_at_every_write_in_turn(extended, tmp_path, monkeypatch):
    """From the crash on, every write fails, so no clean-up can flatter the result."""
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # It matters only in a power cut.
    earlier = run(sweep(False), tmp_path / "start") if extended else None
    expected = run(sweep(extended))
    for limit in itertools.count():
        store, writes = tmp_path / str(limit), itertools.count()
        if extended:
            shutil.copytree(tmp_path / "start", store)

        def failing(original, writes=writes, limit=limit):
            def write(self, *arguments):
                if next(writes) >= limit:
                    raise OSError(28, "No space left on device")
                return original(self, *arguments)

            return write

        with pytest.MonkeyPatch.context() as patch:
            for owner, method in WRITES:
                patch.setattr(owner, method, failing(getattr(owner, method)))
            try:
                run(sweep(extended), store)
                break
            except OSError as error:
                assert error.errno == 28
        check_recovery(store, sweep(extended), earlier, expected)
    assert limit > 25


VICTIM = """
import os, sys, time, numpy as np, rmt_dask as rmt
from rmt_dask.store import writer
from rmt_dask.store.access import fence
from test_store_crashes import sweep
store, moment = sys.argv[1:]
writer.PAUSE, write = 0.02, fence._OnDisk.write
def fatal(self, name, data):
    write(self, name, data)
    if moment == "extension" and name == "dof/zarr.json":
        os.kill(os.getpid(), 9)
fence._OnDisk.write = fatal
slow = rmt.Activation("mine", lambda t: (time.sleep(0.05), np.tanh(t))[1])
sweep(moment == "extension", slow, range(60)).run(store, progress=False)
"""


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize(
    ("moment", "how"), [("run", "SIGKILL"), ("run", "SIGINT"), ("extension", None)]
)
def test_a_real_kill(moment, how, tmp_path):
    store, mine = tmp_path / "s.zarr", rmt.Activation("mine", np.tanh)
    earlier = run(sweep(False, mine), store) if moment == "extension" else None
    with subprocess.Popen(
        [sys.executable, "-c", VICTIM, store, moment],
        env=importing_from(__file__),
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as victim:
        if how:
            eventually(lambda: any(store.glob("empirical_status/c*")))
            victim.send_signal(signal.Signals[how])
        assert victim.wait(90) == -signal.Signals[how or "SIGKILL"]
    if how:
        assert set(np.unique(xr.open_zarr(store).empirical_status)) == {0, 1}
    job = sweep(moment == "extension", mine, range(60))
    check_recovery(store, job, earlier, run(job))


def blocked_run(store):
    gate, entered = threading.Event(), threading.Event()
    waits = rmt.Activation("waits", lambda t: (len(t) > 1 and (entered.set(), gate.wait()), t)[1])
    future = sweep(False, waits).submit(store)
    assert entered.wait(30)
    return future, gate


def test_a_second_writer_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 0.05)
    future, gate = blocked_run(tmp_path)
    try:
        with pytest.raises(rmt.StoreError, match=f"another writer, process {os.getpid()}"):
            run(sweep(True), tmp_path, overwrite=True)
    finally:
        gate.set()
    assert (future.result().empirical_status == 1).all()


def test_a_writer_that_lost_its_lease_writes_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 60)
    monkeypatch.setattr(writer, "PAUSE", 0.01)
    future, gate = blocked_run(tmp_path)
    shutil.rmtree(tmp_path / ".rmt-dask")
    gate.set()
    with pytest.raises(rmt.StoreError, match="lost its lease"):
        future.result()
    assert (xr.open_zarr(tmp_path).empirical_status == 0).all()


@pytest.mark.parametrize("age", [0, 3600])
def test_a_dead_lease_from_another_host_does_not_block(age, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY", 0.3 if age == 0 else 600)
    (tmp_path / ".rmt-dask").mkdir()
    left = tmp_path / ".rmt-dask" / "lease-old"
    left.write_text(json.dumps({"host": "elsewhere", "pid": os.getpid()}))
    os.utime(left, (time.time() - age,) * 2)
    assert (run(sweep(False), tmp_path).theory_status == 1).all()
    assert not left.exists()
