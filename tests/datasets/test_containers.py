"""A container means the same at every entry point, or is refused by name."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from oracles import run
from scipy import sparse

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays

X = np.random.default_rng(0).integers(1, 50, (24, 3)).astype(float)
y = X @ [1, -2, 0.5]
FRAME = pd.DataFrame(X, columns=list("abc"), index=[f"row {i}" for i in range(24)])
SERIES = pd.Series(y, FRAME.index)


def regressor():
    return rmt.RandomFeatureRegressor(n=8, gamma=0.1)


ENTRIES = {
    "from_arrays": lambda A: (
        run(rmt.Sweep(from_arrays(A, y), "relu", 1, 4, seed=())).test_mse_theory
    ),
    "load": lambda A: from_arrays(A, y).load().X,
    "feature_matrix": lambda A: rmt.feature_matrix(A, "relu", 4, 0).compute(),
    "kernel_matrix": lambda A: np.asarray(rmt.kernel_matrix("relu", A)),
    "Resolvent": lambda A: rmt.Resolvent(A, "relu", 4).phi,
    "regressor": lambda A: regressor().fit(A, y).predict(A),
    "kernel": lambda A: rmt.KernelRidgeRegressor(ridge=1).fit(A, y).predict(A),
    "Preprocessor": lambda A: rmt.Preprocessor().fit_transform(A),
    "RandomFeatures": lambda A: rmt.RandomFeatures(n=4).fit_transform(A),
}
CONTAINERS = {
    "lists": X.tolist,
    "objects": lambda: X.astype(int).astype(object),
    "nullable": lambda: FRAME.astype("Int64"),
    "structured": lambda: FRAME.to_records(index=False),
    "arrow": lambda: pa.Table.from_pandas(FRAME, preserve_index=False),
    "dask frame": lambda: dd.from_pandas(FRAME, npartitions=2, sort=False),
    "xarray": lambda: xr.DataArray(FRAME).chunk(5),
    "empty chunks": lambda: da.from_array(X, chunks=((0, 10, 0, 14), (3,))),
    "unknown chunks": lambda: (lazy := da.from_array(X, chunks=7))[lazy[:, 0] > 0],
    "nothing masked": lambda: np.ma.masked_equal(X, -9999),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_container_gives_the_arrays_result(entry):
    expected = ENTRIES[entry](X)
    for name, make in CONTAINERS.items():
        assert_allclose(ENTRIES[entry](make()), expected, rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("entry", ENTRIES)
def test_masked_values_are_missing_and_sparse_matrices_are_named(entry):
    holed = X.astype(int)
    holed[5, 1] = -9999
    masked, lazy = np.ma.masked_equal(holed, -9999), da.from_array(holed, chunks=7)
    unannounced = lazy.map_blocks(np.ma.masked_equal, -9999, meta=np.empty((0, 0), int))
    for given in (masked, da.ma.masked_equal(lazy, -9999), unannounced):
        with pytest.raises((ValueError, rmt.SweepError), match="NaN"):
            ENTRIES[entry](given)
    with pytest.raises((ValueError, TypeError), match="parse"):
        ENTRIES[entry](sparse.csr_array(X))


@pytest.mark.parametrize(
    "wrap", [lambda v: v, xr.DataArray, lambda v: dd.from_pandas(v, 2, sort=False)]
)
def test_row_labels_are_honoured(wrap):
    inputs, shuffled = wrap(FRAME), wrap(SERIES.sample(frac=1, random_state=0))
    assert_array_equal(from_arrays(inputs, shuffled).raw().y, from_arrays(X, y).raw().y)
    assert_allclose(regressor().fit(inputs, shuffled).coef_, regressor().fit(X, y).coef_)
    weighted = regressor().fit(inputs, y, sample_weight=abs(shuffled))
    assert_allclose(weighted.coef_, regressor().fit(X, y, sample_weight=abs(y)).coef_)


@pytest.mark.parametrize("fit", [from_arrays, regressor().fit])
def test_row_labels_that_leave_the_pairing_open_are_refused(fit):
    with pytest.raises(ValueError, match="row labels that differ"):
        fit(FRAME, SERIES.rename(str.upper))
    with pytest.raises(ValueError, match=r"in another order.*y\.loc\[X\.index\]"):
        fit(pd.DataFrame(X), pd.Series(y)[::-1])
    fit(FRAME, pd.Series(y))  # which has no labels of its own


@pytest.mark.parametrize("wrap", [xr.DataArray, lambda v: dd.from_pandas(v, 2, sort=False)])
def test_column_labels_are_honoured(wrap):
    train, test = wrap(FRAME), wrap(FRAME[list("cab")])
    assert_array_equal(from_arrays(train, y, test, y, data_seed=None).raw().X_test, X)
    assert_allclose(rmt.kernel_matrix("linear", train, test), X @ X.T)
    with pytest.raises(ValueError, match="same order"):
        regressor().fit(train, y).predict(test)


def test_samples_in_columns_are_noticed_by_their_name():
    inputs = xr.DataArray(np.eye(4), dims=["feature", "sample"])
    with pytest.raises(ValueError, match="samples, 'sample', in columns"):
        from_arrays(inputs, xr.DataArray(np.arange(4), dims="sample"))


@pytest.mark.parametrize("labels", [["a", np.nan, "b"] * 8, np.ma.masked_equal([0, -9, 1] * 8, -9)])
def test_a_missing_label_is_no_class(labels):
    for fit in (from_arrays, rmt.RandomFeatureClassifier(n=4).fit):
        with pytest.raises(ValueError, match="NaN"):
            fit(X, labels)
    data = from_arrays(FRAME, labels)
    assert data.classes in [("a", "b"), (0, 1)] and data.T + data.test_size == 16


@pytest.mark.parametrize("name", [np.int64(3), 2.5, ("price", "net"), pd.Timestamp("2020-01-01")])
def test_a_series_may_have_any_name(name, rng):
    X, y = rng.normal(size=(20, 2)), pd.Series(rng.normal(size=20), name=name)
    found = rmt.datasets.from_arrays(X, y, test_size=0, data_seed=None).raw().y
    np.testing.assert_array_equal(found, y)
