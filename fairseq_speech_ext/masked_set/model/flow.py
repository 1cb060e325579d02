"""The invertible map between a set's latent vector and the prior's Gaussian.

Each step's `forward` takes [B, Z] and returns the result and the log-determinant [B].
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import linear

_LEAKY_LOGIT = 5.0


class LuLinear(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        lower_applied = z + z @ self.weight.tril(-1)
        log_det = self.weight.diagonal().float().abs().log().sum()
        return lower_applied @ self.weight.triu() + self.bias, log_det.expand(len(z))

    def inverse(self, y: Tensor) -> Tensor:
        solve, weight = torch.linalg.solve_triangular, self.weight.float()  # no fp16 solver
        lower_applied = solve(weight, (y - self.bias).float(), upper=True, left=False)
        return solve(weight, lower_applied, upper=False, left=False, unitriangular=True).type_as(y)


class Leaky(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logit = nn.Parameter(torch.tensor([_LEAKY_LOGIT]))

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        log_det = (z < 0).sum(-1) * F.logsigmoid(self.logit.float())
        return torch.where(z < 0, z * self.logit.sigmoid(), z), log_det

    def inverse(self, y: Tensor) -> Tensor:
        return torch.where(y < 0, y / self.logit.sigmoid(), y)


class Coupling(nn.Module):
    """Even positions move the odd ones, and then the new odd ones move the even ones."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.from_even, self.from_odd = (
            nn.Sequential(
                *(linear(width // 2, hidden), nn.Tanh(), linear(hidden, hidden), nn.Tanh()),
                linear(hidden, width, std=0.0),
            )
            for _ in range(2)
        )

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        even, odd = z[:, 0::2], z[:, 1::2]
        odd_scale, shift = self.from_even(even).chunk(2, dim=-1)
        odd = (odd + shift) * odd_scale.exp()
        even_scale, shift = self.from_odd(odd).chunk(2, dim=-1)
        even = (even + shift) * even_scale.exp()
        return _interleave(even, odd), (odd_scale + even_scale).float().sum(-1)

    def inverse(self, y: Tensor) -> Tensor:
        even, odd = y[:, 0::2], y[:, 1::2]
        scale, shift = self.from_odd(odd).chunk(2, dim=-1)
        even = even * (-scale).exp() - shift
        scale, shift = self.from_even(even).chunk(2, dim=-1)
        return _interleave(even, odd * (-scale).exp() - shift)


class Reverse(nn.Module):
    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z.flip(-1), z.new_zeros(len(z))

    def inverse(self, y: Tensor) -> Tensor:
        return y.flip(-1)


class Flow(nn.Module):
    def __init__(self, width: int, hidden: int, rounds: int) -> None:
        super().__init__()
        steps: list[LuLinear | Leaky | Coupling | Reverse] = []
        for _ in range(rounds):
            steps += [LuLinear(width), Leaky(), Coupling(width, hidden), Reverse()]
        self.steps: Any = nn.ModuleList(steps[:-1])

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        total = z.new_zeros(len(z), dtype=torch.float32)
        for step in self.steps:
            z, log_det = step(z)
            total = total + log_det
        return z, total

    def inverse(self, y: Tensor) -> Tensor:
        for step in reversed(self.steps):
            y = step.inverse(y)
        return y


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], dim=-1).flatten(-2)
