"""Block Lanczos: one Krylov basis for every shift of a matrix known only by its products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import checks
from .eigen import null_count
from .pairs import squared_norms
from .problem import Array
from .ridge import filtered

Product = Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True)
class IterativeOptions:
    """Settings of ``method="iterative"``.

    ``tolerance`` bounds the relative residual of simulations and kernel fits. The theory stops at
    1000 times that, since its error comes from the random ``probes``, which ``seed`` draws.
    Cells that have not converged after ``max_steps`` products are marked so.
    """

    tolerance: float = 1e-5
    probes: int = 64
    seed: int = 0
    max_steps: int = 100

    def __post_init__(self) -> None:
        if checks.real("tolerance", self.tolerance, 0, strict=True) > 1e-4:
            raise ValueError(f"tolerance={self.tolerance!r} is too loose. Give 1e-4 or less.")
        for name, least in (("probes", 4), ("seed", 0), ("max_steps", 1)):
            object.__setattr__(self, name, checks.whole(name, getattr(self, name), least))


class Ritz(NamedTuple):
    """The matrix as the basis sees it, without its null space."""

    values: Array
    coordinates: Array  # of the starting block's columns
    null_energy: Array  # each column's squared norm in the null space
    tail: Array  # maps coordinates to the residual that leaves the basis
    vectors: Array  # in the basis
    basis: Array  # (size of the basis, T)

    def residuals(self, columns: slice, shifts: Array) -> Array:
        """Each shifted system's residual, relative to the part of the columns left unfitted."""
        r = 1 / (self.values[:, None] + shifts)
        if not len(r) or not len(self.tail):
            return np.zeros(len(shifts))
        u = self.coordinates[:, columns]
        errors = np.array([np.linalg.norm(self.tail @ (gain[:, None] * u)) for gain in r.T])
        sizes = np.sqrt(squared_norms(u) @ (r * r)) * (shifts + self.values[0])
        return np.asarray(errors / np.where(sizes > 0, sizes, 1))

    def solutions(self, columns: slice, shifts: Array) -> Array:
        """(T, shifts, columns)."""
        r = 1 / (self.values[:, None] + shifts)
        inside = filtered(self.vectors, r, self.coordinates[:, columns])
        flat: Array = self.basis.T @ inside.reshape(len(inside), -1)
        return flat.reshape(-1, *inside.shape[1:])

    def unfitted(self, columns: slice, shifts: Array) -> Array:
        """The squared norm of the training residual, for each shift."""
        gains = (shifts / (self.values[:, None] + shifts)) ** 2
        energy = squared_norms(self.coordinates[:, columns])
        return np.asarray(energy @ gains + self.null_energy[columns].sum())


def _orthonormal(block: Array, floor: float) -> tuple[Array, Array]:
    """block ≈ Q R, without the directions in which it is below ``floor``."""
    Q, s, Vt = np.linalg.svd(block, full_matrices=False)
    kept = s > floor
    return Q[:, kept], s[kept, None] * Vt[kept]


def lanczos(
    product: Product, start: Array, max_steps: int, max_size: int, label: str
) -> Iterator[Ritz]:
    """Ever better Ritz pairs, until the basis is full or the matrix maps it into itself."""
    scale = np.linalg.norm(start, axis=0)
    Q, first = _orthonormal(start / np.where(scale > 0, scale, 1), 1e-12)
    first *= scale
    capacity = max(min(max_size, len(start), max_steps * Q.shape[1]), Q.shape[1])
    basis, H = np.empty((capacity, len(start))), np.zeros((capacity, capacity))
    previous, size, norm, next_check = 0, 0, 0.0, 6
    for step in range(1, max_steps + 1):
        new = slice(size, size + Q.shape[1])
        basis[new], size = Q.T, new.stop
        W = product(Q)
        if not np.isfinite(W).all():
            raise FloatingPointError(f"The products with {label} overflow. Scale the data down.")
        norm = max(norm, float(np.linalg.norm(W, axis=0).max()))
        H[previous:size, new] = basis[previous:size] @ W
        W -= basis[previous:size].T @ H[previous:size, new]
        # Normalise before the full pass, which would otherwise leave small directions crooked.
        Q, R = _orthonormal(W, 1e-13 * norm)
        Q, again = _orthonormal(Q - basis[:size].T @ (basis[:size] @ Q), 0.1)
        previous = new.start
        last = step == max_steps or not 0 < Q.shape[1] <= capacity - size
        if last or step == next_check:
            next_check = max(step + 2, int(1.25 * step))  # each check is an eigendecomposition
            values, S = np.linalg.eigh(H[:size, :size], UPLO="U")
            zeros = null_count(values, len(start), label)
            coordinates, S = S[: len(first)].T @ first, S[:, zeros:]
            null = squared_norms(coordinates[:zeros].T)
            yield Ritz(
                values[zeros:], coordinates[zeros:], null, again @ R @ S[new], S, basis[:size]
            )
        if last:
            return
