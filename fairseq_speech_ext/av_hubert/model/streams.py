"""The front end of each modality, and the transformer."""

from __future__ import annotations

import warnings
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from fairseq.models.wav2vec.wav2vec2 import TransformerEncoder
from torch import Tensor, nn

from .config import AVHubertConfig
from .recomputing import recompute_in_backward
from .resnet import VideoResNet

# Not infinite, or a padded frame with only padding in its window would give NaN.
_OUTSIDE_THE_WINDOW = -1e4


class _NormedConvolution(nn.Conv1d):
    """Weight norm under the published parameter names, which are those of torch's older one.

    That one stores the weight that it computed, and such a module cannot be deep-copied.
    """

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return torch._weight_norm(self.weight_v, self.weight_g, 2)  # type: ignore[arg-type]


def build_transformer(cfg: AVHubertConfig, layers: int) -> TransformerEncoder:
    fixed = {
        "layer_type": "transformer",
        "checkpoint_activations": False,
        "required_seq_len_multiple": 1,
    }
    settings = SimpleNamespace(**{**vars(cfg), **fixed, "encoder_layers": layers})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*weight_norm` is deprecated", FutureWarning)
        transformer = TransformerEncoder(settings)
    convolution = transformer.pos_conv[0]
    convolution._forward_pre_hooks.clear()
    del convolution.weight
    convolution.__class__ = _NormedConvolution
    if cfg.attention_window:
        # fairseq's encoder takes no attention mask, and its post-norm layers would drop one.
        limit = partial(_limit_attention, cfg.attention_window)
        for layer in transformer.layers:
            layer.self_attn.register_forward_pre_hook(limit, with_kwargs=True)
    if cfg.checkpoint_activations:
        recompute_in_backward(*transformer.layers)
    return transformer


def _limit_attention(window: int, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    query = kwargs["query"]
    frames = torch.arange(query.shape[0], device=query.device)
    is_far = (frames[:, None] - frames).abs() > window
    masks = {"attn_mask": is_far.to(query.dtype) * _OUTSIDE_THE_WINDOW}
    if (padding := kwargs["key_padding_mask"]) is not None:  # torch wants both of one type
        masks["key_padding_mask"] = query.new_zeros(padding.shape).masked_fill(padding, -torch.inf)
    return args, {**kwargs, **masks}


class Stream(nn.Module):
    """Turns one modality into frames [B, D, T]."""

    def __init__(self, cfg: AVHubertConfig, resnet: VideoResNet | None) -> None:
        super().__init__()
        self.resnet = resnet
        width = cfg.audio_feat_dim if resnet is None else resnet.output_width
        self.proj = nn.Linear(width, cfg.encoder_embed_dim)
        layers = cfg.sub_encoder_layers
        self.encoder = build_transformer(cfg, layers) if layers else None
        if resnet is not None and cfg.checkpoint_activations:
            blocks = [block for stage in resnet.trunk.children() for block in stage.children()]
            recompute_in_backward(resnet.frontend3D, *blocks)

    def forward(self, source: Tensor, padding: Tensor | None = None) -> Tensor:
        x = source if self.resnet is None else self.resnet(source, padding)
        x = self.proj(x.transpose(1, 2))
        return (x if self.encoder is None else self.encoder(x)[0]).transpose(1, 2)
