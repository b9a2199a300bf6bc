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


class DoubtWarning(TheoryWarning):
    """Some cells are in doubt. Code that passes over such cells by itself can silence just this."""


class HolesWarning(UserWarning):
    """A store has missing cells that a run did not ask for."""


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
