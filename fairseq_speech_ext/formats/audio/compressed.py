"""MP3, AAC, Opus, Vorbis and all else that FFmpeg decodes. Only a full decode gives the length."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import av
import numpy as np

from ...problems import DataError
from .. import limits
from ..binary import REPLACE, require_plausible_sound, require_size
from ..ffmpeg import AUDIO_FAILURES, convert_audio, open_container
from .decoder import AudioInfo, AudioStream, Decoder, Section
from .truncation import size_of_compressed

_OPTIONS = {
    # No playlists and no protocols: a file can name neither another file nor a host.
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,w64,wav,wv",
    "protocol_whitelist": "none",
    "max_pixels": str(limits.MAX_FRAME_PIXELS),  # FFmpeg looks at a cover picture too
}
_SUBTYPES = {"s16": "PCM_16", "s32": "PCM_32", "flt": "LOSSY"}  # others are converted to floats
# These forget their past within seconds. AAC does not: its noise generator runs from the start.
_SEEKABLE_CODECS = ("mp2", "mp3", "vorbis", "opus", "flac", "alac", "pcm_")
_SEEK_POINT_SECONDS = 5
_KEPT_VALUES = 1 << 22  # a shorter recording is decoded just once for each opening
_MP3_TAG = re.compile(rb"ID3[\2-\4]\0|TAG|LYRICSBEGIN")
_SLACK_SECONDS = 0.6  # the longest usual packet, or an encoder's delay and padding


class _SeekPoint(NamedTuple):
    sample: int
    timestamp: int
    packet: tuple[int, int]


class _Index(NamedTuple):
    info: AudioInfo
    subtype: str
    points: list[_SeekPoint]


def open_compressed(section: Section, stack: ExitStack) -> Decoder | None:
    """Open the first sound track, or return None if FFmpeg finds no sample."""
    require_size(section.size, size_of_compressed(section))
    remembered = []
    if section.descriptor is not None:
        file = os.fstat(section.descriptor)
        remembered = _remembered(
            file.st_dev, file.st_ino, file.st_ctime_ns, section.start, section.size
        )
    index, kept = (remembered[0], None) if remembered else _scan(section)
    if index is None:
        return None
    if kept is None:
        remembered[:] = [index]
    decoder = _FFmpeg(section, index, kept)
    stack.callback(decoder.close)
    return decoder


class _FFmpeg:
    may_be_cut = False

    def __init__(self, section: Section, index: _Index, kept: np.ndarray | None) -> None:
        self.info, self.subtype, self._points = index
        self._section, self._kept = section, kept
        self._blocks: Generator[np.ndarray, None, None] | None = None

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._kept is not None:
            return self._kept[start:stop]
        point = bisect.bisect(self._points, (start + 1,)) - 1
        first = self._points[point].sample if point > 1 else 0
        if self._blocks is None or start < self._stream.start or first > self._stream.decoded:
            self._restart(point if first else None)
            if self._stream.decoded == first:  # the seek missed its packet
                self._restart(None)
        return self._stream[start:stop]

    def close(self) -> None:
        if self._blocks is not None:
            self._blocks.close()

    def _restart(self, point: int | None) -> None:
        self.close()
        self._blocks = self._decode(point)
        self._stream: AudioStream = AudioStream(
            self._blocks, self._points[point].sample if point else 0
        )

    def _decode(self, point: int | None) -> Generator[np.ndarray, None, None]:
        with _open(self._section) as container:
            track = container.streams.audio[0]
            packets = container.demux(track)
            if point:  # decoding from the point before lets the decoder settle
                wanted = self._points[point].packet
                try:
                    container.seek(self._points[point - 1].timestamp, stream=track)
                    while (found := _fingerprint(packet := next(packets))) != wanted:
                        if found[0] > wanted[0]:
                            return
                        _frames(packet)
                except (av.FFmpegError, StopIteration):
                    return
                packets = itertools.chain([packet], packets)
            yield from _arrays((frame for each in packets for frame in _frames(each) or ()), [])


def _open(section: Section) -> Any:
    section.seek(0)
    return open_container(section, options=_OPTIONS)


def _scan(section: Section) -> tuple[_Index | None, np.ndarray | None]:
    """Decode everything in bounded memory. Return the index, and the samples if they are few."""
    try:
        container = _open(section)
    except (av.FFmpegError, ValueError):
        return None, None
    points: list[_SeekPoint] = []
    last = 0

    def frames() -> Iterator[Any]:
        nonlocal last
        position, decoded, due, stored, has_tags, is_damaged = None, 0, 0, 0, False, False
        for packet in container.demux(track):
            if packet.pts is not None:
                last = packet.pts
                if decoded >= due and packet.pos not in (None, position):  # the first in its page
                    points.append(_SeekPoint(decoded, packet.pts, _fingerprint(packet)))
                    due = decoded + _SEEK_POINT_SECONDS * track.codec_context.rate
            position, stored = packet.pos, stored + packet.size
            if (found := _frames(packet)) is None and decoded:
                # Joined files have tags between their frames, and anything may trail the last.
                has_tags = has_tags or bool(_MP3_TAG.search(bytes(packet)))
                is_damaged = not has_tags
            for frame in found or ():
                if is_damaged:  # all that follows would come too early
                    problem = f"has a damaged frame at {decoded / frame.rate:.2f} s"
                    raise DataError(problem, fix=REPLACE)
                decoded += frame.samples
                require_plausible_sound(decoded * frame.layout.nb_channels, stored)
                yield frame

    with container:
        track: Any = next(iter(container.streams.audio), None)
        if track is None or track.codec_context is None:
            return None, None
        samples, kept, formats = 0, list[np.ndarray](), list[Any]()
        for block in _arrays(frames(), formats):
            samples += len(block)
            if samples * block.shape[1] > _KEPT_VALUES:
                kept.clear()
            kept.append(block)
        if not samples:
            return None, None
        sample_format, _, rate = formats[0]
        _require_duration(container, track, samples / rate, float(last * track.time_base))
        can_seek = len(formats) == 1 and track.codec_context.name.startswith(_SEEKABLE_CODECS)
    info = AudioInfo(samples, rate, kept[0].shape[1])
    index = _Index(info, _SUBTYPES.get(sample_format[:3], "LOSSY"), points if can_seek else [])
    return index, np.concatenate(kept) if samples * info.channels <= _KEPT_VALUES else None


def _frames(packet: Any) -> list[Any] | None:
    """Decode a packet. Return None for bytes of an MP3 file that are no frame, such as a tag."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        if packet.stream.codec_context.name.startswith("mp"):
            return None
        raise


def _arrays(frames: Iterable[Any], formats: list[Any]) -> Iterator[np.ndarray]:
    """Yield blocks [T, C] in the first frame's format, which may change where files were joined.

    `formats` gets the first format and the latest other one.
    """
    runs = itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate))
    try:
        for found, run in runs:
            formats[1:] = [found]
            name, layout, rate = formats[0]
            packed = name[:3] if name[:3] in _SUBTYPES else "flt"
            yield from convert_audio(run, packed, layout, rate)
    except DataError:
        raise
    except AUDIO_FAILURES as error:
        raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error


def _require_duration(container: Any, track: Any, seconds: float, last: float) -> None:
    """Compare the decoded `seconds` with the length that the container states, if it does.

    `last` is the time of the last packet.
    """
    kind = container.format.name.partition(",")[0]
    start = float((track.start_time or 0) * track.time_base)
    found, expected = max(start + seconds, last), 0.0  # a recorder may leave gaps
    if kind == "mov" and track.duration:
        expected = float(track.duration * track.time_base)
    elif kind == "matroska" and len(container.streams) == 1 and not track.duration:
        expected = (container.duration or 0) / av.time_base
    elif kind == "ogg" and track.codec_context.name != "flac":  # a gap is a page with a bad sum
        found, expected = seconds, last - start
    if found < expected - _SLACK_SECONDS:
        problem = f"is cut short or damaged: found {found:.2f} s, expected {expected:.2f}"
        raise DataError(problem, fix=REPLACE)


def _fingerprint(packet: Any) -> tuple[int, int]:
    """Identify a packet by place and bytes, since its timestamp may be a guess after a seek."""
    return packet.pos or 0, zlib.crc32(bytes(packet))


@functools.lru_cache(maxsize=1024)
def _remembered(*identity: int) -> list[_Index]:
    """Return a place for a long recording's index, so that not each segment decodes all of it."""
    return []
