from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import mse, paper_theory, run, unprocessed

import rmt_dask as rmt


def test_published_curves(published):
    curves = pd.read_csv(Path(__file__).parents[1] / "data" / "published-curves.csv")
    gammas = 10.0**curves.log10_gamma
    sweep = rmt.Sweep(published, ["linear", "erf", "relu"], gammas, curves.n, T=1024, seed=())
    results = sweep.run(progress=False).squeeze()  # a warning of doubt would fail the test
    assert len(curves) == 125
    for row, gamma in zip(curves.itertuples(), gammas, strict=True):
        cell = results.sel(sigma=row.sigma, n=row.n, gamma=gamma)
        assert_allclose(cell.train_mse_theory, row.train_mse, rtol=5e-4)
        assert_allclose(cell.test_mse_theory, row.test_mse, rtol=5e-4)


@pytest.mark.slow
def test_forty_seeds_follow_the_theory(published):
    gammas = np.logspace(-4, 2, 7)
    sweep = rmt.Sweep(published, ["linear", "erf", "relu"], gammas, 512, T=1024, seed=range(40))
    mean = run(sweep).mean("seed")
    assert_allclose(mean.train_mse_empirical, mean.train_mse_theory, rtol=0.05)
    assert_allclose(mean.test_mse_empirical, mean.test_mse_theory, rtol=0.05)


@settings(max_examples=40)
@given(
    sigma=st.sampled_from(["linear", "relu", "erf", "cos", "sin", "abs", "sign", "step"]),
    gamma=st.floats(-4, 2).map(lambda exponent: 10**exponent),
    n=st.integers(1, 90),
    p=st.integers(3, 50),
    T=st.integers(2, 40),
    outputs=st.integers(1, 3),
)
def test_matches_the_papers_dense_formulas(sigma, gamma, n, p, T, outputs):
    data = rmt.datasets.teacher("tanh", outputs=outputs, test_size=15)
    results = run(rmt.Sweep(data, sigma, gamma, n, p, T, seed=()))
    for name, value in paper_theory(data.load(p, T), sigma, gamma, n).items():
        assert_allclose(results[name].item(), value, rtol=1e-8, err_msg=name)


def test_a_large_surface_equals_its_cells_computed_alone(digits):
    gammas, widths = np.r_[0, np.logspace(-9, 2, 60)], np.arange(10, 310, 10)
    surface = run(rmt.Sweep(digits, "relu", gammas, widths, T=100, seed=()))
    few = run(rmt.Sweep(digits, "relu", gammas[::15], [10, 90, 100, 110, 300], T=100, seed=()))
    for name in few.data_vars:
        assert_allclose(surface.sel(gamma=few.gamma, n=few.n)[name], few[name], 1e-9, err_msg=name)


def test_zero_ridge_is_the_limit_and_peaks_at_the_rank(digits):
    results = run(rmt.Sweep(digits, "relu", [0, 1e-13], [50, 100, 200], T=100, seed=())).squeeze()
    zero, tiny = results.isel(gamma=0), results.isel(gamma=1)
    for name in ("test_mse_theory", "loo_mse_theory", "misclassification_theory", "dof"):
        assert_allclose(zero[name].sel(n=[50, 200]), tiny[name].sel(n=[50, 200]), rtol=1e-7)
    assert_allclose(zero.train_mse_theory, tiny.train_mse_theory, rtol=1e-7, atol=1e-5)
    assert_allclose(zero.delta, [np.inf, np.inf, 1])
    assert_allclose(zero.dof, [50, 100, 100])
    assert zero.test_mse_theory.sel(n=100) == np.inf
    assert 1e3 < tiny.test_mse_theory.sel(n=100) < np.inf
    assert (zero.theory_status == 1).all()


def test_linear_features_wider_than_p_give_least_squares():
    data = rmt.datasets.teacher("tanh", test_size=30)
    X, y, X_test, y_test = data.load(10, 60)
    beta = np.linalg.lstsq(X, y)[0]
    results = run(rmt.Sweep(data, "linear", [0, 1e-22, 1e-16], [10, 25, 80], 10, 60, seed=[0, 1]))
    for kind in ("theory", "empirical"):
        assert_allclose(results[f"train_mse_{kind}"], mse(X @ beta, y), rtol=1e-6)
        assert_allclose(results[f"test_mse_{kind}"], mse(X_test @ beta, y_test), rtol=1e-5)


@pytest.mark.parametrize("sigma", ["sign", "step", "relu"])
def test_duplicate_opposite_and_zero_samples(sigma, rng):
    X = rng.normal(size=(120, 30)) / 30**0.5
    X[:, 3] = 0.1
    y = np.sign(X[:, 0])
    X[1:10], y[1:10] = X[11:20], -y[11:20]
    X[20], X[21], X[100], X[101] = -X[22], 0, X[11], 0
    data = unprocessed(X[:80], y[:80], X[80:], y[80:])
    mean = run(rmt.Sweep(data, sigma, 1e-6, 400, seed=range(40))).mean("seed")
    assert_allclose(mean.train_mse_empirical, mean.train_mse_theory, rtol=1e-3)
    assert_allclose(mean.test_mse_empirical, mean.test_mse_theory, rtol=0.05)


@pytest.mark.parametrize("sigma", ["cos", "sin"])
def test_samples_of_norm_forty_do_not_overflow(sigma, rng):
    X = rng.normal(size=(5, 100))
    X *= 40 / np.linalg.norm(X, axis=1, keepdims=True)
    assert_allclose(rmt.kernel_matrix(sigma, X), np.eye(5) / 2, atol=1e-11)


def test_all_zero_features_predict_zero():
    data = unprocessed(np.zeros((6, 2)), np.arange(6.0), np.zeros((3, 2)), np.arange(3.0))
    results = run(rmt.Sweep(data, "relu", [0, 1], 4, seed=0))
    for name in ("test_mse_theory", "test_mse_empirical"):
        assert_allclose(results[name], 5 / 3)
    assert_allclose(results.train_mse_theory, 55 / 6)
