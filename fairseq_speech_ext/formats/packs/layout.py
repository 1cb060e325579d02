"""What the shards of all formats share: a `.npy` header, and 16 bytes that describe an array.

Those are a NumPy type code (3 bytes, zeros for an absent array), a byte of flags, and three int32
sizes (-1 for an unused axis). An array starts at a multiple of 64 bytes from the start of the file.
The flags are 1 for one that starts at a multiple of 4096 instead, and 2 for one in Fortran's order.
"""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

LAYOUT = struct.Struct("<3sB3i")
ALIGNMENT, PAGE, NPY_HEADER_BYTES = 64, 4096, 128

_ON_A_PAGE, _BY_COLUMN = 1, 2
_LARGE_BYTES = 16 * PAGE  # Then the padding costs little, and a row of 4 kB is one page, not two.
_TYPES = {code.encode(): np.dtype(code) for code in ("|u1", "<i2", "<i8", "<f2", "<f4")}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool
    alignment: int
    size: int


@lru_cache(4096)  # a corpus has far fewer lengths than items
def parse_layout(described: bytes) -> Layout | None:
    """Return None for an absent array. An unknown type is a `KeyError`."""
    code, flags, *sizes = LAYOUT.unpack(described)
    if not any(code):
        return None
    shape, dtype = tuple(size for size in sizes if size >= 0), _TYPES[code]
    alignment, size = PAGE if flags & _ON_A_PAGE else ALIGNMENT, math.prod(shape) * dtype.itemsize
    return Layout(shape, dtype, bool(flags & _BY_COLUMN), alignment, size)


def describe(array: np.ndarray, *, by_column: bool) -> tuple[bytes, int]:
    """Return the array's 16 bytes, and the alignment that they state."""
    if array.dtype not in _TYPES.values() or array.ndim > 3:
        raise TypeError(
            f"a pack holds {', '.join(map(str, _TYPES.values()))} on up to three axes, "
            f"not {array.dtype} {list(array.shape)}"
        )
    is_large = array.nbytes >= _LARGE_BYTES
    flags, sizes = _ON_A_PAGE * is_large | _BY_COLUMN * by_column, (*array.shape, -1, -1, -1)[:3]
    return LAYOUT.pack(array.dtype.str.encode(), flags, *sizes), PAGE if is_large else ALIGNMENT


def npy_header(file_bytes: int) -> bytes:
    """Return a header of a fixed size, so that arrays can be written before it."""
    count, room = file_bytes - NPY_HEADER_BYTES, NPY_HEADER_BYTES - 10
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},), }}".ljust(room - 1)
    return b"\x93NUMPY\1\0" + struct.pack("<H", room) + f"{text}\n".encode()
