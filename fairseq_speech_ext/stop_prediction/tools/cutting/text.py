"""The words of a recording: hearing them, cutting by their punctuation, and doubting them.

Whisper hears windows of several sentences. It costs as much for a clip as for a window, and it ends
any clip with a full stop, so only a window shows where the sentences end.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ....formats.audio.stream import AudioStream, stream_audio
from ....pretrained.whisper import WHISPER_RATE, WHISPER_SECONDS, Transcript, Whisper, Word
from .plan import CutOptions, Span, plan_clips
from .scan import Scan

NO_VOICE, LOOP, TOO_FAST, MISSING_WORDS = "no speech", "loop", "too fast", "missing words"

_WINDOWS = CutOptions(margin=0.25, target_seconds=(WHISPER_SECONDS / 2, WHISPER_SECONDS))
_ODDS_AT_SENTENCE_END, _ODDS_ELSEWHERE = 4, 1 / 1.75
# A full stop after a title or an initial ends no sentence, and nor do three.
_SENTENCE_END = re.compile(
    r"((?<!\b[A-HJ-Z])(?<!\b[MD]r)(?<!\bMrs)(?<!\b(?:Ms|St))(?<!\.)\.(?!\.)"
    r"|[?!\u061f\u06d4\u0964\u3002\uff01\uff1f])\W*$"
)
_REPEATS = re.compile(r"(\D{2,80}?)\1{4}|(\D{15,200}?)\2{2}")
_LETTERS_PER_SECOND = 28  # twice the rate of ordinary English
# In seconds:
_WORD_DELAY = 0.2  # Whisper may hear a word this long after its start
_SHORTEST_WORD, _LONGEST_WORD = 0.1, 2.5


@dataclass
class Transcriber:
    """Transcribes one recording. `remember` is the job's, so a killed run loses one batch."""

    whisper: Whisper
    batch_size: int
    remember: Callable[[Any, Callable[[], Any]], Any]
    path: Path
    voice: np.ndarray

    def hear(self, scan: Scan, language: str | None) -> list[Word]:
        """Return all words. Without `language`, that of each window is detected."""
        self._slot, self._windows = scan.slot_seconds, plan_clips(scan, 1, _WINDOWS)
        self._transcripts = self._transcribe(self._windows, language)
        self._words = [word for each in self._transcripts for word in each.words]
        self.languages = sorted({each.language for each in self._transcripts})
        return self._words

    def texts(self, spans: Sequence[Span]) -> list[tuple[str, str]]:
        """Return the text of each clip that was planned, and why it is suspect, if it is."""
        words: list[list[Word]] = [[] for _ in spans]
        middles = np.array([(one[1] + other[0]) / 2 for one, other in zip(spans, spans[1:])])
        for word in self._words if spans else ():
            words[middles.searchsorted(word.seconds)].append(word)
        # A loop or a skipped sentence seldom comes again when the clip is heard alone.
        again: dict[str, list[int]] = {}
        window_ends = np.array(self._windows).reshape(-1, 2)[:-1, 1]
        for index, (start, end) in enumerate(spans):
            fault = find_fault(words[index], (start, end), self.voice, self._slot)
            if fault not in ("", NO_VOICE) and end - start <= WHISPER_SECONDS:
                window = self._transcripts[window_ends.searchsorted((start + end) / 2)]
                again.setdefault(window.language, []).append(index)
        for language, indices in again.items():
            for index, each in zip(
                indices, self._transcribe([spans[i] for i in indices], language)
            ):
                words[index] = list(each.words)
        return [
            (_joined(own), find_fault(own, span, self.voice, self._slot))
            for own, span in zip(words, spans)
        ]

    def _transcribe(self, spans: Sequence[Span], language: str | None) -> list[Transcript]:
        """Return the transcripts of rising spans, with times from the start of the recording."""
        found = []
        with stream_audio(self.path, WHISPER_RATE) as stream:
            firsts = range(0, len(spans), self.batch_size)
            for first in tqdm(firsts, unit="batch", disable=None, leave=False):
                batch = spans[first : first + self.batch_size]
                heard = self.remember(
                    [batch, language], partial(self._run, stream, batch, language)
                )
                for (start, _), (text, code, words) in zip(batch, heard):
                    found.append(Transcript(text, code, [Word(w, start + at) for w, at in words]))
        return found

    def _run(self, stream: AudioStream, spans: Sequence[Span], language: str | None) -> Any:
        edges = np.rint(np.array(spans) * WHISPER_RATE).astype(int).tolist()
        return self.whisper.transcribe_with_times([stream[a:b] for a, b in edges], language)


def weigh_by_punctuation(scan: Scan, words: Sequence[Word]) -> Scan:
    """Raise the odds of the likeliest boundary after each sentence, and lower all others."""
    factors = np.full_like(scan.scores, _ODDS_ELSEWHERE)
    for word, following in zip(words, words[1:]):
        for row, delay in enumerate([_WORD_DELAY, 0] if _SENTENCE_END.search(word.text) else []):
            low, high = (round((w.seconds + delay) / scan.slot_seconds) for w in (word, following))
            if len(between := scan.scores[row, low:high]):
                factors[row, low + between.argmax()] = _ODDS_AT_SENTENCE_END
    weighed = scan.scores * factors
    return scan._replace(scores=weighed / (weighed + 1 - scan.scores))


def find_fault(words: Sequence[Word], span: Span, voice: np.ndarray, slot_seconds: float) -> str:
    """Return why the words are probably not what is said in the span, or an empty string."""
    start, end = span
    letters = "".join(filter(str.isalnum, _joined(words).lower()))
    edges = np.rint(np.array([start, *(word.seconds for word in words), end]) / slot_seconds)
    slots = edges.clip(edges[0], edges[-1]).astype(int)
    spoken = [voice[first:last].sum() * slot_seconds for first, last in zip(slots, slots[1:])]
    if sum(spoken) < _SHORTEST_WORD:
        return NO_VOICE
    if _REPEATS.search(letters):
        return LOOP
    if len(letters) > _LETTERS_PER_SECOND * (end - start):
        return TOO_FAST
    return MISSING_WORDS if not letters or max(spoken) > _LONGEST_WORD else ""


def _joined(words: Sequence[Word]) -> str:
    return " ".join("".join(word.text for word in words).split())
