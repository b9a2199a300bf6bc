"""Odd paths, odd labels, and file systems that fail now and then."""

import csv
import errno
import io
import itertools
import os
from concurrent.futures import CancelledError

import numpy as np
import pytest
import xarray as xr
import zarr.storage
from click.testing import CliRunner
from distributed import Client, Event, LocalCluster
from fsspec.implementations.local import LocalFileSystem
from oracles import run
from processes import Turnstile, eventually

import rmt_dask as rmt
from rmt_dask.cli.main import main

DATA = rmt.datasets.teacher(test_size=10)


def sweep(seed=0, sigma="erf", **options):
    return rmt.Sweep(DATA, sigma, 1, 5, 4, 12, seed, theory=False, **options)


def cli(*command, code=0):
    result = CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.mark.parametrize("path", ["./exp::1.zarr", "memory://exp::1.zarr", "simplecache::exp"])
def test_a_path_is_never_a_chain_of_file_systems(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = run(sweep(), "exp")
    for attempt in (
        lambda: run(sweep(1), path, overwrite=True),
        lambda: run(sweep(1), reuse=path),
        lambda: sweep(1).plan(store=path),
    ):
        with pytest.raises(rmt.StoreError, match="cannot contain '::'"):
            attempt()
    for command in ("info", "export", "plot", "cancel"):
        assert "cannot contain '::'" in cli(command, path, code=1).output
    xr.testing.assert_equal(xr.open_zarr("exp").load(), first)


@pytest.mark.parametrize("name", ["a[1].zarr", "a*.zarr", "a?.zarr", "file:a1.zarr", "data:1"])
def test_a_path_means_just_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = run(sweep(), "a1.zarr")
    run(sweep(1), name, overwrite=True)
    run(sweep([1, 2]), name)
    rows = csv.DictReader(io.StringIO(cli("export", name).stdout))
    assert [row["seed"] for row in rows] == ["1", "2"]
    xr.testing.assert_equal(xr.open_zarr("a1.zarr").load(), first)
    assert sorted(os.listdir()) == sorted([name, "a1.zarr"])


def test_a_worker_finds_a_store_below_a_folder_with_colons(client, tmp_path, monkeypatch):
    (tmp_path / "exp::1").mkdir()
    monkeypatch.chdir(tmp_path / "exp::1")
    sweep().submit("s.zarr", client=client, detach=True).result(60)
    assert "100% complete" in cli("info", "s.zarr").output and os.listdir("..") == ["exp::1"]


@pytest.mark.parametrize("label", ["no\r=2+2", "no\n=2+2", "no;=2+2", "no\t=2+2"])
def test_a_label_stays_one_cell_of_text_in_an_export(label, tmp_path):
    run(sweep([0, 1]), tmp_path / "s.zarr")
    zarr.open_array(tmp_path / "s.zarr" / "sigma")[0] = label
    cli("export", tmp_path / "s.zarr", "-o", tmp_path / "s.csv")
    text = (tmp_path / "s.csv").read_bytes().decode()
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert [row["sigma"] for row in rows] == [label, label] and text.count(f'"{label}"') == 2


def fail_every_other_time(monkeypatch, owner, name, error):
    """Each call with given arguments fails once, and then succeeds."""
    original, failed = getattr(owner, name), set()

    def flaky(*arguments, **options):
        if (call := str(arguments)) not in failed:
            failed.add(call)
            raise error
        failed.discard(call)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)


STALE = OSError(errno.ESTALE, "Stale file handle")
DENIED = PermissionError(errno.EACCES, "Access is denied")


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (os, "replace", DENIED),
        (LocalFileSystem, "cat_file", STALE),
        (LocalFileSystem, "cat_file", DENIED),
        (LocalFileSystem, "ls", STALE),
        (LocalFileSystem, "modified", STALE),
        (LocalFileSystem, "rm", DENIED),
        (zarr.storage.LocalStore, "get", STALE),
    ],
)
def test_a_transient_error_is_tried_again(owner, name, error, tmp_path, monkeypatch):
    store, expected = tmp_path / "s.zarr", run(sweep([0, 1], variables="test_mse_empirical"))
    with monkeypatch.context() as patch:
        patch.setattr("time.sleep", lambda seconds: None)
        fail_every_other_time(patch, owner, name, error)
        run(sweep(1, variables="test_mse_empirical"), store)
        run(sweep([0, 1], variables="test_mse_empirical"), store)
        cli("export", store, "-o", tmp_path / "s.csv")
    xr.testing.assert_allclose(xr.open_zarr(store).load(), expected)


def test_a_lasting_error_is_raised(tmp_path, monkeypatch):
    def denied(*arguments):
        raise DENIED

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(os, "replace", denied)
    with pytest.raises(PermissionError):
        run(sweep(), tmp_path / "s.zarr")


@pytest.mark.parametrize("error", [STALE, pytest.param(ConnectionError(), marks=pytest.mark.slow)])
def test_a_detached_future_outlasts_a_failed_look_at_the_store(
    error, client, tmp_path, monkeypatch
):
    turnstile, looks = Turnstile(tmp_path, passes=0), itertools.count()
    future = sweep(sigma=turnstile.activation).submit(tmp_path / "s", client=client, detach=True)
    turnstile.wait_until_blocked()
    read, seen = LocalFileSystem.cat_file, []

    def flaky(self, path):
        if "lease-" in path:
            seen.append(path)
            if next(looks) == 0:
                raise error
        return read(self, path)

    monkeypatch.setattr(LocalFileSystem, "cat_file", flaky)
    eventually(lambda: future.done() or len(seen) > 1)
    assert future.cancel()


def test_a_detached_run_that_waits_on_a_busy_cluster_keeps_its_store(client, tmp_path):
    store, free = tmp_path / "s.zarr", Event(str(tmp_path), client)
    busy = [client.submit(free.wait, 60, workers=[x], pure=False) for x in client.nthreads()]
    try:
        eventually(lambda: all(client.processing().values()))
        future = sweep().submit(store, client=client, detach=True)
        for second in (
            lambda: run(sweep(1), store),
            lambda: run(sweep(1), store, overwrite=True),
            lambda: sweep(1).submit(store, client=client, detach=True),
        ):
            with pytest.raises(rmt.StoreError, match=r"a detached run .* 'rmt-dask cancel"):
                second()
        assert "no worker is steering it" in cli("info", store).output
    finally:
        free.set()
    client.gather(busy)
    xr.testing.assert_allclose(future.result(60), run(sweep()))
    run(sweep([0, 1]), store)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancelled", "killed"])
def test_a_waiting_run_frees_its_store_when_it_or_its_cluster_ends(how, cluster, tmp_path):
    turnstile, store = Turnstile(tmp_path, passes=0), tmp_path / "s.zarr"
    [worker], job = cluster.workers(1), sweep(sigma=turnstile.activation)
    future = job.submit(store, client=cluster.client, detach=True)
    turnstile.wait_until_blocked()
    worker.kill()
    worker.wait()
    turnstile.open()
    with pytest.raises(rmt.StoreError, match="a detached run"):
        run(job, store)
    if how == "cancelled":
        assert future.cancel() and isinstance(future.exception(), CancelledError)
    else:
        cluster.scheduler.kill()
        cluster.scheduler.wait()
        assert "has ended. Run it again" in cli("info", store).output
    assert (run(job, store).empirical_status == 1).all()


@pytest.mark.slow
def test_a_cluster_that_this_process_has_closed_frees_the_store(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster, set_as_default=False) as c:
        busy = c.submit(Event("never", c).wait, 60)
        eventually(lambda: all(c.processing().values()))
        sweep().submit(tmp_path / "s.zarr", client=c, detach=True)
        assert not busy.done()
    assert (run(sweep(), tmp_path / "s.zarr").empirical_status == 1).all()


@pytest.mark.parametrize(
    "edited", [lambda t: 1.0 * (t > 0.51), lambda t: 1.0 * (t > 0.5) * (abs(t - 2.08) > 0.01)]
)
def test_a_small_change_to_a_users_function_is_noticed(edited, tmp_path):
    run(sweep(sigma=rmt.Activation("gate", lambda t: 1.0 * (t > 0.5))), tmp_path)
    run(sweep(sigma=rmt.Activation("gate", lambda t: np.heaviside(t - 0.5, 0))), tmp_path)
    with pytest.raises(rmt.StoreError, match="function gate gives other values"):
        run(sweep(sigma=rmt.Activation("gate", edited)), tmp_path)
