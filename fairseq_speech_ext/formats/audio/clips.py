"""Audio of any encoding, in a file or a part of a stream, as mono float32 in [-1, 1]."""

from __future__ import annotations

import errno
import functools
import io
import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from ...problems import DataError, PathLike
from .. import limits
from ..atomic import atomic_file, write_bytes
from ..binary import (
    REPLACE,
    reading,
    require_plausible_sound,
    require_readable,
    require_sample_rate,
)
from .compressed import open_compressed
from .decoder import BLOCK_VALUES, AudioInfo, Decoder, Section
from .lossless import open_plain_wav, open_with_libsndfile

logger = logging.getLogger(__name__)

INT16_SCALE = 32768
_FILTER_REACH = 128  # samples at the lower rate; beyond about 96, soxr's filter is below rounding


class OpenAudio:
    """Some samples and channels of an open recording."""

    def __init__(self, decoder: Decoder, samples: range, channels: range) -> None:
        self._decoder, self._samples, self._channels = decoder, samples, channels
        self.info = AudioInfo(len(samples), decoder.info.rate, len(channels))
        self.subtype = decoder.subtype

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return samples [start, stop) at `rate`; a window past the end is cut short.

        Channels are averaged and other rates are resampled, which is logged once. Only the window
        is read, and it equals that part of the whole but for rounding.
        """
        if self.info.channels > 1:
            log_once(f"mixing audio with {self.info.channels} channels down to mono")
        if rate == self.info.rate:
            return mix_down(self._stored(self._samples[start:stop]))
        log_once(f"resampling {self.info.rate} Hz audio to {rate} Hz")
        return self._resampled(rate, range(self.info.samples_at(rate))[start:stop])

    def read_on_int16_scale(self, rate: int, start: int, stop: int) -> np.ndarray:
        """Return what `read` gives times 32768, as int16 if those are the file's own samples."""
        if (self.subtype, self.info.rate, self.info.channels) == ("PCM_16", rate, 1):
            return self._stored(self._samples[start:stop])[:, 0]
        samples = self.read(rate, start, stop)
        samples *= INT16_SCALE
        return samples

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield all samples as `Decoder.read` gives them, in bounded memory."""
        step = BLOCK_VALUES // self._decoder.info.channels
        for start in range(0, len(self._samples), step):
            yield self._stored(self._samples[start : start + step])

    def require_end(self) -> None:
        """Decode the last sample, if nothing else shows that the file is whole."""
        if self._decoder.may_be_cut:
            self._stored(self._samples[-1:])

    def _resampled(self, rate: int, window: range) -> np.ndarray:
        if not window:
            return np.zeros(0, np.float32)
        require_readable(4 * len(window))
        own = self.info.rate
        margin = _FILTER_REACH * max(own, rate) // rate
        # The piece starts at an instant where both rates have a sample, as the whole does.
        period = own // math.gcd(own, rate)
        first = max(0, window.start * own // rate - margin) // period * period
        piece = self._stored(self._samples[first : window.stop * own // rate + margin])
        skipped = window.start - first * rate // own
        return soxr.resample(mix_down(piece), own, rate)[skipped : skipped + len(window)]

    def _stored(self, window: range) -> np.ndarray:
        if not window:
            return np.zeros((0, 1), np.float32)
        length, rate, channels = self._decoder.info
        if len(window) > limits.MAX_READ_SECONDS * rate:
            raise DataError(
                f"needs {len(window) / rate / 3600:.1f} hours of audio in one read, and the limit "
                f"is {limits.MAX_READ_SECONDS // 3600}",
                fix="Cut it into shorter pieces, or read segments of it.",
            )
        require_readable(4 * len(window) * channels)
        block = self._decoder.read(window.start, window.stop)
        if len(block) < len(window):
            raise DataError(f"ends before the {length} samples that its header states", fix=REPLACE)
        return block if len(self._channels) == channels else block[:, self._channels]


@contextmanager
def open_decoder(stream: BinaryIO, start: int, size: int) -> Iterator[Decoder]:
    """Open the audio in the `size` bytes from `start`. Its content picks the decoder."""
    section = Section(stream, start, size)
    try:
        with ExitStack() as stack:
            decoder = (
                open_plain_wav(section)
                or open_with_libsndfile(section, stack)
                or open_compressed(section, stack)
                or open_with_libsndfile(section, stack, lossy=True)  # MP3 of a free bit rate
            )
            if decoder is None:
                raise DataError(
                    f"cannot be read as audio ({size} bytes: no known format, or no sound in it)",
                    fix="Convert it to WAV or FLAC, or leave it out.",
                )
            samples, rate, channels = decoder.info
            if not samples:
                raise DataError(f"holds no samples ({rate} Hz, {channels} channels)", fix=REPLACE)
            require_sample_rate(rate)
            require_plausible_sound(samples * channels, size)
            yield decoder
    finally:
        if section.failure:
            raise section.failure


@contextmanager
def open_clip(path: PathLike) -> Iterator[OpenAudio]:
    """Open an audio file once for both its length and its samples. Failures are `DataError`s."""
    with (
        reading(path, "audio", buffering=0) as stream,
        open_decoder(stream, 0, stream.seek(0, os.SEEK_END)) as decoder,
    ):
        yield OpenAudio(decoder, range(decoder.info.samples), range(decoder.info.channels))


def audio_info(path: PathLike) -> AudioInfo:
    """Return the true length, rate and channels of a file that is not cut short."""
    with open_clip(path) as clip:
        clip.require_end()
        return clip.info


def read_audio(path: PathLike, rate: int, *, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return samples [start, stop) of an audio file as mono float32 in [-1, 1], at `rate`.

    Channels are averaged and other rates are resampled. A window past the end is cut short.
    """
    with open_clip(path) as clip:
        return clip.read(rate, start, stop)


def mix_down(block: np.ndarray) -> np.ndarray:
    """Average samples [T, C] to finite float32 [T]. Integers are scaled as in libsndfile."""
    if block.dtype.kind == "i":
        samples = _channel_mean(block)
        samples *= np.float32(2.0 ** (1 - 8 * block.itemsize))
        return samples
    with np.errstate(over="ignore", invalid="ignore"):
        samples = _channel_mean(block)
    if not np.abs(samples).max(initial=0) <= limits.MAX_AMPLITUDE:
        problem = f"holds NaN or infinite samples, or some beyond {limits.MAX_AMPLITUDE:g}"
        raise DataError(problem, fix=REPLACE)
    return samples


def _channel_mean(block: np.ndarray) -> np.ndarray:
    """Add one channel at a time, because `mean` is very slow along so short an axis."""
    total = block[:, 0].astype(np.float32)
    for channel in block.T[1:]:
        total += channel.astype(np.float32)
    if block.shape[1] > 1:
        total /= block.shape[1]
    return total


def write_wav(path: PathLike, samples: np.ndarray, rate: int) -> None:
    """Write floats in [-1, 1] as 16-bit PCM, whole or not at all."""
    content = io.BytesIO()  # on a file, soundfile would wait for the disk once more
    soundfile.write(content, _as_int16(samples), rate, format="WAV")
    write_bytes(path, content.getvalue())


def write_wav_blocks(path: PathLike, blocks: Iterable[np.ndarray], rate: int) -> int:
    """Write blocks of floats as one 16-bit WAV file, and return the number of samples."""
    with open_wav(path, rate, 1, "PCM_16") as wav:
        for block in blocks:
            wav.write(_as_int16(block))
        return wav.frames


def _as_int16(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():  # the cast would make silence or clicks of them
        raise DataError("the result holds NaN or infinite samples", fix="Check the model.")
    return np.clip(np.rint(samples * INT16_SCALE), -INT16_SCALE, INT16_SCALE - 1).astype(np.int16)


@contextmanager
def open_wav(
    path: PathLike, rate: int, channels: int, subtype: str
) -> Iterator[soundfile.SoundFile]:
    """Open a WAV file for writing in blocks. It appears whole or not at all."""
    with atomic_file(path) as partial:
        partial.touch()  # libsndfile has no words for what the system refuses
        try:
            with soundfile.SoundFile(
                bytes(partial), "w", rate, channels, subtype, format="WAV"
            ) as wav:
                yield wav
        except (soundfile.LibsndfileError, AssertionError) as error:  # the latter: a short write
            raise OSError(errno.EIO, "Could not write all samples; is the disk full?") from error


@functools.cache
def log_once(message: str) -> None:
    logger.warning(message)
