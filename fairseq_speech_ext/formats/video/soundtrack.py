"""The sound in a video file, in step with its picture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterable, Iterator

import av
import numpy as np

from ...problems import DataError, PathLike
from .. import limits
from ..audio.clips import mix_down
from ..binary import require_plausible_sound, require_readable
from ..ffmpeg import AUDIO_FAILURES, convert_audio
from ..members import stored_size
from .container import ENCODE_AGAIN, open_video, picture_track
from .decoder import decoding

_JITTER_SECONDS = 0.03  # timestamps are rounded, and recorders stamp by their own clock


def read_soundtrack(path: PathLike, rate: int) -> np.ndarray | None:
    """Return the first sound track as mono float32 at `rate`, or None if there is none.

    Sample 0 belongs to the first frame. Earlier sound is cut; a late start and gaps are silence.
    """
    blocks, count = [], 0
    for block in stream_soundtrack(path, rate):
        require_readable(4 * (count := count + len(block)))
        blocks.append(block)
    return np.concatenate(blocks) if count else None


def stream_soundtrack(path: PathLike, rate: int) -> Generator[np.ndarray, None, None]:
    """Yield what `read_soundtrack` gives in blocks, for a file of any length."""
    with open_video(path, sound=True) as container:
        if not container.streams.audio:
            return
        origin = _first_frame_seconds(path) if picture_track(container) else None
        count, decoded, size = 0, 0, stored_size(path)
        for start, block in _timed_blocks(container.decode(audio=0), origin, rate):
            require_plausible_sound(decoded := decoded + len(block), size)
            if count and start < count - rate:
                problem = f"its sound jumps back in time at {count / rate:.2f} s"
                raise DataError(problem, fix=ENCODE_AGAIN)
            if start > 2 * decoded + limits.MAX_GAP_SECONDS * rate:
                problem = f"its sound jumps from {count / rate:.2f} to {start / rate:.2f} s"
                raise DataError(problem, fix=ENCODE_AGAIN)
            if start > count:
                yield np.broadcast_to(np.float32(0), start - count)
            if start + len(block) > count:
                yield block[max(count - start, 0) :]
                count = start + len(block)


def _first_frame_seconds(path: PathLike) -> float:
    with decoding(path) as decoder:
        return decoder.first.pts * decoder.tick


def _timed_blocks(
    frames: Iterable[av.AudioFrame], origin: float | None, rate: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield mono blocks, each after its first sample's index. Without `origin`, gaps are closed."""
    at = 0
    try:
        for (_, seconds), run in itertools.groupby(frames, _Runs(origin)):
            at = at if seconds is None else round(seconds * rate)
            for block in convert_audio(run, "flt", None, rate):
                yield at, mix_down(block)
                at += len(block)
    except DataError:
        raise
    except AUDIO_FAILURES as error:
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
