"""The matrices and vectors that an scp file points to. The first bytes decide the format."""

from __future__ import annotations

import io
import math
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...kernels import kernels
from ...problems import DataError, PathLike
from .. import limits
from ..arrays.hdf5 import open_datasets
from ..arrays.npy import read_npy_header
from ..arrays.stored import StoredArray, StoredFile
from ..binary import REPLACE, peek, reading, require_plausible, require_readable
from .scp import Location, Scp, cut_short, enter_payload, read_exactly, require_bytes

_PLAIN = {b"FM": ("<f4", 2), b"DM": ("<f8", 2), b"FV": ("<f4", 1), b"DV": ("<f8", 1)}
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_FORMAT_FIX = (
    "Point at a Kaldi matrix or vector (FILE or FILE:OFFSET), an HDF5 file or an npy file."
)


class OpenMatrix(NamedTuple):
    """A matrix or vector whose header has been read."""

    shape: tuple[int, ...]
    rows: Callable[[int, int], np.ndarray]
    """Returns rows [start, stop), within `shape`, as a writable array of the stored type."""
    stored: StoredArray | None = None
    """Reads plain rows of a file after the matrix has been closed. None for any other rows."""


@contextmanager
def open_matrix(scp: Scp, position: int) -> Iterator[OpenMatrix]:
    with scp.open(position) as (stream, location), ExitStack() as stack:
        yield _in_range(_open(stream, location, stack), location)


def read_matrix(scp: Scp, position: int) -> np.ndarray:
    with open_matrix(scp, position) as matrix:
        return matrix.rows(0, matrix.shape[0])


def read_matrix_file(path: PathLike) -> np.ndarray:
    """Read a file that is one object without a key, as global CMVN statistics are."""
    with reading(path) as stream, ExitStack() as stack:
        matrix = _open(stream, Location(os.fspath(path)), stack)
        return matrix.rows(0, matrix.shape[0])


def _open(stream: BinaryIO, location: Location, stack: ExitStack) -> OpenMatrix:
    head = peek(stream, 8)
    if head.startswith(b"\x89HDF"):
        return _hdf5(stream, location, stack)
    if location.datasets:
        raise DataError("names a dataset, but the file is not HDF5", fix=_FORMAT_FIX)
    if head.startswith(b"\0B"):
        return _binary(stream, head)
    if head.startswith(b"PKL"):
        raise DataError("is a pickle, which could run code", fix="Store it as a matrix or as npy.")
    if head.startswith(b"NPY"):
        enter_payload(stream, b"NPY")
        return _npy(stream)
    if head.startswith(b"\x93NUMPY"):
        return _npy(stream)
    if head.lstrip()[:1] and head.lstrip()[:1] in b"[+-0123456789":
        return _text(stream)
    found = f"starts with {head!r}" if head else "holds nothing at that place"
    raise DataError(f"{found}, which is no matrix", fix=_FORMAT_FIX)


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
        raise DataError(f"is damaged: its shape is {list(shape)}", fix=_FORMAT_FIX)
    size = require_bytes(stream, shape[0] * row_bytes)

    def rows(start: int, stop: int) -> np.ndarray:
        require_readable((stop - start) * row_bytes)
        values = np.empty((stop - start, *shape[1:]), dtype)
        stream.seek(origin + start * row_bytes)
        if (found := stream.readinto(values.reshape(-1).view(np.uint8))) < values.nbytes:
            raise cut_short(values.nbytes, found)
        return values

    if isinstance(stream, io.BytesIO):
        return OpenMatrix(shape, rows)
    file = StoredFile(stream.name, size)
    return OpenMatrix(shape, rows, StoredArray(file, origin, shape, np.dtype(dtype), False))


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
        raise DataError(f"holds a Kaldi object of the unknown type {word!r}", fix=_FORMAT_FIX)
    lowest, spread, height, width = struct.unpack("<ffii", read_exactly(stream, 16))
    if not abs(lowest) + abs(spread) < _LARGEST_FLOAT:
        raise DataError("holds NaN or infinite values", fix=REPLACE)

    def expand(codes: np.ndarray) -> np.ndarray:
        return lowest + codes * (spread / (256**codes.itemsize - 1))

    if word != b"CM":
        codes = _row_major(stream, (height, width), "<u2" if word == b"CM2" else "u1")
        return OpenMatrix(codes.shape, lambda *span: expand(codes.rows(*span)).astype(np.float32))
    require_plausible(8 * 256 * width, width * (8 + height))  # the table of each column's levels
    knots = expand(_row_major(stream, (width, 4), "<u2").rows(0, width)).astype(np.float32)
    columns = _row_major(stream, (width, height), "u1")

    def rows(start: int, stop: int) -> np.ndarray:
        # The bytes lie column by column, so all are read; only the window is decoded.
        values = np.empty((stop - start, width), np.float32)
        kernels.expand_columns(values, columns.rows(0, width), start, knots)
        return values

    return OpenMatrix((height, width), rows)


def _text(stream: BinaryIO) -> OpenMatrix:
    """Decode a text object whole: `[ rows ]`, `[ vector ]` on one line, or a bare vector."""
    lines = _text_rows(stream)
    rows = [next(lines, b"").lstrip()]
    has_brackets = rows[0].startswith(b"[")
    while has_brackets and b"]" not in rows[-1]:
        if (row := next(lines, None)) is None:
            raise DataError("is a text matrix without its closing ]", fix=_FORMAT_FIX)
        rows.append(row)
    if has_brackets:
        rows[0] = rows[0][1:]
        rows[-1] = rows[-1].partition(b"]")[0]
    is_whole = not has_brackets and re.fullmatch(rb"[-+\d\s]*", rows[0])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a matrix without rows
            values = np.loadtxt(rows, np.int32 if is_whole else np.float32, comments=None, ndmin=2)
    except (ValueError, OverflowError) as error:
        problem = f"is not a text matrix of numbers in rows of one length ({str(error)[:100]})"
        raise DataError(problem, fix=_FORMAT_FIX) from error
    return _in_memory(values.ravel() if len(rows) == 1 or not values.size else values)


def _text_rows(stream: BinaryIO) -> Iterator[bytes]:
    size = 0
    while row := stream.readline(limits.MAX_LINE_BYTES + 1):
        size += len(row)
        if len(row) > limits.MAX_LINE_BYTES or size > limits.MAX_TEXT_MATRIX_BYTES:
            what = "row" if len(row) > limits.MAX_LINE_BYTES else "matrix"
            problem = f"has a text {what} past the limit, at {size >> 20} MiB"
            raise DataError(problem, fix="Store it in binary form, as copy-feats does.")
        yield row


def _npy(stream: BinaryIO) -> OpenMatrix:
    shape, by_column, dtype = read_npy_header(stream)
    _require_numbers(shape, dtype)
    if by_column:
        return _in_memory(_row_major(stream, shape[::-1], dtype).rows(0, shape[-1]).T)
    return _row_major(stream, shape, dtype)


def _hdf5(stream: BinaryIO, location: Location, stack: ExitStack) -> OpenMatrix:
    source = stream if location.is_command else location.path
    parts = stack.enter_context(open_datasets(source, location.datasets or ("feats",)))
    for part in parts:
        _require_numbers(part.shape, part.dtype)
    if len(parts) == 1:
        return OpenMatrix(parts[0].shape, parts[0].rows)
    heights = [part.shape[0] for part in parts]
    if len(set(heights)) > 1:
        raise DataError(f"joins datasets of {heights} rows", fix="Join datasets of one length.")
    width = sum(math.prod(part.shape[1:]) for part in parts)

    def rows(start: int, stop: int) -> np.ndarray:
        require_readable(4 * (stop - start) * width)
        return np.column_stack([part.rows(start, stop) for part in parts])

    return OpenMatrix((heights[0], width), rows)


def _require_numbers(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiu" or len(shape or ()) not in (1, 2):
        raise DataError(
            f"holds {dtype} of shape {shape}, expected a matrix or a vector of numbers",
            fix="Store plain numbers: pickled objects could run code.",
        )
