"""Block Lanczos builds one Krylov basis for all shifts of a matrix, from products alone."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import checks
from .. import streams
from ..arrays import Array
from ..precision import Precision
from . import basis, partition
from .basis import Basis, Factors
from .partition import Product, Split, Workers
from .ritz import Projection, Ritz

# Directions shorter than this are rounding: in the normalised starting block, and against ‖A‖.
_START_FLOOR, _STEP_FLOOR = 1e-12, 1e-13
_INTACT = {"double": 1e-9, "single": 1e-4}  # the error, against ‖A‖, that rounding stays below


@dataclass(frozen=True, kw_only=True)
class IterativeOptions:
    """Set up the iterative route. A sweep takes these options as ``iterative``.

    ``method="iterative"`` uses that route, and ``"auto"`` does where no exact one fits.

    Parameters
    ----------
    tolerance : float, default 1e-5
        Bounds the relative residual of simulations and kernel fits, and may be at most 1e-4. The
        theory stops at 4000 times that, since its error comes from the random probes.
    probes : int, default 64
        The number of random ±1 vectors that estimate traces, at least 4. Four times as many halve
        their error.
    seed : int, default 0
        Draws the probes, and the network of ``method="sketch"``.
    max_steps : int, default 200
        Cells that have not converged after so many products are marked so. Each step adds a block
        to the basis on the workers.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> data, options = rmt.datasets.digits(), rmt.IterativeOptions(probes=16)
    >>> sweep = rmt.KernelSweep(data, "relu", 1, T=200, method="iterative", iterative=options)
    >>> sweep.plan().routes[0].route
    'iterative'
    """

    tolerance: float = 1e-5
    probes: int = 64
    seed: int = 0
    max_steps: int = 200

    def __post_init__(self) -> None:
        if checks.real("tolerance", self.tolerance, 0, strict=True) > 1e-4:
            raise ValueError(f"tolerance={self.tolerance!r} is too loose. Give 1e-4 or less.")
        for name, least in (("probes", 4), ("seed", 0), ("max_steps", 1)):
            object.__setattr__(self, name, checks.whole(name, getattr(self, name), least))


class Operator(NamedTuple):
    """An operator multiplies by a positive semi-definite A, and knows the room for work on it."""

    label: str
    order: int
    workers: Workers
    times: Product
    precision: Precision  # of the products
    longest_basis: int  # that there is memory for
    largest_dense: int  # the side of a square matrix that this process has room to decompose


def _own_copy(block: Array, attempt: int) -> Array:
    """Return the block. ``attempt`` only makes the keys of all later tasks new."""
    return block


def _check_vector(block: Array, panel: int) -> Array:
    """Return a panel's rows of a random ±1 column, which float32 holds exactly."""
    return streams.signs(streams.generator(0, streams.Stream.WITNESS, panel), (len(block), 1))


def _columns(matrix: Array, columns: slice) -> Array:
    return matrix[:, columns].copy()  # a view would keep the whole alive


def _column_lengths(triangle: Array) -> Array:
    return np.asarray(np.linalg.norm(triangle, axis=0))


def _start_factors(triangle: Array) -> Factors:
    """Factor the starting block so that each column counts alike, whatever its length."""
    lengths = _column_lengths(triangle)
    scale = np.where(lengths > 0, lengths, 1)
    R, inverse = basis.factors(triangle / scale, _START_FLOOR)
    return Factors(R * lengths, inverse / scale[:, None])


def _overlaps(product: Array, *blocks: Array) -> Array:
    if not np.isfinite(product).all():
        raise FloatingPointError("The matrix products overflow. Scale the data down.")
    return np.concatenate([block.T @ product for block in blocks])


def _without(product: Array, overlaps: Array, *blocks: Array) -> Array:
    return np.asarray(product - np.hstack(blocks) @ overlaps)


def _longest_column(overlaps: Array, triangle: Array) -> float:
    """Return the length of a product's longest column, from its overlaps and its rest's factor."""
    return float(_column_lengths(np.concatenate([overlaps, triangle])).max())


def _step_factors(triangle: Array, norm: float, earlier_norm: float) -> Factors:
    return basis.factors(triangle, _STEP_FLOOR * max(norm, earlier_norm))


def _squared_gap(A: Array, B: Array) -> Array:
    return np.asarray(np.sum((A - B) ** 2))


class Lanczos:
    """An iteration keeps the fully reorthogonalised basis V on the workers, and VᵀAV here."""

    def __init__(self, A: Operator, start: Split, max_steps: int, attempt: int = 0) -> None:
        self._A, self._max_steps, workers = A, max_steps, A.workers
        self._start = workers.each("start", _own_copy, start, attempt)
        triangle = partition.triangle(workers, self._start)
        rough = workers.once("directions", _start_factors, triangle)
        block, link = basis.orthonormal(workers, self._start, rough, against=[])
        [first] = workers.fetch(link)
        self._blocks = [block]  # the last one of the basis, if any, and the next
        panels = Split(range(len(block.panels)))
        self._check_vector = workers.each(
            "check-vector", _check_vector, self._start, panels
        )  # see is_intact
        self._check_image: Split | None = None  # A times that, from the first step on
        self.basis = Basis(workers)
        self.projection = Projection(
            label=A.label,
            order=A.order,
            precision=A.precision,
            band=np.zeros((0, 0)),
            first=first,
            link=first,
        )

    @property
    def steps(self) -> int:
        return self.basis.blocks

    @property
    def _width(self) -> int:
        """Return the width of the next block."""
        return len(self.projection.link)

    @property
    def is_out_of_room(self) -> bool:
        return self.basis.size + self._width > self._A.longest_basis

    @property
    def is_exhausted(self) -> bool:
        """Tell whether steps or room have run out, or A maps the basis into itself."""
        return self.steps == self._max_steps or self.is_out_of_room or not self._width

    def _products(self, block: Split) -> tuple[Split, Split]:
        """Multiply A by the block, and by the check vector, which rides in the first product."""
        if self._check_image is not None:
            return self._A.times(block), self._check_image
        workers = self._A.workers
        both = self._A.times(partition.side_by_side(workers, block, self._check_vector))
        product, image = (
            workers.each("split-columns", _columns, both, columns)
            for columns in (slice(None, -1), slice(-1, None))
        )
        return product, image

    def step(self) -> None:
        """Add the next block. Nothing changes if this raises."""
        workers, block = self._A.workers, self._blocks[-1]
        workers.reserve(self._A.order * (self.basis.size + self._width))
        W, check_image = self._products(block)
        overlaps = workers.total("overlaps", _overlaps, W, *self._blocks)
        W = workers.each("subtract", _without, W, overlaps, *self._blocks)
        triangle = partition.triangle(workers, W)
        norm = workers.once("norm", _longest_column, overlaps, triangle)
        rough = workers.once("directions", _step_factors, triangle, norm, self.projection.norm)
        W, link = basis.orthonormal(workers, W, rough, against=[*self.basis.segments, block])
        found = workers.fetch(overlaps, link, norm)
        self.basis = self.basis.extended(block, self._width)
        self.projection = self.projection.extended(*found)
        self._blocks, self._check_image = [block, W], check_image

    def ritz(self) -> Ritz:
        return self.projection.ritz(self._A.largest_dense)

    def is_intact(self) -> bool:
        """Tell whether the basis that the workers have now is the one that the projection is of.

        Dask computes the rows of a lost worker again. Another processor may round differently, and
        the recurrence amplifies that until the new rows no longer match the others. So test that
        VᵀVg = g on a random vector g, V's first block, and AV = VH + (the next block's part).
        The last is multiplied from the left by the check vector u. Since uᵀA is known, that
        takes no pass over A.
        """
        assert self._check_image is not None, "there is no basis before the first step"
        workers, H = self._A.workers, self.projection
        state = streams.generator(0, streams.Stream.PROBES)
        g, mix = (state.standard_normal((size, 1)) for size in (H.size, H.first.shape[1]))
        lengths = _column_lengths(H.first)[:, None]
        mix /= np.where(lengths > 0, lengths, 1)
        start = np.pad(H.first @ mix, ((0, H.size - len(H.first)), (0, 0)))

        try:
            [beyond] = workers.fetch(partition.inner(workers, self._blocks[-1], self._check_vector))
            expected = H.times(self.basis.coordinates(self._check_vector)[:, 0])
            expected[H.last] += H.link.T @ beyond[:, 0]
            found = self.basis.coordinates(self._check_image)[:, 0]
            started = workers.each("combine", operator.matmul, self._start, mix)
            squared_gap = workers.total("check", _squared_gap, started, self.basis.times(start))
            errors = (
                float(np.linalg.norm(self.basis.coordinates(self.basis.times(g)) - g)),
                float(np.linalg.norm(found - expected)) / (H.norm or 1),
                float(np.sqrt(workers.fetch(squared_gap)[0])),
            )
        except (ValueError, FloatingPointError):  # the new rows may not even have the old shape
            return False
        return all(error <= _INTACT[H.precision.name] * np.linalg.norm(g) for error in errors)


def _settled(ritz: Ritz, groups: Sequence[slice], shifts: Array, goal: float) -> Array:
    """Tell which shifts have converged. Residuals fall as the shift grows, so a few decide."""
    trials = np.unique(shifts)
    trials = trials[np.unique(np.linspace(0, len(trials) - 1, 48).round().astype(int))]
    good = np.all([ritz.residuals(group, trials) <= goal for group in groups], axis=0)
    good = np.logical_and.accumulate(good[::-1])[::-1]
    return np.asarray(shifts >= trials[good].min(initial=np.inf))


def converge(
    lanczos: Lanczos, groups: Sequence[slice], shifts: Callable[[Ritz], Array], goal: float
) -> tuple[Ritz, Array]:
    """Step until each group of columns is solved to ``goal`` at every shift, or no step is left.

    Returns which shifts converged. Eigendecompositions are the main cost beside the products, so
    they wait until a cheap check passes, or until the shifts may have moved.
    """
    earliest, latest, least, lowest = 6, 6, 0.0, 0.0
    while True:
        lanczos.step()
        edge = least / lanczos.steps**2  # the smallest Ritz value falls at about this rate
        is_due = lanczos.is_exhausted or lanczos.steps >= latest
        if not is_due and lanczos.steps >= earliest:
            is_due = lanczos.projection.looks_done(groups, lowest, edge, goal)
        if not is_due:
            continue
        ritz = lanczos.ritz()
        current = shifts(ritz)
        solvable = current >= ritz.floor
        converged = solvable & _settled(ritz, groups, current, goal)
        if converged[solvable].all() or lanczos.is_exhausted:
            return ritz, converged
        earliest, latest = int(1.1 * lanczos.steps) + 1, int(2.5 * lanczos.steps)
        lowest, least = float(current[solvable].min()), float(ritz.values[0]) * lanczos.steps**2
        del ritz  # or its vectors would live on beside the next ones
