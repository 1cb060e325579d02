"""How long an audio file should be. libsndfile reads one that is cut short without a word."""

from __future__ import annotations

import re
import struct
from typing import BinaryIO, NamedTuple

from .plain_wav import is_placeholder

_CHUNKED = {b"RIFF": "<4sI", b"RF64": "<4sI", b"RIFX": ">4sI", b"FORM": ">4sI"}
_MAX_CHUNKS = 1000  # before the samples; real files have a handful
_OGG_PAGE, _OGG_HEADER_BYTES, _LONGEST_OGG_PAGE = b"OggS\0", 27, 65307
_NIST_FIELD = re.compile(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,18})\s")
_XING = re.compile(rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})", re.DOTALL)


class Promise(NamedTuple):
    size: int = 0
    """The bytes up to the last sample, or 0 if the header does not say."""
    blank_at: int | None = None
    """Where a program that wrote a WAV file to a pipe left 0 as the size of its samples."""


def read_promise(stream: BinaryIO, size: int) -> Promise:
    """`stream` starts with the file, which has `size` bytes."""
    stream.seek(0)
    head = stream.read(48).ljust(48, b"\0")
    if head[:4] in _CHUNKED:
        return _chunked(stream, head, size)
    if head.startswith(b"riff"):  # Wave64
        (total,) = struct.unpack_from("<Q", head, 16)
        return Promise(total if total < 1 << 60 else 0)
    if head.startswith(b".snd"):
        start, length = struct.unpack_from(">II", head, 4)
        return Promise(0 if is_placeholder(length) else start + length)
    if head.startswith(b"NIST_1A\n   1024"):
        return _nist(head + stream.read(1024 - len(head)))
    if head.startswith(_OGG_PAGE):
        return _ogg(stream, size)
    if head.startswith((b"ID3", b"\xff")):
        return _mp3(stream, head)
    return Promise()


def _chunked(stream: BinaryIO, head: bytes, size: int) -> Promise:
    chunk, at = struct.Struct(_CHUNKED[head[:4]]), 12
    for _ in range(_MAX_CHUNKS):
        stream.seek(at)
        if len(header := stream.read(chunk.size)) < chunk.size:
            break
        name, length = chunk.unpack(header)
        at += chunk.size
        if name in (b"data", b"SSND"):
            if length == 0xFFFFFFFF and head[12:16] == b"ds64":
                return Promise(at + struct.unpack_from("<Q", head, 28)[0])
            if length == 0 and chunk.unpack_from(head)[1] + chunk.size != size:
                return Promise(blank_at=at - 4)
            return Promise(0 if is_placeholder(length) else at + length)
        at += length + length % 2
    return Promise()


def _nist(header: bytes) -> Promise:
    if b"embedded-" in header:  # compressed, which libsndfile refuses in its own words
        return Promise()
    fields = {name: int(value) for name, value in _NIST_FIELD.findall(header)}
    width = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 0)
    return Promise(1024 + fields.get(b"sample_count", 0) * width)


def _ogg(stream: BinaryIO, size: int) -> Promise:
    start = stream.seek(max(size - _LONGEST_OGG_PAGE, 0))
    before, found, rest = stream.read(_LONGEST_OGG_PAGE).rpartition(_OGG_PAGE)
    page = (found + rest).ljust(_OGG_HEADER_BYTES, b"\0")
    is_last, table = page[5] & 4, _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    end = start + len(before) + table + sum(page[_OGG_HEADER_BYTES:table])
    return Promise(end if is_last else max(end, size) + _OGG_HEADER_BYTES)


def _mp3(stream: BinaryIO, head: bytes) -> Promise:
    start = 0
    if head.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    stream.seek(start)
    xing = _XING.match(stream.read(64))
    # Some encoders count the tag and others do not.
    return Promise(int.from_bytes(xing[1], "big") if xing else 0)
