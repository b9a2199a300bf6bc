"""Kernel ridge regression, which is the limit of random features at infinite width."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...datasets.data import Data
from ...linalg.krylov.lanczos import IterativeOptions
from ...models import kernels
from ...models.metrics import ERROR_RATE, SQUARED_ERROR, measures
from ...models.own_weights import Weights
from ...solvers.dense.kernel import DenseKernelRidge
from ...solvers.iterative.routes import IterativeKernelRidge
from ..arguments import specify
from ..base import BaseSweep
from ..study import Study, Work
from ..variables import NORM, SQUARED, TEST, TRAIN, Variable, left_out, of_training

FIT = Work(
    name="kernel",
    variables=(
        of_training("train_mse", f"{SQUARED}, {TRAIN}", summary="measured"),
        Variable("test_mse", f"{SQUARED}, {TEST}", summary="measured", measure=SQUARED_ERROR),
        Variable(
            "misclassification",
            f"error rate, {TEST}",
            summary="measured",
            for_classes=True,
            measure=ERROR_RATE,
        ),
        of_training("squared_norm", NORM, summary="measured", by_default="never"),
        left_out(
            "loo_mse",
            f"leave-one-out {SQUARED}, {TRAIN}",
            summary="measured",
            lazy_task="spectral",
        ),
        of_training(
            "dof",
            "degrees of freedom, the fit's trace over training samples",
            title="degrees of freedom",
            lazy_task="spectral",
        ),
        Variable(
            "prediction",
            "prediction for each test sample",
            by_default="never",
            of_each_sample=True,
            lazy_task="prediction",
        ),
    ),
    metric=Variable("test_{metric}", "{metric}", summary="measured"),
    solvers=(DenseKernelRidge(), IterativeKernelRidge()),
    status="status",
    label="kernel",
    inner=("ridge", "time"),
)
KERNEL = Study(
    name="KernelSweep",
    kind="kernel",
    axes=("kernel", "ridge", "p", "T"),
    on_request=("time", "test"),
    model=kernels.kernel,
    works=(FIT,),
    main=("test_mse", "loo_mse"),
    format_version=1,
)


class KernelSweep(BaseSweep):
    """Kernel ridge regression, α = (K + ridge·I)⁻¹Y, over (kernel, ridge, p, T).

    Every axis takes one value or any iterable.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    kernel : str, Kernel, Activation or iterable
        The kernels, such as ``"gaussian(length=2)"`` or ``"ntk(depth=3)"``. An activation stands
        for its expected kernel: the limit of ``Sweep`` as n grows with γT/n held at ``ridge``.
    ridge : float or iterable
        What is added to the diagonal of K.
    p : int or iterable, optional
        The input dimensions. By default the data's own.
    T : int or iterable, optional
        The numbers of training samples. By default all.
    time : float or iterable, optional
        Adds an axis of training times. Each fit is then that of gradient flow from zero,
        α = (K + ridge·I)⁻¹(1 − exp(−time·(K + ridge·I)/T))Y, which at ``np.inf`` is the ridge fit.
    data_seed : int or iterable, optional
        Adds an axis that draws or splits the data anew.
    weights : str or Weights, default "gaussian"
        The law of W behind an activation's expected kernel.
    variables : str or iterable of str, optional
        The results to compute. By default all that apply, but ``prediction``. Without ``loo_mse``
        and ``dof`` the sweep needs no eigendecomposition, and is several times faster.
    method : {"auto", "dense", "iterative"}, default "auto"
        ``"dense"`` allows only the exact route. ``"auto"`` iterates only where that does not fit.
    iterative : IterativeOptions, optional
        Settings for the iterative route.
    precision : {"double", "single"}, default "double"
        ``"single"`` keeps the iterative route's tiles in float32, so that twice as many fit. A
        ridge that is too small for that is computed in double, as is the whole dense route.
    device : str, optional
        One of PyTorch's devices, such as ``"cuda"``, for the large products and factorisations. It
        needs the extra ``gpu``. By default NumPy is used. The results differ only by rounding,
        unless the device's smaller memory forces the iterative route, of which a run warns.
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

    _study = KERNEL

    def __init__(
        self,
        data: Data,
        kernel: Any,
        ridge: Any,
        p: Any = None,
        T: Any = None,
        *,
        time: Any = None,
        data_seed: Any = None,
        weights: str | Weights = "gaussian",
        variables: str | Iterable[str] | None = None,
        method: str = "auto",
        iterative: IterativeOptions | None = None,
        precision: str = "double",
        device: str | None = None,
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
        metrics: Any = (),
    ) -> None:
        self._spec = specify(
            KERNEL.with_metrics(measures(metrics)),
            data,
            axes={
                "kernel": kernel,
                "ridge": ridge,
                "time": time,
                "p": p,
                "p_over_T": p_over_T,
                "T": T,
                "data_seed": data_seed,
            },
            weights=weights,
            over=over,
            variables=variables,
            method=method,
            iterative=iterative,
            precision=precision,
            device=device,
        )
