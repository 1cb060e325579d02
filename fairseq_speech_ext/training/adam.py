"""fairseq's Adam in torch's fused kernel, which passes over the memory only once."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import torch
from fairseq.optim.adam import Adam
from torch import Tensor
from torch.optim.adamw import adamw


def fuse_adam(optimizer: Any) -> None:
    """Replace the `Adam` inside fairseq's wrappers, if it trains float32 weights.

    The wrappers stay, because fairseq resumes only with the class name that it has saved.
    """
    adam = optimizer.optimizer
    if type(adam) is Adam and all(map(_is_fusable, optimizer.params)):
        adam.__class__ = _FusedAdam


def _is_fusable(weights: Tensor) -> bool:
    is_dense = weights.dtype == torch.float32 and weights.is_contiguous()
    return is_dense and weights.device.type in ("cpu", "cuda")


class _FusedAdam(Adam):
    """Has the arithmetic and the saved state of fairseq's Adam."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        for group in self.param_groups:
            by_count = defaultdict(list)  # a dropped layer has had fewer steps
            for weights in group["params"]:
                if weights.grad is not None:
                    by_count[self._count_step(weights)].append(weights)
            for count, parameters in by_count.items():
                self._move(parameters, count, group)

    def _count_step(self, weights: Tensor) -> int:
        state = self.state[weights]
        if not state:
            state.update(exp_avg=torch.zeros_like(weights), exp_avg_sq=torch.zeros_like(weights))
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def _move(self, parameters: list[Any], count: int, group: dict[str, Any]) -> None:
        beta1, beta2 = group["betas"]
        earlier = parameters[0].new_full((len(parameters),), count - 1)
        adamw(
            parameters,
            [each.grad.contiguous() for each in parameters],
            [self.state[each]["exp_avg"] for each in parameters],
            [self.state[each]["exp_avg_sq"] for each in parameters],
            [],
            list(earlier.unbind()),
            fused=True,
            amsgrad=False,
            maximize=False,
            lr=group["lr"],
            beta1=beta1,
            beta2=beta2,
            weight_decay=group["weight_decay"],
            # fairseq adds it before the bias correction, and torch after.
            eps=group["eps"] / math.sqrt(1 - beta2**count),
        )
