"""The four networks that train, under the original's parameter names. Mels are [B, 1, 80, T]."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .resizing import ConvThenPool, RepeatThenConv, pooled, repeated

BANDS = 80

_BOTH, _FREQUENCY, _NEITHER = (2, 2), (2, 1), (1, 1)
_GENERATOR_STEPS = (_BOTH, _FREQUENCY, _BOTH, _FREQUENCY)
_TOWER_BLOCKS = 4
_SUMMARY_SIZE = 5
_NARROW_CHANNELS = 16
_SLOPE = 0.2


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _shortcut(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1, bias=False)


class InstanceNorm(nn.GroupNorm):
    """Computes what InstanceNorm2d does, with its parameters, in a third of its CPU time."""

    def __init__(self, channels: int, *, affine: bool = True) -> None:
        super().__init__(channels, channels, affine=affine)
        self.statistics: tuple[Tensor, Tensor] | None = None
        """While the input is a chunk: each channel's mean and variance over the recording."""

    def forward(self, x: Tensor) -> Tensor:
        if self.statistics is None:
            return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
        return F.batch_norm(x, *self.statistics, self.weight, self.bias, eps=self.eps)


def _widths(first: int, limit: int, steps: int) -> list[int]:
    return [min(first * 2**step, limit) for step in range(steps + 1)]


def _of_speaker(per_speaker: Tensor, speaker: Tensor) -> Tensor:
    return per_speaker[torch.arange(len(speaker), device=speaker.device), speaker]


def _tiled(x: Tensor, frames: int) -> Tensor:
    """Repeat `x` along time if it has fewer than `frames`."""
    if x.shape[-1] >= frames:
        return x
    return x.repeat(1, 1, 1, math.ceil(frames / x.shape[-1]))[..., :frames]


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, step: tuple[int, int], *, norm: bool) -> None:
        super().__init__()
        self.step = step
        self.conv1, self.conv2 = ConvThenPool(inputs, inputs, step), _conv(inputs, outputs)
        self.norm1 = InstanceNorm(inputs) if norm else nn.Identity()
        self.norm2 = InstanceNorm(inputs) if norm else nn.Identity()
        self.conv1x1 = _shortcut(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(F.leaky_relu(self.norm1(x), _SLOPE))
        h = self.conv2(F.leaky_relu(self.norm2(h), _SLOPE))
        # A 1x1 convolution commutes with resizing, so it runs on the smaller side.
        return (h + self.conv1x1(pooled(x, self.step))) / math.sqrt(2)


class StyleNorm(nn.Module):
    def __init__(self, style_dim: int, channels: int) -> None:
        super().__init__()
        self.fc = nn.Linear(style_dim, 2 * channels)
        self.norm = InstanceNorm(channels, affine=False)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gamma, beta = self.fc(style)[..., None, None].chunk(2, dim=1)
        return torch.addcmul(beta, 1 + gamma, self.norm(x))


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, step: tuple[int, int], style_dim: int) -> None:
        super().__init__()
        self.step = step
        self.conv1, self.conv2 = RepeatThenConv(inputs, outputs, step), _conv(outputs, outputs)
        self.norm1, self.norm2 = StyleNorm(style_dim, inputs), StyleNorm(style_dim, outputs)
        self.conv1x1 = _shortcut(inputs, outputs)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        h = self.conv1(F.leaky_relu(self.norm1(x, style), _SLOPE))
        h = self.conv2(F.leaky_relu(self.norm2(h, style), _SLOPE))
        return (h + repeated(self.conv1x1(x), self.step)) / math.sqrt(2)


class Generator(nn.Module):
    FRAME_MULTIPLE = 4

    def __init__(self, dim_in: int, max_conv_dim: int, style_dim: int, pitch_dim: int) -> None:
        super().__init__()
        widths = _widths(dim_in, max_conv_dim, len(_GENERATOR_STEPS))
        levels = list(zip(widths, widths[1:], _GENERATOR_STEPS))
        inner, joined = widths[-1], widths[-1] + pitch_dim // 2
        down = [*levels, *[(inner, inner, _NEITHER)] * 2]
        up = [(joined, joined, _NEITHER)] * 2 + [(joined, inner, _NEITHER)] * bool(pitch_dim)
        up += [(wide, narrow, step) for narrow, wide, step in reversed(levels)]
        self.stem = _conv(1, dim_in)
        self.encode = nn.Sequential(*(DownBlock(*block, norm=True) for block in down))
        self.decode = nn.ModuleList(UpBlock(*block, style_dim) for block in up)
        self.to_out = nn.Sequential(
            InstanceNorm(dim_in), nn.LeakyReLU(_SLOPE), nn.Conv2d(dim_in, 1, 1)
        )
        self.F0_conv = None
        if pitch_dim:
            self.F0_conv = nn.Sequential(DownBlock(pitch_dim, pitch_dim // 2, _BOTH, norm=True))

    def forward(self, mel: Tensor, style: Tensor, pitch: Tensor | None = None) -> Tensor:
        """Convert a mel to the voice that `style` describes.

        `pitch` is the F0 network's feature of `mel`. The result has the shape of `mel`.
        """
        return self.render(self.analyse(mel, pitch), style)[..., : mel.shape[-1]]

    def analyse(self, mel: Tensor, pitch: Tensor | None) -> Tensor:
        """Compute all that does not depend on the style, padded so that no frame is lost."""
        padding = (0, -mel.shape[-1] % self.FRAME_MULTIPLE, 0, 0)

        def padded(x: Tensor) -> Tensor:
            return F.pad(x, padding, mode="replicate") if padding[1] else x

        return self.analyse_unpadded(padded(mel), None if pitch is None else padded(pitch))

    def analyse_unpadded(self, mel: Tensor, pitch: Tensor | None) -> Tensor:
        """Analyse as the original converts: each pooling drops an odd last frame."""
        return self.with_pitch(self.encode(self.stem(mel)), pitch)

    def with_pitch(self, h: Tensor, pitch: Tensor | None) -> Tensor:
        if self.F0_conv is None:
            return h
        if pitch is None:
            raise ValueError("this generator needs the F0 network's feature")
        pitch = self.F0_conv(pitch)
        # The original's adaptive pooling, whose windows all widen to 3 if the length is odd.
        return torch.cat([h, F.avg_pool2d(pitch, (1, 2 + pitch.shape[-1] % 2), (1, 2))], 1)

    def render(self, h: Tensor, style: Tensor) -> Tensor:
        """Return a mel whose length is a multiple of `FRAME_MULTIPLE`."""
        for block in self.decode:
            h = block(h, style)
        return self.to_out(h)


class MappingNetwork(nn.Module):
    def __init__(self, latent_dim: int, width: int, style_dim: int, speakers: int) -> None:
        super().__init__()

        def layers(*inputs: int) -> list[nn.Module]:
            return [layer for size in inputs for layer in (nn.Linear(size, width), nn.ReLU())]

        self.shared = nn.Sequential(*layers(latent_dim, width, width, width))
        self.unshared = nn.ModuleList(
            nn.Sequential(*layers(width, width, width), nn.Linear(width, style_dim))
            for _ in range(speakers)
        )

    def forward(self, latent: Tensor, speaker: Tensor) -> Tensor:
        h = self.shared(latent)
        return _of_speaker(torch.stack([head(h) for head in self.unshared], 1), speaker)


class _Stem(nn.Conv2d):
    def forward(self, mel: Tensor) -> Tensor:
        h = super().forward(_tiled(mel, 2**_TOWER_BLOCKS))
        # Where no norm follows, channels last is faster, but wide layers train slower on a CPU.
        is_slower = self.training and h.is_cpu and self.out_channels > _NARROW_CHANNELS
        return h if is_slower else h.contiguous(memory_format=torch.channels_last)


class _Summary(nn.Conv2d):
    def forward(self, h: Tensor) -> Tensor:
        """Repeat the columns first if too few are left for the kernel, as under 80 frames."""
        return super().forward(_tiled(h, self.kernel_size[1]))


def _downsampling_stack(dim_in: int, max_conv_dim: int) -> tuple[list[nn.Module], int]:
    """Return the first layers of the style encoder and the discriminator, and their width."""
    widths = _widths(dim_in, max_conv_dim, _TOWER_BLOCKS)
    return [
        _Stem(1, dim_in, 3, padding=1),
        *(DownBlock(*pair, _BOTH, norm=False) for pair in zip(widths, widths[1:])),
        nn.LeakyReLU(_SLOPE),
        _Summary(widths[-1], widths[-1], _SUMMARY_SIZE),
    ], widths[-1]


class StyleEncoder(nn.Module):
    COLUMN_STEP = 2**_TOWER_BLOCKS
    COLUMN_FRAMES = _SUMMARY_SIZE * COLUMN_STEP

    def __init__(self, dim_in: int, max_conv_dim: int, style_dim: int, speakers: int) -> None:
        super().__init__()
        layers, width = _downsampling_stack(dim_in, max_conv_dim)
        self.shared = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.LeakyReLU(_SLOPE))
        self.unshared = nn.ModuleList(nn.Linear(width, style_dim) for _ in range(speakers))

    def forward(self, mel: Tensor, speaker: Tensor) -> Tensor:
        return self.summarise(self.columns(mel), speaker)

    def columns(self, mel: Tensor) -> Tensor:
        """Return [B, width, 1, N]. A column covers `COLUMN_FRAMES`, and steps by `COLUMN_STEP`."""
        return self.shared[:-2](mel)

    def summarise(self, columns: Tensor, speaker: Tensor) -> Tensor:
        h = self.shared[-2:](columns).flatten(1)
        return _of_speaker(torch.stack([head(h) for head in self.unshared], 1), speaker)


class _SpeakerLogits(nn.Module):
    def __init__(self, dim_in: int, max_conv_dim: int, speakers: int) -> None:
        super().__init__()
        layers, width = _downsampling_stack(dim_in, max_conv_dim)
        self.main = nn.Sequential(
            *layers, nn.LeakyReLU(_SLOPE), nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, speakers, 1)
        )

    def forward(self, mel: Tensor) -> Tensor:
        return self.main(mel).flatten(1).float()


class Discriminator(nn.Module):
    """The network that tells real mels from converted ones.

    `cls` gives a logit for each speaker that a converted mel may have come from.
    """

    def __init__(self, dim_in: int, max_conv_dim: int, speakers: int) -> None:
        super().__init__()
        self.dis = _SpeakerLogits(dim_in, max_conv_dim, speakers)
        self.cls = _SpeakerLogits(dim_in, max_conv_dim, speakers)

    def forward(self, mel: Tensor, speaker: Tensor) -> Tensor:
        """Return the logit [B] that each mel is real speech of its speaker."""
        return _of_speaker(self.dis(mel), speaker)
