import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from rmt_dask.datasets import from_file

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
        CLEAN.replace("size,weight,kind", '"Size"," WEIGHT","Kind "'),
    ],
)
def test_harmless_differences_give_the_clean_result(content, saved):
    assert read(saved(content)) == (X, KINDS)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.replace(",", ";"), "use sep=';'", {"sep": ";"}),
        (CLEAN.replace(",", "\t"), r"use sep='\\t'", {"sep": "\t"}),
        (EUROPEAN, "use sep=';'", {"sep": ";", "decimal": ","}),
        ("My table\n\n" + CLEAN, "header is on row 3: use skiprows=2", {"skiprows": 2}),
        (CLEAN.encode("cp1252"), "encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        ("," + CLEAN.strip().replace("\n", "\n7,"), "exclude='column 1'", {"exclude": "column 1"}),
    ],
)
def test_other_differences_name_the_option_that_reads_them(content, message, options, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(content))
    assert read(saved(content), **options) == (X, KINDS)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (EUROPEAN, {"sep": ";"}, "row 2, column 'size': '1,5' .* decimal=','"),
        (CLEAN.replace(",", ";"), {"sep": ";", "decimal": ","}, r"decimal='\.'"),
        (CLEAN.replace("\n2e3,7", "\n\n \n2e3,"), {}, "row 6, column 'weight': .* missing"),
        (CLEAN.replace("-3", "NA"), {}, "row 3, column 'size': .* missing"),
        (CLEAN.replace("-3", "big"), {}, "row 3, column 'size': 'big'"),
        (CLEAN.replace("-3", "inf"), {}, "'inf' is not a finite number"),
        (CLEAN + "1,2,\n", {}, "row 6, column 'kind': .* missing"),
        (CLEAN + "1,2,Tea\n", {}, "classes 'tea' and 'Tea'"),
        (CLEAN + "1,2,3,tea\n", {}, "row 6: it has 4 fields"),
        (CLEAN.replace("weight", "size"), {}, "2 columns named 'size'"),
        (CLEAN, {"target": "knid"}, "Did you mean 'kind'"),
        (CLEAN, {"target": "size"}, "row 2, column 'kind': 'café'"),
        (CLEAN.partition("\n")[2], {}, "Add a header"),
        ("a;y\n1;2,5\n2;3,5\n3;4\n", {"sep": ";", "target": "y"}, "column 'y': '2,5'"),
        ("id,a,kind\n1,5,x\n2,6,y\n3,7,x\n", {}, "exclude='id'"),
        ('a,kind,note\n1,x,"big\n2,y,\n3,x,\n', {"exclude": "note"}, "row 2: a quote opens"),
        ("a,Unnamed: 0.1,kind\n1,5,x\n2,6,y\n", {}, "saved row index"),
        (CLEAN + "1,2,#DIV/0!\n", {}, "row 6, column 'kind': .* missing"),
        ("a,kind\n1,3 kg\n2,4 kg\n3,9 kg\n", {}, "numbers as text"),
        ("a,kind\n", {}, "no rows"),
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
        read(saved("a,b,kind\n \n\n" + "1.25,2.5,x\n" * 300_000 + " \n?,1,y\n"))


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
    assert read(tmp_path / "t.parquet") == (X, KINDS)
    group = zarr.open_group(tmp_path / "plain.zarr")
    group["X"], group["y"] = np.array(X), np.arange(4)
    assert_array_equal(read(tmp_path / "plain.zarr", "y")[0], X)
    frame.assign(weight=[1, 2, None, 4]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"row 2 .* column 'weight'"):
        read(tmp_path / "t.parquet")
