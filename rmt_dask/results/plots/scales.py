"""An axis's scale, which follows its grid, its ticks, and its limits.

Limits that the user has set stay as they are, and ours grow with each further plot.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from ...linalg.arrays import Array
from ...sweeps.axes import TWINS
from . import text

Scale = Literal["linear", "log", "symlog", "labels"]
_LOGARITHMIC = {*TWINS, "T", "eigenvalue", "time"}
_WIDE = 30  # ratio of the largest value to the least positive one, which only a log scale shows
_NARROW = 6  # ratio of an axis's ends, below which its ticks may be evenly spaced numbers
_MULTIPLES = (1, 3), (1, 2, 5), (1, 2, 3, 5), (1, 1.5, 2, 3, 5, 7)  # of each power of ten
_ENOUGH_TICKS, _MOST_TICKS = 4, 9
_PLAIN = 1e-3, 1e4  # between these, ticks may be written without a power of ten
_DIGIT = 0.6  # its width, in units of the font's size
_INFINITE_STEP = 0.15  # to an infinite time, as a share of the axis up to there
_BEYOND_THE_LAST = 0.101  # of that place, up to which there may be ticks of finite times
MARGIN = 1.05
_OUR_LIMITS: WeakKeyDictionary[Axes, tuple[float, float]] = (
    WeakKeyDictionary()
)  # as a plot left them


def _place_of_infinity(values: xr.DataArray) -> float | None:
    """Return where an infinite time is drawn, a clear step after the others, if there is one."""
    if values.dtype.kind != "f" or not np.isposinf(values.values).any():
        return None
    positive = values.values[np.isfinite(values.values) & (values.values > 0)]
    if not len(positive):
        return 1.0
    return float(positive.max() * max(10, (positive.max() / positive.min()) ** _INFINITE_STEP))


def finite(values: xr.DataArray) -> xr.DataArray:
    """Return a coordinate with its infinity at the place where that is drawn."""
    place = _place_of_infinity(values)
    return values if place is None else values.copy(data=np.minimum(values.values, place))


def _is_geometric(points: Array) -> bool:
    positive = points[points > 0]
    if positive[-1] > _WIDE * positive[0] or len(positive) < 3:
        return bool(positive[-1] > _WIDE * positive[0])
    steps, ratios = np.diff(points), np.diff(np.log(positive))
    return bool(points[0] > 0 and ratios.std() / ratios.mean() < steps.std() / steps.mean())


def scale_of(values: xr.DataArray) -> Scale:
    """Choose a scale: linear for an even grid, and ``symlog`` for a logarithmic one with a zero."""
    if not text.is_number(values):
        return "labels"
    if _place_of_infinity(values):
        return "log" if values.min() > 0 else "symlog"
    points = np.unique(values.values[np.isfinite(values.values)])
    steps, positive = np.diff(points), points[points > 0]
    rounding = 1 if values.dtype.kind != "f" and len(steps) and steps.min() > 2 else 0
    is_even = len(steps) > 1 and np.ptp(steps) <= max(1e-3 * steps.max(), rounding)
    if is_even or not len(positive) or points[0] < 0:
        return "linear"
    # The sizes and ridges are logarithmic anyway. Others are if that spaces them more evenly.
    if values.name not in _LOGARITHMIC and not _is_geometric(points):
        return "linear"
    return "log" if points[0] > 0 else "symlog"


def _written(values: Sequence[float]) -> list[str]:
    sizes = [abs(x) for x in values if x]
    are_powers = all(math.isclose(math.log10(x), round(math.log10(x))) for x in sizes)
    is_plain = all(_PLAIN[0] * 0.99 < x < _PLAIN[1] * 1.01 for x in sizes)
    if is_plain and not (are_powers and len(sizes) > 4):
        return [f"{x:.8g}" for x in values]
    return [text.scientific(x, digits=6) for x in values]


def _series(low: float, high: float) -> Iterator[Array]:
    """Yield sets of ticks for a logarithmic axis, the roundest first."""
    exponents = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for stride in range(1, len(exponents)):
        yield 10.0 ** exponents[exponents % stride == 0]
    yield from (np.outer(10.0**exponents, multiples).ravel() for multiples in _MULTIPLES)
    for count in range(2, _MOST_TICKS) if high < _NARROW * low else ():
        yield np.asarray(ticker.MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high))


class _LogTicks(ticker.Locator):
    """Finds enough round numbers whose labels have room. Matplotlib's own may leave only one."""

    axis: Any

    def __init__(self, infinity: float | None) -> None:
        self._infinity = infinity

    def _with_zero(self, ticks: Array) -> Array:
        """Add a tick at zero, in place of those that are too near to it."""
        while len(ticks) > 1 and not self._have_room(np.r_[0, ticks[0]]):
            ticks = ticks[1:]
        return np.asarray(np.r_[0, ticks])

    def _have_room(self, ticks: Array) -> bool:
        axis, is_level = self.axis, self.axis.axis_name == "x"
        places = axis.get_transform().transform(np.r_[axis.get_view_interval(), ticks])
        # matplotlib counts three font sizes for a tick on x, and two on y.
        length = (axis.get_tick_space() + 0.5) * (3 if is_level else 2)
        gaps = np.diff(places[2:]) / abs(places[1] - places[0]) * length
        if not is_level:
            return bool((gaps > 1.7).all())
        signs = [x.replace(r"{\times}", "xx").replace("^{", "")[:9] for x in _written(list(ticks))]
        widths = _DIGIT * np.array([len(x) - ("}" in x) for x in signs])
        return bool((gaps > (widths[1:] + widths[:-1]) / 2 + 0.8).all())

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())
        if self._infinity is None:
            return self._between(low, high)
        return [*self._between(low, min(high, _BEYOND_THE_LAST * self._infinity)), self._infinity]

    def _between(self, low: float, high: float) -> Any:
        has_zero = low <= 0
        if has_zero:  # the ticks start where a symlog scale turns logarithmic
            low = getattr(self.axis.get_transform(), "linthresh", 0)
        if not 0 < low < high:
            return [0] if has_zero else []
        inside = (x[(x >= low * (1 - 1e-9)) & (x <= high * (1 + 1e-9))] for x in _series(low, high))
        sets = [self._with_zero(x) if has_zero else x for x in inside if len(x) <= _MOST_TICKS]
        roomy = (ticks for ticks in sets if len(ticks) and self._have_room(ticks))
        return max(roomy, key=lambda ticks: min(len(ticks), _ENOUGH_TICKS), default=[low, high])

    def nonsingular(self, v0: float, v1: float) -> Any:
        is_log = self.axis.get_scale() == "log"
        like = ticker.LogLocator() if is_log else ticker.AutoLocator()
        like.set_axis(self.axis)
        return like.nonsingular(v0, v1)


class _LogLabels(ticker.Formatter):
    """Writes all the ticks of an axis alike: as plain numbers, or with powers of ten."""

    def __init__(self, infinity: float | None) -> None:
        self._infinity = infinity

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        written = iter(_written([x for x in values if x != self._infinity]))
        labels = (r"\infty" if x == self._infinity else next(written) for x in values)
        return [rf"$\mathdefault{{{label}}}$" for label in labels]

    def format_data_short(self, value: float) -> str:
        return f"{value:.4g}"


def log_ticks(axis: Axis, values: xr.DataArray | None = None) -> None:
    """Give round ticks to a logarithmic axis, and one to the infinity among any ``values``."""
    infinity = None if values is None else _place_of_infinity(values)
    axis.set_major_locator(_LogTicks(infinity))
    axis.set_major_formatter(_LogLabels(infinity))
    axis.set_minor_formatter(ticker.NullFormatter())


def follow(ax: Axes, which: Literal["x", "y"], values: xr.DataArray) -> Scale:
    """Give an axis the name and the scale of a coordinate."""
    axis, scale = ax.xaxis if which == "x" else ax.yaxis, scale_of(values)
    axis.set_label_text(text.of_an_axis(values))
    if scale in ("log", "symlog"):
        first = finite(values).where(values > 0).min()
        least = {"linthresh": float(first)} if scale == "symlog" else {}
        (ax.set_xscale if which == "x" else ax.set_yscale)(scale, **least)
        log_ticks(axis, values)
    return scale


def places(values: xr.DataArray) -> list[Any]:
    """Return where matplotlib puts these values of a coordinate."""
    found: list[Any] = finite(values).values.tolist()
    return found if text.is_number(values) else [text.literal(x) for x in found]


def claim_limits(ax: Axes) -> None:
    """Record the y limits as ours, so that a later plot may widen them."""
    _OUR_LIMITS[ax] = ax.get_ylim()


def has_users_limits(ax: Axes) -> bool:
    """Tell whether the y limits are fixed, and not by an earlier plot of ours."""
    siblings = ax.get_shared_y_axes().get_siblings(ax)
    return not ax.get_autoscaley_on() and ax.get_ylim() not in map(_OUR_LIMITS.get, siblings)


def shown_so_far(ax: Axes, which: Literal["x", "y"]) -> list[float]:
    """List the ends of what is shown on this axis, in any panel that shares it, unless negative."""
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


def equalise_limits(panels: Sequence[Axes]) -> None:
    """Give all panels the y range that takes in each one's."""
    ranges = {ax.get_ylim() for ax in panels if ax.has_data()}
    if len(ranges) > 1:
        for ax in panels:
            ax.set_ylim(min(map(min, ranges)), max(map(max, ranges)))
