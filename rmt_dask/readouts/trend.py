"""Fit the unpenalised affine term beside a kernel such as the thin-plate spline, split by rows.

``kernel_ridge.Affine`` is the same for samples in memory.
"""

import numpy as np

from ..linalg import routines
from ..linalg.arrays import EPS, Array, Rows
from ..linalg.krylov import basis, partition
from ..linalg.krylov.basis import Factors
from ..linalg.krylov.partition import Split
from .iterative import System


def _column_sums(samples: Rows) -> Array:
    return np.asarray(samples[0].sum(axis=0))


def _design(samples: Rows, sums: Array, T: int) -> Array:
    return np.column_stack([np.ones(len(samples[0])), samples[0] - sums / T])


def _design_factors(triangle: Array, T: int) -> Factors:
    """Factor the design, without the directions that ``lstsq`` drops."""
    return basis.factors(triangle, EPS * T * float(routines.svd(triangle)[1][0]))


def _pseudo_inverse(R: Array) -> Array:
    U, lengths, Vt = routines.svd(R)
    return np.asarray((Vt.T / lengths) @ U.T)


def _coefficients(inverse: Array, of_targets: Array, of_fits: Array) -> Array:
    """Return the affine fit to Y − Kα, for the duals α of several models."""
    models = of_fits.shape[1] // of_targets.shape[1]
    return np.asarray(inverse @ (np.tile(of_targets, models) - of_fits))


def _with_trend(predictions: Array, design: Array, coefficients: Array) -> Array:
    return np.asarray(predictions + design @ coefficients)


def beside_affine_term(system: System, train: Split, test: Split) -> tuple[System, int]:
    """Return the system on the complement of the affine term. Its predictions add the term.

    ``train`` and ``test`` are the samples. Also returns the number of the term's dimensions.
    """
    K, workers, T = system.K, system.K.workers, system.K.order
    sums = workers.total("column-sums", _column_sums, train)
    design, test_design = (workers.each("design", _design, X, sums, T) for X in (train, test))
    rough = workers.once("directions", _design_factors, partition.triangle(workers, design), T)
    span, R = basis.orthonormal(workers, design, rough, against=[])
    inverse = workers.once("invert", _pseudo_inverse, R)
    of_targets = partition.inner(workers, span, system.train.Y)

    [terms] = workers.fetch(workers.once("rank", len, R))

    def remove(B: Split) -> Split:
        if terms == T:  # nothing is left, and the rounding of a subtraction would pass for data
            return workers.each("subtract", np.zeros_like, B)
        return partition.minus(workers, B, span, partition.inner(workers, span, B))

    def predict(duals: Split) -> Split:
        of_fits = partition.inner(workers, span, K.times(duals))
        coefficients = workers.once("trend", _coefficients, inverse, of_targets, of_fits)
        return workers.each("trend", _with_trend, system.predict(duals), test_design, coefficients)

    beside = system._replace(
        K=K._replace(times=lambda B: remove(K.times(remove(B)))),
        predict=predict,
        train=system.train._replace(Y=remove(system.train.Y)),
    )
    return beside, terms
