"""Compute the theory from matrix products alone.

Traces are estimated with random ±1 probes that ride in the same Krylov block as the targets.
"""

from functools import partial

import numpy as np

from ..linalg.arrays import Array, Values, consecutive, spans
from ..linalg.krylov.lanczos import IterativeOptions, Lanczos, converge
from ..linalg.krylov.partition import Product, Split
from ..linalg.krylov.ritz import Ritz
from ..models.metrics import SQUARED_ERROR
from ..models.problem import Targets
from ..models.scoring import Score
from ..readouts.iterative import KrylovSolution, System, from_an_intact_basis, stands_clear
from . import effective_ridge
from .equations import inflate, train_error

FRESH_COLUMNS = 24  # for the dispersion, which they give to about a fifth
_LOOSER = 4000  # times the tolerance: the errors are of second order in the residual
_GROUPS = 16  # of probes, for the jackknife


def _groups(forms: Array) -> int:
    return min(_GROUPS, forms.shape[1])


def _estimate(
    ritz: Ritz,
    system: System,
    penalty: Array,
    n: Array,
    probes: int,
    forms: Array,
    left_out: int = -1,
) -> Values:
    """Return the theory without one group of probes.

    ``forms`` has ẑᵀΦ(X̂, X̂)ẑ for each test set and each of its probes. The variance is over
    (cells, test sets).
    """
    (T, d), squares = system.train.shape, ritz.coordinates**2
    own, tested = squares[:, d : d + probes], squares[:, -forms.size :].reshape(-1, *forms.shape)
    kept, chosen = (np.arange(x.shape[-1]) % _groups(forms) != left_out for x in (own, tested))
    weights, reach = own[:, kept].mean(axis=1), tested[:, :, chosen].mean(axis=2)
    point = effective_ridge.solve(ritz.values, penalty, n, weights)
    fit, load, g = np.empty(len(n)), np.empty(len(n)), np.empty((len(n), len(forms)))
    for some in spans(0, len(n), 256):
        kappa = point.kappa[some]
        r = 1 / (ritz.values[:, None] + kappa)
        fit[some] = ritz.unfitted(slice(0, d), kappa)
        load[some] = (squares[:, :d].sum(axis=1) * ritz.values) @ (r * r)
        # Both terms of g use the same probes, so that most of their noise cancels.
        g[some] = forms[:, chosen].mean(axis=1) - (r * (1 + kappa * r)).T @ reach
    g[g < 1e-11 * forms.mean(axis=1)] = 0
    train, norm = train_error(point, fit, load, T), inflate(load, point.slack)
    variance = inflate(load[:, None] * g, point.slack[:, None])
    return {"train_mse": train, "variance": variance, "squared_norm": norm, **point._asdict()}


def _spread(ritz: Ritz, columns: slice, kappa: Array) -> Array:
    """Return the standard deviation of fᵀ(Φ + κI)⁻¹f over these columns f of the starting block."""
    squares = ritz.coordinates[:, columns].T ** 2
    forms = [
        squares @ (1 / np.add.outer(ritz.values, kappa[some])) for some in spans(0, len(kappa), 256)
    ]
    return np.asarray(np.hstack(forms).std(axis=0, ddof=1))


def _forms(Z: Array, KZ: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", Z, KZ))


def theory(
    system: System,
    back: Product,
    test: Product,
    fresh: Split | None,
    targets: Targets,
    gamma: Array,
    n: Array,
    options: IterativeOptions,
) -> KrylovSolution:
    """Return the theory for each pair of γ and n.

    ``back`` multiplies by Φ(X, X̂) and ``test`` by Φ(X̂, X̂). The ``fresh`` feature columns join
    the block too, and give the dispersion. Without any, it is that of Gaussian features.
    """
    (T, d), count, workers = system.train.shape, options.probes, system.K.workers
    sets = consecutive(targets.tests) or [slice(0, system.test.shape[0])]
    Z = system.test_probes(-(-count // 2), options.seed, sets)  # these add less noise
    [forms] = workers.fetch(workers.total("forms", _forms, Z, test(Z)))
    forms, score = forms.reshape(len(sets), -1), Score((SQUARED_ERROR,), targets)
    estimate = partial(_estimate, system=system, penalty=gamma * T, n=n, probes=count, forms=forms)

    def solve(lanczos: Lanczos) -> tuple[Values, Array]:
        groups, goal = [slice(0, d), slice(d, d + count)], _LOOSER * options.tolerance
        ritz, converged = converge(lanczos, groups, lambda ritz: estimate(ritz)["kappa"], goal)
        values = estimate(ritz)
        kappa = values["kappa"]
        step = 1e-3 * (kappa + ritz.values.min(initial=np.inf).clip(max=1))
        errors = system.test_errors(lanczos, ritz, np.r_[kappa, kappa + step], score)
        bias, nearby = errors[SQUARED_ERROR.name].reshape(2, len(n), -1)
        replicas = []  # of the jackknife. The bias follows each one's κ to first order.
        for group in range(_groups(forms)):
            part = estimate(ritz, left_out=group)
            steps = (part["kappa"] - kappa) / step
            replicas.append(part["variance"] + (nearby - bias) * steps[:, None])
        peak = np.isinf(replicas).any(axis=0)
        stderr = np.where(peak, 0, replicas).std(axis=0) * np.sqrt(len(replicas) - 1)
        if fresh is None:
            spread = np.sqrt(2 * (n - values["slack"]).clip(0))
        else:
            spread = _spread(ritz, slice(d + count, d + count + FRESH_COLUMNS), kappa)
        tested = {
            "test_mse": bias + values["variance"],
            "bias": bias,
            "variance": values["variance"],
            "stderr": np.where(peak, np.inf, stderr),
        }
        values |= tested if targets.tests else {name: one[:, 0] for name, one in tested.items()}
        values["dispersion"] = spread / n
        return values, converged & stands_clear(system, values, "bias", ritz)

    extra = [system.probes(count, options.seed)]
    if fresh is not None:
        extra.append(fresh)
    return from_an_intact_basis(system, [*extra, back(Z)], options, solve)
