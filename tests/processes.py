"""A scheduler and workers as separate programs on loopback, each in its own folder."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

from distributed import Client


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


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

    def worker(self, **options):
        return self.start("worker", "--no-nanny", "--nthreads=1", "--memory-limit=1GiB", **options)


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
