"""The offline demonstration."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from ..datasets import digits
from ..results.accessor import Accessor
from ..sweeps.studies.features import Sweep


def sweep() -> Sweep:
    gammas = np.logspace(-4, 2, 19)
    return Sweep(digits(), ["linear", "erf", "relu"], gammas, n=512, T=1024, seed=range(5))


def free_path(store: str, suffix: str) -> Path:
    """Find a name beside the store that no file has yet."""
    stem = Path(store).name.removesuffix(".zarr")
    folder = Path() if "://" in store else Path(store).parent
    names = (f"{stem}-{i}{suffix}" if i > 1 else stem + suffix for i in itertools.count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def table(results: xr.Dataset) -> Iterator[str]:
    best = Accessor(results).best("gamma").rmt.summary().squeeze()
    yield "Test errors on ten classes of 8×8 digits, with 1,024 training samples and 512 neurons."
    yield "Each activation is at its best ridge. The simulation is the mean of five seeds.\n"
    yield f"{'activation':<10}{'ridge':>8}{'test MSE':>18}{'simulated':>18}{'error rate':>16}"
    for label in best.sigma.values:
        row = best.sel(sigma=label)
        answer = f"{row.test_mse:.4f} ± {row.test_mse_uncertainty:.4f}"
        simulated = f"{row.test_mse_mean:.4f} ± {row.test_mse_stderr:.4f}"
        rate = f"{row.misclassification:.1%} ± {row.misclassification_uncertainty:.1%}"
        yield f"{label:<10}{row.gamma:>8.2g}{answer:>18}{simulated:>18}{rate:>16}"
