"""Error rates, leave-one-out errors, dispersion, spectra and the resolvent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import run, unprocessed
from scipy import integrate

import rmt_dask as rmt

GAMMAS = np.logspace(-3, 1, 5)


def simulated_leave_one_out(X, Y, n, seed):
    """Exact for the model with an intercept, which is how centring acts on a left-out sample."""
    F = np.maximum(X @ rmt.random_weights(n, X.shape[1], seed).T, 0)
    U, s, _ = np.linalg.svd(F - F.mean(0), full_matrices=False)
    for gamma in GAMMAS:
        gains = s**2 / (s**2 + gamma * len(X))
        residuals = Y - U @ (gains[:, None] * (U.T @ Y))
        yield np.sum((residuals / (1 - 1 / len(X) - U**2 @ gains)[:, None]) ** 2) / len(X)


@pytest.mark.parametrize("classes", [(7, 9), None])
@pytest.mark.slow
def test_error_rates_and_leave_one_out_on_mnist(classes, mnist_folder):
    data = rmt.datasets.mnist(classes, test_size=1024)
    mean = run(rmt.Sweep(data, "relu", GAMMAS, 512, T=1024, seed=range(20))).mean("seed").squeeze()
    assert_allclose(mean.misclassification_theory, mean.misclassification_empirical, atol=0.01)
    X, y, *_ = data.load(T=1024)
    draws = [list(simulated_leave_one_out(X, y.reshape(1024, -1), 512, s)) for s in range(8)]
    assert_allclose(mean.loo_mse_theory, np.mean(draws, axis=0), rtol=0.05)


def test_unbalanced_classes_get_their_mean_back():
    data = rmt.datasets.gaussian_mixture(proportions=[9, 1], preprocess="center")
    results = run(rmt.Sweep(data, "relu", 1e9, 50, 10, 200))
    for name in ("misclassification_theory", "misclassification_empirical"):
        assert_allclose(results[name], np.mean(data.raw(10, 200).y_test == 1))


def test_centring_does_not_leak_into_leave_one_out():
    data = rmt.datasets.teacher(preprocess="center")
    results = run(rmt.Sweep(data, "linear", [0, 1e-10], 2000, 400, 128, seed=()))
    assert_allclose(results.loo_mse_theory, results.test_mse_theory, rtol=0.25)


def test_heavy_tails_put_the_theory_in_doubt(published):
    sigmas = ["linear", "erf", "relu", "laplacian_fourier(length=2)"]
    with pytest.warns(rmt.TheoryWarning, match=r"1 cell: laplacian.* at gamma=0.01") as caught:
        rmt.Sweep(published, sigmas, 0.01, 512, T=1024, seed=()).run(progress=False)
    assert len(caught) == 1


@pytest.mark.parametrize("sigma", ["relu", "linear", "sign"])
def test_the_spectrum_matches_one_draw(sigma, digits):
    results = run(rmt.SpectrumSweep(digits, sigma, [30, 200, 400, 900], T=400, seed=0)).squeeze()
    cdf, x = results.cdf_theory, results.eigenvalue
    assert_allclose(cdf[-1], 1, atol=1e-6)
    assert (cdf.diff("eigenvalue") > -1e-8).all()
    assert abs(cdf - results.cdf_empirical).max() < 0.02
    mass = integrate.trapezoid(results.density_theory * x, np.log(x), axis=0)
    assert_allclose(mass + results.zero_mass_theory, 1, atol=0.01)
    assert "eigenvalue" not in results.zero_mass_theory.dims


@pytest.mark.parametrize("n", [25, 100, 400])
def test_marchenko_pastur(n):
    data, ratio = unprocessed(np.eye(100), range(100), np.eye(100), range(100)), n / 100
    low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2

    def density(x):
        return np.sqrt(np.clip((high - x) * (x - low), 0, None)) / (2 * np.pi * x)

    x = np.linspace(0.013, 10, 50)
    sweep = rmt.SpectrumSweep(data, "linear", n, seed=(), eigenvalue=x)
    results = sweep.to_dataset().compute().squeeze()
    assert_allclose(results.density_theory, density(x), atol=1e-7)
    atom = max(1 - ratio, 0)
    cdf = [atom + integrate.quad(density, low, np.clip(end, low, high))[0] for end in x]
    assert_allclose(results.cdf_theory, cdf, atol=1e-7)
    assert results.zero_mass_theory == atom


@pytest.mark.parametrize("z", [-0.3, 0.2 + 0.01j, 5 - 2j, -1 + 1e-9j])
@pytest.mark.parametrize("sigma", ["relu", "linear"])
def test_the_resolvent_solves_its_equations(sigma, z):
    resolvent = rmt.Resolvent(rmt.datasets.teacher(), sigma, 30, 12, 40)
    delta, phi = resolvent.delta(z), resolvent.phi
    Q = np.linalg.inv(30 / 40 * phi / (1 + delta) - z * np.eye(40))
    assert_allclose(resolvent.equivalent(z), Q, atol=1e-9)
    assert_allclose([delta, resolvent.stieltjes(z)], [np.trace(phi @ Q) / 40, np.trace(Q) / 40])
    assert delta.imag * z.imag >= 0
    square = (resolvent.equivalent(z + 1e-6) - resolvent.equivalent(z - 1e-6)) / 2e-6
    assert_allclose(resolvent.sandwich(z, np.eye(40)), square, rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="z=0 is not a number off"):
        resolvent.delta(0)


@pytest.mark.slow
def test_gaps_shrink_as_the_sizes_grow():
    data, z, gaps = rmt.datasets.teacher("tanh", test_size=500), -0.05, []
    for T in (8, 32, 128):
        resolvent, seeds = rmt.Resolvent(data, "relu", T // 2, T // 2, T), range(200)
        phi, a = resolvent.phi, np.eye(T) / T**0.5
        pairs = [
            (resolvent.stieltjes(z), np.mean([resolvent.stieltjes(z, s) for s in seeds])),
            (
                np.trace(resolvent.quadratic_form(z, a, A=phi)),
                np.mean([np.trace(resolvent.quadratic_form(z, a, A=phi, seed=s)) for s in seeds]),
            ),
        ]
        gaps.append([abs(drawn / theory - 1) for theory, drawn in pairs])
    assert (np.diff(gaps, axis=0) < 0).all()


@pytest.mark.slow
def test_one_draw_closes_in_at_the_stated_rate():
    sizes, data = 2 ** np.arange(4, 9), rmt.datasets.teacher("tanh")
    sweep = rmt.Sweep(data, "relu", 0.05, sizes, sizes, 2 * sizes, range(60), data_seed=range(3))
    results = run(sweep.where((sweep.grid.n_over_T == 0.5) & (sweep.grid.p_over_T == 0.5)))
    for error in ("train_mse", "test_mse"):
        gap = results[f"{error}_empirical"] / results[f"{error}_theory"] - 1
        spread = (gap**2).mean(["sigma", "gamma", "p", "T", "seed", "data_seed"]) ** 0.5
        assert np.polyfit(np.log(sizes), np.log(spread), 1)[0] < -0.4
