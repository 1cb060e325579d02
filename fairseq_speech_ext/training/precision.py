"""The precision of batches in training, and of the networks that make features."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from fairseq import utils
from torch import Tensor

from ..data.devices import keeping_broadcast


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off in a block or a function, so that its results do not depend on the GPU."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    if hasattr(cudnn, "conv"):  # from torch 2.9, whose older switches fail once these were used
        backends, switch, off = [cudnn.conv, cudnn.rnn, matmul], "fp32_precision", "ieee"
    else:
        backends, switch, off = [cudnn, matmul], "allow_tf32", False  # type: ignore[assignment]
    with ExitStack() as undo:
        for backend in backends:
            undo.callback(setattr, backend, switch, getattr(backend, switch))
            setattr(backend, switch, off)
        yield


def in_precision(dtype: torch.dtype, criterion: Any, sample: Any) -> Any:
    """Round a batch to `dtype`, but for the criterion's `float32_keys`."""
    if dtype not in (torch.float16, torch.bfloat16):
        return sample

    def rounded(x: Tensor) -> Tensor:
        return keeping_broadcast(lambda y: y.to(dtype), x) if x.dtype == torch.float32 else x

    def convert(key: str, value: Any) -> Any:
        if key in getattr(criterion, "float32_keys", ()):
            return value
        if key == "net_input" and type(value) is dict:
            return {name: convert(name, each) for name, each in value.items()}
        return utils.apply_to_sample(rounded, [value])[0]

    return {key: convert(key, value) for key, value in sample.items()}
