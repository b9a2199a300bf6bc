"""Makes the gallery again from its page. With RMT_DASK_REDRAW=1 it replaces the pictures."""

import os
import shutil
from pathlib import Path
from unittest import mock

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from layout import COLUMN, COMPUTER_MODERN, PAGE, faults
from pages import ROOT, blocks, command
from pictures import shows

PREAMBLE, *STEPS = blocks("docs/gallery.md")
FIGURES = {
    Path(draw.figure).stem: (run, draw) for run, draw in zip(STEPS[::2], STEPS[1::2], strict=True)
}
SHOWN, DPI = (5.4, 3.8), 120


def drawn(code, size, panels=1):
    """The figure that the code makes, if the axes that it asks for are the first of these."""
    figure, axes = plt.subplots(
        1, panels, figsize=size, dpi=DPI, layout="constrained", squeeze=False
    )
    with mock.patch.object(plt, "subplots", return_value=(figure, axes[0, 0])):
        exec(PREAMBLE.code + code, {})
    for other in axes[0, 1:]:
        other.set(xlabel="another", ylabel="plot")
    return figure


def curve(shift=0.0, colour="C0", reference=True, label="test MSE"):
    figure, ax = plt.subplots(figsize=SHOWN, dpi=DPI, layout="constrained")
    x = np.linspace(0, 1, 30)
    ax.plot(x, np.sin(3 * x) + shift * (x > 0.8), color=colour, label="theory")
    if reference:
        ax.plot(x, x / 2, color="0.8", linewidth=5)
    ax.set(ylim=(0, 1.4), ylabel=label)
    ax.legend(loc="upper right")
    return figure


@pytest.mark.parametrize("release", [matplotlib.__version__, "0.1"])
@pytest.mark.slow
def test_a_changed_figure_is_told_from_its_picture(release, tmp_path):
    path, is_this_release = tmp_path / "shown.png", release == matplotlib.__version__
    with plt.rc_context({} if is_this_release else {"font.family": "serif", "font.size": 11}):
        curve().savefig(path, metadata={"Software": f"Matplotlib version{release}, "})
    assert shows(path, curve())
    for change in ({"shift": 0.1}, {"colour": "C2"}, {"reference": False}):
        assert not shows(path, curve(**change)), change
    if is_this_release:
        assert not shows(path, curve(shift=0.03))
        assert not shows(path, curve(label="train MSE"))


@pytest.mark.slow
@pytest.mark.filterwarnings("default:The theory is in doubt")
@pytest.mark.parametrize("name", FIGURES)
def test_figure(name, tmp_path, monkeypatch, request, caplog):
    run, draw = FIGURES[name]
    if name == "mnist":
        request.getfixturevalue("mnist_folder")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "scenarios", "scenarios")
    Path("tests/data").mkdir(parents=True)
    shutil.copy(ROOT / "tests/data/published-curves.csv", "tests/data")
    command(run.code) if run.language == "sh" else exec(PREAMBLE.code + run.code, {})
    committed = ROOT / "docs" / draw.figure
    if os.environ.get("RMT_DASK_REDRAW"):
        drawn(draw.code, SHOWN).savefig(committed)
    assert shows(committed, drawn(draw.code, SHOWN)), "If that is meant, set RMT_DASK_REDRAW=1."
    assert faults(drawn(draw.code, COLUMN)) == []
    with plt.rc_context(COMPUTER_MODERN):
        assert faults(drawn(draw.code, PAGE, panels=2)) == []
    assert not [record for record in caplog.records if record.name.startswith("matplotlib")]
