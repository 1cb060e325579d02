"""Arrays that stay in their file until a part of them is wanted.

A read fetches no more from the disk than was asked for, and gives an error when someone cuts the
file short. A mapping saves a copy, but does neither. So it serves only for what is in the system's
cache already, and only the C kernels touch it: they outlive a SIGBUS, and the values are then read.
"""

from __future__ import annotations

import errno
import math
import mmap
import os
import resource
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ...kernels import compiled, kernels
from ...problems import ChangedFileError, DataError, PathLike
from .fields import Field, MemoryField, widen_into

# Opening may be slow, so a process keeps some files open. A mapping takes a descriptor too, so
# they use at most an eighth of what it may have.
_MOST_OPEN, _SHARE_OPEN = 128, 16
_PIECE_BYTES = 1 << 18  # so much that was read stays in the processor's cache
_kept_open: deque[weakref.ref[StoredFile]] = deque()


class StoredFile:
    """A file that keeps its `size`."""

    _opened: _Opened | None = None

    def __init__(self, path: PathLike, size: int) -> None:
        self.path, self.size = os.fspath(path), size

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredFile, (self.path, self.size)

    def read_head(self, offset: int, count: int) -> bytes:
        """Read the first bytes that an item needs, and check that the file keeps its size."""
        try:
            opened = self._opened or self._open()
            content = os.pread(opened.descriptor, count, offset)
            if len(content) < count or os.lseek(opened.descriptor, 0, os.SEEK_END) != self.size:
                raise EOFError
        except (OSError, EOFError) as error:
            raise self._failure(error) from error
        return content

    def read_into(self, out: np.ndarray, offset: int) -> None:
        """Fill `out`, which must be contiguous, with the file's bytes from `offset` on."""
        place: Any = out
        try:
            opened = self._opened or self._open()
            while (count := os.preadv(opened.descriptor, [place], offset)) < place.nbytes:
                if not count:
                    raise EOFError
                place, offset = place.reshape(-1).view(np.uint8)[count:], offset + count
        except (OSError, EOFError) as error:
            raise self._failure(error) from error

    def read_rows(
        self, out: np.ndarray, offset: int, dtype: np.dtype, rows: np.ndarray, divisor: float
    ) -> bool:
        try:
            opened = self._opened or self._open()
            return read_rows(out, opened.descriptor, offset, dtype, rows, divisor, opened.mapping)
        except (OSError, EOFError) as error:
            raise self._failure(error) from error

    def mapped(self, offset: int, size: int) -> mmap.mmap | None:
        """The whole file, if these bytes are in memory."""
        with suppress(OSError):  # a read will report it
            opened = self._opened or self._open()
            mapping, end = opened.mapping, offset + size
            if mapping and end <= len(mapping):
                return mapping if compiled.seems_cached(opened.descriptor, offset, size) else None
        return None

    def _open(self) -> _Opened:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OPEN
        close_kept_files(min(allowed if allowed > 0 else _MOST_OPEN, _MOST_OPEN) - 1)
        self._opened = opened = _Opened(self.path)
        _kept_open.append(weakref.ref(self))
        return opened

    def _failure(self, error: OSError | EOFError) -> Exception:
        self._opened = None  # another try finds what is there by then
        if isinstance(error, EOFError):
            return ChangedFileError(
                f"is cut short or overwritten: it had {self.size} bytes when it was opened",
                path=self.path,
                fix="Restart the run. To replace a file in use, copy beside it and then rename.",
            )
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return ChangedFileError(
                "was deleted while in use", path=self.path, fix="Put it back, and restart the run."
            )
        if error.errno == errno.EMFILE:  # no fault of the item's, so it must not be skipped
            return OSError(error.errno, error.strerror, self.path)
        return DataError(f"cannot be read ({error.strerror})", path=self.path)


class StoredArray(Field):
    """An array that lies uncompressed in a file, and is read by windows.

    `by_column` is Fortran's order, in which a window of the last axis is one piece.
    """

    __slots__ = "by_column", "dtype", "file", "offset", "shape"

    def __init__(
        self,
        file: StoredFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        by_column: bool,
    ) -> None:
        self.file, self.offset, self.by_column = file, offset, by_column
        self.shape, self.dtype = shape, dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        out = np.empty(self.shape, self.dtype, "F" if self.by_column else "C")
        self.file.read_into(out.T if self.by_column else out, self.offset)
        return np.asarray(out, dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        """A window of the first axis, or with -1 of the last."""
        if self.by_column != bool(axis):
            return MemoryField(np.asarray(self)).read(window, axis)
        shape = self.shape[::-1] if axis else self.shape
        out = np.empty((len(window), *shape[1:]), self.dtype)
        self.file.read_into(out, self._start(window, shape))
        return out.T if axis else out

    def write(self, out: np.ndarray, window: range, axis: int = 0) -> None:
        """Write `read(window, axis)` into `out`, if possible with no copy in between."""
        is_alike = out.dtype == self.dtype and out.shape == (len(window), *self.shape[1:])
        if is_alike and not (axis or self.by_column) and out.flags.c_contiguous:
            self.file.read_into(out, self._start(window, self.shape))
        else:
            widen_into(out, self.read(window, axis))

    def feed(self, kernel: Callable[..., None], out: np.ndarray, window: range, *more: Any) -> None:
        """Call `kernel(out, read(window), *more)`. The kernel's C code must be `GUARDED`."""
        shape, start = (len(window), *self.shape[1:]), self._start(window, self.shape)
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        if not self.by_column and (mapping := self.file.mapped(start, len(window) * row_bytes)):
            with suppress(EOFError):
                return kernel(out, np.ndarray(shape, self.dtype, mapping, start), *more)
        count = _PIECE_BYTES // max(row_bytes, 1) or 1
        for first in range(0, len(window), count):
            kernel(out[first : first + count], self.read(window[first : first + count]), *more)

    def gather(self, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        """Write `self[rows] / divisor` into `out`. The table must be stored row by row."""
        if self.by_column or out.shape[1:] != self.shape[1:] or rows.max() >= len(self):
            raise self._misfit()
        self.file.read_rows(out, self.offset, self.dtype, rows, divisor)

    def _start(self, window: range, shape: tuple[int, ...]) -> int:
        if window.start < 0 or window.stop > shape[0]:
            raise self._misfit()
        return self.offset + window.start * math.prod(shape[1:]) * self.dtype.itemsize

    def _misfit(self) -> DataError:
        problem = f"is damaged: the array at byte {self.offset} has the shape {list(self.shape)}"
        return DataError(problem, path=self.file.path, fix="Write it again.")


def read_rows(
    out: np.ndarray,
    file: int,
    offset: int,
    dtype: np.dtype,
    rows: np.ndarray,
    divisor: float,
    mapping: mmap.mmap | None = None,
) -> bool:
    """Fill float32 `out` [N, D] with these rows of a table of floats, divided by `divisor`.

    Returns whether all are finite. Raises EOFError if the file ends before one.
    """
    if dtype == np.float32:
        return kernels.read_rows(out, file, offset, rows, rows.argsort(), divisor, mapping)
    stored = np.empty(out.shape, dtype)
    kernels.read_rows(stored.view(np.uint8), file, offset, rows, rows.argsort(), 1, mapping)
    widen_into(out, stored)
    out /= np.float32(divisor)
    return bool(np.isfinite(out).all())


def close_kept_files(spared: int = 0) -> None:
    """All but the newest. Each opens again when it is read."""
    with suppress(IndexError):  # another thread was faster
        while len(_kept_open) > spared:
            if oldest := _kept_open.popleft()():
                oldest._opened = None


def open_exact(path: PathLike) -> int:
    """A descriptor for which the system reads nothing ahead."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not make it wait
    if hasattr(os, "posix_fadvise"):  # macOS has none
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    return descriptor


class _Opened:
    """Closes with its last user, who may be another thread than the one that evicts it."""

    descriptor = -1

    def __init__(self, path: str) -> None:
        self.descriptor = open_exact(path)

    @cached_property
    def mapping(self) -> mmap.mmap | None:
        if not compiled:
            return None
        try:
            mapping = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
            mapping.madvise(mmap.MADV_RANDOM)
        except (OSError, ValueError):  # such as a limit on address space, or an emptied file
            return None
        return mapping

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)
