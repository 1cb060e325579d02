"""The tensors of a TensorFlow checkpoint, without TensorFlow. Its graph is never opened.

`NAME.index` is a LevelDB table from tensor names to protobuf messages, which say where the values
lie in `NAME.data-00000-of-00001`.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ...problems import DataError, PathLike
from ..binary import reading, require_readable, require_size
from .npy import extent
from .protobuf import Span, fields, read_span, read_varint
from .tfrecord import masked_checksum

INDEX_SUFFIX = ".index"

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_MAX_NAME_BYTES = 512
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}
_SHARDS, _BYTE_ORDER = 1, 2  # fields of the header
_DTYPE, _SHAPE, _OFFSET, _SIZE, _CHECKSUM, _SLICES = 1, 2, 4, 5, 6, 7  # fields of a tensor
_DIMENSION, _DIMENSION_SIZE = 2, 1
_COPY_AGAIN = "Copy the checkpoint again."


class _Entry(NamedTuple):
    dtype: str
    shape: list[int]
    place: Span
    checksum: int


def read_tf_checkpoint(index: PathLike, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    """Read the tensors with the wanted names, and verify their checksums."""
    with reading(index, "index") as stream:
        try:
            entries = dict(_read_entries(stream, wanted))
        except DataError:
            raise
        except (ValueError, IndexError) as error:
            problem = f"is damaged, or is not the index of a TensorFlow checkpoint ({error})"
            raise DataError(problem, fix=_COPY_AGAIN) from error
    tensors = {}
    with reading(Path(index).with_suffix(".data-00000-of-00001"), "data") as stream:
        size = stream.seek(0, os.SEEK_END)
        require_size(size, sum(entry.place.size for entry in entries.values()))
        for name, (dtype, shape, place, checksum) in entries.items():
            require_size(size, place.end)
            require_readable(place.size)
            content = read_span(stream, place)
            if masked_checksum(content) != checksum:
                raise DataError(f"the tensor {name} fails its checksum", fix=_COPY_AGAIN)
            tensors[name] = np.frombuffer(content, dtype).reshape(shape).copy()
    return tensors


def _read_entries(stream: BinaryIO, wanted: Callable[[str], bool]) -> Iterator[tuple[str, _Entry]]:
    require_readable(size := stream.seek(0, os.SEEK_END))
    table = read_span(stream, Span(0, size))
    if not table.endswith(_MAGIC):
        raise ValueError("it does not end as one")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _read_handle(footer)  # of a block that TensorFlow leaves empty
    end = 0
    for _, handle in _read_block(table, _read_handle(footer)):
        block = _read_handle(io.BytesIO(handle))
        if block.start < end:  # or one block could be read without end
            raise ValueError("its blocks overlap")
        end = block.end
        for key, message in _read_block(table, block):
            if not key:
                _require_plain(dict(_values(message)))
            elif wanted(name := key.decode()):
                yield name, _parse_entry(name, dict(_values(message)))


def _read_handle(stream: BinaryIO) -> Span:
    start = read_varint(stream)
    return Span(start, start + read_varint(stream))


def _read_block(table: bytes, place: Span) -> Iterator[tuple[bytes, bytes]]:
    """Yield keys and values. A key is stored as what it adds to a start of the one before."""
    stored, checksum = table[place.start : place.end + 1], table[place.end + 1 : place.end + 5]
    if masked_checksum(stored).to_bytes(4, "little") != checksum:
        raise ValueError("a block fails its checksum")
    if stored[-1]:
        raise ValueError("a block is compressed")
    restarts = int.from_bytes(stored[-5:-1], "little")
    stream, key = io.BytesIO(stored), b""
    while stream.tell() < place.size - 4 * (restarts + 1):
        kept, added, length = (read_varint(stream) for _ in range(3))
        if kept + added > _MAX_NAME_BYTES or length > place.size:
            raise ValueError("an entry is too long")
        key = key[:kept] + stream.read(added)
        yield key, stream.read(length)


def _values(message: bytes) -> list[tuple[int, bytes]]:
    spans = fields(io.BytesIO(message), Span(0, len(message)))
    return [(number, message[start:end]) for number, (start, end) in spans]


def _number(values: dict[int, bytes], field: int) -> int:
    return read_varint(io.BytesIO(values.get(field, b"\0")))  # protobuf leaves zeros out


def _require_plain(header: dict[int, bytes]) -> None:
    if _number(header, _SHARDS) != 1 or _number(header, _BYTE_ORDER):
        raise DataError(
            "belongs to a checkpoint that is big-endian or has several data files",
            fix="Save it again with TensorFlow, as one shard.",
        )


def _parse_entry(name: str, values: dict[int, bytes]) -> _Entry:
    dtype = _DTYPES.get(_number(values, _DTYPE))
    if dtype is None or _SLICES in values:
        raise DataError(f"the tensor {name} is stored in slices, or is not plain numbers")
    axes = [axis for number, axis in _values(values.get(_SHAPE, b"")) if number == _DIMENSION]
    shape = [_number(dict(_values(axis)), _DIMENSION_SIZE) for axis in axes]
    start, size = _number(values, _OFFSET), _number(values, _SIZE)
    require_readable(extent(shape))
    if size != math.prod(shape) * np.dtype(dtype).itemsize:
        raise ValueError(f"{name} has {size} bytes for the shape {shape}")
    checksum = int.from_bytes(values.get(_CHECKSUM, b""), "little")
    return _Entry(dtype, shape, Span(start, start + size), checksum)
