"""The last step of a run: its answers, and the rounds of further seeds that an accuracy takes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...linalg.arrays import spans
from ...store.buffer import Buffer
from ...store.grid import Array, positions
from ...store.writer import Writer
from .. import answers
from ..accuracy import Round
from ..answers import EXTRA_SEEDS, PILOT_SPREAD, Answer, Known, Tally, allowing_nan
from ..specification import Specification

_ROUND_CELLS = 2**22  # of the seeds whose errors are in memory at once
# This runs a sweep in memory, and returns its cells and its failures.
Simulate = Callable[[Specification], tuple[Buffer, Sequence[str]]]


class Evidence:
    """All that answers follow from. With a store, that is all its cells and all its seeds."""

    def __init__(self, spec: Specification, buffer: Buffer, writer: Writer | None = None) -> None:
        self._spec, self._buffer, self._writer = spec, buffer, writer
        dims, axes = spec.answer_dims, writer.axes if writer else spec.axes
        self._shape = [len(axes[dim]) for dim in dims]
        self._box = {dim: positions(axes[dim], spec.axes[dim]) for dim in dims}
        self._fields = answers.extra_fields(spec.study.answers, dims)
        sources = set[str]()
        for answer in spec.study.answers:
            self._fields |= answer.fields(dims)
            sources |= answer.sources
        reader = writer.whole if writer else buffer.variable
        self._known = Known.read(dims, sources | self._fields.keys(), reader)

    def requested(self) -> Known:
        """Return the values at this run's own cells, with all seeds."""
        found = Known()
        for name, values in self._known.items():
            sizes = zip(self._box.values(), values.shape, strict=False)
            found[name] = values[np.ix_(*(places if size > 1 else [0] for places, size in sizes))]
        return found

    def _set(self, name: str, values: Array) -> None:
        old, new = self._known[name], np.broadcast_to(values, self._shape).astype(float)
        self._known[name] = new
        if self._writer:
            changed = (new != old) & ~(np.isnan(new) & np.isnan(old))
            self._writer.overwrite(name, self._fields[name], new, changed)
        if name in self._buffer.arrays:
            self._buffer.arrays[name] = new[np.ix_(*self._box.values())]

    def update(self, name: str, where: Array, new: Array | float) -> None:
        """Set a variable at some of this run's cells."""
        whole, box = np.full(self._shape, self._known[name]), np.ix_(*self._box.values())
        whole[box] = np.where(where, new, whole[box])
        self._set(name, whole)

    def answer(self) -> None:
        """Make anew the answers that this run asks for, and any others that its store has."""
        for answer in self._spec.study.answers:
            if answer.name in self._known:
                for row, values in zip(answer.variables, answer.of(self._known), strict=True):
                    self._set(row.name, values)


def _tallies(
    spec: Specification, one: Round, simulate: Simulate, failures: list[str]
) -> dict[Answer, Tally]:
    """Simulate a round, as many seeds at a time as are light to hold, and tally the errors."""
    assert spec.accuracy is not None
    found = dict.fromkeys(spec.accuracy.answers, Tally.of(np.empty(0)))
    for some in spans(0, one.counts.max(), _ROUND_CELLS // one.counts.size):
        places = np.arange(some.start, some.stop)
        part = spec.simulating(one.first + places, places < one.counts[..., None])
        cells, more = simulate(part)
        failures += more
        for answer, before in found.items():
            drawn = np.moveaxis(cells.arrays[answer.simulated], list(part.axes).index("seed"), -1)
            found[answer] = before.joined(Tally.of(drawn))
    return found


def _keep(evidence: Evidence, tallies: Mapping[Answer, Tally], where: Array) -> None:
    """Add a round's seeds to the extra ones of some cells."""
    before = evidence.requested()
    totals = {answer: answer.extra(before).joined(new) for answer, new in tallies.items()}
    # While its means are written a cell counts no seeds, so a crash can only cost their time.
    evidence.update(EXTRA_SEEDS, where, 0)
    for answer, total in totals.items():
        mean, variance = answer.extra_names
        evidence.update(mean, where, total.mean)
        evidence.update(variance, where, np.fmax(total.variance(), 0))
    evidence.update(EXTRA_SEEDS, where, next(iter(totals.values())).seeds)


def refine(spec: Specification, evidence: Evidence, simulate: Simulate) -> list[str]:
    """Simulate until each cell is as accurate as asked, or has all its seeds. List the failures."""
    failures: list[str] = []
    accuracy, is_wanted = spec.accuracy, spec.requested(spec.answer_dims)
    while accuracy and (one := accuracy.next_round(evidence.requested(), is_wanted)):
        tallies = _tallies(spec, one, simulate, failures)
        main = tallies[accuracy.answers[0]]
        # To go on without the seeds that failed would be to choose among them.
        is_wanted = is_wanted & (main.seeds == one.counts)
        where = is_wanted & (one.counts > 0)
        if one.is_pilot:
            with allowing_nan():
                spread = np.fmax(np.sqrt(main.variance()) / main.mean, 0)
            evidence.update(PILOT_SPREAD, where, spread)
        else:
            _keep(evidence, tallies, where)
            evidence.answer()
    return failures
