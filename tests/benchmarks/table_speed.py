"""The time and memory of ``fit``, ``predict`` and ``recommend``. Arguments name some parts.

``release`` runs the command beside that of release 0.2, which it takes from git.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from harness import agree, race, report
from public_tables import KNOWN, read, split
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import rmt_dask as rmt
from rmt_dask.cli.main import main

ROOT, RELEASE = Path(__file__).parents[2], "19d7c5b"
# Runs the command after its imports, and prints its seconds and its peak memory in MB.
MEASURED = r"""
import re, sys, time
import rmt_dask
from rmt_dask.cli.main import main
for name in rmt_dask.__all__:
    getattr(rmt_dask, name)
start = time.perf_counter()
main(standalone_mode=False)
peak = re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]
print([time.perf_counter() - start, int(peak) / 1000])
"""
# The training rows of each, and how many times as fast as the release it should be.
RACES = [
    ("bikeshare", 1500, 3),
    ("churn", 1500, 3),
    ("hpc", 1500, 3),
    ("insteval", 1500, 3),
    ("bikeshare", 3000, 6),
    ("abalone", 3100, 6),
    ("whitewines", 3600, 6),
    ("churn", 4500, 6),
    ("mammography", 8000, 6),
    ("diamonds", 40_000, 6),
    ("concrete", 770, None),
    ("mpg", 300, None),
    ("sacramento", 700, None),
    ("gapminder", 1270, None),
]


def measured(*arguments, package=ROOT):
    done = subprocess.run(
        [sys.executable, "-P", "-c", MEASURED, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(package)},
        capture_output=True,
        check=True,
        text=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def release(folder):
    subprocess.run(["git", "archive", "-o", folder / "old.tar", RELEASE], cwd=ROOT, check=True)
    with tarfile.open(folder / "old.tar") as files:
        files.extractall(folder / "old", filter="data")
    for name, rows, least in RACES:
        task, seconds, widths = KNOWN[name], [], []
        train, test = split(read(task), task._replace(rows=rows), 0)
        train.to_csv(folder / "t.csv", index=False)
        for package in (ROOT, folder / "old"):
            fit = "fit", folder / "t.csv", "--target", task.target, "-o", folder / "m"
            seconds.append(measured(*fit, "--overwrite", package=package)[0])
            if hasattr(model := rmt.load_model(folder / "m"), "predict_interval"):
                widths.append(np.diff(model.predict_interval(test), axis=0).mean())
        detail = f"{seconds[0]:.1f} s against {seconds[1]:.1f} s"
        what = f"{name}, {rows:,} rows"
        report(f"{what}: speed over 0.2's", seconds[1] / seconds[0], least=least, detail=detail)
        if widths:
            report(f"{what}: mean width over 0.2's", widths[0] / widths[1], most=1)


def million(folder):
    """Friedman's first function of 20 columns, whose noise allows an RMSE of 1."""
    rng, seconds = np.random.default_rng(0), []
    table = pd.DataFrame(rng.random((10**6, 20)).round(5)).add_prefix("x")
    smooth = "10 * sin(3.14159 * x0 * x1) + 20 * (x2 - 0.5)**2 + 10 * x3 + 5 * x4"
    table["y"] = table.eval(smooth) + rng.normal(size=len(table))
    for rows in (10**5, 10**6):
        table[:rows].to_csv(folder / "t.csv", index=False)
        took, peak = measured("fit", folder / "t.csv", "--target=y", "-o", folder / str(rows))
        said = rmt.load_model(folder / str(rows)).report_
        detail = f"{took:.0f} s, n={said.n}, RMSE {said.metrics['rmse']:.3f}"
        report(f"peak memory for {rows:,} rows, in GB", peak / 1000, most=4, detail=detail)
        seconds.append(took)
    report("time for ten times the rows", seconds[1] / seconds[0], most=10)


def cpu_seconds(function):
    time.sleep(0.3)  # the last contender's BLAS threads spin for a moment
    start = time.process_time()
    function()
    return time.process_time() - start


def recommend(folder):
    """The search runs on one BLAS thread, where it takes the least CPU time."""
    for name in ("whitewines", "abalone", "credit"):
        table, target = read(KNOWN[name]).sample(1000, random_state=0), KNOWN[name].target
        data = rmt.datasets.from_arrays(table.drop(columns=target), table[target], test_size=0)
        X = StandardScaler().fit_transform(pd.get_dummies(table.drop(columns=target)))
        grid = {"alpha": [0.01, 0.1, 1, 10], "gamma": np.array([0.1, 0.3, 1]) / X.shape[1]}
        search = partial(GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3).fit, X, table[target])
        seconds = []
        for _ in range(5):
            with threadpool_limits(1):
                baseline = cpu_seconds(search)
            seconds.append([cpu_seconds(partial(rmt.recommend, data)), baseline])
        own, baseline = np.median(seconds, axis=0)
        what = f"CPU time of recommend over the RBF search, {name}"
        report(what, own / baseline, most=3, detail=f"{own:.2f} s against {baseline:.2f} s")


def streaming(folder):
    table, peaks = read(KNOWN["diamonds"]), []
    table[::20].to_csv(folder / "t.csv", index=False)
    measured("fit", folder / "t.csv", "--target=price", "--max-n=512", "-o", folder / "m")
    for copies in (2, 20):
        pd.concat([table] * copies).to_csv(folder / "new.csv", index=False)
        output = folder / f"{copies}.csv"
        peaks.append(measured("predict", folder / "m", folder / "new.csv", "-o", output)[1])
    detail = f"{peaks[1]:.0f} MB for {20 * len(table):,} rows, against {peaks[0]:.0f} MB"
    what = "peak memory of predict on ten times the rows"
    report(what, peaks[1] / peaks[0], most=1.05, detail=detail)


def wide(folder):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(950, 301))).add_prefix("x")
    table.to_csv(path := f"{folder}/wide.csv", index=False)
    took, _ = measured("fit", path, "--target=x300", "-o", folder / "m")
    report("seconds to fit 950 rows of 300 floats", took)
    model = rmt.load_model(folder / "m")
    seconds, found = race(
        {
            "ours": lambda: CliRunner().invoke(main, ["predict", f"{folder}/m", path]),
            "pandas": lambda: model.predict(pd.read_csv(path)),
        }
    )
    agree(pd.read_csv(io.StringIO(found["ours"].stdout)).prediction, found["pandas"], 1e-9)
    report("seconds to predict them", seconds["ours"], most=1)
    report("the same, over pandas and the loaded model", seconds["ours"] / seconds["pandas"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (release, million, recommend, streaming, wide)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch))
