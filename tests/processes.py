"""A scheduler and workers as separate programs on loopback, each in its own folder."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from distributed import Client

import rmt_dask as rmt

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or a POSIX shell")


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Turnstile:
    """tanh that notes its calls in files, and lets only so many pass until it is opened.

    So a test can act at a known point of a run in other processes, without racing a timer.
    """

    made: ClassVar = []

    def __init__(self, folder, passes, pause=0.0):
        self.made.append(self)
        self._log, self._open = Path(folder) / "calls", Path(folder) / "open"
        self._admitted = Path(folder) / "admitted"  # a byte for each further pass
        self._log.touch()
        self._admitted.touch()
        log, opened, admitted = str(self._log), str(self._open), str(self._admitted)

        def function(t):
            if len(t) > 1:  # the fingerprint's probe is a single row
                with open(log, "a") as file:
                    file.write(f"{os.getpid():9} {time.time():17.6f}\n")
                    file.flush()
                    place = file.tell() // 28
                while place > passes + os.path.getsize(admitted) and not os.path.exists(opened):
                    time.sleep(0.02)
                time.sleep(pause)
            return np.tanh(t)

        self.activation, self._passes = rmt.Activation("turnstile", function), passes

    def calls(self):
        """The process and the time of each."""
        lines = self._log.read_text().split("\n")[:-1]
        return [(int(pid), float(when)) for pid, when in map(str.split, lines)]

    def wait_until_blocked(self):
        eventually(lambda: len(self.calls()) > self._passes)

    def admit_those_waiting(self):
        self._admitted.write_bytes(bytes(max(len(self.calls()) - self._passes, 0)))

    def open(self):
        self._open.touch()


PLAIN = rmt.Activation("turnstile", np.tanh)  # what a turnstile computes, under its name


def importing_from(test_file):
    """The environment of a process that imports a test file, and the modules that tests share."""
    folders = os.path.dirname(test_file), os.path.dirname(__file__), os.environ.get("PYTHONPATH")
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.file = str(folder / "scheduler.json")

    def start(self, *arguments, path=None):
        (home := self.folder / f"process-{len(self.processes)}").mkdir()
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", self.file]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        env = os.environ | ({"PYTHONPATH": str(path)} if path else {})
        with (home / "log").open("w") as log:
            self.processes.append(subprocess.Popen(command, cwd=home, env=env, stderr=log))
        return self.processes[-1]

    def worker(self, memory="1GiB", **options):
        return self.start(
            "worker", "--no-nanny", "--nthreads=1", f"--memory-limit={memory}", **options
        )

    def workers(self, count, **options):
        """Start more workers, and wait until they have joined."""
        before = set(self.client.nthreads())
        started = [self.worker(**options) for _ in range(count)]
        eventually(lambda: len(set(self.client.nthreads()) - before) == count)
        return started


@contextmanager
def separate_cluster(folder):
    cluster = Cluster(folder)
    try:
        cluster.scheduler = cluster.start("scheduler", "--port=0")
        cluster.client = Client(scheduler_file=cluster.file, set_as_default=False, timeout=60)
        yield cluster
    finally:
        if hasattr(cluster, "client"):
            cluster.client.close()
        for process in cluster.processes:
            process.kill()
            process.wait()
