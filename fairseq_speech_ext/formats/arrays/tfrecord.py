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
from .protobuf import Span, fields, read_span, read_varint

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_BYTES_LIST, _INT64_LIST = 1, 3  # fields of a Feature
_MAX_KEY_BYTES = 4096
_REPLACE = "Copy or write the shard again."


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
    """Read a whole record, and verify its checksum."""
    content = read_span(stream, payload)
    if stream.read(_CHECKSUM.size) != _CHECKSUM.pack(masked_checksum(content)):
        raise DataError(f"record {number} fails its payload checksum", path=path, fix=_REPLACE)
    return content


def masked_checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _locate_payload(stream: BinaryIO, path: PathLike, number: int, start: int, size: int) -> Span:
    header = read_span(stream, Span(start, start + _HEADER.size))
    payload = Span(start + _HEADER.size, start + _HEADER.size)
    if len(header) == _HEADER.size:
        length, checksum = _HEADER.unpack(header)
        if checksum != masked_checksum(header[:8]):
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
    for _, features in fields(stream, payload):
        for _, entry in fields(stream, features):
            parts = dict(fields(stream, entry))
            if not parts.keys() >= {1, 2} or parts[1].size > _MAX_KEY_BYTES:
                raise ValueError("a map entry needs a short key and a value")
            key = read_span(stream, parts[1]).decode()
            for kind, values in fields(stream, parts[2]):
                for _, first in islice(fields(stream, values), 1):
                    if kind == _BYTES_LIST:
                        strings[key] = first
                    elif kind == _INT64_LIST and first.size:
                        stream.seek(first.start)  # packed or not, a varint starts here
                        integers[key] = read_varint(stream)
    return strings, integers
