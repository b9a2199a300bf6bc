"""One answer for each cell, and further seeds for an accuracy."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from oracles import lazily, ridge_errors, run

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.solvers.dense import simulation
from rmt_dask.store.buffer import Buffer
from rmt_dask.store.writer import Writer
from rmt_dask.sweeps import schema
from rmt_dask.sweeps.accuracy import FIRST_EXTRA_SEED
from rmt_dask.sweeps.running.answering import Evidence, refine

pytestmark = pytest.mark.filterwarnings("ignore::rmt_dask.TheoryWarning")
DATA = rmt.datasets.digits(test_size=100)
ANSWERS = ["test_mse", "test_mse_uncertainty", "test_mse_seeds"]
CALM, PEAK = {"gamma": 1, "n": 160}, {"gamma": 1e-3, "n": 40}


def sweep(n=(40, 160), gamma=(1e-3, 1), seed=(), **options):
    return rmt.Sweep(DATA, "relu", gamma, n, T=40, seed=seed, **options)


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_it_is_the_corrected_theory_or_the_mean_of_the_seeds_or_nothing():
    ds = run(sweep(seed=range(4))).squeeze()
    calm, peak = ds.sel(CALM), ds.sel(PEAK)
    assert calm.test_mse == calm.test_mse_theory + calm.test_mse_correction
    assert calm.misclassification == calm.misclassification_theory
    assert calm.test_mse_seeds == calm.misclassification_seeds == 0
    drawn = [ridge_errors(DATA.load(T=40), "relu", 1e-3, 40, seed)[1] for seed in range(4)]
    assert_allclose(peak[ANSWERS].to_array(), [np.mean(drawn), np.std(drawn, ddof=1) / 2, 4])
    assert_allclose(peak.misclassification, peak.misclassification_empirical.mean())
    alone = run(sweep()).squeeze().sel(PEAK)
    assert_array_equal(alone[ANSWERS].to_array(), [np.nan, np.nan, 0])


def test_the_papers_value_does_not_stand_for_raw_digits():
    data = rmt.datasets.digits(preprocess="none")
    ds = run(rmt.Sweep(data, "relu", 0.01, 600, T=300, seed=(), variables=ANSWERS))
    assert list(ds.data_vars) == [*ANSWERS, "theory_status"] and ds.test_mse.isnull()


def test_seeds_that_contradict_the_theory_replace_it():
    ds = run(sweep(**CALM, seed=range(5))).drop_vars(ANSWERS)
    ds["test_mse_empirical"] *= 2
    assert_allclose(ds.rmt.summary().test_mse, ds.test_mse_empirical.mean())


@pytest.mark.parametrize("method", ["iterative", "sketch"])
def test_an_estimate_is_trusted_only_at_a_small_dispersion(method):
    axes = DATA, "erf", [1e-6, 1], [20, 200]
    ds = run(rmt.Sweep(*axes, T=200, seed=(), method=method, variables=ANSWERS[:2])).squeeze()
    drawn = run(rmt.Sweep(DATA, "erf", 1, 200, T=200, seed=range(20), theory=False)).squeeze()
    calm = ds.sel(gamma=1, n=200)
    deviation = np.hypot(calm.test_mse_uncertainty, drawn.test_mse_uncertainty)
    assert abs(calm.test_mse - drawn.test_mse) < 3 * deviation < 0.15 * drawn.test_mse
    assert ds.test_mse.sel(gamma=1e-6, n=200).isnull()


def test_an_accuracy_simulates_only_the_cells_that_need_it():
    ds = run(sweep(seed=[0, 1], accuracy=0.05)).squeeze()
    assert (ds.test_mse_uncertainty <= 0.05 * ds.test_mse).all() and ds.sizes["seed"] == 2
    assert ds.test_mse_seeds.sel(CALM) == 0 and "extra_seeds" not in ds
    count = int(ds.test_mse_seeds.sel(PEAK))
    seeds = [0, 1, *range(FIRST_EXTRA_SEED, FIRST_EXTRA_SEED + count - 2)]
    drawn = [ridge_errors(DATA.load(T=40), "relu", 1e-3, 40, seed)[1] for seed in seeds]
    expected = np.mean(drawn), np.std(drawn, ddof=1) / count**0.5
    assert_allclose(ds.sel(PEAK)[ANSWERS[:2]].to_array(), expected)


def test_the_peak_stops_at_max_seeds_and_says_so():
    with pytest.warns(rmt.TheoryWarning, match="less accurate than asked after max_seeds=30"):
        ds = run(sweep(40, 0, accuracy=0.02, max_seeds=30))
    assert ds.test_mse_seeds == 30 and ds.test_mse_uncertainty > 0.2 * ds.test_mse


def test_the_stopping_rule_biases_neither_the_mean_nor_its_uncertainty(rng):
    """Each of 20,000 cells draws skewed errors of mean 1. To stop at the first chance is 1% low."""
    spec = sweep(40, np.arange(1.0, 20_001), theory=False, accuracy=0.04, max_seeds=500)._spec
    spec = replace(spec, accuracy=replace(spec.accuracy, answers=spec.answers[:1]))

    def simulate(part):
        cells = Buffer(schema.of(part))
        errors = 0.8 + 0.2 * rng.exponential(size=part.mask.shape)
        cells.arrays["test_mse_empirical"][...] = np.where(part.mask, errors, np.nan)
        return cells, []

    buffer = Buffer(schema.of(spec))
    assert not refine(spec, Evidence(spec, buffer), simulate)
    mean, uncertainty, _ = (buffer.arrays[name] for name in ANSWERS)
    assert (uncertainty <= 0.04 * mean).all()
    assert abs(mean.mean() - 1) < 0.1 * mean.std()
    assert_allclose(np.mean(uncertainty**2) ** 0.5, mean.std(), rtol=0.1)


def test_a_store_resumes_extends_and_keeps_its_best_answers(tmp_path):
    store, whole = tmp_path / "s.zarr", sweep(accuracy=0.05)
    run(sweep(40, 1e-3, accuracy=0.05, max_seeds=24), store)
    before = whole.plan(store=store)
    assert before.further_cells >= 3 and before.further_seconds > 0 and "further" in str(before)
    expected = run(whole)
    xr.testing.assert_allclose(run(whole, store), expected)
    assert whole.plan(store=store).further_cells == 0
    xr.testing.assert_allclose(run(sweep(), store), expected)
    xr.testing.assert_allclose(xr.open_zarr(store)[ANSWERS].load(), expected[ANSWERS])
    xr.testing.assert_allclose(run(whole, tmp_path / "copy.zarr", reuse=store), expected)
    run(sweep(seed=[7]), store)
    after = xr.open_zarr(store).test_mse_seeds.sel(PEAK)
    assert after.values == expected.test_mse_seeds.sel(PEAK).values + 1


@pytest.mark.parametrize("writes", range(2, 14, 2))
@pytest.mark.slow
def test_a_crash_within_a_round_changes_no_answer(writes, tmp_path, monkeypatch):
    peak, overwrite, left = sweep(**PEAK, accuracy=0.03, max_seeds=24), Writer.overwrite, [writes]

    def crashing(writer, name, *arguments):
        left[0] -= "extra" in name
        if not left[0]:
            raise MemoryError("the crash")
        overwrite(writer, name, *arguments)

    with monkeypatch.context() as patched, pytest.raises(MemoryError, match="the crash"):
        patched.setattr(Writer, "overwrite", crashing)
        run(peak, tmp_path / "s.zarr")
    xr.testing.assert_allclose(run(peak, tmp_path / "s.zarr"), run(peak))


def test_a_stores_answers_use_all_its_seeds_and_come_with_its_next_run(tmp_path):
    store = tmp_path / "s.zarr"
    run(sweep(seed=[0, 1], variables=["test_mse_theory", "test_mse_empirical"]), store)
    assert "test_mse" not in xr.open_zarr(store) and "lacks test_mse" in cli("info", store)
    run(sweep(seed=[2]), store)
    expected = run(sweep(seed=range(3)))[ANSWERS]
    xr.testing.assert_allclose(xr.open_zarr(store)[ANSWERS].load(), expected)


@pytest.mark.parametrize("options", [{"seed": [0, 1]}, {"accuracy": 0.1, "data_seed": [0, 1]}])
def test_a_lazy_dataset_has_the_same_answers(options):
    lazy = rmt.Sweep(DATA, ["relu", "sign"], [1e-3, 1], 30, T=[30, 60], **{"seed": ()} | options)
    xr.testing.assert_allclose(lazily(lazy), run(lazy))


@pytest.mark.slow
@pytest.mark.parametrize("detach", [False, True])
def test_a_cluster_gives_the_same_answers(detach, client, tmp_path):
    accurate = sweep(accuracy=0.05)
    found = accurate.submit(tmp_path / "s.zarr", client=client, detach=detach).result()
    xr.testing.assert_allclose(found, run(accurate))
    xr.testing.assert_allclose(accurate.to_dataset().compute(scheduler=client), found)


def test_a_reservoir_and_another_loss_are_answered_too():
    data = rmt.datasets.narma10(260, test_size=50)
    echo = rmt.ReservoirSweep(data, "tanh", 1e-3, 30, [0.1, 1.2], seed=(), accuracy=0.05)
    ds = run(echo)
    assert ds.test_mse_seeds.values.ravel()[0] == 0 < ds.test_mse_seeds.values.ravel()[1]
    xr.testing.assert_allclose(lazily(echo), ds)
    pair = rmt.datasets.digits((3, 8), test_size=100)
    ds = run(rmt.Sweep(pair, "relu", 1, 50, T=40, seed=range(10), loss="logistic"))
    assert_allclose(ds.test_loss, ds.test_loss_empirical.mean("seed"), rtol=0.05)


def test_best_ensemble_and_heat_maps_use_the_answer():
    ds = run(sweep(gamma=[1e-3, 1, 100], seed=range(3)))
    with pytest.warns(UserWarning, match="on the edge"):
        best = ds.assign(test_mse=ds.test_mse / ds.gamma).rmt.best()
    assert (best.gamma == 100).all()
    both = ds.rmt.ensemble([1, np.inf])
    assert_allclose(both.sel(k=1), ds.test_mse)
    assert_allclose(both.sel(k=np.inf), ds.test_bias_theory + ds.test_bias_correction)
    mesh = ds.rmt.plot_heatmap(x="n", y="gamma").collections[0]
    assert_allclose(np.sort(mesh.get_array(), axis=None), np.sort(ds.test_mse, axis=None))


def test_the_ensemble_is_the_error_of_averaged_networks():
    X, Y, X_test, Y_test = DATA.load(T=100)
    predictions = []
    for seed in range(200):
        F, F_test = (np.maximum(A @ rmt.random_weights(50, 64, seed).T, 0) for A in (X, X_test))
        predictions.append(F_test @ np.linalg.solve(F.T @ F + np.eye(50), F.T @ Y))
    misses = np.reshape(predictions, (50, 4, *Y_test.shape)).mean(axis=1) - Y_test
    ds = run(rmt.Sweep(DATA, "relu", 0.01, 50, T=100, seed=()))
    assert_allclose(ds.rmt.ensemble(4), np.mean(np.sum(misses**2, axis=2)), rtol=0.015)


def test_best_warns_of_a_rival_without_an_answer():
    ds = run(sweep(40))
    ds["test_mse_theory"].loc[{"gamma": 1e-3}] = 0.01
    with (
        pytest.warns(UserWarning, match="on the edge"),
        pytest.warns(rmt.TheoryWarning, match="better rival that has no test_mse"),
    ):
        assert ds.rmt.best().gamma == 1


def test_a_mean_over_data_seeds_does_not_skip_the_hard_ones():
    ds = run(sweep(**CALM, data_seed=range(3), variables=ANSWERS))
    assert_allclose(ds.rmt.summary().test_mse, ds.test_mse.mean())
    assert ds.rmt.summary().test_mse_uncertainty > ds.test_mse.std(ddof=1) / 3**0.5
    ds["test_mse"].loc[{"data_seed": 1}] = np.nan
    assert ds.rmt.summary().test_mse.isnull()


def test_a_scenario_takes_an_accuracy_and_info_says_when_it_is_needed(tmp_path):
    scenario, store = tmp_path / "s.toml", tmp_path / "s.zarr"
    text = '[data]\nsource = "digits"\n[sweep]\nsigma = "relu"\n'
    text += "gamma = 1e-3\nn = 40\nT = 40\nseed = []"
    scenario.write_text(text)
    cli("run", scenario, "-o", store)
    assert "test_mse is missing in 1 of 1 cells" in cli("info", store)
    scenario.write_text(text + "\naccuracy = 0.1\nmax_seeds = 50")
    assert "further seeds in up to 1 cells" in cli("plan", scenario, "-o", store)
    cli("run", scenario, "-o", store)
    assert "0 by theory and 1 by simulation" in cli("info", store)
    header = cli("export", store).splitlines()[0].split(",")
    assert set(ANSWERS) < set(header) and "extra_seeds" not in header


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accuracy": 2}, "For 2%, give 0.02"),
        ({"accuracy": 0}, "above 0"),
        ({"accuracy": "2%"}, "not a number"),
        ({"accuracy": 0.02, "max_seeds": 1}, "max_seeds=1"),
        ({"max_seeds": 50}, "no effect without an accuracy"),
        ({"n": np.inf}, "KernelSweep"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sweep(**options)


def test_seeds_that_cannot_be_simulated_lose_no_other_cell():
    with pytest.raises(rmt.SweepError, match="cannot be simulated") as caught:
        run(sweep(10**12, 1, accuracy=1e-9))
    assert caught.value.results.test_mse.notnull().all()


def test_many_seeds_share_a_task_and_one_that_fails_fails_alone(monkeypatch):
    def fussy(problem, regions, precision):
        if regions[0].seed == 57:
            raise ArithmeticError("not this one")
        return projections(problem, regions, precision)

    projections = simulation.projections
    monkeypatch.setattr(simulation, "projections", fussy)
    many = rmt.Sweep(DATA, "relu", 1, 3, T=40, seed=range(400), theory=False)
    assert many.plan(workers=1, threads=2).tasks < 10
    with pytest.raises(rmt.SweepError, match=r"seed=57 \(1 cells\).*not this one") as caught:
        run(many)
    errors = caught.value.results.test_mse_empirical.values.ravel()
    assert np.flatnonzero(np.isnan(errors)).tolist() == [57]
    assert_allclose(errors[58], ridge_errors(DATA.load(T=40), "relu", 1, 3, 58)[1])


def test_reprs_show_values_and_other_libraries_names_get_a_hint():
    assert "0.001, 1" in repr(sweep()) and "accuracy=0.02" in repr(sweep(accuracy=0.02))
    assert "Sweep" in repr(sweep().grid.rmt) and "best" in repr(sweep().grid.rmt)
    assert "sigma='relu', n=5, p=3, T=3" in repr(rmt.Resolvent(np.eye(3), "relu", 5))
    with pytest.raises(ValueError, match="Did you mean 'gaussian'"):
        rmt.KernelSweep(DATA, "rbf", 1)


def test_the_error_rate_of_a_narrow_network_on_ten_classes_is_simulated():
    axes = DATA, "relu", 1, [16, 256]
    ds = run(rmt.Sweep(*axes, T=100, seed=(), accuracy=0.02)).squeeze()
    drawn = run(rmt.Sweep(*axes, T=100, seed=range(40), theory=False)).squeeze()
    assert ds.misclassification_seeds.values.tolist() == [16, 0] and not ds.test_mse_seeds.any()
    deviation = np.hypot(ds.misclassification_uncertainty, drawn.misclassification_uncertainty)
    assert (abs(ds.misclassification - drawn.misclassification) < 3 * deviation).all()


def test_rare_features_do_not_pass_for_trusted_theory():
    """The theory gives 0.26, and a thousand networks 0.32."""
    X = np.random.default_rng(0).standard_normal((300, 3))
    data = rmt.datasets.from_arrays(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], test_size=100)
    assert run(rmt.Sweep(data, "paired_fourier", 0.1, 300, T=100, seed=())).test_mse.isnull()


def test_answers_that_are_out_of_date_are_renewed_and_masks_over_seeds_do_no_harm():
    early, ds = run(sweep(seed=range(2))), run(sweep(seed=range(6)))
    stale = ds.assign(early[ANSWERS].reset_coords(drop=True))
    assert_allclose(stale.rmt.summary().test_mse, ds.test_mse)
    assert_allclose(ds.where(ds.empirical_status == 1).rmt.summary().test_mse, ds.test_mse)


def test_a_cell_that_lacks_its_diagnostics_is_not_said_to_be_in_doubt(tmp_path):
    run(sweep([160, 200], 1, variables="test_mse_theory"), tmp_path)
    run(sweep(**CALM), tmp_path)
    assert xr.open_zarr(tmp_path).test_mse_seeds.sel(n=200).isnull()
    assert "run the whole grid" in cli("info", tmp_path) and "trusted" not in cli("info", tmp_path)


def test_reused_seeds_count_and_answers_alone_can_be_plotted(tmp_path):
    accurate = run(sweep(accuracy=0.1, variables="test_mse"), tmp_path)
    assert_allclose(run(sweep(), reuse=tmp_path).test_mse, accurate.test_mse)
    one = accurate.sel(n=40)
    assert_allclose(one.rmt.plot_errors().lines[0].get_ydata(), one.test_mse.squeeze())
