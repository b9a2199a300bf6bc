"""The methods of ``ds.rmt``."""

import os
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray as xr

from ..sweeps.studies import study_of
from . import optimum, reductions, selection
from .plots.methods import Plots


class Accessor(Plots):
    """Summaries and plots of results, as ``ds.rmt``.

    It works on the results of any sweep, on slices of them, and on partly filled stores.

    Parameters
    ----------
    ds : xarray.Dataset
        The results. xarray passes them when ``ds.rmt`` is used.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", [0.001, 0.1, 10], n=64, T=100, seed=())
    >>> sweep.run(progress=False).rmt.best().gamma.item()
    0.1
    """

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    def __repr__(self) -> str:
        axes = ", ".join(f"{dim}: {size}" for dim, size in self._ds.sizes.items())
        methods = [name for name in dir(self) if not name.startswith("_")]
        offered = ", ".join(sorted(methods, key=lambda name: name.startswith("plot")))
        study = study_of(self._ds)
        kind = f"a {study.name}" if study.axes[0] in self._ds.coords else "any sweep"
        title = f"ds.rmt for the results of {kind} ({axes})"
        return "\n".join([title, *textwrap.wrap(f"Methods: {offered}", subsequent_indent="  ")])

    def summary(self) -> xr.Dataset:
        """Average each error over the seeds, and compare it with the theory.

        Returns
        -------
        xarray.Dataset
            The answers, such as ``test_mse``, each with its ``_uncertainty`` and its ``_seeds``.
            For each error, and for a spectrum's ``cdf``, those of these that apply: ``_mean``,
            ``_stderr`` and ``_count`` over seeds, ``_theory``, and ``_gap`` = mean/theory − 1.
            ``_corrected`` is the theory with its correction, and ``doubtful`` marks its doubts.

            With several data seeds, ``_stderr`` counts the spread over both kinds of seed, and
            so does ``_uncertainty``. ``_theory_stderr`` is that of the theory. ``_seeds``,
            ``dispersion`` and ``doubtful`` are then the greatest among them. With only one seed of
            a kind, the standard error leaves that kind's spread out: it is for this one network, or
            these data.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> ds = rmt.Sweep(rmt.datasets.digits(), "relu", 0.1, n=64, T=100).run(progress=False)
        >>> table = ds.rmt.summary()
        >>> table.test_mse_count.item(), abs(table.test_mse_gap.item()) < 0.05
        (5, True)
        """
        return reductions.summary(self._ds)

    def doubtful(self) -> xr.DataArray:
        """Mark the cells where the theory's errors should not be trusted.

        A cell is in doubt if its correction passes 2.5% of its test MSE, if its dispersion passes
        0.4, or if the dataset's seeds contradict it by more than 5% and by more than chance. An
        estimated cell has no correction, and is judged by the rest. A reservoir is also in doubt
        if its ``feedback_gain`` passes 0.6, or its ``feedback_shift`` 15%.

        A forecast is in doubt if its ``amplification`` passes 3, which is near the interpolation
        peak, if its ``pilot_mismatch`` passes ±0.2, or if its ``pilot_stderr`` passes 0.3.

        Returns
        -------
        xarray.DataArray
            Booleans over the theory's cells. A missing cell is not in doubt.

        Raises
        ------
        ValueError
            If the dataset has nothing to judge by.

        Warns
        -----
        UserWarning
            If it lacks some of the variables to judge by. The message names them.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 0.1, n=256, T=100)
        >>> sweep.run(progress=False).rmt.doubtful().item()
        False
        """
        return reductions.doubtful(self._ds)

    def best(self, over: str | Iterable[str] | None = None, by: str | None = None) -> xr.Dataset:
        """Select the cells where an error is least along some axes.

        Choosing by the test error flatters it. ``by="loo_mse_theory"`` does not.

        Parameters
        ----------
        over : str or iterable of str, optional
            The axes to search. By default the ridge, which is ``gamma`` or ``ridge``, and any
            ``time``. A derived coordinate stands for its axis.
        by : str, optional
            The variable to minimise, after averaging over seeds. By default the first that has
            values of ``test_mse``, ``test_mse_theory``, ``test_mse_empirical``,
            ``test_mse_forecast``, ``loo_mse_theory`` and ``loo_mse``. ``test_mse_corrected`` is
            the corrected theory, trusted or not.

        Returns
        -------
        xarray.Dataset
            All the variables at those cells, with the chosen values of ``over`` as coordinates.
            Where every candidate is missing, they are NaN. ``on_edge`` marks the cells at an end
            of a searched axis, even where that end is γ = 0.

        Warns
        -----
        TheoryWarning
            If the theory made the choice and is in doubt at a chosen cell, or if a cell without a
            ``test_mse`` might have won.
        UserWarning
            If a chosen cell is on the grid's edge, or some of its rivals are missing.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", [0.01, 1, 100], 256, T=100, seed=())
        >>> best = sweep.run(progress=False).rmt.best(by="loo_mse_theory")
        >>> best.gamma.item(), best.on_edge.item()
        (1.0, False)
        """
        return optimum.best(self._ds, over, by)

    def nearest(self, **coordinates: Any) -> xr.Dataset:
        """Select like ``sel(method="nearest")``, but on a logarithmic scale.

        Parameters
        ----------
        **coordinates : float, str or sequence
            For each axis, one value, which drops the axis, or several. Labels and seeds must
            match exactly. A derived coordinate such as ``n_over_T`` gives the nearest cell for
            each T.

        Returns
        -------
        xarray.Dataset
            The selected cells.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", [0.01, 1], n=64, T=100)
        >>> sweep.grid.rmt.nearest(gamma=0.2).gamma.item()
        1.0
        """
        return selection.select(self._ds, coordinates, tolerance=None)

    def sel(self, **coordinates: Any) -> xr.Dataset:
        """Select like xarray's ``sel``, but along derived coordinates too.

        On a grid over n and T, ``n_over_T=0.5`` keeps each T that has such an n, at that n. It is
        the same for ``ridge`` and ``p_over_T``, and for ``gamma``, ``n`` and ``p`` where those
        are derived.

        Parameters
        ----------
        **coordinates : float, str, sequence or slice
            For each axis or coordinate: one value, which drops an axis, or several, or a range.

        Returns
        -------
        xarray.Dataset
            The selected cells. With several values, a derived coordinate becomes an axis.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 1, n=[50, 100], T=[100, 200, 300])
        >>> half = sweep.grid.rmt.sel(n_over_T=0.5)
        >>> half.n.values.tolist(), half["T"].values.tolist()
        ([50, 100], [100, 200])
        """
        return selection.exactly(self._ds, coordinates)

    def explore(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Make a page in which a reader slices these results with menus and sliders.

        It is one HTML file, which needs no server, no network and no Python. It shows the means
        over any seeds, and leaves out the predictions for each sample.

        Parameters
        ----------
        path : str or path, optional
            The file to write, which replaces any that is there. Without one, the page shows in a
            notebook.

        Returns
        -------
        pathlib.Path or page
            The file, or else the page for a notebook to show.

        Raises
        ------
        ValueError
            If there are over two million cells, not counting the seeds. Select fewer first.

        Examples
        --------
        >>> import tempfile
        >>> import rmt_dask as rmt
        >>> ds = rmt.KernelSweep(rmt.datasets.digits(), "relu", [0.01, 1], T=[50, 100]).run()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ds.rmt.explore(f"{folder}/page.html").name
        'page.html'
        """
        from .explorer import page  # late, since Bokeh is slow to import

        made = page.of(self._ds)
        if path is None:
            return made
        Path(path).write_text(made.text, "utf-8")
        return Path(path)

    def ensemble(self, k: float | Iterable[float]) -> xr.DataArray:
        """Predict the test MSE of the average of k independent networks: bias + variance/k.

        The bias is the theory's, with its correction, and the variance is the rest of ``test_mse``.
        So one network gives ``test_mse``, and a cell where that is NaN gives NaN. A dataset without
        the variables ``test_bias_correction`` or ``test_mse`` gets the papers' values for those.

        Of a ``PopulationSweep``, the networks share one training set. So ``variance_weights`` and
        ``variance_interaction`` are divided by k, and the rest stays.

        Parameters
        ----------
        k : int or sequence of int
            The number of networks, which may be ``np.inf``. A sequence adds the axis ``k``.

        Returns
        -------
        xarray.DataArray
            The prediction for each cell, named ``test_mse_ensemble``.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 0.01, n=64, T=100, seed=())
        >>> sweep.run(progress=False).rmt.ensemble([1, 10]).squeeze().values.round(2)
        array([0.56, 0.3 ])
        """
        return reductions.ensemble(self._ds, k)
