"""Echo state networks: random features with a memory."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...datasets.data import Data, data_spec_of
from ...datasets.time_series import Series
from ...linalg.arrays import Array
from ...models.metrics import measures
from ...models.own_weights import Weights
from ...models.reservoir import checked_leak, reservoir
from ...models.weights import GAUSSIAN, weight_law
from ...solvers.reservoir import DenseReservoir, ReservoirConstant, StreamedReservoir
from ...solvers.reservoir_theory import ReservoirTheory
from ...store.grid import Axes
from .. import trust
from ..accuracy import DEFAULT_MAX_SEEDS
from ..arguments import specify
from ..axes import listed
from ..base import BaseSweep
from ..study import Study
from ..variables import Variable
from . import feature_study

# Of T plus the test steps. The theory's time grows with their cube, and a simulation's linearly.
_USUAL_LONGEST = 3500
_NOT_GAUSSIAN = (
    "The theory is missing for weights that are not Gaussian, since it takes each neuron's input "
    "to be Gaussian."
)


def _exemptions(
    axes: Axes, *, leak: float = 1, weights: str = GAUSSIAN.label, longest: float = np.inf
) -> dict[str, Array]:
    """Give the cells that have no theory. ``longest`` is the largest T that has one."""
    positions = np.ix_(*(np.arange(len(values)) for values in axes.values()))
    spread = {dim: axes[dim][along] for dim, along in zip(axes, positions, strict=True)}
    everywhere = [1] * len(axes)
    leaks = spread.get("leak", np.full(everywhere, leak))
    laws = spread.get("weights", np.full(everywhere, weights))
    too_long = (
        f"The theory is missing where T and test_size sum to over {_USUAL_LONGEST:,}, unless a run "
        "has theory=True. It holds matrices of that side."
    )
    return {
        _NOT_GAUSSIAN: laws != GAUSSIAN.label,
        "The theory is missing at a leak below 1, for which it has not been derived.": leaks < 1,
        too_long: spread["T"] > longest,
    }


_SHARED_WITH_FEATURES = (
    "train_mse_theory",
    "test_mse_theory",
    "test_bias_theory",
    "test_variance_theory",
    "effective_ridge",
    "dof",
    "squared_norm_theory",
    "dispersion",
    "test_mse_correction",
    "test_bias_correction",
)
THEORY = replace(
    feature_study.THEORY,
    variables=(
        *feature_study.THEORY.in_one_task(_SHARED_WITH_FEATURES),
        # Beyond either limit the neurons are too far from independent. The benchmark of
        # reservoirs measures what they find.
        Variable(
            "feedback_gain",
            "radius times the root mean square slope of σ, over W and the steps",
            limit=trust.MOST_FEEDBACK_GAIN,
        ),
        Variable(
            "feedback_shift",
            "generous guess of the share by which the feedback raises the test MSE",
            limit=0.15,
        ),
    ),
    solvers=(ReservoirTheory(),),
    inner=("gamma", "n", "T"),
    exemptions=_exemptions,
    last_resort="theory=False",
)
SIMULATION = replace(
    feature_study.SIMULATION,
    variables=tuple(v for v in feature_study.SIMULATION.variables if not v.of_each_sample),
    solvers=(DenseReservoir(), StreamedReservoir()),
    inner=("gamma", "T"),
    outer=("n",),
)
CONSTANT = replace(feature_study.CONSTANT, solvers=(ReservoirConstant(),), inner=("T",))
_JUDGED_BY = (
    "test_mse_theory",
    "test_variance_theory",
    "dispersion",
    "feedback_gain",
    "feedback_shift",
)
RESERVOIR = Study(
    name="ReservoirSweep",
    kind="reservoir",
    axes=("sigma", "gamma", "n", "radius", "T", "seed"),
    model=partial(reservoir, leak=1),
    works=(THEORY, SIMULATION, CONSTANT),
    answers=(
        replace(feature_study.TEST_MSE, by_theory=trust.reservoir_mse, needs=_JUDGED_BY),
        feature_study.MISCLASSIFICATION,  # whose theory a reservoir lacks
    ),
    main=("test_mse", "test_mse_theory", "test_mse_empirical"),
    samples="series",
    model_fields=("n", "radius", "leak"),
)


class ReservoirSweep(BaseSweep):
    """Theory and simulation of echo state networks, over (sigma, gamma, n, radius, T, seed).

    The states xₜ = (1 − leak) xₜ₋₁ + leak · σ(radius · W xₜ₋₁/√n + scale · w uₜ + bias · ξ) are
    the features of a ridge regression, as in ``Sweep``. One run of a reservoir serves every γ and
    T. Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A series, from ``datasets.series``, ``series_from_file`` or ``narma10``.
    sigma : str, Activation or iterable
        The activations σ, with the inputs' ``scale`` and the ``bias``: ``"tanh(bias=0.2)"``.
    gamma : float or iterable
        The ridges γ.
    n : int or iterable
        The numbers of neurons.
    radius : float or iterable, default 0.9
        The scale of the recurrent weights, which for a large n is their spectral radius.
    T : int or iterable, optional
        The numbers of steps to train on, which come just before the test set. By default all.
    seed : int or iterable, default range(5)
        One reservoir is simulated for each. ``()`` gives the theory alone.
    leak : float, default 1
        The share of a state that each step renews. Below 1 there is no theory.
    weights : str or Weights, default "gaussian"
        The law of the entries of W and w. Only the Gaussian has a theory.
    theory : bool or "auto", default "auto"
        ``"auto"`` leaves it missing where T and the test set have over 3,500 steps, which is slow,
        unless nothing is simulated. It is in doubt where
        ``feedback_gain`` passes 0.6 or ``feedback_shift`` 15%, and wherever a ``Sweep``'s would be.
    variables : str or iterable of str, optional
        The results to compute. By default all that apply.
    over : dict, optional
        Further axes, as in ``Sweep``. They may include ``"leak"``.
    metrics : Metric or iterable of Metric, optional
        Further losses to measure on the test set.
    accuracy : float, optional
        Simulate further seeds where they are needed, as in ``Sweep``.
    max_seeds : int, default 200
        The most reservoirs behind one cell's answer, with an ``accuracy``.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.narma10(2000)
    >>> sweep = rmt.ReservoirSweep(data, "tanh(bias=0.2)", 1e-6, 100, [0.1, 0.9], theory=False)
    >>> sweep.run(progress=False).test_mse_empirical.mean("seed").squeeze().values.round(3)
    array([0.008, 0.003])
    """

    _study = RESERVOIR

    def __init__(
        self,
        data: Data,
        sigma: Any,
        gamma: Any,
        n: Any,
        radius: Any = 0.9,
        T: Any = None,
        seed: Any = range(5),
        *,
        leak: float = 1,
        weights: str | Weights = "gaussian",
        theory: bool | str = "auto",
        variables: str | Iterable[str] | None = None,
        over: Mapping[str, Any] | None = None,
        metrics: Any = (),
        accuracy: float | None = None,
        max_seeds: int = DEFAULT_MAX_SEEDS,
    ) -> None:
        source = data_spec_of(data, also=["series", "kernel", "layers", "tests"]).source
        if np.ndim(leak):
            raise ValueError("leak takes one value. For an axis, give over={'leak': [...]}.")
        leak, seed = checked_leak(leak), listed("seed", seed)
        simulates = len(seed) > 0 or accuracy is not None
        if leak < 1 and not simulates:
            raise ValueError(f"There is no theory at leak={leak:g}, and no seed to simulate.")
        if not isinstance(source, Series):
            raise ValueError(
                "A reservoir needs steps in time order. Use rmt.datasets.series(u, y)."
            )
        if not isinstance(theory, bool | np.bool_) and theory != "auto":
            raise ValueError(f"theory={theory!r} is not known. Give True, False or 'auto'.")
        is_optional = theory == "auto" and simulates
        longest = _USUAL_LONGEST - source.test_size if is_optional else np.inf
        # A law with a parameter left to ``over`` has no label yet, and is not the Gaussian.
        law = weight_law(weights).label if "df" not in (over or {}) else "student_t"
        if law != GAUSSIAN.label and not simulates:
            raise ValueError(f"{_NOT_GAUSSIAN} Give some seeds to simulate.")
        exemptions = partial(_exemptions, leak=leak, weights=law, longest=longest)
        works = (replace(THEORY, exemptions=exemptions), SIMULATION, CONSTANT)
        spec = specify(
            replace(RESERVOIR, works=works).with_metrics(measures(metrics)),
            data,
            axes={"sigma": sigma, "gamma": gamma, "n": n, "radius": radius, "T": T, "seed": seed},
            constants={} if leak == 1 else {"leak": leak},
            weights=weights,
            theory=bool(theory),
            over=over,
            variables=variables,
            accuracy=accuracy,
            max_seeds=max_seeds,
        )
        # One run through the whole series serves every T.
        self._spec = replace(spec, samples_read=source.before_the_test)
