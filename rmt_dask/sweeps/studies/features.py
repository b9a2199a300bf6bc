"""Random features: the theory and the simulation of a network with one hidden layer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ... import checks
from ...cautions import DOUBTFUL_CORRECTION, DOUBTFUL_DISPERSION
from ...datasets.data import Data
from ...linalg.krylov.lanczos import IterativeOptions
from ...models.features import feature_map
from ...models.losses import LOSSES, Loss
from ...models.metrics import ERROR_RATE, SQUARED_ERROR, measures
from ...solvers.blockwise.sketch import SketchTheory
from ...solvers.blockwise.smooth_loss import TallSmoothLoss, WideSmoothLoss
from ...solvers.blockwise.tall import TallSimulation
from ...solvers.blockwise.wide import WideSimulation
from ...solvers.constant import DenseConstant, StreamedConstant
from ...solvers.dense.margins import MarginSimulation, MarginTheory
from ...solvers.dense.simulation import DenseSimulation
from ...solvers.dense.theory import DenseTheory
from ...solvers.iterative.routes import (
    IterativeSimulation,
    IterativeTheory,
)
from .. import trust
from ..accuracy import DEFAULT_MAX_SEEDS
from ..answers import Answer
from ..arguments import specify
from ..base import BaseSweep
from ..specification import Specification
from ..study import Study, Work
from ..variables import NORM, SQUARED, TEST, TRAIN, Variable

THEORY = Work(
    name="theory",
    variables=(
        Variable(
            "train_mse_theory",
            f"predicted {SQUARED}, {TRAIN} and over W",
            quantity="train_mse",
            summary="predicted",
        ),
        Variable(
            "test_mse_theory",
            f"predicted {SQUARED}, {TEST} and over W",
            quantity="test_mse",
            summary="predicted",
        ),
        Variable(
            "test_bias_theory",
            f"{SQUARED} and noise included, of the mean over W, {TEST}",
            title="bias, for fixed data",
            quantity="bias",
            summary="mean",
        ),
        Variable(
            "test_variance_theory",
            f"variance of the prediction over W, summed over outputs, {TEST}",
            title="variance over the weights",
            quantity="variance",
            summary="mean",
        ),
        Variable(
            "test_mse_theory_stderr",
            "standard error of test_mse_theory over the probes or the sketch",
            quantity="stderr",
            accuracy_of="test_mse_theory",
        ),
        Variable(
            "squared_norm_theory",
            f"predicted {NORM}, averaged over W",
            quantity="squared_norm",
            summary="predicted",
            by_default="never",
            is_judged=False,
            lazy_task="fixed-point",
        ),
        Variable(
            "delta",
            "fixed point δ = tr(ΦQ̄)/T, of the mean over W",
            title="fixed point δ",
            is_judged=False,
            lazy_task="fixed-point",
        ),
        Variable(
            "effective_ridge",
            "kernel ridge κ of the mean network over W",
            title="effective ridge κ",
            quantity="kappa",
            summary="mean",
            is_judged=False,
            lazy_task="fixed-point",
        ),
        Variable(
            "dof",
            "degrees of freedom tr Φ(Φ + κ)⁻¹ of the mean over W",
            title="degrees of freedom",
            is_judged=False,
            lazy_task="fixed-point",
        ),
        Variable(
            "loo_mse_theory",
            f"predicted leave-one-out {SQUARED}, {TRAIN} and over W",
            quantity="loo_mse",
            summary="predicted",
            leaves_out=True,
            lazy_task="leave-one-out",
        ),
        Variable(
            "misclassification_theory",
            f"predicted error rate, {TEST} and over W",
            quantity="misclassification",
            summary="predicted",
            for_classes=True,
            lazy_task="misclassification",
        ),
        Variable(
            "dispersion",
            "standard deviation of fᵀ(Φ + κ)⁻¹f / n over fresh feature columns f",
            summary="worst",
            by_default="along",
            limit=DOUBTFUL_DISPERSION,
        ),
        Variable(
            "test_mse_correction",
            "correction for finite size, to add to test_mse_theory",
            quantity="correction",
            by_default="along",
            limit=DOUBTFUL_CORRECTION,
            share_of="test_mse_theory",
        ),
        Variable(
            "test_bias_correction",
            "the part of test_mse_correction to add to test_bias_theory",
            quantity="bias_correction",
            by_default="along",
        ),
        Variable(
            "loo_mse_correction",
            "correction for finite size, to add to loo_mse_theory",
            quantity="loo_correction",
            by_default="never",
            limit=DOUBTFUL_CORRECTION,
            share_of="loo_mse_theory",
            leaves_out=True,
            lazy_task="leave-one-out",
        ),
        Variable(
            "loo_bias_theory",
            "leave-one-out MSE of the mean over W",
            quantity="loo_bias",
            by_default="never",
            leaves_out=True,
            lazy_task="leave-one-out",
        ),
        Variable(
            "loo_misclassification_theory",
            f"predicted leave-one-out error rate, {TRAIN} and over W",
            quantity="loo_misclassification",
            by_default="never",
            leaves_out=True,
            for_classes=True,
            lazy_task="leave-one-out",
        ),
        Variable(
            "train_mse_paired",
            "train_mse_theory with separate fixed points for cosines and for sines",
            by_default="never",
            lazy_task="paired",
        ),
        Variable(
            "test_mse_paired",
            "test_mse_theory with separate fixed points for cosines and for sines",
            by_default="never",
            lazy_task="paired",
        ),
    ),
    solvers=(DenseTheory(), IterativeTheory(), SketchTheory()),
    status="theory_status",
    label="sigma",
    inner=("gamma", "n"),
    loss="squared",
)
SIMULATION = Work(
    name="simulation",
    variables=(
        Variable(
            "train_mse_empirical",
            f"one network's {SQUARED}, {TRAIN}",
            quantity="train_mse",
            summary="measured",
        ),
        Variable(
            "test_mse_empirical",
            f"one network's {SQUARED}, {TEST}",
            quantity="test_mse",
            summary="measured",
            measure=SQUARED_ERROR,
        ),
        Variable(
            "misclassification_empirical",
            f"one network's error rate, {TEST}",
            quantity="misclassification",
            summary="measured",
            for_classes=True,
            measure=ERROR_RATE,
        ),
        Variable(
            "squared_norm_empirical",
            f"one network's {NORM}",
            quantity="squared_norm",
            summary="measured",
            by_default="never",
        ),
    ),
    metric=Variable("test_{metric}_empirical", "one network's {metric}", summary="measured"),
    solvers=(DenseSimulation(), TallSimulation(), WideSimulation(), IterativeSimulation()),
    status="empirical_status",
    label="sigma",
    inner=("gamma", "n"),
    is_seeded=True,
    loss="squared",
)
CONSTANT = Work(
    name="constant",
    variables=(
        Variable(
            "test_mse_constant", f"the training mean's {SQUARED}, {TEST}", quantity="test_mse"
        ),
    ),
    solvers=(DenseConstant(), StreamedConstant()),
    loss="squared",
)

_LOSS = "{loss} loss, summed over outputs"
THEORY_OF_A_LOSS = replace(
    THEORY,
    variables=(
        Variable(
            "train_loss_theory",
            f"predicted {_LOSS}, {TRAIN} and over W",
            quantity="train_loss",
            summary="predicted",
        ),
        Variable(
            "test_loss_theory",
            f"predicted {_LOSS}, {TEST} and over W",
            quantity="test_loss",
            summary="predicted",
        ),
        *THEORY.in_one_task(["misclassification_theory", "dispersion"]),
    ),
    solvers=(MarginTheory(),),
    loss="other",
    last_resort="theory=False",
)
SIMULATION_OF_A_LOSS = replace(
    SIMULATION,
    variables=(
        Variable(
            "train_loss_empirical",
            f"one network's {_LOSS}, {TRAIN}",
            quantity="train_loss",
            summary="measured",
        ),
        Variable(
            "test_loss_empirical",
            f"one network's {_LOSS}, {TEST}",
            quantity="test_loss",
            summary="measured",
        ),
        *SIMULATION.in_one_task(["misclassification_empirical", "squared_norm_empirical"]),
    ),
    solvers=(MarginSimulation(), TallSmoothLoss(), WideSmoothLoss()),
    loss="other",
)
_JUDGED_BY = "test_mse_theory", "test_variance_theory", "dispersion", "delta"
_IF_THERE = "test_mse_correction", "test_mse_theory_stderr"  # of exact cells, and of estimates
TEST_MSE = Answer(
    name="test_mse",
    meaning=f"{SQUARED}, {TEST}",
    by_theory=trust.corrected_mse,
    needs=_JUDGED_BY,
    takes=_IF_THERE,
    loss="squared",
)
MISCLASSIFICATION = Answer(
    name="misclassification",
    meaning=f"error rate, {TEST}",
    by_theory=trust.error_rate,
    needs=("misclassification_theory", "dof", *_JUDGED_BY),
    takes=_IF_THERE,
    for_classes=True,
    loss="squared",
)
_ANSWERS_OF_A_LOSS = (
    Answer(
        name="test_loss",
        meaning=f"{_LOSS}, {TEST}",
        by_theory=trust.other_loss,
        needs=("test_loss_theory", "dispersion"),
        loss="other",
    ),
    replace(
        MISCLASSIFICATION,
        by_theory=trust.error_rate_of_a_loss,
        needs=("misclassification_theory", "dispersion"),
        takes=(),
        loss="other",
    ),
)
FEATURES = Study(
    name="Sweep",
    kind="features",
    axes=("sigma", "gamma", "n", "p", "T", "seed"),
    model=feature_map,
    works=(THEORY, SIMULATION, CONSTANT, THEORY_OF_A_LOSS, SIMULATION_OF_A_LOSS),
    answers=(TEST_MSE, MISCLASSIFICATION, *_ANSWERS_OF_A_LOSS),
    main=(
        "test_mse",
        "test_loss",
        "test_mse_theory",
        "test_mse_empirical",
        "test_loss_theory",
        "test_loss_empirical",
        "loo_mse_theory",
    ),
    format_version=1,
)


class Sweep(BaseSweep):
    """Theory and simulation of ridge regression on σ(XWᵀ), over (sigma, gamma, n, p, T, seed).

    The fit is β = (FᵀF/T + γI)⁻¹FᵀY/T with F = σ(XWᵀ). Every axis takes one value or any iterable.
    ``test_mse`` is each cell's best answer: the corrected theory where that is trusted, and else
    the mean of the seeds.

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
        accuracy: float | None = None,
        max_seeds: int = DEFAULT_MAX_SEEDS,
    ) -> None:
        loss = checks.choice("loss", loss, ["squared", *LOSSES])
        self._spec = specify(
            _study_of(loss).with_metrics(measures(metrics)),
            data,
            axes={
                "sigma": sigma,
                "gamma": gamma,
                "ridge": ridge,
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
