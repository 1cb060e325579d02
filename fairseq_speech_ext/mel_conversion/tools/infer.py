"""The job that converts recordings to a training speaker's voice, as mels and as wavs."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np
import torch

from ... import api
from ...formats.arrays.spool import Spool
from ...formats.arrays.tensors import write_npy_rows
from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info, write_wav_blocks
from ...pretrained.conversions import SOURCE_HELP, Conversion, ConversionJob, Request
from ...pretrained.parallel_wavegan import VocoderFiles
from ...problems import ConfigError, DataError
from ..config import MelConversionConfig
from ..data import features
from .converter import Converter

_SETTINGS_FILE = "features.json"
_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")


@dataclass
class Convert(ConversionJob):
    """convert recordings to a training speaker's voice"""

    sources: list[Path] = api.flag(
        api.REQUIRED, SOURCE_HELP, positional=True, metavar="source", affects_work=False
    )
    checkpoint: Path = api.flag(api.REQUIRED, "from fairseq-train, or the original's")
    speaker: Optional[str] = api.flag(
        None, "the target, unless a list names it: a name or a number", affects_work=False
    )
    vocoder: Optional[Path] = api.flag(
        None, "a Parallel WaveGAN's file or folder (default: Griffin-Lim)", affects_work=False
    )
    reference: Optional[Path] = api.flag(
        None, "a recording of the target to take the style from", affects_work=False
    )
    seed: int = api.flag(1, "of random styles and the vocoder")
    mel_only: bool = api.flag(False, "write no wav, for a vocoder of your own")
    F0_path: Optional[Path] = api.flag(
        None, "the F0 network, bst.t7, for the original's checkpoint"
    )

    example = (
        "fairseq-speech infer mel_conversion hello.wav --checkpoint checkpoint_last.pt "
        "--speaker 2 --out converted"
    )
    voice_column = "speaker"

    def is_out_a_file(self) -> bool:
        return super().is_out_a_file() and not self.mel_only

    def writes_audio(self) -> bool:
        return not self.mel_only

    def request(self) -> Request:
        return Request(self.sources, (self.reference,) if self.reference else (), self.speaker)

    def load(self, conversions: Sequence[Conversion]) -> api.Plan:
        if self.mel_only:
            self.warn_of_unused("with --mel-only", "vocoder")
        vocoder = VocoderFiles.at(self.vocoder) if self.vocoder and not self.mel_only else None
        if self.reference:
            audio_info(self.reference)  # so that a bad one is one error, not one for each source
            if not vocoder:
                self.warn_of_unused("with --reference", "seed")
        self._converter = Converter(
            self.checkpoint, f0_path=self.F0_path, vocoder=vocoder, device=self.device
        )
        self._speakers = {each.speaker: self._speaker_index(each) for each in conversions}
        self._style = functools.cache(self._make_style)
        beside = [_SETTINGS_FILE, *(f"{each.name}.npy" for each in conversions)]
        return api.Plan(
            inputs=[vocoder.weights, vocoder.config_path] if vocoder else [],
            writes=[] if self.writes_one_file else beside,
        )

    def convert(self, conversion: Conversion, wav: Path) -> None:
        converter = self._converter
        style = self._style(self._speakers[conversion.speaker], *conversion.references)
        source, length = converter.read_mel(conversion.source, unit_peak=True)
        mel = Spool(converter.model.stream(source, style))
        if not all(np.isfinite(block).all() for block in mel.blocks()):
            fix = "Check the checkpoint and the F0 network."
            raise DataError("its converted mel holds NaN or infinite values", fix=fix)
        if not self.mel_only:
            write_wav_blocks(wav, converter.synthesise(mel, length, self.seed), converter.config.sr)
        if not self.writes_one_file:
            write_npy_rows(wav.with_suffix(".npy"), (block.T for block in mel.blocks()))

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        if not self.writes_one_file:
            settings = _feature_settings(self._converter.config)
            write_lines(folder / _SETTINGS_FILE, [json.dumps(settings, indent=2)])
        return super().join(done, folder)

    def _speaker_index(self, conversion: Conversion) -> int:
        try:
            return self._converter.speaker_index(str(conversion.speaker))
        except ConfigError as error:
            raise error.at(conversion.listing, conversion.line) from error

    def _make_style(self, speaker: int, path: Path | None = None) -> torch.Tensor:
        reference = None
        if path is not None:
            reference = torch.from_numpy(self._converter.read_mel(path, unit_peak=False)[0][:, :])
        return self._converter.model.style(speaker, reference=reference, seed=self.seed)


def _feature_settings(config: MelConversionConfig) -> dict[str, object]:
    return {
        **{key: getattr(config, key) for key in _FEATURE_KEYS},
        "filters": "HTK scale, peak 1, from 0 to filterbank_rate / 2, on the power spectrum",
        "value": "(ln(floor + mel) - mean) / std",
        "floor": features.FLOOR,
        "mean": features.MEAN,
        "std": features.STD,
    }
