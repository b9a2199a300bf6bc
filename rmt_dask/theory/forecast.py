"""Forecast a network's test MSE on more samples than a pilot has, with a band and with checks.

tests/benchmarks/forecast.py names the tasks on which the band's constants were chosen, and holds
them against others.
"""

import numpy as np
from scipy import special

from ..linalg.arrays import Array, KernelFunction, Values
from ..linalg.eigen import of_kernel
from ..models.problem import Problem
from . import averaged, effective_ridge, pilot
from .pilot import Uncertainty

LEAST_PILOT = 20
VALIDATED = 16  # times the pilot, up to which forecasts have been held against simulation
_DEVIATIONS = float(special.ndtri(0.95))  # on either side, for a band of 90%
LEAST_GROUPS = 5
# Standard deviations of log MSE: for each doubling of T, and for a mismatch of 1.
_DRIFT, _MISMATCH = 0.025, 0.5
_SLOPE = 0.3  # by which the sampling error grows for each factor e in z that is extrapolated
# Two more count upwards alone. The noise may stop the fall of log B that the power law promises.
_FLOOR = 0.4
# And where leverages are uneven, rare samples that the pilot lacks add to the error. That counts in
# full from an unevenness of 1, and from so many doublings.
_UNSEEN, _UNSEEN_FROM = 0.3, 2
_MOST_MISMATCH = 3  # far into the doubt, and no overflow
_ENDLESS = 1e15  # a width at which the network is its kernel
_CLEAR_OF_THE_PEAK = 2  # the ratio of n to T₀, or its inverse, at which the pilot can check a cell


def deviations(unsure: Uncertainty, mismatch: Array, doublings: Array) -> tuple[Array, Array]:
    """Return the standard deviations of log MSE, downwards and upwards."""
    sampling = unsure.stderr * (1 + _SLOPE * unsure.further_modes)
    both = sampling**2 + (_DRIFT * doublings) ** 2 + (_MISMATCH * mismatch) ** 2
    unseen = _UNSEEN * unsure.unevenness.clip(max=1) ** 2 * (doublings / _UNSEEN_FROM).clip(max=1)
    downwards = both + unsure.unseen_fall**2
    upwards = both + unseen**2 + (_FLOOR * unsure.promised) ** 2
    return np.sqrt(downwards).clip(max=_MOST_MISMATCH), np.sqrt(upwards).clip(max=_MOST_MISMATCH)


def check_groups(groups: Array | None) -> None:
    """Refuse a pilot that has groups, but too few to forecast from."""
    if groups is None:
        return
    count = len(np.unique(groups))
    if count < LEAST_GROUPS:
        raise ValueError(
            f"The pilot has {count} groups, and a forecast for new groups takes {LEAST_GROUPS} or "
            "more. Use a larger pilot, if there are more."
        )


class Forecaster:
    """All forecasts for one activation share this one decomposition of the pilot's Φ."""

    def __init__(self, problem: Problem, kernel: KernelFunction, most_modes: float) -> None:
        check_groups(problem.groups)
        eigen, self._T = of_kernel(kernel, problem.X), len(problem.X)
        if not len(eigen.values):
            raise ValueError(f"The features of {kernel.label} are all zero on the pilot.")
        self._values, self._measured = eigen.values, pilot.measure(problem, eigen)
        self._effect = pilot.design_effect(eigen, problem.groups, self._measured.ridge)
        self._curves = pilot.PilotCurves(
            eigen.values, self._measured, self._T, self._effect, most_modes
        )

    def _errors(self, gamma: Array, n: Array, T: Array) -> Values:
        return averaged.errors(self._curves, 0.0, gamma, n, T / self._effect)

    def _checked(self, gamma: Array, n: Array) -> Array:
        """Return the logarithm of the forecast at T₀ over the theory's leave-one-out error."""
        point, measured = effective_ridge.solve(self._values, gamma * self._T, n), self._measured
        x, known = np.log(point.kappa.clip(measured.ridge[0])), np.log(measured.ridge)
        loo, spread = (
            np.interp(x, known, np.log(y.clip(1e-300))) for y in (measured.loo, measured.spread)
        )
        left_out = np.exp(loo) + np.exp(spread) / point.slack.clip(1e-100)
        forecast = self._errors(gamma, n, np.full(len(n), self._T))["test_mse"]
        rounding = 1e-12 * measured.loo[-1] + 1e-300  # all that an exact fit leaves
        return np.asarray(np.log((forecast + rounding) / (left_out + rounding)))

    def _mismatch(self, gamma: Array, n: Array) -> Array:
        """Return ``_checked``, interpolated across the pilot's peak, where both errors are wild."""
        narrow, wide = self._T / self._effect / _CLEAR_OF_THE_PEAK, self._T * _CLEAR_OF_THE_PEAK
        gamma, n = np.broadcast_arrays(gamma, n)
        share = (np.log(n / narrow) / np.log(wide / narrow)).clip(0, 1)
        found = np.zeros(n.shape)
        for weight, clear in ((1 - share, np.minimum(n, narrow)), (share, np.maximum(n, wide))):
            some = weight > 0
            if some.any():
                found[some] += weight[some] * self._checked(gamma[some], clear[some])
        return found.clip(-_MOST_MISMATCH, _MOST_MISMATCH)

    def _anchor(self, mismatch: Array, T: Array) -> Array:
        """Return the factor that makes a forecast match the pilot at T₀, and fades elsewhere."""
        return np.asarray(np.exp(-mismatch * np.sqrt(np.minimum(T / self._T, self._T / T))))

    def network(self, gamma: Array, n: Array, T: Array) -> Values:
        """Return the forecast with its band and its checks, for arrays that broadcast together."""
        shape, mismatch = np.broadcast(gamma, n, T).shape, self._mismatch(gamma, n)
        errors = self._errors(*map(np.ravel, np.broadcast_arrays(gamma, n, T)))
        unsure = Uncertainty(*(x.reshape(shape) for x in self._curves.uncertainty(errors["scale"])))
        downwards, upwards = deviations(unsure, mismatch, np.log2(T / self._T).clip(0))
        mse = errors["test_mse"].reshape(shape) * self._anchor(mismatch, T)
        return {
            "test_mse": mse,
            "lower": mse * np.exp(-_DEVIATIONS * downwards),
            "upper": mse * np.exp(_DEVIATIONS * upwards),
            "amplification": errors["amplification"].reshape(shape),
            "mismatch": np.broadcast_to(mismatch, shape),
            "stderr": unsure.stderr,
        }

    def kernel(self, gamma: Array, n: Array, T: Array) -> Array:
        """Return the forecast at infinite width and the ridge γT/n."""
        per_sample = gamma / n
        mismatch = self._mismatch(per_sample * _ENDLESS, np.array(_ENDLESS))
        ridge, size = np.broadcast_arrays(per_sample * T / self._effect, T / self._effect)
        errors = averaged.kernel_errors(self._curves, 0.0, ridge.ravel(), size.ravel())
        anchor = self._anchor(mismatch, T)
        return np.asarray(errors["test_mse"].reshape(ridge.shape) * anchor)
