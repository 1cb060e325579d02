"""A 3x3 convolution and a resizing by two as one strided convolution, with less arithmetic.

The weights stay those of the 3x3 kernel. Along a resized axis, its taps (a, b, c) become
(a, a + b, b + c, c), which gives the same sums, at the edges too.

They are rounded in another order, which the generator's norms amplify to about 5e-5. So evaluation
takes the two steps, as the original does.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _ResizingConv(nn.Conv2d):
    """`step` is 1 or 2 for each axis."""

    spread: Tensor

    def __init__(self, inputs: int, outputs: int, step: tuple[int, int]) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.step = step
        taps, margin = torch.eye(9).view(9, 1, 3, 3), (step[0] - 1, step[1] - 1)
        spread = F.conv2d(taps, torch.ones(1, 1, *step), padding=margin)[:, 0]
        self.register_buffer("spread", spread, persistent=False)

    def _widened(self, spread: Tensor) -> Tensor:
        """Return the wider kernel. `spread` [9, H, W] says where each tap goes in it."""
        return torch.tensordot(self.weight.flatten(2), spread, 1)


class ConvThenPool(_ResizingConv):
    def forward(self, x: Tensor) -> Tensor:
        if self.step == (1, 1) or not self.training:
            return pooled(super().forward(x), self.step)
        kernel = self._widened(self.spread / (self.step[0] * self.step[1]))
        return F.conv2d(x, kernel, self.bias, self.step, padding=1)


class RepeatThenConv(_ResizingConv):
    def forward(self, x: Tensor) -> Tensor:
        if self.step == (1, 1) or not self.training:
            return super().forward(repeated(x, self.step))
        kernel = self._widened(self.spread.flip(1, 2)).transpose(0, 1)
        return F.conv_transpose2d(x, kernel, self.bias, self.step, padding=1)


def pooled(x: Tensor, step: tuple[int, int]) -> Tensor:
    return x if step == (1, 1) else F.avg_pool2d(x, step)


def repeated(x: Tensor, step: tuple[int, int]) -> Tensor:
    for axis, factor in enumerate(step, 2):
        if factor > 1:
            x = torch.stack([x] * factor, axis + 1).flatten(axis, axis + 1)
    return x
