"""Video files as grey frames."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2
import numpy as np

from ...problems import DataError, PathLike
from .. import limits
from ..atomic import atomic_file
from ..binary import reading, require_readable
from .headers import ENCODE_AGAIN, VideoInfo, read_video_header, undecodable

# Converted to grey at once: few enough to stay in the cache and to start no OpenCV threads.
_CHUNK_FRAMES = 8
_RESUME_ATTEMPTS = 8  # a decoder that gives a frame after it has failed was not at the end
_OPENCV_LOG = getattr(cv2.utils, "logging", cv2)  # where it lives depends on the version

# FFmpeg writes its remarks on a damaged file to stderr, without the file's name.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


def video_info(path: PathLike) -> VideoInfo:
    """The shape that `read_grey_video` gives, from the header of an ordinary MP4 or MOV file.

    The headers of other files hold estimates, so those are decoded.
    """
    with reading(path, "video") as stream:
        promised = _within_limits(read_video_header(stream))
    return promised or VideoInfo(*read_grey_video(path).shape)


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
        with suppress(DataError):  # OpenCV keeps quiet about a full disk
            if video_info(partial).frames == len(frames):
                return
        raise DataError("could not be written in full", path=path, fix="Is the disk full?")


def read_grey_video(path: PathLike) -> np.ndarray:
    """Every frame as uint8 [T, H, W], with OpenCV's RGB-to-grey weights."""
    with reading(path, "video") as stream:
        promised = _within_limits(read_video_header(stream))
        with _capture(path) as capture:
            frames = _decode(capture, promised.frames if promised else _CHUNK_FRAMES)
            if not (count := len(frames)):
                raise undecodable(stream.seek(0, os.SEEK_END))
            if promised:
                stopped_early = count < promised.frames
            else:
                stopped_early = any(capture.grab() for _ in range(_RESUME_ATTEMPTS))
        if stopped_early:
            total = f" of {promised.frames}" if promised else ""
            raise DataError(
                f"is damaged: decoding stops after frame {count}{total}", fix=ENCODE_AGAIN
            )
        return frames


def _within_limits(info: VideoInfo | None) -> VideoInfo | None:
    if info and info.height * info.width > limits.MAX_FRAME_PIXELS:
        raise DataError(
            f"has frames of {info.width}x{info.height}, and the limit is "
            f"{limits.MAX_FRAME_PIXELS} pixels",
            fix="Crop it or scale it down.",
        )
    if info:
        require_readable(info.frames * info.height * info.width)
    return info


@contextmanager
def _capture(path: PathLike) -> Iterator[cv2.VideoCapture]:
    # FFmpeg would take the start of a relative path such as `a:b.mp4` for a protocol.
    location = os.path.abspath(path)
    if location.encode(errors="replace").decode() != location:  # it would crash OpenCV
        raise DataError("has a name that is not UTF-8", fix="Rename it.")
    level = _OPENCV_LOG.getLogLevel()
    _OPENCV_LOG.setLogLevel(0)
    # Decoder threads cost more than they give on small frames, and workers fill the cores.
    capture = cv2.VideoCapture(location, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    try:
        yield capture
    except cv2.error as error:
        raise DataError(f"cannot be decoded ({error.err})", fix=ENCODE_AGAIN) from error
    finally:
        capture.release()
        _OPENCV_LOG.setLogLevel(level)


def _decode(capture: cv2.VideoCapture, expected: int) -> np.ndarray:
    size = (int(capture.get(key)) for key in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
    _within_limits(VideoInfo(expected, *size))
    found, first = capture.read()
    if not found:
        return np.zeros(0, np.uint8)
    height, width, _ = first.shape
    grey = np.empty((expected * height, width), np.uint8)
    colour = np.empty((_CHUNK_FRAMES, height, width, 3), np.uint8)
    slots, rows = list(colour), 0
    colour[0], filled = first, 1
    while found:
        while filled < _CHUNK_FRAMES:
            found, frame = capture.read(slots[filled])
            if not found:
                break
            if frame is not slots[filled]:  # it did not fit
                raise DataError(
                    f"changes its size in frame {rows // height + filled}", fix=ENCODE_AGAIN
                )
            filled += 1
        start, rows = rows, rows + filled * height
        if rows > len(grey):
            require_readable(rows * width)
            grey.resize((rows + rows // 4, width), refcheck=False)
        if filled:
            cv2.cvtColor(
                colour[:filled].reshape(-1, width, 3), cv2.COLOR_BGR2GRAY, grey[start:rows]
            )
        filled = 0
    return grey[:rows].reshape(-1, height, width)
