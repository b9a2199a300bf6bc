"""Measure a fitted model's predictions for the test set, by our metrics and by a user's.

A ``Measure`` becomes a variable of ``Sweep``, on every route, and of ``KernelSweep``. The training
MSE is none, since every solver has it from its own residual.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import checks
from ..linalg import streams
from ..linalg.arrays import Array, as_array, host, squared_error
from .problem import Targets

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,59}")
# Names, and endings of names, that would pass for one of the package's own variables.
TAKEN_NAMES = re.compile(
    r"(?i)(mse|loss|bias|variance|size)|mse_.*|.*_(empirical|theory|corrected|correction|exact)"
)
# Stores keep so many sums of a metric's losses at these misses: never change either.
_PROBE_SUMS, _MISSES = 32, np.geomspace(1e-6, 1e9, 2**14)


@dataclass(frozen=True)
class Metric:
    """Wrap your own loss for each test sample, whose mean becomes ``test_NAME_empirical``.

    In a ``KernelSweep`` the variable is ``test_NAME``.

    Parameters
    ----------
    name : str
        Letters, digits and underscores.
    function : callable
        ``function(y, prediction)`` gives one number for each sample. Both are in the target's own
        units, of shape (samples,), or (samples, outputs) if there are several. Then it may also
        give one number for each entry, and those are summed over the outputs. Two classes are −1
        and +1, and more are columns of 0 and 1. It is called on a part of the samples at a time.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> mae = rmt.Metric("mae", lambda y, prediction: abs(y - prediction))
    >>> sweep = rmt.Sweep(rmt.datasets.teacher(), "linear", 0.1, 200, p=10, T=400, metrics=mae)
    >>> round(sweep.run(progress=False).test_mae_empirical.mean().item(), 2)
    0.08
    """

    name: str
    function: Callable[[Array, Array], Array]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ValueError(
                f"Metric name={checks.shown(self.name)} cannot be part of a variable's name. Use "
                "up to 60 letters, digits and underscores, starting with a letter."
            )
        if TAKEN_NAMES.fullmatch(self.name):
            raise ValueError(
                f"Metric name={self.name!r} would pass for a built-in variable. Choose another."
            )
        if not callable(self.function):
            raise ValueError(
                f"Metric function={self.function!r} cannot be called. Give a function."
            )


def _losses(own: Metric, y: Array, prediction: Array) -> Array:
    """Return the losses of (rows, d) arrays. The function gets copies, as it may alter them."""
    shape = y.shape if y.shape[1] > 1 else y.shape[:1]
    arguments = (np.array(values, np.float64).reshape(shape) for values in (y, prediction))
    try:
        losses = np.asarray(own.function(*arguments))
    except Exception as error:
        raise ValueError(
            f"Metric {own.name!r} failed on arrays of shape {shape}: {error!r}"
        ) from error
    if losses.shape not in (shape, shape[:1]) or losses.dtype.kind not in "biuf":
        raise ValueError(
            f"Metric {own.name!r} turned arrays of shape {shape} into {losses.dtype} of shape "
            f"{losses.shape}. It must return one real number for each sample, and not their mean."
        )
    return losses.astype(np.float64, copy=False)


def _own_totals(own: Metric, predictions: Array, Y: Array, targets: Targets) -> Array:
    predictions, Y = host(predictions), host(Y)  # for a function of NumPy's arrays
    y = np.round(Y + targets.offset) if targets.classes else Y + targets.offset
    models = (predictions[:, model] + targets.offset for model in range(predictions.shape[1]))
    return np.array([_losses(own, y, prediction).sum() for prediction in models])


@dataclass(frozen=True, kw_only=True)
class Measure:
    """A measure is a loss, averaged over the test samples.

    ``total(predictions, Y, targets)`` takes the (rows, models, d) predictions of several models for
    some samples, with those samples' (rows, d) targets. It gives each model's summed loss.
    """

    name: str
    total: Callable[[Array, Array, Targets], Array]
    own: Metric | None = None

    def probe(self, outputs: int, classes: bool) -> list[float]:
        """Return values that identify a user's function, on targets like the data's."""
        assert self.own is not None
        draws = streams.draw(0, (streams.Stream.PROBES, 5), slice(0, len(_MISSES)), 2 * outputs)
        sizes, signs = np.hsplit(draws, 2)
        misses = np.sign(signs) * _MISSES[:, None]
        y = misses * np.exp(2 * sizes)
        y[::2] = np.abs(y[::2]) + np.abs(misses[::2])  # for a loss that needs positive values
        if classes:
            y = np.sign(sizes) if outputs == 1 else np.eye(outputs)[sizes.argmax(axis=1)]
        with np.errstate(all="ignore"):
            losses = _losses(self.own, y, y + misses).reshape(_PROBE_SUMS, -1)
            is_finite = np.isfinite(losses)
            return [*losses.sum(axis=1, where=is_finite).tolist(), float(is_finite.sum())]


def _squared_error(predictions: Array, Y: Array, targets: Targets) -> Array:
    return squared_error(predictions, Y)


def _wrong_classes(predictions: Array, Y: Array, targets: Targets) -> Array:
    wrong: Array = targets.decide(predictions) != targets.decide(Y)[:, None]
    return as_array(wrong.sum(axis=0)).astype(float)


def _absolute_error(y: Array, prediction: Array) -> Array:
    return np.asarray(np.abs(y - prediction))


SQUARED_ERROR = Measure(name="test_mse", total=_squared_error)
ERROR_RATE = Measure(name="misclassification", total=_wrong_classes)
_NAMED = {"mae": Metric("mae", _absolute_error)}  # for scenario files, which hold no functions


def _absolute_errors(predictions: Array, Y: Array, targets: Targets) -> Array:
    return as_array(np.abs(predictions - Y[:, None]).sum(axis=(0, 2)))


def _totals_of(metric: Metric) -> Callable[[Array, Array, Targets], Array]:
    """Our own metric takes all models at once, and so stays on any device."""
    return _absolute_errors if metric is _NAMED["mae"] else partial(_own_totals, metric)


def measures(given: object) -> tuple[Measure, ...]:
    """Return a measure for each of the user's ``metrics``."""
    if given is None:
        return ()
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    found: dict[str, Metric] = {}
    for one in several:
        one = _NAMED[checks.choice("metrics", one, _NAMED)] if isinstance(one, str) else one
        if not isinstance(one, Metric):
            raise ValueError(
                f"metrics has {checks.shown(one)}, which is not an rmt.Metric. Write "
                "rmt.Metric('mae', lambda y, prediction: abs(y - prediction))."
            )
        if found.setdefault(one.name.lower(), one) != one:
            raise ValueError(f"metrics has two different ones named {one.name!r}. Rename one.")
    return tuple(
        Measure(name=f"test_{one.name}", total=_totals_of(one), own=one) for one in found.values()
    )
