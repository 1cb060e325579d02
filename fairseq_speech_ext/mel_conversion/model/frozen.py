"""The pretrained F0 and ASR networks, under their own parameter names. They never train."""

from __future__ import annotations

from typing import Any, ClassVar

import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .networks import BANDS

PITCH_CHANNELS = 256


class FrozenNetwork(nn.Module):
    attribute: ClassVar[str]
    """Its name in a converter's checkpoint."""
    unused: ClassVar[tuple[str, ...]]
    """Prefixes of the stored weights that no loss needs."""

    def train(self, mode: bool = True) -> Any:
        super().train(False)
        for module in self.modules():
            if isinstance(module, nn.LSTM):
                module.train()  # or cuDNN refuses to pass gradients; it has no dropout
        return self


def _conv_pair(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
    )


class _PitchBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pre_conv = nn.Sequential(nn.BatchNorm2d(inputs), nn.LeakyReLU(), nn.MaxPool2d((1, 2)))
        self.conv = _conv_pair(inputs, outputs)
        self.conv1by1 = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pre_conv(x)
        return self.conv(x) + self.conv1by1(x)


class F0Network(FrozenNetwork):
    attribute = "f0_model"
    unused = ("detector", "bilstm_detector")

    def __init__(self) -> None:
        super().__init__()
        self.conv_block = _conv_pair(1, 64)
        self.res_block1 = _PitchBlock(64, 128)
        self.res_block2 = _PitchBlock(128, 192)
        self.res_block3 = _PitchBlock(192, PITCH_CHANNELS)
        self.pool_block = nn.Sequential(nn.BatchNorm2d(PITCH_CHANNELS), nn.LeakyReLU())
        self.bilstm_classifier = nn.LSTM(512, 256, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(512, 1)
        self.requires_grad_(False).eval()

    def forward(self, mel: Tensor) -> Tensor:
        """Return the pitch feature [B, 256, 10, T] of a mel [B, 1, 80, T]."""
        h = self.conv_block(mel.to(self.classifier.weight.dtype).transpose(2, 3))
        h = self.res_block3(self.res_block2(self.res_block1(h)))
        return self.pool_block(h).transpose(2, 3)

    @staticmethod
    def pooled(feature: Tensor) -> Tensor:
        """Pool the pitch feature over its bands, to [B, 256, T, 2]."""
        return F.max_pool2d(feature.transpose(2, 3), (1, 4))

    def contour(self, feature: Tensor) -> Tensor:
        """Turn the pitch feature into a pitch for each frame, float32 [B, T]."""
        frames = self.pooled(feature).transpose(1, 2).flatten(2)
        return self.classifier(self.bilstm_classifier(frames)[0])[..., 0].abs().float()


class _Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1):
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, size, stride, dilation * (size // 2), dilation)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class _ResidualUnits(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *(_Conv(width, width, 3, dilation=3**unit), nn.ReLU(), nn.GroupNorm(8, width)),
                nn.Identity(),  # dropout, in its own training
                *(_Conv(width, width, 3), nn.ReLU()),
            )
            for unit in range(3)
        )

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return x


class _Cepstrum(nn.Module):
    dct_mat: Tensor

    def __init__(self, coefficients: int) -> None:
        super().__init__()
        matrix = scipy.fft.dct(torch.eye(BANDS).numpy(), norm="ortho")[:, :coefficients]
        self.register_buffer("dct_mat", torch.tensor(matrix))

    def forward(self, mel: Tensor) -> Tensor:
        return self.dct_mat.T @ mel.to(self.dct_mat.dtype)


class AsrNetwork(FrozenNetwork):
    attribute = "asr_model"
    unused = ("ctc_linear", "asr_s2s")

    def __init__(self) -> None:
        super().__init__()
        self.to_mfcc = _Cepstrum(40)
        self.init_cnn = _Conv(40, 256, 7, stride=2)
        self.cnns = nn.Sequential(
            *(nn.Sequential(_ResidualUnits(256), nn.GroupNorm(1, 256)) for _ in range(6))
        )
        self.projection = _Conv(256, 128, 1)
        self.requires_grad_(False).eval()

    def forward(self, mel: Tensor) -> Tensor:
        """Return the content feature [B, 128, T / 2] of a mel [B, 1, 80, T]."""
        return self.projection(self.cnns(self.init_cnn(self.to_mfcc(mel[:, 0]))))
