"""``ds.rmt``. Importing the package registers it, so its own imports wait until it is used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from . import reductions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@xr.register_dataset_accessor("rmt")
class Accessor:
    """Works on the results of any sweep, on slices of them, and on partly filled stores."""

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    def summary(self) -> xr.Dataset:
        """Each error's ``_mean``, ``_stderr`` and ``_count`` over seeds, and its ``_theory``.

        ``_gap`` is mean/theory − 1. With several data seeds, the standard error is over those.
        """
        return reductions.summary(self._ds)

    def best(self, over: str | Iterable[str] | None = None, by: str | None = None) -> xr.Dataset:
        """The cells where ``by`` (the test MSE) is least along ``over`` (the ridge)."""
        return reductions.best(self._ds, over, by)

    def nearest(self, **coordinates: Any) -> xr.Dataset:
        """Like ``sel(method="nearest")``, but on a logarithmic scale."""
        return reductions.nearest(self._ds, coordinates)

    def ensemble(self, k: int | Iterable[int]) -> xr.DataArray:
        """The predicted test MSE of the average of k networks: bias + variance/k."""
        return reductions.ensemble(self._ds, k)

    def plot_errors(
        self,
        x: str | None = None,
        metric: str | Sequence[str] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Theory as lines and simulation as points, by default of train and test MSE."""
        from . import curves

        return curves.errors(self._ds, x, metric, ax)

    def plot_bias_variance(self, x: str | None = None, ax: Axes | None = None) -> Axes:
        """The predicted test MSE and its two terms."""
        from . import curves

        return curves.bias_variance(self._ds, x, ax)

    def plot_spectrum(self, ax: Axes | None = None) -> Axes:
        """The predicted density of log₁₀ eigenvalue over the simulated histogram."""
        from . import curves

        return curves.spectrum(self._ds, ax)

    def plot_kernels(
        self, centres: Iterable[float] = (-1, 0.5), kernels: Any = None, ax: Axes | None = None
    ) -> Axes:
        """k(x, centre) along a line, for ``kernels`` or for this dataset's labels."""
        from . import curves

        return curves.kernel_shapes(self._ds, centres, kernels, ax)

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """One variable over two axes, with its optimum and the line n = T marked."""
        from . import heatmap

        return heatmap.draw(self._ds, x, y, variable, ax)
