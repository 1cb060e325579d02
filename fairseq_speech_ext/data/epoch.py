"""The epoch, where a loader's workers see it change."""

from __future__ import annotations

import ctypes
import mmap
import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import BufferWrapper
from typing import Any


class _Cells(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("epoch", "reads", "was_noticed")]


class SharedEpoch:
    """A number in memory that is shared with the processes started from here, by fork or spawn.

    It flows one way: a process that sets it, other than the one that made it, gets its own.
    """

    _block: BufferWrapper | None
    _copies: list[_Cells]
    _owner: int

    def __init__(self, epoch: int) -> None:
        self._allocate()
        self.set(epoch)

    def get(self) -> int:
        return self._copies[-1].epoch

    def set(self, epoch: int) -> None:
        if self._owner != os.getpid():
            self._allocate()
        for cells in self._copies:
            cells.epoch, cells.reads = epoch, 0

    def is_overread(self, reads: int, limit: float) -> bool:
        """Count reads since `set`, in all processes. True only the first time that they pass it."""
        cells = self._copies[-1]
        cells.reads += reads  # a race may lose a few
        if cells.reads <= limit or cells.was_noticed:
            return False
        cells.was_noticed = True
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        if not get_spawning_popen():
            return SharedEpoch, (self.get(),)
        # Only a spawned process needs memory with a file behind it, which takes room in /dev/shm.
        if self._block is None:
            epoch, self._block = self.get(), BufferWrapper(ctypes.sizeof(_Cells))
            self._copies.append(cells := _Cells.from_buffer(self._block.create_memoryview()))
            cells.epoch, cells.reads, cells.was_noticed = epoch, 0, False
        return SharedEpoch, (0,), (self._block, self._owner)

    def __setstate__(self, state: tuple[BufferWrapper, int]) -> None:
        self._block, self._owner = state
        self._copies = [_Cells.from_buffer(state[0].create_memoryview())]

    def _allocate(self) -> None:
        self._copies = [_Cells.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Cells)))]
        self._block, self._owner = None, os.getpid()
