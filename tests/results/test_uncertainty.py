"""Standard errors over crossed seeds and data seeds."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import run
from scipy import stats

import rmt_dask as rmt


def stderr(values):
    dims = ("gamma", "seed", "data_seed")
    return xr.Dataset({"test_mse_empirical": (dims, values)}).rmt.summary().test_mse_stderr.values


def effects(rng, studies, seeds, data_seeds, sizes):
    shapes = [(seeds, 1), (1, data_seeds), (seeds, data_seeds)]
    return 5 + sum(
        s * rng.normal(size=(studies, *shape)) for s, shape in zip(sizes, shapes, strict=True)
    )


def test_a_full_table_gives_the_two_way_analysis_of_variance(rng):
    [table] = values = effects(rng, 1, 6, 9, (1, 2, 0.3))
    rest = table - table.mean(0) - table.mean(1)[:, None] + table.mean()
    expected = (
        stats.sem(table.mean(0)) ** 2 + stats.sem(table.mean(1)) ** 2 - np.sum(rest**2) / 40 / 54
    )
    assert_allclose(stderr(values), expected**0.5)


@pytest.mark.parametrize("shape", [(1, 7), (7, 1)])
def test_one_seed_of_a_kind_gives_the_plain_standard_error(shape, rng):
    values = effects(rng, 1, *shape, (1, 1, 1))
    assert_allclose(stderr(values), stats.sem(values.ravel()))


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("sizes", [(1, 0.2, 0.3), (0.1, 1, 0.3), (0, 0, 1)])
def test_it_matches_the_spread_of_made_up_studies(sizes, missing, rng):
    values = effects(rng, 2000, 4, 12, sizes)
    values[rng.random(values.shape) < missing] = np.nan
    means = xr.DataArray(values).mean("dim_1").mean("dim_2")
    assert 0.85 < stderr(values).mean() / means.std() < 1.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [rmt.datasets.digits(), rmt.datasets.teacher("tanh", test_size=200)],
    ids=["digits", "teacher"],
)
def test_it_matches_the_spread_of_repeated_studies(data):
    p, studies = data.p or 20, []
    for k in range(60):
        seeds = {"seed": range(3 * k, 3 * k + 3), "data_seed": range(8 * k, 8 * k + 8)}
        names = ["test_mse_empirical", "test_mse_theory"]
        studies.append(
            run(rmt.Sweep(data, "relu", 0.1, 32, p, 60, **seeds, variables=names)).rmt.summary()
        )
    found = xr.concat(studies, "study")
    for mean, error in (("mean", "stderr"), ("theory", "theory_stderr")):
        ratio = found[f"test_mse_{error}"].mean() / found[f"test_mse_{mean}"].std(ddof=1)
        print(f"{error}: {ratio.item():.2f} of the spread")
        assert 0.8 < ratio < 1.3


def test_data_seeds_share_their_networks():
    sweep = rmt.Sweep(
        rmt.datasets.digits(),
        "relu",
        0.01,
        32,
        T=600,
        seed=range(3),
        data_seed=range(20),
        theory=False,
    )
    results = run(sweep)
    by_seed = results.test_mse_empirical.mean("data_seed").squeeze()
    assert results.rmt.summary().test_mse_stderr.item() == pytest.approx(stats.sem(by_seed), 0.15)
    assert results.rmt.summary().test_mse_stderr.item() > 0.006


def test_seeds_that_are_nested_in_data_seeds_count_by_their_groups(rng):
    values = effects(rng, 1, 40, 4, (0.3, 2, 0.3))
    values[:, np.arange(40)[:, None] // 10 != np.arange(4)] = np.nan
    assert_allclose(stderr(values), stats.sem(np.nanmean(values[0], axis=0)))
