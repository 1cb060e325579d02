"""The parts of `stop_predictor`. Attribute names and positions give the original's weight names."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...api import RealFrames

STRIDE = 4
HEAD_WIDTH = 64


class MaskedSequential(nn.Sequential):
    """Layers over [B, C, T] that padding cannot influence. `real` is None where there is none."""

    def forward(self, x: Tensor, real: RealFrames | None = None) -> Tensor:
        for layer in self:
            if isinstance(layer, ResidualBlock):
                x = layer(x, real)
            elif real is not None and isinstance(layer, nn.Conv1d):
                x = layer(x * real.mask[:, None])
                real = real.every(layer.stride[0])
            elif real is not None and isinstance(layer, nn.BatchNorm1d) and layer.training:
                rows = x.transpose(1, 2)
                normalised = layer(rows[real.places]).to(x.dtype)
                x = torch.zeros_like(rows).index_put(real.places, normalised).transpose(1, 2)
            else:
                x = layer(x)
        return x


class BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        if x.numel() > self.num_features:
            return super().forward(x)
        # A lone clip of a few milliseconds has one step, and so no variance of its own.
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


def _conv(inputs: int, outputs: int, kernel: int = 5, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, stride, padding=kernel // 2)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = MaskedSequential(
            _conv(width, width), BatchNorm(width), nn.ReLU(), _conv(width, width), BatchNorm(width)
        )

    def forward(self, x: Tensor, real: RealFrames | None) -> Tensor:
        return F.relu(self.net(x, real) + x)


class MelEncoder(nn.Module):
    """Turns mels [B, bands, T] into slots [B, ceil(T / 4), width]."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        quarter, half = width // 4, width // 2
        self.encoder = MaskedSequential(
            _conv(bands, quarter, kernel=7),
            *(ResidualBlock(quarter) for _ in range(2)),
            _conv(quarter, half, stride=2),
            BatchNorm(half),
            nn.ReLU(),
            *(ResidualBlock(half) for _ in range(3)),
            _conv(half, width, stride=2),
            *(ResidualBlock(width) for _ in range(3)),
        )

    def forward(self, mels: Tensor, real: RealFrames | None) -> Tensor:
        return self.encoder(mels, real).transpose(1, 2)


class Attention(nn.Module):
    """Lets every slot see every real slot."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.to_qkv = nn.Linear(width, 3 * heads * HEAD_WIDTH, bias=False)
        self.to_out = nn.Sequential(nn.Linear(heads * HEAD_WIDTH, width), nn.Dropout(dropout))

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        query, key, value = self.to_qkv(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        visible = None if real is None else real[:, None, None]
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return self.to_out(mixed.transpose(1, 2).flatten(2))


class GatedGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, dim=-1)
        return values * F.gelu(gates)


class FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(width, 8 * width),
            GatedGelu(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)


class ScaledResidual(nn.Module):
    """x + scale * inner(norm(x)). The scale starts smaller in the deep layers, as in CaiT."""

    def __init__(self, inner: nn.Module, width: int, depth: int) -> None:
        super().__init__()
        initial = 0.1 if depth < 18 else 1e-5 if depth < 24 else 1e-6
        self.scale = nn.Parameter(torch.full((1, 1, width), initial))
        self.fn = nn.ModuleDict({"norm": nn.LayerNorm(width), "fn": inner})

    def forward(self, x: Tensor, *context: Tensor | None) -> Tensor:
        return x + self.scale * self.fn["fn"](self.fn["norm"](x), *context)


class TransformerLayer(nn.ModuleList):
    def __init__(self, width: int, heads: int, dropout: float, depth: int) -> None:
        parts = Attention(width, heads, dropout), FeedForward(width, dropout)
        super().__init__(ScaledResidual(part, width, depth) for part in parts)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        attention, feed_forward = self
        return feed_forward(attention(x, real))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        stack = [TransformerLayer(width, heads, dropout, depth) for depth in range(layers)]
        self.layers = nn.ModuleDict({"layers": nn.ModuleList(stack)})

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        for layer in self.layers["layers"].children():
            x = layer(x, real)
        return x
