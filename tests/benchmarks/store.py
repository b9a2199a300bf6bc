"""What storing costs, and how it grows."""

import itertools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from harness import GAMMAS, published, race, report

import rmt_dask as rmt


def main(folder):
    fresh = (folder / f"{number}.zarr" for number in itertools.count())
    sweep = rmt.Sweep(published(), ["linear", "erf", "relu"], GAMMAS, 512, T=1024, seed=range(10))
    runs = {"plain": lambda: None, "stored": lambda: next(fresh)}
    seconds, _ = race({k: lambda f=f: sweep.run(f(), progress=False) for k, f in runs.items()}, 15)
    extra = 100 * (seconds["stored"] / seconds["plain"] - 1)
    report("storing the MNIST sweep adds, %", extra, most=15, detail=f"to {seconds['plain']:.2f} s")

    def tiny(gammas, widths, seeds):
        data, gamma = rmt.datasets.teacher(test_size=4), np.logspace(-2, 2, gammas)
        return rmt.Sweep(data, "relu", gamma, range(1, widths + 1), 3, 8, range(seeds))

    stores = {cells: next(fresh) for cells in (10**3, 10**6)}
    tiny(100, 2, 5).run(stores[10**3], progress=False)
    tiny(100, 20, 500).run(stores[10**6], progress=False)
    files = sum(path.is_file() for path in stores[10**6].rglob("*"))
    report("files in a store of a million cells", files, most=5000)

    def curve(store):
        return xr.open_zarr(store).test_mse_empirical.sel(n=2, seed=3).values

    seconds, _ = race({cells: lambda s=s: curve(s) for cells, s in stores.items()}, 9)
    report("open and read a curve: 10⁶ against 10³ cells", seconds[10**6] / seconds[10**3], most=5)
    jobs = {k: lambda k=k: tiny(5, 1, k).run(next(fresh), progress=False) for k in (500, 5000)}
    seconds, _ = race(jobs, 3)
    report("time for 5,000 against 500 tasks", seconds[5000] / seconds[500], most=12)


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
