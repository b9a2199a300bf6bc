"""Clusters that start empty, grow, stall, differ in size and lose their workers."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster, futures_of
from oracles import run, tiny_grid
from processes import PLAIN, Turnstile, eventually, needs_posix
from routes import using

import rmt_dask as rmt
from rmt_dask.datasets import teacher
from rmt_dask.execution.allowance import Allowance
from rmt_dask.execution.cluster import ClusterExecutor
from rmt_dask.execution.graph import holding, task

pytestmark = pytest.mark.slow
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def simulation(sigma, route, *, n, T, seed=0, tile=128, data=None):
    sweep = rmt.Sweep(data or teacher(test_size=50), sigma, [0.1, 1], n, 10, T, seed, theory=False)
    return using(sweep, route, tile=tile)


ROUTES = {
    "dense": lambda sigma: rmt.Sweep(
        rmt.datasets.digits(), sigma, 1, 90, T=[40, 60], seed=range(30)
    ),
    "wide": lambda sigma: simulation(
        sigma, "blockwise-wide", n=[3000, 9000], T=200, data=rmt.datasets.digits()
    ),
    "tall": lambda sigma: simulation(sigma, "blockwise-tall", n=200, T=[9000, 40_000], tile=512),
    "iterative-simulation": lambda sigma: simulation(sigma, "iterative", n=900, T=900),
    "iterative-theory": lambda sigma: using(
        rmt.Sweep(teacher(test_size=50), sigma, 1, 200, 30, 500, ()), "iterative", tile=128
    ),
    "iterative-kernel": lambda sigma: using(
        rmt.KernelSweep(teacher(test_size=50), sigma, 1, 30, 500), "iterative", tile=128
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_cluster_that_starts_empty_grows_and_is_replaced(
    route, cluster, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    turnstile = Turnstile(tmp_path, passes=40)
    future = ROUTES[route](turnstile.activation).submit("relative.zarr", client=cluster.client)
    eventually(lambda: "Waiting for one to join" in caplog.text)
    first = cluster.workers(1)
    turnstile.wait_until_blocked()
    second = cluster.workers(1)
    if not route.startswith("iterative"):  # whose step may have no task left to give
        eventually(lambda: all(cluster.client.processing().values()))
    caplog.clear()
    for worker in first + second:
        worker.kill()
    eventually(lambda: "Waiting for one to join" in caplog.text)
    turnstile.open()
    cluster.workers(2)
    with tiny_grid():
        found = future.result(180)
    xr.testing.assert_allclose(found, run(ROUTES[route](PLAIN)), rtol=1e-7)
    xr.testing.assert_equal(xr.open_zarr("relative.zarr").load(), found)


def test_the_rows_of_a_krylov_basis_come_back_after_their_worker_dies(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("rmt_dask.execution.resources._UNSPILLED", 0)  # so every step calls σ
    turnstile = Turnstile(tmp_path, passes=5 * 2 * 8**2)  # five steps of two products
    workers = cluster.workers(2)
    future = ROUTES["iterative-simulation"](turnstile.activation).submit(client=cluster.client)
    turnstile.wait_until_blocked()
    held = {
        pid: sum("join-columns" in str(key) for key in keys)
        for pid, keys in cluster.client.run(
            lambda dask_worker: (os.getpid(), list(dask_worker.data))
        ).values()
    }
    victim = max(workers, key=lambda worker: held[worker.pid])
    assert held[victim.pid]
    victim.kill()
    turnstile.open()
    xr.testing.assert_allclose(
        future.result(180), run(ROUTES["iterative-simulation"](PLAIN)), rtol=1e-7
    )


@pytest.mark.parametrize(
    "sweep",
    [
        lambda sigma: simulation(sigma, "dense", n=20, T=30, seed=range(160)),
        lambda sigma: simulation(sigma, "blockwise-wide", n=14_000, T=20),
        lambda sigma: simulation(sigma, "blockwise-tall", n=20, T=40_000),
    ],
    ids=["dense", "wide", "tall"],
)
def test_seven_workers_that_join_late_are_kept_busy(sweep, cluster, tmp_path):
    pause = 0.25
    turnstile = Turnstile(tmp_path, passes=1, pause=pause)
    cluster.workers(1)
    future = sweep(turnstile.activation).submit(client=cluster.client)
    turnstile.wait_until_blocked()
    cluster.workers(7)
    eventually(lambda: len({pid for pid, _ in turnstile.calls()}) == 8)
    waiting = len(turnstile.calls())
    turnstile.open()
    found = future.result(180)
    starts = [when for _, when in turnstile.calls()[waiting:]]
    busy = pause * len(starts) / (max(starts) + pause - min(starts))
    print(f"{busy:.1f} workers are busy")
    assert busy >= 6
    xr.testing.assert_allclose(found, run(sweep(PLAIN)), rtol=1e-9)


def test_an_adaptive_cluster_is_asked_for_its_first_worker():
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        local.adapt(minimum=0, maximum=2, interval="200ms")
        for route in ("tall", "iterative-kernel"):
            eventually(lambda: not client.nthreads())
            sweep = ROUTES[route](PLAIN)
            xr.testing.assert_allclose(run(sweep, client=client), run(sweep), rtol=1e-7)


@pytest.mark.parametrize(
    "sweep",
    [
        lambda sigma: simulation(sigma, "dense", n=20, T=30, seed=range(1500)),
        lambda sigma: simulation(sigma, "blockwise-wide", n=600, T=20, seed=range(200)),
        lambda sigma: simulation(sigma, "blockwise-tall", n=20, T=400_000),
    ],
    ids=["short-tasks", "short-jobs", "one-long-job"],
)
def test_an_adaptive_cluster_grows_under_minutes_of_work(sweep, tmp_path):
    turnstile = Turnstile(tmp_path, passes=10**6, pause=0.05)
    with (
        LocalCluster(n_workers=1, memory_limit="1GiB", **LOOPBACK) as local,
        Client(local) as client,
    ):
        local.adapt(minimum=1, maximum=6, interval="200ms")
        future = sweep(turnstile.activation).submit(client=client)
        eventually(lambda: len({pid for pid, _ in turnstile.calls()}) >= 4 or future.done())
        assert future.cancel()


@pytest.mark.parametrize(
    "sweep",
    [
        lambda sigma: simulation(sigma, "dense", n=20, T=30, seed=range(100)),
        lambda sigma: simulation(sigma, "dense", n=20, T=range(30, 80), seed=range(2)),
        lambda sigma: simulation(sigma, "blockwise-tall", n=20, T=30_000),
    ],
    ids=["one-problem", "many-problems", "tall"],
)
@needs_posix
def test_a_stopped_worker_holds_up_only_its_own_tasks(
    sweep, cluster, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("rmt_dask.execution.roster.SILENCE", 3)
    turnstile = Turnstile(tmp_path, passes=20)
    stopped, _ = cluster.workers(2)
    future = sweep(turnstile.activation).submit(client=cluster.client)
    eventually(
        lambda: (
            len(turnstile.calls()) >= 21 and len({pid for pid, _ in turnstile.calls()[-2:]}) == 2
        )
    )
    stopped.send_signal(signal.SIGSTOP)
    turnstile.open()
    eventually(lambda: "has been silent" in caplog.text and len(turnstile.calls()) > 180)
    assert not future.done()
    stopped.kill()
    xr.testing.assert_allclose(future.result(120), run(sweep(PLAIN)), rtol=1e-9)


@needs_posix
def test_merges_that_wait_for_a_stopped_worker_do_not_idle_the_other(cluster, monkeypatch):
    monkeypatch.setattr("rmt_dask.execution.roster.SILENCE", 1)
    executor, allowance = ClusterExecutor(cluster.client), Allowance()

    def held(*sizes):
        kept = executor.persist([task("held", np.ones, size) for size in sizes])
        for one in kept:
            executor.wait(one)
        return kept

    [stopped] = cluster.workers(1)
    small = held(1, 2, 3)
    cluster.workers(1)
    executor.workers(wait=True)
    [healthy] = set(cluster.client.nthreads()) - {*cluster.client.who_has()[small[0].key]}
    large = cluster.client.submit(np.ones, 10**7, workers=[healthy])  # draws the merges to itself
    eventually(large.done)
    stopped.send_signal(signal.SIGSTOP)
    merges = [task("merge", np.append, holding(large.key, large), one) for one in small]
    merges = executor.persist(merges)
    ended = []
    for size in range(30):
        executor.submit(
            task("next", np.zeros, size, allowance=allowance, queued=True), ended.append
        )
    (timer := threading.Timer(60, executor.stop.set)).start()
    executor._wait_until(lambda: len(ended) >= 28)  # the stopped worker takes two
    timer.cancel()
    assert not any(future.done() for future in futures_of(merges))


def test_large_units_go_to_the_large_worker(cluster, tmp_path):
    turnstile = Turnstile(tmp_path, passes=10**6)
    [large], _ = cluster.workers(1, memory="2GiB"), cluster.workers(1, memory="450MB")
    options = {"seed": (), "variables": "effective_ridge"}
    sweep = rmt.Sweep(teacher(), turnstile.activation, 1, 50, 50, [1500, 1600], **options)
    assert {route.route for route in sweep.plan("450MB", workers=1).routes} == {"iterative"}
    assert (run(sweep, client=cluster.client).theory_status == 1).all()
    assert {pid for pid, _ in turnstile.calls()} == {large.pid}


def test_a_small_worker_that_joins_late_is_not_killed(cluster, tmp_path, caplog):
    turnstile = Turnstile(tmp_path, passes=1)
    [large] = cluster.workers(1, memory="2GiB")
    sweep = simulation(turnstile.activation, "dense", n=1500, T=1500, seed=range(8))
    future = sweep.submit(client=cluster.client)
    turnstile.wait_until_blocked()
    [small] = cluster.workers(1, memory="450MB")
    eventually(lambda: "Planning the remaining cells again" in caplog.text)
    turnstile.open()
    assert (future.result(120).empirical_status == 1).all()
    assert small.poll() is None and {pid for pid, _ in turnstile.calls()} == {large.pid}


def test_cells_become_estimates_aloud_when_the_large_worker_leaves(cluster, tmp_path, caplog):
    turnstile = Turnstile(tmp_path, passes=0)
    [large], _ = cluster.workers(1, memory="2GiB"), cluster.workers(1, memory="500MB")
    sweep = rmt.Sweep(
        teacher(test_size=50), turnstile.activation, 1, 50, 50, 1600, (), variables="dof"
    )
    with pytest.warns(UserWarning, match="1 cells .* become estimates"):
        future = sweep.submit(client=cluster.client)
        turnstile.wait_until_blocked()
        large.kill()
        turnstile.open()
        assert future.result(120).theory_status.item() == 3


def test_the_commands_own_worker_may_take_long_to_restart(tmp_path):
    (tmp_path / "s.toml").write_text(
        '[data]\nsource = "teacher"\n[sweep]\nsigma = "relu"\ngamma = 1\nn = 900\np = 9\nT = 900\n'
        "theory = false\nseed = { range = [0, 40] }"
    )
    impatient = os.environ | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "10ms"}
    command = [sys.executable, "-m", "rmt_dask", "run", "s.toml", "-o", "s.zarr", "--workers", "1"]
    with subprocess.Popen(command, cwd=tmp_path, env=impatient) as process:
        try:
            eventually(lambda: any(tmp_path.glob("s.zarr/empirical_status/c*")))
            max(psutil.Process(process.pid).children(), key=lambda c: c.memory_info().rss).kill()
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert (xr.open_zarr(tmp_path / "s.zarr").empirical_status == 1).all()


@pytest.mark.parametrize("detach", [False, True])
def test_a_small_first_worker_makes_estimates_aloud(detach, cluster, tmp_path):
    sweep = rmt.Sweep(teacher(test_size=50), "relu", 1, 50, 50, 1600, (), variables="dof")
    with (
        pytest.warns(UserWarning, match="1 cells .* become estimates"),
        ThreadPoolExecutor(1) as pool,
    ):
        options = {"client": cluster.client, "memory_limit": "2GiB", "detach": detach}
        submitting = pool.submit(sweep.submit, tmp_path / "s.zarr", **options)
        eventually(lambda: any(tmp_path.glob("s.zarr/.rmt-dask/*")))
        cluster.workers(1, memory="500MB")
        assert submitting.result(60).result(60).theory_status.item() == 3


def test_a_cancelled_lazy_unit_stops_its_own_tasks(cluster, tmp_path):
    turnstile = Turnstile(tmp_path, passes=10**6, pause=0.05)
    cluster.workers(1)
    lazy = simulation(turnstile.activation, "blockwise-wide", n=10**6, T=20).to_dataset()
    future = cluster.client.compute(lazy.test_mse_empirical.data)
    eventually(lambda: len(turnstile.calls()) > 5)
    future.release()
    eventually(lambda: not any(cluster.client.processing().values()))
    assert len(turnstile.calls()) < 7000
