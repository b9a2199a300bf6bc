"""The three kinds of sweep on real samples. Each only says which axes and families it has."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ... import checks
from ...datasets.data import Data
from ...linalg.krylov.lanczos import IterativeOptions
from ...models import kernels
from ...models.features import feature_map
from ...models.losses import LOSSES
from ...models.metrics import measures
from .. import families
from ..arguments import specify
from ..axes import one_of
from ..base import BaseSweep
from ..families import Family
from . import losses

# Fixed, so that stores made with the default can always be extended: 40 points a decade.
_EIGENVALUES = 10.0 ** (np.arange(-320, 241) / 40)


def _if_wanted(theory: object, family: Family) -> list[Family]:
    if not isinstance(theory, bool | np.bool_):
        raise ValueError(f"theory={theory!r} is neither True nor False. Give one of them.")
    return [family] if theory else []


class Sweep(BaseSweep):
    """Theory and simulation of ridge regression on σ(XWᵀ), over (sigma, gamma, n, p, T, seed).

    The fit is β = (FᵀF/T + γI)⁻¹FᵀY/T with F = σ(XWᵀ). Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    sigma : str, Activation or iterable
        The activations σ, such as ``"relu"`` or ``"tanh(scale=2)"``.
    gamma : float or iterable
        The ridges γ. Zero gives the least-squares fit of minimum norm.
    n : int or iterable
        The widths: the rows of W.
    p : int or iterable, optional
        The input dimensions. By default the data's own.
    T : int or iterable, optional
        The numbers of training samples. By default all.
    seed : int or iterable, default range(5)
        One network is simulated for each. ``()`` gives the theory alone.
    data_seed : int or iterable, optional
        Adds an axis that draws or splits the data anew.
    weights : str, default "gaussian"
        The law of the entries of W.
    theory : bool, default True
        False gives the simulation alone.
    variables : str or iterable of str, optional
        The results to compute. By default all that apply.
    method : {"auto", "dense", "iterative", "sketch"}, default "auto"
        ``"dense"`` allows only exact routes. ``"auto"`` iterates only where none of those fits.
        ``"sketch"`` estimates the theory from one wide network, for T far above n, and simulates
        as ``"auto"`` does.
    iterative : IterativeOptions, optional
        Settings for the iterative route. Its ``seed`` also draws the sketch.
    precision : {"double", "single"}, default "double"
        ``"single"`` rounds the same networks' features, and the iterative route's tiles, to
        float32, which is up to twice as fast. A cell that needs double is computed in double.
    sketch_width : int, optional
        The width of the sketch, at least the largest n and by default four times that. From there
        on, four times the width about halves ``test_mse_theory_stderr``.
    ridge : float or iterable, optional
        An axis in place of ``gamma``: the ridge γT/n of the kernel that the network tends to.
    n_over_T : float or iterable, optional
        An axis in place of ``n``, which is then the nearest whole number to this times T.
    p_over_T : float or iterable, optional
        An axis in place of ``p``, which is then the nearest whole number to this times T.
    over : dict, optional
        Further axes: each parameter's values, such as ``{"length": [0.5, 1, 2]}``. It may be one of
        the labels' or of a synthetic data set's, or ``"weights"``. A label that gives it keeps it.
    metrics : Metric or iterable of Metric, optional
        Further losses to measure on the test set. The label ``"mae"`` is the absolute error.
    loss : {"squared", "logistic", "hinge"}, default "squared"
        With another loss ℓ, the fit minimises mean ℓ(y, Fβ) + γ‖β‖²/2 for classes y of −1 and +1.
        The variables are then ``train_loss_…`` and ``test_loss_…`` in place of the MSEs. More
        classes are simulated each against the rest, and have no theory.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.Sweep(rmt.datasets.digits(), sigma="relu", gamma=0.01, n=256, T=512, seed=())
    >>> round(sweep.run(progress=False).test_mse_theory.item(), 2)
    0.19
    """

    def __init__(
        self,
        data: Data,
        sigma: Any,
        gamma: Any = None,
        n: Any = None,
        p: Any = None,
        T: Any = None,
        seed: Any = range(5),
        *,
        data_seed: Any = None,
        weights: str = "gaussian",
        theory: bool = True,
        variables: str | Iterable[str] | None = None,
        method: str = "auto",
        iterative: IterativeOptions | None = None,
        precision: str = "double",
        sketch_width: int | None = None,
        ridge: Any = None,
        n_over_T: Any = None,
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
        metrics: Any = (),
        loss: str = "squared",
    ) -> None:
        other, tested = (
            LOSSES.get(checks.choice("loss", loss, ["squared", *LOSSES])),
            measures(metrics),
        )
        predicted = losses.theory(other) if other else families.THEORY
        others = (
            [losses.simulation(other, tested)]
            if other
            else [families.simulation(tested), families.CONSTANT]
        )
        self._spec = specify(
            kind="Sweep",
            data=data,
            axes={
                "sigma": sigma,
                **one_of("gamma", gamma, "ridge", ridge),
                **one_of("n", n, "n_over_T", n_over_T),
                **one_of("p", p, "p_over_T", p_over_T),
                "T": T,
                "seed": seed,
                "data_seed": data_seed,
            },
            make=feature_map,
            families=[*_if_wanted(theory, predicted), *others],
            weights=weights,
            over=over,
            variables=variables,
            method=method,
            iterative=iterative,
            precision=precision,
            sketch_width=sketch_width,
        )
        if other:
            self._spec = replace(self._spec, loss=other)
            losses.check(self._spec)


class KernelSweep(BaseSweep):
    """Kernel ridge regression, α = (K + ridge·I)⁻¹Y, over (kernel, ridge, p, T).

    Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    kernel : str, Kernel, Activation or iterable
        The kernels, such as ``"gaussian(length=2)"``. An activation stands for its expected
        kernel: the limit of ``Sweep`` as n grows with γT/n held at ``ridge``.
    ridge : float or iterable
        What is added to the diagonal of K.
    p : int or iterable, optional
        The input dimensions. By default the data's own.
    T : int or iterable, optional
        The numbers of training samples. By default all.
    data_seed : int or iterable, optional
        Adds an axis that draws or splits the data anew.
    weights : str, default "gaussian"
        The law of W behind an activation's expected kernel.
    variables : str or iterable of str, optional
        The results to compute. By default all that apply. Without ``loo_mse`` and ``dof`` the
        sweep needs no eigendecomposition, and is several times faster.
    method : {"auto", "dense", "iterative"}, default "auto"
        ``"dense"`` allows only the exact route. ``"auto"`` iterates only where that does not fit.
    iterative : IterativeOptions, optional
        Settings for the iterative route.
    precision : {"double", "single"}, default "double"
        ``"single"`` keeps the iterative route's tiles in float32, so that twice as many fit. A
        ridge that is too small for that is computed in double, as is the whole dense route.
    p_over_T : float or iterable, optional
        An axis in place of ``p``, which is then the nearest whole number to this times T.
    over : dict, optional
        Further axes: each parameter's values, such as ``{"length": [0.5, 1, 2]}``. It may be one of
        the labels' or of a synthetic data set's, or ``"weights"``. A label that gives it keeps it.
    metrics : Metric or iterable of Metric, optional
        Further losses to measure on the test set. The label ``"mae"`` is the absolute error.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.KernelSweep(rmt.datasets.digits(), ["relu", "gaussian"], ridge=0.01, T=300)
    >>> sweep.run(progress=False).test_mse.dims
    ('kernel', 'ridge', 'p', 'T')
    """

    def __init__(
        self,
        data: Data,
        kernel: Any,
        ridge: Any,
        p: Any = None,
        T: Any = None,
        *,
        data_seed: Any = None,
        weights: str = "gaussian",
        variables: str | Iterable[str] | None = None,
        method: str = "auto",
        iterative: IterativeOptions | None = None,
        precision: str = "double",
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
        metrics: Any = (),
    ) -> None:
        self._spec = specify(
            kind="KernelSweep",
            data=data,
            axes={
                "kernel": kernel,
                "ridge": ridge,
                **one_of("p", p, "p_over_T", p_over_T),
                "T": T,
                "data_seed": data_seed,
            },
            make=kernels.kernel,
            families=[families.kernel_ridge(measures(metrics))],
            weights=weights,
            over=over,
            variables=variables,
            method=method,
            iterative=iterative,
            precision=precision,
        )


class SpectrumSweep(BaseSweep):
    """The eigenvalues of FFᵀ/T with F = σ(XWᵀ), over (sigma, eigenvalue, n, p, T, seed).

    Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    sigma : str, Activation or iterable
        The activations σ.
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
    weights : str, default "gaussian"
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
        weights: str = "gaussian",
        theory: bool = True,
        variables: str | Iterable[str] | None = None,
        n_over_T: Any = None,
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
    ) -> None:
        points = _EIGENVALUES if eigenvalue is None else eigenvalue
        self._spec = specify(
            kind="SpectrumSweep",
            data=data,
            axes={
                "sigma": sigma,
                "eigenvalue": points,
                **one_of("n", n, "n_over_T", n_over_T),
                **one_of("p", p, "p_over_T", p_over_T),
                "T": T,
                "seed": seed,
                "data_seed": data_seed,
            },
            make=feature_map,
            families=[*_if_wanted(theory, families.SPECTRUM_THEORY), families.SPECTRUM_SIMULATION],
            weights=weights,
            over=over,
            variables=variables,
        )
