"""Mono 16-bit WAV with the 44-byte header: libsndfile takes longer to open it than to read it."""

from __future__ import annotations

import struct

import numpy as np

INT16_SCALE = 32768
HEADER_BYTES = 44
PLACEHOLDER_SIZE = 0x7FFF0000  # a program that writes to a pipe cannot go back to its header

_HEADER = struct.Struct("<4s4x16sI4x8sI")
_MONO_PCM16 = (b"RIFF", b"WAVEfmt \x10\0\0\0\1\0\1\0", b"\2\0\x10\0data")


def parse_header(header: bytes) -> tuple[int, int] | None:
    """The sample count and the rate, or None for any other kind of file."""
    riff, layout, rate, width, size = _HEADER.unpack(header.ljust(HEADER_BYTES, b"\0"))
    plain = (riff, layout, width) == _MONO_PCM16 and rate and 2 <= size < PLACEHOLDER_SIZE
    return (size // 2, rate) if plain else None


def scale_pcm16(values: np.ndarray) -> np.ndarray:
    """float32 in [-1, 1]: libsndfile's values, three times as fast."""
    return np.multiply(values, np.float32(1 / INT16_SCALE), dtype=np.float32)
