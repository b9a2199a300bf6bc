"""Runs that the cluster owns."""

import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from oracles import run
from processes import PLAIN, Turnstile, eventually, importing_from, needs_posix

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.store.access import live
from rmt_dask.store.access.location import Location


def sweep(sigma, seeds=12):
    return rmt.Sweep(rmt.datasets.digits(), sigma, 1, 5, T=9, seed=range(seeds), theory=False)


def cli(*command, code=0):
    result = CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def is_idle(store):
    return not (store / ".rmt-dask").exists()


def stored_cells(store):
    return int(xr.open_zarr(store).empirical_status.sum())


def steering_process(store):
    return [int(writer.who.split()[1]) for writer in live.writers(Location(store, None))]


def test_it_gives_what_run_gives_and_overwrites_once(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(rmt.KernelSweep(rmt.datasets.digits(), "linear", 1, T=9), "s.zarr")
    future = sweep(PLAIN).submit(
        "s.zarr", client=client, detach=True, overwrite=True, attrs={"a": 1}
    )
    xr.testing.assert_allclose(future.result(60), run(sweep(PLAIN)))
    xr.testing.assert_identical(xr.open_zarr("s.zarr").load(), future.result())
    assert is_idle(tmp_path / "s.zarr")


def test_failed_cells_and_doubts_reach_the_submitter(client, tmp_path):
    broken = rmt.Activation("broken", lambda t: t if len(t) == 1 else 1 / 0)
    job = rmt.Sweep(rmt.datasets.digits(), [broken, "relu"], 1e-6, 2, T=40, seed=0)
    with (
        pytest.warns(rmt.TheoryWarning, match="in doubt"),
        pytest.raises(rmt.SweepError, match="Zero"),
    ):
        job.submit(tmp_path / "s.zarr", client=client, detach=True).result(60)
    assert "failed: theory at sigma=broken" in cli("info", tmp_path / "s.zarr")


@pytest.mark.parametrize("how", ["command", "future"])
def test_info_shows_its_progress_and_cancel_stops_it(how, client, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=12), tmp_path / "s.zarr"
    future = sweep(turnstile.activation).submit(store, client=client, detach=True)
    try:
        eventually(lambda: any(f"detached run: {share}" in cli("info", store) for share in "345"))
        assert steering_process(store) != [os.getpid()]
        assert future.cancel() if how == "future" else "Cancelled" in cli("cancel", store)
    finally:
        turnstile.open()
    with pytest.raises(CancelledError):
        future.result(60)
    assert is_idle(store) and 4 <= stored_cells(store) <= 6
    assert "No run is under way" in cli("cancel", store, code=1)


def test_cancel_also_stops_a_run_that_is_not_detached(client, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=0), tmp_path / "s.zarr"
    future = sweep(turnstile.activation).submit(store, client=client)
    try:
        turnstile.wait_until_blocked()
        assert "\nrun: " in cli("info", store) and "Cancelled" in cli("cancel", store)
    finally:
        turnstile.open()
    assert isinstance(future.exception(60), CancelledError) and is_idle(store)


def test_a_store_that_the_workers_do_not_reach_is_refused_and_left_whole(client):
    before = run(sweep("relu", 1), "memory://detached/s.zarr")
    with pytest.raises(
        rmt.ClusterError, match=r"worker at .* does not reach .* shared file system"
    ):
        sweep("erf").submit("memory://detached/s.zarr", client=client, detach=True, overwrite=True)
    xr.testing.assert_equal(xr.open_zarr("memory://detached/s.zarr").load(), before)
    assert not live.tickets(Location("memory://detached/s.zarr", None))


def test_it_needs_a_store_and_a_cluster_that_stays(client, tmp_path):
    with pytest.raises(ValueError, match="Give a store"):
        sweep("relu").submit(client=client, detach=True)
    with pytest.raises(ValueError, match="needs a cluster"):
        sweep("relu").submit(tmp_path / "s.zarr", detach=True)
    assert "outlives" in cli("run", __file__, "-o", tmp_path, "--detach", "--workers", 1, code=2)
    assert not list(tmp_path.iterdir())


SUBMITTER = """
import sys, time
from distributed import Client
from processes import Turnstile
from test_detached import sweep
folder, scheduler = sys.argv[1:]
job = sweep(Turnstile(folder, passes=8).activation)
job.submit(f"{folder}/s.zarr", client=Client(scheduler_file=scheduler), detach=True)
print("submitted", flush=True)
time.sleep(600)
"""


@pytest.mark.slow
def test_it_survives_its_submitter_and_its_only_worker(cluster, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=8), tmp_path / "s.zarr"
    [worker] = cluster.workers(1)
    command = [sys.executable, "-c", SUBMITTER, tmp_path, cluster.file]
    with subprocess.Popen(
        command, env=importing_from(__file__), stdout=subprocess.PIPE
    ) as submitter:
        assert submitter.stdout.readline() == b"submitted\n"
        submitter.kill()
    eventually(lambda: stored_cells(store) == 4)
    assert steering_process(store) == [worker.pid]
    worker.kill()
    worker.wait()
    assert "no worker is steering it" in cli("info", store)
    turnstile.open()
    cluster.worker()
    eventually(lambda: is_idle(store))
    xr.testing.assert_allclose(xr.open_zarr(store).load(), run(sweep(PLAIN)))
    assert len(turnstile.calls()) == 2 * 12 + 1  # only the call that was killed is repeated


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_it_outlasts_more_steering_workers_than_dask_allows_a_task(how, cluster, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=10**6, pause=0.1), tmp_path / "s.zarr"
    [worker], job = cluster.workers(1), sweep(turnstile.activation, 200)
    future = job.submit(store, client=cluster.client, detach=True)
    for _ in range(5):
        before = stored_cells(store)
        eventually(lambda before=before: stored_cells(store) > before)
        worker.send_signal(signal.Signals[how])
        worker.wait()
        worker = cluster.worker()
    before = stored_cells(store)
    eventually(lambda: stored_cells(store) > before)
    assert future.cancel()


@pytest.mark.slow
def test_a_run_cancelled_between_workers_stays_cancelled(cluster, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=0), tmp_path / "s.zarr"
    [worker] = cluster.workers(1)
    future = sweep(turnstile.activation).submit(store, client=cluster.client, detach=True)
    turnstile.wait_until_blocked()
    worker.kill()
    worker.wait()
    assert "Cancelled" in cli("cancel", store)
    turnstile.open()
    cluster.worker()
    assert isinstance(future.exception(60), CancelledError) and stored_cells(store) == 0


@pytest.mark.slow
def test_the_command_detaches_and_exits(cluster, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[data]\nsource="digits"\n[sweep]\nsigma="relu"\ngamma=1\nn=99\nT=99'
    )
    cluster.workers(1)
    command = ["run", "s.toml", "-o", "s.zarr", "--detach", "--scheduler-file", cluster.file]
    done = subprocess.run(
        [sys.executable, "-m", "rmt_dask", *command], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"") and b"Detached s.zarr" in done.stdout
    eventually(lambda: is_idle(tmp_path / "s.zarr"))
    assert stored_cells(tmp_path / "s.zarr") == 5


def test_a_persisted_array_is_refused(client, tmp_path):
    X = client.persist(da.random.default_rng(0).normal(size=(50, 3), chunks=(20, 3)))
    job = rmt.Sweep(rmt.datasets.from_arrays(X, np.arange(50.0)), "relu", 1, 9)
    with pytest.raises(ValueError, match="persisted"):
        job.submit(tmp_path / "s.zarr", client=client, detach=True)


@pytest.mark.slow
def test_a_cell_that_kills_the_steering_worker_fails_alone(cluster, tmp_path):
    killer = rmt.Activation("killer", lambda t: os._exit(1) if len(t) == 12 else t)
    job = rmt.Sweep(rmt.datasets.digits(), killer, 1, 5, T=[9, 12, 15], seed=0, theory=False)
    [worker] = cluster.workers(1)
    future = job.submit(tmp_path / "s.zarr", client=cluster.client, detach=True)
    for _ in range(15):
        eventually(lambda worker=worker: future.done() or worker.poll() is not None)
        worker = worker if future.done() else cluster.worker()
    assert isinstance(error := future.exception(0), rmt.SweepError) and "T=12" in str(error)
    assert xr.open_zarr(tmp_path / "s.zarr").empirical_status.values.ravel().tolist() == [1, 2, 1]
