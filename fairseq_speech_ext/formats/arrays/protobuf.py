"""The fields of a protobuf message, located without a schema. Damage raises `ValueError` or
`IndexError`, which the reader of each format puts into its own words.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .. import limits

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # protobuf's wire types


class Span(NamedTuple):
    """Bytes [start, end) of a file."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def read_span(stream: BinaryIO, span: Span) -> bytes:
    stream.seek(span.start)
    return stream.read(span.size)


def fields(stream: BinaryIO, message: Span) -> Iterator[tuple[int, Span]]:
    """Yield the number of each field in a protobuf message, and where its value lies."""
    position = message.start
    for _ in range(limits.MAX_RECORD_FIELDS + 1):
        if position == message.end:
            return
        stream.seek(position)
        number, wire_type = divmod(read_varint(stream), 8)
        start = stream.tell()
        if wire_type == _DELIMITED:
            size = read_varint(stream)
            start = stream.tell()
        elif wire_type == _VARINT:
            read_varint(stream)
            size = stream.tell() - start
        elif wire_type in (_FIXED32, _FIXED64):
            size = 4 if wire_type == _FIXED32 else 8
        else:
            raise ValueError(f"unknown wire type {wire_type}")
        position = start + size
        if position > message.end:
            raise ValueError("a field runs past its message")
        yield number, Span(start, position)
    raise ValueError("a message has too many fields")


def read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a varint has over ten bytes")
