"""``ds.rmt`` finds what a dataset holds by its variables, wherever they came from."""

import itertools

import pytest
import xarray as xr
from oracles import run

import rmt_dask as rmt

DATA, RIDGES = rmt.datasets.digits(classes=(3, 8)), [1e-3, 0.1, 10]


@pytest.fixture(scope="module")
def parts():
    return {
        "sweep": run(rmt.Sweep(DATA, "relu", RIDGES, 60, T=60, seed=range(2))),
        "forecast": run(rmt.ForecastSweep(DATA, "relu", RIDGES, 60, T=60, pilot=60)),
        "logistic": run(rmt.Sweep(DATA, "relu", RIDGES, 60, T=60, seed=range(2), loss="logistic")),
        "spectrum": run(rmt.SpectrumSweep(DATA, "relu", 60, T=60, seed=range(2), eigenvalue=1)),
    }


@pytest.mark.parametrize("other", ["forecast", "logistic", "spectrum"])
@pytest.mark.slow
def test_a_summary_of_merged_results_has_both_parts_in_either_order(parts, other):
    pair = parts["sweep"], parts[other]
    own = [part.rmt.summary() for part in pair]
    for order in itertools.permutations(pair):
        merged = xr.merge(order, compat="override").rmt.summary()
        assert set(merged) == {*own[0], *own[1]}
        for name in (set(own[0]) ^ set(own[1])) - {"doubtful"}:
            xr.testing.assert_equal(merged[name], own[name in own[1]][name])


def test_merged_results_are_in_doubt_where_either_part_is(parts):
    sweep, forecast = parts["sweep"], parts["forecast"]
    merged = xr.merge([forecast, sweep], compat="override")
    assert (merged.rmt.doubtful() == sweep.rmt.doubtful() | forecast.rmt.doubtful()).all()


def test_a_users_own_attribute_named_loss_hides_no_error(parts):
    sweep = parts["sweep"]
    xr.testing.assert_equal(sweep.assign_attrs(loss="hinge").rmt.summary(), sweep.rmt.summary())


@pytest.mark.parametrize("name", ["loss_huber", "far_outdated", "miss_count"])
def test_any_valid_metric_is_summarised(name):
    metric = rmt.Metric(name, lambda y, prediction: abs(y - prediction))
    sweep = run(rmt.Sweep(DATA, "relu", 1, 30, T=40, seed=range(2), metrics=metric))
    kernel = run(rmt.KernelSweep(DATA, "relu", 1, T=40, metrics=metric))
    for results, values in (
        (sweep, sweep[f"test_{name}_empirical"]),
        (kernel, kernel[f"test_{name}"]),
    ):
        assert results.rmt.summary()[f"test_{name}_mean"] == values.mean()


@pytest.mark.slow
def test_a_summary_serves_as_results(parts):
    kernel = run(rmt.KernelSweep(DATA, "relu", [0.1, 10, 1e3], T=60, metrics="mae"))
    for results in (kernel, parts["sweep"]):
        table = results.rmt.summary()
        xr.testing.assert_equal(table.rmt.summary(), table)
        assert len(table.rmt.plot_errors().lines) == len(results.rmt.plot_errors().lines)
    table = kernel.rmt.summary()
    with pytest.warns(UserWarning, match="edge"):
        assert table.rmt.best().ridge == kernel.test_mse.idxmin("ridge") == 0.1


def test_training_errors_are_judged_by_the_test_error_even_beside_left_out_ones():
    names = ["loo_mse_theory", "train_mse_theory"]
    results = run(rmt.Sweep(DATA, "relu", 1, 60, T=60, variables=names))
    with pytest.warns(UserWarning, match="test_mse_correction"):
        results.assign(dispersion=0 * results.train_mse_theory + 1).rmt.doubtful()
