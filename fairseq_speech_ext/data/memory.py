"""Memory for large batches."""

from __future__ import annotations

import math
import weakref
from collections import deque

import numpy as np
import torch

_spare: deque[np.ndarray] = deque(maxlen=1)


def empty_batch(*shape: int, dtype: type = np.float32) -> torch.Tensor:
    """Uninitialised, in a freed batch's memory if possible: the kernel must zero new pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        memory = _spare.pop()
    except IndexError:
        memory = None
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = np.empty(size, np.uint8)  # unlike torch, NumPy asks for huge pages
    lent = np.ndarray(shape, dtype, memory)  # lives as long as any tensor that shares its storage
    weakref.finalize(lent, _spare.append, memory)
    return torch.from_numpy(lent)
