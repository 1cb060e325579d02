"""For `show`: sentence starts and ends on the mel."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from ...data.dataset import Batch
from ...formats.audio.clips import read_audio
from ...tools.show.pictures import Pictures
from ...tools.show.tracks import Example, Heatmap, Sound


class StopPredictionPictures(Pictures):
    def example(self, batch: Batch, row: int) -> Example:
        """A line stands in the middle of its slot."""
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
        path = os.path.join(dataset.folder, os.fsdecode(dataset.index["names"][batch["id"][row]]))
        stop = config.max_mel_frames * config.hop_length
        return {"clip": Sound(read_audio(path, config.sample_rate, stop=stop), config.sample_rate)}
