"""Which cells need how many more seeds, for an answer of some accuracy.

To stop as soon as the seeds agree would favour runs that have not yet met a large error, so both
the mean and its uncertainty would be too low. So, as in Stein's two-stage procedure, a *pilot* of
seeds sets a cell's number, and plays no part in its answer. That number has a margin, and a cell
seldom has to go beyond it. Each cell is decided by itself, whatever else its grid holds.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from .. import checks
from .answers import ABSENT, PILOT_SPREAD, Answer, Values
from .study import Work

DEFAULT_MAX_SEEDS = 200
# Stores count on these numbers, which lie far beyond any user's: never change them.
FIRST_EXTRA_SEED, FIRST_PILOT_SEED = 2**62, 2**62 - 2**32
PILOT_SEEDS = 12
_LEAST_SEEDS = 16  # whose spread is believed
_MARGIN = 1.5  # on the number of seeds that the pilot calls for
_GROWTH = 1.5  # of the extra seeds, from one round to the next
_MOST_SEEDS = 10**7


class Round(NamedTuple):
    """Each cell draws ``counts`` seeds, from ``first`` on."""

    first: int
    counts: xr.Variable

    @property
    def is_pilot(self) -> bool:
        return self.first == FIRST_PILOT_SEED


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The ``share`` of its value to which the first answer's uncertainty must fall."""

    share: float
    max_seeds: int
    answers: tuple[Answer, ...]  # all that the extra seeds measure
    simulation: Work  # of just those

    def falls_short(self, values: Values) -> xr.Variable:
        """Mark the cells whose answer is less accurate than asked, or is missing."""
        value, uncertainty, _ = (values[row.name] for row in self.answers[0].variables)
        return ~(uncertainty <= self.share * value) | (uncertainty == np.inf)

    def room(self, values: Values) -> xr.Variable:
        """Count the seeds that each cell may still get, which is 0 once it is finished."""
        main = self.answers[0]
        found, drawn = main.of(values), main.drawn(values)
        planned = _MARGIN * (values.get(PILOT_SPREAD, ABSENT).fillna(0) / self.share) ** 2
        is_by_theory = found[f"{main.name}_seeds"] == 0
        is_early = ~is_by_theory & (drawn.seeds < planned.clip(_LEAST_SEEDS))
        is_open = (self.falls_short(found) | is_early) & (drawn.mean != np.inf)
        return (self.max_seeds - drawn.seeds).clip(0).where(is_open, 0)

    def next_round(self, values: Values, is_wanted: xr.Variable) -> Round | None:
        """Return the next seeds of the cells that are furthest behind, or None if none needs any.

        All cells take the same seeds in the same rounds, so that they share their factorisations.
        """
        room = self.room(values).where(is_wanted, 0)
        if not room.any():
            return None
        lacks_a_pilot = (room > 0) & values.get(PILOT_SPREAD, ABSENT).isnull()
        if lacks_a_pilot.any() and self.max_seeds > _LEAST_SEEDS:
            return Round(FIRST_PILOT_SEED, PILOT_SEEDS * lacks_a_pilot)
        done = self.answers[0].extra(values).seeds
        start, stop = int(done.where(room > 0).min()), _LEAST_SEEDS
        while stop <= start:
            stop = math.ceil(_GROWTH * stop)
        return Round(FIRST_EXTRA_SEED + start, room.clip(max=stop - start).where(done == start, 0))


def checked(accuracy: object, max_seeds: object) -> tuple[float, int] | None:
    """Return a user's two arguments, or None if they ask for no accuracy."""
    most = checks.whole("max_seeds", max_seeds, 2)
    if accuracy is None:
        if most != DEFAULT_MAX_SEEDS:
            raise ValueError("max_seeds has no effect without an accuracy. Add accuracy=0.02, say.")
        return None
    share = checks.real("accuracy", accuracy, 0, strict=True)
    if share >= 1:
        raise ValueError(f"accuracy={share:g} is a share of the error. For 2%, give 0.02.")
    if most > _MOST_SEEDS:
        raise ValueError(f"max_seeds={most:,} is past the limit of {_MOST_SEEDS:,}. Lower it.")
    return share, most
