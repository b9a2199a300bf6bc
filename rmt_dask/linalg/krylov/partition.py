"""Tall matrices that are split by rows, and what an algorithm may ask of those who hold them.

No process holds such a matrix whole. An algorithm says what to do with each panel of rows, and
sees only the small results that it fetches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import routines
from ..arrays import Array

Shared: TypeAlias = (
    Any  # stands for a small value that the workers have, and that any task may take
)


@dataclass(frozen=True)
class Split:
    """One value for each panel of rows. Usually it stands for those rows of a matrix."""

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
        """The function's result for every panel."""

    def total(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        merge: Callable[..., Any] = summed,
    ) -> Shared:
        """The results for all panels, merged several at a time in a fixed order."""

    def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        """The function's result on small arguments."""

    def fetch(self, *values: Shared) -> list[Any]:
        """Wait for these, and bring them here."""

    def reserve(self, entries: int) -> None:
        """Keep room, on all the workers together, for a basis of so many entries."""


def _inner(A: Array, B: Array) -> Array:
    return routines.inner(A.T, B.T)


def inner(workers: Workers, A: Split, B: Split) -> Shared:
    """AᵀB."""
    return workers.total("overlaps", _inner, A, B)


def _minus(B: Array, A: Array, weights: Array) -> Array:
    rest: Array = B - A @ weights
    return rest


def minus(workers: Workers, B: Split, A: Split, weights: Shared) -> Split:
    """B − A·weights."""
    return workers.each("subtract", _minus, B, A, weights)


def _side_by_side(*matrices: Array) -> Array:
    return np.hstack(matrices)


def side_by_side(workers: Workers, *matrices: Split) -> Split:
    """The columns of all the matrices in one."""
    return workers.each("join-columns", _side_by_side, *matrices)


def _triangle(*rows: Array) -> Array:
    return np.asarray(routines.qr(np.concatenate(rows), mode="r"))


def triangle(workers: Workers, A: Split) -> Shared:
    """R of A = QR, from the panels' own R. Unlike AᵀA, it keeps A's small singular values."""
    return workers.total("factor", _triangle, A, merge=_triangle)
