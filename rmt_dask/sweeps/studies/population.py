"""A network's errors averaged over data of a known law, for which no sample is drawn."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...datasets.sources.views import NO_SAMPLES
from ...models.populations.population import Law
from ...solvers.dense.averaged import PopulationTheory
from ..arguments import specify
from ..base import BaseSweep
from ..study import Study, Work
from ..variables import Variable

_MSE = "squared error, summed over outputs and averaged over training sets"

THEORY = Work(
    name="population",
    variables=(
        Variable("train_mse", f"training {_MSE} and W", summary="predicted"),
        Variable("test_mse", f"test {_MSE} and W", summary="predicted"),
        Variable(
            "kernel_mse",
            f"test {_MSE}, at infinite width and the ridge γT/n",
            summary="predicted",
            is_judged=False,
            lazy_task="kernel",
        ),
        Variable(
            "effective_ridge",
            "kernel ridge κ of the mean network over W",
            title="effective ridge κ",
            summary="mean",
        ),
        Variable(
            "bias",
            "squared error of the mean over training sets and W, without noise",
            summary="mean",
        ),
        Variable(
            "variance_data",
            "variance over training sets of the mean over W",
            title="variance from the data",
            summary="mean",
        ),
        Variable(
            "variance_weights",
            "variance over W of the mean over training sets",
            title="variance from the weights",
            summary="mean",
        ),
        Variable(
            "variance_interaction",
            "variance that is due to neither of them alone",
            title="variance from their interaction",
            summary="mean",
        ),
        Variable(
            "endless_ensemble_mse",
            f"test {_MSE}, of the mean over W: the noise, the bias and variance_data",
            by_default="along",
        ),
        Variable(
            "dispersion",
            "standard deviation of a sample's leverage, over the lesser of n and T",
            summary="worst",
            by_default="along",
            limit=0.2,  # tests/benchmarks/population.py measures what that finds
        ),
    ),
    solvers=(PopulationTheory(),),
    status="status",
    label="population",
    inner=("gamma", "n", "T"),
)
POPULATION = Study(
    name="PopulationSweep",
    kind="population",
    axes=("population", "gamma", "n", "T"),
    model=Law,
    works=(THEORY,),
    main=("test_mse",),
    samples="none",
    cure="Trust a Sweep over many data seeds of datasets.teacher there",
)


class PopulationSweep(BaseSweep):
    """A network's errors averaged over training sets and W, over (population, gamma, n, T).

    No sample is drawn, so n and T may be as large as you like. With the variance of the noise,
    ``bias``, ``variance_data``, ``variance_weights`` and ``variance_interaction`` sum to
    ``test_mse``. Every axis takes one value or any iterable.

    Parameters
    ----------
    population : Population, str or iterable
        The laws of the data. A power law may be a label: ``"power_law(capacity=2, source=0.5)"``.
    gamma : float or iterable
        The ridges γ, as in ``Sweep``. Zero gives the least-squares fit of minimum norm.
    n : int or iterable
        The widths.
    T : int or iterable
        The numbers of training samples.
    variables : str or iterable of str, optional
        The results to compute. By default all.
    ridge : float or iterable, optional
        An axis in place of ``gamma``: the ridge γT/n of the kernel that the network tends to.
    n_over_T : float or iterable, optional
        An axis in place of ``n``, which is then the nearest whole number to this times T.
    over : dict, optional
        Further axes, for the parameters that a power law's label leaves out.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> law = rmt.Population.power_law(capacity=2, source=0.5)
    >>> sweep = rmt.PopulationSweep(law, gamma=0, n=10**9, T=[1000, 10_000])
    >>> few, many = sweep.run(progress=False).kernel_mse.squeeze().values
    >>> round(float(few / many))
    100
    """

    _study = POPULATION

    def __init__(
        self,
        population: Any,
        gamma: Any = None,
        n: Any = None,
        T: Any = None,
        *,
        variables: str | Iterable[str] | None = None,
        ridge: Any = None,
        n_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
    ) -> None:
        self._spec = specify(
            POPULATION,
            NO_SAMPLES,
            axes={
                "population": population,
                "gamma": gamma,
                "ridge": ridge,
                "n": n,
                "n_over_T": n_over_T,
                "T": T,
            },
            over=over,
            variables=variables,
            samples_read=0,
        )
