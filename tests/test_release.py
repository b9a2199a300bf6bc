"""What users made with release 0.1 keeps working. tests/data/README.md describes the files."""

import pickle
import shutil
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from oracles import run

import rmt_dask as rmt
from rmt_dask.cli.main import main

FOLDER = Path(__file__).parent / "data" / "release-0.1"


@pytest.fixture
def pickles():
    return rmt.load_pickle(FOLDER / "pickles.pkl")


def outputs(model, X):
    names = ("decision_function", "predict", "transform")
    return getattr(model, next(name for name in names if hasattr(model, name)))(X)


def test_pickled_estimators_predict_what_they_did(pickles):
    assert len(pickles["estimators"]) == 18
    for model, expected in pickles["estimators"]:
        assert_allclose(outputs(model, pickles["new"]), expected, rtol=1e-6, atol=1e-9)
        again = pickle.loads(pickle.dumps(model))
        assert_allclose(outputs(again, pickles["new"]), expected, rtol=1e-6, atol=1e-9)


def test_a_pickled_regressor_goes_on_learning(pickles):
    X, y, new = pickles["X"], pickles["y"], pickles["new"]
    models = [m for m, _ in pickles["estimators"] if isinstance(m, rmt.RandomFeatureRegressor)]
    assert len(models) == 2
    for model in models:
        fresh = rmt.RandomFeatureRegressor(n=model.n).fit(X, y).partial_fit(new, new[:, 0])
        assert_allclose(model.partial_fit(new, new[:, 0]).coef_, fresh.coef_, atol=1e-7)


def test_pickled_data_sets_give_the_same_samples_and_can_be_swept(pickles):
    for data, expected in pickles["data"]:
        for found, stored in zip(data.load(3, 5), expected, strict=True):
            assert_allclose(found, stored, atol=1e-12)
        sweep = rmt.Sweep(data, "relu", 1, 4, 3, 5, iterative=pickles["options"])
        assert run(sweep).test_mse_empirical.notnull().all()


def cli(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


def edit_scenario(old, new):
    text = Path("study.toml").read_text()
    assert old in text
    Path("study.toml").write_text(text.replace(old, new))


def test_a_store_of_masked_ratios_is_extended_by_its_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))
    released = xr.open_zarr(FOLDER / "study" / "ratios.zarr").load()
    for command in ("plan", "run"):
        refusal = cli(f"{command} study.toml -o study --only ratios", code=1)
        assert "the axes ['n', 'p'] where this one has the axes ['n_over_T', 'p_over_T']" in refusal
    xr.testing.assert_identical(xr.open_zarr("study/ratios.zarr").load(), released)
    edit_scenario("n_over_T = 2\np_over_T = 0.25", "n = [40, 80, 90]\np = [5, 10]")
    cli("run study.toml -o study --only ratios")
    extended = xr.open_zarr("study/ratios.zarr").test_mse_empirical.load()
    assert extended.notnull().all() and extended.n.values.tolist() == [40, 80, 90]
    before = released.test_mse_empirical
    xr.testing.assert_equal(extended.sel(n=before.n).where(before.notnull()), before)


def test_a_scenario_finds_its_stores_complete_and_its_values_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))
    # The store of the ratios has the sizes as its axes, and only the cells at those ratios.
    data = rmt.datasets.teacher("tanh", test_size=10)
    sizes = {"n": [40, 80], "p": [5, 10], "T": [20, 40]}
    variables = ["test_mse_empirical", "test_mse_theory"]
    sweep = rmt.Sweep(data, "tanh(scale=2)", [0.1, 1], **sizes, seed=0, variables=variables)
    sweep = sweep.where((sweep.grid.n_over_T == 2) & (sweep.grid.p_over_T == 0.25))
    assert sweep.plan(store="study/ratios.zarr").cells_left == 0
    for folder in ("study", "fresh"):
        run(sweep, f"{folder}/ratios.zarr")
    for name in ("estimate", "spectrum"):
        assert "(0 to compute)" in cli(f"plan study.toml -o study --only {name}")
        cli(f"run study.toml -o study --only {name}")
        cli(f"run study.toml -o fresh --only {name}")
    for name in ("ratios", "estimate", "spectrum"):
        released = xr.open_zarr(FOLDER / "study" / f"{name}.zarr").load()
        released.attrs["numerics_revision"] = 2
        xr.testing.assert_identical(xr.open_zarr(f"study/{name}.zarr").load(), released)
        xr.testing.assert_allclose(
            xr.open_zarr(f"fresh/{name}.zarr").load()[list(released)], released, rtol=1e-6
        )
