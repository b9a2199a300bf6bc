"""How well the correction and the doubt find the cells where the theory misses the simulation.

    python doubt.py [FOLDER]

The simulations take about ten minutes. They are stored in FOLDER, and a second call reuses them.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from harness import GAMMAS, published, race, report
from sklearn.datasets import load_breast_cancer, load_diabetes

import rmt_dask as rmt
from rmt_dask.solvers.dense.theory import Quantities

SIGMAS = ["relu", "relu(bias=1)", "tanh", "fourier", "sign"]
SEEDS, TESTED = 100, 400


def table(name, target, **options):
    frame = pd.read_csv(Path(os.environ["RMT_DASK_DATA"]) / "tables" / name, **options)
    X = pd.get_dummies(frame.drop(columns=target), dtype=float)
    return rmt.datasets.from_arrays(
        X.values, frame[target].values, test_size=TESTED, preprocess="standardize"
    )


def bundled(load):
    return rmt.datasets.from_arrays(*load(return_X_y=True), preprocess="standardize")


# The thresholds of the doubt were chosen on the first half alone.
HALVES = {
    "tuning": {
        "digits": lambda: rmt.datasets.digits(test_size=TESTED),
        "breast-cancer": lambda: bundled(load_breast_cancer),
        "concrete": lambda: table("concrete.csv", "strength"),
        "wines": lambda: table("whitewines.csv", "quality"),
        "teacher": lambda: rmt.datasets.teacher("tanh", test_size=TESTED),
    },
    "held out": {
        "mnist": lambda: rmt.datasets.mnist((7, 9), test_size=TESTED),
        "diabetes": lambda: bundled(load_diabetes),
        "abalone": lambda: table("abalone.csv", 8, header=None),
        "diamonds": lambda: table("diamonds.csv.gz", "price"),
        "credit": lambda: table("credit.csv", "default"),
    },
}
SIZES = {"breast-cancer": (200, 400), "diabetes": (150, 300)}


def grids(name):
    """For each activation and T: three ridges, and two widths on each side of T."""
    rng = np.random.default_rng(list(name.encode()))
    for sigma in SIGMAS:
        for T in SIZES.get(name, (300, 600)):
            gamma = 10 ** (np.array([-6, -4, -2]) + 2 * rng.random(3))
            octaves = np.array([-3, -1.5, 0, 1]) + np.array([1.5, 1.5, 1, 1]) * rng.random(4)
            p = 20 if name in ("teacher", "mixture") else None
            yield {"sigma": sigma, "gamma": gamma, "n": np.round(T * 2**octaves), "p": p, "T": T}


def simulated(data, grid, store):
    names = ["test_mse_empirical", *(["misclassification_empirical"] if data.classes else [])]
    sweep = rmt.Sweep(data, **grid, seed=range(SEEDS), variables=names)
    return sweep.run(store, progress=False).rmt.summary()


def cells(name, data, folder):
    for number, grid in enumerate(grids(name)):
        found = simulated(data, grid, f"{folder}/{name}-{number}.zarr")
        theory = rmt.Sweep(data, **grid, seed=()).run(progress=False)
        yield (theory.assign(found).assign(doubt=theory.rmt.doubtful()).to_dataframe())


def misses(frame, predicted):
    """More than 5% and three standard errors off."""
    gap = (predicted - frame.test_mse_mean).abs()
    return ~(gap <= np.maximum(0.05 * frame.test_mse_mean, 3 * frame.test_mse_stderr))


def judge(half, frame):
    plain = misses(frame, frame.test_mse_theory)
    corrected = misses(frame, frame.test_mse_theory + frame.test_mse_correction)
    calm = frame.dispersion <= 0.4
    print(f"{half}: {len(frame):,} cells, of which the theory misses {plain.sum()}")
    report("  share in doubt", frame.doubt.mean(), most=0.45)
    report(
        "  share of the others that miss",
        plain[~frame.doubt].mean(),
        most=0.01,
        detail=f"{plain[~frame.doubt].sum()} of {(~frame.doubt).sum()}",
    )
    report("  the same, judged by the dispersion alone", plain[calm].mean())
    detail = f"{corrected[calm].sum()} against {plain[calm].sum()}, in {calm.sum()} cells"
    ratio = corrected[calm].sum() / plain[calm].sum()
    report("  misses left by the correction, dispersion ≤ 0.4", ratio, most=0.5, detail=detail)


def frames(folder):
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    return {
        half: pd.concat([f for name, make in sets.items() for f in cells(name, make(), folder)])
        for half, sets in HALVES.items()
    }


def cost():
    """The README's figure, against the same with the correction taken out."""
    sweep = rmt.Sweep(published(), ["linear", "erf", "relu"], GAMMAS, 512, T=1024, seed=range(10))

    def without():
        with mock.patch.object(Quantities, "test_correction", lambda self: np.zeros((2, 25))):
            return sweep.run(progress=False)

    seconds, found = race({"with": lambda: sweep.run(progress=False), "without": without}, 15)
    report("README figure: cells in doubt", int(found["with"].rmt.doubtful().sum()))
    detail = "{with:.2f} s against {without:.2f} s".format(**seconds)
    report(
        "  time with the correction", seconds["with"] / seconds["without"], most=1.1, detail=detail
    )


if __name__ == "__main__":
    cost()
    with tempfile.TemporaryDirectory() as scratch:
        found = frames(sys.argv[1] if len(sys.argv) > 1 else scratch)
    for half, frame in (found | {"both": pd.concat(found.values())}).items():
        judge(half, frame)
