"""Tracks, histograms and curves as PNG files. Importing this needs the `show` extra.

Figures are laid out by hand, in inches from the top, so that every item's axis lies alike.
"""

from __future__ import annotations

import io
import itertools
import logging
import re
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .tracks import Example, Film, Heatmap, Labels, Lengths, Track, Wave

logger = logging.getLogger(__name__)

Curve = Sequence[tuple[float, float]]
Scales = Mapping[str, tuple[float, float]]

_DPI = 100
_WIDTH, _LEFT, _RIGHT = 11.0, 1.3, 0.7
_TRACK_WIDTH = _WIDTH - _LEFT - _RIGHT
_HEIGHTS = {Film: 0.6, Heatmap: 0.85, Labels: 0.22, Wave: 0.55}
_LINE, _GAP, _AXIS = 0.19, 0.05, 0.5
_LINE_LETTERS, _MOST_LINES = 112, 3
_LETTER_WIDTH = 0.065  # of a digit in a label's box
_LINE_COLOUR = "#27548a"
_MARK_STYLES: Any = (("#00d0ff", "solid"), ("#5cff5c", "dashed"), ("#c0c0c0", "dotted"))
_STYLE = {
    "font.size": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.linewidth": 0.6,
    "hatch.linewidth": 0.6,
    "text.parse_math": False,  # a $ in an id is a $
}


def plot_batch(heading: Sequence[str], examples: Sequence[tuple[str, Example]]) -> bytes:
    """Plot all items in one picture, each under its id and its facts."""
    scales = _scales([example for _, example in examples])
    captions = [
        _wrapped([name, *(f"{key}: {text}" for key, text in example.facts.items())])
        for name, example in examples
    ]
    heading = _wrapped(heading)
    lines = len(heading) + 1 + sum(map(len, captions))
    height = _LINE * lines + sum(_height(example) for _, example in examples) + 2 * _GAP
    with _canvas(_WIDTH, height) as (figure, png):
        top = _write(figure, heading, 2 * _GAP) + _LINE
        for caption, (_, example) in zip(captions, examples):
            top = _write(figure, caption, top)
            _plot_example(figure, example, top, scales)
            top += _height(example)
    return png.getvalue()


def plot_items(examples: Sequence[Example]) -> Iterator[bytes]:
    """Yield one picture for each item, of its tracks alone."""
    scales = _scales(examples)
    for example in examples:
        with _canvas(_WIDTH, _LINE + _height(example)) as (figure, png):
            _plot_example(figure, example, _LINE, scales)
        yield png.getvalue()


def plot_histogram(lengths: Lengths) -> bytes:
    with _canvas(_WIDTH / 2, 2.2) as (figure, png):
        axes = _chart(figure, f"length ({lengths.unit})", "items")
        distinct = np.unique(lengths.values)
        # Lengths come in whole frames. Bins of unequal numbers of frames would show false peaks.
        step = float(np.diff(distinct).min()) if len(distinct) > 1 else max(distinct[0] / 50, 1e-3)
        width = step * max(1, np.ceil(np.ptp(distinct) / step / 40))
        edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
        axes.hist(
            lengths.values, edges.tolist(), color=_LINE_COLOUR, edgecolor="white", linewidth=0.4
        )
        axes.set_xlim(left=0)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return png.getvalue()


def plot_curve(name: str, curve: Curve) -> bytes:
    """Plot pairs of an update and a value."""
    with _canvas(_WIDTH / 2, 2.2) as (figure, png):
        axes = _chart(figure, "update", name)
        axes.plot(*zip(*curve), color=_LINE_COLOUR, marker="o", markersize=3)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return png.getvalue()


def printable(text: str) -> str:
    """Write control characters, and the stray bytes of a file name, as escapes."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def _canvas(width: float, height: float) -> Iterator[tuple[Figure, io.BytesIO]]:
    """Yield a figure in our style, whatever the user's matplotlibrc says, and then save it."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, png = Figure((width, height), _DPI), io.BytesIO()
        yield figure, png
        with warnings.catch_warnings(record=True) as caught:  # one for each letter otherwise
            warnings.simplefilter("always")
            figure.savefig(png, format="png", metadata={"Software": None})
    if any("Glyph" in str(warning.message) for warning in caught):
        logger.warning("the picture's font lacks some letters; an .html page shows ids and text")


def _wrapped(texts: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_LINE_LETTERS, max_lines=_MOST_LINES, placeholder=" ...")
    return [line for text in texts for line in wrapper.wrap(printable(text))]


def _write(figure: Figure, lines: Sequence[str], top: float) -> float:
    """Write the lines, the first in bold, and return where they end."""
    for number, line in enumerate(lines):
        top += _LINE
        baseline = figure.get_figheight() - top + _GAP
        weight = "normal" if number else "bold"
        figure.text(_LEFT, baseline, line, weight=weight, transform=figure.dpi_scale_trans)
    return top


def _axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    across, down = figure.get_size_inches()
    return figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )


def _chart(figure: Figure, across: str, up: str) -> Axes:
    axes = _axes(figure, 0.6, 0.3, figure.get_figwidth() - 0.9, figure.get_figheight() - 0.8)
    axes.set_xlabel(across)
    axes.set_title(up, loc="left", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _height(example: Example) -> float:
    return sum(_HEIGHTS[type(track)] + _GAP for track in example.tracks) + _AXIS


def _scales(examples: Sequence[Example]) -> Scales:
    """Return the range of each kind of track over the batch. A heatmap's leaves outliers out."""
    seen: dict[str, list[float]] = {}
    for track in (track for example in examples for track in example.tracks):
        if isinstance(track, (Heatmap, Wave)):
            values = np.ma.masked_invalid(np.ma.asarray(track.values)[: track.length]).compressed()
            share = 0.005 if isinstance(track, Heatmap) else 0
            ends = np.quantile(values, [share, 1 - share]).tolist() if values.size else []
            seen.setdefault(_scale_name(track), []).extend(ends)
    ranges = {name: (min(ends, default=0), max(ends, default=0)) for name, ends in seen.items()}
    return {name: (a, b) if a < b else (a - 1, b + 1) for name, (a, b) in ranges.items()}


def _scale_name(track: Track) -> str:
    return (track.scale if isinstance(track, Heatmap) else None) or track.name


def _plot_example(figure: Figure, example: Example, top: float, scales: Scales) -> None:
    span = max((track.duration for track in example.tracks), default=0) or 1
    for track in example.tracks:
        height = _HEIGHTS[type(track)]
        axes = _axes(figure, _LEFT, top + _GAP, _TRACK_WIDTH, height)
        if isinstance(track, Heatmap):
            bar = _axes(figure, _WIDTH - _RIGHT + _GAP, top + _GAP, 0.08, height)
            _plot_heatmap(axes, bar, track, scales[_scale_name(track)])
        elif isinstance(track, Film):
            _plot_film(axes, track, span * height / _TRACK_WIDTH)
        elif isinstance(track, Labels):
            _plot_labels(axes, track, span * _LETTER_WIDTH / _TRACK_WIDTH)
        else:
            _plot_wave(axes, track, scales[track.name])
        if track.length is not None and track.length < len(track.values):
            _mark_padding(axes, track.length / track.rate, track.duration, span)
        name = "\n".join(textwrap.wrap(printable(track.name), 16))
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
        axes.set_xlim(0, span)
        if track is example.tracks[-1]:
            axes.xaxis.set_major_locator(MaxNLocator(14, steps=[1, 2, 5, 10]))
            axes.set_xlabel(example.axis, labelpad=1, fontsize=8)
        else:
            axes.set_xticks([])
        top += height + _GAP


def _plot_heatmap(axes: Axes, bar: Axes, track: Heatmap, scale: tuple[float, float]) -> None:
    values = np.ma.asarray(track.values).T
    # Nearest keeps single steps sharp, but would skip some where there are more than pixels.
    fits = values.shape[1] <= _TRACK_WIDTH * _DPI
    image = axes.imshow(
        values,
        "magma",
        vmin=scale[0],
        vmax=scale[1],
        aspect="auto",
        origin="lower",
        extent=(0, track.duration, 0, 1),
        interpolation="nearest" if fits else "antialiased",
    )
    axes.set_yticks([])
    bar.figure.colorbar(image, bar, ticks=MaxNLocator(3, prune="both"))
    for (name, times), (colour, dashes) in zip(track.marks.items(), itertools.cycle(_MARK_STYLES)):
        axes.vlines(times, 0, 1, colour, dashes, label=name, linewidth=1.6)
    if track.marks:
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        axes.legend(ncols=len(track.marks), frameon=False, fontsize=8, borderpad=0.2, **place)


def _plot_film(axes: Axes, track: Film, square: float) -> None:
    """Draw the frames that fit, each over its moment. A square one spans `square` seconds."""
    frames = np.asarray(track.values)
    width = square * frames.shape[2] / frames.shape[1]
    count = max(1, min(len(frames), int(track.duration / (1.03 * width))))
    for middle in (np.arange(count) + 0.5) * track.duration / count:
        extent = (middle - width / 2, middle + width / 2, 0, 1)
        frame = frames[int(middle * track.rate)]
        axes.imshow(frame, "gray", vmin=0, vmax=1, aspect="auto", extent=extent)
    axes.set_yticks([])
    axes.set_frame_on(False)


def _plot_labels(axes: Axes, track: Labels, letter: float) -> None:
    """Draw a box for each run, with its symbol if that fits. A letter spans `letter` seconds."""
    palette = matplotlib.colormaps["Set3"]
    start, boxes, colours = 0.0, [], []
    for symbol, run in itertools.groupby(map(str, track.values[: track.length])):
        symbol, width = printable(symbol), len(list(run)) / track.rate
        boxes.append((start, width))
        colours.append(palette(zlib.crc32(symbol.encode()) % palette.N))
        if width > letter * (len(symbol) + 0.3):
            axes.text(start + width / 2, 0.45, symbol, ha="center", va="center", fontsize=7)
        start += width
    axes.broken_barh(boxes, (0, 1), facecolors=colours, edgecolor="white", linewidth=0.3)
    axes.set(ylim=(0, 1), yticks=[])


def _plot_wave(axes: Axes, track: Track, scale: tuple[float, float]) -> None:
    times = (np.arange(len(track.values)) + 0.5) / track.rate
    axes.plot(times, np.asarray(track.values), color=_LINE_COLOUR, linewidth=0.6)
    margin = (scale[1] - scale[0]) / 10
    axes.set_ylim(scale[0] - margin, scale[1] + margin)
    axes.yaxis.tick_right()
    axes.yaxis.set_major_locator(MaxNLocator(3, prune="both"))


def _mark_padding(axes: Axes, start: float, stop: float, span: float) -> None:
    """Hatch the padding, so that its values stay visible."""
    axes.axvspan(start, stop, fill=False, hatch="///", edgecolor="0.65", linewidth=0.6, zorder=3)
    if stop - start > span / 14:
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "ha": "center"}
        axes.text((start + stop) / 2, 0.5, "padding", va="center", fontsize=7, bbox=box, **place)
