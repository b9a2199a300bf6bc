"""Text, dates and gaps; and rows in groups or in order."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import run
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, from_file
from rmt_dask.datasets.data import Data, data_spec_of
from rmt_dask.datasets.report import Report


@pytest.fixture
def houses(rng):
    table = pd.DataFrame(
        {
            "name": [f"house {i}" for i in range(80)],
            "area": rng.uniform(30, 90, 80).round(1),
            "town": rng.choice(["Ely", "none", "Rye"], 80),
            "garden": rng.random(80) < 0.5,
        }
    )
    table["price"] = 2 * table.area + 30 * (table.town == "Rye") + rng.normal(size=80).round(2)
    table.loc[::7, "area"], table.loc[::11, "town"] = np.nan, None
    return table


def of(table, **options):
    return from_arrays(table.drop(columns="price"), table.price, **options)


def test_the_encoding_is_that_of_pandas_on_the_training_rows(houses):
    houses.loc[79, "town"] = "Hove"
    data = of(houses, order=range(80), preprocess="none")
    train, columns = houses[:60], houses[["area", "garden"]]
    towns = pd.get_dummies(houses.town)[["Ely", "Rye", "none"]]
    expected = np.hstack(
        [columns.fillna(train.area.median()), houses[["area", "town"]].isna(), towns]
    )
    assert_array_equal(np.vstack(data.load()[::2]), expected.astype(float))
    assert data.report.splitlines() == [
        "name: left out: an identifier, since most rows have a text of their own",
        "area: numbers; gaps filled with the median, and marked by an extra feature",
        "town: one feature for each of 3 categories, and gaps",
        "garden: numbers",
    ]


def test_the_test_rows_play_no_part(houses):
    changed = houses.copy()
    changed.loc[60:, ["area", "town"]] = 1e6, "Hove"
    assert_array_equal(*(of(table, order=range(80)).load().X for table in (houses, changed)))


def test_each_data_seed_fills_gaps_from_its_own_training_rows(houses):
    def errors(data, **options):
        return run(rmt.Sweep(data, "relu", 1, 9, T=20, seed=0, **options)).test_mse_empirical

    alone = errors(of(houses, data_seed=3))
    assert_allclose(errors(of(houses), data_seed=[1, 3]).sel(data_seed=3), alone, rtol=1e-12)


@pytest.mark.slow
def test_a_file_a_frame_and_a_pickle_give_the_same_cells(houses, tmp_path, client):
    houses.to_csv(tmp_path / "t.csv")
    houses.astype({"town": "category"}).to_parquet(tmp_path / "t.parquet")
    expected = run(rmt.Sweep(of(houses), "relu", 1, 9, T=[9, 20]))
    files = [from_file(tmp_path / name, "price") for name in ("t.csv", "t.parquet")]
    for data in (*files, pickle.loads(pickle.dumps(of(houses)))):
        found = run(rmt.Sweep(data, "relu", 1, 9, T=[9, 20]), client=client)
        xr.testing.assert_allclose(found, expected, rtol=1e-9)
        assert found.attrs["fingerprint"] == expected.attrs["fingerprint"]


def test_a_gap_is_not_the_number_that_fills_it(houses, tmp_path):
    run(rmt.Sweep(of(houses), "relu", 1, 9), tmp_path / "s.zarr")
    houses.loc[0, "area"] = 0
    with pytest.raises(rmt.StoreError, match="differs"):
        run(rmt.Sweep(of(houses), "relu", 1, 9), tmp_path / "s.zarr")


def test_the_estimator_on_raw_frames_is_the_sweeps_network(houses):
    data = of(houses)
    choice, (X, y, X_test, y_test) = rmt.recommend(data, "relu", 64), data.raw()
    swept = run(rmt.Sweep(data, "relu", choice.gamma, choice.n, seed=0, theory=False))
    predictions = choice.estimator().fit(X, y).predict(X_test[X_test.columns[::-1]])
    assert_allclose(np.mean((predictions - y_test) ** 2), swept.test_mse_empirical.item())


def test_numbers_can_be_categories_on_request(houses):
    houses["zip"] = [1234, 999, "n/k", 999] * 20
    with pytest.raises(ValueError, match=r"row 2 .* 'zip': 'n/k' .* categorical="):
        of(houses)
    assert set(of(houses, categorical="zip").raw().X.zip) == {"1234", "999", "n/k"}


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", None]
)
def test_dates_in_any_clear_spelling(spelling):
    days = pd.Series(pd.date_range("2020-01-01", periods=30))
    table = pd.DataFrame({"day": days.dt.strftime(spelling) if spelling else days})
    with pytest.warns(rmt.DataWarning, match="order='day'"):
        data = from_arrays(table, np.arange(30.0), data_seed=None, preprocess="none")
    counted = 18262 + np.arange(22)
    angles = 2 * np.pi * counted / 7
    assert_allclose(
        data.load().X, np.column_stack([counted, np.sin(angles), np.cos(angles)]), atol=1e-9
    )


def test_a_store_from_before_a_fix_names_it(tmp_path, rng, monkeypatch):
    table = pd.DataFrame(rng.normal(size=(20, 3)), columns=["a", "b", "y"])
    table.set_index("a").to_parquet(path := tmp_path / "t.parquet")
    with monkeypatch.context() as patch:
        patch.setattr("rmt_dask.sweeps.schema.__version__", "0.1.0")
        released = Data(replace(data_spec_of(from_file(path, "y", ["a", "b"])), report=Report()))
        run(rmt.Sweep(released, "relu", 1, 4, p=1), tmp_path / "s.zarr")
    with pytest.raises(rmt.StoreError, match="The row index 'a' is no feature"):
        run(rmt.Sweep(from_file(path, "y"), "relu", 1, 4, p=1), tmp_path / "s.zarr")


@settings(max_examples=40)
@given(st.lists(st.integers(1, 12), min_size=3, max_size=15), st.integers(0, 99))
def test_a_split_keeps_groups_whole_and_loses_no_row(sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    data = from_arrays(
        groups[:, None], np.arange(len(groups)), groups=groups, data_seed=seed, task="regression"
    )
    X, y, X_test, y_test = data.raw()
    assert not set(X[:, 0]) & set(X_test[:, 0])
    assert sorted([*y, *y_test]) == list(range(len(groups)))
    assert abs(data.test_size - len(groups) / 4) <= max(sizes)


def test_other_data_seeds_split_by_group_too(rng):
    groups = np.repeat(np.arange(9), rng.integers(3, 12, 9))
    data = from_arrays(np.eye(9)[groups], rng.normal(size=9)[groups], groups=groups)
    found = run(rmt.Sweep(data, "linear", 1e-9, 64, data_seed=range(6), seed=0, theory=False))
    assert found.train_mse_empirical.max() < 1e-9 and found.test_mse_empirical.min() > 1e-2


def test_order_tests_on_the_latest_rows_and_splits_no_moment(rng):
    years = rng.permutation(np.repeat(np.arange(2000, 2010), 3))
    data = from_arrays(rng.normal(size=(30, 2)), years, order=years)
    assert_array_equal(data.raw().y, np.sort(years)[:21])
    assert_array_equal(data.raw().y_test, np.sort(years)[21:])
    with pytest.raises(ValueError, match="data_seed has no effect"):
        rmt.Sweep(data, "relu", 1, 4, data_seed=[0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [0, 1] * 3, "order": range(6)}, "cannot be combined"),
        ({"groups": [0] * 6}, "same value in every row"),
        ({"groups": [0, 1]}, "one value for each row"),
        ({"groups": ["a", None] * 3}, "no value in row 1"),
        ({"groups": "firm"}, "X is no frame"),
        ({"order": list("abcdef")}, "holds text"),
        ({"stratify": np.arange(6)}, "True or False"),
    ],
)
def test_bad_groups_and_orders_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(np.eye(6), range(6), **options)


def test_the_choice_of_split_is_in_the_fingerprint_only_when_it_is_made(rng):
    def settings_of(**options):
        data = from_arrays(np.eye(12), [0, 1] * 6, test_size=4, **options)
        return run(rmt.Sweep(data, "relu", 1, 4, seed=0, theory=False)).attrs["fingerprint"]

    pairs = np.arange(12) // 2
    made = [{"groups": pairs}, {"groups": np.arange(12) % 6}, {"order": pairs}, {"stratify": False}]
    assert len({settings_of(**options) for options in [{}, *made]}) == 5
    assert not any(word in settings_of() for word in ("groups", "order", "stratify"))


def test_without_stratifying_the_classes_are_drawn_at_random():
    y = np.arange(200) % 2

    def counts(stratify):
        made = (from_arrays(np.eye(200, 1), y, data_seed=s, stratify=stratify) for s in range(60))
        return [data.raw(T=40).y.sum() for data in made]

    assert set(counts(True)) == {20}
    assert np.var(counts(False)) == pytest.approx(40 / 4 * 160 / 199, rel=0.55)  # three errors


def test_drifting_rows_draw_a_warning_and_sorted_ones_do_not(rng):
    walk = rng.normal(size=(300, 4)).cumsum(axis=0)
    with pytest.warns(rmt.DataWarning, match="Neighbouring rows are alike"):
        from_arrays(walk[:, 1:], walk[:, 0])
    from_arrays(walk[:, 1:], walk[:, 0], order=range(300))
    X = rng.normal(size=(300, 4))
    for rows in (np.argsort(X[:, 0]), np.argsort(X.sum(axis=1)), np.arange(300).repeat(9)):
        from_arrays(X[rows], X.sum(axis=1)[rows])


@pytest.mark.parametrize("sizes", [[1, 2, 2, 3, 9, 1, 12], [2] * 15])
@pytest.mark.parametrize("kernel", ["linear", "relu"])
def test_a_kernels_left_out_error_is_that_of_refitting_without_each_group(kernel, sizes, rng):
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y, ridges = rng.normal(size=(30, 4)), rng.normal(size=(30, 2)), [1e-3, 1]
    data = from_arrays(X, y, X, y, groups=groups, preprocess="none")
    K, folds = rmt.kernel_matrix(kernel, X), list(LeaveOneGroupOut().split(X, groups=groups))
    refitted = [
        cross_val_predict(KernelRidge(r, kernel="precomputed"), K, y, cv=folds) for r in ridges
    ]
    found = run(rmt.KernelSweep(data, kernel, ridges)).loo_mse.squeeze()
    assert_allclose(found, [np.sum((p - y) ** 2) / 30 for p in refitted], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:The theory is in doubt")
@pytest.mark.parametrize("preprocess", ["none", "center", "separate"])
@pytest.mark.parametrize("p", [5, 60])
def test_groups_of_one_give_the_leave_one_out_theory(p, preprocess, rng):
    X, y = rng.normal(size=(40, p)), rng.integers(0, 3, 40)
    names = ["loo_mse_theory", "loo_bias_theory", "loo_misclassification_theory"]
    plain, grouped = (
        run(rmt.Sweep(data, ["linear", "relu"], [0, 1e-3, 1], [9, 99], seed=(), variables=names))
        for groups in (None, range(40))
        for data in [
            from_arrays(X, y, X, y, groups=groups, preprocess=preprocess, task="classification")
        ]
    )
    xr.testing.assert_allclose(plain[names], grouped[names], rtol=1e-4)


def test_the_theory_of_leaving_groups_out_matches_real_networks(rng):
    groups = np.arange(300) // 3
    X = (rng.normal(size=(100, 40))[groups] + 0.3 * rng.normal(size=(300, 40))) / 40**0.5
    y = np.sign(6 * X[:, 0] + 0.3 * rng.normal(size=100)[groups])
    data, names = from_arrays(X, y, X, y, groups=groups, preprocess="none"), ["loo_mse_theory"]
    names.append("loo_misclassification_theory")
    theory = run(rmt.Sweep(data, "relu", 0.05, 150, seed=(), variables=names))
    real = []
    for seed in range(20):
        F = np.maximum(X @ rmt.random_weights(150, 40, seed).T, 0)
        P = np.linalg.inv(F @ F.T + 15 * np.eye(300))
        blocks = [
            np.linalg.solve(P[i : i + 3, i : i + 3], P[i : i + 3] @ y) for i in range(0, 300, 3)
        ]
        missed = np.concatenate(blocks)
        real.append([np.mean(missed**2), np.mean(np.sign(y - missed) != y)])
    found, stderr = [theory[name].item() for name in names], np.std(real, axis=0) / 20**0.5
    assert (abs(found - np.mean(real, axis=0)) < 3.5 * stderr).all()


def test_a_sketch_gives_no_left_out_error_for_groups(rng):
    data = from_arrays(rng.normal(size=(400, 9)), rng.normal(size=400), groups=np.arange(400) // 4)
    found = run(rmt.Sweep(data, "relu", 1, 16, seed=(), method="sketch"))
    assert found.loo_mse_theory.isnull().all() and found.test_mse_theory.notnull().all()
