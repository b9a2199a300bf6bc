"""The estimators' weights, probabilities and intervals, and scikit-learn's wider contract."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import rmt_dask as rmt
from rmt_dask.modelling.estimators import readout

X, y, X_test, y_test = rmt.datasets.teacher("abs", 0.3, test_size=2000).load(8, 60)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 1, 60)
REGRESSORS = [
    rmt.RandomFeatureRegressor(n=30),
    rmt.RandomFeatureRegressor(n=300),
    rmt.KernelRidgeRegressor(),
]


def features(n):
    return np.maximum(X @ rmt.random_weights(n, 8, 0).T, 0)


@pytest.mark.parametrize("n", [20, 200])
def test_weights_are_those_of_scikit_learns_ridge(n):
    alpha, labels = 0.01 * WEIGHTS.sum(), np.where(y > 0.8, "hi", "lo")
    model = rmt.RandomFeatureRegressor("relu", n, 0.01).fit(X, y, WEIGHTS)
    assert_allclose(model.coef_, Ridge(alpha).fit(features(n), y, WEIGHTS).coef_, atol=1e-10)
    for class_weight, total in [("balanced", 60), ({"hi": 3}, 60 + 2 * (labels == "hi").sum())]:
        ours = rmt.RandomFeatureClassifier("relu", n, 0.01, class_weight=class_weight)
        theirs = RidgeClassifier(0.01 * total, class_weight=class_weight).fit(features(n), labels)
        assert_allclose(ours.fit(X, labels).coef_.squeeze(), theirs.coef_.squeeze(), atol=1e-10)
    kernel = rmt.KernelRidgeRegressor("linear", 0.3).fit(X, y, WEIGHTS)
    assert_allclose(kernel.predict(X), Ridge(0.3).fit(X, y, WEIGHTS).predict(X))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("size", [1, 4, 30])
@pytest.mark.parametrize("n", [20, 200])
def test_intervals_come_from_refitting_without_each_group(n, size, intercept):
    groups, alpha = np.arange(60) // size, 0.01 * WEIGHTS.sum()
    options = {"groups": groups, "cv": LeaveOneGroupOut(), "params": {"sample_weight": WEIGHTS}}
    for ours, F in [
        (rmt.RandomFeatureRegressor("relu", n, 0.01), features(n)),
        (rmt.KernelRidgeRegressor("linear", alpha), X),
    ]:
        misses = abs(y - cross_val_predict(Ridge(alpha, fit_intercept=intercept), F, y, **options))
        ours.set_params(fit_intercept=intercept).fit(X, y, WEIGHTS, groups if size > 1 else None)
        lower, upper = ours.predict_interval(X[:2], 0.5)
        half = (upper - lower)[0] / 2
        assert_allclose(np.sort(ours._calibration.misses[0][:, 0]), np.sort(misses), rtol=1e-6)
        assert (
            0.5 < np.average(misses <= half + 1e-9, weights=WEIGHTS) < 0.5 * (1 + size / 60) + 0.04
        )


@pytest.mark.parametrize("model", REGRESSORS)
def test_copies_of_rows_flatter_neither_the_ridge_nor_the_intervals(model):
    once, thrice = clone(model).fit(X, y), clone(model).fit(X.repeat(3, axis=0), y.repeat(3))
    assert_allclose(thrice.predict_interval(X_test), once.predict_interval(X_test), atol=0.02)


def test_the_scale_of_the_weights_makes_no_difference(rng):
    design, labels = rng.integers(0, 2, (100, 7)), rng.integers(0, 2, 100)
    models = [rmt.RandomFeatureClassifier(n=128).fit(design, labels, k) for k in (1, 50)]
    assert_allclose(*(model.predict_proba(design) for model in models), atol=1e-6)


def test_equal_rows_of_a_discrete_design_are_separate_samples(rng):
    design = rng.integers(0, 2, (2000, 2))
    chance = 0.2 + 0.6 * (design[:, 0] ^ design[:, 1])
    model = rmt.RandomFeatureClassifier(n=30).fit(design, rng.random(2000) < chance)
    assert_allclose(model.predict_proba(design)[:, 1], chance, atol=0.07)


@pytest.mark.parametrize("n", [100, 1500])
def test_intervals_cover_and_do_not_depend_on_the_batches(n):
    A, b, A_test, b_test = rmt.datasets.teacher("abs", 0.3, test_size=2000).load(8, 1000)
    whole, stream = (
        rmt.RandomFeatureRegressor(n=n, gamma=0.01),
        rmt.RandomFeatureRegressor(n=n, gamma=0.01),
    )
    lower, upper = whole.fit(A, b).predict_interval(A_test)
    assert np.mean((lower <= b_test) & (b_test <= upper)) == pytest.approx(0.9, abs=0.035)
    stream.partial_fit(A[300:], b[300:]).partial_fit(A[:300], b[:300])
    assert_allclose(stream.predict_interval(A_test), (lower, upper), atol=1e-7)


def test_too_few_samples_give_no_finite_interval():
    model = rmt.RandomFeatureRegressor(n=5)
    assert np.isinf(model.fit(X[:8], y[:8]).predict_interval(X)).all()
    assert np.isfinite(model.fit(X[:9], y[:9]).predict_interval(X)).all()
    with pytest.raises(ValueError, match="single sample or group"):
        model.fit(X, y, groups=[1] * 60).predict_interval(X)


@pytest.mark.parametrize("offsets", [[0, 0], [0, -3], [0, 0, -2, -2]])
def test_probabilities_are_nearly_as_good_as_the_true_ones(offsets, rng):
    A = rng.normal(size=(9000, 4))
    odds = np.exp(1.5 * A[:, : len(offsets)] + offsets)
    true = odds / odds.sum(axis=1, keepdims=True)
    labels = (rng.random((9000, 1)) > true.cumsum(axis=1)).sum(axis=1)
    model = rmt.RandomFeatureClassifier(n=150).fit(A[:3000] / 2, labels[:3000])
    found = model.predict_proba(A[3000:] / 2)
    assert log_loss(labels[3000:], found) < 1.06 * log_loss(labels[3000:], true[3000:])
    assert_allclose(found.mean(axis=0), true.mean(axis=0), atol=0.02)


def test_the_fast_root_gives_the_same_model_and_goes_on_learning(monkeypatch):
    def fitted(sigma):
        model = rmt.RandomFeatureRegressor(sigma, 20, 0.01).fit(X[:40], y[:40] + 1e4)
        return model.partial_fit(X[40:], y[40:] + 1e4).predict_interval(X_test)

    expected = [fitted(sigma) for sigma in ("relu", "linear")]
    monkeypatch.setattr(readout, "_SLOW_QR", 0)
    assert_allclose([fitted(sigma) for sigma in ("relu", "linear")], expected, rtol=0, atol=1e-6)


def test_each_member_of_a_bag_has_its_own_network():
    bag = BaggingRegressor(rmt.RandomFeatureRegressor(n=100), 4, random_state=0).fit(X, y)
    assert len({member.features_.components_[0, 0] for member in bag.estimators_}) == 4
    assert bag.score(X_test, y_test) > 0
    same = [
        rmt.RandomFeatures(n=3, **option).fit(X) for option in ({"seed": 5}, {"random_state": 5})
    ]
    assert_allclose(*(one.components_ for one in same))


def test_pandas_output():
    frame = pd.DataFrame(X, index=np.arange(60) * 2).add_prefix("x")
    steps = make_pipeline(rmt.Preprocessor(), rmt.Preprocessor(p=2), rmt.RandomFeatures(n=2))
    assert steps.set_output(transform="pandas").fit_transform(frame).index.equals(frame.index)
    assert list(steps[:1].transform(frame)) == list(frame)
    assert list(steps[:2].transform(frame)) == ["axis0", "axis1"]


@pytest.mark.parametrize(
    ("model", "bad"),
    [
        (rmt.RandomFeatureRegressor(n=9), {"gamma": -1}),
        (rmt.RandomFeatureClassifier(n=9), {"class_weight": {7: 1}}),
        (rmt.KernelRidgeRegressor(), {"kernel": "none such"}),
        (rmt.Preprocessor(), {"p": 99}),
        (rmt.RandomFeatures(n=9), {"n": 0}),
    ],
)
def test_a_refused_fit_leaves_the_model_as_it_was(model, bad):
    def outputs(one):
        return getattr(one, "predict" if hasattr(one, "predict") else "transform")(X)

    fresh, expected = clone(model).set_params(**bad), outputs(model.fit(X, y > 0.8))
    for one in (fresh, model.set_params(**bad)):
        with pytest.raises(ValueError, match=next(iter(bad))):
            one.fit(X[:, :3], y > 0.8)
    assert_allclose(outputs(model), expected)
    with pytest.raises(NotFittedError):
        outputs(fresh)


def test_class_weight_may_name_a_class_that_a_fold_lacks():
    labels, weights = np.where(X[:, 0] > 0, "hi", "lo"), {"hi": 3, "lo": 1, "rare": 9}
    ours = rmt.RandomFeatureClassifier("relu", 20, 0.01, class_weight=weights).fit(X, labels)
    total = 60 + 2 * (labels == "hi").sum()
    theirs = RidgeClassifier(0.01 * total, class_weight=weights).fit(features(20), labels)
    assert_allclose(ours.decision_function(X), theirs.decision_function(features(20)), atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_of_weight_zero_keeps_its_output(classes):
    labels = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.3, 0.6][: classes - 1]))
    weights = 1.0 * (labels > 0)
    ours = rmt.RandomFeatureClassifier("relu", 20, 0.01).fit(X, labels, weights)
    theirs = RidgeClassifier(0.01 * weights.sum()).fit(features(20), labels, weights)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert ours.predict(X).tolist() == theirs.predict(features(20)).tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_bagging_with_a_class_that_some_members_do_not_draw(classes):
    labels = np.r_[0, np.where(X[1:, 0] > 0, 1, classes - 1)]
    bag = BaggingClassifier(rmt.RandomFeatureClassifier(n=20), 8, random_state=0).fit(X, labels)
    assert any(0 not in drawn for drawn in bag.estimators_samples_)
    assert bag.decision_function(X).shape == ((60,) if classes == 2 else (60, 3))
    assert bag.predict_proba(X).shape == (60, classes) and bag.score(X, labels) > 0.8
