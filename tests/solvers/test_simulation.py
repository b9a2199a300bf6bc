import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import FUNCTIONS, ridge_errors, run
from routes import using

import rmt_dask as rmt
from rmt_dask.linalg import routines, shifted
from rmt_dask.readouts import ridge


def check(data, sigma, gammas, widths, p, T, rtol=1e-7, **options):
    results = run(rmt.Sweep(data, sigma, gammas, widths, p, T, seed=3, theory=False), **options)
    arrays = data.load(p, T)
    for gamma in results.gamma.values:
        for n in results.n.values:
            cell = results.sel(gamma=gamma, n=n)
            found = cell.train_mse_empirical.item(), cell.test_mse_empirical.item()
            assert_allclose(found, ridge_errors(arrays, sigma, gamma, n, 3), rtol, atol=1e-18)


@pytest.mark.parametrize(
    ("route", "gammas", "widths"),
    [
        ((shifted, "reduced"), np.logspace(-6, 2, 9), [100]),
        ((shifted, "reduced"), np.logspace(-6, 2, 9), [260, 500]),
        ((routines, "cholesky"), [1e-6], [100]),
        ((routines, "cholesky"), [1e-6], [900]),
        ((ridge, "nested_path"), [1e-6, 0.1], range(20, 420, 20)),
        ((ridge, "solve_svd"), [0, 1e-6], [150, 300]),
    ],
)
def test_every_route_matches_scikit_learn(route, gammas, widths, digits, monkeypatch):
    original, calls = getattr(*route), []
    monkeypatch.setattr(*route, lambda *x, **named: calls.append(1) or original(*x, **named))
    for sigma in ("relu", "linear"):
        check(digits, sigma, gammas, widths, 64, 200)
    assert calls


@settings(max_examples=40)
@given(
    sigma=st.sampled_from(sorted(FUNCTIONS)),
    exponents=st.lists(st.integers(-6, 2), min_size=1, max_size=7),
    widths=st.lists(st.integers(1, 70), min_size=1, max_size=5),
    T=st.integers(1, 50),
    outputs=st.integers(1, 3),
)
def test_any_small_grid_matches_scikit_learn(sigma, exponents, widths, T, outputs):
    data = rmt.datasets.teacher(outputs=outputs, test_size=9)
    check(data, sigma, 10.0 ** np.array(exponents), widths, 12, T)


def test_no_ridge_is_least_squares():
    check(rmt.datasets.teacher(test_size=9), "relu", [0, 1e-15], 8, 5, 20, rtol=1e-10)


@pytest.mark.parametrize(("T", "n"), [(19, 20), (20, 20), (21, 20), (3, 20)])
def test_around_the_interpolation_peak(T, n):
    check(rmt.datasets.teacher(outputs=5, test_size=9), "erf", [0, 1e-6, 1], n, 30, T)


def test_an_ill_conditioned_fit_keeps_its_accuracy():
    """At p = 2 the features' condition number is far beyond what a Gram matrix can carry."""
    check(rmt.datasets.teacher("sin", test_size=9), "erf", [1e-13], 60, 2, 100, rtol=1e-6)


def test_weights_are_nested_and_never_change():
    W = rmt.random_weights(200, 30, seed=7)
    assert (rmt.random_weights(20, 9, seed=7) == W[:20, :9]).all()
    assert_allclose(W[[0, 199], [0, 29]], [0.6939050823735511, -0.23678758708699263], rtol=1e-14)
    X, y, X_test, _ = rmt.datasets.teacher().load(3, 2)
    assert_allclose(
        [X[1, 2], y[0], X_test[0, 0]],
        [0.09950459530372806, -0.10868737309755447, 0.6567191269256736],
        rtol=1e-13,
    )


@pytest.mark.parametrize("preprocess", ["none", "center"])
def test_the_constant_model_takes_its_moments_from_a_tall_pass(preprocess):
    data = rmt.datasets.teacher("relu", outputs=2, test_size=50, preprocess=preprocess)
    sweep = rmt.Sweep(data, "relu", 1, 5, 4, [300, 700], 0, theory=False)
    found = run(using(sweep, "blockwise-tall", "blockwise", tile=128)).test_mse_constant
    for T in (300, 700):
        _, y, _, y_test = data.load(4, T)
        assert_allclose(found.sel(T=T), np.sum((y_test - y.mean(axis=0)) ** 2) / 50)
