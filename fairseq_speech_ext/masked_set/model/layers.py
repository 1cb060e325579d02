"""The networks inside the set expander."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import SetExpanderConfig

_SLOPE = 0.2
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NEAR_ZERO = 1e-5

Parts = tuple[Tensor, ...]
"""Tensors [B, N, *] that stand for their concatenation along the last axis."""


class Gaussian(NamedTuple):
    """A diagonal Gaussian in float32. Densities are summed over the last axis."""

    mean: Tensor
    std: Tensor

    @classmethod
    def from_output(cls, output: Tensor, min_std: float) -> Gaussian:
        mean, raw = output.float().chunk(2, dim=-1)
        return cls(mean, F.softplus(raw) + min_std)

    def sample(self, device: str | None = None) -> Tensor:
        """Draw a sample. The noise comes from the generator of `device`, if that is given."""
        noise = torch.randn_like(self.mean, device=device)
        return self.mean + self.std * noise.to(self.mean.device)

    def log_prob(self, value: Tensor) -> Tensor:
        squares = ((value - self.mean) / self.std).square()
        return -(0.5 * squares + self.std.log()).sum(-1) - _HALF_LOG_2PI * value.shape[-1]

    def entropy(self) -> Tensor:
        return (self.std.log() + _HALF_LOG_2PI + 0.5).sum(-1)

    def kl_from_standard(self) -> Tensor:
        return (0.5 * (self.mean.square() + self.std.square() - 1) - self.std.log()).sum(-1)


class PartsLinear(nn.Linear):
    """A linear layer that also takes `Parts`, and multiplies a broadcast part only once.

    A mask has one value for a row, and a latent vector is the same in all rows of its set.
    """

    def forward(self, x: Tensor | Parts) -> Tensor:
        if isinstance(x, Tensor):
            return super().forward(x)
        total: Tensor = self.bias
        for part, weight in zip(x, self.weight.split([part.shape[-1] for part in x], 1)):
            if not part.stride(2):
                part, weight = part[..., :1], weight.sum(1, keepdim=True)
            product = F.linear(part if part.stride(1) else part[:, :1], weight)
            total = product + total.type_as(product)  # autocast leaves the bias in float32
        return total.expand(*x[0].shape[:2], -1)


def linear(inputs: int, outputs: int, std: float | None = None) -> nn.Linear:
    """Make a layer with zero bias, and Xavier-uniform weights or normal ones of spread `std`."""
    layer = PartsLinear(inputs, outputs)
    nn.init.zeros_(layer.bias)
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    return layer


class Attend(nn.Module):
    def __init__(self, query_width: int, key_width: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = linear(query_width, width)
        self.key = linear(key_width, width)
        self.value = linear(key_width, width)
        self.out = linear(width, width)

    def forward(self, queries: Tensor | Parts, keys: Tensor | Parts) -> Tensor:
        q, k, v = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(queries), self.key(keys), self.value(keys))
        )
        # The original scales by the whole width, not by a head's.
        attended = F.scaled_dot_product_attention(q, k, v, scale=self.out.in_features**-0.5)
        joined = (q + attended).transpose(1, 2).flatten(2)
        return joined + F.relu(self.out(joined))


class InducedLayer(nn.Module):
    """Rows attend to each other by way of a few learned points."""

    def __init__(self, inputs: int, cfg: SetExpanderConfig) -> None:
        super().__init__()
        width = cfg.set_width
        self.points = nn.Parameter(nn.init.xavier_uniform_(torch.empty(cfg.inducing_points, width)))
        self.gather = Attend(width, inputs, width, cfg.set_heads)
        self.scatter = Attend(inputs, width, width, cfg.set_heads)

    def forward(self, rows: Tensor | Parts) -> Tensor:
        sets = len(rows if isinstance(rows, Tensor) else rows[0])
        return self.scatter(rows, self.gather(self.points.expand(sets, -1, -1), rows))


class SetEncoder(nn.Sequential):
    """Turns masked rows [B, N, 2D] into embeddings [B, N, set_width]."""

    def __init__(self, feature_width: int, cfg: SetExpanderConfig) -> None:
        widths = [2 * feature_width] + [cfg.set_width] * (cfg.set_layers - 1)
        super().__init__(*(InducedLayer(width, cfg) for width in widths))


class LatentHead(nn.Module):
    """Turns masked rows [B, N, 2D] into a Gaussian over the set's latent vector."""

    def __init__(self, feature_width: int, cfg: SetExpanderConfig) -> None:
        super().__init__()
        self.min_std = cfg.min_std
        self.encoder = SetEncoder(feature_width, cfg)
        self.hidden = linear(cfg.set_width, cfg.latent_hidden_dim)
        # Nothing normalises the encoder's output, and Xavier weights here give spreads of 1e-11.
        self.out = linear(cfg.latent_hidden_dim, 2 * cfg.latent_dim, _NEAR_ZERO)

    def forward(self, rows: Parts) -> Gaussian:
        hidden = F.leaky_relu(self.hidden(self.encoder(rows).mean(dim=1)), _SLOPE)
        return Gaussian.from_output(self.out(hidden), self.min_std)


class GatedMlp(nn.Module):
    """Turns a row and its condition into a Gaussian. The condition is both input and gate."""

    def __init__(self, inputs: int, outputs: int, cfg: SetExpanderConfig) -> None:
        super().__init__()
        self.min_std = cfg.min_std
        condition, hidden, std = (
            cfg.latent_dim + cfg.set_width,
            cfg.row_hidden_dim,
            cfg.row_init_std,
        )
        widths = [inputs + condition] + [hidden] * (cfg.row_layers - 1)
        self.layers = nn.ModuleList(linear(width, hidden, std) for width in widths)
        self.gates = nn.ModuleList(linear(condition, hidden, std) for _ in widths)
        self.out = linear(hidden, 2 * outputs, std)

    def forward(self, rows: Tensor, condition: Parts) -> Gaussian:
        hidden: Tensor | Parts = (rows.type_as(condition[0]), *condition)
        for layer, gate in zip(self.layers, self.gates):
            hidden = F.leaky_relu(layer(hidden), _SLOPE) * gate(condition).sigmoid()
        return Gaussian.from_output(self.out(hidden), self.min_std)
