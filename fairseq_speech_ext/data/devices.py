"""Sending tensors to a GPU: each value once, and without waiting for the GPU's other work."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def keeping_broadcast(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Convert only the values that are stored. torch would first write a broadcast mask out."""
    if tensor.layout != torch.strided or 0 not in tensor.stride():
        return convert(tensor)
    stored = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return convert(stored).expand(tensor.shape)


def pinned(tensor: Tensor) -> Tensor:
    """Copy a tensor into pinned memory, densely, or the move to a GPU would copy it again."""
    if tensor.layout != torch.strided:
        return tensor
    return keeping_broadcast(lambda x: torch.empty_like(x, pin_memory=True).copy_(x), tensor)


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    to_gpu = tensor.is_cpu and torch.device(device).type == "cuda"
    if to_gpu and not tensor.is_pinned():
        tensor = pinned(tensor)
    return keeping_broadcast(lambda x: x.to(device, non_blocking=to_gpu), tensor)


def true_places(mask: Tensor, device: torch.device) -> tuple[Tensor, ...]:
    """Return an index on `device` that selects what a mask on the CPU does.

    Indexing with a mask on a GPU waits for all queued work, in the backward pass too.
    """
    return to_device(torch.stack(mask.nonzero(as_tuple=True)), device).unbind()
