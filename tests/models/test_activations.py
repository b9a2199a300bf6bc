import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import FUNCTIONS, run, unprocessed
from pages import ROOT
from scipy import special, stats

import rmt_dask as rmt
from rmt_dask.models.activations import FAMILIES

DRAWS = 100_000
RANDOM = ["fourier(length=0.7)", "laplacian_fourier(length=2)"]
SHIFTED = ["tanh(scale=2, bias=0.5)", "relu(scale=0.5, bias=1)", "fourier(scale=2, bias=1)"]
LAWS = ["uniform", "rademacher", "student_t(df=12)", "skewed"]
OWN_ERF = rmt.Activation("own_erf", special.erf)
OWN_RELU = rmt.Activation("own_relu", lambda t: np.maximum(t, 0))


@pytest.fixture
def samples(rng):
    X = rng.normal(size=(7, 4)) * rng.uniform(0.2, 0.8, (7, 1))
    X[4], X[5], X[6] = X[0], -X[1], 0
    return X


def check_monte_carlo(sigma, X, weights="gaussian"):
    F = rmt.feature_matrix(X, sigma, DRAWS, 0, weights, chunks=(7, DRAWS)).compute()
    products = F[:, None] * F[None]
    slack = 5 * products.std(axis=-1) / DRAWS**0.5 + 1e-12
    for phi in (rmt.kernel_matrix(sigma, X, B, weights) for B in (None, X.copy())):
        assert (abs(phi - products.mean(axis=-1)) <= slack).all()


def documented(kind):
    """Return the names and defaults in the rows of the docs' table of labels that start so."""
    lines = (ROOT / "docs" / "api.md").read_text("utf-8").splitlines()
    rows = "".join(line for line in lines if line.startswith(f"| {kind}"))
    return {
        name: {key: float(value) for key, value in re.findall(r"(\w+)=([-\d.]+)", parameters)}
        for name, parameters in re.findall(r"`([a-z][a-z0-9_]*)(\(.*?\))?`", rows)
    }


def test_the_docs_list_each_activation_in_its_row_with_its_defaults():
    rows = {"Activations with a closed-form": {}, "Activations by quadrature": {}, "Fourier": {}}
    closed, by_quadrature, fourier = rows.values()
    for name, definition in FAMILIES.items():
        if definition.draws:
            fourier[name] = definition.defaults
        elif definition.formula or definition.kernel:
            closed[name] = definition.defaults
        else:
            by_quadrature[name] = definition.defaults
    assert {kind: documented(kind) for kind in rows} == rows


# A new row of the table is tested without being listed here.
UNLISTED = [name for name, row in FAMILIES.items() if name not in FUNCTIONS and not row.paired]


@pytest.mark.parametrize("sigma", [*FUNCTIONS, *UNLISTED, *RANDOM, *SHIFTED])
def test_expected_kernel_matches_monte_carlo(sigma, samples):
    check_monte_carlo(sigma, samples)


@pytest.mark.parametrize("weights", LAWS)
@pytest.mark.parametrize("sigma", ["linear", "quadratic(a=-0.5, b=0.7, c=1, bias=0.6)"])
def test_linear_and_quadratic_are_exact_for_every_law(sigma, weights, samples):
    check_monte_carlo(sigma, samples, weights)


@pytest.mark.parametrize("sigma", FUNCTIONS)
def test_features_are_the_function_of_the_projections(sigma, samples):
    expected = FUNCTIONS[sigma](samples @ rmt.random_weights(300, 4, 1).T)
    assert_allclose(rmt.feature_matrix(samples, sigma, 300, 1), expected, atol=1e-13)


@pytest.mark.parametrize("weights", LAWS)
def test_other_laws_have_unit_variance_and_say_that_theory_is_approximate(weights, digits):
    W = rmt.random_weights(2000, 100, 0, weights).ravel()
    assert abs(W.mean()) < 5 * stats.sem(W)
    assert abs(np.mean(W**2) - 1) <= 5 * stats.sem(W**2)
    results = rmt.Sweep(digits, "relu", 1, 20, T=30, weights=weights).to_dataset()
    assert "mean over a network" in results.attrs["approximation"]
    assert (
        "approximation" not in run(rmt.Sweep(digits, "linear", 1, 20, T=30, weights=weights)).attrs
    )


def check_plain_functions(data, T, tolerances):
    sigmas = [OWN_ERF, "erf", OWN_RELU, "relu"]
    results = run(rmt.Sweep(data, sigmas, np.logspace(-4, 2, 7), [T // 2, T, 2 * T], T=T, seed=()))
    for name in ("train_mse_theory", "test_mse_theory"):
        for pair, rtol in zip(results[name].values.reshape(2, 2, -1), tolerances, strict=True):
            assert_allclose(*pair, rtol=rtol)


@pytest.mark.slow
def test_plain_functions_reproduce_closed_forms_on_mnist(published):
    check_plain_functions(published, 1024, (1e-8, 1e-4))


def test_plain_functions_reproduce_closed_forms_in_the_plane(rng):
    X = rng.normal(size=(300, 2)) / 2**0.5
    X[:30], X[290:] = X[30:60], X[:10]
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=300)
    check_plain_functions(unprocessed(X[:200], y[:200], X[200:], y[200:]), 200, (1e-3, 1e-3))


def test_missed_accuracy_is_reported_with_an_honest_estimate(samples):
    with pytest.warns(rmt.TheoryWarning, match=r"error of up to 1e-\d") as caught:
        phi = rmt.kernel_matrix(rmt.Activation("late_step", lambda t: t > 0.3), samples[:1])
    claimed = float(str(caught[0].message).split("up to ")[1].split(",")[0])
    assert_allclose(phi, special.ndtr(-0.3 / np.linalg.norm(samples[0])), rtol=claimed)


def test_a_function_that_works_in_place_disturbs_no_other(digits):
    eager = rmt.Activation("eager", lambda t: np.abs(t, out=t))
    both = run(rmt.Sweep(digits, [eager, "relu"], 0.1, 20, T=30, theory=False))
    alone = run(rmt.Sweep(digits, ["abs", "relu"], 0.1, 20, T=30, theory=False))
    assert_allclose(both.test_mse_empirical, alone.test_mse_empirical, rtol=1e-12)


def test_labels_have_one_spelling(digits):
    given = [" ReLU(scale=1, bias=0)", "relu", "Tanh( bias=.5,scale=2.0 )", "leaky_relu(0.1)"]
    labels = rmt.Sweep(digits, [*given, "quadratic(c=1, a=-.5)"], 1, 1).grid.sigma.values
    assert list(labels) == [
        "relu",
        "tanh(scale=2, bias=0.5)",
        "leaky_relu(slope=0.1)",
        "quadratic(a=-0.5, b=0, c=1)",
    ]


@pytest.mark.slow
def test_new_activations_follow_their_theory_on_mnist(published):
    sigmas = [*list(FUNCTIONS)[-6:], "leaky_relu(slope=0.2)", "fourier"]
    sweep = rmt.Sweep(published, sigmas, [1e-4, 1e-2, 1], 512, T=1024, seed=range(40))
    mean = run(sweep).mean("seed")
    assert_allclose(mean.train_mse_empirical, mean.train_mse_theory, rtol=0.05)
    assert_allclose(mean.test_mse_empirical, mean.test_mse_theory, rtol=0.05)


@pytest.mark.slow
def test_the_fourth_moment_decides_whether_covariances_separate():
    """Figure 3 of Louart, Liao and Couillet."""
    data, errors = rmt.datasets.gaussian_mixture("covariance"), []
    for weights in ("student_t(df=7)", "gaussian", "rademacher"):
        sigma, gammas = "quadratic(a=-0.5, b=0, c=1)", np.logspace(-2, 2, 9)
        mean = run(rmt.Sweep(data, sigma, gammas, 512, 256, 1024, weights=weights)).mean("seed")
        assert_allclose(mean.test_mse_empirical, mean.test_mse_theory, rtol=0.1)
        errors.append(mean.test_mse_empirical.min().item())
    assert errors[0] < 0.8 * errors[1]
    assert errors[1] < 0.8 < 0.97 < errors[2]
