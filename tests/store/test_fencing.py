"""A writer that is suspended anywhere, and wakes after another has taken its place."""

import itertools
import os
import shutil
import stat
import threading
import uuid
from pathlib import Path

import dask
import fsspec
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem
from oracles import run
from processes import Turnstile, eventually

import rmt_dask as rmt
from rmt_dask.store import writer
from rmt_dask.store.access import lease
from rmt_dask.store.buffer import Buffer
from rmt_dask.sweeps.running import destination

DATA = rmt.datasets.teacher(test_size=10)
ON_DISK = [(os, "replace")]  # which every change there is
ON_OBJECTS = [(MemoryFileSystem, name) for name in ("pipe_file", "cp_file", "rm_file")]


def sweep(gamma, sigma="erf"):
    return rmt.Sweep(DATA, sigma, gamma, 10, 4, 12, [0, 1], variables="test_mse_empirical")


def half(whole):
    return whole.where(whole.grid.seed == 0)


def contents(store):
    fs, root = fsspec.url_to_fs(store)
    return {path: fs.cat_file(path) for path in fs.find(root) if ".rmt-dask" not in path}


# The first writer's run, and its successor's. Both find the seed 0 of the ridges 0.1 and 1 stored.
EXTENDING, RESUMING = (sweep([0.01, 0.1, 1]), {}), (sweep([0.1, 1]), {})
OVERWRITING = sweep([5, 7], "relu"), {"overwrite": True}
CASES = {
    "disk-resume-extend": (RESUMING, (sweep([0.03, 0.1, 1]), {})),
    "disk-extend-extend": (EXTENDING, (sweep([0.003, 0.1, 1]), {})),
    "disk-extend-overwrite": (EXTENDING, (sweep([2, 3]), {"overwrite": True})),
    "disk-overwrite-overwrite": (OVERWRITING, (sweep([2, 3]), {"overwrite": True})),
    "objects-extend-extend": (EXTENDING, (sweep([0.003, 0.1, 1]), {})),
    "objects-resume-overwrite": (RESUMING, (sweep([2, 3]), {"overwrite": True})),
    "objects-overwrite-overwrite": (OVERWRITING, (sweep([2, 3]), {"overwrite": True})),
}


def suspended_at(step, store, first, second, steps):
    """Run ``first``, and all of ``second`` just before that step. None if there is no such step."""
    count, seen = itertools.count(), {}

    def interrupted(original):
        def call(*arguments, **options):
            is_leasing = "lease-" in str(arguments) or not seen.get("leased")
            seen["leased"] = seen.get("leased") or "lease-" in str(arguments)
            if not is_leasing and "ended" not in seen and next(count) == step:
                seen["ended"] = True
                try:
                    seen["results"], seen["files"] = (
                        run(second[0], store, **second[1]),
                        contents(store),
                    )
                except rmt.StoreError as refusal:
                    assert "stalled while it was deleting" in str(refusal)
            return original(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in steps:
            patch.setattr(owner, name, interrupted(getattr(owner, name)))
        try:
            run(first[0], store, **first[1])
        except rmt.StoreError as error:
            assert "lost its lease" in str(error)
    return seen if "ended" in seen else None


@pytest.mark.parametrize("stride", [19, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_writer_suspended_at_each_step_changes_nothing(case, stride, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 1000)
    monkeypatch.setattr(lease, "EXPIRY", 0)
    monkeypatch.setattr(writer, "PAUSE", 1000)
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # It matters only in a power cut.
    (first, second), on_disk, takeovers = CASES[case], case.startswith("disk"), 0
    expected = run(second[0])
    for step in itertools.count(0, stride):
        store = str(tmp_path / str(step)) if on_disk else f"memory://{uuid.uuid4().hex}"
        run(half(sweep([0.1, 1])), store)
        seen = suspended_at(step, store, first, second, ON_DISK if on_disk else ON_OBJECTS)
        if seen is None:
            break
        if "files" in seen:
            takeovers += 1
            assert contents(store) == seen["files"], f"the first writer changed it at step {step}"
            stored = xr.open_zarr(store, chunks=None).load().sel(gamma=expected.gamma)
            xr.testing.assert_allclose(stored, expected, rtol=1e-10)
        fsspec.url_to_fs(store)[0].rm(store, recursive=True)
    # The shortest run writes the root, its spare copy, values and statuses.
    assert takeovers >= max(4 // stride, 1)


def test_a_power_cut_never_leaves_a_root_without_its_chunks(tmp_path, monkeypatch):
    """Only what was synced counts as being on the disk: a file's bytes, and a folder's entries."""
    store = tmp_path / "s.zarr"
    synced, listed, checks, fsync, replace = set(), {}, [], os.fsync, os.replace

    def noting(handle):
        fsync(handle)
        if stat.S_ISDIR((found := os.fstat(handle)).st_mode):
            listed[found.st_ino] = {entry.inode() for entry in os.scandir(handle)}
        synced.add(found.st_ino)

    def is_durable(folder):
        paths = [
            path for path in folder.rglob("*") if ".rmt-dask" not in path.relative_to(folder).parts
        ]
        return all(
            path.stat().st_ino in listed.get(path.parent.stat().st_ino, ())
            and (path.is_dir() or path.stat().st_ino in synced)
            for path in paths
        )

    def checked(source, target):
        if Path(target) == store / "zarr.json":
            checks.append(is_durable(store))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", noting)
    monkeypatch.setattr(os, "replace", checked)
    run(sweep([0.1, 1]), store)
    run(sweep([0.01, 0.1, 1]), store)
    assert len(checks) >= 2 and all(checks)


class ServerAway(Exception):
    """As botocore's and gcsfs's errors, it is no OSError."""


def test_heartbeat_and_writer_outlast_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 0.01)
    monkeypatch.setattr(writer, "PAUSE", 0.01)
    store, turnstile, refused, beats = (
        f"memory://{uuid.uuid4().hex}",
        Turnstile(tmp_path, 2),
        [],
        [],
    )
    modified, pipe_file, is_away = MemoryFileSystem.modified, MemoryFileSystem.pipe_file, []

    def asking(self, path):
        if is_away:
            refused.append(threading.current_thread().name)
            raise ServerAway
        return modified(self, path)

    def writing(self, path, *arguments, **options):
        beats.extend([path] * ("lease-" in path and bool(refused)))
        return pipe_file(self, path, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "modified", asking)
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", writing)
    (tmp_path / "first").mkdir()
    first = Turnstile(tmp_path / "first", 0)
    both = rmt.Activation(
        "own", lambda t: turnstile.activation.function(first.activation.function(t))
    )
    with dask.config.set(num_workers=1):
        future = sweep(1, both).submit(store)
    first.wait_until_blocked()
    is_away.append(True)
    first.open()
    eventually(lambda: refused.count("rmt-dask-writer") > 2 and len(set(refused)) > 1)
    is_away.clear()
    eventually(lambda: len(beats) > 2)
    turnstile.open()
    xr.testing.assert_equal(future.result(60), xr.open_zarr(store).load())
    assert (future.result().empirical_status == 1).all()


def test_what_a_crashed_release_0_1_left_in_the_middle_of_a_move_is_finished(tmp_path):
    store, expected = tmp_path / "s.zarr", run(sweep([0.01, 0.1, 1]), tmp_path / "whole.zarr")
    run(sweep([0.1, 1]), store)
    stage = shutil.copytree(tmp_path / "whole.zarr", store / ".rmt-dask" / "stage")
    (store / "zarr.json").unlink()
    shutil.rmtree(store / "gamma")
    (stage / "gamma").rename(store / "gamma")
    run(sweep(1), store)
    xr.testing.assert_equal(xr.open_zarr(store).load(), expected)


def test_a_writer_suspended_before_it_reads_does_not_return_its_successors_cells(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(lease, "HEARTBEAT", 1000)
    monkeypatch.setattr(lease, "EXPIRY", 0)
    run(sweep([0.1, 1]), tmp_path)

    def overtaken(*arguments):
        monkeypatch.setattr(destination, "Buffer", Buffer)
        run(sweep([0.1, 1], "relu"), tmp_path, overwrite=True)
        return Buffer(*arguments)

    monkeypatch.setattr(destination, "Buffer", overtaken)
    with pytest.raises(rmt.StoreError, match="lost its lease"):
        run(sweep([0.1, 1]), tmp_path)
