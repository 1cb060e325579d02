"""What `check` looks at: the lists, their audio and their speakers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...api import DataError, Inspector, Probe
from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info
from ..data.lists import SPEAKER_NAMES, ClipList, list_path, read_speaker_names


class MelConversionInspector(Inspector):
    @classmethod
    def assume(cls, task: Any, given: frozenset[str], split: str) -> dict[str, Any]:
        """Assume as many speakers as the training list has, but no more than have names."""
        if "num_domains" in given and task.cfg.num_domains:
            return {}
        path = list_path(task.cfg.data, split if split.startswith("train") else "train")
        count = 0
        with task.problems.rejecting():
            count = 1 + int(ClipList(path, problems=task.problems).speakers.max())
            count = min(count, len(read_speaker_names(task.cfg.data, task.problems)) or count)
        return {"num_domains": count}

    def check_lists(self) -> None:
        clips, config = self.dataset.clips, self.dataset.config
        if not self.dataset.training:
            return
        if len(silent := np.setdiff1d(np.arange(config.num_domains), clips.speakers)):
            self.problems.warn(
                f"{clips.path}: {len(silent)} of the {config.num_domains} speakers have no clip, "
                f"such as speaker {silent[0]}"
            )
        names = read_speaker_names(config.data, self.problems)
        if len(names) not in (0, config.num_domains):
            path = Path(config.data, SPEAKER_NAMES)
            self.problems.warn(f"{path}: {len(names)} names for {config.num_domains} speakers")

    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: Any) -> tuple[int, int, float]:
        inputs, keys = batch["net_input"], ("mel", "ref_mel", "ref2_mel")
        real = sum(int(inputs[f"{key}_lengths"].sum()) for key in keys)
        return real, len(keys) * int(sizes.sum()), real * config.hop_length / config.sr

    def probe(self, index: int, traits: Any) -> Probe:
        clips = self.dataset.clips
        with clips.citing(index) as path:
            info = audio_info(path)
        traits["speakers"][str(clips.speakers[index])] += 1
        return Probe(self.count_audio(info, traits), self.identify(path))

    @property
    def audio_rate(self) -> int:
        return self.dataset.config.sr

    def error(self, index: int, problem: str, fix: str | None = None) -> DataError:
        clips = self.dataset.clips
        line = int(clips.lines[index])
        return DataError(problem, path=clips.path, line=line, item=clips.name(index), fix=fix)

    def write_clean(self, out: Path) -> None:
        clips, data = self.dataset.clips, self.dataset.config.data
        lines = (f"{clips.audio_path(n)}|{clips.speakers[n]}" for n in self.good_rows(len(clips)))
        write_lines(out / clips.path.name, lines)
        read_speaker_names(data)
        self.copy_into(out, Path(data, SPEAKER_NAMES))
