"""Deeper networks, and Fourier features in pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import lazily, run, unprocessed
from routes import using
from scipy.spatial.distance import cdist

import rmt_dask as rmt
from rmt_dask.datasets import teacher


def test_a_wide_layer_has_its_activations_kernel_and_a_second_composes_it(digits):
    X, y, *_ = digits.load(20, 30)
    one, two = (
        d.load(20, 30)
        for d in (digits.through("erf", 20_000), digits.through("erf", 900).through("relu", 20_000))
    )
    assert_allclose(one.X @ one.X.T, rmt.kernel_matrix("erf", X), atol=0.02)
    assert_allclose(two.X @ two.X.T, rmt.kernel_matrix("relu", one.X), atol=0.04)
    assert_allclose(two.y, y)


def test_a_layer_is_drawn_by_the_data_seed_unless_it_has_its_own(rng):
    X = rng.normal(size=(9, 4))

    def W(data_seed, **options):
        data = rmt.datasets.from_arrays(
            X, X[:, 0], X, X[:, 0], data_seed=data_seed, preprocess="none"
        )
        return (
            np.linalg.lstsq(data.load().X, data.through("linear", 4, **options).load().X)[0].T * 2
        )

    assert_allclose(W(None), W(0))
    assert_allclose(W(1), W(0, layer_seed=1))
    assert abs(W(1) - W(0)).max() > 1 < abs(W(0) - rmt.random_weights(4, 4, 0)).max()


@pytest.mark.parametrize(
    ("route", "n"),
    [("dense", 30), ("blockwise-tall", 30), ("blockwise-wide", 300), ("iterative", 30)],
)
@pytest.mark.slow
def test_every_route_sees_the_same_layers(route, n, client):
    def deep(data_seed):
        data = teacher(test_size=50, preprocess="standardize", data_seed=data_seed)
        return data.through("tanh(bias=1)", 40).through("relu", 25)

    options = {"variables": "test_mse_empirical", "seed": 0}
    sweep = using(
        rmt.Sweep(deep(0), "erf", 0.1, n, 6, 150, data_seed=[0, 3], **options), route, tile=64
    )
    expected = run(rmt.Sweep(unprocessed(*deep(3).load(6, 150)), "erf", 0.1, n, **options))
    for found in (run(sweep, client=client), lazily(sweep)):
        assert_allclose(
            found.test_mse_empirical.sel(data_seed=3), expected.test_mse_empirical, 1e-6
        )


def test_a_store_knows_the_layers(tmp_path):
    own = [rmt.Activation("own", function) for function in (np.sin, np.cos)]
    run(rmt.Sweep(teacher().through(own[0], 8), "relu", 1, 5, 3, 9, ()), tmp_path)
    for other in (teacher(), teacher().through(own[1], 8), teacher().through(own[0], 8, 0)):
        with pytest.raises(rmt.StoreError, match="layer1"):
            run(rmt.Sweep(other, "relu", 1, 5, 3, 9, ()), tmp_path)
    with pytest.raises(ValueError, match="without through"):
        rmt.recommend(rmt.datasets.digits().through("relu", 8))


def test_paired_features_are_the_cosine_and_the_sine_of_each_frequency(rng):
    X = rng.normal(size=(7, 3))
    angles = X @ rmt.random_weights(151, 3, 2).T / 0.5
    expected = (
        np.sqrt(2) * np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(7, -1)[:, :301]
    )
    assert_allclose(
        rmt.RandomFeatures("paired_fourier(0.5)", 301, seed=2).fit_transform(X), expected
    )
    assert_allclose(rmt.feature_matrix(X, "paired_fourier(0.5)", 301, 2, chunks=(7, 33)), expected)


@pytest.mark.parametrize(
    ("route", "n"), [("blockwise-tall", 31), ("blockwise-wide", 301), ("iterative", 70)]
)
def test_every_route_pairs_them_alike(route, n):
    data, sigmas = teacher(test_size=30), ["paired_fourier(bias=1)", "relu"]
    sweep = rmt.Sweep(data, sigmas, 0.1, n, 4, 90, 0, theory=False)
    found = run(sweep).test_mse_empirical
    assert_allclose(run(using(sweep, route, tile=37)).test_mse_empirical, found, rtol=1e-6)
    X, y, X_test, y_test = data.load(4, 90)
    for sigma, error in zip(sigmas, found.values.ravel(), strict=True):
        model = rmt.RandomFeatureRegressor(sigma, n, 0.1, fit_intercept=False).fit(X, y)
        assert_allclose(np.mean((model.predict(X_test) - y_test) ** 2), error)


def test_their_theory_follows_the_seeds(digits):
    table = run(
        rmt.Sweep(digits, "paired_fourier", 0.1, [80, 1000], T=250, seed=range(20))
    ).rmt.summary()
    assert abs(table.test_mse_gap).max() < 0.05


def their_formulas(arrays, length, gamma, n):
    """Plain iteration on the two δ, from the kernels of the cosines and of the sines."""
    X, y, X_test, y_test = arrays

    def kernels(A):
        near, far = (np.exp(-cdist(A, s * X, "sqeuclidean") / (2 * length**2)) for s in (1, -1))
        return np.stack([near + far, near - far])

    K, C, delta = kernels(X), kernels(X_test), np.zeros(2)
    for _ in range(400):
        weights = n / 2 / (1 + delta)
        Q = np.linalg.inv(np.tensordot(weights, K, 1) + gamma * len(y) * np.eye(len(y)))
        delta = np.sum(Q * K, axis=(1, 2))
    P, duals, QK = np.tensordot(weights, C, 1) @ Q, Q @ y, Q @ K
    own = 1 + np.array([1, -1]) * np.exp(-2 * np.sum(X_test**2, axis=1) / length**2).mean()
    spread = own + np.sum((P @ K - 2 * C) * P, axis=(1, 2)) / len(y_test)
    coupling = np.diag((1 + delta) ** 2 / (n / 2)) - np.einsum("aij,bji->ab", QK, QK)
    V = np.linalg.solve(coupling, K @ duals @ duals)
    train = gamma**2 * len(y) * (duals @ duals + V @ np.sum(QK * Q, axis=(1, 2)))
    return train, np.mean((y_test - P @ y) ** 2) + spread @ V


PAIRED = ["train_mse_paired", "test_mse_paired"]


def test_two_fixed_points_against_plain_iteration():
    data, names = teacher("tanh", test_size=30), [*PAIRED, "test_mse_theory"]
    grid = ["paired_fourier(2)", "relu"], [0.01, 1], [10, 200], 20, 40, ()
    found = run(rmt.Sweep(data, *grid, variables=names)).squeeze()
    expected = [[their_formulas(data.load(20, 40), 2, g, n) for n in grid[2]] for g in grid[1]]
    assert_allclose(
        found[PAIRED].isel(sigma=0).to_dataarray().transpose(..., "variable"), expected, 1e-6
    )
    assert_allclose(found.test_mse_paired[1], found.test_mse_theory[1])


def test_two_fixed_points_are_nearer_to_the_seeds_where_cosines_and_sines_differ():
    labels = ["paired_fourier(length=2)", "paired_fourier(length=2, bias=0.7)"]
    names = [*PAIRED, "test_mse_theory", "test_mse_empirical"]
    grid = labels, [0, 1e-11, 0.1], 40, 100, 150, range(200)
    found = run(rmt.Sweep(teacher(test_size=200), *grid, variables=names)).squeeze()
    drawn, paired = found.test_mse_empirical.mean("seed"), found.test_mse_paired
    assert_allclose(paired, drawn, rtol=0.05)
    assert (abs(paired - drawn) < abs(found.test_mse_theory - drawn)).isel(gamma=2).all()
    assert_allclose(paired[:, 0], paired[:, 1], rtol=1e-5)
    assert_allclose(drawn[0], drawn[1])  # a bias only turns each pair
