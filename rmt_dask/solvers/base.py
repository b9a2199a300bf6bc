"""What every solver is given, what it answers, and how it states its cost."""

import abc
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from dask.delayed import Delayed
from dask.tokenize import tokenize

from ..datasets.specification import DataSpecification
from ..execution.allowance import Allowance
from ..execution.resources import Budget
from ..linalg.arrays import Array, Values
from ..linalg.devices.base import Device
from ..linalg.krylov.lanczos import IterativeOptions
from ..linalg.precision import Precision
from ..models import ratios
from ..models.kernels import Covariance
from ..models.losses import Loss
from ..models.metrics import Measure
from ..models.problem import Targets
from ..models.scoring import PREDICTION, Score
from .context import Context
from .cost import Cost, Size

_LONGEST_REASON = 600  # characters
# A solver in memory that iterates marks its finished cells under this name. No variable stores it.
CONVERGED = "converged"
Settings = tuple[tuple[str, float], ...]  # the parameters of a data set that are axes of the grid


@dataclass(frozen=True, kw_only=True)
class Region:
    """A region is a box of cells: one model, seed and T, over some values of the inner axes.

    Only a small job in memory has several seeds, which all want the same cells. Every region has
    all the named test sets, if there are any.
    """

    model: Any  # such as a feature map or a kernel, or None for work that needs none
    seeds: tuple[int, ...]
    data_seed: int | None = None
    T: int
    # The inner axes' values, such as those of gamma and n. Widths ascend, but may repeat.
    axes: Mapping[str, Array]
    wanted: Array  # which cells of the box count. A solver may compute the others too.
    settings: Settings = ()
    p: int = 0
    data: DataSpecification | None = (
        None  # with those settings, where a job's cells may differ in targets
    )
    # Where the box is, which solvers ignore.
    dims: tuple[str, ...]  # the grid's names for the inner axes
    positions: Mapping[str, Array]  # on every axis of the grid

    @property
    def seed(self) -> int:
        [seed] = self.seeds
        return seed

    @property
    def cells(self) -> Array:
        """Return ``wanted`` with one dimension for each of the ``positions``."""
        shape = {dim: len(index) for dim, index in self.positions.items()}
        of_the_box = [size if dim in self.dims else 1 for dim, size in shape.items()]
        return np.broadcast_to(self.wanted.reshape(of_the_box), list(shape.values()))

    def grid(self) -> tuple[Array, Array, Array]:
        """Return γ, n and T, each of which broadcasts against the box."""
        along = dict(zip(self.axes, np.ix_(*self.axes.values()), strict=True))
        T = along.get("T", np.array(self.T))
        n = along["n"] if "n" in along else ratios.size_at(along["n_over_T"], T)
        gamma = along["gamma"] if "gamma" in along else ratios.gamma_at(along["ridge"], n, T)
        return gamma, n, T

    def kernel(self) -> Covariance:
        """Return the model's kernel, or its Φ, for a training set of this size."""
        is_kernel = isinstance(self.model, Covariance)
        kernel: Covariance = self.model if is_kernel else self.model.expected_kernel()
        return kernel.for_samples(self.T)

    @property
    def gammas(self) -> Array:
        """Return γ as (fits, widths). With a kernel ridge in its place, each width has its own.

        A fit is one γ, or one γ at one time.
        """
        return np.full(self.wanted.shape, self.grid()[0]).reshape(-1, self.wanted.shape[-1])

    @property
    def times(self) -> Array | None:
        """Return the time of each fit, or None if they are all ridge fits."""
        ridges = next(iter(self.axes.values()))
        return np.tile(self.axes["time"], len(ridges)) if "time" in self.axes else None

    @property
    def durations(self) -> Array | None:
        """Return ``times`` in the units of ``readouts.flow``."""
        return None if self.times is None else self.times / self.T

    def boxed(self, values: Values, *, leading: int = 1) -> Values:
        """Give the box's shape to the ``leading`` axes of some arrays, which run over its cells."""
        shape = self.wanted.shape
        return {name: one.reshape(*shape, *one.shape[leading:]) for name, one in values.items()}

    def is_finite(self, values: Values) -> Array:
        """Mark the cells of the box where all these arrays are finite, on any further axes too."""
        marks = (
            np.isfinite(one).reshape(*self.wanted.shape, -1).all(-1) for one in values.values()
        )
        return np.asarray(np.all(list(marks), axis=0))

    def part(self, wanted: Array, within: Array | None = None) -> "Region":
        """Return the ``wanted`` cells, in the smallest box around them or around ``within``."""
        kept = hull(wanted if within is None else within)
        places = {dim: self.positions[dim][i] for dim, i in zip(self.dims, kept, strict=True)}
        return replace(
            self,
            axes={name: self.axes[name][i] for name, i in zip(self.axes, kept, strict=True)},
            wanted=np.asarray(wanted[np.ix_(*kept)]),
            positions={**self.positions, **places},
        )

    def widths(self, some: slice) -> "Region":
        """Return the same cells at some of the widths, which are the last inner axis."""
        return replace(
            self,
            axes={**self.axes, "n": self.axes["n"][some]},
            wanted=self.wanted[..., some],
            positions={**self.positions, self.dims[-1]: self.positions[self.dims[-1]][some]},
        )

    def __dask_tokenize__(self) -> str:
        return tokenize(self.model, self.seeds, self.T, self.data, *self.axes.items())


def fit_count(axes: Mapping[str, Array]) -> int:
    """Count the fits at one width: each γ, or the kernel ridge in its place, at each time."""
    return math.prod(len(axes[dim]) for dim in axes.keys() & {"gamma", "ridge", "time"})


def hull(wanted: Array) -> list[Array]:
    """Return, for each axis, the indices of the smallest box around the true cells."""
    every = set(range(wanted.ndim))
    return [np.flatnonzero(wanted.any(axis=tuple(every - {axis}))) for axis in range(wanted.ndim)]


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request says what a solver is asked for at each cell."""

    quantities: frozenset[str]
    measures: tuple[Measure, ...]  # those among the quantities
    of_training: frozenset[str] = frozenset()  # and those that no test set affects
    options: IterativeOptions
    sketch_width: int
    loss: Loss | None = None  # if not the squared error
    device: Device | None = None  # if not NumPy's host

    def score(self, targets: Targets) -> Score:
        """Return what makes the requested quantities from predictions for the test samples."""
        return Score(self.measures, targets, keeps_predictions=PREDICTION in self.quantities)


class Result(NamedTuple):
    """A result has at least the requested quantities, over the box of one ``Region``.

    After the box, those of the test samples have an axis for any named test sets. Predictions have
    two axes in its place: all the test samples, in the order of the source's rows, and the outputs.
    """

    values: Values
    solved: Array | bool = True
    reason: str | None = None  # why the others are not

    @classmethod
    def of(cls, values: Values) -> "Result":
        """Wrap values, of which those under ``CONVERGED``, if any, say which cells count."""
        reason = "it did not converge. Raise gamma, or scale the data"
        return cls(values, values[CONVERGED], reason) if CONVERGED in values else cls(values)

    @classmethod
    def over_seeds(cls, each: Sequence["Result"], shape: tuple[int, ...]) -> "Result":
        """Join the results of a region's seeds on a last axis. Each is over a box of ``shape``."""
        if len(each) == 1:
            return each[0]
        solved = np.empty((*shape, len(each)), bool)
        values = Values()
        for index, one in enumerate(each):
            solved[..., index] = one.solved
            for name, found in one.values.items():
                if name not in values:
                    values[name] = np.full((*shape, *found.shape[len(shape) :], len(each)), np.nan)
                values[name][..., index] = found
        is_solved = solved.reshape(-1, len(each)).all(axis=0)
        return cls(values, solved, each[int(is_solved.argmin())].reason)

    @classmethod
    def failure(cls, error: BaseException) -> "Result":
        kind = type(error).__name__
        cure = "lower memory_limit, for smaller blocks. " if kind == "OutOfMemoryError" else ""
        return cls({}, False, f"{kind}: {cure}{error}"[:_LONGEST_REASON])


# Some of a job's regions, with one result for each, or with the task that will give those.
Solved: TypeAlias = tuple[tuple[Region, ...], list[Result] | Delayed]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job is one entry of a plan: cells on the same data, and the solver chosen for them."""

    work: str  # its name
    solver: "Solver"
    regions: tuple[Region, ...]
    request: Request
    cost: Cost  # of one of its regions
    budget: Budget
    threads: int  # of BLAS, for each of its tasks
    elapsed: float  # the seconds that it adds to the run

    @property
    def T(self) -> int:
        return self.regions[-1].T

    @property
    def p(self) -> int:
        return self.regions[0].p

    @property
    def data_seed(self) -> int | None:
        return self.regions[0].data_seed

    @property
    def settings(self) -> Settings:
        return self.regions[0].settings

    @property
    def allowance(self) -> Allowance:
        """Return the allowance of the tasks that run side by side on a worker."""
        return self.budget.allowance(self.cost.entries, threads=self.threads, share=self.cost.share)

    @property
    def whole_worker(self) -> Allowance:
        """Return the allowance of a factorisation, which wants all memory and threads."""
        return replace(self.allowance, threads=self.budget.threads, share=1.0)


class Solver(abc.ABC):
    """A solver is one way to compute the quantities of a work. It never warns."""

    name: str  # the route, as a plan shows it
    exact: ClassVar[bool] = True  # or else its results are estimates
    iterates: ClassVar[bool] = False  # towards an exact result, which it may fail to reach
    methods: ClassVar[frozenset[str]] = frozenset({"auto", "dense"})  # of a sweep, that allow it
    # The only quantities that it gives, if it cannot give all those of its work.
    quantities: ClassVar[frozenset[str] | None] = None
    in_memory: ClassVar[bool] = False  # a job is one task, which serves all functions of a seed
    follows_time: ClassVar[bool] = False  # or else it has only the ridge fit, where training ends
    runs_on_a_device: ClassVar[bool] = False  # or else only with NumPy
    nests_samples: ClassVar[bool] = False  # a job serves several T, if their samples are nested
    runs_alone: ClassVar[bool] = False  # the caller computes between graphs, so jobs cannot overlap

    @abc.abstractmethod
    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        """Return the cost of one model on these inner axes, or None if the solver does not apply.

        It is the cost of the fastest layout that fits the budget, or else of the smallest.
        """

    @abc.abstractmethod
    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        """Solved each of the job's cells once, and each as early as it can be."""

    def gives(self, quantity: str) -> bool:
        """Tell whether the solver can compute this quantity of its work."""
        return self.quantities is None or quantity in self.quantities

    def for_groups(self) -> "Solver":
        """Return the solver for samples in groups, where leaving out takes a whole group."""
        return self

    def in_precision(self, precision: Precision) -> "Solver":
        """Return the solver with features of that precision, if it has any to round."""
        return self

    def fallbacks(self) -> tuple["Solver", ...]:
        """Return the solvers that may try the cells that this one leaves unsolved."""
        return ()
