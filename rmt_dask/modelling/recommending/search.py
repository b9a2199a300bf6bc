"""The predicted error of every candidate, and the order in which the good ones are tried."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ... import checks
from ...cautions import DOUBTFUL_DISPERSION, passing_over_doubts
from ...linalg.arrays import Array
from ...sweeps import axes
from ...sweeps.planning.routing import MemoryRefusal
from ...sweeps.studies.features import Sweep
from ...sweeps.studies.kernel import KernelSweep
from .validation import Fold, Validation

_LARGEST_CORRECTION = 0.25  # as a share of the MSE. A first-order term beyond it means little.
_SHRINK = 0.9  # of the samples for the infinitely wide network, each time they do not fit
# Where T·n² is above the first, all candidates run up to the second width, and the best so many on.
_COSTLY, _TRIAL_WIDTH, _FINALISTS = 1e11, 1024, 2
_NEAR = np.array([0.3, 50])  # times their best γ. It grows with n, and tiny ones take a slow QR.
_KERNEL_STEP = 1.5  # the ratio between neighbouring ridges of the infinitely wide network
_KERNEL_RIDGES = np.geomspace(1e-7, 1e5, 73)
_ENDLESS = 10**15  # a width at which κ is γT/n
_CLEARLY = 2  # standard errors
_LEFT_OUT = "loo_mse_theory", "loo_mse_correction", "loo_misclassification_theory"
_HELD_OUT = "test_mse_theory", "test_mse_correction", "misclassification_theory"


def widths(max_n: object, n: Any = None) -> list[int]:
    """Check the widths to try. By default they rise from 8 to ``max_n`` by factors of √2."""
    widest = checks.whole("max_n", max_n)
    ladder = [*np.round(2 ** np.arange(3, np.log2(widest), 0.5)), widest]
    given = axes.numbers("n", ladder if n is None else axes.listed("n", n))
    if not (given <= widest).any():
        raise ValueError(f"n={n!r} has no width up to max_n={widest}. Raise max_n.")
    return list(given[given <= widest].tolist())


def _pooled(each: list[xr.DataArray], folds: list[Fold]) -> Array:
    """Average the folds' errors, weighted by their numbers of test samples."""
    tested = [fold.test.stop - fold.test.start for fold in folds]
    return np.asarray(np.average(each, axis=0, weights=tested))


def _least_bias(cells: xr.Dataset) -> float | None:
    """Return the mean network's least error, or None unless these cells resolve it.

    The mean network is kernel ridge regression at the effective ridge κ.
    """
    kappa, first = np.unique(cells.effective_ridge.values, return_index=True)
    bias = cells.loo_bias_theory.values.ravel()[first]
    best = int(bias.argmin())
    if 0 < best < len(kappa) - 1 and kappa[best + 1] <= _KERNEL_STEP**2 * kappa[best - 1]:
        return float(bias[best])
    return None


@dataclass(frozen=True, kw_only=True)
class Search:
    """Holds the candidates, and runs the sweeps that judge them."""

    sigmas: dict[str, Any]  # each activation under its label
    transforms: list[str]
    gamma: Any
    widths: list[int]
    p: int
    weights: str
    run: Callable[[Sweep | KernelSweep], xr.Dataset]

    def _sweep(self, folds: list[Fold], transform: str, **options: Any) -> xr.Dataset:
        """Sweep each fold, and pool the errors under the last fold's coordinates."""
        settings: dict[str, Any] = {"sigma": list(self.sigmas.values()), "n": self.widths} | options
        settings |= {"gamma": self.gamma, "p": self.p, "weights": self.weights}
        with passing_over_doubts():
            each = [self.run(Sweep(fold.data(transform, self.p), **settings)) for fold in folds]
        found = each[-1]
        if len(folds) > 1:
            for name in options["variables"]:
                found[name] = found[name].copy(data=_pooled([one[name] for one in each], folds))
        return found.squeeze(["p", "T"])

    def _predicted(self, validation: Validation, transform: str) -> xr.Dataset:
        """Judge every candidate by the corrected theory, and mark where that can be trusted."""
        mse, correction, rate = _LEFT_OUT if validation.has_closed_form else _HELD_OUT
        names = [mse, correction, "dispersion"]
        if validation.folds[0].data_spec.classes:
            names.append(rate)
        names += ["loo_bias_theory", "effective_ridge"] if validation.has_closed_form else []
        found = self._sweep(validation.folds, transform, seed=(), variables=names, method="dense")
        is_small = abs(found[correction]) <= _LARGEST_CORRECTION * found[mse]
        found = found.assign(
            error=found[mse] + found[correction],
            trusted=(found.dispersion <= DOUBTFUL_DISPERSION) & is_small,
        )
        return found.assign(error_rate=found[rate]) if rate in found else found

    def _simulated(self, folds: list[Fold], transform: str, **options: Any) -> xr.Dataset:
        """Judge by two real networks, which assumes nothing and is cheaper with many samples."""
        names = ["test_mse_empirical"]
        if folds[0].data_spec.classes:
            names.append("misclassification_empirical")
        found = self._sweep(folds, transform, seed=range(2), variables=names, **options)
        means = zip(("error", "error_rate"), names, strict=False)
        return found.assign({mean: found[name].mean("seed") for mean, name in means})

    def _by_transform(self, surface: Callable[[str], xr.Dataset]) -> xr.Dataset:
        each = [surface(transform) for transform in self.transforms]
        joined = xr.concat(each, "transform", data_vars="all", coords="minimal", compat="override")
        return joined.assign_coords(transform=self.transforms)

    def surface(self, validation: Validation) -> xr.Dataset:
        """Compute ``error``, ``trusted`` and any ``error_rate`` for every candidate."""
        if validation.by_theory:
            return self._by_transform(lambda transform: self._predicted(validation, transform))
        folds = validation.folds
        narrow = [n for n in self.widths if n <= _TRIAL_WIDTH]
        has_narrow_and_wide = 0 < len(narrow) < len(self.widths)
        is_costly = has_narrow_and_wide and validation.T * self.widths[-1] ** 2 > _COSTLY
        first = narrow if is_costly else self.widths
        found = self._by_transform(lambda t: self._simulated(folds, t, n=first))
        if is_costly:
            found = self._with_finalists(found, folds)
        return found.assign(trusted=found.error.notnull())

    def _with_finalists(self, trial: xr.Dataset, folds: list[Fold]) -> xr.Dataset:
        """Simulate the greater widths for the best candidates, near their best ridge.

        The other cells of those widths stay NaN.
        """
        errors, wide = trial.error.min(["gamma", "n"]).to_series(), self.widths[trial.sizes["n"] :]
        found = trial.reindex(n=self.widths)
        n, T = found.n, found["T"]
        found = found.assign_coords(n_over_T=n / T, ridge=found.gamma * T / n)
        for transform, sigma in errors.nsmallest(_FINALISTS).index:
            best = trial.error.sel(transform=transform, sigma=sigma).min("n").idxmin().item()
            near = trial.gamma.sel(gamma=slice(*best * _NEAR)).values
            more = replace(self, gamma=near)._simulated(
                folds, transform, sigma=self.sigmas[sigma], n=wide
            )
            for name, values in more.data_vars.items():
                place = {"transform": transform, "sigma": sigma, "gamma": near, "n": wide}
                found[name].loc[place] = values.squeeze("sigma").values
        return found

    def _kernel_errors(self, fold: Fold, transform: str, sigma: Any, T: int) -> xr.DataArray:
        """Compute the kernel's test error for each ridge, on as many of T samples as fit."""
        data = fold.data(transform, self.p)
        options: dict[str, Any] = {"weights": self.weights, "variables": "test_mse"}
        while True:  # Only the dense method resolves the tiny ridges.
            sweep = KernelSweep(data, sigma, _KERNEL_RIDGES, self.p, T, method="dense", **options)
            try:
                errors: xr.DataArray = self.run(sweep).test_mse.squeeze()
                return errors
            except MemoryRefusal:
                T = int(_SHRINK * T)
                if T < 5:
                    raise

    def infinite_width(
        self, validation: Validation, surface: xr.Dataset, cell: xr.Dataset, most: int
    ) -> tuple[float, int]:
        """Return the error of the cell's kernel at its best ridge, and the samples behind it."""
        folds, transform, label = validation.folds, cell["transform"].item(), cell.sigma.item()
        sigma = self.sigmas[label]
        if not validation.has_closed_form:
            each = [self._kernel_errors(f, transform, sigma, min(f.size, most)) for f in folds]
            return float(np.nanmin(_pooled(each, folds))), each[-1]["T"].item()
        least = _least_bias(surface.sel(sigma=label, transform=transform))
        if least is None:
            limit = replace(self, gamma=_KERNEL_RIDGES * _ENDLESS / validation.T)
            options = {"sigma": sigma, "n": _ENDLESS, "seed": (), "method": "dense"}
            found = limit._sweep(folds, transform, variables=["loo_bias_theory"], **options)
            least = float(found.loo_bias_theory.min())
        return least, validation.T


def trusted_errors(surface: xr.Dataset) -> xr.DataArray:
    """Return the errors, with NaN where they are in doubt or not finite."""
    errors: xr.DataArray = surface.error.where(surface.trusted & np.isfinite(surface.error))
    return errors


def candidates(surface: xr.Dataset, tolerance: float, samples: int) -> Iterator[xr.Dataset]:
    """Yield the best cell of each width that is good enough, the narrowest first.

    The MSE is the steadier guide, and the least of many error rates is partly luck. So for classes
    the MSE still chooses, but among the cells whose error rate is not clearly above the least.
    """
    errors = trusted_errors(surface)
    if "error_rate" in surface:
        rates = surface.error_rate.where(errors.notnull())
        chance = np.sqrt(rates.clip(1 / samples) * (1 - rates) / samples)
        errors = errors.where(rates <= rates.min() + _CLEARLY * chance)
    others = ["transform", "sigma", "gamma"]
    for index in np.flatnonzero(errors.min(others) <= errors.min() * (1 + tolerance)):
        best = errors.isel(n=index).argmin(others)
        yield surface.isel({"n": index, **best})


def promising_doubtful_cells(surface: xr.Dataset, below: float) -> Iterator[xr.Dataset]:
    """Yield the doubtful cell of which the theory promises most, if that is ``below`` this MSE.

    The theory is most wrong at small ridges, so two larger ones follow.
    """
    promised = surface[_LEFT_OUT[0] if _LEFT_OUT[0] in surface else _HELD_OUT[0]]
    promised = promised.where(trusted_errors(surface).isnull() & (promised < below))
    if promised.notnull().any():
        best = {dim: int(index) for dim, index in promised.argmin(...).items()}
        ridges = np.flatnonzero(promised.isel(best | {"gamma": slice(None)}).notnull())
        for index in np.unique(np.linspace(best["gamma"], ridges[-1], 3).astype(int)):
            yield surface.isel(best | {"gamma": index}).assign(trusted=False)
