import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import mse, run
from scipy import stats

import rmt_dask as rmt


@pytest.fixture(scope="module")
def results(digits):
    return run(rmt.Sweep(digits, ["relu", "erf"], [1e-4, 0.01, 1], [3, 30, 200], T=[40, 100]))


def test_summary_counts_what_is_there(results):
    holed = results.copy()
    holed["test_mse_empirical"] = results.test_mse_empirical.where(results.seed < results.n // 10)
    summary = holed.rmt.summary()
    assert (summary.test_mse_count == xr.DataArray([0, 3, 5], dims="n")).all()
    assert summary.test_mse_mean.sel(n=3).isnull().all()
    some, cell = results.test_mse_empirical.sel(n=30)[..., :3], summary.sel(n=30)
    assert_allclose(cell.test_mse_stderr, stats.sem(some, axis=-1))
    assert_allclose(cell.test_mse_gap, some.mean("seed") / results.test_mse_theory.sel(n=30) - 1)
    single = results.sel(seed=0, sigma="erf").rmt.summary()
    assert (single.test_mse_count == 1).all() and single.test_mse_stderr.isnull().all()


@pytest.mark.filterwarnings("ignore:.* a better rival", "ignore:.* on the edge")
def test_best_skips_missing_cells(results):
    best = results.rmt.best(over=["gamma", "sigma"])
    assert_allclose(best.test_mse, results.test_mse.min(["gamma", "sigma"]))
    holed = results.assign(test_mse=results.test_mse.where(results.n > 3))
    best = holed.rmt.best()
    assert best.gamma.sel(n=3).isnull().all() and (best.theory_status.sel(n=3) == 0).all()
    assert_allclose(best.gamma.sel(n=30), results.test_mse.sel(n=30).idxmin("gamma"))
    assert holed.rmt.best("sigma").sigma.sel(n=3).isnull().all()


def test_nearest_is_logarithmic(results):
    cell = results.rmt.nearest(gamma=0.2, n=[10, 90], sigma="erf")
    assert (cell.gamma, cell.n.values.tolist(), cell.sigma) == (1, [30, 200], "erf")


def test_an_ensemble_matches_averaged_networks(digits):
    X, y, X_test, y_test = digits.load(T=300)
    models = [
        rmt.RandomFeatureRegressor("relu", n=150, gamma=0.01, seed=s, fit_intercept=False)
        for s in range(24)
    ]
    predictions = np.reshape([m.fit(X, y).predict(X_test) for m in models], (6, 4, *y_test.shape))
    theory = run(rmt.Sweep(digits, "relu", 0.01, 150, T=300, seed=())).rmt.ensemble([1, 4])
    assert_allclose(theory.sel(k=4), np.mean([mse(p.mean(0), y_test) for p in predictions]), 0.03)


@pytest.mark.filterwarnings("ignore:.* on the edge")
def test_best_says_when_it_rests_on_doubtful_theory(results):
    with pytest.warns(rmt.TheoryWarning, match="best cells"):
        results.sel(n=3, gamma=[1e-4]).rmt.best(by="test_mse_theory")
