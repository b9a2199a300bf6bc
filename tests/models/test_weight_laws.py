"""Each law of the weights has its own theory."""

import itertools

import numpy as np
import pytest
from conftest import outside_data
from numpy.testing import assert_allclose
from oracles import FUNCTIONS, run

import rmt_dask as rmt

D = rmt.datasets
TWO_VALUED = {"rademacher": {-1: 0.5, 1: 0.5}, "skewed": {2: 0.2, -0.5: 0.8}}


@pytest.mark.parametrize("weights", TWO_VALUED)
@pytest.mark.parametrize("sigma", ["relu", "tanh"])
def test_phi_is_the_mean_over_every_possible_neuron(sigma, weights, rng):
    X, law = rng.standard_normal((6, 4)), TWO_VALUED[weights]
    W = np.array(list(itertools.product(law, repeat=4)))
    chances = np.prod(list(itertools.product(law.values(), repeat=4)), axis=1)
    F = FUNCTIONS[sigma](X @ W.T)
    exact = F * chances @ F.T
    stderr = np.sqrt((F**2 * chances @ F.T**2 - exact**2) / 2**16)
    found = rmt.kernel_matrix(sigma, X, weights=weights)
    assert (abs(found - exact) <= 4 * stderr + 1e-12).all()
    assert_allclose(rmt.kernel_matrix(sigma, X[:2], X, weights=weights), found[:2], atol=1e-12)


@pytest.fixture
def one_hot(rng):
    """Weights of ±1 make ``abs`` the same on all these inputs, so nothing can be learnt."""
    codes = rng.integers(8, size=160)
    return D.from_arrays(np.eye(8)[codes], codes % 2 + 0.1 * codes, preprocess="none")


@pytest.mark.slow
def test_every_theory_knows_what_its_weights_cannot_learn(one_hot):
    options = {"weights": "rademacher"}
    results = run(rmt.Sweep(one_hot, "abs", 0.01, 100, **options))
    real = results.test_mse_empirical.mean()
    assert real > 0.2
    assert_allclose(results.test_mse_theory, real, rtol=1e-3)
    assert_allclose(run(rmt.KernelSweep(one_hot, "abs", 0.01, **options)).test_mse, real, rtol=1e-3)
    iterative = rmt.Sweep(one_hot, "abs", 0.01, 100, seed=(), method="iterative", **options)
    assert_allclose(run(iterative).test_mse_theory, real, rtol=0.01)
    spectrum = run(rmt.SpectrumSweep(one_hot, "abs", 100, seed=(), **options))
    assert_allclose(spectrum.zero_mass_theory, 1 - 1 / one_hot.T)
    assert_allclose(rmt.Resolvent(one_hot, "abs", 100, **options).phi, 1)
    assert run(rmt.ForecastSweep(one_hot, "abs", 0.01, 100, **options)).test_mse_forecast > 0.2


def test_the_theory_holds_for_signs_on_a_table_of_eight_columns():
    data = D.from_file(outside_data("tables") / "concrete.csv", "strength")
    results = run(rmt.Sweep(data, "relu", 0.01, 600, T=300, seed=range(20), weights="rademacher"))
    assert abs(results.rmt.summary().test_mse_gap.item()) < 0.05


def test_a_reservoir_has_no_theory_for_other_weights():
    arguments = D.narma10(150, test_size=30, washout=10), "tanh", 0.1, 20, 0.3
    results = run(rmt.ReservoirSweep(*arguments, over={"weights": ["gaussian", "rademacher"]}))
    assert results.test_mse_theory.notnull().squeeze().values.tolist() == [True, False]
    assert "not Gaussian" in results.attrs["left_missing"]
    with pytest.raises(ValueError, match="not Gaussian"):
        rmt.ReservoirSweep(*arguments, seed=(), weights="uniform")
