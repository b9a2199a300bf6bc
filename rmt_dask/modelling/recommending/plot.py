"""The criterion of a recommendation against width and ridge."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import Normalize

from ...results.plots import text
from ...results.plots.mesh import Mesh, colour_bar, colour_map, with_norm
from ...results.plots.panels import Panels, PlotOptions

_SHOWN = 2  # times the least error, above which all cells have one colour


def draw(record: Mapping[str, Any], quantity: str = "predicted test MSE", **keywords: Any) -> Any:
    """Draw the result of ``Recommendation.to_dict(surface=True)``, which a store also holds."""
    surface, options = record["surface"], PlotOptions.of(**keywords)
    errors = np.array(surface["error"], float)
    label = record["sigma"] + (", on quantiles" if record["transform"] == "quantile" else "")
    coords = {"gamma": surface["gamma"], "n": surface["n"], "sigma": label}
    table = xr.Dataset({"error": (("gamma", "n"), errors)}, coords)
    panels, least = Panels(table, options), np.nanmin(errors)
    [ax], usual = panels.axes, Normalize(least, min(np.nanmax(errors), _SHOWN * least))
    mesh, cmap = Mesh(ax, table.error, "n", "gamma", whole=table), colour_map(options.cmap)
    painted = mesh.paint(errors, cmap=cmap, **with_norm(options.style, usual, errors))
    mesh.frame([mesh])
    pick = text.of_a_point(table.sel(n=record["n"], gamma=record["gamma"]), ["n", "gamma"])
    place = surface["gamma"].index(record["gamma"]), surface["n"].index(record["n"])
    mesh.star(*place, f"pick: {', '.join(pick)}")
    if np.isnan(errors).any():
        ax.plot([], [], "s", color=cmap.get_bad(), label="passed over")
    if options.colorbar:
        colour_bar(painted, [ax], quantity, errors)
    return panels.finish()
