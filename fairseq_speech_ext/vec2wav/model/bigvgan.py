"""The waveform generator: BigVGAN, with activations that adapt to the speaker.

Signals are [B,C,N]. Weights start as PyTorch starts them, as the published model's in fact did.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from ...pretrained.vocoder import Vocoder
from .config import Vec2WavModelConfig

_TAPS = 12
_KAISER_BETA = 4.6638


def low_pass_filter() -> Tensor:
    """Return the half-band filter of both resamplers."""
    window = torch.kaiser_window(_TAPS, periodic=False, beta=_KAISER_BETA)
    taps = window * torch.sinc((torch.arange(_TAPS) - (_TAPS - 1) / 2) / 2)
    return taps / taps.sum()


class AdaptiveSnake(nn.Module):
    """x + sin²(a·x) / b at twice the rate, so that its overtones do not fold back."""

    taps: Tensor

    def __init__(self, channels: int, speaker_width: int) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(channels))
        self.log_beta = nn.Parameter(torch.zeros(channels))
        self.condition = nn.Linear(speaker_width, channels)
        self.register_buffer("taps", low_pass_filter().repeat(channels, 1, 1), persistent=False)

    def forward(self, x: Tensor, speaker: Tensor) -> Tensor:
        return self._downsample(self.snake(self._upsample(x), speaker))

    def snake(self, x: Tensor, speaker: Tensor) -> Tensor:
        # In float32, because the divisor can come close to zero.
        shift = self.condition(speaker).float().tanh()
        alpha = (self.log_alpha.float().exp() + shift)[..., None]
        gain = 1 / (self.log_beta.float().exp() + shift / 2 + 1e-9)[..., None]
        return torch.addcmul(x.float(), gain, (alpha * x.float()).sin().square()).type_as(x)

    def _upsample(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (5, 5), mode="replicate")
        return functional.conv_transpose1d(
            x, 2 * self.taps, stride=2, padding=15, groups=x.shape[1]
        )

    def _downsample(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (5, 6), mode="replicate")
        return functional.conv1d(x, self.taps, stride=2, groups=x.shape[1])


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel // 2)
    return weight_norm(nn.Conv1d(inputs, outputs, kernel, padding=padding, dilation=dilation))


class ResidualBlock(nn.Module):
    def __init__(
        self, channels: int, kernel: int, dilations: list[int], speaker_width: int
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            _conv(channels, channels, kernel, each) for first in dilations for each in (first, 1)
        )
        self.activations = nn.ModuleList(AdaptiveSnake(channels, speaker_width) for _ in self.convs)

    def forward(self, x: Tensor, speaker: Tensor) -> Tensor:
        for first in range(0, len(self.convs), 2):
            y = self.convs[first](self.activations[first](x, speaker))
            x = x + self.convs[first + 1](self.activations[first + 1](y, speaker))
        return x


class Stage(nn.Module):
    def __init__(
        self, config: Vec2WavModelConfig, inputs: int, stride: int, speaker_width: int
    ) -> None:
        super().__init__()
        self.upsample = weight_norm(
            nn.ConvTranspose1d(
                inputs, inputs // 2, 2 * stride, stride, (stride + 1) // 2, stride % 2
            )
        )
        self.blocks = nn.ModuleList(
            ResidualBlock(inputs // 2, kernel, config.resblock_dilations, speaker_width)
            for kernel in config.resblock_kernel_sizes
        )

    def forward(self, x: Tensor, speaker: Tensor) -> Tensor:
        x = self.upsample(x)
        first, *others = (block(x, speaker) for block in self.blocks)
        return sum(others, first) / len(self.blocks)


def _context(config: Vec2WavModelConfig) -> int:
    """Return how many frames to each side can affect a frame's samples."""
    half, snake = max(config.resblock_kernel_sizes) // 2, _TAPS // 2
    block = sum(half * (dilation + 1) + 2 * snake for dilation in config.resblock_dilations)
    frames, rate = 3.0, 1
    for stride in config.upsample_scales:
        frames += 2 / rate + block / (rate * stride)
        rate *= stride
    return math.ceil(frames + (snake + 3) / rate)


class BigVgan(Vocoder):
    def __init__(self, config: Vec2WavModelConfig, speaker_width: int) -> None:
        super().__init__()
        channels, strides = config.generator_channels, config.upsample_scales
        self.hop, self.context = math.prod(strides), _context(config)
        self.first = _conv(config.attention_dim, channels, 7)
        self.stages = nn.ModuleList(
            Stage(config, channels >> depth, stride, speaker_width)
            for depth, stride in enumerate(strides)
        )
        self.activation = AdaptiveSnake(channels >> len(strides), speaker_width)
        self.last = _conv(channels >> len(strides), 1, 7)

    def forward(self, hidden: Tensor, speaker: Tensor) -> Tensor:
        """Make audio [B,T*H] from frames [B,T,C] and speaker vectors [B,D]."""
        x = self.first(hidden.mT)
        for stage in self.stages:
            x = stage(x, speaker)
        return self.last(self.activation(x, speaker)).tanh()[:, 0]
