"""A kind of sweep is one declaration, which everything else reads."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import toy_study
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from oracles import run
from pages import ROOT

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.sweeps.studies import sweep_classes

DATA = rmt.datasets.digits()


def test_the_toy_study_is_short():
    assert len(Path(toy_study.__file__).read_text("utf-8").splitlines()) < 60


def test_a_new_study_is_planned_run_stored_resumed_and_summarised(tmp_path):
    store, first = tmp_path / "s.zarr", toy_study.EnergySweep(DATA, "relu", 400, T=100)
    assert [route.work for route in first.plan().routes] == ["theory", "simulation"]
    run(first, store)
    assert first.plan(store=store).cells_left == 0
    wider = toy_study.EnergySweep(DATA, ["relu", "linear"], [400, 800], T=100)
    assert wider.plan(store=store).cells_left == 3 * 6
    results = run(wider, store)
    xr.testing.assert_allclose(xr.open_zarr(store).load(), results)
    xr.testing.assert_allclose(wider.to_dataset().compute(), results)
    # The samples have a mean squared norm of 1, of which ReLU keeps half.
    table = xr.open_zarr(store).rmt.summary().squeeze()
    assert_allclose(table.energy_theory, [[0.5, 0.5], [1, 1]])
    assert (abs(table.energy_gap) < 0.05).all() and (table.energy_count == 5).all()
    assert not table.doubtful.any()
    assert results.rmt.best("sigma").sigma.values.ravel().tolist() == ["relu", "relu"]
    assert results.rmt.plot_errors(x="n").get_ylabel() == "energy"


def test_its_diagnostic_puts_cells_in_doubt():
    X = np.eye(8) * np.array([1] * 4 + [9] * 4)
    data = rmt.datasets.from_arrays(X, X[0], X, X[0], preprocess="none", task="regression")
    with pytest.warns(rmt.TheoryWarning, match="in doubt in 1 cell: relu at n=50"):
        toy_study.EnergySweep(data, "relu", 50, seed=()).run(progress=False)


def test_a_scenario_runs_it_and_info_describes_it(tmp_path):
    scenario, store = tmp_path / "s.toml", str(tmp_path / "s.zarr")
    scenario.write_text(
        '[data]\nsource = "digits"\n[sweep]\nkind = "energy"\nsigma = "relu"\nn = 9'
    )
    for command in (["run", str(scenario), "-o", store], ["info", store]):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert "EnergySweep" in result.stdout and "drawn_status: 100% complete" in result.stdout


@pytest.mark.parametrize(
    "store", sorted((ROOT / "tests/data/release-0.2").glob("*.zarr")), ids=lambda path: path.stem
)
@pytest.mark.slow
def test_results_are_summarised_alike_without_their_attributes(store):
    results = xr.open_zarr(store).load()
    xr.testing.assert_equal(results.drop_attrs(deep=False).rmt.summary(), results.rmt.summary())


def public_studies():
    studies = [kind._study for kind in sweep_classes().values() if kind.__name__ in rmt.__all__]
    return sorted(studies, key=lambda study: (study.format_version, len(study.name), study.name))


def dimensions():
    yield "| Sweep | Dimensions, in order |\n| --- | --- |"
    for study in public_studies():
        since = "" if study.format_version == 1 else f" ({study.format_version})"
        yield f"| `{study.name}`{since} | `{', '.join(study.axes)}` |"


def remarks(work, row):
    if work.loss == "other":
        yield "another loss"
    yield from {"always": [], "along": ["along"], "never": ["on request"]}[row.by_default]
    if row.for_classes:
        yield "for classes"
    if row.is_diagnostic:
        limit = f"{row.limit:.1%} of `{row.share_of}`" if row.share_of else f"{row.limit:g}"
        yield f"in doubt above {limit}"


def variables():
    for study in public_studies():
        yield f"\n| `{study.name}` | Meaning | Remarks |\n| --- | --- | --- |"
        for answer in study.answers:
            for row in answer.variables:
                meaning = row.long_name.replace("{loss} ", "")
                yield f"| `{row.name}` | {meaning} | {'; '.join(remarks(answer, row))} |"
        for work in study.works:
            for row in [*work.variables, *([work.row_of_metric("NAME")] if work.metric else [])]:
                meaning = row.long_name.replace("{loss} ", "")
                yield f"| `{row.name}` | {meaning} | {'; '.join(remarks(work, row))} |"


def test_the_formats_page_has_the_declared_tables():
    """With RMT_DASK_REDRAW=1 this writes them."""
    page = ROOT / "docs" / "format.md"
    text = expected = page.read_text("utf-8")
    for table in (dimensions, variables):
        start, rest = re.split(f"(?m)(?<=^<!-- {table.__name__}): ", expected)
        comment, end = rest.split("\n")[0], rest[rest.index("<!-- end -->") :]
        rows = "\n".join(table()).strip()
        expected = f"{start}: {comment}\n\n{rows}\n\n{end}"
    if os.environ.get("RMT_DASK_REDRAW"):
        page.write_text(text := expected, "utf-8")
    assert text == expected, "Run this test with RMT_DASK_REDRAW=1 to rewrite the tables."
