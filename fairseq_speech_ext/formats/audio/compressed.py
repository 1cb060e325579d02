"""MP3, AAC, Opus, Vorbis and all else that FFmpeg decodes. Only a full decode gives the length."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import av
import numpy as np

from ...problems import DataError
from .. import limits
from ..binary import REPLACE, require_size
from .decoder import AudioInfo, AudioStream, Decoder, Section
from .truncation import size_of_compressed

_OPTIONS = {
    # No playlists and no protocols: a file can name neither another file nor a host.
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,w64,wav,wv",
    "protocol_whitelist": "none",
    "max_pixels": str(limits.MAX_FRAME_PIXELS),  # FFmpeg looks at a cover picture too
}
_INTEGER_SUBTYPES = {"s16": "PCM_16", "s32": "PCM_32"}
# These forget their past within seconds. AAC does not: its noise generator runs from the start.
_SEEKABLE_CODECS = ("mp2", "mp3", "vorbis", "opus", "flac", "alac", "pcm_")
_SEEK_POINT_SECONDS = 5
_KEPT_VALUES = 1 << 22  # a shorter recording is decoded just once for each opening
_SLACK_SECONDS = 0.25  # a container's duration may include the encoder's delay and padding


class _SeekPoint(NamedTuple):
    sample: int
    timestamp: int
    packet: tuple[int, int]


class _Index(NamedTuple):
    info: AudioInfo
    subtype: str
    points: list[_SeekPoint]


def open_compressed(section: Section, stack: ExitStack) -> Decoder | None:
    """The first sound track, or None if FFmpeg finds no sample."""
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
                        packet.decode()
                except (av.FFmpegError, StopIteration):
                    return
                packets = itertools.chain([packet], packets)
            yield from _arrays(_frames(packets))


def _open(section: Section) -> Any:
    section.seek(0)
    return av.open(section, "r", options=_OPTIONS, metadata_errors="ignore")


def _scan(section: Section) -> tuple[_Index | None, np.ndarray | None]:
    """Decode everything in bounded memory. The samples come too, if they are few."""
    samples, end, formats = 0, 0.0, []
    points: list[_SeekPoint] = []
    kept: list[np.ndarray] = []

    def packets() -> Iterator[Any]:
        nonlocal end
        position, due = None, 0
        for packet in container.demux(track):
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * track.time_base))
                if samples >= due and packet.pos not in (None, position):  # the first in its page
                    points.append(_SeekPoint(samples, packet.pts, _fingerprint(packet)))
                    due = samples + _SEEK_POINT_SECONDS * track.rate
            position = packet.pos
            yield packet

    try:
        container = _open(section)
    except (av.FFmpegError, ValueError):
        return None, None
    with container:
        track = next(iter(container.streams.audio), None)
        if track is None or track.codec_context is None:
            return None, None
        for block in _arrays(_frames(packets()), formats):
            samples += len(block)
            kept = kept if samples * block.shape[1] <= _KEPT_VALUES else []
            kept.append(block)
        if not samples:
            return None, None
        sample_format, _, rate = formats[0]
        _require_duration(container, track, samples / rate, end)
        can_seek = len(formats) == 1 and track.codec_context.name.startswith(_SEEKABLE_CODECS)
    info = AudioInfo(samples, rate, kept[0].shape[1])
    index = _Index(info, _INTEGER_SUBTYPES.get(sample_format, "LOSSY"), points if can_seek else [])
    return index, np.concatenate(kept) if samples * info.channels <= _KEPT_VALUES else None


def _frames(packets: Iterable[Any]) -> Iterator[Any]:
    try:
        for packet in packets:
            try:
                yield from packet.decode()
            except av.InvalidDataError:  # tags lie between the frames of many MP3 files
                if not packet.stream.codec_context.name.startswith("mp"):
                    raise
    except (av.FFmpegError, IndexError) as error:  # the latter: a stream that starts midway
        raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error


def _arrays(frames: Iterable[Any], formats: list[Any] | None = None) -> Iterator[np.ndarray]:
    """[T, C] at the first frame's rate and channels, which change where files were joined."""
    formats = [] if formats is None else formats
    runs = itertools.groupby(frames, lambda f: (f.format.packed.name, f.layout.name, f.rate))
    for found, run in runs:
        formats[1:] = [found]  # the first and the latest
        name, layout, rate = formats[0]
        try:
            resampler = av.AudioResampler(
                name if name in _INTEGER_SUBTYPES else "flt", layout, rate
            )
            for frame in itertools.chain(run, [None]):  # None empties the resampler
                for packed in resampler.resample(frame):
                    yield packed.to_ndarray().reshape(packed.samples, -1)
        except av.FFmpegError as error:
            raise DataError(
                f"has samples that FFmpeg cannot convert ({error})", fix=REPLACE
            ) from error


def _require_duration(container: Any, track: Any, seconds: float, end: float) -> None:
    """Compare with the containers that state a duration; for the others FFmpeg estimates one."""
    kind = container.format.name.partition(",")[0]
    if kind in ("mov", "ogg") and track.duration and track.codec_context.name != "flac":
        stated = float(track.duration * track.time_base)
    elif kind == "matroska" and len(container.streams) == 1 and not track.duration:
        stated = (container.duration or 0) / av.time_base
    else:
        return
    # A recorder may leave gaps, but a gap in Ogg is a page that failed its checksum.
    start = float((track.start_time or 0) * track.time_base)
    found = start + seconds if kind == "ogg" else max(seconds, end)
    if found < stated - _SLACK_SECONDS:
        problem = f"is cut short or damaged: found {found:.2f} s, expected {stated:.2f}"
        raise DataError(problem, fix=REPLACE)


def _fingerprint(packet: Any) -> tuple[int, int]:
    """Timestamps may be rounded or guessed after a seek; a packet's place and bytes are not."""
    return packet.pos or 0, zlib.crc32(bytes(packet))


@functools.lru_cache(maxsize=1024)
def _remembered(*identity: int) -> list[_Index]:
    """A place for a long recording's index, so that its segments do not each decode all of it."""
    return []
