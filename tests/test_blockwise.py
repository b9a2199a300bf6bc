import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import Counted, run

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, teacher

GAMMAS = [1e-6, 1e-3, 1]
WIDE = {"n": [2001, 3333, 5000], "p": 20, "T": 131}
TALL = {"n": [7, 33, 60], "p": 20, "T": [5003, 7001]}


def close(a, b):
    xr.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-16)


def blockwise(sweep, route, limit, **options):
    assert {r.route for r in sweep.plan(limit, **options).routes} == {route}
    return run(sweep, memory_limit=limit, **options)


@pytest.mark.parametrize("limit", ["7MB", "10MB"])
@pytest.mark.parametrize(("route", "sizes"), [("blockwise-wide", WIDE), ("blockwise-tall", TALL)])
@pytest.mark.parametrize(
    "data",
    [
        teacher("tanh", outputs=2, test_size=1501),
        rmt.datasets.gaussian_mixture(covariances=[1, 2, 4], preprocess="standardize"),
    ],
)
def test_blocks_agree_with_memory(data, route, sizes, limit):
    sweep = rmt.Sweep(data, "relu(bias=0.3)", GAMMAS, seed=1, theory=False, **sizes)
    close(blockwise(sweep, route, limit), run(sweep))


@pytest.mark.parametrize(("route", "sizes"), [("blockwise-wide", WIDE), ("blockwise-tall", TALL)])
def test_blocks_agree_on_a_cluster_and_lazily(route, sizes, client):
    sweep = rmt.Sweep(teacher(test_size=300), "fourier", GAMMAS, seed=1, theory=False, **sizes)
    expected = run(sweep)
    close(blockwise(sweep, route, "6MB", client=client), expected)
    for scheduler in ("threads", client):
        close(sweep.to_dataset("6MB").compute(scheduler=scheduler), expected)


@pytest.mark.parametrize(("route", "sizes"), [("blockwise-wide", WIDE), ("blockwise-tall", TALL)])
def test_rank_deficient_features_without_a_ridge(route, sizes):
    sweep = rmt.Sweep(teacher(test_size=50), "linear", [0, 1e-13, 1], seed=0, theory=False, **sizes)
    close(blockwise(sweep, route, "8MB"), run(sweep))


def test_widths_and_sample_counts_share_their_blocks():
    tall, wide, data = Counted(), Counted(), teacher(test_size=10)
    run(rmt.Sweep(data, tall.activation, 1, seed=0, theory=False, **TALL), memory_limit="6MB")
    assert sum(rows * n for rows, n in tall.shapes) == (7001 + 2 * 10) * 60
    run(rmt.Sweep(data, wide.activation, 1, seed=0, theory=False, **WIDE), memory_limit="6MB")
    assert sum(rows * n for rows, n in wide.shapes) == (2 * 131 + 10) * 5000


@pytest.mark.parametrize("preprocess", ["standardize", "separate", "none"])
@pytest.mark.parametrize("reduce", ["random", "pca"])
def test_dask_data_agree_with_numpy_data(preprocess, reduce, rng):
    X = rng.normal(1, np.linspace(0.1, 1, 12), (9000, 12))
    y, options = np.sign(X[:, 9] - 1), {"preprocess": preprocess, "reduce": reduce}
    sweeps = [
        rmt.Sweep(from_arrays(A, y, **options), "erf", 0.01, 30, 7, 6001, 0, theory=False)
        for A in (da.from_array(X, chunks=(613, 5)), X)
    ]
    close(blockwise(sweeps[0], "blockwise-tall", "3MB"), run(sweeps[1]))


def test_zarr_data_reach_a_cluster_in_blocks(tmp_path, rng, client):
    X, y = rng.normal(size=(6000, 9)), rng.normal(size=6000)
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(500, 9))
    sweep, plain = (
        rmt.Sweep(from_arrays(A, y), "relu", 0.1, 40, T=[50, 4000], seed=0, theory=False)
        for A in (stored, X)
    )
    results = run(sweep, client=client, memory_limit="6MB")
    xr.testing.assert_allclose(results, run(plain), rtol=1e-8)
    close(sweep.to_dataset("6MB").compute(scheduler=client), results)


def test_nan_in_dask_data_is_refused_before_any_work(tmp_path):
    X = np.eye(20)
    X[13, 2] = np.nan
    sweep = rmt.Sweep(from_arrays(da.from_array(X, chunks=5), range(20)), "relu", 1, 5)
    with pytest.raises(ValueError, match="X has NaN at row 13, column 2"):
        run(sweep, tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


@settings(max_examples=20)
@given(rows=st.integers(5, 60), columns=st.integers(40, 400))
def test_matrices_do_not_depend_on_their_chunks(rows, columns):
    X = np.random.default_rng(0).normal(size=(50, 6))
    lazy, sigma = da.from_array(X, chunks=(rows, 4)), "laplacian_fourier(bias=1)"
    found = rmt.feature_matrix(lazy, sigma, 333, 2, chunks=(rows, columns))
    assert_allclose(found, rmt.feature_matrix(X, sigma, 333, 2), atol=1e-9)
    for kernel in ("sign", "laplacian"):
        found = rmt.kernel_matrix(kernel, lazy)
        assert isinstance(found, da.Array)
        assert_allclose(found, rmt.kernel_matrix(kernel, X), atol=1e-13)


def test_no_weights_sit_in_the_graph():
    F = rmt.feature_matrix(da.ones((10**5, 1000), chunks=(4000, 1000)), "relu", 10**5, 0)
    assert len(pickle.dumps(F.dask)) < 10**6
    assert_allclose(F[-1, :3], np.maximum(rmt.random_weights(3, 1000, 0).sum(axis=1), 0))


def test_the_plan_reads_well_and_follows_the_memory():
    sweep = rmt.Sweep(teacher(), "relu", GAMMAS, [500, 200_000], 100, 2000, 0)
    plan = sweep.plan("1GiB")
    routes = [(r.work, r.n, r.route) for r in plan.routes]
    assert routes[1:] == [
        ("simulation", (500,), "dense"),
        ("simulation", (200_000,), "blockwise-wide"),
    ]
    assert (plan.cells, plan.cells_left) == (12, 12)
    assert 2000**2 * 8 < plan.peak_memory < 2**30
    assert "blockwise-wide" in str(plan) and "peak memory" in plan._repr_html_()


def test_work_that_cannot_fit_is_refused_at_once(tmp_path):
    sweep = rmt.Sweep(teacher(), "relu", 1, 10**5, 100, 10**5, method="dense")
    with pytest.raises(MemoryError, match=r"T=100000.* needs .* GiB .* 1.00 GiB.*method='auto'"):
        run(sweep, tmp_path / "s.zarr", memory_limit="1GiB")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="memory_limit='lots'"):
        sweep.plan("lots")


@pytest.mark.parametrize("limit", range(3500, 4600, 100))
def test_widths_that_fit_alone_are_never_refused_together(limit):
    def routes(widths):
        axes = teacher(outputs=10), "relu", np.logspace(0, 2, 25), widths, 100, 8000, 0
        return {r.route for r in rmt.Sweep(*axes, theory=False).plan(limit * 10**6).routes}

    assert routes([50_000, 60_000, 70_000, 80_000]) == routes(80_000)
