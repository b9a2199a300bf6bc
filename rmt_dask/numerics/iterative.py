"""Kernel ridge regression and the theory from matrix products alone.

Traces are estimated with random ±1 probes that ride in the same Krylov block as the targets.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from . import effective_ridge, streams
from .effective_ridge import FixedPoint
from .lanczos import IterativeOptions, Product, Ritz, lanczos
from .pairs import squared_norms
from .problem import Array, Targets, spans
from .theory import train_and_variance

COLUMNS = 256  # the most that go into one product with the test matrix
_GROUPS = 16  # of probes, for the jackknife


class System(NamedTuple):
    """A kernel matrix, by its products, and the targets."""

    label: str
    train: Product  # K(X, X) ·
    predict: Product  # K(X̂, X) ·
    Y: Array
    Y_test: Array
    targets: Targets
    max_size: int  # of the Krylov basis

    def run(self, extra: Array, options: IterativeOptions) -> Iterator[Ritz]:
        start = np.hstack([self.Y, extra])
        return lanczos(self.train, start, options.max_steps, self.max_size, self.label)

    def losses(
        self, ritz: Ritz, shifts: Array, trend: Callable[[Array], Array] | None = None
    ) -> Array:
        """Test MSE and error rate for each shift. ``trend`` adds to the predictions of duals."""
        rows, d = self.Y_test.shape
        losses = np.empty((2, len(shifts)))
        for some in spans(0, len(shifts), COLUMNS // d):
            duals = ritz.solutions(slice(0, d), shifts[some])
            predictions = self.predict(duals.reshape(len(duals), -1)).reshape(rows, -1, d)
            if trend:
                predictions += trend(duals)
            losses[:, some] = self.targets.losses(predictions, self.Y_test)
        return np.asarray(losses / rows)


def _probes(rows: int, options: IterativeOptions, which: int) -> Array:
    key = (streams.Stream.PROBES, which)
    return streams.draw(options.seed, key, slice(0, rows), options.probes, streams.signs)


def kernel_ridge(
    system: System,
    ridges: Array,
    options: IterativeOptions,
    trend: Callable[[Array], Array] | None = None,
) -> tuple[dict[str, Array], Array]:
    """The errors for each ridge, and whether it converged.

    The probes estimate ``dof``. They also widen the block, which cuts the number of steps.
    """
    T, d = system.Y.shape
    for ritz in system.run(_probes(T, options, 1), options):
        converged = ritz.residuals(slice(0, d), ridges) <= options.tolerance
        if converged.all():
            break
    test, wrong = system.losses(ritz, ridges, trend)
    weights = squared_norms(ritz.coordinates[:, d:]) / options.probes
    errors = {
        "train_mse": ritz.unfitted(slice(0, d), ridges) / T,
        "test_mse": test,
        "misclassification": wrong,
        "dof": weights @ (ritz.values[:, None] / (ritz.values[:, None] + ridges)),
    }
    return errors, converged


class _Estimate(NamedTuple):
    point: FixedPoint
    train: Array
    variance: Array


def _estimate(
    ritz: Ritz, T: int, penalty: Array, n: Array, forms: Array, chosen: Array
) -> _Estimate:
    """The theory from the ``chosen`` probes. ``forms`` holds ẑᵀΦ(X̂, X̂)ẑ for every test probe."""
    d = ritz.coordinates.shape[1] - 2 * len(forms)
    squares = ritz.coordinates**2
    weights = squares[:, d + chosen].mean(axis=1)
    reach = squares[:, d + len(forms) + chosen].mean(axis=1)
    point = effective_ridge.solve(ritz.values, penalty, n, weights)
    fit, load, g = np.empty((3, len(n)))
    for some in spans(0, len(n), 256):
        kappa = point.kappa[some]
        r = 1 / (ritz.values[:, None] + kappa)
        fit[some] = ritz.unfitted(slice(0, d), kappa)
        load[some] = (squares[:, :d].sum(axis=1) * ritz.values) @ (r * r)
        # Both terms of g use the same probes, so that most of their noise cancels.
        g[some] = forms[chosen].mean() - reach @ (r * (1 + kappa * r))
    g[g < 1e-11 * forms.mean()] = 0
    return _Estimate(point, *train_and_variance(point, fit, load, g, T))


def theory(
    system: System, back: Product, test: Product, gamma: Array, n: Array, options: IterativeOptions
) -> tuple[dict[str, Array], Array]:
    """The theory for each pair of γ and n, and whether it converged.

    ``back`` multiplies by Φ(X, X̂) and ``test`` by Φ(X̂, X̂).
    """
    (T, d), count = system.Y.shape, options.probes
    Z = _probes(len(system.Y_test), options, 2) / np.sqrt(len(system.Y_test))
    forms, everyone = np.einsum("ij,ij->j", Z, test(Z)), np.arange(count)
    for ritz in system.run(np.hstack([_probes(T, options, 1), back(Z)]), options):
        whole = _estimate(ritz, T, gamma * T, n, forms, everyone)
        converged = _settled(ritz, d, count, whole.point.kappa, 1000 * options.tolerance)
        if converged.all():
            break
    kappa = whole.point.kappa
    step = 1e-3 * (kappa + ritz.values.min(initial=np.inf).clip(max=1))
    bias, nearby = system.losses(ritz, np.r_[kappa, kappa + step])[0].reshape(2, -1)
    replicas = []
    for group in np.array_split(everyone, min(_GROUPS, count)):
        part = _estimate(ritz, T, gamma * T, n, forms, np.setdiff1d(everyone, group))
        replicas.append(part.variance + (nearby - bias) / step * (part.point.kappa - kappa))
    peak = np.isinf(replicas).any(axis=0)
    spread = np.where(peak, 0, replicas).std(axis=0) * np.sqrt(len(replicas) - 1)
    values = {
        "train": whole.train,
        "bias": bias,
        "variance": whole.variance,
        "stderr": np.where(peak, np.inf, spread),
    }
    return values | whole.point._asdict(), converged


def _settled(ritz: Ritz, d: int, count: int, kappa: Array, tolerance: float) -> Array:
    """Residuals fall as the shift grows, so a few shifts decide for all the cells."""
    trials = np.unique(np.quantile(kappa, np.linspace(0, 1, 33), method="lower"))
    if len(kappa) <= 64:
        trials = np.unique(kappa)
    good = ritz.residuals(slice(0, d), trials) <= tolerance / 4  # the bias is first order in it
    good &= ritz.residuals(slice(d, d + count), trials) <= tolerance
    good = np.logical_and.accumulate(good[::-1])[::-1]
    settled: Array = kappa >= trials[good].min(initial=np.inf)
    return settled
