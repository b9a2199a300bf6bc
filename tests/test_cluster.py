import os
import time

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream
from oracles import run
from processes import eventually, separate_cluster

import rmt_dask as rmt


@pytest.fixture
def cluster(tmp_path):
    with separate_cluster(tmp_path) as started:
        yield started


def fatal_once(marker, after):
    """tanh, except that one worker dies at its ``after``-th call on a task's block."""
    parent, marker = os.getpid(), str(marker)

    def function(t):
        if os.getpid() != parent:
            os.environ[marker] = os.environ.get(marker, "") + "."
            if len(os.environ[marker]) == after:
                try:
                    os.mkdir(marker)
                except FileExistsError:
                    return np.tanh(t)
                os._exit(1)
        return np.tanh(t)

    return rmt.Activation("fatal_once", function)


def test_separate_processes_survive_lost_workers(cluster, digits, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    sweep = rmt.Sweep(digits, fatal_once(tmp_path / "a", 9), 0.1, 50, T=60, seed=range(7))
    future = sweep.submit("relative.zarr", client=cluster.client, memory_limit="1GiB")
    eventually(lambda: "Waiting for one to join" in caplog.text)
    caplog.clear()
    cluster.worker()
    eventually(lambda: "Waiting for one to join" in caplog.text)  # the only worker has died
    workers = [cluster.worker() for _ in range(3)]
    xr.testing.assert_allclose(future.result(120), run(sweep), rtol=1e-9)
    xr.testing.assert_equal(xr.open_zarr("relative.zarr").load(), future.result())
    cluster.client.wait_for_workers(3)

    options = {"T": 200, "seed": 0, "theory": False}
    wide = rmt.Sweep(digits, fatal_once(tmp_path / "b", 12), 0.1, 30_000, **options)
    found = run(wide, client=cluster.client, memory_limit="9MB")
    xr.testing.assert_allclose(found, run(wide), rtol=1e-10)
    sigma = fatal_once(tmp_path / "c", 12)
    iterated = rmt.Sweep(digits, sigma, 0.1, 900, method="iterative", **options)
    found = run(iterated, client=cluster.client, memory_limit="25MB")
    xr.testing.assert_allclose(found, run(iterated), rtol=1e-7)
    assert sum(worker.poll() is not None for worker in workers) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [("__version__ = '0.0.1'", "has rmt_dask 0.0.1"), ("raise ImportError", "cannot import")],
)
def test_a_worker_with_the_wrong_package_gets_one_error(
    content, message, cluster, digits, tmp_path
):
    (shadow := tmp_path / "shadow").mkdir()
    (shadow / "rmt_dask.py").write_text(content)
    cluster.worker(path=shadow)
    with pytest.raises(rmt.ClusterError, match=f"The worker at .* {message}.*Install the same"):
        run(rmt.Sweep(digits, "relu", 1, 5, T=9), client=cluster.client)


def test_a_dead_scheduler_leaves_a_store_that_resumes(cluster, digits, tmp_path):
    parent, store = os.getpid(), tmp_path / "s.zarr"
    slow = rmt.Activation("slow", lambda t: (time.sleep(0.1 * (os.getpid() != parent)), t)[1])
    sweep = rmt.Sweep(digits, slow, 1, 5, T=9, seed=range(100), theory=False)
    cluster.worker()
    future = sweep.submit(store, client=cluster.client)
    eventually(lambda: any(store.glob("empirical_status/c*")))
    cluster.scheduler.kill()
    with pytest.raises(rmt.ClusterError, match="Lost the Dask scheduler"):
        future.result(120)
    assert set(np.unique(xr.open_zarr(store).empirical_status)) == {0, 1}
    xr.testing.assert_allclose(run(sweep, store), run(sweep), rtol=1e-10)


def test_a_task_that_always_kills_its_worker_fails_alone(digits):
    parent = os.getpid()
    killer = rmt.Activation("killer", lambda t: t if os.getpid() == parent else os._exit(1))
    sweep = rmt.Sweep(digits, ["relu", killer], 1, 5, T=9, seed=0, theory=False)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as local,
        Client(local),  # found as the active client
        pytest.raises(rmt.SweepError, match=r"sigma=killer.*KilledWorker") as caught,
    ):
        run(sweep)
    assert caught.value.results.empirical_status.values.ravel().tolist() == [1, 2]
    assert caught.value.results.test_mse_constant.notnull().all()


def test_tasks_have_readable_names_and_leave_nothing_behind(client, digits):
    with get_task_stream(client) as stream:
        run(
            rmt.Sweep(digits, "relu", 1, [9, 9000], T=99, seed=0), client=client, memory_limit="9MB"
        )
    names = {dask.utils.key_split(task["key"]) for task in stream.data}
    assert {"prepare", "theory", "simulation", "feature-gram", "solve-ridge", "predict"} <= names
    eventually(lambda: not any(client.has_what().values()))


def test_a_cancelled_blockwise_run_leaves_the_client_usable(client):
    sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, 10**7, 9, 99, 0, theory=False)
    future = sweep.submit(client=client, memory_limit="40MB")
    eventually(lambda: "gram" in repr(future))
    time.sleep(0.5)
    assert future.cancel()
    assert client.submit(abs, -1).result(30) == 1
    eventually(lambda: not any(client.has_what().values()))


def test_a_warning_on_a_worker_reaches_the_client(client, digits):
    sweep = rmt.Sweep(digits, rmt.Activation("jump", lambda t: t > 0.3), 1, 99, T=9, seed=())
    with pytest.warns(rmt.TheoryWarning, match="estimated relative error"):
        run(sweep, client=client)
