"""The audio that an scp entry points to: a file, a part of an ark, or a command's output."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from .audio import AudioInfo, read_mono
from .kaldi_scp import EntryError, Location, enter_payload, peek, read_exactly, require_bytes
from .plain_wav import HEADER_BYTES, PLACEHOLDER_SIZE, parse_header, scale_pcm16

_UNKNOWN_LENGTH = 1 << 40


class Sound(NamedTuple):
    info: AudioInfo
    read: Callable[[range, range], np.ndarray]
    """The mean of some channels over some samples, as float32 in [-1, 1]."""


@contextmanager
def open_sound(stream: BinaryIO, location: Location) -> Iterator[Sound]:
    if location.is_command:
        stream = io.BytesIO(_with_true_sizes(stream.read()))
    if plain := _mono_pcm16(stream):
        yield plain
        return
    try:
        with soundfile.SoundFile(_source(stream, location)) as sound:
            if sound.frames == 0:
                raise EntryError("holds no samples", "Replace it or leave it out.")
            if sound.frames > _UNKNOWN_LENGTH:
                raise EntryError(f"is {sound.format} of unknown length", "Write it as WAV.")
            info = AudioInfo(sound.frames, sound.samplerate, sound.channels)
            yield Sound(info, partial(_decode, sound, location.path))
    except soundfile.LibsndfileError as error:
        raise EntryError(
            f"cannot be read as audio ({error.error_string})",
            "Convert it to WAV or FLAC, or correct the entry.",
        ) from error


def _mono_pcm16(stream: BinaryIO) -> Sound | None:
    """Kaldi's own kind of WAV, read directly."""
    header = parse_header(peek(stream, HEADER_BYTES))
    if header is None:
        return None
    info, origin = AudioInfo(*header, 1), stream.seek(HEADER_BYTES, os.SEEK_CUR)
    require_bytes(stream, 2 * info.samples)

    def read(samples: range, channels: range) -> np.ndarray:
        stream.seek(origin + 2 * samples.start)
        return scale_pcm16(np.frombuffer(read_exactly(stream, 2 * len(samples)), "<i2"))

    return Sound(info, read)


def _source(stream: BinaryIO, location: Location) -> Any:
    head = peek(stream, 8)
    if head.startswith(b"PKL"):
        raise EntryError("is a pickle, which could run code", "Store the audio as WAV or FLAC.")
    if head.startswith(b"AUDIO"):
        return _Section(stream, enter_payload(stream, b"AUDIO"))
    if location.is_command:
        return stream
    if location.offset and head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:], "little")
        require_bytes(stream, size)
        return _Section(stream, size)
    if location.offset or location.datasets:
        raise EntryError(f"starts with {head!r}, which is not audio", "Correct the entry.")
    return location.path


def _decode(sound: soundfile.SoundFile, path: str, samples: range, channels: range) -> np.ndarray:
    sound.seek(samples.start)
    if len(channels) == sound.channels:
        return read_mono(sound, path, samples.start, samples.stop)
    return sound.read(len(samples), dtype="float32")[:, channels].mean(axis=1)


def _with_true_sizes(wav: bytes) -> bytes:
    """Fill in the sizes that a program left open when it wrote a WAV file to a pipe."""
    at = 12
    while wav.startswith(b"RIFF") and at + 8 <= len(wav):
        size, left = int.from_bytes(wav[at + 4 : at + 8], "little"), len(wav) - at - 8
        if wav[at : at + 4] != b"data":
            at += 8 + size + size % 2
        elif size == 0 or size >= PLACEHOLDER_SIZE:
            sizes = [count.to_bytes(4, "little") for count in (len(wav) - 8, left)]
            return b"".join([b"RIFF", sizes[0], wav[8 : at + 4], sizes[1], wav[at + 8 :]])
        else:
            break
    return wav


class _Section:
    """The next `size` bytes of a stream, as a file of their own for soundfile."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._start, self._size = stream, stream.tell(), size

    def tell(self) -> int:
        return self._stream.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self.tell(), self._size)[whence]
        return self._stream.seek(self._start + max(origin + offset, 0)) - self._start

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto(memoryview(buffer)[: max(self._size - self.tell(), 0)])
