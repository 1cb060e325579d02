"""The sound in a video file."""

from __future__ import annotations

import itertools

import av
import numpy as np

from ...problems import DataError, PathLike
from ..binary import require_readable
from .container import ENCODE_AGAIN, open_video


def read_soundtrack(path: PathLike, rate: int) -> np.ndarray | None:
    """The first sound track as mono float32 at `rate`, or None if there is none."""
    with open_video(path, sound=True) as container:
        pieces, count, to_float = [], 0, av.AudioResampler(format="fltp", rate=rate)
        frames = container.decode(audio=0) if container.streams.audio else ()
        try:
            for frame in itertools.chain(frames, [None]):  # None empties the resampler
                for converted in to_float.resample(frame):
                    pieces.append(converted.to_ndarray().mean(axis=0))
                    count += converted.samples
                require_readable(4 * count)
        except (av.FFmpegError, ValueError) as error:
            raise DataError(f"its sound cannot be decoded ({error})", fix=ENCODE_AGAIN) from error
        if not all(np.isfinite(piece).all() for piece in pieces):
            raise DataError("its sound holds NaN or infinite samples", fix=ENCODE_AGAIN)
        return np.concatenate(pieces) if count else None
