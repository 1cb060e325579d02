"""The epoch, where a loader's workers see it change."""

from __future__ import annotations

import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any


class SharedEpoch:
    """A number in memory that is shared with the processes started from here, by fork or spawn.

    It flows one way: a process that sets it, other than the one that made it, gets its own.
    """

    def __init__(self, epoch: int) -> None:
        self._cell: Any = RawValue("q", epoch)
        self._owner = os.getpid()

    def get(self) -> int:
        return self._cell.value

    def set(self, epoch: int) -> None:
        if self._owner != os.getpid():
            self._cell, self._owner = RawValue("q", 0), os.getpid()
        self._cell.value = epoch

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can be passed on only to a process that is being started.
        shared = vars(self) if get_spawning_popen() else None
        return SharedEpoch, (self.get(),), shared
