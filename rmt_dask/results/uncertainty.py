"""Means over seeds and data seeds, and their standard errors.

A seed draws the same W for every data seed, so the two are crossed. Each value is then the mean,
plus an effect of its seed, plus one of its data seed, plus a rest. Their variances come from the
mean squared differences between pairs of values, which also works where some are missing. Gao and
Owen (arXiv:1610.08088) use such a method of moments for large crossed tables.
"""

import numpy as np
import xarray as xr

from ..sweeps.axes import SEEDS


def over_seeds(values: xr.DataArray) -> xr.DataArray:
    """Take the mean in which each draw of the data counts once."""
    for dim in SEEDS:
        values = values.mean(dim, keep_attrs=True) if dim in values.dims else values
    return values


def _pairs(gaps: xr.DataArray, within: list[str]) -> tuple[xr.DataArray, xr.DataArray]:
    """Sum (a − b)² over the pairs that differ only along ``within``, and count them twice."""
    count = gaps.notnull().sum(within)
    squares = count * (gaps**2).sum(within) - gaps.sum(within) ** 2
    rest = [dim for dim in SEEDS if dim not in within]
    return squares.sum(rest), (count * (count - 1)).sum(rest)


def _variance_of_the_mean(gaps: xr.DataArray) -> xr.DataArray:
    """Estimate the variance of the mean from the values' gaps to it, over both seed axes."""
    (on_data, n_data), (on_network, n_network) = (_pairs(gaps, [dim]) for dim in SEEDS)
    whole, n_whole = _pairs(gaps, list(SEEDS))
    n_apart = n_whole - n_data - n_network
    # Half the mean squared difference of two values is the variance of what they do not share.
    same_data = on_data / n_data.where(n_data > 0)
    same_network = on_network / n_network.where(n_network > 0)
    apart = (whole - on_data - on_network) / n_apart.where(n_apart > 0)
    # Where no two values share a seed, its effect is part of the rest. Data seeds likewise.
    same_data, same_network = same_data.fillna(apart), same_network.fillna(apart)
    of_seeds, of_data = apart - same_network, apart - same_data
    rest = (same_data + same_network - apart).clip(0)
    there = gaps.notnull()
    weights = there / there.sum("seed").clip(1) / there.any("seed").sum("data_seed").clip(1)
    independent = (weights**2).sum(SEEDS)
    # Clipping each effect by itself would inflate the result where there are none.
    shared = of_seeds * (weights.sum("data_seed") ** 2).sum("seed") + of_data * (
        weights.sum("seed") ** 2
    ).sum("data_seed")
    crossed = shared.clip(0) + rest * independent
    # With one seed, or one data seed, only the other's spread can show.
    plain = whole / n_whole.where(n_whole > 0) * independent
    return crossed.where(crossed.notnull(), plain)


def standard_error(values: xr.DataArray) -> xr.DataArray:
    """Return that of ``over_seeds``. It is NaN for a single value, and for an infinite mean."""
    values = values.expand_dims([dim for dim in SEEDS if dim not in values.dims])
    mean = over_seeds(values)
    with np.errstate(invalid="ignore"):  # an infinite error has no spread
        variance = _variance_of_the_mean(values - mean)
    spread: xr.DataArray = variance.clip(0) ** 0.5
    return spread.where(np.isfinite(mean))
