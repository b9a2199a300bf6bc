"""The declaration of ``Sweep``: its variables and its answers, for each loss."""

from dataclasses import replace

from ...cautions import DOUBTFUL_CORRECTION, DOUBTFUL_DISPERSION
from ...models.features import feature_map
from ...models.metrics import ERROR_RATE, SQUARED_ERROR
from ...solvers.blockwise.sketch import SketchTheory
from ...solvers.blockwise.smooth_loss import TallSmoothLoss, WideSmoothLoss
from ...solvers.blockwise.tall import TallSimulation
from ...solvers.blockwise.wide import WideSimulation
from ...solvers.constant import DenseConstant, StreamedConstant
from ...solvers.dense.margins import MarginSimulation, MarginTheory
from ...solvers.dense.simulation import DenseSimulation
from ...solvers.dense.theory import DenseTheory
from ...solvers.iterative.routes import IterativeSimulation, IterativeTheory
from .. import trust
from ..answers import Answer
from ..study import Study, Work
from ..variables import NORM, SQUARED, TEST, TRAIN, Variable, left_out, of_training

THEORY = Work(
    name="theory",
    variables=(
        of_training(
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
        of_training(
            "squared_norm_theory",
            f"predicted {NORM}, averaged over W",
            quantity="squared_norm",
            summary="predicted",
            by_default="never",
            is_judged=False,
            lazy_task="fixed-point",
        ),
        of_training(
            "delta",
            "fixed point δ = tr(ΦQ̄)/T, of the mean over W",
            title="fixed point δ",
            is_judged=False,
            in_time="stand-in",
            lazy_task="fixed-point",
        ),
        of_training(
            "effective_ridge",
            "kernel ridge κ of the mean network over W",
            title="effective ridge κ",
            quantity="kappa",
            summary="mean",
            is_judged=False,
            in_time="stand-in",
            lazy_task="fixed-point",
        ),
        of_training(
            "dof",
            "degrees of freedom tr Φ(Φ + κ)⁻¹ of the mean over W",
            title="degrees of freedom",
            is_judged=False,
            in_time="stand-in",
            lazy_task="fixed-point",
        ),
        left_out(
            "loo_mse_theory",
            f"predicted leave-one-out {SQUARED}, {TRAIN} and over W",
            quantity="loo_mse",
            summary="predicted",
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
        of_training(
            "dispersion",
            "standard deviation of fᵀ(Φ + κ)⁻¹f / n over fresh feature columns f",
            summary="worst",
            by_default="along",
            limit=DOUBTFUL_DISPERSION,
            in_time="stand-in",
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
        left_out(
            "loo_mse_correction",
            "correction for finite size, to add to loo_mse_theory",
            quantity="loo_correction",
            by_default="never",
            limit=DOUBTFUL_CORRECTION,
            share_of="loo_mse_theory",
            lazy_task="leave-one-out",
        ),
        left_out(
            "loo_bias_theory",
            "leave-one-out MSE of the mean over W",
            quantity="loo_bias",
            by_default="never",
            lazy_task="leave-one-out",
        ),
        left_out(
            "loo_misclassification_theory",
            f"predicted leave-one-out error rate, {TRAIN} and over W",
            quantity="loo_misclassification",
            by_default="never",
            for_classes=True,
            lazy_task="leave-one-out",
        ),
        of_training(
            "train_mse_paired",
            "train_mse_theory with separate fixed points for cosines and for sines",
            by_default="never",
            in_time="absent",
            lazy_task="paired",
        ),
        Variable(
            "test_mse_paired",
            "test_mse_theory with separate fixed points for cosines and for sines",
            by_default="never",
            in_time="absent",
            lazy_task="paired",
        ),
        Variable(
            "prediction_mean_theory",
            "mean over W of the prediction for each test sample",
            quantity="prediction_mean",
            by_default="never",
            of_each_sample=True,
            lazy_task="prediction",
        ),
        Variable(
            "prediction_variance_theory",
            "variance over W of the prediction for each test sample",
            quantity="prediction_variance",
            by_default="never",
            of_each_sample=True,
            lazy_task="prediction",
        ),
    ),
    solvers=(DenseTheory(), IterativeTheory(), SketchTheory()),
    status="theory_status",
    label="sigma",
    inner=("gamma", "time", "n"),
    loss="squared",
)
SIMULATION = Work(
    name="simulation",
    variables=(
        of_training(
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
        of_training(
            "squared_norm_empirical",
            f"one network's {NORM}",
            quantity="squared_norm",
            summary="measured",
            by_default="never",
        ),
        Variable(
            "prediction_empirical",
            "one network's prediction for each test sample",
            quantity="prediction",
            by_default="never",
            of_each_sample=True,
        ),
    ),
    metric=Variable("test_{metric}_empirical", "one network's {metric}", summary="measured"),
    solvers=(DenseSimulation(), TallSimulation(), WideSimulation(), IterativeSimulation()),
    status="empirical_status",
    label="sigma",
    inner=("gamma", "time", "n"),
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
        of_training(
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
        of_training(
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
    on_request=("time", "test"),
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
