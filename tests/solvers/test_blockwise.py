import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import Counted, lazily, run
from routes import fits, using

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, teacher
from rmt_dask.solvers.blockwise.common import BlockwiseSimulation

GAMMAS = [1e-6, 1e-3, 1]
SIZES = {
    "blockwise-wide": {"n": [2001, 3333, 5000], "p": 20, "T": 131},
    "blockwise-tall": {"n": [7, 33, 60], "p": 20, "T": [5003, 7001]},
}
both_routes = pytest.mark.parametrize("route", SIZES)


def close(a, b):
    xr.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-16)


@pytest.mark.parametrize("tile", [128, 1024])
@both_routes
@pytest.mark.parametrize(
    "data",
    [
        teacher("tanh", outputs=2, test_size=1501),
        rmt.datasets.gaussian_mixture(covariances=[1, 2, 4], preprocess="standardize"),
    ],
)
def test_blocks_agree_with_memory(data, route, tile):
    sweep = rmt.Sweep(data, "relu(bias=0.3)", GAMMAS, seed=1, theory=False, **SIZES[route])
    close(run(using(sweep, route, tile=tile)), run(using(sweep, "dense")))


@both_routes
@pytest.mark.slow
def test_blocks_agree_on_a_cluster_and_lazily(route, client):
    sweep = rmt.Sweep(
        teacher(test_size=300), "fourier", GAMMAS, seed=1, theory=False, **SIZES[route]
    )
    expected, blockwise = run(using(sweep, "dense")), using(sweep, route, tile=512)
    close(run(blockwise, client=client), expected)
    for scheduler in ("threads", client):
        close(lazily(blockwise, scheduler=scheduler), expected)


@both_routes
@pytest.mark.parametrize("fallback", ["dense", "qr"])
@pytest.mark.slow
def test_rank_deficient_features_without_a_ridge(route, fallback, monkeypatch):
    data = teacher(test_size=50)
    sweep = rmt.Sweep(data, "linear", [0, 1e-13, 1], seed=0, theory=False, **SIZES[route])
    expected, original = run(using(sweep, "dense")), BlockwiseSimulation.fallbacks
    monkeypatch.setattr(
        BlockwiseSimulation,
        "fallbacks",
        lambda self: tuple(s for s in original(self) if s.in_memory == (fallback == "dense")),
    )
    close(run(using(sweep, route, tile=512)), expected)


def test_without_room_for_a_fallback_only_the_small_ridges_fail():
    sweep = rmt.Sweep(teacher(test_size=50), "linear", [0, 1], 3000, 20, 600, 0, theory=False)
    sweep = using(sweep, "blockwise-wide")
    least = next(m for m in range(10**7, 10**8, 10**6) if fits(sweep, m))
    with pytest.raises(rmt.SweepError, match="gamma is too small for the Gram") as caught:
        run(sweep, memory_limit=least)
    assert caught.value.results.empirical_status.values.ravel().tolist() == [2, 1]


def test_widths_of_a_stage_and_all_sample_counts_share_their_blocks():
    def features(route):
        counted = Counted()
        sweep = rmt.Sweep(
            teacher(test_size=10), counted.activation, 1, seed=0, theory=False, **SIZES[route]
        )
        run(using(sweep, route, tile=512))
        return sum(rows * n for rows, n in counted.shapes)

    assert features("blockwise-tall") == (7001 + 2 * 10) * (7 + 60)
    assert features("blockwise-wide") == 131 * 5000 + (131 + 10) * (2001 + 5000)


def test_a_long_reduction_goes_in_portions(monkeypatch):
    sweep = rmt.Sweep(teacher(test_size=10), "relu", 1, 9, 5, 3000, 0, theory=False)
    monkeypatch.setattr("rmt_dask.execution.executor._PORTION", 3)
    close(run(using(sweep, "blockwise-tall", tile=128)), run(sweep))


@pytest.mark.parametrize("preprocess", ["standardize", "separate", "none"])
@pytest.mark.parametrize("reduce", ["random", "pca"])
def test_dask_data_agree_with_numpy_data(preprocess, reduce, rng):
    X = rng.normal(1, np.linspace(0.1, 1, 12), (9000, 12))
    y, options = np.sign(X[:, 9] - 1), {"preprocess": preprocess, "reduce": reduce}
    lazy, plain = (
        rmt.Sweep(from_arrays(A, y, **options), "erf", 0.01, 30, 7, 6001, 0, theory=False)
        for A in (da.from_array(X, chunks=(613, 5)), X)
    )
    close(run(using(lazy, "blockwise-tall", "blockwise", tile=1024)), run(plain))


@pytest.mark.slow
def test_zarr_data_reach_a_cluster_in_blocks(tmp_path, rng, client, monkeypatch):
    X, y = rng.normal(size=(6000, 9)), rng.normal(size=6000)
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(500, 9))
    sweep, plain = (
        rmt.Sweep(from_arrays(A, y), "relu", 0.1, 40, T=[50, 4000], seed=0, theory=False)
        for A in (da.from_zarr(stored), X)
    )
    expected = run(plain)
    close(lazily(sweep, scheduler=client), expected)
    for resident in (0.2, 0):  # as a small data set, and as one that no cluster could hold
        monkeypatch.setattr("rmt_dask.execution.resources._RESIDENT", resident)
        close(run(sweep, client=client), expected)
        close(run(using(sweep, "blockwise-tall", tile=512), client=client), expected)


def test_nan_in_dask_data_is_refused_before_any_work(tmp_path):
    X = np.eye(20)
    X[13, 2] = np.nan
    sweep = rmt.Sweep(from_arrays(da.from_array(X, chunks=5), range(20)), "relu", 1, 5)
    with pytest.raises(ValueError, match="X has NaN at row 13, column 2"):
        run(sweep, tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


@settings(max_examples=20)
@given(rows=st.integers(5, 60), columns=st.integers(40, 400))
@pytest.mark.slow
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
