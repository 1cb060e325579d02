"""What `show` draws: the source over the target speaker's two references."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ...api import Batch, Example, Heatmap, Pictures, Sound
from ..data.features import synthesise
from ..data.lists import read_speaker_names

_MELS = {"mel": "source", "ref_mel": "reference", "ref2_mel": "reference 2"}


class MelConversionPictures(Pictures):
    def example(self, batch: Batch, row: int) -> Example:
        rate = self.config.sr / self.config.hop_length
        tracks = [
            Heatmap(name, mel.T, rate, length, scale="mel")
            for name, mel, length in _mels(batch, row)
        ]
        names = dict(enumerate(read_speaker_names(self.config.data)))
        source, target = (
            f"{number} ({names[number]})" if number in names else str(number)
            for number in (int(batch["net_input"][key][row]) for key in ("label", "ref_label"))
        )
        return Example(tracks, {"speaker": f"{source}, to become {target}"})

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        """Synthesise the batch's mels, so that each has the model's crop and gain."""
        config, sounds = self.config, {}
        for name, mel, length in _mels(batch, row):
            count = length * config.hop_length - 1  # the most samples with that many frames
            samples = synthesise(mel[:, :length], config.analysis(), count)
            sounds[f"{name}, by Griffin-Lim"] = Sound(samples, config.sr)
        return sounds


def _mels(batch: Batch, row: int) -> Iterator[tuple[str, np.ndarray, int]]:
    inputs = batch["net_input"]
    for key, name in _MELS.items():
        yield name, inputs[key][row, 0].numpy(), int(inputs[f"{key}_lengths"][row])
