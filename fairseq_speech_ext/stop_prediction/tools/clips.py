"""Cutting a passage with known sentence boundaries into training clips."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.draws import keyed_generator
from ...formats.atomic import atomic_folder
from ...formats.audio.clips import write_wav
from ...formats.audio.stream import AudioStream
from ...formats.table import write_table
from ...problems import DataError, PathLike
from ..config import StopPredictionTaskConfig
from ..data.features import within_full_scale
from ..data.labels import label_path, write_offsets

logger = logging.getLogger(__name__)

MARGIN_SECONDS = 2.0  # the most that a clip keeps before its first sentence or after the last
OVERSHOOT_SECONDS = 0.5  # a sentence may end this long after its recording, as in Kaldi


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
        """From [sentences, 2] times and two margins, in seconds, within `length` samples."""
        starts, ends = np.minimum((times * rate).astype(np.int64), length).T
        first, last = starts.min() - int(before * rate), ends.max() + int(after * rate)
        return cls(starts, ends, max(0, int(first)), min(length, int(last)))


def plan_clips(
    passage: Passage, clip_samples: int, longest_lead_in: int, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Each clip begins shortly before the first sentence that starts in no earlier clip."""
    covered = 0
    for start in np.sort(passage.starts).tolist():
        if start >= covered:
            begin = max(passage.first, start - int(rng.random() * longest_lead_in))
            covered = begin + clip_samples
            yield begin, min(covered, passage.last)


class ClipWriter:
    """Numbers the clips of one split, and notes where each came from."""

    def __init__(self, folder: Path, config: StopPredictionTaskConfig) -> None:
        self.folder, self.config = folder, config
        self.origins: list[tuple[str, str, str]] = []
        self.samples = 0

    def add(
        self, name: str, passage: Passage, audio: np.ndarray | AudioStream, source: PathLike
    ) -> None:
        """Write a passage's clips. `source` names the audio in errors."""
        rate = self.config.sample_rate
        size = self.config.max_mel_frames * self.config.hop_length
        longest_lead_in = min(int(MARGIN_SECONDS * rate), size // 4)
        rng = keyed_generator(self.config.seed, name, passage.first, "lead-in")
        for begin, end in plan_clips(passage, size, longest_lead_in, rng):
            samples = within_full_scale(audio[begin:end], source)
            if not len(samples):
                raise DataError(
                    f"ends before {begin / rate:.2f} s, although its header promises more",
                    path=source,
                    fix="Replace the file.",
                )
            starts, ends = np.sort(passage.starts) - begin, np.sort(passage.ends) - begin
            path = self.folder / f"{len(self.origins):06d}.wav"
            write_wav(path, samples, rate)
            write_offsets(
                label_path(path),
                starts[(starts >= 0) & (starts < len(samples))],
                ends[(ends > 0) & (ends <= len(samples))],
            )
            self.origins.append((path.stem, " ".join(name.split()), f"{begin / rate:.3f}"))
            self.samples += len(samples)


@contextmanager
def write_split(
    folder: Path, config: StopPredictionTaskConfig, source: PathLike
) -> Iterator[ClipWriter]:
    """The folder appears, with `clips.tsv`, once the block has succeeded."""
    with atomic_folder(folder) as partial:
        writer = ClipWriter(partial, config)
        yield writer
        if not writer.origins:
            raise DataError("holds no sentence with times", path=source, fix="Correct the path.")
        write_table(partial / "clips.tsv", ["id", "source", "start"], writer.origins)
    minutes = writer.samples / config.sample_rate / 60
    logger.info("%s: %d clips, %.1f minutes", folder.name, len(writer.origins), minutes)
