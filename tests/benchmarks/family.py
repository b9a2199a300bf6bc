"""Logistic and hinge readouts, two layers and paired Fourier features, against simulation.

Arguments name some parts: margins, speed, depth, paired.
"""

import os
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from harness import agree, race, report, speed_up
from sklearn.linear_model import LogisticRegression

import rmt_dask as rmt
from rmt_dask.theory import other_losses

T, WIDTHS, SEEDS = 500, [100, 250, 1000, 2000], range(50)
PATH = np.logspace(-5, 1, 15)


def mnist():
    return rmt.datasets.mnist((7, 9), test_size=1000)


def table(name, target):
    path = Path(os.environ["RMT_DASK_DATA"], "tables", name)
    return rmt.datasets.from_file(path, target, test_size=500)


def summary(sweep):
    return sweep.run(progress=False).rmt.summary().to_dataframe().reset_index()


def margins():
    for name, data in (("MNIST", mnist()), ("credit", table("credit.csv", "default"))):
        for loss in ("logistic", "hinge"):
            grid = "relu", [1e-3, 1e-2, 0.1, 1], WIDTHS, None, T, SEEDS
            cells = summary(rmt.Sweep(data, *grid, loss=loss))
            gaps = abs(cells.test_loss_theory - cells.test_loss_mean)
            allowed = np.maximum(0.05 * cells.test_loss_mean, 3 * cells.test_loss_stderr)
            detail = (
                f"worst {(gaps / cells.test_loss_mean).max():.1%}, {cells.doubtful.sum()} in doubt"
            )
            what = f"{loss} on {name}, of {len(cells)} cells:"
            report(f"{what} test losses that miss", (gaps > allowed).sum(), most=0, detail=detail)
            points = 100 * abs(cells.misclassification_theory - cells.misclassification_mean)
            report(f"{what} worst error rate, in points", points.max(), most=1)


def separate_fits(data, size, n, tolerance):
    X, y, X_test, y_test = data.load(T=size)
    W = rmt.random_weights(n, X.shape[1], 0)
    F, F_test = np.maximum(X @ W.T, 0), np.maximum(X_test @ W.T, 0)
    options = {"fit_intercept": False, "tol": tolerance, "max_iter": 10_000}
    fits = (LogisticRegression(C=1 / (g * size), **options).fit(F, np.sign(y)) for g in PATH)
    return [
        np.logaddexp(0, -np.sign(y_test) * fit.decision_function(F_test)).mean() for fit in fits
    ]


def speed():
    """scikit-learn gets the loosest tolerance at which it is right to 1e-3."""
    credit = table("credit.csv", "default")
    jobs = [("MNIST", mnist(), T, n) for n in (100, 500, 2000)]
    for name, data, size, n in [*jobs, ("credit", credit, T, 500), ("MNIST", mnist(), 4000, 1000)]:
        sweep = rmt.Sweep(data, "relu", PATH, n, T=size, seed=0, loss="logistic", theory=False)
        ours = sweep.run(progress=False).test_loss_empirical.squeeze()
        tolerance = next(
            tolerance
            for tolerance in 10.0 ** -np.arange(4, 13)
            if np.allclose(separate_fits(data, size, n, tolerance), ours, rtol=1e-3, atol=0)
        )
        seconds, results = race(
            {
                "ours": lambda sweep=sweep: sweep.run(progress=False).test_loss_empirical,
                "sklearn": lambda job=(data, size, n, tolerance): separate_fits(*job),
            },
            rounds=3,
        )
        agree(results["ours"], results["sklearn"], 1e-3)
        speed_up(f"15 logistic fits, {name}, T = {size}, n = {n}", seconds, "sklearn", least=2)
    for loss in ("logistic", "hinge"):
        with mock.patch.object(other_losses, "decompose", wraps=other_losses.decompose) as counted:
            rmt.Sweep(mnist(), "relu", PATH, [100, 2000], T=T, seed=(), loss=loss).run(
                progress=False
            )
        report(f"decompositions for a cell of the {loss} theory", counted.call_count / 30, most=15)


def depth():
    for layers in (1, 2):
        data = mnist()
        for _ in range(layers):
            data = data.through("relu", 256)
        sweep = rmt.Sweep(
            data, "relu", [1e-2, 0.1, 1], WIDTHS, T=T, seed=range(20), data_seed=range(8)
        )
        cells = summary(sweep)
        plain, corrected = (
            abs(cells[name] / cells.test_mse_mean - 1)
            for name in ("test_mse_theory", "test_mse_corrected")
        )
        for title, gaps in {
            "the theory": plain,
            "the theory, at n above 100": plain[cells.n > 100],
            "the theory, where not in doubt": plain[~cells.doubtful],
            "with its correction": corrected,
        }.items():
            most = 0.05 if layers == 1 else None
            report(f"{layers + 1} layers on MNIST, worst gap: {title}", gaps.max(), most=most)


def paired():
    for name, data in (("MNIST", mnist()), ("concrete", table("concrete.csv", "strength"))):
        grid, over = ("paired_fourier", [1e-3, 0.1], WIDTHS), {"length": [0.5, 1, 2]}
        names = "test_mse_theory test_mse_correction dispersion test_mse_paired test_mse_empirical"
        sweep = rmt.Sweep(data, *grid, T=T, seed=range(100), over=over, variables=names.split())
        results = sweep.run(progress=False)
        cells = results.rmt.summary().assign(two=results.test_mse_paired).to_dataframe()
        for column, title in (
            ("test_mse_theory", "the theory"),
            ("test_mse_corrected", "with its correction"),
            ("two", "two fixed points"),
        ):
            gaps = abs(cells[column] / cells.test_mse_mean - 1)
            most = 0.05 if name == "MNIST" else None
            detail = (
                f"median {gaps.median():.3f}, worst not in doubt {gaps[~cells.doubtful].max():.3f}"
            )
            report(
                f"paired Fourier on {name}, worst gap: {title}",
                gaps.max(),
                most=most,
                detail=detail,
            )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The theory is in doubt")
    warnings.filterwarnings("ignore", category=rmt.DataWarning)
    for part in (margins, speed, depth, paired):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
