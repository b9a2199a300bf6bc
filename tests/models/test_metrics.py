"""A user's own metrics, and the norm of the coefficients, on every route."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import lazily, run
from routes import using
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import rmt_dask as rmt

DATA = rmt.datasets.teacher("tanh", outputs=2, test_size=300)
X, y, X_test, y_test = DATA.load(6, 200)
MAE = rmt.Metric("mae", lambda y, prediction: abs(y - prediction))


def mae(predictions):
    return np.abs(predictions - y_test).sum() / len(y_test)


@pytest.mark.parametrize(
    ("route", "n", "least"),
    [
        ("dense", 50, 0),
        ("blockwise-tall", 50, 0.01),
        ("blockwise-wide", 500, 0.01),
        ("blockwise-wide", 500, 1e-11),
        ("iterative", 50, 0.01),
    ],
)
def test_every_route_computes_them(route, n, least, client):
    F, F_test = (np.maximum(A @ rmt.random_weights(n, 6, 3).T, 0) for A in (X, X_test))
    fits = [Ridge(g * 200, fit_intercept=False, solver="svd").fit(F, y) for g in (least, 1)]
    options = {"metrics": [MAE], "variables": ["test_mae_empirical", "squared_norm_empirical"]}
    sweep = using(rmt.Sweep(DATA, "relu", [least, 1], n, 6, 200, 3, **options), route, tile=128)
    for results in (run(sweep, client=client).squeeze(), lazily(sweep).squeeze()):
        assert_allclose(results.test_mae_empirical, [mae(f.predict(F_test)) for f in fits], 1e-5)
        assert_allclose(results.squared_norm_empirical, [np.sum(f.coef_**2) for f in fits], 1e-5)


@pytest.mark.parametrize("route", ["dense", "iterative"])
@pytest.mark.parametrize("also", [[], ["dof"]])
def test_kernel_sweeps_compute_them(route, also):
    options = {"metrics": "mae", "variables": ["test_mae", "squared_norm", *also]}
    results = run(using(rmt.KernelSweep(DATA, "linear", 0.1, 6, 200, **options), route))
    fit = KernelRidge(0.1).fit(X, y)
    assert_allclose(results.test_mae, mae(fit.predict(X_test)), rtol=1e-5)
    assert_allclose(results.squared_norm, np.sum((X.T @ fit.dual_coef_) ** 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "n", "T", "gap"),
    [("dense", [60, 600], 200, 0.05), ("iterative", 600, 200, 0.05), ("sketch", 60, 900, 0.15)],
)
def test_the_predicted_norm_is_the_mean_over_networks(method, n, T, gap, digits):
    grid = digits, "relu", [0.003, 0.3], n, None, T
    found = run(rmt.Sweep(*grid, (), method=method, variables="squared_norm_theory"))
    drawn = run(rmt.Sweep(*grid, range(20), variables="squared_norm_empirical"))
    assert_allclose(found.squared_norm_theory, drawn.squared_norm_empirical.mean("seed"), rtol=gap)


def test_a_metric_sees_the_targets_own_values(rng):
    inputs, prices = rng.normal(size=(80, 3)), 100 + rng.normal(size=80)
    data = rmt.datasets.from_arrays(inputs, prices)
    seen = [rmt.Metric("truth", lambda y, _: y), rmt.Metric("guess", lambda _, guess: guess)]
    found = run(rmt.KernelSweep(data, "linear", 1e9, metrics=seen))
    assert_allclose(found.test_truth, data.raw().y_test.mean())
    assert_allclose(found.test_guess, data.raw().y.mean())
    hits = rmt.Metric("hits", lambda y, guess: y == np.sign(guess))
    found = run(rmt.KernelSweep(rmt.datasets.digits((3, 8)), "linear", 9, T=21, metrics=hits))
    assert_allclose(found.test_hits, 1 - found.misclassification)


def test_a_store_gains_it_and_refuses_another_of_that_name(tmp_path):
    axes = DATA, "relu", [0.01, 1], 50, 6, 200
    run(rmt.Sweep(*axes, variables="test_mse_empirical"), tmp_path)
    run(rmt.Sweep(*axes, theory=False, metrics=[MAE]), tmp_path)
    stored = xr.open_zarr(tmp_path).load()
    assert_allclose(stored.rmt.summary().test_mae_mean, stored.test_mae_empirical.mean("seed"))
    ax = stored.rmt.plot_errors(metric="test_mae", ax=Figure().add_subplot())
    assert ax.get_ylabel() == "test mae"
    huber = rmt.Metric("mae", lambda y, prediction: abs(y - prediction).clip(max=5))
    with pytest.raises(rmt.StoreError, match="metric mae gives other values"):
        run(rmt.Sweep(*axes, metrics=[huber]), tmp_path)


@pytest.mark.parametrize(("first", "second"), [(1, 1.01), (0.2, 0.25), (1e5, 1.1e5)])
def test_a_store_notices_another_threshold(first, second, tmp_path):
    def sweep(limit):
        metric = rmt.Metric("mse2", lambda y, prediction: abs(y - prediction) > limit)
        return rmt.Sweep(DATA, "relu", 1, 5, 6, 20, 0, metrics=metric, variables="dof")

    assert "test_mse2_mean" in run(sweep(first), tmp_path).rmt.summary()
    with pytest.raises(rmt.StoreError, match="metric mse2"):
        run(sweep(second), tmp_path)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (lambda: rmt.Metric("mse", max), "built-in"),
        (lambda: rmt.Metric("a/b", max), "letters"),
        (lambda: [MAE, rmt.Metric("MAE", np.subtract)], "two different"),
        (lambda: [np.subtract], "not an rmt.Metric"),
        (lambda: rmt.Metric("mean", lambda y, guess: np.mean(y - guess)), "not their mean"),
    ],
)
def test_a_bad_metric_is_refused_before_any_work(metrics, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(rmt.Sweep(DATA, "relu", 1, 5, 6, 20, metrics=metrics()), tmp_path / "s.zarr")
    assert not (tmp_path / "s.zarr").exists()
