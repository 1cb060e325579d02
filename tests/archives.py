"""Kaldi objects for tests, as kaldiio writes them."""

import io

import kaldiio
import numpy as np


def matrix_bytes(matrix):
    """One object without a key: float64 stays, and all else becomes float32."""
    stream = io.BytesIO()
    kaldiio.save_mat(stream, matrix if matrix.dtype == np.float64 else matrix.astype(np.float32))
    return stream.getvalue()


def append_matrix(ark, key, matrix):
    """Add a matrix to an open archive, and return the offset for its scp line."""
    ark.write(f"{key} ".encode())
    offset = ark.tell()
    ark.write(matrix_bytes(matrix))
    return offset
