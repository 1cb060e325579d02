"""Reading a pack's arrays so that only tested bytes get out, without testing them in each epoch.

An array that has passed its checksum is marked with the stamp of its file. It is then read as any
stored array is, and the read counts only if the file still has that stamp afterwards.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...kernels import kernels
from ...problems import ChangedFileError, PathLike
from ..arrays.fields import Field
from ..arrays.stored import StoredArray, StoredFile


class ShardFile(StoredFile):
    """A shard's file, with `marks` that all processes which are forked from this one share."""

    def __init__(self, path: PathLike, size: int, mark_count: int) -> None:
        super().__init__(path, size)
        self.marks = memoryview(mmap.mmap(-1, 8 * max(mark_count, 1))).cast("q")

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFile, (self.path, self.size, len(self.marks))

    def status(self) -> os.stat_result:
        try:
            opened = self._opened or self._open()
            return os.fstat(opened.descriptor)
        except OSError as error:
            raise self._failure(error) from error

    def read_pages(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """Fill the rows of uint8 `out` with these pages. The disk is asked for all at once."""
        try:
            opened = self._opened or self._open()
            kernels.read_rows(out, opened.descriptor, 0, numbers, numbers.argsort(), 1)
        except (OSError, EOFError) as error:
            raise self._failure(error) from error

    def damaged(self, problem: str) -> ChangedFileError:
        """Return an error that is never skipped: the items are good, and only the pack is not."""
        self._opened = None  # another try finds what is there by then
        fix = "Restore this file. Or delete it, and run `fairseq-speech pack` again."
        return ChangedFileError(problem, path=self.path, fix=fix)


def stamp_number(status: os.stat_result) -> int:
    """Return a positive int64 that changes with the file, even if a tool restores its dates."""
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)) % 2**62 + 1


class Guard(Protocol):
    """What a shard does for its arrays. `slot` is the position of an array's mark."""

    file: ShardFile

    def verify(self, array: StoredArray, slot: int, share: float) -> int:
        """Test and mark an array if that pays for reading this share. Return the mark, or 0."""

    def checked(self, array: StoredArray, slot: int) -> StoredArray:
        """Return the array in a form that is safe to read without a mark."""


class GuardedArray(Field):
    __slots__ = "_array", "_guard", "_slot", "dtype", "shape"

    def __init__(self, array: StoredArray, guard: Guard, slot: int) -> None:
        self._array, self._guard, self._slot = array, guard, slot
        self.shape, self.dtype = array.shape, array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._call(StoredArray.__array__, 1, 1, dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        return self._call(StoredArray.read, len(window), self.shape[axis], window, axis)

    def write(self, out: np.ndarray, window: range, axis: int = 0) -> None:
        self._call(StoredArray.write, len(window), self.shape[axis], out, window, axis)

    def feed(self, kernel: Callable[..., None], out: np.ndarray, window: range, *more: Any) -> None:
        self._call(StoredArray.feed, len(window), self.shape[0], kernel, out, window, *more)

    def gather(self, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        self._call(StoredArray.gather, len(rows), self.shape[0], out, rows, divisor)

    def _call(self, method: Callable[..., Any], used: int, length: int, *arguments: Any) -> Any:
        array, guard, slot = self._array, self._guard, self._slot
        if (mark := guard.file.marks[slot]) <= 0:
            mark = guard.verify(array, slot, used / max(length, 1))
        if mark:
            result = method(array, *arguments)
            if stamp_number(guard.file.status()) == mark:
                return result
            guard.file.marks[slot] = 0
        return method(guard.checked(array, slot), *arguments)
