"""Video files as grey frames."""

from __future__ import annotations

import os

import cv2
import numpy as np

from ..errors import DataError, PathLike
from .atomic import atomic_file

_READ_ATTEMPTS = 3
# Converted to grey at once: few enough to stay in the cache and to start no OpenCV threads.
_CHUNK_FRAMES = 8


def read_grey_video(path: PathLike) -> np.ndarray:
    """Every frame as uint8 [T, H, W], with OpenCV's RGB-to-grey weights.

    A read that gives no frames is tried again: network file systems fail in passing.
    """
    # FFmpeg would take the start of a relative path such as `a:b.mp4` for a protocol.
    location = os.path.abspath(path)
    for _ in range(_READ_ATTEMPTS):
        frames = _decode(location) if os.path.isfile(location) else None
        if frames is not None:
            return frames
    if not os.path.isfile(location):
        raise DataError("no such video file", path=path, fix="Correct the path.")
    raise DataError(
        f"no video frame could be decoded from its {os.path.getsize(location)} bytes",
        path=path,
        fix="Encode it again or leave it out.",
    )


def write_grey_video(path: PathLike, frames: np.ndarray, fps: int) -> None:
    """Write uint8 [T, H, W] as MPEG-4, which every OpenCV wheel can encode."""
    _, height, width = frames.shape
    with atomic_file(path) as partial:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(partial), cv2.CAP_FFMPEG, codec, fps, (width, height))
        if not writer.isOpened():
            raise DataError("OpenCV cannot write this video file", path=path)
        for frame in frames:
            writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
        writer.release()


def _decode(path: str) -> np.ndarray | None:
    # Decoder threads cost more than they give on small frames, and workers fill the cores.
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    try:
        found, first = capture.read()
        if not found:
            return None
        height, width, _ = first.shape
        colour = np.empty((_CHUNK_FRAMES, height, width, 3), np.uint8)
        slots, chunks = list(colour), []
        colour[0], filled = first, 1
        while found:
            while filled < _CHUNK_FRAMES and (found := capture.read(slots[filled])[0]):
                filled += 1
            if filled:
                chunks.append(
                    cv2.cvtColor(colour[:filled].reshape(-1, width, 3), cv2.COLOR_BGR2GRAY)
                )
            filled = 0
        return np.concatenate(chunks).reshape(-1, height, width)
    finally:
        capture.release()
