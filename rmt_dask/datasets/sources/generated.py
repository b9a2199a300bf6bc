"""Samples that each worker generates for itself."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from ... import checks
from ...linalg import routines, streams
from ...linalg.arrays import Array, spans
from ..source import Part, Source, Split

TEST_SIZE = 1000


class Generated(Source):
    def __init__(self, test_size: object, data_seed: object) -> None:
        if checks.real("test_size", test_size) < 1:
            raise ValueError(
                f"test_size={test_size!r} is not a count. Synthetic data have no total to take a "
                "fraction of, so give a count such as 1000."
            )
        self.test_size = checks.whole("test_size", test_size)
        checks.whole("data_seed", data_seed, 0)

    def parameters(self) -> dict[str, bool]:
        return {"test_size": self.test_size != TEST_SIZE}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.test_size = values.get("test_size", self.test_size)
        return other

    def parts(self, split: Split, span: slice, p: int, seed: int | None, size: int) -> list[Part]:
        return [
            Part(some.stop - some.start, partial(self.rows, split, some, p, seed))
            for some in spans(span.start, span.stop, size)
        ]


def draws(split: Split, span: slice, seed: int | None) -> Callable[..., Array]:
    return lambda stream, *how: streams.draw(seed or 0, (stream, int(split == "test")), span, *how)


def covariance_root(name: str, covariance: Array) -> Array:
    """The symmetric square root of a number, a diagonal or a matrix."""
    square = covariance.ndim == 2
    values, vectors = routines.eigh(covariance) if square else (covariance, covariance)
    slack = 1e-10 * np.abs(covariance).max()
    if values.min() < -slack or np.abs(covariance - covariance.T).max() > slack:
        raise ValueError(
            f"{name} has an entry that is not symmetric and positive semi-definite. "
            "Give variances of zero or more, or valid covariance matrices."
        )
    roots = np.sqrt(values.clip(0))
    return np.asarray((vectors * roots) @ vectors.T if square else roots)


def times_root(Z: Array, root: Array) -> Array:
    """White rows, given the covariance that has this root."""
    return np.asarray(Z @ root if root.ndim == 2 else Z * root)
