"""Subtitles in SubRip (.srt) and WebVTT (.vtt) files, from words with their times."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pysubs2

from ..problems import ConfigError, PathLike
from .atomic import write_bytes

SUFFIXES = (".srt", ".vtt")

_LINE_CHARACTERS = 42
_CUE_LINES = 2
_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 0.8
_HOLD_SECONDS = 0.5  # a cue stays on after its last word, unless the next one comes
# SubRip has no escapes. An invisible word joiner keeps players from taking text for markup.
_BEFORE_JOINER = re.compile(r"[<{\\]|--(?=>)")


def write_subtitles(path: PathLike, words: Iterable[Sequence[Any]]) -> int:
    """Write words, each of which begins (start, end, text), and return the number of cues."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise ConfigError("subtitles need a name that ends in .srt or .vtt", path=path)
    subtitles = pysubs2.SSAFile()
    for cue in _cues(words):
        start, end = round(1000 * cue[0][0]), round(1000 * (cue[-1][1] + _HOLD_SECONDS))
        if subtitles:
            subtitles[-1].end = min(subtitles[-1].end, start)
        text = "\n".join(_lines(cue))
        text = html.escape(text, quote=False) if suffix == ".vtt" else text
        subtitles.append(pysubs2.SSAEvent(start, end, _BEFORE_JOINER.sub("\\g<0>\u2060", text)))
    write_bytes(path, subtitles.to_string(suffix[1:], keep_ssa_tags=True).encode())
    return len(subtitles)


def _cues(words: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    cue: list[Sequence[Any]] = []
    for word in words:
        if cue and (
            word[0] - cue[-1][1] >= _PAUSE_SECONDS
            or word[1] - cue[0][0] > _CUE_SECONDS
            or len(_lines([*cue, word])) > _CUE_LINES
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _lines(cue: Iterable[Sequence[Any]]) -> list[str]:
    text = " ".join(word[2] for word in cue)
    return textwrap.wrap(text, _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)
