"""Writing matrices as Kaldi's binary archives."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

from .matrix import COLUMN_KNOTS

_TOP_CODE = 65535


def append_matrix(ark: BinaryIO, key: str, matrix: np.ndarray, *, compress: bool = False) -> int:
    """Add a matrix to an open archive, and return the offset for its scp line."""
    ark.write(f"{key} ".encode())
    offset = ark.tell()
    ark.write(_compressed(matrix) if compress else matrix_bytes(matrix))
    return offset


def matrix_bytes(matrix: np.ndarray) -> bytes:
    """One object without a key: float64 stays, and all else becomes float32."""
    word, dtype = (b"DM", "<f8") if matrix.dtype == np.float64 else (b"FM", "<f4")
    height, width = matrix.shape
    return b"\0B%s %s%s" % (
        word,
        struct.pack("<bibi", 4, height, 4, width),
        matrix.astype(dtype).tobytes(),
    )


def _compressed(matrix: np.ndarray) -> bytes:
    """`CM`: a byte a value, with half of the levels between each column's quartiles."""
    lowest = float(np.float32(matrix.min()))
    spread = float(np.float32(matrix.max() - lowest)) or 1.0
    scaled = (matrix.astype(np.float64) - lowest) * (_TOP_CODE / spread)
    knots = np.rint(np.percentile(scaled, [0, 25, 75, 100], axis=0))
    for index in range(4):  # they must rise strictly, even in a constant column
        knots[index] = np.clip(knots[index], knots[index - 1] + 1 if index else 0, 65532 + index)
    codes = [np.interp(column, own, COLUMN_KNOTS) for column, own in zip(scaled.T, knots.T)]
    return b"\0BCM %s%s%s" % (
        struct.pack("<ffii", lowest, spread, *matrix.shape),
        knots.T.astype("<u2").tobytes(),
        np.rint(codes).astype(np.uint8).tobytes(),
    )
