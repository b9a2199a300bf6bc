"""The explorer in a real browser. Each number that it shows is held against xarray's."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from browser import chromium, opened
from click.testing import CliRunner
from every_kind import KINDS, features
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import run

import rmt_dask as rmt
from rmt_dask.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::rmt_dask.TheoryWarning")
SHOWN = 6e-4  # the rounding of four digits
HOSTILE = "</script><img src=x>", '=1+1,"a" $$b$$ <!--'


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def results():
    return run(features())


def number(text):
    return float(text.replace("no value", "nan").replace("∞", "inf").replace("−", "-"))


def chosen_cell(page, ds):
    """Read from the controls which cell the reader is at."""
    ids = page.page.locator("[id^=axis-]").evaluate_all("all => all.map(one => one.id)")
    indices = {name.removeprefix("axis-"): int(page.value(name)) for name in ids}
    return {
        dim: (np.sort(ds[dim].values) if ds[dim].dtype.kind in "if" else ds[dim].values)[index]
        for dim, index in indices.items()
    }


def is_logarithmic(values, page):
    """An error to minimise is, and so is any other variable that spans a factor of 30."""
    is_an_error = page.page.locator("#best-key").is_visible()
    return values.size and values.min() > 0 and (is_an_error or values.max() > 30 * values.min())


def check_against_xarray(page, ds):
    """Check the cell, the line of xarray, the map and the first curve."""
    name = page.options("variable")[int(page.value("variable"))]
    whole = ds[name].mean(ds[name].sizes.keys() & {"seed", "data_seed"})
    cell, x, y = chosen_cell(page, ds), page.value("x"), page.value("y")
    whole = whole.squeeze(drop=True).expand_dims(
        {d: ds[d].values for d in cell.keys() - whole.dims}
    )
    plane = whole.sel({d: cell[d] for d in cell.keys() - {x, y}}, drop=True).transpose(y, x)

    said = re.search(rf"{name} = (no value|\S+)", page.text("cell"))[1]
    assert_allclose(number(said), whole.sel(cell), rtol=SHOWN)
    coded = eval(page.text("code"), {"ds": ds}).squeeze(drop=True)
    assert_allclose(coded.broadcast_like(plane).transpose(y, x), plane, rtol=1e-12)

    [image], (low, high) = page.drawn("map cells", "image"), page.colour_range()
    finite = plane.values[np.isfinite(plane.values)]
    if is_logarithmic(finite, page):
        finite, values = np.log10(finite), np.log10(plane.values)
    else:
        values = plane.values
    assert_allclose(image, np.clip(values, low, high).ravel(), rtol=1e-9, atol=1e-12)
    if finite.size and not page.text("clipped"):
        assert low <= finite.min() + 1e-12 and finite.max() - 1e-12 <= high

    # The variable is among the curves, on their own scale, wherever it lies within the frame.
    own, (bottom, top) = plane.sel({y: cell[y]}).values, page.heights("along-x")
    lines = [page.drawn(f"along-x {look}", "ys") for look in ("solid", "dashed", "dotted")]
    marks = [
        page.drawn(f"along-x {look}", "y")
        for look in ("points", "lone solid", "lone dashed", "lone dotted")
    ]
    drawn = np.concatenate([one.ravel() for one in lines + marks])

    def is_drawn(heights):
        seen = heights[:: -(-len(heights) // 60)]  # since a long curve has fewer points
        seen = seen[(bottom <= seen) & (seen <= top)]
        return seen.size and np.isclose(seen[:, None], drawn, rtol=1e-9).any(axis=1).all()

    with np.errstate(divide="ignore", invalid="ignore"):
        assert is_drawn(own) or is_drawn(np.log10(own)) or not np.isfinite(own).any()
    return plane


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_control_of_each_kind(kind, browser, tmp_path):
    store, path = tmp_path / "s.zarr", tmp_path / "page.html"
    run(kind(), store)
    result = CliRunner().invoke(main, ["explore", str(store), "-o", str(path)])
    assert result.exit_code == 0, result.output
    ds = xr.open_zarr(store).load()
    varying = {dim for dim, size in ds.sizes.items() if size > 1} - {"seed", "data_seed"}
    with opened(browser, path) as page:
        assert chosen_cell(page, ds).keys() == varying
        for dim in ds.sizes.keys() - varying - {"seed", "data_seed"}:
            assert f"{dim} = " in page.text("fixed")
        for dim in varying:
            seen = set()
            for key in ("Home", "End"):
                page.press(f"axis-{dim}", key)
                seen.add(page.text("cell"))
                check_against_xarray(page, ds)
            assert len(seen) == 2
            for side in "xy":
                page.choose(side, value=dim)
                assert page.value(side) == dim and page.value("x") != page.value("y")
                check_against_xarray(page, ds)
        for name in page.options("variable"):
            page.choose("variable", label=name)
            check_against_xarray(page, ds)
        for width in (1280, 800):
            page.page.set_viewport_size({"width": width, "height": 720})
            page.page.wait_for_function(f"document.documentElement.scrollWidth <= {width}")
            assert page.overlaps() == []


def test_a_click_a_hover_the_curves_and_the_download(results, browser, tmp_path):
    with opened(browser, results.rmt.explore(tmp_path / "page.html")) as page:
        assert page.page.evaluate("document.documentElement.scrollHeight") <= 720
        page.choose("axis-sigma", label="erf")
        page.click(column=2, row=5)
        plane = check_against_xarray(page, results)
        assert plane.dims == ("n", "gamma") and chosen_cell(page, results)["n"] == 200
        row, column = np.unravel_index(np.nanargmin(plane.values), plane.shape)
        assert [page.drawn("map best", side).item() for side in "xy"] == [column, row]

        curve = results.sel(sigma="erf", n=200, T=100).squeeze()
        seeds = curve.test_mse_empirical
        mean, error = seeds.mean("seed"), seeds.std("seed", ddof=1) / np.sqrt(3)
        assert_allclose(10 ** page.drawn("along-x solid", "xs")[0], curve.gamma)
        assert_allclose(10 ** page.drawn("along-x solid", "ys")[0], curve.test_mse)
        assert_allclose(10 ** page.drawn("along-x dashed", "ys")[0], curve.test_mse_theory)
        assert_allclose(10 ** page.drawn("along-x points", "y"), mean)
        assert_allclose(10 ** page.drawn("along-x bars", "ys").T, [mean - error, mean + error])
        assert_allclose(10 ** page.drawn("along-y solid", "ys")[0], plane.isel(gamma=2))
        assert f"at gamma = {curve.test_mse.idxmin().item():.4g}" in page.text("along-x-caption")

        sources = set()
        for column, row in [(0, 3), (10, 6)]:
            page.point_at(column, row)
            cell = results.sel(sigma="erf", T=100).isel(gamma=column, n=row).squeeze()
            place, value, source = page.text("tooltip").splitlines()
            assert f"n = {cell.n.item()}, T = 100" in place and "sigma = erf" in place
            value, uncertainty = map(number, value.removeprefix("test_mse = ").split(" ± "))
            assert_allclose(value, cell.test_mse, rtol=SHOWN)
            assert_allclose(uncertainty, cell.test_mse_uncertainty, rtol=0.05)
            assert ("3 simulations" in source) == (cell.test_mse_seeds == 3)
            sources.add(source)
        assert sources == {"from 3 simulations", "from trusted theory"}

        table = pd.read_csv(page.download())
        back = table.set_index(["sigma", "gamma", "n", "p", "T"]).to_xarray()
        for name in ("test_mse", "test_mse_uncertainty"):
            assert_allclose(back[name], results[name].sel(sigma=["erf"], T=[100]), rtol=1e-12)


@pytest.mark.slow
def test_the_keyboard_reaches_every_control(results, browser, tmp_path):
    with opened(browser, results.rmt.explore(tmp_path / "page.html")) as page:
        reached = []
        for _ in range(9):
            page.page.keyboard.press("Tab")
            reached.append(page.page.evaluate("document.activeElement.id"))
        axes = [f"axis-{dim}" for dim in ("sigma", "gamma", "n", "T")]
        assert reached == ["variable", "x", "y", *axes, "code", "download"]


@pytest.mark.slow
def test_labels_stay_text(results, browser, tmp_path):
    ds = results.assign_coords(sigma=list(HOSTILE)).assign_attrs(data=HOSTILE[0])
    ds["=own"] = ds.dof.assign_attrs(long_name=HOSTILE[0])
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        assert page.options("axis-sigma") == list(HOSTILE) and HOSTILE[0] in page.page.title()
        page.choose("variable", label="=own")
        page.choose("x", value="sigma")
        page.click(column=0, row=0)
        page.point_at(column=0, row=1)
        assert all(HOSTILE[0] in page.text(name) for name in ("cell", "tooltip", "meaning"))
        assert page.ticks("map") == list(HOSTILE) and not page.page.locator("img").count()
        table = pd.read_csv(page.download())
        assert list(table.sigma.unique()) == [HOSTILE[0], f"'{HOSTILE[1]}"]
        assert table.columns[-1] == "'=own"
        page.choose("x", value="gamma")
        page.choose("axis-sigma", index=1)
        check_against_xarray(page, ds)


def cells_under(page, name):
    edges = zip(*(page.drawn(name, edge) for edge in ("left", "right", "top")), strict=True)
    return {
        (i, int(top)) for left, right, top in edges for i in range(int(left + 1), int(right) + 1)
    }


@pytest.mark.slow
def test_missing_failed_and_doubtful_cells_differ(browser, tmp_path):
    store, data = tmp_path / "s.zarr", rmt.datasets.digits()
    run(rmt.Sweep(data, "relu", [1e-7, 1], [20, 100], T=100, seed=()), store)
    run(rmt.Sweep(data, "relu", 1, 400, T=100, seed=()), store)
    ds = xr.open_zarr(store).load()
    for name in ("test_mse", "test_mse_theory"):
        ds[name].loc[{"gamma": 1, "n": 20}] = np.nan
    ds.theory_status.loc[{"gamma": 1, "n": 20}] = 2
    doubts = ds.rmt.doubtful().squeeze().transpose("n", "gamma")
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        for name in ("test_mse", "test_mse_theory"):
            page.choose("variable", label=name)
            check_against_xarray(page, ds)
            assert cells_under(page, "map failed") == {(0, 1)}
            for column, row, word in [(0, 1, "failed"), (2, 0, "missing"), (1, 0, "in doubt")]:
                page.point_at(column, row)
                assert word in page.text("tooltip")
        assert cells_under(page, "map doubt") == set(map(tuple, np.argwhere(doubts.values)))


@pytest.mark.slow
@pytest.mark.parametrize("kept", [{"gamma": slice(None)}, {"gamma": 0.1}], ids=["line", "cell"])
def test_fewer_than_two_axes(kept, results, browser, tmp_path):
    ds = results.sel(sigma="relu", n=[400], T=100).sel(kept)
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        assert "sigma = relu" in page.text("fixed") and "n = 400" in page.text("fixed")
        assert_allclose(pd.read_csv(page.download()).test_mse, ds.test_mse.values.ravel())


@pytest.mark.slow
def test_a_large_page_is_rounded_and_says_so(browser, tmp_path, rng):
    coords = {"kernel": ["a", "b"], "ridge": np.geomspace(1e-3, 1, 600), "T": np.arange(1, 501)}
    values = rng.normal(size=(2, 600, 500)) * 10.0 ** rng.integers(-200, 200, (2, 600, 500))
    values[0, :3, 0] = np.nan, np.inf, 0
    ds = xr.Dataset({"test_mse": (tuple(coords), values)}, coords)
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        assert "numbers have 4 digits" in page.text("fixed")
        table = pd.read_csv(page.download()).sort_values(["ridge", "T"])
        assert_allclose(table.test_mse, values[0].ravel(), rtol=SHOWN)


@pytest.mark.slow
def test_the_line_of_xarray_selects_from_the_whole_store(browser, tmp_path):
    store, path = str(tmp_path / "s.zarr"), tmp_path / "page.html"
    axes = {"n": [25, 50, 100, 200], "T": [50, 100], "seed": range(3)}
    ds = run(rmt.Sweep(rmt.datasets.digits(), "relu", [1 / 3, 1], **axes), store)
    for options in (
        "n=50:200",
        "seed=0",
        "seed=0:1",
        "n_over_T=0.5:1",
        "T=50 n=100 ridge=0.167",
        "n=25 n=200",
    ):
        selections = [f"--sel={one}" for one in options.split()]
        result = CliRunner().invoke(
            main, ["explore", store, "-o", str(path), "--overwrite", *selections]
        )
        assert result.exit_code == 0, result.output
        with opened(browser, path) as page:
            for name in ("test_mse", "test_mse_empirical"):
                page.choose("variable", label=name)
                coded = eval(page.text("code"), {"ds": ds}).values.ravel()
                assert_allclose(
                    np.sort(coded), np.sort(pd.read_csv(page.download())[name]), rtol=1e-12
                )


@pytest.mark.slow
def test_failed_simulations_hide_no_answer_of_the_theory(results, browser, tmp_path):
    ds = results.copy(deep=True)
    ds.empirical_status[...], ds.test_mse_empirical[...] = 2, np.nan
    ds = ds.drop_vars([name for name in ds if name.startswith("misclassification")])
    ds = ds.drop_vars(["test_mse", "test_mse_uncertainty", "test_mse_seeds"])
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        unanswered = eval(page.text("code"), {"ds": ds}).isnull().transpose("gamma", "n").values
        assert 0 < unanswered.sum() < unanswered.size / 2
        assert cells_under(page, "map failed") == set(map(tuple, np.argwhere(unanswered)))
        assert f"({unanswered.sum()} without a value)" in page.text("map-caption")


@pytest.mark.slow
def test_the_best_ridge_and_axes_of_the_users_own(results, browser, tmp_path):
    best = results.sel(T=100).rmt.best("gamma")
    ds = xr.concat(
        [best, best], pd.Index([False, True], name="my run"), coords="minimal", compat="override"
    )
    with opened(browser, ds.rmt.explore(tmp_path / "page.html")) as page:
        page.choose("y", value="sigma")
        chosen = best.sel(sigma="relu", n=100).squeeze()
        assert f"gamma = {chosen.gamma.item():.4g}" in page.text("cell")
        assert eval(page.text("code"), {"ds": ds}).sel(n=100).values[0] == chosen.test_mse
        table = pd.read_csv(page.download()).query("sigma == 'relu'")
        assert_allclose(table.gamma, best.gamma.sel(sigma="relu").squeeze())
        assert (table["T"] == 100).all()


@pytest.mark.slow
def test_an_answer_names_no_source_that_it_cannot_know(results, browser, tmp_path):
    with opened(browser, results[["test_mse"]].rmt.explore(tmp_path / "page.html")) as page:
        assert "theory" not in page.text("cell")


@pytest.mark.slow
def test_it_shows_in_a_notebooks_frame(results, browser, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text(f"<meta charset=utf-8>{results.rmt.explore()._repr_html_()}", "utf-8")
    with opened(browser, path, is_framed=True) as page:
        page.press("axis-T", "Home")
        assert "T=50" in page.text("code")
        check_against_xarray(page, results)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.text(max_size=30))
def test_no_label_adds_to_the_pages_markup(label):
    def markup(text):
        ds = xr.Dataset({"test_mse": ("kernel", [1.0])}, {"kernel": [text]}, {"data": text})
        return html.unescape(ds.rmt.explore()._repr_html_()).count("<")

    assert markup(f"<{label}>") == markup("plain")


def test_too_many_cells_are_refused_before_any_is_computed():
    sweep = rmt.Sweep(rmt.datasets.digits(), "relu", np.arange(1, 2001), range(1, 1501), seed=())
    with pytest.raises(ValueError, match=r"3,000,000 cells.*--sel gamma=LOW:HIGH"):
        sweep.to_dataset().rmt.explore()


def test_the_command_replaces_no_file_unasked(tmp_path):
    store, path = str(tmp_path / "s.zarr"), tmp_path / "page.html"
    run(rmt.KernelSweep(rmt.datasets.digits(), "relu", 1, T=20), store)
    path.write_text("mine")
    result = CliRunner().invoke(main, ["explore", store, "-o", str(path)])
    assert result.exit_code == 1 and "--overwrite" in result.output and path.read_text() == "mine"
