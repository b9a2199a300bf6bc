"""Tables as people really save them are read right, or refused with the cause."""

import csv
import datetime as dt
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator
from table_files import WHOLE, cli, column, fit, predicted, raw, written

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, from_file, series_from_file

pytestmark = pytest.mark.filterwarnings("ignore::rmt_dask.DataWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table(rng):
    x = rng.normal(size=60).round(3)
    return pd.DataFrame({"x": x, "y": (2 * x + rng.normal(size=60) / 9).round(3)})


SAVERS = {
    "t.csv": lambda frame, name: frame.to_csv(name, index=False),
    "t.csv.zip": lambda frame, name: frame.to_csv(name, index=False),
    "t.xlsx": lambda frame, name: frame.to_excel(name, index=False),
    "t.jsonl": lambda frame, name: frame.to_json(
        name, orient="records", lines=True, date_format="iso"
    ),
    "t.feather": pd.DataFrame.to_feather,
    "t.parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.slow
def test_a_table_means_the_same_in_every_container(table, rng):
    table = table.assign(
        land=rng.choice(["NA", "DE", "FR", None], 60),
        day=pd.date_range("2023-01-01", periods=60, freq="7h"),
        clock=[dt.time(*time) for time in rng.integers(24, size=(60, 3))],
        sold=rng.random(60) < 0.5,
        rooms=rng.choice([1, 2, np.nan], 60),
    )
    X, options = table.drop(columns="y"), {**WHOLE, "preprocess": "none"}
    expected = rmt.TableEncoder().fit_transform(X)
    assert_array_equal(expected[:, -1], table.land == "NA")
    for held in (X, X.astype(object), pa.table(X), X.to_xarray(), X.to_records(index=False)):
        assert_array_equal(from_arrays(held, table.y, **options).load().X, expected)
    for name, save in SAVERS.items():
        save(table, name)
        assert_array_equal(from_file(name, "y", **options).load().X, expected, name)
    model = fit("t.xlsx")
    for name in SAVERS:
        assert_allclose(predicted(name), model.predict(X), rtol=1e-10, err_msg=name)


@settings(max_examples=15)
@given(
    st.lists(st.text('ab ,;"\n', min_size=1, max_size=4), min_size=3, max_size=3),
    st.sampled_from([",", ";", "\t", "|"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_pandas_writes_is_read_back(texts, sep, quoting):
    texts = [f"x{text}x" for text in texts]
    frame = pd.DataFrame({"t": texts, **{name: [0.5, 1, 9] for name in "abcdy"}})
    frame.to_csv("t.csv", sep=sep, quoting=quoting, index=False)
    assert raw("t.csv").X.t.tolist() == texts


def test_a_sheet_is_chosen_by_its_name_everywhere(table):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"note": ["made up"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
    with pytest.raises(ValueError, match=r"first sheet .* sheet=, from: Rows"):
        raw("t.xlsx")
    with pytest.raises(ValueError, match="Did you mean 'Rows'"):
        raw("t.xlsx", sheet="Row")
    assert_array_equal(raw("t.xlsx", sheet="Rows").X, table[["x"]])
    assert_array_equal(
        series_from_file("t.xlsx", "y", washout=0, sheet="Rows").raw().y[:5], table.y[1:6]
    )
    assert_allclose(fit("t.xlsx", "--sheet Rows").predict(table), predicted("t.xlsx --sheet Rows"))
    data = 'data = { source = "file", path = "t.xlsx", target = "y", sheet = "Rows" }'
    cli("plan " + written(f'{data}\n[sweep]\nsigma = "relu"\ngamma = 1\nn = 4', "s.toml"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xls", "", "Save it as CSV or .xlsx"),
        ("t.tar", "", "convert it with to_parquet"),
        ("t.xlsx", "x,y", "t.xlsx cannot be read as a table"),
        ("t.csv.gz", "x,y", "t.csv.gz cannot be read as a table"),
        ("t.jsonl", '{"y": 1}\n[{"y": 2}]', "line 2: it is not one JSON object"),
    ],
)
def test_other_files_are_refused_with_the_cause(name, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        raw(written(content, name))
    assert "Did you mean" not in str(caught.value)


def test_an_archive_of_several_tables_is_refused():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("train.csv", "x,y")
        archive.writestr("test.csv", "x,y")
    with pytest.raises(ValueError, match=r"train\.csv, test\.csv.* Unpack it"):
        raw("t.zip")


def test_a_folder_of_twelve_parts_is_read_in_order(table):
    dd.from_pandas(table, npartitions=12).to_parquet("parts")
    assert_array_equal(raw("parts").y, table.y)
    assert_array_equal(series_from_file("parts", "y", washout=0).raw().y_test, table.y[-15:])
    assert_allclose(fit("parts").predict(table), predicted("parts"))


@pytest.mark.parametrize("first", [{}, {"z": None}])
def test_a_column_that_the_first_part_lacks_has_gaps(first, table):
    Path("parts").mkdir()
    table[:30].assign(**first).to_parquet("parts/a.parquet")
    table[30:].assign(z=0.5).to_parquet("parts/b.parquet")
    assert_array_equal(raw("parts").X.z, [np.nan] * 30 + [0.5] * 30)
    assert_allclose(fit("parts").predict(raw("parts").X), predicted("parts"))


@pytest.mark.parametrize("values", [[2021, 2022, 2023], [0.5, 1.5, 2.5], [False, True, True]])
def test_a_partition_is_a_column_like_any_other(values, table):
    table = table.assign(year=np.repeat(values, 20))
    table.to_parquet("parts", partition_cols="year")
    assert_array_equal(raw("parts").X, table[["x", "year"]].astype(float))
    whole = from_arrays(table[["x"]], table.year)
    assert from_file("parts", "year").classes == whole.classes


def hours(zone, start="2024-01-01"):
    return pd.Series(pd.date_range(start, periods=60, freq="5h", tz=zone))


@pytest.mark.parametrize(("trained", "new"), [("+09:00", ""), ("", "+09:00")])
def test_times_with_a_zone_and_without_do_not_mix(trained, new, table):
    table.assign(at=hours(None).astype(str) + trained).to_csv("t.csv", index=False)
    model = fit("t.csv")
    written(f"x,at,y\n1,2024-01-03 12:00:00{new},1\n", "new.csv")
    assert "+09:00" in cli("predict m new.csv", 1).stderr
    for call in (
        lambda: model.predict(pd.read_csv("new.csv", parse_dates=["at"])),
        lambda: from_file("t.csv", "y", test_path="new.csv"),
        lambda: column([f"2024-01-03 12:00:00{zone}" for zone in (trained, new)]),
    ):
        with pytest.raises(ValueError, match=r"time zone.*\+09:00"):
            call()
    # Release 0.2 would pass over the zone, so it must take the model for a newer one.
    assert json.loads(Path("m/model.json").read_text("utf-8"))["format_version"] > 1


@pytest.mark.parametrize("as_text", [False, True])
def test_the_cycle_of_the_day_follows_the_local_clock_in_summer_too(as_text):
    moments = hours("Europe/Berlin", "2024-03-25")
    frame = pd.DataFrame({"at": moments.astype(str) if as_text else moments})
    found = rmt.TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert_allclose(found["at sin(day)"], np.sin(2 * np.pi * moments.dt.hour / 24), atol=1e-9)
    assert_allclose(np.diff(found["at"]), 5 / 24)
    data = from_arrays(frame, np.sqrt(range(60)), **WHOLE, preprocess="none")
    assert_allclose(data.load().X, rmt.TableEncoder().fit_transform(data.raw().X))
    assert_allclose(data.load().X, found)


def test_a_moment_in_another_zone_is_put_on_the_clock_of_training():
    def encoded(trained, new):
        encoder = rmt.TableEncoder().fit(pd.DataFrame({"at": trained}))
        return encoder.transform(pd.DataFrame({"at": [new]}))[0]

    for trained in (hours("Asia/Tokyo"), hours("Asia/Tokyo").astype(str)):
        local = encoded(trained, "2024-01-03 12:00+09:00")
        assert_allclose(encoded(trained, "2024-01-03T03:00:00Z"), local)
        assert_allclose(encoded(trained, "20240103T030000Z"), local)
        assert_allclose(local[1:3], [0, -1], atol=1e-9)
    summer = encoded(hours("Europe/Berlin").astype(str), "2024-07-03 12:00+02:00")
    assert_allclose(summer[1:3], [0, -1], atol=1e-9)
    with pytest.raises(ValueError, match=r"UTC, and training had .*\+01:00 \+02:00"):
        encoded(hours("Europe/Berlin", "2024-03-25").astype(str), "2024-07-03T10:00:00Z")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["4/13/2023 1:00:00 pm", "4/14/2023 2:30:00 pm"],
            ["2023-04-13 13:00", "2023-04-14 14:30"],
        ),
        (["4/13/2023 12:00:00 AM", "4/1/2023 12:05 PM"], ["2023-04-13 00:00", "2023-04-01 12:05"]),
        (["13.04.2023", "14.04.2023 06:00:00.25"], ["2023-04-13", "2023-04-14 06:00:00.25"]),
    ],
)
def test_dates_with_a_clock(cells, expected):
    assert column(cells) == [pd.Timestamp(text) for text in expected]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1:00:00 pm", "12:00:00 AM", "19:25"], [46800, 0, 69900]),
        (["0 days 19:25:39", "-1 days +23:00:00", "1 day, 0:00:00.5"], [69939, -3600, 86400.5]),
        (["36:00:00", "-0:30", ""], [129600, -1800, np.nan]),
        (["06:00", "14:00"] * 2, ["06:00", "14:00"] * 2),
    ],
)
def test_times_and_durations_are_seconds(cells, expected):
    assert_array_equal(column(cells), expected)


def test_dates_in_another_clear_spelling_than_in_training(table):
    table.assign(day=pd.date_range("2023-09-01", periods=60)).to_csv("t.csv", index=False)
    expected = fit("t.csv").predict(pd.DataFrame({"x": [1], "day": [pd.Timestamp("2023-10-22")]}))
    for day in ("22.10.2023", "22 Oct 2023", "10/22/2023"):
        assert_allclose(predicted(written(f"x,day\n1,{day}")), expected)
    assert "either of two days" in cli("predict m " + written("x,day\n1,02/10/2023"), 1).stderr


@pytest.mark.parametrize("label", ["Total", "Summe", ""])
def test_a_row_of_totals_is_no_sample(label, table):
    table = table.abs().assign(name=["a", "b"] * 30)
    total = pd.DataFrame([{"name": label, **table[["x", "y"]].sum().round(1)}])
    for rows, number in (([table, total], 62), ([total, table], 2)):
        both = pd.concat(rows)[table.columns]
        both.to_csv("t.csv", index=False)
        assert f"Dropped row {number}, which sums" in from_file("t.csv", "y").report
        pd.testing.assert_frame_equal(raw("t.csv").X.astype(str), table[["x", "name"]].astype(str))
        assert_array_equal(from_arrays(both[["x"]], both.y, **WHOLE).raw().y, table.y)
        with pytest.raises(ValueError, match=f"row {number} sums"):
            series_from_file("t.csv", "y", "x", washout=0)


@pytest.mark.parametrize("y", [2.0 ** np.arange(20), [0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0.5, 0]])
def test_a_row_that_adds_up_by_accident_stays(y):
    assert len(y) == from_arrays(pd.DataFrame({"a": y, "b": y}), y, **WHOLE).T


def test_among_many_columns_some_add_up_by_accident(rng):
    X = pd.DataFrame(rng.integers(5, size=(5, 3000)))
    assert len(from_arrays(X, rng.random(5), **WHOLE).raw().y) == 5


def test_a_point_that_may_separate_thousands_is_asked_about():
    rents = "rooms;rent\n3;2.683\n1;956\n2;1.200\n"
    for target in ("rent", "rooms"):
        with pytest.raises(ValueError, match=r"row 2: .*'2\.683'.*decimal='\.'.*decimal=','"):
            raw(written(rents), target)
    assert raw("t.csv", "rent", decimal=",").y.tolist() == [2683, 956, 1200]
    assert raw("t.csv", "rent", decimal=".").y.tolist() == [2.683, 956, 1.2]
    assert raw(written(rents + "2,5;1.100,50\n"), "rent").y.tolist() == [2683, 956, 1200, 1100.5]
    assert raw(written(rents + "2.5;7\n"), "rent").y.tolist() == [2.683, 956, 1.2, 7]


def test_long_identifiers_stay_apart_beside_a_null(table):
    codes = [10**18 + 1, 10**18 + 2, 10**18 + 3] * 20
    arrow = pa.table({**table, "code": [*codes[:-1], None]})
    pq.write_table(arrow, "t.parquet")
    written("\n".join(map(json.dumps, arrow.to_pylist())), "t.jsonl")
    for X in (
        raw("t.parquet", categorical="code").X,
        raw("t.jsonl", categorical="code").X,
        from_arrays(arrow, table.y, categorical="code", **WHOLE).raw().X,
    ):
        assert X.code[:-1].tolist() == [str(code) for code in codes[:-1]]
    assert raw("t.parquet", "code", task="classification").y.tolist() == codes[:-1]
    model = fit("t.parquet", "--categorical code")
    assert_allclose(predicted("t.parquet")[:-1], model.predict(table.assign(code=codes))[:-1])
    with pytest.raises(ValueError, match="lost digits"):
        model.predict(arrow.to_pandas())
    encoder = rmt.TableEncoder().fit(pd.DataFrame({"code": pd.Categorical([codes[0], 7])}))
    assert not encoder.transform(pd.DataFrame({"code": [codes[1]]})).any()


@pytest.mark.parametrize(
    ("cells", "options", "is_word"),
    [
        (["NA", "DE", "FR"], {}, True),
        (["NA", "Asia", ""], {}, True),
        (["NA", "Asia", "Europe"], {"categorical": "c"}, True),
        (["NA", "male", "female"], {}, False),
    ],
)
def test_na_can_be_a_country(cells, options, is_word):
    assert (column(cells, **options)[0] == "NA") == is_word


def test_na_can_be_a_class():
    assert from_file(written("x,y\n" + "1,NA\n2,EU\n3,AS\n" * 2), "y").classes == ("AS", "EU", "NA")


@pytest.mark.parametrize("labels", [[False, True], ["01", "02"], [0.5, 1.5], ["FALSE", "TRUE"]])
def test_labels_come_back_as_they_went_in(labels, table):
    table["y"] = np.array(labels)[1 * (table.x > 0)]
    table.to_csv("t.csv", index=False)
    model = fit("t.csv")
    assert repr(model.classes_.tolist()) == repr(labels)
    accuracy = np.mean(model.predict(table) == table.y)
    assert model.score(table, table.y) == model.score(table, pd.read_csv("t.csv").y) == accuracy
    lines = cli("predict m t.csv").stdout.splitlines()[1:]
    assert {line.split(",")[0] for line in lines} == set(map(str, labels))
    assert from_file("t.csv", "y", classes=[*map(str, labels[::-1])]).classes == (*labels[::-1],)


def test_big_endian_numbers_are_numbers(table):
    X, y = table[["x"]].to_numpy(">f8"), np.array([3, 7] * 30, ">i4")
    records = np.rec.fromarrays([X[:, 0], y], names="x,k")
    np.savez("t.npz", X=X, y=y)
    for data in (
        from_arrays(X, y, **WHOLE),
        from_arrays(records, pd.Series(y), categorical="k", **WHOLE),
        from_arrays(X, y, groups=y, **WHOLE),
        from_file("t.npz", "y", **WHOLE),
    ):
        assert data.classes == (3, 7) and data.T == 60


@pytest.mark.parametrize("label", ["no\r=2+2", "no;=2+2"])
def test_a_label_is_one_quoted_cell(label, table):
    table.assign(y=np.where(table.x > 0, "yes", label)).to_parquet("t.parquet")
    model = fit("t.parquet")
    cli("predict m t.parquet -o out.csv")
    with open("out.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == model.predict(table).tolist()
    assert f'"{label}"'.encode() in Path("out.csv").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_predict_exits_after_a_bad_row(encoding, table):
    table.to_csv("t.csv", index=False)
    fit("t.csv")
    written("x,y\n" + "0.25,1\n" * 1000 + "1,2,3\n" + "0.123456789,0.123456789\n" * 400_000)
    command = [sys.executable, "-m", "rmt_dask", "predict", "m", "t.csv", "--encoding", encoding]
    for _ in range(4):
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1 and "row 1002: it has 3 fields" in done.stderr


def test_a_column_does_not_stand_in_for_its_namesake(table):
    table.assign(T=table.x**2, t=table.x**3).to_csv("t.csv", index=False)
    model = fit("t.csv")
    written("x,t,y\n1,2,3\n", "new.csv")
    assert "lacks the column 'T'" in cli("predict m new.csv", 1).stderr
    for call in (
        lambda: model.predict(pd.read_csv("new.csv")),
        lambda: from_file("t.csv", "y", exclude="t", test_path="new.csv"),
    ):
        with pytest.raises(ValueError, match="lacks the column 'T'"):
            call()
    model = fit("t.csv", "--overwrite", target="t")
    assert "lacks the column 'T'" in cli("predict m new.csv", 1).stderr


def test_an_empty_line_in_a_single_column_shifts_no_prediction(table):
    table.to_csv("t.csv", index=False)
    fit("t.csv")
    assert "row 3 is an empty line" in cli("predict m " + written("x\n1\n\n2\n"), 1).stderr
    assert len(predicted(written('x\n1\n""\n2\n\n'))) == 3


def test_a_huge_cell_is_refused_by_its_limit():
    rows = f"x,note,y\n1,{'a' * 2_000_000},1\n2,b,3\n3,b,2\n"
    with pytest.raises(ValueError, match=r"row 2, column 'note'.* limit of 1,000,000 characters"):
        raw(written(rows))
    assert raw("t.csv", exclude="note").y.tolist() == [1, 3, 2]
    with pytest.raises(ValueError, match="limit of 1,000 characters"):
        from_arrays(np.eye(4), ["a" * 2000, "b"] * 2)


def test_the_target_is_no_feature(table):
    data = from_arrays(table, table.y, **WHOLE)
    assert_array_equal(data.raw().X, table[["x"]])
    assert "y: left out: it is the target" in data.report


def test_the_encoder_passes_scikit_learns_checks():
    results = check_estimator(rmt.TableEncoder(), on_skip=None, on_fail=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.slow
def test_a_table_of_100_000_columns_is_refused_by_its_limit(rng):
    rows = [
        [f"g{i}" for i in range(100_001)],
        *(rng.integers(9, size=(8, 100_001)) + 0.5).astype(str),
    ]
    written("\n".join(map(",".join, rows)))
    assert "limit of 50,000" in cli("fit t.csv --target g0 -o m", 1).stderr


def test_a_misspelt_category_is_the_one_that_it_resembles():
    encoder = rmt.TableEncoder().fit(pd.DataFrame({"town": ["Ely", "Rye"] * 2}))
    found = encoder.transform(pd.DataFrame({"town": ["Ely.", "ＥＬＹ", "Elm"]}))
    assert found.tolist() == [[1, 0], [1, 0], [0, 0]]
