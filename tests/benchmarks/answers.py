"""How right ``test_mse`` and its uncertainty are, and what an ``accuracy`` costs.

    python answers.py [FOLDER]

The 100 seeds of each cell are those of doubt.py, and are kept in FOLDER in the same way.
"""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from doubt import HALVES, TESTED, grids, misses, simulated, table
from harness import GAMMAS, published, report, timed

import rmt_dask as rmt

ACCURACY = 0.02
MEANS = "test_mse_mean", "test_mse_stderr", "misclassification_mean", "misclassification_stderr"
SETS = {
    "the hard cases": HALVES["tuning"] | HALVES["held out"],
    "three more that shaped the rule": {
        "bikeshare": lambda: table("bikeshare.csv.gz", "bikers"),
        "churn": lambda: table("churn.csv.gz", "churn"),
        "mixture": lambda: rmt.datasets.gaussian_mixture(test_size=TESTED),
    },
    "three that were first run once the rule was fixed": {
        "hpc": lambda: table("hpc.csv.gz", "class"),
        "gapminder": lambda: table("gapminder.csv", "lifeExp"),
        "nyse": lambda: table("nyse.csv", "log_volume", index_col="date"),
    },
}


def cells(name, data, folder):
    for number, grid in enumerate(grids(name)):
        reference = simulated(data, grid, f"{folder}/{name}-{number}.zarr")
        found = reference.drop_vars(set(reference) - {*MEANS})
        for kind, accuracy in {"theory": None, "accurate": ACCURACY}.items():
            sweep = rmt.Sweep(data, **grid, seed=(), accuracy=accuracy)
            answers = sweep.run(progress=False)
            for part in ("", "_uncertainty", "_seeds"):
                found[kind + part] = answers["test_mse" + part]
                found[f"{kind}_rate{part}"] = answers.get("misclassification" + part, np.nan)
        yield found.to_dataframe()


def within_two_deviations(frame, kind, error="test_mse"):
    """The reference has an error of its own, so the deviation is that of the difference."""
    deviation = np.hypot(frame[f"{kind}_uncertainty"], frame[f"{error}_stderr"])
    return ((frame[kind] - frame[f"{error}_mean"]).abs() <= 2 * deviation).mean()


def judge(title, frame):
    print(f"{title}: {len(frame):,} cells")
    trusted = frame.dropna(subset="theory")
    missed = misses(trusted, trusted.theory)
    report("  with seed=(): share that has a test_mse", len(trusted) / len(frame), least=0.65)
    report("  share of those that miss", missed.mean(), most=0.01, detail=f"{missed.sum()}")
    report("  share of those within two deviations", within_two_deviations(trusted, "theory"))
    report("  with an accuracy: share that has one", frame.accurate.notnull().mean(), least=1)
    report("  share within two deviations", within_two_deviations(frame, "accurate"), least=0.93)
    rates = frame.dropna(subset="misclassification_mean")
    within = within_two_deviations(rates, "accurate_rate", "misclassification")
    report("  the same of the error rates", within, detail=f"of {len(rates)}")
    seeds = frame.accurate_seeds[frame.accurate_seeds > 0]
    detail = f"{seeds.median():.0f} seeds in the median, and {(seeds == 200).mean():.0%} have 200"
    report("  share that is simulated", len(seeds) / len(frame), detail=detail)


def cost():
    axes = published(), "relu", GAMMAS, np.geomspace(32, 4096, 20).round()
    accurate = rmt.Sweep(*axes, T=1024, seed=(), accuracy=ACCURACY)
    everywhere = rmt.Sweep(*axes, T=1024, seed=range(100), variables="test_mse_empirical")
    own, found = timed(lambda: accurate.run(progress=False))
    other, _ = timed(lambda: everywhere.run(progress=False))
    detail = f"{own:.1f} s against {other:.1f} s; {int((found.test_mse_seeds > 0).sum())} simulated"
    report("25 γ × 20 n on MNIST: time over 100 seeds'", own / other, most=0.333, detail=detail)


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    cost()
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv[1] if len(sys.argv) > 1 else scratch
        for title, sets in SETS.items():
            frames = [f for name, make in sets.items() for f in cells(name, make(), folder)]
            judge(title, pd.concat(frames))
