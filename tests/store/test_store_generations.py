"""Extending and overwriting a store while others read it, and dying in the middle of that."""

import csv
import io
import itertools
import os
import shutil
import uuid
import warnings
from contextlib import contextmanager, suppress

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from fsspec.implementations.local import LocalFileSystem
from oracles import run
from test_store_remote import options  # noqa: F401

import rmt_dask as rmt
from rmt_dask.cli import results
from rmt_dask.cli.main import main
from rmt_dask.store import chunks, writer
from rmt_dask.store.access import lease

DATA = rmt.datasets.teacher(test_size=10)
NAME = "test_mse_empirical"

pytestmark = pytest.mark.filterwarnings("ignore:.*missing cells")


def sweep(seed, gamma=(0.1, 1)):
    return rmt.Sweep(DATA, "erf", gamma, [5, 10], 4, 12, seed, variables=NAME)


def kernels():
    return rmt.KernelSweep(DATA, "linear", [1, 2], 4, 12, variables="test_mse")


TRUTH = run(sweep(range(9), [0.01, 0.1, 1, 2])).merge(
    run(kernels()).drop_vars("p_over_T"), compat="override"
)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    """In a store of one chunk, a reader of the wrong grid fails by luck."""
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 4)


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "s.zarr")


def assert_right(ds, *, complete=False):
    """Each value that is there lies under its own labels."""
    for name in {NAME, "test_mse"} & set(ds.data_vars):
        found = ds[name].load()
        if found.notnull().any():
            expected = TRUTH[name].sel({dim: found[dim].values for dim in found.dims})
            np.testing.assert_allclose(found, expected.where(found.notnull().variable), rtol=1e-9)
        assert not complete or found.notnull().all()


def assert_right_or_unreadable(ds):
    try:
        loaded = ds.copy(deep=False).compute(scheduler="sync")
    except ValueError as error:
        assert "reshape" in str(error)
    else:
        assert_right(loaded)


def unconsolidated(store, **how):
    with warnings.catch_warnings(action="ignore"):  # of the folder of a run that is under way
        return xr.open_zarr(store, consolidated=False, **how)


class Killed(BaseException):
    pass


ON_DISK = [(os, "replace"), (LocalFileSystem, "rm")]


@contextmanager
def before_each_write(operations, hook):
    """Call ``hook(is_step)`` before each of these file operations."""

    def hooked(original):
        def write(*arguments, **keywords):
            # What a writer does within its own folder is no step, since no reader looks there.
            paths = [str(x) for x in arguments if isinstance(x, str | os.PathLike)]
            hook(not all("/writer-" in path for path in paths))
            return original(*arguments, **keywords)

        return write

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in operations:
            patch.setattr(owner, name, hooked(getattr(owner, name)))
        yield


def killed_at(step, operations, action):
    """Do ``action``, of whose writes only so many succeed. False if that was all of them."""
    count, is_dead = itertools.count(), []

    def mortal(is_step):
        if is_dead or (is_step and next(count) == step):
            is_dead.append(True)
            raise Killed  # and so does every later write, as no clean-up follows a SIGKILL

    with before_each_write(operations, mortal), suppress(Killed):
        action()
    return bool(is_dead)


CHANGES = {
    "extension": (sweep([0, 1, 2]), False),
    "overwrite": (sweep([3, 4]), True),  # of the same shape, so that only the labels differ
    "other kind": (kernels(), True),
}
SLOW = pytest.mark.slow


class Victim:
    """A store that has been extended once, with a lazy reader of each of its two generations."""

    def __init__(self, url, change, **how):
        self.url, self.how, (self.job, self.overwrite) = url, how, CHANGES[change]
        self.fs, self.root = fsspec.url_to_fs(url, **how.get("storage_options", {}))
        on_objects = [(self.fs, name) for name in ("pipe_file", "cp_file", "rm_file")]
        self.writes = ON_DISK if isinstance(self.fs, LocalFileSystem) else on_objects
        run(sweep(2), url, **how)
        self.readers = [xr.open_zarr(url, **how)]
        self.old, self.new = run(sweep([1, 2]), url, **how), run(self.job)
        self.readers.append(xr.open_zarr(url, **how))

    def change(self):
        run(self.job, self.url, overwrite=self.overwrite, **self.how)

    def become(self, files):
        self.fs.rm(self.root, recursive=True)
        if isinstance(self.fs, LocalFileSystem):
            for name in files:
                self.fs.makedirs(os.path.dirname(self.root + name), exist_ok=True)
        self.fs.pipe({self.root + name: data for name, data in files.items()})

    def check_and_recover(self, step):
        """Check what a kill has left, for every reader. Returns whether it is the old grid."""
        self.fs.invalidate_cache()
        eager = {"chunks": None, **self.how}
        found = xr.open_zarr(self.url, **eager).load()
        is_old = found.coords.equals(self.old.coords)
        assert is_old or found.coords.equals(self.new.coords), f"neither grid at step {step}"
        assert_right(found, complete=is_old)
        if not is_old and not self.overwrite:
            assert_right(found.sel(seed=[1, 2]), complete=True)
        for reader in self.readers:
            assert_right_or_unreadable(reader)
        try:
            assert_right(unconsolidated(self.url, **eager))
        except ValueError as error:
            assert "conflicting sizes" in str(error)
        # The next run goes on from the grid that was seen, and clears up.
        expected = run(sweep([1, 2]) if is_old else self.job, self.url, **self.how)
        xr.testing.assert_allclose(expected, self.old if is_old else self.new, rtol=1e-9)
        xr.testing.assert_equal(unconsolidated(self.url, **eager).load(), expected)
        left = {x.rpartition("/")[2] for x in self.fs.ls(self.root, detail=False, refresh=True)}
        assert left == {"zarr.json", *expected.variables}
        return is_old


@pytest.fixture
def mortal_writers(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 1000)
    monkeypatch.setattr(writer, "PAUSE", 1000)
    monkeypatch.setattr(lease, "is_dead", lambda owner: True)  # The killed process is this one.
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # It matters only in a power cut.


@pytest.mark.usefixtures("mortal_writers")
@pytest.mark.parametrize(
    ("where", "change", "stride"),
    [
        ("disk", "overwrite", 23),
        *(pytest.param("disk", change, 1, marks=SLOW) for change in CHANGES),
        pytest.param("s3", "extension", 9, marks=SLOW),
        pytest.param("s3", "overwrite", 23, marks=SLOW),
    ],
)
def test_a_kill_at_a_write_leaves_the_old_grid_or_the_new(where, stride, change, store, request):
    how = {"storage_options": request.getfixturevalue("options")} if where == "s3" else {}
    victim = Victim(f"s3://results/{uuid.uuid4().hex}" if how else store, change, **how)
    paths, seen = victim.fs.find(victim.root), set()
    start = {path.removeprefix(victim.root): victim.fs.cat_file(path) for path in paths}
    for step in itertools.count(0, stride):
        if not killed_at(step, victim.writes, victim.change):
            break
        seen.add(victim.check_and_recover(step))
        victim.become(start)
    assert seen == {True, False}


@SLOW
@pytest.mark.usefixtures("mortal_writers")
@pytest.mark.parametrize("change", ["extension", "overwrite"])
def test_a_kill_at_each_write_on_s3_leaves_the_old_grid_or_the_new(change, request):
    """A kill leaves the objects that were there before the write, so one run shows every kill.

    Each of those states is read and recovered in an object store in memory, which is far faster.
    """
    url, secrets = f"s3://results/{uuid.uuid4().hex}", request.getfixturevalue("options")
    on_s3, states, contents = Victim(url, change, storage_options=secrets), [], {}

    def copy_the_store(is_step):
        if is_step:
            on_s3.fs.invalidate_cache()
            state = {}
            for path, entry in on_s3.fs.find(on_s3.root, detail=True).items():
                if entry["ETag"] not in contents:
                    contents[entry["ETag"]] = on_s3.fs.cat_file(path)
                state[path.removeprefix(on_s3.root)] = contents[entry["ETag"]]
            states.append(state)

    with before_each_write(on_s3.writes, copy_the_store):
        on_s3.change()
    in_memory, seen = Victim(f"memory://{uuid.uuid4().hex}", change), set()
    for step, state in enumerate(states):
        in_memory.become(state)
        seen.add(in_memory.check_and_recover(step))
    assert seen == {True, False} and len(states) > 20


@pytest.mark.parametrize("where", ["disk", pytest.param("memory", marks=SLOW)])
@pytest.mark.slow
def test_a_lazy_reader_held_across_five_extensions_sees_no_other_cell(where, store):
    store = store if where == "disk" else f"memory://{uuid.uuid4().hex}"
    readers, fs = [], fsspec.url_to_fs(store)[0]
    for first in range(6, 0, -1):  # each new seed moves all the others
        run(sweep(range(first, 8)), store)
        for reader in readers:
            assert_right_or_unreadable(reader)
        if readers:
            assert_right(readers[-1].compute(), complete=True)
        readers += [unconsolidated(store), xr.open_zarr(store)]
    # At most the last generation's chunks are left beside the present one's.
    assert len(fs.find(f"{store}/{NAME}")) <= 1 + 7 + 6


def test_a_lazy_reader_sees_no_other_cell_after_overwrites(store):
    readers = []
    for job in (sweep([0, 1]), sweep([2, 3]), kernels(), sweep([4, 5]), sweep([0, 1], [1, 2])):
        run(job, store, overwrite=True)
        for reader in readers:
            assert_right_or_unreadable(reader)
        readers += [unconsolidated(store), xr.open_zarr(store)]
    stored = zarr.open_group(store)[NAME]
    assert len(LocalFileSystem().find(f"{store}/{NAME}")) == 1 + stored.nchunks


def test_a_lazy_reader_of_a_store_that_is_deleted_and_made_anew(store, monkeypatch):
    monkeypatch.undo()  # Nothing records the deleted store, so this takes chunks of the real size.
    run(sweep([0, 1]), store)
    reader = xr.open_zarr(store)
    shutil.rmtree(store)
    assert reader[NAME].isnull().all()
    run(sweep([2, 3]), store)
    assert_right_or_unreadable(reader)


def before_each_read(monkeypatch, step, action):
    """Do ``action`` once, just before the read of a chunk of that number. Returns a log of it."""
    count, done = itertools.count(), []

    def interrupted(original):
        def read(self, key, *arguments, **keywords):
            is_chunk = "a.zarr" in f"{self} {key}" and not str(key).endswith(".json")
            if is_chunk and ".rmt-dask" not in str(key) and next(count) == step:
                action()
                done.append(True)
            return original(self, key, *arguments, **keywords)

        return read

    monkeypatch.setattr(LocalFileSystem, "cat_file", interrupted(LocalFileSystem.cat_file))
    return done


INTERRUPTIONS = {
    "extension": lambda a: run(sweep([0, 1, 2]), a),
    "two extensions": lambda a: (run(sweep([1, 2, 3]), a), run(sweep([0, 1, 2, 3]), a)),
    "overwrite": lambda a: run(sweep([3, 4]), a, overwrite=True),
}


@SLOW
@pytest.mark.parametrize("change", INTERRUPTIONS)
def test_reuse_copies_one_generation_whenever_the_source_changes(change, tmp_path):
    run(sweep([1, 2]), tmp_path / "start")
    for step in itertools.count():
        a, b = (
            shutil.copytree(tmp_path / "start", tmp_path / f"{step}/a.zarr"),
            tmp_path / f"{step}/b",
        )
        with pytest.MonkeyPatch.context() as patch:
            done = before_each_read(patch, step, lambda a=a: INTERRUPTIONS[change](a))
            run(sweep(8), b, reuse=a)
        if not done:
            break
        copied = xr.open_zarr(b).load()
        assert copied.sizes["seed"] >= 3
        assert_right(copied, complete=True)
    assert step > 8


def test_reuse_copies_nothing_wrong_if_the_source_is_extended_once_it_is_open(
    tmp_path, monkeypatch
):
    a, b = tmp_path / "a.zarr", tmp_path / "b.zarr"
    run(sweep([1, 2, 3]), a)
    acquire = lease.Lease.acquire

    def overtaken(self):
        monkeypatch.setattr(lease.Lease, "acquire", acquire)
        run(sweep([0, 1, 2, 3]), a)
        acquire(self)

    monkeypatch.setattr(lease.Lease, "acquire", overtaken)
    run(sweep([1, 2, 3]), b, reuse=a)
    assert_right(xr.open_zarr(b), complete=True)


def test_reuse_does_not_take_an_estimate_for_exact_while_it_is_being_written(tmp_path, monkeypatch):
    def theory(names, method):
        return rmt.Sweep(DATA, "erf", 1, 10, 4, 12, (), variables=names, method=method)

    a, b = tmp_path / "a.zarr", tmp_path / "b.zarr"
    both = theory(["test_mse_theory", "dof"], "dense")
    run(both, a)
    os.remove(a / "dof" / "c.0.0.0.0.0")
    with warnings.catch_warnings(action="ignore"):
        done = before_each_read(monkeypatch, 1, lambda: run(theory("dof", "iterative"), a))
        run(both, b, reuse=a)
    assert done and xr.open_zarr(b).theory_status.values.item() == 3


@pytest.mark.parametrize("change", INTERRUPTIONS)
def test_export_into_a_slow_pipe_gives_one_generation(change, store, monkeypatch):
    run(sweep([1, 2]), store)
    export = results.export

    def late(ds, file):
        INTERRUPTIONS[change](store)
        export(ds, file)

    monkeypatch.setattr(results, "export", late)
    exported = CliRunner().invoke(main, ["export", store], catch_exceptions=False)
    rows = list(csv.DictReader(io.StringIO(exported.stdout)))
    assert exported.exit_code == 0 and len(rows) == 8
    for row in rows:
        expected = TRUTH[NAME].sel(
            gamma=float(row["gamma"]), n=int(row["n"]), seed=int(row["seed"])
        )
        assert float(row[NAME]) == pytest.approx(expected.item(), rel=1e-9)


@pytest.mark.parametrize("lost", ["seed/c.0", ""])
def test_a_source_that_is_being_deleted_is_refused(lost, tmp_path, monkeypatch):
    a = tmp_path / "a.zarr"
    run(sweep(5), a)
    if lost:
        os.remove(a / lost)  # Zarr's usual filling would make that the seed 0.
    else:
        before_each_read(monkeypatch, 1, lambda: shutil.rmtree(a))
    with pytest.raises(rmt.StoreError, match=r"being deleted|not an existing store"):
        run(sweep(0), tmp_path / "b.zarr", reuse=a)


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("consolidated", [False, True])
def test_a_users_own_arrays_survive_extensions(consolidated, store):
    first = run(sweep([1, 2]), store)
    own = {
        "twice": 2 * first[NAME].assign_attrs(limit=np.nan),
        "cost": xr.DataArray(np.float32([3, 4]), dims="n"),
        "history": xr.DataArray([1, 2, 3], coords={"step": ["first", "second", "last"]}),
        "when": xr.DataArray([1.0, 2.0], coords={"hour": [23, 1]}),
    }
    with warnings.catch_warnings(action="ignore"):
        xr.Dataset(own).to_zarr(store, mode="a", consolidated=consolidated)
    assert CliRunner().invoke(main, ["info", store], catch_exceptions=False).exit_code == 0
    for seeds in ([0, 1, 2], [0, 1, 2, 3], range(5)):
        run(sweep(seeds), store)
    for stored in (xr.open_zarr(store), unconsolidated(store)):
        np.testing.assert_array_equal(stored.twice.sel(seed=[1, 2]), own["twice"])
        assert stored.twice.drop_sel(seed=[1, 2]).isnull().all()
        assert (stored.cost.values.tolist(), stored.history.values.tolist()) == ([3, 4], [1, 2, 3])
    with pytest.raises(rmt.StoreError, match="'cost' that cannot be extended"):
        run(rmt.Sweep(DATA, "erf", 1, 7, 4, 12, 0, variables=NAME), store)
    assert_right(xr.open_zarr(store), complete=True)


@pytest.mark.parametrize("moment", ["staging", "staged", "copying", "creating"])
def test_what_a_crashed_release_0_2_left_is_recovered(moment, store, tmp_path):
    whole = run(sweep([0, 1, 2]), tmp_path / "whole")
    run(sweep([1, 2]), store)
    work = tmp_path / "s.zarr" / ".rmt-dask"
    if moment == "creating":
        work.mkdir()
        (work / "creating").write_text("true")
    else:
        shutil.copytree(tmp_path / "whole", work / "stage")
    if moment == "staging":
        os.remove(work / "stage" / "zarr.json")
    if moment in ("copying", "creating"):
        os.remove(f"{store}/zarr.json")
        shutil.rmtree(f"{store}/seed")
    run(sweep([0, 1, 2]), store)
    xr.testing.assert_allclose(xr.open_zarr(store).load(), whole, rtol=1e-9)
    assert not work.exists()
