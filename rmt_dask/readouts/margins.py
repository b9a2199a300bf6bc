"""Fit readouts with a loss of the margin: min Σ weight·ℓ(y f·β) + (penalty/2)‖β‖².

SciPy's L-BFGS does the work, on a problem that is first made nearly round. A loss with a corner has
no curvature for that, so it is solved by the method of multipliers, through a few smoothed losses.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy import optimize

from ..linalg import routines
from ..linalg.arrays import EPS, Array
from ..linalg.eigen import decompose
from ..models.losses import Loss
from . import ridge

_TOLERANCE = 1e-10  # by which the objective may be above its least, as a share of it
_ROUNDS = 60  # of L-BFGS, each with a new preconditioner
_STEPS = 60  # in one round
_TRIALS = 100  # of one line search, which may have to find a narrow corner
_MULTIPLIER_ROUNDS = 60
_MARGIN_TOLERANCE = 1e-5  # by which samples may miss a corner, in root mean square
_NARROWING = 0.25  # of the smoothed corner, each round
_WARM_WIDTH, _NARROWEST = 0.1, 1e-3

Derivatives = Callable[[Array], tuple[Array, Array, Array]]


class Objective(Protocol):
    """An objective is the summed loss of some samples, as a function of the coefficients."""

    def with_gradient(self, beta: Array) -> tuple[float, Array]: ...

    def hessian(self, beta: Array) -> Array: ...


@dataclass(frozen=True)
class SummedLoss:
    """This is the ``Objective`` of samples in memory, with features Z and targets y of −1 or +1."""

    Z: Array
    y: Array
    weights: Array | float
    derivatives: Derivatives

    def _at(self, beta: Array) -> Iterator[Array]:
        return (self.weights * part for part in self.derivatives(self.y * (self.Z @ beta)))

    def with_gradient(self, beta: Array) -> tuple[float, Array]:
        losses, slopes, _ = self._at(beta)
        return float(losses.sum()), (self.y * slopes) @ self.Z

    def hessian(self, beta: Array) -> Array:
        *_, curvatures = self._at(beta)
        bent = curvatures > EPS * curvatures.max()
        return routines.gram(self.Z[bent].T * np.sqrt(curvatures[bent]))

    def diagonal(self, beta: Array) -> Array:
        *_, curvatures = self._at(beta)
        return np.asarray(np.einsum("i,ij,ij->j", curvatures, self.Z, self.Z))


def _descend(
    objective: Objective, penalties: Array, start: Array, root: Array
) -> tuple[Array, bool]:
    """Descend for one round, in the variables in which the Hessian is about the identity.

    ``root`` is that Hessian's Cholesky factor, or the roots of its diagonal. Also returns whether
    the end is a minimum by that measure.
    """

    def through(x: Array, *, transpose: bool) -> Array:
        if root.ndim == 1:
            return np.asarray(x / root)
        return routines.solve_lower(root, x[:, None], transpose=transpose)[:, 0]

    def penalised(beta: Array) -> tuple[float, Array]:
        loss, gradient = objective.with_gradient(beta)
        return loss + penalties @ beta**2 / 2, through(gradient + penalties * beta, transpose=False)

    value, gradient = penalised(start)
    if gradient @ gradient <= _TOLERANCE * value:
        return start, True
    unit = float(np.sqrt(gradient @ gradient))  # so that its first step, of length 1, is Newton's

    def scaled(x: Array) -> tuple[float, Array]:
        if not x.any():  # the start is known already, and a pass may be expensive
            return value / unit**2, gradient / unit
        new_value, new_gradient = penalised(start + unit * through(x, transpose=True))
        return new_value / unit**2, new_gradient / unit

    goal = np.sqrt(_TOLERANCE * value / len(start)) / unit
    options = {"maxiter": _STEPS, "gtol": goal, "ftol": 0, "maxls": _TRIALS}
    found = optimize.minimize(scaled, 0 * start, jac=True, method="L-BFGS-B", options=options)
    is_flat = found.jac @ found.jac <= _TOLERANCE * found.fun
    return start + unit * through(found.x, transpose=True), bool(is_flat)


def minimise(objective: Objective, penalties: Array, beta: Array) -> tuple[Array, bool]:
    """Minimise a smooth objective plus Σ penalty·β²/2. Also return whether that succeeded."""
    if not len(beta):
        return beta, True
    for _ in range(_ROUNDS):
        root = np.array(objective.hessian(beta), order="F")
        root[np.diag_indices(len(root))] += (
            penalties + 1e-14 * np.trace(root) + penalties.max() * EPS
        )
        if not np.isfinite(root.diagonal()).all() or not routines.cholesky(root):
            raise FloatingPointError("The features overflow. Scale the data down.")
        last = beta
        beta, is_least = _descend(objective, penalties, last, root)
        if is_least or np.array_equal(last, beta):
            return beta, is_least
    return beta, False


def _minimise_on_axes(samples: SummedLoss, penalties: Array, beta: Array) -> tuple[Array, bool]:
    """Try the Hessian's diagonal first, which is cheap and mostly enough on principal axes."""
    root = np.sqrt(samples.diagonal(beta) + penalties).clip(1e-150)
    beta, is_least = _descend(samples, penalties, beta, root)
    return (beta, True) if is_least else minimise(samples, penalties, beta)


def _minimise_by_multipliers(
    loss: Loss, samples: SummedLoss, penalties: Array, beta: Array, pulls: Array
) -> tuple[Array, bool]:
    """Minimise a loss with a corner. The multipliers ``pulls`` are updated in place."""
    width = _WARM_WIDTH if beta.any() else 1.0
    for _ in range(_MULTIPLIER_ROUNDS):
        smoothed = partial(loss.smoothed, pulls=pulls.copy(), width=width)
        beta, is_least = minimise(replace(samples, derivatives=smoothed), penalties, beta)
        new_pulls = -smoothed(samples.y * (samples.Z @ beta))[1]
        missed = width * np.sqrt(np.mean((new_pulls - pulls) ** 2))
        pulls[:] = new_pulls
        if is_least and missed < _MARGIN_TOLERANCE:
            return beta, True
        width = max(width * _NARROWING, _NARROWEST)
    return beta, False


def _extrapolated(last: Array, penalties: Array, penalty: float) -> Array:
    """Guess a start from up to two solutions, which are nearly straight in log penalty."""
    if len(penalties) < 2:
        return np.asarray(last.sum(axis=1))
    step, last_step = np.log(penalties[1] / penalty), np.log(penalties[0] / penalties[1])
    reach = step / last_step if step < last_step else 1.0
    return np.asarray(last[:, 1] + reach * (last[:, 1] - last[:, 0]))


class CoefficientPath(NamedTuple):
    """A path holds the fits for a list of penalties."""

    coefficients: Array  # (features, penalties, outputs). An intercept is the last feature.
    converged: Array  # for each penalty


def _smooth_path(
    solve: Callable[[Array, Array], tuple[Array, bool]], is_penalised: Array, penalties: Array
) -> CoefficientPath:
    found = CoefficientPath(
        np.zeros((len(is_penalised), len(penalties))), np.ones(len(penalties), bool)
    )
    order = np.argsort(-penalties)
    for step, index in enumerate(order):
        before = order[max(step - 2, 0) : step]
        start = _extrapolated(found.coefficients[:, before], penalties[before], penalties[index])
        solved = solve(penalties[index] * is_penalised, start)
        found.coefficients[:, index], found.converged[index] = solved
    return found


def _cornered_path(
    loss: Loss, samples: SummedLoss, is_penalised: Array, penalties: Array
) -> CoefficientPath:
    found = CoefficientPath(
        np.zeros((len(is_penalised), len(penalties))), np.ones(len(penalties), bool)
    )
    beta, pulls = np.zeros(len(is_penalised)), np.zeros(len(samples.y))
    for index in np.argsort(-penalties):
        beta, found.converged[index] = _minimise_by_multipliers(
            loss, samples, penalties[index] * is_penalised, beta, pulls
        )
        found.coefficients[:, index] = beta
    return found


def _joined(outputs: Iterable[CoefficientPath]) -> CoefficientPath:
    coefficients, converged = zip(*outputs, strict=True)
    return CoefficientPath(np.stack(coefficients, axis=2), np.all(converged, axis=0))


def smooth_path(objectives: Iterable[Objective], width: int, penalties: Array) -> CoefficientPath:
    """Minimise each output's smooth objective, from the largest penalty down."""
    solvers = (partial(minimise, objective) for objective in objectives)
    return _joined(_smooth_path(solve, np.ones(width), penalties) for solve in solvers)


def path(
    loss: Loss,
    Z: Array,
    signs: Array,
    penalties: Array,
    *,
    weights: Array | float = 1.0,
    intercept: bool = False,
) -> CoefficientPath:
    """Fit each column of ``signs``, from the largest penalty down. Z is best on principal axes."""
    is_penalised = np.ones(Z.shape[1], bool)
    if intercept:
        Z, is_penalised = np.column_stack([Z, np.ones(len(Z))]), np.append(is_penalised, False)
    each = (SummedLoss(Z, y, weights, loss.derivatives) for y in signs.T)
    if loss.is_smooth:
        solvers = (partial(_minimise_on_axes, samples) for samples in each)
        return _joined(_smooth_path(solve, is_penalised, penalties) for solve in solvers)
    return _joined(_cornered_path(loss, samples, is_penalised, penalties) for samples in each)


def through(matrix: Array, coefficients: Array) -> Array:
    """Multiply as ``arrays.predict`` does, even if there are no features at all."""
    return np.asarray(np.tensordot(matrix, coefficients, axes=1))


def mean_loss(loss: Loss, Z: Array, signs: Array, coefficients: Array) -> Array:
    """Return the mean loss for each penalty, summed over the outputs."""
    return np.asarray(loss(through(Z, coefficients) * signs[:, None]).sum(axis=(0, 2)) / len(Z))


class PrincipalAxes(NamedTuple):
    """These are features on their principal axes, of which there are no more than samples."""

    Z: Array
    back: Array  # from coefficients there to those of the features, or to duals if those are wide

    @classmethod
    def of_wide(cls, gram: Array) -> "PrincipalAxes":
        """Find the axes from FFᵀ."""
        ridge.gram_floor(gram.diagonal())  # refuses an overflow
        eigen = decompose(gram, "features")
        values, vectors = eigen.values, eigen.vectors
        return cls(vectors * np.sqrt(values), vectors / np.sqrt(values))

    @classmethod
    def of(cls, F: Array) -> "PrincipalAxes":
        if F.shape[1] > len(F):
            wide = cls.of_wide(routines.gram(F))
            return cls(wide.Z, F.T @ wide.back)
        gram = routines.gram(F.T)
        ridge.gram_floor(gram.diagonal())  # refuses an overflow
        vectors = decompose(gram, "features").vectors
        return cls(F @ vectors, vectors)
