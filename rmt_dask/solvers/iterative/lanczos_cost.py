"""What the iterative route takes: of the workers, and of the process that steers it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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
    """The side up to which the client decomposes the projection as a full matrix."""
    room = _CLIENT_SHARE * budget.client_memory / (ENTRY * _DENSE_COPIES)
    return min(_LARGEST_DENSE, int(math.sqrt(room)))


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Products with a T × T kernel matrix or, given n, with the T × n features."""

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
        return self.size.outputs + 3 * self.options.probes // 2 + from_products.FRESH_COLUMNS

    @property
    def _narrowest_block(self) -> int:
        """That of a fit, which takes more steps than the theory for as many vectors."""
        return self.size.outputs + self.options.probes // 2

    def _vectors(self, steps: float) -> int:
        """In the basis after so many steps."""
        return min(self.size.T, int(min(steps, self.options.max_steps) * self._block))

    def _matrix(self, tile: int) -> float:
        """The entries that are made of it."""
        T = self.size.T
        return T * self.n if self.n else T * (T + tile) / 2

    def cost(self, largest_tile: int) -> Cost:
        largest = largest_tile if self._length > _SHORT else min(largest_tile, _SHORT_TILE)
        costs = (
            self._with(layout, panel)
            for layout in layouts(self.budget, largest)
            for panel in self._panels(layout)
        )
        return fastest(costs, self.budget)

    def _panels(self, layout: Layout) -> Iterator[int]:
        """Longer ones make fewer tasks. Shorter ones leave more memory, and share the work out."""
        # For one worker's lanes. Further workers count as a cost, so that none makes a plan worse.
        for_lanes = math.sqrt(self._matrix(layout.tile) / (_BLOCKS_PER_LANE * layout.lanes))
        for_memory = math.sqrt(max(self.budget.unspilled, 0) / _BLOCKS_PER_WORKER)
        longest = min(for_lanes, max(for_memory, 2 * layout.tile))
        for tiles in range(1, min(max(int(longest / layout.tile), 1), _TILES_IN_A_PANEL) + 1):
            yield tiles * layout.tile

    def _idling(self, layout: Layout, panel: int) -> float:
        """The factor on the time, where long panels leave the lanes too few blocks to share."""
        blocks = self._matrix(layout.tile) / panel**2
        wanted = _BLOCKS_PER_LANE * layout.lanes * self.budget.workers
        return max(wanted / blocks, 1) if panel > layout.tile else 1

    def _with(self, layout: Layout, panel: int) -> Cost:
        size, budget, block, T = self.size, self.budget, self._block, self.size.T
        tile, rows = min(layout.tile, self._length), min(panel, self._length)
        steps = self._vectors(_USUAL_STEPS) / block
        passes = (2 if self.n else 1) * steps
        columns = max(block, min(iterative.COLUMNS, self._length))

        # Any worker may come to hold all the samples, and the two latest blocks. The results of a
        # product are spread over the workers.
        samples = (T + size.tested) * (size.p + size.outputs + 2 * size.affine * (size.p + 1))
        results = samples + 2 * self._length * columns * (1 + 1 / budget.workers)
        one_task = max(
            3 * tile**2
            + size.reading(tile)
            + size.quadrature_entries(2 * tile)
            + 3 * rows * columns,
            rows * (self._vectors(SEGMENT) + 2 * columns),
            2 * rows * (size.p + size.outputs),
        )
        working = results + layout.lanes * one_task
        cache = max(min(budget.unspilled - results, _BEFORE_SPILLING * budget.entries - working), 0)

        tasks, merges = self._tasks(panel, steps)
        longest, must_stay = T, 0.0  # vectors, and entries that a worker cannot be rid of
        if budget.is_local:  # threads borrow from the client
            longest = self._longest(
                cache * budget.workers + _CLIENT_SHARE * budget.client_memory / ENTRY, T
            )
        elif not budget.spills:  # a full worker would pause, and nothing could free its memory
            free = (_BEFORE_SPILLING * budget.entries - working) * budget.workers
            records = _TASK_RECORD * (tasks + merges) / steps / self._narrowest_block  # per vector
            longest = self._longest(free, T + records)
            must_stay = (T + records) * self._vectors(_LEAST_STEPS) / budget.workers
            all_records = records * min(longest, self._vectors(self.options.max_steps))
            cache = max(min(cache, (free - all_records) / budget.workers), 0)

        # The basis comes first, and the tiles get what it leaves.
        room, basis = cache * budget.workers, T * self._vectors(_USUAL_STEPS)
        borrowed = max(min(basis, T * longest) - room, 0) if budget.is_local else 0
        matrix = self._matrix(tile)
        stored = matrix / self.precision.speed
        kept = min(max(room - basis, 0) / stored, 1)  # the share of the tiles
        # One worker may get a block more for each lane, and a copy of another's.
        uneven = (layout.lanes + 1) * rows**2 if budget.workers > 1 else 0
        held = min(cache, (stored + basis) / budget.workers) + uneven

        making = (matrix * (1 + (1 - kept) * passes) + 3 * T * size.tested) * size.kernel_flops
        products = 4 * steps * matrix * block / self.precision.speed
        orthogonalising = 2 * T * (steps * block) ** 2
        on_the_client = 20 * (steps * block) ** 3 / FLOPS
        flops = making + products + orthogonalising
        on_workers = flops / FLOPS * layout.slowdown(budget) + (tasks + merges) * TASK_SECONDS
        return Cost(
            entries=working + max(min(held, budget.entries - working), must_stay),
            share=layout.share,
            seconds=on_workers * self._idling(layout, panel) + on_the_client,
            span=on_the_client,
            tasks=tasks,
            merges=merges,
            layout=layout,
            columns=longest,
            panel=panel,
            cache=cache,
            client_bytes=ENTRY * (self._on_the_client(longest) + borrowed),
        )

    def _tasks(self, panel: int, steps: float) -> tuple[int, int]:
        """Count the tasks of the products, and all the others."""
        panels, passes = math.ceil(self.size.T / panel), (2 if self.n else 1) * steps
        per_product = panels * (math.ceil(self.n / panel) if self.n else (panels + 1) / 2)
        terms = passes * per_product * (1 if self.n else 2) + steps * panels * _SUMS_PER_PANEL
        merges = terms / (fan_in(self.budget.workers) - 1) + steps * panels * _TASKS_PER_PANEL
        return math.ceil((passes + 1) * per_product), math.ceil(merges)

    def _longest(self, room: float, per_vector: float) -> int:
        """The most vectors of a basis that has so many entries of room."""
        return min(self.size.T, max(int(room // per_vector), self._vectors(_LEAST_STEPS)))

    def _on_the_client(self, longest: int) -> float:
        """Entries for the projection, if all of ``max_steps`` are taken."""
        side = min(longest, self._vectors(self.options.max_steps))
        banded = side * (10 * self._block + 3 * iterative.COLUMNS)
        return banded + _DENSE_COPIES * min(side, largest_dense(self.budget)) ** 2
