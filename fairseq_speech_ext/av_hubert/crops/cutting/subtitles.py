"""The spoken words in a video's subtitles, each of them once."""

from __future__ import annotations

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import pysubs2

from ....formats.subtitles import SUFFIXES
from ....formats.text import TextFile, composed
from ....problems import DataError
from .talks import Word

_LANGUAGE = re.compile(r"\.[a-z]{2,3}([-_]\w+)*$")
_TIME = r"(?:\d+:)?\d+:\d\d[.,]\d+"
_TIMING = {
    ".srt": re.compile(r"\s*{0}\s*-->\s*{0}".format(r"\d\d?:\d\d?:\d\d?[.,]\d{1,3}")),
    ".vtt": re.compile(r"\s*{0}\s*-->\s*{0}".format(r"(\d+:)?\d\d:\d\d\.\d{2,3}")),
}
_MEANT_AS_TIMING = re.compile(rf"\s*(\d.*-->|{_TIME}\W+{_TIME})")
_WORD_TIME = re.compile(rf"<({_TIME})>")
_WORD_SECONDS = re.compile(r"<@([\d.]+)>")
_MARKUP = re.compile("</?[a-zA-Z][^<>]*>|{\\\\[^{}]*}|[\u200b\u200e\u200f\u2060]")
# Sounds in brackets, notes of music, and what marks a new speaker at the start of a line.
_UNSPOKEN = re.compile(
    r"\[[^][]*\]|\([^()]*\)|[♪♫]|^[-> ]*[A-Z][A-Z .]+:(?= .*[a-z])|^ *-+|>>+", re.M
)
_TOUCHING_SECONDS = 0.1


def find_subtitles(videos: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return each video's `NAME.srt` and `NAME.vtt`, or else files like `NAME.en.vtt`."""
    videos = list(videos)
    exact, by_language = defaultdict(list), defaultdict(list)
    for folder in {video.parent for video in videos}:
        for path in sorted(folder.glob("*.*")):
            if path.suffix.lower() in SUFFIXES:
                exact[folder, path.stem].append(path)
                by_language[folder, _LANGUAGE.sub("", path.stem)].append(path)
    keys = {video: (video.parent, video.stem) for video in videos}
    return {video: exact.get(key) or by_language.get(key, []) for video, key in keys.items()}


def read_subtitles(paths: Iterable[Path]) -> list[Word]:
    """Return the first file's cues in order, or their words where automatic captions time them."""
    path, *others = paths
    if other := next((each for each in others if each.stem != path.stem), None):
        fix = "Keep only the subtitles in the language that is spoken."
        raise DataError(f"lies beside {other.name}", path=path, fix=fix)
    text, kind = "\n".join(_cue_lines(path)), path.suffix[1:].lower()
    events = pysubs2.SSAFile.from_string(text, kind, keep_html_tags=True)
    cues = [
        Word(_spoken(event.text), event.start / 1000, event.end / 1000) for event in sorted(events)
    ]
    timed = (word for cue in _without_repeats(cues) for word in _timed_words(cue))
    together = (list(group) for _, group in groupby(timed, lambda word: word.start))
    words = [own[-1]._replace(text=" ".join(word.text for word in own)) for own in together]
    if not words:
        raise DataError("holds no subtitles with words", path=path, fix="Correct or remove it.")
    # A cue may stay on the screen while the next one is spoken.
    next_starts = [*(word.start for word in words[1:]), words[-1].end]
    return [word._replace(end=min(word.end, start)) for word, start in zip(words, next_starts)]


def _cue_lines(path: Path) -> Iterator[str]:
    """Yield only what pysubs2 reads rightly. It would take all else for a cue's text."""
    suffix, is_in_cue = path.suffix.lower(), False
    for number, line in enumerate(TextFile(path), 1):
        if timing := _TIMING[suffix].match(line):
            start, end = map(_seconds, re.findall(_TIME, timing[0]))
            if end < start:
                problem, fix = "the subtitle ends before it starts", "Correct its times."
                raise DataError(problem, path=path, line=number, fix=fix)
            is_in_cue = True
        elif _MEANT_AS_TIMING.match(line):
            example = "00:01:02,500 --> 00:01:04,000".replace(",", "." if suffix == ".vtt" else ",")
            problem = f"found {line[:80]!r}, expected times like {example}"
            raise DataError(problem, path=path, line=number, fix="Correct the line.")
        elif not line and suffix == ".vtt":  # notes, styles and names of cues follow
            is_in_cue = False
        if is_in_cue:
            yield _WORD_TIME.sub(lambda time: f"<@{_seconds(time[1]):.3f}>", line)


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))


def _spoken(text: str) -> str:
    plain = html.unescape(_MARKUP.sub("", text.replace("\\N", "\n")))
    # Each word's time goes to the end of the word before, so that it never stands alone.
    return re.sub(r" +(<@[\d.]+>)", r"\1 ", composed(_UNSPOKEN.sub(" ", plain)))


def _without_repeats(cues: list[Word]) -> list[Word]:
    """Drop what rolling captions show again. In other subtitles, a repeat was said twice."""
    counts = [0, *(_repeated_words(*pair) for pair in zip(cues, cues[1:]))]
    rolled = sum(0 < count < len(_words(cue.text)) for cue, count in zip(cues, counts))
    if rolled < max(1, (len(cues) - 1) / 4):
        return cues
    return [
        cue._replace(text=" ".join(cue.text.split()[count:])) for cue, count in zip(cues, counts)
    ]


def _repeated_words(earlier: Word, cue: Word) -> int:
    """Count the words with which a cue begins that are the last lines of the one before."""
    lines, words = earlier.text.splitlines(), _words(cue.text)
    if cue.start - earlier.end <= _TOUCHING_SECONDS:
        for first in range(len(lines)):
            shown = _words(" ".join(lines[first:]))
            if shown == words[: len(shown)]:
                return len(shown)
    return 0


def _words(text: str) -> list[str]:
    return _WORD_SECONDS.sub("", text).split()


def _timed_words(cue: Word) -> Iterator[Word]:
    parts = re.split(r"<@([\d.]+)>\s+", cue.text)
    times = [cue.start, *(min(max(float(t), cue.start), cue.end) for t in parts[1::2]), cue.end]
    for text, start, end in zip(parts[::2], sorted(times), sorted(times)[1:]):
        if any(map(str.isalnum, text := " ".join(_words(text)))):
            yield Word(text, start, end)
