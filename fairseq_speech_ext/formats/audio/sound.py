"""Audio in an open stream, be that a file, a part of an archive or a command's output."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from ...problems import DataError
from .. import limits
from ..binary import REPLACE, require_readable, require_size
from .headers import read_promise
from .plain_wav import HEADER_BYTES, parse_header, scale_pcm16

_UNKNOWN_LENGTH = 1 << 62
_ANY_SIZE = b"\xff" * 4


class AudioInfo(NamedTuple):
    samples: int
    rate: int
    channels: int

    def samples_at(self, rate: int) -> int:
        """The length that `read_audio` gives at this rate."""
        return (2 * self.samples * rate + self.rate) // (2 * self.rate)


class Sound(NamedTuple):
    info: AudioInfo
    read: Callable[[range, range], np.ndarray]
    """The mean of some channels over some samples, as float32 in [-1, 1]."""
    is_compressed: bool = False
    """Then only decoding shows whether the samples that `info` counts are there."""


class Decoder(soundfile.SoundFile):
    can_seek = soundfile.SoundFile.seekable

    def seekable(self) -> bool:
        """Else soundfile seeks after each read, which is slow in FLAC and drops frames of MP3."""
        return False

    def has_length(self) -> bool:
        """FLAC that was written to a pipe has none."""
        return self.frames < _UNKNOWN_LENGTH

    def may_end_early(self) -> bool:
        """The length of an MP3 file may be an estimate."""
        return self.format == "MP3" or not self.has_length()


def plain_sound(stream: BinaryIO, start: int, size: int) -> Sound | None:
    """Mono 16-bit WAV in the `size` bytes from `start`. None leaves it to `decoded_sound`."""
    stream.seek(start)
    header = parse_header(stream.read(HEADER_BYTES))
    if header is None:
        return None
    info = AudioInfo(*header, 1)
    require_size(size, HEADER_BYTES + 2 * info.samples)
    _require_rate(info.rate)

    def read(samples: range, channels: range) -> np.ndarray:
        stream.seek(start + HEADER_BYTES + 2 * samples.start)
        _require_short(len(samples), info)
        values = stream.read(2 * len(samples))
        if len(values) < 2 * len(samples):
            raise ends_early(info.samples)
        return scale_pcm16(np.frombuffer(values, "<i2"))

    return Sound(info, read)


@contextmanager
def decoded_sound(stream: BinaryIO, start: int, size: int) -> Iterator[Sound]:
    with open_decoder(stream, start, size) as decoder:
        if not decoder.has_length():
            raise DataError(f"is {decoder.format} of unknown length", fix="Write it as WAV.")
        info = AudioInfo(decoder.frames, decoder.samplerate, decoder.channels)
        read: Callable[[range, range], np.ndarray] = partial(_decode, decoder, info)
        if not decoder.can_seek():  # GSM 6.10, G.721 and the like, which are mono
            read = partial(_slice, cache(partial(read, range(info.samples), range(info.channels))))
        yield Sound(info, read, decoder.format == "FLAC")


@contextmanager
def open_decoder(stream: BinaryIO, start: int, size: int) -> Iterator[Decoder]:
    """libsndfile on the `size` bytes from `start`. Its failures in the block are named too."""
    section: Any = _Section(stream, start, size)
    promise = read_promise(section, size)
    section.raise_failure()
    require_size(size, promise.size)
    section.blank_at = promise.blank_at
    try:
        with Decoder(section.fastest_source()) as decoder:
            if decoder.frames == 0:
                raise DataError(
                    f"holds no samples ({decoder.format}, {decoder.subtype}, "
                    f"{decoder.samplerate} Hz, {decoder.channels} channels)",
                    fix=REPLACE,
                )
            _require_rate(decoder.samplerate)
            try:
                yield decoder
            except soundfile.LibsndfileError as error:
                problem = f"is cut short or damaged ({error.error_string})"
                raise DataError(problem, fix=REPLACE) from error
    except soundfile.LibsndfileError as error:
        raise DataError(
            f"cannot be read as audio ({size} bytes: {error.error_string})",
            fix="Convert it to WAV or FLAC, or leave it out.",
        ) from error
    finally:
        section.raise_failure()


def mix_down(block: np.ndarray) -> np.ndarray:
    """Finite mono float32 from int16 or float32 [T] or [T, C]."""
    is_pcm = block.dtype == np.int16
    samples = scale_pcm16(block) if is_pcm else block
    if samples.ndim == 2:
        with np.errstate(over="ignore", invalid="ignore"):
            samples = samples.mean(axis=1)
    if not (is_pcm or np.abs(samples).max(initial=0) <= limits.MAX_AMPLITUDE):
        problem = f"holds NaN or infinite samples, or some beyond {limits.MAX_AMPLITUDE:g}"
        raise DataError(problem, fix=REPLACE)
    return samples


def ends_early(promised: int) -> DataError:
    return DataError(f"ends before the {promised} samples that its header promises", fix=REPLACE)


def _decode(decoder: Decoder, info: AudioInfo, samples: range, channels: range) -> np.ndarray:
    if not samples:
        return np.zeros(0, np.float32)
    _require_short(len(samples), info)
    if decoder.can_seek() and decoder.tell() != samples.start:
        decoder.seek(samples.start)
    block = decoder.read(len(samples), "int16" if decoder.subtype == "PCM_16" else "float32")
    is_estimate = decoder.may_end_early() and (len(block) or samples.start)
    if len(block) < len(samples) and not is_estimate:
        raise ends_early(info.samples)
    return mix_down(block if len(channels) == info.channels else block[:, channels])


def _slice(whole: Callable[[], np.ndarray], samples: range, channels: range) -> np.ndarray:
    return whole()[samples.start : samples.stop].copy()


def _require_rate(rate: int) -> None:
    if not limits.MIN_SAMPLE_RATE <= rate <= limits.MAX_SAMPLE_RATE:
        raise DataError(
            f"has a sample rate of {rate} Hz, expected {limits.MIN_SAMPLE_RATE} to "
            f"{limits.MAX_SAMPLE_RATE}",
            fix=REPLACE,
        )


def _require_short(samples: int, info: AudioInfo) -> None:
    if samples > limits.MAX_READ_SECONDS * info.rate:
        raise DataError(
            f"needs {samples / info.rate / 3600:.1f} hours of audio in one read, and the limit is "
            f"{limits.MAX_READ_SECONDS // 3600}",
            fix="Cut it into shorter pieces, or store it at the task's rate and read segments.",
        )
    require_readable(4 * samples * info.channels)


class _Section:
    """Bytes of a stream as a file of their own for soundfile, whose callbacks must not raise."""

    def __init__(self, stream: Any, start: int, size: int) -> None:
        self._stream, self._start, self._size = stream, start, size
        self._position = 0
        self._failure: OSError | None = None
        self.blank_at: int | None = None

    def fastest_source(self) -> Any:
        """libsndfile reads a whole file faster by itself. It closes the descriptor."""
        self._position = 0
        if self._start or self.blank_at or isinstance(self._stream, io.BytesIO):
            return self
        descriptor = os.dup(self._stream.fileno())
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        wanted = (0, self._position, self._size)[whence] + offset
        self._position = min(max(wanted, 0), _UNKNOWN_LENGTH)
        return self._position

    def read(self, count: int) -> bytes:
        at, count = self._position, min(count, self._size - self._position)
        if count <= 0:
            return b""
        try:
            self._stream.seek(self._start + at)
            data = self._stream.read(count)
        except OSError as error:
            self._failure, data = error, b""
        self._position += len(data)
        if self.blank_at and at <= self.blank_at <= self._position - len(_ANY_SIZE):
            cut = self.blank_at - at
            data = data[:cut] + _ANY_SIZE + data[cut + len(_ANY_SIZE) :]
        return data
