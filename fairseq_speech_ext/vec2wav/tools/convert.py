"""The job that gives the words and the timing of recordings the voice of a reference."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import torch

from ... import api
from ...formats.arrays.spool import Spool
from ...formats.audio.clips import audio_info, open_clip
from ...formats.audio.decoder import BLOCK_VALUES
from ...formats.audio.stream import stream_clip
from ...formats.digests import array_digest
from ...pretrained.conversions import SOURCE_HELP, Conversion, ConversionJob, Request
from ...pretrained.speech_encoder import ENCODER_RATE
from ...problems import ConfigError, citing
from ..data.extractors import at_frame_rate, long_enough, read_speech
from ..data.provenance import Provenance
from .trained import ExtractorOptions, TrainedModel, read_vec2wav_checkpoint

logger = logging.getLogger(__name__)

# Every frame attends to the whole prompt. In training, a prompt lasts 15 s at most.
_PROMPT_SECONDS = 60
_KEPT_PROMPTS = 8


@dataclass
class Convert(ExtractorOptions, ConversionJob):
    """convert recordings to the voice of a reference"""

    source: Path = api.flag(
        api.REQUIRED, f"the words: {SOURCE_HELP}", positional=True, affects_work=False
    )
    reference: Optional[Path] = api.flag(
        None, "audio with the voice, unless a list names it", positional=True, affects_work=False
    )
    checkpoint: Path = api.flag(
        api.REQUIRED, "from fairseq-train, or the original's", affects_work=False
    )

    example = "fairseq-speech infer vec2wav convert a.wav b.wav --checkpoint model.pt --out ab.wav"

    def is_out_a_file(self) -> bool:
        return True

    def request(self) -> Request:
        return Request([self.source], (self.reference,) if self.reference else ())

    def load(self, conversions: Sequence[Conversion]) -> api.Plan:
        if self.reference:
            audio_info(self.reference)  # so that a bad one is one error, not one for each source
        state = read_vec2wav_checkpoint(self.checkpoint, vq_wav2vec=self.vq_wav2vec)
        self._trained = TrainedModel(state, self.checkpoint, {}, self.device)
        training = Provenance.of_state(state["task_state"], str(self.checkpoint))
        named = self.named_extractors(state["task_state"])
        self._extractors = training.extractors(named, self.device)
        self._prompt = functools.lru_cache(_KEPT_PROMPTS)(self._read_prompt)
        return api.Plan(
            inputs=[*self._trained.files, *self._extractors.files],
            settings={
                **self._extractors.settings,
                "codebook": array_digest(self._trained.task.codebook),
            },
        )

    def convert(self, conversion: Conversion, wav: Path) -> None:
        prompt = self._prompt(*conversion.references)
        self._trained.write(wav, self._read_tokens(conversion.source), prompt)

    def _read_prompt(self, path: Path) -> torch.Tensor:
        most = _PROMPT_SECONDS * ENCODER_RATE
        with stream_clip(open_clip(path), ENCODER_RATE) as (stream, length):
            samples = stream[0:most] if length > most else read_speech(path)
        if length > most:
            logger.warning("%s: only its first %d s give the voice", path, _PROMPT_SECONDS)
        prompt, width = self._extractors.prompt(samples), self._trained.model.generator.prompt_width
        if prompt.shape[1] != width:
            raise ConfigError(
                f"gives {prompt.shape[1]} values a frame, and the model takes {width}",
                path=self._extractors.settings["encoder"],
                fix="Name the --encoder that the model was trained with.",
            )
        return torch.from_numpy(prompt)

    def _read_tokens(self, path: Path) -> torch.Tensor:
        task = self._trained.task
        with citing(path), stream_clip(open_clip(path), ENCODER_RATE) as (stream, length):
            starts = range(0, length, BLOCK_VALUES)
            speech = long_enough(Spool(stream[at : at + BLOCK_VALUES] for at in starts))
        tokens = self._extractors.tokens(speech, task.codebook)
        return torch.from_numpy(at_frame_rate(tokens, task.cfg.sampling_rate, task.cfg.hop_size))
