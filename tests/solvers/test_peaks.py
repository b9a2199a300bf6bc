"""Each solver's measured peak, on a real worker, against its plan."""

import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracles import run
from routes import using

import rmt_dask as rmt
from rmt_dask.datasets import gaussian_mixture, narma10, teacher
from rmt_dask.execution import resources
from rmt_dask.sweeps.studies import sweep_classes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
GAMMAS = np.logspace(-2, 2, 9)
# Of BLAS and of Dask's connections, which a plan counts as a worker's idle use.
BUFFERS = 40 * 10**6


def simulation(n, T, sigma="gelu(bias=1)", gamma=GAMMAS, data=None, **options):
    return rmt.Sweep(
        data or teacher(),
        sigma,
        gamma,
        n,
        50,
        T,
        range(2),
        variables="test_mse_empirical",
        **options,
    )


def stored_data():
    X = da.random.default_rng(0).standard_normal((1_500_000, 50), chunks=(20_000, 50))
    return rmt.datasets.from_arrays(X, np.arange(len(X)) % 7.0)


def many_classes():
    X = np.random.default_rng(0).normal(size=(2000, 20))
    return rmt.datasets.from_arrays(X, np.arange(2000) % 1000, task="classification")


def logistic(n, T, **options):
    options = {"seed": 0, "theory": False} | options
    return rmt.Sweep(gaussian_mixture(), "relu", 0.1, n, 50, T, loss="logistic", **options)


def reservoirs(n, T, variable, gamma=GAMMAS):
    return rmt.ReservoirSweep(
        narma10(T + 600), "tanh", gamma, n, 0.5, [T // 2, T], 0, variables=variable
    )


CASES = {
    "DenseSimulation": lambda: using(simulation([1000, 2500], 2000), "dense"),
    "DenseSimulation-svd": lambda: using(simulation(1500, 1500, "linear", 0), "dense"),
    "WideSimulation": lambda: using(simulation([8000, 24_000], 2500), "blockwise-wide"),
    "TallSimulation": lambda: using(simulation(2500, 30_000), "blockwise-tall"),
    "TallSimulation-stored": lambda: using(
        simulation(30, None, "relu", data=stored_data()), "blockwise-tall"
    ),
    "IterativeSimulation": lambda: using(simulation(4000, 6000, "relu", 1), "iterative"),
    "DenseTheory": lambda: rmt.Sweep(teacher(), "relu", GAMMAS, [99, 999], 50, 2500, ()),
    "DenseTheory-classes": lambda: rmt.Sweep(many_classes(), "relu", [0.1, 1], 200, T=100, seed=()),
    "DenseTheory-quadrature": lambda: rmt.Sweep(teacher(), "gelu", GAMMAS, 99, 10, 1500, ()),
    "DenseTheory-time": lambda: rmt.Sweep(
        teacher(), "relu", GAMMAS, [99, 999], 50, 1500, (), time=np.geomspace(1, 100, 9)
    ),
    "TallSimulation-time": lambda: using(simulation(2000, 4000, time=[1, 9]), "blockwise-tall"),
    "IterativeTheory": lambda: using(
        rmt.Sweep(teacher(), "relu", 1, 999, 50, 8000, ()), "iterative"
    ),
    "SketchTheory": lambda: rmt.Sweep(
        teacher(), "relu", GAMMAS, [99, 500], 50, 12_000, (), method="sketch"
    ),
    "DenseKernelRidge": lambda: rmt.KernelSweep(teacher(), "thin_plate", GAMMAS, 50, 2000),
    "IterativeKernelRidge": lambda: using(
        rmt.KernelSweep(teacher(), "gaussian", 1, 50, 8000), "iterative"
    ),
    "SpectrumTheory": lambda: rmt.SpectrumSweep(teacher(), "relu", 999, 50, 3000, (), [1, 2]),
    "SpectrumSimulation": lambda: rmt.SpectrumSweep(
        teacher(), "relu", 2500, 50, 2500, 0, theory=False
    ),
    "PopulationTheory": lambda: rmt.PopulationSweep(
        "power_law", GAMMAS, range(1, 300), range(1, 300)
    ),
    "PilotForecast": lambda: rmt.ForecastSweep(
        teacher(), "relu", GAMMAS, 99, 50, 10**5, pilot=2500
    ),
    "MarginSimulation": lambda: using(logistic(2000, 2000), "dense"),
    "MarginTheory": lambda: logistic(500, 1200, seed=(), theory=True),
    "TallSmoothLoss": lambda: using(logistic(1500, 6000), "blockwise-tall"),
    "WideSmoothLoss": lambda: using(logistic(5000, 1800), "blockwise-wide"),
    "DenseReservoir": lambda: using(reservoirs(1500, 4000, "test_mse_empirical", [0, 1]), "dense"),
    "StreamedReservoir": lambda: using(
        reservoirs(500, 100_000, "test_mse_empirical"), "blockwise-tall"
    ),
    "ReservoirTheory": lambda: reservoirs(100, 1600, "test_mse_theory"),
    "ReservoirConstant": lambda: reservoirs(1, 2_000_000, "test_mse_constant"),
    "DenseTheory-noise": lambda: rmt.Sweep(
        teacher().through("relu", 1000), "relu", GAMMAS, 99, 50, 2000, (), over={"noise": GAMMAS}
    ),
    "DenseConstant": lambda: using(
        rmt.Sweep(teacher(), "relu", 1, 1, 200, 60_000, variables="test_mse_constant"), "dense"
    ),
    "StreamedConstant": lambda: using(
        rmt.Sweep(teacher(), "relu", 1, 1, 1000, 40_000, variables="test_mse_constant"), "blockwise"
    ),
}


@pytest.fixture(scope="module")
def worker():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GiB"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        run(rmt.Sweep(teacher(), "gelu", 1, 500, 9, 500), client=client)  # loads the libraries
        yield client


def memory_in_use():
    def read(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))

    def restart():
        Path("/proc/self/clear_refs").write_text("5")
        return read("VmRSS")

    return restart, lambda: read("VmHWM")


@pytest.mark.parametrize("case", CASES)
def test_the_peak_is_within_the_plan_and_not_far_below(case, worker):
    sweep, (restart, peak) = CASES[case](), memory_in_use()
    planned = sweep.plan(client=worker).peak_memory - resources._IDLE
    [before] = worker.run(restart).values()
    run(sweep, client=worker)
    [highest] = worker.run(peak).values()
    print(f"{case}: {(highest - before) / 1e6:.0f} of {planned / 1e6:.0f} MB")
    assert planned / 6 < highest - before < planned + BUFFERS


def test_every_solver_has_a_case():
    works = [work for kind in sweep_classes().values() for work in kind._study.works]
    ours = (solver for work in works for solver in work.solvers)
    names = {type(solver).__name__ for solver in ours if solver.__module__.startswith("rmt_dask")}
    assert names <= CASES.keys()
