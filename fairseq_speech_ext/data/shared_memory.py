"""How a batch travels from a worker to the main process.

torch gives every tensor a new file in shared memory: a handshake to pass it on, and pages that the
kernel must clear. That costs more than making a batch from a pack. Here small tensors go through
the pipe, and the large ones share one slab, which the worker fills again once they are freed.
"""

from __future__ import annotations

import io
import pickle
import weakref
from collections import deque
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SMALL_BYTES = 1 << 16  # whoever keeps a batch's ids must not keep its slab
_ALIGNMENT = 64
_HEADROOM = 1.25

# uint8. The first byte of each is 1 while the main process uses it.
_slabs: deque[Tensor] = deque(maxlen=16)


class WorkerBatch(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""


class _Splitter(pickle.Pickler):
    """Pickles all but the bytes of large tensors, which it lists with their places in a slab."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.large: list[tuple[slice, np.ndarray]] = []
        self.size = _ALIGNMENT

    def persistent_id(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.is_cpu and value.layout == torch.strided):
            return None
        if value.requires_grad or value.is_quantized or value.is_complex() or not value.numel():
            return None
        # The storage and not the values, so that a broadcast mask stays small.
        raw = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage()).numpy()
        place: Any = raw
        if len(raw) > _SMALL_BYTES:
            place = slice(self.size, self.size + len(raw))
            self.large.append((place, raw))
            self.size = place.stop + -place.stop % _ALIGNMENT
        view = tuple(value.shape), value.stride(), value.storage_offset()
        return place, value.dtype, view, type(value)


class _Joiner(pickle.Unpickler):
    memory: np.ndarray

    def persistent_load(self, described: Any) -> Tensor:
        place, dtype, view, kind = described
        raw = self.memory[place] if isinstance(place, slice) else place
        tensor = torch.from_numpy(raw).view(dtype).as_strided(*view)
        return tensor if kind is Tensor else tensor.as_subclass(kind)


def _send(batch: WorkerBatch) -> tuple[Any, ...]:
    stream = io.BytesIO()
    splitter = _Splitter(stream)
    splitter.dump(dict(batch))
    slab = _free_slab(splitter.size) if splitter.large else None
    if slab is not None:
        memory = slab.numpy()
        memory[0] = 1
        for place, raw in splitter.large:
            memory[place] = raw
    return _receive, (stream.getvalue(), slab)


def _receive(pickled: bytes, slab: Tensor | None) -> dict[str, Any]:
    joiner = _Joiner(io.BytesIO(pickled))
    if slab is not None:
        joiner.memory = slab.numpy()  # lives as long as any tensor that shares its storage
        weakref.finalize(joiner.memory, slab.numpy()[:1].fill, 0)
    return joiner.load()


def _free_slab(size: int) -> Tensor:
    for position in reversed(range(len(_slabs))):
        slab = _slabs[position]
        if not slab[0]:
            if len(slab) >= size:
                return slab
            del _slabs[position]
    _slabs.append(torch.empty(int(size * _HEADROOM), dtype=torch.uint8).share_memory_())
    return _slabs[-1]


ForkingPickler.register(WorkerBatch, _send)
