"""The header of a `.npy` array, in a file of its own or inside an archive."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from ...problems import DataError
from ..binary import REPLACE, peek, require_size

_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading them
_MAX_AXES, _MAX_VALUES = 32, 1 << 48


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype


def extent(shape: Iterable[int]) -> int:
    """Count the values as if no axis were empty: 10**9 empty rows cost time and memory too."""
    return math.prod(max(size, 1) for size in shape)


def read_npy_header(stream: BinaryIO) -> NpyHeader:
    """Read the header, check that all values are there, and leave the stream at the first."""
    npy = np.lib.format
    try:
        old = npy.read_magic(stream) == (1, 0)
        if int.from_bytes(peek(stream, 2 if old else 4), "little") > _MAX_HEADER_BYTES:
            raise ValueError("its header is too long")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2, and odd literals
            header = NpyHeader(
                *(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
            )
    except OSError:
        raise
    except Exception as error:  # NumPy's parser lets those of `tokenize` and `ast` through
        raise DataError(f"is not a .npy file, or a damaged one ({error})", fix=REPLACE) from error
    if header.dtype.hasobject:
        raise DataError("holds Python objects that could run code", fix="Save an array of numbers.")
    if header.dtype.kind not in "biufc":
        raise DataError(f"holds {header.dtype}, expected numbers", fix="Save an array of numbers.")
    sizes_fit = all(type(size) is int and size >= 0 for size in header.shape)
    if not sizes_fit or len(header.shape) > _MAX_AXES or extent(header.shape) > _MAX_VALUES:
        raise DataError(f"is damaged: its shape is {list(header.shape)}", fix=REPLACE)
    start = stream.tell()
    end = start + math.prod(header.shape) * header.dtype.itemsize
    require_size(stream.seek(0, os.SEEK_END), end)
    stream.seek(start)
    return header
