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

from .. import checks
from ..store.grid import Array
from .answers import PILOT_SPREAD, Answer, Known
from .study import Work

DEFAULT_MAX_SEEDS = 200
# Stores count on these numbers, which lie far beyond any user's: never change them.
FIRST_EXTRA_SEED, FIRST_PILOT_SEED = 2**62, 2**62 - 2**32
PILOT_SEEDS = 16
_LEAST_SEEDS = 16  # whose spread is believed
_MARGIN = 2.0  # on the number of seeds that the pilot calls for
_GROWTH = 1.5  # of the extra seeds, from one round to the next
_MOST_SEEDS = 10**7


class Round(NamedTuple):
    """Each cell draws ``counts`` seeds, from ``first`` on."""

    first: int
    counts: Array

    @property
    def is_pilot(self) -> bool:
        return self.first == FIRST_PILOT_SEED


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The ``share`` of its value to which the first answer's uncertainty must fall."""

    share: float
    max_seeds: int
    answers: tuple[Answer, ...]  # all that the extra seeds measure
    asked: int  # how many of the first of those the sweep gives
    simulation: Work  # of just those

    def is_met(self, value: Array, uncertainty: Array) -> Array:
        return np.asarray((uncertainty <= self.share * value) & (uncertainty < np.inf))

    def _falls_short(self, known: Known) -> Array:
        """Mark where the first answer is not accurate, or has fewer seeds than were planned."""
        value, uncertainty, seeds = self.answers[0].of(known)
        planned = np.fmax(_MARGIN * (known[PILOT_SPREAD] / self.share) ** 2, _LEAST_SEEDS)
        is_by_theory = seeds == 0
        return np.asarray(~(self.is_met(value, uncertainty) & (is_by_theory | (seeds >= planned))))

    def room(self, known: Known, is_wanted: Array) -> Array:
        """Count the seeds that each cell may still get, which is 0 once it is finished."""
        return self._room(known, is_wanted, self._falls_short(known))

    def _room(self, known: Known, is_wanted: Array, falls_short: Array) -> Array:
        drawn, is_open = self.answers[0].drawn(known), falls_short
        for other in self.answers[1 : self.asked]:  # which need only have a value
            is_open = is_open | np.isnan(other.of(known)[0])
        is_open = is_open & is_wanted & (drawn.mean != np.inf)
        return np.where(is_open, np.maximum(self.max_seeds - drawn.seeds, 0), 0).astype(int)

    def next_round(self, known: Known, is_wanted: Array) -> Round | None:
        """Return the next seeds of the cells that are furthest behind, or None if none needs any.

        All cells take the same seeds in the same rounds, so that they share their factorisations.
        """
        falls_short = self._falls_short(known)
        room = self._room(known, is_wanted, falls_short)
        if not room.any():
            return None
        lacks_a_pilot = (room > 0) & falls_short & np.isnan(known[PILOT_SPREAD])
        if lacks_a_pilot.any():
            return Round(FIRST_PILOT_SEED, PILOT_SEEDS * lacks_a_pilot)
        done = np.where(room > 0, self.answers[0].extra(known).seeds, np.inf)
        start, stop = int(done.min()), _LEAST_SEEDS
        while stop <= start:
            stop = math.ceil(_GROWTH * stop)
        return Round(FIRST_EXTRA_SEED + start, (done == start) * room.clip(max=stop - start))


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
