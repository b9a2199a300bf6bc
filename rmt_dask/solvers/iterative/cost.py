"""What the iterative route takes: of the workers, and of the process that steers it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...execution.resources import ENTRY, Budget
from ...linalg.krylov.basis import SEGMENT
from ...linalg.krylov.lanczos import IterativeOptions
from ...linalg.precision import Precision
from ...readouts import iterative
from ...theory import from_products
from ..cost import FLOPS, TASK_SECONDS, Cost, Layout, Size, fastest, layouts
from .panels import fan_in

_LEAST_STEPS = 12  # that there must be room for
_USUAL_STEPS = 25
_SHORT, _SHORT_TILE = 12_000, 1024  # a matrix up to that side gets small tiles, to keep cores busy
_TILES_IN_A_PANEL = 8  # at most
_BLOCKS_PER_LANE = 4  # of the matrix, so that the lanes end at about the same time
_BLOCKS_PER_WORKER = 16  # that fit its memory, so that the workers fill evenly
_TASKS_PER_PANEL, _SUMS_PER_PANEL = 13, 6  # in a step, beside its product
_BEFORE_SPILLING = 0.9  # of a worker's budget, since Dask spills a little before it pauses
# Entries that a worker holds for each task behind the basis, even after its result has gone.
_TASK_RECORD = 1000  # measured: 7 to 9 kB
_CLIENT_SHARE = 0.25  # of the client's memory for the projection, and as much for a local basis
_LARGEST_DENSE = 10_000  # side of the projection
_DENSE_COPIES = 5  # of it, during an eigendecomposition


def largest_dense(budget: Budget) -> int:
    """Return the side up to which the client decomposes the projection as a full matrix."""
    room = _CLIENT_SHARE * budget.client_memory / (ENTRY * _DENSE_COPIES)
    return min(_LARGEST_DENSE, int(math.sqrt(room)))


@dataclass(frozen=True, kw_only=True)
class LanczosCosts:
    """These are the costs on a T × T kernel matrix or, given n, on the T × n features."""

    size: Size
    n: int | None
    options: IterativeOptions
    precision: Precision
    budget: Budget

    @property
    def _length(self) -> int:
        return max(self.size.T, self.size.tested, self.n or 0)

    @property
    def _block(self) -> int:
        probes = (2 + self.size.test_sets) * self.options.probes // 2
        return self.size.outputs + probes + from_products.FRESH_COLUMNS

    @property
    def _narrowest_block(self) -> int:
        """Count a fit's vectors in one step. A fit takes the most steps for a given basis."""
        return self.size.outputs + self.options.probes // 2

    def _vectors(self, steps: float) -> int:
        """Count the vectors in the basis after so many steps."""
        return min(self.size.T, int(min(steps, self.options.max_steps) * self._block))

    def _matrix(self, tile: int) -> float:
        """Count the entries that are made of the matrix, of which a symmetric one has half."""
        T = self.size.T
        return T * self.n if self.n else T * (T + tile) / 2

    def _tiles(self, tile: int) -> float:
        """Count the float64 entries that take as much memory as all the tiles."""
        return self._matrix(tile) / self.precision.speed

    @property
    def _basis(self) -> float:
        return self.size.T * self._vectors(_USUAL_STEPS)

    def fastest(self, largest_tile: int) -> Cost:
        """Return the cost with the best tiles and panels."""
        largest = largest_tile if self._length > _SHORT else min(largest_tile, _SHORT_TILE)
        costs = (
            self._cost(layout, panel)
            for layout in layouts(self.budget, largest)
            for panel in self._panels(layout)
        )
        return fastest(costs, self.budget)

    def _panels(self, layout: Layout) -> Iterator[int]:
        """Yield lengths of panels. Long ones make fewer tasks, and short ones take less memory."""
        # For one worker's lanes. Further workers count as a cost, so that none makes a plan worse.
        for_lanes = math.sqrt(self._matrix(layout.tile) / (_BLOCKS_PER_LANE * layout.lanes))
        for_memory = math.sqrt(max(self.budget.unspilled, 0) / _BLOCKS_PER_WORKER)
        longest = min(for_lanes, max(for_memory, 2 * layout.tile))
        for tiles in range(1, min(max(int(longest / layout.tile), 1), _TILES_IN_A_PANEL) + 1):
            yield tiles * layout.tile

    def _idling(self, layout: Layout, panel: int) -> float:
        """Return the factor on the time where long panels leave the lanes too few blocks."""
        blocks = self._matrix(layout.tile) / panel**2
        wanted = _BLOCKS_PER_LANE * layout.lanes * self.budget.workers
        return max(wanted / blocks, 1) if panel > layout.tile else 1

    @property
    def _steps(self) -> float:
        return self._vectors(_USUAL_STEPS) / self._block

    @property
    def _columns(self) -> int:
        """Count the vectors in the widest product."""
        return max(self._block, min(iterative.COLUMNS, self._length))

    def _result_entries(self) -> float:
        """Count the results on one worker, apart from the basis and the tiles."""
        size = self.size
        # Any worker may come to hold all the samples, and the two latest blocks.
        affine_terms = 2 * (size.p + 1) if size.affine else 0
        samples = (size.T + size.tested) * (size.p + size.outputs + affine_terms)
        latest_blocks = 2 * self._length * self._columns
        partial_products = latest_blocks / self.budget.workers
        return samples + latest_blocks + partial_products

    def _task_entries(self, tile: int, rows: int) -> float:
        """Count the most that one task takes, on a panel of so many ``rows``."""
        size = self.size
        making_a_tile = 3 * tile**2 + size.reading(tile) + size.quadrature_entries(2 * tile)
        operands_and_product = 3 * rows * self._columns
        segment_of_the_basis = rows * (self._vectors(SEGMENT) + 2 * self._columns)
        joined_samples = 2 * rows * (size.p + size.outputs)
        return max(making_a_tile + operands_and_product, segment_of_the_basis, joined_samples)

    def _room(self, working: float, tasks: int) -> tuple[float, int, float]:
        """Share out the memory that the ``working`` entries of a worker leave.

        Returns each worker's cache for the basis and the tiles, the most vectors in the basis, and
        the entries that a worker cannot be rid of.
        """
        budget, T = self.budget, self.size.T
        free = _BEFORE_SPILLING * budget.entries - working
        cache = max(min(budget.unspilled - self._result_entries(), free), 0)
        if budget.is_local:  # threads borrow from the client
            borrowable = _CLIENT_SHARE * budget.client_memory / ENTRY
            return cache, self._longest(cache * budget.workers + borrowable, T), 0
        if budget.spills:
            return cache, T, 0
        # A full worker would pause, and nothing could free its memory.
        records = _TASK_RECORD * tasks / self._steps / self._narrowest_block  # for each vector
        longest = self._longest(free * budget.workers, T + records)
        shortest_basis = (T + records) * self._vectors(_LEAST_STEPS) / budget.workers
        all_records = records * min(longest, self._vectors(self.options.max_steps))
        return max(min(cache, free - all_records / budget.workers), 0), longest, shortest_basis

    def _memory(self, layout: Layout, panel: int, tasks: int) -> Cost:
        """Return the cost of so many tasks in all, without its times."""
        budget, T = self.budget, self.size.T
        tile, rows = min(layout.tile, self._length), min(panel, self._length)
        working = self._result_entries() + layout.lanes * self._task_entries(tile, rows)
        cache, longest, must_stay = self._room(working, tasks)
        # One worker may get a block more for each lane, and a copy of another's.
        further_blocks = (layout.lanes + 1) * rows**2 if budget.workers > 1 else 0
        basis_and_tiles = min(cache, (self._basis + self._tiles(tile)) / budget.workers)
        held = min(basis_and_tiles + further_blocks, budget.entries - working)
        basis_beyond_the_caches = max(min(self._basis, T * longest) - cache * budget.workers, 0)
        borrowed = basis_beyond_the_caches if budget.is_local else 0
        return Cost(
            entries=working + max(held, must_stay),
            share=layout.share,
            seconds=0,
            span=0,
            layout=layout,
            columns=longest,
            panel=panel,
            cache=cache,
            client_bytes=ENTRY * (self._on_the_client(longest) + borrowed),
        )

    def _seconds(self, layout: Layout, cache: float, tasks: int) -> tuple[float, float]:
        """Return the seconds on the workers, and those on the client."""
        size, vectors = self.size, self._steps * self._block
        tile = min(layout.tile, self._length)
        # The basis comes first, and the tiles get what it leaves. The others are made in each pass.
        kept_share = min(max(cache * self.budget.workers - self._basis, 0) / self._tiles(tile), 1)
        passes = (2 if self.n else 1) * self._steps
        made_entries = self._matrix(tile) * (1 + (1 - kept_share) * passes)
        making = (made_entries + 3 * size.T * size.tested) * size.kernel_flops
        products = 4 * vectors * self._tiles(tile)
        orthogonalising = 2 * size.T * vectors**2
        computing = (making + products + orthogonalising) / FLOPS * layout.slowdown(self.budget)
        return computing + tasks * TASK_SECONDS, 20 * vectors**3 / FLOPS

    def _cost(self, layout: Layout, panel: int) -> Cost:
        tasks, merges = self._tasks(panel, self._steps)
        memory = self._memory(layout, panel, tasks + merges)
        on_workers, on_the_client = self._seconds(layout, memory.cache, tasks + merges)
        seconds = on_workers * self._idling(layout, panel) + on_the_client
        return replace(memory, seconds=seconds, span=on_the_client, tasks=tasks, merges=merges)

    def _tasks(self, panel: int, steps: float) -> tuple[int, int]:
        """Count the tasks of the products, and all the others."""
        panels, passes = math.ceil(self.size.T / panel), (2 if self.n else 1) * steps
        per_product = panels * (math.ceil(self.n / panel) if self.n else (panels + 1) / 2)
        terms = passes * per_product * (1 if self.n else 2) + steps * panels * _SUMS_PER_PANEL
        merges = terms / (fan_in(self.budget.workers) - 1) + steps * panels * _TASKS_PER_PANEL
        return math.ceil((passes + 1) * per_product), math.ceil(merges)

    def _longest(self, room: float, per_vector: float) -> int:
        """Return the most vectors of a basis that has so many entries of room."""
        return min(self.size.T, max(int(room // per_vector), self._vectors(_LEAST_STEPS)))

    def _on_the_client(self, longest: int) -> float:
        """Count the entries for the projection, if all of ``max_steps`` are taken."""
        side = min(longest, self._vectors(self.options.max_steps))
        banded = side * (10 * self._block + 3 * iterative.COLUMNS)
        return banded + _DENSE_COPIES * min(side, largest_dense(self.budget)) ** 2
