"""One answer for each cell: the theory where it is trusted, and else the mean of the seeds.

Answers follow from a sweep's other variables alone. So a run, a lazy dataset and ``ds.rmt`` all get
them from ``Answer.of``, and a store's are made anew whenever its cells change.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from ..store.grid import DERIVED, Field
from .variables import Variable

Values = Mapping[Hashable, xr.Variable]  # far faster to compute with than data arrays
ABSENT = xr.Variable((), np.nan)
# A sweep with an accuracy stores these, and the mean and the variance of each answer's extra seeds.
EXTRA_SEEDS, PILOT_SPREAD = "extra_seeds", "pilot_spread"

_MISS = 0.05  # the share of an error by which seeds must contradict the theory
_TAIL = special.ndtr(-3)  # and the chance, on either side, that they do so by luck
_ROUNDING = 1e-12  # of the constant predictor's error, which is all that an exact fit leaves


class Estimate(NamedTuple):
    """This is a value for each cell, with one standard deviation of it."""

    value: xr.Variable
    uncertainty: xr.Variable


class Tally(NamedTuple):
    """This counts some seeds' errors, with their mean and the sum of their squared deviations."""

    seeds: xr.Variable
    mean: xr.Variable  # 0 where there are none
    squares: xr.Variable

    @classmethod
    def of(cls, drawn: xr.Variable) -> Self:
        """Tally errors along ``seed``, without those that are missing."""
        drawn = drawn if "seed" in drawn.dims else drawn.set_dims(["seed", *drawn.dims])
        count = drawn.count("seed")
        mean = drawn.sum("seed") / count.clip(1)
        with np.errstate(invalid="ignore", over="ignore"):  # an infinite error has no spread
            return cls(count, mean, ((drawn - mean) ** 2).sum("seed"))

    def joined(self, other: "Tally") -> "Tally":
        count = self.seeds + other.seeds
        mean = (self.seeds * self.mean + other.seeds * other.mean) / count.clip(1)
        with np.errstate(invalid="ignore", over="ignore"):
            between = (self.mean - other.mean) ** 2 * (self.seeds * other.seeds) / count.clip(1)
        return Tally(count, mean, self.squares + other.squares + between.fillna(0))

    @property
    def variance(self) -> xr.Variable:
        """That of one seed's error. It takes two seeds, and is infinite if their mean is."""
        variance = self.squares / (self.seeds - 1).where(self.seeds > 1)
        return variance.where(self.mean != np.inf, np.inf)

    @property
    def estimate(self) -> Estimate:
        count = self.seeds.where(self.seeds > 0)
        return Estimate(self.mean.where(self.seeds > 0), (self.variance / count) ** 0.5)

    def contradicts(self, theory: Estimate, values: Values) -> xr.Variable:
        """Mark where the mean is off by more than 5% and, by Student's test, more than chance."""
        mean, stderr = self.estimate
        with np.errstate(invalid="ignore"):
            spread = (stderr**2 + theory.uncertainty.fillna(0) ** 2) ** 0.5
            chance = -special.stdtrit((self.seeds - 1).where(self.seeds > 1), _TAIL) * spread
            rounding = _ROUNDING * values.get("test_mse_constant", ABSENT).fillna(1)
            gap = abs(mean - theory.value)
        is_off: xr.Variable = (gap > _MISS * theory.value) & (gap > chance) & (gap > rounding)
        return is_off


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
        The variables that ``by_theory`` reads.
    for_classes, loss
        As in ``Variable`` and in ``Work``.
    """

    name: str
    meaning: str
    by_theory: Callable[[Values], Estimate]
    needs: tuple[str, ...]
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
        return {*self.needs, self.simulated, "test_mse_constant", EXTRA_SEEDS, *self.extra_names}

    def fields(self, dims: tuple[str, ...]) -> dict[str, Field]:
        return {row.name: derived_field(dims, row.long_name) for row in self.variables}

    def extra(self, values: Values) -> Tally:
        """Tally the seeds that an accuracy has added. A cell that is partly written has none."""
        count, mean, variance = (values.get(x, ABSENT) for x in (EXTRA_SEEDS, *self.extra_names))
        is_whole = (count > 0) & mean.notnull() & variance.notnull()
        count, mean, variance = (x.where(is_whole, 0) for x in (count, mean, variance))
        return Tally(count, mean, variance.where(count > 1, 0) * (count - 1).clip(0))

    def drawn(self, values: Values) -> Tally:
        """Tally all the seeds: those of the axis, and the extra ones."""
        return Tally.of(values.get(self.simulated, ABSENT)).joined(self.extra(values))

    def of(self, values: Values) -> dict[str, xr.Variable]:
        """Return its three variables. They lack the dimensions that all of ``values`` lack."""
        drawn = self.drawn(values)
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):  # at the peak
            theory, seeds = self.by_theory(values), drawn.estimate
        # Trusted theory gives way only to seeds that an accuracy has asked for.
        is_beaten = values.get(EXTRA_SEEDS, ABSENT).notnull()
        is_beaten = is_beaten & (seeds.uncertainty < theory.uncertainty)
        by_theory = theory.value.notnull() & ~is_beaten & ~drawn.contradicts(theory, values)
        is_begun = values.get(f"{self.name}_theory", ABSENT).notnull() | (drawn.seeds > 0)
        found = (
            theory.value.where(by_theory, seeds.value),
            theory.uncertainty.where(by_theory, seeds.uncertainty),
            drawn.seeds.where(~by_theory, 0).where(is_begun),
        )
        return {row.name: one for row, one in zip(self.variables, found, strict=True)}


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
