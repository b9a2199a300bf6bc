"""A small sweep of each kind, with as many axes as it can have."""

import numpy as np

import rmt_dask as rmt

GAMMAS = np.geomspace(1e-4, 10, 11)


def features():
    widths = [20, 40, 80, 100, 120, 200, 400]
    return rmt.Sweep(
        rmt.datasets.digits(), ["relu", "erf"], GAMMAS, widths, T=[50, 100], seed=range(3)
    )


def training():
    times = [0, 0.1, 1, 10, 100, 1000, np.inf]
    data = rmt.datasets.digits()
    return rmt.Sweep(
        data, "relu", 0.01, [40, 200], T=100, seed=[0, 1], time=times, data_seed=[0, 1]
    )


def kernel():
    return rmt.KernelSweep(rmt.datasets.digits(), ["relu", "ntk(depth=2)"], GAMMAS, T=[40, 80, 160])


def spectrum():
    return rmt.SpectrumSweep(
        rmt.datasets.digits(), ["relu", "erf"], n=[50, 200], T=100, seed=[0, 1]
    )


def forecast():
    sizes = [100, 200, 400, 800]
    return rmt.ForecastSweep(
        rmt.datasets.digits(), "relu", [0.01, 0.1, 1], [128, 512], T=sizes, pilot=150
    )


def population():
    law = "power_law(capacity=1.5, source=0.5, noise=0.1)"
    return rmt.PopulationSweep(
        law, [1e-4, 1e-2], np.geomspace(10, 1e4, 13).astype(int), T=[300, 3000]
    )


def reservoir():
    series = rmt.datasets.narma10(length=400, test_size=100)
    return rmt.ReservoirSweep(
        series, "tanh(bias=0.2)", [1e-4, 1e-2, 1], [30, 60], radius=[0.2, 0.4], T=200, seed=[0, 1]
    )


KINDS = features, training, kernel, spectrum, forecast, population, reservoir
