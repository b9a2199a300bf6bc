"""The samples of an iterative job on the workers, and the tiled matrices that are made of them."""

import operator
from functools import partial

from ...datasets.source import Split as Which
from ...linalg.arrays import Array, Rows, consecutive, joined, on_device, spans
from ...linalg.devices.base import Device
from ...linalg.krylov.partition import Split
from ...linalg.precision import DOUBLE, Precision
from ...models.features import FeatureMap
from ...models.kernels import Covariance
from ...readouts import iterative
from ...theory import from_products
from ..base import Job, Region
from ..context import Context, packed
from ..dense.fresh_columns import FRESH
from .panels import PanelTasks
from .tiled import Maker, MatrixAxis, TiledMatrix


def _kernel_tile(
    kernel: Covariance,
    device: Device | None,
    left: Rows,
    rows: slice,
    right: Rows | None = None,
    columns: slice = slice(0),
) -> Array:
    others = None if right is None else on_device(device, right[0])[columns]
    return kernel.matrix(on_device(device, left[0])[rows], others)


def _feature_tile(
    features: FeatureMap,
    seed: int,
    device: Device | None,
    samples: Rows,
    rows: slice,
    first: int,
    columns: slice,
) -> Array:
    neurons = slice(first + columns.start, first + columns.stop)
    return features.block(on_device(device, samples[0])[rows], neurons, seed)


def _fresh_columns(samples: Rows, features: FeatureMap) -> Array:
    neurons = slice(0, from_products.FRESH_COLUMNS)
    return features.block(samples[0], neurons, 0, purpose=FRESH)


class Matrices:
    """Only the matrices of the training samples are kept, and only those have ``precision``."""

    def __init__(self, context: Context, job: Job, precision: Precision) -> None:
        self._context, self._job, self.precision = context, job, precision
        self._device = job.request.device
        self.workers = PanelTasks(context.executor, job.allowance, job.budget.workers)
        self.samples: dict[Which, MatrixAxis] = {}  # whose inputs are X and Y
        self.targets: dict[Which, iterative.SplitTargets] = {}
        self._place("train")
        self._place("test")

    def _place(self, which: Which) -> None:
        """Put the training set or the test set on the workers, in panels."""
        cost, allowance = self._job.cost, self._job.allowance
        packs = list(packed(self._context.blocks(which, cost.layout.tile, allowance), cost.panel))
        panels = [
            self.workers.task("join-samples", joined, *(block.task(allowance) for block in pack))
            for pack in packs
        ]
        samples = Split(self._context.executor.persist(panels))
        sizes = [sum(block.size for block in pack) for pack in packs]
        self.samples[which] = MatrixAxis(samples, sizes)
        self.targets[which] = iterative.SplitTargets(
            Y=self.workers.each("targets", operator.getitem, samples, 1),
            rows=Split(consecutive(sizes)),
            shape=(sum(sizes), self._context.data_spec.source.outputs),
        )

    def _tiled(
        self, name: str, make: Maker, rows: Which, columns: MatrixAxis | None
    ) -> TiledMatrix:
        cost, is_kept = self._job.cost, rows == "train"
        return TiledMatrix(
            name if is_kept else f"test-{name}",
            make,
            self.samples[rows],
            columns,
            self.workers,
            tile=cost.layout.tile,
            cache=cost.cache if is_kept else 0,
            precision=self.precision if is_kept else DOUBLE,
            device=self._device,
        )

    def kernel(self, kernel: Covariance, samples: Which) -> TiledMatrix:
        """Return the kernel matrix between the training samples, or between the test samples."""
        return self._tiled("kernel", partial(_kernel_tile, kernel, self._device), samples, None)

    def cross_kernel(self, kernel: Covariance) -> TiledMatrix:
        """Return the kernel matrix between the test samples and the training samples."""
        make = partial(_kernel_tile, kernel, self._device)
        return self._tiled("kernel", make, "test", self.samples["train"])

    def features(self, region: Region, samples: Which) -> TiledMatrix:
        panels = spans(0, int(region.axes["n"][0]), self._job.cost.panel)
        neurons = MatrixAxis(Split([n.start for n in panels]), [n.stop - n.start for n in panels])
        make = partial(_feature_tile, region.model, region.seed, self._device)
        return self._tiled("features", make, samples, neurons)

    def fresh_columns(self, features: FeatureMap) -> Split:
        """Return the features of the fresh neurons behind the dispersion, on the training set."""
        return self.workers.each("fresh", _fresh_columns, self.samples["train"].inputs, features)
