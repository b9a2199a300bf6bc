"""A loss that the package has never seen works everywhere, from its value and its derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import run
from routes import using
from sklearn.svm import LinearSVC

import rmt_dask as rmt
from rmt_dask.models.losses import LOSSES, Loss

DATA = rmt.datasets.gaussian_mixture(flip=0.1, test_size=300, preprocess="center")


class SquaredHinge(Loss):
    name = "squared_hinge"

    def __call__(self, margins):
        return np.maximum(1 - margins, 0) ** 2

    def derivatives(self, margins):
        return self(margins), -2 * np.maximum(1 - margins, 0), 2.0 * (margins < 1)


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setitem(LOSSES, "squared_hinge", SquaredHinge())


def liblinear(gamma, F, labels):
    C = 1 / (gamma * len(F))
    return LinearSVC(C=C, fit_intercept=False, dual=False, tol=1e-10).fit(F, labels)


@pytest.mark.parametrize(
    ("route", "n"), [("dense", 30), ("blockwise-tall", 30), ("blockwise-wide", 200)]
)
def test_the_simulation_is_scikit_learns(route, n):
    p, T, gamma = 12, 120, 0.03
    sweep = rmt.Sweep(DATA, "relu", gamma, n, p, T, 0, loss="squared_hinge", theory=False)
    found = run(using(sweep, route, tile=128))
    (X, _, X_test, _), (_, labels, _, truth) = DATA.load(p, T), DATA.raw(p, T)
    F, F_test = (np.maximum(A @ rmt.random_weights(n, p, 0).T, 0) for A in (X, X_test))
    scores = liblinear(gamma, F, labels).decision_function(F_test)
    margins = np.where(truth == DATA.classes[1], scores, -scores)
    assert_allclose(found.test_loss_empirical, np.mean(np.maximum(1 - margins, 0) ** 2), rtol=1e-4)


def test_the_theory_follows_the_seeds():
    sweep = rmt.Sweep(DATA, "relu", 0.1, [50, 200], 40, 100, range(48), loss="squared_hinge")
    table = run(sweep).rmt.summary()
    for name in ("train_loss", "test_loss", "misclassification"):
        gaps = abs(table[f"{name}_theory"] - table[f"{name}_mean"])
        # At this size the theory has an error of its own, of up to 5% over 200 seeds.
        assert (gaps < 0.05 * table[f"{name}_mean"] + 2 * table[f"{name}_stderr"]).all()


def test_the_classifier_fits_it_and_claims_no_probabilities():
    X, y, X_test, _ = DATA.raw(6, 90)
    model = rmt.RandomFeatureClassifier(n=20, gamma=0.05, loss="squared_hinge", fit_intercept=False)
    F, F_test = map(model.fit(X, y).features_.transform, (X, X_test))
    wanted = liblinear(0.05, F, y).decision_function(F_test)
    assert_allclose(model.decision_function(X_test), wanted, atol=1e-3)
    assert not hasattr(model, "predict_proba")


def test_the_default_response_is_that_of_the_logistic_loss(rng):
    mean, variance, c = rng.normal(0, 3, 200), rng.uniform(0, 2, 200), np.geomspace(1e-6, 1e4, 200)
    variance[::10] = 0
    logistic = LOSSES["logistic"]
    wanted = logistic.response(mean, variance, c)
    assert_allclose(Loss.response(logistic, mean, variance, c), wanted, rtol=1e-4, atol=1e-7)
