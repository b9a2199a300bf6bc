"""The correction for finite size, and the doubt that rests on it."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from oracles import run, unprocessed
from sklearn.datasets import load_breast_cancer

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.linalg import eigen
from rmt_dask.models.weights import Network
from rmt_dask.theory import residuals

TEACHER = rmt.datasets.teacher("tanh")
HEAVY = {"sigma": "laplacian_fourier", "gamma": 1e-3, "n": 200, "p": 10, "T": 300, "seed": ()}


def transcribed(X, Y, X_test, Y_test, cell, columns):
    """The formulas of docs/theory.md for relu, with dense inverses and exact means."""
    n, kappa, W = (
        cell.n.item(),
        cell.effective_ridge.item(),
        Network(0, purpose=1).weights(slice(0, columns), X.shape[1]),
    )
    f, f_test = np.maximum(X @ W.T, 0), np.maximum(X_test @ W.T, 0)
    phi, cross = rmt.kernel_matrix("relu", X), rmt.kernel_matrix("relu", X_test, X)
    R = np.linalg.inv(phi + kappa * np.eye(len(X)))
    q, d, d3 = (np.sum(f * (A @ f), 0) for A in (R, R @ phi @ R, R @ phi @ R @ phi @ R))
    df2 = np.trace(phi @ R @ phi @ R)
    d, d3 = d * df2 / d.mean(), d3 * df2 / d.mean()
    t, t2, rho = f.T @ R @ Y, f.T @ R @ phi @ R @ Y, f_test - cross @ R @ f
    tt, g, g2 = np.sum(t * t, 1), np.mean(rho**2, 0), np.mean(rho * (cross @ R @ R @ f), 0)
    shift = 0
    for _ in range(3):
        w = 1 / np.maximum(1 + (q - q.mean()) / n + shift, 0.05)
        shift = -np.mean((w - 1) * d) / n
    x = w - 1
    A, M = (1 + np.mean(x * np.sum(t * t2, 1)) / tt.mean()) ** -2, (1 + np.mean(x * d3) / df2) ** -2
    G, slack = 1 - 2 * kappa * np.mean(x * g2) / g.mean(), n - M * np.mean(w**2 * d**2) / df2
    echo = M * np.mean(w**2 * d * g) * np.mean(w**2 * d * tt) / (df2 * slack)
    ratio = A * G * (np.mean(w**2 * tt * g) + echo) / n * (n - df2) / (tt.mean() * g.mean())
    moved = rho @ ((x - x.mean())[:, None] * t) / columns + x.mean() * kappa * cross @ R @ R @ Y
    bias = -2 * np.sum((Y_test - cross @ R @ Y) * moved) / len(X_test)
    return bias + (ratio - 1) * cell.test_variance_theory.item()


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(("gamma", "n"), [(1e-3, 80), (1e-4, 400), (0.1, 60), (0.03, 900)])
def test_the_correction_equals_a_dense_transcription(gamma, n, outputs):
    X, y, X_test, y_test = rmt.datasets.teacher("tanh", outputs=outputs, test_size=100).load(
        30, 150
    )
    Y, Y_test = y.reshape(150, -1), y_test.reshape(100, -1)
    cell = run(rmt.Sweep(unprocessed(X, Y, X_test, Y_test), "relu", gamma, n, seed=())).squeeze()
    few, many = (transcribed(X, Y, X_test, Y_test, cell, columns) for columns in (256, 2048))
    is_noisy = cell.dispersion > 0.15 or abs(few) > 0.025 * cell.test_mse_theory
    expected = many if is_noisy and cell.dispersion <= 0.4 else few
    assert cell.test_mse_correction == pytest.approx(
        expected, 0.05, 5e-4 * cell.test_mse_theory.item()
    )


def test_left_out_residuals_equal_those_of_refitting(rng):
    X, Y = rng.normal(size=(20, 4)), rng.normal(size=(20, 2))
    phi, f = rmt.kernel_matrix("relu", X), np.maximum(X @ rng.normal(size=(4, 7)), 0)

    def refitted(values, kappa):
        rest = [np.arange(20) != i for i in range(20)]
        fits = (
            phi[i, r] @ np.linalg.solve(phi[r][:, r] + kappa * np.eye(19), values[r])
            for i, r in enumerate(rest)
        )
        return values - np.array(list(fits))

    factored = eigen.decompose(phi, "relu")
    found = residuals.left_out(factored, Y, np.array([0.3]))(factored.vectors.T @ f, slice(0, 7))
    (rho, e), (rho2, e2) = ((refitted(f, k), refitted(Y, k)) for k in (0.3, 0.3 * (1 + 1e-6)))
    slopes = np.mean(rho * (rho2 - rho), 0) * 1e6, np.sum(e * (e2 - e)) * 1e6 / 20
    expected = np.mean(rho**2, 0), slopes[0], rho.T @ e / 20, np.sum(e * e) / 20, slopes[1]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours[0], theirs, rtol=1e-4)


def test_many_outputs_are_corrected_as_their_copies_are():
    X, y, X_test, y_test = TEACHER.load(10, 100)
    one, many = (
        run(
            rmt.Sweep(
                unprocessed(X, np.tile(y[:, None], d), X_test, np.tile(y_test[:, None], d)),
                "relu",
                0.01,
                50,
                seed=(),
            )
        )
        for d in (1, 40)
    )
    assert_allclose(many.test_mse_correction, 40 * one.test_mse_correction, rtol=1e-8)


def test_a_cell_is_corrected_alike_in_any_grid(digits):
    grid = run(rmt.Sweep(digits, "relu", np.logspace(-5, 2, 8), [20, 90, 100, 400], T=100, seed=()))
    for index in ({"gamma": 0, "n": 1}, {"gamma": 3, "n": 0}, {"gamma": 7, "n": 3}):
        cell = grid.isel(index)
        alone = run(rmt.Sweep(digits, "relu", cell.gamma.item(), cell.n.item(), T=100, seed=()))
        assert_allclose(alone.test_mse_correction.item(), cell.test_mse_correction.item(), 1e-8)


def test_the_peak_is_in_doubt_and_exact_fits_are_not(digits):
    peak = run(rmt.Sweep(digits, "relu", 0, 60, T=60, seed=()))
    assert peak.test_mse_correction.item() == np.inf and peak.rmt.doubtful().item()
    noiseless = rmt.Sweep(rmt.datasets.teacher(noise=0), "linear", 0, 200, 5, 50)
    assert not noiseless.run(progress=False).rmt.doubtful().item()


def test_breast_cancer_is_in_doubt_and_corrected_towards_the_simulation():
    data = rmt.datasets.from_arrays(*load_breast_cancer(return_X_y=True))
    with pytest.warns(rmt.TheoryWarning, match="in doubt"):
        rmt.Sweep(data, "relu(bias=1)", 1e-5, 400, T=200, seed=()).run(progress=False)
    cell = run(rmt.Sweep(data, "relu(bias=1)", 1e-5, 400, T=200, seed=range(60))).rmt.summary()
    plain, corrected = (
        abs(cell[f"test_mse_{x}"] - cell.test_mse_mean) for x in ("theory", "corrected")
    )
    assert cell.doubtful and corrected < plain / 2


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("method", ["dense", "iterative"])
@pytest.mark.parametrize("variables", [None, "test_mse_theory"])
def test_heavy_tails_are_in_doubt_on_every_path(variables, method, lazily):
    sweep = rmt.Sweep(TEACHER, **HEAVY, method=method, variables=variables)
    with pytest.warns(rmt.TheoryWarning) as caught:
        ds = sweep.to_dataset().compute() if lazily else sweep.run(progress=False)
    where, cure = str(caught[0].message).split("\n")
    assert (
        "laplacian_fourier(length=1) at gamma=0.001, n=200, p=10, T=300" in where
        and "accuracy=0.02" in cure
    )
    if variables:
        assert set(ds.data_vars) == {"test_mse_theory", "theory_status"}
        with pytest.raises(ValueError, match="lack dispersion"):
            ds.rmt.doubtful()
    else:
        assert ds.rmt.doubtful().item()


def test_an_estimated_dispersion_is_near_the_exact_one(digits):
    exact, rough = (
        run(rmt.Sweep(digits, "relu", [0.01, 1], [30, 300], T=300, seed=(), method=method))
        for method in ("dense", "iterative")
    )
    assert_allclose(rough.dispersion, exact.dispersion, rtol=0.35)
    assert rough.test_mse_correction.isnull().all()


def test_seeds_that_contradict_the_theory_raise_a_doubt(digits):
    ds = rmt.Sweep(digits, "relu", [0.1, 1], 300, T=100, seed=range(10)).run(progress=False)
    assert not ds.rmt.doubtful().any() and not ds.chunk().rmt.doubtful().any()
    off = ds.assign(test_mse_theory=ds.test_mse_theory * xr.DataArray([1.2, 1.03], dims="gamma"))
    assert off.rmt.doubtful().values.ravel().tolist() == [True, False]
    assert not off.isel(seed=[0, 1]).rmt.doubtful().any()  # two seeds prove little


def test_a_released_store_gains_the_correction_and_the_answers(digits, tmp_path):
    sweep = rmt.Sweep(digits, "relu", [0.1, 1], 200, T=50, seed=0)
    whole = run(sweep, tmp_path)
    new = [name for name in whole if "derived" in whole[name].attrs or "correction" in name]
    without = xr.open_zarr(tmp_path).load().drop_vars(new)  # as in 0.1
    with warnings.catch_warnings(action="ignore"):  # that Zarr has yet to specify consolidation
        without.drop_encoding().to_zarr(tmp_path, mode="w")
    with pytest.warns(UserWarning, match=r"variables=\['test_mse_correction'\]"):
        without.rmt.doubtful()
    assert sweep.plan(store=tmp_path).cells_left == 2  # the theory's
    run(sweep, tmp_path)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path).load(), whole)


def test_plots_and_exports_show_the_correction_and_the_doubt(digits, tmp_path):
    ds = run(rmt.Sweep(digits, "relu", 1e-3, [4, 30, 900], T=60, seed=0), tmp_path / "s.zarr")
    ax = ds.rmt.plot_errors(metric="test_mse", corrected=True)
    [line] = [line for line in ax.lines if line.is_dashed() and len(line.get_xdata())]
    assert_allclose(
        line.get_ydata()[1:], (ds.test_mse_theory + ds.test_mse_correction).squeeze()[1:]
    )
    plt.close()
    for options in ([], ["--summary"]):
        header, *rows = (
            CliRunner().invoke(main, ["export", str(tmp_path / "s.zarr"), *options]).stdout.split()
        )
        marks = [row.split(",")[header.split(",").index("doubtful")] for row in rows]
        assert (marks[0], marks[2]) == ("True", "False")


def test_best_warns_of_missing_rivals_and_of_the_edge(digits):
    ds = run(rmt.Sweep(digits, "relu", [1e-3, 0.1, 100], [200, 400], T=100, seed=()))
    with warnings.catch_warnings(action="error"):
        assert not ds.rmt.best().on_edge.any()
    with pytest.warns(UserWarning, match=r"1 of 2 best cells were chosen with .* missing .*n=400"):
        ds.where((ds.n == 200) | (ds.gamma == 0.1)).rmt.best()
    with pytest.warns(UserWarning, match="edge of the grid in gamma"):
        assert ds.sel(gamma=[0.1, 100]).rmt.best().on_edge.all()


def test_the_edge_is_at_the_least_and_the_greatest_value_even_at_zero(digits):
    ds = run(rmt.Sweep(digits, "relu", [0, 10, 100], 10, T=500, seed=()))
    assert ds.test_mse_theory.argmin("gamma").item() == 0
    for order in ([0, 1, 2], [1, 0, 2]):
        with pytest.warns(UserWarning, match="edge of the grid in gamma, at zero"):
            assert ds.isel(gamma=order).rmt.best().on_edge.item()


def test_each_value_of_a_mixed_cell_says_how_it_was_made(digits, tmp_path):
    def into_the_store(method, *names):
        sweep = rmt.Sweep(digits, "relu", 0.1, 200, T=300, seed=(), method=method, variables=names)
        run(sweep, tmp_path)
        return xr.open_zarr(tmp_path).load()

    exact = into_the_store("dense", "test_mse_theory", "test_mse_theory_stderr")
    with pytest.warns(UserWarning, match="1 exact cells gain estimated variables"):
        mixed = into_the_store("iterative", "test_bias_theory", "test_variance_theory")
    assert mixed.theory_status == 3 and mixed.test_mse_theory == exact.test_mse_theory
    with pytest.warns(UserWarning, match="keep their values"):
        mixed = into_the_store("dense", "dof", "test_bias_theory")
    marked = {name for name in mixed.data_vars if name.endswith("_is_exact") and mixed[name] == 1}
    exact = "test_mse_theory", "test_mse_theory_stderr", "dof", "dispersion", "test_mse_correction"
    assert marked == {f"{name}_is_exact" for name in exact}


def test_best_warns_where_candidates_have_different_data_seeds(digits):
    ds = run(rmt.Sweep(digits, "relu", [1e-3, 0.1, 100], 400, T=100, seed=(), data_seed=[0, 1]))
    with pytest.warns(UserWarning, match="seeds missing"):
        ds.where((ds.data_seed == 0) | (ds.gamma < 100)).rmt.best()


def test_doubts_outlive_a_summary_and_a_narrower_rerun(tmp_path):
    ds = run(rmt.Sweep(TEACHER, **HEAVY), tmp_path)
    assert ds.rmt.summary().drop_vars("dispersion").rmt.doubtful().item()
    with pytest.warns(rmt.TheoryWarning, match="in doubt"):
        rmt.Sweep(TEACHER, **HEAVY, variables="test_mse_theory").run(tmp_path, progress=False)


@pytest.mark.parametrize(
    "sweep",
    [
        rmt.ReservoirSweep(
            rmt.datasets.narma10(400, test_size=50, washout=20),
            *("tanh(scale=0.3, bias=0.2)", 1e-2, 200, 0.9),
            T=150,
            seed=(),
            variables="test_mse_theory",
        ),
        rmt.Sweep(rmt.datasets.digits(), "relu", 1e-6, 50, T=50, variables="train_mse_theory"),
        rmt.Sweep(rmt.datasets.digits(), "relu", 1e-6, 4, T=50, variables="loo_mse_theory"),
        rmt.ForecastSweep(
            rmt.datasets.digits(), "relu", 1e-6, 200, T=200, pilot=100, variables="test_mse_upper"
        ),
        rmt.PopulationSweep(rmt.Population.isotropic("relu", 3), 1e-6, 60, 30, variables="bias"),
    ],
    ids=["reservoir", "train", "left out", "forecast", "population"],
)
def test_a_store_keeps_the_doubt_of_whichever_errors_it_has(sweep, tmp_path):
    for _ in range(2):
        with pytest.warns(rmt.TheoryWarning, match="in doubt in 1 cell") as caught:
            results = sweep.run(tmp_path, progress=False)
        assert caught[0].filename == __file__
        assert len([name for name in results if not name.endswith("status")]) == 1
    assert xr.open_zarr(tmp_path).rmt.doubtful().all()
