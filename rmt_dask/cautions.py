"""Warnings about the numbers, which a task on a worker can redirect to its client."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

# The theory is in doubt above either. tests/benchmarks/doubt.py measures what that finds.
DOUBTFUL_DISPERSION = 0.4
DOUBTFUL_CORRECTION = 0.025  # as a share of the MSE
# A reservoir's neurons are too far from independent above either: tests/benchmarks/reservoir.py.
DOUBTFUL_GAIN, DOUBTFUL_SHIFT = 0.6, 0.15
# A population is in doubt above this dispersion. tests/benchmarks/population.py measures it.
DOUBTFUL_POPULATION = 0.2
# A forecast is in doubt above any of these. Without a ridge, the first is reached at n = 2T/3.
DOUBTFUL_AMPLIFICATION, DOUBTFUL_MISMATCH, DOUBTFUL_STDERR = 3, 0.2, 0.3
# Packages whose frames lie between a user's line and our warnings: ours, and those that call us.
_LIBRARIES = {"rmt_dask", "contextlib", "functools", "sklearn", "joblib", "dask", "xarray"}


def in_doubt(
    dispersion: Any,
    mse: Any = np.nan,
    correction: Any = np.nan,
    gain: Any = np.nan,
    shift: Any = np.nan,
) -> Any:
    """For NumPy or labelled arrays. A missing value, NaN, is no reason for doubt."""
    too_large = (abs(correction) > DOUBTFUL_CORRECTION * mse) | np.isinf(correction)
    feeds_back = (gain > DOUBTFUL_GAIN) | (abs(shift) > DOUBTFUL_SHIFT)
    return (dispersion > DOUBTFUL_DISPERSION) | too_large | feeds_back


def forecast_in_doubt(amplification: Any, mismatch: Any, stderr: Any) -> Any:
    """Near the peak, where the pilot contradicts it, or where few samples decide its MSE."""
    is_contradicted = abs(mismatch) > DOUBTFUL_MISMATCH
    return (amplification > DOUBTFUL_AMPLIFICATION) | is_contradicted | (stderr > DOUBTFUL_STDERR)


class TheoryWarning(UserWarning):
    """The theory's assumptions do not hold, or its inputs are less accurate than intended."""


redirect: ContextVar[Callable[[str, type[Warning]], None] | None] = ContextVar(
    "redirect", default=None
)


@contextmanager
def redirected(send: Callable[[str, type[Warning]], None]) -> Iterator[None]:
    """Give the warnings of this context to ``send``."""
    token = redirect.set(send)
    try:
        yield
    finally:
        redirect.reset(token)


def at_the_users_line() -> Callable[[str, type[Warning]], None]:
    """Return a function that warns at the user's present line, even later or on another thread."""
    if send := redirect.get():
        return send
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return partial(
        warnings.warn_explicit,
        filename=frame.f_code.co_filename,
        lineno=frame.f_lineno,
        module=frame.f_globals.get("__name__", "<string>"),
        registry=frame.f_globals.setdefault("__warningregistry__", {}),
    )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the user's own line, however deep it arises."""
    at_the_users_line()(message, category)


def caution(message: str) -> None:
    """Give a ``TheoryWarning``."""
    warn(message, TheoryWarning)
