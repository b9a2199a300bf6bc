"""The plots of ``ds.rmt``. They import matplotlib only when they are called."""

from collections.abc import Iterable, Sequence
from typing import Any

import xarray as xr


def _options(ax: Any, keywords: dict[str, Any]) -> Any:
    from .panels import PlotOptions

    return PlotOptions.of(ax=ax, **keywords)


class Plots:
    """Gives ``ds.rmt`` its plotting methods."""

    _ds: xr.Dataset

    def plot_errors(
        self,
        x: str | None = None,
        metric: str | Sequence[str] | None = None,
        ax: Any = None,
        *,
        corrected: bool = False,
        **options: Any,
    ) -> Any:
        """Plot the theory as lines, and the simulation as points with their standard errors.

        Each combination of the other axes has its own colour, and more than seven get a colour
        bar. A kernel sweep's errors are lines. Crosses mark the cells where the theory is in doubt.
        A plot on top of another shares its legend, and its colours for the same names.

        Parameters
        ----------
        x : str, optional
            The axis to plot along. By default the numeric one with the most values.
        metric : str or sequence of str, optional
            Among ``"train_mse"``, ``"test_mse"``, ``"misclassification"``, ``"loo_mse"``,
            ``"squared_norm"``, ``"test_loss"``, and ``"test_NAME"`` for a ``Metric``, or else any
            stored variable. By default the train and test MSE.
        ax : matplotlib.axes.Axes or array of them, optional
            Where to draw: one for each panel. By default in a new figure.
        corrected : bool, default False
            Also draw the theory with its correction for finite size.
        **options
            ``col`` and ``row`` name axes that become panels, and ``col_wrap`` limits those in a
            row. ``legend``, ``colorbar``, ``title`` and ``doubt`` can be False, and ``title`` can
            be a text. ``cmap`` colours the curves by a colour map, and ``label`` goes before their
            names. All others go to matplotlib, such as ``color``, ``linewidth`` or ``marker``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 1, n=[16, 64, 256], T=100)
        >>> sweep.run(progress=False).rmt.plot_errors().get_xlabel()
        'width $n$'
        >>> plt.close()
        """
        from ...sweeps.studies import studies_of
        from . import errors

        if any(study.plot == "band" for study in studies_of(self._ds)):
            if corrected or metric not in (None, "test_mse", "test_mse_forecast"):
                raise ValueError(
                    "Only a forecast's test MSE is drawn. Leave out the other options."
                )
            return errors.forecast(self._ds.compute(), x, _options(ax, options))
        return errors.draw(self._ds, x, metric, corrected, _options(ax, options))

    def plot_learning_curve(self, ax: Any = None, **options: Any) -> Any:
        """Plot the test MSE against the number of training samples, with a forecast's band.

        It takes the results of any sweep that has a test MSE.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.
        """
        from . import errors

        return errors.learning_curve(self._ds, _options(ax, options))

    def plot_decomposition(self, x: str | None = None, ax: Any = None, **options: Any) -> Any:
        """Stack the noise, the bias and the three variances that make up the test MSE.

        It takes the results of a ``PopulationSweep``, with one value on each other axis.

        Parameters
        ----------
        x : str, optional
            The axis to plot along. By default the numeric one with the most values.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.
        """
        from . import errors

        return errors.decomposition(self._ds, x, _options(ax, options))

    def plot_bias_variance(self, x: str | None = None, ax: Any = None, **options: Any) -> Any:
        """Plot the predicted test MSE and its two terms, the bias and the variance over W.

        These are for fixed data. So ``test_bias_theory`` includes the noise and the sampling
        variance, which ``plot_decomposition`` shows apart. The dataset must have it and
        ``test_variance_theory``.

        Parameters
        ----------
        x : str, optional
            The axis to plot along. By default the numeric one with the most values.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.
        """
        from . import errors

        return errors.bias_variance(self._ds, x, _options(ax, options))

    def plot_spectrum(self, ax: Any = None, **options: Any) -> Any:
        """Plot the predicted density of the eigenvalues over the simulated histogram.

        It takes the results of a ``SpectrumSweep``. An evenly spaced ``eigenvalue`` gives a linear
        axis, and any other the density for each decade. A bin is some steps of that grid. The
        legend gives the predicted share of eigenvalues at zero, if there are any.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.
        """
        from . import spectrum

        return spectrum.draw(self._ds, _options(ax, options))

    def plot_kernels(
        self,
        centres: Iterable[float] = (-1, 0.5),
        kernels: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Plot k(x, centre) for x along a line, with each kernel divided by its largest size.

        Parameters
        ----------
        centres : sequence of float, default (-1, 0.5)
            The points on the line at which the second argument is held.
        kernels : str, Kernel, Activation or sequence, optional
            The kernels to draw. By default this dataset's labels, which must then be built in.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.
        """
        from . import kernel_shapes

        return kernel_shapes.draw(self._ds, centres, kernels, _options(ax, options))

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        variable: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Plot one variable over two axes, with the line n = T.

        Seeds are averaged over, and every other axis must have one value or become panels. A test
        error gets its least value and its best ridges marked, and colours that resolve its valley.
        Cells are hatched where the theory is in doubt, unless seeds have taken its place.

        Parameters
        ----------
        x, y : str, optional
            The horizontal and the vertical axis, or derived coordinates such as ``n_over_T``. By
            default those with several values: numbers before labels, and then the longer first.
        variable : str, optional
            Any variable of the dataset or of its ``summary``. By default the one that ``best``
            minimises. ``test_mse_corrected`` is the corrected theory.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.
        **options
            As in ``plot_errors``. The rest go to ``pcolormesh``, such as ``vmax`` or ``norm``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, or an array of them for panels.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", [0.1, 1], [64, 256], T=100, seed=())
        >>> sweep.run(progress=False).rmt.plot_heatmap(x="gamma").get_ylabel()
        'width $n$'
        >>> plt.close()
        """
        from . import heatmap

        return heatmap.draw(self._ds, x, y, variable, _options(ax, options))
