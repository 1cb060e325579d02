"""Recordings of any length, read front to back in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import numpy as np
import soxr

from ...problems import PathLike
from ..binary import reading
from .clips import OpenAudio
from .sound import Decoder, ends_early, mix_down, open_decoder

_BLOCK_VALUES = 1 << 16
_EXACT_TYPES = {
    "PCM_16": "int16",
    "PCM_24": "int32",
    "PCM_32": "int32",
    "FLOAT": "float32",
    "DOUBLE": "float64",
}


class AudioStream:
    """Consecutive blocks of samples, sliced like an array through a window that moves forwards."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks = blocks
        self._held = next(blocks, np.zeros(0, np.float32))
        self._start = 0
        self.decoded = len(self._held)
        """How many samples were decoded: the recording's length, once a read has come short."""

    def __getitem__(self, window: slice) -> np.ndarray:
        """`stream[start:stop]`, cut short at the end. `start` may not decrease between reads."""
        start, stop = window.start, window.stop
        if start < self._start:
            raise ValueError(f"sample {start} was dropped by a read from {self._start}")
        pieces = [self._held[start - self._start :]]
        while self.decoded < stop and (block := next(self._blocks, None)) is not None:
            if self.decoded + len(block) > start:
                pieces.append(block[max(0, start - self.decoded) :])
            self.decoded += len(block)
        self._held, self._start = np.concatenate(pieces), start
        return self._held[: max(0, stop - start)]


@contextmanager
def stream_audio(path: PathLike, rate: int) -> Iterator[AudioStream]:
    """The samples that `read_audio` gives: mono float32 at `rate`."""

    def convert(decoder: Decoder) -> Iterator[np.ndarray]:
        blocks = map(mix_down, _read_blocks(decoder, "float32"))
        return _resampled(blocks, decoder.samplerate, rate)

    with closing(_decode(path, convert)) as blocks:
        yield AudioStream(blocks)


@contextmanager
def stream_stored(path: PathLike) -> Iterator[tuple[AudioStream, str]]:
    """The recording's own channels, rate and precision, and the WAV subtype that keeps them."""
    subtype = "PCM_16"

    def convert(decoder: Decoder) -> Iterator[np.ndarray]:
        nonlocal subtype
        subtype = decoder.subtype if decoder.subtype in _EXACT_TYPES else subtype
        return _read_blocks(decoder, _EXACT_TYPES.get(decoder.subtype, "float32"))

    with closing(_decode(path, convert)) as blocks:
        stream = AudioStream(blocks)  # reads the first block
        yield stream, subtype


@contextmanager
def stream_clip(
    opening: AbstractContextManager[OpenAudio], rate: int
) -> Iterator[tuple[AudioStream, int]]:
    """As `stream_audio` for an entry of a `wav.scp`, with its length at `rate`."""
    length = 0

    def decode() -> Generator[np.ndarray, None, None]:
        nonlocal length
        with opening as clip:
            length = clip.info.samples_at(rate)
            yield from _resampled(clip.blocks(), clip.info.rate, rate)

    with closing(decode()) as blocks:
        stream = AudioStream(blocks)  # reads the first block
        yield stream, length


def _decode(
    path: PathLike, convert: Callable[[Decoder], Iterator[np.ndarray]]
) -> Generator[np.ndarray, None, None]:
    """A generator, so that a caller's own failures, such as a full disk, are not put on `path`."""
    with (
        reading(path, "audio", buffering=0) as stream,
        open_decoder(stream, 0, stream.seek(0, os.SEEK_END)) as decoder,
    ):
        yield from convert(decoder)


def _read_blocks(decoder: Decoder, dtype: str) -> Iterator[np.ndarray]:
    decoded = 0
    while len(block := decoder.read(_BLOCK_VALUES // decoder.channels, dtype=dtype)):
        decoded += len(block)
        yield block
    if decoded < decoder.frames and not decoder.may_end_early():
        raise ends_early(decoder.frames)


def _resampled(blocks: Iterator[np.ndarray], source: int, target: int) -> Iterator[np.ndarray]:
    if source == target:
        yield from blocks
        return
    resampler = soxr.ResampleStream(source, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
