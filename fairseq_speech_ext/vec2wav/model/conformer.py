"""Conformer blocks that also attend to a prompt. Padding never reaches a real frame.

Sequences are [B,T,C], and `real` marks their real frames: bool [B,T], or `RealFrames`.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...api import RealFrames
from .config import Vec2WavModelConfig

_NORM_EPSILON = 1e-12


class MaskedConv(nn.Conv1d):
    """Keeps the length, and sees zeros past an utterance's end as it would without padding."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, groups=groups)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x.masked_fill(~real[..., None], 0).mT).mT


class MaskedBatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor, real: RealFrames) -> Tensor:  # type: ignore[override]
        # While the discriminators train, the generator's statistics stay as they are.
        idle = self.training and not torch.is_grad_enabled()
        statistics = (None, None) if idle else (self.running_mean, self.running_var)
        frames = functional.batch_norm(
            x[real.places], *statistics, self.weight, self.bias, self.training
        )
        return frames.new_zeros(x.shape).index_put(real.places, frames)


class Attention(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        width, self.heads = config.attention_dim, config.attention_heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.dropout = nn.Dropout(config.frontend_dropout)

    def forward(self, x: Tensor, memory: Tensor, real: Tensor, *extra: Tensor) -> Tensor:
        """Let `x` attend to those frames of `memory` that `real` marks."""
        query, key = self._split(self.query(x)), self._split(self.key(memory))
        scores = self.scores(query, key, *extra) / math.sqrt(query.shape[-1])
        scores = scores.masked_fill(~real[:, None, None], torch.finfo(scores.dtype).min)
        weights = self.dropout(scores.float().softmax(-1).type_as(scores))
        return self.out((weights @ self._split(self.value(memory))).transpose(1, 2).flatten(2))

    def scores(self, query: Tensor, key: Tensor, *extra: Tensor) -> Tensor:
        return query @ key.mT

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(-3, -2)


class RelativeAttention(Attention):
    """Attends by distance as Transformer-XL does, but both ways. It needs `distance_codes`."""

    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__(config)
        width = config.attention_dim
        self.distance = nn.Linear(width, width, bias=False)
        self.content_bias, self.distance_bias = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(self.heads, width // self.heads)))
            for _ in range(2)
        )

    def scores(self, query: Tensor, key: Tensor, *extra: Tensor) -> Tensor:
        frames = query.shape[2]
        by_distance = (query + self.distance_bias[:, None]) @ self._split(self.distance(*extra)).mT
        # Row i needs the columns from T-1-i on. Rows that are one shorter start just there.
        flat = functional.pad(by_distance, (0, 1)).flatten(2)[..., frames - 1 :]
        shifted = flat[..., : frames * (2 * frames - 1)].unflatten(-1, (frames, -1))
        return (query + self.content_bias[:, None]) @ key.mT + shifted[..., :frames]


def distance_codes(x: Tensor) -> Tensor:
    """Return interleaved sines and cosines [2T-1,C] of the distances from T-1 down to 1-T."""
    _, frames, width = x.shape
    distances = torch.arange(frames - 1, -frames, -1, device=x.device)
    angles = distances[:, None] * 10000 ** (-torch.arange(0, width, 2, device=x.device) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(x.dtype)


class FeedForward(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        self.widen = MaskedConv(config.attention_dim, config.linear_units, 3)
        self.narrow = MaskedConv(config.linear_units, config.attention_dim, 3)
        self.dropout = nn.Dropout(config.frontend_dropout)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        return self.narrow(self.dropout(self.widen(x, real).relu()), real)


class ConvolutionModule(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        width = config.attention_dim
        self.gated = nn.Linear(width, 2 * width)
        self.depthwise = MaskedConv(width, width, config.cnn_module_kernel, groups=width)
        self.norm = MaskedBatchNorm(width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, real: RealFrames) -> Tensor:
        x = self.depthwise(functional.glu(self.gated(x)), real.mask)
        return self.out(functional.silu(self.norm(x, real)))


class ConformerBlock(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        self.first_feed_forward = FeedForward(config)
        self.self_attention = RelativeAttention(config)
        self.prompt_attention = Attention(config)
        self.convolution = ConvolutionModule(config)
        self.second_feed_forward = FeedForward(config)
        self.norms = nn.ModuleList(
            nn.LayerNorm(config.attention_dim, _NORM_EPSILON) for _ in range(6)
        )
        self.dropout = nn.Dropout(config.frontend_dropout)

    def forward(
        self, x: Tensor, real: RealFrames, codes: Tensor, prompt: Tensor, prompt_real: Tensor
    ) -> Tensor:
        branches = (
            lambda y: 0.5 * self.first_feed_forward(y, real.mask),
            lambda y: self.self_attention(y, y, real.mask, codes),
            lambda y: self.prompt_attention(y, prompt, prompt_real),
            lambda y: self.convolution(y, real),
            lambda y: 0.5 * self.second_feed_forward(y, real.mask),
        )
        for branch, norm in zip(branches, self.norms):
            x = x + self.dropout(branch(norm(x)))
        return self.norms[-1](x)


class ConformerStack(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConformerBlock(config) for _ in range(config.num_blocks))
        self.norm = nn.LayerNorm(config.attention_dim, _NORM_EPSILON)
        self.dropout = nn.Dropout(config.frontend_dropout)

    def forward(self, x: Tensor, real: RealFrames, prompt: Tensor, prompt_real: Tensor) -> Tensor:
        codes = self.dropout(distance_codes(x))
        x = self.dropout(x * math.sqrt(x.shape[-1]))
        for block in self.blocks:
            x = block(x, real, codes, prompt, prompt_real)
        return self.norm(x)
