"""The page on the theory names code that exists, and leaves no file of the theory out."""

import pkgutil
import re

import pytest
from pages import ROOT

PAGE = (ROOT / "docs" / "theory.md").read_text("utf-8")
TABLE = PAGE.partition("| Quantity | Equation | Code |\n")[2].partition("\n\n")[0]
NAMES = {name for row in TABLE.splitlines() for name in re.findall("`(.+?)`", row.split("|")[-2])}
FILES = set(re.findall(r"`([\w/]+\.py)`", PAGE))


@pytest.mark.parametrize("name", sorted(NAMES))
def test_the_code_column_names_real_code(name):
    found = pkgutil.resolve_name(f"rmt_dask.{name}")
    assert found.__doc__


def test_the_files_exist_and_cover_the_theory():
    package = ROOT / "rmt_dask"
    assert [file for file in FILES if not (package / file).exists()] == []
    named = FILES | {"/".join(name.split(".")[:2]) + ".py" for name in NAMES}
    assert {f"theory/{path.name}" for path in package.glob("theory/[!_]*.py")} <= named
