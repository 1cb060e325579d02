"""Audio files of any encoding that libsndfile reads, as mono float32 in [-1, 1]."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from ..errors import DataError, PathLike
from .atomic import atomic_file
from .plain_wav import HEADER_BYTES, INT16_SCALE, parse_header, scale_pcm16

logger = logging.getLogger(__name__)


class AudioInfo(NamedTuple):
    samples: int
    rate: int
    channels: int

    def samples_at(self, rate: int) -> int:
        """The length that `read_audio` gives at this rate."""
        return (2 * self.samples * rate + self.rate) // (2 * self.rate)


def audio_info(path: PathLike) -> AudioInfo:
    """Read the header only."""
    if plain := _read_plain_wav(path, 0, 0):
        return plain[0]
    with open_audio(path) as sound:
        return AudioInfo(sound.frames, sound.samplerate, sound.channels)


def read_audio(path: PathLike, rate: int, *, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Samples [start, stop) at `rate`; a window past the end is cut short.

    Channels are averaged and other rates are resampled, which is logged once. Only the window is
    read, unless the file has to be resampled.
    """
    if (plain := _read_plain_wav(path, start, stop)) and plain[0].rate == rate:
        return plain[1]
    with open_audio(path) as sound:
        if sound.channels > 1:
            log_once(f"mixing audio with {sound.channels} channels down to mono")
        if sound.samplerate == rate:
            return read_mono(sound, path, start, stop)
        log_once(f"resampling {sound.samplerate} Hz audio to {rate} Hz")
        return soxr.resample(read_mono(sound, path, 0, None), sound.samplerate, rate)[start:stop]


def write_wav(path: PathLike, samples: np.ndarray, rate: int) -> None:
    """Write floats in [-1, 1] as 16-bit PCM, whole or not at all."""
    pcm = np.clip(np.rint(samples * INT16_SCALE), -INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    with atomic_file(path) as partial:
        soundfile.write(partial, pcm, rate, format="WAV")


@contextmanager
def open_audio(path: PathLike) -> Iterator[soundfile.SoundFile]:
    """Open a file that holds samples; failures, also those in the block, become `DataError`."""
    try:
        with soundfile.SoundFile(os.path.abspath(path)) as sound:
            if sound.frames == 0:
                raise DataError(
                    f"holds no samples ({sound.format}, {sound.subtype}, {sound.samplerate} Hz, "
                    f"{sound.channels} channels)",
                    path=path,
                    fix="Replace the file or leave it out.",
                )
            yield sound
    except soundfile.LibsndfileError as error:
        if not os.path.exists(path):
            raise DataError("no such audio file", path=path, fix="Correct the path.") from error
        raise DataError(
            f"cannot be read as audio ({os.path.getsize(path)} bytes: {error.error_string})",
            path=path,
            fix="Convert it to WAV or FLAC, or leave it out.",
        ) from error


def read_mono(
    sound: soundfile.SoundFile, path: PathLike, start: int, stop: int | None
) -> np.ndarray:
    if start:
        sound.seek(min(start, sound.frames))
    count = sound.frames if stop is None else max(stop - start, 0)
    if sound.subtype == "PCM_16":
        samples = scale_pcm16(sound.read(count, dtype="int16"))
    else:
        samples = sound.read(count, dtype="float32")
        if not np.isfinite(samples).all():
            raise DataError(
                "holds NaN or infinite samples", path=path, fix="Replace the file or leave it out."
            )
    return samples.mean(axis=1) if samples.ndim == 2 else samples


def _read_plain_wav(
    path: PathLike, start: int, stop: int | None
) -> tuple[AudioInfo, np.ndarray] | None:
    """None leaves the file to libsndfile, which reads it or says what is wrong with it."""
    try:
        with open(path, "rb") as stream:
            header = parse_header(stream.read(HEADER_BYTES))
            if header is None or os.fstat(stream.fileno()).st_size < HEADER_BYTES + 2 * header[0]:
                return None
            window = range(header[0])[start:stop]
            stream.seek(HEADER_BYTES + 2 * window.start)
            values = np.frombuffer(stream.read(2 * len(window)), "<i2")
    except OSError:
        return None
    return AudioInfo(*header, 1), scale_pcm16(values)


@functools.cache
def log_once(message: str) -> None:
    logger.warning(message)
