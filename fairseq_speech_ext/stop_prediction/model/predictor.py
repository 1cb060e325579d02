"""The model `stop_predictor`: convolutions, then a transformer that sees the whole window."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import torch
import torch.nn.functional as F
from fairseq.models import register_model
from torch import Tensor, nn

from ...api import Importer, RealFrames, SpeechConfig, SpeechModel, option, register_presets
from ...problems import ConfigError, DataError
from .layers import HEAD_WIDTH, STRIDE, MelEncoder, Transformer


@dataclass
class StopPredictorConfig(SpeechConfig):
    model_dim: int = option(512, "width of the transformer", minimum=4)
    layers: int = option(8, "number of transformer layers", minimum=0)
    heads: int = option(8, "attention heads, each 64 wide", minimum=1)
    dropout: float = option(0.1, "dropout in the transformer", minimum=0, maximum=1)
    position_init_std: float = option(1.0, "spread of the initial position embeddings", minimum=0)
    subtract_mean: bool = option(False, "subtract each band's mean over the window")
    band_pool: int = option(1, "average this many neighbouring bands into one", minimum=1)


@register_model("stop_predictor", dataclass=StopPredictorConfig)
class StopPredictor(SpeechModel):
    config_class = StopPredictorConfig
    criteria = ("stop_prediction",)

    def __init__(self, cfg: StopPredictorConfig, bands: int, max_frames: int) -> None:
        super().__init__()
        self.cfg, self.bands, self.max_frames = cfg, bands, max_frames
        self.mel_encoder = MelEncoder(-(-bands // cfg.band_pool), cfg.model_dim)
        self.mel_pos_embedding = nn.Embedding(-(-max_frames // STRIDE), cfg.model_dim)
        with torch.no_grad():
            self.mel_pos_embedding.weight *= cfg.position_init_std
        self.gpt = Transformer(cfg.model_dim, cfg.layers, cfg.heads, cfg.dropout)
        self.final_norm = nn.LayerNorm(cfg.model_dim)
        self.start_head = nn.Linear(cfg.model_dim, 1)
        self.stop_head = nn.Linear(cfg.model_dim, 1)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "StopPredictor":
        data = task.cfg
        if data.label_compaction != STRIDE:
            raise ConfigError(
                f"label_compaction is {data.label_compaction}, but the model gives one score for "
                f"every {STRIDE} frames",
                fix=f"Set label_compaction to {STRIDE}.",
            )
        return cls(cls.config_class.resolve(cfg), data.n_mel_channels, data.max_mel_frames)

    def forward(self, mels: Tensor, lengths: Optional[Tensor] = None) -> tuple[Tensor, Tensor]:
        """Return start and end logits, each [B, ceil(T / 4)], for `mels` [B, bands, T].

        Frames past `lengths` influence nothing, and the logits there mean nothing.
        """
        if mels.ndim != 3 or mels.shape[1] != self.bands or mels.shape[2] > self.max_frames:
            raise DataError(
                f"found mels of shape {list(mels.shape)}, expected [B, {self.bands}, T] with T up "
                f"to {self.max_frames}",
                fix="Pass longer audio in windows, as `fairseq-speech infer` does.",
            )
        real = None if lengths is None else RealFrames.of(lengths, mels.shape[2])
        if real is not None and real.on_cpu.all():
            real = None
        x = self.mel_encoder(self._simplified(mels, None if real is None else real.mask), real)
        x = x + self.mel_pos_embedding.weight[: x.shape[1]]
        x = self.final_norm(self.gpt(x, None if real is None else real.mask[:, ::STRIDE]))
        return self.start_head(x).squeeze(2), self.stop_head(x).squeeze(2)

    def _simplified(self, mels: Tensor, real: Optional[Tensor]) -> Tensor:
        """Remove some of the voice and the microphone, which a small model would memorise."""
        if self.cfg.band_pool > 1:
            mels = F.avg_pool2d(mels[:, None], (self.cfg.band_pool, 1), ceil_mode=True)[:, 0]
        if not self.cfg.subtract_mean:
            return mels
        if real is None:
            return mels - mels.mean(2, keepdim=True)
        weights = real[:, None] / real.sum(1)[:, None, None]  # float32: a sum in half overflows
        return mels - (mels * weights).sum(2, keepdim=True).to(mels.dtype)


class StopPredictorImporter(Importer):
    """The original saves a bare state dict and no settings, so the shapes must tell them."""

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        return any("mel_encoder.encoder." in str(key) for key in contents)

    def read(self, path: Path, contents: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        weights = {str(key).removeprefix("module."): each for key, each in contents.items()}
        try:
            slots, width = weights["mel_pos_embedding.weight"].shape
            bands = weights["mel_encoder.encoder.0.weight"].shape[1]
            heads = len(weights["gpt.layers.layers.0.0.fn.fn.to_qkv.weight"]) // (3 * HEAD_WIDTH)
        except KeyError as error:
            raise DataError(f"lacks the stop predictor's weight {error}") from error
        layers = sum(key.endswith(".to_qkv.weight") for key in weights)
        task = {
            "_name": "stop_prediction",
            "n_mel_channels": bands,
            "max_mel_frames": slots * STRIDE,
        }
        model = {"_name": "stop_predictor", "model_dim": width, "layers": layers, "heads": heads}
        # The original has neither of these, and a preset may.
        model.update(subtract_mean=False, band_pool=1)
        return self.checkpoint(path, task=task, model=model, weights=weights)


register_presets(StopPredictor, "stop_predictor_tiny")
