"""Recordings of any length, read front to back in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import soxr

from ...problems import PathLike
from .clips import OpenAudio, mix_down, open_clip
from .decoder import AudioStream
from .lossless import EXACT_TYPES

Opening = AbstractContextManager[OpenAudio]


@contextmanager
def stream_audio(path: PathLike, rate: int) -> Iterator[AudioStream]:
    """Stream an audio file as mono float32 at `rate`, with the values of `read_audio`."""
    with stream_clip(open_clip(path), rate) as (stream, _):
        yield stream


@contextmanager
def stream_clip(opening: Opening, rate: int) -> Iterator[tuple[AudioStream, int]]:
    """Stream a file or an entry of a `wav.scp` as mono float32, and give its length at `rate`."""
    with closing(_opened(opening, partial(_resampled, rate=rate))) as blocks:
        clip = next(blocks)
        yield AudioStream(blocks), clip.info.samples_at(rate)


@contextmanager
def stream_stored(path: PathLike) -> Iterator[tuple[AudioStream, str]]:
    """Stream a file with its own channels and precision, and give the WAV subtype for them."""
    with closing(_opened(open_clip(path), OpenAudio.blocks)) as blocks:
        clip = next(blocks)
        yield AudioStream(blocks), clip.subtype if clip.subtype in EXACT_TYPES else "PCM_16"


def _opened(
    opening: Opening, read: Callable[[OpenAudio], Iterator[np.ndarray]]
) -> Generator[Any, None, None]:
    """Yield the clip and then its blocks, so that a caller's own failure is not the file's."""
    with opening as clip:
        yield clip
        yield from read(clip)


def _resampled(clip: OpenAudio, rate: int) -> Iterator[np.ndarray]:
    blocks = map(mix_down, clip.blocks())
    if rate == clip.info.rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(clip.info.rate, rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
