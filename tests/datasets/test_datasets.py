import functools
import gzip
import hashlib
import http.server
import struct
import threading

import dask.array as da
import numpy as np
import pandas as pd
import pooch
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from oracles import run
from scipy.spatial.distance import pdist
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, gaussian_mixture, teacher
from rmt_dask.datasets import images as downloads


def same(a, b):
    for x, y in zip(a, b, strict=True):
        assert_allclose(x, y, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float32),
        pd.DataFrame,
        xr.DataArray,
        lambda X: da.from_array(X, chunks=(7, 2)),
    ],
)
@pytest.mark.parametrize("preprocess", ["standardize", "none"])
def test_containers_and_dtypes_give_the_float64_result(wrap, preprocess, rng):
    X, y = rng.integers(190, 210, (40, 5)), rng.integers(0, 9, 40)
    plain = from_arrays(X.astype(float), y.astype(float), preprocess=preprocess)
    other = from_arrays(wrap(X), y, preprocess=preprocess)
    same(other.load(), plain.load())
    xr.testing.assert_identical(*(run(rmt.Sweep(d, "relu", 0.1, 8)) for d in (other, plain)))


def test_raw_diabetes_works_with_the_defaults():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X[:, 0] *= 1e4
    data = from_arrays(X, y.astype(int))
    sweep = rmt.Sweep(data, "relu", np.logspace(-2, 2, 9), 500, seed=0, data_seed=range(5))
    assert data.classes is None
    assert 2600 < run(sweep).test_mse_empirical.min("gamma").mean() < 3600


def test_preprocessing_matches_its_definition(rng):
    X, y = rng.normal(5, [1, 10, 100], (40, 3)), rng.normal(150, 1, 40)
    make = functools.partial(from_arrays, X[:30], y[:30], X[30:], y[30:], data_seed=None)
    scaled = StandardScaler().fit(X[:20]).transform(X) / 3**0.5
    centred = y - y[:20].mean()
    same(make().load(T=20), (scaled[:20], centred[:20], scaled[30:], centred[30:]))

    def unit(A, like):
        return (A - like.mean(0)) / like.var(0).sum() ** 0.5

    same(make(preprocess="center").load()[::2], (unit(X[:30], X[:30]), unit(X[30:], X[:30])))
    separate = unit(X[:30], X[:30]), y[:30], unit(X[30:], X[30:]), y[30:]
    same(make(preprocess="separate").load(), separate)
    components = PCA(2).fit(X[:30]).transform(X[:30])
    found = make(preprocess="center", reduce="pca").load(p=2).X
    assert_allclose(abs(found), abs(unit(components, components)), atol=1e-12)


def test_random_projections_are_orthonormal_and_nested():
    data = from_arrays(np.eye(9), np.arange(9), np.eye(9), np.arange(9), preprocess="none")
    assert_allclose(data.load(p=5).X.T @ data.load(p=5).X, np.eye(5), atol=1e-14)
    assert_allclose(data.load(p=5).X[:, :3], data.load(p=3).X, atol=1e-14)


@pytest.mark.parametrize(
    "data", [teacher("relu"), gaussian_mixture(flip=0.2), rmt.datasets.digits(preprocess="none")]
)
def test_training_sets_are_nested_and_the_test_set_is_fixed(data):
    small, large = data.load(8, 20), data.load(8, 200)
    assert large.X.shape == (200, 8)
    same(small, (large.X[:20], large.y[:20], large.X_test, large.y_test))
    assert pdist(np.vstack([large.X, large.X_test])).min() > 0


def test_a_table_sorted_by_class_keeps_every_class():
    y = np.repeat(["ant", "bee", "cow"], [150, 44, 6])
    data = from_arrays(np.arange(200.0)[:, None], y)
    assert set(data.raw(T=3).y) == set(data.raw().y_test) == {"ant", "bee", "cow"}
    assert abs((data.raw(T=100).y == "ant").sum() - 75) <= 1
    assert_array_equal(y[data.raw().X[:, 0].astype(int)], data.raw().y)


def test_chosen_classes_alternate_in_the_order_given():
    data = rmt.datasets.digits(classes=(8, 3), preprocess="none")
    assert_array_equal(data.load(T=6).y, [-1, 1] * 3)
    assert_array_equal(data.raw(T=6).y, [8, 3] * 3)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([True, False] * 4, (False, True)),
        ([2.5, 7.0] * 4, (2.5, 7.0)),
        (pd.Categorical([3, 1, 2, 3] * 2, categories=[3, 2, 1, 0]), (3, 2, 1)),
        ([0, 1, 2, 3] * 2, None),
    ],
)
def test_the_task_is_inferred(y, classes):
    assert from_arrays(np.eye(8), y).classes == classes


def test_the_columns_of_a_test_frame_are_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(9, 2)), columns=["a", "b"])
    data = from_arrays(frame, frame, frame[["b", "a"]], frame[["b", "a"]], data_seed=None)
    assert_allclose(data.load().y, data.load().y_test)
    assert_allclose(data.load().X, data.load().X_test)


def test_teacher_has_the_stated_law():
    X, y, *_ = teacher(noise=0.5).load(10, 40_000)
    theta, residual = np.linalg.lstsq(X, y)[:2]
    assert_allclose(np.cov(X.T), np.eye(10) / 10, atol=0.004)
    assert_allclose([np.var(X @ theta), residual[0] / len(y)], [1, 0.25], rtol=0.04)


def test_mixture_has_the_stated_law():
    means, full = [[1, 0], [0, -2], [3, 3]], np.array([[2, 1], [1, 1]])
    options = {"means": means, "covariances": [full, [1, 4], 0.5], "proportions": [2, 1, 1]}
    X, y, *_ = gaussian_mixture(**options).raw(T=60_000)
    assert_allclose(np.bincount(y) / len(y), [0.5, 0.25, 0.25], atol=1e-3)
    for k, covariance in enumerate([full, np.diag([1, 4]), np.eye(2) / 2]):
        assert_allclose(X[y == k].mean(0) * 2**0.5, means[k], atol=0.08)
        assert_allclose(np.cov(X[y == k].T) * 2, covariance, atol=0.15)
    flipped = gaussian_mixture(flip=0.1, **options).raw(T=60_000).y
    assert_allclose(np.mean(flipped != y), 0.1, atol=0.006)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_arrays([[1, 2], [3, np.nan]], [0, 1]), "X has NaN at row 1, column 1"),
        (lambda: from_arrays(np.eye(3), ["a", None, "b"]), "y has a missing value .* row 1"),
        (lambda: from_arrays(np.eye(3), [1, 2]), r"y has shape \(2,\), but there are 3"),
        (lambda: from_arrays(np.ones(3), [1, 2, 3]), "reshape"),
        (lambda: from_arrays(pd.DataFrame({"c": [1, 2, "x"]}), [1, 2, 3]), "column 'c'"),
        (lambda: from_arrays(np.eye(2), ["a", "b"], np.eye(2), ["a", "B"]), "class 'B'"),
        (lambda: from_arrays(np.eye(4), range(4), test_size=4), "test_size=4 .* at most 3"),
        (lambda: from_arrays(np.ones((4, 2)), range(4)).load(), "all the same"),
        (lambda: rmt.datasets.digits(classes=(1, 11)), r"classes=\(1, 11\)"),
        (lambda: rmt.datasets.digits(preprocess="centre"), "Did you mean 'center'"),
        (lambda: teacher(test_size=0.2), "give a count"),
        (lambda: teacher().load(T=5), "Give p"),
        (lambda: gaussian_mixture(covariances=[1, -1]), "positive semi-definite"),
        (lambda: gaussian_mixture(means=[[1, 2], [1]]), "shapes"),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.fixture
def mirror(tmp_path, monkeypatch, rng):
    """A loopback server with four tiny IDX files, standing in for both download sites."""
    (folder := tmp_path / "served").mkdir()
    images, labels, sums = rng.integers(0, 256, (6, 2, 2)), np.arange(6) % 3, []
    for name, array in zip(downloads._FILES, [images, labels] * 2, strict=True):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.astype("u1").tobytes()))
        sums.append(hashlib.md5((folder / f"{name}.gz").read_bytes()).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for name in ("mnist", "fashion_mnist"):
            monkeypatch.setitem(downloads._URLS, name, f"http://127.0.0.1:{server.server_port}/")
            monkeypatch.setitem(downloads._MD5, name, sums)
        monkeypatch.delenv("RMT_DASK_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        yield folder, images.reshape(6, 4)
        server.shutdown()


@pytest.mark.parametrize("load", [rmt.datasets.mnist, rmt.datasets.fashion_mnist])
def test_a_download_is_cached(load, mirror):
    folder, images = mirror
    assert_array_equal(load().raw().X, images)
    for file in folder.iterdir():
        file.unlink()
    assert_array_equal(load().raw().X_test, images)


@pytest.mark.parametrize("damage", [lambda f: f.unlink(), lambda f: f.write_bytes(b"<html>")])
def test_a_failed_download_says_where_to_put_the_files(damage, mirror):
    damage(next(mirror[0].iterdir()))
    with pytest.raises(OSError, match=r"Put train-images.* in \$RMT_DASK_DATA/mnist/"):
        rmt.datasets.mnist()


def test_unpacked_files_work_and_damaged_ones_are_named(mirror):
    folder, images = mirror
    for file in list(folder.iterdir()):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    assert_array_equal(rmt.datasets.mnist(path=folder).raw().X, images)
    file = folder / "t10k-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte is damaged"):
        rmt.datasets.mnist(path=folder)
