"""Cutting a passage with known sentence boundaries into training clips."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import api
from ...formats.audio.clips import write_wav
from ...formats.audio.stream import AudioStream
from ...formats.digests import value_digest
from ...problems import DataError, PathLike
from ..config import StopPredictionTaskConfig
from ..data.features import within_full_scale
from ..data.labels import label_path, write_offsets

MARGIN_SECONDS = 2.0  # the most that a clip keeps before its first sentence or after the last
OVERSHOOT_SECONDS = 0.5  # a sentence may end this long after its recording, as in Kaldi
GUARD_SECONDS = 0.1  # the margin beside speech without times, which may begin at any moment
_LONGEST_NAME = 40


class Passage(NamedTuple):
    """Samples [first, last) of a recording, in which the boundaries of all speech are known."""

    starts: np.ndarray
    ends: np.ndarray
    first: int
    last: int

    @classmethod
    def around(
        cls, times: np.ndarray, before: float, after: float, length: int, rate: int
    ) -> Passage:
        """Return the passage of [sentences, 2] times and two margins, all in seconds."""
        starts, ends = np.minimum((times * rate).astype(np.int64), length).T
        first, last = starts.min() - int(before * rate), ends.max() + int(after * rate)
        return cls(starts, ends, max(0, int(first)), min(length, int(last)))


def plan_clips(
    passage: Passage, clip_samples: int, longest_lead_in: int, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Yield clips, each from shortly before the first sentence that starts in no earlier one."""
    covered = 0
    for start in np.sort(passage.starts).tolist():
        if start >= covered:
            begin = max(passage.first, start - int(rng.random() * longest_lead_in))
            covered = begin + clip_samples
            yield begin, min(covered, passage.last)


class Clip(NamedTuple):
    id: str
    source: str
    start: float
    seconds: float


class ClipWriter:
    """Writes the clips of one source. `unit_name` keeps their names apart from all others."""

    def __init__(
        self, folder: Path, source: str, unit_name: str, config: StopPredictionTaskConfig
    ) -> None:
        self._folder, self._source, self._config = folder, source, config
        readable = re.sub(r"\W+", "_", source, flags=re.ASCII)[:_LONGEST_NAME]
        self._prefix = f"{readable}-{value_digest(unit_name)[:12]}"
        self.clips: list[Clip] = []
        self.left_out = 0
        """How many stretches of speech are in no clip, because they have no times."""

    def add(self, passage: Passage, audio: np.ndarray | AudioStream, path: PathLike) -> None:
        """Write a passage's clips. `path` names the audio in errors."""
        rate = self._config.sample_rate
        size = self._config.max_mel_frames * self._config.hop_length
        longest_lead_in = min(int(MARGIN_SECONDS * rate), size // 4)
        rng = api.keyed_generator(self._config.seed, self._source, passage.first, "lead-in")
        for begin, end in plan_clips(passage, size, longest_lead_in, rng):
            samples = within_full_scale(audio[begin:end], path)
            if not len(samples):
                problem = f"ends before {begin / rate:.2f} s, although its header promises more"
                raise DataError(problem, path=path, fix="Replace the file.")
            starts, ends = np.sort(passage.starts) - begin, np.sort(passage.ends) - begin
            wav = self._folder / f"{self._prefix}-{len(self.clips):04d}.wav"
            write_wav(wav, samples, rate)
            write_offsets(
                label_path(wav),
                starts[(starts >= 0) & (starts < len(samples))],
                ends[(ends > 0) & (ends <= len(samples))],
            )
            source = " ".join(self._source.split())
            self.clips.append(Clip(wav.stem, source, begin / rate, len(samples) / rate))
