"""How often the theory misses the simulation under each law of the weights."""

import os
import warnings
from pathlib import Path

from harness import report

import rmt_dask as rmt

TABLES = {"concrete.csv": "strength", "whitewines.csv": "quality", "credit.csv": "default"}
LAWS = ["gaussian", "rademacher", "skewed", "uniform"]
GRID = {"sigma": ["relu", "erf(bias=1)", "abs"], "gamma": [1e-3, 1e-2, 0.1, 1], "T": 300}


def summary(name, target):
    data = rmt.datasets.from_file(Path(os.environ["RMT_DASK_DATA"]) / "tables" / name, target)
    sweep = rmt.Sweep(data, **GRID, n=[50, 150, 600, 1200], seed=range(50), over={"weights": LAWS})
    return sweep.run(progress=False).rmt.summary()


def holds(table, theory):
    """Within 5% or three standard errors."""
    gap = abs(table[theory] - table.test_mse_mean)
    return (gap <= 0.05 * table.test_mse_mean) | (gap <= 3 * table.test_mse_stderr)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = [summary(*table) for table in TABLES.items()]
    for law in LAWS:
        each = [table.sel(weights=law) for table in tables]
        for theory in ("test_mse_theory", "test_mse_corrected"):
            share = sum(float(holds(table, theory).mean()) for table in each) / len(each)
            report(f"{law}: share of cells where {theory} holds", share)
        unmarked = (~holds(table, "test_mse_theory") & ~table.doubtful for table in each)
        report(f"{law}: misses that are not in doubt", sum(int(one.sum()) for one in unmarked))
