"""A lazy dataset fails and warns exactly as a run does."""

import warnings

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from oracles import run
from routes import using
from scipy.spatial.distance import cdist

import rmt_dask as rmt
from rmt_dask.datasets import teacher

DATA = teacher(test_size=20)
BROKEN = rmt.Activation("broken", lambda t: t if len(t) == 1 else 1 / 0)
JUMP = rmt.Activation("jump", lambda t: t > 0.3)
TWO_STEPS = {"method": "iterative", "iterative": rmt.IterativeOptions(max_steps=2, probes=4)}


def simulation(sigma, route, n, T, data=DATA):
    return using(rmt.Sweep(data, sigma, 1, n, 5, T, 0, variables="test_mse_empirical"), route)


FAILING = {
    "unconverged": rmt.KernelSweep(teacher(), "laplacian", 1e-6, 10, 200, **TWO_STEPS),
    "dense": simulation(BROKEN, "dense", 9, 9),
    "wide": simulation(BROKEN, "blockwise-wide", 90, 9),
    "tall": simulation(BROKEN, "blockwise-tall", 9, 90),
    "iterative": simulation(BROKEN, "iterative", 9, 9),
    "theory": rmt.Sweep(DATA, BROKEN, 1, 9, 5, 9, ()),
    "data": simulation("relu", "dense", 9, 9, teacher(lambda t: t if len(t) == 1 else 1 / 0)),
    "too-large": rmt.Sweep(DATA, "relu", 1, 9, 5, 10**6, (), method="dense", variables="dof"),
    "no-kernel": rmt.KernelSweep(DATA, rmt.Kernel("distance", cdist), 100, 3, 20),
}
WARNING = {
    "in doubt": rmt.Sweep(DATA, "relu", 1e-6, 2, 5, 40, ()),
    "relative error": rmt.Sweep(DATA, JUMP, 1, 99, 5, 9, ()),
    "isotropic(relu, p=2": rmt.PopulationSweep(rmt.Population.isotropic("relu", 2), 1e-6, 99, 9),
}


@pytest.mark.parametrize("case", FAILING)
def test_the_same_failures(case):
    with pytest.raises((rmt.SweepError, ValueError)) as eager:
        run(FAILING[case])
    with pytest.raises(eager.type) as lazy:
        FAILING[case].to_dataset().compute()
    assert str(lazy.value) == str(eager.value)


def test_the_same_failure_on_a_cluster(client):
    with pytest.raises(rmt.SweepError, match=r"not converged .* max_steps=2") as caught:
        FAILING["unconverged"].to_dataset().test_mse.compute(scheduler=client)
    assert caught.value.results.status.item() == 4


@pytest.mark.parametrize("case", WARNING)
def test_the_same_warnings(case):
    def heard(compute):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = compute()
        return results, {(one.category, str(one.message)) for one in caught}

    eager, expected = heard(lambda: WARNING[case].run(progress=False))
    lazy, found = heard(lambda: WARNING[case].to_dataset().compute())
    assert found == expected and any(case in message for _, message in found)
    xr.testing.assert_allclose(lazy, eager)


def test_a_failing_read_fails_only_the_cells_that_need_it(rng, monkeypatch):
    def read(block, block_id):
        if block_id[0] == 2 and broken:
            raise OSError("bad sector")
        return block

    X, broken = rng.normal(size=(80, 3)), []
    lazy = da.from_array(X, chunks=(20, 3)).map_blocks(read, meta=X[:0])
    sweep = rmt.Sweep(
        rmt.datasets.from_arrays(lazy, X[:, 0], data_seed=None),
        "relu",
        1,
        9,
        T=[30, 60],
        theory=False,
    )
    fingerprinted = rmt.sweeps.schema.fingerprinted
    monkeypatch.setattr(
        "rmt_dask.sweeps.schema.fingerprinted", lambda *a: (fingerprinted(*a), broken.append(1))[0]
    )
    with pytest.raises(rmt.SweepError, match="bad sector") as caught:
        run(sweep)
    assert np.all(caught.value.results.empirical_status == xr.DataArray([1, 2], dims="T"))
