"""Rows of a split's features, by random access."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...api import file_stamp, scan_headers
from ...formats.arrays.fields import Field
from ...formats.arrays.stored import StoredFile, open_exact, read_rows
from ...formats.arrays.tensors import BFLOAT16, array_layout, read_array, storage_dtype
from ...formats.arrays.tfrecord import Span, read_payload
from ...kernels import kernels
from ...problems import DataError, PathLike, Problems
from .index import Files, check_layout

_SCATTERED = -1  # the offset of an array that its file does not keep row by row


class Frames(Field):
    """One utterance of a `FeatureStore`, as float32 [T, D]."""

    dtype = np.dtype(np.float32)

    def __init__(self, store: FeatureStore, position: int) -> None:
        self._store, self._position = store, position
        self.shape = store.lengths.item(position), store.width

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        return self._store.read_all(self._position)[window.start : window.stop]

    def gather(self, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        self._store.gather(self._position, out, rows, divisor)


class FeatureStore:
    """Utterances of one width, by position. The index is NumPy columns; only shards stay open."""

    def __init__(self, files: Files, problems: Problems) -> None:
        def describe(position: int) -> Iterator[tuple[Any, ...]]:
            for name, (shape, dtype, offset), record, payload in files.utterances(position):
                at = _SCATTERED if offset is None else offset
                yield os.fsencode(name), *shape, dtype.encode(), at, record, *payload

        names = None if files.are_shards else np.array(list(map(os.fsencode, files.names())))
        paths = list(map(files.path, range(len(files.relative))))
        self._stamps = np.fromiter((file_stamp(path, strict=False) for path in paths), np.uint64)
        self._folder, self._paths = files.folder, np.array(list(map(os.fsencode, files.relative)))
        corpus = f"features {files.folder} {files.relative[0] if files.are_shards else ''}"
        self._files, columns = scan_headers(corpus, map(file_stamp, paths), describe, problems)
        if not columns:
            raise DataError("none of its utterances can be read", path=files.folder)
        self.names, self.lengths, self.widths, self._dtypes, self._offsets = columns[:5]
        self._records, self._payloads = columns[5], np.column_stack(columns[6:])
        self._is_verified = np.zeros(len(self._records), bool)
        self._shards: dict[str, StoredFile] = {}
        if names is not None:
            self.names = names[self._files]
        self.width = usual_width(self.widths)
        for odd in np.flatnonzero(self.widths != self.width).tolist():
            problem = f"is {self.widths[odd]} wide, and most of the split is {self.width} wide"
            problems.report(self.error(odd, problem, "Extract all features with one encoder."))

    def path(self, position: int) -> str:
        return os.path.join(self._folder, os.fsdecode(self._paths[self._files[position]]))

    def error(self, position: int, problem: str, fix: str) -> DataError:
        if record := self._records[position]:
            problem = f"record {record} {problem}"
        name = os.fsdecode(self.names[position])
        return DataError(problem, path=self.path(position), item=name, fix=fix)

    def gather(self, position: int, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        """Do `out[:] = frames[rows] / divisor`. A shard's record is read whole once, to test it."""
        offset = self._offsets.item(position)
        if self._records.item(position):
            if not self._is_verified[position]:
                self._read_payload(position)
            is_done = self._shard(position).read_rows(out, offset, out.dtype, rows, divisor)
        else:
            is_done = self._read_own_file(position, out, rows, divisor)
        if is_done:
            return
        self._require_finite(position, rows, out)
        out /= np.float32(divisor)

    def read_all(self, position: int) -> np.ndarray:
        """Return all frames of an utterance, as float32 [T, D]."""
        rows = np.arange(self.lengths[position])
        out = np.empty((len(rows), self.width), np.float32)
        if not len(rows):
            return out
        if not self._records[position]:
            self.gather(position, out, rows, 1)
            return out
        content = self._read_payload(position)
        start = self._offsets[position] - self._payloads[position, 0]
        out[:] = np.frombuffer(content, "<f4", out.size, start).reshape(out.shape)
        self._require_finite(position, rows, out)
        return out

    def _read_payload(self, position: int) -> bytes:
        """Read a whole record of a shard, and test its checksum."""
        record, payload = self._records.item(position), Span(*self._payloads[position].tolist())
        with self._open(position) as file, open(file, "rb", closefd=False) as stream:
            content = read_payload(stream, self.path(position), record, payload)
        self._is_verified[position] = True
        return content

    def _read_own_file(
        self, position: int, out: np.ndarray, rows: np.ndarray, divisor: float
    ) -> bool:
        """Read the rows, and return whether they are divided already, and finite."""
        offset, dtype = self._offsets.item(position), self._dtypes.item(position).decode()
        with self._open(position) as file:
            if offset == _SCATTERED:
                out[:] = read_array(self.path(position)).reshape(-1, self.width)[rows]
            elif dtype == BFLOAT16:  # the upper half of a float32
                halves = np.empty(out.shape, "<u2")
                kernels.read_rows(halves.view(np.uint8), file, offset, rows, rows.argsort(), 1)
                np.left_shift(halves, 16, out=out.view(np.uint32), dtype=np.uint32)
            else:
                return read_rows(out, file, offset, storage_dtype(dtype), rows, divisor)
        return False

    def _shard(self, position: int) -> StoredFile:
        """Return an utterance's shard, which stays mapped because it serves many."""
        path = self.path(position)
        if path not in self._shards or self._has_changed(position, path):
            with self._open(position) as file:  # raises if it has changed
                self._shards[path] = StoredFile(path, os.fstat(file).st_size)
        return self._shards[path]

    def _has_changed(self, position: int, path: str) -> bool:
        return file_stamp(path, strict=False) != self._stamps.item(self._files[position])

    @contextmanager
    def _open(self, position: int) -> Iterator[int]:
        path = self.path(position)
        try:
            file = open_exact(path)
            try:
                if self._has_changed(position, path):
                    raise EOFError  # the offsets would be stale
                yield file
            finally:
                os.close(file)
        except EOFError as error:
            fix = "Restart the run, and leave the features alone while it lasts."
            raise self.error(position, "has changed since it was indexed", fix) from error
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


def usual_width(widths: np.ndarray) -> int:
    """Return the commonest width; of several, the one that comes first."""
    values, firsts, counts = np.unique(widths, return_index=True, return_counts=True)
    return int(values[np.lexsort((firsts, -counts))[0]])


def read_features(path: PathLike) -> np.ndarray:
    """Return one file's frames, as float32 [T, D]."""
    shape = check_layout(array_layout(path), path).shape
    frames = read_array(path).reshape(shape).astype(np.float32)
    if not np.isfinite(frames).all():
        raise DataError("has NaN or infinite values", path=path, fix="Extract them again.")
    return frames
