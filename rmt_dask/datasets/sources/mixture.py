"""Classes that are Gaussian."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ... import checks
from ...linalg import streams
from ...linalg.arrays import Array, Rows
from ...linalg.streams import Stream
from ..data import Data
from ..source import Source, Split, encode
from ..specification import DataSpecification
from .generated import TEST_SIZE, checked_test_size, covariance_root, draws, times_root
from .hashing import content_hash


def _opposite_means(p: int) -> Array:
    return np.outer([-1.5, 1.5], np.ones(p) / math.sqrt(p))


def _swapped_covariances(p: int) -> list[Array]:
    first = np.where(np.arange(p) < p // 2, 1.0, 4.0)
    return [first, 5 - first]


_TRIAL_P = 16
_PRESETS: dict[str, tuple[Any, Any]] = {
    "mean": (_opposite_means, None),
    "covariance": (None, _swapped_covariances),
}


def _probability(flip: object) -> float:
    checked = checks.real("flip", flip, 0)
    if checked > 1:
        raise ValueError(f"flip={flip!r} is not a probability. Give a number from 0 to 1.")
    return checked


class _Mixture(Source):
    """``given`` has the means and the covariances, each as arrays, a function of p or None."""

    def __init__(
        self, preset: str | None, given: tuple[Any, Any], shares: Any, flip: float, test_size: int
    ) -> None:
        self.test_size = checked_test_size(test_size)
        self._preset, self._flip = preset, _probability(flip)
        self._given = [
            part if part is None or callable(part) else [np.array(x, float) for x in part]
            for part in given
        ]
        fixed = [x for part in self._given if isinstance(part, list) for x in part if x.ndim]
        self.dimension = len(fixed[0]) if fixed else None
        count = len(self._classes(self.dimension or _TRIAL_P)[0])
        self.classes, self.outputs = tuple(range(count)), 1 if count == 2 else count
        shares = [1] * count if shares is None else list(shares)
        if len(shares) != count:
            raise ValueError(f"proportions={shares} does not suit {count} classes. Give one each.")
        self._shares = np.array([checks.real("proportions", s, 0, strict=True) for s in shares])
        self._shares /= self._shares.sum()

    def _classes(self, p: int) -> tuple[list[Array], list[Array]]:
        """Return each class's mean, and the root of its covariance."""
        means, covariances = (
            [np.asarray(x, float) for x in part(p)] if callable(part) else part
            for part in self._given
        )
        means = [np.zeros(p)] * len(covariances) if means is None else means
        covariances = [np.ones(())] * len(means) if covariances is None else covariances
        fits = all(m.shape == (p,) for m in means)
        fits &= all(c.shape in ((), (p,), (p, p)) for c in covariances)
        if not fits or not 2 <= len(means) == len(covariances):
            raise ValueError(
                f"means has shapes {[m.shape for m in means]} and covariances "
                f"{[c.shape for c in covariances]}. For each of two or more classes give a mean "
                f"of length p={p}, and a number, a diagonal or a matrix as its covariance."
            )
        if not all(np.isfinite(x).all() for x in (*means, *covariances)):
            raise ValueError("means or covariances has NaN or infinity. Give finite numbers.")
        return means, [covariance_root("covariances", covariance) for covariance in covariances]

    def _codes(self, span: slice) -> Array:
        position = np.arange(span.start, span.stop)
        if not np.ptp(self._shares):
            return position % len(self._shares)
        # Multiples of the golden ratio keep every prefix in proportion.
        spot = position * ((math.sqrt(5) - 1) / 2) % 1
        return np.asarray(np.searchsorted(np.cumsum(self._shares)[:-1], spot, side="right"))

    def _targets(self, split: Split, span: slice, seed: int | None) -> Array:
        count = len(self._shares)
        chance, other = draws(split, span, seed)(Stream.NOISE, 2, streams.uniform).T
        # A flipped label moves on by 1 to count − 1 classes, each as likely as the others.
        shifts = np.where(chance < self._flip, 1 + (other * (count - 1)).astype(int), 0)
        return encode((self._codes(span) + shifts) % count, count)

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        p, codes = self.dimension or p, self._codes(span)
        X = np.ascontiguousarray(draws(split, span, seed)(Stream.SAMPLES, p))
        for code, (mean, root) in enumerate(zip(*self._classes(p), strict=True)):
            X[codes == code] = (mean + times_root(X[codes == code], root)) / math.sqrt(p)
        return X, self._targets(split, span, seed)

    def targets_at(
        self, each: Sequence[Mapping[str, Any]], split: Split, span: slice, p: int, seed: int | None
    ) -> list[Array]:
        return [self.with_parameters(values)._targets(split, span, seed) for values in each]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        settings = {"preset": self._preset, "flip": self._flip, "shares": self._shares.tolist()}
        for name, part in zip(("means", "covariances"), self._given, strict=True):
            settings[name] = "function" if callable(part) else None
            if isinstance(part, list):
                settings[name] = [content_hash(name, np.atleast_2d(x)) for x in part]
        return {"generator": "gaussian_mixture", **settings}

    def parameters(self) -> dict[str, bool]:
        return {"test_size": self.test_size != TEST_SIZE, "flip": self._flip != 0}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.test_size = values.get("test_size", self.test_size)
        other._flip = _probability(values.get("flip", self._flip))
        return other

    def described(self) -> dict[str, Any]:
        shares = {"proportions": self._shares.round(3).tolist()} if np.ptp(self._shares) else {}
        return ({"preset": self._preset} if self._preset else {}) | shares | {"flip": self._flip}

    def probes(self, p: int) -> dict[str, list[float]]:
        if self._preset or not any(map(callable, self._given)):
            return {}
        found = {}
        for size in {self.dimension or p, self.dimension or _TRIAL_P}:  # one that all runs share
            means, roots = self._classes(size)
            a, b = streams.draw(0, (Stream.PROBES, 0), slice(0, size), 2).T
            spreads = [a @ (root @ b if root.ndim == 2 else root * b) for root in roots]
            found[f"data.classes(p={size})"] = [
                float(x) for x in (*(a @ m for m in means), *spreads)
            ]
        return found


def gaussian_mixture(
    preset: str | None = None,
    *,
    means: Sequence[Any] | Callable[[int], Any] | None = None,
    covariances: Sequence[Any] | Callable[[int], Any] | None = None,
    proportions: Sequence[float] | None = None,
    flip: float = 0.0,
    test_size: int = TEST_SIZE,
    data_seed: int = 0,
    preprocess: str = "none",
    reduce: str = "random",
) -> Data:
    """Generate classes N(μ/√p, C/p), which are labelled 0, 1 and so on.

    Arrays in ``means`` or ``covariances`` fix the dimension. Either may instead be a function of p
    that returns the sequence. Unless the dimension is fixed, it is also tried at p = 16.

    Parameters
    ----------
    preset : {"mean", "covariance"}, optional
        Two classes, in place of ``means`` and ``covariances``. ``"mean"``, the default, has
        opposite means of norm 1.5. ``"covariance"`` has diag(I, 4I) and diag(4I, I).
    means : sequence of array-like, or callable, optional
        One μ of length p for each class. By default 0, if ``covariances`` is given.
    covariances : sequence, or callable, optional
        One C for each class, as a number, a diagonal or a matrix. By default 1, if ``means`` is
        given.
    proportions : sequence of float, optional
        The relative sizes of the classes, which every prefix follows. By default equal.
    flip : float, default 0
        The probability that a label is changed to another, in the training and the test set.
    test_size : int, default 1000
        The number of test samples.
    data_seed : int, default 0
        Draws the samples and the flips.
    preprocess : {"none", "center", "standardize", "separate"}, default "none"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below a fixed dimension is reached: by orthonormal random axes, or by principal
        axes.

    Returns
    -------
    Data
        For any T, and for any p unless the dimension is fixed.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.gaussian_mixture(covariances=[1, 2, 4]).load(p=10, T=6).y.shape
    (6, 3)
    """
    given = means, covariances
    if means is None and covariances is None:
        preset = checks.choice("preset", "mean" if preset is None else preset, _PRESETS)
        given = _PRESETS[preset]
    elif preset is not None:
        raise ValueError(f"preset={preset!r} contradicts means and covariances. Leave one out.")
    source = _Mixture(preset, given, proportions, flip, test_size)
    checks.whole("data_seed", data_seed, 0)  # None would mean the order of a file
    return Data(DataSpecification("gaussian_mixture", source, preprocess, reduce, data_seed))
