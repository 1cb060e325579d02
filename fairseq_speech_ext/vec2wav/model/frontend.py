"""From token vectors and a prompt to the frames that the waveform generator takes."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...api import RealFrames
from .config import Vec2WavModelConfig
from .conformer import ConformerStack, MaskedConv

_PRENET_KERNELS = (3, 5, 5, 3)
_PRENET_DROPOUT = 0.1


def masked_mean(x: Tensor, real: Tensor) -> Tensor:
    """Return the mean over the real frames of [B,T,C], as float32 [B,C]."""
    return x.float().masked_fill(~real[..., None], 0).sum(1) / real.sum(1, keepdim=True)


class MaskedGroupNorm(nn.GroupNorm):
    """Normalises all channels of an utterance's real frames as one group."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        centred = x.float() - masked_mean(x, real).mean(1)[:, None, None]
        variance = masked_mean(centred.square(), real).mean(1)[:, None, None]
        return (centred * torch.rsqrt(variance + self.eps)).type_as(x) * self.weight + self.bias


class PrenetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = MaskedConv(inputs, outputs, kernel)
        self.dropout = nn.Dropout(_PRENET_DROPOUT)
        self.norm = MaskedGroupNorm(outputs)
        self.shortcut = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        return 0.5 * (self.norm(self.dropout(self.conv(x, real)), real).relu() + self.shortcut(x))


class Frontend(nn.Module):
    def __init__(
        self, config: Vec2WavModelConfig, token_width: int, prompt_width: int, bands: int
    ) -> None:
        super().__init__()
        width = config.attention_dim
        widths = [prompt_width, *config.prenet_channels, width]
        self.prenet = nn.ModuleList(
            [MaskedConv(prompt_width, width, 5)]
            if config.prompt_net_type == "Conv1d"
            else map(PrenetBlock, widths, widths[1:], _PRENET_KERNELS)
        )
        self.embed = nn.Sequential(
            nn.Linear(token_width, width), nn.LayerNorm(width), nn.Dropout(config.frontend_dropout)
        )
        self.first_stack = ConformerStack(config)
        self.between = nn.Linear(width, width)
        self.second_stack = ConformerStack(config)
        self.to_mel = nn.Linear(width, bands)

    def forward(
        self, vectors: Tensor, real: RealFrames, prompt: Tensor, prompt_real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden frames, which are zero on padding, and the predicted mel."""
        for block in self.prenet:
            prompt = block(prompt, prompt_real)
        hidden = self.first_stack(self.embed(vectors), real, prompt, prompt_real)
        hidden = self.second_stack(self.between(hidden), real, prompt, prompt_real)
        return hidden.masked_fill(~real.mask[..., None], 0), self.to_mel(hidden)
