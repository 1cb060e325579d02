"""HiFi-GAN's discriminators. Each returns its hidden activations and, last, its scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from .config import Vec2WavModelConfig
from .losses import mirror_ends

_SLOPE = 0.1
_SCALE_LAYERS = (  # kernel, stride, groups
    *((15, 1, 1), (41, 4, 4), (41, 4, 16), (41, 4, 16), (41, 4, 16), (41, 1, 16)),
    *((5, 1, 1), (3, 1, 1)),
)


def _activations(layers: nn.ModuleList, x: Tensor) -> list[Tensor]:
    outputs = []
    for layer in layers[:-1]:
        x = functional.leaky_relu(layer(x), _SLOPE)
        outputs.append(x)
    return [*outputs, layers[-1](x)]


class ScaleDiscriminator(nn.Module):
    def __init__(self, channels: list[int], norm: Callable[[nn.Module], nn.Module] | None) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for inputs, outputs, layer in zip([1, *channels], [*channels, 1], _SCALE_LAYERS):
            kernel, stride, most_groups = layer
            groups = math.gcd(most_groups, inputs, outputs)
            conv = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
            self.layers.append(norm(conv) if norm else conv)

    def forward(self, audio: Tensor) -> list[Tensor]:
        return _activations(self.layers, audio)


class PeriodDiscriminator(nn.Module):
    def __init__(self, channels: list[int], period: int) -> None:
        super().__init__()
        self.period = period
        strides = [3] * (len(channels) - 1) + [1]
        convs = [
            nn.Conv2d(inputs, outputs, (5, 1), (stride, 1), (2, 0))
            for inputs, outputs, stride in zip([1, *channels], channels, strides)
        ]
        convs.append(nn.Conv2d(channels[-1], 1, (2, 1), padding=(1, 0)))
        self.layers = nn.ModuleList(map(weight_norm, convs))

    def forward(self, audio: Tensor) -> list[Tensor]:
        audio = mirror_ends(audio, 0, -audio.shape[-1] % self.period)
        return _activations(self.layers, audio.unflatten(-1, (-1, self.period)))


class Discriminators(nn.Module):
    def __init__(self, config: Vec2WavModelConfig) -> None:
        super().__init__()
        norms: list[Any] = [spectral_norm] + [weight_norm] * (config.scale_discriminators - 1)
        self.scales = nn.ModuleList(
            ScaleDiscriminator(config.scale_channels, None if config.plain_scale_weights else norm)
            for norm in norms
        )
        self.periods = nn.ModuleList(
            PeriodDiscriminator(config.period_channels, period) for period in config.periods
        )

    def forward(self, audio: Tensor) -> list[list[Tensor]]:
        """Return each discriminator's outputs for audio [B,N]."""
        outputs, pooled = [], audio[:, None]
        for scale in self.scales:
            outputs.append(scale(pooled))
            pooled = functional.avg_pool1d(pooled, 4, 2, padding=2)
        return outputs + [period(audio[:, None]) for period in self.periods]
