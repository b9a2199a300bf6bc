"""Forecasts against what really happens with more samples, and the command that reports them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import lazily, run

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.datasets import from_arrays, teacher

LAW = "power_law(capacity=1.6, source=0.3)"


def forecast(data, *grid, **options):
    return run(rmt.ForecastSweep(data, *grid, **options)).squeeze()


def simulated(data, *grid, **options):
    sweep = rmt.Sweep(data, *grid, seed=range(6), variables="test_mse_empirical", **options)
    return run(sweep).test_mse_empirical.mean("seed").squeeze()


def test_a_power_law_is_recovered_from_its_pilots():
    grid = {"gamma": [1e-5, 0.01], "n": [40, 150, 10**4], "T": [100, 400, 1600]}
    data = teacher(noise=0, covariance=LAW)
    found = forecast(data, "linear", **grid, p=3000, pilot=400, data_seed=range(4))
    k = np.arange(1.0, 3001)
    law = rmt.Population(k**-1.6, k**-1.96 / np.sum(k**-1.96))
    expected = run(rmt.PopulationSweep(law, **grid)).squeeze()
    gaps = abs(found.test_mse_forecast / expected.test_mse - 1)
    is_near_the_rank = (found.n > 3000) & (found["T"] > 1000)  # where only the band can be right
    assert gaps.where(~is_near_the_rank).max() < 0.1
    assert (found.test_mse_lower < expected.test_mse).mean() > 0.95
    assert (found.test_mse_lower < expected.test_mse).where(is_near_the_rank).mean() >= 0.75
    assert (found.test_mse_upper > expected.test_mse).all()


def test_linear_features_stop_at_their_rank():
    found = forecast(teacher(noise=0.5), "linear", 0, 500, 20, [30, 300, 10**9], pilot=600)
    noise = found.test_mse_forecast[-1].item()
    assert noise == pytest.approx(0.25, rel=0.15)
    assert_allclose(found.test_mse_forecast, noise / (1 - 20 / found["T"]), rtol=0.01)
    unseen = forecast(teacher(noise=0.5), "linear", 0, [500, 5000], 200, 10**9, pilot=300)
    assert_allclose(unseen.amplification, 1, rtol=1e-6)
    assert_allclose(*unseen.test_mse_forecast, rtol=1e-4)


def test_the_band_holds_on_digits(digits):
    grid = ["relu", "erf"], [0.01, 1], [64, 256]
    found = forecast(digits, *grid, T=1500, pilot=250, data_seed=range(5))
    real = simulated(digits, *grid, T=1500, data_seed=range(3)).mean("data_seed")
    assert ((found.test_mse_lower < real) & (real < found.test_mse_upper)).mean() >= 0.85
    assert abs(found.test_mse_forecast / real - 1).median() < 0.08


def test_at_the_pilots_size_it_is_the_leave_one_out_error(digits):
    grid = "relu", [0, 0.01, 1], [50, 2000]
    names = ["loo_mse_theory"]
    theory = run(rmt.Sweep(digits, *grid, T=200, seed=(), variables=names)).squeeze()
    found = forecast(digits, *grid, T=200, pilot=200).test_mse_forecast
    assert_allclose(found, theory.loo_mse_theory, rtol=0.005)


def test_the_kernel_is_the_limit_of_wide_networks(digits):
    narrow = forecast(digits, "relu", 1e-2, 100, T=[200, 3000], pilot=200)
    wide = forecast(digits, "relu", 1e6, 10**10, T=[200, 3000], pilot=200)
    assert_allclose(narrow.kernel_mse_forecast, wide.test_mse_forecast, rtol=1e-5)


def test_it_reads_only_the_pilot_and_scales_with_the_target(rng):
    X, y = rng.normal(size=(300, 6)), rng.normal(size=300)
    y += X[:, 0] ** 2
    other = X.copy()
    other[100:] = 7
    first, second = (
        forecast(
            from_arrays(*pair, test_size=size, data_seed=None), "relu", 0.1, 40, T=900, pilot=100
        )
        for pair, size in (((X, y), 50), ((other, 1e6 * y), 0))
    )
    for name in ("test_mse_forecast", "test_mse_lower", "test_mse_upper"):
        assert_allclose(1e12 * first[name], second[name], rtol=1e-6)


def test_copies_in_groups_are_worth_one_sample(digits):
    X, y, *_ = digits.raw(T=200)
    options = {"test_size": 0, "data_seed": None, "preprocess": "center"}
    plain = from_arrays(X, y, **options)
    tripled = from_arrays(X.repeat(3, 0), y.repeat(3), groups=np.arange(600) // 3, **options)
    grid = "relu", [1e-3, 0.1], [50, 4000]
    expected, found = forecast(plain, *grid, T=[200, 1600]), forecast(tripled, *grid, T=[600, 4800])
    for name in ("test_mse_forecast", "kernel_mse_forecast", "pilot_stderr"):
        assert_allclose(found[name], expected[name], rtol=0.03)


def test_groups_that_share_a_centre_and_an_effect(rng):
    group = np.arange(6000) // 4
    X = rng.normal(size=(1500, 30))[group] + 0.4 * rng.normal(size=(6000, 30))
    y = np.tanh(X[:, :9].sum(axis=1) / 3) + 0.5 * rng.normal(size=1500)[group]
    grid, data = ("relu", [0.01, 0.3], [100, 400]), from_arrays(X, y, groups=group, test_size=0.5)
    real = simulated(data, *grid, T=2400)
    found = forecast(data, *grid, T=2400, pilot=600, data_seed=range(4))
    assert ((found.test_mse_lower < real) & (real < found.test_mse_upper)).mean() >= 0.85
    assert abs(found.test_mse_forecast / real - 1).median() < 0.1


def test_the_peak_and_an_outlier_are_in_doubt_and_a_run_says_so(digits, rng):
    sweep = rmt.ForecastSweep(digits, "relu", [0, 10], [200, 2000], T=2000, pilot=200)
    with pytest.warns(rmt.TheoryWarning, match="(?s)in 1 cell: relu at gamma=0, n=2000.*pilot"):
        found = sweep.run(progress=False)
    assert found.rmt.doubtful().values.ravel().tolist() == [False, True, False, False]
    X, y = rng.normal(size=(200, 5)), np.r_[100, rng.normal(size=199)]
    spoilt = from_arrays(X, y, test_size=0)
    assert forecast(spoilt, "relu", 1, 20, T=800).rmt.doubtful()
    with pytest.warns(rmt.TheoryWarning, match="in 1 cell"):  # though no check is stored
        sweep = rmt.ForecastSweep(spoilt, "relu", 1, 20, T=800, variables="test_mse_forecast")
        sweep.run(progress=False)


@pytest.mark.parametrize("groups", [5, 12])
def test_groups_that_mean_nothing_promise_no_less_than_the_noise(groups, rng):
    X = rng.normal(size=(600, 4))
    y = X[:, 0] + 0.3 * rng.normal(size=600)
    grid = ["linear", "relu"], [1e-4, 0.01], 256
    grouped = from_arrays(X, y, groups=np.arange(600) % groups, test_size=0)
    found, expected = (
        forecast(d, *grid, T=9600) for d in (grouped, from_arrays(X, y, test_size=0))
    )
    assert_allclose(found.test_mse_forecast, expected.test_mse_forecast, rtol=0.1)


def test_it_is_lazy_and_stored_like_every_sweep(digits, tmp_path, client):
    store, grid = tmp_path / "s.zarr", (["relu", "erf"], [0.01, 1], [30, 900])
    sweep = rmt.ForecastSweep(digits, *grid, T=[50, 10**7], pilot=100)
    whole = run(sweep)
    assert whole.test_mse_forecast.dims == ("sigma", "gamma", "n", "p", "T")
    xr.testing.assert_allclose(lazily(sweep), whole)
    run(rmt.ForecastSweep(digits, "relu", 1, 900, T=50, pilot=100), store)
    run(sweep, store, client=client)
    xr.testing.assert_allclose(xr.open_zarr(store).load(), whole, rtol=1e-7)
    assert sweep.plan(store=store).cells_left == 0
    with pytest.raises(rmt.StoreError, match="pilot is 100 in the store and 101 here"):
        run(rmt.ForecastSweep(digits, *grid, pilot=101), store)
    with pytest.raises(rmt.StoreError, match="sweep is 'ForecastSweep'"):
        run(rmt.Sweep(digits, *grid, T=50, seed=()), store)


def test_the_plot_has_the_curve_and_its_band(digits):
    found = forecast(digits, "relu", 0.1, 64, T=[100, 400, 1600], pilot=100)
    ax = found.rmt.plot_learning_curve(ax=Figure().add_subplot())
    assert_allclose(ax.lines[0].get_ydata(), found.test_mse_forecast)
    heights = set(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert heights == {*found.test_mse_lower.values, *found.test_mse_upper.values}


def test_what_cannot_be_forecast_is_refused(digits, rng):
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    for data, options, message in [
        (digits, {"pilot": 5000}, "more than the 1,597"),
        (digits, {"pilot": 5}, "too small"),
        (teacher(), {"p": 5}, "Give T"),
        (from_arrays(X, y, order=np.arange(60)), {}, "order="),
        (from_arrays(X, y, groups=np.arange(60) % 3, test_size=0), {}, "has 3 groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            rmt.ForecastSweep(data, "relu", 1, 10, **options)


class TestTheCommand:
    @pytest.fixture(autouse=True)
    def table(self, tmp_path, monkeypatch, rng):
        monkeypatch.chdir(tmp_path)
        self.frame = pd.DataFrame(rng.normal(size=(5000, 6))).add_prefix("x")
        self.frame["y"] = (
            500 + 100 * np.sin(self.frame.x0) * self.frame.x1 + 20 * rng.normal(size=5000)
        )
        self.frame[:250].to_csv("t.csv", index=False)

    def say(self, *options):
        command = ["forecast", "t.csv", "--target=y", "--sigma=relu(bias=1)", "--max-n=512"]
        result = CliRunner().invoke(main, [*command, *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in options else result.stdout

    def test_its_network_does_as_forecast_in_the_targets_units(self):
        rows = self.say("--json", "--plot=curve.png")["forecasts"]
        assert [row["T"] for row in rows] == [250, 500, 1000, 2000, 4000]
        row, data = rows[2], from_arrays(self.frame.drop(columns="y"), self.frame.y, test_size=0.7)
        real = simulated(data, row["sigma"], row["gamma"], row["n"], T=1000) ** 0.5
        assert row["lower"] < real < row["upper"] < 2 * row["lower"]
        assert Path("curve.png").stat().st_size

    def test_a_goal_is_met_where_the_table_says(self):
        rows = self.say("--json")["forecasts"]
        goal = self.say("--json", f"--goal={rows[2]['rmse']}")["goal"]
        assert goal["least"] < goal["expected"] == 1000 and goal["in_reach"]
        assert "is out of reach within the 4,000 rows" in self.say("--goal=1")
        assert "is met by the 250 rows" in self.say("--goal=1000")

    def test_sizes_past_the_validated_range_are_marked(self):
        assert "2,000*" in (text := self.say("--pilot=100")) and "1,000*" not in text

    def test_repeated_rows_promise_nothing_more(self):
        plain = self.say("--json")["forecasts"][0]
        pd.concat([self.frame[:250]] * 4).to_csv("t.csv", index=False)
        assert self.say("--json")["forecasts"][0]["rmse"] == pytest.approx(plain["rmse"], rel=0.03)
        assert self.say("--json", "--pilot=400")["forecasts"][0]["rmse"] > plain["lower"]

    def test_its_band_does_not_pass_below_the_noise(self, rng):
        self.frame[:250].assign(y=rng.normal(size=250)).to_csv("t.csv", index=False)
        rows = self.say("--json")["forecasts"]
        assert all(row["upper"] > 1 and row["rmse"] > 0.95 * rows[0]["rmse"] for row in rows)
