"""Work with tall matrices that are split by rows among the workers.

No process holds such a matrix whole. An algorithm says what to do with each panel of rows, and
sees only the small results that it fetches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import routines
from ..arrays import Array

# This stands for a small value that the workers have, and that any task may take.
Shared: TypeAlias = Any


@dataclass(frozen=True)
class Split:
    """A split has one value for each panel of rows, which is usually those rows of a matrix."""

    panels: Sequence[Any]


Product = Callable[[Split], Split]


def summed(*terms: Array) -> Array:
    return sum(terms[1:], start=terms[0])


class Workers(Protocol):
    """Each call starts its work, whose result stays for as long as it is referred to.

    ``name`` shows on the dashboard. A function gets its own panel of each ``Split`` among the
    arguments, and the value of each ``Shared``. Its exception is raised by ``fetch``.
    """

    def each(self, name: str, function: Callable[..., Any], *arguments: Any) -> Split:
        """Return the function's result for every panel."""

    def total(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        merge: Callable[..., Any] = summed,
    ) -> Shared:
        """Return the results for all panels, merged several at a time in a fixed order."""

    def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        """Return the function's result on small arguments."""

    def fetch(self, *values: Shared) -> list[Any]:
        """Wait for the values, and bring them to this process."""

    def reserve(self, entries: int) -> None:
        """Keep room, on all the workers together, for a basis of so many entries."""


def _inner(A: Array, B: Array) -> Array:
    return routines.inner(A.T, B.T)


def inner(workers: Workers, A: Split, B: Split) -> Shared:
    """Return AᵀB."""
    return workers.total("overlaps", _inner, A, B)


def _minus(B: Array, A: Array, weights: Array) -> Array:
    rest: Array = B - A @ weights
    return rest


def minus(workers: Workers, B: Split, A: Split, weights: Shared) -> Split:
    """Return B − A·weights."""
    return workers.each("subtract", _minus, B, A, weights)


def _side_by_side(*matrices: Array) -> Array:
    return np.hstack(matrices)


def side_by_side(workers: Workers, *matrices: Split) -> Split:
    """Return the columns of all the matrices in one."""
    return workers.each("join-columns", _side_by_side, *matrices)


def _triangle(*rows: Array) -> Array:
    return np.asarray(routines.qr(np.concatenate(rows), mode="r"))


def triangle(workers: Workers, A: Split) -> Shared:
    """Return R of A = QR, from the panels' own R. Unlike AᵀA, R keeps small singular values."""
    return workers.total("factor", _triangle, A, merge=_triangle)
