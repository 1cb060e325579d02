"""`wav.scp` and `segments`: reading utterances by window, and writing both files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...problems import STRICT, DataError, PathLike, Problems
from ..audio.clips import AudioInfo, OpenAudio
from ..limits import MAX_KEY_BYTES
from .scp import Scp, parse_location
from .sound import open_sound
from .table import KaldiTable, write_table

_MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_SEGMENT_FIX = "Write: utterance recording start end [channel], in seconds; -1 is the end."


class Segment(NamedTuple):
    """A line of `segments`, in seconds. An `end` of -1 is the end of the recording."""

    utterance: str
    recording: str
    start: float
    end: float
    channel: int | None = None


class WavScp:
    """The utterances of a `wav.scp`, or of `segments` where that is given, by position.

    `table` has their keys. An entry is an audio file, audio inside an ark, or a command.
    """

    def __init__(
        self,
        path: PathLike,
        segments: PathLike | None = None,
        *,
        allow_pipes: bool = False,
        base: PathLike | None = None,
        problems: Problems = STRICT,
    ) -> None:
        self.recordings = Scp(path, allow_pipes=allow_pipes, base=base, problems=problems)
        self.table = self.recordings if segments is None else KaldiTable(segments, problems)
        self.recording_rows = np.arange(len(self.recordings))
        if segments is not None:
            (named,) = self.table.cached("recordings", lambda: [_check_segments(self.table)])
            rows = self.recordings.require(named, segments)
            self.table.keep(rows >= 0)
            self.recording_rows = rows[rows >= 0]

    def __len__(self) -> int:
        return len(self.table)

    def segment(self, position: int) -> Segment:
        """Return an utterance's segment. Without `segments`, that is its whole recording."""
        key = self.table.key(position)
        if self.table is self.recordings:
            return Segment(key, key, 0.0, -1.0)
        return parse_segment(self.table, position)

    def info(self, position: int) -> AudioInfo:
        with self.open(position) as utterance:
            utterance.require_end()
            return utterance.info

    def read(self, position: int, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        with self.open(position) as utterance:
            return utterance.read(rate, start, stop)

    @contextmanager
    def open(self, position: int) -> Iterator[OpenAudio]:
        """Open an utterance, or run its command, once for both its length and its samples."""
        with (
            self.recordings.open(self.recording_rows[position]) as (stream, location),
            open_sound(stream, location) as sound,
        ):
            samples = range(*location.row_span(sound.info.samples))
            channels = range(*location.column_span(sound.info.channels))
            if self.table is not self.recordings:
                samples, channels = self._cut(position, samples, channels, sound.info.rate)
            yield OpenAudio(sound, samples, channels)

    def _cut(
        self, position: int, samples: range, channels: range, rate: int
    ) -> tuple[range, range]:
        try:
            return cut_segment(self.segment(position), samples, channels, rate)
        except DataError as error:
            raise self.table.error(position, error.cause, error.fix) from error


def cut_segment(
    segment: Segment, samples: range, channels: range, rate: int
) -> tuple[range, range]:
    """Return the segment's part of a recording's samples and channels."""
    _, recording, start, end, channel = segment
    seconds = len(samples) / rate
    cut = samples[int(start * rate + 0.5) : None if end == -1 else int(end * rate + 0.5)]
    if not cut or end > seconds + _MAX_OVERSHOOT_SECONDS:
        problem = f"runs from {start:g} to {end:g} s, but {recording!r} lasts {seconds:g} s"
        raise DataError(problem, fix="Correct the times.")
    if channel is not None and channel >= len(channels):
        problem = f"asks for channel {channel}, but {recording!r} has {len(channels)}"
        raise DataError(problem, fix="Count channels from 0.")
    return cut, channels if channel is None else channels[channel : channel + 1]


def write_wav_scp(path: PathLike, recordings: Iterable[tuple[str, PathLike]]) -> None:
    """Write (key, audio file) rows, with absolute paths. `as_key` turns a name into a key."""
    rows = [(key, os.path.abspath(audio)) for key, audio in recordings]
    for key, audio in rows:
        if audio.endswith("|") or (audio.endswith("]") and parse_location(audio, "").path != audio):
            raise DataError(
                "would be read as a command or a range", path=audio, item=key, fix="Rename it."
            )
    write_table(path, rows)


def write_segments(path: PathLike, segments: Iterable[Segment]) -> None:
    """Write `segments` with six decimals, which round to the same samples at any audio rate."""

    def value(segment: Segment) -> str:
        end = "-1" if segment.end == -1 else f"{segment.end:.6f}"
        channel = "" if segment.channel is None else f" {segment.channel}"
        return f"{segment.recording} {segment.start:.6f} {end}{channel}"

    write_table(path, ((segment.utterance, value(segment)) for segment in segments))


def _check_segments(table: KaldiTable) -> np.ndarray:
    """Leave out the bad rows, and return the recording of each other one."""
    recordings, good = [], np.ones(len(table), bool)
    for position in range(len(table)):
        try:
            recording = parse_segment(table, position).recording
            recordings.append(recording[: MAX_KEY_BYTES + 1].encode())  # a longer one is no key
        except DataError as error:
            table.problems.reject(error)
            good[position] = False
    table.keep(good)
    return np.array(recordings)


def parse_segment(table: KaldiTable, position: int) -> Segment:
    value = table.value(position)
    try:
        recording, first, last, *rest = value.split()
        start, end = float(first), float(last)
        channel = int(" ".join(rest)) if rest else None
    except ValueError as error:
        raise table.error(position, f"found {value[:80]!r}", _SEGMENT_FIX) from error
    if not (0 <= start < math.inf and (end == -1 or start < end < math.inf)) or (channel or 0) < 0:
        problem = f"found {value[:80]!r}, expected 0 <= start < end and a channel from 0"
        raise table.error(position, problem, _SEGMENT_FIX)
    return Segment(table.key(position), recording, start, end, channel)
