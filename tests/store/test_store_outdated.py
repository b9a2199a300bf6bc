"""Stores whose values a later release computes otherwise."""

import itertools
import shutil
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import oracles
import pytest
import xarray as xr
import zarr
from oracles import Counted, run
from test_store_generations import ON_DISK, killed_at

import rmt_dask as rmt
from rmt_dask.store.access import lease
from rmt_dask.store.grid import Outdated
from rmt_dask.sweeps import revisions, schema

DATA = rmt.datasets.teacher(test_size=10)
NAMES = ["test_mse_empirical", "train_mse_empirical"]
WRONG = 7.0  # what the earlier release is supposed to have stored

pytestmark = pytest.mark.filterwarnings("ignore:The theory is in doubt", "ignore:.*missing cells")


def sweep(gamma=(0.1, 1), seed=(0, 1), variables=NAMES, sigma="erf"):
    return rmt.Sweep(DATA, sigma, gamma, 10, 4, 12, seed, variables=variables)


def opened(store):
    return xr.open_zarr(store).load()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def fix(monkeypatch, store):
    """Spoil some variables of the store at the ridge 1, and release a fix for just those."""

    def release(*names, gamma=1):
        for name in set(names) & set(opened(store)):
            zarr.open_array(store / name)[:, opened(store).gamma.values.tolist().index(1)] = WRONG

        def outdated(attrs, axes):
            assert attrs["numerics_revision"] == revision
            cells = {"gamma": axes["gamma"] == gamma}
            return [Outdated("The ridge 1 was mishandled.", [*names, "unknown"], cells, ["note"])]

        revision, described = revisions.NUMERICS_REVISION, schema.of
        monkeypatch.setattr(revisions, "NUMERICS_REVISION", revision + 1)
        monkeypatch.setattr(schema, "of", lambda spec: replace(described(spec), outdated=outdated))

    return release


def test_just_the_outdated_values_are_computed_again_with_one_warning(store, fix):
    right = run(sweep(), store, attrs={"note": "no longer true"})
    fix("test_mse_empirical")
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    assert sweep().plan(store=store).cells_left == 2
    assert before == {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    with pytest.warns(UserWarning, match="2 stored values are outdated. The ridge 1") as caught:
        results = run(sweep(), store)
    assert [warning.filename for warning in caught] == [oracles.__file__]
    xr.testing.assert_allclose(results, right, rtol=1e-10)
    xr.testing.assert_equal(opened(store), results)
    assert opened(store).numerics_revision == right.numerics_revision + 1
    assert "note" not in opened(store).attrs
    xr.testing.assert_equal(run(sweep(), store), results)


@pytest.mark.parametrize("how", ["grid", "mask"])
def test_outdated_values_that_are_not_asked_for_are_kept_aside(how, store, fix):
    right = run(sweep(), store)
    fix(*NAMES)
    part = sweep(seed=0) if how == "grid" else sweep().where(sweep().grid.seed == 0)
    with pytest.warns(UserWarning, match="move to test_mse_empirical_outdated, train_mse"):
        run(part, store)
    stored = opened(store).squeeze()
    np.testing.assert_array_equal(stored.empirical_status, [[1, 1], [1, 0]])
    for name in NAMES:
        np.testing.assert_array_equal(stored[f"{name}_outdated"], [[np.nan] * 2, [np.nan, WRONG]])
        expected = right[name].squeeze().where(stored.empirical_status)
        xr.testing.assert_allclose(stored[name], expected, rtol=1e-10)


def test_a_variable_that_is_wholly_outdated_and_not_asked_for_moves(store, fix, recwarn):
    run(sweep(gamma=1), store)
    fix("train_mse_empirical")
    run(sweep([1, 2], variables="test_mse_empirical"), store)  # which extends the store too
    stored = opened(store).squeeze()
    assert "train_mse_empirical" not in stored and not (store / "train_mse_empirical").exists()
    np.testing.assert_array_equal(stored.train_mse_empirical_outdated, [[WRONG] * 2, [np.nan] * 2])
    assert (stored.empirical_status == 1).all() and len(recwarn) == 1


def test_a_variable_that_is_only_computed_along_is_never_lost(store, fix):
    right = run(sweep(seed=(), variables=None), store)
    fix("test_bias_correction")
    with pytest.warns(UserWarning, match="move to test_bias_correction_outdated"):
        run(sweep(seed=(), variables=None), store)
    assert opened(store).test_bias_correction_outdated.sel(gamma=1).item() == WRONG
    xr.testing.assert_equal(opened(store).test_mse_theory, right.test_mse_theory)


def test_it_is_computed_again_if_its_cell_is(store, fix):
    right = run(sweep(seed=(), variables=None), store)
    fix("dispersion", "test_mse_theory")
    with pytest.warns(UserWarning, match="2 stored values are outdated"):
        run(sweep(seed=(), variables=None), store)
    xr.testing.assert_allclose(opened(store), right, rtol=1e-9)


def test_a_store_without_outdated_values_is_left_in_peace(store, fix):
    counted = Counted()
    run(sweep(sigma=counted.activation), store)
    fix("test_mse_empirical", gamma=5)
    before, counted.shapes = opened(store), []
    chunks = {path: path.stat().st_mtime_ns for path in store.glob("*/c*")}
    run(sweep(sigma=counted.activation), store)
    assert {path: path.stat().st_mtime_ns for path in store.glob("*/c*")} == chunks
    assert opened(store).numerics_revision == before.numerics_revision + 1 and not counted.shapes


@pytest.mark.parametrize("into", ["new.zarr", None])
def test_reuse_never_copies_them(into, store, fix, tmp_path):
    right = run(sweep(), store)
    fix("test_mse_empirical")
    shutil.copytree(store, tmp_path / "before")
    xr.testing.assert_allclose(run(sweep(), into and tmp_path / into, reuse=store), right)
    xr.testing.assert_identical(opened(store), opened(tmp_path / "before"))
    if into:
        xr.testing.assert_allclose(opened(tmp_path / into), right)


def test_a_mark_of_exactness_goes_with_its_value(store, fix):
    def theory(names, method):
        return rmt.Sweep(DATA, "erf", [0.1, 1], 10, 4, 12, (), variables=names, method=method)

    run(theory("test_mse_theory", "dense"), store)
    with pytest.warns(UserWarning, match="gain estimated variables"):
        run(theory("dof", "iterative"), store)
    fix("test_mse_theory")
    with pytest.warns(UserWarning, match="1 stored values are outdated"):
        run(theory("dof", "iterative"), store)
    assert opened(store).test_mse_theory_is_exact.values.ravel().tolist() == [1, 0]
    assert (opened(store).theory_status == 3).all()


@pytest.mark.slow
def test_a_kill_never_leaves_an_outdated_value_under_the_new_revision(store, fix, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 1000)
    monkeypatch.setattr(lease, "is_dead", lambda owner: True)  # The killed process is this one.
    right = run(sweep(), store)
    fix(*NAMES)
    for step in itertools.count():
        copy = shutil.copytree(store, store.with_name(str(step)))
        with warnings.catch_warnings(action="ignore"):
            if not killed_at(step, ON_DISK, partial(run, sweep(seed=0), copy)):
                break
            found = opened(copy)
            is_old = found.numerics_revision == right.numerics_revision
            assert (found.test_mse_empirical == WRONG).sum() == (2 if is_old else 0)
            run(sweep(seed=0), copy)
        found = opened(copy)
        xr.testing.assert_allclose(found[NAMES].sel(seed=0), right[NAMES].sel(seed=0), rtol=1e-10)
        assert (found.test_mse_empirical_outdated == WRONG).sum() == 1
    assert step > 10
