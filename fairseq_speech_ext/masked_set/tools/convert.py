"""kNN-VC from files to files: each frame of a source becomes the mean of the voice's nearest."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...dsp.loudness import integrated_loudness
from ...formats.audio.clips import open_clip, open_wav
from ...formats.audio.stream import stream_clip
from ...pretrained.chunks import frames_in_chunks
from ...pretrained.conversions import Conversion, Conversions
from ...pretrained.hifi_gan import load_hifi_gan
from ...pretrained.speech_encoder import DEFAULT_ENCODER, ENCODER_RATE
from ...pretrained.vocoder import kept_on_disk
from ...problems import ConfigError, DataError, citing
from ...tools.results import Origin
from ..model.matching import nearest_neighbours
from .infer import FrameReader, list_inputs

logger = logging.getLogger(__name__)

DEFAULT_NEW_FRAMES = 15000  # as in Phoneme Hallucinator's demo
DEFAULT_NEIGHBOURS = 4
DEFAULT_LOUDNESS = -16.0

_CHUNK_FRAMES = 1650  # 33 seconds, near the longest utterance that the published networks saw
_ENCODER_CONTEXT = 100  # WavLM's position convolution alone sees 64 frames to each side
_KEPT_VOICES = 4


class Converter:
    """With a `checkpoint`, `count` generated frames join the real ones of each voice.

    `loudness` is in LUFS. None keeps the vocoder's own.
    """

    def __init__(
        self,
        vocoder: Path,
        conversions: Conversions,
        *,
        checkpoint: Path | None = None,
        count: int = DEFAULT_NEW_FRAMES,
        seed: int = 1,
        neighbours: int = DEFAULT_NEIGHBOURS,
        loudness: float | None = DEFAULT_LOUDNESS,
        encoder: str | None = None,
        layer: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._count, self._seed, self._device = count, seed, device
        self._neighbours, self._loudness = neighbours, loudness
        self._vocoder = load_hifi_gan(vocoder).to(device)
        self._conversions, self._peak = conversions, 0.0
        first = conversions[0].references
        self._reader = FrameReader(checkpoint, first, encoder, layer, device, DEFAULT_ENCODER)
        self._encoder = self._reader.encoder
        self._require_fit(vocoder, checkpoint)
        self._pool = functools.lru_cache(_KEPT_VOICES)(self._make_pool)

    def run(self, origin: Origin | None) -> str:
        """Write all the results, and return the account."""
        voices = {each.references for each in self._conversions}
        if len(voices) == 1:
            self._pool(*voices)  # so that a bad one is one error, not one for each source
        account = self._conversions.run(self._convert, origin)
        if self._loudness is not None and self._peak > 1:
            logger.warning(
                "some peaks pass full scale, which the files keep but a player clips; "
                "--loudness %d avoids that",
                math.floor(self._loudness - 20 * math.log10(self._peak)),
            )
        return account

    def _convert(self, conversion: Conversion, wav: Path) -> None:
        """Only the matches are cut and joined: the vocoder's chunks add up to one run's audio."""
        source, pool = conversion.source, self._pool(conversion.references)
        with citing(source):
            rows = torch.from_numpy(self._match(source, pool))
            audio = self._vocoder.stream(lambda part: [pool[rows[part]].mean(dim=1)], len(rows))
            # In floats, since peaks may pass 1.
            with kept_on_disk(audio) as blocks, open_wav(wav, ENCODER_RATE, 1, "FLOAT") as file:
                gain = self._gain(blocks())
                for block in blocks():
                    file.write(gain * block)
                    self._peak = max(self._peak, gain * np.abs(block).max())

    def _make_pool(self, references: Sequence[Path]) -> Tensor:
        pool = self._reader.read(list_inputs(references), self._vocoder.width).to(self._device)
        if (expander := self._reader.expander) is not None:
            pool = torch.cat([pool, expander.expand(pool, self._count, seed=self._seed)])
        if len(pool) < self._neighbours:
            raise DataError(
                f"gives {len(pool)} frames, too few for {self._neighbours} neighbours",
                path=references[0],
                fix="Use a longer reference, or lower --neighbours.",
            )
        return pool

    def _match(self, source: Path, pool: Tensor) -> np.ndarray:
        """Rows of the pool, [T, neighbours]. The samples and frames of one chunk are held."""

        def match(chunk: np.ndarray) -> Tensor:
            frames = torch.tensor(self._encoder.encode(chunk), device=pool.device)
            return nearest_neighbours(frames, pool, self._neighbours)

        window = self._encoder.hop, self._encoder.span
        with stream_clip(open_clip(source), ENCODER_RATE) as (samples, length):
            return frames_in_chunks(
                match, samples, length, *window, longest=_CHUNK_FRAMES, context=_ENCODER_CONTEXT
            )

    def _gain(self, blocks: Iterator[np.ndarray]) -> float:
        if self._loudness is None:
            return 1
        found = integrated_loudness(blocks, ENCODER_RATE)
        return 1 if found is None else 10 ** ((self._loudness - found) / 20)

    def _require_fit(self, vocoder: Path, checkpoint: Path | None) -> None:
        encoder, expander = self._encoder, self._reader.expander
        fix = "Use the --encoder that it was trained with: WavLM-Large for the published ones."
        if (self._vocoder.width, self._vocoder.hop) != (encoder.width, encoder.hop):
            raise ConfigError(
                f"takes frames of width {self._vocoder.width}, one for {self._vocoder.hop} "
                f"samples, and {encoder.name} gives width {encoder.width}, one for {encoder.hop}",
                path=vocoder,
                fix=fix,
            )
        if expander is not None and expander.width != encoder.width:
            problem = (
                f"takes frames of width {expander.width}, and the encoder's is {encoder.width}"
            )
            raise ConfigError(problem, path=checkpoint, fix=fix)
        if encoder.normalize and encoder.model_type == "wavlm":
            logger.warning(
                "normalising the audio, as was done for the checkpoint or the features; kNN-VC's "
                "published vocoders know only frames of audio that was not normalised"
            )
