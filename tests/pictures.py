"""Comparing a figure with the picture of it that the manual shows."""

import io

import matplotlib
import numpy as np
from PIL import Image
from scipy import ndimage

SHADE = 32  # of 255, by which two colours must differ. The grey of a reference is 51 from white.
STRAY_PIXELS = 10


def _changed(one, other, reach):
    """Mark the pixels of either picture whose colour the other has nowhere within ``reach``."""
    window = (2 * reach + 1, 2 * reach + 1, 1)
    # The blur evens out how a thin line falls between two rows of pixels.
    one, other = (ndimage.gaussian_filter(np.asarray(x, float), (1, 1, 0)) for x in (one, other))
    changed = np.zeros(one.shape, bool)
    for first, second in ((one, other), (other, one)):
        changed |= first < ndimage.minimum_filter(second, window) - SHADE
        changed |= first > ndimage.maximum_filter(second, window) + SHADE
    return changed.any(axis=2)


def _frame(picture):
    """Find the box around all the axes, by their long black edges."""
    is_black = np.asarray(picture).max(axis=2) < 60
    rows, columns = (np.flatnonzero(is_black.mean(axis=axis) > 0.4) for axis in (1, 0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _changed_within_the_axes(figure, new, shown):
    """Leave out the labels and the legends, and stretch the old axes onto the new."""
    left, top, right, bottom = frame = _frame(new)
    stretched = shown.crop(_frame(shown)).resize((right - left, bottom - top))
    changed = np.zeros((new.height, new.width), bool)
    changed[top:bottom, left:right] = _changed(new.crop(frame), stretched, reach=4)
    for legend in filter(None, (ax.get_legend() for ax in figure.axes)):
        x0, y0, x1, y1 = legend.get_window_extent().padded(20).extents.clip(0).astype(int)
        changed[::-1][y0:y1, x0:x1] = False  # matplotlib counts rows from the bottom
    return changed


def shows(path, figure):
    """Tell whether the picture at ``path`` shows this figure.

    Matplotlib brings its own fonts, so the release that drew the picture draws it again to within
    a pixel on any machine. Another release may set its letters otherwise, which moves everything,
    so then only what is inside the axes is compared.
    """
    file = io.BytesIO()
    figure.savefig(file, format="png")
    new, shown = Image.open(file).convert("RGB"), Image.open(path).convert("RGB")
    if new.size != shown.size:
        return False
    if f"version{matplotlib.__version__}," in shown.info["Software"]:
        return _changed(new, shown, reach=1).sum() <= STRAY_PIXELS
    return _changed_within_the_axes(figure, new, shown).sum() <= STRAY_PIXELS
