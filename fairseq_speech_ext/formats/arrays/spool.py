"""Signals of any length that wait in a temporary file, and not in memory."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Union

import numpy as np

from ...problems import DataError

_BLOCK_VALUES = 1 << 19


class Spool:
    """Blocks of float32, joined along their last axis, which is time.

    It is sliced like an array, but only in time: `mel[:, 10:20]`. Its file goes when it does.
    """

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        with _explaining():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.shape: tuple[int, ...] = (0,)
        for block in blocks:
            content = memoryview(np.moveaxis(block, -1, 0).astype(np.float32, copy=False).tobytes())
            with _explaining():
                while content:
                    content = content[self._file.write(content) :]
            self.shape = (*block.shape[:-1], self.shape[-1] + block.shape[-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        part: slice = index[-1] if isinstance(index, tuple) else index
        window = range(self.shape[-1])[part]
        values: Any = np.empty((len(window), *self.shape[:-1]), np.float32)
        offset = window.start * math.prod(self.shape[:-1]) * values.itemsize
        with _explaining():
            if os.preadv(self._file.fileno(), [values], offset) < values.nbytes:
                raise OSError(0, "one was cut short")
        return np.ascontiguousarray(np.moveaxis(values, 0, -1))

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield all values, front to back."""
        step = max(1, _BLOCK_VALUES // math.prod(self.shape[:-1]))
        for start in range(0, self.shape[-1], step):
            yield self[..., start : start + step]


Signal = Union[np.ndarray, Spool]


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"needs temporary files in {tempfile.gettempdir()} ({error.strerror})",
            fix="Set TMPDIR to a folder with 100 MB of room for each minute of a recording.",
        ) from error
