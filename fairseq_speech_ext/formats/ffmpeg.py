"""What sound and video need of PyAV, in the same way with each of its versions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np

from .binary import require_sample_rate

PYAV_VERSION = int(av.__version__.partition(".")[0])
AUDIO_FAILURES = (av.FFmpegError, ValueError, IndexError)
"""What PyAV raises for bad sound. The last means that a track starts midway."""

# Before version 19, a tag that is not UTF-8 is an error by default.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if PYAV_VERSION < 19 else {}
_JOINED_SAMPLES = 1 << 14


def open_container(file: Any, format: str | None = None, **kwargs: Any) -> Any:
    """Call `av.open` for reading."""
    return av.open(file, "r", format, **kwargs, **_ANY_TAGS)


def convert_audio(
    frames: Iterable[Any], sample_format: str, layout: str | None, rate: int
) -> Iterator[np.ndarray]:
    """Yield blocks [T, C] from frames that all have one format.

    `sample_format` must be packed, such as `flt`: PyAV up to 18.0 crashes on eight planes.
    """
    resampler = av.AudioResampler(sample_format, layout, rate)
    for frame in itertools.chain(_joined(frames), [None]):  # None empties the resampler
        for converted in resampler.resample(frame):
            yield converted.to_ndarray().reshape(converted.samples, -1)


def _joined(frames: Iterable[Any]) -> Iterator[Any]:
    """Yield fewer and longer frames, since converting a short one costs more than decoding it."""
    queue = av.AudioFifo()
    for frame in frames:
        require_sample_rate(frame.rate)
        frame.pts = None
        queue.write(frame)
        if queue.samples >= _JOINED_SAMPLES:
            yield queue.read()
    if queue.samples:
        yield queue.read()
