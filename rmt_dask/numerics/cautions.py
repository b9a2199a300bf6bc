"""Warnings about the numbers, which a task on a worker can redirect to its client."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar

# Below this the theory has stayed within a few percent of simulation. From 0.5 it can be far off.
DOUBTFUL_DISPERSION = 0.4


class TheoryWarning(UserWarning):
    """The theory's assumptions do not hold, or its inputs are less accurate than intended."""


redirect: ContextVar[Callable[[str, type[Warning]], None] | None] = ContextVar(
    "redirect", default=None
)


def caution(message: str) -> None:
    (redirect.get() or warnings.warn)(message, TheoryWarning)
