"""What users made with release 0.2 keeps working. tests/data/README.md describes the files."""

import io
import runpy
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from oracles import run

import rmt_dask as rmt
from rmt_dask.cli.main import main

FOLDER = Path(__file__).parent / "data" / "release-0.2"
MADE_BY = runpy.run_path(str(FOLDER / "made_by.py"))
STORES = sorted(path.stem for path in FOLDER.glob("*.zarr"))
# For the stores that a fix concerns: the cells of each variable that it has changed.
OUTDATED = {
    "sweep": lambda ds: {"loo_mse_theory": True},
    "layers": lambda ds: {"loo_mse_theory": True},
    "ordered": lambda ds: {"loo_mse_theory": True},
    "weights": lambda ds: {
        "loo_mse_theory": True,
        "test_mse_theory": (ds.sigma == "relu") & (ds["weights"] == "rademacher"),
    },
    "population": lambda ds: {
        name: ds.population.str.startswith("isotropic") for name in ds if name != "status"
    },
}
RECOMPUTED = OUTDATED.keys() - {"ordered"}  # whose errors are only set aside


def sweep_of(name, grown=False):
    with warnings.catch_warnings(action="ignore"):  # of the other sweeps
        return MADE_BY["sweeps"](grown)[name]


@pytest.fixture
def pickles():
    return rmt.load_pickle(FOLDER / "pickles.pkl")


def test_there_is_a_store_of_each_kind_of_sweep():
    kinds = {xr.open_zarr(FOLDER / f"{name}.zarr").attrs["sweep"] for name in STORES}
    assert kinds == {name for name in rmt.__all__ if name.endswith("Sweep")}


def test_a_store_whose_split_parted_copies_keeps_its_values_aside(tmp_path):
    store = shutil.copytree(FOLDER / "kernel.zarr", tmp_path / "s.zarr")
    released = xr.open_zarr(store).load()
    with pytest.warns(UserWarning, match="outdated.* copies of a row are now on one side"):
        fresh = run(sweep_of("kernel", grown=True), store)
    stored = xr.open_zarr(store).load()
    assert stored["T"].values.tolist() == [44, 45]  # pairs cannot make up the 15 test rows
    for name in ("train_mse", "test_mse", "loo_mse", "dof"):
        assert stored[name].sel(T=45).isnull().all()
        assert_allclose(stored[f"{name}_outdated"].sel(released.indexes), released[name], rtol=0)
        assert_allclose(fresh[name].sel(T=[44]), run(sweep_of("kernel", grown=True))[name])


@pytest.mark.parametrize("name", [name for name in STORES if name != "kernel"])
def test_a_store_opens_resumes_and_extends(name, tmp_path):
    store = shutil.copytree(FOLDER / f"{name}.zarr", tmp_path / "s.zarr")
    released = xr.open_zarr(store).load()
    assert released.attrs["format_version"] == 2
    assert all(variable.notnull().all() for variable in released.values())
    outdated = OUTDATED.get(name, lambda ds: {})(released)
    changed = dict(outdated) if name in RECOMPUTED else {}
    if "test_mse_correction" in released:
        outdated["test_mse_correction"] = changed["test_mse_correction"] = True
    assert (sweep_of(name).plan(store=store).cells_left > 0) == bool(changed)
    for sweep in (sweep_of(name), sweep_of(name, grown=True)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            fresh = run(sweep, store)
        is_told = any("outdated" in str(warning.message) for warning in caught)
        assert is_told == (bool(outdated) and fresh.sizes == released.sizes)
        stored = xr.open_zarr(store).load()
        shared = [variable for variable in fresh if variable in released]
        xr.testing.assert_allclose(stored[shared], run(sweep)[shared], rtol=1e-6)
        for variable, then in released.items():
            now = stored.get(variable, stored.get(f"{variable}_outdated")).sel(then.indexes)
            assert ((now == then) | changed.get(variable, False)).all(), variable


@pytest.mark.parametrize("target", ["price", "town"])
def test_a_saved_model_predicts_what_it_did(target):
    command = ["predict", str(FOLDER / f"{target}-model"), str(FOLDER / "houses.csv")]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    released = pd.read_csv(FOLDER / f"{target}-predictions.csv")
    found = pd.read_csv(io.StringIO(result.stdout))
    pd.testing.assert_frame_equal(found[released.columns], released, rtol=1e-9)


def test_pickled_estimators_predict_what_they_did(pickles):
    new, on_arrays = pickles["arrays"]
    frame = MADE_BY["houses"]()[0][:5]
    assert (len(on_arrays), len(pickles["frames"])) == (12, 3)
    for models, inputs in ((on_arrays, new), (pickles["frames"], frame)):
        for model, expected in models:
            assert_allclose(MADE_BY["outputs"](model, inputs), expected, rtol=1e-6, atol=1e-9)


def test_pickled_data_sets_give_the_same_samples_and_can_be_swept(pickles):
    assert len(pickles["data"]) == 8
    for data, expected in pickles["data"]:
        for found, stored in zip(data.load(3, 5), expected, strict=True):
            assert_allclose(found, stored, atol=1e-12)
        assert run(rmt.Sweep(data, "relu", 1, 4, 3, 12)).test_mse_empirical.notnull().all()
    kernel, error = pickles["kernel"]
    assert_allclose(run(rmt.KernelSweep(kernel, "precomputed", 1)).test_mse.item(), error)
    series, expected = pickles["series"]
    for found, stored in zip(series.raw(), expected, strict=True):
        assert_allclose(found, stored)


@pytest.mark.parametrize(
    ("name", "doubted"), [("kernel", "loo_mse"), ("weights", "test_mse_theory"), ("logistic", None)]
)
def test_those_who_only_read_a_store_are_told_what_may_be_outdated(name, doubted):
    for command in ("info", "export"):
        with warnings.catch_warnings(action="always"):
            result = CliRunner().invoke(main, [command, str(FOLDER / f"{name}.zarr")])
        assert result.exit_code == 0
        assert ("earlier release" in result.stderr) == bool(doubted)
        assert not doubted or doubted in result.stderr
