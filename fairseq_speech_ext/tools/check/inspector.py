"""What a system tells `check` about one split."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...formats.atomic import write_bytes
from ...formats.audio.clips import AudioInfo
from ...problems import DataError, PathLike, Problems
from ...training.task import SpeechTask

Traits = defaultdict[str, Counter[str]]


class Probe(NamedTuple):
    seconds: float = np.nan
    source: str = ""
    """Equal for items that are the same piece of the same file; empty if that is not known."""


class Inspector:
    """A task names a subclass as its `inspector`.

    Its methods raise `DataError`, or hand one to `problems` and go on.
    A row is a line or file that the split lists, and an item is a row that passes the filters.
    """

    def __init__(self, task: SpeechTask, split: str) -> None:
        self.dataset: Any = task.open_dataset(split, training=split.startswith("train"))
        self.bad_rows: set[int] = set()

    @property
    def problems(self) -> Problems:
        return self.dataset.problems

    @classmethod
    def assume(cls, task: SpeechTask, given: frozenset[str], split: str) -> dict[str, Any]:
        """Values for keys that were not given, from a look at the first split."""
        return {}

    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: np.ndarray) -> tuple[int, int, float]:
        """Return a batch's real frames, its frames with padding, and its seconds (0 if unknown).

        `sizes` are those of the batch's items. It serves `bench`.
        """
        return int(sizes.sum()), len(sizes) * int(sizes.max()), 0.0

    def check_lists(self) -> None:
        """What the dataset has not checked and `probe` cannot see. Add to `bad_rows`."""

    def probe(self, index: int, traits: Traits) -> Probe:
        """Check an item by its headers, and count what is worth a line of the summary."""
        return Probe()

    def decode(self, index: int) -> None:
        (self.dataset.record if self.dataset.pack_name else self.dataset.load_item)(index)

    def conclude(self, traits: Traits) -> None:
        """Warn of what only the counts show."""

    def error(self, index: int, problem: str, fix: str) -> DataError:
        """An error that cites the item."""
        return DataError(problem, path=self.dataset.split, item=self.dataset.utt_id(index), fix=fix)

    def write_clean(self, out: Path) -> None:
        """Write the split without its `bad_rows` into a new data folder."""
        raise DataError("this task cannot write one", fix="Train with on_error=skip instead.")

    def good_rows(self, count: int) -> list[int]:
        return [row for row in range(count) if row not in self.bad_rows]

    def warn_of_conversions(self, traits: Traits, rate: int) -> None:
        for name, count in traits["audio"].items():
            if name != audio_format(AudioInfo(0, rate, 1)):
                self.problems.warn(
                    f"{self.dataset.split}: {count} items are {name}, and are converted to "
                    f"{rate} Hz mono whenever they are read"
                )


def audio_format(info: AudioInfo) -> str:
    return f"{info.rate} Hz {'mono' if info.channels == 1 else f'in {info.channels} channels'}"


def file_identity(path: PathLike) -> str:
    """The same through any link."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev} {status.st_ino}"


def copy_into(out: Path, *paths: PathLike) -> None:
    """Copy the small files that exist."""
    for path in filter(Path.is_file, map(Path, paths)):
        write_bytes(out / path.name, path.read_bytes())


def link_to(target: PathLike, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.abspath(target))
