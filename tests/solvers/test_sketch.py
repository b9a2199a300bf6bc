"""The theory from a sketch: against one simulation, the dense theory and repeated sketches."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import FUNCTIONS, lazily, mse, run, unprocessed
from routes import using
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import rmt_dask as rmt
from rmt_dask.cli.results import describe
from rmt_dask.datasets import teacher
from rmt_dask.models.weights import GAUSSIAN, Network

GAMMAS = [1e-3, 0.1, 3.0]


def sketched(data, sigma, gamma, n, p=None, T=None, *, draw=0, **options):
    settings = {"method": "sketch", "iterative": rmt.IterativeOptions(seed=draw)}
    return rmt.Sweep(data, sigma, gamma, n, p, T, (), **settings, **options)


def rms(found, exact):
    return float(np.sqrt(((found / exact - 1) ** 2).mean()))


@pytest.mark.parametrize(("T", "centred"), [(70, True), (70, False), (25, True)])
def test_a_sketch_as_wide_as_the_network_is_one_simulation(T, centred, rng):
    X, X_test = rng.normal(size=(2, T, 6))
    Y, Y_test = (np.sin(A[:, :2]) + 0.5 + 0.1 * rng.normal(size=(T, 2)) for A in (X, X_test))
    options = {"preprocess": "standardize" if centred else "none", "data_seed": None}
    data = rmt.datasets.from_arrays(X, Y, X_test, Y_test, **options)
    found = run(sketched(data, "relu", GAMMAS, 30, draw=3, sketch_width=30)).squeeze()
    X, Y, X_test, Y_test = data.load()
    W = Network(3, GAUSSIAN, 2).weights(slice(0, 30), 6)
    F, F_test = (FUNCTIONS["relu"](A @ W.T) for A in (X, X_test))
    for gamma in GAMMAS:
        cell, model = found.sel(gamma=gamma), Ridge(gamma * T, fit_intercept=False).fit(F, Y)
        assert_allclose(cell.train_mse_theory, mse(model.predict(F), Y), rtol=1e-8)
        assert_allclose(cell.test_mse_theory, mse(model.predict(F_test), Y_test), rtol=1e-8)
        missed = Y - cross_val_predict(Ridge(gamma * T, fit_intercept=centred), F, Y, cv=T)
        if centred:  # the network has no intercept, and leaves this much of a constant target
            constant = 1 - cross_val_predict(model, F, np.ones(T), cv=T)
            missed += np.outer(constant, Ridge(gamma * T).fit(F, Y).intercept_)
        assert_allclose(cell.loo_mse_theory, mse(missed, 0 * Y), rtol=1e-4)


@pytest.mark.parametrize("classes", [(3, 8), None])
@pytest.mark.slow
def test_the_mean_of_sketches_is_the_dense_theory(classes):
    data = rmt.datasets.digits(classes, test_size=100)
    axes = "erf", GAMMAS, [12, 40], None, 240 if classes else 900
    exact = run(rmt.Sweep(data, *axes, seed=()))
    runs = xr.concat([run(sketched(data, *axes, draw=k)) for k in range(12)], "draw")
    assert (runs.theory_status == 3).all() and runs.test_mse_correction.isnull().all()
    assert (
        "width 160" in runs.attrs["sketch_settings"] and "correction" in runs.attrs["left_missing"]
    )
    assert_allclose(runs.test_mse_theory, runs.test_bias_theory + runs.test_variance_theory)
    for name, values in exact.items():
        if (
            not name.endswith(("_status", "_correction", "_stderr"))
            and "derived" not in values.attrs
        ):
            bound = 0.15 if name in ("dispersion", "misclassification_theory") else 0.05
            assert rms(runs[name].mean("draw"), exact[name]) < bound, name


@pytest.mark.parametrize(("sigma", "width"), [("relu", 256), ("cos", 256), ("relu", 72)])
@pytest.mark.slow
def test_the_standard_error_is_the_spread_of_repeated_sketches(sigma, width):
    def one(draw):
        names = ["test_mse_theory", "test_mse_theory_stderr"]
        axes = sigma, [0, 0.01, 1], [8, 32, 64], 10, 1500
        options = {"draw": draw, "variables": names, "sketch_width": width}
        return run(sketched(teacher(test_size=300), *axes, **options))

    runs = xr.concat([one(draw) for draw in range(24)], "draw")
    ratio = runs.test_mse_theory_stderr.mean("draw") / runs.test_mse_theory.std("draw", ddof=1)
    assert ratio.min() > 0.5 and ratio.max() < 2


def test_a_cell_does_not_depend_on_blocks_on_the_grid_or_on_laziness():
    data, gammas = rmt.datasets.digits(test_size=150), np.logspace(-2, 0, 150)
    whole = run(sketched(data, "relu", gammas, [10, 20], T=400))
    some = sketched(data, "relu", gammas[[7, 90]], 10, T=400, sketch_width=80)
    for found in (run(using(some, "sketch", tile=64)), lazily(some)):
        xr.testing.assert_allclose(found, whole.sel(gamma=found.gamma, n=found.n), rtol=1e-7)


def test_nested_sample_sizes_share_a_pass_and_keep_their_values(rng):
    X, y = rng.normal(size=(700, 5)), rng.normal(size=700)
    data = unprocessed(X[:600], y[:600], X[600:], y[600:])
    both = run(sketched(data, "relu", GAMMAS, 10, T=[300, 600]))
    for T in (300, 600):
        xr.testing.assert_allclose(both.sel(T=[T]), run(sketched(data, "relu", GAMMAS, 10, T=T)))


def test_features_of_low_rank_without_a_ridge_are_least_squares():
    axes = "linear", 0, [8, 30], 8, 300
    found, exact = run(sketched(teacher(), *axes)), run(rmt.Sweep(teacher(), *axes, seed=()))
    for name in ("train_mse_theory", "test_mse_theory", "loo_mse_theory", "dof", "effective_ridge"):
        assert_allclose(found[name], exact[name], rtol=1e-6, atol=1e-12)
    assert found.test_mse_theory_stderr.max() < 1e-6


def test_cells_that_the_sketch_interpolates_go_to_the_dense_theory():
    axes = "relu", [0, 1], [40, 60], 8, 40
    found, exact = run(sketched(teacher(), *axes)), run(rmt.Sweep(teacher(), *axes, seed=()))
    assert found.theory_status.squeeze().values.tolist() == [[1, 1], [3, 3]]
    xr.testing.assert_allclose(found.sel(gamma=0), exact.sel(gamma=0))
    alone = run(sketched(teacher(), *axes, variables="test_mse_theory")).test_mse_theory
    assert np.isinf(alone.sel(gamma=0, n=40)) and np.isfinite(alone.sel(gamma=0, n=60))


def test_overflow_fails_its_cells(rng):
    X, y = 1e100 * rng.normal(size=(60, 3)), rng.normal(size=60)
    with pytest.raises(rmt.SweepError, match="overflow") as caught:
        run(sketched(unprocessed(X, y, X, y), "quadratic", 1, 4))
    assert caught.value.results.test_mse_theory.isnull().all()


def test_simulations_stay_exact_and_a_store_keeps_its_sketch(tmp_path):
    def sweep(**options):
        return rmt.Sweep(teacher(), "relu", 1, 10, 5, 300, 0, **options)

    first = run(sweep(method="sketch"), tmp_path / "s.zarr")
    assert (first.empirical_status.item(), first.theory_status.item()) == (1, 3)
    assert sweep(method="sketch").plan(store=tmp_path / "s.zarr").cells_left == 0
    for other in ({"method": "sketch", "sketch_width": 99}, {}):
        with pytest.warns(UserWarning, match="from a sketch of width 40 and seed 0"):
            again = run(sweep(**other), tmp_path / "s.zarr")
        assert again.test_mse_theory.item() == first.test_mse_theory.item()


def small(n=(8, 32), **options):
    return rmt.Sweep(teacher(), "relu", [1e-3, 1], n, 10, 300, (), **options)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"method": "sketch", "sketch_width": 32}, {"method": "sketch"}),
        ({"method": "sketch"}, {"method": "iterative"}),
        ({"method": "iterative"}, {"method": "sketch"}),
    ],
)
def test_a_cell_does_not_mix_two_estimates(first, second, tmp_path):
    before = run(small(variables="test_mse_theory", **first), tmp_path)
    with pytest.warns(UserWarning, match="gain no other estimates"):
        after = run(small(**second), tmp_path)
    xr.testing.assert_equal(after.test_mse_theory, before.test_mse_theory)
    assert after.test_mse_theory_stderr.isnull().all() and after.test_bias_theory.isnull().all()
    assert small(**second).plan(store=tmp_path).cells_left == 0
    xr.testing.assert_allclose(
        run(small(**first), tmp_path).test_mse_theory_stderr,
        run(small(**first)).test_mse_theory_stderr,
    )


def test_other_probes_do_not_give_the_standard_error(tmp_path):
    few = rmt.IterativeOptions(probes=4)
    run(small(method="iterative", iterative=few, variables="test_mse_theory"), tmp_path)
    with pytest.warns(UserWarning, match="probes=4"):
        after = run(small(method="iterative"), tmp_path)
    assert after.test_mse_theory_stderr.isnull().all() and after.dof.notnull().all()


@pytest.mark.parametrize("method", ["sketch", "iterative"])
def test_an_exact_value_gets_no_standard_error_from_an_estimate(method, tmp_path):
    run(small(variables="test_mse_theory"), tmp_path)
    with pytest.warns(UserWarning, match="exact cells gain"):
        run(small(method=method, variables="dof"), tmp_path)
    after = run(small(method=method, variables="test_mse_theory_stderr"), tmp_path)
    assert (after.test_mse_theory_stderr == 0).all()


def test_a_store_lists_all_its_sketches(tmp_path):
    run(small(method="sketch", precision="single"), tmp_path, attrs={"sketch": "mine"})
    with pytest.warns(UserWarning, match="width 128"):
        run(small((8, 64), method="sketch", precision="single"), tmp_path)
    told = "\n".join(describe(str(tmp_path)))
    assert "width 128 and seed 0 or a sketch of width 256" in told and "precision: single" in told
    assert xr.open_zarr(tmp_path).attrs["sketch"] == "mine"
    assert "width 128" in small(method="sketch").to_dataset().attrs["sketch_settings"]


def test_there_is_no_best_cell_by_a_correction_that_estimates_lack():
    with pytest.raises(ValueError, match="only the dense theory has a correction"):
        run(small(method="sketch")).rmt.best(by="test_mse_corrected")


def test_plans_and_refusals_point_to_it_but_auto_does_not_take_it():
    def sweep(T, n=512, **options):
        return rmt.Sweep(teacher(), "relu", GAMMAS, n, 100, T, (), **options)

    plan = sweep(40_000).plan("8GiB")
    assert plan.routes[0].route == "iterative" and "method='sketch'" in repr(plan)
    assert not sweep(1000).plan("8GiB").advice and not sweep(40_000, 30_000).plan("8GiB").advice
    with pytest.raises(MemoryError, match="method='sketch' it fits"):
        sweep(10**6, method="dense").plan("2GiB")
    with pytest.raises(ValueError, match="Use method='sketch'"):
        sweep(40_000, variables="loo_mse_theory").plan("2GiB")
    assert not sweep(6000, 16, variables="test_mse_correction").plan("8GiB").advice
    assert sweep(10**6, method="sketch").plan("2GiB").routes[0].route == "sketch"
    with pytest.raises(MemoryError, match="square of sketch_width=20000"):
        sweep(10**6, 5000, method="sketch").plan("2GiB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sketch_width": 64}, "Add method='sketch'"),
        ({"method": "sketch", "sketch_width": 9}, "below the largest n, 10"),
        ({"method": "sketch", "sketch_width": 20.5}, "sketch_width"),
    ],
)
def test_bad_widths_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(teacher(), "relu", 1, 10, 5, 300, **options)


def test_kernels_have_no_sketch():
    with pytest.raises(ValueError, match="method"):
        rmt.KernelSweep(teacher(), "gaussian", 1, 5, 300, method="sketch")
