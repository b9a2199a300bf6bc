"""What the synthetic sources share. Each worker generates its own samples of them."""

from collections.abc import Callable

import numpy as np

from ... import checks
from ...linalg import routines, streams
from ...linalg.arrays import Array
from ..source import Split

TEST_SIZE = 1000


def checked_test_size(test_size: object) -> int:
    if checks.real("test_size", test_size) < 1:
        raise ValueError(
            f"test_size={test_size!r} is not a count. Synthetic data have no total to take a "
            "fraction of, so give a count such as 1000."
        )
    return checks.whole("test_size", test_size)


def draws(split: Split, span: slice, seed: int | None) -> Callable[..., Array]:
    """Return a function that draws the rows of these samples from a random stream."""
    return lambda stream, *how: streams.draw(seed or 0, (stream, int(split == "test")), span, *how)


def covariance_root(name: str, covariance: Array) -> Array:
    """Return the symmetric square root of a number, a diagonal or a matrix."""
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
    """Give white rows the covariance that has this root."""
    return np.asarray(Z @ root if root.ndim == 2 else Z * root)
