"""The errors during gradient flow, by simulation and by theory."""

import numpy as np
import pytest
import xarray as xr
from oracles import FUNCTIONS, lazily, mse, run, tiny_grid, unprocessed
from routes import using
from scipy import linalg, optimize

import rmt_dask as rmt

ERRORS = ["train_mse", "test_mse", "squared_norm"]
SIMULATED = [f"{name}_empirical" for name in ERRORS]
PREDICTED = [f"{name}_theory" for name in ERRORS]


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 6)) / np.sqrt(6)
    Y = np.tanh(X @ rng.normal(size=(6, 2))) + 0.2 * rng.normal(size=(90, 2))
    return unprocessed(X[:60], Y[:60], X[60:], Y[60:])


def descended(H, b, time, steps=4096):
    """Gradient descent on βᵀHβ/2 − bᵀβ. Three step sizes extrapolate to infinitely small steps."""

    def after(count):
        beta = np.zeros_like(b)
        for _ in range(count):
            beta = beta - time / count * (H @ beta - b)
        return beta

    return (after(steps // 4) - 6 * after(steps // 2) + 8 * after(steps)) / 3


def flowed(H, b, time):
    """The exponential of a larger matrix holds the flow's solution, even if H is singular."""
    whole = np.block([[-H, b], [np.zeros((b.shape[1], len(b) + b.shape[1]))]])
    return linalg.expm(time * whole)[: len(b), len(b) :]


def network_errors(data, gamma, time, n, solve):
    X, Y, X_test, Y_test = data.load()
    W = rmt.random_weights(n, X.shape[1], seed=0)
    F, F_test = (FUNCTIONS["relu"](A @ W.T) for A in (X, X_test))
    beta = solve(F.T @ F / len(F) + gamma * np.eye(n), F.T @ Y / len(F), time)
    return mse(F @ beta, Y), mse(F_test @ beta, Y_test), np.sum(beta**2)


@pytest.mark.parametrize("n", [20, 100])
def test_a_simulation_is_gradient_descent_with_small_steps(small, n):
    found = run(rmt.Sweep(small, "relu", 0.1, n, seed=0, time=0.5, variables=SIMULATED))
    expected = network_errors(small, 0.1, 0.5, n, descended)
    np.testing.assert_allclose([found[name].item() for name in SIMULATED], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("route", "widths"),
    [("dense", [20, 60, 300]), ("blockwise-tall", [20, 50]), ("blockwise-wide", [80, 300])],
)
def test_each_route_follows_the_flow_and_ends_in_the_ridge_fit(small, route, widths):
    axes, options = (small, "relu", [0, 0.1], widths), {"seed": 0, "variables": SIMULATED}
    found = run(using(rmt.Sweep(*axes, time=[0, 1, 300, np.inf], **options), route, tile=32))
    found, ended = found.squeeze(), run(rmt.Sweep(*axes, **options)).squeeze()
    for name in SIMULATED:
        np.testing.assert_allclose(found[name].sel(time=np.inf), ended[name], rtol=1e-8, atol=1e-15)
    for gamma, time, n in [(g, t, n) for g in (0, 0.1) for t in (0, 1, 300) for n in widths]:
        cell = found.sel(gamma=gamma, time=time, n=n)
        expected = network_errors(small, gamma, time, n, flowed)
        np.testing.assert_allclose([cell[name] for name in SIMULATED], expected, rtol=1e-8)


def test_a_large_gram_matrix_and_single_precision_follow_the_flow_too():
    data, options = rmt.datasets.digits(test_size=50), {"T": 300, "seed": 0, "theory": False}
    X, Y, X_test, Y_test = data.load(T=300)
    F, F_test = (np.maximum(A @ rmt.random_weights(280, 64, 0).T, 0) for A in (X, X_test))
    expected = mse(F_test @ flowed(F.T @ F / 300, F.T @ Y / 300, 2), Y_test)
    for precision, tolerance in {"double": 1e-9, "single": 1e-4}.items():
        found = run(rmt.Sweep(data, "relu", 0, 280, time=2, precision=precision, **options))
        assert found.test_mse_empirical.item() == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("kernel", ["ntk(depth=2)", "linear"])
def test_a_kernel_follows_the_flow(small, kernel):
    X, Y, X_test, Y_test = small.load()
    K, cross = rmt.kernel_matrix(kernel, X), rmt.kernel_matrix(kernel, X_test, X)
    found = run(rmt.KernelSweep(small, kernel, [0, 2], time=[0, 30, np.inf])).squeeze()
    assert found.test_mse.dims == ("ridge", "time") and "loo_mse" not in found
    for ridge in (0, 2):
        H, cell = (K + ridge * np.eye(60)) / 60, found.sel(ridge=ridge, time=30)
        duals = descended(H, Y / 60, 30)
        assert cell.test_mse == pytest.approx(mse(cross @ duals, Y_test), rel=1e-8)
        assert cell.train_mse == pytest.approx(mse(K @ duals, Y), rel=1e-8)
        assert cell.dof == pytest.approx(np.trace(K @ flowed(H, np.eye(60) / 60, 30)), rel=1e-8)
    ended = run(rmt.KernelSweep(small, kernel, [0, 2])).squeeze()
    np.testing.assert_allclose(found.test_mse.sel(time=np.inf), ended.test_mse, rtol=1e-8)
    np.testing.assert_allclose(found.test_mse.sel(time=0), mse(0 * Y_test, Y_test))


def test_the_theory_starts_at_zero_and_ends_in_the_ridge_fit(digits):
    names = [*PREDICTED, "misclassification_theory", "test_mse", "test_bias_theory"]
    axes = digits, "relu", [1e-3, 0.1], [40, 100, 400]
    options = {"T": 100, "seed": (), "variables": names}
    found = run(rmt.Sweep(*axes, time=[0, 1e12, 1e300, np.inf], **options)).squeeze()
    ended = run(rmt.Sweep(*axes, **options)).squeeze()
    for name in names:
        for time in (1e12, 1e300, np.inf):  # the first two come from the contour
            np.testing.assert_allclose(found[name].sel(time=time), ended[name], rtol=1e-8)
    start, (_, Y, _, Y_test) = found.sel(time=0), digits.load(T=100)
    np.testing.assert_allclose(start.train_mse_theory, mse(0 * Y, Y))
    np.testing.assert_allclose(start.test_mse, mse(0 * Y_test, Y_test))
    assert (start.squared_norm_theory == 0).all()


def test_an_endless_network_has_the_theory_of_its_kernel(small):
    n = 10**12
    kernel = run(rmt.KernelSweep(small, "relu", 0.5, time=[3, 100, 1e4]))
    times = kernel.time.values / n
    network = run(rmt.Sweep(small, "relu", ridge=0.5, n=n, time=times, seed=()))
    for name in ("train_mse", "test_mse"):
        found, expected = network[f"{name}_theory"].values, kernel[name].values
        np.testing.assert_allclose(found.ravel(), expected.ravel(), rtol=1e-7)


@pytest.mark.parametrize("n", [10, 40, 160])
def test_isotropic_features_follow_the_law_of_marchenko_and_pastur(n):
    """With Φ = I, the train MSE is the mean of exp(−2tx) over that law, whatever the targets."""
    T, times = 40, np.geomspace(0.01, 1e4, 7)
    y = np.random.default_rng(1).normal(size=T)
    data = unprocessed(np.eye(T), y, np.eye(T)[:2], y[:2])
    found = run(rmt.Sweep(data, "linear", 0, n, seed=(), time=times, variables=PREDICTED[0]))
    ratio, angles = n / T, (np.arange(10**5) + 0.5) * np.pi / 10**5
    x = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angles)
    weights = 2 * ratio * np.sin(angles) ** 2 / x / len(angles)
    expected = np.mean(y**2) * (np.exp(-2 * np.outer(times, x)) @ weights + max(1 - ratio, 0))
    np.testing.assert_allclose(found.train_mse_theory.values.ravel(), expected, 1e-6, atol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_the_theory_is_orderly_on_any_spectrum(seed):
    rng = np.random.default_rng(seed)
    T, p = rng.integers(2, 40, 2)
    X = rng.normal(size=(T + 5, p)) * 10 ** rng.uniform(-4, 2, p) * 10 ** rng.uniform(-6, 6)
    y, rank = rng.normal(size=T + 5), min(T, p)
    data, widths = unprocessed(X[:T], y[:T], X[T:], y[T:]), [1, rank - 1, rank, rank + 1, 10**6]
    times = [0, *np.geomspace(1e-30, 1e30, 41), 1e200]
    found = run(rmt.Sweep(data, "linear", [0, 1e-9], widths, seed=(), time=times)).squeeze()
    assert (found.test_variance_theory >= 0).all() and np.isfinite(found.test_mse_theory).all()
    train = found.train_mse_theory.sel(gamma=0)
    assert (train.diff("time") <= 1e-7 * train.isel(time=0)).all()


def test_the_theory_predicts_the_simulation(digits):
    names = [*PREDICTED, *SIMULATED, "misclassification", "misclassification_empirical"]
    options = {"T": 200, "seed": range(20), "variables": [*names, "test_mse"]}
    found = run(rmt.Sweep(digits, "relu", 0, [100, 200, 600], time=[0.03, 1, 30], **options))
    table = found.rmt.summary()
    assert abs(table.test_mse_gap).max() < 0.04 and abs(table.squared_norm_gap).max() < 0.06
    assert abs(table.train_mse_gap).where(table.train_mse_theory > 0.01).max() < 0.06
    assert abs(table.misclassification - table.misclassification_mean).max() < 0.02
    assert (abs(table.test_mse / table.test_mse_mean - 1) < 0.03).all()


def test_best_finds_the_time_to_stop(small):
    times = [*np.geomspace(0.01, 1e5, 57), np.inf]
    found = run(rmt.Sweep(small, "relu", 0, 64, seed=0, time=times, theory=False))
    best = found.rmt.best()
    exact = optimize.minimize_scalar(
        lambda x: network_errors(small, 0, 10**x, 64, flowed)[1], bounds=(-2, 3)
    )
    assert abs(np.log10(best.time.item()) - exact.x) < 1 / 8 and not best.on_edge.item()
    assert found.rmt.sel(time=np.inf).time == found.rmt.nearest(time=np.inf).time == np.inf
    assert found.rmt.nearest(time=1e300).time == 1e5
    with pytest.raises(ValueError, match="No cell has time"):
        found.isel(time=slice(-1)).rmt.sel(time=np.inf)


def test_a_store_gains_times_and_a_lazy_dataset_has_them(small, tmp_path):
    def sweep(time):
        return rmt.Sweep(small, "relu", [0.01, 1], [20, 90], seed=range(2), time=time)

    whole, store = sweep([0, 1, 10, np.inf]), tmp_path / "out.zarr"
    first = sweep([1, np.inf])
    run(first.where(first.grid.time < 2), store)
    run(first, store)
    assert whole.plan(store=store).cells_left == whole.plan().cells / 2
    run(whole, store)
    expected = run(whole)
    xr.testing.assert_allclose(xr.open_zarr(store).load().drop_attrs(), expected.drop_attrs())
    xr.testing.assert_allclose(lazily(whole), expected)
    assert expected.test_mse.dims == ("sigma", "gamma", "time", "n", "p", "T")
    assert "γ + 1/time" in expected.dof.long_name
    with pytest.raises(rmt.StoreError, match="time"):
        run(sweep(None), store)


def test_an_accuracy_holds_at_each_time(small):
    found = run(rmt.Sweep(small, "relu", 0, 30, seed=(), time=[0, 0.1, 100], accuracy=0.015))
    assert (found.test_mse_uncertainty <= 0.015 * found.test_mse).all()
    assert found.test_mse_seeds.sel(time=0) == 0 < found.test_mse_seeds.sel(time=100)


def test_plots_show_an_infinite_time(small):
    times = [0, *np.geomspace(0.01, 100, 12), np.inf]
    found = run(rmt.Sweep(small, "relu", 0.01, [20, 40, 200], seed=range(2), time=times))
    with tiny_grid():
        curves, surface = found.rmt.plot_errors("time"), found.rmt.plot_heatmap("time", "n")
        bar = found.rmt.plot_errors("n").figure.axes[-1]
    for axis in (curves.xaxis, surface.xaxis, bar.yaxis):
        assert "infty" in axis.get_ticklabels()[-1].get_text()
    last = curves.lines[0].get_xydata()[-1]
    assert last[0] == curves.get_xticks()[-1]
    assert last[1] == found.test_mse_theory.sel(time=np.inf, n=20).item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": -1}, "time=-1 is out of range"),
        ({"time": [1, np.nan]}, "time=nan is no time"),
        ({"time": -np.inf}, "time=-inf is no time"),
        ({"time": "long"}, "not a number"),
        ({"time": []}, "is empty"),
        ({"time": 1, "method": "iterative"}, "iterative route .* cannot follow time"),
        ({"time": 1, "method": "sketch"}, "sketch route .* cannot follow time"),
        ({"time": 1, "loss": "logistic"}, "time is for the squared loss"),
        ({"time": 1, "variables": "loo_mse_theory"}, "only once training has ended"),
    ],
)
def test_what_has_no_flow_is_refused(digits, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(digits, "relu", 0.1, 10, **options)


def test_a_plan_says_that_the_iterative_route_cannot_follow_time(small):
    axes = rmt.datasets.teacher(), "relu", 1, 100, 10, 30_000
    assert rmt.Sweep(*axes, seed=()).plan("4GiB").routes[0].route == "iterative"
    with pytest.raises(MemoryError, match="iterative route needs less, but cannot follow time"):
        rmt.Sweep(*axes, seed=(), time=1).plan("4GiB")
    with pytest.raises(ValueError, match="no gradient flow"):
        rmt.KernelSweep(small, "thin_plate", 1, time=1)
