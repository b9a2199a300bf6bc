"""Echo state networks against ReservoirPy, and their series."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import lazily, run
from reservoirpy.datasets import mackey_glass
from reservoirpy.nodes import Reservoir, Ridge
from routes import using
from sklearn.base import clone

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.datasets import narma10, series, series_from_file
from rmt_dask.models import reservoir, weights

SIGMA, DATA = "tanh(scale=0.7, bias=0.2)", narma10(900, test_size=150, washout=50)
U, Y, U_TEST, Y_TEST = narma10(900, test_size=150, washout=0).raw()


def their_states(inputs, n, radius, leak, seed):
    ours = rmt.EchoStateRegressor(SIGMA, n, 1, radius, leak, seed=seed).fit(inputs[:9], Y[:9])
    given = {"W": ours.recurrent_weights_, "Win": ours.input_weights_, "bias": ours.biases_}
    return ours, Reservoir(**given, lr=leak).run(inputs)


@pytest.mark.parametrize(("radius", "leak"), [(0.9, 1), (0.5, 0.3), (1, 0.01), (0, 1)])
def test_the_states_are_reservoirpys_whether_or_not_it_forgets_in_time(radius, leak, rng):
    inputs = rng.normal(size=(4100, 2))
    ours, states = their_states(inputs, 30, radius, leak, 1)
    assert_allclose(ours.states(inputs, from_rest=True), states, atol=1e-11)
    assert_allclose(ours.states(inputs[9:]), states[9:], atol=1e-11)


def test_the_weights_have_their_radius_and_scales():
    model = rmt.EchoStateRegressor(SIGMA, 600, 1, radius=0.8, seed=4).fit(U[:9], Y[:9])
    assert abs(np.linalg.eigvals(model.recurrent_weights_)).max() == pytest.approx(0.8, rel=0.06)
    assert_allclose(model.input_weights_, 0.7 * rmt.random_weights(600, 1, 4))
    assert model.biases_.std() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("route", "n"), [("dense", 40), ("dense", 250), ("blockwise-tall", 40)])
@pytest.mark.parametrize("leak", [1, 0.6])
def test_the_errors_are_reservoirpys(route, n, leak, client):
    sweep = rmt.ReservoirSweep(
        DATA, SIGMA, [1e-5, 0.1], n, 0.9, [200, 450, 700], 2, leak=leak, theory=False, metrics="mae"
    )
    found = run(using(sweep, route, tile=128), client=client if leak == 1 else None).squeeze()
    F, F_test = np.split(their_states(np.vstack([U, U_TEST]), n, 0.9, leak, 2)[1], [len(U)])
    for cell in (found.sel(gamma=g, T=T) for g in found.gamma for T in found["T"]):
        T, gamma = cell["T"].item(), cell.gamma.item()
        centre = Y[-T:].mean()
        fit = Ridge(gamma * T, fit_bias=False).fit(F[-T:], Y[-T:, None] - centre)
        train, test = (
            fit.run(A)[:, 0] + centre - y for A, y in ((F[-T:], Y[-T:]), (F_test, Y_TEST))
        )
        assert_allclose(cell.train_mse_empirical, np.mean(train**2), rtol=1e-8)
        assert_allclose(cell.test_mse_empirical, np.mean(test**2), rtol=1e-8)
        assert_allclose(cell.test_mae_empirical, np.mean(abs(test)), rtol=1e-8)
        assert_allclose(cell.test_mse_constant, np.mean((Y_TEST - centre) ** 2))


def test_a_stream_without_a_ridge_falls_back_to_qr():
    sweep = rmt.ReservoirSweep(DATA, SIGMA, [0, 1], 30, 0.3, [300, 600], 0, theory=False)
    streamed = using(sweep, "blockwise-tall", tile=128)
    xr.testing.assert_allclose(run(streamed), run(sweep), rtol=1e-6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rmt_dask.solvers.reservoir._LARGE", 0)  # so that no dense route helps
        without = run(streamed)
    xr.testing.assert_allclose(without, run(sweep), rtol=1e-6)


@pytest.mark.parametrize("sigma", ["tanh(bias=0.3)", "erf", "relu(bias=1)", "elu", "linear"])
def test_the_recurrent_kernel_is_that_of_a_wide_reservoir(sigma, rng):
    inputs = rng.normal(size=(12, 2)) / 2
    made = reservoir.Reservoir(
        sigma=reservoir.activation(sigma), law=weights.GAUSSIAN, n=1500, radius=0.7
    )
    states = np.hstack(
        [next(made.states(made.weights(seed, 2), inputs, None)) for seed in range(2)]
    )
    phi, _ = made.mean_field(inputs)
    assert_allclose(states @ states.T / 3000, phi, atol=0.08 * phi.max())


@pytest.mark.slow
def test_the_theory_follows_the_seeds_until_the_feedback_is_strong():
    sweep = rmt.ReservoirSweep(DATA, SIGMA, 1e-4, [40, 150], [0.4, 0.9], [300, 600], range(8))
    with pytest.warns(rmt.TheoryWarning, match=r"radius=0\.9"):
        found = sweep.run(progress=False)
    table = found.rmt.summary()
    assert table.doubtful.sel(radius=0.9).all() and not table.doubtful.sel(radius=0.4).any()
    assert abs(table.test_mse_gap.sel(radius=0.4)).max() < 0.05
    assert abs(table.train_mse_gap.sel(radius=0.4)).max() < 0.05
    alone = run(rmt.ReservoirSweep(DATA, SIGMA, 1e-4, 40, 0.4, 300, ())).test_mse_theory
    assert_allclose(alone, found.test_mse_theory.sel(n=40, radius=0.4, T=300).item(), rtol=1e-8)
    assert found.sel(T=600).rmt.plot_errors("radius", ax=Figure().add_subplot()).lines


def test_a_long_memory_is_in_doubt_even_at_a_weak_gain():
    wave = mackey_glass(910, seed=0)[:, 0]
    wave = (wave - wave.mean()) / wave.std()
    data = rmt.datasets.series(wave[:-10], wave[10:], test_size=300)
    grid = "tanh(scale=0.5, bias=0.2)", [1e-6, 1e-2], 50, 0.5, 500, range(20)
    results = run(rmt.ReservoirSweep(data, *grid)).squeeze()
    long, short = results.rmt.summary().test_mse_gap
    assert results.feedback_gain.max() < 0.5 and long > 0.2 and abs(short) < 0.05
    assert results.drop_vars("test_mse_empirical").rmt.doubtful().values.tolist() == [True, False]
    assert results.feedback_shift[0] > long


def test_the_doubt_says_when_it_lacks_the_feedback():
    wanted = ["test_mse_theory", "dispersion", "test_mse_correction"]
    found = run(rmt.ReservoirSweep(DATA, "tanh", 0.01, 20, 0.9, 50, (), variables=wanted))
    with pytest.warns(UserWarning, match="feedback_gain and feedback_shift"):
        found.rmt.doubtful()


def test_a_stream_serves_sizes_below_its_width():
    sweep = rmt.ReservoirSweep(
        DATA, "tanh", [0, 1e-9, 0.01], 40, 0.9, [9, 30, 600], 0, theory=False
    )
    xr.testing.assert_allclose(run(using(sweep, "blockwise-tall", tile=70)), run(sweep), rtol=1e-5)
    long = rmt.ReservoirSweep(narma10(300_000), "tanh", 1e-6, 500, T=[100, 299_000], seed=0)
    assert long.plan("1GiB").peak_memory < 2**30


def test_steps_that_a_file_lacks_do_not_pass_unnoticed(tmp_path, rng):
    table, path = pd.DataFrame({"day": range(40), "level": rng.random(40)}), tmp_path / "t.csv"
    for columns in (["level"], ["day", "level"]):
        table[columns].mask(table.day == 20, axis=0).to_csv(path, index=False)
        with pytest.raises(ValueError, match="blank row after row 21"):
            series_from_file(path, "level", washout=0)
    with pytest.warns(rmt.DataWarning, match="after row 21 comes a gap of 2"):
        series_from_file(path, "level", order="day", washout=0)


@pytest.mark.filterwarnings("ignore:.* on the edge")
def test_where_the_theory_does_not_apply_it_is_missing_with_the_reason(tmp_path):
    data = narma10(3700, test_size=500)
    sweep = rmt.ReservoirSweep(data, "tanh", 0.1, 10, 0.3, [100, 3100], 0, over={"leak": [0.5, 1]})
    found = run(sweep, tmp_path).squeeze()
    assert found.theory_status.values.tolist() == [[0, 1], [0, 0]]
    xr.testing.assert_allclose(lazily(sweep).squeeze(), found)
    said = CliRunner().invoke(main, ["info", str(tmp_path)]).stdout
    assert said.count("100% complete") == 2 and "leak below 1" in said and "theory=True" in said
    assert sweep.plan(store=tmp_path).cells_left == 0
    assert found.rmt.best("leak").leak.values.tolist() == [
        found.leak[errors.argmin()] for errors in found.test_mse_empirical.values
    ]
    leaky = run(rmt.ReservoirSweep(data, "tanh", 0.1, 10, 0.3, [100, 3100], 0, leak=0.5))
    assert_allclose(leaky.test_mse_empirical.squeeze(), found.test_mse_empirical.sel(leak=0.5))


@pytest.mark.slow
def test_a_store_extends_and_knows_its_leak(tmp_path):
    def sweep(n, radius, T, **options):
        return rmt.ReservoirSweep(DATA, ["tanh", "erf"], 0.01, n, radius, T, 0, **options)

    run(sweep(10, 0.2, 100), tmp_path)
    whole = sweep([10, 20], [0.2, 0.4], [50, 100])
    xr.testing.assert_allclose(run(whole, tmp_path), run(whole), rtol=1e-9)
    assert whole.grid.sizes == {"sigma": 2, "gamma": 1, "n": 2, "radius": 2, "T": 2, "seed": 1}
    with pytest.raises(rmt.StoreError, match="leak"):
        run(sweep(10, 0.2, 100, leak=0.5), tmp_path)


def test_a_reservoir_that_blows_up_fails_alone():
    with pytest.raises(rmt.SweepError, match="Lower the radius") as caught:
        run(rmt.ReservoirSweep(DATA, "linear", 0.1, 20, [0.5, 3], 200, 0))
    assert caught.value.results.test_mse_empirical.notnull().values.ravel().tolist() == [
        True,
        False,
    ]


def test_the_regressor_is_a_ridge_on_its_states_and_chooses_well():
    model = rmt.EchoStateRegressor(SIGMA, 60, 1e-5, washout=50).fit(U[:, 0], Y)
    F, F_test = np.split(their_states(np.vstack([U, U_TEST]), 60, 0.9, 1, 0)[1], [len(U)])
    expected = Ridge(1e-5 * 700).fit(F[50:], Y[50:, None]).run(F_test)[:, 0]
    for again in (model, model, pickle.loads(pickle.dumps(model))):
        assert_allclose(again.predict(U_TEST), expected, rtol=1e-7)
    scores = [
        clone(model).set_params(gamma=g).fit(U, Y).score(U_TEST, Y_TEST)
        for g in ("auto", *np.logspace(-12, -1, 12))
    ]
    assert scores[0] > 0.9 * max(scores) > min(scores)


def test_narma_follows_its_equation():
    y = np.r_[0, Y]
    for t in (9, 100, 700):
        assert y[t + 1] == pytest.approx(
            0.3 * y[t] + 0.05 * y[t] * y[t - 9 : t + 1].sum() + 1.5 * U[t - 9, 0] * U[t, 0] + 0.1
        )
    X, centred, _, tested = DATA.load(T=200)
    assert_allclose(X, U[-200:])
    assert_allclose(np.r_[centred, tested], np.r_[Y[-200:], Y_TEST] - Y[-200:].mean())


def test_a_series_from_a_file(tmp_path, rng):
    days = pd.date_range("2020-01-01", periods=40)
    table = pd.DataFrame({"day": days, "level": 100 + rng.normal(size=40), "rain": rng.random(40)})
    table[::-1].to_csv(path := tmp_path / "t.csv", sep=";", decimal=",")
    u, y, _, y_test = series_from_file(
        path, "level", order="day", horizon=2, test_size=8, washout=0
    ).raw()
    known = table[["level", "rain"]][:30]
    assert_allclose(u, (known - known.mean()) / known.std(ddof=0) / np.sqrt(2))
    assert_allclose(np.r_[y, y_test], table.level[2:])
    for change, message in [
        (table.assign(rain=table.rain.mask(table.index == 5)), "row 7, column 'rain' is empty"),
        (table.assign(rain="wet"), "takes numbers"),
        (table.assign(day=days[0]), "repeats"),
    ]:
        change.to_csv(path, index=False)
        with pytest.raises(ValueError, match=message):
            series_from_file(path, "level", order="day", washout=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: series(U, Y[1:]), "steps"),
        (lambda: rmt.ReservoirSweep(DATA, "tanh", 1, 5, seed=(), leak=0.5), "no theory"),
        (
            lambda: rmt.EchoStateRegressor().fit(pd.Series(U[:, 0]), pd.Series(U[:, 0])[::-1]),
            "order",
        ),
        (lambda: series(U, Y, test_size=700), "leave some"),
        (lambda: series(U * np.nan, Y), "NaN"),
        (lambda: rmt.Sweep(DATA, "relu", 1, 5), "ReservoirSweep"),
        (lambda: DATA.through("relu", 5), "series"),
        (lambda: rmt.ReservoirSweep(rmt.datasets.digits(), "tanh", 1, 5), "time order"),
        (lambda: rmt.ReservoirSweep(DATA, "fourier", 1, 5), "no activation for a reservoir"),
        (lambda: rmt.ReservoirSweep(DATA, "tanh", 1, 5, T=701), "more than the 700"),
        (lambda: rmt.ReservoirSweep(DATA, "tanh", 1, 5, over={"leak": [1, 2]}), "above 1"),
        (lambda: rmt.ReservoirSweep(DATA, "tanh", 1, 5, leak=0.5, over={"leak": [1]}), "twice"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()
