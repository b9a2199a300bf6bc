"""A recommendation's promise holds on new rows, also where the training rows are dependent."""

import json
import warnings

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import RidgeCV
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays
from rmt_dask.modelling.recommending import choosing, search
from rmt_dask.modelling.recommending.scores import scores
from rmt_dask.readouts.held_out import HeldOut


def curved(rng, rows, p=5):
    X = rng.normal(size=(rows, p))
    return X, abs(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=rows)


def real_error(choice, data, X, y):
    return np.mean((choice.fit(data).predict(X) - y) ** 2)


@pytest.mark.parametrize("max_loo", [5000, 5])
def test_doubled_noise_is_no_better_than_a_constant(max_loo, rng):
    X, y = rng.normal(size=(100, 5)).repeat(2, axis=0), rng.normal(size=100).repeat(2)
    with pytest.warns(UserWarning, match="No network beats the constant"):
        choice = rmt.recommend(from_arrays(X, y, test_size=0), max_n=512, max_loo=max_loo)
    assert choice.error == pytest.approx(1, abs=3 * choice.error_stderr)
    assert "repeat another's inputs" in str(choice)


@pytest.mark.parametrize("kind", ["oversampled", "binary", "replicates"])
def test_other_repeats_of_noise_show_no_skill_either(kind, rng):
    X, y = rng.normal(size=(100, 8)), rng.integers(0, 2, 100)
    rows = np.r_[0:100, 0:100]
    if kind == "oversampled":
        rows = np.r_[np.flatnonzero(y), np.flatnonzero(y == 0)[:8].repeat(25)]
    X, y = (X > 0)[rows] if kind == "binary" else X[rows], y[rows]
    y = y + 1e-3 * rng.normal(size=200) if kind == "replicates" else y
    with pytest.warns(UserWarning, match="No network beats"), warnings.catch_warnings():
        warnings.simplefilter("ignore", rmt.DataWarning)
        rmt.recommend(from_arrays(X, y, test_size=0), "relu(bias=1)", 128)


def test_copies_across_times_draw_a_warning(rng):
    X, y = (np.concatenate([values] * 2) for values in curved(rng, 60))
    with pytest.warns(rmt.DataWarning, match="50% of the training rows repeat one of another"):
        rmt.recommend(from_arrays(X, y, order=np.arange(120) // 2, test_size=0), "relu", 64)


def test_forward_intervals_of_independent_rows_are_not_the_largest_miss(rng):
    X = rng.normal(size=(4400, 3))
    y = X[:, 0] + rng.standard_t(3, 4400)
    data = from_arrays(X[:400], y[:400], order=range(400), test_size=0)
    with config_context(enable_metadata_routing=True):
        model = rmt.recommend(data, "linear", 32).fit(data)
    lower, upper = model.predict_interval(X[400:])
    assert np.mean((lower < y[400:]) & (y[400:] < upper)) == pytest.approx(0.9, abs=0.06)


def test_simulation_finds_a_far_better_network_where_the_theory_is_in_doubt(rng):
    X = rng.uniform(-1, 1, (1200, 2))
    data = from_arrays(X[:200], X[:200, 0], test_size=0)
    choice = rmt.recommend(data, "relu(bias=1)", 32)
    assert choice.error == choice.simulated_error and "simulated one" in str(choice)
    assert real_error(choice, data, X[200:], X[200:, 0]) < 0.002  # the best trusted cell has 0.1


def test_a_discrete_design_is_not_taken_for_copies(rng):
    X = rng.integers(0, 2, (400, 3))
    labels = (X[:, 0] ^ X[:, 1]) ^ (rng.random(400) < 0.1)
    choice = rmt.recommend(from_arrays(X, labels), "relu(bias=1)", 128)
    assert choice.metrics["accuracy"] == pytest.approx(0.9, abs=0.05) and not choice.notes


@pytest.mark.parametrize(("max_loo", "method"), [(5000, "leave-group-out"), (5, "hold-out")])
def test_new_groups(max_loo, method, rng):
    groups = np.arange(1500) // 5
    X, y = curved(rng, 300)
    X, y = X[groups] + 0.01 * rng.normal(size=(1500, 5)), y[groups]
    data = from_arrays(X[:400], y[:400], groups=groups[:400], test_size=0)
    choice = rmt.recommend(data, "relu", 256, max_loo=max_loo)
    assert choice.method == method
    assert 0.5 < real_error(choice, data, X[400:], y[400:]) / choice.error < 2
    lower, upper = choice.fit(data).predict_interval(X[400:])
    assert np.mean((lower < y[400:]) & (y[400:] < upper)) > 0.8


@pytest.mark.parametrize("max_loo", [5000, 5])
def test_the_future(max_loo, rng):
    clock = np.arange(400) / 40
    X, y = np.column_stack([clock, rng.normal(size=400)]), np.sin(3 * clock)
    data = from_arrays(X, y + X[:, 1], order=clock)
    with pytest.warns(rmt.DataWarning, match="future lies outside .* column 0 left the range"):
        choice = rmt.recommend(data, "relu(bias=1)", 128, max_loo=max_loo)
    assert choice.method == "forward" and 0.2 < choice.error < 1.5  # the wave's own is 0.5


def test_the_metrics_and_their_errors_hold_on_new_rows(rng):
    X, y = curved(rng, 5400)
    data = from_arrays(X[:400], y[:400], X[400:], y[400:])
    choice = rmt.recommend(data, "relu", 512)
    predictions = choice.estimator().fit(X[:400], y[:400]).predict(X[400:])
    real = {
        "rmse": np.mean((predictions - y[400:]) ** 2) ** 0.5,
        "r2": r2_score(y[400:], predictions),
    }
    assert choice.test(data)["metrics"] == pytest.approx(real)
    for name, value in real.items():
        assert choice.metrics[name] == pytest.approx(value, abs=3 * choice.metrics_stderr[name])
    assert choice.metrics["rmse"] ** 2 == pytest.approx(choice.error)
    linear = RidgeCV(np.logspace(-3, 3, 25)).fit(X[:400], y[:400])
    assert choice.linear_error == pytest.approx(-linear.best_score_, rel=0.01)


def test_the_test_of_a_classifier_is_scikit_learns(digits):
    data = rmt.datasets.digits(classes=(8, 3, 5))
    choice, (X, y, X_test, y_test) = rmt.recommend(data, "relu", 16), data.raw()
    predictions = choice.estimator().fit(X, y).predict(X_test)
    expected = [np.mean(predictions == y_test), balanced_accuracy_score(y_test, predictions)]
    assert_allclose(list(choice.test(data)["metrics"].values()), expected)


@pytest.mark.parametrize("classes", [False, True])
def test_standard_errors_are_the_spread_over_samples_of_groups(classes, rng):
    def draw():
        units = np.arange(400) // 4
        Y, noise = rng.normal(size=(2, 100, 1))[:, units] + 0.3 * rng.normal(size=(2, 400, 1))
        Y = np.sign(Y - 0.6) if classes else Y
        found = scores(HeldOut(Y, Y + noise, np.ones(400), units), classes)
        return [
            [found.error, *found.metrics.values()],
            [found.error_stderr, *found.metrics_stderr.values()],
        ]

    values, errors = np.swapaxes([draw() for _ in range(400)], 0, 1)
    assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.15)


def test_a_clearly_lower_error_rate_overrules_the_mse():
    def pick(rates):
        dims, along = ("transform", "sigma", "gamma", "n"), (1, 1, 2, 1)
        values = {"error": [1.0, 1.1], "error_rate": rates, "trusted": [True, True]}
        surface = xr.Dataset({k: (dims, np.reshape(v, along)) for k, v in values.items()})
        return next(search.candidates(surface, 0.02, 1000)).error

    assert pick([0.11, 0.10]) == 1 and pick([0.15, 0.10]) == 1.1


def test_quantiles_help_where_columns_are_skewed(rng):
    X, y = curved(rng, 1300)
    X = np.exp(3 * X)
    data = from_arrays(X[:300], y[:300], test_size=0)
    plain, ranked = (rmt.recommend(data, "relu(bias=1)", 256, transforms=t) for t in (False, True))
    assert (plain.transform, ranked.transform) == ("none", "quantile")
    assert "transform" not in plain.surface.dims
    assert real_error(ranked, data, X[300:], y[300:]) == pytest.approx(ranked.error, rel=0.3)
    assert ranked.error < plain.error / 2


def test_a_pick_that_its_simulation_contradicts_is_reported_as_simulated(rng, monkeypatch):
    honest = search.Search.surface
    data = from_arrays(*curved(rng, 200))
    expected = rmt.recommend(data, "relu", n=128)
    monkeypatch.setattr(
        choosing.Search, "surface", lambda *a: (s := honest(*a)).assign(error=s.error / 9)
    )
    with pytest.warns(rmt.TheoryWarning, match="the network of seed 0 has"):
        choice = rmt.recommend(data, "relu", n=128)
    assert choice.error == choice.simulated_error == expected.simulated_error


@pytest.mark.parametrize("options", [{}, {"gamma": 1}])
def test_the_infinite_width_is_the_kernels_best(options, rng):
    data = from_arrays(*curved(rng, 200))
    exact = rmt.KernelSweep(data, "linear(bias=9)", np.geomspace(1e-3, 10, 200)).run().loo_mse.min()
    found = rmt.recommend(data, "linear(bias=9)", **options)
    assert found.kernel_error == pytest.approx(exact.item(), rel=1e-3)


@pytest.mark.filterwarnings("ignore:No network beats")
@pytest.mark.parametrize(("sigma", "p"), [("relu", 5), ("linear", 150)])
@pytest.mark.slow
def test_left_out_errors_are_those_of_centring_again_without_an_intercept(sigma, p, rng):
    """An intercept would flatter the first, and plain leaving out the second."""
    (X, y), options = curved(rng, 80, p), {"fit_intercept": False, "center_targets": True}
    y = y + 2 * abs(X[:, 2]) + 5
    network = rmt.RandomFeatureRegressor(sigma, 3000, 1, **options)
    model = make_pipeline(rmt.Preprocessor("center"), network)
    refitted = np.mean((cross_val_predict(model, X, y, cv=LeaveOneOut()) - y) ** 2)
    assert model.fit(X, y)[-1]._calibration.held.mse == pytest.approx(refitted, rel=0.08)
    choice = rmt.recommend(from_arrays(X, y, X, y, preprocess="center"), sigma, gamma=1, n=3000)
    assert choice.error == pytest.approx(refitted, rel=0.08)


def test_only_the_best_candidates_run_at_costly_widths(rng, monkeypatch):
    data, options = from_arrays(*curved(rng, 300)), {"n": [32, 128], "max_loo": 5}
    whole = rmt.recommend(data, **options)
    monkeypatch.setattr(search, "_COSTLY", 0)
    monkeypatch.setattr(search, "_TRIAL_WIDTH", 32)
    errors = rmt.recommend(data, **options).surface.error
    assert errors.sel(n=128).dropna("sigma", how="all").sigma.values.tolist() == [
        "relu",
        "relu(bias=1)",
    ]
    xr.testing.assert_allclose(errors, whole.surface.error.where(errors.notnull()))


def test_the_plot_and_the_record_show_the_pick(rng):
    choice = rmt.recommend(from_arrays(*curved(rng, 100)), "relu", 64)
    ax = choice.plot(Figure().add_subplot())
    assert_allclose(ax.lines[0].get_xydata(), [[choice.n, choice.gamma]])
    record = json.loads(json.dumps(choice.to_dict(surface=True), allow_nan=False))
    place = record["surface"]["gamma"].index(choice.gamma), record["surface"]["n"].index(choice.n)
    assert np.array(record["surface"]["error"])[place] == record["error"] == choice.error
