"""What a reader would see wrong with a figure, found from its pixels and the boxes of its texts."""

import itertools

import numpy as np

COLUMN, PAGE = (3.4, 2.7), (6.8, 2.7)  # inches
COMPUTER_MODERN = {
    "font.family": "cmr10",
    "mathtext.fontset": "cm",
    "axes.formatter.use_mathtext": True,
}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def tick_labels(axis):
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=False)
    shown = (tick for place, tick in ticks if low - 1e-9 * abs(low) <= place <= high * (1 + 1e-9))
    labels = (label for tick in shown for label in (tick.label1, tick.label2))
    return [label for label in labels if label.get_visible() and label.get_text()]


def _is_inside(box, outer):
    return (box.min >= outer.min - 1).all() and (box.max <= outer.max + 1).all()


def _covers_ink(ax):
    """Whether anything but a vertical rule is drawn under the legend."""
    box, figure = ax.get_legend().get_window_extent(), ax.get_figure(root=True)
    rules = [x for x in ax.lines if x.get_transform() != ax.transData]
    hidden = [ax.get_legend(), *rules]
    for artist in hidden:
        artist.set_visible(False)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3]
    for artist in hidden:
        artist.set_visible(True)
    (left, bottom), (right, top) = box.get_points().astype(int)
    return (pixels[bottom:top, left:right] < 250).any()


def faults(figure):
    """Drawing also warns of any glyph that the font lacks."""
    figure.canvas.draw()
    figure.set_layout_engine("none")
    found, texts = [], []
    for ax in (ax for ax in figure.axes if ax.get_visible()):
        texts += [ax.title, ax.xaxis.label, ax.yaxis.label]
        for axis in (ax.xaxis, ax.yaxis):
            texts += (labels := tick_labels(axis))
            if 0 < len(labels) < 3:
                found.append(f"only {len(labels)} ticks for {axis.label.get_text()!r}")
        if ax.get_legend() and not _is_inside(ax.get_legend().get_window_extent(), ax.bbox):
            found.append("the legend leaves its panel")
        elif ax.get_legend() and _covers_ink(ax):
            found.append("the legend covers something")
    boxes = [(x.get_text(), x.get_window_extent()) for x in texts if x.get_text()]
    found += [f"{said!r} is clipped" for said, box in boxes if not _is_inside(box, figure.bbox)]
    for (one, box), (other, rival) in itertools.combinations(boxes, 2):
        if box.padded(-1).overlaps(rival.padded(-1)):
            found.append(f"{one!r} collides with {other!r}")
    return found
