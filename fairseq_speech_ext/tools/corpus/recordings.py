"""One recording of a corpus, and how its sound is read."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...formats.audio.clips import OpenAudio, open_clip, write_wav
from ...formats.audio.suffixes import AUDIO_SUFFIXES
from ...formats.binary import reading
from ...formats.kaldi.command_output import command_output
from ...formats.kaldi.scp import Location
from ...formats.kaldi.sound import open_sound
from ...formats.kaldi.wav_scp import Segment, cut_segment
from ...formats.text import composed
from ...formats.video.container import VIDEO_SUFFIXES
from ...problems import DataError

MEDIA_SUFFIXES = AUDIO_SUFFIXES + VIDEO_SUFFIXES

Attributes = dict[str, Any]
"""Values for some fields of a `Recording`."""


class Recording(NamedTuple):
    """One utterance of a corpus. Read its sound by `open`, `read` or `write`."""

    name: str
    """Its id. In a folder, the path below it, with `/` and without the suffix."""
    speaker: str
    path: Path
    """The file with its sound, or the folder in which its command runs. Absolute."""
    text: str | None = None
    split: str | None = None
    """`train`, `valid` or `test`, where the corpus says so."""
    subset: str = ""
    """The corpus's own name for the part that holds it."""
    span: Segment | None = None
    """The part of the file that it takes, or None for all."""
    video: Path | None = None
    entry: Location | None = None
    """The place in an ark, or the command, that gives its sound."""
    text_file: str | None = None
    """A file with its text alone, and perhaps the times of its words."""
    listed_in: Path | None = None
    line: int | None = None

    @property
    def is_file(self) -> bool:
        """Whether `path` alone stands for its sound."""
        return self.span is None and self.entry is None

    @property
    def is_command(self) -> bool:
        return self.entry is not None and self.entry.is_command

    def cited(self, error: DataError) -> DataError:
        """Return the error, at the line that lists this recording or else at its file."""
        if self.listed_in is None:
            return error.at(self.path) if error.path is None else error
        return error.at(self.listed_in, self.line, self.name)

    @contextmanager
    def citing(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if (cited := self.cited(error)) is error:
                raise
            raise cited from error

    @contextmanager
    def open(self) -> Iterator[OpenAudio]:
        """Open the sound of its span."""
        with self.citing(), open_clip(self.path) if self.is_file else self._open_part() as audio:
            yield audio

    def read(self, rate: int) -> np.ndarray:
        with self.open() as audio:
            return audio.read(rate)

    def write(self, path: Path) -> None:
        """Write it as a mono wav at its own rate."""
        with self.open() as audio:
            samples = audio.read(rate := audio.info.rate)
        write_wav(path, samples, rate)

    def copy_to(self, path: Path) -> Recording:
        """Write it, and return the same recording as that whole file."""
        self.write(path)
        return self._replace(path=path, span=None, entry=None)

    @contextmanager
    def _open_part(self) -> Iterator[OpenAudio]:
        entry = self.entry or Location(str(self.path))
        with (
            command_output(entry.path, str(self.path))
            if entry.is_command
            else reading(self.path, "audio")
        ) as stream:
            stream.seek(entry.offset)
            with open_sound(stream, entry) as sound:
                samples = range(*entry.row_span(sound.info.samples))
                channels = range(*entry.column_span(sound.info.channels))
                if self.span:
                    samples, channels = cut_segment(self.span, samples, channels, sound.info.rate)
                yield OpenAudio(sound, samples, channels)


def path_key(path: str, parts: int | None = None) -> str:
    """Return a listed path, or its last `parts`, in the form of a recording's name."""
    path = posixpath.normpath(path.replace("\\", "/"))
    path = path.rpartition(".")[0] if path.lower().endswith(MEDIA_SUFFIXES) else path
    return composed("/".join(path.split("/")[-parts:]) if parts else path)
