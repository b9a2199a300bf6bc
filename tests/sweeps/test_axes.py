"""Ratios, the kernel ridge and any parameter as axes: each cell is that of a plain sweep."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import lazily, run, tiny_grid
from routes import using

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.datasets import gaussian_mixture, teacher
from rmt_dask.models.features import Layer
from rmt_dask.theory import equations

pytestmark = pytest.mark.filterwarnings("ignore:The theory for .* uses the Gaussian")
VALUES = {
    "ridge": [0.05, 1.0, 7.0],
    "n_over_T": [0.01, 0.02, 0.7, 2.5],  # the first two round to one width
    "p_over_T": [0.2, 0.5],
    "length": [0.5, 2.0],
    "scale": [0.5, 1.0, 3.0],
    "slope": [-1.0, 0.3],
    "noise": [0.0, 0.1, 0.8],
    "teacher_scale": [0.5, 2.0],
    "outputs": [1, 2],
    "weights": ["gaussian", "rademacher"],
}
PLAIN = {"gamma": [1e-4, 0.3], "n": [7, 40], "p": [4, 9]}
TWINS = {"ridge": "gamma", "n_over_T": "n", "p_over_T": "p"}
LABELS = {"fourier": ("length", "scale"), "leaky_relu": ("slope", "scale"), "erf(scale=2)": ()}


def sweep_of(axes, **options):
    over = {name: axes[name] for name in axes.keys() & VALUES.keys() - TWINS.keys()}
    others = {name: values for name, values in axes.items() if name not in over}
    return rmt.Sweep(
        teacher("tanh", test_size=30, preprocess="center"), **others, over=over, **options
    )


def plain_cell(sigma, at):
    """A sweep of one cell, written out in full."""
    own = ", ".join(f"{name}={at[name]}" for name in LABELS[sigma] if name in at)
    size = {x: at.get(x) or max(round(at[f"{x}_over_T"] * at["T"]), 1) for x in "np"}
    gamma = at["gamma"] if "gamma" in at else at["ridge"] * size["n"] / at["T"]
    options = {"outputs": at.get("outputs", 1), "test_size": 30, "preprocess": "center"}
    data = teacher(f"tanh(scale={at.get('teacher_scale', 1)})", at.get("noise", 0.1), **options)
    options = {"T": at["T"], "seed": at["seed"], "weights": at.get("weights", "gaussian")}
    return run(rmt.Sweep(data, f"{sigma}({own})" if own else sigma, gamma, **size, **options))


def assert_cells_are_plain(results, count, rng):
    done = np.argwhere(results.empirical_status.values == 1)
    for place in done[rng.choice(len(done), min(count, len(done)), replace=False)]:
        cell = results.isel(dict(zip(results.empirical_status.dims, place, strict=True)))
        at = {dim: cell[dim].item() for dim in results.dims}
        name = at.pop("sigma").partition("(")[0]
        expected = plain_cell(next(x for x in LABELS if x.startswith(name)), at).squeeze()
        for name in ("gamma", "n", "p", "ridge"):
            assert_allclose(cell[name], expected[name])
        for name, values in expected.filter_by_attrs(derived=None).items():  # those of one seed
            assert_allclose(cell[name], values, rtol=1e-9, atol=1e-13, err_msg=name)


def full(names):
    axes = {"sigma": list(LABELS), **PLAIN, "T": [12, 30], "seed": [0, 1]}
    axes = {k: v for k, v in axes.items() if k not in map(TWINS.get, names)}
    return axes | {name: VALUES[name] for name in names}


@pytest.mark.slow
@settings(max_examples=12)
@given(names=st.sets(st.sampled_from(list(VALUES)), min_size=1, max_size=3), lazy=st.booleans())
def test_any_cell_is_the_plain_sweeps(names, lazy):
    sweep = sweep_of(full(names) | {"seed": 1} | ({} if "p_over_T" in names else {"p": 4}))
    assert_cells_are_plain((lazily if lazy else run)(sweep), 6, np.random.default_rng(0))


@settings(max_examples=8)
@given(data=st.data())
@pytest.mark.slow
def test_any_sequence_of_extensions_stores_the_right_cells(data):
    whole = full(data.draw(st.sets(st.sampled_from(list(VALUES)), min_size=1, max_size=3)))
    whole["sigma"], rng, each = ["fourier", "leaky_relu"], np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as store:
        for _ in range(3):
            axes = {
                name: data.draw(st.lists(st.sampled_from(x), min_size=1, max_size=2, unique=True))
                for name, x in whole.items()
            }
            sweep = sweep_of(axes | {"sigma": data.draw(st.permutations(whole["sigma"]))})
            dim = data.draw(st.sampled_from(list(sweep.grid.dims)))
            each.append(run(sweep.where(sweep.grid[dim] == sweep.grid[dim][-1]), store))
        stored = xr.open_zarr(store).load()
    assert_cells_are_plain(stored, 6, rng)
    for results in each:
        kept = stored.test_mse_empirical.sel({dim: results[dim].values for dim in results.dims})
        assert_allclose(
            kept.where(results.empirical_status.values == 1), results.test_mse_empirical
        )


@pytest.mark.parametrize(
    ("route", "ratios"),
    [
        ("blockwise-tall", [0.1, 0.101, 0.5]),
        ("blockwise-wide", [2, 2.001, 3]),
        ("iterative", [0.5]),
    ],
)
@pytest.mark.slow
def test_every_route_takes_the_new_axes(route, ratios, client):
    axes = {"ridge": [0.1, 2], "n_over_T": ratios, "T": [60, 100], "p": 5, "seed": 0}
    options = {"over": {"noise": [0, 0.5], "length": [1, 2]}, "variables": "test_mse_empirical"}
    sweep = rmt.Sweep(teacher(test_size=40), "fourier", **axes, **options)
    found = run(using(sweep, route, tile=64), client=client if route != "iterative" else None)
    assert_allclose(found.test_mse_empirical, run(sweep).test_mse_empirical, rtol=1e-5)


def test_the_other_sweeps_take_them():
    over = {"flip": [0, 0.2], "degree": [2, 3]}
    found = run(
        rmt.KernelSweep(gaussian_mixture(), "polynomial", 0.1, T=40, p_over_T=0.5, over=over)
    )
    plain = run(rmt.KernelSweep(gaussian_mixture(flip=0.2), "polynomial(degree=2)", 0.1, 20, 40))
    assert found.kernel.item() == "polynomial(alpha=1, c=1)"
    for name, values in plain.data_vars.items():
        assert_allclose(found[name].sel(flip=0.2, degree=2), values, rtol=1e-9)
    axes = {"ridge": 0.3, "n_over_T": [0.5, 2], "T": [40, 200]}
    found = run(
        rmt.PopulationSweep("power_law", **axes, over={"capacity": [2, 3], "noise": [0, 1]})
    )
    plain = run(rmt.PopulationSweep("power_law(3, noise=1)", 0.6, 400, 200))
    assert_allclose(
        found.test_mse.sel(n_over_T=2, T=200, capacity=3, noise=1), plain.test_mse.item()
    )
    found = run(rmt.ForecastSweep(teacher(), "erf", p=5, **axes, pilot=50, over={"noise": [0, 1]}))
    plain = run(rmt.ForecastSweep(teacher(noise=1), "erf", 0.6, 400, 5, 200, pilot=50))
    for name, values in plain.data_vars.items():
        assert_allclose(found[name].sel(n_over_T=2, T=200, noise=1), values.item())
    options = {"p": 5, "T": 40, "seed": 0, "eigenvalue": [0.1, 1]}
    sweep = rmt.SpectrumSweep(
        teacher(), "erf", n_over_T=2, weights="student_t", over={"df": [3, 9]}, **options
    )
    plain = run(rmt.SpectrumSweep(teacher(), "erf", 80, weights="student_t(9)", **options))
    assert_allclose(run(sweep).cdf_empirical.sel(df=9), plain.cdf_empirical)


def test_a_users_activation_takes_its_scale_and_a_store_knows_its_function(tmp_path):
    def sweep(function, scales):
        own = rmt.Activation("own", function, bias=0.5)
        return rmt.Sweep(teacher(), own, 1, 9, 3, 20, 0, over={"scale": scales})

    found = run(sweep(np.tanh, [1, 2]), tmp_path)
    plain = run(rmt.Sweep(teacher(), "tanh(scale=2, bias=0.5)", 1, 9, 3, 20, 0))
    assert found.sigma.item() == "own(bias=0.5)"
    assert_allclose(found.test_mse_theory.sel(scale=2), plain.test_mse_theory)
    with pytest.raises(rmt.StoreError, match="gives other values"):
        run(sweep(np.sin, [3]), tmp_path)
    with pytest.raises(rmt.StoreError, match=r"the axes \['scale'\] where this one has none"):
        run(rmt.Sweep(teacher(), "tanh", 1, 9, 3, 20, 0), tmp_path)


def test_one_decomposition_and_one_projection_serve_the_axes_that_allow_it():
    axes = {"ridge": [0.1, 1], "n_over_T": [0.5, 2], "p": 5, "T": 30}
    with mock.patch.object(equations, "of_kernel", wraps=equations.of_kernel) as decompose:
        over = {"noise": [0, 0.1, 1], "length": [1, 2]}
        run(rmt.Sweep(teacher(), ["relu", "fourier"], **axes, seed=(), over=over))
    assert decompose.call_count == 3  # relu has no length
    with mock.patch.object(Layer, "project", autospec=True, side_effect=Layer.project) as project:
        over |= {"slope": [0, 0.5]}
        run(
            rmt.Sweep(teacher(), ["leaky_relu", "fourier"], **axes, seed=0, over=over, theory=False)
        )
    assert project.call_count == 2  # the training set and the test set


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ridge": 1}, "gamma and ridge are both given.*Leave one out"),
        ({"n_over_T": 1}, "n and n_over_T are both given"),
        ({"gamma": None}, "Give gamma, or ridge"),
        ({"n": None, "n_over_T": 0}, "above 0"),
        ({"over": {"lenght": [1]}}, "no label here takes.*Did you mean 'length'"),
        ({"over": {"slope": [1]}}, "no label here takes"),
        ({"over": {"length": [1]}, "sigma": "fourier(length=2)"}, "given twice.*Leave it out"),
        ({"over": {"noise": [1]}, "data": teacher(noise=0.5)}, "given twice.*the data set"),
        ({"over": {"noise": [1]}, "data": rmt.datasets.digits()}, "nor the data set"),
        ({"over": {"weights": ["uniform"]}, "weights": "skewed"}, "given twice"),
        ({"over": {"gamma": [1]}}, "Give it once, as gamma="),
        ({"over": {"length": [1, -1]}}, "above 0"),
        ({"over": {"noise": [1, -1]}}, "0 or more"),
        ({"over": {"length": []}}, "empty"),
        ({"over": ["length"]}, "dictionary"),
        ({"p": None, "p_over_T": 9, "data": rmt.datasets.digits()}, "more than the 64 features"),
    ],
)
def test_mistakes_are_refused_at_once(options, message):
    usual = {"data": teacher(), "sigma": "fourier", "gamma": 1, "n": 5, "p": 3, "T": 20}
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(**usual | options)


def cli(*command):
    result = CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def plain():
    return run(rmt.Sweep(teacher(), "erf", [0.01, 0.1, 1], [10, 20, 40, 80], 5, [20, 40, 50], 0))


@pytest.fixture(scope="module")
def ratios():
    axes = {"ridge": [0.1, 1, 10], "n_over_T": [0.5, 1, 2], "p_over_T": 0.25, "T": [20, 40]}
    return run(rmt.Sweep(teacher(), "leaky_relu", **axes, seed=0, over={"slope": [-1, 0, 0.5]}))


def test_derived_coordinates_select_cells(plain, ratios):
    half = plain.rmt.sel(n_over_T=0.5, ridge=0.2).squeeze()
    assert (half.n.values.tolist(), half["T"].values.tolist()) == ([10, 20], [20, 40])
    assert half.test_mse_theory[1] == plain.test_mse_theory.sel(gamma=0.1, n=20, T=40).item()
    assert plain.rmt.nearest(n_over_T=0.9).n.values.tolist() == [20, 40, 40]
    several = plain.rmt.sel(n_over_T=[0.25, 2], gamma=1).squeeze()
    assert several.test_mse_theory.dims == ("n_over_T", "T")
    assert several.theory_status.values.tolist() == [[0, 1], [1, 1]]
    assert plain.sel(n=40).rmt.sel(n_over_T=0.8)["T"] == 50
    assert plain.rmt.sel(n_over_T=slice(3, None)).n.values.tolist() == [[80]]
    assert ratios.rmt.sel(n=20).n_over_T.values.tolist() == [1, 0.5]
    assert ratios.rmt.nearest(slope=-0.6, ridge=2).slope == -1
    assert ratios.sel(slope=[0, 0.5]).rmt.nearest(slope=0.01).slope == 0
    assert plain.sel(T=40).rmt.nearest(n_over_T=[0.01, 100]).n_over_T.values.tolist() == [0.25, 2]
    with pytest.raises(ValueError, match=r"No cell has n_over_T=0\.6\. The nearest has 0\.5"):
        plain.rmt.sel(n_over_T=0.6)
    with pytest.raises(ValueError, match="ambiguous"):
        plain.sel(gamma=[1]).rmt.nearest(ridge=1)


@pytest.mark.filterwarnings("ignore:.*best cells")
def test_best_and_summary_know_them(plain, ratios):
    xr.testing.assert_identical(
        plain.rmt.best(["ridge", "n_over_T"]), plain.rmt.best(["gamma", "n"])
    )
    assert_allclose(ratios.rmt.best().test_mse_theory, ratios.test_mse_theory.min("ridge"))
    table = ratios.rmt.summary()
    assert_allclose(table.test_bias_theory + table.test_variance_theory, table.test_mse_theory)
    assert_allclose(table.effective_ridge, ratios.effective_ridge)


def test_plots_take_them(plain, ratios):
    def lines(ax):
        return [line for line in ax.lines if line.get_linestyle() == "-" and len(line.get_xdata())]

    ax = plain.sel(gamma=1).rmt.plot_errors("n_over_T", "test_mse", ax=Figure().add_subplot())
    for line, T in zip(lines(ax), plain["T"].values, strict=True):
        assert_allclose(line.get_xdata(), plain.n / T)
        assert_allclose(line.get_ydata(), plain.test_mse_theory.sel(gamma=1, T=T).squeeze())
    one = ratios.sel(ridge=1, slope=0)
    ax = one.rmt.plot_errors("n_over_T", "test_mse", ax=Figure().add_subplot())
    assert_allclose([x.get_ydata() for x in lines(ax)], one.test_mse_theory.squeeze().values.T)
    ax = ratios.sel(T=40, ridge=1).rmt.plot_heatmap("n", "slope", ax=Figure().add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width $n$", "slope")


SCENARIO = """
[data]
source = "teacher"
[sweep]
sigma = "fourier"
gamma = 0.1
n_over_T = [0.5, 2]
p = 4
T = [10, 30]
seed = [0]
"""


@tiny_grid()
def test_a_scenarios_ratios_are_axes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    more = 'metrics = ["mae"]\nover.length = { log = [0.1, 10], num = 3 }'
    Path("s.toml").write_text(SCENARIO + more)
    cli("run", "s.toml", "-o", "axes")
    assert cli("info", "axes").count("100% complete") == 2
    header, *rows = cli("export", "axes", "--sel", "n_over_T=2", "--sel", "T=30").splitlines()
    assert {row.split(",")[header.split(",").index("n")] for row in rows} == {"60"}
    stored = xr.open_zarr("axes").load()
    assert "test_mae_empirical" in stored and stored.sizes["n_over_T"] == 2


@tiny_grid()
@pytest.mark.parametrize("ridge", ["gamma", "ridge"])
def test_a_scenario_rounds_its_ratios_as_python_does(ridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    axes = {ridge: 0.1, "n_over_T": 0.07, "p_over_T": 0.07, "T": 150, "seed": [0]}
    lines = [f"{name} = {value}" for name, value in axes.items()]
    Path("s.toml").write_text("\n".join([SCENARIO.partition("gamma")[0], *lines]))
    cli("run", "s.toml", "-o", "s.zarr")
    stored, expected = xr.open_zarr("s.zarr").load(), run(rmt.Sweep(teacher(), "fourier", **axes))
    assert stored.n.item() == stored.p.item() == 10  # although 0.07 * 150 > 10.5 in floats
    xr.testing.assert_allclose(stored.test_mse_empirical, expected.test_mse_empirical)


def test_info_owes_what_any_run_asked_for(tmp_path):
    sweep = rmt.Sweep(teacher(), "relu", 1, [5, 9], 3, [5, 9], ())
    diagonal = sweep.where(sweep.grid.n_over_T == 1)
    run(diagonal, tmp_path / "a")
    assert "100% complete (2 exact; 2 more are left out)" in cli("info", tmp_path / "a")
    run(rmt.Sweep(teacher(), "relu", 1, [5, 9], 3, 20, ()), tmp_path / "a")
    run(diagonal, tmp_path / "b", reuse=tmp_path / "a")
    assert "100% complete (4 exact; 2 more" in cli("info", tmp_path / "b")
    with (
        mock.patch("rmt_dask.sweeps.running.run.Run.fill", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        run(sweep, tmp_path / "b")
    assert "66.6% complete (2 missing, 4 exact)" in cli("info", tmp_path / "b")


def test_several_stores_are_reused_if_they_agree(tmp_path):
    def sweep(sigma, seed):
        return rmt.Sweep(teacher(), sigma, 1, 9, 3, 20, seed)

    parts = [tmp_path / name for name in "abc"]
    for store, (seed, function) in zip(parts, [(0, np.sin), (1, np.sin), (2, np.cos)], strict=True):
        run(sweep(["relu", rmt.Activation("own", function)], seed), store)
    whole = sweep("relu", [0, 1])
    with mock.patch(
        "rmt_dask.sweeps.running.dispatch.Dispatcher.carry_out", side_effect=AssertionError
    ):
        found = [run(whole, store, reuse=parts[:2]) for store in (None, tmp_path / "new")]
    for results in found:
        assert_allclose(results.test_mse_empirical, run(whole).test_mse_empirical)
    for store in (None, tmp_path / "other"):
        with pytest.raises(rmt.StoreError, match="own gives other values"):
            run(whole, store, reuse=parts)


def test_a_data_set_shows_its_parameters():
    assert "function='tanh', noise=0.3, data_seed=2" in repr(teacher("tanh", 0.3, data_seed=2))
    assert "preset='mean', flip=0.2" in repr(gaussian_mixture(flip=0.2))
    assert "classes=(3, 8)" in repr(rmt.datasets.digits((3, 8)))
    assert "noise=" not in repr(rmt.Sweep(teacher(), "relu", 1, 1, 1, 1, over={"noise": [0, 1]}))
