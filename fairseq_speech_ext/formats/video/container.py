"""Opening a video file with PyAV."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from ...problems import DataError, PathLike
from ..binary import reading, require_size
from ..ffmpeg import open_container
from ..members import MemberFile, member_at

VIDEO_SUFFIXES: tuple[str, ...] = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")
VIDEO_SUFFIXES += (".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv")
ENCODE_AGAIN = "Encode it again or leave it out."
# FFmpeg gets one open file and no playlist format, so it opens no other file and no address.
_DEMUXERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,flv,live_flv,ogg,asf,yuv4mpegpipe"
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide")
_OTHER_STARTS = (b"\x1aE\xdf\xa3", b"\0\0\1\xba", b"FLV")  # Matroska, MPEG and Flash


def is_video(path: PathLike) -> bool:
    """Tell a video by its suffix. An archive's member has none, so its first bytes count."""
    if member_at(path):
        with suppress(DataError), reading(path) as file:
            head = file.read(12)
            is_mp4 = head[4:8] in _MP4_STARTS and head[8:11] not in (b"M4A", b"M4B")
            return is_mp4 or head[8:] == b"AVI " or head.startswith(_OTHER_STARTS)
    return os.fspath(path).lower().endswith(VIDEO_SUFFIXES)


def has_picture(path: PathLike) -> bool:
    """Return whether this is a video that holds more than sound, or one that cannot be opened."""
    if not is_video(path):
        return False
    with suppress(DataError), open_video(path) as container:
        return picture_track(container) is not None
    return True


@contextmanager
def open_video(path: PathLike, *, sound: bool = False) -> Iterator[InputContainer]:
    """Open a video file. FFmpeg's errors in the block become a `DataError` that names it."""
    with reading(path, "video", buffering=0) as file:
        head, size = file.read(256), file.seek(0, os.SEEK_END)
        require_size(size, _stated_size(file, head, size))
        file.seek(0)
        options = {"protocol_whitelist": "fd", "format_whitelist": _DEMUXERS}
        if not (is_member := isinstance(file, MemberFile)):
            options["fd"] = str(file.fileno())
        if known := "mp4" if head[4:8] in _MP4_STARTS and not sound else None:
            # Its index says all, so spare FFmpeg's parsing and trial decoding.
            options.update(codec_whitelist="none", fflags="+noparse+nofillin")
        problem = f"no video frame could be decoded from its {size} bytes"
        try:
            source = file if is_member else "fd:"
            with open_container(source, format=known, container_options=options) as container:
                problem = "cannot be decoded"
                yield container
        except av.FFmpegError as error:
            raise DataError(f"{problem} ({error.strerror})", fix=ENCODE_AGAIN) from error


def picture_track(container: InputContainer) -> av.VideoStream | None:
    """Return the first video track that is not a cover picture."""
    tracks = container.streams.video
    return next((each for each in tracks if not each.disposition & Disposition.attached_pic), None)


def _stated_size(file: BinaryIO, head: bytes, size: int) -> int:
    """Return the bytes that the container states, or 0. FFmpeg takes a cut for the file's end."""
    if head[8:12] == b"AVI " and head[4:8] != b"\xff" * 4:
        return 8 + int.from_bytes(head[4:8], "little")
    if head.startswith(b"\x1aE\xdf\xa3") and (rest := head.partition(b"\x18S\x80g")[2]):
        width = 9 - rest[0].bit_length()  # Matroska's segment
        length = int.from_bytes(rest[:width], "big") & (unknown := (1 << 7 * width) - 1)
        return 0 if length == unknown else len(head) - len(rest) + width + length
    at, stated, length = 0, 0, 8
    while head[4:8] in _MP4_STARTS and length >= 8 and at + 8 <= size:
        file.seek(at)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        at += (length := long_length if length == 1 else length)
        stated = at if name in (b"moov", b"mdat", b"moof") else stated  # anything may trail them
    return stated
