"""Cutting long talks at the pauses between their words, as the original cuts LRS3."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...formats.text import TextFile
from ...problems import DataError, PathLike
from ..config import VIDEO_FPS

_WHOLE_UNDER_SECONDS = 15
_PAUSE_SECONDS = 0.4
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
    if not words or words[-1].end < min(_WHOLE_UNDER_SECONDS, max_seconds or math.inf):
        return [whole]
    # Cut i lies before word i.
    pauses = {i: words[i].start - words[i - 1].end for i in range(1, len(words))}
    times = [0, *((words[i].start + words[i - 1].end) / 2 for i in pauses), words[-1].end]

    def cuts_between(first: int, end: int) -> Iterator[int]:
        spans = [(first, end)]
        while spans:
            first, end = spans.pop()
            if max_seconds and end - first > 1 and times[end] - times[first] > max_seconds:
                middle = (first + end) / 2  # decides among equal pauses
                cut = max(range(first + 1, end), key=lambda i: (pauses[i], -abs(i - middle)))
                spans += [(cut, end), (first, cut)]
            else:
                yield first

    cuts = [0, *(i for i, pause in pauses.items() if pause > _PAUSE_SECONDS), len(words)]
    cuts = [*(cut for span in zip(cuts, cuts[1:]) for cut in cuts_between(*span)), len(words)]
    return [
        Segment(
            f"{whole.utt_id}_{number}",
            " ".join(word.text for word in words[first:end]).lower(),
            _frame_at(times[first]),
            _frame_at(times[end]) if end < len(words) else None,
        )
        for number, (first, end) in enumerate(zip(cuts, cuts[1:]))
    ]


def _frame_at(seconds: float) -> int:
    return int(VIDEO_FPS * round(seconds, 3))
