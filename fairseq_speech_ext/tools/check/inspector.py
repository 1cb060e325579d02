"""What a system tells `check` about one split."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...formats.atomic import write_bytes
from ...formats.audio.clips import AudioInfo
from ...formats.binary import reading
from ...problems import DataError, PathLike, Problems
from ...training.task import SpeechTask

Traits = Mapping[str, Counter[str]]
"""Counts for the summary, by heading. A heading that is asked for is there."""

_SAMPLED_BLOCKS, _BLOCK_BYTES = 8, 4096


class Probe(NamedTuple):
    seconds: float = np.nan
    source: str = ""
    """A text that is equal for items with the same media, or empty if that is not known."""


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

    @property
    def audio_rate(self) -> int | None:
        """The rate that the dataset reads audio at. Files of another rate then get a warning."""
        return None

    @classmethod
    def assume(cls, task: SpeechTask, given: frozenset[str], split: str) -> dict[str, Any]:
        """Return values for keys that were not given, from a look at the first split."""
        return {}

    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: np.ndarray) -> tuple[int, int, float]:
        """Return a batch's real frames, its frames with padding, and its seconds (0 if unknown).

        `sizes` are those of the batch's items. It serves `bench`.
        """
        return int(sizes.sum()), len(sizes) * int(sizes.max()), 0.0

    def check_lists(self) -> None:
        """Check what the dataset has not, and what `probe` cannot see. Add to `bad_rows`."""

    def probe(self, index: int, traits: Traits) -> Probe:
        """Check an item by its headers, and count what is worth a line of the summary."""
        return Probe()

    def decode(self, index: int) -> None:
        (self.dataset.record if self.dataset.pack_name else self.dataset.load_item)(index)

    def conclude(self, traits: Traits) -> None:
        """Warn of what only the counts show."""
        for name, count in traits["audio"].items():
            if self.audio_rate and name != f"{self.audio_rate} Hz mono":
                self.problems.warn(
                    f"{self.dataset.split}: {count} items are {name}, and are converted to "
                    f"{self.audio_rate} Hz mono whenever they are read"
                )

    def error(self, index: int, problem: str, fix: str) -> DataError:
        """Return an error that cites the item."""
        return DataError(problem, path=self.dataset.split, item=self.dataset.utt_id(index), fix=fix)

    def write_clean(self, out: Path) -> None:
        """Write the split without its `bad_rows` into a new data folder."""
        raise DataError("this task cannot write one", fix="Train with on_error=skip instead.")

    # What a subclass calls.

    def good_rows(self, count: int) -> list[int]:
        return [row for row in range(count) if row not in self.bad_rows]

    @staticmethod
    def count_audio(info: AudioInfo, traits: Traits) -> float:
        """Count the audio's format, and return its seconds."""
        channels = "mono" if info.channels == 1 else f"in {info.channels} channels"
        traits["audio"][f"{info.rate} Hz {channels}"] += 1
        return info.samples / info.rate

    @staticmethod
    def identify(path: PathLike) -> str:
        """Return a `Probe.source` for a file and its copies, from its size and a few blocks."""
        with suppress(DataError), reading(path, buffering=0) as stream:
            size, digest = stream.seek(0, os.SEEK_END), hashlib.sha256()
            for start in range(0, size, max(_BLOCK_BYTES, size // _SAMPLED_BLOCKS)):
                stream.seek(start)
                digest.update(stream.read(_BLOCK_BYTES))
            return f"{size} {digest.hexdigest()}"
        return ""

    @staticmethod
    def copy_into(out: Path, *paths: PathLike) -> None:
        """Copy those of these small files that exist."""
        for path in filter(Path.is_file, map(Path, paths)):
            write_bytes(out / path.name, path.read_bytes())

    @staticmethod
    def link_to(target: PathLike, link: Path) -> None:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.realpath(target))
