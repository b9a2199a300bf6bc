"""Centring, scaling and projection, fitted from moments so that blocks can be used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import checks
from ..linalg import routines, streams
from ..linalg.arrays import EPS, Array, Rows
from ..models.problem import Problem, Targets
from .dependence import groups_of_copies
from .layers import InnerLayer
from .source import Split

PREPROCESS = ("standardize", "center", "separate", "none")
CENTRING_TARGETS = ("standardize", "center")
REDUCE = ("random", "pca")
_ROUNDING = 4 * EPS  # the relative range that a few operations on one number can leave


class Transform(NamedTuple):
    """A transform maps X to ((X − mean) · gain) @ projection · scale, and Y to Y − offset.

    The inputs then pass through any layers.
    """

    mean: Array | float = 0.0
    gain: Array | float = 1.0
    projection: Array | None = None
    scale: float = 1.0
    offset: Array | float = 0.0
    layers: tuple[InnerLayer, ...] = ()

    def inputs(self, X: Array) -> Array:
        X = np.subtract(X, self.mean, dtype=np.float64, order="C")
        X *= self.gain * self.scale
        X = X if self.projection is None else X @ self.projection
        for layer in self.layers:
            X = layer(X)
        return X

    def apply(self, rows: Rows) -> Rows:
        checks.finite("A block of X", rows[0])
        return self.inputs(rows[0]), rows[1] - self.offset

    def for_reading(self, rows: Rows) -> Rows:
        """Do as ``apply``, but spare X a needless copy, which is as slow as generating it."""
        X, Y = rows
        changes = np.any(self.mean) or np.any(self.gain * self.scale != 1) or self.layers
        if changes or self.projection is not None or X.dtype != np.float64 or not X.flags.forc:
            return self.apply(rows)
        checks.finite("A block of X", X)
        return X, Y - self.offset


def is_constant(low: Array, high: Array) -> Array:
    """Mark the columns that vary by rounding at most, as one of 0.3 and 0.1 + 0.2 does.

    Standardising would blow that up to a feature, and any other test value up to 1e15.
    """
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.asarray(high - low <= _ROUNDING * np.maximum(np.abs(low), np.abs(high)))


class Moments(NamedTuple):
    rows: int
    mean: Array
    scatter: Array  # sums of squares about the mean, or the whole matrix of products
    low: Array
    high: Array
    target_mean: Array
    target_scatter: float

    @property
    def centre(self) -> Array:
        """Return the mean. It is exact for a constant column, which so becomes exactly zero."""
        return np.where(self.low == self.high, self.low, self.mean)

    @property
    def variances(self) -> Array:
        squares = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        return np.where(is_constant(self.low, self.high), 0.0, squares / self.rows)


def _gains(raw: Moments, keep_indicators: bool) -> Array:
    """Return what equalises the columns. Indicators may be spared, since rare ones blow up."""
    gains = np.where(raw.variances > 0, raw.variances, np.inf) ** -0.5
    is_indicator = (raw.low == 0) & (raw.high == 1)
    is_indicator &= np.isclose(raw.variances, raw.mean * (1 - raw.mean), rtol=1e-9, atol=0)
    return np.where(is_indicator & keep_indicators, 1.0, gains)


def moments(full: bool, transform: Transform | None, rows: Rows) -> Moments:
    X, Y = rows if transform is None else transform.apply(rows)
    checks.finite("A block of X", X)
    low, high, mean = X.min(axis=0), X.max(axis=0), X.mean(axis=0, dtype=np.float64)
    X = X - mean
    scatter = routines.gram(X.T) if full else np.einsum("ij,ij->j", X, X)
    return Moments(len(X), mean, scatter, low, high, Y.mean(axis=0), len(Y) * Y.var(axis=0).sum())


def target_moments(rows: Rows) -> Moments:
    """Return the moments of the targets alone, as if X had no columns."""
    return moments(False, None, (rows[0][:, :0], rows[1]))


def merge(a: Moments, b: Moments) -> Moments:
    """Combine moments by the pairwise update of Chan, Golub and LeVeque, which does not cancel."""
    rows, gap, shift = a.rows + b.rows, b.mean - a.mean, b.target_mean - a.target_mean
    weight = a.rows * b.rows / rows
    return Moments(
        rows,
        a.mean + gap * (b.rows / rows),
        a.scatter + b.scatter + weight * (np.outer(gap, gap) if a.scatter.ndim == 2 else gap**2),
        np.minimum(a.low, b.low),
        np.maximum(a.high, b.high),
        a.target_mean + shift * (b.rows / rows),
        a.target_scatter + b.target_scatter + weight * float(shift @ shift),
    )


Summarise = Callable[[Split, bool, Transform | None], Moments]


def _random_axes(dimension: int, p: int) -> Array:
    """Orthonormalise fixed Gaussian columns in order, so a smaller p gives the first axes."""
    Q, R = routines.qr(streams.draw(0, (streams.Stream.PROJECTION,), slice(0, dimension), p))
    return np.asarray(Q * np.sign(R.diagonal()))


def _principal_axes(covariance: Array, p: int) -> Array:
    values, vectors = routines.eigh(covariance)
    values, vectors = values[::-1][:p], vectors[:, ::-1][:, :p]
    sizes = np.abs(vectors)
    largest = (sizes > (1 - 1e-6) * sizes.max(axis=0)).argmax(axis=0)  # the first, in a tie
    # Axes along which the training data do not vary are arbitrary, so they are left at zero.
    varies = values > len(covariance) * EPS * values[0]
    return np.asarray(vectors * np.sign(vectors[largest, np.arange(p)]) * varies)


def _to_unit_norm(split: Split, transform: Transform, raw: Moments, run: Summarise) -> Transform:
    transform = transform._replace(mean=raw.centre)
    variances = raw.variances * transform.gain**2
    if transform.projection is not None:
        variances = run(split, False, transform).variances
    if not 0 < variances.sum() < np.inf:
        raise ValueError(
            f"The {raw.rows} {split} samples cannot be scaled: they are all the same, or they "
            f"overflow. Use more samples, or {checks.argument('preprocess', 'none')}."
        )
    return transform._replace(scale=float(variances.sum() ** -0.5))


def on_its_own(train: Transform, run: Summarise) -> Transform:
    """Keep the training set's projection, but take the test set's own centre and scale."""
    return _to_unit_norm("test", train._replace(scale=1.0), run("test", False, None), run)


def fit(
    preprocess: str,
    reduce: str,
    dimension: int,
    p: int,
    run: Summarise,
    *,
    keep_indicators: bool = False,
) -> tuple[Transform, Transform]:
    """Return the transforms of the training set and of the test set."""
    pca = p < dimension and reduce == "pca"
    shared = Transform(projection=_random_axes(dimension, p) if p < dimension and not pca else None)
    if preprocess == "none" and not pca:
        return shared, shared
    raw = run("train", pca, None)
    if preprocess == "standardize":
        shared = shared._replace(gain=_gains(raw, keep_indicators))
    if pca:
        axes = _principal_axes(raw.scatter * np.outer(shared.gain, shared.gain), p)
        shared = shared._replace(projection=axes)
    if preprocess == "none":
        return shared, shared
    train = _to_unit_norm("train", shared, raw, run)
    if preprocess == "separate":
        return train, on_its_own(train, run)
    train = train._replace(offset=raw.target_mean)
    return train, train


@dataclass(frozen=True)
class Preparation:
    """A data set's settings without its samples, which makes it light enough for any task."""

    preprocess: str
    reduce: str
    classes: bool
    dimension: int  # of the raw samples
    p: int
    groups: Array | None = None  # of the training samples
    keep_indicators: bool = False
    layers: tuple[InnerLayer, ...] = ()
    may_repeat: bool = False  # whether copies of a row are looked for, to stand in for groups
    is_kernel: bool = False
    tests: tuple[int, ...] = ()  # as in ``Targets``

    def fit(self, run: Summarise) -> tuple[Transform, Transform]:
        train, test = fit(
            self.preprocess,
            self.reduce,
            self.dimension,
            self.p,
            run,
            keep_indicators=self.keep_indicators,
        )
        return train._replace(layers=self.layers), test._replace(layers=self.layers)

    def targets(self, outputs: int, train: Transform) -> Targets:
        offset = np.zeros(outputs) + train.offset
        return Targets(offset, self.classes, self.preprocess != "none", self.tests)

    def __call__(self, train: Rows, test: Rows) -> Problem:
        """Preprocess samples that are in memory."""
        sides = {"train": train, "test": test}
        first, second = self.fit(lambda split, full, after: moments(full, after, sides[split]))
        targets = self.targets(train[1].shape[1], first)
        groups = self.groups
        if self.may_repeat:
            groups = groups_of_copies(*train, is_kernel=self.is_kernel)
        return Problem(*first.apply(train), *second.apply(test), targets, groups)
