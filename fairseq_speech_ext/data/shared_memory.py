"""How a batch travels from a worker to the main process.

torch copies every tensor into a new file in /dev/shm: a handshake to pass it on, and pages that the
kernel must clear. That costs more than making a batch from a pack, and a full /dev/shm loses the
batch without a word. Here small tensors go through the pipe. A large one is written into a slab,
which both processes map once, and which the worker fills again when the tensor has been freed.
"""

from __future__ import annotations

import ctypes
import io
import math
import multiprocessing
import os
import pickle
import tempfile
import threading
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

_SMALL_BYTES = 1 << 13  # a pipe holds eight of them
_HEADER = 64  # its first byte is the slab's state
_FREE, _IN_USE, _GIVEN_UP = range(3)
_MOST_OF_A_SIZE = 128  # for a reader who keeps more batches, further slabs serve only once

# The allocator gives larger blocks back to the kernel, which must zero them again for each batch.
_REUSED_BYTES = 1 << 23
_spare: dict[int, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=3))

_Loan = tuple[memoryview, Any]  # a slab, and the finalizer that gives it back

# conda's builds of Python lack `os.memfd_create`.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)


class WorkerBatch(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""


class _Call(NamedTuple):
    """A call that arrives as the function's result."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def empty_array(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Return uninitialised memory. In a worker, a large array then travels without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size > _SMALL_BYTES and get_worker_info():
        return _slabs.lend(size).view(dtype).reshape(shape)
    if size < _REUSED_BYTES:
        return np.empty(shape, dtype)
    spare = _spare[(power := (size - 1).bit_length())]
    try:
        memory = spare.pop()
    except IndexError:
        memory = np.empty(1 << power, np.uint8)  # only the pages that are written take memory
    # It lives as long as any tensor that shares its storage, since its own base is no array.
    lent = np.frombuffer(memory.data, dtype, math.prod(shape))
    weakref.finalize(lent, spare.append, memory)
    return lent.reshape(shape)


def for_sending(batch: Any) -> Any:
    """Return what a worker puts into its queue, so that `batch` comes out."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(batch)
    for slab in pickler.slabs:
        slab.memory[0] = _IN_USE
        slab.close_file()
    return _Call(pickle.loads, (stream.getvalue(),))


class _Slab:
    def __init__(self, size: int, is_kept: bool) -> None:
        self.file, self.is_kept = _anonymous_file(), is_kept
        self.close_file = weakref.finalize(self, os.close, self.file)
        os.ftruncate(self.file, _HEADER + size)
        self.memory = _map(self.file)
        self.address = np.frombuffer(self.memory, np.uint8).ctypes.data + _HEADER
        self.user: Any = lambda: None

    @property
    def is_idle(self) -> bool:
        """Whether no array of the worker lies in it."""
        return self.user() is None


class _Slabs:
    """One worker's slabs. Their sizes are powers of two; only written pages take memory."""

    def __init__(self) -> None:
        self.owner = os.getpid(), uuid.uuid4().int  # a process id alone may come again
        self.by_address: dict[int, _Slab] = {}
        self._by_size: dict[int, list[_Slab]] = {}
        self._lock = threading.Lock()  # a queue pickles in a thread of its own

    def lend(self, size: int) -> np.ndarray:
        whole = 1 << (size - 1).bit_length()
        with self._lock:
            kept = self._by_size.setdefault(whole, [])
            for lost in [each for each in kept if each.memory[0] == _GIVEN_UP and each.is_idle]:
                kept.remove(lost)
                del self.by_address[lost.address]
            slab = next((each for each in kept if not each.memory[0] and each.is_idle), None)
            slab = slab or _Slab(whole, is_kept=len(kept) < _MOST_OF_A_SIZE)
            lent = np.frombuffer(slab.memory, np.uint8, size, _HEADER)
            slab.user = weakref.ref(lent)  # it lives as long as any array or tensor made from it
            if (address := slab.address) not in self.by_address:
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
    """Open a file in memory (on Linux), but not in /dev/shm, to which Docker gives 64 MB."""
    if _memfd_create and (file := _memfd_create(b"batch", 1)) >= 0:  # 1: closed on exec
        return file
    with tempfile.TemporaryFile() as temporary:
        return os.dup(temporary.fileno())


def _map(file: int) -> memoryview:
    """Map a file and, unlike `mmap`, keep no descriptor open."""
    size = os.fstat(file).st_size
    return torch.from_file(f"/dev/fd/{file}", True, size, dtype=torch.uint8).numpy().data


def _tensor(content: Any, dtype: torch.dtype, view: Any, kind: type[Tensor]) -> Tensor:
    tensor = torch.frombuffer(content, dtype=dtype).as_strided(*view)
    return tensor if kind is Tensor else tensor.as_subclass(kind)


def _borrow(owner: tuple[int, int], key: int | None, file: Any, size: int) -> np.ndarray:
    if file is None:
        memory = _mapped[owner][key][0]
    else:
        with open(file.detach(), "rb") as opened:
            memory = _map(opened.fileno())
    borrowed = np.frombuffer(memory, np.uint8, size, _HEADER)
    if key is not None:
        loan = weakref.finalize(borrowed, _give_back, memory, os.getpid())
        _mapped_of(owner)[key] = memory, loan
    return borrowed


def _mapped_of(owner: tuple[int, int]) -> dict[Any, _Loan]:
    """A worker's slabs stay mapped until its loader lets go of it."""
    if owner not in _mapped:
        _mapped[owner] = {}
        for worker in multiprocessing.active_children():
            if worker.pid == owner[0]:
                weakref.finalize(worker, _mapped.pop, owner, None)
    return _mapped[owner]


def _give_back(memory: memoryview, borrower: int) -> None:
    if os.getpid() == borrower:  # and not a process that was forked with a copy of the batch
        memory[0] = _FREE


def _give_up_loans() -> None:
    """A forked child shares the batches that exist, so their slabs must never be filled again."""
    for slabs in list(_mapped.values()):
        for key, (memory, loan) in list(slabs.items()):
            if loan.detach():
                del slabs[key]
                memory[0] = _GIVEN_UP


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
_mapped: dict[tuple[int, int], dict[Any, _Loan]] = {}
os.register_at_fork(before=_give_up_loans, after_in_child=_start_anew)
ForkingPickler.register(WorkerBatch, _reduce)
