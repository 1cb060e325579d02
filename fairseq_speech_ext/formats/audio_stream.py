"""Recordings of any length, read front to back in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr

from ..errors import DataError, PathLike
from .audio import open_audio

_BLOCK_FRAMES = 1 << 16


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
        blocks = (_mono(block, path) for block in read_blocks(sound, "float32"))
        if sound.samplerate == rate:
            yield AudioStream(blocks)
        else:
            yield AudioStream(_resampled(blocks, sound.samplerate, rate))


def read_blocks(sound: soundfile.SoundFile, dtype: str) -> Iterator[np.ndarray]:
    """The rest of an open file, as it is stored. The file cannot seek afterwards."""
    # soundfile seeks after each read, and a seek makes the MP3 decoder drop some frames.
    sound.seekable = lambda: False
    while len(block := sound.read(_BLOCK_FRAMES, dtype=dtype)):
        yield block


def _mono(block: np.ndarray, path: PathLike) -> np.ndarray:
    if not np.isfinite(block).all():
        raise DataError(
            "holds NaN or infinite samples", path=path, fix="Replace the file or leave it out."
        )
    return block.mean(axis=1) if block.ndim == 2 else block


def _resampled(blocks: Iterator[np.ndarray], source: int, target: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(source, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
