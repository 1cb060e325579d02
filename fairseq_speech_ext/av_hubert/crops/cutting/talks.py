"""Cutting long talks at the pauses between their words, as the original cuts LRS3."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....formats.text import TextFile
from ....problems import DataError, PathLike
from ...config import VIDEO_FPS

WHOLE_UNDER_SECONDS = 15
WHOLE_UNDER_FRAMES = WHOLE_UNDER_SECONDS * VIDEO_FPS
PAUSE_SECONDS = 0.4
_HEADER = ["WORD", "START", "END"]


class Word(NamedTuple):
    text: str
    start: float
    end: float


class Segment(NamedTuple):
    utt_id: str
    text: str | None
    first_frame: int = 0
    end_frame: int | None = None
    """The frame after the segment's last, or None for the end of the video."""

    @property
    def frames(self) -> slice:
        return slice(self.first_frame, self.end_frame)


def read_word_times(path: PathLike) -> list[Word]:
    """Return the rows below the line `WORD START END ...`, if the transcript has one."""
    words: list[Word] = []
    rows = ((line, text.split()) for line, text in TextFile(path).numbered())
    if not any(fields[:3] == _HEADER for _, fields in rows):
        return words
    for line, fields in rows:
        try:
            word = Word(fields[0], float(fields[1]), float(fields[2]))
        except (IndexError, ValueError):
            word = Word("", math.nan, math.nan)
        if not (words[-1].start if words else 0) <= word.start <= word.end < math.inf:
            raise DataError(
                f"found {' '.join(fields)[:80]!r}, expected a word, its start and its end",
                path=path,
                line=line,
                fix="Give the times in seconds, and the words in the order in which they start.",
            )
        words.append(word)
    return words


def cut_talk(
    whole: Segment, words: Sequence[Word], max_seconds: float | None = None
) -> list[Segment]:
    """Return the segments `ID_0`, `ID_1` and so on, or only the whole talk if it is short."""
    if not words or words[-1].end < min(WHOLE_UNDER_SECONDS, max_seconds or math.inf):
        return [whole]
    pauses = [0, *(word.start - before.end for before, word in zip(words, words[1:]))]
    middles = ((word.start + before.end) / 2 for before, word in zip(words, words[1:]))
    times = [0, *middles, words[-1].end]
    cuts = [0, *(i for i, pause in enumerate(pauses) if pause > PAUSE_SECONDS), len(words)]
    spans = split_at_pauses(zip(cuts, cuts[1:]), times, times[1:], pauses, max_seconds or math.inf)
    return [
        Segment(
            f"{whole.utt_id}_{number}",
            " ".join(word.text for word in words[first:end]).lower(),
            _frame_at(times[first]),
            _frame_at(times[end]) if end < len(words) else None,
        )
        for number, (first, end) in enumerate(spans)
    ]


def split_at_pauses(
    spans: Iterable[tuple[int, int]], starts: Any, ends: Any, pauses: Any, limit: float
) -> Iterator[tuple[int, int]]:
    """Cut spans of items at their longest pauses, until each is within `limit` or has one item.

    A span is (first, end). Item i lasts from `starts[i]` to `ends[i]`, and follows `pauses[i]`.
    """
    waiting, pauses = list(spans)[::-1], np.asarray(pauses)
    while waiting:
        first, end = waiting.pop()
        if end - first > 1 and ends[end - 1] - starts[first] > limit:
            inner = pauses[first + 1 : end]
            longest = first + 1 + np.flatnonzero(inner == inner.max())
            cut = int(longest[abs(longest - (first + end) / 2).argmin()])
            waiting += [(cut, end), (first, cut)]
        else:
            yield first, end


def _frame_at(seconds: float) -> int:
    return int(VIDEO_FPS * round(seconds, 3))
