"""Recordings in another voice, as mels and as wavs."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from ...formats.arrays.tensors import read_torch_file, write_npy
from ...formats.audio.clips import write_wav_blocks
from ...formats.audio.stream import stream_audio
from ...formats.table import whole_number
from ...formats.text import composed
from ...pretrained.conversions import Conversion, Conversions
from ...pretrained.parallel_wavegan import VocoderFiles
from ...pretrained.vocoder import kept_on_disk
from ...problems import ConfigError, DataError, PathLike, nearest_hint
from ...tools.results import Origin
from ...training.checkpoint import load_task_and_model
from ..config import MelConversionConfig
from ..data import features
from ..model.stargan import StarGANv2VC
from ..model.weights import is_original, model_from_original
from .vocoders import griffin_lim_in_chunks, load_vocoder

_BLOCK_FRAMES = 2048
_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")


class Converter:
    """A checkpoint, ours or the original's, with the features that it was trained on."""

    def __init__(
        self,
        checkpoint: PathLike,
        *,
        f0_path: PathLike | None = None,
        vocoder: VocoderFiles | None = None,
        device: str = "cpu",
    ) -> None:
        if f0_path:
            if not is_original(state := read_torch_file(checkpoint, mapped=True)):
                raise ConfigError("--F0-path is only for the original's checkpoints")
            self.model = model_from_original(StarGANv2VC, state, checkpoint, f0_path)
            self.config, self.speaker_names = MelConversionConfig(), []
        else:
            task, self.model = load_task_and_model(checkpoint)
            if not isinstance(task.cfg, MelConversionConfig):
                raise DataError("is not a checkpoint of the task mel_conversion", path=checkpoint)
            self.config, self.speaker_names = task.cfg, task.speaker_names
        self.model.to(device)
        self.vocoder = load_vocoder(vocoder, self.config).to(device) if vocoder else None

    def speaker_index(self, speaker: str) -> int:
        """By name or, where no speaker has that name, by number."""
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

    def read_mel(self, path: PathLike, *, unit_peak: bool) -> tuple[torch.Tensor, int]:
        """The mel [80, T] of a file and its number of samples, of which it holds few at a time."""
        analysis, length, peak = self.config.analysis(), 0, 0.0
        with stream_audio(path, self.config.sr) as stream:
            while len(block := stream[length : length + _BLOCK_FRAMES * analysis.hop]):
                length, peak = length + len(block), max(peak, _peak(block))
        if not length:
            raise DataError(f"has no sample at {self.config.sr} Hz", path=path, fix="Leave it out.")
        divisor = peak if unit_peak and peak else 1.0
        energies = np.empty((analysis.bands, analysis.frame_count(length)), np.float32)
        with stream_audio(path, self.config.sr) as stream:
            for first in range(0, energies.shape[1], _BLOCK_FRAMES):
                energies[:, first : first + _BLOCK_FRAMES] = analysis.read(
                    lambda start, stop: stream[start:stop] / divisor, length, first, _BLOCK_FRAMES
                )
        return torch.from_numpy(features.normalise(energies)), length

    def synthesise(self, mel: np.ndarray, length: int, seed: int = 1) -> Iterator[np.ndarray]:
        """`length` samples in blocks, made quieter if they would clip."""
        if self.vocoder is None:
            blocks = griffin_lim_in_chunks(mel, self.config, length)
        else:
            blocks = self.vocoder.synthesise(mel, seed)
        with kept_on_disk(_first_samples(blocks, length)) as kept:
            peak = max(1.0, *map(_peak, kept()))
            yield from (block / peak for block in kept())


def convert_files(
    converter: Converter,
    conversions: Conversions,
    *,
    seed: int = 1,
    wav: bool = True,
    origin: Origin | None = None,
) -> str:
    """Write each `NAME.wav`, and in a folder also `NAME.npy` [T, 80] and `features.json`."""

    def speaker_of(conversion: Conversion) -> int:
        try:
            return converter.speaker_index(str(conversion.speaker))
        except ConfigError as error:
            raise error.at(conversion.listing, conversion.line) from error

    @functools.cache
    def style_of(speaker: int, path: Path | None = None) -> torch.Tensor:
        reference = None if path is None else converter.read_mel(path, unit_peak=False)[0]
        return converter.model.style(speaker, reference=reference, seed=seed)

    def convert(conversion: Conversion, target: Path) -> None:
        style = style_of(speakers[conversion], *conversion.references)
        source, length = converter.read_mel(conversion.source, unit_peak=True)
        mel = converter.model.restyle(source, style).cpu().numpy()
        if not np.isfinite(mel).all():
            fix = "Check the checkpoint and the F0 network."
            raise DataError("its converted mel holds NaN or infinite values", fix=fix)
        if wav:
            write_wav_blocks(target, converter.synthesise(mel, length, seed), converter.config.sr)
        if not conversions.to_file:
            write_npy(target.with_suffix(".npy"), np.ascontiguousarray(mel.T))

    speakers = {conversion: speaker_of(conversion) for conversion in conversions}
    settings = json.dumps(_settings(converter.config), indent=2)
    return conversions.run(convert, origin, {"features.json": settings})


def _first_samples(blocks: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
    for block in blocks:
        yield block[:count]
        count = max(0, count - len(block))


def _peak(samples: np.ndarray) -> float:
    return float(np.abs(samples).max(initial=0))


def _settings(config: MelConversionConfig) -> dict[str, object]:
    return {
        **{key: getattr(config, key) for key in _FEATURE_KEYS},
        "filters": "HTK scale, peak 1, from 0 to filterbank_rate / 2, on the power spectrum",
        "value": "(ln(floor + mel) - mean) / std",
        "floor": features.FLOOR,
        "mean": features.MEAN,
        "std": features.STD,
    }
