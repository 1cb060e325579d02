"""Finding the cuts between shots, with FFmpeg's filter `scdet`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import av
import cv2
import numpy as np

from .display import FilterChain, layout_of

_COMPARED_SIZE = 64, 36
# In percent of the range of levels. FFmpeg's own 10 misses cuts between people in one studio.
_SUDDEN_CHANGE = 5


def marking_cuts(pictures: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each BGR picture, and whether a shot begins with it."""
    layout = layout_of(av.VideoFrame(*_COMPARED_SIZE, "bgr24"))
    only_cuts = FilterChain(layout, ("scdet", f"threshold={_SUDDEN_CHANGE}:sc_pass=1"))
    previous, is_cut = None, False
    for number, picture in enumerate(pictures):
        follows_cut, is_cut = is_cut and number > 1, previous is None
        if picture is not previous:  # after a repeat or a cut, steady motion would look sudden
            small: Any = cv2.resize(picture, _COMPARED_SIZE)
            frame = av.VideoFrame.from_ndarray(small, "bgr24")
            frame.pts = number
            is_cut |= bool(only_cuts(frame)) and not follows_cut
        previous = picture
        yield picture, is_cut
