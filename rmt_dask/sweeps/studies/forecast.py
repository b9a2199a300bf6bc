"""The error to expect from more samples, as a forecast from a pilot."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ... import checks
from ...datasets.data import Data, data_spec_of
from ...datasets.sources.views import training_only
from ...models.features import feature_map
from ...models.own_weights import Weights
from ...solvers.dense.averaged import PilotForecast
from ...theory.forecast import LEAST_PILOT, check_groups
from ..arguments import for_data_seeds, specify
from ..base import BaseSweep
from ..study import Study, Work
from ..variables import Variable

_USUAL_PILOT = 5000
_MSE = "squared error, summed over outputs and averaged over training sets"

THEORY = Work(
    name="forecast",
    variables=(
        Variable(
            "test_mse_forecast", f"forecast test {_MSE} and W", quantity="test_mse", summary="mean"
        ),
        Variable(
            "test_mse_lower",
            "lower end of the forecast's 90% band",
            quantity="lower",
            summary="mean",
        ),
        Variable(
            "test_mse_upper",
            "upper end of the forecast's 90% band",
            quantity="upper",
            summary="mean",
        ),
        Variable(
            "kernel_mse_forecast",
            f"forecast test {_MSE}, at infinite width and the ridge γT/n",
            quantity="kernel_mse",
            summary="mean",
            is_judged=False,
            lazy_task="kernel",
        ),
        Variable(
            "amplification",
            "factor by which a finite training set raises the test MSE",
            limit=3,  # which without a ridge is reached at n = 2T/3, on the way to the peak
        ),
        Variable(
            "pilot_mismatch",
            "logarithm of the continued curves' MSE at the pilot over its leave-one-out MSE",
            quantity="mismatch",
            limit=0.2,
        ),
        Variable(
            "pilot_stderr",
            "relative standard error of the pilot's leave-one-out MSE",
            quantity="stderr",
            limit=0.3,  # beyond which a few samples decide that MSE
        ),
    ),
    solvers=(PilotForecast(),),
    status="theory_status",
    label="sigma",
    inner=("gamma", "n", "T"),
    last_resort="a smaller pilot",
)
FORECAST = Study(
    name="ForecastSweep",
    kind="forecast",
    axes=("sigma", "gamma", "n", "p", "T"),
    model=feature_map,
    works=(THEORY,),
    main=("test_mse_forecast",),
    samples="pilot",
    plot="band",
    cure="Use a larger pilot",
)


class ForecastSweep(BaseSweep):
    """The test MSE to expect from T samples, forecast from a pilot, over (sigma, gamma, n, p, T).

    It gives ``test_mse_forecast`` with the 90% band from ``test_mse_lower`` to ``test_mse_upper``,
    and ``kernel_mse_forecast`` for infinite width. The method is heuristic, and was checked up to
    16 times the pilot. ``ds.rmt.doubtful()`` marks the cells near the interpolation peak, and those
    where the pilot contradicts it. Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``. Its test set is not used. With ``groups``, the errors are
        those on new groups, and more samples mean more groups of the same size.
    sigma : str, Activation, Kernel or iterable
        The activations σ.
        A kernel stands for Gaussian features with that Φ.
    gamma : float or iterable
        The ridges γ, as in ``Sweep``.
    n : int or iterable
        The widths.
    p : int or iterable, optional
        The input dimensions. By default the data's own.
    T : int or iterable, optional
        The numbers of training samples, which may pass the data's own. By default that one.
    pilot : int, optional
        How many of the first training samples are read, at least 20. By default all, up to 5,000.
    data_seed : int or iterable, optional
        Adds an axis that draws the pilot anew.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    variables : str or iterable of str, optional
        The results to compute. By default all.
    ridge : float or iterable, optional
        An axis in place of ``gamma``: the ridge γT/n of the kernel that the network tends to.
    n_over_T : float or iterable, optional
        An axis in place of ``n``, which is then the nearest whole number to this times T.
    over : dict, optional
        Further axes: each parameter's values, such as ``{"length": [0.5, 1, 2]}``. It may be one of
        the labels' or of a synthetic data set's, or ``"weights"``. A label that gives it keeps it.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits()
    >>> sweep = rmt.ForecastSweep(data, "relu", 0.01, n=256, T=[400, 1300, 6000], pilot=400)
    >>> sweep.run(progress=False).test_mse_forecast.squeeze().values.round(2)
    array([0.22, 0.16, 0.14])
    """

    _study = FORECAST

    def __init__(
        self,
        data: Data,
        sigma: Any,
        gamma: Any = None,
        n: Any = None,
        p: Any = None,
        T: Any = None,
        *,
        pilot: int | None = None,
        data_seed: Any = None,
        weights: str | Weights = "gaussian",
        variables: str | Iterable[str] | None = None,
        ridge: Any = None,
        n_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
    ) -> None:
        data_spec = for_data_seeds(
            data_spec_of(data, also=["layers", "kernel", "tests"]), data_seed
        )
        if data_spec.source.dependence == "order":
            raise ValueError(
                "A forecast takes new samples to be like the pilot's, which rows with an "
                f"{checks.argument('order')} are not. If they do not drift, give whole periods as "
                f"{checks.argument('groups')} in its place."
            )
        size = pilot_size(pilot, data_spec.source.size)
        check_groups(data_spec.source.groups(slice(0, size), data_spec.seed))
        # Solvers prepare a test set too. The pilot's first samples stand in, so no other is read.
        source = training_only(data_spec.source, size, slice(0, LEAST_PILOT))
        spec = specify(
            FORECAST,
            Data(replace(data_spec, source=source)),
            axes={
                "sigma": sigma,
                "gamma": gamma,
                "ridge": ridge,
                "n": n,
                "n_over_T": n_over_T,
                "p": p,
                "T": data_spec.size("T", None) if T is None else T,
                "data_seed": data_seed,
            },
            weights=weights,
            over=over,
            variables=variables,
            samples_read=size,
        )
        about = data_spec.described(without=[*spec.parameters, "tests"])
        self._spec = replace(spec, about=f"a pilot of {size:,} from {about}")


def pilot_size(given: object, available: int | None) -> int:
    if given is None:
        given = min(available or _USUAL_PILOT, _USUAL_PILOT)
    size = checks.whole("pilot", given, 0)
    if available is not None and size > available:
        raise ValueError(
            f"{checks.argument('pilot', size)} is more than the {available:,} training samples. "
            "Lower it."
        )
    if size < LEAST_PILOT:
        raise ValueError(f"A pilot of {size} samples is too small. It takes {LEAST_PILOT} or more.")
    return size
