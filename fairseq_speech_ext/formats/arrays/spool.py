"""Signals of any length that wait in a temporary file, and not in memory."""

from __future__ import annotations

import errno
import math
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Union

import numpy as np

from ...problems import DataError

_BLOCK_VALUES = 1 << 19
_MEMORY_BYTES = 1 << 20  # a short signal needs no file


class Spool:
    """Blocks of float32, joined along their last axis, which is time.

    It is sliced like an array, but only in time: `mel[:, 10:20]`. Its file goes when it does.
    """

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self.shape: tuple[int, ...] = (0,)
        for block in blocks:
            with _explaining():
                self._file.write(np.moveaxis(block, -1, 0).astype(np.float32, copy=False).tobytes())
                self._file.flush()
            self.shape = (*block.shape[:-1], self.shape[-1] + block.shape[-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        part: slice = index[-1] if isinstance(index, tuple) else index
        window = range(self.shape[-1])[part]
        column_bytes = 4 * math.prod(self.shape[:-1])
        with _explaining():
            self._file.seek(window.start * column_bytes)
            values = np.frombuffer(self._file.read(len(window) * column_bytes), np.float32)
        return np.moveaxis(values.reshape(len(window), *self.shape[:-1]), 0, -1).copy()

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield all values, front to back."""
        step = max(1, _BLOCK_VALUES // math.prod(self.shape[:-1]))
        for start in range(0, self.shape[-1], step):
            yield self[..., start : start + step]


Signal = Union[np.ndarray, Spool]


def _close(file: Any) -> None:
    with suppress(OSError):  # a write that failed has been reported, and would fail again
        file.close()


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EMFILE:  # no other folder would help
            raise
        raise DataError(
            f"needs temporary files in {tempfile.tempdir or 'some folder'} ({error.strerror})",
            fix="Set TMPDIR to a folder with 100 MB of room for each minute of a recording.",
        ) from error
