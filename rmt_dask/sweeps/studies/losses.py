"""The families of a ``Sweep`` whose loss is not the squared error."""

from collections.abc import Sequence
from dataclasses import replace

from ...models.losses import LOGISTIC, Loss
from ...models.metrics import Measure
from ...solvers.blockwise.logistic import TallLogistic, WideLogistic
from ...solvers.dense.margins import MarginSimulation, MarginTheory
from .. import families
from ..families import TEST, TRAIN, Family, Variable
from ..specification import Specification


def _losses(loss: Loss, suffix: str, whose: str, over: str = "") -> tuple[Variable, ...]:
    return tuple(
        Variable(
            name=f"{side}_loss{suffix}",
            quantity=f"{side}_loss",
            long_name=f"{whose} {loss.name} loss, summed over outputs, {mean}{over}",
        )
        for side, mean in (("train", TRAIN), ("test", TEST))
    )


def theory(loss: Loss) -> Family:
    shared = families.THEORY.only(["misclassification_theory", "dispersion"]).variables
    variables = *_losses(loss, "_theory", "predicted", " and over W"), *shared
    return replace(
        families.THEORY,
        variables=tuple(replace(v, bundle="errors") for v in variables),
        solvers=(MarginTheory(),),
        last_resort="theory=False",
    )


def simulation(loss: Loss, measures: Sequence[Measure]) -> Family:
    plain = families.simulation(measures)
    shared = (v for v in plain.variables if v.quantity not in ("train_mse", "test_mse"))
    is_logistic = loss.name == LOGISTIC.name
    return replace(
        plain,
        variables=(*_losses(loss, "_empirical", "one network's"), *shared),
        solvers=(MarginSimulation(), *[TallLogistic(), WideLogistic()] * is_logistic),
        last_resort=None if is_logistic else "loss='logistic', which also runs in blocks",
    )


def check(spec: Specification) -> None:
    """Refuse what these losses cannot do."""
    said, classes = f"loss={spec.loss and spec.loss.name!r}", spec.recipe.source.classes
    if classes is None:
        raise ValueError(f"{said} is for classes, and these data are a regression. Give classes.")
    if len(classes) > 2 and any(family.name == families.THEORY.name for family in spec.families):
        raise ValueError(
            f"The theory of {said} is for two classes, and these data have {len(classes)}. Keep "
            "two, or add theory=False to simulate each class against the rest."
        )
    ridge = "gamma" if "gamma" in spec.axes else "ridge"
    if spec.axes[ridge][0] == 0:
        raise ValueError(f"{said} has no single best fit at {ridge}=0. Give a {ridge} above 0.")
    if spec.precision != "double":
        raise ValueError(f"precision={spec.precision!r} is for the squared loss, not {said}.")
    if spec.method not in ("auto", "dense"):
        raise ValueError(
            f"method={spec.method!r} is for the squared loss, not {said}. Leave it out."
        )
