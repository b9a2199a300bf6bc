"""Timing side by side, and the data that the benchmarks share."""

import statistics
import time

import numpy as np

import rmt_dask as rmt

GAMMAS = np.logspace(-4, 2, 25)
ERRORS = ["train_mse_empirical", "test_mse_empirical", "train_mse_theory", "test_mse_theory"]


def published():
    return rmt.datasets.mnist(classes=(7, 9), test_size=1024, preprocess="separate")


def timed(function):
    time.sleep(0.2)  # the last contender's BLAS threads spin for a moment
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def race(contenders, rounds=5):
    """Median seconds and last result of each, taking turns so that noise hits all alike."""
    seconds, results = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, function in contenders.items():
            elapsed, results[name] = timed(function)
            seconds[name].append(elapsed)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def report(what, value, *, least=None, most=None, detail=""):
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"≥ {least}" if least is not None else f"≤ {most}" if most is not None else ""
    verdict = ("ok" if met else "MISSED") if target else ""
    print(f"{what:<58}{value:>9.3g}  {target:<8} {verdict:<7}{detail}", flush=True)


def speed_up(what, seconds, baseline, least=None, ours="ours"):
    detail = f"{seconds[baseline]:.2f} s against {seconds[ours]:.2f} s"
    report(what, seconds[baseline] / seconds[ours], least=least, detail=detail)


def agree(ours, theirs, rtol):
    np.testing.assert_allclose(np.squeeze(ours), np.squeeze(theirs), rtol=rtol)
