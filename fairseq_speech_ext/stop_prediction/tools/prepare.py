"""What the three steps of `prepare` share: task keys, and the folder of each split."""

from __future__ import annotations

import glob
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ... import api
from ...formats.table import write_table
from ..config import StopPredictionTaskConfig
from .clips import Clip, ClipWriter

logger = logging.getLogger(__name__)

_CLIP_KEYS = ("seed", "sample_rate", "hop_length", "max_mel_frames")
_CLIP_TABLE = "clips.tsv"
_SPLIT_FILES = ("*.wav", "*.flac", "*_se.pth", _CLIP_TABLE)


class Source(NamedTuple):
    """The item of a unit of work: one long stretch of speech, which is cut into clips."""

    split: str
    name: str
    """Stands in `clips.tsv`, and keys the random draws."""
    recordings: Sequence[api.Recording]


@dataclass
class PrepareClips(api.CorpusOptions, api.Job):
    """A job that writes training clips. A subclass writes `plan` and `write_clips`."""

    overrides: list[str] = api.flag(
        [], "task config keys", positional=True, metavar="key=value", affects_work=False
    )

    name = "prepare stop_prediction"

    def check(self) -> None:
        super().check()
        keys = api.parse_overrides(self.overrides)
        for key in sorted(keys.keys() & StopPredictionTaskConfig.RUN_KEYS):
            raise api.ConfigError(f"{key} has no effect on `prepare`", fix="Give it to training.")
        self.config = StopPredictionTaskConfig.resolve({**keys, "data": self.out})

    def plan_splits(self, units: Sequence[api.Unit], only_split: str | None) -> api.Plan:
        """Return the plan for one split, or with None for a whole data folder."""
        splits: Iterable[str] = [only_split] if only_split else ("train", "valid", "test")
        return api.Plan(
            units,
            settings={key: getattr(self.config, key) for key in _CLIP_KEYS},
            claims=[f"{glob.escape(split)}/{files}" for split in splits for files in _SPLIT_FILES],
            scope=only_split or "",
        )

    def write_clips(self, unit: api.Unit, writer: ClipWriter) -> None:
        raise NotImplementedError

    def work(self, unit: api.Unit, folder: Path) -> Any:
        writer = ClipWriter(folder / unit.item.split, unit.item.name, unit.name, self.config)
        self.write_clips(unit, writer)
        return {"clips": writer.clips, "left_out": writer.left_out}

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        clips: dict[str, list[Clip]] = defaultdict(list)
        for each in done:
            clips[each.unit.item.split] += map(Clip._make, each.result["clips"])
        if empty := [each.unit.name for each in done if not each.result["clips"]]:
            logger.warning("%d %ss give no clip, such as %s", len(empty), self.unit_name, empty[0])
        lines = []
        for split, own in clips.items():
            if not own:
                problem = "holds no sentence with times"
                raise api.DataError(problem, path=self.source, fix="Correct the path.")
            rows = [(clip.id, clip.source, f"{clip.start:.3f}") for clip in own]
            write_table(folder / split / _CLIP_TABLE, ["id", "source", "start"], rows)
            minutes = sum(clip.seconds for clip in own) / 60
            lines.append(f"{split}: {len(own)} clips, {minutes:.1f} minutes")
        if left_out := sum(each.result["left_out"] for each in done):
            lines.append(f"left out {left_out} stretches of speech that have no times")
        return "\n".join(lines)
