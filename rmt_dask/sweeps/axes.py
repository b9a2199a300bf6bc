"""The table of axes, and the way from what users type to an axis's checked values.

Sweeps, scenario files, plots and stores all take what they know about an axis from here.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from .. import checks
from ..models import kernels, ratios
from ..store.grid import Array, Axes, Field, distinct

MAX_CELLS = 10**9
MAX_LENGTH = 10**6


@dataclass(frozen=True, kw_only=True)
class Axis:
    """Labels name functions. Reals are 0 or more, ratios above 0, sizes 1 or more, seeds 0 or more.

    ``changes`` says what differs along it, unless a family names it itself: the function, W, the
    samples, only their targets, or only the test samples. That decides which work is shared along
    it.
    """

    long_name: str
    kind: Literal["label", "number", "real", "ratio", "size", "seed", "position"]
    symbol: str | None = None  # on a plot, if not its name
    changes: Literal["function", "weights", "samples", "targets", "tests"] | None = None
    stands_for: str | None = None  # the axis whose place it may take
    is_parameter: bool = False  # whether ``over`` makes it, and no argument of its own

    @property
    def is_whole(self) -> bool:
        return self.kind in ("size", "seed")

    @property
    def of_the_data(self) -> bool:
        return self.changes in ("samples", "targets", "tests")


_OF_FUNCTIONS = {name: name for label in kernels.DEFAULTS.values() for name in label} | {
    "length": "length scale",
    "scale": "input scale",
    "bias": "spread of the biases",
}
_parameter = partial(Axis, kind="number", is_parameter=True)
AXES = {
    "sigma": Axis(long_name="activation σ", kind="label"),
    "kernel": Axis(long_name="kernel", kind="label"),
    "population": Axis(long_name="population", kind="label"),
    "gamma": Axis(long_name="ridge γ", kind="real", symbol="γ"),
    "ridge": Axis(long_name="kernel ridge", kind="real", stands_for="gamma"),
    "time": Axis(long_name="training time t", kind="real", symbol="t"),
    "eigenvalue": Axis(long_name="eigenvalue of FFᵀ/T", kind="real"),
    "n": Axis(long_name="width n", kind="size"),
    "n_over_T": Axis(long_name="n/T", kind="ratio", symbol="n/T", stands_for="n"),
    "radius": Axis(long_name="radius of the recurrent weights", kind="real", changes="weights"),
    "p": Axis(long_name="input dimension p", kind="size", changes="samples"),
    "p_over_T": Axis(
        long_name="p/T", kind="ratio", symbol="p/T", changes="samples", stands_for="p"
    ),
    "T": Axis(long_name="training samples T", kind="size", changes="samples"),
    "test": Axis(long_name="test set", kind="label", changes="tests"),
    "seed": Axis(long_name="seed of the network", kind="seed"),
    "data_seed": Axis(long_name="seed of the data", kind="seed", changes="samples"),
    "sample": Axis(long_name="test sample", kind="position"),
    "output": Axis(long_name="output", kind="position"),
    **{key: _parameter(long_name=said, changes="function") for key, said in _OF_FUNCTIONS.items()},
    "weights": _parameter(long_name="law of the weights", kind="label", changes="weights"),
    "leak": _parameter(long_name="leak", changes="weights"),
    "df": _parameter(long_name="degrees of freedom of the weights", changes="weights"),
    "capacity": _parameter(long_name="capacity exponent", changes="samples"),
    "outputs": _parameter(long_name="outputs", kind="size", changes="samples"),
    "test_size": _parameter(long_name="test samples", kind="size", changes="samples"),
    "source": _parameter(long_name="source exponent", changes="targets"),
    "noise": _parameter(long_name="noise in the target", changes="targets"),
    "flip": _parameter(long_name="share of flipped labels", changes="targets"),
    **{
        f"teacher_{key}": _parameter(long_name=f"teacher's {said}", changes="targets")
        for key, said in _OF_FUNCTIONS.items()
    },
}
SEEDS = tuple(name for name, axis in AXES.items() if axis.kind == "seed")
# Each of a pair is a coordinate where the other is an axis.
TWINS = {
    one: other
    for name, axis in AXES.items()
    if axis.stands_for
    for one, other in ((name, axis.stands_for), (axis.stands_for, name))
}


class Derived(NamedTuple):
    """A coordinate that every grid has which lacks it as an axis, and has what it takes."""

    takes: tuple[str, ...]
    formula: Callable[..., Array]
    long_name: str | None = None  # if not that of the axis


DERIVED = {
    "n": Derived(("n_over_T", "T"), ratios.size_at),
    "p": Derived(("p_over_T", "T"), ratios.size_at),
    "gamma": Derived(("ridge", "n", "T"), ratios.gamma_at),
    "n_over_T": Derived(("n", "T"), np.divide),
    "p_over_T": Derived(("p", "T"), np.divide),
    "ridge": Derived(("gamma", "n", "T"), ratios.ridge_at, "kernel ridge γT/n"),
}


def derived_dims(axes: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Name the derived coordinates of a grid, with the axes that each lies over."""
    known: dict[str, tuple[str, ...]] = {dim: (dim,) for dim in axes}
    for name, derived in DERIVED.items():
        if name not in known and set(derived.takes) <= known.keys():
            known[name] = tuple(dim for one in derived.takes for dim in known[one] if dim != "T")
            known[name] += ("T",)
    return {name: dims for name, dims in known.items() if name not in axes}


def one_of(name: str, given: Any, stand_in: str, instead: Any) -> dict[str, Any]:
    """Return the axis that the user gave, of two that exclude each other. p may be left out."""
    if given is not None and instead is not None:
        raise ValueError(
            f"{name} and {stand_in} are both given, and each decides the other. Leave one out."
        )
    if given is None and instead is None and name != "p":
        raise ValueError(f"{name}=None. Give {name}, or {stand_in} in its place.")
    return {name: given} if instead is None else {stand_in: instead}


def check_size(lengths: Mapping[str, int]) -> None:
    sides = " × ".join(f"{length:,} {name}" for name, length in lengths.items() if length > 1)
    cells = math.prod(max(length, 1) for length in lengths.values())
    if cells > MAX_CELLS or max(lengths.values()) > MAX_LENGTH:
        raise ValueError(
            f"The grid of {sides} is past the limit of {MAX_CELLS:,} cells and {MAX_LENGTH:,} "
            "values on an axis. Use fewer values, or split it into several sweeps."
        )


def listed(name: str, given: Any) -> list[Any]:
    """Turn one value, or any iterable of values, into a list."""
    if hasattr(given, "__array__"):
        given = np.asarray(given)
        check_size({name: given.size})
        return list(
            np.ravel(given)
            if given.ndim < 2 and given.dtype.kind == "f"
            else np.atleast_1d(given).tolist()
        )
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    values = list(itertools.islice(given, MAX_LENGTH + 1))
    if len(values) > MAX_LENGTH:
        raise ValueError(
            f"{name} is past the limit of {MAX_LENGTH:,} values on an axis. Use fewer, or split "
            "the grid into several sweeps."
        )
    return sorted(values, key=str) if isinstance(given, set | frozenset) else values


def _time(given: object) -> float:
    """Check a time, which alone among the axes may be infinite."""
    if not isinstance(given, float | np.floating) or math.isfinite(given):
        return checks.real("time", given, 0)
    if given != math.inf:
        raise ValueError(f"time={given} is no time. Give 0 or more, or inf for the ridge fit.")
    return math.inf


def numbers(name: str, values: list[Any]) -> Array:
    """Make a numeric axis, with each value once and in ascending order."""
    axis = AXES[name]
    if name in ("n", "n_over_T") and any(isinstance(x, float) and x == math.inf for x in values):
        raise ValueError(
            f"{name}=inf is kernel ridge regression. Use rmt.KernelSweep(data, sigma, ridge), "
            "whose ridge is gamma·T/n."
        )
    if name == "time":
        return distinct(np.array([_time(value) for value in values], np.float64))
    if not axis.is_whole:
        bound = -math.inf if axis.kind == "number" else 0
        reals = [checks.real(name, x, bound, strict=axis.kind == "ratio") for x in values]
        return distinct(np.array(reals, np.float64))
    least = 0 if axis.kind == "seed" else 1
    if set(map(type, values)) == {int}:  # a long range: its ends decide
        for end in (min(values), max(values)):
            checks.whole(name, end, least)
        return distinct(np.array(values, np.int64))
    return distinct(np.array([checks.whole(name, value, least) for value in values], np.int64))


def coordinates(axes: Axes) -> dict[str, tuple[Field, Array]]:
    """Describe the axes, and the coordinates that derive from them."""
    result = {}
    for dim, values in axes.items():
        long_name = AXES[dim].long_name if dim in AXES else dim  # a user may add one to a store
        result[dim] = Field((dim,), {"long_name": long_name}, str(values.dtype)), values
    for name, dims in derived_dims(axes).items():
        derived = DERIVED[name]
        inputs = (xr.Variable(result[one][0].dims, result[one][1]) for one in derived.takes)
        values = derived.formula(*(one.set_dims(dims).values for one in inputs))
        attrs = {"long_name": derived.long_name or AXES[name].long_name}
        result[name] = Field(dims, attrs, str(values.dtype)), values
    return result


def listing(values: Array, most: int) -> str:
    """Spell an axis's values, or if they are over ``most``, the first few and the last."""
    shown = (
        values.tolist() if len(values) <= most else [*values[:3].tolist(), "...", values.item(-1)]
    )
    return ", ".join(f"{one:.4g}" if isinstance(one, float) else str(one) for one in shown)


def table(grid: Axes) -> list[str]:
    """Give each axis a line, with its length and its values."""
    return [f"  {dim:<11}{len(values):>6}  {listing(values, 8)}" for dim, values in grid.items()]
