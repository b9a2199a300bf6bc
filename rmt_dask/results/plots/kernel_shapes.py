"""The shapes of kernels along a line."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from ... import checks
from ...models import kernels
from ...sweeps.axes import AXES, listed
from ...sweeps.parameters import Template
from ...sweeps.studies import study_of
from . import legends
from .curves import KEY, Curves
from .panels import PlotOptions

_REACH = 2.5  # beyond the outermost centres
_POINTS = 401


def _of_a_dataset(ds: xr.Dataset) -> list[Any]:
    study = study_of(ds)
    if study.samples == "none":
        raise ValueError("A population has no kernel to draw. Name some with kernels=.")
    axis = study.axes[0]
    over = [name for name in ds.coords if name in AXES and AXES[str(name)].changes == "function"]
    found = []
    for label in np.ravel(ds[axis].values).tolist():
        template = Template.of("kernel", label, list(map(str, over)))
        for values in itertools.product(*(np.ravel(ds[name]).tolist() for name in template.free)):
            found.append(template.filled(dict(zip(template.free, values, strict=True))))
    return found


def draw(ds: xr.Dataset, centres: Iterable[float], given: Any, options: PlotOptions) -> Any:
    chosen = [
        kernels.kernel(one)
        for one in (_of_a_dataset(ds) if given is None else np.ravel(np.array(given, object)))
    ]
    if any(kernel is kernels.PRECOMPUTED for kernel in chosen):
        raise ValueError("A precomputed kernel has no shape to draw. Name others with kernels=.")
    points = np.array([checks.real("centres", c) for c in listed("centres", centres)])
    xs = np.linspace(points.min() - _REACH, points.max() + _REACH, _POINTS)
    values = np.array([kernel.matrix(xs[:, None], points[:, None]) for kernel in chosen])
    values /= np.abs(values).max(axis=(1, 2), keepdims=True).clip(1e-300)
    table = xr.Dataset(
        {f"centre {i}": (("kernel", "x"), values[:, :, i]) for i in range(len(points))},
        {"kernel": [kernel.label for kernel in chosen], "x": ("x", xs, {"long_name": "input $x$"})},
    )
    curves = Curves(table, "x", options)
    for curve in curves:
        for name in table:
            curves.line(curve, str(name))
    curves.name_the_curves()
    for ax in curves.panels.axes:
        for centre in points:
            ax.axvline(centre, color=KEY, ls=":", lw=0.8, label="centre $c$", gid=legends.BACKDROP)
    return curves.finish("kernel $k(x, c)$, scaled to 1")
