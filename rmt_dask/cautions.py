"""Warnings about the numbers, which a task on a worker can redirect to its client."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

# The theory is in doubt above either. tests/benchmarks/doubt.py measures what that finds.
DOUBTFUL_DISPERSION = 0.4
DOUBTFUL_CORRECTION = 0.025  # as a share of the MSE
# Packages whose frames lie between a user's line and our warnings: ours, and those that call us.
_LIBRARIES = {"rmt_dask", "contextlib", "functools", "sklearn", "joblib", "dask", "xarray"}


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


_doubts_are_heard = ContextVar("doubts_are_heard", default=True)


@contextmanager
def passing_over_doubts() -> Iterator[None]:
    """Let runs keep quiet about their cells in doubt, for a caller that leaves those cells out."""
    token = _doubts_are_heard.set(False)
    try:
        yield
    finally:
        _doubts_are_heard.reset(token)


def warn_of_doubt(message: str) -> None:
    """Give a ``TheoryWarning`` about cells in doubt, unless the caller passes over those."""
    if _doubts_are_heard.get():
        caution(message)
