"""Our side of every benchmark, against an earlier commit of this package.

    python regression.py COMMIT [NAME ...]

The two take turns, each in a process of its own. A short job counts with its best time of many.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from cluster import RIDGES, workers
from harness import ERRORS, GAMMAS, published, report, timed
from iterative import GRID, theory

import rmt_dask as rmt

ROOT = Path(__file__).parents[2]


def running(sweep, stored=False):
    def job():
        with tempfile.TemporaryDirectory() as folder:
            sweep.run(folder if stored else None, progress=False)

    return job


def figure(**options):
    sigmas = ["linear", "erf", "relu"]
    return rmt.Sweep(published(), sigmas, GAMMAS, 512, T=1024, seed=range(10), **options)


def surface():
    axes = np.logspace(-4, 2, 100), np.linspace(32, 4096, 100).round()
    return running(rmt.Sweep(published(), "relu", *axes, T=1024, seed=(), variables=ERRORS[2:]))


def many_samples():
    axes = "relu", GAMMAS, 2048
    return running(rmt.Sweep(published(), *axes, T=4000, seed=(), variables=ERRORS[2:]))


def starting(*arguments):
    command = [sys.executable, "-P", *arguments]
    return lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def widths():
    axes = "relu", 1e-2, range(32, 2049, 32)
    return running(rmt.Sweep(published(), *axes, T=1024, seed=0, variables=ERRORS[:2]))


def lazy_grid():
    axes = ["linear", "erf", "relu", "cos"], GAMMAS, range(100, 1100, 100), range(100, 700, 120)
    data = published()
    return lambda: rmt.Sweep(data, *axes, range(100, 1100, 100), range(20)).to_dataset()


def tiny_tasks():
    data = rmt.datasets.teacher(test_size=4)
    return running(rmt.Sweep(data, "relu", np.logspace(-2, 2, 5), 1, 3, 8, range(5000)), True)


def kernel():
    names = ["train_mse", "test_mse"]
    return running(rmt.KernelSweep(published(), "gaussian", GAMMAS, T=4000, variables=names))


def recommend():
    data, grid = (
        published(),
        {"gamma": np.logspace(-4, 3, 15), "n": np.geomspace(64, 1024, 8).round()},
    )
    return lambda: rmt.recommend(data, ["linear", "erf", "relu"], 1024, 0, T=1024, **grid)


def wide(n):
    data = rmt.datasets.mnist((7, 9), test_size=1000)
    return running(rmt.Sweep(data, "relu", RIDGES, n, T=2000, seed=0, theory=False))


def tall(T):
    return running(rmt.Sweep(rmt.datasets.teacher(), "relu", GAMMAS, 1000, 100, T, 0, theory=False))


def large_theory(T):
    data = rmt.datasets.mnist(test_size=2000)
    return running(rmt.Sweep(data, "relu", GRID["gamma"], 2048, T=T, seed=0, variables=ERRORS))


# For each: what makes the job, its repeats in one process, and the memory of two workers, if any.
JOBS = {
    "figure": (lambda: running(figure(variables=ERRORS)), 6, None),
    "figure-stored": (lambda: running(figure(), stored=True), 6, None),
    "surface": (surface, 8, None),
    "theory-4k": (many_samples, 2, None),
    "help": (lambda: starting("-m", "rmt_dask", "--help"), 5, None),
    "import": (lambda: starting("-c", "import rmt_dask"), 5, None),
    "widths": (widths, 8, None),
    "lazy-grid": (lazy_grid, 12, None),
    "tiny-tasks": (tiny_tasks, 1, None),
    "kernel": (kernel, 3, None),
    "recommend": (recommend, 4, None),
    "wide-20k": (lambda: wide(20_000), 3, "1GiB"),
    "wide-200k": (lambda: wide(200_000), 1, "1GiB"),
    "tall-100k": (lambda: tall(10**5), 3, "1GiB"),
    "tall-1M": (lambda: tall(10**6), 1, "1GiB"),
    "iterative-8k": (
        lambda: running(theory(rmt.datasets.mnist(test_size=2000), 8000, "iterative")),
        1,
        None,
    ),
    "iterative-30k": (lambda: large_theory(30_000), 1, "4GiB"),
    "iterative-60k": (lambda: large_theory(60_000), 1, "10GiB"),
}


# The most time that these may take, as a share of release 0.2's. No other job may get slower.
RELEASE, TARGETS = "19d7c5b", {"surface": 0.714, "theory-4k": 0.714, "help": 0.2, "import": 0.667}


def measure(name):
    make, repeats, memory = JOBS[name]
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    job = make()
    with workers(2, memory) if memory else nullcontext():
        print(min(timed(job)[0] for _ in range(repeats)))


def seconds(name, package):
    command = [sys.executable, __file__, "--measure", name]
    env = os.environ | {"PYTHONPATH": str(package)}
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main(commit, *names, rounds=2):
    with tempfile.TemporaryDirectory() as earlier:
        archive = Path(earlier) / "package.tar"
        subprocess.run(["git", "archive", "-o", archive, commit, "rmt_dask"], cwd=ROOT, check=True)
        with tarfile.open(archive) as files:
            files.extractall(earlier, filter="data")
        for name in names or JOBS:
            turns = [[seconds(name, package) for package in (ROOT, earlier)] for _ in range(rounds)]
            now, then = np.min(turns, axis=0)
            detail = f"{now:.3g} s against {then:.3g} s"
            most = TARGETS.get(name, 1.1) if commit == RELEASE else 1.1
            report(f"{name}: time over that of {commit}", now / then, most=most, detail=detail)


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1] == "--measure" else main(*sys.argv[1:])
