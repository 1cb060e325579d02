"""Writing items into a batch: each value once, with no copy in between."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .items import LazyArray, write_steps
from .shared_memory import shared_bytes

_SMALL_BYTES = 1 << 16  # for less, the allocator's own reuse is enough
_CACHE_LINE = 64
# By the power of two that is their size. Only the pages that were written take memory.
_spare: dict[int, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=6))


def pad_batch(
    arrays: Sequence[Any],
    *,
    windows: Sequence[range] | None = None,
    length: int | None = None,
    axis: int = 0,
    fill: float = 0,
) -> torch.Tensor:
    """Stack arrays, tensors or `LazyArray`s, and pad them on the right with `fill`.

    `axis` is their time axis, 0 or -1. `windows` are the steps to take of each; by default all.
    `length` is the batch's; by default the longest window's.
    """
    arrays = [each if isinstance(each, LazyArray) else np.asarray(each) for each in arrays]
    windows = windows or [range(each.shape[axis]) for each in arrays]
    shape, dtype = list(arrays[0].shape), arrays[0].dtype
    shape[axis] = max(map(len, windows)) if length is None else length
    batch, longest = empty_array((len(arrays), *shape), dtype), shape[axis]
    for out, values, window in zip(batch, arrays, windows):
        if (count := len(window)) < longest:
            (out[..., count:] if axis else out[count:]).fill(fill)
            out = out[..., :count] if axis else out[:count]
        write_steps(out, values, window, axis)
    return torch.from_numpy(batch)


def lengths_of(arrays: Sequence[Any], axis: int = 0) -> torch.Tensor:
    """int64 [B]."""
    return integers([each.shape[axis] for each in arrays])


def integers(values: Sequence[int]) -> torch.Tensor:
    """int64. `torch.tensor` takes several times as long."""
    return torch.from_numpy(np.array(values, np.int64))


def empty_array(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Uninitialised, in a freed batch's memory if possible: the kernel must zero new pages."""
    size = math.prod(shape) * dtype.itemsize
    if (shared := shared_bytes(size)) is not None:
        return shared.view(dtype).reshape(shape)
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    spare = _spare[(power := (size - 1).bit_length())]
    try:
        memory = spare.pop()
    except IndexError:
        memory = np.empty(2**power + _CACHE_LINE, np.uint8)  # unlike torch, it asks for huge pages
        memory = memory[-memory.ctypes.data % _CACHE_LINE :]
    # It lives as long as any tensor that shares its storage, since its own base is no array.
    lent = np.frombuffer(memory.data, dtype, math.prod(shape))
    weakref.finalize(lent, spare.append, memory)
    return lent.reshape(shape)
