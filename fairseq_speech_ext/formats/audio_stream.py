"""Recordings of any length, read front to back in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr

from ..errors import PathLike
from .binary import reading
from .sound import ends_early, has_length, mix_down, open_decoder

_BLOCK_VALUES = 1 << 16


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
    with open_audio(path) as sound:
        blocks = map(mix_down, read_blocks(sound, "float32"))
        if sound.samplerate == rate:
            yield AudioStream(blocks)
        else:
            yield AudioStream(_resampled(blocks, sound.samplerate, rate))


@contextmanager
def open_audio(path: PathLike) -> Iterator[soundfile.SoundFile]:
    """Open a file that holds samples; failures, also those in the block, become `DataError`."""
    with (
        reading(path, "audio", buffering=0) as stream,
        open_decoder(stream, 0, stream.seek(0, os.SEEK_END)) as sound,
    ):
        yield sound


def read_blocks(sound: soundfile.SoundFile, dtype: str) -> Iterator[np.ndarray]:
    """All of a newly opened file, as it is stored. The file cannot seek afterwards."""
    # soundfile seeks after each read, and a seek makes the MP3 decoder drop some frames.
    sound.seekable = lambda: False
    decoded = 0
    while len(block := sound.read(_BLOCK_VALUES // sound.channels, dtype=dtype)):
        decoded += len(block)
        yield block
    if decoded < sound.frames and has_length(sound) and sound.format != "MP3":
        raise ends_early(sound.frames)


def _resampled(blocks: Iterator[np.ndarray], source: int, target: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(source, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
