"""The theory averaged over data, against closed forms, a transcription and simulation."""

import itertools
import pickle

import mpmath
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.polynomial.hermite_e import hermegauss, hermeval
from numpy.testing import assert_allclose
from oracles import FUNCTIONS, lazily, run
from scipy import special

import rmt_dask as rmt
from rmt_dask.datasets import teacher

TERMS = ["bias", "variance_data", "variance_weights", "variance_interaction"]


def cells(population, gamma, n, T):
    return run(rmt.PopulationSweep(population, gamma, n, T)).squeeze()


@mpmath.workdps(120)
def transcription(eigenvalues, counts, power, noise, tail, gamma, n, T):
    """The formulas as published, by bisection, with enough digits for all that cancels."""
    modes = [tuple(map(mpmath.mpf, x)) for x in zip(eigenvalues, counts, power, strict=True)]

    def learnt(s):
        return sum(m * e / (e + s) for e, m, _ in modes) + tail / s

    low, high = mpmath.mpf(10) ** -60, mpmath.mpf(10) ** 30
    for _ in range(400):
        s = mpmath.sqrt(low * high)
        z = learnt(s)
        is_above = z < min(T, n) and s * (T - z) * (n - z) > mpmath.mpf(gamma) * T
        low, high = (low, s) if is_above else (s, high)
    q = sum(m * (e / (e + s)) ** 2 for e, m, _ in modes)
    B = mpmath.mpf(noise) ** 2 + sum(v * (s / (e + s)) ** 2 for e, _, v in modes)
    L = sum(v * e * s / (e + s) ** 2 for e, _, v in modes)
    test = (B + L * (z - q) / (n - q)) / (1 - (q + (z - q) ** 2 / (n - q)) / T)
    found = {"test_mse": test, "train_mse": (1 - z / T) ** 2 * test, "effective_ridge": s * (T - z)}
    found |= {"bias": B - mpmath.mpf(noise) ** 2, "variance_data": q * B / (T - q)}
    found["variance_weights"] = L * (z - q) / (n - q)
    found["variance_interaction"] = test - B - found["variance_data"] - found["variance_weights"]
    return {name: float(value) for name, value in found.items()}


@settings(max_examples=40)
@given(
    decades=st.lists(st.integers(-9, 3), min_size=1, max_size=3),
    count=st.sampled_from([1, 20, 60]),
    tail=st.sampled_from([0, 0, 1e-20, 0.01]),
    noise=st.sampled_from([0, 0.3]),
    gamma=st.sampled_from([1e-30, 1e-12, 1e-3, 1e6]),
    n=st.sampled_from([1, 20, 60, 61, 10**12]),
    T=st.sampled_from([1, 20, 60, 10**9]),
)
def test_it_is_the_published_formula_to_rounding(decades, count, tail, noise, gamma, n, T):
    eigenvalues, power = 10.0 ** np.array(decades), np.arange(1.0, len(decades) + 1)
    law = rmt.Population(eigenvalues, power, noise, multiplicity=count, tail=tail)
    found = cells(law, gamma, n, T)
    expected = transcription(eigenvalues, [count] * len(power), power, noise, tail, gamma, n, T)
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=1e-7, atol=1e-14 * expected["test_mse"])


@pytest.mark.parametrize("noise", [0, 0.7])
def test_the_ridgeless_risk_of_hastie_montanari_rosset_and_tibshirani(noise):
    p, T = 1000, np.array([10, 500, 999, 1001, 2000, 10**6])
    ratio = p / T
    risk = np.where(
        ratio < 1, noise**2 * ratio / (1 - ratio), 1 - 1 / ratio + noise**2 / (ratio - 1)
    )
    found = cells(rmt.Population.isotropic("linear", p, noise=noise), 0, 10**12, T)
    assert_allclose(found.kernel_mse - noise**2, risk, rtol=1e-9, atol=1e-12)
    assert_allclose(found.test_mse - noise**2, risk, rtol=1e-5, atol=1e-12)


def test_the_peak_is_infinite_and_finite_rank_takes_it_away():
    law = rmt.Population([1, 0], [1, 0.5], noise=0.5, multiplicity=[50, 1])
    found = cells(law, 0, [20, 50, 80], [20, 50, 80])
    assert np.isinf(found.test_mse.sel(n=20, T=20)) and np.isinf(found.test_mse.sel(n=80, T=50))
    assert_allclose(found.test_mse.sel(n=[50, 80], T=80), 0.75 * 80 / 30)  # least squares
    assert_allclose(found.train_mse.sel(n=80), [0, 0, 0.75 * 30 / 80], atol=1e-14)
    assert cells(rmt.Population([1], 1, multiplicity=50), 0, 50, 50).test_mse == 0


@pytest.mark.parametrize(("capacity", "source"), [(1.5, 0.25), (2, 0.5), (3, 0.8), (1.5, 2)])
def test_the_exponents_of_power_laws(capacity, source):
    def exponent(errors):
        return -np.diff(np.log10(errors)).item()

    law, sizes = rmt.Population.power_law(capacity, source), [10**9, 10**10]
    by_samples = exponent(cells(law, 0, 10**18, sizes).kernel_mse)
    assert by_samples == pytest.approx(2 * capacity * min(source, 1), rel=1e-3)
    if source != 0.5:  # where a logarithm comes in
        by_width = exponent(cells(law, 0, sizes, 10**18).test_mse)
        assert by_width == pytest.approx(2 * capacity * min(source, 0.5), rel=1e-3)
    # With noise and the best ridge, the rate is that of Caponnetto and De Vito.
    noisy = rmt.Population.power_law(capacity, source, noise=1)
    excess = (cells(noisy, np.logspace(-14, 0, 700), 1, sizes).kernel_mse - 1).min("gamma")
    smoothness = 2 * capacity * min(source, 1)
    assert exponent(excess) == pytest.approx(smoothness / (smoothness + 1), rel=0.02)


def test_a_power_law_is_the_sum_of_its_modes():
    k = np.arange(1.0, 200_001)
    power = np.r_[k**-2.5, special.zeta(2.5, len(k) + 1)] / special.zeta(2.5)
    listed = rmt.Population(np.r_[k**-1.5, 0], power, tail=special.zeta(1.5, len(k) + 1))
    grid = [0, 1e-3], [30, 600], [100, 2000]
    found, expected = cells(rmt.Population.power_law(1.5, 0.5), *grid), cells(listed, *grid)
    assert_allclose(found.test_mse, expected.test_mse, rtol=1e-5)


def test_a_large_grid_is_its_single_cells_and_its_terms_sum_to_the_error():
    law, sizes = rmt.Population.power_law(1.3, 0.4, noise=0.2), np.geomspace(2, 1e5, 30).round()
    found = cells(law, np.r_[0, np.logspace(-9, 2, 40)], sizes, sizes)
    assert_allclose(sum(found[name] for name in TERMS) + 0.04, found.test_mse)
    assert all((found[name] >= 0).all() for name in found.data_vars)
    for place in ({"gamma": 0, "n": 9, "T": 20}, {"gamma": 17, "n": 12, "T": 12}):
        one = found.isel(place)
        xr.testing.assert_allclose(cells(law, one.gamma, one.n, one["T"]), one, rtol=1e-9)


@pytest.mark.parametrize("sigma", ["tanh", "softplus", "cos"])
def test_in_high_dimension_an_isotropic_population_has_the_hermite_coefficients(sigma):
    p = 10**8  # at which the spread of the norms moves each coefficient by about 1/p
    x, w = hermegauss(150)
    basis = [hermeval(x, np.eye(4)[k]) / np.sqrt(special.factorial(k)) for k in range(4)]
    values, w = FUNCTIONS[sigma](x), w / w.sum()
    squares, counts = (basis * values @ w) ** 2, np.array([1, p, p**2 / 2, p**3 / 6])
    rest = values**2 @ w - squares.sum()
    eigenvalues = np.r_[np.where(squares > 1e-20, squares / counts, 0), 0]
    law = rmt.Population(eigenvalues, [*squares, rest], multiplicity=[*counts, 1], tail=rest)
    grid = 0.01, [30, 30 * p], [30, 3 * p]
    found = cells(rmt.Population.isotropic(sigma, p, teacher=sigma), *grid)
    assert_allclose(found.test_mse, cells(law, *grid).test_mse, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sigma", "function"), [("relu", "linear"), ("erf", "tanh"), ("relu(bias=1)", "relu")]
)
def test_it_is_the_theory_of_teacher_averaged_over_data_seeds(sigma, function):
    grid = {"gamma": [1e-3, 0.1], "n": [100, 300, 2000], "T": [200, 600]}
    options = {"p": 150, "seed": (), "data_seed": range(40), "variables": "test_mse_theory"}
    expected = run(rmt.Sweep(teacher(function, 0.3), sigma, **grid, **options)).test_mse_theory
    found = cells(rmt.Population.isotropic(sigma, 150, function, 0.3), **grid).test_mse
    gaps = abs(found / expected.mean("data_seed").squeeze() - 1)
    print(f"{sigma}, {function}: up to {gaps.max():.1%}")
    assert gaps.max() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(("n", "gamma"), [(150, 1e-4), (1200, 1e-2)])
def test_the_four_terms_against_a_crossed_simulation(n, gamma, rng, one_thread):
    """Linear features of Gaussian samples, whose errors are exact quadratic forms."""
    draws, T, noise, k = 48, 500, 0.1, np.arange(1.0, 641)
    root, target = k**-0.6, k**-0.9 / np.linalg.norm(k**-0.9)
    samples = [rng.normal(size=(T, len(k))) for _ in range(draws)]
    # The train error is mostly noise, so it is averaged over further draws of that.
    labels = [(Z @ target)[:, None] + noise * rng.normal(size=(T, 16)) for Z in samples]
    fits, train = np.empty((draws, draws, len(k))), np.empty((draws, draws))
    for j in range(draws):
        W = rng.normal(size=(n, len(k))) * root
        W = np.linalg.qr(W, mode="r")  # the same fit, from at most 640 features
        for i, (Z, y) in enumerate(zip(samples, labels, strict=True)):
            F = Z @ W.T
            if n < T:
                beta = np.linalg.solve(F.T @ F + gamma * T * np.eye(n), F.T @ y)
            else:
                beta = F.T @ np.linalg.solve(F @ F.T + gamma * T * np.eye(T), y)
            fits[i, j], train[i, j] = beta[:, 0] @ W, np.mean((F @ beta - y) ** 2)
    mean = fits.mean((0, 1))
    by_data, by_weights = fits.mean(1) - mean, fits.mean(0) - mean
    both = np.sum((fits - by_data[:, None] - by_weights - mean) ** 2) / (draws - 1) ** 2
    expected = {
        "test_mse": np.sum((fits - target) ** 2, axis=2).mean() + noise**2,
        "train_mse": train.mean(),
        "variance_data": np.sum(by_data**2) / (draws - 1) - both / draws,
        "variance_weights": np.sum(by_weights**2) / (draws - 1) - both / draws,
        "variance_interaction": both,
    }
    found = cells(rmt.Population(root**2, target**2, noise), gamma, n, T)
    for name, value in expected.items():
        print(f"n={n} {name}: {found[name] / value - 1:+.1%}")
        assert_allclose(found[name], value, rtol=0.1 if name in TERMS else 0.04)


def curved(t):
    return t + (t**2 - 1) / 8**0.5


@pytest.mark.parametrize(("sigma", "p"), [("relu", 20), ("erf(bias=1)", 5), ("fourier", 1)])
def test_in_low_dimension_an_isotropic_population_is_its_teachers(sigma, p):
    data, law = rmt.datasets.teacher(curved, 0.3), rmt.Population.isotropic(sigma, p, curved, 0.3)
    drawn = run(rmt.KernelSweep(data, sigma, 3, p, 400, data_seed=range(12), variables="test_mse"))
    found = rmt.PopulationSweep(law, ridge=3, n=10**9, T=400).run(progress=False)
    assert not found.rmt.doubtful()
    assert abs(found.test_mse - drawn.test_mse.mean()) < 3 * drawn.test_mse.std() / 11**0.5


def test_an_isotropic_population_is_in_doubt_where_the_spread_of_norms_matters():
    law = rmt.Population.isotropic("relu", 20, curved, noise=0.3)
    with pytest.warns(rmt.TheoryWarning, match="in doubt in 1 cell"):
        found = rmt.PopulationSweep(law, ridge=1e-6, n=10**9, T=800).run(progress=False)
    assert found.rmt.doubtful()
    assert_allclose(found.test_mse, 0.160, rtol=0.06)  # kernel regression on ten data sets


def test_an_isotropic_population_is_in_doubt_past_its_last_degree():
    found = cells(rmt.Population.isotropic("relu", 2), 1e-9, 10**9, 10**6)
    assert np.isinf(found.dispersion) and found.rmt.doubtful()


def test_a_teacher_with_a_power_law_follows_its_population():
    label, grid = "power_law(capacity=2, source=0.6)", {"gamma": 1e-4, "n": [20, 300], "T": 100}
    options = {"p": 400, "seed": (), "data_seed": range(16), "variables": "test_mse_theory"}
    drawn = run(rmt.Sweep(teacher(noise=0.05, covariance=label), "linear", **grid, **options))
    table = drawn.rmt.summary().squeeze()
    k = np.arange(1.0, 401)
    expected = cells(rmt.Population(k**-2, k**-3.4 / np.sum(k**-3.4), 0.05), **grid).test_mse
    assert_allclose(table.test_mse_theory, expected, rtol=0.05)


@pytest.mark.parametrize("covariance", [[4, 1, 0], [[2, 1, 0], [1, 2, 0], [0, 0, 0.5]]])
def test_a_teacher_has_the_covariance_that_it_was_given(covariance):
    X, y, *_ = teacher(noise=0, covariance=covariance).load(T=40_000)
    matrix = np.diag(covariance) if np.ndim(covariance) == 1 else covariance
    assert_allclose(np.cov(X.T), matrix, atol=0.08)
    assert y.var() == pytest.approx(1, abs=0.03)
    assert np.linalg.lstsq(X, y)[0] @ X.T == pytest.approx(y)


def test_power_fixes_the_energy_along_each_axis():
    X, y, *_ = teacher(noise=0, covariance=[4, 1, 9], power=[3, 1, 0]).load(T=10)
    assert_allclose(np.linalg.lstsq(X, y)[0] ** 2 * [4, 1, 9], [0.75, 0.25, 0], atol=1e-12)


def test_a_store_tells_covariances_apart(tmp_path):
    laws = [None, "power_law(2)", "power_law(3)", [1, 2], [1, 3]]
    for first, second in itertools.pairwise(laws):
        sweeps = [rmt.Sweep(teacher(covariance=c), "relu", 1, 4, 2, 9, ()) for c in (first, second)]
        run(sweeps[0], tmp_path / "s.zarr", overwrite=True)
        with pytest.raises(rmt.StoreError, match="covariance"):
            run(sweeps[1], tmp_path / "s.zarr")


def test_it_is_lazy_and_stored_like_every_sweep(tmp_path, client):
    laws, store = ["power_law(1.5)", rmt.Population([1, 0.1], 1, name="own")], tmp_path / "s.zarr"
    sweep = rmt.PopulationSweep(laws, [0, 0.1], [3, 30], [10, 10**12])
    whole = run(sweep)
    xr.testing.assert_allclose(lazily(sweep), whole)
    xr.testing.assert_allclose(run(sweep, client=client), whole)
    run(rmt.PopulationSweep(laws[0], 0.1, 30, 10, variables="bias"), store)
    masked = run(sweep.where(sweep.grid.n_over_T < 1), store)
    assert masked.test_mse.isnull().sum() == 4 and sweep.plan(store=store).cells_left == 4
    run(sweep, store)
    xr.testing.assert_allclose(xr.open_zarr(store).load(), whole)
    assert whole.format_version == 2
    with pytest.raises(rmt.StoreError, match="own gives other values"):
        run(rmt.PopulationSweep(rmt.Population([1, 0.2], 1, name="own"), 0, 3, 10), store)
    assert pickle.loads(pickle.dumps(laws[1])).name == "own"


def test_the_plots_show_the_stored_values():
    found = cells(rmt.Population.power_law(1.5, 0.5, 0.2), 1e-3, [10, 50, 400], [20, 100])
    ax = found.sel(T=100).rmt.plot_decomposition(ax=Figure().add_subplot())
    tops = [layer.get_paths()[0].vertices[:, 1].max() for layer in ax.collections]
    assert_allclose([tops[0], tops[-1]], [0.04, found.test_mse.sel(T=100).max()])
    ax = found.rmt.plot_learning_curve(ax=Figure().add_subplot())
    assert_allclose([line.get_ydata() for line in ax.lines[:3]], found.test_mse)
    with pytest.raises(ValueError, match="one value of T"):
        found.rmt.plot_decomposition()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rmt.Population([1, -1], 1), "negative"),
        (lambda: rmt.Population([1, np.nan], 1), "NaN"),
        (lambda: rmt.Population([1, 2], [1]), "one for each"),
        (lambda: rmt.Population([0], 1), "positive"),
        (lambda: rmt.Population([[1]], 1), "list of numbers"),
        (lambda: rmt.Population.power_law(1, 0.5), "above 1"),
        (lambda: rmt.Population.power_law(2, 0), "above 0"),
        (lambda: rmt.Population.isotropic("relu", 9, "fourier"), "random parts"),
        (lambda: rmt.PopulationSweep(teacher(), 1, 1, 1), "ForecastSweep"),
        (lambda: rmt.PopulationSweep("power_law", 1, 1, None), "T=None"),
        (lambda: teacher(covariance=1.5), "power_law"),
        (lambda: teacher(covariance=[[1, 2], [2, 1]]), "semi-definite"),
        (lambda: teacher(covariance=[1, 0], power=[1, 1]), "zero where"),
        (lambda: teacher(power=[1]), "needs a covariance"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
