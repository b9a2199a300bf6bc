"""The table estimators in use: their answers, their command, their file and their refusals."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from table_files import cli

import rmt_dask as rmt
from rmt_dask.modelling.tables.judging import metrics
from rmt_dask.modelling.tables.learning import scales
from rmt_dask.readouts import in_blocks

pytestmark = pytest.mark.filterwarnings("default::rmt_dask.DataWarning")


def houses(rows, seed=0):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, rows).round(1), rng.choice(["Ely", "Rye", "=Hove"], rows)
    table = pd.DataFrame(
        {
            "id": [f"{i:03}" for i in range(rows)],
            "area": area,
            "rooms": (area / 30 + rng.normal(size=rows) / 5).round(2),
            "town": town,
            "noise": rng.normal(size=rows).round(3),
        }
    )
    price = area * np.where(town == "Ely", 3, 2) + 100 * (area > 120) + 5 * rng.normal(size=rows)
    return table, pd.Series(price.round(2), name="price")


@pytest.fixture(scope="module")
def fitted():
    return rmt.TableRegressor(max_n=256).fit(*houses(150))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_learns_a_step_and_an_interaction_and_says_which_columns_matter(fitted):
    X, y = houses(1000, seed=1)
    error, report = np.sqrt(np.mean((fitted.predict(X) - y) ** 2)), fitted.report_
    assert error < 0.6 * report.linear_metrics["rmse"]
    assert abs(error - report.metrics["rmse"]) < 3 * report.metrics_stderr["rmse"]
    shares = fitted.importances_
    assert shares.index.tolist() == X.columns.tolist() and shares.sum() == pytest.approx(1)
    assert shares.area > shares.town > 0.05 > 0.005 > shares.noise and shares.id == 0
    assert "RMSE" in str(report).splitlines()[2] and len(str(report).splitlines()) < 13


def test_rows_unlike_those_of_training_are_marked(fitted):
    X = pd.DataFrame(
        {
            "area": [90, 90, 9e9, None, 190],
            "rooms": [3, 3, 3, 3, 1.2],
            "town": ["Ely", "Bath", "Ely", "Ely", "Ely"],
            "noise": 0,
        },
        index=list("abcde"),
    )
    answers = fitted.predict_table(X)
    assert answers.unusual.to_dict() == {
        "a": "",
        "b": "unknown category: town",
        "c": "far outside the range: area",
        "d": "gap: area",
        "e": "odd combination",
    }
    assert answers.prediction.between(0, 1500).all()
    with pytest.warns(rmt.DataWarning, match="unknown category: town"):
        assert_array_equal(fitted.predict(X), answers.prediction)


def test_the_command_and_the_estimator_are_one_path(fitted):
    X, y = houses(150)
    X.assign(price=y).to_csv("t.csv", index=False)
    said = cli("fit t.csv --target price --max-n 256 -o m --plot pick.svg").stdout
    assert said.splitlines()[:5] == str(fitted.report_).splitlines()[:5]
    assert said.rpartition("Trained on")[0] in cli("info m").stdout
    assert "pick: $n" in Path("pick.svg").read_text("utf-8")
    written = cli("predict m t.csv --copy id --copy town").stdout
    found = pd.read_csv(io.StringIO(written), dtype={"id": str}, keep_default_na=False)
    assert found.id.tolist() == X.id.tolist() and set(found.town) == {"Ely", "Rye", "'=Hove"}
    assert_frame_equal(found.iloc[:, 2:], fitted.predict_table(X), check_dtype=False, rtol=1e-6)


def test_a_key_is_copied_as_it_is(fitted):
    rmt.save_model(fitted, "m")
    X = houses(3)[0]
    X.assign(id=["NA", "-5", "a;=b"]).to_csv("t.csv", index=False)
    X.assign(id=pd.array([2**60 + 1, None, 3])).to_parquet("t.parquet")
    for file, keys in [
        ("t.csv", ['"NA"', '"-5"', '"a;=b"']),
        ("t.parquet", [f"{2**60 + 1}", "", "3"]),
    ]:
        lines = cli(f"predict m {file} --copy ID").stdout.splitlines()
        assert [line.split(",")[0] for line in lines[1:]] == keys
    assert "--copy 'key' is not a column" in cli("predict m t.csv --copy key -o o.csv", 1).stderr
    X.assign(lower=1).to_csv("t.csv", index=False)
    assert "also a column" in cli("predict m t.csv --copy lower -o o.csv", 1).stderr
    assert not Path("o.csv").exists()


def test_it_is_saved_and_pickled_whole(fitted):
    rmt.save_model(fitted, "m")
    X = houses(20, seed=2)[0].assign(town=["Bath", "Ely"] * 10)
    for copy in (rmt.load_model("m"), pickle.loads(pickle.dumps(fitted))):
        assert_frame_equal(copy.predict_table(X, 0.8), fitted.predict_table(X, 0.8))
        assert copy.report_ == fitted.report_ and copy.importances_.equals(fitted.importances_)


def test_predict_serves_other_pipelines_and_refuses_a_model_without_columns():
    X, y = houses(40)
    X.to_csv("t.csv", index=False)
    kernel = make_pipeline(rmt.TableEncoder(), rmt.KernelRidgeRegressor()).fit(X, y)
    hinge = rmt.RandomFeatureClassifier(n=8, gamma=1, loss="hinge")
    for model in (kernel, make_pipeline(rmt.TableEncoder(), hinge).fit(X, y > 300)):
        rmt.save_model(model, "m", overwrite=True)
        found = pd.read_csv(io.StringIO(cli("predict m t.csv").stdout))
        assert_allclose(found.prediction, model.predict(X), rtol=1e-9)
        assert "TableEncoder" in cli("info m").stdout
    rmt.save_model(kernel[-1], "m", overwrite=True)
    assert "Use any other in Python" in cli("predict m t.csv", 1).stderr


def test_several_targets_each_get_their_own_answers(rng):
    X = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    Y = pd.DataFrame({"big": 1e6 * X.a, "small": np.exp(X.b) / 1e6, "fixed": 7.0})
    model = rmt.TableRegressor(max_n=128).fit(
        X, Y * (1 + rng.normal(size=(100, 1)) * [0.01, 0.01, 0])
    )
    answers = model.predict_table(X)
    for name in Y:
        assert_allclose(answers[f"prediction_{name}"], Y[name], rtol=0.1, atol=0.2 * Y[name].std())
    assert_allclose(model.importances_, 0.5, atol=0.2)


@pytest.mark.parametrize("labels", [[False, True], ["01", "1"], [0.5, 1.5], [3, 1, 2]])
def test_labels_come_back_as_they_went_in(labels, rng):
    codes = rng.permutation(30) % len(labels)
    X, y = (codes + rng.normal(size=30) / 20)[:, None], np.array(labels)[codes]
    rmt.save_model(rmt.TableClassifier(max_n=16).fit(X, y), "m")
    assert_array_equal(rmt.load_model("m").predict(X), y, strict=True)


def test_a_constant_target_needs_no_network(rng):
    rmt.save_model(rmt.TableRegressor().fit(X := rng.normal(size=(20, 2)), np.full(20, 2.5)), "m")
    assert_allclose(rmt.load_model("m").predict_table(X).iloc[:, :3], 2.5)
    [models] = json.loads(Path("m/model.json").read_text("utf-8"))["model"]["state"]["models"]
    assert models["network"] is None


def test_the_name_of_a_time_zone_is_a_category(rng):
    X = pd.DataFrame({"zone": ["Z", "UTC", "Z", "GMT"] * 5})
    model = rmt.TableRegressor(max_n=128).fit(X, 1.0 * (X.zone == "Z"))
    assert model.predict(X[:2]).round().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"groups": "twon"}, {}, "groups='twon' is not a column"),
        ({"groups": np.arange(150)}, {}, "Put it into the table"),
        ({"groups": "town"}, {"town": "Ely"}, "all in one group"),
        ({"groups": "town", "order": "area"}, {}, "cannot be combined"),
        ({"order": "noise"}, {"noise": 1}, "all at one time"),
        ({"keep": "ids"}, {}, "keep='ids' is not a column"),
        ({"sigma": "rleu"}, {}, "relu"),
        ({"tolerance": -1}, {}, "tolerance"),
        ({"transforms": "no"}, {}, "neither True nor False"),
        ({}, {"area": [1e-200, 2e-200] * 75}, "'area' stays below 1e-70"),
        ({}, {"area": [1, np.inf] * 75}, "row 1 .*'area'"),
        ({}, {"area": [1, 1e300] * 75}, "'area' has 1e.300 in row 1"),
        ({"exclude": ["area", "rooms", "noise"]}, {"town": "Ely"}, "the same inputs"),
    ],
)
def test_bad_input_is_named_and_keeps_the_old_model(options, change, message, fitted):
    model, (X, y) = pickle.loads(pickle.dumps(fitted)), houses(150)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X.assign(**change), y)
    assert_array_equal(model.predict(X), fitted.predict(X))


@pytest.mark.slow
def test_a_cluster_gives_the_same_model(fitted, client):
    X, y = houses(150)
    found = rmt.TableRegressor(max_n=256).fit(X, y, client=client)
    assert_allclose(found.predict(X), fitted.predict(X), rtol=1e-4)
    inside = client.submit(rmt.TableRegressor(max_n=256).fit, X, y).result()
    assert_allclose(inside.predict(X), fitted.predict(X), rtol=1e-4)


@pytest.mark.parametrize("rows", [20, 700])
def test_the_readout_is_ridge_regression(rows, rng, monkeypatch):
    monkeypatch.setattr(in_blocks, "_BLOCK_ENTRIES", 1)
    F, Y = 1e4 + rng.normal(size=(rows, 30)), rng.normal(size=(rows, 2))
    found = in_blocks.fit(lambda some: F[some].copy(), 30, Y, 0.7)
    assert_allclose(found(F), Ridge(0.7, solver="svd").fit(F, Y).predict(F), atol=1e-8)


def test_the_scales_climb_the_likelihood_of_a_relu_network(rng):
    Z, y, units = rng.normal(size=(25, 3)), rng.normal(size=(25, 1)), np.arange(25) // 2

    def likelihood(logs):
        inputs = Z * np.exp(logs[:3])
        A = 2 * np.pi * rmt.kernel_matrix("relu(bias=1)", inputs) + np.exp(logs[3]) * np.eye(25)
        A += np.exp(logs[4]) * (units[:, None] == units)
        amplitude = y[:, 0] @ np.linalg.solve(A, y[:, 0]) / 25
        return stats.multivariate_normal(cov=amplitude * A).logpdf(y[:, 0])

    expected = [(likelihood(step) - likelihood(-step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(np.concatenate(scales._gradient(Z, y, units, 1.0, 1.0)), expected, atol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metrics_are_scikit_learns_and_their_errors_those_of_resampling(classes, rng):
    def draw():
        chances = rng.dirichlet(np.ones(classes), 200).round(1) + 0.1  # with ties
        chances /= chances.sum(axis=1, keepdims=True)
        codes = (rng.random((200, 1)) > chances.cumsum(axis=1)).sum(axis=1)
        Y = metrics.as_outputs(np.eye(classes)[codes])
        return codes, chances, metrics.measure(Y, chances, np.arange(200), has_classes=True)

    codes, chances, found = draw()
    auc = roc_auc_score(codes, chances[:, 1] if classes == 2 else chances, multi_class="ovr")
    assert_allclose(
        [found.metrics["auc"], found.metrics["log_loss"]], [auc, log_loss(codes, chances)]
    )
    spread = pd.DataFrame(draw()[2].metrics for _ in range(60)).std()
    assert_allclose(pd.Series(found.metrics_stderr), spread, rtol=0.35)
