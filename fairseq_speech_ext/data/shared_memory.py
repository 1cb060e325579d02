"""How a batch travels from a worker to the main process.

torch copies every tensor into a new file in /dev/shm: a handshake to pass it on, and pages that the
kernel must clear. That costs more than making a batch from a pack, and a full /dev/shm loses the
batch without a word. Here small tensors go through the pipe. A large one is written into a slab,
which both processes map once, and which the worker fills again when the tensor has been freed.
"""

from __future__ import annotations

import ctypes
import io
import multiprocessing
import os
import pickle
import tempfile
import threading
import uuid
import weakref
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

_SMALL_BYTES = 1 << 13  # a pipe holds eight of them
_HEADER = 64  # its first byte is 1 while the main process uses the slab
_MOST_OF_A_SIZE = 128  # for a reader who keeps more batches, further slabs serve only once

# conda's builds of Python lack `os.memfd_create`.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)


class WorkerBatch(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""


class _Call(NamedTuple):
    """Arrives as the function's result."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def shared_bytes(size: int) -> np.ndarray | None:
    """In a worker, uninitialised memory for a large tensor that then travels without a copy."""
    return _slabs.lend(size) if size > _SMALL_BYTES and get_worker_info() else None


def for_sending(batch: Any) -> Any:
    """What a worker puts into its queue, so that `batch` comes out."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(batch)
    for slab in pickler.slabs:
        slab.memory[0] = 1
        slab.close_file()
    return _Call(pickle.loads, (stream.getvalue(),))


class _Slab:
    def __init__(self, size: int, is_kept: bool) -> None:
        self.file, self.is_kept = _anonymous_file(), is_kept
        self.close_file = weakref.finalize(self, os.close, self.file)
        os.ftruncate(self.file, _HEADER + size)
        self.memory = _map(self.file)
        self.user: Any = lambda: None


class _Slabs:
    """One worker's. Their sizes are powers of two, of which only the written pages take memory."""

    def __init__(self) -> None:
        self.owner = os.getpid(), uuid.uuid4().int  # a process id alone may come again
        self.by_address: dict[int, _Slab] = {}
        self._by_size: dict[int, list[_Slab]] = {}
        self._lock = threading.Lock()  # a queue pickles in a thread of its own

    def lend(self, size: int) -> np.ndarray:
        whole = 1 << (size - 1).bit_length()
        with self._lock:
            kept = self._by_size.setdefault(whole, [])
            slab = next((each for each in kept if each.user() is None and not each.memory[0]), None)
            slab = slab or _Slab(whole, is_kept=len(kept) < _MOST_OF_A_SIZE)
            lent = np.frombuffer(slab.memory, np.uint8, size, _HEADER)
            slab.user = weakref.ref(lent)  # it lives as long as any array or tensor made from it
            if (address := lent.ctypes.data) not in self.by_address:
                self.by_address[address] = slab
                if slab.is_kept:
                    kept.append(slab)
                else:
                    weakref.finalize(lent, self.by_address.pop, address)
        return lent


class _Pickler(pickle.Pickler):
    """Sends a tensor's storage and not its values, so that a broadcast mask stays small."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.slabs: dict[_Slab, Any] = {}  # each with what keeps it from being lent meanwhile
        self._storages: dict[tuple[int, int], Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is WorkerBatch:
            return dict, (), None, None, iter(value.items())
        if not (isinstance(value, Tensor) and value.is_cpu and value.layout == torch.strided):
            return NotImplemented
        if value.requires_grad or value.is_quantized or value.is_complex() or not value.numel():
            return NotImplemented
        storage = value.untyped_storage()
        if (place := (storage.data_ptr(), storage.nbytes())) not in self._storages:
            self._storages[place] = self._content(*place)
        view = tuple(value.shape), value.stride(), value.storage_offset()
        return _tensor, (self._storages[place], value.dtype, view, type(value))

    def _content(self, address: int, size: int) -> Any:
        if size <= _SMALL_BYTES:
            return bytearray(ctypes.string_at(address, size))
        slab = _slabs.by_address.get(address)
        if slab is None or slab.memory[0] or slab in self.slabs:
            copy = _slabs.lend(size)
            ctypes.memmove(copy.ctypes.data, address, size)
            slab = _slabs.by_address[(address := copy.ctypes.data)]
        self.slabs[slab] = slab.user()
        file = DupFd(slab.file) if slab.close_file.alive else None
        return _Call(_borrow, (_slabs.owner, address if slab.is_kept else None, file, size))


def _anonymous_file() -> int:
    """On Linux it lies in memory, but not in /dev/shm, to which Docker gives 64 MB."""
    if _memfd_create and (file := _memfd_create(b"batch", 1)) >= 0:  # 1: closed on exec
        return file
    with tempfile.TemporaryFile() as temporary:
        return os.dup(temporary.fileno())


def _map(file: int) -> memoryview:
    """Unlike `mmap`, it keeps no descriptor open."""
    size = os.fstat(file).st_size
    return torch.from_file(f"/dev/fd/{file}", True, size, dtype=torch.uint8).numpy().data


def _tensor(content: Any, dtype: torch.dtype, view: Any, kind: type[Tensor]) -> Tensor:
    tensor = torch.frombuffer(content, dtype=dtype).as_strided(*view)
    return tensor if kind is Tensor else tensor.as_subclass(kind)


def _borrow(owner: tuple[int, int], key: int | None, file: Any, size: int) -> np.ndarray:
    if file is None:
        memory = _mapped[owner][key]
    else:
        with open(file.detach(), "rb") as opened:
            memory = _map(opened.fileno())
        if key is not None:
            _mapped_of(owner)[key] = memory
    borrowed = np.frombuffer(memory, np.uint8, size, _HEADER)
    weakref.finalize(borrowed, _give_back, memory, os.getpid())
    return borrowed


def _mapped_of(owner: tuple[int, int]) -> dict[Any, memoryview]:
    """A worker's slabs stay mapped until its loader lets go of it."""
    if owner not in _mapped:
        _mapped[owner] = {}
        for worker in multiprocessing.active_children():
            if worker.pid == owner[0]:
                weakref.finalize(worker, _mapped.pop, owner, None)
    return _mapped[owner]


def _give_back(memory: memoryview, borrower: int) -> None:
    if os.getpid() == borrower:  # and not a process that was forked with a copy of the batch
        memory[0] = 0


def _reduce(batch: WorkerBatch) -> tuple[Any, ...]:
    try:
        return for_sending(batch).__reduce__()
    except Exception as error:  # the queue would drop the batch, and its reader wait for ever
        return _fail, (f"a worker could not send its batch: {error!r}",)


def _fail(message: str) -> None:
    raise RuntimeError(message)


def _start_anew() -> None:
    global _slabs
    _slabs = _Slabs()
    _mapped.clear()


_slabs = _Slabs()
_mapped: dict[tuple[int, int], dict[Any, memoryview]] = {}
os.register_at_fork(after_in_child=_start_anew)
ForkingPickler.register(WorkerBatch, _reduce)
