"""Which route a problem of a given size takes, in what blocks, and at what cost.

Memory is counted in float64 entries, for the worst moment of a task. The benchmark holds these
counts against measured peaks.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed.system import MEMORY_LIMIT

from ..blocks.parts import Layout
from ..blocks.runner import Resources, local_resources
from ..blocks.tasks import Allowance
from ..blocks.tiled import GROUP
from ..numerics import ridge
from ..numerics.iterative import COLUMNS
from ..numerics.lanczos import IterativeOptions
from ..numerics.problem import Array

_FLOPS = 4e10  # of one core, roughly
_IDLE = 280 * 10**6  # bytes that a worker needs for Python, its libraries and BLAS buffers
_USABLE = 0.75  # Dask pauses a worker at 80% of its limit
_KEPT = 0.55  # and spills its results to disk at 60%
_LARGE = 2**26  # entries of a long feature matrix, past which blocks are faster anyway


class MemoryRefusal(ValueError, MemoryError):
    """The work cannot fit, and was not started."""


@dataclass(frozen=True)
class Machine:
    workers: int
    threads: int
    limit: int
    idle: int

    @property
    def budget(self) -> float:
        """Entries that the tasks on one worker may hold."""
        return (_USABLE * self.limit - self.idle) / 8


def machine(found: Resources | None, memory_limit: str | int | None) -> Machine:
    """What to plan for. ``found`` is None for a cluster without workers."""
    resources = found or replace(local_resources(), threads=1, remote=True)
    limit = resources.memory
    if memory_limit is not None:
        try:
            limit = int(parse_bytes(memory_limit))
        except (ValueError, TypeError, AttributeError, OverflowError):
            limit = 0
        if limit <= 1 or isinstance(memory_limit, bool):
            raise ValueError(
                f"memory_limit={memory_limit!r} is not a size. Give bytes, or text such as '4GiB'."
            )
        limit = min(limit, resources.memory) if found and found.remote else limit
    # A limit below a real worker's is only a budget for arrays, which nothing will enforce.
    enforced = found is not None and found.remote and limit == found.memory
    idle = _IDLE if enforced else min(_IDLE, limit // 3)
    return Machine(resources.workers, resources.threads, limit, idle)


@dataclass(frozen=True)
class Size:
    T: int
    tested: int
    p: int
    raw_p: int
    outputs: int
    source_block: int  # bytes
    pca: bool

    def rows(self, count: int) -> float:
        """Entries for ``count`` samples on their way through preprocessing."""
        entries = 4 * count * (self.raw_p + self.outputs) + 3 * self.source_block / 8
        if self.p < self.raw_p:
            entries += self.raw_p * (6 * self.raw_p if self.pca else 3 * self.p)
        return entries

    @property
    def whole(self) -> float:
        return self.rows(self.T + self.tested)


@dataclass(frozen=True)
class Route:
    """``dense`` is one task. The others are graphs of tasks, which the caller steers."""

    name: str
    layout: Layout
    memory: float  # bytes: of one task if dense, and otherwise of a worker's tasks together
    seconds: float  # on one core
    tasks: int = 1
    client_memory: float = 0


def dense(on: Machine, entries: float, flops: float) -> Route | None:
    if entries > on.budget:
        return None
    lanes = min(on.threads, int(on.budget // entries))
    allowance = Allowance(on.threads // lanes, entries / on.budget)
    return Route("dense", Layout(lanes, allowance), 8 * entries, flops / _FLOPS + 2e-3)


def refusal(what: str, size: Size, entries: float, on: Machine, also: str = "") -> MemoryRefusal:
    idle = _IDLE if on.idle == _IDLE else min(_IDLE, 8 * entries / (3 * _USABLE - 1))
    need = format_bytes(int((8 * entries + idle) / _USABLE))
    return MemoryRefusal(
        f"{what} at T={size.T}, p={size.p} with {size.tested} test samples needs workers with "
        f"{need} of memory, and the limit is {format_bytes(on.limit)}. Give the workers more "
        f"memory (or raise memory_limit), or lower T, n, p or test_size{also}."
    )


def _layouts(on: Machine, largest: int) -> Iterator[tuple[int, int]]:
    """Lanes and tiles, best first. Fewer lanes beat tiles too small for BLAS."""
    for low, high in ((256, largest), (16, 128)):
        for lanes in range(on.threads, 0, -1):
            tile = high
            while tile >= low:
                yield lanes, tile
                tile //= 2


def _search(on: Machine, largest: int, need: Callable[[int, int], float]) -> Layout | None:
    for lanes, tile in _layouts(on, largest):
        if need(lanes, tile) <= on.budget:
            return Layout(lanes, Allowance(on.threads // lanes, 1 / (lanes + 0.5)), tile, tile)
    return None


def dense_simulation(size: Size, gammas: int, widths: Array) -> tuple[float, float]:
    """Entries and flops."""
    n, samples = int(widths[-1]), size.T + size.tested
    small, shared = min(n, size.T), min(n, 3 * size.T) if len(widths) > 1 else 0
    solve = max(3 * n * size.T + 6 * small**2, 2 * shared**2 + 2 * small**2)  # an SVD, or Cholesky
    columns = max(gammas, len(widths)) * size.outputs
    results = 4 * n * columns + 3 * min(samples * columns, 2**19 + 8 * samples * size.outputs)
    flops = 2 * samples * (n * (size.p + 200) + float(widths.sum()) * gammas * size.outputs)
    entries = size.whole + n * size.p + 4 * samples * n + solve + results
    return entries, flops + 2 * ridge.path_flops(size.T, widths, gammas)


def is_long(size: Size, n: int) -> bool:
    return n * size.T > _LARGE and max(n, size.T) > 4 * min(n, size.T)


def blockwise(on: Machine, size: Size, gammas: Array, widths: Array) -> Route | float:
    """The wide or the tall route, or else the entries that it would take."""
    n, T, d = int(widths[-1]), size.T, size.outputs
    wide, per_width = n > T, len(gammas) * d
    side = T if wide else n + d
    columns = min(max(per_width, side // 8), per_width * len(widths))

    def need(lanes: int, tile: int, squares: int = 3) -> float:
        strip = min(tile, 1024)
        if wide:
            tested = min(size.tested, 8 * tile)
            held = 2 * (T + tested) * (size.p + d)
            task = held / 2 + strip * (3 * max(T, 512) + 2 * size.p) + 4 * tested * columns
        else:
            held, task = 0, tile * (n + 3 * strip + 3 * per_width) + 2 * n * (size.p + strip)
        summing = lanes * (4 * side**2 + task + size.rows(tile))
        if squares > 3:
            summing += lanes * (4 * side**2 + 4 * tile * side)
        totals = (1 + (squares > 3)) * side**2
        return held + totals + max(summing, squares * side**2) + 4 * side * columns

    # Whether γ is too small for a Gram matrix shows only later. Plan for it where it is likely.
    layout, squares = None, 9
    if gammas[0] < 1e-10 * n:
        layout = _search(on, 4096, partial(need, squares=9))
    if layout is None:
        layout, squares = _search(on, 4096, need), 3
    if layout is None:
        return need(1, 16)
    tile, careful = layout.tile, need(layout.lanes, layout.tile, 9)
    source_rows = size.source_block // (8 * size.raw_p)
    layout = replace(
        layout,
        part_rows=tile if wide else max(tile, source_rows // 4),
        columns=columns,
        test_rows=8 * tile,
        can_factor=careful <= on.budget,
    )
    flops = n * T * side + 2 * n * ((1 + wide) * T + size.tested) * (size.p + 200)
    flops += 2 * side**3 * len(widths)
    tasks = 4 * math.ceil(max(n, T) / tile / (2 if wide else 1))
    memory = 8 * (careful if layout.can_factor else need(layout.lanes, tile, squares))
    return Route(
        "blockwise-wide" if wide else "blockwise-tall", layout, memory, flops / _FLOPS, tasks
    )


def streamed(on: Machine, size: Size) -> Route:
    """One pass over data that no worker can hold."""
    layout = _search(on, 8192, lambda lanes, tile: lanes * size.rows(tile))
    if layout is None:
        raise refusal("Reading the data", size, size.rows(16), on)
    memory = 8 * layout.lanes * size.rows(layout.tile)
    flops, tasks = 2000 * size.T * size.raw_p, 3 * math.ceil(size.T / layout.tile)
    return Route("blockwise", layout, memory, flops / _FLOPS, tasks)


def iterative(
    on: Machine, size: Size, options: IterativeOptions, what: str, n: int | None = None
) -> Route:
    """Products with a T × T kernel matrix or, given n, with the T × n features."""
    T, block = size.T, size.outputs + 3 * options.probes // 2
    length = max(T, size.tested, n or 0)

    def need(lanes: int, tile: int) -> float:
        vectors = length * max(block, min(COLUMNS, length))
        task = 3 * min(tile, length) ** 2 + size.rows(min(tile, length)) + 3 * vectors
        return (T + size.tested) * (size.p + size.outputs) + 2 * vectors + lanes * task

    layout = _search(on, 2048 if length > 12_000 else 1024, need)
    if layout is None:
        raise refusal(what, size, need(1, 16), on)
    # The basis and its projected matrix stay with the caller, in at most half of its memory.
    basis = min(T, 8192, int(MEMORY_LIMIT / 16 / (T + 5 * min(T, 8192))))
    if basis < min(T, 12 * block):
        raise MemoryRefusal(
            f"{what} at T={T} needs about {format_bytes(16 * 12 * block * (T + 40_000))} on the "
            f"client for its Krylov basis, and there is {format_bytes(MEMORY_LIMIT)}. Run the "
            "client on a larger machine, or use fewer probes, or lower T."
        )
    working, tile = need(layout.lanes, layout.tile), layout.tile
    entries = T * n if n else T * (T + tile) / 2
    cache = max(min(on.budget, _KEPT * on.limit / 8) - working, 0)
    used = min(cache, entries / on.workers + layout.lanes * GROUP * tile**2)
    steps, passes = min(25, T / block + 1), 2 if n else 1
    recomputed = max(entries - cache * on.workers, 0) * passes * steps
    flops = (entries + recomputed + 3 * T * size.tested) * 2 * (size.p + 300)
    flops += steps * (4 * entries * block + 6 * T * steps * block**2) + 20 * (steps * block) ** 3
    return Route(
        "iterative",
        replace(layout, columns=basis, cache=int(8 * cache)),
        8 * (working + used),
        flops / _FLOPS,
        int(2 * steps * passes * np.ceil(entries / tile**2 / GROUP)),
        8 * basis * (T + 5 * basis),
    )
