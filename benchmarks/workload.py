"""What the benchmark of each task provides, and the speech that they cut their corpora from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.timing import Loader
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.tools.bench import Limits
from fairseq_speech_ext.tools.corpus.folders import list_recordings

Batches = Sequence[Sequence[int]]


class Sources(NamedTuple):
    clips: Path
    """With audio/, video/ and transcripts.tsv."""
    speech: Path
    """Any folder of audio."""
    tensorflow_python: str
    share: float
    """Of the usual number of items."""
    rounds: int
    baseline: Path | None = None
    """A checkout of the version to compare updates and crops with."""
    faces: Path | None = None
    """A folder of videos of whole faces."""

    def count(self, usual: int) -> int:
        return max(2, round(usual * self.share))

    def pieces(self, rate: int, lengths: Sequence[int]) -> Iterator[np.ndarray]:
        """The speech, joined and cut to these lengths. It repeats where it runs out."""
        whole = _joined(self.speech, rate)
        for start, length in zip(np.cumsum(lengths), lengths):
            yield whole.take(np.arange(start, start + length), mode="wrap")


@cache
def _joined(speech: Path, rate: int) -> np.ndarray:
    return np.concatenate([read_audio(one.path, rate) for one in list_recordings(speech)])


class Workload(NamedTuple):
    task: str
    data: Path
    config: dict[str, Any]
    limits: Limits
    rivals: Callable[[SpeechDataset, Batches], dict[str, Loader]]
    """`baseline`, and `floor` where the files need work that cannot be avoided."""


def bare_transforms(frames: int, size: int) -> Loader:
    """Only the FFTs of one item, in blocks that stay in the processor's cache."""
    block = torch.rand((1 << 16) // size, size)

    def transform() -> int:
        for first in range(0, frames, len(block)):
            torch.fft.rfft(block[: frames - first])
        return 1

    return transform
