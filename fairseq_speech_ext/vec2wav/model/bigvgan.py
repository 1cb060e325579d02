"""The waveform generator: BigVGAN, with activations that adapt to the speaker.

Signals are [B,C,1,N], because only 2-D convolutions can keep the channels last in memory.
Weights start as PyTorch starts them, as the published model's in fact did.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from ...pretrained.vocoder import Vocoder
from .config import Vec2WavModelConfig
from .snake import TAPS, AdaptiveSnake


class _Conv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        sizes = (1, *self.stride), (0, *self.padding), (1, *self.dilation)
        return functional.conv2d(x, self.weight[:, :, None], self.bias, *sizes)


class _TransposedConv(nn.ConvTranspose1d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        sizes = (1, *self.stride), (0, *self.padding), (0, *self.output_padding)
        return functional.conv_transpose2d(x, self.weight[:, :, None], self.bias, *sizes)


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel // 2)
    return weight_norm(_Conv(inputs, outputs, kernel, padding=padding, dilation=dilation))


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
            _TransposedConv(inputs, inputs // 2, 2 * stride, stride, (stride + 1) // 2, stride % 2)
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
    half, snake = max(config.resblock_kernel_sizes) // 2, TAPS // 2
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
        # On a CPU, the resamplers and narrow convolutions are faster with the channels last.
        order = torch.channels_last if hidden.is_cpu else torch.contiguous_format
        x = self.first(hidden.mT[:, :, None].contiguous(memory_format=order))
        for stage in self.stages:
            x = stage(x, speaker)
        return self.last(self.activation(x, speaker)).tanh()[:, 0, 0]
