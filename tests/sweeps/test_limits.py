"""Inputs past a limit, and any text for the parsers."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import rmt_dask as rmt
from rmt_dask.cli import results, scenario
from rmt_dask.models import activations, kernels, weights

HEAD = '[data]\nsource = "teacher"\n[sweep]\nsigma = "relu"\ngamma = 1\np = 5\n'
SCENARIOS = {
    "ratios": HEAD + "n_over_T = { log = [1, 9], num = 100000 }\nT = { range = [10, 30010] }",
    "dotted": "a." * 20_000 + "a = 1",
    "quoted": '"a,".' * 8000 + "a = 1",
    "nested": "a = " + "[" * 20_000,
    "large": HEAD + "T = 9\nn = [" + "1, " * 10**7 + "]",
    "label": HEAD.replace("relu", "x" * 1_900_000) + "n = 9\nT = 9",
}
CALLS = [
    "Sweep(data, 'relu', 1, 10**12, 5, 9).run()",
    "Sweep(data, 'relu', 1, 9, 5, 10**12, theory=False).plan()",
    "Sweep(data, 'relu', 1, 9, 5, 10**12).to_dataset()",
    "Sweep(data, 'relu', 1, 9, 10**12, 9).run()",
    "Sweep(data, 'relu', 1, 9, 5, range(1, 101), range(10**6)).run()",
    "Sweep(data, 'relu', 1, 9, 5, range(1, 10**4), range(10**4)).plan()",
    "Sweep(data, 'relu', 1, 9, 5, 9, range(10**30))",
    "Sweep(data, 'relu', 10**5000, 9, 5, 9)",
    "Sweep(data, 'x' * 10**7, 1, 9, 5, 9)",
    "Sweep(data, 'relu(' + '1' * 10**7 + ')', 1, 9, 5, 9)",
    "Resolvent(data, 'relu', 9, 5, 10**12)",
    "random_weights(10**12, 5, 0)",
    "feature_matrix([[1.0]], 'relu', 10**12, 0)",
    *(f"load(Path('{name}'))" for name in SCENARIOS),
]
CAPPED = """
import json, resource, sys, time
from pathlib import Path
import psutil
from rmt_dask import Resolvent, Sweep, datasets, feature_matrix, random_weights
from rmt_dask.cli.scenario import load
data = datasets.teacher()
used = psutil.Process().memory_info()
resource.setrlimit(resource.RLIMIT_AS, (used.vms - used.rss + 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for call in sys.argv[1:]:
    start = time.process_time()
    try:
        eval(call)
    except ValueError as error:
        print(json.dumps([call, str(error), time.process_time() - start]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.slow
def test_each_refusal_is_short_names_the_limit_and_fits_in_1_gb(tmp_path):
    for name, text in SCENARIOS.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *CALLS], cwd=tmp_path, capture_output=True, text=True
    )
    refusals = [json.loads(line) for line in done.stdout.splitlines()]
    assert [call for call, _, _ in refusals] == CALLS, done.stderr
    for call, message, seconds in refusals:
        print(f"{seconds:.2f} s of CPU: {call}")
        assert "limit" in message and len(message) < 600, call


@contextmanager
def a_value_or_a_short_error():
    try:
        yield
    except ValueError as error:
        assert 0 < len(str(error)) < 1000


def texts(*words):
    """Any text, and text put together from these words, of which some are repeated at length."""
    piece = st.sampled_from(words) | st.text(max_size=2)
    long = st.tuples(piece, st.sampled_from([1, 1, 1, 300, 3000])).map(lambda x: x[0] * x[1])
    return st.text() | st.lists(long, max_size=12).map("".join)


@given(
    texts(
        "relu",
        "gaussian",
        "student_t",
        "polynomial",
        "scale",
        "df",
        "degree",
        "1e999",
        "9",
        *"()=,-.j'[\0",
    )
)
@example("relu(scale=" + "9" * 400 + ")")
@example("polynomial(degree=1e300)")
@example("relu(" + "-" * 900 + "1)")
def test_any_label(text):
    for parse in (activations.activation, kernels.kernel, weights.weight_law):
        with a_value_or_a_short_error():
            assert parse(text).label


VALUES = texts(
    "1",
    "-1",
    "0.5",
    "nan",
    "inf",
    "true",
    '"relu"',
    "1979-05-27",
    "log",
    "range",
    "num",
    *"[]{},=\"'",
)
KEYS = st.sampled_from(
    ["n", "T", "seed", "n_over_T", "kind", "variables", "iterative", "data", "weights"]
) | texts("a", ".")


@given(
    st.text()
    | st.dictionaries(KEYS, VALUES, max_size=3).map(
        lambda more: HEAD + "\n".join(f"{k} = {v}" for k, v in ({"n": 9, "T": 9} | more).items())
    )
)
@example(HEAD + "n = 9\nT = { range = [1, 9223372036854775807] }")
@example(HEAD + "n_over_T = 1e300\nT = 9")
@example(HEAD + "n = { log = [1, inf], num = 3 }\nT = 9")
@example(HEAD + "n = [[1, 2], [3]]\nT = 1979-05-27")
def test_any_scenario(tmp_path, text):
    (tmp_path / "s.toml").write_text(text, "utf-8")
    with a_value_or_a_short_error():
        assert scenario.load(tmp_path / "s.toml")[1]


GRID = rmt.Sweep(rmt.datasets.teacher(), ["relu", "erf"], [0, 0.1], [5, 9], 5, 9).grid


@given(
    st.lists(
        texts("sigma=", "gamma=", "n=", "seed=", "relu", "0.1", "9", "nan", "inf", *":=(-"),
        max_size=2,
    )
)
@example(["gamma=inf", "n=nan:1e999"])
def test_any_selection(selections):
    with a_value_or_a_short_error():
        assert 0 not in results.select(GRID, selections).sizes.values()
