"""The sound in a video file, which libsndfile cannot read."""

from __future__ import annotations

import os

import numpy as np
import soxr

from ..errors import DataError, PathLike, import_extra

# Each with the name of its FFmpeg demuxer. Others, such as playlists, can name further files.
_CONTAINERS = {
    ".mp4": "mov",
    ".mov": "mov",
    ".m4v": "mov",
    ".mkv": "matroska",
    ".webm": "matroska",
    ".avi": "avi",
    ".mpg": "mpeg",
    ".mpeg": "mpeg",
}
VIDEO_SUFFIXES = tuple(_CONTAINERS)


def is_video(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(VIDEO_SUFFIXES)


def read_soundtrack(path: PathLike, rate: int) -> np.ndarray | None:
    """The first sound track as mono float32 at `rate`, or None if there is none."""
    av = import_extra("av", "prepare")
    if not os.path.isfile(path):
        raise DataError("no such video file", path=path, fix="Correct the path.")
    allowed = {"format_whitelist": ",".join(_CONTAINERS.values())}
    try:
        with av.open(os.path.abspath(path), options=allowed, metadata_errors="ignore") as container:
            if not container.streams.audio:
                return None
            to_float = av.AudioResampler(format="fltp")
            frames = [
                each for frame in container.decode(audio=0) for each in to_float.resample(frame)
            ]
    except (av.FFmpegError, ValueError) as error:
        raise DataError(
            f"its sound cannot be decoded ({error})", path=path, fix="Encode it again."
        ) from error
    if not frames:
        return None
    samples = np.concatenate([frame.to_ndarray().mean(axis=0) for frame in frames])
    recorded = frames[0].sample_rate
    return samples if recorded == rate else soxr.resample(samples, recorded, rate)
