"""The video front end: a 3-D convolution, then ResNet-18 on each frame."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import nn

from ...api import to_device, true_places

_REACH = 2  # frames that the first convolution sees to either side


def _activation(kind: str, channels: int) -> nn.Module:
    return nn.PReLU(channels) if kind == "prelu" else nn.ReLU()


def _initialised(layer: nn.Conv2d) -> nn.Conv2d:
    outputs, _, height, width = layer.weight.shape
    nn.init.normal_(layer.weight, std=math.sqrt(2 / (height * width * outputs)))
    return layer


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Conv2d:
    return _initialised(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))


class _Shortcut(nn.Conv2d):
    """A strided 1x1 convolution that picks its pixels first.

    With channels last and fewer than 8 of them, torch's own backward pass corrupts memory on
    processors that have AVX2 but not AVX-512.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x[..., :: self.stride[0], :: self.stride[1]], self.weight)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: str) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu1 = _activation(activation, outputs)
        self.conv2 = _convolution(outputs, outputs, 1)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu2 = _activation(activation, outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            shortcut = _initialised(_Shortcut(inputs, outputs, 1, stride, bias=False))
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(x)))))
        return self.relu2(branch + self.downsample(x))


class FramePool(nn.Module):
    """Halves each frame of [B, C, T, H, W], and leaves the memory in the order the trunk reads."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        frames = x.transpose(1, 2).flatten(0, 1)
        if x.is_cpu:  # where pooling and narrow convolutions are faster with the channels last
            frames = frames.contiguous(memory_format=torch.channels_last)
        pooled = F.max_pool2d(frames, 3, stride=2, padding=1)
        return pooled.unflatten(0, (x.shape[0], -1)).transpose(1, 2)


def _distinct_frames(padding: torch.Tensor) -> torch.Tensor:
    """Mark the frames that see a real one, and the first that sees only padding."""
    distinct = F.max_pool1d((~padding).float(), 2 * _REACH + 3, 1, _REACH + 1).bool()
    distinct[:, 0] = True
    return distinct.flatten()


class VideoResNet(nn.Module):
    """Turns video [B, 1, T, H, W] into features [B, 8 x width, T]."""

    def __init__(self, width: int, activation: str, input_pool: int) -> None:
        super().__init__()
        self.input_pool = input_pool
        self.output_width = 8 * width
        self.frontend3D = nn.Sequential(
            nn.Conv3d(1, width, (5, 7, 7), stride=(1, 2, 2), padding=(2, 3, 3), bias=False),
            nn.BatchNorm3d(width),
            _activation(activation, width),
            FramePool(),
        )
        self.trunk = nn.Sequential()
        for stage in range(4):
            outputs, stride = width * 2**stage, 2 if stage else 1
            blocks = nn.Sequential(
                ResidualBlock(outputs // stride, outputs, stride, activation),
                ResidualBlock(outputs, outputs, 1, activation),
            )
            self.trunk.add_module(f"layer{stage + 1}", blocks)

    def forward(self, video: torch.Tensor, padding: torch.Tensor | None = None) -> torch.Tensor:
        """Given the `padding` [B, T] on the CPU, a clip's blank frames pass the trunk as one."""
        batch, _, frames = video.shape[:3]
        if self.input_pool > 1:
            video = F.avg_pool2d(video[:, 0], self.input_pool).unsqueeze(1)
        maps = self.frontend3D(video).transpose(1, 2).flatten(0, 1)
        if padding is None or (distinct := _distinct_frames(padding)).all():
            x = self.trunk(maps).mean((2, 3))
        else:
            x = self.trunk(maps[true_places(distinct, maps.device)]).mean((2, 3))
            x = x[to_device(distinct.cumsum(0) - 1, maps.device)]
        return x.view(batch, frames, -1).transpose(1, 2)
