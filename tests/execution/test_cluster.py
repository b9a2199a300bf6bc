import asyncio
import os
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.utils import key_split
from distributed import Client, LocalCluster, get_task_stream
from distributed.utils import nbytes
from oracles import ridge_errors, run
from processes import Turnstile, eventually
from routes import using

import rmt_dask as rmt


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


@pytest.mark.slow
def test_a_dead_scheduler_leaves_a_store_that_resumes(cluster, digits, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=20), tmp_path / "s.zarr"
    sweep = rmt.Sweep(digits, turnstile.activation, 1, 5, T=9, seed=range(40), theory=False)
    cluster.worker()
    future = sweep.submit(store, client=cluster.client)
    eventually(lambda: any(store.glob("empirical_status/c*")))
    cluster.scheduler.kill()
    with pytest.raises(rmt.ClusterError, match="Lost the Dask scheduler"):
        future.result(120)
    turnstile.open()
    assert set(np.unique(xr.open_zarr(store).empirical_status)) == {0, 1}
    xr.testing.assert_allclose(run(sweep, store), run(sweep), rtol=1e-10)


@pytest.mark.slow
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


def keys_of(client, work):
    with get_task_stream(client) as stream:
        work()
    eventually(lambda: not any(client.has_what().values()))
    return {task["key"] for task in stream.data}


def test_equal_sweeps_have_equal_keys_with_readable_names(client):
    def sweep(noise=0.1, n=900):
        X = np.random.default_rng(0).normal(size=(200, 5))
        data = rmt.datasets.from_arrays(X, X[:, 0] + noise * X[:, 1] ** 2)
        own = rmt.Activation("own", lambda t: np.tanh(t))
        return using(rmt.Sweep(data, own, 1, n, T=99, seed=0), "blockwise-wide", tile=256)

    first, again = (keys_of(client, lambda: run(sweep(), client=client)) for _ in range(2))
    assert first == again
    assert {"prepare", "theory", "feature-gram", "solve-ridge", "predict"} <= set(
        map(key_split, first)
    )
    assert not first & keys_of(client, lambda: run(sweep(noise=0.2), client=client))
    names = [
        s.to_dataset().test_mse_theory.data.name
        for s in (sweep(), sweep(), sweep(0.2), sweep(n=901))
    ]
    assert names[0] == names[1] and len(set(names)) == 3


def test_two_jobs_that_are_the_same_task_both_get_its_result(client, rng):
    X, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    sweep = rmt.Sweep(rmt.datasets.from_arrays(X, y, X, y), "relu", 1, 9, data_seed=[0, 1])
    for results in (run(sweep), run(sweep, client=client)):
        assert (results.empirical_status == 1).all() and (results.theory_status == 1).all()


@pytest.mark.parametrize("held", [0.1, 0], ids=["by-workers", "by-the-scheduler"])
@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda X: da.from_array(X, chunks=(9000, -1))], ids=["numpy", "dask"]
)
@pytest.mark.slow
def test_a_users_array_is_sent_once(wrap, held, client, rng, monkeypatch):
    X, sent, send = rng.normal(size=(40_000, 100)), [], client._send_to_scheduler

    def counting(message):
        if message["op"] == "update-graph":
            sent.append(sum(map(nbytes, message["expr_ser"].frames)))
        send(message)

    data = rmt.datasets.from_arrays(wrap(X), X[:, 0])
    sweep = rmt.Sweep(data, "relu", 1, 20, seed=range(4), theory=False)
    monkeypatch.setattr(client, "_send_to_scheduler", counting)
    monkeypatch.setattr("rmt_dask.execution.cluster._UPLOADS", held)
    found = run(using(sweep, "blockwise-tall"), client=client)
    assert X.nbytes < sum(sent) < 1.1 * X.nbytes
    xr.testing.assert_allclose(found, run(sweep), rtol=1e-9)


def test_only_the_samples_in_use_are_sent(rng):
    X = rng.normal(size=(5000, 8))
    sweep = rmt.Sweep(
        rmt.datasets.from_arrays(X, X[:, 0], test_size=20),
        "relu",
        1,
        5,
        T=[9, 30],
        data_seed=[0, 4],
    )
    assert sweep._spec.trimmed().data_spec.source.stored_bytes() <= 2 * 50 * 9 * 8
    for seed in (0, 4):
        arrays = rmt.datasets.from_arrays(X, X[:, 0], test_size=20, data_seed=seed).load(T=9)
        cell = run(sweep).test_mse_empirical.sel(T=9, data_seed=seed, seed=2)
        assert cell.item() == pytest.approx(ridge_errors(arrays, "relu", 1, 5, 2)[1])


def test_a_cancelled_blockwise_run_leaves_the_client_usable(client, tmp_path):
    turnstile = Turnstile(tmp_path, passes=20)
    sweep = rmt.Sweep(
        rmt.datasets.teacher(),
        turnstile.activation,
        1,
        10**6,
        9,
        99,
        0,
        variables="test_mse_empirical",
    )
    future = using(sweep, "blockwise-wide", tile=4096).submit(client=client)
    turnstile.wait_until_blocked()
    eventually(lambda: "gram" in repr(future))
    assert future.cancel()
    turnstile.open()
    assert client.submit(abs, -1).result(30) == 1
    eventually(lambda: not any(client.has_what().values()))


@pytest.mark.parametrize("on_a_cluster", [False, True])
@pytest.mark.parametrize(
    ("route", "widths", "T", "passes"),
    # The passes stop inside the wide network: early for wide blocks, and at the last tall one.
    [
        ("blockwise-wide", [5000, 10_000, 400_000], 20, 100),
        ("blockwise-tall", [5, 20, 90], 40_000, 122),
    ],
)
@pytest.mark.slow
def test_narrow_widths_are_stored_before_the_wide_one_ends(
    route, widths, T, passes, on_a_cluster, client, tmp_path
):
    turnstile, store = Turnstile(tmp_path, passes), tmp_path / "s.zarr"
    data = rmt.datasets.teacher(test_size=10)
    sweep = rmt.Sweep(
        data, turnstile.activation, 1, widths, 5, T, 0, variables="test_mse_empirical"
    )
    sweep = using(sweep, route, tile=4096)
    with dask.config.set(num_workers=1):
        future = sweep.submit(store, client=client if on_a_cluster else None)
    turnstile.wait_until_blocked()

    def keeps_a_narrow_task_waiting(dask_worker):
        # While a merge fetches its inputs, Dask gives the thread to the next wide block.
        state = dask_worker.state
        return any(
            ready.priority < running.priority
            for ready in list(state.ready)
            for running in list(state.executing)
            if ready.priority[:2] != running.priority[:2]  # of different graphs
        )

    def narrow_widths_are_stored():
        if on_a_cluster and any(client.run(keeps_a_narrow_task_waiting).values()):
            turnstile.admit_those_waiting()
        return sweep.plan(store=store).cells_left == 1

    eventually(narrow_widths_are_stored)
    assert len(turnstile.calls()) < passes + 50
    assert xr.open_zarr(store).empirical_status.values.ravel().tolist() == [1, 1, 0]
    turnstile.open()
    assert (future.result().empirical_status == 1).all()


@pytest.mark.slow
def test_a_run_inside_a_task_uses_its_cluster(cluster):
    def inside():
        sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, [50, 100_000], 5, 700, 0, theory=False)
        return sweep.plan(), sweep.run(progress=False), sweep.submit().result()

    cluster.worker()
    plan, *results = cluster.client.submit(inside).result(120)
    assert (plan.workers, plan.threads, plan.memory_limit) == (1, 1, 2**30)
    assert [route.route for route in plan.routes] == ["dense", "blockwise-wide"]
    assert all((found.empirical_status == 1).all() for found in results)


def test_dasks_scheduler_setting_is_obeyed(client, digits):
    threads, graphs = set(), []
    spy = rmt.Activation("spy", lambda t: (threads.add(threading.get_ident()), t)[1])

    def own(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    with client.as_current():
        for setting in ("synchronous", own):
            with dask.config.set(scheduler=setting):
                results = run(rmt.Sweep(digits, spy, 1, 5, T=9))
            assert threads == {threading.get_ident()} and (results.empirical_status == 1).all()
    assert graphs
    with dask.config.set(scheduler=client):
        assert keys_of(client, lambda: run(rmt.Sweep(digits, "relu", 1, 5, T=9)))


@pytest.mark.slow
def test_dasks_process_scheduler_runs_every_kind_of_job(tmp_path):
    turnstile = Turnstile(tmp_path, passes=10**6)
    sweep = rmt.Sweep(rmt.datasets.teacher(), turnstile.activation, 1, 900, 5, 50, 0)
    with dask.config.set(scheduler="processes"):
        found = run(using(sweep, "blockwise-wide", tile=256))
    assert os.getpid() not in {pid for pid, _ in turnstile.calls()}
    xr.testing.assert_allclose(found, run(sweep))


def test_an_asynchronous_client_awaits_and_is_never_blocked(client, digits, tmp_path):
    turnstile = Turnstile(tmp_path, passes=0)
    sweep = rmt.Sweep(digits, turnstile.activation, 1, 5, T=9, theory=False)

    async def main():
        async with Client(client.scheduler.address, asynchronous=True) as own:
            with pytest.raises(RuntimeError, match=r"Use 'await sweep.submit\(\)'"):
                sweep.run()
            with pytest.raises(RuntimeError, match="asynchronous client"):
                sweep.plan(client=own)
            future = sweep.submit()
            with pytest.raises(RuntimeError, match="Use 'await future'"):
                future.result()
            turnstile.open()
            return await future

    found = asyncio.run(main())
    assert os.getpid() not in {pid for pid, _ in turnstile.calls()}
    xr.testing.assert_allclose(found, run(sweep))


def test_a_warning_on_a_worker_reaches_the_client(client, digits):
    sweep = rmt.Sweep(digits, rmt.Activation("jump", lambda t: t > 0.3), 1, 99, T=9, seed=())
    with pytest.warns(rmt.TheoryWarning, match="estimated relative error"):
        run(sweep, client=client)
