"""A loaded estimator is the one that was saved, and what cannot be saved touches no file."""

import datetime
import io
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.modelling.estimators.tables import Quantiles, TablePipeline
from rmt_dask.modelling.saving.kinds import KINDS
from rmt_dask.models import kernels

DATA = Path(__file__).parents[1] / "data"
FORMAT_3 = sorted(file.parent for file in DATA.glob("model-3/*/model.json"))
METHODS = (
    "predict",
    "predict_interval",
    "predict_proba",
    "decision_function",
    "transform",
    "states",
)
QUICK_KERNELS = "relu", "laplacian", "polynomial", "fourier"
X, NEW = np.split(np.random.default_rng(0).normal(size=(36, 3)), [30])
y, Y = X[:, 0] + abs(X[:, 1]), abs(X[:, :2])
CODES, WEIGHTS = np.arange(30) % 3, 1.0 + np.arange(30) % 4
TABLE = pd.DataFrame(
    {
        "area": np.where(np.arange(30) % 7, X[:, 0], np.nan),
        "town": np.array(["Ely", "Rye", "Köln"])[CODES],
        "sold": pd.date_range("2020-01-13", periods=30).strftime("%d/%m/%Y"),
    }
)


def assert_same(found, expected):
    """Compare two values, and of estimators the public attributes, which include the parameters."""
    if isinstance(expected, BaseEstimator):
        assert type(found) is type(expected)
        public = [
            {name: value for name, value in vars(one).items() if not name.startswith("_")}
            for one in (found, expected)
        ]
        assert_same(*public)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.random.RandomState):
        assert_equal(found.get_state(legacy=False), expected.get_state(legacy=False))
    elif isinstance(expected, np.random.Generator):
        assert_equal(found.bit_generator.state, expected.bit_generator.state)
    elif isinstance(expected, np.ndarray):
        assert_array_equal(found, expected, strict=expected.dtype.kind != "U")
    else:
        assert found == expected and isinstance(found, bool) == isinstance(expected, bool)


def assert_same_outputs(found, expected, new):
    for method in METHODS:
        assert hasattr(found, method) == hasattr(expected, method)
        if hasattr(expected, method):
            ours, theirs = getattr(found, method)(new), getattr(expected, method)(new)
            assert type(ours) is type(theirs) and np.shape(ours) == np.shape(theirs)
            assert_array_equal(getattr(ours, "columns", []), getattr(theirs, "columns", []))
            if np.asarray(theirs).dtype == np.float64:
                assert_allclose(ours, theirs, rtol=1e-12, atol=1e-13)
            else:
                assert_same(ours, theirs)


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    """Save and load a model, and check that nothing public has changed."""
    path = tmp_path_factory.mktemp("saving") / "model"

    def reload(model, new=NEW):
        rmt.save_model(model, path, overwrite=True)
        loaded = rmt.load_model(path)
        assert_same(loaded, model)
        if new is not None:
            assert_same_outputs(loaded, model, new)
        return loaded

    return reload


@settings(max_examples=20)
@given(
    sigma=st.sampled_from(["relu", "erf(bias=1)", "paired_fourier", "laplacian_fourier"]),
    n=st.sampled_from([1, np.int32(5), 40.0]),
    gamma=st.sampled_from(["auto", 0, np.float32(0.1)]),
    weights=st.sampled_from(["gaussian", "student_t(df=5)"]),
    flags=st.tuples(st.booleans(), st.booleans()),
    random_state=st.sampled_from([None, 7]),
    targets=st.sampled_from([y, y[:, None], Y]),
    rows=st.sampled_from([{}, {"sample_weight": WEIGHTS}, {"groups": np.arange(30) // 3}]),
)
def test_regressors(reloaded, sigma, n, gamma, weights, flags, random_state, targets, rows):
    model = rmt.RandomFeatureRegressor(sigma, n, gamma, weights=weights, random_state=random_state)
    model.set_params(fit_intercept=flags[0], center_targets=flags[1])
    reloaded(model.fit(X, targets, **rows))


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_loss(reloaded, loss, classes):
    model = rmt.RandomFeatureClassifier(n=6, gamma=0.1, loss=loss, class_weight="balanced")
    reloaded(model.fit(X, np.arange(30) % classes, sample_weight=WEIGHTS))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([-1, 0, 1], np.int8),
        np.array([0.1, 2.5], np.float32),
        np.array([1.0, 2.0, 3.0]),
        np.array(["01", "1", "é\n"]),
        np.array(["None", "true"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[us]"),
        np.array([1, 90], "timedelta64[s]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_and_the_keys_of_their_weights_keep_their_types(reloaded, labels):
    weights = {label: i + 1 for i, label in enumerate(labels.tolist())}
    model = rmt.RandomFeatureClassifier(n=6, class_weight=weights)
    loaded = reloaded(model.fit(X, np.resize(labels, 30)))
    assert list(map(type, loaded.class_weight)) == list(map(type, weights))


@pytest.mark.parametrize(
    "generator",
    [
        np.random.RandomState(1),
        np.random.RandomState(np.random.PCG64(1)),
        np.random.default_rng(1),
        np.random.Generator(np.random.Philox(1)),
        np.random.Generator(np.random.SFC64(1)),
    ],
)
def test_a_generator_goes_on_where_it_was(reloaded, generator):
    model = rmt.RandomFeatures(n=4, random_state=generator).fit(X)
    loaded = reloaded(model)
    assert_array_equal(loaded.fit(X).components_, model.fit(X).components_)
    reloaded(rmt.RandomFeatureRegressor(n=4, random_state=generator).fit(X, y))
    reloaded(rmt.EchoStateRegressor(n=4, random_state=generator).fit(X, y))


def test_a_model_from_batches_is_saved_without_its_samples(reloaded, tmp_path):
    for model, targets, options in [
        (rmt.RandomFeatureRegressor(n=40), y, {}),
        (rmt.RandomFeatureClassifier(n=8), CODES, {"classes": [0, 1, 2, 3]}),
    ]:
        model.partial_fit(X[:10], targets[:10], **options).partial_fit(X[10:], targets[10:])
        with pytest.raises(ValueError, match="holds no samples"):
            reloaded(model).partial_fit(X, targets)
        rmt.save_model(model, tmp_path / "model", overwrite=True)
        with np.load(tmp_path / "model" / "arrays.npz") as arrays:
            assert not any(np.isin(values, np.c_[X, y]).any() for values in arrays.values())


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(name, marks=() if name in QUICK_KERNELS else pytest.mark.slow)
        for name in kernels.DEFAULTS
    ],
)
def test_every_kernel(reloaded, kernel):
    reloaded(rmt.KernelRidgeRegressor(kernel, 0.1).fit(X[:12], y[:12]))


@pytest.mark.parametrize("kernel", ["linear", "thin_plate", "gaussian(length=2)"])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_kernels_with_weights_and_several_targets(reloaded, kernel, fit_intercept):
    model = rmt.KernelRidgeRegressor(kernel, fit_intercept=fit_intercept)
    reloaded(model.fit(np.asfortranarray(X), Y, sample_weight=WEIGHTS))


def test_a_model_without_intervals_says_so_after_loading(reloaded):
    for model in (rmt.RandomFeatureRegressor(n=4), rmt.KernelRidgeRegressor(ridge=1)):
        loaded = reloaded(model.fit(X[:1], y[:1]), None)
        assert_allclose(loaded.predict(NEW), model.predict(NEW))
        with pytest.raises(ValueError, match="no held-out predictions"):
            loaded.predict_interval(NEW)


def test_an_echo_state_network_goes_on_from_its_last_step(reloaded):
    model = rmt.EchoStateRegressor("tanh(scale=0.3, bias=0.2)", 6, leak=0.5, washout=2)
    loaded = reloaded(model.fit(X, Y))
    assert_allclose(loaded.predict(NEW, from_rest=True), model.predict(NEW, from_rest=True))
    reloaded(model.set_params(fit_intercept=False).fit(X[:, 0], y), NEW[:, 0])


@pytest.mark.parametrize(
    "step",
    [
        rmt.Preprocessor(keep_indicators=True),
        rmt.Preprocessor("none"),
        rmt.Preprocessor("center", 2, "pca"),
        rmt.Preprocessor("separate", 2),
        rmt.RandomFeatures("fourier", 5, seed=3),
        rmt.TableEncoder(),
        Quantiles(),
    ],
    ids=repr,
)
def test_transformers_keep_their_names_and_their_kind_of_output(reloaded, step):
    reloaded(clone(step).fit(X))
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    reloaded(clone(step).set_output(transform="pandas").fit(frame), frame)


def nested_pipeline():
    encoder = rmt.TableEncoder({"sold": "%d/%m/%Y"})
    inner = Pipeline([("a.b/c", Quantiles()), ("", None), ("..", rmt.Preprocessor(p=4))])
    steps = [("größe", encoder), ("skip", "passthrough"), ("inner", inner)]
    return TablePipeline(
        [*steps, ("0", rmt.RandomFeatures(n=5)), ("1", rmt.KernelRidgeRegressor())]
    )


def test_pipelines_of_any_names_and_nesting(reloaded):
    model = nested_pipeline().fit(TABLE, y)
    model.about_ = {"targets": ["price"], "mine": {"rows": np.int64(30), "list": [1.5, None]}}
    loaded = reloaded(reloaded(model, TABLE), TABLE)
    assert_allclose(clone(loaded).fit(TABLE, y).predict(TABLE), model.predict(TABLE))
    reloaded(nested_pipeline()[:-1].set_output(transform="pandas").fit(TABLE), TABLE)
    reloaded(make_pipeline(rmt.Preprocessor(), "passthrough").fit(X))


@pytest.mark.parametrize(("then", "now"), [("default", "pandas"), ("pandas", "default")])
def test_a_pipeline_does_not_depend_on_the_global_kind_of_output(reloaded, then, now):
    with sklearn.config_context(transform_output=then):
        model = nested_pipeline().fit(TABLE, y)
        expected = model.predict(TABLE)
    with sklearn.config_context(transform_output=now):
        assert_allclose(reloaded(model, None).predict(TABLE), expected)


@pytest.mark.parametrize(
    "value",
    [(1, [2.5, None]), {"a"}, float("inf"), np.arange(3), {(1, 2): datetime.date(2020, 1, 1)}],
    ids=repr,
)
def test_a_parameter_keeps_its_type(reloaded, value):
    reloaded(rmt.RandomFeatureRegressor(n=2).fit(X, y).set_params(gamma=value))


class Mine(rmt.RandomFeatureRegressor):
    pass


def nested(depth):
    return make_pipeline(nested(depth - 1)) if depth > 1 else rmt.Preprocessor().fit(X)


def with_about(**about):
    model = TablePipeline([("scale", rmt.Preprocessor())]).fit(X)
    model.about_ = about
    return model


OWN_SIGMA, OWN_KERNEL = rmt.Activation("mine", np.tanh), rmt.Kernel("mine", lambda A, B: A @ B.T)
REFUSED = [
    (lambda: rmt.RandomFeatureRegressor(OWN_SIGMA, 4).fit(X, y), "your own Activation 'mine'"),
    (lambda: rmt.EchoStateRegressor(OWN_SIGMA, 4).fit(X, y), "your own Activation 'mine'"),
    (lambda: rmt.KernelRidgeRegressor(OWN_KERNEL).fit(X, y), "your own Kernel 'mine'"),
    (lambda: make_pipeline(make_pipeline(StandardScaler())).fit(X), "StandardScaler is neither"),
    (lambda: Mine(n=4).fit(X, y), "Mine is neither"),
    (lambda: "model", "str is neither"),
    (lambda: Pipeline([("a", rmt.Preprocessor().fit(X))], memory="cache"), "memory=None"),
    (lambda: nested(21), "limit of 20 levels"),
    (lambda: with_about(when=datetime.date(2020, 1, 1)), "JSON has no type"),
    (lambda: with_about(targets="price"), "about_.targets"),
    (lambda: rmt.RandomFeatures(n=4).fit(X).set_params(sigma="abs"), "fit it again"),
    (lambda: rmt.RandomFeatureRegressor(n=4).fit(X, y).set_params(seed=1), "fit it again"),
    (lambda: rmt.KernelRidgeRegressor().fit(X, y).set_params(kernel="erf"), "fit it again"),
    (lambda: rmt.KernelRidgeRegressor().fit(X, y).set_params(fit_intercept=False), "fit it again"),
    (lambda: rmt.EchoStateRegressor(n=4).fit(X, y).set_params(leak=0.5), "fit it again"),
    (
        lambda: make_pipeline(rmt.TableEncoder(), rmt.Preprocessor("separate")).fit(X),
        "rows beside it",
    ),
]


@pytest.mark.parametrize(("make", "message"), REFUSED)
def test_what_cannot_be_saved_is_refused_and_replaces_nothing(make, message, tmp_path):
    rmt.save_model(rmt.Preprocessor().fit(X), tmp_path / "model")
    before = {file: file.stat().st_mtime_ns for file in [tmp_path, *tmp_path.rglob("*")]}
    with pytest.raises(ValueError, match=f"cannot be saved: .*{message}"):
        rmt.save_model(make(), tmp_path / "model", overwrite=True)
    assert {file: file.stat().st_mtime_ns for file in [tmp_path, *tmp_path.rglob("*")]} == before


def test_the_deepest_nesting_is_saved(reloaded):
    reloaded(nested(20), None)


def test_an_unfitted_step_is_refused(tmp_path):
    model = make_pipeline(rmt.Preprocessor(), rmt.RandomFeatures(n=4).fit(X))
    with pytest.raises(NotFittedError, match="Preprocessor"):
        rmt.save_model(model, tmp_path / "model")


@pytest.mark.slow
def test_every_public_estimator_can_be_saved():
    public = [getattr(rmt, name) for name in rmt.__all__]
    estimators = {one for one in public if isinstance(one, type) and issubclass(one, BaseEstimator)}
    assert estimators <= {entry.estimator for entry in KINDS.values()}


@pytest.mark.filterwarnings("ignore::rmt_dask.DataWarning")
@pytest.mark.parametrize(
    ("folder", "rows", "predictions"),
    [
        ("model-1/price", "new.csv", "price.csv"),
        ("model-1/town", "new.csv", "town.csv"),
        ("model-2/price", "houses.csv", "price.csv"),
        ("model-2/town", "houses.csv", "town.csv"),
    ],
)
def test_an_old_model_predicts_what_it_did_also_when_saved_anew(
    folder, rows, predictions, tmp_path
):
    old = DATA / folder
    model = rmt.load_model(old)
    assert model.about_ == json.loads((old / "model.json").read_text("utf-8"))["about"]
    rmt.save_model(model, tmp_path / "model")
    assert_same(rmt.load_model(tmp_path / "model"), model)
    for path in (old, tmp_path / "model"):
        result = CliRunner().invoke(main, ["predict", str(path), str(old.parent / rows)])
        assert result.exit_code == 0, result.output
        found, expected = map(pd.read_csv, (io.StringIO(result.stdout), old.parent / predictions))
        pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-7)


def test_a_model_of_format_2_without_an_encoder(reloaded):
    frozen = json.loads((DATA / "model-2" / "bare.json").read_text("utf-8"))
    model = reloaded(rmt.load_model(DATA / "model-2" / "bare"))
    assert_allclose(model.predict_interval(frozen["X"]), frozen["bounds"], rtol=1e-10)


@pytest.mark.parametrize("folder", FORMAT_3, ids=lambda folder: folder.name)
def test_a_model_of_format_3_gives_what_it_did(folder):
    found = runpy.run_path(str(folder.parent / "made_by.py"))["outputs"](rmt.load_model(folder))
    frozen = json.loads(folder.with_suffix(".json").read_text("utf-8"))
    assert found.keys() == frozen.keys()
    for method, expected in frozen.items():
        if np.array(expected).dtype == np.float64:
            assert_allclose(found[method], expected, rtol=1e-9, atol=1e-12)
        else:
            assert found[method] == expected


def test_every_kind_is_frozen_and_documented():
    frozen = "".join((folder / "model.json").read_text("utf-8") for folder in FORMAT_3)
    assert KINDS.keys() <= set(re.findall(r'"kind": "(\w+)"', frozen))
    page = (DATA.parents[1] / "docs" / "model-format.md").read_text("utf-8")
    assert KINDS.keys() <= set(re.findall(r"`(\w+)`", page))


def test_the_pickled_estimators_of_release_0_2_can_be_saved(tmp_path):
    new, pickled = rmt.load_pickle(DATA / "release-0.2" / "pickles.pkl")["arrays"]
    assert len(pickled) == 12
    for model, _ in pickled:
        rmt.save_model(model, tmp_path / "model", overwrite=True)
        assert_same_outputs(rmt.load_model(tmp_path / "model"), model, new)
