"""The sound in a video file, which libsndfile cannot read."""

from __future__ import annotations

import itertools
import os

import numpy as np

from ...problems import DataError, PathLike, import_extra
from ..binary import reading, require_readable
from ..video.headers import ENCODE_AGAIN, read_video_header

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")


def is_video(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(VIDEO_SUFFIXES)


def read_soundtrack(path: PathLike, rate: int) -> np.ndarray | None:
    """The first sound track as mono float32 at `rate`, or None if there is none."""
    av = import_extra("av", "prepare")
    with reading(path, "video") as stream:
        read_video_header(stream)  # refuses playlists, which name further files, and cut files
        pieces, count = [], 0
        try:
            with av.open(os.path.abspath(path), metadata_errors="ignore") as container:
                to_float = av.AudioResampler(format="fltp", rate=rate)
                frames = container.decode(audio=0) if container.streams.audio else ()
                for frame in itertools.chain(frames, [None]):  # None empties the resampler
                    for converted in to_float.resample(frame):
                        pieces.append(converted.to_ndarray().mean(axis=0))
                        count += converted.samples
                    require_readable(4 * count)
        except (av.FFmpegError, ValueError) as error:
            raise DataError(
                f"its sound cannot be decoded ({error})", path=path, fix=ENCODE_AGAIN
            ) from error
    samples = np.concatenate(pieces) if count else None
    if samples is not None and not np.isfinite(samples).all():
        raise DataError("its sound holds NaN or infinite samples", path=path, fix=ENCODE_AGAIN)
    return samples
