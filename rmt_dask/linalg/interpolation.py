"""Evaluate functions of the ridge κ at very many points, for the price of a few."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from . import routines
from .arrays import Array, spans

_NODES = chebyshev.chebpts1(22)
_MIDDLE = 120  # the number of the panel around κ = 1
_FIT = routines.inverse(chebyshev.chebvander(_NODES, len(_NODES) - 1))


class Interpolated:
    """This interpolates a function from κ to (quantities, κ) whose poles are at negative κ.

    Such a function of log κ is analytic in a strip of half-width π. On a panel of width 2 its
    Chebyshev series therefore gains a factor of 6 with each term, and reaches rounding error.
    A ``width`` of 4 takes half as many points, and is right to about eleven digits.
    Panels that hold few points are evaluated directly, ``batch`` points at a time.
    """

    def __init__(self, function: Callable[[Array], Array], batch: int, width: int = 2) -> None:
        self._function, self._batch = function, max(batch, 8)
        self._half = width / 2
        self._known = np.zeros(2 * _MIDDLE, bool)
        self._series = np.empty(0)  # (quantities, panels, terms)

    def _direct(self, kappa: Array) -> Array:
        batches = spans(0, len(kappa), self._batch)
        return np.concatenate([self._function(kappa[some]) for some in batches], axis=1)

    def __call__(self, kappa: Array) -> Array:
        logs = np.log(kappa.clip(1e-100, 1e100)) / self._half
        panels = np.rint(logs / 2).astype(int) + _MIDDLE
        panels[(kappa <= 1e-100) | (kappa >= 1e100)] = 0  # never interpolated
        counts = np.bincount(panels, minlength=2 * _MIDDLE)
        counts[0] = 0
        new = np.flatnonzero((counts > 2 * len(_NODES)) & ~self._known)
        self._known[new] = True
        direct = ~self._known[panels]
        nodes = np.exp(self._half * np.add.outer(2 * (new - _MIDDLE), _NODES))
        if nodes.size or direct.any():
            values = self._direct(np.r_[nodes.ravel(), kappa[direct]])
            if not self._series.size:
                self._series = np.zeros((len(values), 2 * _MIDDLE, len(_NODES)))
            fitted = values[:, : nodes.size].reshape(len(values), *nodes.shape)
            self._series[:, new] = fitted @ _FIT.T
        result = np.empty((len(self._series), len(kappa)))
        if direct.any():
            result[:, direct] = values[:, nodes.size :]
        for panel in np.flatnonzero(self._known & (counts > 0)):
            inside = np.flatnonzero(panels == panel)
            basis = chebyshev.chebvander(logs[inside] - 2 * (panel - _MIDDLE), len(_NODES) - 1)
            result[:, inside] = self._series[:, panel] @ basis.T
        return result
