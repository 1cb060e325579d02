"""What every decoder offers, and what it reads from."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from ..members import MemberFile

BLOCK_VALUES = 1 << 16


class AudioInfo(NamedTuple):
    samples: int
    rate: int
    channels: int

    def samples_at(self, rate: int) -> int:
        """Return the length that `read_audio` gives at this rate."""
        return (2 * self.samples * rate + self.rate) // (2 * self.rate)


class Decoder(Protocol):
    info: AudioInfo
    subtype: str
    """libsndfile's name for the encoding."""
    may_be_cut: bool
    """Whether only a read shows that the samples which `info` counts are there."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return [T, C] of floats in [-1, 1], or of integers that use their type's whole range."""


class Section:
    """A part of a stream as a file of its own. C code calls its methods, so they never raise."""

    def __init__(self, stream: BinaryIO | MemberFile, start: int, size: int) -> None:
        if isinstance(stream, MemberFile):
            start += stream.offset
            stream = stream.archive
        self._stream, self.start, self.size = stream, start, size
        self.descriptor = None if isinstance(stream, io.BytesIO) else stream.fileno()
        self.failure: OSError | None = None
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = min(max((0, self._position, self.size)[whence] + offset, 0), 1 << 62)
        return self._position

    def read(self, count: int) -> bytes:
        try:
            data = self.read_at(self._position, count)
        except OSError as error:
            self.failure, data = error, b""
        self._position += len(data)
        return data

    def read_at(self, offset: int, count: int) -> bytes:
        if (count := min(count, self.size - offset)) <= 0:
            return b""
        if self.descriptor is not None:  # libsndfile moves the file's position, and relies on it
            return os.pread(self.descriptor, count, self.start + offset)
        self._stream.seek(self.start + offset)
        return self._stream.read(count)


class AudioStream:
    """Consecutive blocks of samples, sliced like an array through a window that moves forwards."""

    def __init__(self, blocks: Iterator[np.ndarray], start: int = 0) -> None:
        self._blocks = blocks
        self._held = next(blocks, np.zeros(0, np.float32))
        self.start = start
        self.decoded = start + len(self._held)
        """How many samples were decoded: the recording's length, once a read has come short."""

    def __getitem__(self, window: slice) -> np.ndarray:
        """Return a window, cut short at the end. Its start may not decrease between reads."""
        start, stop = window.start, window.stop
        if start < self.start:
            raise ValueError(f"sample {start} was dropped by a read from {self.start}")
        pieces = [self._held[start - self.start :]]
        while self.decoded < stop and (block := next(self._blocks, None)) is not None:
            if self.decoded + len(block) > start:
                pieces.append(block[max(0, start - self.decoded) :])
            self.decoded += len(block)
        self._held, self.start = np.concatenate(pieces), start
        return self._held[: max(0, stop - start)]
