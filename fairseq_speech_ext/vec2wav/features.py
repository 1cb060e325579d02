"""The three kinds of feature scp file, with the checks that each needs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..core import compat
from ..formats.kaldi_matrix import OpenMatrix, open_matrix
from ..formats.kaldi_scp import Scp
from .config import Vec2WavTaskConfig

# Kaldi's two-byte compression moves a token by up to 0.003, or by 0.03 among 4096 entries.
_TOKEN_TOLERANCE = 0.1


class FeatureScp(Scp):
    """Matrices of one `width`: by default that of the first. A vector counts as one column."""

    def __init__(
        self, config: Vec2WavTaskConfig, key: str, split: str, width: int | None = None
    ) -> None:
        super().__init__(
            config.file(key, split), allow_pipes=config.allow_pipes, base=compat.launch_directory()
        )
        if width is None:
            with open_matrix(self, 0) as first:
                width = math.prod(first.shape[1:])
        self.width = width
        self._width_fix = "Set num_mels." if key == "mel_scp" else "Use one encoder for all."

    @contextmanager
    def matrix(self, position: int) -> Iterator[OpenMatrix]:
        with open_matrix(self, position) as matrix:
            if math.prod(matrix.shape[1:]) != self.width:
                problem = f"has the shape {list(matrix.shape)}, expected [frames, {self.width}]"
                raise self.error(position, problem, self._width_fix)
            yield matrix

    def length(self, position: int) -> int:
        with self.matrix(position) as matrix:
            return matrix.shape[0]

    def whole(self, position: int) -> np.ndarray:
        with self.matrix(position) as matrix:
            if not matrix.shape[0]:
                raise self.error(position, "has no frames", "Remove the line.")
            return self.window(position, matrix, range(matrix.shape[0]))

    def window(self, position: int, matrix: OpenMatrix, frames: range) -> np.ndarray:
        """[frames, width] of an open matrix."""
        values = matrix.rows(frames.start, frames.stop).reshape(len(frames), self.width)
        return self._checked(position, values)

    def _checked(self, position: int, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise self.error(position, "holds NaN or infinite values", "Extract it again.")
        return values.astype(np.float32, copy=False)


class TokenScp(FeatureScp):
    """Indices into a codebook, however they are stored, as int64."""

    def __init__(self, config: Vec2WavTaskConfig, split: str, codebook: np.ndarray) -> None:
        groups, self.entries, _ = codebook.shape
        super().__init__(config, "vqidx_scp", split, groups)
        self._width_fix = (
            f"The codebook is {list(codebook.shape)}, read as [groups, entries, width]: it needs a "
            "group for each column of the tokens. Repeat a shared table for each group."
        )
        self.length(0)  # a codebook that does not fit shows now, and not in the first step

    def _checked(self, position: int, values: np.ndarray) -> np.ndarray:
        tokens = np.rint(values)
        good = (tokens >= 0) & (tokens < self.entries) & (abs(values - tokens) <= _TOKEN_TOLERANCE)
        if not good.all():
            raise self.error(
                position,
                f"holds {values[~good][0]:g}, expected whole numbers from 0 to {self.entries - 1}",
                "Use the tokens' own codebook, and store them without compression.",
            )
        return tokens.astype(np.int64)
