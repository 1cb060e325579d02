"""What `check` looks at: the clips and the offsets beside them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ...api import DataError, Inspector, Probe
from ...formats.audio.clips import audio_info
from ..data.labels import label_path


class StopPredictionInspector(Inspector):
    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: Any) -> tuple[int, int, float]:
        real = int(sizes.sum())
        return real, len(sizes) * int(sizes.max()), real * config.hop_length / config.sample_rate

    def probe(self, index: int, traits: Any) -> Probe:
        path = self.dataset.clip_path(index)
        seconds = self.count_audio(audio_info(path), traits)
        for kind, offsets in zip(("starts", "ends"), self.dataset.offsets(index)):
            traits["boundaries"][kind] += len(offsets)
        return Probe(seconds, self.identify(path))

    @property
    def audio_rate(self) -> int:
        return self.dataset.config.sample_rate

    def error(self, index: int, problem: str, fix: str) -> DataError:
        return DataError(problem, path=self.dataset.clip_path(index), fix=fix)

    def write_clean(self, out: Path) -> None:
        for clip in map(self.dataset.clip_path, self.good_rows(len(self.dataset))):
            for path in (clip, label_path(clip)):
                self.link_to(path, out / self.dataset.split / os.path.basename(path))
