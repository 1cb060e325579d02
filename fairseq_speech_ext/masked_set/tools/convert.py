"""kNN-VC, which replaces each frame of a source by the mean of the voice's nearest frames."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ... import api
from ...dsp.loudness import integrated_loudness
from ...formats.arrays.spool import Spool
from ...formats.audio.clips import open_clip, open_wav
from ...formats.audio.stream import stream_clip
from ...pretrained.chunks import frames_in_chunks
from ...pretrained.conversions import Conversion, ConversionJob, Request
from ...pretrained.hifi_gan import load_hifi_gan
from ...pretrained.speech_encoder import DEFAULT_ENCODER, ENCODER_RATE
from ...problems import ConfigError, DataError
from ..model.matching import nearest_neighbours
from .frames import list_inputs
from .infer import CONVERSION_FRAMES, InferOptions

logger = logging.getLogger(__name__)

_CHUNK_FRAMES = 1650  # 33 seconds, near the longest utterance that the published networks saw
_ENCODER_CONTEXT = 100  # WavLM's position convolution alone sees 64 frames to each side
_KEPT_VOICES = 4


@dataclass
class Convert(InferOptions, ConversionJob):
    """A job that converts speech. With a checkpoint, generated frames join each voice's own."""

    def request(self) -> Request:
        assert self.source
        return Request([self.source], tuple(list_inputs(self.inputs)))

    def load(self, conversions: Sequence[Conversion]) -> api.Plan:
        assert self.vocoder
        if self.checkpoint is None:
            self.warn_of_unused("without --checkpoint", "count", "seed")
        self._voices = {each.references for each in conversions}
        self._vocoder = load_hifi_gan(self.vocoder).to(self.device)
        self._reader = self.frame_reader(conversions[0].references, DEFAULT_ENCODER)
        self._require_networks_fit()
        self._pool = functools.lru_cache(_KEPT_VOICES)(self._make_pool)
        return self._reader.plan(with_encoder=True)

    def start(self) -> None:
        if len(self._voices) == 1:
            self._pool(*self._voices)  # so that a bad one is one error, not one for each source

    def convert(self, conversion: Conversion, wav: Path) -> float:
        """Write the result, and return its peak. It is stored as floats, since that may pass 1."""
        pool, peak = self._pool(conversion.references), 0.0
        rows = torch.from_numpy(self._match(conversion.source, pool))
        audio = Spool(self._vocoder.stream(lambda part: [pool[rows[part]].mean(dim=1)], len(rows)))
        with open_wav(wav, ENCODER_RATE, 1, "FLOAT") as file:
            gain = self._gain(audio.blocks())
            for block in audio.blocks():
                file.write(gain * block)
                peak = max(peak, float(gain * np.abs(block).max()))
        return peak

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        peak = max(each.result for each in done)
        if self.loudness is not None and peak > 1:
            logger.warning(
                "some peaks pass full scale, which the files keep but a player clips; "
                "--loudness %d avoids that",
                math.floor(self.loudness - 20 * math.log10(peak)),
            )
        return super().join(done, folder)

    def _make_pool(self, references: Sequence[Path]) -> Tensor:
        pool = self._reader.read(list_inputs(references), self._vocoder.width).to(self.device)
        if (expander := self._reader.expander) is not None:
            new = expander.expand(pool, self.count or CONVERSION_FRAMES, seed=self.seed)
            pool = torch.cat([pool, new])
        if len(pool) < self.neighbours:
            raise DataError(
                f"gives {len(pool)} frames, too few for {self.neighbours} neighbours",
                path=references[0],
                fix="Use a longer reference, or lower --neighbours.",
            )
        return pool

    def _match(self, source: Path, pool: Tensor) -> np.ndarray:
        """Return the pool's nearest rows for each frame, as [frames, neighbours]."""
        encoder = self._reader.encoder

        def match(chunk: np.ndarray) -> Tensor:
            frames = torch.tensor(encoder.encode(chunk), device=pool.device)
            return nearest_neighbours(frames, pool, self.neighbours)

        lengths = {"longest": _CHUNK_FRAMES, "context": _ENCODER_CONTEXT}
        with stream_clip(open_clip(source), ENCODER_RATE) as (samples, length):
            return frames_in_chunks(match, samples, length, encoder.hop, encoder.span, **lengths)

    def _gain(self, blocks: Iterator[np.ndarray]) -> float:
        if self.loudness is None:
            return 1
        found = integrated_loudness(blocks, ENCODER_RATE)
        return 1 if found is None else 10 ** ((self.loudness - found) / 20)

    def _require_networks_fit(self) -> None:
        encoder, expander = self._reader.encoder, self._reader.expander
        fix = "Use the --encoder that it was trained with: WavLM-Large for the published ones."
        if (self._vocoder.width, self._vocoder.hop) != (encoder.width, encoder.hop):
            raise ConfigError(
                f"takes frames of width {self._vocoder.width}, one for {self._vocoder.hop} "
                f"samples, and {encoder.name} gives width {encoder.width}, one for {encoder.hop}",
                path=self.vocoder,
                fix=fix,
            )
        if expander is not None and expander.width != encoder.width:
            problem = (
                f"takes frames of width {expander.width}, and the encoder's is {encoder.width}"
            )
            raise ConfigError(problem, path=self.checkpoint, fix=fix)
        if encoder.normalize and encoder.model_type == "wavlm" and not self.allow_normalized:
            raise ConfigError(
                "the checkpoint or the features were made from normalised audio, and kNN-VC's "
                "published vocoders know only frames of audio that was not normalised",
                fix="Prepare with --no-normalize, or add --allow-normalized to go on as it is.",
            )
