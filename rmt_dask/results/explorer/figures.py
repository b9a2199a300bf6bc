"""The page's Bokeh figures, without their data. scripts/figures.js finds each part by its name."""

from typing import Any

from bokeh import models, palettes
from bokeh.models.annotations.legends import ColorBar
from bokeh.plotting import figure

# The colours of Okabe and Ito, which readers with any colour vision tell apart. explorer.css
# repeats those that its legend shows.
_BLUE, _VERMILION, _DARK, _MISSING = "#0072B2", "#D55E00", "#222222", "#E4E4E4"
_LINES = {"solid": _BLUE, "dashed": _DARK, "dotted": _BLUE}
PALETTES = {
    "errors": palettes.Viridis256[::-1],  # so that the least error is the brightest
    "plain": palettes.Viridis256,
    "signed": palettes.interp_palette(palettes.RdBu11, 256),
}


def _source(name: str, *columns: str) -> Any:
    return models.ColumnDataSource({column: [] for column in columns}, name=name)


def _own_ticks() -> dict[str, Any]:
    """Let the script choose ticks. Unlike Bokeh's overrides, this never takes a label for TeX."""
    code = "return labels[places.indexOf(tick)] ?? ''"
    formatter = models.CustomJSTickFormatter(args={"labels": [], "places": []}, code=code)
    return {"ticker": models.FixedTicker(ticks=[]), "formatter": formatter}


def _empty(name: str) -> Any:
    ranges: dict[str, Any] = {"x_range": models.Range1d(), "y_range": models.Range1d()}
    plot: Any = figure(name=name, tools="", toolbar_location=None, **ranges)
    plot.update(
        sizing_mode="stretch_both", min_border_right=24, min_border_top=10, context_menu=None
    )
    plot.grid.visible = False
    for axis in plot.axis:
        axis.update(**_own_ticks(), axis_label_text_font_style="normal", axis_label=" ")
    return plot


def _star(plot: Any) -> None:
    best = _source(f"{plot.name} best", "x", "y")
    plot.scatter(source=best, marker="star", size=17, color=_VERMILION, line_color="white")


def heat_map() -> Any:
    """Return the map, on which each cell is a unit square around its two indices."""
    plot = _empty("map")
    colours = models.LinearColorMapper(palette=PALETTES["errors"], nan_color=_MISSING)
    cells = _source("map cells", "image", "dw", "dh")
    plot.image("image", x=-0.5, y=-0.5, dw="dw", dh="dh", source=cells, color_mapper=colours)
    bar = ColorBar(color_mapper=colours, name="bar", width=14, padding=8, **_own_ticks())
    plot.add_layout(bar, "right")
    edges = {edge: edge for edge in ("left", "right", "bottom", "top")}
    hatched = {"line_color": None, "hatch_scale": 9, **edges}
    doubt, failed = (_source(f"map {name}", *edges) for name in ("doubt", "failed"))
    plot.quad(source=doubt, fill_color="white", fill_alpha=0.25, hatch_pattern="/", **hatched)
    plot.quad(source=failed, fill_color=_DARK, hatch_pattern="x", hatch_color="white", **hatched)
    guides = _source("map guides", "xs", "ys")
    plot.multi_line("xs", "ys", source=guides, line_color="white", line_width=2.5)
    plot.multi_line("xs", "ys", source=guides, line_color=_DARK, line_width=1)
    _star(plot)
    return plot


def curves(name: str) -> Any:
    """Return a figure for the curves along one axis of the map."""
    plot = _empty(name)
    guide = _source(f"{name} guides", "xs", "ys")
    plot.multi_line("xs", "ys", source=guide, line_color="#999999")
    for look, colour in _LINES.items():
        lines = _source(f"{name} {look}", "xs", "ys")
        plot.multi_line("xs", "ys", source=lines, line_color=colour, line_dash=look, line_width=2)
        lone = _source(f"{name} lone {look}", "x", "y")
        plot.scatter(source=lone, marker="dash", size=16, line_width=3, color=colour)
    bars = _source(f"{name} bars", "xs", "ys")
    plot.multi_line("xs", "ys", source=bars, line_color=_VERMILION, line_width=1.5)
    points = _source(f"{name} points", "x", "y")
    plot.scatter(source=points, size=6, fill_color="white", line_color=_VERMILION, line_width=1.5)
    plot.scatter(source=_source(f"{name} dots", "x", "y"), size=5, color=_BLUE)
    doubt = _source(f"{name} doubt", "x", "y")
    plot.scatter(source=doubt, marker="x", size=13, line_width=1.5, color=_DARK)
    _star(plot)
    return plot
