"""The video front end: a 3-D convolution, then ResNet-18 on each frame."""

from __future__ import annotations

import math
from typing import Any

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


class _Stem(nn.Conv3d):
    """The 3-D convolution as a faster 2-D one, whose channels are a frame and its neighbours."""

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return F.conv2d(frames, self.weight[:, 0], stride=self.stride[1:], padding=3)


class _FrontEnd(nn.Sequential):
    """Turns the `chosen` of the B x T frames of [B, T, H, W] into maps [N, C, H / 4, W / 4]."""

    def forward(self, video: torch.Tensor, chosen: Any = slice(None)) -> torch.Tensor:
        padded = F.pad(video, (0, 0, 0, 0, _REACH, _REACH))
        shifted = [padded.narrow(1, first, video.shape[1]) for first in range(2 * _REACH + 1)]
        frames = torch.stack(shifted, -1).flatten(0, 1)[chosen].permute(0, 3, 1, 2)
        # On a CPU, pooling and narrow convolutions are faster with the channels last.
        return super().forward(frames if frames.is_cpu else frames.contiguous())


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
        self.frontend3D = _FrontEnd(
            _Stem(1, width, (5, 7, 7), stride=(1, 2, 2), padding=(2, 3, 3), bias=False),
            nn.BatchNorm2d(width),
            _activation(activation, width),
            nn.MaxPool2d(3, stride=2, padding=1),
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
        """Given the `padding` [B, T] on the CPU, blank frames share one result for each clip."""
        if self.input_pool > 1:
            video = F.avg_pool2d(video[:, 0], self.input_pool).unsqueeze(1)
        if padding is None or (distinct := _distinct_frames(padding)).all():
            x = self.trunk(self.frontend3D(video[:, 0])).mean((2, 3))
        else:
            maps = self.frontend3D(video[:, 0], true_places(distinct, video.device))
            x = self.trunk(maps).mean((2, 3))[to_device(distinct.cumsum(0) - 1, video.device)]
        return x.view(video.shape[0], video.shape[2], -1).transpose(1, 2)
