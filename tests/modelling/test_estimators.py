import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import mse, run
from sklearn.datasets import load_diabetes
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rmt_dask as rmt
from rmt_dask.solvers.dense.kernel import DenseKernelRidge

X, y, X_test, y_test = rmt.datasets.teacher("abs", 0.3, outputs=2, test_size=300).load(8, 120)
y, y_test = y + 5, y_test + 5


@pytest.mark.parametrize(
    "estimator",
    [
        rmt.Preprocessor(),
        rmt.RandomFeatures(n=30),
        rmt.RandomFeatureRegressor(n=60),
        rmt.RandomFeatureClassifier(n=60),
        rmt.KernelRidgeRegressor(),
    ],
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("n", [40, 119, 120, 300])
def test_they_are_ridge_on_the_sweeps_features(n, intercept):
    F = np.maximum(X @ rmt.random_weights(n, 8, 4).T, 0)
    options = {"sigma": "relu", "n": n, "gamma": 1e-3, "seed": 4, "fit_intercept": intercept}
    for target, ours, theirs in [
        (y, rmt.RandomFeatureRegressor, Ridge),
        (y[:, 0], rmt.RandomFeatureRegressor, Ridge),
        (np.where(y[:, 0] > 5.7, "hi", "lo"), rmt.RandomFeatureClassifier, RidgeClassifier),
    ]:
        model, reference = ours(**options).fit(X, target), theirs(0.12, fit_intercept=intercept)
        reference.fit(F, target)
        assert_allclose(model.coef_.squeeze(), reference.coef_.squeeze(), atol=1e-9)
        assert_allclose(model.intercept_, reference.intercept_, atol=1e-9)
        assert model.score(X, target) == pytest.approx(reference.score(F, target))


@pytest.mark.parametrize("gamma", ["auto", 0, 0.01])
@pytest.mark.parametrize("n", [30, 300])
def test_batches_equal_one_fit(n, gamma):
    labels = np.digitize(y[:, 0], [5.4, 6])
    for make, target, extra in [
        (rmt.RandomFeatureRegressor, y, {}),
        (rmt.RandomFeatureClassifier, labels, {"classes": [0, 1, 2]}),
    ]:
        whole, stream = make(n=n, gamma=gamma).fit(X, target), make(n=n, gamma=gamma)
        for rows in np.split(np.arange(120), [1, 20, 45, 46]):
            stream = pickle.loads(pickle.dumps(stream.partial_fit(X[rows], target[rows], **extra)))
        assert_allclose(stream.coef_, whole.coef_, atol=1e-8)
        assert stream.gamma_ == pytest.approx(whole.gamma_)


@pytest.mark.parametrize(
    ("make", "name"), [(rmt.RandomFeatureRegressor, "gamma"), (rmt.KernelRidgeRegressor, "ridge")]
)
def test_auto_finds_a_good_ridge_inside_a_pipeline(make, name):
    def error(ridge):
        pipeline = make_pipeline(StandardScaler(), make(**{name: ridge})).fit(X, y)
        return mse(pickle.loads(pickle.dumps(pipeline)).predict(X_test), y_test)

    assert error("auto") < 1.1 * min(map(error, np.logspace(-4, 3, 8)))


@pytest.mark.parametrize("ridge", [0.1, 1e-9])
def test_dual_coefficients(ridge):
    model = rmt.KernelRidgeRegressor("linear", ridge, fit_intercept=False).fit(X, y)
    assert_allclose(model.dual_coef_, KernelRidge(ridge).fit(X, y).dual_coef_, 1e-9 / ridge**0.7)
    model, primal = rmt.KernelRidgeRegressor("linear", ridge).fit(X, y), Ridge(ridge).fit(X, y)
    assert_allclose(model.predict(X_test), primal.predict(X_test), rtol=1e-9)
    assert_allclose(model.intercept_, primal.intercept_, rtol=1e-9)


def regret(data, T=None, sigmas=("linear", "erf", "relu"), max_n=512):
    """The recommendation's simulated error, and that of the best simulated cell."""
    grid = {"gamma": np.logspace(-4, 2, 13), "n": [32, 128, max_n], "T": T}
    found = rmt.recommend(data, sigmas, max_n, 0, **grid)
    errors = run(rmt.Sweep(data, sigmas, **grid, theory=False)).test_mse_empirical
    chosen = errors.sel(sigma=found.sigma, gamma=found.gamma, n=found.n)
    raw = data.raw(T=T)
    pipeline = found.estimator(seed=1).fit(raw.X, raw.y)
    if data.classes:
        hot = 1.0 * (raw.y_test[:, None] == np.sort(data.classes))
        target = 2 * hot[:, 1] - 1 if hot.shape[1] == 2 else hot
        assert_allclose(mse(pipeline.decision_function(raw.X_test), target), chosen.sel(seed=1))
    else:
        assert_allclose(mse(pipeline.predict(raw.X_test), raw.y_test), chosen.sel(seed=1))
    return chosen.mean().item(), errors.mean("seed").min().item()


@pytest.mark.parametrize("T", [128, 1024])
@pytest.mark.slow
def test_the_recommendation_is_near_the_best_on_mnist(T, published):
    chosen, best = regret(published, T)
    assert chosen < 1.05 * best


@pytest.mark.slow
def test_the_recommendation_is_near_the_best_on_digits_and_diabetes(digits):
    chosen, best = regret(digits, 800)
    assert chosen < 1.05 * best
    table = load_diabetes(return_X_y=True, scaled=False)
    splits = [regret(rmt.datasets.from_arrays(*table, data_seed=seed)) for seed in range(5)]
    chosen, best = np.mean(splits, axis=0)
    assert chosen < 1.05 * best


def test_it_is_the_narrowest_within_tolerance_and_ignores_the_test_set():
    tests = [(X_test, y_test), (X_test + 9, -y_test)]
    a, b = (rmt.recommend(rmt.datasets.from_arrays(X, y, *t), "relu", 2048, 0.1) for t in tests)
    assert (a.n, a.gamma, a.error) == (b.n, b.gamma, b.error)
    errors = a.surface.error.where(a.surface.trusted)
    assert a.kernel_error <= a.best_error <= a.error <= 1.1 * a.best_error
    assert errors.sel(n=slice(a.n - 1)).min() > 1.1 * a.best_error
    assert f"n={a.n}" in str(a)


def test_it_says_when_there_is_nothing_to_learn(rng):
    noise = rmt.datasets.from_arrays(rng.normal(size=(600, 20)), rng.normal(size=600))
    with pytest.warns(UserWarning, match="No network beats the constant"):
        assert "No network beats" in str(rmt.recommend(noise, "linear", 64))


@pytest.mark.slow
def test_many_samples_are_judged_on_a_hold_out(digits):
    held, exact = (rmt.recommend(digits, ["linear", "relu"], 256, max_loo=m) for m in (300, 5000))
    assert (held.method, exact.method) == ("hold-out", "leave-one-out")
    assert held.sigma == exact.sigma == "relu"
    assert held.error == pytest.approx(exact.error, rel=0.15)
    assert "on 300 samples" in str(held)


@pytest.mark.parametrize("make", [rmt.RandomFeatureRegressor, rmt.KernelRidgeRegressor])
def test_auto_copes_with_unequal_scales_and_one_dimension(make, rng):
    A = rng.normal(size=(300, 2)) * [1e5, 1]
    assert make("linear").fit(A, A[:, 1]).score(A, A[:, 1]) > 0.999
    x = rng.uniform(0, 5, (100, 1))
    assert make().fit(x, np.sin(2 * x[:, 0])).score(x, np.sin(2 * x[:, 0])) > 0.95


@pytest.mark.parametrize("kernel", ["thin_plate", "gaussian(length=1e6)"])
def test_a_kernel_that_the_affine_term_explains_is_valid(kernel):
    hot, target = np.eye(3)[np.arange(30) % 3], np.arange(30.0)
    assert_allclose(rmt.KernelRidgeRegressor(kernel, 1).fit(hot, target).predict(hot).mean(), 14.5)


def test_a_recommendation_ends_where_only_its_main_work_fits(digits, monkeypatch):
    refusing = DenseKernelRidge.cost

    def cost(self, size, *rest):
        return replace(refusing(self, size, *rest), entries=1 if size.T <= 150 else 1e15)

    monkeypatch.setattr(DenseKernelRidge, "cost", cost)
    found = rmt.recommend(digits, "relu", max_n=64, T=250, max_loo=200)
    assert found.method == "hold-out" and 130 < found.kernel_T <= 150
    assert "on 145 samples" in repr(found)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rmt_dask.DataWarning")
@pytest.mark.parametrize("estimator", [rmt.TableRegressor(), rmt.TableClassifier()])
def test_scikit_learns_checks_of_the_table_estimators(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
