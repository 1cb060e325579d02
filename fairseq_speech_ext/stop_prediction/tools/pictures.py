"""What `show` draws: sentence starts and ends on the mel."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...api import Batch, Example, Heatmap, Pictures, Sound
from ...formats.audio.clips import read_audio


class StopPredictionPictures(Pictures):
    def example(self, batch: Batch, row: int) -> Example:
        """Draw each start and end as a line in the middle of its slot."""
        config, inputs = self.config, batch["net_input"]
        marks = {
            name: ((np.flatnonzero(batch[f"labels_{name}"][row]) + 0.5) * config.slot_seconds)
            for name in ("start", "end")
        }
        rate, length = config.sample_rate / config.hop_length, int(inputs["lengths"][row])
        counts = f"{len(marks['start'])} starts, {len(marks['end'])} ends"
        mel = Heatmap("mel", inputs["mels"][row].T, rate, length, marks=marks)
        return Example([mel], {"labels": counts})

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        config, dataset = self.config, self.dataset
        path = dataset.clip_path(int(batch["id"][row]))
        stop = config.max_mel_frames * config.hop_length
        return {"clip": Sound(read_audio(path, config.sample_rate, stop=stop), config.sample_rate)}
