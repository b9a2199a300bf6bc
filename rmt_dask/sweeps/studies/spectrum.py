"""The eigenvalues of the features' Gram matrix, by theory and by simulation."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...datasets.data import Data
from ...models.features import feature_map
from ...models.own_weights import Weights
from ...solvers.dense.spectrum import SpectrumSimulation, SpectrumTheory
from ..arguments import specify
from ..base import BaseSweep
from ..study import Study, Work
from ..variables import Variable

# Fixed, so that stores made with the default can always be extended: 40 points a decade.
_EIGENVALUES = 10.0 ** (np.arange(-320, 241) / 40)

THEORY = Work(
    name="spectrum-theory",
    variables=(
        Variable(
            "density_theory",
            "density of the positive eigenvalues of FFᵀ/T, averaged over W",
            title="density of eigenvalues",
            quantity="density",
        ),
        Variable(
            "cdf_theory",
            "share of eigenvalues up to this one, averaged over W",
            title="distribution function, theory",
            quantity="cdf",
            summary="predicted",
        ),
        Variable(
            "zero_mass_theory",
            "share of eigenvalues at zero, for any W",
            title="share of eigenvalues at zero",
            quantity="zero_mass",
            without="eigenvalue",
        ),
    ),
    solvers=(SpectrumTheory(),),
    status="theory_status",
    label="sigma",
    inner=("eigenvalue", "n"),
)
SIMULATION = Work(
    name="spectrum-simulation",
    variables=(
        Variable(
            "cdf_empirical",
            "share of one network's eigenvalues up to this one",
            title="distribution function, simulated",
            quantity="cdf",
            summary="measured",
        ),
    ),
    solvers=(SpectrumSimulation(),),
    status="empirical_status",
    label="sigma",
    inner=("eigenvalue", "n"),
    is_seeded=True,
    last_resort="seed=()",
)
SPECTRUM = Study(
    name="SpectrumSweep",
    kind="spectrum",
    axes=("sigma", "eigenvalue", "n", "p", "T", "seed"),
    model=feature_map,
    works=(THEORY, SIMULATION),
    main=("density_theory", "cdf_empirical"),
    plot="spectrum",
    format_version=1,
)


class SpectrumSweep(BaseSweep):
    """The eigenvalues of FFᵀ/T with F = σ(XWᵀ), over (sigma, eigenvalue, n, p, T, seed).

    Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    sigma : str, Activation, Kernel or iterable
        The activations σ.
        A kernel stands for Gaussian features with that Φ, and needs ``seed=()``.
    n : int or iterable
        The widths: the rows of W.
    p : int or iterable, optional
        The input dimensions. By default the data's own.
    T : int or iterable, optional
        The numbers of training samples. By default all.
    seed : int or iterable, default range(5)
        One network is simulated for each. ``()`` gives the theory alone.
    eigenvalue : float or iterable, optional
        Where the density and the distribution function are evaluated. By default at 40 points a
        decade from 1e-8 to 1e6.
    data_seed : int or iterable, optional
        Adds an axis that draws or splits the data anew.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    theory : bool, default True
        False gives the simulation alone.
    variables : str or iterable of str, optional
        The results to compute. By default all that apply.
    n_over_T : float or iterable, optional
        An axis in place of ``n``, which is then the nearest whole number to this times T.
    p_over_T : float or iterable, optional
        An axis in place of ``p``, which is then the nearest whole number to this times T.
    over : dict, optional
        Further axes: each parameter's values, such as ``{"length": [0.5, 1, 2]}``. It may be one of
        the labels' or of a synthetic data set's, or ``"weights"``. A label that gives it keeps it.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.SpectrumSweep(rmt.datasets.digits(), "relu", n=50, T=200, seed=())
    >>> sweep.run(progress=False).zero_mass_theory.item()
    0.75
    """

    _study = SPECTRUM

    def __init__(
        self,
        data: Data,
        sigma: Any,
        n: Any = None,
        p: Any = None,
        T: Any = None,
        seed: Any = range(5),
        eigenvalue: Any = None,
        *,
        data_seed: Any = None,
        weights: str | Weights = "gaussian",
        theory: bool = True,
        variables: str | Iterable[str] | None = None,
        n_over_T: Any = None,
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
    ) -> None:
        self._spec = specify(
            SPECTRUM,
            data,
            axes={
                "sigma": sigma,
                "eigenvalue": _EIGENVALUES if eigenvalue is None else eigenvalue,
                "n": n,
                "n_over_T": n_over_T,
                "p": p,
                "p_over_T": p_over_T,
                "T": T,
                "seed": seed,
                "data_seed": data_seed,
            },
            weights=weights,
            theory=theory,
            over=over,
            variables=variables,
        )
