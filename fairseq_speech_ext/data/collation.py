"""Writing items into a batch: each value once, with no copy in between."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .items import LazyArray, write_steps
from .shared_memory import shared_bytes

_spare: deque[np.ndarray] = deque(maxlen=1)


def pad_batch(
    arrays: Sequence[Any],
    *,
    windows: Sequence[range] | None = None,
    length: int | None = None,
    axis: int = 0,
    fill: float = 0,
    reuse_memory: bool = False,
) -> torch.Tensor:
    """Stack arrays, tensors or `LazyArray`s, and pad them on the right with `fill`.

    `axis` is their time axis, 0 or -1. `windows` are the steps to take of each; by default all.
    `length` is the batch's; by default the longest window's. `reuse_memory` is for the largest
    tensor of a batch: see `empty_batch`.
    """
    arrays = [each if isinstance(each, LazyArray) else np.asarray(each) for each in arrays]
    windows = windows or [range(each.shape[axis]) for each in arrays]
    shape, dtype = list(arrays[0].shape), arrays[0].dtype
    shape[axis] = max(map(len, windows)) if length is None else length
    if reuse_memory:
        batch = empty_batch(len(arrays), *shape, dtype=dtype)
    else:
        batch = torch.from_numpy(np.empty((len(arrays), *shape), dtype))
    for out, values, window in zip(batch.numpy(), arrays, windows):
        count = len(window)
        real, padding = (out[..., :count], out[..., count:]) if axis else (out[:count], out[count:])
        write_steps(real, values, window, axis)
        padding[:] = fill
    return batch


def lengths_of(arrays: Sequence[Any], axis: int = 0) -> torch.Tensor:
    """int64 [B]."""
    return torch.tensor([each.shape[axis] for each in arrays])


def empty_batch(*shape: int, dtype: Any = np.float32) -> torch.Tensor:
    """Uninitialised, in a freed batch's memory if possible: the kernel must zero new pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if (shared := shared_bytes(size)) is not None:
        return torch.from_numpy(shared.view(dtype).reshape(shape))
    try:
        memory = _spare.pop()
    except IndexError:
        memory = None
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = np.empty(size, np.uint8)  # unlike torch, NumPy asks for huge pages
    lent = np.ndarray(shape, dtype, memory)  # lives as long as any tensor that shares its storage
    weakref.finalize(lent, _spare.append, memory)
    return torch.from_numpy(lent)
