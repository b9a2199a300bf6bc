"""``load_pickle``. test_release.py and test_release_0_2.py open the releases' own files."""

import pickle
import pkgutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import rmt_dask as rmt
from rmt_dask.modelling.old_pickles import TODAYS_NAMES

DATA = Path(__file__).parents[1] / "data"


def test_every_old_name_leads_to_something():
    for today in TODAYS_NAMES.values():
        assert callable(pkgutil.resolve_name(f"rmt_dask.{today}")), today


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_what_joblib_wrote_opens_and_goes_on_learning(release):
    old = rmt.load_pickle(DATA / "joblib" / f"release-{release}.joblib")
    X, y, new = old["X"], old["y"], old["X"][:9] / 2
    assert_allclose(old["model"].predict(X), old["predictions"], rtol=1e-9)
    fresh = rmt.RandomFeatureRegressor(n=8).fit(X, y)
    assert old["model"].get_params() == fresh.get_params()
    for model in (old["model"], fresh):
        model.partial_fit(new, new[:, 0])
    assert_allclose(old["model"].coef_, fresh.coef_, atol=1e-7)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_an_old_recommendation_prints_and_makes_its_model(release):
    old = rmt.load_pickle(DATA / "joblib" / f"release-{release}.joblib")
    choice = old["recommendation"]
    assert "sigma='relu', n=8" in repr(choice)
    assert choice.to_dict()["transform"] == "none"
    assert bool(choice.metrics) == (release == "0.2")
    X, y = old["X"], old["y"]
    network = rmt.RandomFeatureRegressor(
        "relu", 8, choice.gamma, fit_intercept=False, center_targets=True
    )
    expected = make_pipeline(rmt.Preprocessor(), network).fit(X, y).predict(X)
    assert_allclose(choice.estimator().fit(X, y).predict(X), expected)


def test_a_model_of_the_first_release_says_why_it_has_no_intervals():
    old = rmt.load_pickle(DATA / "joblib" / "release-0.1.joblib")
    with pytest.raises(ValueError, match=r"release 0\.1 .* Fit it again"):
        old["model"].predict_interval(old["X"])


@pytest.mark.parametrize("compress", [0, 3, "gzip", "xz"])
def test_a_file_of_this_release_opens_unchanged(compress, tmp_path, rng):
    X = rng.normal(size=(30, 2))
    model = rmt.RandomFeatureClassifier(n=8, class_weight="balanced").fit(X, X[:, 0] > 0.5)
    joblib.dump(model, tmp_path / "model", compress=compress)
    again = rmt.load_pickle(tmp_path / "model")
    assert again.get_params() == model.get_params()
    assert np.array_equal(again.predict_proba(X), model.predict_proba(X))


def test_what_does_not_carry_over_is_named(tmp_path):
    (tmp_path / "old.pkl").write_bytes(b"crmt_dask.analysis.resolvent\nResolvent\n.")
    with pytest.raises(pickle.UnpicklingError, match=r"Resolvent.*the release that wrote it"):
        rmt.load_pickle(tmp_path / "old.pkl")


def test_importing_the_package_installs_no_import_hook():
    """Some dependencies install hooks of their own, so each hook is judged by who defines it."""
    rmt.load_pickle(DATA / "release-0.1" / "pickles.pkl")
    assert all(hasattr(rmt, name) for name in rmt.__all__)  # which imports all their modules
    assert not [hook for hook in sys.meta_path if hook.__module__.startswith("rmt_dask")]
