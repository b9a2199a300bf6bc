"""Single precision is the same network, rounded, and gives way to double where it is too coarse."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import ridge_errors, run, unprocessed
from routes import using

import rmt_dask as rmt
from rmt_dask.datasets import teacher

ROUTES = [("dense", 60), ("dense", 700), ("blockwise-tall", 60), ("blockwise-wide", 700)]
NAMES = ["train_mse_empirical", "test_mse_empirical"]


def simulated(route, data, sigma, gamma, n, precision, p=None, T=None):
    sweep = rmt.Sweep(data, sigma, gamma, n, p, T, 1, variables=NAMES, precision=precision)
    found = run(using(sweep, route, tile=128))
    assert (found.empirical_status == 1).all()
    return np.stack([found[name].values.ravel() for name in NAMES])


@pytest.mark.parametrize(("route", "n"), ROUTES)
@pytest.mark.parametrize("sigma", ["relu", "gelu"])
def test_it_is_the_same_network_rounded(route, n, sigma):
    data, gammas = teacher(test_size=100), [0.1, 10]
    found = simulated(route, data, sigma, gammas, n, "single", 20, 300)
    exact = np.transpose([ridge_errors(data.load(20, 300), sigma, g, n, 1) for g in gammas])
    assert_allclose(found, exact, rtol=1e-4)
    assert np.abs(found / exact - 1).max() > 1e-11, "this was computed in double"


@pytest.mark.parametrize(("route", "n"), ROUTES)
def test_too_small_a_ridge_is_computed_in_double(route, n):
    data, gammas = teacher(test_size=100), [0, 1e-9, 1e-6, 1]
    found = simulated(route, data, "erf", gammas, n, "single", 3, 300)
    exact = simulated(route, data, "erf", gammas, n, "double", 3, 300)
    assert_allclose(found[:, :2], exact[:, :2], rtol=1e-6, atol=1e-15)
    assert_allclose(found, exact, rtol=1e-3, atol=1e-15)


@pytest.mark.parametrize(("route", "n"), ROUTES)
@pytest.mark.parametrize(
    ("sigma", "size", "target"),
    [
        ("relu", 1e30, 1),
        ("relu", 1e-30, 1),
        ("quadratic", 1e11, 1),
        ("relu", 1, 1e45),
        ("relu", 1, 1e-45),
        ("cos", 1e6, 1),
        ("cos(bias=1e6)", 1, 1),
        ("fourier(length=1e-6)", 1, 1),
    ],
)
def test_numbers_beyond_float32_keep_their_errors(route, n, sigma, size, target, rng):
    X = rng.normal(size=(260, 8))
    y = target * (np.sin(X[:, 0]) + 0.1 * rng.normal(size=260))
    data = unprocessed(size * X[:200], y[:200], size * X[200:], y[200:])
    gamma = 0.1 * size ** {"relu": 2, "quadratic": 4}.get(sigma, 0)
    single, double = (simulated(route, data, sigma, gamma, n, x) for x in ("single", "double"))
    assert_allclose(single, double, rtol=1e-3)


@pytest.mark.parametrize(("route", "n"), ROUTES)
def test_errors_near_zero_are_not_rounding(route, n, rng):
    X = rng.normal(size=(260, 8))
    data = unprocessed(X[:200], X[:200, 0], X[200:], X[200:, 0])
    gammas = np.logspace(-7, 0, 8)
    single, double = (simulated(route, data, "linear", gammas, n, x) for x in ("single", "double"))
    assert_allclose(single, double, rtol=1e-3, atol=1e-13)


@pytest.mark.parametrize(("T", "n"), [(20, 40), (60, 1000), (200, 300)])
def test_ridges_just_above_the_floor_keep_three_digits(T, n):
    axes = teacher("tanh"), ["cos", "sigmoid"], np.logspace(-6, -1, 26), n, 3, T, range(3)
    single, double = (
        run(rmt.Sweep(*axes, variables=NAMES[1], precision=x)) for x in ("single", "double")
    )
    assert_allclose(single.test_mse_empirical, double.test_mse_empirical, rtol=1e-3)


def test_the_store_records_the_choice_and_does_not_mix(tmp_path):
    def sweep(**options):
        return rmt.Sweep(teacher(), "relu", 1, 10, 5, 50, 0, **options)

    single = run(sweep(precision="single"), tmp_path / "s.zarr")
    double = run(sweep(), tmp_path / "d.zarr")
    assert (single.attrs["precision"], double.attrs["precision"]) == ("single", "double")
    xr.testing.assert_equal(single.test_mse_theory, double.test_mse_theory)
    for options, store in (({}, "s.zarr"), ({"precision": "single"}, "d.zarr")):
        with pytest.raises(ValueError, match="precision"):
            run(sweep(**options), tmp_path / store)
    with pytest.raises(ValueError, match="sets itself"):
        run(sweep(precision="single"), attrs={"precision": "mine"})
    with pytest.raises(ValueError, match="precision='half'"):
        sweep(precision="half")
