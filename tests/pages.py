"""Reading the manual's blocks of code, and running them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from rmt_dask.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NO_CODE = "{toctree}", "text"  # a table of contents, and a picture in characters
_BLOCK = re.compile(
    r"(?:<!-- run by (\S+) -->\n)?^```([^\n]*)\n(.*?)^```\n(?:\n!\[.*?\]\((.*?)\))?", re.M | re.S
)


class Block(NamedTuple):
    runner: str  # the test file that runs it, if it needs more than ``test_docs.py`` has
    language: str
    code: str
    figure: str  # the picture that follows it


def blocks(page):
    found = (Block(*parts) for parts in _BLOCK.findall((ROOT / page).read_text("utf-8")))
    return [block for block in found if block.language not in NO_CODE]


def command(line):
    """One line for a shell, which must be a call of the command line."""
    program, *arguments = shlex.split(line)
    assert program == "rmt-dask", line
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
