"""TFRecord files of `tf.train.Example` messages, by random access and without TensorFlow.

A record is its payload's length (8 bytes), a checksum of those (4), the payload and its checksum.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import google_crc32c

from ...problems import DataError, PathLike
from .. import limits

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # protobuf's wire types
_BYTES_LIST, _INT64_LIST = 1, 3  # fields of a Feature
_MAX_KEY_BYTES = 4096
_REPLACE = "Copy or write the shard again."


class Span(NamedTuple):
    """Bytes [start, end) of a file."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Example(NamedTuple):
    """The first value of each feature. Byte strings are located, not read."""

    number: int
    """The record's place in its file, from 1."""
    payload: Span
    strings: dict[str, Span]
    integers: dict[str, int]


def scan_examples(stream: BinaryIO, path: PathLike) -> Iterator[Example]:
    """Check every record's header and find its features, reading a few bytes of each."""
    size, start, number = os.fstat(stream.fileno()).st_size, 0, 1
    while start < size:
        payload = _locate_payload(stream, path, number, start, size)
        try:
            example = Example(number, payload, *_locate_features(stream, payload))
        except (ValueError, IndexError) as error:
            problem = f"record {number} is not a tf.train.Example"
            raise DataError(problem, path=path, fix=_REPLACE) from error
        yield example
        start, number = payload.end + _CHECKSUM.size, number + 1


def read_payload(stream: BinaryIO, path: PathLike, number: int, payload: Span) -> bytes:
    """A whole record, with its checksum verified."""
    content = read_span(stream, payload)
    if stream.read(_CHECKSUM.size) != _CHECKSUM.pack(_checksum(content)):
        raise DataError(f"record {number} fails its payload checksum", path=path, fix=_REPLACE)
    return content


def read_span(stream: BinaryIO, span: Span) -> bytes:
    stream.seek(span.start)
    return stream.read(span.size)


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _locate_payload(stream: BinaryIO, path: PathLike, number: int, start: int, size: int) -> Span:
    header = read_span(stream, Span(start, start + _HEADER.size))
    payload = Span(start + _HEADER.size, start + _HEADER.size)
    if len(header) == _HEADER.size:
        length, checksum = _HEADER.unpack(header)
        if checksum != _checksum(header[:8]):
            compressed = start == 0 and header.startswith((b"\x1f\x8b", b"\x78\x9c"))
            raise DataError(
                f"record {number} has a bad header at byte {start}",
                path=path,
                fix="The shard is compressed: unpack it." if compressed else _REPLACE,
            )
        payload = Span(payload.start, payload.start + length)
    if (end := payload.end + _CHECKSUM.size) > size:
        raise DataError(
            f"is cut short in record {number}: found {size} bytes, expected at least {end}",
            path=path,
            fix=_REPLACE,
        )
    if payload.size > limits.MAX_READ_BYTES:
        raise DataError(
            f"record {number} has {payload.size} bytes, and the limit is "
            f"{limits.MAX_READ_BYTES >> 20} MiB",
            path=path,
            fix="Cut it into shorter pieces.",
        )
    return payload


def _locate_features(stream: BinaryIO, payload: Span) -> tuple[dict[str, Span], dict[str, int]]:
    strings, integers = {}, {}
    for _, features in _fields(stream, payload):
        for _, entry in _fields(stream, features):
            parts = dict(_fields(stream, entry))
            if not parts.keys() >= {1, 2} or parts[1].size > _MAX_KEY_BYTES:
                raise ValueError("a map entry needs a short key and a value")
            key = read_span(stream, parts[1]).decode()
            for kind, values in _fields(stream, parts[2]):
                for _, first in islice(_fields(stream, values), 1):
                    if kind == _BYTES_LIST:
                        strings[key] = first
                    elif kind == _INT64_LIST and first.size:
                        stream.seek(first.start)  # packed or not, a varint starts here
                        integers[key] = _varint(stream)
    return strings, integers


def _fields(stream: BinaryIO, message: Span) -> Iterator[tuple[int, Span]]:
    """The number of each field in a protobuf message, and where its value lies."""
    position = message.start
    for _ in range(limits.MAX_RECORD_FIELDS + 1):
        if position == message.end:
            return
        stream.seek(position)
        number, wire_type = divmod(_varint(stream), 8)
        start = stream.tell()
        if wire_type == _DELIMITED:
            size = _varint(stream)
            start = stream.tell()
        elif wire_type == _VARINT:
            _varint(stream)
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


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a varint has over ten bytes")
