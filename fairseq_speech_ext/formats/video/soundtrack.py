"""The sound in a video file, in step with its picture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterable, Iterator

import av
import numpy as np

from ...problems import DataError, PathLike
from ..binary import require_readable
from .container import ENCODE_AGAIN, open_video, picture_track
from .decoder import decoding

_JITTER_SECONDS = 0.03  # timestamps are rounded, and recorders stamp by their own clock


def read_soundtrack(path: PathLike, rate: int) -> np.ndarray | None:
    """The first sound track as mono float32 at `rate`, or None if there is none.

    Sample 0 belongs to the first frame. Earlier sound is cut; a late start and gaps are silence.
    """
    pieces, count = [], 0
    for piece in stream_soundtrack(path, rate):
        require_readable(4 * (count := count + len(piece)))
        pieces.append(piece)
    return np.concatenate(pieces) if count else None


def stream_soundtrack(path: PathLike, rate: int) -> Generator[np.ndarray, None, None]:
    """What `read_soundtrack` gives, in pieces, for a file of any length."""
    with open_video(path, sound=True) as container:
        if not container.streams.audio:
            return
        origin, count = _first_frame_seconds(path) if picture_track(container) else None, 0
        for start, piece in _pieces(container.decode(audio=0), origin, rate):
            if count and start < count - rate:
                problem = f"its sound jumps back in time at {count / rate:.2f} s"
                raise DataError(problem, fix=ENCODE_AGAIN)
            if not np.isfinite(piece).all():
                raise DataError("its sound holds NaN or infinite samples", fix=ENCODE_AGAIN)
            if start > count:
                require_readable(4 * (start - count + len(piece)))
                yield np.broadcast_to(np.float32(0), start - count)
            if start + len(piece) > count:
                yield piece[max(count - start, 0) :]
                count = start + len(piece)


def _first_frame_seconds(path: PathLike) -> float:
    with decoding(path) as decoder:
        return decoder.first.pts * decoder.tick


def _pieces(
    frames: Iterable[av.AudioFrame], origin: float | None, rate: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Mono samples and the index of the first. Without a picture there is nothing to follow."""
    at = 0
    try:
        for (_, seconds), run in itertools.groupby(frames, _Runs(origin)):
            at = at if seconds is None else round(seconds * rate)
            to_float = av.AudioResampler(format="fltp", rate=rate)
            for frame in itertools.chain(run, [None]):  # None empties the resampler
                for converted in to_float.resample(frame):
                    yield at, converted.to_ndarray().mean(axis=0)
                    at += converted.samples
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise DataError(f"its sound cannot be decoded ({error})", fix=ENCODE_AGAIN) from error


class _Runs:
    """Numbers the runs of frames that have one format and no gap, and gives each its start."""

    def __init__(self, origin: float | None) -> None:
        self._origin, self._end = origin, math.inf
        self._format: object = None
        self._run: tuple[int, float | None] = (0, None)

    def __call__(self, frame: av.AudioFrame) -> tuple[int, float | None]:
        found = frame.format.name, frame.layout.name, frame.rate
        seconds = None if self._origin is None or frame.time is None else frame.time - self._origin
        if seconds is not None and abs(seconds - self._end) > _JITTER_SECONDS:
            self._run, self._end = (self._run[0] + 1, seconds), seconds
        elif found != self._format:
            self._run = self._run[0] + 1, None
        self._format = found
        self._end += frame.samples / frame.rate
        return self._run
