"""The video front end: a 3-D convolution, then ResNet-18 on each frame."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ...api import to_device, true_places

_REACH = 2  # frames that the first convolution sees to either side

Places = tuple[torch.Tensor, ...]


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


class Stem(nn.Sequential):
    """The 3-D convolution and what follows it, from video [B, 1, T, H, W] to maps [N, C, h, w].

    It runs in 2-D, with a frame's neighbours as its channels. So frames can be left out, and the
    result is in the order that the trunk reads.
    """

    def __init__(self, width: int, activation: str) -> None:
        super().__init__(
            nn.Conv3d(1, width, (2 * _REACH + 1, 7, 7), (1, 2, 2), (_REACH, 3, 3), bias=False),
            nn.BatchNorm2d(width),
            _activation(activation, width),
        )

    def forward(self, video: torch.Tensor, places: Places | None = None) -> torch.Tensor:
        """`places` names the clip and the time of each frame to take; by default all are taken."""
        layers: Any = self
        convolution, norm, activation = layers
        extended = F.pad(video[:, 0], (0, 0, 0, 0, _REACH, _REACH))
        shifted = [extended[:, n : n + video.shape[2]] for n in range(2 * _REACH + 1)]
        frames = [each.flatten(0, 1) if places is None else each[places] for each in shifted]
        # On a CPU, pooling and narrow convolutions are faster with the channels last.
        x = torch.stack(frames, 3).movedim(3, 1) if video.is_cpu else torch.stack(frames, 1)
        x = F.conv2d(x, convolution.weight[:, 0], stride=2, padding=3)
        return pooled_activation(norm(x), activation)


def pooled_activation(x: torch.Tensor, activation: nn.Module) -> torch.Tensor:
    """Return the 3x3 maxima of `activation(x)`, at half the size.

    PReLU's backward pass is costly, so it gets only the values that win: a quarter of them.
    """
    if not (isinstance(activation, nn.PReLU) and activation.training and x.requires_grad):
        return F.max_pool2d(activation(x), 3, 2, 1)
    # Not under no_grad, where autocast would cache slopes that have no gradient.
    activated = F.prelu(x.detach(), activation.weight.detach())
    winners = F.max_pool2d(activated, 3, 2, 1, return_indices=True)[1]
    if not x.is_cpu:
        return activation(x.flatten(2).gather(2, winners.flatten(2)).view_as(winners))
    taken = x.flatten(2).mT.gather(1, winners.flatten(2).mT)  # keeps the channels last
    return activation(taken.mT.unflatten(2, winners.shape[2:]))


def _distinct_frames(padding: torch.Tensor) -> torch.Tensor:
    """Mark the frames that see a real one, and the first that sees only padding."""
    distinct = F.max_pool1d((~padding).float(), 2 * _REACH + 3, 1, _REACH + 1).bool()
    distinct[:, 0] = True
    return distinct


class VideoResNet(nn.Module):
    """Turns video [B, 1, T, H, W] into features [B, 8 x width, T]."""

    def __init__(self, width: int, activation: str, input_pool: int) -> None:
        super().__init__()
        self.input_pool = input_pool
        self.output_width = 8 * width
        self.frontend3D = Stem(width, activation)
        self.trunk = nn.Sequential()
        for stage in range(4):
            outputs, stride = width * 2**stage, 2 if stage else 1
            blocks = nn.Sequential(
                ResidualBlock(outputs // stride, outputs, stride, activation),
                ResidualBlock(outputs, outputs, 1, activation),
            )
            self.trunk.add_module(f"layer{stage + 1}", blocks)

    def forward(self, video: torch.Tensor, padding: torch.Tensor | None = None) -> torch.Tensor:
        """Given the `padding` [B, T] on the CPU, a clip's blank frames are computed as one."""
        batch, _, frames = video.shape[:3]
        if self.input_pool > 1:
            video = F.avg_pool2d(video[:, 0], self.input_pool).unsqueeze(1)
        if padding is None or (distinct := _distinct_frames(padding)).all():
            x = self.trunk(self.frontend3D(video)).mean((2, 3))
        else:
            x = self.trunk(self.frontend3D(video, true_places(distinct, video.device))).mean((2, 3))
            x = x[to_device(distinct.flatten().cumsum(0) - 1, video.device)]
        return x.view(batch, frames, -1).transpose(1, 2)
