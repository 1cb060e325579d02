"""Video files as grey frames."""

from __future__ import annotations

import os

import cv2
import numpy as np

from ..errors import DataError, PathLike
from .atomic import atomic_file

_READ_ATTEMPTS = 3
_FIRST_BUFFER_FRAMES = 512


def read_grey_video(path: PathLike) -> np.ndarray:
    """Every frame as uint8 [T, H, W], with OpenCV's RGB-to-grey weights.

    A read that gives no frames is tried again: network file systems fail in passing.
    """
    # FFmpeg would take the start of a relative path such as `a:b.mp4` for a protocol.
    location = os.path.abspath(path)
    for _ in range(_READ_ATTEMPTS):
        frames = _decode(location) if os.path.isfile(location) else None
        if frames is not None:
            count, height, width, _ = frames.shape
            grey = cv2.cvtColor(frames.reshape(count * height, width, 3), cv2.COLOR_BGR2GRAY)
            return grey.reshape(count, height, width)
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
    """BGR frames [T, H, W, 3], decoded straight into one array."""
    # Decoder threads cost more than they give on small frames, and workers fill the cores.
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    try:
        found, first = capture.read()
        if not found:
            return None
        # The header's count is only a hint: it can be missing or wrong.
        hint = int(np.clip(capture.get(cv2.CAP_PROP_FRAME_COUNT), 1, _FIRST_BUFFER_FRAMES))
        frames = np.empty((hint + 1, *first.shape), np.uint8)
        frames[0], count = first, 1
        while capture.read(frames[count])[0]:
            count += 1
            if count == len(frames):
                frames = np.concatenate([frames, np.empty_like(frames)])
        return frames[:count]
    finally:
        capture.release()
