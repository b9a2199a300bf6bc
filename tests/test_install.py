"""The package works outside its checkout: as README.md installs it, from a wheel, and from git.

This needs a package index, for the dependencies.
"""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from browser import chromium, opened
from pages import ROOT, blocks
from processes import needs_posix

INSTALL, *_ = (block for block in blocks("README.md") if block.runner == "tests/test_install.py")
USE = """
python -c 'import sys, rmt_dask; assert rmt_dask.__file__.startswith(sys.prefix)'
rmt-dask demo
rmt-dask fit ../table.csv --target y -o model
rmt-dask predict model ../table.csv -o predictions.csv
"""


@pytest.mark.slow
@needs_posix
def test_installed_in_three_ways(tmp_path, rng):
    def shell(script, folder):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True, timeout=900)

    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "rmt_dask", clone / "rmt_dask")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    shell(
        "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm all", clone
    )
    shell(INSTALL.code + "pip wheel -q --no-deps -w .. .", clone)
    x = rng.uniform(-2, 2, 80)
    pd.DataFrame({"x": x, "y": x**2}).to_csv(tmp_path / "table.csv", index=False)
    [wheel] = tmp_path.glob("*.whl")
    for name, source in {"wheel": wheel, "git": f"git+{clone.as_uri()}"}.items():
        (folder := tmp_path / name).mkdir()
        install = f"pip uninstall -qy rmt-dask\npip install -q '{source}'"
        shell(f". ../clone/.venv/bin/activate\n{install}{USE}", folder)
        assert (folder / "demo.png").stat().st_size > 10_000
        with chromium() as browser, opened(browser, folder / "demo.html") as page:
            assert "test_mse = 0." in page.text("cell")
        assert np.abs(pd.read_csv(folder / "predictions.csv").prediction - x**2).mean() < 0.1
