import matplotlib.pyplot as plt
import numpy as np
import pytest
from layout import COLUMN, COMPUTER_MODERN, PAGE, faults, legend
from matplotlib.colors import same_color, to_hex
from matplotlib.transforms import Bbox
from numpy.testing import assert_allclose
from oracles import run

import rmt_dask as rmt

GAMMAS, WIDTHS = np.logspace(-4, 2, 9), [3, 6, 12, 25, 40, 70, 100, 200, 400]


@pytest.fixture(scope="module")
def results(digits):
    return run(rmt.Sweep(digits, ["relu", "erf"], GAMMAS, WIDTHS, T=[40, 100], seed=range(3)))


@pytest.fixture(scope="module")
def surface(results):
    return results.sel(sigma="relu", T=100)


def column():
    return plt.subplots(figsize=COLUMN, layout="constrained")[1]


def named(ax, label):
    [line] = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata()


def test_the_checks_of_a_layout_can_fail():
    ax = column()
    ax.plot([0, 1], label="line")
    ax.legend(loc="center")
    ax.set(xticks=[0.5, 0.51], title="far too long " * 9)
    said = " ".join(faults(ax.figure))
    assert all(fault in said for fault in ("covers", "only 2 ticks", "collides", "clipped"))


def test_error_curves_show_the_data_and_the_doubts(results):
    cell, given = results.sel(sigma="relu", T=40, gamma=1e-4), column()
    ax = cell.rmt.plot_errors(metric="test_mse", ax=given)
    assert ax is given and (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_allclose(ax.lines[0].get_ydata(), cell.test_mse_theory.squeeze())
    points = np.asarray(ax.containers[0][0].get_ydata(), float)
    assert_allclose(points, cell.test_mse_empirical.mean("seed").squeeze())
    assert ax.lines[1].get_xdata().tolist() == cell.n[cell.rmt.doubtful().squeeze()].values.tolist()
    assert legend(ax) == ["theory", "simulation", "theory in doubt"]
    assert ax.get_title() == r"relu, $\gamma = 10^{-4}$, $p = 64$, $T = 40$"
    assert legend(cell.rmt.plot_errors(metric="test_mse", doubt=False)) == ["theory", "simulation"]


PLOTS = {
    "errors": lambda ds, ax: ds.sel(T=100, n=70).rmt.plot_errors(ax=ax),
    "many": lambda ds, ax: ds.sel(T=100).rmt.plot_errors("n", "test_mse", ax),
    "terms": lambda ds, ax: ds.sel(T=100, n=70).rmt.plot_bias_variance(ax=ax),
    "map": lambda ds, ax: ds.sel(T=100, sigma="erf").rmt.plot_heatmap("n_over_T", "ridge", ax=ax),
    "kernels": lambda ds, ax: ds.rmt.plot_kernels(ax=ax),
}


@pytest.mark.parametrize("kind", PLOTS)
@pytest.mark.slow
def test_it_fits_one_panel_of_two_in_computer_modern(kind, results, caplog):
    with plt.rc_context(COMPUTER_MODERN):
        figure, (left, right) = plt.subplots(1, 2, figsize=PAGE, layout="constrained")
        PLOTS[kind](results, left)
        right.set(xlabel="another", ylabel="plot")
        assert faults(figure) == [] and not caplog.records


@pytest.mark.slow
def test_panels_that_share_their_y_axis_both_keep_their_room(results):
    figure, axes = plt.subplots(1, 2, figsize=PAGE, layout="constrained", sharey=True)
    for ax, n in zip(axes, (400, 12), strict=True):
        results.sel(T=100, n=n).rmt.plot_errors(metric="test_mse", ax=ax)
    assert faults(figure) == []
    assert axes[0].get_ylim()[0] < results.test_mse_theory.sel(T=100, n=400).min()


def test_a_users_names_stay_text(digits, caplog):
    names = [r"_a$b 5% \x$", "<γ|{}>#"]
    sweep = rmt.Sweep(digits, [rmt.Activation(x, np.tanh) for x in names], [1, 9], 9, T=20, seed=())
    with plt.rc_context(COMPUTER_MODERN):
        ax = run(sweep).rmt.plot_errors(metric="test_mse", doubt=False)
        ax.figure.canvas.draw()
    assert legend(ax)[:2] == [r"$\_$a\$b 5$\%$ $\backslash$x\$", r"$< \gamma | \{ \} > \#$"]
    assert not caplog.records


@pytest.mark.slow
def test_styles_pass_through_and_the_users_own_settings_stay(surface):
    ax = column()
    ax.set(title="Mine", ylim=(0.1, 7))
    look = {"color": "red", "lw": 4, "marker": "v", "label": "first", "doubt": False}
    surface.sel(n=200).rmt.plot_errors(metric="test_mse", ax=ax, **look)
    line, points = ax.lines[0], ax.containers[0][0]
    assert (line.get_color(), line.get_linewidth(), points.get_marker()) == ("red", 4, "v")
    assert (ax.get_title(), ax.get_ylim(), legend(ax)[0]) == ("Mine", (0.1, 7), "first")
    assert surface.rmt.plot_errors(legend=False, colorbar=False, title=False).get_legend() is None
    mesh = surface.rmt.plot_heatmap(cmap="magma", vmax=3, alpha=0.5).collections[0]
    assert (mesh.cmap.name, mesh.norm.vmax, mesh.get_alpha()) == ("magma", 3, 0.5)
    count = len(plt.get_fignums())
    with pytest.raises(AttributeError, match="colour"):
        surface.rmt.plot_errors(colour="red")
    assert len(plt.get_fignums()) == count


def test_a_second_plot_shares_the_legend_and_the_colours_of_names(results):
    ax, options = column(), {"metric": "test_mse", "doubt": False}
    results.sel(T=100, sigma="relu", n=[25, 400]).rmt.plot_errors(ax=ax, **options)
    results.sel(T=100, sigma="erf", n=[12, 25]).rmt.plot_errors(ax=ax, **options)
    assert legend(ax) == ["$n = 25$", "$n = 400$", "$n = 12$", "theory", "simulation"]
    colours = [bars[0].get_color() for bars in ax.containers]
    assert colours[0] == colours[3] and len(set(colours)) == 3
    assert ax.get_title() == "$p = 64$, $T = 100$"


@pytest.mark.slow
def test_many_curves_are_read_from_a_colour_bar(surface, results):
    ax = surface.rmt.plot_errors("gamma", "test_mse")
    bar = ax.figure.axes[1]._colorbar
    assert bar.ax.get_ylabel() == "width $n$"
    assert same_color([x[0].get_color() for x in ax.containers], bar.mappable.to_rgba(WIDTHS))
    assert len(results.rmt.plot_errors("sigma", "test_mse").containers) == 9 * 9 * 2


@pytest.mark.slow
def test_any_variable_is_a_line_or_a_map(results):
    one = results.sel(sigma="relu", gamma=1e-4)
    for name in one.data_vars:
        ax = one.rmt.plot_heatmap("n", "T", name, plt.gca(), legend=False, title=False)
        assert ax.collections[0].get_array().size == 18
        plt.close()
    ax = one.sel(T=40).rmt.plot_errors(metric="dof")
    assert_allclose(ax.lines[0].get_ydata(), one.dof.sel(T=40).squeeze())
    assert ax.get_ylabel() == "degrees of freedom"
    mesh = one.rmt.plot_heatmap("n", "T", "test_mse_gap").collections[0]
    assert mesh.norm(0) == 0.5


def test_a_heat_map_marks_the_optimum_and_the_threshold(results):
    cell = results.sel(sigma="relu").isel(gamma=3)
    ax = cell.rmt.plot_heatmap("n", "T")
    assert_allclose(ax.collections[0].get_array(), cell.test_mse.squeeze().transpose())
    assert_allclose(named(ax, "lowest error"), [[400, 100]])
    assert_allclose(*named(ax, "$n = T$").T)
    assert results.sel(n=25, T=40).rmt.plot_heatmap().get_ylabel() == r"activation $\sigma$"


@pytest.mark.filterwarnings("ignore:.* best cells")
@pytest.mark.slow
def test_the_best_ridge_is_that_of_a_fine_grid_in_any_coordinates(surface, digits):
    fine = run(rmt.Sweep(digits, "relu", np.logspace(-4, 2, 300), WIDTHS, T=100, seed=()))
    best = fine.squeeze().rmt.best()
    for x, y, peak in (("n", "gamma", 100), ("n_over_T", "ridge", 1)):
        ax = surface.rmt.plot_heatmap(x, y)
        assert_allclose(named(ax, "best ridge"), np.c_[best[x], best[y]], rtol=0.35)
        assert_allclose(named(ax, "$n = T$")[:, 0], peak)
    turned = surface.rmt.plot_heatmap("ridge", "n_over_T")
    assert_allclose(named(turned, "best ridge"), named(ax, "best ridge")[:, ::-1])


def test_the_peak_does_not_take_the_colours(digits):
    ds = run(rmt.Sweep(digits, "relu", [0, *np.logspace(-9, 1, 9)], WIDTHS, T=100, seed=()))
    errors = ds.test_mse_theory
    norm = ds.rmt.plot_heatmap(variable=errors.name).collections[0].norm
    assert np.isinf(errors).any() and errors.where(np.isfinite(errors)).max() > 100 * errors.min()
    assert norm(float(errors.median())) > 0.499 and norm.vmax > errors.min("gamma").max()


@pytest.mark.slow
def test_other_axes_become_panels(results):
    axes = results.rmt.plot_heatmap("n", "gamma", col="sigma", row="T")
    assert [ax.get_title() for ax in axes[1]] == ["$T = 100$, relu", "$T = 100$, erf"]
    expected = results.test_mse.sel(T=40, sigma="erf").squeeze()
    assert_allclose(axes[0, 1].collections[0].get_array(), expected)
    assert len({id(ax.collections[0].norm) for ax in axes.flat}) == 1
    assert faults(axes[0, 0].figure) == []
    own = plt.subplots(2)[1]
    drawn = results.sel(n=70).rmt.plot_errors(metric="test_mse", ax=own, col="T")
    assert list(drawn) == list(own)
    assert_allclose(own[1].lines[0].get_ydata(), results.test_mse_theory[0, :, 5, 0, 1])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ds: ds.rmt.plot_heatmap("n", "T"), "make panels with col='sigma'"),
        (lambda ds: ds.sel(T=40, sigma="erf").rmt.plot_heatmap("n", "n_over_T"), "in use already"),
        (lambda ds: ds.rmt.plot_errors("n", col="n"), "both the x axis and the panels"),
        (lambda ds: ds.rmt.plot_errors(col="seed"), "average over seeds"),
        (lambda ds: ds.rmt.plot_errors(col="T", ax=column()), "must be 2 matplotlib Axes"),
        (lambda ds: ds.rmt.plot_kernels(kernels="precomputed"), "no shape"),
        (lambda ds: ds.rmt.plot_errors(metric=[]), "metric is empty"),
        (lambda ds: ds.rmt.plot_heatmap(row="T", col="sigma", vmax=1e-3), "both vmin and vmax"),
        (lambda ds: ds.where(False).rmt.plot_errors(), "nothing to plot"),
    ],
)
def test_mistakes(draw, message, results):
    with pytest.raises(ValueError, match=message):
        draw(results)


@pytest.mark.parametrize("grid", [None, np.linspace(0, 100, 2001)], ids=["log", "linear"])
def test_a_spectrum_follows_its_grid_and_picks_its_bins(grid, digits):
    bins = []
    for seeds in (1, 20):
        spectrum = run(
            rmt.SpectrumSweep(digits, "erf", 50, T=100, seed=range(seeds), eigenvalue=grid)
        )
        ax = spectrum.rmt.plot_spectrum()
        heights, edges, _ = ax.patches[0].get_data()
        assert heights @ np.diff(np.log10(edges) if grid is None else edges) == pytest.approx(0.5)
        bins.append(np.count_nonzero(heights))
    assert ax.get_xscale() == ("log" if grid is None else "linear")
    assert 5 <= bins[0] < bins[1] / 2 and r"theory (50$\%$ at zero)" in legend(ax)


def test_kernel_shapes_take_their_parameters_from_the_grid(digits):
    ds = run(rmt.KernelSweep(digits, "gaussian", 1, T=9, over={"length": [0.5, 2]}))
    for line, length in zip(ds.rmt.plot_kernels([1]).lines, (0.5, 2), strict=False):
        x, shape = line.get_data()
        assert_allclose(shape, np.exp(-((x - 1) ** 2) / (2 * length**2)))


def test_a_diagonal_is_drawn_against_its_longest_axis(digits):
    sweep = rmt.Sweep(digits, "relu", np.logspace(0, 2, 20), [20, 40], T=[40, 80], seed=0)
    ds = run(sweep.where(sweep.grid.n_over_T == 0.5))
    ax = ds.rmt.plot_errors()
    assert ax.get_xlabel() == r"ridge $\gamma$" and legend(ax)[:2] == ["$T = 40$", "$T = 80$"]
    assert np.isfinite(ds.rmt.plot_heatmap().collections[0].get_array()).all()


def test_every_panel_of_a_map_shows_all_its_cells(results):
    for ax in results.sel(sigma="relu").rmt.plot_heatmap("n_over_T", "gamma", col="T").flat:
        assert ax.get_xlim()[0] < 3 / 100 and ax.get_xlim()[1] > 400 / 40


def test_a_tight_layout_keeps_the_colour_bar_off_the_data(surface):
    for draw in (surface.rmt.plot_heatmap, surface.rmt.plot_errors):
        figure, ax = plt.subplots()
        draw(ax=ax, legend=False)
        figure.tight_layout()
        assert ax.get_position().x1 < figure.axes[1].get_position().x0


@pytest.mark.slow
def test_a_second_spectrum_cuts_off_neither(digits):
    ds = run(rmt.SpectrumSweep(digits, ["relu", "erf"], [32, 128], T=64, seed=0))
    both = ds.sel(n=32, sigma="erf", drop=True), ds.sel(n=128, sigma="relu").squeeze(drop=True)
    alone = [one.rmt.plot_spectrum(legend=False).viewLim for one in both]
    for first, second in (both, both[::-1]):
        backwards = second.isel(eigenvalue=slice(None, None, -1))
        ax = backwards.rmt.plot_spectrum(ax=first.rmt.plot_spectrum(legend=False), legend=False)
        assert_allclose(ax.viewLim.get_points(), Bbox.union(alone).get_points())


def test_the_best_ridge_of_an_uneven_grid_is_its_best_cell(digits):
    ds = run(rmt.Sweep(digits, "relu", [0, 1e-4, 0.01, 0.3, 0.5, 1], [128, 256], T=64, seed=()))
    best = ds.test_mse.idxmin("gamma").squeeze()
    assert_allclose(named(ds.rmt.plot_heatmap("n", "gamma"), "best ridge")[:, 1], best)


def test_the_users_limits_outlast_any_plots(surface):
    ax = column()
    ax.axhline(0.9)
    ax.set_ylim(0, 2)
    for n in (400, 25):
        surface.sel(n=n).rmt.plot_errors(ax=ax)
    assert (ax.get_ylim(), ax.get_yscale()) == ((0, 2), "linear")


def test_a_name_may_hold_a_formula(results):
    names = [r"ReLU_1, $\max(t, 0)$", "$5-$6"]
    renamed = results.sel(n=70, T=100).assign_coords(sigma=names)
    ax = renamed.rmt.plot_errors(metric=["test_mse", "test_mse"], capsize=2)
    assert legend(ax)[:2] == [r"ReLU$\_$1, $\max(t, 0)$", r"\$5-\$6"]
    assert len(ax.containers) == 2 and len(ax.containers[0].lines[1]) == 2


UNTYPESETTABLE = {
    "braces": "$" + "{" * 40 + "x" + "}" * 40 + "$",
    "accents": "$" + r"\hat " * 60 + "x$",
    "unknown": r"$\price$",
    "superscripts": "$a^2$$^3$",
}


@pytest.mark.parametrize("name", UNTYPESETTABLE.values(), ids=UNTYPESETTABLE)
@pytest.mark.slow
def test_what_cannot_be_typeset_is_text_wherever_it_stands(results, name):
    ds = results.sel(n=70, T=100).assign_coords(sigma=[name, "b"])
    ds["gamma"].attrs = {"long_name": name}
    # Without a layout, since the name is wider than any panel.
    curves, cells, one = plt.figure().subplots(3)
    ds.rmt.plot_errors(metric="test_mse", ax=curves, doubt=False)
    ds.rmt.plot_heatmap("gamma", "sigma", ax=cells, title=name)
    ds.sel(sigma=name).rmt.plot_errors(metric="test_mse", ax=one, label=name)
    curves.figure.canvas.draw()
    ticks = [tick.get_text() for tick in cells.get_yticklabels()]
    assert legend(curves)[0] == ticks[0] and ticks[0].startswith(r"\$")
    if name != UNTYPESETTABLE["superscripts"]:  # which matplotlib reads as two formulas
        assert cells.get_title() == legend(one)[0] == ticks[0]
        assert curves.get_xlabel().split() == ticks[0].split()


def test_labelled_families_of_curves_get_their_own_hues(results):
    ax = plt.gca()
    for sigma in ("relu", "erf"):
        results.sel(T=100, sigma=sigma).rmt.plot_errors("n", "test_mse", ax, label=sigma)
    assert legend(ax)[:2] == ["relu", "erf"]
    assert len({to_hex(bars[0].get_color()) for bars in ax.containers}) == 2 * len(GAMMAS)


@pytest.mark.parametrize("metric", ["test_mse", "misclassification"])
def test_panels_on_the_users_axes_share_their_range(metric, results):
    axes = plt.subplots(1, 2, figsize=PAGE)[1]
    results.sel(T=100, n=[25, 400]).rmt.plot_errors("gamma", metric, axes, col="sigma")
    assert axes[0].get_ylim() == axes[1].get_ylim()


def test_any_colour_limits(surface):
    def norm(**ends):
        return surface.rmt.plot_heatmap(legend=False, **ends).collections[0].norm

    assert norm(vmin=0, vmax=1)(0.25) == 0.25
    top = float(surface.test_mse.max())
    assert norm(vmin=0.9 * top)([0.9 * top, top]).tolist() == [0, 1]


def test_the_order_of_a_selection_does_not_matter(surface):
    mixed = surface.isel(gamma=[4, 0, 8, 2], n=[4, 0, 8, 2])
    assert mixed.rmt.plot_errors("n").lines[0].get_xdata().tolist() == [3, 12, 40, 400]
    cells = mixed.rmt.plot_heatmap("n", "gamma").collections[0].get_array()
    assert_allclose(cells, surface.test_mse[[0, 2, 4, 8], [0, 2, 4, 8]].squeeze())


def test_the_legend_avoids_the_users_bars_and_dots(surface):
    ax = column()
    ax.bar([30], [3], width=50)
    ax.scatter([1e-4, 1e-3, 1e-2], [2.5, 2.5, 2.5])
    surface.sel(n=400).rmt.plot_errors(ax=ax)
    assert faults(ax.figure) == []
