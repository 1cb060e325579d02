"""Rows of a split's features, by random access."""

from __future__ import annotations

import mmap
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import torch

from ..errors import DataError
from ..formats.tensors import BFLOAT16, read_array, storage_dtype
from ..formats.tfrecord import Span, read_payload
from .index import Utterance

_SCATTERED = -1  # the offset of an array that its file does not keep row by row


class FeatureStore:
    """Utterances of one width, by position. The index is NumPy columns; no file stays open."""

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        names, paths, layouts, records, payloads = zip(*utterances)
        shapes, dtypes, offsets = zip(*layouts)
        self.lengths, widths = np.array(shapes, np.int64).T
        self._names = np.array([os.fsencode(name) for name in names])
        self._paths, self._files = np.unique(list(map(os.fsencode, paths)), return_inverse=True)
        self._stamps = np.array([_stamp(path) for path in self._paths])
        self._dtypes = np.array(dtypes)
        self._offsets = np.array([_SCATTERED if at is None else at for at in offsets], np.int64)
        self._records, self._payloads = np.array(records), np.array(payloads, np.int64)
        self.width: int = Counter(widths.tolist()).most_common(1)[0][0]
        for odd in np.flatnonzero(widths != self.width).tolist():
            raise self.error(
                odd,
                f"is {widths[odd]} wide, and most of the split is {self.width} wide",
                "Extract all features with one encoder.",
            )

    def __len__(self) -> int:
        return len(self.lengths)

    def name(self, position: int) -> str:
        return os.fsdecode(self._names[position])

    def path(self, position: int) -> str:
        return os.fsdecode(self._paths[self._files[position]])

    def error(self, position: int, problem: str, fix: str) -> DataError:
        if record := self._records[position]:
            problem = f"record {record} {problem}"
        return DataError(problem, path=self.path(position), item=self.name(position), fix=fix)

    def read_rows(self, position: int, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill float32 `out` [len(rows), D]. Other rows are not read, so no checksum is tested."""
        offset, dtype = int(self._offsets[position]), str(self._dtypes[position])
        with self._open(position) as stream:
            if offset == _SCATTERED:
                out[:] = read_array(self.path(position)).reshape(-1, self.width)[rows]
            else:
                # A map costs half as much as one read for each row. It closes with its last user.
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                _gather(mapped, offset, int(self.lengths[position]), dtype, rows, out)
        self._require_finite(position, rows, out)

    def read_all(self, position: int) -> np.ndarray:
        """float32 [T, D]. A record of a shard is checked against its checksum."""
        rows = np.arange(self.lengths[position])
        out = np.empty((len(rows), self.width), np.float32)
        if not (record := int(self._records[position])):
            self.read_rows(position, rows, out)
            return out
        payload = Span(*self._payloads[position].tolist())
        with self._open(position) as stream:
            content = read_payload(stream, self.path(position), record, payload)
        _gather(content, int(self._offsets[position]) - payload.start, len(rows), "<f4", rows, out)
        self._require_finite(position, rows, out)
        return out

    @contextmanager
    def _open(self, position: int) -> Iterator[BinaryIO]:
        try:
            with open(self.path(position), "rb") as stream:
                # Offsets would be stale, and reading past the end of a map kills the process.
                if _stamp(stream.fileno()) != self._stamps[self._files[position]].tolist():
                    fix = "Restart the run, and leave the features alone while it lasts."
                    raise self.error(position, "has changed since it was indexed", fix)
                yield stream
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
            raise self.error(position, problem, "Restore the file.") from error

    def _require_finite(self, position: int, rows: np.ndarray, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            frame = rows[~np.isfinite(values).all(axis=1)].min()
            raise self.error(
                position,
                f"has NaN or infinite values in frame {frame}",
                "Extract the features again, or leave the utterance out.",
            )


def _stamp(file: bytes | int) -> list[int]:
    status = os.stat(file)
    return [status.st_size, status.st_mtime_ns]


def _gather(
    buffer: mmap.mmap | bytes,
    start: int,
    frames: int,
    dtype: str,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    # As bytes, because a record's floats are not aligned, and NumPy would copy them all first.
    stored = storage_dtype(dtype)
    row_bytes = out.shape[1] * stored.itemsize
    table = np.ndarray((frames, row_bytes), np.uint8, buffer, start)
    if stored == np.float32:
        table.take(rows, axis=0, out=out.view(np.uint8), mode="clip")  # "raise" adds a copy
        return
    values = table.take(rows, axis=0).view(stored)
    if dtype == BFLOAT16 or stored == np.float16:
        narrow = torch.bfloat16 if dtype == BFLOAT16 else torch.float16
        # torch widens with vector instructions; NumPy does not.
        torch.from_numpy(out).copy_(torch.from_numpy(values.view(np.int16)).view(narrow))
    else:
        out[:] = values
