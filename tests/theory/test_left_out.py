"""Leave-one-out errors tell the error on new rows, whatever the rows have in common."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import run
from sklearn.kernel_ridge import KernelRidge

import rmt_dask as rmt

D = rmt.datasets


def refitted(X, y, kernel, ridge, groups):
    """Fit without each group in turn, centring and scaling the other rows afresh."""
    squares = np.empty(len(y))
    for group in np.unique(groups):
        out = groups == group
        Z = X - X[~out].mean(axis=0)
        K = rmt.kernel_matrix(kernel, Z / np.sqrt(Z[~out].var(axis=0).sum()))
        model = KernelRidge(alpha=ridge, kernel="precomputed")
        model.fit(K[~out][:, ~out], y[~out] - y[~out].mean())
        squares[out] = (model.predict(K[out][:, ~out]) + y[~out].mean() - y[out]) ** 2
    return squares.mean()


@pytest.fixture
def cosine(rng):
    """ReLU without a bias cannot fit the constant that this target needs once it is centred."""
    X = rng.standard_normal((1300, 5))
    y = 3 * np.cos(X[:, 0]) + 0.1 * rng.standard_normal(1300)
    return D.from_arrays(X, y, test_size=1000, preprocess="center")


def test_the_error_is_that_of_a_model_without_an_intercept(cosine):
    X, y, *_ = cosine.raw(T=150)
    real = refitted(X, y, "relu", 0.75, np.arange(150))
    assert_allclose(run(rmt.KernelSweep(cosine, "relu", 0.75, T=150)).loo_mse, real, rtol=0.02)
    wide = rmt.Sweep(cosine, "relu", ridge=0.75, n=10**9, T=150, seed=())
    assert_allclose(run(wide).loo_mse_theory, real, rtol=0.02)


def test_the_theory_and_its_sketch_leave_out_as_a_network_errs(cosine):
    results = run(rmt.Sweep(cosine, "relu", 1, 400))
    # 300 rows measure an MSE to about 10%.
    assert_allclose(results.loo_mse_theory, results.test_mse_empirical.mean(), rtol=0.2)
    sketch = rmt.Sweep(cosine, "relu", 1, 100, seed=(), method="sketch")
    exact = rmt.Sweep(cosine, "relu", 1, 100, seed=())
    assert_allclose(run(sketch).loo_mse_theory, run(exact).loo_mse_theory, rtol=0.03)


def test_the_centring_is_no_variable_of_its_own(cosine):
    with pytest.raises(ValueError, match="'loo_mse_centring', which is not a result"):
        rmt.Sweep(cosine, "relu", 1, 400, variables="loo_mse_centring")


@pytest.fixture
def twice(rng):
    """Noise, with each training row twice and fresh test rows."""
    X, y = rng.standard_normal((700, 10)), rng.standard_normal(700)
    return np.repeat(X[:200], 2, axis=0), np.repeat(y[:200], 2), X[200:], y[200:]


@pytest.mark.parametrize("container", [np.asarray, lambda X: da.from_array(X, chunks=(90, -1))])
@pytest.mark.slow
def test_the_copies_of_a_row_are_left_out_together(twice, container):
    X, y, X_test, y_test = twice
    data = D.from_arrays(container(X), y, X_test, y_test, preprocess="center")
    sweep = rmt.KernelSweep(data, "gaussian(length=0.3)", 1e-4)
    real = refitted(X, y, "gaussian(length=0.3)", 1e-4, np.arange(400) // 2)
    assert real > 0.8
    assert_allclose(run(sweep).loo_mse, real, rtol=0.02)
    assert_allclose(sweep.to_dataset().loo_mse, real, rtol=0.02)


def test_copies_count_as_groups_in_the_theory_and_in_forecasts(twice):
    found, told = D.from_arrays(*twice), D.from_arrays(*twice, groups=np.arange(400) // 2)
    for name, make in {
        "loo_mse_theory": lambda data: rmt.Sweep(data, "relu", 0.01, 800, seed=()),
        "test_mse_forecast": lambda data: rmt.ForecastSweep(data, "relu", 0.01, 3200, T=800),
    }.items():
        assert run(make(found))[name].item() > 1
        assert_allclose(run(make(found))[name], run(make(told))[name], rtol=0.02)


def test_copies_are_found_in_a_precomputed_kernel(twice):
    X, y, X_test, y_test = twice
    K = rmt.kernel_matrix("gaussian", np.vstack([X, X_test[:50]]))
    data = D.from_kernel(K, np.r_[y, y_test[:50]], test_size=50, data_seed=None)
    assert run(rmt.KernelSweep(data, "precomputed", 1e-4)).loo_mse.item() > 0.8


def test_a_sketch_leaves_out_no_single_rows_among_copies(twice):
    results = run(rmt.Sweep(D.from_arrays(*twice), "relu", 0.1, 20, seed=(), method="sketch"))
    assert results.loo_mse_theory.isnull().all() and results.test_mse_theory.notnull().all()
    assert "loo_mse_theory" in results.attrs["left_missing"]


def test_rows_with_an_order_have_no_leave_one_out_error(rng):
    X = rng.standard_normal((80, 3)).cumsum(axis=0)
    data = D.from_arrays(X, X.sum(axis=1), order=np.arange(80))
    for results in (run(rmt.Sweep(data, "relu", 1, 20)), run(rmt.KernelSweep(data, "relu", 1))):
        assert not [name for name in results if name.startswith("loo")]
        assert "neighbours in time" in results.attrs["left_missing"]
    with pytest.raises(ValueError, match="neighbours in time"):
        rmt.Sweep(data, "relu", 1, 20, variables=iter(["dof", "loo_mse_theory"]))
    with pytest.raises(ValueError, match="order="):
        rmt.ForecastSweep(data, "relu", 1, 20)
