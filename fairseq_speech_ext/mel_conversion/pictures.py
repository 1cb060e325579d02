"""For `show`: the source over the target speaker's two references."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from ..core.dataset import Batch
from ..core.pictures import Pictures
from ..core.tracks import Example, Heatmap, Lengths, Sound
from ..errors import DataError
from ..formats.audio import audio_info
from .features import synthesise
from .lists import read_speaker_names

_MELS = {"mel": "source", "ref_mel": "reference", "ref2_mel": "reference 2"}
_MOST_HEADERS = 2000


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
        """Made from the batch, so that each has the crop and the gain that the model gets."""
        config, sounds = self.config, {}
        for name, mel, length in _mels(batch, row):
            count = length * config.hop_length - 1  # the most samples with that many frames
            samples = synthesise(mel[:, :length], config.analysis(), count)
            sounds[f"{name}, by Griffin-Lim"] = Sound(samples, config.sr)
        return sounds

    def lengths(self) -> Lengths:
        """The lists hold no lengths, so these come from the files' headers."""
        clips, seconds = self.dataset.clips, []
        for row in range(0, len(clips), -(-len(clips) // _MOST_HEADERS)):
            with contextlib.suppress(DataError):  # the page says how many were measured
                info = audio_info(clips.audio_path(row))
                seconds.append(info.samples / info.rate)
        return Lengths(np.array(seconds), "seconds") if seconds else super().lengths()


def _mels(batch: Batch, row: int) -> Iterator[tuple[str, np.ndarray, int]]:
    inputs = batch["net_input"]
    for key, name in _MELS.items():
        yield name, inputs[key][row, 0].numpy(), int(inputs[f"{key}_lengths"][row])


PICTURES = MelConversionPictures
