"""The page as one piece of HTML, with Bokeh, our scripts and the data inside it."""

import base64
import html
import json
from dataclasses import dataclass, field
from importlib import resources
from string import Template

import xarray as xr
from bokeh.embed import json_item
from bokeh.resources import Resources

from . import contents, figures

_NOTEBOOK_HEIGHT = 760  # pixels


@dataclass(frozen=True)
class Page:
    """This is a page that has not been saved. A notebook shows it in a frame of its own."""

    text: str = field(repr=False)

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.text)}" title="Explorer of results" '
            f'sandbox="allow-scripts allow-downloads" width="100%" height="{_NOTEBOOK_HEIGHT}" '
            'style="border: none"></iframe>'
        )

    def __repr__(self) -> str:
        return "<A page for a notebook. Elsewhere, write it with ds.rmt.explore('page.html').>"


def _own_file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _modules() -> dict[str, str]:
    """Give each script a URL that holds its text, so that they can import each other by name."""
    return {
        file.name.removesuffix(".js"): "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes()).decode()
        for file in sorted(resources.files(__package__).joinpath("scripts").iterdir(), key=str)
    }


def of(ds: xr.Dataset, code: str = "ds") -> Page:
    """Make the page of some results. ``code`` gives those from the user's ``ds``."""
    shown = contents.of(ds) | {"code": code}
    plots = figures.heat_map(), figures.curves("along-x"), figures.curves("along-y")
    data = shown | {
        "figures": [json_item(plot, plot.name) for plot in plots],
        "palettes": figures.PALETTES,
    }
    return Page(
        Template(_own_file("page.html")).substitute(
            title=html.escape(shown["title"]),
            style=_own_file("explorer.css"),
            bokeh=Resources(mode="inline", components=["bokeh"], log_level="warn").render_js(),
            # No label can then end the element that holds this.
            data=json.dumps(data, allow_nan=False).replace("<", "\\u003c"),
            modules=json.dumps({"imports": _modules()}),
        )
    )
