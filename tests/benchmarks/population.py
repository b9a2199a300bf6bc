"""Isotropic populations against simulation over fresh data, and what their doubt finds."""

import itertools
import warnings

import numpy as np
from harness import report
from scipy import special

import rmt_dask as rmt

ACTIVATIONS = {
    "relu": lambda t, bias: np.maximum(t, 0),
    "erf(bias=1)": lambda t, bias: special.erf(t + bias),
    "cos": lambda t, bias: np.cos(t),
}
RIDGES, NOISE, TESTED, ENDLESS = np.array([1e-6, 1e-4, 1e-2, 1]), 0.3, 500, 10**9
rng = np.random.default_rng(0)


def teacher(t):
    return t + (t * t - 1) / 8**0.5


def simulated(sigma, p, n, T):
    X = rng.normal(size=(T + TESTED, p)) / p**0.5
    y = teacher(X[:, 0] * p**0.5)
    if n == ENDLESS:
        K = rmt.kernel_matrix(sigma, X, X[:T])
    else:
        F = ACTIVATIONS[sigma](X @ rng.normal(size=(p, n)), rng.normal(size=n))
        K = F @ F[:T].T / n
    values, U = np.linalg.eigh(K[:T])
    u = U.T @ (y[:T] + NOISE * rng.normal(size=T))
    predictions = K[T:] @ (U @ (u[:, None] / (values[:, None] + RIDGES)))
    return np.mean((predictions - y[T:, None]) ** 2, axis=0) + NOISE**2


def cells():
    """For each cell: whether it is more than 5% and three standard errors off, and its doubt."""
    grid = ACTIVATIONS, [2, 5, 10, 20, 60], [20, 200, ENDLESS], [30, 100, 400]
    for sigma, p, n, T in itertools.product(*grid):
        law = rmt.Population.isotropic(sigma, p, teacher, NOISE)
        theory = rmt.PopulationSweep(law, ridge=RIDGES, n=n, T=T).run(progress=False).squeeze()
        draws = np.array([simulated(sigma, p, n, T) for _ in range(30 if T > 100 else 100)])
        mean, stderr = draws.mean(axis=0), draws.std(axis=0) / len(draws) ** 0.5
        missed = abs(theory.test_mse.values - mean) > np.maximum(0.05 * mean, 3 * stderr)
        yield np.stack([missed, theory.rmt.doubtful().values])


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    missed, doubtful = np.hstack(list(cells()))
    report(f"Share of {len(missed)} cells that the theory misses", missed.mean())
    report("Share in doubt", doubtful.mean())
    report("Share of the others that it misses", missed[~doubtful].mean())
