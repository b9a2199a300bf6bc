"""The errors during training: how right their theory is, and what times and test sets cost.

python training.py
"""

import warnings

import numpy as np
import pandas as pd
from doubt import TESTED, misses, table
from harness import published, race, report

import rmt_dask as rmt

T, SEEDS = 400, 30
TABLES = {
    "MNIST": lambda: rmt.datasets.mnist(test_size=TESTED),
    "concrete": lambda: table("concrete.csv", "strength"),
    "credit": lambda: table("credit.csv", "default"),
}
FIFTY_TIMES = np.geomspace(1e-3, 1e4, 50)


def cells(data):
    axes = ["relu", "tanh"], [0, 0.1], [T // 4, T // 2, T, 2 * T, 4 * T]
    options = {"T": T, "time": np.geomspace(1e-3, 1e4, 15)}
    theory = rmt.Sweep(data, *axes, seed=(), **options).run(progress=False)
    drawn = rmt.Sweep(data, *axes, seed=range(SEEDS), variables="test_mse_empirical", **options)
    means = drawn.run(progress=False).rmt.summary()[["test_mse_mean", "test_mse_stderr"]]
    return theory.assign(means).assign(doubt=theory.rmt.doubtful()).to_dataframe().reset_index()


def judge(name, frame):
    print(f"{name}: {len(frame):,} cells")
    gap = (frame.test_mse_theory / frame.test_mse_mean - 1).abs()
    for side, said in enumerate(["below", "at", "above"], -1):
        median = gap[np.sign(frame.n - T) == side].median()
        report(f"  median gap of the theory, n {said} T", median, most=0.03)
    report("  share more than 5% off", (gap > 0.05).mean())
    report("  share in doubt", frame.doubt.mean())
    missed = gap[~frame.doubt] > 0.05
    report("  share of the others that are", missed.mean(), most=0.02, detail=f"{missed.sum()}")
    answered = frame.dropna(subset="test_mse")
    report("  share that has a test_mse", len(answered) / len(frame))
    report("  share of those that miss", misses(answered, answered.test_mse).mean())
    deviation = np.hypot(answered.test_mse_uncertainty, answered.test_mse_stderr)
    within = (answered.test_mse - answered.test_mse_mean).abs() <= 2 * deviation
    report("  share of those within two deviations", within.mean())


def compared(title, ours, baseline, *, is_speed_up=False, **target):
    sweeps = {"ours": ours, "baseline": baseline}
    seconds, _ = race({k: lambda x=x: x.run(progress=False) for k, x in sweeps.items()}, 5)
    ratio = seconds["ours"] / seconds["baseline"]
    detail = "{ours:.2f} s against {baseline:.2f} s".format(**seconds)
    report(title, 1 / ratio if is_speed_up else ratio, detail=detail, **target)


def cost_of_times():
    def sweep(n, **options):
        return rmt.Sweep(published(), "relu", 0.01, n, T=1024, **options)

    for n in (512, 1024, 4096):
        one = {"seed": 0, "theory": False}
        title = f"50 times over one ridge fit, simulated at n = {n}"
        compared(title, sweep(n, time=FIFTY_TIMES, **one), sweep(n, **one), most=2)
    theory = sweep(4096, time=FIFTY_TIMES, seed=())
    ten = sweep(4096, time=FIFTY_TIMES, seed=range(10), theory=False)
    compared("Speed of their theory over ten seeds, n = 4T", theory, ten, is_speed_up=True, least=5)


def cost_of_test_sets():
    X, y, X_test, y_test = rmt.datasets.mnist(test_size=5000).raw(T=1024)
    tests = {f"part {i}": (X_test[i::5], y_test[i::5]) for i in range(5)}
    five = rmt.datasets.from_arrays(X, y, tests=tests, task="classification", preprocess="center")
    one = rmt.datasets.from_arrays(X, y, X_test, y_test, task="classification", preprocess="center")
    for said, options in {
        "default": {},
        "theory": {"seed": ()},
        "seeds": {"theory": False},
    }.items():
        gamma = np.geomspace(1e-3, 100, 25)
        sweeps = (rmt.Sweep(data, "relu", gamma, 2048, **options) for data in (five, one))
        compared(f"Five test sets over one of their size: {said}", *sweeps, most=1.2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    cost_of_times()
    cost_of_test_sets()
    frames = {name: cells(make()) for name, make in TABLES.items()}
    for name, frame in (frames | {"all": pd.concat(frames.values(), ignore_index=True)}).items():
        judge(name, frame)
