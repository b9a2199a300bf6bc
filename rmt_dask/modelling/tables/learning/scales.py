"""Learn how much each input counts, by the likelihood of an infinitely wide ReLU network.

Such a network is a Gaussian process. With z = (s ∘ x, 1) and ϑ the angle between two z, its kernel
is K = ‖z‖‖z′‖ (sin ϑ + (π − ϑ) cos ϑ). The scales s climb the marginal likelihood of the targets
under A = K + noise·I + shared·[same unit], whose derivative along any dA is tr(M dA), with

    M = (ααᵀ/c − A⁻¹)/2        α = A⁻¹Y        c = tr(Yᵀα)/T

This is the automatic relevance determination of MacKay and Neal. Each step takes a fresh batch of
rows, so its cost does not grow with the table. A scale is a column's factor times the input's own,
and a prior holds the latter near 1, so that a single ramp or mark must earn its difference.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ....linalg import routines
from ....linalg.arrays import Array
from ..draws import Draw
from ..samples import are_shared

NORM = 1.5  # the root mean square of ‖s ∘ x‖, beside a bias of 1
_STEPS, _AVERAGED = 20, 6  # of Adam, and the last ones of those, whose mean is the result
_BATCH = 250, 650  # rows in the first step, and in the last
_ROWS_FOR_VARIANCES = 2000
_RATE, _MOMENTUM, _MEMORY = 0.4, 0.5, 0.8
_QUIET = 1.0  # a gradient, in units of log likelihood, well below which a step is small
_COLUMN_PRIOR, _INPUT_PRIOR = 0.5, 10.0  # precisions of the logarithms of the two factors
_FIRST_NOISE = 0.3
_LEAST_NOISE = 1e-6  # as a share of the trace of K. It keeps A definite in single precision.


def _gradient(Z: Array, Y: Array, units: Array, noise: float, shared: float) -> tuple[Array, Array]:
    """Return the likelihood's gradient in log s, and that in the logarithms of the two noises."""
    Z, Y = Z.astype(np.float32), Y.astype(np.float32)
    norms = np.sqrt(np.einsum("ij,ij->i", Z, Z) + 1)
    unit_vectors = np.column_stack([Z, np.ones(len(Z), np.float32)]) / norms[:, None]
    cosine = routines.gram(unit_vectors)
    np.clip(cosine, -1, 1, out=cosine)
    # Fresh arrays would cost as much as the arithmetic, so these steps work in place.
    sine, rest = np.square(cosine), np.arccos(cosine)
    np.sqrt(np.subtract(1, sine, out=sine), out=sine)
    np.subtract(np.float32(np.pi), rest, out=rest)  # π − ϑ
    A = np.multiply(cosine, rest, out=cosine)
    A += sine
    A *= norms
    A *= norms[:, None]
    A[np.diag_indices(len(A))] += noise + _LEAST_NOISE * A.trace()
    same_unit = np.nonzero(units[:, None] == units) if are_shared(units) else None
    if same_unit is not None:
        A[same_unit] += shared
    inverse = routines.definite_inverse(A)
    alpha = inverse @ Y
    M = routines.gram(alpha / np.sqrt(np.vdot(alpha, Y) / len(Y)))
    M -= inverse
    by_angles = np.einsum("ij,ij->j", np.multiply(M, rest, out=rest) @ Z, Z)
    by_norms = (np.multiply(M, sine, out=sine) @ norms / norms) @ (Z * Z)
    by_sharing = 0.0 if same_unit is None else M[same_unit].sum()
    return by_angles + by_norms, np.array([noise * M.trace(), shared * by_sharing]) / 2


def _batches(T: int) -> Iterator[Array]:
    """Yield each step's rows. Few show the way at first, and more are needed to settle."""
    state, left = Draw.BATCHES.generator(0), np.zeros(0, int)
    for size in np.geomspace(*_BATCH, _STEPS).astype(int).clip(max=T):
        if len(left) < size:
            left = state.permutation(T)
        yield left[:size]
        left = left[size:]


def learn_scales(inputs: Callable[[Array], Array], owners: Array, Y: Array, units: Array) -> Array:
    """Return a factor for each of the centred inputs, which ``inputs`` gives for some rows.

    ``owners`` numbers the column that each input comes from.
    """
    T, columns = len(Y), owners.max() + 1
    variances = inputs(np.arange(min(T, _ROWS_FOR_VARIANCES))).var(axis=0)

    def scales(logs: Array) -> Array:
        factors = np.exp(logs[owners] + logs[columns:-2])
        return np.asarray(factors * NORM / np.sqrt(variances @ factors**2 or 1))

    start = np.r_[np.zeros(columns + len(owners)), np.log([_FIRST_NOISE, _FIRST_NOISE])]
    prior = np.repeat([_COLUMN_PRIOR, _INPUT_PRIOR, 0], [columns, len(owners), 2])
    path, mean, mean_square = [start], 0 * start, 0 * start
    for step, rows in enumerate(_batches(T), 1):
        logs, s = path[-1], scales(path[-1])
        if not Y[rows].any():
            continue
        by_scales, by_noises = _gradient(inputs(rows) * s, Y[rows], units[rows], *np.exp(logs[-2:]))
        by_scales = by_scales - by_scales.sum() * variances * (s / NORM) ** 2  # the norm is fixed
        gradient = np.r_[np.bincount(owners, by_scales, columns), by_scales, by_noises]
        # A batch has only its share of the evidence, so it meets that share of the prior.
        gradient -= len(rows) / min(T, _AVERAGED * _BATCH[1]) * prior * logs
        mean += (1 - _MOMENTUM) * (gradient - mean)
        mean_square += (1 - _MEMORY) * (gradient**2 - mean_square)
        size = np.sqrt(mean_square / (1 - _MEMORY**step))
        path.append(logs + _RATE * mean / (1 - _MOMENTUM**step) / (size + _QUIET))
    return scales(np.mean(path[-_AVERAGED:], axis=0))
