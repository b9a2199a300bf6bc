"""What several commands share: options, and writing files without ever leaving half of one."""

import io
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import click

from ..store.access.transient import retry

# The csv module leaves these bare, though a spreadsheet may start a new row or cell at them.
SPLITS_A_CELL = re.compile(r"[\r;\t]")
force = click.option("--overwrite", is_flag=True, help="Replace the output if it is there.")


@contextmanager
def resumable(store: str) -> Iterator[None]:
    """Say where the finished cells are if a run is interrupted or cancelled."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo(
            f"\nInterrupted. The finished cells are in {store}. "
            "To resume, run the same command again, without --overwrite.",
            err=True,
        )
        raise click.exceptions.Exit(130) from None
    except CancelledError:
        raise click.ClickException(f"Cancelled. The finished cells are in {store}.") from None


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise OSError(f"{path} cannot be written. Name a file in a folder that exists.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file that takes the place of ``path`` only once it is complete."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder) / path.name
        retry((Path(folder) / path.name).replace, path)


def save_figure(draw: Callable[[], Any], path: Path) -> None:
    """Save the new figure that ``draw`` makes. That returns its axes, or an array of them."""
    import matplotlib.pyplot as plt
    import numpy as np

    plt.switch_backend("agg")  # no window, and so no need for a screen
    figure = np.ravel(draw())[0].figure
    try:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=200, format=path.suffix[1:] or "png")
    finally:
        plt.close(figure)


def utf8_stdout() -> TextIO:
    """Return standard output in UTF-8, so that a table is the same there as in a file."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout
