"""A table's model keeps its promise on fresh rows, with no option but the target."""

import numpy as np
import pandas as pd
import pytest
from conftest import outside_data
from numpy.testing import assert_allclose
from scipy import special
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, roc_auc_score

import rmt_dask as rmt

pytestmark = pytest.mark.filterwarnings("ignore::rmt_dask.DataWarning")
slow = pytest.mark.slow


def public(name, target):
    table = pd.read_csv(outside_data("tables") / name)
    return table.drop(columns=target), table[target]


def normal(rng, rows, columns):
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")


def real(model, X, y):
    """Return the RMSE, and the share of the targets within the 90% intervals."""
    answers = model.predict_table(X)
    covered = (answers.lower <= y) & (y <= answers.upper)
    return np.sqrt(np.mean((answers.prediction - y) ** 2)), covered.mean()


def test_noise_promises_nothing_however_many_columns_there_are(rng):
    report = rmt.TableRegressor().fit(normal(rng, 80, 40), y := rng.normal(size=80)).report_
    assert report.error > 0.95 * y.var() and not report.beats_constant
    assert "does not beat the constant" in str(report)


def test_copies_of_noise_promise_nothing(rng):
    X, y = pd.concat([normal(rng, 50, 3)] * 2), np.tile(rng.normal(size=50), 2)
    assert rmt.TableRegressor().fit(X, y).report_.error > 0.9 * y.var()


@pytest.mark.parametrize("name", ["listing_id", "listing"])
@pytest.mark.parametrize("steps", [1, 1000])
def test_an_identifier_of_a_sorted_table_is_no_input(name, steps, rng):
    X, y = normal(rng, 60, 1), np.sort(rng.normal(size=60))
    X[name] = rng.integers(1, steps + 1, 60).cumsum()
    model = rmt.TableRegressor(max_n=128).fit(X, y)
    assert model.importances_[name] == 0 and model.report_.metrics["r2"] < 0.1
    assert f"{name}: left out: an identifier" in str(model.report_)


def test_an_identifier_can_be_kept_and_a_sorted_measurement_is_none(rng):
    X = normal(rng, 60, 1).assign(id=range(60), area=rng.integers(1, 1000, 60).cumsum())
    y = X.area / 1e4 + rng.normal(size=60) / 2
    for options in ({}, {"keep": "id", "exclude": "area"}):
        assert rmt.TableRegressor(max_n=128, **options).fit(X, y).report_.metrics["r2"] > 0.5


def test_a_sum_of_two_columns_is_named(rng):
    X = normal(rng, 80, 5)
    model = rmt.TableRegressor(max_n=128).fit(X, X.x1 + X.x3 / 50)
    assert "follows almost exactly from x1, x3." in str(model.report_)
    assert_allclose(model.predict(1.5 * X), 1.5 * (X.x1 + X.x3 / 50), atol=1e-6)


def test_two_values_with_flipped_labels(rng):
    x = np.arange(500) % 2
    y = x ^ (np.arange(500) < 25)
    order = rng.permutation(500)
    model = rmt.TableClassifier(max_n=128, max_loo=500).fit(x[order, None], y[order])
    assert model.report_.linear_metrics["accuracy"] == model.report_.metrics["accuracy"] == 0.95
    assert_allclose(model.predict_proba([[0], [1]]).diagonal(), 0.95, atol=0.005)


@slow
def test_the_same_from_many_rows(rng):
    x = rng.integers(2, size=50_000)
    model = rmt.TableClassifier().fit(x[:, None], x ^ (rng.random(50_000) < 0.05))
    assert_allclose(model.predict_proba([[0], [1]]).diagonal(), 0.95, atol=0.01)


def drifting(rng, rows):
    X = normal(rng, rows, 2).assign(day=pd.date_range("2020-01-01", periods=rows))
    return X, X.x0 + rng.normal(size=rows).cumsum() / 2


@pytest.mark.parametrize("clue", ["column", "text", "index", "number"])
def test_a_drifting_level_is_validated_forward(clue, rng):
    X, y = drifting(rng, 150)
    X = {
        "column": X,
        "text": X.astype({"day": str}),
        "index": X.set_index("day"),
        "number": X.assign(day=range(150)),
    }[clue]
    report = rmt.TableRegressor(max_n=128).fit(X, y.to_numpy()).report_
    assert report.method == "forward" and "validation went forward" in str(report)
    assert report.error > 1  # Between its neighbours, a row would be missed by about 0.3.


def test_time_counts_only_if_the_rows_depend_on_it_and_the_user_agrees(rng):
    X, y = drifting(rng, 100)
    assert rmt.TableRegressor(order="none", max_n=128).fit(X, y).report_.by is None
    independent = X.x0 + rng.normal(size=100)
    assert rmt.TableRegressor(max_n=128).fit(X, independent).report_.method == "cross-validation"
    given = rmt.TableRegressor(order="day", max_n=128).fit(X, independent)
    assert (given.report_.method, given.report_.by) == ("forward", "day")
    assert len(given.predict(X.drop(columns="day"))) == 100


def patients(rng, first, count):
    which = np.repeat(np.arange(count), 6)
    X = normal(rng, len(which), 1).assign(patient_id=first + which)
    return X, X.x0 + 2 * rng.normal(size=count)[which] + 0.2 * rng.normal(size=len(which))


def test_a_new_category_has_its_own_promise_and_interval(rng):
    (X, y), (X_new, y_new) = patients(rng, 0, 30), patients(rng, 100, 300)
    model = rmt.TableRegressor(max_n=256).fit(X, y)
    error, covered = real(model, X_new, y_new)
    assert model.report_.metrics["rmse"] < 0.6 and "for a new patient_id" in str(model.report_)
    assert 0.7 < error / model.report_.harder["patient_id"]["metrics"]["rmse"] < 1.4
    assert covered > 0.8
    assert model.predict_table(X_new).unusual.str.endswith("unknown category: patient_id").all()
    grouped = rmt.TableRegressor(groups="patient_id", max_n=256).fit(X, y)
    assert grouped.report_.method == "leave-group-out"
    assert 0.7 < real(grouped, X_new, y_new)[0] / grouped.report_.metrics["rmse"] < 1.4


def test_an_unknown_one_of_a_few_categories_widens_the_interval(rng):
    X = normal(rng, 90, 1).assign(kind=rng.choice(list("abc"), 90))
    y = X.x0 + X.kind.map({"a": -3, "b": 0, "c": 3}) + 0.1 * rng.normal(size=90)
    lower, upper = (
        rmt.TableRegressor(max_n=128).fit(X, y).predict_interval(X[:2].assign(kind=["a", "z"]))
    )
    assert upper[0] - lower[0] < 1 and lower[1] < X.x0[1] - 3 < X.x0[1] + 3 < upper[1]


@slow
def test_an_interval_follows_a_column_that_moves_only_the_noise(rng):
    X = normal(rng, 11_500, 3)
    y = np.sin(2 * X.x0) + 0.3 * np.exp(0.6 * X.x1) * rng.normal(size=len(X))
    model, new = rmt.TableRegressor().fit(X[:1500], y[:1500]), X[1500:]
    for coverage in (0.5, 0.9):
        covered = y[1500:].between(*model.predict_interval(new, coverage))
        assert_allclose(covered.groupby(pd.qcut(new.x1, 5)).mean(), coverage, atol=0.07)


@slow
def test_a_thousand_categories_all_count(rng):
    effects, codes = rng.normal(size=1000), rng.integers(1000, size=16_000)
    X = normal(rng, 16_000, 1).assign(shop=codes.astype(str))
    y = X.x0 + effects[codes] + 0.5 * rng.normal(size=16_000)
    model = rmt.TableRegressor(categorical="shop").fit(X[:12_000], y[:12_000])
    error, covered = real(model, X[12_000:], y[12_000:])
    assert error < 0.56 and 0.87 < covered < 0.93  # Twelve rows of each allow 0.52.
    assert_allclose(model.report_.metrics["rmse"], error, rtol=0.07)


@slow
@pytest.mark.parametrize("seed", range(3))
def test_weak_columns_and_a_rare_class(seed):
    rng = np.random.default_rng(seed)
    X = normal(rng, 24_000, 85)
    y = np.where(
        rng.random(24_000) < special.expit(X @ rng.normal(size=85) / 10 - 3.1), "Yes", "No"
    )
    model = rmt.TableClassifier().fit(X[:4000], y[:4000])
    rival = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=[0], use_legacy_attributes=False)
    own, other = (m.predict_proba(X[4000:])[:, 1] for m in (model, rival.fit(X[:4000], y[:4000])))
    assert roc_auc_score(y[4000:], own) > roc_auc_score(y[4000:], other) - 0.015
    said, stderr = model.report_.metrics, model.report_.metrics_stderr
    assert abs(said["auc"] - roc_auc_score(y[4000:], own)) < 3 * stderr["auc"]
    other_loss = log_loss(y[4000:], other)
    assert log_loss(y[4000:], own) < 1.01 * other_loss


def test_a_class_that_is_never_predicted_is_named(rng):
    y = np.where(np.arange(100) % 10, "No", "Yes")
    report = rmt.TableClassifier(max_n=128).fit(normal(rng, 100, 1), rng.permutation(y)).report_
    assert "'Yes' is never predicted" in str(report) and "log loss" in str(report)


@slow
@pytest.mark.parametrize("steps", [1, 30])
def test_sacramento_sorted_by_price_with_a_rising_number(steps, rng):
    X, y = public("sacramento.csv", "price")
    train, test = np.split(rng.permutation(len(X)), [700])
    train = train[np.argsort(y[train].to_numpy())]
    X.loc[np.r_[train, test], "listing"] = rng.integers(1, steps + 1, len(X)).cumsum()
    model = rmt.TableRegressor().fit(X.loc[train], y[train])
    error, covered = real(model, X.loc[test], y[test])
    assert 0.75 < error / model.report_.metrics["rmse"] < 1.33 and covered > 0.84
    nowhere = X.loc[test[:1]].assign(latitude=0, longitude=0)
    answer = model.predict_table(nowhere).iloc[0]
    assert 0 <= answer.prediction < y.max() and "range: latitude" in answer.unusual
    with pytest.warns(rmt.DataWarning, match="far outside the range: latitude"):
        model.predict(nowhere)


@slow
def test_the_stock_exchange_is_validated_forward():
    X, y = public("nyse.csv", "log_volatility")
    model = rmt.TableRegressor().fit(X[:1000], y[:1000])
    error, covered = real(model, X[1000:], y[1000:])
    assert model.report_.method == "forward" and covered > 0.84
    assert error < 1.3 * model.report_.metrics["rmse"]


@slow
def test_life_expectancy_in_other_countries():
    X, y = public("gapminder.csv", "lifeExp")
    model = rmt.TableRegressor().fit(X[:720], y[:720])
    error, covered = real(model, X[720:], y[720:])
    assert error < 1.3 * model.report_.harder["country"]["metrics"]["rmse"] and covered > 0.84
    assert model.report_.metrics["rmse"] < 2


@slow
def test_the_chances_of_churn_are_its_frequencies():
    X, y = public("churn.csv.gz", "churn")
    said = rmt.TableClassifier().fit(X[:1500], y[:1500]).predict_proba(X[1500:])[:, 1]
    gaps = pd.Series(said - (y[1500:] == "yes").to_numpy()).groupby(
        np.digitize(said, [0.1, 0.3, 0.7, 0.9])
    )
    assert (abs(gaps.mean()) < 0.02 + 3 * gaps.sem()).all()


@slow
@pytest.mark.parametrize(
    ("name", "target"), [("gapminder.csv", "gdpPercap"), ("bikeshare.csv.gz", "bikers")]
)
def test_a_skewed_target_stays_positive_and_is_covered_throughout(name, target, rng):
    X, y = public(name, target)
    train, test = np.split(rng.permutation(len(X)), [1000])
    answers = rmt.TableRegressor().fit(X.loc[train], y[train]).predict_table(X.loc[test])
    covered = y[test].between(answers.lower, answers.upper).groupby(pd.qcut(answers.prediction, 5))
    assert answers.lower.min() >= 0 and covered.mean().between(0.83, 0.98).all()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    boosted = HistGradientBoostingRegressor().fit(X.loc[train], y[train]).predict(X.loc[test])
    assert np.mean((answers.prediction - y[test]) ** 2) < np.mean((boosted - y[test]) ** 2)


@slow
def test_every_lecturer_counts():
    X, y = public("insteval.csv.gz", "y")
    model, dummies = rmt.TableRegressor().fit(X[:1500], y[:1500]), pd.get_dummies(X)
    ridge = RidgeCV(np.logspace(-2, 3, 21)).fit(dummies[:1500], y[:1500]).predict(dummies[1500:])
    assert real(model, X[1500:], y[1500:])[0] < 1.01 * np.sqrt(np.mean((ridge - y[1500:]) ** 2))
    lecturers = X[:1500].drop_duplicates("d").assign(studage=4, lectage=2, service=0, dept=5)
    assert len(set(model.predict(lecturers).round(9))) == len(lecturers) > 190


@pytest.mark.parametrize("time", ["build_year", "sold"])
def test_a_time_excuses_a_rising_number_only_if_the_rows_are_in_its_order(time, rng):
    X, y = normal(rng, 60, 1), np.sort(rng.normal(size=60))
    X["listing"], years = rng.integers(1, 1000, 60).cumsum(), rng.integers(1950, 2008, 60)
    X[time] = years if time == "build_year" else pd.to_datetime(years, format="%Y")
    assert rmt.TableRegressor(max_n=128).fit(X, y).report_.metrics["r2"] < 0.1


def test_rows_among_the_times_of_training_have_a_model_of_their_own(rng, tmp_path):
    X, y = drifting(rng, 330)
    train, among = np.split(rng.permutation(300), [200])
    rmt.save_model(rmt.TableRegressor(max_n=256).fit(X.loc[train], y[train]), tmp_path / "m")
    model = rmt.load_model(tmp_path / "m")
    plain = rmt.TableRegressor(order="none", max_n=256).fit(X.loc[train], y[train])
    inside = X.loc[among[among < train.max()]]
    assert model.report_.method == "forward" and "a model of their own" in str(model.report_)
    assert_allclose(model.predict_interval(inside), plain.predict_interval(inside))
    later, usual = (np.diff(m.predict_interval(X[300:]), axis=0).mean() for m in (model, plain))
    assert later > 1.5 * usual and real(model, X[300:], y[300:])[1] > 0.8
    dates = pd.to_datetime(["1970-01-01", "2021-01-01", "2090-01-01"])
    marks = model.predict_table(X[:3].assign(day=dates)).unusual
    assert marks.str.contains("range: day").tolist() == [True, False, True]


@slow
@pytest.mark.parametrize("key", ["number", "excluded", "text beside a date"])
def test_new_subjects_get_their_own_promise_whatever_tells_them_apart(key, rng, tmp_path):
    subject, traits = np.repeat(np.arange(200), 8), rng.normal(size=(200, 3))
    X = normal(rng, 1600, 1).assign(age=traits[subject, 0], height=traits[subject, 1])
    y = 3 * traits[subject, 2] + X.x0 + 0.3 * rng.normal(size=1600)
    if key == "number":
        X["subject"] = subject
    elif key != "excluded":
        visits = np.tile(np.arange(8), 200)
        X = X.assign(subject=[f"P{one}" for one in subject], date=pd.to_datetime(visits, unit="D"))
        y += rng.normal(size=8)[visits]
    rmt.save_model(rmt.TableRegressor().fit(X[:480], y[:480]), tmp_path / "m")
    model = rmt.load_model(tmp_path / "m")
    [promise], (error, covered) = model.report_.harder.values(), real(model, X[480:], y[480:])
    assert error < 1.4 * promise["metrics"]["rmse"] and covered > 0.8
    assert np.diff(model.predict_interval(X[:480]), axis=0).mean() < error


def test_a_table_that_is_sorted_by_its_target_is_no_time_series(rng):
    X = normal(rng, 250, 2)
    y = (2 * X.x0 + np.sin(2 * X.x1) + 0.3 * rng.normal(size=250)).sort_values()
    assert rmt.TableRegressor(max_n=128).fit(X.loc[y.index], y).report_.by is None


def test_a_new_gap_widens_the_interval(rng):
    X = normal(rng, 600, 2)
    y = 2 * X.x0 + 0.3 * rng.normal(size=600)
    model = rmt.TableRegressor(max_n=128).fit(X[:100], y[:100])
    assert 0.8 < real(model, X[100:].assign(x0=np.nan), y[100:])[1] < 0.97


def test_the_report_names_a_wild_value_each_target_and_a_lost_measurement(rng):
    X = normal(rng, 40, 1).assign(heat=range(40))
    y = pd.DataFrame({"small": X.heat / 100, "wild": np.r_[99999, rng.normal(size=39)]})
    said = str(rmt.TableRegressor(max_n=128).fit(X, y).report_)
    assert "One value of wild, 99999," in said and "Each has: small 0.1" in said
    assert "It lacks heat" in said


def test_the_report_points_to_a_trend_that_is_no_input(rng):
    X, _ = drifting(rng, 80)
    report = rmt.TableRegressor(order="day", max_n=128).fit(X, X.x0 + np.arange(80)).report_
    assert "keep='day'" in str(report)
