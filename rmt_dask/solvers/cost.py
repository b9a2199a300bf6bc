"""The terms in which solvers state their costs.

Memory is counted in float64 entries, at the worst moment. Time is counted in seconds of one core,
and is rough. tests/solvers/test_peaks.py holds each solver's measured peak against its count.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..datasets.specification import DataSpecification
from ..execution.resources import ENTRY, Budget
from ..models import sampled
from ..models.expected import quadrature
from ..models.kernels import Covariance
from ..readouts import groups

FLOPS = 4e10  # operations of one core in a second
TASK_SECONDS = 2e-3  # what Dask and Python add to each task
ACTIVATION_FLOPS = 200  # the dimensions of w·x that cost as much as σ and a share of drawing W
# Operations of a matrix product that take as long as a kernel's formula, as its Hermite series,
# and as a direct integral. Those were measured.
_FORMULA_FLOPS, _SERIES_FLOPS, _INTEGRAL_FLOPS = 1000, 7000, 5e5
STACKED_TARGETS = 16  # that are fitted at once, as the outputs of one model
_SMALLEST_TILE, _USUAL_TILE = 16, 1024
_HALF_SPEED_TILE = 64  # BLAS runs at about half its speed on blocks of this length
_SERIAL_SHARE = 0.25  # of a task's work, which further BLAS threads do not speed up


@dataclass(frozen=True, kw_only=True)
class Size:
    """These sizes of one problem decide what the problem costs."""

    T: int
    tested: int
    p: int  # after any layers
    raw_p: int  # before any projection
    projected: int = 0  # the dimension after a projection, if there is one
    layers: tuple[int, ...] = ()  # the widths of the data's own
    outputs: int
    chunk_bytes: int  # of a user's Dask array
    pca: bool
    quadrature: bool  # whether the kernel has no closed form
    is_sampled: bool = False  # whether the kernel is a mean over a wide network
    affine: bool  # whether it needs an unpenalised affine term
    largest_group: int = 0  # of the training samples, if they are in groups
    width: int = 0  # of a reservoir, whose n is no inner axis
    targets: int = 1  # sets of them for the same inputs, which one task in memory serves together
    test_sets: int = 1
    models: int = 1  # that one task in memory serves, one after another
    precomputed: bool = False  # whether each sample holds its row of the kernel matrix

    @classmethod
    def of(cls, data_spec: DataSpecification, p: int, T: int, kernel: Covariance | None) -> "Size":
        source = data_spec.source
        is_sampled = bool(kernel and kernel.neurons)
        has_no_formula = bool(kernel and kernel.sigma and not kernel.sigma.has_closed_form)
        return cls(
            T=T,
            tested=source.test_size,
            p=data_spec.output_width(p),
            projected=p if p < data_spec.width(p) else 0,
            layers=tuple(layer.width for layer in data_spec.layers),
            raw_p=data_spec.width(p),
            outputs=source.outputs,
            chunk_bytes=source.block_bytes,
            pca=data_spec.reduce == "pca",
            quadrature=has_no_formula and not is_sampled,
            is_sampled=is_sampled,
            affine=bool(kernel and kernel.affine),
            largest_group=min(source.largest_group or data_spec.most_copies, T),
            test_sets=len(source.tests) or 1,
            precomputed=source.is_kernel,
        )

    def with_T(self, T: int) -> "Size":
        return replace(self, T=T)

    @property
    def kernel_flops(self) -> float:
        """Count the operations for one entry of a kernel matrix."""
        if self.precomputed:
            return _FORMULA_FLOPS
        if self.is_sampled:
            # A sample's feature serves a tile's worth of entries, and is then made again.
            features = 2 * (2 * self.p + ACTIVATION_FLOPS) / min(self.T, _USUAL_TILE)
            return sampled.neurons_for(self.T) * (2 + features)
        direct = _INTEGRAL_FLOPS / self.p**2  # for nearly parallel samples, common only at small p
        return 2 * self.p + _FORMULA_FLOPS + (_SERIES_FLOPS + direct if self.quadrature else 0)

    @property
    def stacked_outputs(self) -> int:
        """Count the outputs of all the targets that are fitted at once."""
        return self.outputs * min(self.targets, STACKED_TARGETS)

    def quadrature_entries(self, samples: int) -> float:
        """Count what a kernel without a formula needs beside its matrix, for so many samples."""
        if self.is_sampled:
            features, weights = sampled.STRIP * samples, sampled.STRIP * self.p
            return 2 * (features + weights)  # a strip for each side of the matrix
        coefficients_and_tails, nodes = 6 * quadrature.TERMS * samples, 2**20
        return coefficients_and_tails + nodes if self.quadrature else 0

    @property
    def eigendecomposition(self) -> float:
        """Count a T × T matrix, LAPACK's copy, the eigenvectors, and two more of workspace."""
        return 5.2 * self.T**2

    @property
    def group_entries(self) -> float:
        """Count what leaving out whole groups of samples takes, if the samples have groups."""
        if not self.largest_group:
            return 0
        batch_of_groups = 4 * groups.BLOCK_ENTRIES
        rows_of_a_group = 3 * self.T * self.largest_group
        system_of_a_group = 10 * self.largest_group**2
        return batch_of_groups + rows_of_a_group + system_of_a_group

    def reading(self, rows: int) -> float:
        """Count the entries for so many samples on their way through preprocessing."""
        samples = 4 * rows * (self.raw_p + self.outputs)  # read, joined, centred and projected
        chunks = 3 * self.chunk_bytes / ENTRY
        projection = 6 * self.raw_p**2 if self.pca else 3 * self.raw_p * self.projected
        entries = samples + chunks + (projection if self.projected else 0)
        if not self.layers:
            return entries
        two_layers_outputs = 2 * rows * max(self.layers)
        strip_of_weights = 1024 * max(self.raw_p, *self.layers)  # as drawn, and as used
        return entries + two_layers_outputs + strip_of_weights

    @property
    def problem(self) -> float:
        """Count the entries for all the samples at once."""
        samples = self.T + self.tested
        if self.targets <= 1:
            return self.reading(samples)
        all_targets = self.targets * samples * self.outputs
        return 2 * self.reading(samples) + all_targets  # the samples are read again for those


class Layout(NamedTuple):
    """A layout says how a job of many tasks is cut up."""

    lanes: int  # tasks that run at once on a worker, and split its threads between them
    tile: int  # the length of the block that one task takes

    @property
    def share(self) -> float:
        """Return each lane's share of a worker, leaving half a lane for results that wait."""
        return 1 / (self.lanes + 0.5)

    def slowdown(self, budget: Budget) -> float:
        """Return the factor on the time, against large blocks on one thread each."""
        threads = budget.threads // self.lanes
        idle = budget.threads / (threads * self.lanes)
        return idle * (1 + _SERIAL_SHARE * (threads - 1)) * (1 + _HALF_SPEED_TILE / self.tile)


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A cost says what one ``Region`` of a job takes, and with which layout."""

    entries: float  # on one worker; for a job that is one task, of that task
    share: float  # of a worker's budget, for each task
    seconds: float  # in all
    span: float  # of those, the ones that further workers cannot take over
    tasks: int = 1  # that do the work, without those that merge results
    merges: int | None = None  # the others, unless there is one for each of those
    layout: Layout
    columns: int = 0  # solutions to predict with at once, or the length of a Krylov basis
    panel: int = 0  # rows of a Krylov basis that are stored together
    cache: float = 0  # entries that each worker keeps, of that basis and of tiles
    client_bytes: float = 0
    is_serial: bool = False  # whether its steps are too small to gain from BLAS threads

    @property
    def all_tasks(self) -> int:
        return self.tasks + (self.tasks if self.merges is None else self.merges)

    def fits(self, budget: Budget) -> bool:
        return self.entries <= budget.entries and self.client_bytes <= budget.client_memory


def one_task(entries: float, flops: float, budget: Budget) -> Cost:
    """Return the cost of a single task, of which as many run at once as there is room for."""
    room, seconds = max(budget.entries, 1), flops / FLOPS + TASK_SECONDS
    lanes = max(min(budget.threads, int(room // entries)), 1)
    return Cost(
        entries=entries,
        share=entries / room,
        seconds=seconds,
        span=seconds,
        layout=Layout(lanes, 0),
    )


def layouts(budget: Budget, largest_tile: int) -> Iterator[Layout]:
    """Yield each way to split a worker's threads, with tiles from the largest down by halves."""
    for lanes in {budget.threads // threads for threads in range(1, budget.threads + 1)}:
        tile = largest_tile
        while tile >= _SMALLEST_TILE:
            yield Layout(lanes, tile)
            tile //= 2


def fastest(costs: Iterable[Cost], budget: Budget) -> Cost:
    """Return the fastest cost that fits, or else the smallest."""
    return min(costs, key=lambda cost: (max(cost.entries - budget.entries, 0), cost.seconds))
