"""A shard of a pack: one `.npy` file of bytes that holds records of named arrays.

    record 0 | record 1 | ... | int64 [records + 1]: where each starts, and where the last ends

A record opens with one entry for each field of the pack: a NumPy type code (3 bytes, zeros for an
absent field), a byte of flags, and three int32 sizes (-1 for an unused axis). The arrays follow in
that order. Every part starts at a multiple of 64 bytes, and positions count from the start of the
file. The flags are 1 for an array that starts at a multiple of 4096 instead, and 2 for one in
Fortran's order. Before format 3 they are 0.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from ...problems import DataError, PathLike
from ..atomic import atomic_file
from .stored import StoredArray, StoredFile

Record = dict[str, np.ndarray]

_ENTRY = struct.Struct("<3sB3i")
_ON_A_PAGE, _BY_COLUMN = 1, 2
_ALIGNMENT, _PAGE = 64, 4096
_LARGE_BYTES = 16 * _PAGE  # Then the padding costs little, and a row of 4 kB is one page, not two.
_NPY_HEADER_BYTES = 128
_TYPES = {code.encode(): np.dtype(code) for code in ("|u1", "<i2", "<i8", "<f2", "<f4")}
_FIX = "Delete this file, and run `fairseq-speech pack` again."


def write_shard(
    path: PathLike,
    fields: Sequence[str],
    records: Iterable[Mapping[str, np.ndarray]],
    *,
    by_column: Container[str] = (),
    with_flags: bool = True,
) -> None:
    def flags_of(field: str, array: np.ndarray | None) -> int:
        if array is None or not with_flags:
            return 0
        return _ON_A_PAGE * (array.nbytes >= _LARGE_BYTES) | _BY_COLUMN * (field in by_column)

    with atomic_file(path) as partial, open(partial, "wb") as stream:
        offsets = [stream.seek(_NPY_HEADER_BYTES)]
        for record in records:
            arrays = [record.get(field) for field in fields]
            all_flags = list(map(flags_of, fields, arrays))
            stream.write(b"".join(map(_describe, arrays, all_flags)))
            for array, flags in zip(arrays, all_flags):
                if array is not None:
                    _pad(stream, _PAGE if flags & _ON_A_PAGE else _ALIGNMENT)
                    stream.write(array.tobytes("F" if flags & _BY_COLUMN else "C"))
            _pad(stream, _ALIGNMENT)
            offsets.append(stream.tell())
        stream.write(np.array(offsets, "<i8").tobytes())
        header = _npy_header(stream.tell())
        stream.seek(0)
        stream.write(header)


class Shard:
    """A file that has proved to be whole, and to list `records` records."""

    def __init__(self, path: PathLike, records: int, fields: Sequence[str]) -> None:
        try:
            size = os.stat(path).st_size
        except OSError as error:
            raise DataError(f"cannot be read ({error.strerror})", path=path) from error
        self.file, self._fields = StoredFile(path, size), fields
        self._entries = f"{_ENTRY.size}s" * len(fields)
        end = size - 8 * (records + 1)
        header = self.file.read_head(0, _NPY_HEADER_BYTES) if end >= _NPY_HEADER_BYTES else None
        if header != _npy_header(size):
            problem = f"is cut short or damaged: its header does not fit its {size} bytes"
            raise DataError(problem, path=path, fix=_FIX)
        self._offsets = offsets = np.empty(records + 1, "<i8")
        self.file.read_into(offsets, end)
        rising = (offsets[1:] > offsets[:-1]).all()
        if not (rising and offsets[0] == _NPY_HEADER_BYTES and offsets[-1] == end):
            raise DataError(f"is damaged: it does not list {records} records", path=path, fix=_FIX)

    def record(self, position: int, without: Container[str] = ()) -> dict[str, StoredArray]:
        """Only its entries are read."""
        file, record = self.file, {}
        start, stop = self._offsets.item(position), self._offsets.item(position + 1)
        at = start + len(self._fields) * _ENTRY.size
        try:
            entries = struct.unpack(self._entries, file.read_head(start, min(at, stop) - start))
            for field, layout in zip(self._fields, map(_layout, entries)):
                if layout:
                    shape, dtype, by_column, alignment, size = layout
                    at += -at % alignment
                    if field not in without:
                        record[field] = StoredArray(file, at, shape, dtype, by_column)
                    at += size
            is_sound = stop == at + -at % _ALIGNMENT
        except (KeyError, struct.error):
            is_sound = False
        if not is_sound:
            problem = f"is cut short or damaged in the record at byte {start}"
            raise DataError(problem, path=file.path, fix=_FIX)
        return record


@lru_cache(4096)  # a corpus has far fewer lengths than items
def _layout(entry: bytes) -> tuple[tuple[int, ...], np.dtype, bool, int, int] | None:
    """An array's shape, type, order, alignment and bytes."""
    code, flags, *sizes = _ENTRY.unpack(entry)
    if not any(code):
        return None
    shape, dtype = tuple(size for size in sizes if size >= 0), _TYPES[code]
    alignment = _PAGE if flags & _ON_A_PAGE else _ALIGNMENT
    return shape, dtype, bool(flags & _BY_COLUMN), alignment, math.prod(shape) * dtype.itemsize


def read_whole(record: Mapping[str, StoredArray]) -> Record:
    return {field: np.asarray(values) for field, values in record.items()}


def narrowest(values: np.ndarray, dtype: type) -> np.ndarray:
    """`values` in the smaller type if that loses nothing."""
    with np.errstate(all="ignore"):
        narrow: np.ndarray = values.astype(dtype)
    return narrow if np.array_equal(narrow, values) else values


def _describe(array: np.ndarray | None, flags: int) -> bytes:
    if array is None:
        return bytes(_ENTRY.size)
    if array.dtype not in _TYPES.values() or array.ndim > 3:
        raise TypeError(
            f"a pack holds {', '.join(map(str, _TYPES.values()))} on up to three axes, "
            f"not {array.dtype} {list(array.shape)}"
        )
    return _ENTRY.pack(array.dtype.str.encode(), flags, *(*array.shape, -1, -1, -1)[:3])


def _pad(stream: BinaryIO, alignment: int) -> None:
    stream.write(bytes(-stream.tell() % alignment))


def _npy_header(file_bytes: int) -> bytes:
    """Written by hand for its fixed size: the records are streamed before their total is known."""
    count, room = file_bytes - _NPY_HEADER_BYTES, _NPY_HEADER_BYTES - 10
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},), }}".ljust(room - 1)
    return b"\x93NUMPY\1\0" + struct.pack("<H", room) + f"{text}\n".encode()
