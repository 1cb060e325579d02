"""The changes that the discriminator's consistency term asks it to ignore.

They draw from torch's global generator, which the task seeds for each step.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def augment(mels: Tensor) -> Tensor:
    """Apply three random changes, all at one strength, to a whole batch [B, 1, M, T]."""
    changes, strength = (stretch, scale, shift), _uniform()
    for _ in range(3):
        mels = changes[_below(len(changes))](mels, strength)
    return mels


def stretch(mels: Tensor, strength: float) -> Tensor:
    bands, frames = mels.shape[-2:]
    length = max(1, int(frames * (1 + 0.2 * strength * (_uniform() - 0.5))))
    mels = F.interpolate(mels, (bands, length), mode="bilinear")
    if length >= frames:
        return _window(mels, frames)
    return torch.cat([mels, _window(mels, frames - length)], -1)


def scale(mels: Tensor, strength: float) -> Tensor:
    return mels * (1 - 0.1 * strength * _uniform())


def shift(mels: Tensor, strength: float) -> Tensor:
    return mels.roll(_below(mels.shape[-1]), -1)


def _window(mels: Tensor, frames: int) -> Tensor:
    return mels.narrow(-1, _below(mels.shape[-1] - frames + 1), frames)


def _uniform() -> float:
    return float(torch.rand(()))


def _below(end: int) -> int:
    return int(torch.randint(end, ()))
