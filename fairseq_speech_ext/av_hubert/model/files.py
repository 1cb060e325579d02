"""From one clip's files to features or text: methods that all three models have."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...dsp.filterbank import log_filterbank
from ...dsp.image import centre_crop, grey_level_table
from ...formats.video.frames import read_grey_clip
from ...problems import ConfigError, PathLike
from ...training.checkpoint import load_model
from ...training.model import SpeechModel
from ..config import MODALITIES, AVHubertTaskConfig
from ..data.expectations import examine_video
from ..data.features import audio_frames, read_samples, require_crop_fits
from ..data.manifest import Row
from ..data.vocabulary import Vocabulary
from .decoding import BeamSearch, GreedyCtcSearch, as_words

logger = logging.getLogger(__name__)


class FileModel(SpeechModel):
    """`audio` is a sound file, or a video file with a sound track. `video` is a mouth crop.

    The model gets what is given: either, or both. It runs in evaluation mode, on its own device.
    """

    # The task sets these two as it builds the model.
    task_config: AVHubertTaskConfig
    vocabulary: Vocabulary | None

    def embed(
        self,
        *,
        audio: PathLike | None = None,
        video: PathLike | None = None,
        layer: int | None = None,
    ) -> Tensor:
        """Features [T, D], 25 a second.

        Layer 0 is the transformer's input, n the output of its nth layer, and None the encoder's
        output, after any closing norm.
        """
        return self._embed(self._read(audio, video), layer)

    def transcribe(
        self,
        *,
        audio: PathLike | None = None,
        video: PathLike | None = None,
        beam: int = 50,
        lenpen: float = 1.0,
    ) -> str:
        """The words. `beam` and `lenpen` are fairseq's; CTC is decoded greedily."""
        if self.vocabulary is None:
            raise ConfigError("a pre-trained model cannot transcribe", fix="Fine-tune it first.")
        if beam < 1:
            raise ConfigError(f"beam is {beam}, expected at least 1")
        net_input, dictionary = self._read(audio, video), self.vocabulary.dictionary
        with self._evaluating():
            search: Any = GreedyCtcSearch(dictionary)
            if hasattr(self, "decoder"):
                limits = {"max_len_a": 1, "max_len_b": 0}
                search = BeamSearch([self], dictionary, beam, len_penalty=lenpen, **limits)
            best = search.generate([self], {"net_input": net_input})[0][0]
        return as_words(self.vocabulary, best["tokens"])

    def _pretrained_encoder(self) -> Any:
        raise NotImplementedError

    def _embed(self, net_input: dict[str, Any], layer: int | None) -> Tensor:
        with self._evaluating():
            encoder = self._pretrained_encoder()
            return encoder.extract_features(**net_input, output_layer=layer)[0][0]

    def _read(
        self, audio: PathLike | None, video: PathLike | None, *, warn: bool = True
    ) -> dict[str, Any]:
        """The `net_input` that the dataset gives for this clip alone, outside training."""
        config, device = self.task_config, next(self.parameters()).device
        if audio is None and video is None:
            raise ConfigError("give audio, video or both")
        source: dict[str, Any] = {}
        samples = np.zeros(0) if audio is None else read_samples(audio)
        warnings: list[str] = []
        frames = None
        if video is not None:
            (clip, info), size = read_grey_clip(video), config.image_crop_size
            found = examine_video(video, info, size, len(samples))
            require_crop_fits(clip.shape, size, video)
            levels = grey_level_table(config.image_mean, config.image_std)
            source["video"], frames = levels[centre_crop(clip, size)][None], len(clip)
            warnings += found.values() if warn else []
        if audio is not None:
            rows = audio_frames(log_filterbank(samples), config, frames)
            source["audio"], frames = rows.T, len(rows)
        for unknown in sorted(source.keys() - config.modalities):
            warnings.append(
                f"this model was trained without {unknown}, and may do better without it"
            )
        for warning in warnings:
            logger.warning("%s", warning)
        return {
            "source": {name: torch.tensor(x[None], device=device) for name, x in source.items()},
            "padding_mask": torch.zeros(1, frames or 0, dtype=torch.bool, device=device),
        }

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.modules()]
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            for module, training in modes:
                module.training = training


def load_file_model(checkpoint: PathLike) -> FileModel:
    model = load_model(checkpoint)
    if not isinstance(model, FileModel):
        raise ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
    return model


def embed_row(model: FileModel, row: Row, layer: int | None) -> Tensor:
    """From the modalities that the model was trained on. The caller gives any warnings."""
    trained = model.task_config.modalities
    audio, video = (getattr(row, name) if name in trained else None for name in MODALITIES)
    return model._embed(model._read(audio, video, warn=False), layer)
