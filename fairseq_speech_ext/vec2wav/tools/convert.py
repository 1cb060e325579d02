"""Recordings of any length in another voice."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...formats.audio.clips import open_clip
from ...formats.audio.stream import stream_clip
from ...pretrained.chunks import frames_in_chunks
from ...pretrained.speech_encoder import ENCODER_RATE
from ...problems import ConfigError
from ..data.extractors import read_speech
from ..data.provenance import Provenance
from ..data.vq_wav2vec import TOKEN_HOP
from ..model.published import PublishedFiles
from ..model.vec2wav import CHUNK_FRAMES, CONTEXT_FRAMES, WHOLE_FRAMES
from .infer import load_ours, load_published, read_vec2wav_checkpoint, write_audio

logger = logging.getLogger(__name__)

# Every frame attends to the whole prompt. In training, a prompt lasts 15 s at most.
_PROMPT_SECONDS = 60
_KEPT_PROMPTS = 8


class Converter:
    """`settings` replace those of `Extractors` that the checkpoint remembers from `prepare`."""

    def __init__(self, checkpoint: Path, settings: Mapping[str, Any], device: str = "cpu") -> None:
        if files := PublishedFiles.find(checkpoint):
            settings = {**files.extractors(), **settings}
            codebook = files.codebook(settings.get("vq_wav2vec"))
            task, self.model = load_published(files, codebook, {}, device)
        else:
            state = read_vec2wav_checkpoint(checkpoint)
            task, self.model = load_ours(state, checkpoint, {}, device)
        self._checkpoint, self._codebook = checkpoint, task.codebook
        trained = Provenance(str(checkpoint), task.codebook, None, task.feature_settings)
        self._extractors = trained.extractors(settings, device)
        self._prompt = functools.lru_cache(_KEPT_PROMPTS)(self._read_prompt)

    def convert(self, source: Path, reference: Path, out: Path) -> None:
        """Write the source's words and timing in the reference's voice."""
        prompt = self._prompt(reference)
        write_audio(out, self.model, self._read_tokens(source), prompt, self._checkpoint)

    def _read_prompt(self, path: Path) -> torch.Tensor:
        most = _PROMPT_SECONDS * ENCODER_RATE
        with stream_clip(open_clip(path), ENCODER_RATE) as (stream, length):
            samples = stream[0:most] if length > most else read_speech(path)
        if length > most:
            logger.warning("%s: only its first %d s give the voice", path, _PROMPT_SECONDS)
        prompt, width = self._extractors.prompt(samples), self.model.generator.prompt_width
        if prompt.shape[1] != width:
            raise ConfigError(
                f"gives {prompt.shape[1]} values a frame, and the model takes {width}",
                path=self._extractors.settings["encoder"],
                fix="Name the --encoder that the model was trained with.",
            )
        return torch.from_numpy(prompt)

    def _read_tokens(self, path: Path) -> torch.Tensor:
        tokens = functools.partial(self._extractors.tokens, codebook=self._codebook)
        hop, span = self._extractors.token_window
        scale = hop // TOKEN_HOP
        with stream_clip(open_clip(path), ENCODER_RATE) as (stream, length):
            if (1 + (length - span) // hop) * scale <= WHOLE_FRAMES:
                return torch.from_numpy(tokens(read_speech(path)))
            lengths = {"longest": CHUNK_FRAMES // scale, "context": CONTEXT_FRAMES // scale}
            joined = frames_in_chunks(tokens, stream, length, hop, span, scale=scale, **lengths)
        return torch.from_numpy(joined)
