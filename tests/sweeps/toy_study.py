"""A whole kind of sweep in one file: the mean square of a network's features."""

import numpy as np

from rmt_dask.models.features import feature_map
from rmt_dask.solvers.dense.in_memory import InMemorySolver
from rmt_dask.sweeps.arguments import specify
from rmt_dask.sweeps.base import BaseSweep
from rmt_dask.sweeps.study import Study, Work
from rmt_dask.sweeps.variables import Variable


class Predicted(InMemorySolver):
    def evaluate(self, problem, region, request):
        squares = region.kernel().diagonal(problem.X)
        return {"energy": squares.mean(), "unevenness": squares.std() / squares.mean()}


class Drawn(Predicted):
    def evaluate(self, problem, region, request):
        widths = region.axes["n"]
        F = region.model.block(problem.X, slice(0, widths[-1]), region.seed)
        return {"energy": np.array([np.mean(F[:, :n] ** 2) for n in widths])}


ROWS = (
    Variable("energy_theory", "mean of Φ(x, x)", quantity="energy", summary="predicted"),
    Variable("unevenness", "relative spread of Φ(x, x)", limit=0.5),
    Variable("energy_empirical", "mean square feature", quantity="energy", summary="measured"),
)
AXES = {"label": "sigma", "inner": ("n",)}
THEORY = Work("theory", ROWS[:2], (Predicted(),), status="theory_status", **AXES)
DRAWS = Work("simulation", ROWS[2:], (Drawn(),), status="drawn_status", is_seeded=True, **AXES)


class EnergySweep(BaseSweep):
    _study = Study(
        name="EnergySweep",
        kind="energy",
        axes=("sigma", "n", "p", "T", "seed"),
        model=feature_map,
        works=(THEORY, DRAWS),
        main=("energy_theory", "energy_empirical"),
    )

    def __init__(self, data, sigma, n, p=None, T=None, seed=range(5)):
        axes = {"sigma": sigma, "n": n, "p": p, "T": T, "seed": seed}
        self._spec = specify(self._study, data, axes)
