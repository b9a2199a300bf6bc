import gzip
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from rmt_dask import DataWarning
from rmt_dask.datasets import from_arrays, from_file

CLEAN = "size,weight,kind\n1.5,2,café\n-3,0.1,tea\n2e3,7,café\n4,0.30000000000000004,tea\n"
X = [[1.5, 2], [-3, 0.1], [2000, 7], [4, 0.1 + 0.2]]
KINDS = ["café", "tea"] * 2
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, target="kind", **options):
    raw = from_file(path, target, data_seed=None, **options).raw()
    return np.vstack([raw.X, raw.X_test]).tolist(), [*raw.y, *raw.y_test]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN.replace("size,weight,kind", '"Size"," WEIGHT","Kind "'),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        "My table\n\n" + CLEAN,
        "Kind,,\nSize, in metres\n" + CLEAN,
        CLEAN.replace(",tea", ', "tea"').replace(",café", ',  "café"'),
        CLEAN.replace("café", "cafe\u0301").replace("cafe\u0301", "café", 1),
        "," + CLEAN.strip().replace("\n", "\n7,"),
        "Unnamed: 0," + CLEAN.strip().replace("\n", "\n7,"),
        CLEAN + "1,2,\n1,2,NA\n1,2,#DIV/0!\n",
    ],
)
def test_harmless_differences_give_the_clean_result(content, saved):
    assert read(saved(content)) == (X, KINDS)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("cp1252"), "encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
    ],
)
def test_other_differences_name_the_option_that_reads_them(content, message, options, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(content))
    assert read(saved(content), **options) == (X, KINDS)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (EUROPEAN, {"decimal": "."}, "row 2, column 'size': '1,5' .* decimal=','"),
        (CLEAN.replace(",", ";"), {"sep": ";", "decimal": ","}, r"decimal='\.'"),
        ("a;kind\n1,500;x\n2,250;y\n", {}, "'1,500' .* decimal=','.* thousands"),
        (CLEAN.replace("\n2e3,7", "\n\n \n2e3,x"), {}, "row 6, column 'weight': 'x'"),
        (CLEAN.replace("-3", "big"), {}, "row 3, column 'size': 'big'"),
        (CLEAN.replace("-3", "big").replace(",7", ",$7"), {}, r"(?s)2 bad .* 'big'.* '\$7'"),
        (CLEAN.replace("-3", "inf"), {}, "'inf' is not a finite number"),
        (CLEAN + "1,2,Tea\n", {}, "row 6, column 'kind': 'Tea' differs from 'tea'"),
        ("d,kind\n01/02/2024,x\n03/04/2024,y\n", {}, "either of two days. Give date_format="),
        (
            "d,kind\n2024-01-02,x\n2024-02-31,y\n",
            {},
            "row 3, column 'd': '2024-02-31' is not a date",
        ),
        (CLEAN + "1,2,3,tea\n", {}, "row 6: it has 4 fields"),
        (CLEAN.replace("weight", "size"), {}, "2 columns named 'size'"),
        (CLEAN, {"target": "knid"}, "Did you mean 'kind'"),
        (CLEAN.partition("\n")[2], {}, "Add a header, or use header=False"),
        ("a,y\n1,2.5\n2,3.5\n3,4\n4,many\n", {"target": "y"}, "row 5, column 'y': 'many'"),
        ('a,kind,note\n1,x,"big\n2,y,\n3,x,\n', {"exclude": "note"}, "row 2: a quote opens"),
        ("a,kind\n1,3 kg\n2,4 kg\n3,9 kg\n", {}, "'3 kg' .* without units.* task='classification'"),
        ("a,kind\n", {}, "no rows"),
        (CLEAN, {"target": "tea"}, "'tea' is not a column"),
        ("Teas\n" + CLEAN, {"target": "knid"}, "Did you mean 'kind'"),
        ("0.5,1,7\n0.25,2,3\n1.5,4,3\n", {"target": 3}, "use header=False"),
        ("0.5,1,3\n0.25,2,3\n1.5,4,7\n", {"target": 3}, "use header=False"),
        ("a,kind\n" + "".join(f"USD {i}.5,x\n" for i in range(12)), {}, "'USD 0.5' is not a"),
        ("d,kind\n01.01.20,x\n01.02.20,y\n", {}, "date_format="),
        ("", {}, "no header"),
    ],
)
def test_faults_are_reported_where_they_are(content, options, message, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(content), **options)


def test_labels_stay_text(saved):
    path = saved("a,kind\n1,007\n2,7\n3,NA\n4,7\n")
    assert read(path, task="classification")[1] == ["007", "7", "NA", "7"]


def test_a_fault_deep_in_a_long_file_has_the_right_row(saved):
    with pytest.raises(ValueError, match="row 300005, column 'a'"):
        read(saved("a,b,kind\n \n\n" + "1.25,2.5,x\n" * 300_000 + " \nlots,1,y\n"))


def test_a_test_file_is_matched_by_name(saved):
    test = saved("Kind\tweight\tsize\ntea\t1\t2\n", "test.tsv")
    assert read(saved(CLEAN), test_path=test) == ([*X, [2, 1]], [*KINDS, "tea"])


def test_binary_formats(tmp_path):
    frame = pd.DataFrame(X, columns=["size", "weight"], index=[9, 3, 5, 1]).assign(kind=KINDS)
    frame.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", X=X, kind=KINDS)
    labelled = {"X": (("row", "column"), X), "kind": ("row", np.array(KINDS, object))}
    xr.Dataset(labelled, {"row": range(4)}).to_zarr(tmp_path / "t.zarr", consolidated=False)
    for name in ("t.parquet", "t.npz", "t.zarr"):
        assert read(tmp_path / name) == (X, KINDS)
    frame.set_index("size").to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == ([row[1:] for row in X], KINDS)
    assert read(tmp_path / "t.parquet", features=["size", "weight"]) == (X, KINDS)
    group = zarr.open_group(tmp_path / "plain.zarr")
    group["X"], group["y"] = np.array(X), np.arange(4)
    assert_array_equal(read(tmp_path / "plain.zarr", "y")[0], X)
    frame.assign(weight=[1, 2, np.inf, 4]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"row 2 .* column 'weight'"):
        read(tmp_path / "t.parquet")


def test_the_report_says_what_the_file_showed(saved):
    report = from_file(saved("Teas\n" + EUROPEAN + "1;2;\n"), "kind").report
    assert report.splitlines() == [
        "The separator is ';'.",
        "The header is on row 2, below a title.",
        "The decimal mark is ','.",
        "Dropped 1 row without a target. The first is row 7.",
        "size, weight: numbers",
    ]


def test_files_that_are_packed_split_or_very_wide(saved, tmp_path):
    assert read(saved(gzip.compress(CLEAN.encode()), "t.csv.gz")) == (X, KINDS)
    assert read(saved(CLEAN.partition("\n")[2]), 3, header=False) == (X, KINDS)
    assert read(saved(EUROPEAN.partition("\n")[2]), 3, header=False) == (X, KINDS)
    frame = pd.DataFrame(X, columns=["size", "weight"]).assign(kind=KINDS)
    frame.assign(note=["x" * 200_000, "", "", ""]).to_csv(tmp_path / "t.csv", index=False)
    assert read(tmp_path / "t.csv", exclude="note") == (X, KINDS)
    frame.assign(vector=X).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'vector': it holds lists"):
        read(tmp_path / "t.parquet")
    dd.from_pandas(frame, npartitions=2).to_parquet(tmp_path / "parts")
    assert read(tmp_path / "parts") == (X, KINDS)
    np.savez(tmp_path / "t.npz", X=X, kind=KINDS, settings=np.array({"a": 1}))
    assert read(tmp_path / "t.npz") == (X, KINDS)
    with pytest.raises(ValueError, match="'settings' holds Python objects"):
        read(tmp_path / "t.npz", "settings")


@pytest.mark.slow
def test_120_000_columns(saved, rng):
    values = rng.integers(0, 9, (6, 120_000)) + 0.5
    rows = [[f"gene_number_{i}" for i in range(120_000)], *values.astype(str)]
    data = from_file(saved("\n".join(map(",".join, rows))), "gene_number_0", data_seed=None)
    assert_array_equal(data.raw().X, values[:4, 1:])


def test_a_column_means_the_same_in_any_file(saved, tmp_path):
    prices = [f"{k}.50" for k in range(19)] * 2
    frame = pd.DataFrame({"sold": [True, False] * 19, "price": [*map(Decimal, prices)]})
    expected = [[1], [0]] * 19, [float(price) for price in prices]
    for given in (frame, frame.astype(str)):
        given.to_parquet(tmp_path / "t.parquet")
        assert read(tmp_path / "t.parquet", "price") == expected
    assert read(saved(frame.to_csv(index=False)), "price") == expected
    assert from_arrays(frame[["sold"]], frame.price).classes is None


def test_a_separator_inside_spaced_quotes(saved):
    path = saved('a, kind\n1, "tea, green"\n2, "u"\n3, "u"\n4, "tea, green"\n')
    assert read(path)[1] == ["tea, green", "u", "u", "tea, green"]


def test_two_labels_are_classes_however_they_are_spelled(saved):
    for labels in (["'-1'", "'1'"], ["none", "some"], ["+", "-"], [False, True], ["FALSE", "TRUE"]):
        rows = [f"{i}.5,{labels[i % 2]}" for i in range(8)]
        assert from_file(saved("\n".join(["a,y", *rows])), "y").classes == tuple(labels)


@pytest.mark.parametrize("labels", ["Grn Lab Nat", "1_star 2_stars 3_stars", "<30 >30 NO"])
def test_labels_that_resemble_numbers_or_gaps_are_classes(labels, saved):
    rows = [f"{i}.5,{labels.split()[i % 3]}" for i in range(9)]
    assert from_file(saved("\n".join(["a,y", *rows])), "y").classes == tuple(labels.split())


def test_a_common_marker_among_labels_draws_a_warning(saved):
    with pytest.warns(DataWarning, match="'null' counts as missing"):
        from_file(saved("a,y\n" + "1,null\n2,gain\n3,loss\n" * 20), "y")


def test_text_that_starts_deep_in_a_file_keeps_its_earlier_spelling(saved):
    path = saved("code,y\n" + "007,1.5\n" * 200_000 + "A,2.5\nB,0.5\nC,7\n" * 70_000)
    assert set(from_file(path, "y").raw().X.code) == {"007", "A", "B", "C"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,Barolo.", r"'Barolo\.', in row 42, is nearly 'Barolo'"),
        ("1,Gavi", "row 42, occurs only"),
    ],
)
def test_a_class_that_looks_like_a_slip_draws_a_warning(row, message, saved):
    with pytest.warns(DataWarning, match=message):
        from_file(saved("a,kind\n" + "1,Barolo\n2,Soave\n" * 20 + row), "kind")


def test_a_numeric_identifier_draws_a_warning_unless_it_is_asked_for(saved):
    path = saved("id,a,kind\n1,5,x\n2,6,y\n3,7,x\n")
    with pytest.warns(DataWarning, match="exclude='id'"):
        assert from_file(path, "kind").p == 2
    assert from_file(path, "kind", ["id", "a"]).p == 2


def test_two_colons_in_the_name_of_a_zarr_store_are_part_of_it(tmp_path):
    for name, value in (("d", 1.0), ("d::1.zarr", 2.0)):
        table = xr.Dataset({"x": ("row", value * np.arange(8)), "y": ("row", np.arange(8.0))})
        table.to_zarr(zarr.storage.LocalStore(tmp_path / name), consolidated=False)
    X, y, *_ = from_file(tmp_path / "d::1.zarr", "y").raw()
    assert (np.ravel(X) == 2 * y).all()
