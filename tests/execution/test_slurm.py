"""The manual's SLURM example, on a real SLURM of one node on loopback.

It needs root, Debian's slurm-wlm and munge, and this package's extra 'slurm'.
"""

import importlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest
import xarray as xr
from oracles import run
from processes import PLAIN, Turnstile, eventually
from routes import using

import rmt_dask as rmt

pytestmark = pytest.mark.opt_in
MANUAL = Path(__file__).parents[2] / "docs" / "clusters.md"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=70000
PartitionName=all Nodes={host} Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


@pytest.fixture
def slurm(monkeypatch):
    assert shutil.which("slurmctld") and shutil.which("munged"), "install slurm-wlm and munge"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        host, ports = socket.gethostname().split(".")[0], [free_port(), free_port()]
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, ports=ports, folder=folder)
        )
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "--force", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        eventually(lambda: output("sinfo", "-h", "-o", "%T") == ["idle"])
        yield
        output("scancel", "--partition=all")
        eventually(lambda: not output("squeue", "-h"))


def sweep(sigma):
    whole = rmt.Sweep(rmt.datasets.teacher(), sigma, 1, [500, 20_000], 10, 200, range(8))
    return using(whole, "blockwise-wide", tile=1024)


def test_the_manuals_example_starts_without_jobs_and_outlives_them(slurm, tmp_path, monkeypatch):
    [example] = re.findall(
        r"```python\n(from dask_jobqueue .*?)```", MANUAL.read_text("utf-8"), re.S
    )
    assert "adapt(minimum_jobs=0" in example and '"ib0"' in example
    example = example.replace('"ib0"', '"lo"')
    importlib.import_module("dask_jobqueue")  # which only the main thread can
    monkeypatch.chdir(tmp_path)
    turnstile = Turnstile(tmp_path, passes=60, pause=0.05)
    names = {"sweep": sweep(turnstile.activation)}
    loopback = {
        "jobqueue.slurm.worker-extra-args": [
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ],
    }
    with dask.config.set(loopback), ThreadPoolExecutor(1) as pool:
        running = pool.submit(exec, example, names)
        try:
            eventually(lambda: len(turnstile.calls()) > 60 or running.done())
            assert not running.done(), running.exception()
            # dask-jobqueue waits for ever for a job that ends before its worker has joined.
            eventually(
                lambda: len(names["client"].nthreads()) == len(output("squeue", "-h", "-o", "%i"))
            )
            first = {pid for pid, _ in turnstile.calls()}
            jobs = output("squeue", "-h", "-o", "%i")
            output("scancel", *jobs)
            eventually(lambda: not set(jobs) & set(output("squeue", "-h", "-o", "%i")))
        finally:
            turnstile.open()
        running.result(300)
    assert {pid for pid, _ in turnstile.calls()} > first
    xr.testing.assert_allclose(names["results"], run(sweep(PLAIN)), rtol=1e-9)
    xr.testing.assert_equal(xr.open_zarr("results.zarr").load(), names["results"])
