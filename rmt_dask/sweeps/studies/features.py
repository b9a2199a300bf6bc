"""Random features: the theory and the simulation of a network with one hidden layer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ... import checks
from ...datasets.data import Data
from ...linalg.krylov.lanczos import IterativeOptions
from ...models.losses import LOSSES, Loss
from ...models.metrics import measures
from ...models.own_weights import Weights
from ..accuracy import DEFAULT_MAX_SEEDS
from ..arguments import specify
from ..base import BaseSweep
from ..specification import Specification
from ..study import Study
from .feature_study import FEATURES


class Sweep(BaseSweep):
    """Theory and simulation of ridge regression on σ(XWᵀ), over (sigma, gamma, n, p, T, seed).

    The fit is β = (FᵀF/T + γI)⁻¹FᵀY/T with F = σ(XWᵀ). Every axis takes one value or any iterable.
    ``test_mse`` is each cell's best answer: the corrected theory where that is trusted, and else
    the mean of the seeds.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    sigma : str, Activation, Kernel or iterable
        The activations σ, such as ``"relu"`` or ``"tanh(scale=2)"``.
        A kernel stands for Gaussian features with that Φ, and needs ``seed=()``.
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
    time : float or iterable, optional
        Adds an axis of training times. Each fit is then that of gradient flow from β = 0 on
        ‖Fβ − Y‖²/2T + γ‖β‖²/2, as after time/η steps of a small size η. ``np.inf`` gives the ridge
        fit.
    data_seed : int or iterable, optional
        Adds an axis that draws or splits the data anew.
    weights : str or Weights, default "gaussian"
        The law of the entries of W.
    theory : bool, default True
        False gives the simulation alone.
    variables : str or iterable of str, optional
        The results to compute. By default the usual ones. ``prediction_mean_theory``,
        ``prediction_variance_theory`` and ``prediction_empirical`` have a value for each test
        ``sample`` and ``output``, in the order and the units of ``data.load()``.
    method : {"auto", "dense", "iterative", "sketch"}, default "auto"
        ``"dense"`` allows only exact routes. ``"auto"`` iterates only where none of those fits.
        ``"sketch"`` estimates the theory from one wide network, for T far above n, and simulates
        as ``"auto"`` does.
    iterative : IterativeOptions, optional
        Settings for the iterative route. Its ``seed`` also draws the sketch.
    precision : {"double", "single"}, default "double"
        ``"single"`` rounds the same networks' features, and the iterative route's tiles, to
        float32, which is up to twice as fast. A cell that needs double is computed in double.
    device : str, optional
        One of PyTorch's devices, such as ``"cuda"``, for the large products and factorisations. It
        needs the extra ``gpu``. By default NumPy is used. The results differ only by rounding,
        unless the device's smaller memory forces the iterative route, of which a run warns.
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
    accuracy : float, optional
        Simulate further seeds, in just the cells that need them, until ``test_mse_uncertainty`` is
        at most this share of ``test_mse``. They are not on the ``seed`` axis.
    max_seeds : int, default 200
        The most networks behind one cell's answer, with an ``accuracy``.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.Sweep(rmt.datasets.digits(), sigma="relu", gamma=0.01, n=256, T=512, seed=())
    >>> round(sweep.run(progress=False).test_mse.item(), 2)
    0.19
    """

    _study = FEATURES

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
        time: Any = None,
        data_seed: Any = None,
        weights: str | Weights = "gaussian",
        theory: bool = True,
        variables: str | Iterable[str] | None = None,
        method: str = "auto",
        iterative: IterativeOptions | None = None,
        precision: str = "double",
        device: str | None = None,
        sketch_width: int | None = None,
        ridge: Any = None,
        n_over_T: Any = None,
        p_over_T: Any = None,
        over: Mapping[str, Any] | None = None,
        metrics: Any = (),
        loss: str = "squared",
        accuracy: float | None = None,
        max_seeds: int = DEFAULT_MAX_SEEDS,
    ) -> None:
        loss = checks.choice("loss", loss, ["squared", *LOSSES])
        if time is not None and loss != "squared":
            raise ValueError(f"time is for the squared loss, not {loss=}. Leave one out.")
        self._spec = specify(
            _study_of(loss).with_metrics(measures(metrics)),
            data,
            axes={
                "sigma": sigma,
                "gamma": gamma,
                "ridge": ridge,
                "time": time,
                "n": n,
                "n_over_T": n_over_T,
                "p": p,
                "p_over_T": p_over_T,
                "T": T,
                "seed": seed,
                "data_seed": data_seed,
            },
            constants={} if loss == "squared" else {"loss": loss},
            weights=weights,
            theory=theory,
            over=over,
            variables=variables,
            method=method,
            iterative=iterative,
            precision=precision,
            device=device,
            sketch_width=sketch_width,
            accuracy=accuracy,
            max_seeds=max_seeds,
        )
        if loss != "squared":
            _check(LOSSES[loss], self._spec)


def _study_of(loss: str) -> Study:
    """Return the study of one loss. Only a smooth one can be fitted in blocks."""
    study = FEATURES.for_loss(loss)
    if loss == "squared" or LOSSES[loss].is_smooth:
        return study
    cure = "loss='logistic', which also runs in blocks"
    works = [
        replace(work, solvers=work.solvers[:1], last_resort=cure) if work.is_seeded else work
        for work in study.works
    ]
    return replace(study, works=tuple(works))


def _check(loss: Loss, spec: Specification) -> None:
    """Refuse what a loss other than the squared one cannot do."""
    said, classes = f"loss={loss.name!r}", spec.data_spec.source.classes
    if classes is None:
        raise ValueError(f"{said} is for classes, and these data are a regression. Give classes.")
    if len(classes) > 2 and any(work.is_theory for work in spec.works):
        raise ValueError(
            f"The theory of {said} is for two classes, and these data have {len(classes)}. Keep "
            "two, or add theory=False to simulate each class against the rest."
        )
    ridge = "gamma" if "gamma" in spec.axes else "ridge"
    if spec.axes[ridge][0] == 0:
        raise ValueError(f"{said} has no single best fit at {ridge}=0. Give a {ridge} above 0.")
    if spec.precision != "double":
        raise ValueError(f"precision={spec.precision!r} is for the squared loss, not {said}.")
