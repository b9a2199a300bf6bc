"""From a file to a saved model, and from that to predictions."""

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from conftest import outside_data
from numpy.testing import assert_allclose, assert_array_equal

import rmt_dask as rmt
from rmt_dask.cli.main import main

pytestmark = pytest.mark.filterwarnings("default::rmt_dask.DataWarning")
QUICK = "--max-n 64 --sigma relu"


def cli(command, code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def predicted(arguments):
    return pd.read_csv(io.StringIO(cli(f"predict {arguments}").stdout))


@pytest.fixture(autouse=True)
def houses(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    area, town = (
        rng.lognormal(4, 1, 150).round(1),
        rng.choice(["007", "7", "Ely", "Rye", "Hove"], 150),
    )
    price = (50 * np.log(area) + 30 * (town == "007") + 5 * rng.normal(size=150)).round(2)
    table = pd.DataFrame(
        {"area": area, "town": town, "rooms": rng.integers(1, 6, 150), "price": price}
    )
    table.loc[::9, "area"] = np.nan
    table.to_csv("houses.csv", index=False)
    return table


def test_a_model_predicts_as_it_did_before_it_was_saved(houses):
    for target, options in [("price", {}), ("town", {"reduce": "pca"})]:
        data = rmt.datasets.from_file("houses.csv", target, **options)
        with pytest.warns(UserWarning) if target == "town" else np.errstate():
            choice = rmt.recommend(data, "fourier", 64, transforms=True, p=3 if options else None)
        rmt.save_model(model := choice.fit(data, seed=3), target)
        method = "predict_interval" if target == "price" else "predict_proba"
        loaded = rmt.load_model(target)
        assert_allclose(getattr(loaded, method)(houses), getattr(model, method)(houses), rtol=1e-12)
        assert loaded.about_["recommendation"]["n"] == choice.n
        with np.load(f"{target}/arrays.npz", allow_pickle=False) as arrays:
            assert all(values.dtype.kind in "if" for values in arrays.values())


def test_a_model_of_format_1_predicts_what_it_did():
    folder = Path(__file__).parents[1] / "data" / "model-1"
    for name in ("price", "town"):
        found = predicted(f"{folder / name} {folder / 'new.csv'}")
        pd.testing.assert_frame_equal(found, pd.read_csv(folder / f"{name}.csv"), rtol=1e-7)


def test_fit_trains_on_all_rows_and_predict_finds_its_columns(houses):
    record = json.loads(
        cli(f"fit houses.csv --target price -o m --json --test-size 0.2 {QUICK}").stdout
    )
    assert (record["rows"], record["T"]) == (150, 150)
    assert 28 <= record["test"]["rows"] <= 32  # The copies of a row stay on one side.
    assert 0.5 < record["test"]["error"] / record["error"] < 2
    model = rmt.load_model("m")
    expected = np.column_stack([model.predict(houses), *model.predict_interval(houses)])
    other = houses[["rooms", "town", "area"]].rename(columns=str.upper).assign(note="x")
    other.to_csv("other.csv.gz", sep=";", decimal=",")
    other.to_parquet("other.parquet")
    for file in ("houses.csv", "other.csv.gz", "other.parquet"):
        found = predicted(f"m {file}")
        assert list(found) == ["prediction", "lower", "upper", "unusual"]
        assert_allclose(found.iloc[:, :3], expected, rtol=1e-10)


def test_what_the_model_has_not_seen_is_predicted_and_reported():
    cli(f"fit houses.csv --target price -o m {QUICK}")
    Path("new.csv").write_text("area,town,rooms\n50,Bath,2\n,,\n\n1e5,7,\n50,007,2\n50,7,2\n")
    result = cli("predict m new.csv -o out.csv")
    found = pd.read_csv("out.csv").prediction
    assert len(found) == 5 and found.notna().all() and found[3] > found[4] + 10
    for said in (
        "not know",
        "town (1)",
        "a gap",
        "rooms (2)",
        "outside",
        "area (1)",
        "1 had no value",
    ):
        assert said in result.stderr


def test_a_bad_file_leaves_no_predictions_and_nothing_is_overwritten():
    cli(f"fit houses.csv --target price -o m {QUICK}")
    Path("new.csv").write_text("area,town,rooms\n50,Ely,2\nbig,Ely,two\n")
    said = cli("predict m new.csv -o out.csv", 1).stderr
    assert (
        "row 3, column 'area': 'big'" in said and "'two'" in said and not Path("out.csv").exists()
    )
    Path("new.csv").write_text("area,rooms\n50,2\n")
    assert "lacks the column 'town'" in cli("predict m new.csv", 1).stderr
    assert "is the input" in cli("predict m houses.csv -o houses.csv --overwrite", 2).stderr
    assert "--overwrite" in cli("fit houses.csv --target price -o m", 1).stderr
    Path("m/notes.txt").write_text("mine")
    assert "not just a model" in cli("fit houses.csv --target price -o m --overwrite", 1).stderr


def test_files_without_a_header_with_or_without_the_target(houses):
    houses = houses[["area", "price", "town", "rooms"]]
    houses.to_csv("bare.csv", index=False, header=False)
    houses.drop(columns="price").to_csv("new.csv", index=False, header=False)
    houses.set_axis([1, 2, 3, 4], axis=1).to_csv("numbered.csv", index=False)
    cli(f"fit bare.csv --target 2 --no-header -o m {QUICK}")
    expected = rmt.load_model("m").predict(houses.drop(columns="price").to_numpy())
    for file in ("bare.csv", "new.csv", "numbered.csv"):
        assert_allclose(predicted(f"m {file}").prediction, expected, rtol=1e-10)


def test_a_trailing_separator_shifts_no_column(houses):
    houses = houses[["price", "area", "rooms"]]
    houses.assign(end="").to_csv("bare.csv", index=False, header=False)
    houses.to_csv("new.csv", index=False, header=False)
    houses.assign(end="").drop(columns="price").to_csv("unclear.csv", index=False, header=False)
    cli(f"fit bare.csv --target 1 --no-header -o m {QUICK}")
    pd.testing.assert_frame_equal(predicted("m new.csv"), predicted("m bare.csv"))
    assert "unclear whether the target" in cli("predict m unclear.csv", 1).stderr


def test_a_frame_from_pandas_and_a_decimal_comma_are_read_as_in_training(houses):
    houses["town"] = houses.town.map({"007": "01", "7": "02"}).fillna("03")
    houses["damp"] = np.where(houses.price > 200, "None", "Bad")
    houses.to_csv("t.csv", index=False, sep=";", decimal=",")
    cli(f"fit t.csv --target price --categorical town -o m {QUICK}")
    found = rmt.load_model("m").predict(pd.read_csv("t.csv", sep=";", decimal=","))
    assert_allclose(found, predicted("m t.csv").prediction, rtol=1e-10)
    Path("a.csv").write_text("area;town;rooms;damp\n50,125;01;2;Bad\n")
    Path("b.csv").write_text("area,town,rooms,damp\n50.125,1,2,BAD\n")
    pd.testing.assert_frame_equal(predicted("m a.csv"), predicted("m b.csv"))


def test_classes_have_probabilities_and_stay_text(houses):
    houses.assign(price=np.where(houses.price > 200, "=dear", "café")).to_csv("t.csv", index=False)
    cli(f"fit t.csv --target price -o m {QUICK}")
    found = predicted("m t.csv")
    assert list(found) == ["prediction", "probability_=dear", "probability_café", "unusual"]
    assert_array_equal(found.prediction, np.where(found.iloc[:, 1] > 0.5, "'=dear", "café"))


def test_dates_are_read_as_they_were_in_training(houses):
    days = pd.date_range("2020-01-01", periods=150)
    houses.assign(day=days.strftime("%d/%m/%Y")).to_csv("t.csv", index=False)
    assert "day: dates" in cli(f"fit t.csv --target price -o m {QUICK}").stdout
    Path("new.csv").write_text("area,town,rooms,day\n50,Ely,2,01/02/2020\n")
    Path("iso.csv").write_text("area,town,rooms,day\n50,Ely,2,2020-02-01\n")
    pd.testing.assert_frame_equal(predicted("m new.csv"), predicted("m iso.csv"))


@pytest.mark.slow
def test_the_store_records_the_pick_and_prints_under_any_code_page():
    result = cli(f"recommend houses.csv --target price --transforms -o s.zarr --json {QUICK}")
    record, ds = json.loads(result.stdout), xr.open_zarr("s.zarr")
    assert ds.attrs["recommendation"]["gamma"] == record["gamma"] and not result.stderr
    tested = ds.test_mse_empirical.sel(gamma=record["gamma"]).mean()
    assert record["transform"] == "quantile" and 0.3 < tested / record["error"] < 3
    cli("plot s.zarr -o pick.svg")
    assert "pick: $n" in Path("pick.svg").read_text("utf-8")
    rmt.Sweep(rmt.datasets.digits(), rmt.Activation("Φ", np.tanh), 9, 9, T=9, theory=False).run(
        "t.zarr"
    )
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.run(
        [sys.executable, "-m", "rmt_dask", "info", "t.zarr"],
        env=env,
        capture_output=True,
        check=True,
    )
    assert b"100% complete" in shown.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("iris.csv", "species", 150),
        ("concrete.csv", "strength", 1030),
        ("whitewines.csv", "quality --max-loo 1000", 4898),
        ("penguins.csv", "species", 344),
        ("mpg.csv", "mpg", 398),
        ("credit.csv", "default", 1000),
        ("abalone.csv", "9 --no-header --max-loo 1000", 4177),
        ("mammography.csv", "7 --no-header --max-loo 1000", 11183),
        ("economics.csv", "unemploy --order date", 574),
        ("grunfeld.csv", "invest --groups firm", 220),
        ("diamonds.csv.gz", "price --max-loo 1000", 53940),
    ],
)
def test_public_tables_go_from_fit_to_predict(name, options, rows):
    """With narrow networks, for speed. tests/benchmarks/tables.py has the defaults."""
    path = outside_data("tables") / name
    record = json.loads(cli(f"fit {path} --target {options} --max-n 128 -o m --json").stdout)
    found = predicted(f"m {path}")
    assert record["rows"] == len(found) == rows
    # A few firms or periods are too few to show that a lead is more than chance.
    assert record["beats_constant"] == (record["method"] not in ("forward", "leave-group-out"))
    header = None if "--no-header" in options else 0
    table = pd.read_csv(path, header=header)
    truth = table.iloc[:, -1] if header is None else table[options.split()[0]]
    if "lower" in found:
        assert truth.between(found.lower, found.upper).mean() > 0.87
    else:
        assert np.mean(found.prediction == truth) > record["metrics"]["accuracy"] - 0.02


def test_the_report_names_flags_and_keeps_the_users_names(tmp_path, rng):
    x, path = rng.normal(size=60), tmp_path / "order=1.csv"
    labels = ["NA", *np.where(x[1:] > 0, "up", "down")]
    pd.DataFrame({"task=a": x, "y": labels}).to_csv(path, index=False)
    said = CliRunner().invoke(main, ["recommend", str(path), "--target=y", "--max-n=16"]).stdout
    assert "order=1.csv" in said and "task=a: numbers" in said and "use --task" in said


def test_an_error_is_worded_for_its_caller_and_keeps_the_users_names(tmp_path, rng):
    path = tmp_path / "sep=1.csv"
    pd.DataFrame({"order=a": rng.normal(size=9), "y": rng.normal(size=9)}).to_csv(path, index=False)
    said = CliRunner().invoke(main, ["recommend", str(path), "--target=y", "--groups=task=b"])
    assert "--groups 'task=b' is not a column of sep=1.csv" in said.stderr
    assert "order=a, y" in said.stderr
    with pytest.raises(ValueError, match="groups='task=b' is not a column"):
        rmt.datasets.from_file(path, "y", groups="task=b")
