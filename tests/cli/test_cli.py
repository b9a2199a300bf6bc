import io
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import run

import rmt_dask as rmt
from rmt_dask.cli import scenario
from rmt_dask.cli.main import main

SCENARIOS = sorted((Path(__file__).parents[2] / "scenarios").glob("*.toml"))
SMALL = """
[data]
source = "file"
path = "table.csv"  # beside this file
target = "y"

[sweep]
sigma = ["relu", "Tanh(scale=2, bias=1)"]
gamma = { log = [1e-1, 1e2], num = 7 }
n = [50, 200]
seed = { range = [0, 2] }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    frame = pd.DataFrame(rng.normal(size=(80, 6)), columns=list("abcdef"))
    frame.assign(y=frame.a + 0.1 * frame.b**2).to_csv("study/table.csv", index=False)
    Path("study/s.toml").write_text(SMALL)


def cli(command, *more, code=0):
    result = CliRunner().invoke(main, [*command.split(), *more], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_help_starts_without_the_large_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "rmt_dask", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "recommend" in done.stdout and "click" in modules
    assert not modules & {"dask", "distributed", "matplotlib", "pandas", "scipy", "sklearn"}


def test_importing_the_package_registers_the_accessor_and_loads_no_dask():
    code = "import sys, xarray, rmt_dask\n"
    code += "assert 'dask.array' not in sys.modules\nxarray.Dataset().rmt.summary"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_demo_runs_twice_and_overwrites_nothing():
    assert "xarray.open_zarr('demo.zarr')" in cli("demo").stdout
    first = Path("demo.png").read_bytes()
    assert "demo-2.png" in cli("demo").stdout
    assert Path("demo.png").read_bytes() == first
    gaps = xr.open_zarr("demo.zarr").rmt.summary().test_mse_gap
    assert abs(gaps).max() < 0.1


@pytest.mark.filterwarnings("default:The theory is in doubt")
@pytest.mark.slow
def test_from_a_csv_to_a_store_a_plot_and_an_export():
    assert "84 to compute" in cli("plan study/s.toml").stdout
    future = cli("plan study/s.toml --workers 64 --threads 16 --memory-limit 128GiB").stdout
    assert "64 × 16 threads" in future and "128.00 GiB" in future
    doubt, _ = cli("run study/s.toml -o out.zarr").stderr.splitlines()
    assert doubt.startswith("Warning: The theory is in doubt")
    stored = xr.open_zarr("out.zarr").load()
    data, sigmas = rmt.datasets.from_file("study/table.csv", "y"), stored.sigma.values
    expected = run(rmt.Sweep(data, sigmas, np.logspace(-1, 2, 7), [50, 200], seed=[0, 1]))
    xr.testing.assert_allclose(stored, expected)
    assert stored.attrs["scenario"] == SMALL
    assert "(0 to compute)" in cli("plan study/s.toml -o out.zarr").stdout
    assert "empirical_status: 100% complete (56 exact)" in cli("info out.zarr").stdout
    for options in ("", "--kind bias-variance", "--kind kernels", "-y n --sel sigma=relu"):
        assert Path(cli(f"plot out.zarr {options}").stdout.split()[1]).stat().st_size > 10_000
    text = cli("export out.zarr --sel gamma=0.316 --sel", "sigma=tanh(bias=1,scale=2)").stdout
    table = pd.read_csv(io.StringIO(text))
    assert list(table)[:6] == ["sigma", "gamma", "n", "p", "T", "seed"]
    assert_allclose(table.test_mse_empirical, expected.test_mse_empirical[1, 1].values.ravel())
    cli("export out.zarr --summary -o summary.csv")
    assert len(pd.read_csv("summary.csv")) == 28
    assert "exists" in cli("export out.zarr -o summary.csv", code=1).stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("default:The theory is in doubt")
def test_clusters_give_the_same_store(client):
    cli("run study/s.toml -o a.zarr --workers 2")
    cli(f"run study/s.toml -o b.zarr --scheduler {client.scheduler.address}")
    xr.testing.assert_allclose(xr.open_zarr("a.zarr"), xr.open_zarr("b.zarr"))


def test_recommend():
    output = cli("recommend study/table.csv --target y --max-n 64 -o r.zarr").stdout
    assert "predicted MSE" in output and xr.open_zarr("r.zarr").sizes["n"] == 1
    Path("bare.csv").write_text("1,2\n3,4\n")
    assert "use --no-header" in cli("recommend bare.csv --target y", code=1).stderr


def test_labels_cannot_become_formulas(digits):
    run(rmt.Sweep(digits, rmt.Activation("=1+1", np.tanh), 1, 5, T=9), "f.zarr")
    assert cli("export f.zarr").stdout.splitlines()[1].startswith("'=1+1,")


def test_ctrl_c_says_how_to_resume(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rmt_dask.sweeps.running.dispatch.Dispatcher.carry_out", interrupt)
    assert "same command again" in cli("run study/s.toml -o out.zarr", code=130).stderr
    assert "0% complete" in cli("info out.zarr").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gamma =", "gama =", "Did you mean 'gamma'?"),
        ("[sweep]", "[swep]", "Did you mean 'sweep'?"),
        ("num =", "nmu =", "Did you mean 'num'?"),
        ('target = "y"', "noise = 1", "takes no key 'noise'"),
        ('target = "y"', "", "needs the key 'target'"),
        ('target = "y"', "target = 3", "data.target: Input should be a valid string, not 3"),
        ("[50, 200]", '"50"', "n='50' is not a number"),
        ("[50, 200]", "{ range = [1, 1000000] }\nT = { range = [1, 1000000] }", "past the limit"),
        ("num = 7", "num = 100000000000", "past the limit"),
        ("1e-1, 1e2", "0, 1", "Give a number above 0"),
        ('"relu"', "\"__import__('os')\"", "is not known"),
        ('"relu"', "“relu”", "straight quotes"),
        ("table.csv", "nothing.csv", "does not exist"),
    ],
)
def test_a_mistake_in_a_scenario_gets_one_message(old, new, message):
    Path("study/s.toml").write_text(SMALL.replace(old, new), encoding="utf-8-sig", newline="\r\n")
    error = cli("run study/s.toml -o out.zarr", code=1).stderr
    assert message in error and error.count("\n") == 1
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("info nowhere.zarr", "no store at"),
        ("info study", "not an rmt_dask store"),
        ("run study/s.toml -o study", "left alone"),
        ("plan study/s.toml --memory-limit lots", "not a size"),
    ],
)
def test_other_mistakes(command, message):
    assert message in cli(command, code=1).stderr


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_scenario_runs_small(path, request):
    content = tomllib.loads(path.read_text("utf-8"))
    if content.get("data", {}).get("source") == "mnist":
        request.getfixturevalue("mnist_folder")
    assert all(sweep.plan().cells for sweep in scenario.build(content, path.parent).values())
    for table in content.get("sweeps", {"": content.get("sweep")}).values():
        small = {"n": [20, 90], "T": [70, 80] if "n_over_T" in table else 70, "seed": [0, 1]}
        table.update({key: value for key, value in small.items() if key in table})
    for sweep in scenario.build(content, path.parent).values():
        results = run(sweep)
        statuses = [v for name, v in results.data_vars.items() if name.endswith("status")]
        assert sum(int((status == 1).sum()) for status in statuses) == sweep.plan().cells
        draw = results.rmt.plot_spectrum if "eigenvalue" in results else results.rmt.plot_errors
        assert draw(ax=Figure().add_subplot()).lines


@pytest.mark.filterwarnings("default:The theory is in doubt")
def test_one_named_sweep_goes_to_its_own_store():
    named = (
        SMALL.replace("[sweep]", "[sweeps.a]") + '[sweeps.b]\nkind="kernel"\nkernel="relu"\nridge=1'
    )
    Path("study/s.toml").write_text(named)
    assert cli("run study/s.toml -o out --only b").stdout == "Finished out/b.zarr\n"
    cli("run study/s.toml -o out")
    assert cli("info out").stdout.count("100% complete") == 3
    assert (
        pd.read_csv(io.StringIO(cli("export out/b.zarr --summary").stdout)).test_mse_count.dtype
        == int
    )


def test_an_interrupted_export_keeps_the_old_file(digits, monkeypatch):
    run(rmt.Sweep(digits, "relu", 1, 5, T=9), "f.zarr")
    Path("old.csv").write_text("precious")
    monkeypatch.setattr("rmt_dask.cli.results.export", lambda ds, file: file.write("x") / 0)
    cli("export f.zarr -o old.csv --overwrite", code=1)
    assert Path("old.csv").read_text() == "precious"
