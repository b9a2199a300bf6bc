"""Fitting words to the size that a panel has."""

import itertools
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from .legends import OURS

_OVERHANG = 1.1  # of a y label over its panel's height


def lay_out(ax: Axes) -> None:
    """Give the panels the sizes that they will have when the figure is drawn."""
    figure: Any = ax.get_figure(root=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def _wrap(label: Text, parts: Sequence[str], joint: str, room: float) -> None:
    """Break a text between its parts wherever it is longer than the room, in pixels."""
    lines, side = list(parts[:1]), int(label.get_rotation() % 180 == 90)
    for part in parts[1:]:
        label.set_text(lines[-1] + joint + part)
        if label.get_window_extent().size[side] > room:
            lines[-1] += joint.strip()
            lines.append(part)
        else:
            lines[-1] += joint + part
    label.set_text("\n".join(lines))


def _words(label: Text) -> list[str]:
    """A formula is one word."""
    words: list[str] = []
    for word in label.get_text().split():
        if words and words[-1].replace(r"\$", "").count("$") % 2:
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def wrap_labels(ax: Axes) -> None:
    rooms = {ax.xaxis.label: ax.bbox.width, ax.yaxis.label: _OVERHANG * ax.bbox.height}
    for label, room in rooms.items():
        if max(label.get_window_extent().size) > room:
            _wrap(label, _words(label), " ", room)


def slant_crowded_names(ax: Axes) -> None:
    is_named = isinstance(ax.xaxis.get_major_locator(), FixedLocator) or ax.xaxis.units
    labels = ax.get_xticklabels() if is_named else []
    boxes = [label.get_window_extent().padded(2) for label in labels]
    if any(one.overlaps(other) for one, other in itertools.pairwise(boxes)):
        for label in labels:
            label.set(rotation=35, ha="right", rotation_mode="anchor", fontsize="small")


def set_title(ax: Axes, parts: Sequence[str], *, is_given: bool) -> None:
    """Over an earlier plot, only the parts that hold for both. A title of the user's stays."""
    if not is_given and (earlier := ax.get_title().replace("\n", " ")):
        if ax.title.get_gid() != OURS:
            return
        parts = [part for part in parts if f"{part}, " in f"{earlier}, "]
    ax.set_title("", fontsize="medium", gid=None if is_given else OURS)
    _wrap(ax.title, parts, ", ", ax.bbox.width)
