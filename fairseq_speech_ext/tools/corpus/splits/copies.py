"""Finding the recordings that hold the same sound: links, copies, and segments that overlap."""

from __future__ import annotations

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ....formats.binary import reading
from ....formats.digests import Digests
from ....formats.kaldi.command_output import command_output
from ....formats.kaldi.scp import Location
from ....formats.members import member_at
from ....problems import DataError
from ...parallel import available_cores
from ..recordings import Recording
from .names import strictness

_SAMPLE_BYTES = 1024
_TOUCHING_SECONDS = 1e-3  # lists round their times


class Source(NamedTuple):
    """Where a whole track is stored: a file, an offset in an ark, or a command's output."""

    path: str
    offset: int = 0
    command: str = ""

    @classmethod
    def of(cls, recording: Recording) -> Source:
        if not (entry := recording.entry):
            return cls(str(recording.path))
        return cls(str(recording.path), entry.offset, entry.path if entry.is_command else "")


def interval(recording: Recording) -> tuple[float, float]:
    """Return the part of its track that a recording takes."""
    if span := recording.span:
        return span.start, math.inf if span.end == -1 else span.end
    return (recording.entry and recording.entry.rows) or (0, math.inf)


def overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    return min(one[1], other[1]) - max(one[0], other[0]) > _TOUCHING_SECONDS


class Contents:
    """Compares recordings by their content, and reads as little as it can for that."""

    def __init__(self, *, allow_pipes: bool) -> None:
        self.digests = Digests()
        self._allow_pipes = allow_pipes
        self._files: dict[str, tuple[Hashable, int]] = {}
        self._outputs: dict[Source, str | None] = {}

    def size(self, source: Source) -> int:
        """Return the bytes of the source's file: 0 for a command, or where there is none."""
        return 0 if source.command else self._file(source.path)[1]

    def digest(self, source: Source, digests: Digests | None = None) -> str | None:
        """Return the digest of the source's file or of its command's output; None if that fails."""
        if source.command:
            self.run_commands([source])
            return self._outputs[source]
        return (digests or self.digests).of(source.path) if self.size(source) else None

    def run_commands(self, sources: Iterable[Source]) -> None:
        """Run these sources' commands side by side, once each, and keep the outputs' digests."""
        if new := list({each for each in sources if each.command and each not in self._outputs}):
            with ThreadPoolExecutor(available_cores()) as pool:
                self._outputs.update(zip(new, pool.map(self._output_digest, new)))

    def without_links(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Keep one of the recordings that are the same part of the very same file."""
        same = defaultdict(list)
        for each in recordings:
            entry = each.entry and (each.entry if each.is_command else each.entry[1:])
            files = [self._file(str(path))[0] for path in (each.path, each.video) if path]
            same[(*files, entry, each.span and each.span[2:])].append(each)
        return [min(names, key=_preference) if names[1:] else names[0] for names in same.values()]

    def groups(self, recordings: Sequence[Recording]) -> list[list[int]]:
        """Return the recordings' positions, in groups that share no sound with each other."""
        sounds = [Source.of(each) for each in recordings]
        videos = [Source(str(each.video)) if each.video else None for each in recordings]
        self.run_commands(sounds)
        tests = self._rough_size, self._sample, self._whole
        first = _first_alike({*sounds, *filter(None, videos)}, tests)
        pairs = [(first.get(s, s), v and first.get(v, v)) for s, v in zip(sounds, videos)]
        bare = {video for sound, video in pairs if sound == video}  # copied without its audio file
        tracks = defaultdict(list)
        for position, (sound, video) in enumerate(pairs):
            tracks[video if video in bare else sound, video].append(position)
        groups: list[list[int]] = []
        for positions in tracks.values():
            covered = 0.0, 0.0
            for part, position in sorted((interval(recordings[p]), p) for p in positions):
                if not overlap(covered, part):
                    groups.append([])
                groups[-1].append(position)
                covered = 0, max(covered[1], part[1])
        return groups

    def _file(self, path: str) -> tuple[Hashable, int]:
        """Return what the file system knows the file by, and its size."""
        if path not in self._files:
            self._files[path] = path, 0
            with suppress(OSError, ValueError):
                file, offset, size = member_at(path) or (path, 0, None)
                status = os.stat(file)
                inode = status.st_ino and (status.st_dev, status.st_ino, offset)  # some have none
                self._files[path] = inode or path, status.st_size if size is None else size
        return self._files[path]

    def _rough_size(self, source: Source) -> int | None:
        return -1 if source.command or source.offset else self.size(source) or None

    def _sample(self, source: Source) -> int | str | None:
        """Return a hash of bytes from a file's middle, or from the header of an ark's entry."""
        if source.command:
            return self.digest(source)
        with suppress(DataError), reading(source.path, buffering=0) as stream:
            start = source.offset or max(0, self.size(source) - _SAMPLE_BYTES) // 2
            stream.seek(start)
            return hash(stream.read(_SAMPLE_BYTES))
        return None

    def _whole(self, source: Source) -> str | None:
        if source.command or not source.offset:
            return self.digest(source)
        entry = Recording("", "", Path(source.path), entry=Location(source.path, source.offset))
        with suppress(DataError), entry.open() as audio:
            return hashlib.sha256(audio.read(audio.info.rate).tobytes()).hexdigest()
        return None

    def _output_digest(self, source: Source) -> str | None:
        with suppress(DataError):  # the job reports it, if it needs this recording
            if self._allow_pipes:
                output = command_output(source.command, source.path)
                return hashlib.sha256(output.read()).hexdigest()
        return None


def _preference(recording: Recording) -> tuple[Any, ...]:
    """Rank the names of one file: held-out ones first, then those with text, and links last."""
    is_link = os.path.realpath(recording.path) != str(recording.path)
    lacks_text = recording.text is None and recording.text_file is None
    return -strictness(recording.split), lacks_text, is_link, recording.name


def _first_alike(
    sources: set[Source], tests: Iterable[Callable[[Source], Hashable]]
) -> dict[Source, Source]:
    """Map the sources that agree in all tests to one of them. A test only runs to break ties."""
    groups = [sorted(sources)] if len(sources) > 1 else []
    for test in tests:
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for source in group:
                if (value := test(source)) is not None:
                    alike[number, value].append(source)
        groups = [group for group in alike.values() if len(group) > 1]
    return {source: group[0] for group in groups for source in group}
