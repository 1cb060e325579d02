"""The epoch, where a loader's workers see it change."""

from __future__ import annotations

import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

_EPOCH, _READS, _WAS_NOTICED = range(3)


class SharedEpoch:
    """A number in memory that is shared with the processes started from here, by fork or spawn.

    It flows one way: a process that sets it, other than the one that made it, gets its own.
    """

    def __init__(self, epoch: int) -> None:
        self._cells: Any = RawArray("q", [epoch, 0, 0])
        self._owner = os.getpid()

    def get(self) -> int:
        return self._cells[_EPOCH]

    def set(self, epoch: int) -> None:
        if self._owner != os.getpid():
            self._cells, self._owner = RawArray("q", self._cells[:]), os.getpid()
        self._cells[_EPOCH], self._cells[_READS] = epoch, 0

    def is_overread(self, reads: int, limit: float) -> bool:
        """Count reads since `set`, in all processes. True only the first time that they pass it."""
        self._cells[_READS] += reads  # a race may lose a few
        if self._cells[_READS] <= limit or self._cells[_WAS_NOTICED]:
            return False
        self._cells[_WAS_NOTICED] = True
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can be passed on only to a process that is being started.
        shared = vars(self) if get_spawning_popen() else None
        return SharedEpoch, (self.get(),), shared
