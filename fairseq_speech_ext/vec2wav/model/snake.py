"""BigVGAN's activation, which adapts to the speaker. Signals are [B,C,1,N]."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

TAPS = 12
_KAISER_BETA = 4.6638


def low_pass_filter() -> Tensor:
    """Return the half-band filter of both resamplers."""
    window = torch.kaiser_window(TAPS, periodic=False, beta=_KAISER_BETA)
    taps = window * torch.sinc((torch.arange(TAPS) - (TAPS - 1) / 2) / 2)
    return taps / taps.sum()


class AdaptiveSnake(nn.Module):
    """x + sin²(a·x) / b at twice the rate, so that its overtones do not fold back."""

    taps: Tensor

    def __init__(self, channels: int, speaker_width: int) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(channels))
        self.log_beta = nn.Parameter(torch.zeros(channels))
        self.condition = nn.Linear(speaker_width, channels)
        self.register_buffer("taps", low_pass_filter().repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor, speaker: Tensor) -> Tensor:
        return self._downsample(self.snake(self._upsample(x), speaker))

    def snake(self, x: Tensor, speaker: Tensor) -> Tensor:
        # In float32, because the divisor can come close to zero.
        shift = self.condition(speaker).float().tanh()
        alpha = (self.log_alpha.float().exp() + shift)[..., None, None]
        gain = 1 / (self.log_beta.float().exp() + shift / 2 + 1e-9)[..., None, None]
        return Snake.apply(x.float(), alpha, gain).type_as(x)

    def _upsample(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (5, 5, 0, 0), mode="replicate")
        return functional.conv_transpose2d(
            x, 2 * self.taps, stride=(1, 2), padding=(0, 15), groups=x.shape[1]
        )

    def _downsample(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (5, 6, 0, 0), mode="replicate")
        return functional.conv2d(x, self.taps, stride=(1, 2), groups=x.shape[1])


class Snake(torch.autograd.Function):
    """x + gain · sin²(alpha · x), where `alpha` and `gain` are [B,C,1,1].

    Autograd would keep four tensors of the signal's size for the backward pass. This keeps two,
    and passes over them less often.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: Tensor, gain: Tensor) -> Tensor:
        squares = (x * alpha).sin_().square_()
        ctx.save_for_backward(x, alpha, gain, squares)
        return torch.addcmul(x, gain, squares)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, alpha, gain, squares = ctx.saved_tensors
        of_gain = (gradient * squares).sum(-1, keepdim=True)
        of_angle = (x * (2 * alpha)).sin_().mul_(gradient)  # but for the gain
        of_x = torch.addcmul(gradient, gain * alpha, of_angle)
        return of_x, gain * of_angle.mul_(x).sum(-1, keepdim=True), of_gain
