"""kNN-VC's vocoder: a HiFi-GAN (Kong, Kim and Bae, 2020) from WavLM's frames to 16 kHz audio.

Attributes bear the names of the keys in the published files.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ..formats.arrays.tensors import read_torch_file
from ..problems import DataError, PathLike
from ..training.checkpoint import citing_checkpoint
from .vocoder import Vocoder, fold_weight_norm

_SLOPE, _LAST_SLOPE = 0.1, 0.01
_DILATIONS = (1, 3, 5)
_OUTER_KERNEL = 7


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, dilation=dilation, padding=dilation * (kernel // 2))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(_conv(channels, channels, kernel, each) for each in _DILATIONS)
        self.convs2 = nn.ModuleList(_conv(channels, channels, kernel) for _ in _DILATIONS)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2):
            x = x + plain(F.leaky_relu(dilated(F.leaky_relu(x, _SLOPE)), _SLOPE))
        return x


class HifiGan(Vocoder):
    """Turns frames [T, width] into samples [T * hop]."""

    def __init__(
        self, width: int, hidden: int, channels: int, strides: Sequence[int], kernels: Sequence[int]
    ) -> None:
        super().__init__()
        self.width, self.hop = width, 1
        self.lin_pre = nn.Linear(width, hidden)
        self.conv_pre = _conv(hidden, channels, _OUTER_KERNEL)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        reach = _OUTER_KERNEL / 2
        for stride in strides:
            self.ups.append(
                nn.ConvTranspose1d(channels, channels // 2, 2 * stride, stride, stride // 2)
            )
            channels, self.hop = channels // 2, self.hop * stride
            self.resblocks.extend(_ResidualBlock(channels, kernel) for kernel in kernels)
            reach += (stride + max(kernels) // 2 * (sum(_DILATIONS) + len(_DILATIONS))) / self.hop
        self.conv_post = _conv(channels, 1, _OUTER_KERNEL)
        self.context = math.ceil(reach + _OUTER_KERNEL / 2 / self.hop)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.conv_pre(self.lin_pre(frames).T[None])
        count = len(self.resblocks) // len(self.ups)
        for stage, upsample in enumerate(self.ups):
            x = upsample(F.leaky_relu(x, _SLOPE))
            x = sum(self.resblocks[stage * count + each](x) for each in range(count)) / count
        return self.conv_post(F.leaky_relu(x, _LAST_SLOPE)).tanh()[0, 0]

    @classmethod
    def from_weights(cls, stored: Mapping[str, Tensor]) -> HifiGan:
        """Build the network that the weights' shapes describe, since the files hold no settings."""
        weights = fold_weight_norm(stored)
        stages = sum(key.startswith("ups.") and key.endswith(".weight") for key in weights)
        blocks = sum(key.endswith(".convs1.0.weight") for key in weights) // stages
        strides = [weights[f"ups.{stage}.weight"].shape[2] // 2 for stage in range(stages)]
        kernels = [weights[f"resblocks.{n}.convs1.0.weight"].shape[2] for n in range(blocks)]
        if any(stride % 2 for stride in strides):
            raise DataError(f"has the strides {strides}, and kNN-VC's are all even")
        hidden, width = weights["lin_pre.weight"].shape
        model = cls(width, hidden, len(weights["conv_pre.weight"]), strides, kernels)
        model.load_published(weights)
        return model


def load_hifi_gan(path: PathLike) -> HifiGan:
    """Load kNN-VC's vocoder from `prematch_g_02500000.pt` or `g_02500000.pt`, on the CPU."""
    contents = read_torch_file(path)
    weights = contents.get("generator") if isinstance(contents, dict) else None
    if not (isinstance(weights, dict) and "lin_pre.weight" in weights):
        raise DataError(
            "is not kNN-VC's HiFi-GAN: it lacks lin_pre.weight under 'generator'",
            path=path,
            fix="Use kNN-VC's prematch_g_02500000.pt or g_02500000.pt.",
        )
    with citing_checkpoint(path):
        return HifiGan.from_weights(weights)
