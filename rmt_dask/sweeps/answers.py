"""One answer for each cell: the theory where it is trusted, and else the mean of the seeds.

Answers follow from a sweep's other variables alone. So a run, a lazy dataset and ``ds.rmt`` all get
them from ``Answer.of``, and a store's are made anew whenever its cells change.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from ..store.grid import DERIVED, Array, Field
from .variables import Variable

# A sweep with an accuracy stores these, and the mean and the variance of each answer's extra seeds.
EXTRA_SEEDS, PILOT_SPREAD = "extra_seeds", "pilot_spread"

_MISS = 0.05  # the share of an error by which seeds must contradict the theory
_TAIL = special.ndtr(-3)  # and the chance, on either side, that they do so by luck
_ROUNDING = 1e-12  # of the constant predictor's error, which is all that an exact fit leaves

# This gives a variable's dimensions and values, or None if there is no such variable.
Reader = Callable[[str], tuple[tuple[str, ...], Array] | None]


class Known(dict[str, Array]):
    """These are variables whose arrays broadcast against each other. One that is absent is NaN.

    A simulated one has its seeds on a further, last axis. Plain arrays are far faster to compute
    with than labelled ones.
    """

    def __missing__(self, name: str) -> Array:
        return np.array([np.nan] if name.endswith("_empirical") else np.nan)

    @classmethod
    def over(cls, dims: Sequence[str], variables: Mapping[Any, xr.Variable]) -> Self:
        """Give each of the variables these dimensions, in this order."""
        found = cls()
        for name, one in variables.items():
            values = one.set_dims([*dims, "seed"]).values
            # A mask over seeds repeats the other variables along them, with gaps.
            found[name] = values if name.endswith("_empirical") else np.fmax.reduce(values, axis=-1)
        return found

    @classmethod
    def read(cls, dims: Sequence[str], names: Iterable[str], reader: Reader) -> Self:
        """Return ``over`` of those named variables that a buffer or a store has."""
        found = {name: reader(name) for name in names}
        return cls.over(dims, {name: xr.Variable(*one) for name, one in found.items() if one})

    def or_zero(self, name: str) -> Array:
        return np.where(np.isnan(self[name]), 0, self[name])


def cell_dims(variables: Iterable[xr.Variable]) -> list[str]:
    """Return all the dimensions of some variables but ``seed``, in the order of the widest."""
    widest_first = sorted(variables, key=lambda one: -len(set(one.dims) - {"seed"}))
    every = dict.fromkeys(dim for one in widest_first for dim in one.dims)
    return [str(dim) for dim in every if dim != "seed"]


class Estimate(NamedTuple):
    """This is a value for each cell, with one standard deviation of it."""

    value: Array
    uncertainty: Array


# Errors are infinite at the interpolation peak, where they have no spread, and a cell may have no
# seeds to divide by. Both are meant to give NaN.
allowing_nan = partial(np.errstate, invalid="ignore", over="ignore", divide="ignore")


class Tally(NamedTuple):
    """This counts some seeds' errors, with their mean and the sum of their squared deviations."""

    seeds: Array
    mean: Array  # 0 where there are none
    squares: Array

    @classmethod
    @allowing_nan()
    def of(cls, drawn: Array) -> Self:
        """Tally errors along their last axis, without those that are missing."""
        seeds = np.count_nonzero(~np.isnan(drawn), axis=-1)
        mean = np.nansum(drawn, axis=-1) / np.maximum(seeds, 1)
        return cls(seeds, mean, np.nansum((drawn - mean[..., None]) ** 2, axis=-1))

    @allowing_nan()
    def joined(self, other: "Tally") -> "Tally":
        seeds = self.seeds + other.seeds
        mean = (self.seeds * self.mean + other.seeds * other.mean) / np.maximum(seeds, 1)
        between = (self.mean - other.mean) ** 2 * self.seeds * other.seeds / seeds
        return Tally(seeds, mean, self.squares + other.squares + np.fmax(between, 0))

    @allowing_nan()
    def variance(self) -> Array:
        """Return that of one seed's error. It takes two seeds, and is infinite if their mean is."""
        variance = np.where(self.seeds > 1, self.squares / (self.seeds - 1), np.nan)
        return np.where(self.mean == np.inf, np.inf, variance)

    def estimate(self) -> Estimate:
        mean = np.where(self.seeds > 0, self.mean, np.nan)
        return Estimate(mean, np.sqrt(self.variance() / np.maximum(self.seeds, 1)))

    @allowing_nan()
    def contradicts(self, theory: Estimate, known: Known) -> Array:
        """Mark where the mean is off by more than 5% and, by Student's test, more than chance."""
        mean, stderr = self.estimate()
        counts, which = np.unique(self.seeds, return_inverse=True)  # since stdtrit is slow
        quantile = -special.stdtrit(np.maximum(counts - 1, 1), _TAIL)[which]
        constant = known["test_mse_constant"]
        gap = abs(mean - theory.value)
        is_large = gap > np.maximum(
            _MISS * theory.value, _ROUNDING * np.where(np.isnan(constant), 1, constant)
        )
        return np.asarray(is_large & (gap > quantile * np.hypot(stderr, theory.uncertainty)))


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An error of which a study gives one best value for each cell.

    Parameters
    ----------
    name
        That of its variable. Its simulation is NAME_empirical, and the papers' value NAME_theory.
    meaning
        What is averaged over W, for the long name.
    by_theory
        Gives the theory's estimate, which is NaN where it cannot be trusted.
    needs
        The variables without which a cell's theory cannot be judged.
    takes
        Those that ``by_theory`` also reads, where a cell has them.
    for_classes, loss
        As in ``Variable`` and in ``Work``.
    """

    name: str
    meaning: str
    by_theory: Callable[[Known], Estimate]
    needs: tuple[str, ...]
    takes: tuple[str, ...] = ()
    for_classes: bool = False
    loss: Literal["squared", "other"] | None = None

    @property
    def simulated(self) -> str:
        return f"{self.name}_empirical"

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The rows of the value, of its uncertainty and of its count of seeds."""
        long_names = {
            self.name: f"{self.meaning} and over W: by trusted theory, or else by simulation",
            f"{self.name}_uncertainty": f"one standard deviation of {self.name}",
            f"{self.name}_seeds": f"networks behind {self.name}, or 0 if it is the theory's",
        }
        return tuple(
            Variable(name, long_name, for_classes=self.for_classes, is_judged=False)
            for name, long_name in long_names.items()
        )

    @property
    def extra_names(self) -> tuple[str, str]:
        return f"{self.name}_extra_mean", f"{self.name}_extra_variance"

    @property
    def sources(self) -> set[str]:
        """Name all that ``of`` reads."""
        simulated = self.simulated, EXTRA_SEEDS, PILOT_SPREAD, *self.extra_names
        return {*self.needs, *self.takes, *simulated, "test_mse_constant"}

    def fields(self, dims: tuple[str, ...]) -> dict[str, Field]:
        return {row.name: derived_field(dims, row.long_name) for row in self.variables}

    def extra(self, known: Known) -> Tally:
        """Tally the seeds that an accuracy has added. A cell that is partly written has none."""
        seeds, mean, variance = (known[name] for name in (EXTRA_SEEDS, *self.extra_names))
        is_whole = (seeds > 0) & ~np.isnan(mean + variance)
        squares = np.where(is_whole & (seeds > 1), variance, 0) * np.fmax(seeds - 1, 0)
        return Tally(np.where(is_whole, seeds, 0), np.where(is_whole, mean, 0), squares)

    def drawn(self, known: Known) -> Tally:
        """Tally all the seeds: those of the axis, and the extra ones."""
        return Tally.of(known[self.simulated]).joined(self.extra(known))

    @allowing_nan()
    def of(self, known: Known) -> tuple[Array, Array, Array]:
        """Return the arrays of its ``variables``, which broadcast as those of ``known`` do."""
        theory, drawn = self.by_theory(known), self.drawn(known)
        simulated = drawn.estimate()
        # Trusted theory gives way only to seeds that an accuracy has asked for.
        gives_way = ~np.isnan(known[PILOT_SPREAD]) & (simulated.uncertainty < theory.uncertainty)
        is_judged = ~np.isnan(sum(abs(known[name]) for name in self.needs))
        by_theory = is_judged & ~np.isnan(theory.value) & ~gives_way
        by_theory = by_theory & ~drawn.contradicts(theory, known)
        is_begun = is_judged | (drawn.seeds > 0)
        return (
            np.where(by_theory, theory.value, simulated.value),
            np.where(by_theory, theory.uncertainty, simulated.uncertainty),
            np.where(is_begun, np.where(by_theory, 0, drawn.seeds), np.nan),
        )


def derived_field(dims: tuple[str, ...], long_name: str, *, on_demand: bool = False) -> Field:
    return Field(dims, {"long_name": long_name, DERIVED: "yes"}, on_demand=on_demand)


def extra_fields(answers: tuple[Answer, ...], dims: tuple[str, ...]) -> dict[str, Field]:
    """Describe the arrays in which a store keeps the seeds that an accuracy has added."""
    long_names = {
        EXTRA_SEEDS: "networks that were simulated for an accuracy, beside those of the seed axis",
        PILOT_SPREAD: "standard deviation over mean of the networks that decided their number",
    }
    for answer in answers:
        mean, variance = answer.extra_names
        long_names[mean] = f"mean of {answer.simulated} over the extra seeds"
        long_names[variance] = f"variance of {answer.simulated} over the extra seeds"
    return {name: derived_field(dims, said, on_demand=True) for name, said in long_names.items()}
