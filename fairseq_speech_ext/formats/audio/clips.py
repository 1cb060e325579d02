"""Audio files of any encoding that libsndfile reads, as mono float32 in [-1, 1]."""

from __future__ import annotations

import errno
import functools
import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr

from ...problems import PathLike
from ..atomic import atomic_file, write_bytes
from ..binary import reading, require_readable
from .plain_wav import INT16_SCALE
from .sound import AudioInfo, Sound, decoded_sound, ends_early, plain_sound

logger = logging.getLogger(__name__)

_BLOCK_SAMPLES = 1 << 16


class OpenAudio:
    """Some samples and channels of an open recording."""

    def __init__(self, sound: Sound, samples: range, channels: range) -> None:
        self._sound, self._samples, self._channels = sound, samples, channels
        self._resampled: dict[int, np.ndarray] = {}
        self.info = AudioInfo(len(samples), sound.info.rate, len(channels))

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Samples [start, stop) at `rate`; a window past the end is cut short.

        Channels are averaged and other rates are resampled, which is logged once. Only the window
        is read, unless the audio has to be resampled.
        """
        if self.info.channels > 1:
            log_once(f"mixing audio with {self.info.channels} channels down to mono")
        if rate == self.info.rate:
            return self._read(self._samples[start:stop], to_the_end=stop is None)
        if rate not in self._resampled:
            log_once(f"resampling {self.info.rate} Hz audio to {rate} Hz")
            require_readable(4 * self.info.samples_at(rate))
            whole = self._read(self._samples, to_the_end=True)
            self._resampled[rate] = soxr.resample(whole, self.info.rate, rate)
        return self._resampled[rate][start:stop].copy()

    def blocks(self) -> Iterator[np.ndarray]:
        """All samples at their own rate, in bounded memory."""
        for start in range(0, len(self._samples), _BLOCK_SAMPLES):
            window = self._samples[start : start + _BLOCK_SAMPLES]
            yield (block := self._read(window, to_the_end=True))
            if len(block) < len(window):
                return

    def require_end(self) -> None:
        """Decode the last sample, if nothing else shows that the file is whole."""
        if self._sound.is_compressed:
            self._sound.read(self._samples[-1:], self._channels)

    def _read(self, window: range, *, to_the_end: bool) -> np.ndarray:
        """Only a caller that wants all that there is may get fewer samples than `info` says."""
        samples = self._sound.read(window, self._channels)
        ends_with_file = to_the_end and self._samples.stop == self._sound.info.samples
        if len(samples) < len(window) and not ends_with_file:
            raise ends_early(self._sound.info.samples)
        return samples


@contextmanager
def open_clip(path: PathLike) -> Iterator[OpenAudio]:
    """For the length and the samples from one opening. Failures become `DataError`."""
    with reading(path, "audio", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        if plain := plain_sound(stream, 0, size):
            yield _whole(plain)
        else:
            with decoded_sound(stream, 0, size) as sound:
                yield _whole(sound)


def audio_info(path: PathLike) -> AudioInfo:
    """Read the header, and see that the file is not cut short."""
    with open_clip(path) as clip:
        clip.require_end()
        return clip.info


def read_audio(path: PathLike, rate: int, *, start: int = 0, stop: int | None = None) -> np.ndarray:
    """See `OpenAudio.read`."""
    with open_clip(path) as clip:
        return clip.read(rate, start, stop)


def write_wav(path: PathLike, samples: np.ndarray, rate: int) -> None:
    """Write floats in [-1, 1] as 16-bit PCM, whole or not at all."""
    pcm = np.clip(np.rint(samples * INT16_SCALE), -INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    content = io.BytesIO()  # on a file, soundfile would wait for the disk once more
    soundfile.write(content, pcm, rate, format="WAV")
    write_bytes(path, content.getvalue())


@contextmanager
def open_wav(
    path: PathLike, rate: int, channels: int, subtype: str
) -> Iterator[soundfile.SoundFile]:
    """A WAV file to write in pieces, which appears whole or not at all."""
    with atomic_file(path) as partial:
        partial.touch()  # libsndfile has no words for what the system refuses
        try:
            with soundfile.SoundFile(
                bytes(partial), "w", rate, channels, subtype, format="WAV"
            ) as wav:
                yield wav
        except (soundfile.LibsndfileError, AssertionError) as error:  # the latter: a short write
            raise OSError(errno.EIO, "Could not write all samples; is the disk full?") from error


def _whole(sound: Sound) -> OpenAudio:
    return OpenAudio(sound, range(sound.info.samples), range(sound.info.channels))


@functools.cache
def log_once(message: str) -> None:
    logger.warning(message)
