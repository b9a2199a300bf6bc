"""The last step of a run: its answers, and the rounds of further seeds that an accuracy takes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from ...linalg.arrays import spans
from ...store.buffer import Buffer
from ...store.grid import Array, positions
from ...store.writer import Writer
from .. import answers
from ..accuracy import Round
from ..answers import EXTRA_SEEDS, PILOT_SPREAD, Tally
from ..specification import Specification

_ROUND_CELLS = 2**22  # of the seeds whose errors are in memory at once
# This runs a sweep in memory, and returns its cells and its failures.
Simulate = Callable[[Specification], tuple[Buffer, Sequence[str]]]


class Evidence:
    """All that answers follow from. With a store, that is all its cells and all its seeds."""

    def __init__(self, spec: Specification, buffer: Buffer, writer: Writer | None = None) -> None:
        self._spec, self._buffer, self._writer = spec, buffer, writer
        self._dims, self._axes = spec.answer_dims, writer.axes if writer else spec.axes
        self._sizes = {dim: len(self._axes[dim]) for dim in self._dims}
        self._box = {dim: positions(self._axes[dim], spec.axes[dim]) for dim in self._dims}
        self._fields = answers.extra_fields(spec.study.answers, self._dims)
        sources = set(self._fields)
        for answer in spec.study.answers:
            self._fields |= answer.fields(self._dims)
            sources |= answer.sources
        self.values: dict[Hashable, xr.Variable] = {}
        for name in sources | self._fields.keys():
            if writer:
                found = writer.whole(name)
            elif name in buffer.arrays:
                found = buffer.schema.fields[name].dims, buffer.arrays[name].copy()
            else:
                found = None
            if found:
                self.values[name] = xr.Variable(*found)

    def _spread(self, values: xr.Variable) -> Array:
        return np.asarray(values.set_dims(self._sizes).values, float)

    def requested(self) -> dict[Hashable, xr.Variable]:
        """Return the values at this run's own cells, with all seeds."""
        return {
            name: values.isel(self._box, missing_dims="ignore")
            for name, values in self.values.items()
        }

    def _set(self, name: str, new: Array) -> None:
        old = self._spread(self.values.get(name, answers.ABSENT))
        self.values[name] = xr.Variable(self._dims, new)
        if self._writer:
            changed = (new != old) & ~(np.isnan(new) & np.isnan(old))
            self._writer.overwrite(name, self._fields[name], new, changed)
        if name in self._buffer.arrays:
            self._buffer.arrays[name] = new[np.ix_(*self._box.values())]

    def update(self, name: str, where: xr.Variable, new: xr.Variable) -> None:
        """Set a variable at some of this run's cells."""
        whole = self._spread(self.values.get(name, answers.ABSENT)).copy()
        box = np.ix_(*self._box.values())
        whole[box] = new.where(where, xr.Variable(self._dims, whole[box])).transpose(*self._dims)
        self._set(name, whole)

    def answer(self) -> None:
        """Make anew the answers that this run asks for, and any others that its store has."""
        for answer in self._spec.study.answers:
            if answer.name in self.values:
                for name, values in answer.of(self.values).items():
                    self._set(name, self._spread(values))


def _parts(spec: Specification, one: Round) -> Iterator[Specification]:
    """Yield sweeps of a round's seeds, each of as many as are light to hold."""
    assert spec.accuracy is not None
    for some in spans(0, int(one.counts.max()), _ROUND_CELLS // one.counts.size):
        places = xr.Variable("seed", np.arange(some.start, some.stop))
        yield spec.simulating(one.first + places.values, places < one.counts)


def _tallies(
    spec: Specification, one: Round, simulate: Simulate, failures: list[str]
) -> dict[str, Tally]:
    """Simulate a round, and tally each answer's errors."""
    assert spec.accuracy is not None
    found: dict[str, Tally] = {}
    for part in _parts(spec, one):
        cells, more = simulate(part)
        failures += more
        for answer in spec.accuracy.answers:
            drawn = Tally.of(xr.Variable(list(part.axes), cells.arrays[answer.simulated]))
            found[answer.name] = drawn.joined(found[answer.name]) if answer.name in found else drawn
    return found


def _keep(
    spec: Specification, evidence: Evidence, tallies: Mapping[str, Tally], where: xr.Variable
) -> None:
    """Add a round's seeds to the cells' extra ones."""
    assert spec.accuracy is not None
    before = evidence.requested()
    # While its means are written a cell counts no seeds, so a crash can only cost their time.
    evidence.update(EXTRA_SEEDS, where, 0.0 * where)
    for answer in spec.accuracy.answers:
        total = answer.extra(before).joined(tallies[answer.name])
        mean, variance = answer.extra_names
        evidence.update(mean, where, total.mean)
        evidence.update(variance, where, total.variance.fillna(0))
    evidence.update(EXTRA_SEEDS, where, total.seeds)


def refine(spec: Specification, evidence: Evidence, simulate: Simulate) -> list[str]:
    """Simulate until each cell is as accurate as asked, or has all its seeds. List the failures."""
    failures: list[str] = []
    accuracy, dims = spec.accuracy, spec.answer_dims
    is_wanted = xr.Variable(dims, spec.requested(dims))
    while accuracy and (one := accuracy.next_round(evidence.requested(), is_wanted)):
        one = one._replace(counts=one.counts.set_dims(is_wanted.sizes))
        tallies = _tallies(spec, one, simulate, failures)
        main = tallies[accuracy.answers[0].name]
        # To go on without the seeds that failed would be to choose among them.
        is_wanted = is_wanted & (main.seeds == one.counts)
        where = is_wanted & (one.counts > 0)
        if one.is_pilot:
            with np.errstate(invalid="ignore"):
                spread = main.variance**0.5 / main.mean.where(main.mean > 0)
            evidence.update(PILOT_SPREAD, where, spread.fillna(0))
        else:
            _keep(spec, evidence, tallies, where)
            evidence.answer()
    return failures
