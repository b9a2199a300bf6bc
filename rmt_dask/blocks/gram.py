"""Summaries of a matrix that is long in one direction: its Gram matrix, or that matrix's root."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.problem import Array


def _gram(blocks: Iterable[Array]) -> Array:
    blocks = iter(blocks)
    block = next(blocks)
    total: Array = block.T @ block
    del block
    for block in blocks:
        total += block.T @ block
        del block  # or it would live on while the next is made
    return total


def _root(blocks: Iterable[Array]) -> Array:
    R: Any = None
    for block in blocks:
        R = np.linalg.qr(block if R is None else np.vstack([R, block]), mode="r")
    return np.asarray(R)


def _merge_roots(a: Array, b: Array) -> Array:
    return _root([np.vstack([a, b])])


@dataclass(frozen=True)
class Summary:
    name: str
    of: Callable[[Iterable[Array]], Array]  # from blocks of rows
    merge: Callable[[Array, Array], Array]


GRAM = Summary("gram", _gram, np.add)
# R of a QR factorisation costs several times as much, but does not square the condition number.
ROOT = Summary("qr", _root, _merge_roots)
