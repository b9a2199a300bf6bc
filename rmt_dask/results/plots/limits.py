"""Whose a panel's limits are. The user's stay as they are, and ours grow with each further plot."""

from collections.abc import Sequence
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes

MARGIN = 1.05
_OURS: WeakKeyDictionary[Axes, tuple[float, float]] = WeakKeyDictionary()  # as a plot left them


def claim(ax: Axes) -> None:
    _OURS[ax] = ax.get_ylim()


def are_the_users(ax: Axes) -> bool:
    """Whether the y limits are fixed, and not by an earlier plot of ours."""
    siblings = ax.get_shared_y_axes().get_siblings(ax)
    return not ax.get_autoscaley_on() and ax.get_ylim() not in map(_OURS.get, siblings)


def shown_so_far(ax: Axes, which: Literal["x", "y"]) -> list[float]:
    """The ends of what this panel shows, or those that share its axis, unless negative."""
    shared = ax.get_shared_x_axes() if which == "x" else ax.get_shared_y_axes()
    ends: list[float] = []
    for other in shared.get_siblings(ax):
        if not other.has_data():
            continue
        axis = other.xaxis if which == "x" else other.yaxis
        if other.get_autoscalex_on() if which == "x" else other.get_autoscaley_on():
            ends += list(np.multiply(axis.get_data_interval(), [1 / MARGIN, MARGIN]))
        else:
            ends += list(axis.get_view_interval())
    return [float(end) for end in ends if 0 <= end < np.inf]


def equalise(panels: Sequence[Axes]) -> None:
    """Give all panels the y range that takes in each one's."""
    if len(ranges := {ax.get_ylim() for ax in panels if ax.has_data()}) > 1:
        for ax in panels:
            ax.set_ylim(min(map(min, ranges)), max(map(max, ranges)))
