"""No split and no left-out group parts a row from its copies."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import run

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, from_kernel
from rmt_dask.datasets.dependence import groups_of_copies

NARROW = "gaussian(length=0.3)"  # which learns its training rows by heart, and nothing else


@pytest.fixture
def twice(rng):
    """Noise of variance 1, with each row twice."""
    X, y = rng.normal(size=(200, 10)), rng.normal(size=200)
    return np.repeat(X, 2, axis=0), np.repeat(y, 2)


def with_names(X):
    return pd.DataFrame(X).assign(name=[f"sample {i}" for i in range(len(X))], kind="a")


@pytest.mark.parametrize("container", [np.asarray, da.from_array, with_names])
def test_the_test_error_of_noise_is_its_variance(twice, container):
    data = from_arrays(container(twice[0]), twice[1])
    assert (data.T, data.test_size) == (300, 100)
    results = run(rmt.KernelSweep(data, NARROW, 1e-4, data_seed=[0, 1]))
    assert_allclose(results.test_mse, 1, atol=0.4)


def test_a_precomputed_kernel_is_split_in_the_same_way(twice):
    X, y = twice
    _, y_train, _, y_test = from_kernel(rmt.kernel_matrix("gaussian", X), y).raw()
    assert (len(y_train), len(y_test)) == (300, 100)
    assert not set(y_train) & set(y_test)


@pytest.mark.parametrize("seed", range(12))
def test_sizes_classes_and_nesting_survive_the_exchange(seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.repeat(np.arange(150), rng.integers(1, 5, 150)))
    labels = rng.choice(list("abc"), 150, p=[0.6, 0.3, 0.1])[rows]
    data = from_arrays(rows[:, None] + 0.5, labels, test_size=61 + seed, data_seed=seed)
    X, y, X_test, y_test = data.raw()
    assert (len(X), len(X_test)) == (len(rows) - 61 - seed, 61 + seed)
    assert_array_equal(np.sort(np.r_[X, X_test].ravel()), np.sort(rows) + 0.5)
    assert not set(X.ravel()) & set(X_test.ravel())
    assert_array_equal(data.raw(T=50).X, X[:50])
    for label in "abc":
        for some in (y_test, y[:50], y):
            assert abs(np.sum(some == label) - len(some) * np.mean(labels == label)) <= 4


def test_an_odd_test_set_of_pairs_leaves_one_row_unused(twice):
    data = from_arrays(*twice, test_size=101)
    assert (data.T, data.test_size) == (298, 101)
    assert not set(data.raw().y) & set(data.raw().y_test)


def test_a_design_is_split_row_by_row(rng):
    X, y = rng.integers(3, size=(200, 2)), rng.normal(size=200)
    distinct = from_arrays(rng.normal(size=(200, 2)), y)
    assert_array_equal(from_arrays(X, y).raw().y_test, distinct.raw().y_test)


def test_a_large_lazy_array_stays_unread_and_the_report_says_so(rng):
    def unreadable(block):
        raise AssertionError("It was read.")

    X = da.zeros((5000, 4000)).map_blocks(unreadable, meta=np.empty((0, 0)))
    assert "too large to be searched" in from_arrays(X, rng.normal(size=5000)).report


def test_groups_that_share_a_copy_are_left_out_together(twice, rng):
    X, y = twice
    positions = np.arange(400)
    groups = positions // 8 * 2 + positions % 2  # a row's copy is in the next group
    fresh = rng.normal(size=(50, 10)), rng.normal(size=50)
    found, told = (from_arrays(X, y, *fresh, groups=some) for some in (groups, positions // 8))
    errors = [run(rmt.KernelSweep(data, NARROW, 1e-4)).loo_mse.item() for data in (found, told)]
    assert errors[0] > 0.8
    assert_allclose(*errors, rtol=1e-6)
    split = from_arrays(X, y, groups=groups).raw()
    assert not set(split.y) & set(split.y_test)


def test_joined_groups_keep_the_sizes_of_the_split(rng):
    X, y, groups = rng.normal(size=(206, 4)), rng.normal(size=206), np.arange(206) // 5
    rows = np.r_[0:200, 0:6]
    for seed in range(5):
        plain, joined = (
            from_arrays(X[i], y[i], groups=groups, data_seed=seed) for i in (..., rows)
        )
        assert (joined.T, joined.test_size) == (plain.T, plain.test_size)


def test_an_estimator_joins_such_groups_too(twice):
    positions = np.arange(400)
    widths = []
    for groups in (positions // 8 * 2 + positions % 2, positions // 8):
        model = rmt.RandomFeatureRegressor(n=400, gamma=1e-6).fit(*twice, groups=groups)
        lower, upper = model.predict_interval(twice[0][:1])
        widths.append(upper - lower)
    assert_allclose(*widths, rtol=1e-4)


def test_groups_that_copies_tie_into_one_are_refused(twice, rng):
    with pytest.raises(ValueError, match=r"in another group.* Remove the copies"):
        from_arrays(*twice, groups=rng.permutation(400) // 4)


def test_one_stray_copy_does_not_join_half_of_the_rows(rng):
    X = rng.normal(size=(300, 3))
    X[0] = X[150]
    with pytest.warns(rmt.DataWarning, match="lower an MSE by 0.33%"):
        data = from_arrays(X, rng.normal(size=300), groups=np.arange(300) // 100)
    assert (data.T, data.test_size) == (200, 100)


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_found_among_wide_rows_that_differ_in_one_column(seed):
    rng = np.random.default_rng(seed)
    X, Y = np.eye(300)[rng.permutation(300)], np.zeros((300, 1))
    assert groups_of_copies(X, Y) is None
    original, copy = np.sort(rng.choice(300, size=2, replace=False))
    X[copy] = X[original]
    expected = np.where(np.arange(300) == copy, original, np.arange(300))
    assert_array_equal(groups_of_copies(X, Y), expected)
