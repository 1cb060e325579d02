"""A trained converter, with the steps from an audio file to its mel and back."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from ... import api
from ...formats.arrays.spool import Signal, Spool
from ...formats.audio.stream import stream_audio
from ...formats.table import whole_number
from ...formats.text import composed
from ...pretrained.parallel_wavegan import VocoderFiles
from ...problems import ConfigError, DataError, PathLike, nearest_hint
from ..config import MelConversionConfig
from ..data import features
from .vocoders import griffin_lim_in_chunks, load_vocoder

_BLOCK_FRAMES = 2048


class Converter:
    """Holds a checkpoint's model, and turns audio into its mels and back."""

    def __init__(
        self,
        checkpoint: PathLike,
        *,
        f0_path: PathLike | None = None,
        vocoder: VocoderFiles | None = None,
        device: str = "cpu",
    ) -> None:
        state = api.read_checkpoint(checkpoint, F0_path=f0_path)
        if f0_path and not state["original"]:
            raise ConfigError("--F0-path is only for the original's checkpoints")
        task, self.model = api.restore(state, checkpoint)
        if not isinstance(task.cfg, MelConversionConfig):
            raise DataError("is not a checkpoint of the task mel_conversion", path=checkpoint)
        self.config, self.speaker_names = task.cfg, task.speaker_names
        self.model.to(device)
        self.vocoder = load_vocoder(vocoder, self.config).to(device) if vocoder else None

    def speaker_index(self, speaker: str) -> int:
        """Return the index of the speaker with this name, or else with this number."""
        count = self.model.num_domains
        known = {str(index): index for index in range(count)}
        known.update(zip(map(composed, self.speaker_names), range(count)))
        if (name := composed(speaker)) in known:
            return known[name]
        number = whole_number(name)  # pandas writes 3.0 in a column with empty cells
        if number is None or str(number) not in known:
            raise ConfigError(f"there is no speaker {name!r}", fix=nearest_hint(name, known))
        return known[str(number)]

    def mel(self, samples: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(features.normalise(self.config.analysis()(samples)))

    def read_mel(self, path: PathLike, *, unit_peak: bool) -> tuple[Spool, int]:
        """Return a file's mel [80, T] and its number of samples. The file is read in blocks."""
        analysis, length, peak = self.config.analysis(), 0, 0.0
        with stream_audio(path, self.config.sr) as stream:
            while len(block := stream[length : length + _BLOCK_FRAMES * analysis.hop]):
                length, peak = length + len(block), max(peak, _peak(block))
        if not length:
            raise DataError(f"has no sample at {self.config.sr} Hz", path=path, fix="Leave it out.")
        divisor = peak if unit_peak and peak else 1.0
        with stream_audio(path, self.config.sr) as stream:
            energies = (
                analysis.read(lambda a, b: stream[a:b] / divisor, length, first, _BLOCK_FRAMES)
                for first in range(0, analysis.frame_count(length), _BLOCK_FRAMES)
            )
            return Spool(map(features.normalise, energies)), length

    def synthesise(self, mel: Signal, length: int, seed: int = 1) -> Iterator[np.ndarray]:
        """Yield `length` samples of the mel in blocks, made quieter if they would clip."""
        if self.vocoder is None:
            blocks = griffin_lim_in_chunks(mel, self.config, length)
        else:
            blocks = self.vocoder.synthesise(mel, seed)
        audio = Spool(_first_samples(blocks, length))
        peak = max(1.0, *map(_peak, audio.blocks()))
        yield from (block / peak for block in audio.blocks())


def _first_samples(blocks: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
    for block in blocks:
        yield block[:count]
        count = max(0, count - len(block))


def _peak(samples: np.ndarray) -> float:
    return float(np.abs(samples).max(initial=0))
