"""The kernels of deep networks, and a user's own kernel and weights in every kind of sweep."""

import numpy as np
import pytest
import xarray as xr
from oracles import mse, run
from routes import using
from scipy import special, stats
from sklearn.linear_model import Ridge

import rmt_dask as rmt

NONLINEARITIES = {
    "": (lambda h: np.maximum(h, 0), lambda h: 1.0 * (h > 0)),
    "erf_": (special.erf, lambda h: 2 / np.sqrt(np.pi) * np.exp(-h * h)),
}


def kernels_of_a_network(X, sigma, slope, depth, scale, bias, rng, width=300):
    """The products of one network's last features, and those of its gradients in all weights."""
    inputs, layers = X, []
    for _ in range(depth):
        W = rng.normal(size=(inputs.shape[1], width))
        h = scale * inputs @ W + bias * rng.normal(size=width)
        layers.append((inputs, W, h))
        inputs = sigma(h) / np.sqrt(width)
    features = tangent = inputs @ inputs.T  # the gradient in the readout is the features
    gradient = rng.normal(size=width)  # of the output in the last features: the readout
    for inputs, W, h in reversed(layers):
        in_h = gradient * slope(h) / np.sqrt(width)
        tangent = tangent + (in_h @ in_h.T) * (scale**2 * inputs @ inputs.T + bias**2)
        gradient = scale * in_h @ W.T
    return features, tangent


@pytest.mark.parametrize("family", NONLINEARITIES)
@pytest.mark.parametrize(("depth", "scale", "bias"), [(1, 1, 0), (2, 1, 0), (3, 1.4, 0.5)])
def test_deep_kernels_are_those_of_a_wide_network(rng, family, depth, scale, bias):
    X = rng.normal(size=(5, 3))
    X[1] = X[0]
    drawn = np.array(
        [
            kernels_of_a_network(X, *NONLINEARITIES[family], depth, scale, bias, rng)
            for _ in range(60)
        ]
    )
    stderr = stats.sem(drawn)
    for name, mean, error in zip(("nngp", "ntk"), drawn.mean(axis=0), stderr, strict=True):
        K = rmt.kernel_matrix(f"{family}{name}({depth=}, {scale=}, {bias=})", X)
        assert (abs(K - mean) < 4 * error).all() and error.max() < 0.04 * K.max()


def test_deep_kernels_have_plain_labels_and_an_axis_of_depths(digits):
    X = digits.load(T=20).X
    np.testing.assert_array_equal(
        rmt.kernel_matrix("nngp(depth=1)", X), rmt.kernel_matrix("relu", X)
    )
    assert not rmt.kernel_matrix("ntk(depth=3)", 0 * X).any()
    named = run(rmt.KernelSweep(digits, ["NTK(2)", "ntk(depth=3, bias=0)"], 0.01, T=60))
    assert named.kernel.values.tolist() == ["ntk(depth=2)", "ntk(depth=3)"]
    axis = run(rmt.KernelSweep(digits, "ntk", 0.01, T=60, over={"depth": [2, 3]}))
    np.testing.assert_allclose(axis.loo_mse.values.ravel(), named.loo_mse.values.ravel())
    for label, message in {"ntk(0)": "1 or more", "ntk(1.5)": "whole", "ntk(1e9)": "limit"}.items():
        with pytest.raises(ValueError, match=message):
            rmt.KernelSweep(digits, label, 1)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda *axes: rmt.Sweep(*axes, 0.1, [30, 300], T=100, seed=()), "test_mse_theory"),
        (lambda *axes: rmt.ForecastSweep(*axes, 0.1, 300, T=400, pilot=100), "test_mse_forecast"),
        (lambda *axes: rmt.SpectrumSweep(*axes, 30, T=50, seed=(), eigenvalue=0.1), "cdf_theory"),
    ],
)
def test_a_kernel_serves_as_phi(digits, make, name):
    own = rmt.Kernel("mine", lambda A, B: rmt.kernel_matrix("relu", A, B))
    found = run(make(digits, ["relu", own, "nngp"]))[name]
    for label in ("mine", "nngp(depth=1)"):
        np.testing.assert_allclose(found.sel(sigma=label), found.sel(sigma="relu"), rtol=1e-7)


def test_a_deep_kernel_neither_ignores_the_weights_nor_vanishes(digits):
    with pytest.raises(ValueError, match="with Gaussian weights, not 'uniform'"):
        rmt.KernelSweep(digits, "nngp", 1, over={"weights": ["gaussian", "uniform"]})
    with pytest.raises(FloatingPointError, match="vanishes"):
        rmt.kernel_matrix("ntk(depth=200, scale=0.1)", np.eye(2))


def test_a_kernel_of_low_rank_serves_as_phi_for_another_loss():
    axes = rmt.datasets.gaussian_mixture(test_size=50), ["linear", "polynomial(c=0, degree=1)"]
    found = run(rmt.Sweep(*axes, 0.1, 30, 5, 40, seed=(), loss="logistic")).test_loss_theory
    np.testing.assert_allclose(*found.values)


def test_a_kernel_as_phi_is_not_simulated_and_is_fingerprinted(digits, tmp_path):
    def sweep(power, **options):
        own = rmt.Kernel("mine", lambda A, B: (1 + A @ B.T) ** power)
        return rmt.Sweep(digits, own, 0.1, 30, T=50, **options)

    with pytest.raises(ValueError, match=r"'mine' has no features to simulate. Add seed=\(\)"):
        sweep(2)
    with pytest.raises(ValueError, match="Leave out accuracy"):
        sweep(2, seed=(), accuracy=0.1)
    with pytest.raises(ValueError, match="is no Φ"):
        rmt.Sweep(digits, "thin_plate", 0.1, 30, seed=())
    run(sweep(2, seed=()), tmp_path / "out.zarr")
    with pytest.raises(rmt.StoreError, match="gives other values"):
        run(sweep(3, seed=()), tmp_path / "out.zarr")


def orthogonal(state, shape):
    """Orthogonal random features: square blocks, whose rows have the lengths of Gaussian ones."""
    n, p = shape
    blocks = [stats.ortho_group.rvs(p, random_state=state) for _ in range(-(-n // p))]
    return np.vstack(blocks)[:n] * np.sqrt(state.chisquare(p, (n, 1)))


def sparse(state, shape):
    return state.choice([-2, 2, 0, 0, 0, 0, 0, 0], shape)


def on_a_sphere(state, shape):
    W = state.normal(size=shape)
    return W / np.linalg.norm(W, axis=1, keepdims=True)


def antithetic(state, shape):
    half = state.normal(size=(shape[0], 1, shape[1]))
    return (half * [[1], [-1]]).reshape(-1, shape[1])[: shape[0]]


INDEPENDENT = {
    "sparse": sparse,
    "sphere": on_a_sphere,
    "cauchy": lambda state, shape: state.standard_cauchy(shape),
    "positive": lambda state, shape: state.random_sample(shape),
}
DEPENDENT = {
    "orthogonal": orthogonal,
    "antithetic": antithetic,
    "repeated": lambda state, shape: state.normal(size=shape).repeat(2, axis=0)[: shape[0]],
    "one scale": lambda state, shape: state.normal(size=shape) * state.exponential(),
}


@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT])
def test_only_independent_neurons_have_a_theory(name):
    law = rmt.Weights(name, (INDEPENDENT | DEPENDENT)[name])
    sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, 20, p=40, T=30, weights=law)
    assert ("theory" in [route.work for route in sweep.plan().routes]) == (name in INDEPENDENT)


@pytest.mark.parametrize("route", ["dense", "blockwise-wide"])
def test_orthogonal_blocks_stay_whole_and_are_simulated(digits, route):
    law = rmt.Weights("orthogonal", orthogonal)
    X, Y, X_test, Y_test = digits.load(p=50, T=80)
    W = rmt.random_weights(400, 50, seed=1, weights=law)
    for block in np.split(W, 8):
        np.testing.assert_allclose(np.triu(block @ block.T, 1), 0, atol=1e-10)
    F, F_test = (np.maximum(A @ W.T, 0) for A in (X, X_test))
    expected = mse(Ridge(8, fit_intercept=False).fit(F, Y).predict(F_test), Y_test)
    found = run(using(rmt.Sweep(digits, "relu", 0.1, 400, 50, 80, 1, weights=law), route, tile=64))
    assert found.test_mse.item() == pytest.approx(expected)
    assert found.test_mse_theory.isnull().all() and "not drawn independently" in found.left_missing


def test_dependent_neurons_without_seeds_are_refused(digits):
    law = rmt.Weights("antithetic", antithetic)
    with pytest.raises(ValueError, match=r"not drawn independently.* with seeds or an accuracy"):
        rmt.Sweep(digits, "relu", 1, 10, seed=(), weights=law)
    with pytest.raises(ValueError, match="not drawn independently"):
        rmt.Resolvent(digits, "relu", 10, T=20, weights=law)


@pytest.mark.parametrize("sigma", ["linear", "abs"])
def test_the_theory_of_an_own_law_has_its_own_phi(digits, sigma):
    """Its entries have the variance 1/p and not 1, which a closed form would miss."""
    laws = ["gaussian", rmt.Weights("sphere", on_a_sphere), rmt.Weights("anti", antithetic)]
    found = run(rmt.Sweep(digits, sigma, 3, 100, 8, 60, range(20), over={"weights": laws}))
    table = found.rmt.summary().squeeze()
    gaussian, sphere, anti = (table.isel(weights=index) for index in range(3))
    assert abs(sphere.test_mse_gap) < 0.01 < abs(gaussian.test_mse / sphere.test_mse - 1)
    assert anti.test_mse_theory.isnull() and anti.test_mse_seeds == 20


def test_a_store_notices_a_changed_law_and_a_cluster_takes_one(digits, tmp_path, client):
    def sweep(last, p):
        def draw(state, shape):
            W = state.normal(size=shape)
            W[-1, -1] *= last
            return W

        return rmt.Sweep(digits, "relu", 1, 10, p, 30, theory=False, weights=rmt.Weights("w", draw))

    store = tmp_path / "out.zarr"
    xr.testing.assert_allclose(run(sweep(1, 8), store, client=client), run(sweep(1, 8)))
    for p in (8, 9):
        with pytest.raises(rmt.StoreError, match=r"weights w in dimension . gives other values"):
            run(sweep(1.001, p), store)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda state, shape: state.normal(size=shape[::-1]), r"shape \(64, 128\).* \(128, 64\)"),
        (lambda state, shape: state.normal(size=shape) * 1j, "real numbers"),
        (lambda state, shape: np.full(shape, np.nan), "NaN"),
        (lambda state, shape: np.random.default_rng().normal(size=shape), "two different"),
        (lambda shape: np.zeros(shape), r"failed on draw\(random_state, \(128, 64\)\)"),
    ],
)
def test_a_faulty_draw_is_refused_at_once(digits, draw, message):
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(digits, "relu", 1, 10, weights=rmt.Weights("mine", draw))


def test_an_estimator_takes_an_own_law_but_is_not_saved_with_it(digits, tmp_path):
    law, (X, Y, *_) = rmt.Weights("sparse", sparse), digits.load(T=50)
    model = rmt.RandomFeatureRegressor(n=20, weights=law, random_state=2).fit(X, Y)
    np.testing.assert_array_equal(model.features_.components_, rmt.random_weights(20, 64, 2, law))
    with pytest.raises(ValueError, match="your own Weights 'sparse'"):
        rmt.save_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match="taken by a built-in"):
        rmt.Weights("uniform", sparse)


def test_an_ensemble_on_a_population_is_that_of_averaged_networks(rng):
    """Gaussian features of a known spectrum, with three networks on each training set."""
    spectrum = np.arange(1.0, 101) ** -1.5
    target, noise, (gamma, n, T) = rng.normal(size=100) * spectrum**0.5, 0.3, (1e-3, 30, 60)
    law = rmt.Population(spectrum, target**2, noise=noise)
    found = run(rmt.PopulationSweep(law, [0, gamma], [n, T], T)).squeeze()
    errors = []
    for _ in range(300):
        Z = rng.normal(size=(T, 100))
        y, mean = Z @ target + noise * rng.normal(size=T), 0
        for M in spectrum[:, None] ** 0.5 * rng.normal(size=(3, 100, n)):
            F = Z @ M
            mean += M @ np.linalg.solve(F.T @ F + gamma * T * np.eye(n), F.T @ y) / 3
        errors.append(np.sum((mean - target) ** 2) + noise**2)
    ensembles = found.rmt.ensemble([1, 3, np.inf])
    assert ensembles.sel(gamma=gamma, n=n, k=3) == pytest.approx(np.mean(errors), rel=0.03)
    np.testing.assert_allclose(ensembles.sel(k=1), found.test_mse)
    peak = found.sel(gamma=0, n=T).rmt.ensemble([3, np.inf])
    assert peak.sel(k=3) == np.inf and noise**2 < peak.sel(k=np.inf) < 1
