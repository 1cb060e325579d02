"""What a video file's container promises. FFmpeg decodes one that is cut short without an error."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ...problems import DataError
from ..binary import require_size

ENCODE_AGAIN = "Encode it again or leave it out."

_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide")
_MATROSKA, _SEGMENT = b"\x1aE\xdf\xa3", b"\x18S\x80g"
# Only containers get to FFmpeg: a playlist would make it open other files.
_OTHER_STARTS = (b"\0\0\1\xba", b"\0\0\1\xb3", b"G@", b"FLV\1", b"OggS", b"0&\xb2u", b"YUV4MPEG2")
_PARENTS = (b"edts", b"mdia", b"minf", b"stbl")
_MAX_BOXES = 1 << 16
_MAX_INDEX_BYTES = 64 << 20


class VideoInfo(NamedTuple):
    frames: int
    height: int
    width: int


def read_video_header(stream: BinaryIO) -> VideoInfo | None:
    """See that the file is whole. None means that only decoding gives its exact shape."""
    head = stream.read(256)
    size = stream.seek(0, os.SEEK_END)
    if head[4:8] in _MP4_STARTS:
        return _mp4(stream, size)
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        if (length := int.from_bytes(head[4:8], "little")) != 0xFFFFFFFF:
            require_size(size, 8 + length)
    elif head.startswith(_MATROSKA):
        require_size(size, _matroska_size(head))
    elif not head.startswith(_OTHER_STARTS) and head[4:6] != b"G@":  # the latter is M2TS
        raise undecodable(size)
    return None


def undecodable(size: int) -> DataError:
    return DataError(f"no video frame could be decoded from its {size} bytes", fix=ENCODE_AGAIN)


def _matroska_size(head: bytes) -> int:
    before, _, rest = head.partition(_SEGMENT)
    width = 9 - rest[0].bit_length() if rest else 9
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width], "big") & unknown
    return 0 if width > 8 or length == unknown else len(before) + len(_SEGMENT) + width + length


def _mp4(stream: BinaryIO, size: int) -> VideoInfo | None:
    index = None
    for name, start, end in _boxes(stream, size):
        if name in (b"moov", b"mdat", b"moof"):  # anything may trail them
            require_size(size, end)
        if name == b"moov":
            index = start, end
    if index is None:
        raise DataError(
            f"is cut short: its {size} bytes hold no MP4 index (moov)", fix=ENCODE_AGAIN
        )
    if index[1] - index[0] > _MAX_INDEX_BYTES:
        return None
    stream.seek(index[0])
    movie = list(_children(stream.read(index[1] - index[0])))
    tracks = (dict(_children(content)) for name, content in movie if name == b"trak")
    try:
        track = next(track for track in tracks if track[b"hdlr"][8:12] == b"vide")
        return _shape({**dict(movie), **track})
    except (KeyError, IndexError, StopIteration, struct.error):
        return None


def _shape(boxes: dict[bytes, bytes]) -> VideoInfo | None:
    (frames,) = struct.unpack_from(">I", boxes[b"stsz"], 8)
    width, height = struct.unpack_from(">HH", boxes[b"stsd"], 40)
    upright = boxes[b"tkhd"][-44:-36] == b"\0\1\0\0\0\0\0\0"  # OpenCV turns the others
    in_fragments = b"mvex" in boxes
    if frames and width and height and upright and not in_fragments and _shows_all(boxes, frames):
        return VideoInfo(frames, height, width)
    return None


def _shows_all(boxes: dict[bytes, bytes], frames: int) -> bool:
    """An edit list can hide frames at either end, as after `ffmpeg -ss ... -c copy`."""
    if (edits := boxes.get(b"elst")) is None:
        return True
    count, shown, skipped = struct.unpack_from(">IQq" if edits[0] else ">IIi", edits, 4)
    (delay,) = struct.unpack_from(">i", boxes[b"ctts"], 12) if b"ctts" in boxes else (0,)
    ticks = sum(run * step for run, step in struct.iter_unpack(">II", boxes[b"stts"][8:]))
    movie_scale, media_scale = (
        struct.unpack_from(">I", boxes[name], 20 if boxes[name][0] else 12)[0]
        for name in (b"mvhd", b"mdhd")
    )
    to_the_end = shown * media_scale >= ticks * movie_scale * (1 - 0.5 / frames)
    return count == 1 and 0 <= skipped <= delay and to_the_end


def _children(
    content: bytes, parents: tuple[bytes, ...] = _PARENTS
) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each box, with those of `parents` in their place."""
    for name, start, end in _boxes(io.BytesIO(content), len(content)):
        if name in parents:
            yield from _children(content[start:end], parents[parents.index(name) + 1 :])
        elif name != b"hdlr" or b"minf" in parents:  # QuickTime has a second one further down
            yield name, content[start:end]


def _boxes(stream: BinaryIO, size: int) -> Iterator[tuple[bytes, int, int]]:
    """Each box's name, and where its content starts and should end."""
    at = 0
    for _ in range(_MAX_BOXES):
        if at + 8 > size:
            return
        stream.seek(at)
        length, name, long_length = struct.unpack(">I4sQ", stream.read(16).ljust(16, b"\0"))
        start = at + (16 if length == 1 else 8)
        at += long_length if length == 1 else length or size - at
        if at < start:
            return
        yield name, start, at
