"""A device against all the CPU cores of the same machine, in double precision.

    python gpu.py DEVICE [SHRINK]

The whole sizes need about 26 GiB on the device, and are refused with less. SHRINK divides them.
"""

import sys
import warnings

import numpy as np
import torch
from harness import GAMMAS, agree, report, speed_up, timed
from himalaya.backend import set_backend
from himalaya.kernel_ridge import solve_kernel_ridge_eigenvalues

import rmt_dask as rmt

TESTED = 2000


def both(make, device, name):
    """Run a sweep with NumPy and on the device, whose results must agree."""
    seconds, found = {}, {}
    for side, where in {"numpy": None, "ours": device}.items():
        seconds[side], found[side] = timed(lambda where=where: make(where).run(progress=False))
    agree(found["ours"][name], found["numpy"][name], rtol=1e-7)
    return seconds


def multiply_rate(device, side):
    A = torch.randn(side, side, dtype=torch.float64, device=device)
    (A @ A).sum().item()  # which waits for the device
    return 2 * side**3 / timed(lambda: (A @ A).sum().item())[0]


def theory_and_seeds(data, device, T):
    seconds = both(
        lambda x: rmt.Sweep(data, "relu", GAMMAS, T, T=T, method="dense", device=x),
        device,
        "test_mse_theory",
    )
    speed_up(f"Theory and five seeds at T = n = {T:,}", seconds, "numpy", least=10)


def wide(data, device, n, T):
    name = "test_mse_empirical"

    def sweep(where):
        return rmt.Sweep(data, "relu", GAMMAS, n, T=T, seed=0, variables=name, device=where)

    seconds = both(sweep, device, name)
    speed_up(f"n = {n:,} at T = {T:,}", seconds, "numpy", least=10)
    # The strict count has the features once, half the Gram matrix, and the predictions.
    flops = n * (2 * (T + TESTED) * (data.p + 10 * len(GAMMAS)) + T**2)
    share = flops / seconds["ours"] / multiply_rate(device, T)
    report("  share of the device's multiply rate", share, least=0.5)


def kernel_ridges(data, device, T):
    X, Y, X_test, Y_test = data.load(T=T)
    backend = set_backend("torch" if device == "cpu" else "torch_cuda")

    def himalaya():
        A, B, targets = (torch.asarray(one, device=device) for one in (X, X_test, Y))
        K, cross = (torch.exp(-(torch.cdist(one, A) ** 2) / 2) for one in (A, B))
        # One alpha for each column gives all the ridges from one decomposition.
        alphas = backend.asarray_like(np.repeat(GAMMAS, Y.shape[1]), K)
        duals = solve_kernel_ridge_eigenvalues(K, targets.repeat(1, len(GAMMAS)), alpha=alphas)
        predictions = (cross @ duals.to(device)).reshape(len(B), len(GAMMAS), -1).cpu().numpy()
        return np.sum((predictions - Y_test[:, None]) ** 2, axis=(0, 2)) / len(B)

    sweep = rmt.KernelSweep(
        data, "gaussian", GAMMAS, T=T, variables="test_mse", method="dense", device=device
    )
    ours, found = timed(lambda: sweep.run(progress=False).test_mse)
    theirs, expected = timed(himalaya)
    agree(found, expected, rtol=1e-6)
    speed_up(
        f"25 kernel ridges at T = {T:,}, over himalaya", {"ours": ours, "it": theirs}, "it", least=1
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.TheoryWarning)
    device, shrink = sys.argv[1], int([*sys.argv, 1][2])
    data = rmt.datasets.mnist(test_size=TESTED)
    rmt.Sweep(data, "relu", GAMMAS, 300, T=300, device=device).run(progress=False)  # starts it up
    theory_and_seeds(data, device, 16_000 // shrink)
    wide(data, device, 10**6 // shrink, 8000 // shrink)
    kernel_ridges(data, device, 20_000 // shrink)
