"""Checking the estimators' arguments, first as a data set does and then as scikit-learn does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from ... import checks
from ...datasets import containers, dependence
from ...datasets.containers import Opened
from ...linalg.arrays import Array


class WeightedSamples(NamedTuple):
    """Holds checked samples with their weights, and their groups numbered from 0."""

    X: Array
    y: Array
    weights: Array
    groups: Array | None

    def only(self, used: Array) -> "WeightedSamples":
        if used.all():
            return self
        groups = None if self.groups is None else self.groups[used]
        return WeightedSamples(self.X[used], self.y[used], self.weights[used], groups)


def _opened(X: Any) -> Opened:
    """Open any container. What is sparse or no sequence is left for scikit-learn to refuse."""
    if sparse.issparse(X) or np.isscalar(X) or X is None:
        return Opened(X)
    found = containers.opened("X", X)
    values = containers.loaded(found.values)
    if found.columns is not None and not isinstance(values, pd.DataFrame):
        values = pd.DataFrame(values, columns=found.columns)
    return found._replace(values=values)


def new_input(estimator: Any, X: Any, **options: Any) -> Array:
    """Return X as float64, and record its columns, for a fit without targets."""
    return np.asarray(validate_data(estimator, _opened(X).values, dtype=np.float64, **options))


def seen_input(estimator: Any, X: Any) -> Array:
    """Return X as float64, after checking it against what the estimator was fitted on."""
    check_is_fitted(estimator)
    return new_input(estimator, X, reset=False)


def _per_row(name: str, values: Any, X: Opened, rows: int) -> Array:
    """Check that an argument has one value for each row of X, and return the values."""
    found = containers.plain(containers.paired(name, values, "X", X).values)
    if found.shape != (rows,) or pd.isna(found).any():
        raise ValueError(
            f"{name} has shape {found.shape}, or a missing value. Give a value for each of the "
            f"{rows} samples."
        )
    return found


def all_samples(
    estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any, **options: Any
) -> WeightedSamples:
    """Check the samples, and pair them by their row labels. ``validate_data`` gets ``options``."""
    inputs = _opened(X)
    if y is not None and not sparse.issparse(y):
        y = containers.paired("y", y, "X", inputs).values
        y = containers.plain(y) if not isinstance(y, np.ndarray) or y.dtype != object else y
        if y.dtype == object and pd.isna(y).any():
            raise ValueError(f"y has a missing value (NaN) at row {np.argwhere(pd.isna(y))[0, 0]}.")
    X, y = validate_data(estimator, inputs.values, y, dtype=np.float64, **options)
    weights = np.ones(len(X))
    if np.isscalar(sample_weight):
        weights *= checks.real("sample_weight", sample_weight, 0, strict=True)
    elif sample_weight is not None:
        weights = _per_row("sample_weight", sample_weight, inputs, len(X)).astype(np.float64)
        checks.finite("sample_weight", weights)
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight has a negative weight, or is all zero. Give positive ones.")
    if groups is not None:
        groups = pd.factorize(_per_row("groups", groups, inputs, len(X)))[0]
        groups = dependence.with_copies_joined(groups, X, y)
    return WeightedSamples(X, y, weights, groups)


def with_positive_weight(
    estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any, **options: Any
) -> WeightedSamples:
    """Check the samples as ``all_samples`` does, and drop those whose weight is zero."""
    samples = all_samples(estimator, X, y, sample_weight, groups, **options)
    return samples.only(samples.weights > 0)


def seed_of(estimator: Any) -> int:
    """Return the network's seed. Ensembles set ``random_state``, so that takes precedence."""
    state = estimator.random_state
    if state is None:
        return checks.whole("seed", estimator.seed, 0)
    if isinstance(state, np.random.Generator):
        return int(state.integers(2**31))
    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**31))
    return checks.whole("random_state", state, 0)


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Restore the estimator if its fit is refused, so that it stays unfitted or keeps its model."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
