"""The video front end: a 3-D convolution, then ResNet-18 on each frame."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import nn


def _activation(kind: str, channels: int) -> nn.Module:
    return nn.PReLU(channels) if kind == "prelu" else nn.ReLU()


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.normal_(layer.weight, std=math.sqrt(2 / (kernel * kernel * outputs)))
    return layer


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: str) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu1 = _activation(activation, outputs)
        self.conv2 = _convolution(outputs, outputs, 3, 1)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu2 = _activation(activation, outputs)
        self.downsample = (
            nn.Sequential(_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
            if stride > 1
            else nn.Identity()
        )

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
        return pooled.unflatten(0, (len(x), -1)).transpose(1, 2)


class VideoResNet(nn.Module):
    """[B, 1, T, H, W] to [B, 8 x width, T]."""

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

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        batch, _, frames = video.shape[:3]
        if self.input_pool > 1:
            video = F.avg_pool2d(video[:, 0], self.input_pool).unsqueeze(1)
        x = self.trunk(self.frontend3D(video).transpose(1, 2).flatten(0, 1))
        return x.mean((2, 3)).view(batch, frames, -1).transpose(1, 2)
