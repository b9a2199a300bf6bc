"""Every block of code in the manual runs. The site's build checks its links."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from pages import NO_CODE, PAGES, ROOT, blocks, command
from processes import needs_posix

import rmt_dask as rmt

ELSEWHERE = "gallery", "start-cluster"  # which have tests of their own
SLOW = (
    "models",
    "plots",
    "start-paper",
    "start-table",
    "clusters",
    "family",
    "explorer",
    "axes",
    "large-problems",
)


@pytest.mark.filterwarnings("default:The theory is in doubt")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=pytest.mark.slow if page.stem in SLOW else ())
        for page in PAGES
        if page.stem not in ELSEWHERE and blocks(page)
    ],
)
def test_page(page, tmp_path, monkeypatch, rng, request):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    houses = pd.DataFrame(rng.normal(size=(120, 8))).add_prefix("x")
    houses.assign(price=100 + houses.x0 + abs(houses.x1)).to_csv("houses.csv", index=False)
    for runner, language, code, _ in blocks(page):
        if runner:
            assert page.name in (ROOT / runner).read_text("utf-8")
        elif language == "python":
            if "datasets.mnist" in code:
                request.getfixturevalue("mnist_folder")
            exec(code, names)
        elif language == "toml":
            Path("study.toml").write_text(code, "utf-8")
        else:
            for line in code.splitlines():
                command(line)


def test_no_block_of_code_escapes_the_tests():
    """A block that is indented, or fenced in another way, would never be run."""
    for page in PAGES:
        text = page.read_text("utf-8")
        fences = len(re.findall(r"^\s*(?:```|~~~)", text, re.M))
        assert fences == 2 * (len(blocks(page)) + sum(text.count(f"```{x}") for x in NO_CODE)), (
            page.name
        )


@pytest.mark.slow
@needs_posix
def test_the_way_onto_a_cluster_in_a_real_shell(tmp_path):
    scenario, *steps = blocks("docs/start-cluster.md")
    (tmp_path / "study.toml").write_text(scenario.code, "utf-8")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(step.code for step in steps) + "wait\n"
    shell = subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, start_new_session=True)
    try:
        assert shell.wait(300) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    table = pd.read_csv(tmp_path / "study.csv")
    assert len(table) == 2 * 9 * 3 and (table.test_mse_count == 3).all()
    assert table.test_mse_gap.abs().median() < 0.02


def test_every_public_name_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = {*rmt.__all__, *rmt.datasets.__all__} - {"__version__"}
    assert {name for name in names if not re.search(rf"\b{name}\b", text)} == set()
    assert all(hasattr(rmt, name) for name in rmt.__all__)


def test_the_citation_names_this_version():
    assert f"\nversion: {rmt.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
