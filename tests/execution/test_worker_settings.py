"""A run follows how its workers are set up: their memory, their BLAS, and Dask's annotations."""

import inspect
import threading
import warnings
from contextlib import contextmanager

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, get_task_stream
from distributed.core import Status
from distributed.system import MEMORY_LIMIT
from oracles import run
from processes import eventually

import rmt_dask as rmt
from rmt_dask.cli.clusters import ClusterChoice
from rmt_dask.datasets import teacher

NO_SPILLING = {"distributed.worker.memory.target": False, "distributed.worker.memory.spill": False}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SMALL = rmt.Sweep(teacher(), "relu", 1, 5, 3, 9, range(12), theory=False)


@contextmanager
def in_this_process(workers=1, memory_limit="16GiB"):
    """Workers that start at once. The limit is high, since this whole process counts against it."""
    options = {"threads_per_worker": 1, "memory_limit": memory_limit, "protocol": "tcp"}
    with (
        LocalCluster(n_workers=workers, processes=False, **options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("settings", "limit"), [(NO_SPILLING, "16GiB"), ({}, None)], ids=["off", "no limit"]
)
def test_a_basis_that_must_spill_is_refused_where_it_cannot(settings, limit):
    sweep = rmt.KernelSweep(teacher(), "gaussian", 1, 5, 200_000, method="iterative")
    with in_this_process() as client:
        assert sweep.plan("3GiB", client=client).routes[0].route == "iterative"
    with dask.config.set(settings), in_this_process(memory_limit=limit) as client:
        with pytest.raises(MemoryError, match="needs workers with"):
            sweep.plan("3GiB", client=client)
        # The basis is split over the workers.
        assert sweep.plan("3GiB", client=client, workers=16).routes[0].route == "iterative"


def test_the_records_of_many_small_tasks_count_where_nothing_spills():
    """A real worker of this size paused with 70 MB of results, and 150 MB of such records."""
    sweep = rmt.KernelSweep(teacher(test_size=50), "gaussian", 1e-8, 5, 6000, method="iterative")
    assert sweep.plan("540MB", workers=1, threads=1).cells_left
    with dask.config.set(NO_SPILLING), pytest.raises(MemoryError, match="needs workers with"):
        sweep.plan("540MB", workers=1, threads=1)


def test_a_worker_that_pauses_early_has_less_to_plan_for():
    with dask.config.set({"distributed.worker.memory.pause": 0.4}), in_this_process() as client:
        [worker] = client.cluster.workers.values()
        assert SMALL.plan(client=client).memory_limit == worker.memory_manager.memory_limit // 2


def test_a_paused_worker_is_reported(caplog, monkeypatch):
    monkeypatch.setattr("rmt_dask.execution.roster.PAUSE", 0, raising=False)
    monkeypatch.setattr("rmt_dask.execution.roster.INTERVAL", 0.05)
    # Without that setting, Dask would resume it at once.
    with dask.config.set({"distributed.worker.memory.pause": False}), in_this_process() as client:

        def set_status(status, dask_worker):
            dask_worker.status = status

        client.run(set_status, Status.paused)
        future = SMALL.submit(client=client)
        try:
            eventually(lambda: "has been paused" in caplog.text, seconds=20)
        finally:
            client.run(set_status, Status.running)
            results = future.result(60)
    assert results.test_mse_empirical.notnull().all()
    assert caplog.text.count("has been paused") == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"memory.max": "max", "a/memory.max": "5000", "a/b/memory.max": "max"}),
        ("0::/a/b", {"a/memory.max": "9000", "a/b/memory.high": "5000", "c/memory.max": "1"}),
        ("5:cpu:/c\n4:memory:/a/b\n0::/", {"memory/a/memory.limit_in_bytes": "5000"}),
    ],
)
def test_the_limit_of_a_nested_cgroup_is_found(membership, files, tmp_path):
    from rmt_dask.execution.resources import lowest_ceiling

    assert lowest_ceiling(tmp_path).memory == MEMORY_LIMIT  # as on a system without cgroups
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert lowest_ceiling(tmp_path).memory == 5000


def test_workers_in_one_cgroup_share_its_limit(monkeypatch):
    from rmt_dask.execution.resources import Ceiling

    monkeypatch.setattr("rmt_dask.execution.resources.CEILING", Ceiling(2**31, "/job"))
    with in_this_process(workers=2) as client:
        assert SMALL.plan(client=client).memory_limit == 2**30


def workers_used(client, work):
    eventually(lambda: not any(client.has_what().values()))
    with get_task_stream(client) as stream:
        work()
    return {task["worker"] for task in stream.data}


@pytest.mark.parametrize("detach", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_submit_obeys_annotations(client, detach, tmp_path):
    for index, address in enumerate(client.nthreads()):

        def work(store=tmp_path / str(index), address=address):
            with dask.annotate(workers=[address]):
                assert SMALL.plan(client=client).workers == 1
                future = SMALL.submit(store, client=client, detach=detach)
            future.result(120)

        assert workers_used(client, work) == {address}


@pytest.mark.slow
def test_a_detached_run_leaves_the_resources_to_its_tasks(cluster, tmp_path):
    cluster.start("worker", "--no-nanny", "--nthreads=1", "--name=special", "--resources=slot=1")
    cluster.worker()
    cluster.client.wait_for_workers(2)
    with dask.annotate(resources={"slot": 1}), get_task_stream(cluster.client) as stream:
        SMALL.submit(tmp_path / "s.zarr", client=cluster.client, detach=True).result(120)
    workers = cluster.client.scheduler_info()["workers"]
    simulations = [task for task in stream.data if "simul" in str(task["key"])]
    assert {workers[task["worker"]]["name"] for task in simulations} == {"special"}


@pytest.mark.slow
def test_a_lazy_units_own_tasks_inherit_its_workers(client):
    sweep = rmt.KernelSweep(teacher(), "gaussian", 1, 5, 60, method="iterative")
    for address in client.nthreads():

        def work(address=address):
            with dask.annotate(workers=[address]):
                sweep.to_dataset().test_mse.compute(scheduler=client)

        assert workers_used(client, work) == {address}


class PerThreadBlas:
    """Stands in for threadpoolctl's view of MKL, in which each thread has its own limit."""

    threading_layer = "intel"

    def __init__(self):
        self.lib_controllers, self._own = [self], threading.local()

    def get_num_threads(self):
        return getattr(self._own, "threads", 8)

    def set_num_threads(self, threads):
        self._own.threads = threads

    def limit(self, limits):
        self.set_num_threads(limits)


def test_the_synchronous_scheduler_restores_the_callers_blas_threads(monkeypatch):
    blas, seen = PerThreadBlas(), []
    monkeypatch.setattr("rmt_dask.execution.allowance._GATE._blas", blas)
    monkeypatch.setattr("rmt_dask.execution.allowance._GATE._threads", None)
    spy = rmt.Activation("spy", lambda t: seen.append(blas.get_num_threads()) or np.tanh(t))
    with dask.config.set(scheduler="sync"):
        run(rmt.Sweep(teacher(), spy, 1, 5, 3, 9, 0, theory=False))
    assert seen[-1] == 1 and blas.get_num_threads() == 8


def test_the_warnings_of_a_submitted_sweep_point_at_its_line():
    sweep = rmt.Sweep(teacher(), "relu", 1e-6, 10, 5, 10, seed=())
    with warnings.catch_warnings(record=True, action="always") as caught:
        future, line = sweep.submit(), inspect.currentframe().f_lineno
        future.result(60)
    doubts = [one for one in caught if one.category is rmt.TheoryWarning]
    assert {(one.filename, one.lineno) for one in doubts} == {(__file__, line)}


@pytest.mark.slow
def test_the_commands_own_cluster_listens_on_loopback_alone():
    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [one for process in processes for one in process.net_connections()]
        return {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}

    before = listening()
    with ClusterChoice(workers=1, scheduler=None, scheduler_file=None).client():
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
