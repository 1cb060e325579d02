"""The one way to read a window of an array, be it in memory, in a file or not yet computed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

# torch warns once that it cannot mark a tensor as read-only. We only read these.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)

Record = dict[str, np.ndarray]
"""What one row of a split holds before any random choice: whole arrays, by name."""


class Field:
    """An array of a record. A subclass writes `read`, and the other methods where it is faster.

    A window is a range of the first axis or, with `axis=-1`, of the last.
    """

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(range(len(self))), dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        """Return the window's values, which may be a read-only view."""
        raise NotImplementedError

    def write(self, out: np.ndarray, window: range, axis: int = 0) -> None:
        """Copy the window into `out`, whose type may be wider."""
        widen_into(out, self.read(window, axis))

    def feed(self, kernel: Callable[..., None], out: np.ndarray, window: range, *more: Any) -> None:
        """Call `kernel(out, self.read(window), *more)`."""
        kernel(out, self.read(window), *more)

    def gather(self, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        """Fill float32 `out` with `self[rows] / divisor`."""
        np.divide(np.asarray(self)[rows], np.float32(divisor), out=out, dtype=np.float32)

    def keep(self, window: range) -> Field:
        """Return a field that outlives its record, and of which mainly this window will be read."""
        return self


class MemoryField(Field):
    def __init__(self, values: np.ndarray) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._values, dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        part = slice(window.start, window.stop)
        return self._values[(..., part) if axis else part]


class LazyArray(Field):
    """An array of which only the wanted frames are computed, straight into their place.

    `fill(out, window)` computes them. Windows lie on the time axis, `axis`, which is 0 or -1.
    """

    def __init__(
        self,
        shape: Sequence[int],
        fill: Callable[[np.ndarray, range], object],
        *,
        dtype: Any = np.float32,
        axis: int = 0,
    ) -> None:
        self.shape, self._fill, self.dtype, self.axis = tuple(shape), fill, np.dtype(dtype), axis

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(range(self.shape[self.axis]), self.axis), dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        shape = list(self.shape)
        shape[self.axis] = len(window)
        out = np.empty(shape, self.dtype)
        self._fill(out, window)
        return out

    def write(self, out: np.ndarray, window: range, axis: int = 0) -> None:
        self._fill(out, window)

    def tensor(self) -> torch.Tensor:
        """Compute the whole array, for someone who looks into an item."""
        return torch.from_numpy(np.asarray(self))


class FileField(Field):
    """An array in a file that is open only as long as its record is.

    `decode(window)` returns a window of the time axis, `axis`, in `dtype` or in a narrower type.
    """

    read_again: Callable[[], np.ndarray]
    """Opens the file once more, and returns the whole array. The record's source sets it."""

    def __init__(
        self,
        shape: Sequence[int],
        decode: Callable[[range], np.ndarray],
        *,
        dtype: Any = np.float32,
        axis: int = 0,
    ) -> None:
        self.shape, self.dtype, self.axis = tuple(shape), np.dtype(dtype), axis
        self._decode = decode

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(range(self.shape[self.axis]), self.axis), dtype)

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        return np.ascontiguousarray(self._decode(window), self.dtype)

    def keep(self, window: range) -> Field:
        held, read_again, axis = self._decode(window), self.read_again, self.axis

        def decode(wanted: range) -> np.ndarray:
            return held if wanted == window else MemoryField(read_again()).read(wanted, axis)

        return FileField(self.shape, decode, dtype=held.dtype, axis=axis)


def as_field(values: Any) -> Field:
    """Wrap an array, a tensor or a list. A field is returned as it is."""
    return values if isinstance(values, Field) else MemoryField(np.asarray(values))


def widen_into(out: np.ndarray, values: np.ndarray) -> None:
    """Do `out[:] = values`. torch widens float16 with vector instructions; NumPy does not."""
    if values.dtype == np.float16:
        torch.from_numpy(out).copy_(torch.from_numpy(values))
    else:
        out[:] = values
