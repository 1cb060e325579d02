"""The flags of `infer masked_set`, and its job that generates more frames of a speaker."""

from __future__ import annotations

from argparse import ArgumentTypeError
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ... import api
from ...formats.arrays.tensors import write_npy
from ...pretrained.conversions import SOURCE_HELP
from ...pretrained.speech_encoder import DEFAULT_ENCODER
from ...problems import ConfigError
from .frames import FrameReader, holds_features, list_inputs

CONVERSION_FRAMES = 15000  # as in Phoneme Hallucinator's demo
_EXPANSION_FRAMES = 100


def _parse_loudness(text: str) -> float | None:
    if text.lower() == "none":
        return None
    with suppress(ValueError):
        if -70 < float(text) <= 0:
            return float(text)
    raise ArgumentTypeError(f"expected a number above -70 and up to 0, or none, found {text}")


@dataclass
class InferOptions(api.DeviceJob):
    """The flags that expansion and conversion share, as they are one command."""

    inputs: list[Path] = api.flag(
        [],
        "one speaker's .pt, .npy or audio files, or folders",
        positional=True,
        affects_work=False,
    )
    out: Path = api.flag(api.REQUIRED, "a .npy file; with --source, a .wav file or a folder")
    checkpoint: Optional[Path] = api.flag(
        None, "a set_expander, or Phoneme Hallucinator's run folder", affects_work=False
    )
    count: Optional[int] = api.flag(
        None,
        f"how many new frames (default: {_EXPANSION_FRAMES}, or {CONVERSION_FRAMES} with --source)",
        minimum=1,
    )
    seed: int = api.flag(1, "the same seed gives the same frames")
    encoder: Optional[str] = api.flag(
        None, "for audio (default: as in training, or else WavLM-Large)", affects_work=False
    )
    layer: Optional[int] = api.flag(
        None, "its layer (default: as in training, or else 6)", minimum=1, affects_work=False
    )
    source: Optional[Path] = api.flag(
        None, f"the speech to convert: {SOURCE_HELP}", affects_work=False
    )
    vocoder: Optional[Path] = api.flag(None, "kNN-VC's HiFi-GAN, such as prematch_g_02500000.pt")
    neighbours: int = api.flag(4, "how many nearest frames a conversion averages", minimum=1)
    loudness: Optional[float] = api.flag(
        -16.0, "of converted speech in LUFS, or none to keep the vocoder's", parse=_parse_loudness
    )
    allow_normalized: bool = api.flag(
        False, "the vocoder knows WavLM's frames of normalised audio", affects_work=False
    )

    def check(self) -> None:
        if (self.source is None) != (self.vocoder is None):
            fix = "Pass both to convert speech."
            raise ConfigError("--source and --vocoder go together", fix=fix)
        if not (self.source or (self.checkpoint and self.inputs)):
            raise ConfigError(
                "new frames need a speaker's files and --checkpoint",
                fix="Pass both, or convert speech with --source and --vocoder.",
            )

    def frame_reader(self, paths: Sequence[Path], usual_encoder: str | None) -> FrameReader:
        encoder = self.encoder, self.layer, self.device, usual_encoder
        return FrameReader(self.checkpoint, paths, *encoder)


@dataclass
class Expand(InferOptions):
    """A job that writes new frames of a speaker, as float32 [count, width]."""

    name = "expand masked_set"
    kind = api.OutputKind.RESULTS
    unit_name = "speaker"

    def plan(self) -> api.Plan:
        self.warn_of_unused("without --source", "neighbours", "loudness", "allow_normalized")
        paths = list_inputs(self.inputs)
        if self.out.suffix != ".npy":
            fix = "End --out with .npy, or pass --source and --vocoder to get audio."
            raise ConfigError("is not a .npy file", path=self.out, fix=fix)
        # The original's run folders name no encoder, since its code knows only one.
        is_original = self.checkpoint and self.checkpoint.is_dir()
        self._reader = self.frame_reader(paths, DEFAULT_ENCODER if is_original else None)
        has_audio = not all(map(holds_features, paths))
        if not has_audio:
            self.warn_of_unused("on feature files", "encoder", "layer")
        plan = self._reader.plan(with_encoder=has_audio)
        return plan._replace(units=[api.Unit(self.out.name, paths, paths)], file=self.out)

    def work(self, unit: api.Unit, folder: Path) -> list[int]:
        expander = self._reader.expander
        real = self._reader.read(unit.item, expander.width)
        new = expander.expand(real, self.count or _EXPANSION_FRAMES, seed=self.seed)
        write_npy(folder / unit.name, new.cpu().numpy())
        return [len(new), len(real)]

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        new, real = done[0].result
        return f"wrote {new} new frames, drawn from {real} real ones, to {self.out}"
