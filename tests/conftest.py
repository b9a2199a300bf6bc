import os
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings
from processes import Turnstile, separate_cluster
from threadpoolctl import threadpool_limits

import rmt_dask as rmt

os.environ["MPLBACKEND"] = "Agg"
# Idle BLAS threads would spin, and take the cores from the other process of the tests.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def outside_data(name):
    folder = Path(os.environ.get("RMT_DASK_DATA", "missing")) / name
    if not folder.is_dir():
        leave = pytest.fail if os.environ.get("RMT_DASK_REQUIRE_DATA") else pytest.skip
        leave(f"This test needs the files of $RMT_DASK_DATA/{name}/")
    return folder


@pytest.fixture(scope="session")
def mnist_folder():
    return outside_data("mnist")


@pytest.fixture(autouse=True)
def open_turnstiles():
    """A test that fails must not leave tasks waiting."""
    yield
    while Turnstile.made:
        Turnstile.made.pop().open()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def cluster(tmp_path):
    """A scheduler in a process of its own, without workers so far."""
    (folder := tmp_path / "cluster").mkdir()
    with separate_cluster(folder) as started:
        yield started


@pytest.fixture(scope="session")
def published(mnist_folder):
    return rmt.datasets.mnist(classes=(7, 9), test_size=1024, preprocess="separate")


@pytest.fixture(scope="session")
def digits():
    return rmt.datasets.digits(test_size=200)


@pytest.fixture
def one_thread():
    """Many small products crawl if their threads wait for the other process of the tests."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def client():
    """Two worker processes. Not the default client, so other tests stay on threads."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GiB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected
