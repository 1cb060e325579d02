"""WAV, FLAC and the other files whose header gives their exact length."""

from __future__ import annotations

import os
import struct
from contextlib import ExitStack

import numpy as np
import soundfile

from ...problems import DataError
from ..binary import REPLACE, require_size
from .decoder import BLOCK_VALUES, AudioInfo, Decoder, Section
from .truncation import is_placeholder, size_by_libsndfile

EXACT_TYPES = {
    "PCM_16": "int16",
    "PCM_24": "int32",
    "PCM_32": "int32",
    "FLOAT": "float32",
    "DOUBLE": "float64",
}
_HEADER = struct.Struct("<4s4x16sI4x8sI")
_MONO_PCM16 = (b"RIFF", b"WAVEfmt \x10\0\0\0\1\0\1\0", b"\2\0\x10\0data")
_LOSSY_STARTS = (b"ID3", b"\xff", b"OggS")  # libmpg123 writes to stderr even as it opens a file
_UNKNOWN_LENGTH = 1 << 62


def open_plain_wav(section: Section) -> Decoder | None:
    """Open a mono 16-bit WAV with the 44-byte header, which is much faster than by libsndfile."""
    header = section.read_at(0, _HEADER.size).ljust(_HEADER.size, b"\0")
    riff, layout, rate, width, size = _HEADER.unpack(header)
    if (riff, layout, width) != _MONO_PCM16 or size < 2 or is_placeholder(size):
        return None
    require_size(section.size, _HEADER.size + size // 2 * 2)
    return _PlainWav(section, AudioInfo(size // 2, rate, 1))


def open_with_libsndfile(section: Section, stack: ExitStack, lossy: bool = False) -> Decoder | None:
    """Open the file, or return None to leave it to FFmpeg, as when a pipe left it no length."""
    head = section.read_at(0, 8)
    if head.startswith(_LOSSY_STARTS) and not lossy:
        return None
    try:
        file = stack.enter_context(_SoundFile.open(section))
    except soundfile.LibsndfileError:
        return None
    require_size(section.size, size_by_libsndfile(file, section))
    is_closed = int.from_bytes(head[4:], "little") + 8 == section.size
    has_length = file.frames < _UNKNOWN_LENGTH and (file.frames or is_closed)
    if not lossy and (not has_length or file.subtype.startswith("MPEG")):
        return None
    return _Libsndfile(file, section, stack)


class _PlainWav:
    subtype, may_be_cut = "PCM_16", False

    def __init__(self, section: Section, info: AudioInfo) -> None:
        self._section, self.info = section, info

    def read(self, start: int, stop: int) -> np.ndarray:
        data = self._section.read_at(_HEADER.size + 2 * start, 2 * (stop - start))
        return np.frombuffer(data, "<i2", len(data) // 2)[:, None]


class _SoundFile(soundfile.SoundFile):
    @classmethod
    def open(cls, section: Section) -> _SoundFile:
        if section.start or section.descriptor is None:
            section.seek(0)
            return cls(section)
        descriptor = os.dup(section.descriptor)  # faster than callbacks; libsndfile closes it
        os.lseek(descriptor, 0, os.SEEK_SET)
        return cls(descriptor)

    def seekable(self) -> bool:
        """Say no, or soundfile would seek after each read, which is slow in FLAC."""
        return False


class _Libsndfile:
    def __init__(self, file: _SoundFile, section: Section, stack: ExitStack) -> None:
        self._file, self._section, self._stack, self._position = file, section, stack, 0
        self.subtype, self.may_be_cut = file.subtype, file.format == "FLAC"
        is_estimate = file.subtype.startswith("MPEG") or file.frames >= _UNKNOWN_LENGTH
        self._can_seek = soundfile.SoundFile.seekable(file) and not is_estimate  # GSM 6.10 cannot
        if is_estimate:
            self.read(_UNKNOWN_LENGTH, _UNKNOWN_LENGTH)
        samples = self._position if is_estimate else file.frames
        self.info = AudioInfo(samples, file.samplerate, file.channels)

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            if self._can_seek and start != self._position:
                self._position = self._file.seek(start)
            elif start < self._position:
                self._file = self._stack.enter_context(_SoundFile.open(self._section))
                self._position = 0
            while self._position < start:
                if not len(self._next(min(start - self._position, BLOCK_VALUES))):
                    break
            return self._next(stop - start)
        except soundfile.LibsndfileError as error:
            problem = f"is cut short or damaged ({error.error_string})"
            raise DataError(problem, fix=REPLACE) from error

    def _next(self, count: int) -> np.ndarray:
        block = self._file.read(count, EXACT_TYPES.get(self.subtype, "float32"), always_2d=True)
        self._position += len(block)
        return block
