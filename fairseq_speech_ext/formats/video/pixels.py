"""A decoded frame's colours and grey levels, bit for bit as OpenCV gives them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter

from ...kernels import compiled
from ..ffmpeg import PYAV_VERSION

# As OpenCV converts, so that grey levels are the original's. Threads cost more than they give.
_TO_BGR: dict[str, Any] = {"format": "bgr24", "interpolation": int(Interpolation.BICUBIC)}
_TO_BGR.update({"threads": 1} if PYAV_VERSION >= 17 else {})
_TRIED_PIXELS = 1 << 16
_UNTAGGED_MATRIX, _LIMITED_RANGE, _FULL_RANGE = 2, 1, 2  # FFmpeg's numbers


class Converter:
    """Turns frames of any size and format into pictures of one size."""

    def __init__(self, height: int, width: int) -> None:
        self._size, self._reformat = (height, width), VideoReformatter().reformat

    def bgr(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the frame as uint8 [H, W, 3]."""
        options = _TO_BGR if PYAV_VERSION >= 17 else _TO_BGR | _ranges(frame)
        plane: Any = VideoPlane(self._reformat(frame, *self._size[::-1], **options), 0)
        return np.ndarray((*self._size, 3), "u1", plane, 0, (plane.line_size, 3, 1))

    def grey_into(self, out: np.ndarray, frame: av.VideoFrame) -> None:
        """Write the frame's grey levels into uint8 [H, W]."""
        size, name = (frame.height, frame.width), frame.format.name
        is_plain = compiled and size == self._size and not frame.interlaced_frame
        is_known = is_plain and _kernel_agrees(size, name, frame.colorspace, frame.color_range)
        if not (is_known and _by_kernel(out, frame, name)):
            cv2.cvtColor(self.bgr(frame), cv2.COLOR_BGR2GRAY, out)


def _ranges(frame: av.VideoFrame) -> dict[str, int]:
    """Return the options with which PyAV before 17 follows a frame's matrix and range.

    It does so only if the two ranges differ. That of the result is not used: BGR has just one.
    """
    name = frame.format.name
    is_full = frame.color_range == _FULL_RANGE or name.startswith("yuvj")
    if not name.startswith("yuv") or (frame.colorspace == _UNTAGGED_MATRIX and not is_full):
        return {}
    own, other = (_FULL_RANGE, _LIMITED_RANGE) if is_full else (_LIMITED_RANGE, _FULL_RANGE)
    return {"src_color_range": own, "dst_color_range": other}


def _by_kernel(out: np.ndarray, frame: av.VideoFrame, name: str) -> bool:
    y, u, v = VideoPlane(frame, 0), VideoPlane(frame, 1), VideoPlane(frame, 2)
    if (step := y.line_size) < 0:  # stored from the bottom up
        return False
    compiled.grey_from_yuv(out, y, step, u, u.line_size, v, v.line_size, name == "yuv420p")
    return True


@lru_cache(64)
def _kernel_agrees(size: tuple[int, int], name: str, space: int, levels: int) -> bool:
    """Test on noise whether the kernel gives the libraries' bits for this kind of frame, here."""
    height, width = size
    if name not in ("yuv420p", "yuv444p") or height % 2 or width % 2 or width < 16:
        return False
    rng, converter, grey = np.random.default_rng(0), Converter(*size), np.empty(size, np.uint8)
    frame = av.VideoFrame(width, height, name)
    frame.colorspace, frame.color_range = space, levels
    for _ in range(-(-_TRIED_PIXELS // max(grey.size, 1024))):
        for plane in frame.planes:
            plane.update(rng.bytes(plane.buffer_size))
        _by_kernel(grey, frame, name)
        if not np.array_equal(grey, cv2.cvtColor(converter.bgr(frame), cv2.COLOR_BGR2GRAY)):
            return False
    return True
