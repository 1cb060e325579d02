"""The audio that an scp entry points to: a file, a part of an ark, or a command's output."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import BinaryIO

from ...problems import DataError
from ..audio.clips import open_decoder
from ..audio.decoder import Decoder
from ..binary import peek
from .scp import Location, enter_payload, require_bytes


def open_sound(stream: BinaryIO, location: Location) -> AbstractContextManager[Decoder]:
    return open_decoder(stream, *_extent(stream, location))


def _extent(stream: BinaryIO, location: Location) -> tuple[int, int]:
    """Return the offset of the audio's first byte, and its size."""
    head = peek(stream, 8)
    if head.startswith(b"PKL"):
        raise DataError("is a pickle, which could run code", fix="Store the audio as WAV or FLAC.")
    if head.startswith(b"AUDIO"):
        size = enter_payload(stream, b"AUDIO")
        return stream.tell(), size
    if location.offset and head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:], "little")
        require_bytes(stream, size)
        return location.offset, size
    if location.offset or location.datasets:
        raise DataError(f"starts with {head!r}, which is not audio", fix="Correct the entry.")
    return 0, stream.seek(0, os.SEEK_END)
