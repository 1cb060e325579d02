"""What a player does to a decoded frame: deinterlacing, tone mapping and square pixels."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

import av

from ...problems import DataError
from .. import limits
from .container import ENCODE_AGAIN
from .decoder import Decoder

_HDR_TRANSFERS = (16, 18)  # FFmpeg's numbers for PQ and HLG


class FilterChain:
    """Runs frames of one layout through FFmpeg's filters, each given as (name, options)."""

    def __init__(self, layout: str, *filters: tuple[str, str]) -> None:
        self._graph: Any = av.filter.Graph()
        if hasattr(self._graph, "threads"):
            self._graph.threads = 1  # workers fill the cores
        nodes = [("buffer", f"{layout}:time_base=1/25"), *filters, ("buffersink", None)]
        self._graph.link_nodes(*(self._graph.add(*node) for node in nodes)).configure()

    def __call__(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """Take a frame, or None at the end, and return the frames that are ready."""
        self._graph.push(frame)
        ready = []
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                ready.append(self._graph.pull())
        return ready


def shown_width(decoder: Decoder) -> int:
    """Return the width at which the frames' pixels are square."""
    track = decoder.track
    ratio = track.sample_aspect_ratio or track.codec_context.sample_aspect_ratio or Fraction(1)
    width = round(decoder.width * ratio)
    if not 0 < width * decoder.height <= limits.MAX_FRAME_PIXELS:
        raise DataError(f"its pixels have the shape {ratio}, which is absurd", fix=ENCODE_AGAIN)
    return width


def shown_frames(decoder: Decoder) -> Iterator[av.VideoFrame]:
    """Yield one progressive frame in standard range for each frame, with the same times."""
    is_hdr = decoder.track.codec_context.color_trc in _HDR_TRANSFERS
    if is_hdr and av.library_versions["libswscale"] < (9,):
        raise DataError("is HDR video, which needs FFmpeg 8", fix="Install av 16 or newer.")
    for (layout, is_interlaced), run in itertools.groupby(
        decoder, lambda frame: (layout_of(frame), frame.interlaced_frame)
    ):
        frames = _deinterlaced(run, layout) if is_interlaced else run  # noqa: B031
        yield from (_tone_mapped(frame, layout) for frame in frames) if is_hdr else frames


def layout_of(frame: av.VideoFrame) -> str:
    """Return a frame's size, pixel format and colour space, as FFmpeg's filters are told them."""
    colours = f"pix_fmt={frame.format.name}:colorspace={frame.colorspace}:range={frame.color_range}"
    return f"video_size={frame.width}x{frame.height}:{colours}"


def _deinterlaced(frames: Iterable[Any], layout: str) -> Iterator[av.VideoFrame]:
    chain, times = FilterChain(layout, ("bwdif", "mode=send_frame")), deque[tuple[int, int]]()
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            times.append((frame.pts, frame.duration))
        for result in chain(frame):
            result.pts, result.duration = times.popleft()
            yield result


def _tone_mapped(frame: av.VideoFrame, layout: str) -> av.VideoFrame:
    (result,) = _tone_mapper(layout, threading.get_ident())(frame)
    return result


@lru_cache(2)
def _tone_mapper(layout: str, thread: int) -> FilterChain:
    """Return a chain that serves many videos, since FFmpeg takes seconds to make its tables."""
    colours = "out_transfer=bt709:out_primaries=bt709:threads=1"
    return FilterChain(layout, ("scale", colours), ("format", "bgr24"))
