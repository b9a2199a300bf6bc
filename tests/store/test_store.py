import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import Counted, run

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, teacher
from rmt_dask.store import chunks
from rmt_dask.sweeps.running.dispatch import Dispatcher

DATA = teacher(test_size=10)
BASE = {"sigma": "erf", "gamma": [0.1, 1], "n": [10, 30], "p": 4, "T": 12, "seed": [0, 1]}


def sweep(data=DATA, **changes):
    return rmt.Sweep(data, **BASE | changes)


def opened(store):
    return xr.open_zarr(store).load()


def files(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def ran(monkeypatch):
    """The jobs of the latest run."""
    jobs, create, carry_out = [], Dispatcher.__init__, Dispatcher.carry_out

    def spy(self, given):
        jobs.extend((job.work, job.regions[0].seed) for job in given)
        carry_out(self, given)

    monkeypatch.setattr(Dispatcher, "__init__", lambda *given: jobs.clear() or create(*given))
    monkeypatch.setattr(Dispatcher, "carry_out", spy)
    return jobs


def test_plain_xarray_reads_what_run_returns(store):
    gammas = np.logspace(-4, 2, 25)
    results = run(sweep(gamma=gammas), store)
    xr.testing.assert_identical(opened(store), results)
    xr.testing.assert_equal(xr.open_zarr(store, consolidated=False).load(), results)
    assert [opened(store).sel(gamma=g).gamma for g in gammas] == list(gammas)


def test_zeros_read_back_as_zeros(store):
    run(sweep(from_arrays(np.eye(20), np.zeros(20)), seed=0), store)
    assert opened(store).seed.item() == 0
    assert (opened(store).test_mse_empirical == 0).all()


def test_a_rerun_does_no_work_and_a_new_seed_only_its_own(store, ran):
    counted = Counted()
    run(sweep(sigma=counted.activation), store)
    before, counted.shapes = files(store), []
    run(sweep(sigma=counted.activation, gamma=[1, np.nextafter(0.1, 0)]), store)
    assert (ran, counted.shapes, files(store)) == ([], [], before)
    more = sweep(sigma=counted.activation, seed=[0, 1, 7])
    assert more.plan(store=store).cells_left == 4
    run(more, store)
    assert (ran, counted.shapes) == ([("simulation", 7)], [(12, 30), (10, 30)])


@pytest.mark.filterwarnings("ignore:The theory is in doubt")
def test_extension_keeps_old_cells_and_points_out_holes(store):
    old = run(sweep(), store)
    (store / "notes.txt").write_text("mine")
    label = "leaky_relu(slope=0.1)"
    with pytest.warns(UserWarning, match="missing cells .* mean over seeds"):
        sweep(sigma=label, n=20, gamma=[5, 0.01], seed=3).run(store, progress=False)
    new = opened(store)
    assert new.sigma.values.tolist() == ["erf", label]
    assert new.sel(n=slice(10, 30)).n.values.tolist() == [10, 20, 30]
    xr.testing.assert_equal(new.sel(old.indexes), old)
    assert (new.test_mse_empirical.notnull() == new.empirical_status).all()
    assert (store / "notes.txt").read_text() == "mine"


def test_seeds_and_variables_are_added_later(store, ran):
    first = run(sweep(seed=(), variables=["test_mse_theory"]), store)
    xr.testing.assert_allclose(run(sweep(), store), run(sweep()))
    xr.testing.assert_allclose(opened(store), run(sweep()))
    xr.testing.assert_equal(opened(store).test_mse_theory, first.test_mse_theory)


CHOICES = {
    "sigma": ["erf", "relu", "leaky_relu(slope=0.1)"],
    "gamma": [1e-3, 0.1, 1],
    "n": [5, 12, 30],
    "p": [3, 4],
    "T": [12, 20],
    "seed": [0, 1, 9],
}
EVERYTHING = run(sweep(**CHOICES))
GRIDS = st.fixed_dictionaries(
    {
        dim: st.lists(st.sampled_from(values), min_size=1, max_size=2)
        for dim, values in CHOICES.items()
    }
)


@settings(max_examples=8)
@given(st.lists(GRIDS, min_size=2, max_size=3))
@pytest.mark.slow
def test_any_sequence_of_sweeps_stores_the_right_cells(grids):
    with tempfile.TemporaryDirectory() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_CELLS", 24)
        for grid in grids:
            run(sweep(**grid), store)
        stored = opened(store)
    asked = xr.zeros_like(stored.empirical_status)
    for grid in grids:
        asked.loc[{dim: sorted(set(values)) for dim, values in grid.items()}] = 1
    xr.testing.assert_equal(stored.empirical_status, asked)
    # A cell's answers depend on which of the seeds it has.
    for name, values in stored.filter_by_attrs(derived=None).items():
        wanted = asked.any([dim for dim in asked.dims if dim not in values.dims])
        expected = EVERYTHING[name].sel({dim: values[dim].values for dim in values.dims})
        np.testing.assert_allclose(values.where(wanted), expected.where(wanted.variable), 1e-9)
        assert "status" in name or (values.notnull() == wanted).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: sweep(teacher(noise=0.2, test_size=10)), "data.noise is 0.1 in the store and 0.2"),
        (lambda: sweep(teacher(test_size=11)), "data.test_size"),
        (lambda: sweep(teacher(test_size=10, preprocess="center")), "data.preprocess"),
        (lambda: sweep(data_seed=[0]), "data.data_seed"),
        (lambda: sweep(weights="uniform", theory=False), "weights is 'gaussian'"),
        (lambda: sweep(sigma=rmt.Activation("mine", np.sin)), "function mine gives other values"),
        (lambda: rmt.KernelSweep(DATA, "linear", 1, 4, 12), "sweep is 'Sweep'"),
    ],
)
def test_a_mismatch_is_refused_by_name(other, message, store):
    run(sweep(sigma=rmt.Activation("mine", np.tanh)), store)
    before = files(store)
    with pytest.raises(rmt.StoreError, match=message):
        run(other(), store)
    assert files(store) == before
    xr.testing.assert_equal(run(other(), store, overwrite=True), opened(store))


def test_the_content_of_the_data_counts_and_not_its_place(store, rng):
    X = rng.normal(size=(20, 4))
    run(sweep(from_arrays(X, range(20))), store)
    assert sweep(from_arrays(np.asfortranarray(X), range(20))).plan(store=store).cells_left == 0
    X[17, 2] += 1e-9
    with pytest.raises(rmt.StoreError, match=r"content of data\.X differs"):
        run(sweep(from_arrays(X, range(20))), store)


@pytest.mark.parametrize("overwrite", [False, True])
def test_other_peoples_files_are_never_touched(overwrite, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "thesis.tex").write_text("years of work")
    xr.Dataset({"a": ("x", [1.0])}).to_zarr(tmp_path / "theirs.zarr", consolidated=False)
    before = files(tmp_path)
    for name in ("folder", "folder/thesis.tex", "theirs.zarr"):
        with pytest.raises(rmt.StoreError, match="not an rmt_dask store"):
            run(sweep(), tmp_path / name, overwrite=overwrite)
    assert files(tmp_path) == before


def test_failed_cells_are_marked_and_tried_again(store):
    broken = [True]

    def flaky(t):
        if broken and len(t) > 1:
            raise ArithmeticError("out of luck")
        return np.tanh(t)

    both = sweep(sigma=[rmt.Activation("flaky", flaky), "erf"])
    with pytest.raises(rmt.SweepError, match=r"3 parts(.|\n)*sigma=flaky.*out of luck"):
        run(both, store)
    stored = opened(store)
    assert (stored.empirical_status == xr.DataArray([2, 1], dims="sigma")).all()
    assert stored.test_mse_theory.sel(sigma="flaky").isnull().all()
    assert "ArithmeticError: out of luck" in stored.attrs["failures"][0]
    broken.clear()
    run(both, store)
    assert (opened(store).theory_status == 1).all()
    assert opened(store).attrs["failures"] == []


def test_reuse_copies_cells_and_leaves_the_old_store_alone(store, tmp_path, ran):
    old = run(sweep(), store)
    before = files(store)
    run(sweep(seed=[1, 2]), tmp_path / "new.zarr", reuse=store)
    assert (ran, files(store)) == ([("simulation", 2)], before)
    xr.testing.assert_equal(opened(tmp_path / "new.zarr").sel(seed=[0, 1]), old)


def test_a_copied_store_resumes_and_keeps_its_attributes(store, tmp_path, ran):
    run(sweep(), store, attrs={"note": "first"})
    shutil.move(store, tmp_path / "moved")
    run(sweep(), tmp_path / "moved", attrs={"note": "second"})
    attrs = opened(tmp_path / "moved").attrs
    assert (ran, attrs["note"], attrs["note_history"]) == ([], "second", ["first"])


def test_a_variable_appended_with_xarray_is_kept(store):
    first = run(sweep(), store)
    (2 * opened(store).dof).rename("twice").to_zarr(store, mode="a", consolidated=False)
    run(sweep(n=[10, 20, 30]), store)
    np.testing.assert_array_equal(opened(store).twice.sel(n=[10, 30]), 2 * first.dof)


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.transpose("sigma", "n", ...),
        lambda ds: ds.sortby("n", ascending=False),
        lambda ds: ds.mean("seed", keep_attrs=True),
        lambda ds: ds.sel(n=10),
    ],
)
def test_a_rearranged_copy_is_refused(change, store):
    change(run(sweep())).to_zarr(store, consolidated=False)
    with pytest.raises(rmt.StoreError, match="was rearranged"):
        run(sweep(), store)


def test_a_url_is_never_a_pattern(ran):
    run(sweep(), "memory://patterns/x1.zarr")
    run(sweep(), "memory://patterns/x[1].zarr")
    run(sweep(), "memory://patterns/x1.zarr")
    assert ran == []


def test_changes_behind_the_same_data_object_are_noticed(store, tmp_path, rng):
    X = zarr.create_array(tmp_path / "X.zarr", data=rng.normal(size=(20, 4)))
    job = sweep(from_arrays(X, range(20)))
    run(job, store)
    X[3, 3] = 0
    with pytest.raises(rmt.StoreError, match="content"):
        run(job, store)


def test_a_changed_mixture_is_refused_at_a_new_p(store):
    def data(gap):
        return rmt.datasets.gaussian_mixture(means=lambda p: [np.zeros(p), np.full(p, gap)])

    run(sweep(data(1)), store)
    with pytest.raises(rmt.StoreError, match=r"data\.classes"):
        run(sweep(data(2), p=5), store)


def test_float32_values_and_variables_with_holes(store):
    run(sweep(), store)
    with pytest.warns(UserWarning, match="4 missing cells"):
        part = sweep(gamma=np.float32([0.1, 1]), seed=[0, 1, 2], variables="test_mse_empirical")
        part.run(store, progress=False)
    assert opened(store).gamma.values.tolist() == [0.1, 1]
    with pytest.raises(rmt.StoreError, match="not an existing store"):
        run(sweep(), reuse=store / "typo")


def test_data_that_fail_at_one_size_fail_only_there():
    data = teacher(lambda t: t * (np.nan if len(t) == 13 else 1), test_size=10)
    with pytest.raises(rmt.SweepError, match="not finite") as caught:
        run(sweep(data, T=[12, 13, 14]))
    assert (caught.value.results.theory_status == xr.DataArray([1, 2, 1], dims="T")).all()


def test_cells_to_reuse_count_as_done_beside_those_of_an_existing_store(digits, tmp_path):
    sweep = rmt.Sweep(digits, "relu", 1, 50, T=[30, 40], seed=0)
    whole = run(sweep, tmp_path / "whole.zarr")
    run(sweep.where(sweep.grid["T"] == 30), tmp_path / "half.zarr")
    found = run(sweep, tmp_path / "half.zarr", reuse=tmp_path / "whole.zarr", memory_limit=100)
    xr.testing.assert_allclose(found, whole)


def test_a_rerun_still_says_how_its_estimates_were_made(digits, tmp_path):
    sweep = rmt.Sweep(digits, "relu", 1, 50, T=30, seed=(), method="iterative")
    first, again = (run(sweep, tmp_path / "s.zarr") for _ in range(2))
    assert "probes=64" in first.attrs["iterative"] and again.attrs == first.attrs


@pytest.mark.parametrize("order", [1, -1])
def test_an_activation_and_a_kernel_of_one_name_do_not_share_a_store(order, digits, tmp_path):
    first, second = [rmt.Activation("mine", np.tanh), rmt.Kernel("mine", lambda A, B: A @ B.T)][
        ::order
    ]
    run(rmt.KernelSweep(digits, first, 1, T=9), tmp_path)
    with pytest.raises(rmt.StoreError, match=r"mine is an? \w+ in the store and an? \w+ here"):
        run(rmt.KernelSweep(digits, second, 1, T=9), tmp_path)


def test_a_subclass_and_a_file_browser_are_no_strangers(digits, tmp_path):
    class Mine(rmt.Sweep):
        pass

    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    run(rmt.Sweep(digits, "relu", 1, 9, T=9), tmp_path)
    run(Mine(digits, "relu", [1, 2], 9, T=9), tmp_path)
    root = (tmp_path / "zarr.json").read_text()  # as release 0.1 noted a subclass
    (tmp_path / "zarr.json").write_text(root.replace('\\"Sweep\\"', '\\"Mine\\"'))
    assert (
        '\\"Sweep\\"' in root
        and Mine(digits, "relu", 2, 9, T=9).plan(store=tmp_path).cells_left == 0
    )
    with pytest.raises(rmt.StoreError, match="different sweep"):
        run(rmt.KernelSweep(digits, "relu", 1, T=9), tmp_path)


def test_a_column_that_varies_by_rounding_is_constant_and_old_stores_are_told(rng, tmp_path):
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)

    def sweep(column):
        both = np.c_[X, np.r_[np.resize(column, 40), [0.4] * 20]]
        return rmt.Sweep(
            rmt.datasets.from_arrays(both[:40], y[:40], both[40:], y[40:]), "relu", 1, 9
        )

    constant, rounded = (
        run(sweep([0.3]), tmp_path / "a"),
        run(sweep([0.3, 0.1 + 0.2]), tmp_path / "b"),
    )
    xr.testing.assert_allclose(rounded, constant)
    for column in ([1e-100, 2e-100], [1e15, 1e15 + 8]):
        assert rmt.Preprocessor().fit_transform(np.c_[X[:40], np.resize(column, 40)])[
            :, 3
        ].std() == pytest.approx(0.5)
    for root in tmp_path.glob("*/zarr.json"):
        root.write_text(root.read_text().replace(rmt.__version__, "0.1.0"))
    run(sweep([0.3]), tmp_path / "a")
    with pytest.raises(rmt.StoreError, match="varies only by rounding counts as constant"):
        run(sweep([0.3, 0.1 + 0.2]), tmp_path / "b")
