"""What `check` looks at: the lists, their audio and their speakers."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info
from ...problems import DataError, reporting
from ...tools.check.inspector import (
    Inspector,
    Probe,
    Traits,
    audio_format,
    copy_into,
    file_identity,
)
from ..data.lists import SPEAKER_NAMES, ClipList, list_path, read_speaker_names

logger = logging.getLogger(__name__)


class MelConversionInspector(Inspector):
    @classmethod
    def assume(cls, task: Any, given: frozenset[str], split: str) -> dict[str, Any]:
        """As many speakers as the training list has, but no more than have names."""
        if "num_domains" in given and task.cfg.num_domains:
            return {}
        path = list_path(task.cfg.data, split if split.startswith("train") else "train")
        count = 0
        with reporting():
            count = 1 + int(ClipList(path).speakers.max())
            count = min(count, len(read_speaker_names(task.cfg.data)) or count)
        return {"num_domains": count}

    def check_lists(self) -> None:
        clips, config = self.dataset.clips, self.dataset.config
        if not self.dataset.training:
            return
        if len(silent := np.setdiff1d(np.arange(config.num_domains), clips.speakers)):
            logger.warning(
                "%s: %d of the %d speakers have no clip, such as speaker %d",
                *(clips.path, len(silent), config.num_domains, silent[0]),
            )
        if len(names := read_speaker_names(config.data)) not in (0, config.num_domains):
            path = Path(config.data, SPEAKER_NAMES)
            logger.warning("%s: %d names for %d speakers", path, len(names), config.num_domains)

    def probe(self, index: int, traits: Traits) -> Probe:
        path = self.dataset.clips.audio_path(index)
        try:
            info = audio_info(path)
        except DataError as error:
            raise self.error(index, str(error)) from error
        traits["audio"][audio_format(info)] += 1
        traits["speakers"][str(self.dataset.clips.speakers[index])] += 1
        return Probe(info.samples / info.rate, file_identity(path))

    def conclude(self, traits: Traits) -> None:
        self.warn_of_conversions(traits, self.dataset.config.sr)

    def error(self, index: int, problem: str, fix: str | None = None) -> DataError:
        clips = self.dataset.clips
        line = int(clips.lines[index])
        return DataError(problem, path=clips.path, line=line, item=clips.name(index), fix=fix)

    def write_clean(self, out: Path) -> None:
        clips, data = self.dataset.clips, self.dataset.config.data
        lines = (f"{clips.audio_path(n)}|{clips.speakers[n]}" for n in self.good_rows(len(clips)))
        write_lines(out / clips.path.name, lines)
        read_speaker_names(data)
        copy_into(out, Path(data, SPEAKER_NAMES))


INSPECTOR = MelConversionInspector
