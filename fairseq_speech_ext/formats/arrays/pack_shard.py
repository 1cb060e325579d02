"""A shard of a pack: one `.npy` file of bytes that holds records of named arrays.

    record 0 | record 1 | ... | int64 [records + 1]: where each starts, and where the last ends

A record opens with one entry for each field of the pack: a NumPy type code (4 bytes, zeros for an
absent field) and three int32 sizes (-1 for an unused axis). The arrays follow in that order.
Every part starts at a multiple of 64 bytes, and positions count from the start of the file.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from ...problems import DataError, PathLike
from ..atomic import atomic_file
from ..binary import reading
from .mapping import map_bytes

Record = dict[str, np.ndarray]

_ENTRY = struct.Struct("<4s3i")
_ALIGNMENT = 64
_NPY_HEADER_BYTES = 128
_TYPES = {
    code.encode().ljust(4, b"\0"): np.dtype(code) for code in ("|u1", "<i2", "<i8", "<f2", "<f4")
}
_FIX = "Delete this file, and run `fairseq-speech pack` again."


def write_shard(
    path: PathLike, fields: Sequence[str], records: Iterable[Mapping[str, np.ndarray]]
) -> None:
    with atomic_file(path) as partial, open(partial, "wb") as stream:
        offsets = [stream.seek(_NPY_HEADER_BYTES)]
        for record in records:
            arrays = [record.get(field) for field in fields]
            _write_aligned(stream, b"".join(map(_describe, arrays)))
            for array in arrays:
                if array is not None:
                    _write_aligned(stream, array.tobytes())
            offsets.append(stream.tell())
        stream.write(np.array(offsets, "<i8").tobytes())
        header = _npy_header(stream.tell())
        stream.seek(0)
        stream.write(header)


def read_offsets(path: PathLike, records: int) -> np.ndarray:
    """int64 [records + 1], once the file has proved to be whole."""
    with reading(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        end = size - 8 * (records + 1)
        if end < _NPY_HEADER_BYTES or stream.read(_NPY_HEADER_BYTES) != _npy_header(size):
            problem = f"is cut short or damaged: its header does not fit its {size} bytes"
            raise DataError(problem, path=path, fix=_FIX)
        stream.seek(end)
        offsets = np.frombuffer(stream.read(), "<i8")
    rising = (offsets[1:] > offsets[:-1]).all()
    if not (rising and offsets[0] == _NPY_HEADER_BYTES and offsets[-1] == end):
        raise DataError(f"is damaged: it does not list {records} records", path=path, fix=_FIX)
    return offsets


def map_record(path: str, start: int, stop: int, fields: Sequence[str]) -> Record:
    """Read-only views of the file."""
    record = {}
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            mapped = map_bytes(file, start, stop)
        finally:
            os.close(file)
        at = len(fields) * _ENTRY.size
        for field, (code, *sizes) in zip(fields, _ENTRY.iter_unpack(mapped[:at])):
            if code[0]:
                at += -at % _ALIGNMENT
                shape = [size for size in sizes if size >= 0]
                record[field] = np.ndarray(shape, _TYPES[code], mapped, at)
                at += record[field].nbytes
        if len(mapped) != at + -at % _ALIGNMENT:
            raise ValueError("the arrays do not fill the record")
    except OSError as error:
        if error.errno == errno.EMFILE:  # no fault of the item's, so it must not be skipped
            raise
        raise DataError(f"cannot be read ({error.strerror})", path=path) from error
    except (ValueError, TypeError, KeyError, struct.error) as error:
        problem = f"is cut short or damaged in the record at byte {start}"
        raise DataError(problem, path=path, fix=_FIX) from error
    return record


def narrowest(values: np.ndarray, dtype: type) -> np.ndarray:
    """`values` in the smaller type if that loses nothing."""
    with np.errstate(all="ignore"):
        narrow: np.ndarray = values.astype(dtype)
    return narrow if np.array_equal(narrow, values) else values


def _describe(array: np.ndarray | None) -> bytes:
    if array is None:
        return bytes(_ENTRY.size)
    if array.dtype not in _TYPES.values() or array.ndim > 3:
        raise TypeError(
            f"a pack holds {', '.join(map(str, _TYPES.values()))} on up to three axes, "
            f"not {array.dtype} {list(array.shape)}"
        )
    return _ENTRY.pack(array.dtype.str.encode(), *(*array.shape, -1, -1, -1)[:3])


def _write_aligned(stream: BinaryIO, content: bytes) -> None:
    stream.write(content)
    stream.write(bytes(-len(content) % _ALIGNMENT))


def _npy_header(file_bytes: int) -> bytes:
    """Written by hand for its fixed size: the records are streamed before their total is known."""
    count, room = file_bytes - _NPY_HEADER_BYTES, _NPY_HEADER_BYTES - 10
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},), }}".ljust(room - 1)
    return b"\x93NUMPY\1\0" + struct.pack("<H", room) + f"{text}\n".encode()
