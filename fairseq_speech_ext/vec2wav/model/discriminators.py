"""HiFi-GAN's discriminators. Each returns its hidden activations and, last, its scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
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


class _AlongRows(nn.Conv2d):
    """Takes and gives maps [B,C,period,T]. Rows as short as a period would slow the kernels."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(
            x, self.weight.flatten(2)[:, :, None], self.bias, self.stride[::-1], self.padding[::-1]
        )


class PeriodDiscriminator(nn.Module):
    def __init__(self, channels: list[int], period: int) -> None:
        super().__init__()
        self.period = period
        strides = [3] * (len(channels) - 1) + [1]
        convs = [
            _AlongRows(inputs, outputs, (5, 1), (stride, 1), (2, 0))
            for inputs, outputs, stride in zip([1, *channels], channels, strides)
        ]
        convs.append(_AlongRows(channels[-1], 1, (2, 1), padding=(1, 0)))
        self.layers = nn.ModuleList(map(weight_norm, convs))

    def forward(self, audio: Tensor) -> list[Tensor]:
        audio = mirror_ends(audio, 0, -audio.shape[-1] % self.period)
        rows = audio.unflatten(-1, (-1, self.period)).mT.contiguous()
        return [each.mT for each in _activations(self.layers, rows)]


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
        return [network(signal) for network, signal in self._signals(audio)]

    def scores(self, real: Tensor, fake: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the scores that `forward` would give first for `real` and then for `fake`.

        They pass as one batch, so that each weight is normalised and read once. Not so with
        spectral norm, whose estimate moves in every call.
        """
        pairs = [
            [network(half)[-1] for half in signal.chunk(2)]
            if network is self.scales[0]
            else network(signal)[-1].chunk(2)
            for network, signal in self._signals(torch.cat([real, fake]))
        ]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def _signals(self, audio: Tensor) -> Iterator[tuple[nn.Module, Tensor]]:
        """Yield each discriminator with its input."""
        pooled = audio[:, None]
        for scale in self.scales:
            yield scale, pooled
            pooled = functional.avg_pool1d(pooled, 4, 2, padding=2)
        for period in self.periods:
            yield period, audio[:, None]
