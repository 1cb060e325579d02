"""Mono 16-bit WAV with the 44-byte header: libsndfile takes longer to open it than to read it."""

from __future__ import annotations

import struct

import numpy as np

INT16_SCALE = 32768
HEADER_BYTES = 44

_HEADER = struct.Struct("<4s4x16sI4x8sI")
_MONO_PCM16 = (b"RIFF", b"WAVEfmt \x10\0\0\0\1\0\1\0", b"\2\0\x10\0data")


def parse_header(header: bytes) -> tuple[int, int] | None:
    """The sample count and the rate, or None for any other kind of file."""
    riff, layout, rate, width, size = _HEADER.unpack(header.ljust(HEADER_BYTES, b"\0"))
    plain = (riff, layout, width) == _MONO_PCM16 and size >= 2 and not is_placeholder(size)
    return (size // 2, rate) if plain else None


def is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot go back to its header, and claims about 2 or 4 GiB."""
    return 0x7EFF0000 <= size <= 0x80010000 or size >= 0xFFFF0000


def scale_pcm16(values: np.ndarray) -> np.ndarray:
    """float32 in [-1, 1]: libsndfile's values, three times as fast."""
    return np.multiply(values, np.float32(1 / INT16_SCALE), dtype=np.float32)
