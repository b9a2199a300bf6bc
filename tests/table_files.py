"""Saving a table in the current folder, and reading it back as a user would."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.datasets import from_arrays, from_file

WHOLE = {"test_size": 0, "data_seed": None}


def cli(command, code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fit(file, options="", target="y"):
    cli(f"fit {file} --target {target} -o m --max-n 16 --sigma relu --no-transforms {options}")
    return rmt.load_model("m")


def predicted(file):
    return pd.read_csv(io.StringIO(cli(f"predict m {file}").stdout)).prediction


def raw(file, target="y", **options):
    return from_file(file, target, **WHOLE, **options).raw()


def written(text, name="t.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def column(cells, **options):
    """What a column of these cells is read as."""
    X = from_arrays(pd.DataFrame({"c": cells}), np.sqrt(range(len(cells))), **WHOLE, **options)
    return pd.DataFrame(X.raw().X).iloc[:, 0].tolist()
