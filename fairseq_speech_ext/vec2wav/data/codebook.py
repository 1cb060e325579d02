"""The table that turns tokens into vectors."""

from __future__ import annotations

import os

import numpy as np

from ...formats.arrays.tensors import read_array
from ...problems import DataError
from ..config import Vec2WavTaskConfig


def read_codebook(config: Vec2WavTaskConfig) -> np.ndarray:
    """Return the codebook as float32 [groups, entries, width]."""
    path = config.file("vq_codebook")
    if not os.path.isfile(path):
        raise DataError(
            "no such codebook",
            path=path,
            fix="`fairseq-speech prepare vec2wav` writes one. For your own tokens, save their "
            "vectors with numpy.save as [groups, entries, width], and set vq_codebook to it.",
        )
    codebook = read_array(path)
    if codebook.ndim != 3 or not codebook.size or codebook.dtype.kind != "f":
        raise DataError(
            f"holds {codebook.dtype} of shape {list(codebook.shape)}, expected floats of shape "
            "[groups, entries, width]",
            path=path,
            fix="With one group, save codebook[None].",
        )
    if not np.isfinite(codebook).all():
        raise DataError("holds NaN or infinite values", path=path, fix="Export it again.")
    return codebook.astype(np.float32)
