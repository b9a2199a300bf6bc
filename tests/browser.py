"""Drive the explorer in headless Chromium, which may reach nothing but the page's file."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

QUIET = "background-networking", "component-update", "sync", "quic"
DRAWN = "document.body.ariaBusy === 'false'"
PART = "name => Bokeh.documents.map(doc => doc.get_model_by_name(name)).find(Boolean)"


@contextmanager
def chromium():
    program = os.environ.get("RMT_DASK_CHROMIUM") or shutil.which("chromium")
    if not program:
        leave = pytest.fail if os.environ.get("RMT_DASK_REQUIRE_DATA") else pytest.skip
        leave("This test needs chromium on the PATH, or its path in $RMT_DASK_CHROMIUM.")
    flags = ["--no-first-run", *(f"--disable-{service}" for service in QUIET)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


class Explorer:
    """This is an open page, as a reader handles it and sees it."""

    def __init__(self, window, page):
        self.window, self.page = window, page

    def wait(self):
        self.page.wait_for_function(DRAWN)

    def text(self, name):
        return self.page.locator(f"#{name}").inner_text()

    def options(self, name):
        return self.page.locator(f"#{name} option").all_text_contents()

    def choose(self, name, **option):
        self.page.locator(f"#{name}").select_option(**option)
        self.wait()

    def press(self, name, key):
        self.page.locator(f"#{name}").press(key)
        self.wait()

    def value(self, name):
        return self.page.locator(f"#{name}").input_value()

    def drawn(self, name, column):
        """Return a column of what Bokeh draws under this name."""
        plain = "x => typeof x === 'number' ? x : Array.from(x)"
        found = f"([name, column]) => Array.from(({PART})(name).data[column], {plain})"
        return np.array(self.page.evaluate(found, [name, column]), dtype=float)

    def colour_range(self):
        return self.page.evaluate(f"(m => [m.low, m.high])(({PART})('bar').color_mapper)")

    def heights(self, figure):
        return self.page.evaluate(f"(y => [y.start, y.end])(({PART})('{figure}').y_range)")

    def overlaps(self):
        """List the pairs of controls, figures and texts that cover each other."""
        return self.page.evaluate(
            """() => {
                const parts = "h1, p, label, figcaption, .plot, li, code, button";
                const all = [...document.querySelectorAll(parts)];
                const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
                return all.flatMap((a, i) => all.slice(0, i)
                    .filter(b => meet(a.getBoundingClientRect(), b.getBoundingClientRect()))
                    .map(b => [a.outerHTML, b.outerHTML]));
            }"""
        )

    def ticks(self, figure):
        return self.page.evaluate(f"({PART})('{figure}').below[0].formatter.args.labels")

    def point_at(self, column, row):
        """Move the mouse to the middle of a cell, by the frame's place on the screen."""
        self.page.locator("#map").scroll_into_view_if_needed()
        x, y = self.page.evaluate(
            f"""([column, row]) => {{
                const view = Bokeh.index.get_one(({PART})('map')), frame = view.frame.bbox;
                const corner = view.el.getBoundingClientRect();
                const {{ dw: [columns], dh: [rows] }} = ({PART})('map cells').data;
                return [corner.left + frame.left + frame.width * (column + 0.5) / columns,
                        corner.top + frame.bottom - frame.height * (row + 0.5) / rows];
            }}""",
            [column, row],
        )
        self.window.mouse.move(x, y)

    def click(self, column, row):
        self.point_at(column, row)
        self.window.mouse.down()
        self.window.mouse.up()
        self.wait()

    def download(self):
        with self.window.expect_download() as started:
            self.page.locator("#download").press("Enter")
        return started.value.path()


@contextmanager
def opened(browser, path, width=1280, height=720, is_framed=False):
    """Open a file without a network. Any other request fails, as does a warning or an error."""
    context = browser.new_context(offline=True, viewport={"width": width, "height": height})
    page, faults = context.new_page(), []
    page.on("console", lambda said: said.type in ("log", "info") or faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
    try:
        page.goto(path.as_uri())
        explorer = Explorer(page, page.frames[-1] if is_framed else page)
        explorer.wait()
        yield explorer
    finally:
        context.close()
        assert not faults, faults
