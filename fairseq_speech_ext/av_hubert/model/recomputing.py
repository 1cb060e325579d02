"""`checkpoint_activations`: keep a block's input, and run it again in the backward pass."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def recompute_in_backward(*blocks: nn.Module) -> None:
    """Recompute these blocks. fairseq's wrapper moves batch statistics twice, or fails."""
    for block in blocks:
        block.forward = partial(_forward, block)


def _forward(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(block).forward, block, **kwargs)
    if not (block.training and torch.is_grad_enabled()):
        return forward(*args)
    return checkpoint(
        forward,
        *args,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), _SpareBuffers(block)),
    )


class _SpareBuffers:
    """Batch norms count a batch once: the second run updates copies."""

    def __init__(self, block: nn.Module) -> None:
        self._modules = list(block.modules())

    def __enter__(self) -> None:
        self._own = [
            (module, name, buffer)
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
        ]
        for module, name, buffer in self._own:
            setattr(module, name, buffer.clone())

    def __exit__(self, *_: object) -> None:
        for module, name, buffer in self._own:
            setattr(module, name, buffer)
