"""Recordings in another voice, as mels and as wavs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ...formats.arrays.tensors import read_torch_file, write_npy
from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info, read_audio, write_wav
from ...formats.text import composed
from ...problems import ConfigError, DataError, PathLike, nearest_hint
from ...tools.corpus.recordings import list_recordings
from ...tools.results import Origin, result_folder
from ...training.checkpoint import load_task_and_model
from ..config import MelConversionConfig
from ..data import features
from ..model.stargan import StarGANv2VC
from ..model.weights import is_original, model_from_original

_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")


class Converter:
    """A checkpoint, ours or the original's, with the features that it was trained on."""

    def __init__(
        self, checkpoint: PathLike, *, f0_path: PathLike | None = None, device: str = "cpu"
    ) -> None:
        if f0_path:
            if not is_original(state := read_torch_file(checkpoint)):
                raise ConfigError("--F0-path is only for the original's checkpoints")
            self.model = model_from_original(StarGANv2VC, state, checkpoint, f0_path)
            self.config, self.speaker_names = MelConversionConfig(), []
        else:
            task, self.model = load_task_and_model(checkpoint)
            if not isinstance(task.cfg, MelConversionConfig):
                raise DataError("is not a checkpoint of the task mel_conversion", path=checkpoint)
            self.config, self.speaker_names = task.cfg, task.speaker_names
        self.model.to(device)

    def speaker_index(self, speaker: str) -> int:
        """By name or, where no speaker has that name, by number."""
        count = self.model.num_domains
        known = {str(index): index for index in range(count)}
        known.update(zip(map(composed, self.speaker_names), range(count)))
        if (speaker := composed(speaker)) not in known:
            raise ConfigError(f"there is no speaker {speaker!r}", fix=nearest_hint(speaker, known))
        return known[speaker]

    def read(self, path: PathLike) -> np.ndarray:
        samples = read_audio(path, self.config.sr)
        if not len(samples):
            raise DataError(f"has no sample at {self.config.sr} Hz", path=path, fix="Leave it out.")
        return samples

    def mel(self, samples: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(features.normalise(self.config.analysis()(samples)))

    def convert(
        self, samples: np.ndarray, speaker: int, reference: torch.Tensor | None, seed: int = 1
    ) -> np.ndarray:
        """The converted mel [80, T]."""
        source = self.mel(features.with_unit_peak(samples))
        return self.model.convert(source, speaker, reference=reference, seed=seed).cpu().numpy()

    def synthesise(self, mel: np.ndarray, length: int) -> np.ndarray:
        samples = features.synthesise(mel, self.config.analysis(), length)
        return samples / max(1.0, np.abs(samples).max())


def convert_files(
    converter: Converter,
    sources: Sequence[Path],
    out: Path,
    *,
    speaker: str,
    reference: Path | None = None,
    seed: int = 1,
    wav: bool = True,
    origin: Origin | None = None,
) -> int:
    """Write `NAME.npy` [T, 80] and `NAME.wav` for each recording, and `features.json`."""
    index, named = converter.speaker_index(speaker), _by_name(sources)
    inputs = {path.resolve() for path in [*named.values(), reference] if path is not None}
    for name in named:
        if (out / f"{name}.wav").resolve() in inputs:
            raise ConfigError(f"{name}.wav would overwrite an input", fix="Name another --out.")
    style = None if reference is None else converter.mel(converter.read(reference))
    for path in named.values():
        audio_info(path)  # a file that is no audio fails now, not hours later
    with result_folder(out, origin) as folder:
        for name, path in tqdm(named.items(), desc="converting", unit="clip", disable=None):
            samples = converter.read(path)
            mel = converter.convert(samples, index, style, seed)
            write_npy(folder / f"{name}.npy", np.ascontiguousarray(mel.T))
            if wav:
                audio = converter.synthesise(mel, len(samples))
                write_wav(folder / f"{name}.wav", audio, converter.config.sr)
        write_lines(folder / "features.json", [json.dumps(_settings(converter.config), indent=2)])
    return len(named)


def _settings(config: MelConversionConfig) -> dict[str, object]:
    return {
        **{key: getattr(config, key) for key in _FEATURE_KEYS},
        "filters": "HTK scale, peak 1, from 0 to filterbank_rate / 2, on the power spectrum",
        "value": "(ln(floor + mel) - mean) / std",
        "floor": features.FLOOR,
        "mean": features.MEAN,
        "std": features.STD,
    }


def _by_name(sources: Sequence[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for source in sources:
        found = [(source.stem, source)]
        if source.is_dir():
            found = [(recording.name, recording.path) for recording in list_recordings(source)]
        for name, path in found:
            if named.setdefault(name, path) != path:
                raise ConfigError(
                    f"{named[name]} and {path} would both be written as {name}.wav",
                    fix="Name the folder above them, or convert them separately.",
                )
    return named
