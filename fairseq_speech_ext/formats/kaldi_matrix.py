"""The matrices and vectors that an scp file points to. The first bytes decide the format."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..errors import PathLike, import_extra
from .binary import reading
from .kaldi_scp import (
    EntryError,
    Location,
    Scp,
    cut_short,
    enter_payload,
    peek,
    read_exactly,
    require_bytes,
)
from .npy import read_npy_header

COLUMN_KNOTS = (0, 64, 192, 255)
"""The bytes of a `CM` matrix that decode to its columns' four stored values."""

_KNOT_WEIGHTS = np.array([np.interp(np.arange(256), COLUMN_KNOTS, row) for row in np.eye(4)])
_PLAIN = {b"FM": ("<f4", 2), b"DM": ("<f8", 2), b"FV": ("<f4", 1), b"DV": ("<f8", 1)}
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
_FORMAT_FIX = (
    "Point at a Kaldi matrix or vector (FILE or FILE:OFFSET), an HDF5 file or an npy file."
)


class OpenMatrix(NamedTuple):
    """A matrix or vector whose header has been read."""

    shape: tuple[int, ...]
    rows: Callable[[int, int], np.ndarray]
    """Rows [start, stop), within `shape`, as a writable array of the stored type."""


@contextmanager
def open_matrix(scp: Scp, position: int) -> Iterator[OpenMatrix]:
    with scp.open(position) as (stream, location), ExitStack() as stack:
        yield _in_range(_open(stream, location, stack), location)


def read_matrix(scp: Scp, position: int) -> np.ndarray:
    with open_matrix(scp, position) as matrix:
        return matrix.rows(0, matrix.shape[0])


def read_matrix_file(path: PathLike) -> np.ndarray:
    """A file that is one object without a key, as global CMVN statistics are."""
    with reading(path) as stream, ExitStack() as stack:
        matrix = _open(stream, Location(os.fspath(path)), stack)
        return matrix.rows(0, matrix.shape[0])


def _open(stream: BinaryIO, location: Location, stack: ExitStack) -> OpenMatrix:
    head = peek(stream, 8)
    if head.startswith(b"\x89HDF"):
        return _hdf5(stream, location, stack)
    if location.datasets:
        raise EntryError("names a dataset, but the file is not HDF5", _FORMAT_FIX)
    if head.startswith(b"\0B"):
        return _binary(stream, head)
    if head.startswith(b"PKL"):
        raise EntryError("is a pickle, which could run code", "Store it as a matrix or as npy.")
    if head.startswith(b"NPY"):
        enter_payload(stream, b"NPY")
        return _npy(stream)
    if head.startswith(b"\x93NUMPY"):
        return _npy(stream)
    if head.lstrip()[:1] and head.lstrip()[:1] in b"[+-0123456789":
        return _text(stream)
    found = f"starts with {head!r}" if head else "holds nothing at that place"
    raise EntryError(f"{found}, which is no matrix", _FORMAT_FIX)


def _in_range(matrix: OpenMatrix, location: Location) -> OpenMatrix:
    if location.rows is None and location.columns is None:
        return matrix
    first, last = location.row_span(matrix.shape[0])
    left, right = location.column_span(math.prod(matrix.shape[1:]))

    def rows(start: int, stop: int) -> np.ndarray:
        values = matrix.rows(first + start, first + stop)
        return values if values.ndim == 1 else values[:, left:right]

    return OpenMatrix((last - first, right - left)[: len(matrix.shape)], rows)


def _in_memory(values: np.ndarray) -> OpenMatrix:
    return OpenMatrix(values.shape, lambda start, stop: values[start:stop])


def _row_major(stream: Any, shape: tuple[int, ...], dtype: Any) -> OpenMatrix:
    origin, row_bytes = stream.tell(), math.prod(shape[1:]) * np.dtype(dtype).itemsize
    if min(shape) < 0:
        raise EntryError(f"is damaged: its shape is {list(shape)}", _FORMAT_FIX)
    require_bytes(stream, shape[0] * row_bytes)

    def rows(start: int, stop: int) -> np.ndarray:
        values = np.empty((stop - start, *shape[1:]), dtype)
        stream.seek(origin + start * row_bytes)
        if (found := stream.readinto(values.reshape(-1).view(np.uint8))) < values.nbytes:
            raise cut_short(values.nbytes, found)
        return values

    return OpenMatrix(shape, rows)


def _binary(stream: BinaryIO, head: bytes) -> OpenMatrix:
    if head[2:3] == b"\4":
        (count,) = struct.unpack("<3xi", read_exactly(stream, 7))
        sized = _row_major(stream, (count,), _SIZED_INT)
        return OpenMatrix((count,), lambda start, stop: sized.rows(start, stop)["value"].copy())
    word = head[2:].partition(b" ")[0]
    stream.seek(len(word) + 3, os.SEEK_CUR)
    if word in _PLAIN:
        dtype, rank = _PLAIN[word]
        shape = struct.unpack("<" + "xi" * rank, read_exactly(stream, 5 * rank))
        return _row_major(stream, shape, dtype)
    if word not in (b"CM", b"CM2", b"CM3"):
        raise EntryError(f"holds a Kaldi object of the unknown type {word!r}", _FORMAT_FIX)
    lowest, spread, height, width = struct.unpack("<ffii", read_exactly(stream, 16))

    def expand(codes: np.ndarray) -> np.ndarray:
        return lowest + codes * (spread / np.iinfo(codes.dtype).max)

    if word != b"CM":
        codes = _row_major(stream, (height, width), "<u2" if word == b"CM2" else "u1")
        return OpenMatrix(codes.shape, lambda *span: expand(codes.rows(*span)).astype(np.float32))
    knots = expand(_row_major(stream, (width, 4), "<u2").rows(0, width))
    columns = _row_major(stream, (width, height), "u1")

    def rows(start: int, stop: int) -> np.ndarray:
        # The bytes lie column by column, so all are read; only the window is decoded.
        values = (knots @ _KNOT_WEIGHTS).astype(np.float32)
        window = np.ascontiguousarray(columns.rows(0, width)[:, start:stop].T)
        return values.take(window + 256 * np.arange(width))

    return OpenMatrix((height, width), rows)


def _text(stream: BinaryIO) -> OpenMatrix:
    lines = [stream.readline().strip()]
    bracketed = lines[0].startswith(b"[")
    while bracketed and b"]" not in lines[-1]:
        lines.append(stream.readline())
        if not lines[-1]:
            raise EntryError("is a text matrix without its closing ]", _FORMAT_FIX)
    body = b"".join([lines[0], b"\n", *lines[1:]]).lstrip(b"[").partition(b"]")[0]
    try:
        if len(lines) == 1:
            return _in_memory(np.array(body.split(), np.float32 if bracketed else np.int32))
        rows = [row for row in map(bytes.split, body.splitlines()) if row]
        return _in_memory(np.array(rows, np.float32))
    except (ValueError, OverflowError) as error:
        raise EntryError(
            f"is not a text matrix of numbers in rows of one length ({error})", _FORMAT_FIX
        ) from error


def _npy(stream: BinaryIO) -> OpenMatrix:
    shape, by_column, dtype = read_npy_header(stream)
    _require_numbers(shape, dtype)
    if by_column:
        return _in_memory(_row_major(stream, shape[::-1], dtype).rows(0, shape[-1]).T)
    return _row_major(stream, shape, dtype)


def _hdf5(stream: BinaryIO, location: Location, stack: ExitStack) -> OpenMatrix:
    h5py = import_extra("h5py", "hdf5")
    file = stack.enter_context(h5py.File(stream if location.is_command else location.path, "r"))
    parts = []
    for name in location.datasets or ("feats",):
        if not isinstance(part := file.get(name or "."), h5py.Dataset):
            raise EntryError(
                f"has no dataset {name!r}, only {', '.join(list(file)[:10]) or 'nothing'}",
                "Name one as FILE:DATASET.",
            )
        _require_numbers(part.shape, part.dtype)
        parts.append(part)
    if len(parts) == 1:
        return OpenMatrix(parts[0].shape, lambda start, stop: parts[0][start:stop])
    heights = [len(part) for part in parts]
    if len(set(heights)) > 1:
        raise EntryError(f"joins datasets of {heights} rows", "Join datasets of one length.")
    shape = (heights[0], sum(math.prod(part.shape[1:]) for part in parts))
    return OpenMatrix(shape, lambda start, stop: np.column_stack([p[start:stop] for p in parts]))


def _require_numbers(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiu" or len(shape or ()) not in (1, 2):
        raise EntryError(
            f"holds {dtype} of shape {shape}, expected a matrix or a vector of numbers",
            "Store plain numbers: pickled objects could run code.",
        )
