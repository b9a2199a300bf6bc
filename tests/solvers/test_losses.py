"""Logistic and hinge readouts: the simulation against scikit-learn, and the theory against both."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import lazily, run
from routes import using
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import rmt_dask as rmt
from rmt_dask.models import losses
from rmt_dask.readouts import margins
from rmt_dask.theory import other_losses

PAIR = rmt.datasets.gaussian_mixture(
    flip=0.1, test_size=300, preprocess="center", proportions=[1, 2]
)
TRIPLE = rmt.datasets.digits((3, 5, 8), test_size=90)
FORMULAS = {"logistic": lambda m: np.logaddexp(0, -m), "hinge": lambda m: np.maximum(1 - m, 0)}


def reference(loss, C, *, intercept=False):
    if loss == "logistic":
        return LogisticRegression(C=C, fit_intercept=intercept, tol=1e-10, solver="newton-cholesky")
    if intercept:  # liblinear would penalise it
        return SVC(C=C, kernel="linear", tol=1e-8)
    return LinearSVC(
        C=C, loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0
    )


def expected(data, loss, gamma, n, p, T):
    """One fit for each class against the rest."""
    (X, _, X_test, _), (_, labels, _, truth) = data.load(p, T), data.raw(p, T)
    F, F_test = (np.maximum(A @ rmt.random_weights(n, p, 0).T, 0) for A in (X, X_test))
    classes = np.array(data.classes)[1:] if len(data.classes) == 2 else np.array(data.classes)
    beta = np.hstack(
        [reference(loss, 1 / (gamma * T)).fit(F, labels == k).coef_.T for k in classes]
    )
    scores = F_test @ beta
    guesses = scores.argmax(axis=1) if len(classes) > 1 else 1 * (scores[:, 0] > 0)
    return {
        f"{side}_loss": FORMULAS[loss](A @ beta * (2 * (y[:, None] == classes) - 1)).sum(1).mean()
        for side, A, y in (("train", F, labels), ("test", F_test, truth))
    } | {"misclassification": np.mean(np.array(data.classes)[guesses] != truth)}


@pytest.mark.parametrize(("data", "p"), [(PAIR, 12), (TRIPLE, 64)])
@pytest.mark.parametrize(
    ("loss", "route", "n"),
    [
        *((loss, "dense", [30, 200]) for loss in FORMULAS),
        ("logistic", "blockwise-tall", [30]),
        ("logistic", "blockwise-wide", [130, 200]),
    ],
)
def test_the_simulation_is_scikit_learns(data, p, loss, route, n):
    sweep = rmt.Sweep(data, "relu", [0.003, 0.3], n, p, 120, 0, loss=loss, theory=False)
    found = run(using(sweep, route, tile=128))
    for gamma in found.gamma.values:
        for name, value in expected(data, loss, gamma, n[-1], p, 120).items():
            cell = found[f"{name}_empirical"].sel(gamma=gamma, n=n[-1])
            assert_allclose(cell, value, rtol=1e-3, atol=2e-5, err_msg=name)


def test_blocks_on_a_cluster_and_lazily_with_a_metric(client):
    options = {"ridge": [0.1, 1], "p": 5, "T": 150, "seed": 0, "loss": "logistic", "metrics": "mae"}
    for route, n in (("blockwise-tall", 20), ("blockwise-wide", 200)):
        sweep = rmt.Sweep(PAIR, "erf", n=n, **options)
        xr.testing.assert_allclose(
            run(using(sweep, route), client=client), lazily(sweep), rtol=1e-4
        )


class Squared(losses.Loss):
    name = "squared"

    def __call__(self, margins):
        return (1 - margins) ** 2 / 2

    def derivatives(self, margins):
        return self(margins), margins - 1, np.ones_like(margins)


def test_with_the_squared_loss_it_is_the_usual_theory():
    grid = (
        rmt.datasets.gaussian_mixture(test_size=200),
        "relu",
        [1e-3, 1],
        [20, 80, 500],
        30,
        80,
        (),
    )
    usual = run(rmt.Sweep(*grid))
    with mock.patch.dict(losses.LOSSES, hinge=Squared()):
        general = run(rmt.Sweep(*grid, loss="hinge"))
    for side in ("train", "test"):
        assert_allclose(
            2 * general[f"{side}_loss_theory"], usual[f"{side}_mse_theory"], 1e-6, 1e-10
        )
    for name in ("misclassification_theory", "dispersion"):
        assert_allclose(general[name], usual[name], rtol=1e-6)


@pytest.mark.parametrize("loss", losses.LOSSES.values(), ids=repr)
def test_a_samples_response_against_a_search(loss):
    """z minimises c·ℓ(z) + (z − ω)²/2, here on a fine grid."""
    nodes, z = np.linspace(-6, 6, 801), np.linspace(-15, 25, 8001)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    for mean, deviation, c in [(0.5, 0.7, 1.5), (-2, 1.5, 8), (1.2, 0.3, 0.6)]:
        omega = mean + deviation * nodes
        moved = z[np.argmin(c * FORMULAS[loss.name](z) + (z - omega[:, None]) ** 2 / 2, axis=1)]
        a = (moved - omega) / c
        pull, slope = weights @ a, -(weights @ (a * nodes)) / deviation  # by Stein's lemma
        wanted = pull, weights @ (a - pull) ** 2, slope, weights @ FORMULAS[loss.name](moved)
        found = loss.response(*(np.array([x], float) for x in (mean, deviation**2, c)))
        assert_allclose(np.ravel(found), wanted, atol=1e-3)


@pytest.mark.parametrize("loss", FORMULAS)
@pytest.mark.slow
def test_the_theory_follows_the_seeds(loss):
    sweep = rmt.Sweep(PAIR, "relu", [0.01, 0.3], [50, 300], 40, 120, range(24), loss=loss)
    table = run(sweep).rmt.summary()
    for name in ("train_loss", "test_loss", "misclassification"):
        gaps = abs(table[f"{name}_theory"] - table[f"{name}_mean"])
        assert (
            gaps < np.maximum(0.05 * table[f"{name}_mean"], 3 * table[f"{name}_stderr"]) + 1e-4
        ).all()


@pytest.mark.parametrize(
    ("module", "limit", "status"),
    [
        (other_losses, "MOST_DECOMPOSITIONS", "theory_status"),
        (margins, "_MULTIPLIER_ROUNDS", "empirical_status"),
    ],
)
def test_a_cell_that_does_not_converge_is_marked(module, limit, status, tmp_path):
    sweep = rmt.Sweep(PAIR, "relu", 0.01, 20, 5, 40, 0, loss="hinge")
    with mock.patch.object(module, limit, 2), pytest.raises(rmt.SweepError, match="not converge"):
        run(sweep, tmp_path)
    stored = xr.open_zarr(tmp_path).load()
    assert stored[status] == 4 and stored[f"test_loss_{status.removesuffix('_status')}"].isnull()
    assert run(sweep, tmp_path)[status] == 1


def test_stores_doubts_and_plots(tmp_path):
    grid = PAIR, "relu", [1e-4, 0.1, 1], [4, 100], 3, 60, range(3)
    with pytest.warns(rmt.TheoryWarning, match="n=4"):
        found = rmt.Sweep(*grid, loss="logistic").run(tmp_path, progress=False)
    marks = found.drop_vars("test_loss_empirical").rmt.doubtful()
    assert (marks == (found.dispersion > 0.4)).all() and 0 < marks.mean() < 1
    ax = found.sel(n=100).rmt.plot_errors(metric="test_loss", ax=Figure().add_subplot())
    assert_allclose(ax.lines[0].get_ydata(), found.test_loss_theory.sel(n=100).squeeze())
    with pytest.raises(rmt.StoreError, match="loss is 'logistic' in the store and 'squared' here"):
        run(rmt.Sweep(*grid), tmp_path)


def test_one_group_cannot_choose_a_ridge(rng):
    model = rmt.RandomFeatureClassifier(n=5, loss="hinge")
    with pytest.raises(ValueError, match="two groups"):
        model.fit(rng.normal(size=(8, 2)), [0, 1] * 4, groups=np.zeros(8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": TRIPLE}, "two classes.*theory=False"),
        ({"data": rmt.datasets.teacher()}, "regression"),
        ({"gamma": [0, 1]}, "above 0"),
        ({"method": "sketch"}, "squared loss"),
        ({"precision": "single"}, "squared loss"),
        ({"loss": "logit"}, "Did you mean 'logistic'"),
    ],
)
def test_what_they_cannot_do_is_refused(options, message):
    usual = {"data": PAIR, "sigma": "relu", "gamma": 1, "n": 5, "p": 3, "T": 20, "loss": "hinge"}
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(**usual | options)


@pytest.mark.parametrize("loss", FORMULAS)
@pytest.mark.parametrize(("n", "intercept"), [(20, True), (150, True), (20, False)])
def test_the_classifier_is_scikit_learns_on_its_features(loss, n, intercept, rng):
    (X, y, X_test, _), weights = PAIR.raw(6, 90), rng.integers(1, 4, 90)
    model = rmt.RandomFeatureClassifier(n=n, gamma=0.05, loss=loss, fit_intercept=intercept)
    F, F_test = map(model.fit(X, y, sample_weight=weights).features_.transform, (X, X_test))
    other = reference(loss, 1 / (0.05 * weights.sum()), intercept=intercept)
    other.fit(F.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(model.decision_function(X_test), other.decision_function(F_test), atol=2e-3)
    assert hasattr(model, "predict_proba") == (loss == "logistic") and not hasattr(
        model, "partial_fit"
    )
    if loss == "logistic":
        assert_allclose(model.predict_proba(X_test), other.predict_proba(F_test), atol=1e-4)


def test_the_classifier_chooses_a_good_ridge():
    X, y, X_test, y_test = PAIR.raw(10, 150)

    def loss(gamma):
        model = rmt.RandomFeatureClassifier(n=60, gamma=gamma, loss="logistic").fit(X, y)
        return -np.log(model.predict_proba(X_test)[np.arange(len(y_test)), y_test]).mean()

    assert loss("auto") < 1.05 * min(map(loss, np.logspace(-4, 1, 11)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("loss", FORMULAS)
def test_scikit_learns_checks(loss):
    reason = "The fits agree to the solver's tolerance, and not to 1e-7."
    expected = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(
        rmt.RandomFeatureClassifier(n=30, gamma=0.01, loss=loss), expected_failed_checks=expected
    )
