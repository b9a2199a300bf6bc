"""The explorer of a million cells, beside a page with one empty Bokeh figure."""

import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from bokeh.embed import file_html
from bokeh.plotting import figure
from bokeh.resources import INLINE
from harness import report, timed

import rmt_dask as rmt

sys.path.append(str(Path(__file__).parents[1]))
from browser import DRAWN, chromium, opened

# A frame is painted between the two callbacks.
PAINTED = "await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
SLIDE = f"""async id => {{
    const slider = document.getElementById(id), seconds = [];
    for (let step = 1; step <= 15; step++) {{
        const start = performance.now();
        slider.value = step % (Number(slider.max) + 1);
        slider.dispatchEvent(new Event("input"));
        while (document.body.ariaBusy !== "false") await new Promise(done => setTimeout(done));
        {PAINTED};
        seconds.push((performance.now() - start) / 1000);
    }}
    return seconds;
}}"""


def opening(browser, path, is_drawn):
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 720})
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_function(is_drawn)
    page.evaluate(f"async () => {{ {PAINTED} }}")
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def million(folder):
    gammas, widths = np.geomspace(1e-5, 100, 250), np.arange(8, 2008, 8)
    sigmas, sizes = ["relu", "erf", "abs", "sign"], [50, 100, 150, 200]
    sweep = rmt.Sweep(
        rmt.datasets.digits(classes=(3, 8), test_size=100), sigmas, gammas, widths, T=sizes, seed=()
    )
    sweep.run(folder / "million.zarr", progress=False)
    return xr.open_zarr(folder / "million.zarr")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        ds, empty = million(Path(name)), Path(name, "empty.html")
        seconds, path = timed(lambda: ds.rmt.explore(Path(name, "page.html")))
        report(f"Seconds to write a page of {ds.test_mse.size:,} cells", seconds)
        report("Its megabytes", path.stat().st_size / 1e6, most=15)
        empty.write_text(file_html(figure(), INLINE), "utf-8")
        pages = [(path, DRAWN), (empty, "Bokeh.documents[0]?.is_idle")]
        rounds = [[opening(browser, *page) for page in pages] for _ in range(5)]
        ours, theirs = np.median(rounds, axis=0)
        report("Seconds to open it", ours, most=3)
        report("  and to open an empty Bokeh page", theirs)
        with opened(browser, path) as page:
            for axis, moves in {"T": "the whole map", "n": "the curves"}.items():
                seconds = statistics.median(page.page.evaluate(SLIDE, f"axis-{axis}"))
                report(f"Milliseconds for a slider that redraws {moves}", 1000 * seconds, most=100)
