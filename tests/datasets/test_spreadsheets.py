"""Totals, times, decimal marks and merged cells, as spreadsheets save them."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from table_files import WHOLE, cli, column, fit, predicted, raw, written

from rmt_dask.datasets import from_arrays, from_file

pytestmark = pytest.mark.filterwarnings("ignore::rmt_dask.DataWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sales(rng):
    return pd.DataFrame(rng.uniform(1, 9, (200, 3)).round(2), columns=["x", "z", "y"])


@pytest.mark.parametrize("summaries", [["sum"], ["sum", "mean"], ["mean", "sum"]])
def test_totals_go_with_their_means_and_above_a_footnote(summaries, sales):
    summary = sales.agg(summaries).round(2)
    for rows in (pd.concat([sales, summary]), pd.concat([summary, sales])):
        text = rows.assign(name="a")[["name", "x", "z", "y"]].to_csv(index=False)
        assert_array_equal(raw(written(text + "Source: ONS,,,\n")).y, sales.y)
        X, y = rows[["x", "z"]].to_numpy(), rows.y.to_numpy()
        assert_array_equal(from_arrays(X, y, **WHOLE).raw().y, sales.y)


def test_totals_among_other_rows_that_are_no_samples_are_refused(sales):
    halves = [pd.concat([half, half.agg(["sum"])]) for half in (sales[:90], sales[90:])]
    pd.concat([*halves, sales.agg(["sum"])]).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"row 204 are half the sum .* subtotals"):
        raw("t.csv")
    pd.concat([sales, sales.agg(["sum", "max"])]).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="row 202 stand beside"):
        raw("t.csv")


def test_the_target_alone_makes_a_total_only_if_it_dwarfs_the_others(sales):
    X, y = pd.DataFrame({"x": np.arange(1.0, 9)}), pd.Series([1.0, 0, 2, 0, 1, 0, 0, 4])
    assert from_arrays(X, y, **WHOLE).T == 8
    sales.loc[200] = [5, 5, sales.y.sum()]
    assert from_arrays(sales[["x", "z"]], sales.y, **WHOLE).T == 200


@pytest.mark.parametrize("short", ["59:30", "19:30"])
def test_race_times_that_cross_the_hour_are_refused(short):
    with pytest.raises(ValueError, match=f"'{short}' could be hours and minutes, or minutes"):
        column([short, "1:02:03", "1:10:00"])
    assert column(["0:59:30", "1:02:03"]) == [3570, 3723]
    assert column(["09:30", "09:30:15"]) == [34200, 34215]


@pytest.mark.parametrize(("form", "new"), [("0:{}:30", "59:30"), ("{}:30", "1:02:03")])
def test_race_times_do_not_change_their_unit_after_training(form, new):
    fit(written("t,y\n" + "".join(f"{form.format(k)},{k}.5\n" for k in range(20, 60))))
    assert "or minutes and seconds" in cli("predict m " + written(f"t\n{new}\n"), 1).stderr


def test_recurring_times_mean_the_same_in_each_container(rng):
    hours = np.tile([6, 14, 22], 20)
    shifts = pd.DataFrame({"shift": [f"{h:02}:00" for h in hours], "x": rng.normal(size=60)})
    shifts.assign(y=hours + shifts.x).to_csv("t.csv", index=False)
    fit("t.csv")
    clocks = shifts.assign(shift=[dt.time(hour) for hour in hours])
    clocks.to_excel("t.xlsx", index=False)
    clocks.to_parquet("t.parquet")
    shifts.assign(shift=["6:00 am", "2:00 pm", "22:00"] * 20).to_csv("u.csv", index=False)
    for name in ("t.xlsx", "t.parquet", "u.csv"):
        assert_allclose(predicted(name), predicted("t.csv"))


def test_other_spellings_of_times_are_no_identifiers():
    with pytest.raises(ValueError, match="a time with a zone but no date"):
        column([f"10:{minute}:00+01:00" for minute in range(10, 40)])
    days = pd.date_range("2023-10-01 10:00", periods=30)
    assert column([day.ctime() for day in days]) == list(days)


RENTS = "rooms;rent;day;y\n1;2.683;13.05;3\n2;956;14.06;4\n3;1.200;15.07;9\n"


@pytest.mark.parametrize("options", [{"exclude": "day"}, {"features": ["rooms", "rent"]}])
def test_an_unused_column_does_not_show_the_decimal_mark(options):
    with pytest.raises(ValueError, match=r"'2\.683' could be a decimal mark"):
        raw(written(RENTS), **options)
    assert raw("t.csv", decimal=",", **options).X[:, 1].tolist() == [2683, 956, 1200]


def test_numbers_that_a_sheet_holds_as_text_are_asked_about():
    rents = pd.DataFrame(
        {"rent": ["2.683", "956", "1.200"], "size": [1.5, 2.125, 3], "y": [3, 4, 9]}
    )
    rents.to_excel("t.xlsx", index=False)
    with pytest.raises(ValueError, match=r"'2\.683' could be a decimal mark"):
        raw("t.xlsx")
    assert raw("t.xlsx", decimal=",").X.tolist() == [[2683, 1.5], [956, 2.125], [1200, 3]]
    assert raw("t.xlsx", exclude="rent").X.ravel().tolist() == [1.5, 2.125, 3]


def test_new_rows_are_read_with_the_mark_of_training():
    rows = "".join(f"{k % 7};{k}.{k}0;{k}\n" for k in range(10, 50))
    fit(written("rooms;rent;y\n" + rows), "--decimal , --keep rent")
    expected = predicted(written("rooms,rent\n4,26830\n"))
    for text in ("rooms;rent\n4;26.830\n", "rooms;rent;version\n4;26.830;1.5\n"):
        assert_allclose(predicted(written(text)), expected)
    disagreeing = written("rooms;rent\n4.5;26.830\n")
    assert "could be a decimal mark" in cli(f"predict m {disagreeing}", 1).stderr


def test_a_small_batch_is_not_refused_for_its_digits(sales):
    sales.assign(y=(sales.x + sales.y / 9).round(2)).to_csv("t.tsv", sep="\t", index=False)
    fit("t.tsv")
    batch = written("x\tz\ty\n2.125\t3\t4\n", "new.tsv")
    assert_allclose(predicted(batch), predicted(written("x,z\n2.125,3\n")))
    assert from_file("t.tsv", "y", test_path=batch).raw().X_test.tolist() == [[2.125, 3]]
    (100 * sales).astype(int).to_csv("t.tsv", sep="\t", index=False)
    with pytest.raises(ValueError, match="could be a decimal mark"):
        from_file("t.tsv", "y", test_path=batch)


def test_merged_cells_hold_their_value_in_each_row(sales):
    named = sales.assign(name=np.repeat(["a", "b"], 100))
    named.set_index(["name", "z"]).to_excel("t.xlsx")
    assert raw("t.xlsx").X.name.tolist() == named.name.tolist()


def test_a_formula_without_a_value_is_named_as_the_cause():
    book = openpyxl.Workbook()
    for row in [["x", "f", "y"], *([k, f"=A{k}*2", k / 7] for k in range(2, 9))]:
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(ValueError, match=r"row 2, column 'f': .* formula without a stored value"):
        raw("t.xlsx")
    assert raw("t.xlsx", exclude="f").X.ravel().tolist() == list(range(2, 9))


@pytest.mark.parametrize(
    "labels", [("01", "02"), (10**18 + 1, 10**18 + 2), (False, True), (1.5, 2.0), ("1e3", "2e3")]
)
def test_partitions_are_typed_as_in_one_file(labels, sales):
    table = sales.assign(y=list(labels) * 100)
    table.to_parquet("one.parquet")
    table.to_parquet("parts", partition_cols=["y"])
    assert from_file("parts", "y").classes == from_file("one.parquet", "y").classes == labels
